//! Preprocesses a crown: thins it, shears its stem axis to vertical, and divides it into voxels and eight segments.

use std::f64::consts::TAU;

use bevy::math::{DVec2, DVec3, IVec3, Vec3Swizzles};
use nalgebra::{Matrix3, Vector3};

use super::{compute_mean_or_zero, compute_quantile_or_zero, hull};
use crate::common::random::{mix_seed, unit_float_from_bits};
use crate::import::lidar::TreeCloud;
use crate::scene::species::SIZE_LIMITS;

pub(crate) const VOXEL_M: f64 = 0.25;
pub(crate) const SEGMENT_COUNT: usize = 8;
/// With fewer points, some segments are nearly empty.
const MIN_POINTS: usize = 40;
const MAX_POINTS: f64 = 20_000.0;
const MIN_CROWN_LENGTH_M: f64 = 1.0;
const AXIS_LAYER_COUNT: usize = 8;
/// tan 20°. A larger lean indicates an asymmetric crown rather than a leaning stem.
const MAX_LEAN: f64 = 0.364;

pub(crate) struct VoxelisedCrown {
    /// Metres east and north of the axis, and up from the crown's base.
    pub points: Vec<DVec3>,
    /// The occupied voxels, sorted.
    pub voxels: Vec<IVec3>,
    /// The axis' offset east and north per metre of height.
    pub lean: DVec2,
    pub base_m: f64,
    pub length_m: f64,
    /// The area of the convex hull of the horizontal projection.
    pub area_m2: f64,
}

impl VoxelisedCrown {
    pub(crate) fn from_cloud(tree: &TreeCloud, density_per_m2: f64) -> Result<Self, String> {
        let (base_m, height_m) = (f64::from(tree.compute_crown_base_m()), f64::from(tree.compute_height_m()));
        let length_m = height_m - base_m;
        let translated = tree.points.iter().map(|point| point.as_dvec3() - base_m * DVec3::Z);
        let crown_points: Vec<_> = translated.filter(|point| point.z >= 0.0).collect();
        let keep_fraction = (density_per_m2 * hull::compute_area(crown_points.iter().map(|point| point.xy())))
            .min(MAX_POINTS)
            / crown_points.len() as f64;
        let retained_points = crown_points
            .iter()
            .zip(0..)
            .filter(|&(_, index)| f64::from(unit_float_from_bits(mix_seed(0, index))) < keep_fraction);
        let mut points: Vec<_> = retained_points.map(|(&point, _)| point).collect();
        if points.len() < MIN_POINTS {
            let count = if crown_points.len() < MIN_POINTS { crown_points.len() } else { points.len() };
            return Err(format!("too few points: crown point count {count} is below the minimum of {MIN_POINTS}"));
        }
        if length_m < MIN_CROWN_LENGTH_M {
            return Err(format!(
                "too flat: crown length {length_m:.1} m is below the minimum of {MIN_CROWN_LENGTH_M} m"
            ));
        }
        if height_m > SIZE_LIMITS[0][1] || points.iter().any(|point| point.xy().length() > SIZE_LIMITS[2][1] / 2.0) {
            return Err("too large to be one tree: height or crown width exceeds the size limit".to_owned());
        }

        let (centre, lean) = estimate_stem_axis(&points, length_m);
        points.iter_mut().for_each(|point| *point -= (centre.xy() + lean * (point.z - centre.z)).extend(0.0));
        let mut voxels: Vec<_> = points.iter().map(|&point| (point / VOXEL_M).floor().as_ivec3()).collect();
        voxels.sort_unstable_by_key(IVec3::to_array);
        voxels.dedup();
        let area_m2 = hull::compute_area(points.iter().map(|point| point.xy())).max(VOXEL_M * VOXEL_M);
        Ok(Self { points, voxels, lean, base_m, length_m, area_m2 })
    }

    /// The centre of each occupied voxel.
    pub(crate) fn iter_voxel_centres(&self) -> impl Iterator<Item = DVec3> + Clone {
        self.voxels.iter().map(|voxel| (voxel.as_dvec3() + 0.5) * VOXEL_M)
    }

    /// The radius of a circle of area `area_m2`.
    pub(crate) fn compute_equivalent_radius_m(&self) -> f64 {
        (2.0 * self.area_m2 / TAU).sqrt()
    }

    /// The height of `point` as a fraction of crown length: 0 at the base, 1 at the top.
    pub(crate) fn compute_relative_height(&self, point: DVec3) -> f64 {
        point.z / self.length_m
    }
}

/// The index of the 45° azimuth segment that contains `point`. The 1e-6 offset keeps diagonal voxels off the
/// boundaries.
pub(crate) fn get_segment_index(point: DVec3) -> usize {
    ((point.xy().to_angle() / TAU + 1.0 + 1e-6) * SEGMENT_COUNT as f64) as usize % SEGMENT_COUNT
}

/// The index of the layer that contains `relative_height`, among `layer_count` equal layers.
pub(crate) fn get_layer_index(relative_height: f64, layer_count: usize) -> usize {
    ((relative_height * layer_count as f64) as usize).min(layer_count - 1)
}

/// Returns a point on the first principal component of the layer midpoints, and its lean. Airborne scans have too few
/// stem returns to fit the stem directly.
fn estimate_stem_axis(points: &[DVec3], length_m: f64) -> (DVec3, DVec2) {
    let mut layers = vec![Vec::new(); AXIS_LAYER_COUNT];
    points.iter().for_each(|&point| layers[get_layer_index(point.z / length_m, AXIS_LAYER_COUNT)].push(point));
    let compute_midpoint = |layer: &Vec<DVec3>| {
        let compute_coordinate = |axis: usize| {
            compute_mean_or_zero(
                [0.05, 0.95]
                    .into_iter()
                    .map(|fraction| compute_quantile_or_zero(layer.iter().map(|point| point[axis]), fraction)),
            )
        };
        Vector3::from([0, 1, 2].map(compute_coordinate))
    };
    let midpoints: Vec<_> = layers.iter().filter(|layer| layer.len() > 3).map(compute_midpoint).collect();
    let centre = midpoints.iter().sum::<Vector3<f64>>() / midpoints.len() as f64;
    let scatter: Matrix3<f64> =
        midpoints.iter().map(|midpoint| (midpoint - centre) * (midpoint - centre).transpose()).sum();
    let components = scatter.symmetric_eigen();
    let direction = components.eigenvectors.column(components.eigenvalues.imax());
    let lean = DVec2::new(direction[0], direction[1]) / direction[2];
    (DVec3::new(centre.x, centre.y, centre.z), if lean.length() <= MAX_LEAN { lean } else { DVec2::ZERO })
}
