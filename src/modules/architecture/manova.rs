//! Wilks' lambda: whether species differ over many features at once, and which features add most to that.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::samples::LabelledSamples;
use crate::common::statistics::compute_f_p_value;

/// Ridge regularisation for ranking, as a fraction of each feature's variance. It limits overfitting on small samples.
const RIDGE: f64 = 0.05;

/// A one-way multivariate analysis of variance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manova {
    /// The fraction of the generalised variance that is within species.
    pub wilks_lambda: f64,
    /// Rao's approximate F statistic.
    pub f: f64,
    /// The numerator and denominator degrees of freedom of `f`.
    pub degrees: [f64; 2],
    /// The p-value of `f` under the null hypothesis of equal species means.
    pub p: f64,
}

/// The within-species and total matrices of sums of squares and cross-products.
struct ScatterMatrices([DMatrix<f64>; 2]);

impl ScatterMatrices {
    fn from_samples(samples: &LabelledSamples, features: &[usize], ridge: f64) -> Self {
        let rows = samples.standardise_rows(&samples.compute_scales());
        let data = DMatrix::from_fn(rows.len(), features.len(), |tree, feature| rows[tree][features[feature]]);
        let total =
            data.tr_mul(&data) + DMatrix::identity(features.len(), features.len()) * (ridge * rows.len() as f64);
        let mut within = total.clone();
        for species in 0..LabelledSamples::MAX_SPECIES {
            let species_rows: Vec<_> = (0..rows.len()).filter(|&tree| samples.labels[tree] == species).collect();
            let sums = data.select_rows(&species_rows).row_sum();
            within -= sums.tr_mul(&sums) / species_rows.len().max(1) as f64;
        }
        Self([within, total])
    }

    /// The factor by which `feature` would reduce Wilks' lambda, given the features already swept.
    fn compute_partial_lambda(&self, feature: usize) -> f64 {
        self.0[0][(feature, feature)] / self.0[1][(feature, feature)]
    }

    /// Applies the sweep operator: partials `feature` out of both matrices.
    fn sweep_feature(&mut self, feature: usize) {
        for matrix in &mut self.0 {
            let column = matrix.column(feature).clone_owned();
            matrix.ger(-1.0 / column[feature], &column, &column, 1.0);
        }
    }
}

/// Orders `features` by forward selection on partial Wilks' lambda.
pub(crate) fn rank_features_greedily(samples: &LabelledSamples, features: &[usize]) -> Vec<usize> {
    let (mut scatter, mut remaining) =
        (ScatterMatrices::from_samples(samples, features, RIDGE), (0..features.len()).collect::<Vec<_>>());
    let select_next = || {
        let best = *remaining
            .iter()
            .min_by(|&&a, &&b| scatter.compute_partial_lambda(a).total_cmp(&scatter.compute_partial_lambda(b)))?;
        remaining.retain(|&other| other != best);
        scatter.sweep_feature(best);
        Some(features[best])
    };
    std::iter::from_fn(select_next).collect()
}

impl Manova {
    /// Returns `None` if there are too few `samples` for `features`. Linearly dependent features are skipped.
    pub(crate) fn from_samples(samples: &LabelledSamples, features: &[usize]) -> Option<Self> {
        let (tree_count, between_df) = (samples.labels.len() as f64, *samples.labels.iter().max()? as f64);
        let (mut scatter, mut wilks_lambda, mut used_count) =
            (ScatterMatrices::from_samples(samples, features, 0.0), 1.0, 0.0);
        for feature in 0..features.len() {
            if scatter.0[0][(feature, feature)] > 1e-9 {
                (wilks_lambda, used_count) = (wilks_lambda * scatter.compute_partial_lambda(feature), used_count + 1.0);
                scatter.sweep_feature(feature);
            }
        }
        let (numerator_df, rao_denominator) =
            (used_count * between_df, used_count * used_count + between_df * between_df - 5.0);
        let rao_exponent =
            if rao_denominator > 0.0 { ((numerator_df * numerator_df - 4.0) / rao_denominator).sqrt() } else { 1.0 };
        let denominator_df =
            rao_exponent * (tree_count - 1.0 - (used_count + between_df + 1.0) / 2.0) - numerator_df / 2.0 + 1.0;
        let root = wilks_lambda.powf(rao_exponent.recip());
        let f_statistic = (1.0 - root) / root * denominator_df / numerator_df;
        (used_count > 0.0 && tree_count - between_df - 1.0 >= features.len() as f64).then(|| Self {
            wilks_lambda,
            f: f_statistic,
            degrees: [numerator_df, denominator_df],
            p: compute_f_p_value(f_statistic, [numerator_df, denominator_df]),
        })
    }
}
