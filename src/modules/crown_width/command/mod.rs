//! `crownscape crown-width`

mod arguments;
mod fit;
mod predict;

use std::path::{Path, PathBuf};

use super::inventory::{Inventory, InventoryOptions};
use super::scene::SceneReader;
use super::table::read_table;
use crate::common::error::{Error, InFile, Result};
use crate::common::output::Output;
use crate::modules::{Host, Outcome};
use crate::scene::{Scene, TableOptions, TreeTable};

/// Model crown width from DBH, and calibrate it on a few measured crowns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-width fit trees.csv -o fir.toml --report fir.html")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Fit(fit::FitArguments),
    Calibrate(predict::CalibrateArguments),
    Predict(predict::PredictArguments),
    Validate(fit::ValidateArguments),
}

/// Runs the selected subcommand.
pub(crate) fn run_command(arguments: Arguments, host: &Host) -> Result<Outcome> {
    match arguments.subcommand {
        Subcommand::Fit(subcommand) => subcommand.run_command(host),
        Subcommand::Calibrate(subcommand) => subcommand.run_command(host),
        Subcommand::Predict(subcommand) => subcommand.run_command(host),
        Subcommand::Validate(subcommand) => subcommand.run_command(host),
    }
}

#[derive(clap::Args)]
struct InventoryInput {
    /// A CSV file or workbook with a row for each tree, or a scene directory
    table: PathBuf,
    /// Model only this species; the others still count in the stand variables
    #[arg(long, value_name = "NAME")]
    species: Option<String>,
    /// Each plot's area in hectares, if the table has no plot_area_ha column
    #[arg(long, value_name = "HA")]
    plot_area: Option<f64>,
    #[command(flatten)]
    table_options: TableOptions,
}

impl InventoryInput {
    fn to_options(&self) -> InventoryOptions {
        InventoryOptions { species: self.species.clone(), plot_area: self.plot_area }
    }

    fn read_table(&self) -> Result<(TreeTable, Inventory)> {
        read_table(&self.table, &self.table_options, &self.to_options())
    }

    /// Reads the inventory, and fails if it has no measured crown.
    fn read_measured_inventory(&self) -> Result<Inventory> {
        let inventory = if self.table.is_dir() {
            let scene = Scene::load(&self.table)?;
            SceneReader::new(&scene).build_inventory(&scene, &self.to_options(), &self.table)?
        } else {
            self.read_table()?.1
        };
        let message = "has no measured crown; give a column crown_width_m or four crown radii, or name one with \
                       --column crown_width=NAME";
        let has_measured_crown = super::stand::iter_measured_stems(&inventory.plots).next().is_some();
        let message = format!("{message}. {}", inventory.notes.join(" "));
        has_measured_crown.then_some(inventory).ok_or_else(|| Error::file(&self.table, message.trim_end()))
    }

    fn format_name(&self) -> String {
        let file = self.table.file_name().unwrap_or_default().display();
        self.species.as_ref().map_or(file.to_string(), |species| format!("{species} in {file}"))
    }
}

/// Reserves the requested output files before any computation. Fails on duplicate paths.
fn reserve_outputs<const N: usize>(paths: [Option<&Path>; N], host: &Host) -> Result<[Option<Output>; N]> {
    let mut outputs = [const { None::<Output> }; N];
    for (index, path) in paths.into_iter().enumerate().filter_map(|(index, path)| Some((index, path?))) {
        let output = Output::claim_file(path, host.overwrite)?;
        if outputs.iter().flatten().any(|previous| previous.destination() == output.destination()) {
            return Err(Error::file(path, "is the path of two outputs; use a different path for each"));
        }
        outputs[index] = Some(output);
    }
    Ok(outputs)
}

fn write_text(output: &Output, text: String) -> Result<()> {
    std::fs::write(output.path(), text).in_file(output.destination())
}

/// Appends each note to `summary` on its own line.
fn append_notes(summary: String, notes: &[String]) -> String {
    notes.iter().fold(summary.trim_end().to_owned(), |text, note| format!("{text}\n{note}"))
}

/// Formats `rows` as left-aligned, fixed-width columns.
fn format_columns(rows: &[Vec<String>]) -> String {
    rows.iter()
        .map(|cells| cells.iter().map(|cell| format!("{cell:<15}")).collect::<String>().trim_end().to_owned() + "\n")
        .collect()
}
