//! Splits the trees, then trains and evaluates each model kind.

use std::array::from_fn;
use std::time::Instant;

use serde::Serialize;

use super::competition::{CompetitionGraph, CpciAllocation};
use super::features::{ExcludedFeatures, FeatureSet, ScaledFeature, TreeVariables, build_feature_matrix};
use super::learners::{
    Hyperparameters, LagProtocol, Learner, ModelKind, ProfileDataset, Trainer, TrainingData, TuningConfig,
};
use super::model::{FORMAT_VERSION, ProfileModel, VALIDITY_DIMENSIONS};
use super::profile::{CrownRadii, LAYER_COUNT, LEVEL_COUNT};
use crate::common::random::mix_seed;
use crate::common::statistics::{RegressionMetrics, compute_mean};

/// Minimum and maximum number of trees for training.
pub(crate) const TREE_COUNT_LIMITS: [usize; 2] = [10, 50_000];

/// Training configuration.
#[derive(Clone, Debug)]
pub(crate) struct TrainingConfig {
    /// The kinds to compare.
    pub kinds: Vec<ModelKind>,
    /// The input feature set.
    pub features: FeatureSet,
    /// Features excluded from that set.
    pub excluded: Vec<ExcludedFeatures>,
    /// How CPCI is allocated to the sides.
    pub cpci_allocation: CpciAllocation,
    /// Whether the lag and CPCI come from the models' own outputs, or from the measured radii.
    pub protocol: LagProtocol,
    /// The hyperparameters.
    pub hyperparameters: Hyperparameters,
    /// Optional hyperparameter search.
    pub tuning: Option<TuningConfig>,
    /// RNG seed for the split and the learners.
    pub seed: u64,
}

/// The papers' five error metrics, over the ten levels below the top.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct ErrorMetrics {
    /// `None` if the measured radii are constant.
    pub r2: Option<f64>,
    /// The root mean squared error.
    pub rmse_m: f64,
    /// The mean squared error.
    pub mse_m2: f64,
    /// The mean absolute error.
    pub mae_m: f64,
    /// The mean error: measured minus predicted.
    pub me_m: f64,
}

/// One trained model and its error metrics.
pub(crate) struct TrainingResult {
    /// The model.
    pub model: ProfileModel,
    /// The hyperparameters used.
    pub hyperparameters: Hyperparameters,
    /// Training time, excluding submodels cached from earlier kinds.
    pub training_seconds: f64,
    /// Errors on the validation set.
    pub validation: ErrorMetrics,
    /// Errors on the test set.
    pub test: ErrorMetrics,
    /// Errors on the test set, per side.
    pub test_by_side: [ErrorMetrics; 4],
    /// `[measured, predicted]` for each radius in the test set.
    pub test_pairs: Vec<[f64; 2]>,
}

impl ErrorMetrics {
    fn from_pairs(pairs: &[[f64; 2]]) -> Self {
        let RegressionMetrics { mae, rmse, bias, r2, .. } =
            RegressionMetrics::from_pairs(pairs).expect("every split is non-empty");
        Self { r2, rmse_m: rmse, mse_m2: rmse * rmse, mae_m: mae, me_m: -bias }
    }
}

/// Splits the tree indices 8:1:1 into training, validation and test sets.
pub(crate) fn split_trees(tree_count: usize, seed: u64) -> [Vec<usize>; 3] {
    let mut training: Vec<_> = (0..tree_count).collect();
    training.sort_by_key(|&tree| mix_seed(seed, tree as u64));
    let [validation, test] = [(); 2].map(|()| training.drain(..(tree_count + 5) / 10).collect());
    [training, validation, test]
}

/// Returns the result with the lowest validation RMSE; the first one on a tie.
pub(crate) fn find_best_result(results: &[TrainingResult]) -> Option<&TrainingResult> {
    results.iter().min_by(|a, b| a.validation.rmse_m.total_cmp(&b.validation.rmse_m))
}

impl TrainingConfig {
    /// Trains each kind and calls `report_progress` after each. The tree count must be within [`TREE_COUNT_LIMITS`].
    pub(crate) fn train_models(
        &self,
        graph: &CompetitionGraph,
        measured: &[CrownRadii],
        report_progress: impl Fn(),
    ) -> Vec<TrainingResult> {
        let splits @ [training, ..] = &split_trees(measured.len(), self.seed);
        let mut model = self.fit_mean_profile(graph, measured, training);
        let mean_profiles: Vec<_> = graph.inputs.iter().map(|input| model.decode_radii(input, |_, _| 0.0)).collect();
        let cpci_radii = if self.protocol == LagProtocol::TeacherForcing { measured } else { &mean_profiles };
        let variables = splits
            .each_ref()
            .map(|trees| TreeVariables::compute_tree_variables(graph, trees, cpci_radii, self.cpci_allocation));
        let names = self
            .features
            .list_feature_names()
            .filter(|name| !self.excluded.iter().any(|excluded| excluded.contains_feature(name)));
        model.features = names.filter_map(|name| ScaledFeature::fit_scaling(name, &variables[0])).collect();

        let datasets: [_; 3] = from_fn(|split_index| {
            self.build_dataset(&model, graph, measured, &splits[split_index], &variables[split_index])
        });
        let data = TrainingData {
            training: datasets[0].clone(),
            validation: datasets[1].clone(),
            protocol: self.protocol,
            feature_names: model.features.iter().map(|feature| feature.name.clone()).collect(),
            mean_profile: model.mean_profile,
            deadline: None,
        };
        let trainer = Trainer::new(data, self.hyperparameters, self.tuning, self.seed);
        let train_kind = |&kind: &ModelKind| {
            let started = Instant::now();
            let (learner, hyperparameters) = trainer.fit_learner(kind);
            let (seconds, model) = (started.elapsed().as_secs_f64(), ProfileModel { kind, learner, ..model.clone() });
            let autoregressive_predictions =
                (self.protocol == LagProtocol::Autoregressive).then(|| model.predict_profiles(graph, |_, radii| radii));
            let [validation, test] = [1, 2].map(|split_index| -> [Vec<_>; 4] {
                let trees = &splits[split_index];
                let predicted = match &autoregressive_predictions {
                    Some(predictions) => trees.iter().map(|&tree| predictions[tree]).collect(),
                    None => model.decode_profiles(
                        graph,
                        trees,
                        &model.learner.predict_rows(&mut datasets[split_index].matrix.clone(), self.protocol),
                    ),
                };
                let pair_radii = |side: usize, tree: usize, predicted: CrownRadii| {
                    (1..LEVEL_COUNT)
                        .map(move |level| [measured[tree], predicted].map(|radii| radii.0[side][level].into()))
                };
                from_fn(|side| {
                    trees.iter().zip(&predicted).flat_map(|(&tree, &radii)| pair_radii(side, tree, radii)).collect()
                })
            });
            report_progress();
            let (sides, pairs) = (test.each_ref().map(|pairs| ErrorMetrics::from_pairs(pairs)), test.concat());
            TrainingResult {
                model,
                hyperparameters,
                training_seconds: seconds,
                validation: ErrorMetrics::from_pairs(&validation.concat()),
                test: ErrorMetrics::from_pairs(&pairs),
                test_by_side: sides,
                test_pairs: pairs,
            }
        };
        self.kinds.iter().map(train_kind).collect()
    }

    /// Fits the mean-profile baseline by least squares in metres.
    fn fit_mean_profile(&self, graph: &CompetitionGraph, measured: &[CrownRadii], training: &[usize]) -> ProfileModel {
        let get_half_width_m = |tree: usize| f64::from(graph.inputs[tree].crown_width_m) / 2.0;
        let sum_weighted = |get_term: &dyn Fn(usize) -> f64| {
            training.iter().map(|&tree| get_half_width_m(tree) * get_term(tree)).sum::<f64>()
        };
        let compute_range = |get_size: fn(&_) -> Option<f32>| {
            let sizes = training.iter().filter_map(|&tree| get_size(&graph.inputs[tree])).map(|size| [size; 2]);
            sizes.reduce(|[min, max], [size, _]| [min.min(size), max.max(size)])
        };
        ProfileModel {
            format_version: FORMAT_VERSION,
            kind: ModelKind::Mean,
            trained_on: String::new(),
            valid_ranges_m: VALIDITY_DIMENSIONS.map(|(_, get_size)| compute_range(get_size)),
            cpci_allocation: self.cpci_allocation,
            mean_profile: from_fn(|layer| {
                (sum_weighted(&|tree| measured[tree].compute_mean_radii_m()[layer + 1].into())
                    / sum_weighted(&get_half_width_m)) as f32
            }),
            features: Vec::new(),
            learner: Learner::Mean,
        }
    }

    fn build_dataset(
        &self,
        model: &ProfileModel,
        graph: &CompetitionGraph,
        measured: &[CrownRadii],
        trees: &[usize],
        variables: &[TreeVariables],
    ) -> ProfileDataset {
        let get_half_width_m = |tree: usize| graph.inputs[tree].crown_width_m / 2.0;
        let mean_square_m2 =
            compute_mean(trees.iter().map(|&tree| f64::from(get_half_width_m(tree).powi(2)))).unwrap_or(1.0) as f32;
        let rows = (0..LAYER_COUNT)
            .flat_map(|layer| trees.iter().flat_map(move |&tree| (0..4).map(move |side| (layer, tree, side))));
        let (targets, weights): (Vec<_>, _) = rows
            .map(|(layer, tree, side)| {
                (
                    measured[tree].0[side][layer + 1] / get_half_width_m(tree) - model.mean_profile[layer],
                    get_half_width_m(tree).powi(2) / mean_square_m2,
                )
            })
            .unzip();
        let mut matrix = build_feature_matrix(&model.features, variables);
        if self.protocol == LagProtocol::TeacherForcing {
            matrix.propagate_lags(&targets, &(0..LAYER_COUNT));
        }
        ProfileDataset { matrix, targets, weights }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn split_assigns_each_tree_to_exactly_one_set() {
        let parts = super::split_trees(203, 7);
        let mut trees = parts.concat();
        trees.sort_unstable();
        assert!(parts.map(|part| part.len()) == [163, 20, 20] && trees.into_iter().eq(0..203));
    }
}
