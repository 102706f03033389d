//! `crownscape crown-profile explain`

use std::path::PathBuf;

use clap::value_parser;
use maud::html;
use serde_json::json;

use super::super::charts::build_shap_charts;
use super::super::competition::CompetitionGraph;
use super::super::model::ProfileModel;
use super::super::profile::{LAYER_COUNT, SIDES};
use super::super::shap::{ExplainedRadius, compute_shap_values};
use super::super::table::{ProfileTable, read_profile_queries};
use super::{add_notes, format_tree_count, get_file_name, reserve_output};
use crate::common::error::Result;
use crate::common::output::Output;
use crate::common::page::render_page;
use crate::geo::{Cell, write_csv};
use crate::modules::{Host, Outcome};
use crate::scene::TableOptions;

/// Explain a model's predictions with SHAP values
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-profile explain profiles.csv --model model.json -o shap.html")]
pub(super) struct Arguments {
    /// A table of trees, as for `predict`
    table: PathBuf,
    /// A file from `train` [default: the built-in model]
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// Write an HTML report with the bar plot and the beeswarm plot
    #[arg(short, long, value_name = "F.html")]
    output: Option<PathBuf>,
    /// Write the SHAP values of each radius
    #[arg(long, value_name = "F.csv")]
    values: Option<PathBuf>,
    /// Explain at most N trees, sampled at random
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = value_parser!(u16).range(1..=5000))]
    trees: u16,
    /// The number of feature permutations to sample for each profile
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..=1000))]
    orders: u16,
    #[command(flatten)]
    table_options: TableOptions,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let model = ProfileModel::from_path_or_built_in(self.model.as_deref())?;
        let report = self.output.as_ref().map(|path| reserve_output(path, "html", host)).transpose()?;
        let values = self.values.as_ref().map(|path| reserve_output(path, "csv", host)).transpose()?;
        let ProfileTable { trees, notes } = read_profile_queries(&self.table, &self.table_options)?;
        let graph = CompetitionGraph::new(trees.into_iter().map(|(input, _)| input).collect());
        let explanation = compute_shap_values(&model, &graph, self.trees.into(), self.orders.into(), host.seed);
        let (names, base_m, tree_count) =
            (&explanation.feature_names, explanation.base_m, explanation.radii.len() / (4 * LAYER_COUNT));

        if let Some(report) = &report {
            let body = html! {
                p.faint { (model.kind) ", on " (format_tree_count(tree_count)) " of " (get_file_name(&self.table)) " · crownscape " (env!("CARGO_PKG_VERSION")) }
                p { "Each predicted radius is " (format!("{base_m:.2}")) " m plus its features' SHAP values. The lag is the model's own output, so its contribution is attributed to the features that produced it." }
                div.charts { @for chart in build_shap_charts(&explanation) { (chart) } }
                p.faint { "RCH is the depth under the top (CH) over the crown's length (LCL); CW the crown's width; TH the height; HCB and HCW the heights of the crown's base and of its widest level; CLR is LCL/TH, CFR is CW/LCL and TSC is TH/DBH. CPCI and crowding are the competition on one side, and a contrast is the difference from the opposite side." }
            };
            report.write_contents(render_page("SHAP values of the crown profile model", body))?;
        }
        if let Some(values) = &values {
            let header =
                ["tree", "plot", "direction", "relative_crown_height", "radius_m", "base_m"].map(str::to_owned);
            let build_row =
                |ExplainedRadius {
                     tree_side_level: (tree, side, level), radius_m, shap_values_m: values_m, ..
                 }: &ExplainedRadius| {
                    let texts =
                        [&graph.inputs[*tree].name, &graph.inputs[*tree].plot, SIDES[*side]].map(Cell::from_text);
                    let numbers = [&[*level as f32 / LAYER_COUNT as f32, *radius_m, base_m], &values_m[..]].concat();
                    texts.into_iter().chain(numbers.into_iter().map(|number| Cell::rounded(number.into(), 5)))
                };
            let header = header.into_iter().chain(names.iter().map(|name| format!("shap_{name}_m")));
            write_csv(&values.path(), header, explanation.radii.iter().map(build_row))?;
        }
        Output::publish_all(report.into_iter().chain(values))?;

        let ranked = explanation.rank_feature_importance();
        let lines = ranked.iter().map(|&(feature, mean_m)| format!("\n{:20}{mean_m:.3}", names[feature]));
        let importance: Vec<_> = ranked
            .iter()
            .map(|&(feature, mean_m)| json!({ "feature": names[feature], "mean_absolute_m": mean_m }))
            .collect();
        let outcome = Outcome {
            summary: format!(
                "Mean absolute SHAP value (m) of {} on {}:{}",
                model.kind,
                format_tree_count(tree_count),
                lines.collect::<String>()
            ),
            json: json!({ "model": model.kind, "trees": tree_count, "base_m": base_m, "importance": importance }),
        };
        Ok(add_notes(outcome, &notes))
    }
}
