//! Formats the model comparison of `train` as text, JSON and HTML.

use maud::html;
use serde_json::{Map, Value, json};

use super::super::model::ProfileModel;
use super::super::profile::SIDES;
use super::super::training::{ErrorMetrics, TrainingResult};
use crate::common::chart::{Chart, SeriesStyle};
use crate::common::page::{render_page, render_table};

/// An experimental condition under which all models are trained and evaluated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ExperimentCondition {
    Autoregressive,
    WithoutCpci,
    WithoutHcw,
    TeacherForcing,
}

impl ExperimentCondition {
    /// Returns the JSON key, heading and description.
    fn get_labels(self) -> [&'static str; 3] {
        match self {
            Self::Autoregressive => [
                "models",
                "Autoregressive prediction",
                "The models receive no measured radius. They predict from the top down on their own outputs, with CPCI from predicted profiles.",
            ],
            Self::WithoutCpci => ["without_cpci", "Without CPCI", "The same, without any neighbour features."],
            Self::WithoutHcw => [
                "without_hcw",
                "Without HCW",
                "The same, without the height of the widest crown. From LiDAR, that is derived from the profile itself.",
            ],
            Self::TeacherForcing => [
                "papers_protocol",
                "The papers' protocol",
                "The lag and CPCI come from the measured radii, and convolutions and attention receive the lag of the level below, which is the target (label leakage). These errors are not attainable in prediction.",
            ],
        }
    }
}

pub(super) struct ModelComparison {
    /// The selected model.
    pub model: ProfileModel,
    /// Results per experiment, with `User` first.
    pub experiments: Vec<(ExperimentCondition, Vec<TrainingResult>)>,
    /// Tree counts of the training, validation and test sets.
    pub split_sizes: [usize; 3],
}

fn to_owned_strings<const N: usize>(texts: [&str; N]) -> impl Iterator<Item = String> {
    texts.map(str::to_owned).into_iter()
}

impl ModelComparison {
    fn get_selected_result(&self) -> &TrainingResult {
        self.experiments[0]
            .1
            .iter()
            .find(|result| result.model.kind == self.model.kind)
            .expect("the selected model is among the first experiment's results")
    }

    fn list_feature_names(&self) -> Vec<&str> {
        self.model.features.iter().map(|feature| feature.name.as_str()).collect()
    }

    fn describe_selected_model(&self) -> String {
        let ([training, validation, test], ErrorMetrics { rmse_m, .. }) =
            (self.split_sizes, self.get_selected_result().test);
        format!(
            "Selected {}, which was trained on {training} trees and had the lowest error on {validation} validation trees. On {test} test trees its RMSE is {rmse_m:.3} m. It is valid for {}.",
            self.model.kind,
            self.model.format_valid_ranges()
        )
    }

    pub(crate) fn format_summary(&self) -> String {
        let headings = self.experiments.iter().map(|(experiment, _)| format!("{:>22}", experiment.get_labels()[1]));
        let mut text = format!("{:20}{}\n", "Test RMSE (m)", headings.collect::<String>());
        for (index, result) in self.experiments[0].1.iter().enumerate() {
            let cells = self.experiments.iter().map(|(_, results)| format!("{:22.3}", results[index].test.rmse_m));
            text += &format!("{:20}{}\n", result.model.kind.to_string(), cells.collect::<String>());
        }
        if self.experiments.len() > 1 {
            text += "The papers' protocol uses the measured radii as inputs, so its errors are not attainable in prediction.\n";
        }
        text + &self.describe_selected_model()
    }

    pub(crate) fn to_json(&self) -> Value {
        let serialise_result = |TrainingResult {
                                    model,
                                    hyperparameters,
                                    training_seconds: seconds,
                                    validation,
                                    test,
                                    test_by_side: sides,
                                    ..
                                }: &TrainingResult| {
            let directions: Map<_, _> = to_owned_strings(SIDES).zip(sides.map(|side| json!(side))).collect();
            let metrics = json!({ "validation": validation, "test": test, "directions": directions, "settings": hyperparameters, "seconds": seconds });
            (model.kind.to_string(), metrics)
        };
        let mut json = json!({
            "chosen": self.model.kind,
            "test": self.get_selected_result().test,
            "features": self.list_feature_names(),
            "trees": { "training": self.split_sizes[0], "validation": self.split_sizes[1], "test": self.split_sizes[2] },
        });
        for (experiment, results) in &self.experiments {
            json[experiment.get_labels()[0]] = results.iter().map(serialise_result).collect::<Map<_, _>>().into();
        }
        json
    }

    pub(crate) fn render_html(&self) -> String {
        let headings =
            ["Model", "Validation RMSE", "R²", "RMSE", "MSE", "MAE", "ME", "RMSE north", "east", "south", "west"];
        let format_row = |TrainingResult { model, validation, test, test_by_side: sides, .. }: &TrainingResult| {
            let metrics = [Some(validation.rmse_m), test.r2].into_iter();
            let metrics = metrics
                .chain([test.rmse_m, test.mse_m2, test.mae_m, test.me_m].map(Some))
                .chain(sides.map(|side| Some(side.rmse_m)));
            [model.kind.to_string()]
                .into_iter()
                .chain(metrics.map(|metric| metric.map_or("–".to_owned(), |metric| format!("{metric:.3}"))))
                .collect()
        };
        let results = &self.experiments[0].1;
        let bars = results.iter().rev().zip(0..).map(|(result, row)| [result.test.rmse_m, f64::from(row)]);
        let rows = results.iter().rev().map(|result| result.model.kind.to_string()).collect();
        let body = html! {
            p.faint { (self.model.trained_on) " · crownscape " (env!("CARGO_PKG_VERSION")) }
            p { (self.describe_selected_model()) }
            p { "The input features are the lag" @for name in self.list_feature_names() { ", " (name) } ". Errors are in metres, and on the test trees unless marked. ME is measured minus predicted." }
            div.charts {
                (Chart { row_labels: rows, ..Chart::new("Test error", "RMSE (m)", "") }.with_series("", SeriesStyle::HorizontalBars, bars))
                (Chart::from_estimate_pairs(&format!("Radii of test trees by {} (m)", self.model.kind), &self.get_selected_result().test_pairs))
            }
            @for (experiment, results) in &self.experiments {
                h2 { (experiment.get_labels()[1]) }
                p { (experiment.get_labels()[2]) }
                (render_table(&[to_owned_strings(headings).collect()].into_iter().chain(results.iter().map(format_row)).collect::<Vec<_>>()))
            }
        };
        render_page("Crown profile models", body)
    }
}
