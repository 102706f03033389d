//! The variable-exponent baseline: a radius is CW/2 · a · RCH^(b₀ + b₁·RCH + b₂·RCH² + b₃·CLR + b₄·CFR).

use nalgebra::SVector;
use serde::{Deserialize, Serialize};

use super::super::profile::{LAYER_COUNT, compute_relative_height};
use super::{FeatureMatrix, ProfileDataset, TrainingData};
use crate::modules::levenberg_marquardt::{LossExpansion, compute_half_squared_loss, minimise_loss};

const TERM_COUNT: usize = 6;
const TOLERANCE: f64 = 1e-10;

type TermVector = SVector<f64, TERM_COUNT>;

/// A fitted curve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct VariableExponentCurve {
    /// The logarithm of a, and then each b.
    coefficients: [f64; TERM_COUNT],
    /// Column indices of CLR and CFR, if present.
    columns: [Option<usize>; 2],
    /// The mean relative profile, which is subtracted to give the residual.
    #[serde(rename = "usual")]
    mean_profile: [f32; LAYER_COUNT],
}

impl VariableExponentCurve {
    /// Fits the curve by weighted least squares, starting from a paraboloid.
    pub(super) fn fit_coefficients(data: &TrainingData) -> Self {
        let columns = ["CLR", "CFR"]
            .map(|name| data.feature_names.iter().position(|feature| feature == name).map(|index| index + 1));
        let initial = Self { coefficients: [0.0, 0.5, 0.0, 0.0, 0.0, 0.0], columns, mean_profile: data.mean_profile };
        let ProfileDataset { matrix, targets, weights } = &data.training;
        let expand_loss = |coefficients: &TermVector| {
            let mut expansion = LossExpansion::from_terms((0..targets.len()).map(|row| {
                let (terms, mean_radius) = initial.compute_terms(matrix, row);
                let radius = terms.dot(coefficients).exp();
                let loss = compute_half_squared_loss(f64::from(targets[row] + mean_radius) - radius);
                (loss.map(|value| f64::from(weights[row]) * value), terms * radius)
            }));
            // The term of a missing feature is always 0, which would make the Hessian singular.
            expansion.hessian.set_diagonal(&expansion.hessian.diagonal().map(|entry| entry.max(1e-12)));
            expansion
        };
        let result = minimise_loss(initial.coefficients.into(), TERM_COUNT, TOLERANCE, expand_loss);
        Self { coefficients: result.coefficients.into(), ..initial }
    }

    /// Returns the regressors of the log radius of `row`, and the mean relative radius of its layer.
    fn compute_terms(&self, matrix: &FeatureMatrix, row: usize) -> (TermVector, f32) {
        let layer = row / matrix.count_profiles();
        let (rch, [clr, cfr]) = (
            compute_relative_height(layer + 1),
            self.columns.map(|column| column.map_or(0.0, |column| matrix.0[[row, column]])),
        );
        let log_rch = rch.ln();
        (
            TermVector::from(
                [1.0, log_rch, log_rch * rch, log_rch * rch * rch, log_rch * clr, log_rch * cfr].map(f64::from),
            ),
            self.mean_profile[layer],
        )
    }

    /// Predicts each row of `matrix`.
    pub(crate) fn predict_rows(&self, matrix: &FeatureMatrix) -> Vec<f32> {
        let compute_output = |(terms, mean_radius): (TermVector, f32)| {
            terms.dot(&TermVector::from(self.coefficients)).exp() as f32 - mean_radius
        };
        (0..matrix.0.nrows()).map(|row| compute_output(self.compute_terms(matrix, row))).collect()
    }

    /// Whether the column indices are below `column_count`.
    pub(crate) fn is_valid(&self, column_count: usize) -> bool {
        self.columns.iter().flatten().all(|&column| column < column_count)
    }
}
