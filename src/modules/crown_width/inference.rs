//! Standard errors, confidence intervals, linear regression and correlation.

use super::curve::{CoefficientMatrix, CoefficientVector};
use crate::common::statistics::{compute_mean, compute_t_quantile};

/// Coefficient estimates with their standard errors and confidence intervals.
#[derive(Clone, Debug)]
pub(crate) struct CoefficientEstimates {
    /// The point estimates.
    pub values: CoefficientVector,
    /// The standard error of each coefficient in use.
    pub standard_errors: Vec<f64>,
    /// The 95% confidence interval of each coefficient in use.
    pub intervals: Vec<[f64; 2]>,
}

impl CoefficientEstimates {
    /// Computes standard errors and Wald intervals for the first `coefficient_count` of `values`.
    pub(crate) fn new(
        values: CoefficientVector,
        covariance: &CoefficientMatrix,
        coefficient_count: usize,
        degrees_of_freedom: usize,
    ) -> Self {
        let standard_errors: Vec<_> = (0..coefficient_count).map(|index| covariance[(index, index)].sqrt()).collect();
        let t_quantile = compute_t_quantile(0.975, degrees_of_freedom as f64);
        let compute_interval = |(error, value): (&f64, &f64)| [-1.0, 1.0].map(|sign| value + sign * t_quantile * error);
        Self { intervals: standard_errors.iter().zip(&values).map(compute_interval).collect(), values, standard_errors }
    }

    /// The estimates without the zero padding.
    pub(crate) fn to_vec(&self) -> Vec<f64> {
        self.values.as_slice()[..self.standard_errors.len()].to_vec()
    }
}

/// The means of `pairs`, and the centred sums of xx, xy and yy.
fn compute_moments(pairs: &[[f64; 2]]) -> ([f64; 2], [f64; 3]) {
    let means = [0, 1].map(|axis| compute_mean(pairs.iter().map(|pair| pair[axis])).unwrap_or(0.0));
    let sum_products =
        |(a, b): (usize, usize)| pairs.iter().map(|pair| (pair[a] - means[a]) * (pair[b] - means[b])).sum();
    (means, [(0, 0), (0, 1), (1, 1)].map(sum_products))
}

/// The intercept and slope of the least-squares line.
pub(crate) fn fit_line(pairs: &[[f64; 2]]) -> [f64; 2] {
    let ([x, y], [xx, xy, _]) = compute_moments(pairs);
    [y - x * xy / xx, xy / xx]
}

/// Pearson's r, or `None` if either variable is constant.
pub(crate) fn compute_correlation(pairs: &[[f64; 2]]) -> Option<f64> {
    let ([x, _], [xx, xy, yy]) = compute_moments(pairs);
    (xx > 1e-18 * x * x && yy > 0.0).then(|| xy / (xx * yy).sqrt())
}
