//! Segments trees: local maxima of a smoothed canopy height model, then a marker-controlled watershed.

use std::collections::BinaryHeap;

use bevy::math::Vec3Swizzles;
use rayon::prelude::*;

use super::cloud::{Cloud, SurfaceType};
use super::lattice::NodeGrid;
use crate::common::blur::box_blur;
use crate::scene::Terrain;
use crate::scene::species::SIZE_LIMITS;

/// Returns below this height are understorey.
pub(super) const MIN_CROWN_HEIGHT_M: f32 = 2.0;
const MIN_TREETOP_HEIGHT_M: f32 = 3.0;
const CELL_SIZE_M: f32 = 0.5;
/// A crown ends where the canopy height falls below this fraction of the treetop height.
const MIN_HEIGHT_FRACTION: f32 = 0.3;

/// The search radius for local maxima, for a treetop at `height_m`.
fn compute_search_radius_m(height_m: f32) -> f32 {
    0.7 + 0.03 * height_m
}

/// The maximum crown radius of a tree of `height_m`.
fn compute_max_crown_radius_m(height_m: f32) -> f32 {
    1.5 + 0.2 * height_m
}

/// Assigns a tree id to each crown point. Ids are in row-major order from the north-west.
pub(super) fn segment_trees(cloud: &mut Cloud, terrain: &Terrain) {
    let grid = NodeGrid::from_bounds(cloud.bounds, CELL_SIZE_M);
    let heights_m = compute_height_model(cloud, terrain, grid);
    let is_top = |&index: &usize| {
        let (height_m, radius_m) = (heights_m[index], compute_search_radius_m(heights_m[index]));
        let is_near =
            |&other: &usize| grid.get_node_position(other).distance(grid.get_node_position(index)) <= radius_m;
        let mut neighbours = grid.iter_neighbours(index, (radius_m / CELL_SIZE_M) as usize).filter(is_near);
        height_m >= MIN_TREETOP_HEIGHT_M && neighbours.all(|other| (heights_m[other], other) < (height_m, index))
    };
    let tops: Vec<_> = (0..grid.node_count()).into_par_iter().filter(is_top).collect();
    let tree_ids = compute_watershed(grid, &heights_m, &tops);
    label_points(cloud, terrain, |point| tree_ids[grid.find_nearest_index(point)]);
}

/// Sets the tree id of each point above the understorey to `get_tree_id` of its scene x and z.
pub(super) fn label_points(cloud: &mut Cloud, terrain: &Terrain, get_tree_id: impl Fn(bevy::math::Vec2) -> u32 + Sync) {
    cloud.points.par_iter_mut().for_each(|point| {
        let height_m = point.position.y - terrain.height_at(point.position.xz());
        let is_crown =
            point.surface == SurfaceType::Vegetation && is_tree_height(height_m) && height_m >= MIN_CROWN_HEIGHT_M;
        point.tree_id = if is_crown { get_tree_id(point.position.xz()) } else { 0 };
    });
}

fn is_tree_height(height_m: f32) -> bool {
    f64::from(height_m) < SIZE_LIMITS[0][1]
}

/// Computes the pit-filled canopy height at each node.
fn compute_height_model(cloud: &Cloud, terrain: &Terrain, grid: NodeGrid) -> Vec<f32> {
    let mut max_heights_m = vec![f32::NAN; grid.node_count()];
    for point in &cloud.points {
        let height_m = point.position.y - terrain.height_at(point.position.xz());
        let max_height_m = &mut max_heights_m[grid.find_nearest_index(point.position.xz())];
        *max_height_m = max_height_m.max(if point.surface == SurfaceType::Vegetation && is_tree_height(height_m) {
            height_m
        } else {
            0.0
        });
    }
    let fill_pit = |index: usize| {
        let (mut neighbour_heights_m, mut neighbour_count) = ([0.0; 8], 0);
        for height_m in
            grid.iter_neighbours(index, 1).map(|other| max_heights_m[other]).filter(|height_m| !height_m.is_nan())
        {
            neighbour_heights_m[neighbour_count] = height_m;
            neighbour_count += 1;
        }
        neighbour_heights_m[..neighbour_count].sort_unstable_by(f32::total_cmp);
        max_heights_m[index].max(neighbour_heights_m[neighbour_count / 2]).max(0.0)
    };
    let filled: Vec<_> = (0..grid.node_count()).into_par_iter().map(fill_pit).collect();
    let mut smooth = filled.clone();
    box_blur(&mut smooth, grid.column_count(), 1);
    // Blending in 25% of the unsmoothed model preserves narrow conifer tops.
    smooth.iter().zip(filled).map(|(smooth, unsmoothed)| 0.75 * smooth + 0.25 * unsmoothed).collect()
}

/// Computes the tree id at each node by priority flood from `tops`, in order of decreasing height.
fn compute_watershed(grid: NodeGrid, heights_m: &[f32], tops: &[usize]) -> Vec<u32> {
    let mut tree_ids = vec![0; grid.node_count()];
    let create_entry = |index: usize| (heights_m[index].to_bits(), index);
    let mut frontier: BinaryHeap<_> = tops.iter().map(|&top| create_entry(top)).collect();
    tops.iter().zip(1..).for_each(|(&top, tree)| tree_ids[top] = tree);
    while let Some((_, index)) = frontier.pop() {
        let top = tops[tree_ids[index] as usize - 1];
        let min_height_m = (MIN_HEIGHT_FRACTION * heights_m[top]).max(MIN_CROWN_HEIGHT_M);
        for neighbour in grid.iter_neighbours(index, 1) {
            let is_near = || {
                grid.get_node_position(neighbour).distance(grid.get_node_position(top))
                    <= compute_max_crown_radius_m(heights_m[top])
            };
            if tree_ids[neighbour] == 0 && heights_m[neighbour] >= min_height_m && is_near() {
                tree_ids[neighbour] = tree_ids[index];
                frontier.push(create_entry(neighbour));
            }
        }
    }
    tree_ids
}
