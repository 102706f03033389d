//! The paper's tree-external features (its Table 3).

use std::collections::BTreeSet;

use bevy::math::{DVec2, DVec3, Vec3Swizzles};

use super::crown::{VOXEL_M, VoxelisedCrown};
use super::{compute_moments, hull};

pub(crate) const NAMES: [&str; 10] = ["Ht", "LcHt", "DEA", "Alpha", "LcDEA", "LllsLhls", "LsLcs", "Gc", "PL", "LAI"];

pub(crate) fn compute_features(crown: &VoxelisedCrown) -> [f64; NAMES.len()] {
    let (length_m, height_m, diameter_m) =
        (crown.length_m, crown.base_m + crown.length_m, 2.0 * crown.compute_equivalent_radius_m());
    let [mean_z_m, sd_z_m] = compute_moments(crown.iter_voxel_centres().map(|centre| centre.z));

    let endpoints = find_longest_spread(crown);
    let spread = (endpoints[1] - endpoints[0]).xy();
    let project_across = || crown.points.iter().map(|point| spread.normalize_or_zero().perp_dot(point.xy()));
    let cross_spread_m = project_across().fold(f64::MIN, f64::max) - project_across().fold(f64::MAX, f64::min);
    let depths_m = endpoints.map(|endpoint| (length_m - endpoint.z).max(VOXEL_M));

    let compute_side_cover = |axis: usize| {
        let cells: BTreeSet<_> = crown.voxels.iter().map(|voxel| [voxel[axis], voxel.z]).collect();
        let covered_m2 = cells.len() as f64 * VOXEL_M * VOXEL_M;
        covered_m2
            / hull::compute_area(crown.points.iter().map(|point| DVec2::new(point[axis], point.z))).max(covered_m2)
    };
    [
        height_m,
        length_m / height_m,
        diameter_m,
        sd_z_m,
        length_m / diameter_m,
        depths_m[0].max(depths_m[1]) / depths_m[0].min(depths_m[1]),
        spread.length() / cross_spread_m.max(VOXEL_M),
        crown.base_m + mean_z_m,
        (compute_side_cover(0) + compute_side_cover(1)) / 2.0,
        crown.voxels.len() as f64 * VOXEL_M * VOXEL_M / crown.area_m2,
    ]
}

/// The two points with the largest horizontal distance.
fn find_longest_spread(crown: &VoxelisedCrown) -> [DVec3; 2] {
    let outline = hull::compute_convex_hull(crown.points.iter().map(|point| point.xy()));
    let iter_vertices = || outline.exterior().0.iter().map(|vertex| DVec2::from(vertex.x_y()));
    let pairs = iter_vertices().flat_map(|first| iter_vertices().map(move |second| [first, second]));
    let endpoints = pairs.max_by(|a, b| a[0].distance(a[1]).total_cmp(&b[0].distance(b[1]))).unwrap_or_default();
    endpoints.map(|endpoint| crown.points.iter().copied().find(|point| point.xy() == endpoint).unwrap_or_default())
}
