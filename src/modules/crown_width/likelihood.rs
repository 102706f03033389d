//! The linear mixed model that approximates the nonlinear one at its current estimates.
//!
//! A plot's effects are `factor · u`, with `u` independent and of the residual variance. `factor` is unconstrained,
//! so a variance of zero or a correlation of ±1 has finite parameter values.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use super::curve::{CoefficientMatrix, CoefficientVector, WidthCurve, WidthObservation};
use crate::modules::levenberg_marquardt::{LossExpansion, compute_half_squared_loss, invert_leading_block};

/// A plot's sufficient statistics, with J the Jacobian and w the residuals plus J·effects.
pub(crate) struct SufficientStatistics {
    /// JᵀJ.
    pub jacobian_gram: CoefficientMatrix,
    jacobian_response: CoefficientVector,
    response_norm_squared: f64,
    /// The residual sum of squares.
    pub rss: f64,
    tree_count: usize,
}

impl SufficientStatistics {
    /// Linearises about the fixed coefficients plus the plot's effects.
    pub(crate) fn from_linearisation(
        curve: &WidthCurve,
        fixed: &CoefficientVector,
        effects: &CoefficientVector,
        points: &[WidthObservation],
    ) -> Self {
        let LossExpansion { loss, negative_gradient, hessian: jacobian_gram, .. } =
            curve.expand_loss(&(fixed + effects), points, compute_half_squared_loss);
        let jacobian_response = negative_gradient + jacobian_gram * effects;
        Self {
            jacobian_gram,
            jacobian_response,
            response_norm_squared: 2.0 * loss + effects.dot(&(negative_gradient + jacobian_response)),
            rss: 2.0 * loss,
            tree_count: points.len(),
        }
    }
}

/// The maximum-likelihood solution of the linear model for one covariance factor.
pub(crate) struct LinearSolution {
    /// Minus twice the log-likelihood.
    pub deviance: f64,
    /// The gradient of `deviance` with respect to the factor.
    pub gradient: CoefficientMatrix,
    /// The change in the fixed coefficients.
    pub fixed_step: CoefficientVector,
    /// The covariance of the fixed coefficients, divided by the error variance.
    pub unscaled_covariance: CoefficientMatrix,
    /// Each plot's `u`.
    pub spherical_effects: Vec<CoefficientVector>,
    /// The residual sum of squares plus that of every `u`.
    pub penalised_rss: f64,
}

/// Solves the linear model for `factor`. Returns `None` if the fixed coefficients are not identifiable.
pub(crate) fn solve_linear_model(
    plots: &[SufficientStatistics],
    factor: &CoefficientMatrix,
    coefficient_count: usize,
) -> Option<LinearSolution> {
    let (mut log_determinant, mut response_norm_squared, mut weighted) = (0.0, 0.0, Vec::with_capacity(plots.len()));
    let transposed = factor.transpose();
    for plot in plots {
        // Woodbury's identity turns the plot's trees × trees covariance into this small matrix.
        let transposed_gram = transposed * plot.jacobian_gram;
        let cholesky = (CoefficientMatrix::identity() + transposed_gram * factor).cholesky()?.unpack_dirty();
        let (solved_j, solved_w) = (
            cholesky.solve_lower_triangular(&transposed_gram)?,
            cholesky.solve_lower_triangular(&(transposed * plot.jacobian_response))?,
        );
        log_determinant += 2.0 * cholesky.diagonal().product().ln();
        response_norm_squared += plot.response_norm_squared - solved_w.norm_squared();
        weighted.push((
            plot.jacobian_gram - solved_j.transpose() * solved_j,
            plot.jacobian_response - solved_j.transpose() * solved_w,
        ));
    }
    let (jacobian_gram, jacobian_response): (CoefficientMatrix, CoefficientVector) =
        (weighted.iter().map(|plot| plot.0).sum(), weighted.iter().map(|plot| plot.1).sum());
    let unscaled_covariance = invert_leading_block(&jacobian_gram, coefficient_count)?;
    let (fixed_step, tree_count) =
        (unscaled_covariance * jacobian_response, plots.iter().map(|plot| plot.tree_count).sum::<usize>() as f64);
    let penalised_rss = response_norm_squared - fixed_step.dot(&jacobian_response);
    let iter_scores =
        || weighted.iter().map(|(jacobian_gram, jacobian_response)| jacobian_response - jacobian_gram * fixed_step);
    let score_outer_product: CoefficientMatrix = iter_scores().map(|score| score * score.transpose()).sum();
    let deviance = log_determinant + tree_count * (1.0 + (TAU * penalised_rss / tree_count).ln());
    let gradient = 2.0 * (jacobian_gram - tree_count / penalised_rss * score_outer_product) * factor;
    let spherical_effects = iter_scores().map(|score| transposed * score).collect();
    deviance.is_finite().then_some(LinearSolution {
        deviance,
        gradient,
        fixed_step,
        unscaled_covariance,
        spherical_effects,
        penalised_rss,
    })
}

/// Parameterises the factor by its lower triangle, in a basis that whitens the effects' influence on the widths.
#[derive(Clone, Debug)]
pub(crate) struct FactorParameterisation {
    whitening: CoefficientMatrix,
    entry_indices: Vec<(usize, usize)>,
}

impl FactorParameterisation {
    /// Returns `None` if the effects at the indices in `random` are not identifiable.
    pub(crate) fn new(plots: &[SufficientStatistics], random: &[usize], tree_count: usize) -> Option<Self> {
        let (mean_gram, random_count) =
            (plots.iter().map(|plot| plot.jacobian_gram).sum::<CoefficientMatrix>() / tree_count as f64, random.len());
        let block =
            DMatrix::from_fn(random_count, random_count, |row, column| mean_gram[(random[row], random[column])]);
        let inverse_cholesky =
            block.cholesky()?.l().solve_lower_triangular(&DMatrix::identity(random_count, random_count))?;
        let entry_indices: Vec<_> =
            (0..random_count).flat_map(|row| (0..=row).map(move |column| (row, column))).collect();
        let mut whitening = CoefficientMatrix::zeros();
        entry_indices
            .iter()
            .for_each(|&(row, column)| whitening[(random[column], row)] = inverse_cholesky[(row, column)]);
        Some(Self { whitening, entry_indices })
    }

    /// Unpacks `entries` into a lower triangular matrix.
    pub(crate) fn unpack_triangle(&self, entries: &DVector<f64>) -> CoefficientMatrix {
        let mut triangle = CoefficientMatrix::zeros();
        self.entry_indices.iter().zip(entries).for_each(|(&index, &entry)| triangle[index] = entry);
        triangle
    }

    /// The covariance factor for `entries`.
    pub(crate) fn build_factor(&self, entries: &DVector<f64>) -> CoefficientMatrix {
        self.whitening * self.unpack_triangle(entries)
    }

    /// The inverse of [`Self::unpack_triangle`].
    pub(crate) fn pack_triangle(&self, triangle: &CoefficientMatrix) -> DVector<f64> {
        DVector::from_iterator(self.entry_indices.len(), self.entry_indices.iter().map(|&index| triangle[index]))
    }

    /// Converts `factor_gradient` to the gradient with respect to the packed entries.
    pub(crate) fn transform_gradient(&self, factor_gradient: &CoefficientMatrix) -> DVector<f64> {
        self.pack_triangle(&(self.whitening.transpose() * factor_gradient))
    }
}

/// A BFGS minimiser. It keeps its inverse Hessian between calls, since successive objectives are similar.
pub(crate) struct BfgsMinimiser(DMatrix<f64>);

impl BfgsMinimiser {
    /// Initialises the Hessian to `curvature` times the identity of size `dimension`.
    pub(crate) fn new(dimension: usize, curvature: f64) -> Self {
        Self(DMatrix::identity(dimension, dimension) / curvature)
    }

    /// Minimises `objective`, which returns its value and gradient, from `point`. Returns the minimiser and the
    /// minimum.
    pub(crate) fn minimise_objective(
        &mut self,
        mut point: DVector<f64>,
        objective: impl Fn(&DVector<f64>) -> Option<(f64, DVector<f64>)>,
    ) -> Option<(DVector<f64>, f64)> {
        let (mut value, mut gradient) = objective(&point)?;
        for _ in 0..200 {
            let direction = -&self.0 * &gradient;
            let directional_derivative = direction.dot(&gradient);
            let try_step = |halvings: i32| {
                let step_fraction = 0.5f64.powi(halvings);
                let (trial_value, trial_gradient) = objective(&(&point + step_fraction * &direction))?;
                (trial_value <= value + 1e-4 * step_fraction * directional_derivative)
                    .then(|| (step_fraction * &direction, trial_value, trial_gradient))
            };
            let Some((step, trial_value, trial_gradient)) =
                (directional_derivative < -1e-9).then(|| (0..20).find_map(try_step)).flatten()
            else {
                break;
            };
            let gradient_change = &trial_gradient - &gradient;
            let curvature = step.dot(&gradient_change);
            if curvature > 0.0 {
                let projection =
                    DMatrix::identity(point.len(), point.len()) - &step * gradient_change.transpose() / curvature;
                self.0 = &projection * &self.0 * projection.transpose() + &step * step.transpose() / curvature;
            } else {
                self.0 *= 2.0;
            }
            (point, value, gradient) = (point + step, trial_value, trial_gradient);
        }
        Some((point, value))
    }
}
