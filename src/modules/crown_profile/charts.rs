//! Charts of SHAP values.

use bevy::math::Vec3;

use super::shap::ShapExplanation;
use crate::common::chart::{Chart, PALETTE, SeriesStyle};
use crate::common::colour::Srgb;
use crate::common::random::SeededRng;

const MAX_FEATURES: usize = 16;
/// Maximum points per beeswarm row, and the number of bins used to estimate their density.
const MAX_POINTS_PER_ROW: usize = 400;
const DENSITY_BIN_COUNT: f32 = 80.0;
const COLOUR_BIN_LABELS: [&str; 5] = ["low", "", "", "", "high"];

/// Builds the bar plot of mean absolute SHAP values and the beeswarm plot.
pub(crate) fn build_shap_charts(explanation: &ShapExplanation) -> [Chart; 2] {
    let ranked: Vec<_> = explanation.rank_feature_importance().into_iter().take(MAX_FEATURES).rev().collect();
    let rows: Vec<_> = ranked.iter().map(|&(feature, _)| explanation.feature_names[feature].clone()).collect();
    let bars = ranked.iter().zip(0..).map(|(&(_, mean_m), row)| [mean_m, f64::from(row)]);
    let bars =
        Chart { row_labels: rows.clone(), ..Chart::new("Feature importance", "Mean absolute SHAP value (m)", "") }
            .with_series("", SeriesStyle::HorizontalBars, bars);

    let (mut rng, mut sample) = (SeededRng::new(0, 0), explanation.radii.iter().collect::<Vec<_>>());
    sample.sort_by_cached_key(|_| rng.next_seed());
    sample.truncate(MAX_POINTS_PER_ROW);
    let max_absolute_m =
        sample.iter().flat_map(|radius| &radius.shap_values_m).fold(1e-6, |max: f32, value| max.max(value.abs()));
    let mut colour_bins: [Vec<[f64; 2]>; COLOUR_BIN_LABELS.len()] = Default::default();
    for (row, &(feature, _)) in ranked.iter().enumerate() {
        let compute_bin = |value_m: f32| (value_m / max_absolute_m * DENSITY_BIN_COUNT / 2.0).round();
        for radius in &sample {
            let (value_m, feature_value) = (radius.shap_values_m[feature], radius.feature_values[feature]);
            let bin_size =
                sample.iter().filter(|other| compute_bin(other.shap_values_m[feature]) == compute_bin(value_m)).count();
            let double_rank: usize = sample
                .iter()
                .map(|other| (feature_value.total_cmp(&other.feature_values[feature]) as i8 + 1) as usize)
                .sum();
            let jitter = rng.sample_symmetric(0.35) * (bin_size as f32 / 40.0).min(1.0);
            colour_bins[double_rank * COLOUR_BIN_LABELS.len() / (2 * sample.len())]
                .push([value_m.into(), row as f64 + f64::from(jitter)]);
        }
    }
    let [low, high]: [Vec3; 2] = [PALETTE[2], PALETTE[3]].map(Srgb::to_linear);
    let beeswarm = Chart {
        row_labels: rows,
        ..Chart::new("Each dot is a radius, coloured by the feature's value:", "SHAP value (m)", "")
    };
    let beeswarm = colour_bins.into_iter().enumerate().fold(beeswarm, |chart, (colour_bin, points)| {
        let colour = Srgb::from_linear(low.lerp(high, colour_bin as f32 / (COLOUR_BIN_LABELS.len() - 1) as f32));
        chart.with_coloured_series(COLOUR_BIN_LABELS[colour_bin], SeriesStyle::Dots, colour, points)
    });
    [bars, beeswarm]
}
