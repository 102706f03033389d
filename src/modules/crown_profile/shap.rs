//! Model-agnostic SHAP values by permutation sampling (Štrumbelj and Kononenko 2014).
//!
//! Starting from a background profile, features are replaced one at a time by the explained profile's, at all levels.
//! Each feature is assigned its marginal contribution, so the values sum to the prediction for any permutation count.

use ndarray::{Array2, s};
use rayon::prelude::*;

use super::competition::CompetitionGraph;
use super::features::{TreeVariables, build_feature_matrix};
use super::learners::{FeatureMatrix, LagProtocol};
use super::model::ProfileModel;
use super::profile::LAYER_COUNT;
use crate::common::random::{SeededRng, mix_seed};

/// SHAP values for a sample of predictions.
pub(crate) struct ShapExplanation {
    /// Feature names. RCH and CW are always included, because the mean relative profile depends on them.
    pub feature_names: Vec<String>,
    /// The base value: the mean prediction over the background profiles.
    pub base_m: f32,
    /// Each explained radius.
    pub radii: Vec<ExplainedRadius>,
}

/// One predicted radius, equal to the base value plus its SHAP values.
pub(crate) struct ExplainedRadius {
    /// The tree index, side and level.
    pub tree_side_level: (usize, usize, usize),
    /// The prediction.
    pub radius_m: f32,
    /// Each feature's SHAP value.
    pub shap_values_m: Vec<f32>,
    /// Each feature's value, up to a monotonic transform.
    pub feature_values: Vec<f32>,
}

/// Explains up to `max_trees` trees (at least one), each against `permutation_count` background profiles from them.
pub(crate) fn compute_shap_values(
    model: &ProfileModel,
    graph: &CompetitionGraph,
    max_trees: usize,
    permutation_count: usize,
    seed: u64,
) -> ShapExplanation {
    let mut trees: Vec<_> = (0..graph.inputs.len()).collect();
    trees.sort_by_key(|&tree| mix_seed(seed, tree as u64));
    trees.truncate(max_trees);
    trees.sort_unstable();
    let variables = TreeVariables::compute_tree_variables(
        graph,
        &trees,
        &model.estimate_initial_profiles(graph, &|_, radii| radii),
        model.cpci_allocation,
    );
    let (matrix, profile_count) = (build_feature_matrix(&model.features, &variables).0, 4 * trees.len());

    let other_names =
        model.features.iter().map(|feature| feature.name.as_str()).filter(|name| !["RCH", "CW"].contains(name));
    let names: Vec<_> = ["RCH", "CW"].into_iter().chain(other_names).map(str::to_owned).collect();
    let find_column =
        |name: &String| model.features.iter().position(|feature| feature.name == *name).map(|index| index + 1);
    let columns: Vec<_> = names.iter().map(find_column).collect();
    let get_width_m = |profile: usize| graph.inputs[trees[profile / 4]].crown_width_m;
    let mut rng = SeededRng::new(seed, 3);
    let background: Vec<_> =
        (0..permutation_count).map(|_| (rng.next_seed() % profile_count as u64) as usize).collect();

    // Returns the radii after each step of one random permutation, and the permutation. RCH is constant along a path.
    let evaluate_permutation = |profile: usize, background_profile: usize, rng: &mut SeededRng| {
        let mut permutation: Vec<_> = (1..names.len()).collect();
        permutation.sort_by_cached_key(|_| rng.next_seed());
        let step_count = names.len();
        let mut path = Array2::from_shape_fn((LAYER_COUNT * step_count, matrix.ncols()), |(row, index)| {
            matrix[[row / step_count * profile_count + background_profile, index]]
        });
        for (step, column) in
            permutation.iter().enumerate().filter_map(|(step, &feature)| Some((step + 1, columns[feature]?)))
        {
            for layer in 0..LAYER_COUNT {
                path.slice_mut(s![layer * step_count + step..(layer + 1) * step_count, column])
                    .fill(matrix[[layer * profile_count + profile, column]]);
            }
        }
        let outputs = model.learner.predict_rows(&mut FeatureMatrix(path), LagProtocol::Autoregressive);
        let get_width_source =
            |step: usize| if permutation[..step].contains(&1) { profile } else { background_profile };
        let get_radius_m = |(layer, step)| {
            model.decode_radius_m(get_width_m(get_width_source(step)), layer, outputs[layer * step_count + step])
        };
        (Array2::from_shape_fn((LAYER_COUNT, step_count), get_radius_m), permutation)
    };
    let explain_profile = |profile: usize| {
        let (mut rng, mut values_m) =
            (SeededRng::new(seed, 4 + profile as u64), Array2::<f32>::zeros((LAYER_COUNT, names.len())));
        let mut radii_m = [0.0; LAYER_COUNT];
        for (path_m, permutation) in
            background.iter().map(|&background_profile| evaluate_permutation(profile, background_profile, &mut rng))
        {
            for (layer, path_m) in path_m.rows().into_iter().enumerate() {
                values_m[[layer, 0]] += path_m[0] / permutation_count as f32;
                for (step, &feature) in permutation.iter().enumerate() {
                    values_m[[layer, feature]] += (path_m[step + 1] - path_m[step]) / permutation_count as f32;
                }
                radii_m[layer] = path_m[permutation.len()];
            }
        }
        let get_feature_value = |layer: usize, feature: usize| match feature {
            0 => layer as f32,
            1 => get_width_m(profile),
            _ => columns[feature].map_or(0.0, |column| matrix[[layer * profile_count + profile, column]]),
        };
        let explain_layer = |layer: usize| ExplainedRadius {
            tree_side_level: (trees[profile / 4], profile % 4, layer + 1),
            radius_m: radii_m[layer],
            shap_values_m: values_m.row(layer).to_vec(),
            feature_values: (0..names.len()).map(|index| get_feature_value(layer, index)).collect(),
        };
        (0..LAYER_COUNT).map(explain_layer).collect::<Vec<_>>()
    };
    let mut radii: Vec<_> = (0..profile_count).into_par_iter().flat_map_iter(explain_profile).collect();
    // RCH is first in every permutation: its value is its level's mean minus the mean over all levels.
    let base_m = radii[..LAYER_COUNT].iter().map(|radius| radius.shap_values_m[0]).sum::<f32>() / LAYER_COUNT as f32;
    radii.iter_mut().for_each(|radius| radius.shap_values_m[0] -= base_m);
    ShapExplanation { feature_names: names, base_m, radii }
}

impl ShapExplanation {
    /// Each feature's index and mean absolute SHAP value, in descending order.
    pub(crate) fn rank_feature_importance(&self) -> Vec<(usize, f64)> {
        let compute_importance = |feature: usize| {
            crate::common::statistics::compute_mean(
                self.radii.iter().map(|radius| radius.shap_values_m[feature].abs().into()),
            )
        };
        let mut ranked: Vec<_> = (0..self.feature_names.len())
            .map(|feature| (feature, compute_importance(feature).unwrap_or_default()))
            .collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }
}
