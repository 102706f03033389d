//! `crownscape architecture train`

use std::path::PathBuf;

use serde_json::json;

use super::super::features::{DEFAULT_DENSITY_PER_M2, FeatureGroup, get_feature_name};
use super::super::model::{SpeciesClass, SpeciesModel};
use super::super::training::{DEFAULT_FOLD_COUNT, TrainingOptions};
use crate::common::error::Result;
use crate::common::output::Output;
use crate::geo::{Cell, get_extension, write_csv};
use crate::import::lidar::CloudOptions;
use crate::modules::command::impl_value_enum;
use crate::modules::named_enum::NamedEnum;
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::scene::TableOptions;

impl_value_enum!(FeatureGroup);

/// Train a species model on labelled trees, and validate it
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crownscape architecture train labels.csv -o species.json\n  crownscape architecture train stems.xlsx --plot plot.laz -o species.json"
)]
pub(crate) struct Arguments {
    /// The model file to write; the report is written next to it, with the extension .html
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Write the accuracy of each subset of the paper's protocol to this CSV table
    #[arg(long, value_name = "TABLE")]
    subsets: Option<PathBuf>,
    #[command(flatten)]
    training: TrainingArguments,
}

/// The command-line form of [`TrainingOptions`].
#[derive(clap::Args, Clone)]
#[command(about = None, long_about = None)]
struct TrainingArguments {
    /// A table with the columns file and species, and optionally tree and halle_model; or, with --plot, field stems
    labels: PathBuf,
    /// The point cloud that contains the table's stems (x, y, species, optionally height)
    #[arg(long, value_name = "CLOUD")]
    plot: Option<PathBuf>,
    /// The features to choose from
    #[arg(long, value_enum, default_value = "all")]
    features: FeatureGroup,
    /// Thin crowns to N points per square metre; match it to the clouds that you will classify
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DENSITY_PER_M2)]
    density: f64,
    /// Number of folds for nested validation; N equal to the tree count gives leave-one-out
    #[arg(long, value_name = "N", default_value_t = DEFAULT_FOLD_COUNT)]
    folds: usize,
    /// Also try every subset by leave-one-out, as the paper does [default: for up to 50 trees]
    #[arg(long)]
    paper_protocol: bool,
    #[command(flatten)]
    clouds: CloudOptions,
    #[command(flatten)]
    table: TableOptions,
}

impl TrainingArguments {
    fn to_options(&self) -> TrainingOptions {
        let Self { labels, plot, features, density, folds, paper_protocol, clouds, table } = self.clone();
        TrainingOptions { labels, plot, features, density, folds, paper_protocol, clouds, table }
    }
}

impl Arguments {
    pub(crate) fn run_command(mut self, host: &Host) -> Result<Outcome> {
        let report_path = if get_extension(&self.output) == "html" {
            self.output.with_added_extension("html")
        } else {
            self.output.with_extension("html")
        };
        let claim_output = |path: &PathBuf| Output::claim_file(path, host.overwrite);
        let (model_output, report_output, subsets) = (
            claim_output(&self.output)?,
            claim_output(&report_path)?,
            self.subsets.as_ref().map(claim_output).transpose()?,
        );
        self.training.paper_protocol |= subsets.is_some();
        let model = self.training.to_options().train_model(host.seed, &create_progress_bar("files"))?;
        model.write_json(&model_output.path())?;
        report_output.write_contents(model.render_report())?;
        subsets.iter().try_for_each(|table| {
            write_csv(&table.path(), ["search", "features", "size", "accuracy"], build_subset_rows(&model))
        })?;
        Output::publish_all([model_output, report_output].into_iter().chain(subsets))?;

        let mut lines = vec![model.format_accuracy_summary()];
        lines.extend(model.paper_protocol.last().map(|search| {
            format!(
                "By the paper's protocol, which is optimistically biased: {:.1}% with {}.",
                100.0 * search.confusion.accuracy,
                search.features.join(", ")
            )
        }));
        let format_species = |species: &SpeciesClass| {
            format!("{}: {} ({})", species.name, species.halle_model.get_name(), species.halle_source)
        };
        lines.extend(model.species.iter().map(format_species).chain(model.notes.clone()));
        lines.push(format!("Report: {}", report_path.display()));
        let serialise_species = |species: &SpeciesClass| {
            json!({
                "name": species.name, "trees": species.pair_values.len(), "halle_model": species.halle_model,
                "halle_source": species.halle_source, "habits": species.halle_model.get_growth_habits(), "features": species.features,
            })
        };
        let mut json = json!({
            "trees": model.count_trees(), "folds": model.folds, "species": model.species.iter().map(serialise_species).collect::<Vec<_>>(),
            "features": model.list_selected_feature_names(), "best_pair": model.best_pair, "manova": model.manova,
            "accuracy_by_size": model.accuracy_by_size, "paper_protocol": model.paper_protocol, "notes": model.notes,
            "report": report_path.to_string_lossy(),
        });
        json!(model.nested_metrics)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| json[key] = value.clone());
        Ok(Outcome { summary: lines.join("\n"), json })
    }
}

fn build_subset_rows(model: &SpeciesModel) -> impl Iterator<Item = [Cell; 4]> {
    let tree_count = model.count_trees() as f64;
    model.paper_protocol.iter().flat_map(move |search| {
        search.scores.iter().map(move |(subset, correct_count)| {
            let names: Vec<_> = subset.iter().map(|&index| get_feature_name(index)).collect();
            [
                Cell::from_text(&search.name),
                Cell::Text(names.join(" ")),
                Cell::Integer(subset.len() as i64),
                Cell::rounded(*correct_count as f64 / tree_count, 6),
            ]
        })
    })
}
