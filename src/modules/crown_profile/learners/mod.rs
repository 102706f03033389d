//! The models of both papers, and two baselines. They operate on feature matrices only.

mod adam;
mod backpropagation;
mod boosting;
mod curve;
mod feature_matrix;
mod hyperparameters;
mod layer;
mod lstm;
mod network;
mod trainer;
mod tuning;

use serde::{Deserialize, Serialize};

pub(crate) use boosting::BoostedTrees;
pub(crate) use curve::VariableExponentCurve;
pub(crate) use feature_matrix::{FeatureMatrix, LagProtocol, ProfileDataset};
pub(crate) use hyperparameters::{Hyperparameters, TuningConfig};
pub(crate) use network::Network;
pub(crate) use trainer::{Trainer, TrainingData};
pub(crate) use tuning::SearchMethod;

use crate::modules::named_enum::{NamedEnum, define_named_enum};

define_named_enum! {
    /// Model kinds, in order of increasing complexity.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub(crate) enum ModelKind {
        /// The mean relative profile
        Mean = "mean",
        /// A variable-exponent curve
        Curve = "curve",
        /// Gradient boosting
        Boosting = "boosting",
        /// One LSTM
        Lstm = "lstm",
        /// Boosting on the outputs of three LSTMs
        Stacked = "stacked",
        /// An LSTM, and boosting of its residuals
        Integrated = "integrated",
        /// Ridge regression on an LSTM and boosting
        Hybrid = "hybrid",
        /// A residual block of convolutions before an LSTM
        CnnLstm = "cnn-lstm",
        /// CNN-LSTM with attention over the crown layers
        CnnLstmAttention = "cnn-lstm-attention",
    }
}

impl std::fmt::Display for ModelKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.get_name())
    }
}

/// A fitted model. Its output is the residual from the mean relative profile.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Learner {
    /// A residual of zero.
    Mean,
    /// The variable-exponent curve.
    Curve(VariableExponentCurve),
    /// Boosted trees.
    Boosting(BoostedTrees),
    /// Any of the three networks.
    Network(Network),
    /// The mean of three LSTMs, corrected by boosted trees on their outputs.
    Stacked(Box<[Network; 3]>, BoostedTrees),
    /// An LSTM, corrected by boosted trees on the features.
    Integrated(Network, BoostedTrees),
    /// A linear blend of an LSTM and boosted trees: their two weights, then the intercept.
    Hybrid(Network, BoostedTrees, [f32; 3]),
}

impl Learner {
    /// Predicts each row of `matrix`. With `LagProtocol::Autoregressive`, overwrites the lag column.
    pub(crate) fn predict_rows(&self, matrix: &mut FeatureMatrix, protocol: LagProtocol) -> Vec<f32> {
        let add_corrections = |outputs: Vec<f32>, trees: &BoostedTrees, matrix: &FeatureMatrix| {
            outputs.iter().zip(trees.predict_rows(matrix)).map(|(output, correction)| output + correction).collect()
        };
        match self {
            Self::Mean => vec![0.0; matrix.0.nrows()],
            Self::Curve(curve) => curve.predict_rows(matrix),
            Self::Boosting(trees) => trees.predict_rows(matrix),
            Self::Network(network) => network.predict_rows(matrix, protocol),
            Self::Stacked(networks, trees) => {
                let (stacked, means) = stack_network_outputs(networks, matrix, protocol);
                add_corrections(means, trees, &stacked)
            }
            Self::Integrated(network, trees) => add_corrections(network.predict_rows(matrix, protocol), trees, matrix),
            Self::Hybrid(network, trees, [network_weight, trees_weight, intercept]) => {
                let outputs = network.predict_rows(matrix, protocol).into_iter().zip(trees.predict_rows(matrix));
                outputs.map(|(network, trees)| network_weight * network + trees_weight * trees + intercept).collect()
            }
        }
    }

    /// Whether the learner is valid for matrices with `column_count` columns. Validates a deserialized learner.
    pub(crate) fn is_valid(&self, column_count: usize) -> bool {
        match self {
            Self::Mean => true,
            Self::Curve(curve) => curve.is_valid(column_count),
            Self::Boosting(trees) => trees.is_valid(column_count),
            Self::Network(network) => network.is_valid(column_count),
            Self::Stacked(networks, trees) => {
                networks.iter().all(|network| network.is_valid(column_count)) && trees.is_valid(networks.len())
            }
            Self::Integrated(network, trees) | Self::Hybrid(network, trees, _) => {
                network.is_valid(column_count) && trees.is_valid(column_count)
            }
        }
    }
}

/// Returns the networks' outputs as a feature matrix, and their mean per row.
fn stack_network_outputs(
    networks: &[Network; 3],
    matrix: &mut FeatureMatrix,
    protocol: LagProtocol,
) -> (FeatureMatrix, Vec<f32>) {
    let stacked =
        FeatureMatrix::from_outputs(&networks.each_ref().map(|network| network.predict_rows(matrix, protocol)));
    let means = stacked.0.rows().into_iter().map(|row| row.sum() / 3.0).collect();
    (stacked, means)
}
