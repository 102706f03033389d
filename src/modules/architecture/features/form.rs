//! Additional crown shape features: apex flatness, height of maximum width, core density and outline irregularity.

use bevy::math::{DVec3, Vec3Swizzles};

use super::crown::{SEGMENT_COUNT, VOXEL_M, VoxelisedCrown, get_layer_index, get_segment_index};
use super::{compute_mean_or_zero, compute_moments, compute_quantile_or_zero, divide_or_zero};

pub(crate) const NAMES: [&str; 21] = [
    "crown_length_m",
    "crown_radius_m",
    "slenderness",
    "top_1m_spread_m",
    "top_2m_spread_m",
    "top_4m_spread_m",
    "bluntness",
    "top_tenth_spread",
    "top_quarter_spread",
    "top_half_spread",
    "low_quarter_spread",
    "rise_q25",
    "rise_q50",
    "rise_q75",
    "widest_rise",
    "outwardness_upper",
    "outwardness_lower",
    "core_share_upper",
    "core_share_lower",
    "ragged_around",
    "ragged_upwards",
];
const LAYER_COUNT: usize = 12;
/// The core is the region within this fraction of a layer's radius.
const CORE_RADIUS_FRACTION: f64 = 0.4;

pub(crate) fn compute_features(crown: &VoxelisedCrown) -> [f64; NAMES.len()] {
    let (length_m, get_distance_m) = (crown.length_m, |point: &DVec3| point.xy().length());
    let radius_m = compute_quantile_or_zero(crown.points.iter().map(get_distance_m), 0.95).max(VOXEL_M);
    let select_height_range =
        |low_m: f64, high_m: f64| crown.points.iter().filter(move |point| (low_m..high_m).contains(&point.z));
    let compute_spread_m = |low_m, high_m| {
        let [east, north] =
            [0, 1].map(|axis| compute_moments(select_height_range(low_m, high_m).map(|point| point[axis]))[1]);
        east.hypot(north)
    };
    let compute_top_spread_m = |depth_m: f64| compute_spread_m(length_m - depth_m, f64::MAX);

    let (mut distances_m, mut max_distances_m) =
        (vec![Vec::new(); LAYER_COUNT], [[0.0f64; SEGMENT_COUNT]; LAYER_COUNT]);
    for point in &crown.points {
        let (layer, segment) =
            (get_layer_index(crown.compute_relative_height(*point), LAYER_COUNT), get_segment_index(*point));
        distances_m[layer].push(get_distance_m(point));
        max_distances_m[layer][segment] = max_distances_m[layer][segment].max(get_distance_m(point));
    }
    let radii_m: Vec<_> =
        distances_m.iter().map(|distances_m| compute_quantile_or_zero(distances_m.iter().copied(), 0.9)).collect();
    // Sixth-power weights give a soft argmax, which is stable between layers of similar radius.
    let iter_weights = || radii_m.iter().map(|radius_m| radius_m.powi(6));
    let widest_layer = divide_or_zero(
        iter_weights().zip(0..).map(|(weight, layer)| weight * (f64::from(layer) + 0.5)).sum(),
        iter_weights().sum(),
    );
    let normalise_distances = |layer_range: std::ops::Range<usize>| {
        layer_range.flat_map(|layer| {
            let radius_m = radii_m[layer].max(0.1);
            distances_m[layer].iter().map(move |distance_m| distance_m / radius_m)
        })
    };
    let compute_core_fraction = |layer_range| {
        compute_mean_or_zero(
            normalise_distances(layer_range).map(|fraction| f64::from(fraction < CORE_RADIUS_FRACTION)),
        )
    };

    // The lowest layers are occluded, and the top layer has too few points.
    let azimuthal_moments =
        max_distances_m[4..LAYER_COUNT - 1].iter().map(|layer| compute_moments(layer.iter().copied()));
    let second_differences_m = max_distances_m[3..].array_windows().flat_map(|[low, middle, high]| {
        (0..SEGMENT_COUNT)
            .map(|segment_index| (low[segment_index] - 2.0 * middle[segment_index] + high[segment_index]).abs())
    });
    let compute_height_quantile = |fraction| {
        compute_quantile_or_zero(crown.points.iter().map(|&point| crown.compute_relative_height(point)), fraction)
    };
    [
        length_m,
        radius_m,
        length_m / radius_m,
        compute_top_spread_m(1.0),
        compute_top_spread_m(2.0),
        compute_top_spread_m(4.0),
        divide_or_zero(compute_top_spread_m(1.0), compute_top_spread_m(4.0)),
        compute_top_spread_m(0.1 * length_m) / radius_m,
        compute_top_spread_m(0.25 * length_m) / radius_m,
        compute_top_spread_m(0.5 * length_m) / radius_m,
        compute_spread_m(0.0, 0.25 * length_m) / radius_m,
        compute_height_quantile(0.25),
        compute_height_quantile(0.5),
        compute_height_quantile(0.75),
        widest_layer / LAYER_COUNT as f64,
        compute_mean_or_zero(normalise_distances(LAYER_COUNT / 2..LAYER_COUNT)),
        compute_mean_or_zero(normalise_distances(0..LAYER_COUNT / 2)),
        compute_core_fraction(LAYER_COUNT / 2..LAYER_COUNT),
        compute_core_fraction(0..LAYER_COUNT / 2),
        compute_mean_or_zero(azimuthal_moments.map(|[mean, sd]| divide_or_zero(sd, mean))),
        compute_mean_or_zero(second_differences_m) / radius_m,
    ]
}
