//! `crownscape architecture classify`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::super::model::{PredictionResult, SpeciesModel};
use super::super::species_assignment::{
    ClassifiedCloud, PREDICTION_COLUMNS, SceneClassification, SpeciesAssignment, convert_prediction_to_cells,
    describe_conflicts, summarise_predictions,
};
use super::{TREE_ID_COLUMNS, build_id_cells, map_trees, to_json_object};
use crate::common::error::{Error, Result};
use crate::common::output::Output;
use crate::geo::{Cell, get_extension, write_csv};
use crate::import::lidar::{CloudOptions, import_cloud};
use crate::modules::scene_runner::SceneRunner;
use crate::modules::{Host, Outcome};
use crate::scene::Scene;

const MAX_LISTED_TREES: usize = 20;

/// Predict each tree's species and Hallé model
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crownscape architecture classify trees/*.laz --model species.json -o species.csv\n  crownscape architecture classify plot.laz --model species.json -o stand"
)]
pub(crate) struct Arguments {
    /// LAS, LAZ or COPC files of single trees or plots, or scenes imported from them
    #[arg(required = true, value_name = "CLOUD")]
    paths: Vec<PathBuf>,
    /// A model file from `train`
    #[arg(long)]
    model: PathBuf,
    /// A table if the extension is .csv; otherwise a scene, with branching set from each tree's Hallé model
    #[arg(short, long, value_name = "TABLE_OR_SCENE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    clouds: CloudOptions,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let model = Arc::new(SpeciesModel::from_file(&self.model)?);
        let (tables, scenes): (Vec<_>, Vec<_>) = self.output.iter().partition(|path| get_extension(path) == "csv");
        let table = tables.first().map(|path| Output::claim_file(path, host.overwrite)).transpose()?;
        let (trees, conflict_count) = match scenes.first() {
            Some(directory) => self.classify_into_scene(&model, directory, host)?,
            None => (map_trees(&self.paths, &self.clouds, |trees| model.classify_trees(trees))?, 0),
        };
        let iter_columns = || TREE_ID_COLUMNS.into_iter().chain(PREDICTION_COLUMNS);
        let iter_rows =
            || trees.iter().map(|(id_cells, result)| [&id_cells[..], &convert_prediction_to_cells(result)].concat());
        if let Some(table) = table {
            write_csv(&table.path(), iter_columns(), iter_rows())?;
            table.publish()?;
        }

        let format_line = |(id_cells, result): &(Vec<Cell>, PredictionResult)| {
            let [species, model, _, reason] = convert_prediction_to_cells(result);
            let description = if result.is_ok() { format!("{species} ({model})") } else { reason.to_string() };
            format!("{} tree {}: {description}", id_cells[0], id_cells[1])
        };
        let iter_results = || trees.iter().map(|(_, result)| result);
        let mut lines: Vec<_> = trees
            .iter()
            .filter(|_| trees.len() <= MAX_LISTED_TREES)
            .map(format_line)
            .chain(summarise_predictions(&model, iter_results()))
            .collect();
        lines.extend(describe_conflicts(conflict_count));
        lines.extend(self.output.map(|path| format!("Wrote {}", path.display())));
        let objects: Vec<_> = iter_rows().map(|row| to_json_object(iter_columns(), row)).collect();
        Ok(Outcome {
            summary: lines.join("\n"),
            json: json!({ "trees": objects, "warning": model.check_density(iter_results()) }),
        })
    }

    fn classify_into_scene(
        &self,
        model: &Arc<SpeciesModel>,
        directory: &Path,
        host: &Host,
    ) -> Result<(Vec<(Vec<Cell>, PredictionResult)>, usize)> {
        let [path] = &self.paths[..] else {
            return Err(Error::file(
                directory,
                "is a scene output, which requires exactly one input cloud; use the .csv extension for a table",
            ));
        };
        let output = Scene::claim_directory(directory, host.overwrite)?;
        let scene = match Scene::find_directory(path) {
            Some(directory) => Scene::load(directory)?,
            None => import_cloud(path, &self.clouds, None, host.seed)?,
        };
        let assignment = SpeciesAssignment { model: model.clone(), source: path.clone() };
        let (mut runner, classification) = SceneRunner::run_model(host.create_app(), scene, assignment)?;
        let SceneClassification { clouds, conflict_count, .. } = &*classification;
        let plot = runner.get_plot_mut().into_inner();
        plot.lineage
            .models
            .insert("species".to_owned(), self.model.file_name().unwrap_or_default().to_string_lossy().into_owned());
        let fallback_notes = model.species.iter().filter_map(|species| plot.library.describe_fallback(&species.name));
        let notes = fallback_notes
            .chain(model.check_density(clouds.iter().map(|cloud| &cloud.result)))
            .filter(|note| !plot.lineage.notes.contains(note));
        plot.lineage.notes.extend(notes.collect::<Vec<_>>());
        runner.save_scene(output)?;
        let build_row = |cloud: &ClassifiedCloud| {
            (build_id_cells(path, cloud.id, cloud.stem_base, cloud.point_count), cloud.result.clone())
        };
        Ok((clouds.iter().map(build_row).collect(), *conflict_count))
    }
}
