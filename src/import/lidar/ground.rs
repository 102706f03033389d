//! Terrain estimation: fits a plane, then refines it coarse to fine with the points near the current surface.

use bevy::math::{DMat3, DVec3, Vec3, Vec3Swizzles};

use super::cloud::{Cloud, SurfaceType};
use super::lattice::NodeGrid;
use crate::common::statistics::{compute_mean, compute_median};
use crate::scene::Terrain;

/// The coarsest step is wider than any crown, so that each of its cells contains ground points.
const STEPS_M: [f32; 5] = [16.0, 8.0, 4.0, 2.0, 1.0];
/// With no more ground points than this, the ground class is treated as mislabelled.
const GROUND_POINT_THRESHOLD: usize = 10;

/// Whether the file has a ground classification.
pub(super) fn has_ground_class(cloud: &Cloud) -> bool {
    cloud.points.iter().filter(|point| point.surface == SurfaceType::Ground).nth(GROUND_POINT_THRESHOLD).is_some()
}

/// Finds the lowest ground candidate in each 1 m cell.
pub(super) fn find_lowest_points(cloud: &Cloud) -> Vec<Vec3> {
    let (grid, is_classified) = (NodeGrid::from_bounds(cloud.bounds, 1.0), has_ground_class(cloud));
    let has_unassigned_points = cloud.points.iter().any(|point| point.tree_id == 0);
    let mut lowest = vec![Vec3::INFINITY; grid.node_count()];
    for point in &cloud.points {
        let is_candidate = if is_classified {
            point.surface == SurfaceType::Ground
        } else {
            point.tree_id == 0 || !has_unassigned_points
        };
        let lowest = &mut lowest[grid.find_nearest_index(point.position.xz())];
        if is_candidate && point.position.y < lowest.y {
            *lowest = point.position;
        }
    }
    lowest.retain(|point| point.is_finite());
    lowest
}

/// Fits the terrain to `lowest`, the result of [`find_lowest_points`].
pub(super) fn fit_terrain(cloud: &Cloud, lowest: &[Vec3]) -> Terrain {
    let (is_classified, coarsest) = (has_ground_class(cloud), NodeGrid::from_bounds(cloud.bounds, STEPS_M[0]));
    let plane = match is_classified {
        true => fit_plane(lowest),
        false => fit_plane(
            &find_cell_minima(coarsest, lowest, |point| Some(point.y)).into_iter().flatten().collect::<Vec<_>>(),
        ),
    };
    let mut terrain = sample_terrain(coarsest, |index| plane.dot(coarsest.get_node_position(index).extend(1.0)));
    for step_m in STEPS_M {
        let grid = NodeGrid::from_bounds(cloud.bounds, step_m);
        let compute_residual = |point: Vec3| point.y - terrain.height_at(point.xz());
        // The maximum terrain change within one step; larger residuals are vegetation or noise.
        let tolerance_m = if is_classified || step_m == STEPS_M[0] { f32::INFINITY } else { 0.3 + 0.3 * step_m };
        let inliers = find_cell_minima(grid, lowest, |point| {
            Some(compute_residual(point)).filter(|residual| residual.abs() < tolerance_m)
        });
        let get_cell_residual = |index: usize| inliers[index].map(|point| f64::from(compute_residual(point)));
        let compute_correction = |index: usize| {
            let iter_neighbour_residuals = || grid.iter_neighbours(index, 1).filter_map(get_cell_residual);
            match get_cell_residual(index) {
                Some(residual) if is_classified || step_m < STEPS_M[0] => residual,
                // Reject outliers: a coarse cell may contain only crown points, or a noise point far below ground.
                Some(residual) => compute_median(iter_neighbour_residuals())
                    .filter(|neighbour_median| (residual - neighbour_median).abs() > 8.0)
                    .unwrap_or(residual),
                None => compute_mean(iter_neighbour_residuals()).unwrap_or(0.0),
            }
        };
        terrain = sample_terrain(grid, |index| {
            terrain.height_at(grid.get_node_position(index)) + compute_correction(index) as f32
        });
    }
    terrain.heights_m.iter_mut().for_each(|height_m| *height_m = (*height_m * 100.0).round() / 100.0);
    terrain
}

/// Finds the point with the minimum `compute_key` in each node's cell, skipping those with no key.
fn find_cell_minima(grid: NodeGrid, points: &[Vec3], compute_key: impl Fn(Vec3) -> Option<f32>) -> Vec<Option<Vec3>> {
    let mut minima: Vec<Option<Vec3>> = vec![None; grid.node_count()];
    for &point in points.iter().filter(|&&point| compute_key(point).is_some()) {
        let best = &mut minima[grid.find_nearest_index(point.xz())];
        *best = best.filter(|&best| compute_key(best) <= compute_key(point)).or(Some(point));
    }
    minima
}

fn sample_terrain(grid: NodeGrid, get_height: impl Fn(usize) -> f32) -> Terrain {
    let heights_m = (0..grid.node_count()).map(get_height).collect();
    Terrain { corner_m: grid.corner.into(), step_m: grid.step_m, columns: grid.column_count(), heights_m }
}

/// Fits a plane by least absolute deviations. Returns the x and z slopes and the height at the origin.
fn fit_plane(points: &[Vec3]) -> Vec3 {
    (0..8).fold(Vec3::ZERO, |plane, iteration| {
        // Ridge regularisation gives zero slope if the system is underdetermined.
        let (mut normal_matrix, mut right_hand_side) = (DMat3::from_diagonal(DVec3::new(1.0, 1.0, 1e-9)), DVec3::ZERO);
        for point in points {
            let terms = point.xz().extend(1.0);
            let weight = if iteration == 0 { 1.0 } else { (point.y - plane.dot(terms)).abs().max(0.5).recip() };
            let (weighted, terms) = ((weight * terms).as_dvec3(), terms.as_dvec3());
            normal_matrix += DMat3::from_cols(weighted * terms.x, weighted * terms.y, weighted);
            right_hand_side += weighted * f64::from(point.y);
        }
        (normal_matrix.inverse() * right_hand_side).as_vec3()
    })
}
