//! Additional branch texture features, from the line segments between neighbouring points.
//!
//! Nearby points usually lie on one branch, so the segment directions show whether branches are horizontal,
//! ascending or pendulous, and radial or spreading. Means over pairs are nearly independent of point density.

use bevy::math::Vec3Swizzles;

use super::crown::VoxelisedCrown;

pub(crate) const NAMES: [&str; 23] = [
    "steep_near_upper",
    "tilt_near_upper",
    "radial_near_upper",
    "steep_far_upper",
    "tilt_far_upper",
    "radial_far_upper",
    "clump_50cm_upper",
    "clump_25cm_upper",
    "steep_near_lower",
    "tilt_near_lower",
    "radial_near_lower",
    "steep_far_lower",
    "tilt_far_lower",
    "radial_far_lower",
    "clump_50cm_lower",
    "clump_25cm_lower",
    "steep_top",
    "tilt_top",
    "column_20cm",
    "column_60cm",
    "column_2m",
    "column_30cm_upper",
    "column_thinness",
];
const NEIGHBOUR_RADIUS_M: f64 = 1.0;
const COLUMN_RADIUS_M: f64 = 0.25;
/// The relative height at which the upper crown starts.
const UPPER_CROWN_START: f64 = 0.6;
const TOP_DEPTH_M: f64 = 3.0;

/// Running means with a pseudo-count of 3, which shrinks them towards zero for small samples.
#[derive(Clone, Copy)]
struct RegularisedMeans<const N: usize>([f64; N], f64);

impl<const N: usize> RegularisedMeans<N> {
    const EMPTY: Self = Self([0.0; N], 3.0);

    fn add_sample(&mut self, values: [impl Into<f64>; N]) {
        self.0.iter_mut().zip(values).for_each(|(sum, value)| *sum += value.into());
        self.1 += 1.0;
    }

    fn compute_means(self) -> [f64; N] {
        self.0.map(|sum| sum / self.1)
    }
}

pub(crate) fn compute_features(crown: &VoxelisedCrown) -> Vec<f64> {
    let (mut lines, mut clumps, mut top) =
        ([[RegularisedMeans::EMPTY; 2]; 2], [RegularisedMeans::EMPTY; 2], RegularisedMeans::EMPTY);
    let (mut column, mut upper_column, mut thinness) =
        (RegularisedMeans::EMPTY, RegularisedMeans::EMPTY, RegularisedMeans::EMPTY);
    let mut points = crown.points.clone();
    points.sort_by(|a, b| a.x.total_cmp(&b.x));
    for (index, &first) in points.iter().enumerate() {
        let strip = points[index + 1..].iter().take_while(|second| second.x - first.x < NEIGHBOUR_RADIUS_M);
        for &second in strip.filter(|second| (second.y - first.y).abs() < NEIGHBOUR_RADIUS_M) {
            let (offset, midpoint) = (second - first, first.midpoint(second));
            if offset.xy().length_squared() < COLUMN_RADIUS_M * COLUMN_RADIUS_M {
                let gap_m = offset.z.abs();
                column.add_sample([gap_m < 0.2, gap_m < 0.6, gap_m < 2.0]);
                if crown.compute_relative_height(first.max(second)) > UPPER_CROWN_START {
                    upper_column.add_sample([gap_m < 0.3]);
                }
                if gap_m < 0.8 {
                    thinness.add_sample([gap_m < 0.15]);
                }
            }
            if !(1e-8..NEIGHBOUR_RADIUS_M * NEIGHBOUR_RADIUS_M).contains(&offset.length_squared()) {
                continue;
            }
            let ((direction, distance_m), radial_axis) =
                (offset.normalize_and_length(), midpoint.xy().normalize_or_zero());
            let (radial_component, tangential_component) =
                (radial_axis.dot(direction.xy()), radial_axis.perp_dot(direction.xy()));
            // Each term has mean zero for isotropic directions.
            let [steep, tilt, radial] = [
                direction.z * direction.z - 1.0 / 3.0,
                radial_component * direction.z,
                radial_component * radial_component - tangential_component * tangential_component,
            ];
            let zone = usize::from(crown.compute_relative_height(midpoint) <= UPPER_CROWN_START);
            lines[zone][usize::from(distance_m >= 0.5)].add_sample([steep, tilt, radial]);
            clumps[zone].add_sample([distance_m < 0.5, distance_m < 0.25]);
            if crown.length_m - midpoint.z < TOP_DEPTH_M {
                top.add_sample([steep, tilt]);
            }
        }
    }
    let collect_features = |zone: usize| {
        [&lines[zone][0].compute_means()[..], &lines[zone][1].compute_means(), &clumps[zone].compute_means()].concat()
    };
    [
        &collect_features(0)[..],
        &collect_features(1),
        &top.compute_means(),
        &column.compute_means(),
        &upper_column.compute_means(),
        &thinness.compute_means(),
    ]
    .concat()
}
