//! Diagnostic charts of fitted crown width models.

use super::curve::{CoefficientVector, MAX_TERMS, WidthObservation};
use super::inference::fit_line;
use super::selection::CurveFits;
use super::stand::{Covariate, compute_range};
use crate::common::chart::{Chart, PALETTE, SeriesStyle};
use crate::common::colour::Srgb;
use crate::common::statistics::compute_mean;

const DBH_AXIS: &str = "DBH (cm)";
const WIDTH_AXIS: &str = "Crown width (m)";
const SCATTER_COLOUR: Srgb = Srgb([175, 182, 175]);
const CURVE_SEGMENTS: u32 = 40;

impl CurveFits {
    fn iter_points(&self) -> impl Iterator<Item = &WidthObservation> {
        self.sample.iter().flatten()
    }

    /// Samples the curve over the DBH range of `points`, with `fixed_variable` held constant if given. Other
    /// stand variables are at their means, and tree variables follow their linear regression on DBH.
    fn sample_curve(
        &self,
        coefficients: &CoefficientVector,
        points: &[WidthObservation],
        fixed_variable: Option<(Covariate, f64)>,
    ) -> Vec<[f64; 2]> {
        let (curve, mut trends) = (&self.generalized.curve, [[0.0; 2]; MAX_TERMS]);
        for (index, term) in curve.terms.iter().enumerate() {
            let pairs: Vec<_> = points.iter().map(|point| [point.dbh_cm, point.covariates[index]]).collect();
            trends[index] = match fixed_variable {
                Some((variable, value)) if variable == term.variable => [value, 0.0],
                _ if term.variable.is_tree_level() => fit_line(&pairs),
                _ => [compute_mean(pairs.iter().map(|pair| pair[1])).unwrap_or(0.0), 0.0],
            };
        }
        let [min, max] = compute_range(points.iter().map(|point| point.dbh_cm));
        let evaluate_step = |step: u32| {
            let dbh_cm = min + (max - min) * f64::from(step) / f64::from(CURVE_SEGMENTS);
            let covariates = trends.map(|[intercept, slope]| intercept + slope * dbh_cm);
            [dbh_cm, curve.predict_width_m(coefficients, &WidthObservation { dbh_cm, covariates, width_m: 0.0 })]
        };
        (0..=CURVE_SEGMENTS).map(evaluate_step).filter(|[_, width_m]| *width_m > 0.0).collect()
    }

    fn build_scatter_chart(&self, title: &str) -> Chart {
        let dots = self.iter_points().map(|point| [point.dbh_cm, point.width_m]);
        Chart::new(title, DBH_AXIS, WIDTH_AXIS).with_coloured_series("", SeriesStyle::Dots, SCATTER_COLOUR, dots)
    }

    /// The measured crowns under the quantile curves and the generalised model.
    pub(crate) fn build_quantile_chart(&self) -> Chart {
        let points = self.sample.concat();
        let mut chart = self.build_scatter_chart("Curves for the mean stand");
        for (index, fit) in self.quantiles.iter().enumerate() {
            let name = if index == 0 { "quantiles 0.1 to 0.9" } else { "" };
            chart = chart.with_coloured_series(
                name,
                SeriesStyle::Line,
                PALETTE[2],
                self.sample_curve(&fit.coefficients, &points, None),
            );
        }
        let line = self.sample_curve(&self.generalized.estimates.values, &points, None);
        chart.with_coloured_series("generalised", SeriesStyle::Line, PALETTE[3], line)
    }

    /// One chart per covariate, with the curve at four evenly spaced covariate values.
    pub(crate) fn build_covariate_charts(&self) -> Vec<Chart> {
        let (points, terms) = (self.sample.concat(), &self.generalized.curve.terms);
        let build_chart = |index: usize| {
            let (variable, [min, max]) =
                (terms[index].variable, compute_range(points.iter().map(|point| point.covariates[index])));
            let empty = Chart::new(format!("The effect of {}", variable.get_symbol()), DBH_AXIS, WIDTH_AXIS);
            (0..4).map(|step| min + (max - min) * f64::from(step) / 3.0).fold(empty, |chart, value| {
                let name = format!("{value:.0$}", if max > 10.0 { 0 } else { 2 });
                chart.with_series(
                    &name,
                    SeriesStyle::Line,
                    self.sample_curve(&self.generalized.estimates.values, &points, Some((variable, value))),
                )
            })
        };
        let mut charts: Vec<_> = (0..terms.len()).map(build_chart).collect();
        charts.dedup();
        charts
    }

    /// Residuals against fitted widths for the generalised and mixed models, then the plot-specific curves.
    pub(crate) fn build_residual_charts(&self) -> Vec<Chart> {
        let build_residual_chart = |title: &str, get_plot_coefficients: &dyn Fn(usize) -> CoefficientVector| {
            let dots = self.sample.iter().enumerate().flat_map(|(plot, points)| {
                points.iter().map(move |point| {
                    let fitted_m = self.generalized.curve.predict_width_m(&get_plot_coefficients(plot), point);
                    [fitted_m, point.width_m - fitted_m]
                })
            });
            Chart::new(title, "Fitted width (m)", "Residual (m)").with_series("", SeriesStyle::Dots, dots)
        };
        let mut charts =
            vec![build_residual_chart("Residuals of the generalised model", &|_| self.generalized.estimates.values)];
        if let Ok(mixed) = self.effects.get_best_fit() {
            let get_plot_coefficients = |plot: usize| mixed.estimates.values + mixed.effects[plot];
            charts.push(build_residual_chart("Residuals of the mixed model", &get_plot_coefficients));
            let shown = self.sample.iter().enumerate().step_by(self.sample.len().div_ceil(80));
            charts.push(shown.fold(self.build_scatter_chart("Plot-specific curves"), |chart, (plot, points)| {
                chart.with_coloured_series(
                    "",
                    SeriesStyle::Line,
                    PALETTE[0],
                    self.sample_curve(&get_plot_coefficients(plot), points, None),
                )
            }));
        }
        charts
    }
}
