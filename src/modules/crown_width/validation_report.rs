//! Formats a validation as a table, JSON, a text summary and an HTML report.

use maud::html;
use serde_json::{Value, json};

use super::calibration::CalibrationMethod;
use super::fit_report::{render_chart_grid, split_header_row};
use super::validation::{CrossValidation, MAX_SAMPLE_TREES, SamplingDesign, ValidationScore};
use crate::common::chart::{Chart, SeriesStyle};
use crate::common::page::{render_page, render_table};
use crate::geo::Cell;
use crate::modules::named_enum::NamedEnum;

const METRIC_LABELS: [&str; 3] = ["RMSE (m)", "MAE (m)", "MAPE (%)"];

impl ValidationScore {
    /// The column names of [`Self::to_cells`].
    pub(crate) const COLUMNS: [&str; 7] =
        ["method", "design", "sample_trees", "rmse_m", "mae_m", "mape_percent", "rmse_with_own_crown_m"];

    /// The score as a table row.
    pub(crate) fn to_cells(&self) -> impl Iterator<Item = Cell> + use<> {
        let key_cells = [
            Cell::from_text(self.method.get_name()),
            Cell::from_text(self.design.get_name()),
            Cell::Integer(self.sample_size as i64),
        ];
        key_cells.into_iter().chain(self.compute_metrics().map(|metric| Cell::rounded(metric, 5)))
    }

    /// The score as a JSON object keyed by [`Self::COLUMNS`].
    pub(crate) fn to_json(&self) -> Value {
        Self::COLUMNS.into_iter().zip(self.to_cells().map(|cell| json!(cell))).collect()
    }
}

impl CrossValidation {
    /// Formats the recommended method, design and sample size for a new plot.
    pub(crate) fn format_recommendation(&self) -> String {
        let best = self.get_recommended_score();
        let (method, rmse_m) = (best.method.get_name(), best.compute_rmse_m());
        let uncalibrated_m = self.get_score_series(best.method, best.design)[0].compute_rmse_m();
        match best.sample_size {
            0 => {
                format!(
                    "Calibration does not reduce the error. Use the {method} method with no sample: its RMSE is {rmse_m:.2} m."
                )
            }
            trees => format!(
                "In a new plot, measure the crowns of {trees} {} tree{} and use the {method} method. \
                 That lowers the RMSE from {uncalibrated_m:.2} m to {rmse_m:.2} m.",
                best.design.get_name(),
                if trees == 1 { "" } else { "s" }
            ),
        }
    }

    /// The RMSE of each method with no sample, and at each design's sufficient sample.
    pub(crate) fn build_overview_table(&self) -> Vec<Vec<String>> {
        let designs = SamplingDesign::ALL;
        let mut rows = vec![
            split_header_row("RMSE (m)|no sample")
                .into_iter()
                .chain(designs.iter().map(|design| design.get_name().to_owned()))
                .collect(),
        ];
        for &method in self.methods {
            let leading_cells = [
                method.get_display_name().to_owned(),
                format!("{:.3}", self.get_score_series(method, designs[0])[0].compute_rmse_m()),
            ];
            let sufficient_scores = designs.iter().map(|&design| self.get_sufficient_score(method, design));
            let cells =
                sufficient_scores.map(|score| format!("{:.3} with {}", score.compute_rmse_m(), score.sample_size));
            rows.push(leading_cells.into_iter().chain(cells).collect());
        }
        rows
    }

    fn collect_metric_series(
        &self,
        method: CalibrationMethod,
        design: SamplingDesign,
        metric_index: usize,
    ) -> Vec<[f64; 2]> {
        self.get_score_series(method, design)[1..]
            .iter()
            .map(|score| [score.sample_size as f64, score.compute_metrics()[metric_index]])
            .collect()
    }

    fn build_method_chart(&self, methods: &[CalibrationMethod], design: SamplingDesign, metric_index: usize) -> Chart {
        let empty =
            Chart::new(format!("Sample of {} trees", design.get_name()), "Sample trees", METRIC_LABELS[metric_index]);
        methods.iter().fold(empty, |chart, &method| {
            chart.with_series(
                method.get_display_name(),
                SeriesStyle::Line,
                self.collect_metric_series(method, design, metric_index),
            )
        })
    }

    fn build_design_chart(&self, method: CalibrationMethod) -> Chart {
        SamplingDesign::ALL.iter().fold(
            Chart::new(method.get_display_name(), "Sample trees", METRIC_LABELS[0]),
            |chart, &design| {
                chart.with_series(design.get_name(), SeriesStyle::Line, self.collect_metric_series(method, design, 0))
            },
        )
    }

    /// Renders the HTML report.
    pub(crate) fn render_page(&self, title: &str, formula: &str, notes: &[String]) -> String {
        let (designs, design) = (SamplingDesign::ALL, self.get_recommended_score().design);
        let (non_quantile, quantiles) = self.methods.split_at(self.methods.len() - 4);
        let compared = &[non_quantile, &[CalibrationMethod::Quantile5]].concat();
        let mut gains = vec![
            ["Sample trees"]
                .into_iter()
                .chain(compared.iter().map(|method| method.get_display_name()))
                .map(str::to_owned)
                .collect(),
        ];
        for sample_size in 1..=MAX_SAMPLE_TREES {
            let cells = compared.iter().map(|&method| {
                let [one_tree_rmse_m, rmse_m] =
                    [1, sample_size].map(|size| self.get_score_series(method, design)[size].compute_rmse_m());
                format!("{rmse_m:.3} m ({:.1}%)", 100.0 * (1.0 - rmse_m / one_tree_rmse_m))
            });
            gains.push([sample_size.to_string()].into_iter().chain(cells).collect());
        }
        let body = html! {
            p.faint { "CW = " (formula) " · " (self.plot_count) " plots, each held out in turn" }
            p { b { (self.format_recommendation()) } }
            @for note in notes { p { (note) } }
            (render_table(&self.build_overview_table()))
            p.faint {
                "A sample is large enough when one more tree lowers the RMSE by under 1% of that with one tree. "
                "No crown is used in its own calibration. The equation was chosen on all plots; its coefficients were not."
            }
            h2 { "The sampling designs" }
            (render_chart_grid(compared.iter().map(|&method| self.build_design_chart(method))))
            h2 { "The calibrations" }
            (render_chart_grid(designs.iter().flat_map(|&design| (0..METRIC_LABELS.len()).map(move |metric_index| self.build_method_chart(compared, design, metric_index)))))
            h2 { "The number of quantile curves" }
            (render_chart_grid(designs.iter().map(|&design| self.build_method_chart(quantiles, design, 0))))
            h2 { "RMSE with " (design.get_name()) " trees, and its reduction relative to one tree" }
            (render_table(&gains))
        };
        render_page(title, body)
    }
}
