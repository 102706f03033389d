//! `crown-width calibrate` and `predict`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::super::model::WidthModel;
use super::super::prediction::{InventoryPrediction, TreePrediction};
use super::super::resizing::CrownResizing;
use super::super::stand::Covariate;
use super::arguments::CalibrationArguments;
use super::{InventoryInput, append_notes, write_text};
use crate::common::error::{Error, InFile, Result};
use crate::common::output::Output;
use crate::common::statistics::compute_mean;
use crate::geo::{Cell, write_csv};
use crate::modules::named_enum::NamedEnum;
use crate::modules::scene_runner::SceneRunner;
use crate::modules::{Host, Outcome};
use crate::scene::{Scene, TreeTable};

const MODEL_HELP: &str = "A file from `fit` or `calibrate`, or the built-in model dahurian-larch";
const PREDICTION_COLUMNS: [&str; 3] = ["predicted_crown_width_m", "calibration_trees", "in_model_range"];

/// Adjust a model to each plot from its measured crowns
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-width calibrate plots.csv --model dahurian-larch -o local.toml")]
pub(crate) struct CalibrateArguments {
    #[command(flatten)]
    input: InventoryInput,
    #[arg(long, help = MODEL_HELP)]
    model: PathBuf,
    /// Save the model with each plot's calibration
    #[arg(short, long, value_name = "MODEL.toml")]
    output: Option<PathBuf>,
    #[command(flatten)]
    calibration: CalibrationArguments,
}

impl CalibrateArguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let output = self.output.as_deref().map(|path| Output::claim_file(path, host.overwrite)).transpose()?;
        let (mut model, inventory) = (WidthModel::from_path(&self.model)?, self.input.read_measured_inventory()?);
        let InventoryPrediction { calibrations, warnings, .. } = InventoryPrediction::from_plots(
            &model,
            inventory.get_prediction_plots(),
            self.calibration.to_options(),
            host.seed,
        )
        .in_file(&self.input.table)?;
        if calibrations.is_empty() {
            return Err(Error::file(&self.input.table, "has no measured crown to calibrate on; see --trees"));
        }
        let (notes, tree_count) =
            ([inventory.notes, warnings].concat(), calibrations.values().map(|plot| plot.trees).sum::<usize>());
        let summary = format!("Plots calibrated: {}. Measured crowns used: {tree_count}.", calibrations.len());
        let json = json!({ "trees": tree_count, "plots": calibrations, "notes": notes });
        if let Some(output) = output {
            model.plots.extend(calibrations);
            write_text(&output, model.to_toml())?;
            output.publish()?;
        }
        Ok(Outcome { summary: append_notes(summary, &notes), json })
    }
}

/// Predict every tree's crown width, calibrated on the measured crowns in its plot
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-width predict plots.csv --model fir.toml -o crowns.csv")]
pub(crate) struct PredictArguments {
    #[command(flatten)]
    input: InventoryInput,
    #[arg(long, help = MODEL_HELP)]
    model: PathBuf,
    /// The table with the predictions added; or, from a scene, the scene with its modelled crowns resized
    #[arg(short, long, value_name = "F.csv|SCENE")]
    output: PathBuf,
    #[command(flatten)]
    calibration: CalibrationArguments,
}

impl PredictArguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let (model, calibration_options) = (WidthModel::from_path(&self.model)?, self.calibration.to_options());
        if self.input.table.is_dir() {
            let mut scene = Scene::load(&self.input.table)?;
            let output = Scene::claim_directory(&self.output, host.overwrite)?;
            scene.plot.lineage.models.insert("crown width".to_owned(), model.description.clone());
            let resizing = CrownResizing {
                model,
                inventory_options: self.input.to_options(),
                calibration_options,
                resizes_measured: false,
                seed: host.seed,
                source: self.input.table,
            };
            let (runner, result) = SceneRunner::run_model(host.create_app(), scene, resizing)?;
            let outcome = build_prediction_outcome(&result.prediction, &result.notes, Some(result.resized_count));
            drop(result);
            return runner.save_scene(output).map(|_| outcome);
        }
        let (table, inventory) = self.input.read_table()?;
        let prediction =
            InventoryPrediction::from_plots(&model, inventory.get_prediction_plots(), calibration_options, host.seed)
                .in_file(&self.input.table)?;
        let output = Output::claim_file(&self.output, host.overwrite)?;
        write_table(&output.path(), &table, &model, &prediction)?;
        output.publish()?;
        Ok(build_prediction_outcome(&prediction, &[inventory.notes, prediction.warnings.clone()].concat(), None))
    }
}

fn build_prediction_outcome(
    prediction: &InventoryPrediction,
    notes: &[String],
    resized_count: Option<usize>,
) -> Outcome {
    let (tree_count, mean_m) =
        (prediction.trees.len(), compute_mean(prediction.trees.iter().map(|tree| tree.width_m)).unwrap_or(0.0));
    let mut summary = format!("Crown widths predicted: {tree_count}, with a mean of {mean_m:.2} m.");
    summary.extend(resized_count.map(|count| format!(" Crowns resized: {count}.")));
    let json = json!({ "trees": tree_count, "mean_crown_width_m": mean_m, "resized": resized_count, "notes": notes });
    Outcome { summary: append_notes(summary, notes), json }
}

/// Writes the input rows unchanged, with the computed covariates and the prediction appended.
fn write_table(path: &Path, trees: &TreeTable, model: &WidthModel, prediction: &InventoryPrediction) -> Result<()> {
    let table = &trees.table;
    let is_computed =
        |variable: &Covariate| *variable > Covariate::CrownBaseM && !trees.has_fields(&[variable.to_field()]);
    let computed: Vec<_> =
        Covariate::iter_all().filter(|variable| model.curve.has_covariate(*variable)).filter(is_computed).collect();
    let retained_columns: Vec<_> =
        (0..table.names.len()).filter(|&column| !PREDICTION_COLUMNS.contains(&table.names[column].as_str())).collect();
    let names = retained_columns.iter().map(|&column| table.headings[column].clone());
    let columns: Vec<_> = retained_columns.iter().map(|&column| table.parse_column(column)).collect();
    let mut by_row = vec![None::<&TreePrediction>; table.rows.len()];
    prediction.trees.iter().for_each(|tree| by_row[tree.stem.index] = Some(tree));
    let rows = by_row.iter().enumerate().map(|(row, tree)| {
        let mut cells: Vec<_> = columns.iter().map(|column| column[row].clone()).collect();
        if let Some(TreePrediction { stem, width_m, calibration_tree_count: calibration_trees }) = tree {
            cells.extend(
                computed.iter().map(|&variable| Cell::rounded(stem.get_variable(variable).unwrap_or(f64::NAN), 4)),
            );
            let in_range_cell = Cell::from_text(if model.is_in_range(stem) { "yes" } else { "no" });
            cells.extend([Cell::rounded(*width_m, 3), Cell::Integer(*calibration_trees as i64), in_range_cell]);
        }
        cells.resize(retained_columns.len() + computed.len() + PREDICTION_COLUMNS.len(), Cell::Empty);
        cells
    });
    write_csv(
        path,
        names
            .chain(computed.iter().map(|variable| variable.get_name().to_owned()))
            .chain(PREDICTION_COLUMNS.map(str::to_owned)),
        rows,
    )
}
