//! The paper's crown-internal features (its Table 2).

use std::collections::BTreeMap;

use bevy::math::{IVec3, Vec3Swizzles};

use super::crown::{SEGMENT_COUNT, VOXEL_M, VoxelisedCrown, get_segment_index};
use super::{compute_mean_or_zero, compute_moments, divide_or_zero, hull};

pub(crate) const NAMES: [&str; 13] = ["P1", "P2", "P3", "P4", "P5", "P6", "P7", "P8", "P9", "P10", "P11", "P12", "P13"];
const VOXELS_PER_METRE: i32 = (1.0 / VOXEL_M) as i32;
const ALPHA_M: f64 = 0.5;

pub(crate) fn compute_features(crown: &VoxelisedCrown) -> [f64; NAMES.len()] {
    let (voxel_count, radius_m) = (crown.voxels.len() as f64, crown.compute_equivalent_radius_m());
    let mut segments = vec![Vec::new(); SEGMENT_COUNT];
    crown.iter_voxel_centres().for_each(|centre| segments[get_segment_index(centre)].push(centre));
    let iter_occupied_segments = || segments.iter().filter(|voxels| !voxels.is_empty());
    let [p1, p5] = compute_moments(
        iter_occupied_segments()
            .map(|voxels| compute_mean_or_zero(voxels.iter().map(|&centre| crown.compute_relative_height(centre)))),
    );
    let [p2, p6] = compute_moments(
        iter_occupied_segments()
            .map(|voxels| compute_mean_or_zero(voxels.iter().map(|centre| centre.xy().length() / radius_m))),
    );

    let lowest_third = crown.points.iter().filter(|&&point| crown.compute_relative_height(point) < 1.0 / 3.0);
    let p3 = hull::compute_area(lowest_third.map(|point| point.xy())) / crown.area_m2;
    let cubes =
        count_by_key(crown.voxels.iter().map(|voxel| voxel.div_euclid(IVec3::splat(VOXELS_PER_METRE)).to_array()));
    let p4 = cubes.into_values().fold(0.0, f64::max) * VOXEL_M.powi(3);
    let near_stem = crown
        .iter_voxel_centres()
        .filter(|&centre| crown.compute_relative_height(centre) < 1.0 / 3.0 && centre.xy().length() < radius_m / 2.0);
    let p7 = near_stem.count() as f64 / voxel_count;
    let p8 = compute_mean_or_zero(crown.iter_voxel_centres().map(|centre| crown.compute_relative_height(centre)));

    let mut layers = vec![0.0; (crown.length_m.round() as usize).max(1)];
    let layer_count = layers.len();
    crown.iter_voxel_centres().for_each(|centre| {
        layers[super::crown::get_layer_index(crown.compute_relative_height(centre), layer_count)] += 1.0;
    });
    let p9 = compute_moments(layers.iter().copied())[1];
    let p10 = layers.array_windows().map(|[low, high]| (high - low).abs()).sum::<f64>() / voxel_count;

    let alpha_m3 = hull::count_closed_voxels(&crown.voxels, (ALPHA_M / VOXEL_M) as i32) as f64 * VOXEL_M.powi(3);
    let p11 = alpha_m3 / hull::compute_volume(&crown.points).max(alpha_m3);

    // A profile counts a segment's voxels by whole metres of radius and height.
    let profiles: Vec<_> = segments
        .iter()
        .map(|voxels| count_by_key(voxels.iter().map(|centre| [centre.xy().length() as i32, centre.z as i32])))
        .collect();
    let compare_segments = |first: usize, offset: usize| {
        compute_cosine_similarity(&profiles[first], &profiles[(first + offset) % SEGMENT_COUNT])
    };
    let opposite = (0..SEGMENT_COUNT / 2).map(|first| compare_segments(first, SEGMENT_COUNT / 2)).sum();
    let p12 = divide_or_zero(opposite, (0..SEGMENT_COUNT).map(|first| compare_segments(first, 1)).sum());
    [p1, p2, p3, p4, p5, p6, p7, p8, p9, p10, p11, p12, divide_or_zero(p5, p6)]
}

fn count_by_key<Key: Ord>(keys: impl Iterator<Item = Key>) -> BTreeMap<Key, f64> {
    let mut counts = BTreeMap::new();
    keys.for_each(|key| *counts.entry(key).or_default() += 1.0);
    counts
}

/// The uncentred correlation. It is non-negative, so the terms of P12's denominator cannot cancel.
fn compute_cosine_similarity(first: &BTreeMap<[i32; 2], f64>, second: &BTreeMap<[i32; 2], f64>) -> f64 {
    let compute_dot_product = |first: &BTreeMap<_, f64>, second: &BTreeMap<_, f64>| -> f64 {
        first.iter().filter_map(|(cell, count)| Some(count * second.get(cell)?)).sum()
    };
    divide_or_zero(
        compute_dot_product(first, second),
        (compute_dot_product(first, first) * compute_dot_product(second, second)).sqrt(),
    )
}
