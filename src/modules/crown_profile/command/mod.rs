//! `crownscape crown-profile`

mod comparison;
mod explain;
mod hyperparameters;
mod measure;
mod predict;
mod train;

use std::path::Path;

use super::competition::CpciAllocation;
use super::features::{ExcludedFeatures, FeatureSet};
use super::learners::{ModelKind, SearchMethod};
use crate::common::error::{Error, Result};
use crate::common::output::Output;
use crate::geo::get_extension;
use crate::modules::command::impl_value_enum;
use crate::modules::{Host, Outcome};

impl_value_enum!(CpciAllocation, ExcludedFeatures, FeatureSet, ModelKind, SearchMethod);

/// Measure, learn and predict crown radius by height and direction
#[derive(clap::Args)]
#[command(after_help = "Example:
  crownscape crown-profile measure plot.laz -o profiles.csv
  crownscape crown-profile train profiles.csv -o model.json
  crownscape crown-profile predict forest --model model.json -o shaped")]
pub(super) struct Arguments {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Measure(measure::Arguments),
    Train(train::Arguments),
    Predict(predict::Arguments),
    Explain(explain::Arguments),
}

pub(super) fn run_command(arguments: Arguments, host: &Host) -> Result<Outcome> {
    match arguments.subcommand {
        Subcommand::Measure(arguments) => arguments.run_command(host),
        Subcommand::Train(arguments) => arguments.run_command(host),
        Subcommand::Predict(arguments) => arguments.run_command(host),
        Subcommand::Explain(arguments) => arguments.run_command(host),
    }
}

/// Reserves an output file. Fails if its extension denotes a known format other than `format`.
fn reserve_output(path: &Path, format: &str, host: &Host) -> Result<Output> {
    let known_extensions = ["csv", "html", "json", "xlsx", "xls", "ods", "gpkg", "png", "svg", "pdf", "las", "laz"];
    if get_extension(path) != format && known_extensions.contains(&get_extension(path).as_str()) {
        return Err(Error::file(path, format!("is written as {}; use the extension .{format}", format.to_uppercase())));
    }
    Output::claim_file(path, host.overwrite)
}

/// Appends the table reader's `notes` to the summary and JSON of `outcome`.
fn add_notes(mut outcome: Outcome, notes: &[String]) -> Outcome {
    outcome.summary.extend(notes.iter().map(|note| format!("\n{note}")));
    outcome.json["notes"] = notes.into();
    outcome
}

fn get_file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn format_tree_count(tree_count: usize) -> String {
    format!("{tree_count} tree{}", if tree_count == 1 { "" } else { "s" })
}
