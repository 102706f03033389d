//! Summary statistics, distribution functions and regression metrics.

use serde::Serialize;
use statrs::distribution::{ChiSquared, ContinuousCDF, StudentsT};
use statrs::function::beta::checked_beta_reg;

/// The arithmetic mean, or `None` if `values` is empty.
pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}

/// The median of the finite `values` (the upper median for an even count), or `None` if there are none.
pub fn compute_median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().filter(|value| value.is_finite()).collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// The quantile of Student's t distribution at `probability`, or NaN unless `degrees_of_freedom` is positive.
pub(crate) fn compute_t_quantile(probability: f64, degrees_of_freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::NAN, |distribution| distribution.inverse_cdf(probability))
}

/// The upper-tail probability of the χ² distribution at `statistic`, or NaN unless `degrees_of_freedom` is positive.
pub(crate) fn compute_chi_square_p_value(statistic: f64, degrees_of_freedom: f64) -> f64 {
    ChiSquared::new(degrees_of_freedom).map_or(f64::NAN, |distribution| distribution.sf(statistic.max(0.0)))
}

/// The upper-tail probability of the F distribution at `statistic`, or NaN unless both degrees of freedom are positive.
pub(crate) fn compute_f_p_value(statistic: f64, [numerator_df, denominator_df]: [f64; 2]) -> f64 {
    let ratio = denominator_df / (denominator_df + numerator_df * statistic.max(0.0));
    checked_beta_reg(denominator_df / 2.0, numerator_df / 2.0, ratio).unwrap_or(f64::NAN)
}

/// Error metrics of estimates against measurements.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RegressionMetrics {
    /// The number of pairs.
    pub count: usize,
    /// The mean absolute error.
    pub mae: f64,
    /// The root mean squared error.
    pub rmse: f64,
    /// The mean error; positive for overestimates.
    pub bias: f64,
    /// The coefficient of determination, 1 - MSE / variance; `None` if the measurements have zero variance.
    pub r2: Option<f64>,
}

impl RegressionMetrics {
    /// Computes the metrics of `[measured, estimate]` pairs; `None` if `pairs` is empty.
    pub fn from_pairs(pairs: &[[f64; 2]]) -> Option<Self> {
        let iter_errors = || pairs.iter().map(|[measured, estimate]| estimate - measured);
        let (measured_mean, mean_squared_error) =
            (compute_mean(pairs.iter().map(|pair| pair[0]))?, compute_mean(iter_errors().map(|error| error * error))?);
        let variance = compute_mean(pairs.iter().map(|pair| (pair[0] - measured_mean).powi(2)))?;
        let r2 = (variance > 0.0).then(|| 1.0 - mean_squared_error / variance);
        Some(Self {
            count: pairs.len(),
            mae: compute_mean(iter_errors().map(f64::abs))?,
            rmse: mean_squared_error.sqrt(),
            bias: compute_mean(iter_errors())?,
            r2,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn t_quantiles_match_published_tables() {
        for (probability, degrees_of_freedom, expected) in [
            (0.975, 1.0, 12.706),
            (0.975, 3.0, 3.182),
            (0.975, 10.0, 2.228),
            (0.975, 60.0, 2.000),
            (0.975, 5000.0, 1.960),
            (0.975, 200_000.0, 1.960),
            (0.95, 3.0, 2.353),
        ] {
            let actual = compute_t_quantile(probability, degrees_of_freedom);
            assert!((actual - expected).abs() < 5e-4, "{degrees_of_freedom} degrees of freedom: {actual}");
        }
    }

    #[test]
    fn p_values_match_published_tables() {
        for (statistic, degrees_of_freedom, expected) in
            [(10.7945, 2.0, 0.0045), (16.2297, 3.0, 0.001), (3.8415, 1.0, 0.05), (18.307, 10.0, 0.05), (-1.0, 2.0, 1.0)]
        {
            assert!((compute_chi_square_p_value(statistic, degrees_of_freedom) - expected).abs() < 5e-5, "{statistic}");
        }
        for (statistic, expected) in [(3.3258, 0.05), (5.6363, 0.01), (-1.0, 1.0), (f64::INFINITY, 0.0)] {
            assert!((compute_f_p_value(statistic, [5.0, 10.0]) - expected).abs() < 5e-5, "{statistic}");
        }
    }

    #[test]
    fn regression_metrics_match_known_values() {
        let metrics = RegressionMetrics::from_pairs(&[[10.0, 11.0], [20.0, 13.0]]).unwrap();
        assert_eq!((metrics.mae, metrics.rmse, metrics.bias, metrics.r2), (4.0, 5.0, -3.0, Some(0.0)));
    }
}
