//! Fits each kind of learner. The ensembles share one LSTM and one set of boosted trees.

use std::cell::OnceCell;
use std::time::Instant;

use nalgebra::{Matrix3, Vector3};

use super::super::profile::LAYER_COUNT;
use super::adam::train_network;
use super::network::{MAX_LAYER_WIDTH, NetworkShape};
use super::{
    BoostedTrees, FeatureMatrix, Hyperparameters, LagProtocol, Learner, ModelKind, Network, ProfileDataset,
    TuningConfig, VariableExponentCurve, stack_network_outputs,
};
use crate::common::random::mix_seed;

/// Candidate ridge penalties, per row.
const RIDGE_PENALTIES: [f64; 8] = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0];

/// A training/validation split and its metadata.
#[derive(Clone)]
pub(crate) struct TrainingData {
    /// The training set.
    pub training: ProfileDataset,
    /// The validation set, for early stopping and hyperparameter selection.
    pub validation: ProfileDataset,
    /// The source of the lag column.
    pub protocol: LagProtocol,
    /// Feature names, from column 1 on.
    pub feature_names: Vec<String>,
    /// The mean relative profile.
    pub mean_profile: [f32; LAYER_COUNT],
    /// The time at which network training stops.
    pub deadline: Option<Instant>,
}

impl TrainingData {
    pub(super) fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() > deadline)
    }

    fn compute_validation_loss(&self, learner: &Learner) -> f64 {
        self.validation.compute_loss(&learner.predict_rows(&mut self.validation.matrix.clone(), self.protocol))
    }

    fn fit_network(&self, kind: ModelKind, hyperparameters: &Hyperparameters, seed: u64) -> Network {
        let filters = if kind == ModelKind::Lstm { 0 } else { hyperparameters.filters };
        let (columns, has_attention) = (1 + self.feature_names.len(), kind == ModelKind::CnnLstmAttention);
        train_network(
            NetworkShape { columns, filters, units: hyperparameters.units, has_attention },
            self,
            hyperparameters,
            seed,
        )
    }

    /// Fits boosted trees to residuals. `predict_base` returns their feature matrix and the base model's outputs.
    fn fit_residual_trees(
        &self,
        hyperparameters: &Hyperparameters,
        seed: u64,
        predict_base: impl Fn(FeatureMatrix) -> (FeatureMatrix, Vec<f32>),
    ) -> BoostedTrees {
        let datasets = [&self.training, &self.validation].map(|dataset| {
            let (matrix, outputs) = predict_base(dataset.matrix.clone());
            let residuals = dataset.targets.iter().zip(outputs).map(|(target, output)| target - output).collect();
            ProfileDataset { matrix, targets: residuals, weights: dataset.weights.clone() }
        });
        BoostedTrees::fit_trees(datasets.each_ref(), hyperparameters, seed)
    }

    /// With `LagProtocol::Autoregressive` the lag column is zero, so no tree splits on it. A predicted lag would add no information.
    fn fit_boosted_trees(&self, hyperparameters: &Hyperparameters, seed: u64) -> BoostedTrees {
        BoostedTrees::fit_trees([&self.training, &self.validation], hyperparameters, seed)
    }

    /// Ridge regression towards equal weights, with the penalty that minimizes the validation loss.
    fn fit_ridge_blend(&self, network: &Network, trees: &BoostedTrees) -> Learner {
        let (ProfileDataset { matrix, targets, weights }, equal_weights) =
            (&self.training, Vector3::new(0.5, 0.5, 0.0));
        let outputs =
            network.predict_rows(&mut matrix.clone(), self.protocol).into_iter().zip(trees.predict_rows(matrix));
        let (mut normal_matrix, mut right_hand_side) = (Matrix3::zeros(), Vector3::zeros());
        for (((network_output, trees_output), &target), &weight) in outputs.zip(targets).zip(weights) {
            let (terms, weight) = (
                Vector3::new(network_output, trees_output, 1.0).cast::<f64>(),
                f64::from(weight) / targets.len() as f64,
            );
            normal_matrix += weight * terms * terms.transpose();
            right_hand_side += weight * (f64::from(target) - terms.dot(&equal_weights)) * terms;
        }
        let blends = RIDGE_PENALTIES.map(|penalty| {
            let step = (normal_matrix + Matrix3::identity() * penalty)
                .cholesky()
                .map(|factors| factors.solve(&right_hand_side));
            let blend = Learner::Hybrid(
                network.clone(),
                trees.clone(),
                (equal_weights + step.unwrap_or_default()).cast().into(),
            );
            (self.compute_validation_loss(&blend), blend)
        });
        blends.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("RIDGE_PENALTIES is non-empty").1
    }
}

/// Fits each model kind on one training/validation split.
pub(crate) struct Trainer {
    data: TrainingData,
    hyperparameters: Hyperparameters,
    tuning: Option<TuningConfig>,
    seed: u64,
    cached_lstm: OnceCell<(Network, Hyperparameters)>,
    cached_trees: OnceCell<(BoostedTrees, Hyperparameters)>,
}

impl Trainer {
    /// Creates a trainer with no cached models.
    pub(crate) fn new(
        data: TrainingData,
        hyperparameters: Hyperparameters,
        tuning: Option<TuningConfig>,
        seed: u64,
    ) -> Self {
        Self { data, hyperparameters, tuning, seed, cached_lstm: OnceCell::new(), cached_trees: OnceCell::new() }
    }

    /// Calls `fit_model` with the initial hyperparameters and those of any search. Returns the best by validation loss.
    fn fit_tuned_model<T: Clone>(
        &self,
        dimension_count: usize,
        fit_model: impl Fn(&TrainingData, &Hyperparameters) -> T,
        to_learner: fn(T) -> Learner,
    ) -> (T, Hyperparameters) {
        let mut best = (fit_model(&self.data, &self.hyperparameters), self.hyperparameters);
        if let Some(TuningConfig { search, max_trials: mut trials, time_limit }) = self.tuning {
            let data = TrainingData { deadline: Some(Instant::now() + time_limit), ..self.data.clone() };
            let mut min_loss = data.compute_validation_loss(&to_learner(best.0.clone()));
            search.minimise_cost(dimension_count, self.seed, |point| {
                trials = trials.checked_sub(1).filter(|_| !data.is_past_deadline())?;
                let hyperparameters = self.hyperparameters.with_search_point(point);
                let fitted = fit_model(&data, &hyperparameters);
                let loss = data.compute_validation_loss(&to_learner(fitted.clone()));
                if loss < min_loss {
                    (min_loss, best) = (loss, (fitted, hyperparameters));
                }
                Some(loss)
            });
        }
        best
    }

    /// Fits a learner of `kind`. Returns it with the hyperparameters used.
    pub(crate) fn fit_learner(&self, kind: ModelKind) -> (Learner, Hyperparameters) {
        let (data, seed) = (&self.data, self.seed);
        let fit_network = |kind: ModelKind, dimension_count| {
            self.fit_tuned_model(
                dimension_count,
                |data, hyperparameters| data.fit_network(kind, hyperparameters, seed),
                Learner::Network,
            )
        };
        let get_lstm = || self.cached_lstm.get_or_init(|| fit_network(ModelKind::Lstm, 3)).clone();
        let get_trees = || {
            self.cached_trees
                .get_or_init(|| {
                    self.fit_tuned_model(
                        2,
                        |data, hyperparameters| data.fit_boosted_trees(hyperparameters, seed),
                        Learner::Boosting,
                    )
                })
                .clone()
        };
        match kind {
            ModelKind::Mean => (Learner::Mean, self.hyperparameters),
            ModelKind::Curve => (Learner::Curve(VariableExponentCurve::fit_coefficients(data)), self.hyperparameters),
            ModelKind::Boosting => (Learner::Boosting(get_trees().0), get_trees().1),
            ModelKind::Lstm => (Learner::Network(get_lstm().0), get_lstm().1),
            ModelKind::CnnLstm | ModelKind::CnnLstmAttention => {
                let (network, hyperparameters) = fit_network(kind, 4);
                (Learner::Network(network), hyperparameters)
            }
            ModelKind::Stacked => {
                let (first, hyperparameters) = get_lstm();
                let fit_variant = |key: u64, units| {
                    data.fit_network(
                        ModelKind::Lstm,
                        &Hyperparameters { units, ..hyperparameters },
                        mix_seed(seed, key),
                    )
                };
                let (narrow, wide) = rayon::join(
                    || fit_variant(1, hyperparameters.units.div_ceil(2)),
                    || fit_variant(2, (hyperparameters.units * 3 / 2).min(MAX_LAYER_WIDTH)),
                );
                let networks = Box::new([first, narrow, wide]);
                let meta_learner = data.fit_residual_trees(&hyperparameters, seed, |mut matrix| {
                    stack_network_outputs(&networks, &mut matrix, data.protocol)
                });
                (Learner::Stacked(networks, meta_learner), hyperparameters)
            }
            ModelKind::Integrated => {
                let (network, hyperparameters) = get_lstm();
                let correction = data.fit_residual_trees(&hyperparameters, seed, |mut matrix| {
                    let outputs = network.predict_rows(&mut matrix, data.protocol);
                    (matrix, outputs)
                });
                (Learner::Integrated(network, correction), hyperparameters)
            }
            ModelKind::Hybrid => {
                let ((network, hyperparameters), (trees, Hyperparameters { depth, shrinkage, .. })) =
                    (get_lstm(), get_trees());
                (data.fit_ridge_blend(&network, &trees), Hyperparameters { depth, shrinkage, ..hyperparameters })
            }
        }
    }
}
