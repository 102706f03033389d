//! Extracts the terrain from a digital surface model (DSM) by morphological opening.

use bevy::math::Vec2;

use crate::common::statistics::compute_median;
use crate::scene::Terrain;

/// Features narrower than twice this radius are treated as above-ground objects.
const OPENING_RADIUS_M: f32 = 24.0;

/// Replaces each height with `reduce` over the heights within `radius` nodes, ignoring NaN.
fn apply_window_filter(terrain: &mut Terrain, radius: usize, reduce: fn(f32, f32) -> f32) {
    let (columns, node_count) = (terrain.columns, terrain.heights_m.len());
    for (stride, length) in [(1, columns), (columns, node_count / columns)] {
        let reduce_window = |index: usize| {
            let axis_index = index / stride % length;
            let window = axis_index.saturating_sub(radius)..=(axis_index + radius).min(length - 1);
            window.map(|other| terrain.heights_m[index - axis_index * stride + other * stride]).fold(f32::NAN, reduce)
        };
        terrain.heights_m = (0..node_count).map(reduce_window).collect();
    }
}

/// Removes above-ground objects. The terrain is detrended first, because opening would truncate a slope's upper edge.
pub(super) fn remove_objects(terrain: &mut Terrain) {
    let (slope, radius) = (estimate_median_slope(terrain), (OPENING_RADIUS_M / terrain.step_m).ceil() as usize);
    let plane: Vec<_> = terrain.iter_nodes().map(|node| slope.dot(node)).collect();
    terrain.heights_m.iter_mut().zip(&plane).for_each(|(height_m, plane_m)| *height_m -= plane_m);
    apply_window_filter(terrain, radius, f32::min);
    apply_window_filter(terrain, radius, f32::max);
    terrain.heights_m.iter_mut().zip(&plane).for_each(|(height_m, plane_m)| *height_m += plane_m);
}

/// The median gradient along each axis, between local minima one third of the grid width apart.
fn estimate_median_slope(terrain: &Terrain) -> Vec2 {
    let (mut minima, columns) = (terrain.clone(), terrain.columns);
    apply_window_filter(&mut minima, (OPENING_RADIUS_M / 4.0 / terrain.step_m).ceil() as usize, f32::min);
    let estimate_axis_slope = |stride: usize| {
        let separation = (columns / 3).max(1);
        let starts = (0..minima.heights_m.len()).filter(|index| index / stride % columns + separation < columns);
        let rises = starts.filter_map(|index| {
            Some(f64::from(minima.heights_m.get(index + separation * stride)? - minima.heights_m[index]))
        });
        compute_median(rises).unwrap_or(0.0) as f32 / (separation as f32 * terrain.step_m)
    };
    Vec2::new(estimate_axis_slope(1), estimate_axis_slope(columns))
}

/// Fills NaN nodes with the nearest valid height. Returns `None` if every node is NaN.
pub(super) fn fill_voids(mut terrain: Terrain) -> Option<Terrain> {
    let (columns, heights_m) = (terrain.columns, &mut terrain.heights_m);
    let mut queue: std::collections::VecDeque<_> =
        (0..heights_m.len()).filter(|&index| !heights_m[index].is_nan()).collect();
    queue.front()?;
    while let Some(index) = queue.pop_front() {
        let neighbours = [
            (index % columns > 0).then(|| index - 1),
            (index % columns + 1 < columns).then_some(index + 1),
            index.checked_sub(columns),
            Some(index + columns),
        ];
        for other in neighbours.into_iter().flatten() {
            if heights_m.get(other).is_some_and(|height_m| height_m.is_nan()) {
                heights_m[other] = heights_m[index];
                queue.push_back(other);
            }
        }
    }
    Some(terrain)
}
