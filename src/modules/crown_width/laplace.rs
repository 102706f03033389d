//! Intervals for a mixed model's coefficients, under Laplace's approximation of the likelihood.
//!
//! Lindstrom and Bates's approximation treats the Jacobian as constant. That biases an asymptote with a plot effect
//! by about two standard errors on data like the paper's, so its intervals have far less than nominal coverage.

use nalgebra::{DMatrix, DVector};

use super::curve::{CoefficientMatrix, CoefficientVector, WidthCurve, WidthObservation};
use crate::modules::levenberg_marquardt::compute_half_squared_loss;

const MAX_NEWTON_STEPS: usize = 8;
/// The finite-difference step, in approximate standard errors.
const FINITE_DIFFERENCE_STEP: f64 = 0.25;

/// −2 × log-likelihood, up to a constant. Re-estimates each plot's `u` in place, starting from `spherical_effects`.
pub(crate) fn compute_deviance(
    curve: &WidthCurve,
    plots: &[Vec<WidthObservation>],
    fixed: &CoefficientVector,
    factor: &CoefficientMatrix,
    spherical_effects: &mut [CoefficientVector],
) -> Option<f64> {
    let (mut log_determinant, mut penalised_rss, transposed) = (0.0, 0.0, factor.transpose());
    for (points, effect) in plots.iter().zip(spherical_effects) {
        let (mut step_fraction, mut last_step) = (1.0, CoefficientVector::zeros());
        for iteration in 0.. {
            let expansion = curve.expand_loss(&(fixed + factor * *effect), points, compute_half_squared_loss);
            let cholesky = (CoefficientMatrix::identity() + transposed * expansion.hessian * factor)
                .cholesky()
                .filter(|_| iteration < 200)?;
            let (negative_gradient, plot_rss) =
                (transposed * expansion.negative_gradient - *effect, 2.0 * expansion.loss + effect.norm_squared());
            let step = cholesky.solve(&negative_gradient);
            // With large residuals, full steps oscillate around the solution, so damp them.
            if last_step.dot(&negative_gradient) < -0.5 * step.dot(&negative_gradient) && iteration > 1 {
                step_fraction = f64::max(0.7 * step_fraction, 0.1);
            }
            (*effect, last_step) = (*effect + step_fraction * step, step);
            if step.dot(&negative_gradient) <= 1e-8 * plot_rss {
                log_determinant += cholesky.determinant().ln();
                penalised_rss += plot_rss - step.dot(&negative_gradient);
                break;
            }
        }
    }
    Some(log_determinant + plots.iter().map(Vec::len).sum::<usize>() as f64 * penalised_rss.ln())
}

/// Finds the minimiser of `evaluate_deviance` near 0 and its covariance, by Newton's method with finite differences.
///
/// The arguments must be scaled to approximate standard errors. Returns `None` if the Hessian is not positive definite
/// or the iteration does not converge.
pub(crate) fn find_minimum(
    dimension: usize,
    mut evaluate_deviance: impl FnMut(&DVector<f64>) -> Option<f64>,
) -> Option<(DVector<f64>, DMatrix<f64>)> {
    let mut point = DVector::zeros(dimension);
    for _ in 0..MAX_NEWTON_STEPS {
        let current_deviance = evaluate_deviance(&point)?;
        let mut compute_increase = |offsets: &[(usize, f64)]| {
            let mut trial_point = point.clone();
            offsets.iter().for_each(|&(axis, direction)| trial_point[axis] += direction * FINITE_DIFFERENCE_STEP);
            Some(evaluate_deviance(&trial_point)? - current_deviance)
        };
        let (mut forward, mut gradient) = (DVector::zeros(dimension), DVector::zeros(dimension));
        let mut hessian = DMatrix::zeros(dimension, dimension);
        for row in 0..dimension {
            let backward = compute_increase(&[(row, -1.0)])?;
            forward[row] = compute_increase(&[(row, 1.0)])?;
            (gradient[row], hessian[(row, row)]) = ((forward[row] - backward) / 2.0, forward[row] + backward);
            for column in 0..row {
                hessian[(row, column)] =
                    compute_increase(&[(row, 1.0), (column, 1.0)])? - forward[row] - forward[column];
            }
        }
        let inverse = hessian.cholesky()?.inverse();
        let step = -&inverse * &gradient;
        point += FINITE_DIFFERENCE_STEP * &step;
        if -step.dot(&gradient) < 0.5 {
            return Some((point, 2.0 * FINITE_DIFFERENCE_STEP * FINITE_DIFFERENCE_STEP * inverse));
        }
    }
    None
}
