//! `crownscape crown-profile predict`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::super::competition::CompetitionGraph;
use super::super::features::TreeVariables;
use super::super::model::ProfileModel;
use super::super::profile::CrownRadii;
use super::super::scene_profiles::assign_measured_profiles;
use super::super::table::{ProfileTable, read_measured_profiles, read_profile_queries, write_profiles};
use super::{add_notes, format_tree_count, reserve_output};
use crate::common::error::{Error, Result};
use crate::geo::get_extension;
use crate::modules::scene_runner::SceneRunner;
use crate::modules::{Host, Outcome};
use crate::scene::{Scene, TableOptions};

/// The maximum number of trees sampled to detect missing features.
const FEATURE_CHECK_SAMPLE_SIZE: usize = 200;

/// Predict the profiles of a table's trees, or apply them to a scene's crowns
#[derive(clap::Args)]
#[command(after_help = "Example:
  crownscape crown-profile predict stems.csv --model model.json -o profiles.csv
  crownscape crown-profile predict forest -o shaped")]
pub(super) struct Arguments {
    /// A table of trees with crown widths, or a scene directory
    #[arg(value_name = "TABLE_OR_SCENE")]
    input: PathBuf,
    /// The CSV file to write, or for a scene the output directory
    #[arg(short, long, value_name = "TABLE_OR_SCENE")]
    output: PathBuf,
    /// A file from `train` [default: the built-in model]
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// For a scene: measured profiles to use instead of predicted ones
    #[arg(long, value_name = "TABLE")]
    measured: Option<PathBuf>,
    #[command(flatten)]
    table_options: TableOptions,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let model = ProfileModel::from_path_or_built_in(self.model.as_deref())?;
        // A scene's trees.csv is read as a table if the output is a CSV file.
        let is_table_output = self.input.is_file() && get_extension(&self.output) == "csv";
        match Scene::find_directory(&self.input)
            .or(self.input.is_dir().then_some(&self.input))
            .filter(|_| !is_table_output)
        {
            Some(scene_directory) => self.predict_scene(scene_directory, &model, host),
            None if self.measured.is_some() => Err(Error::file(&self.input, "is not a scene, which --measured needs")),
            None => self.predict_table(&model, host),
        }
    }

    fn predict_table(&self, model: &ProfileModel, host: &Host) -> Result<Outcome> {
        let output = reserve_output(&self.output, "csv", host)?;
        let ProfileTable { trees, notes } = read_profile_queries(&self.input, &self.table_options)?;
        let (inputs, queries): (Vec<_>, Vec<_>) = trees.into_iter().unzip();
        let graph = CompetitionGraph::new(inputs);
        let radii = model.predict_profiles(&graph, |tree, radii| radii.with_max_radii(graph.inputs[tree].max_radii_m));
        write_profiles(&output.path(), &graph, &radii, &queries, model.cpci_allocation, true)?;
        output.publish().map(|_| add_notes(self.build_outcome(model, &graph, &radii, 0), &notes))
    }

    fn predict_scene(&self, scene_directory: &Path, model: &ProfileModel, host: &Host) -> Result<Outcome> {
        if get_extension(&self.output) == "csv" {
            return Err(Error::file(
                &self.output,
                "would be a scene directory; for a table, give the scene's trees.csv as the input",
            ));
        }
        let output = Scene::claim_directory(&self.output, host.overwrite)?;
        let Scene { mut plot, mut trees } = Scene::load(scene_directory)?;
        let table = self.measured.as_ref().map(|path| read_measured_profiles(path, &self.table_options)).transpose()?;
        if let Some((path, table)) = self.measured.as_ref().zip(table.as_ref())
            && assign_measured_profiles(&mut trees, &plot, &table.trees) == 0
        {
            return Err(Error::file(
                path,
                "matches no tree of the scene; give x and y in its coordinates, or its ids as tree",
            ));
        }
        plot.lineage
            .models
            .insert("crown_profile".to_owned(), format!("{}, trained on {}", model.kind, model.trained_on));
        let (runner, profiles) = SceneRunner::run_model(host.create_app(), Scene { plot, trees }, model.clone())?;
        runner.save_scene(output)?;
        let measured_count = profiles.is_measured.iter().filter(|&&is_measured| is_measured).count();
        let notes = table.map(|table| table.notes).unwrap_or_default();
        Ok(add_notes(self.build_outcome(model, &profiles.graph, &profiles.radii, measured_count), &notes))
    }

    fn build_outcome(
        &self,
        model: &ProfileModel,
        graph: &CompetitionGraph,
        radii: &[CrownRadii],
        measured_count: usize,
    ) -> Outcome {
        let out_of_range_count = graph.inputs.iter().filter(|input| !model.is_valid_for(input)).count();
        let sample: Vec<_> = (0..radii.len()).step_by(radii.len() / FEATURE_CHECK_SAMPLE_SIZE + 1).collect();
        let sample = TreeVariables::compute_tree_variables(graph, &sample, radii, model.cpci_allocation);
        let missing_features =
            model.features.iter().filter(|feature| !sample.is_empty() && feature.is_missing(&sample));
        let missing_features: Vec<_> = missing_features.map(|feature| feature.name.as_str()).collect();
        let mut summary = format!(
            "Wrote {}: {} predicted by {}",
            self.output.display(),
            format_tree_count(radii.len() - measured_count),
            model.kind
        );
        summary += &if measured_count > 0 { format!(", and {measured_count} measured.") } else { ".".to_owned() };
        if out_of_range_count > 0 {
            summary += &format!(
                "\nOutside the model's valid range: {}. The range is {}.",
                format_tree_count(out_of_range_count),
                model.format_valid_ranges()
            );
        }
        if !missing_features.is_empty() {
            summary += &format!("\nThe trees lack {}, so the training means are imputed.", missing_features.join(", "));
        }
        let json = json!({ "trees": radii.len(), "measured": measured_count, "model": model.kind, "outside_range": out_of_range_count, "lacking": missing_features });
        Outcome { summary, json }
    }
}
