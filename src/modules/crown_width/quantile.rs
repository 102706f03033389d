//! Nonlinear quantile regression.
//!
//! The pinball loss is not differentiable at zero, so it is smoothed. The smoothing radius is reduced in stages,
//! each warm-started from the previous solution, until its effect is negligible.

use rayon::prelude::*;

use super::curve::{CoefficientVector, WidthObservation};
use super::least_squares::LeastSquaresFit;

/// The quantiles that are fitted.
pub(crate) const QUANTILE_LEVELS: [f64; 9] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9];
/// The smoothing radii, as fractions of the least-squares RMSE.
const SMOOTHING_FRACTIONS: [f64; 6] = [0.5, 0.1, 0.02, 0.004, 0.001, 0.000_2];

/// One quantile's curve.
#[derive(Clone, Debug)]
pub(crate) struct QuantileFit {
    /// The fraction of crowns below the curve.
    pub quantile_level: f64,
    /// The curve's coefficients.
    pub coefficients: CoefficientVector,
    /// The exact pinball loss.
    pub pinball_loss: f64,
    /// The residual sum of squares.
    pub rss: f64,
    /// If false, the curve fits but its coefficients are not identifiable.
    pub has_converged: bool,
}

/// Fits the curve of `mean_fit` to `points` at each of [`QUANTILE_LEVELS`].
pub(crate) fn fit_quantiles(mean_fit: &LeastSquaresFit, points: &[WidthObservation]) -> Vec<QuantileFit> {
    let rmse_m = (mean_fit.rss / mean_fit.tree_count as f64).sqrt().max(1e-9);
    let fit_level = |&level: &f64| {
        let (mut coefficients, mut converged) = (mean_fit.estimates.values, false);
        for fraction in SMOOTHING_FRACTIONS {
            let smoothing_m2 = (fraction * rmse_m).powi(2);
            let result = mean_fit.curve.optimise_coefficients(coefficients, points, 1e-4 * fraction, |residual| {
                let smooth_abs = (residual * residual + smoothing_m2).sqrt();
                let (asymmetry, reciprocal) = (level - 0.5, smooth_abs.recip());
                [
                    asymmetry * residual + smooth_abs / 2.0,
                    asymmetry + residual * reciprocal / 2.0,
                    smoothing_m2 * reciprocal.powi(3) / 2.0,
                ]
            });
            (coefficients, converged) = (result.coefficients, result.has_converged);
        }
        let residuals = points.iter().map(|point| point.width_m - mean_fit.curve.predict_width_m(&coefficients, point));
        let pinball_loss = residuals.clone().map(|residual| (level * residual).max((level - 1.0) * residual)).sum();
        QuantileFit {
            quantile_level: level,
            coefficients,
            pinball_loss,
            rss: residuals.map(|residual| residual * residual).sum(),
            has_converged: converged,
        }
    };
    QUANTILE_LEVELS.par_iter().map(fit_level).collect()
}
