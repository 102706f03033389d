//! `crownscape crown-profile measure`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::json;

use super::super::competition::{CompetitionGraph, CpciAllocation};
use super::super::measure::{MIN_FOLIAGE_POINTS, measure_profile};
use super::super::profile_input::{MeasuredProfile, ProfileInput};
use super::super::table::{ProfileTable, read_measured_profiles, write_profiles};
use super::{add_notes, format_tree_count, reserve_output};
use crate::common::error::{Error, Result};
use crate::common::parallel::run_jobs;
use crate::geo::get_extension;
use crate::import::lidar::{TreeCloud, read_tree_clouds};
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::scene::TableOptions;

const MAX_CONCURRENT_FILES: usize = 4;

/// Measure profiles and competition in point clouds, or resample a field table to 11 levels
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-profile measure plots/*.laz -o profiles.csv")]
pub(super) struct Arguments {
    /// LAS or LAZ files of single trees or plots, or tables of radii
    #[arg(required = true, value_name = "CLOUD")]
    inputs: Vec<PathBuf>,
    /// The CSV file to write
    #[arg(short, long, value_name = "TABLE")]
    output: PathBuf,
    /// The point attribute that holds the tree id [default: detected from common names]
    #[arg(long, value_name = "NAME")]
    tree_id: Option<String>,
    /// Treat the trees of all files as one plot with this name [default: each file is a plot]
    #[arg(long, value_name = "NAME")]
    plot: Option<String>,
    /// How a layer's CPCI is allocated to the sides
    #[arg(long, value_enum, default_value_t, value_name = "BY")]
    cpci_by: CpciAllocation,
    #[command(flatten)]
    table_options: TableOptions,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let (output, progress_bar) = (reserve_output(&self.output, "csv", host)?, create_progress_bar("files"));
        progress_bar.set_length(self.inputs.len() as u64);
        // If two files have the same file stem, name every file by its full path.
        let are_file_stems_unique =
            self.inputs.iter().map(|path| path.file_stem()).collect::<HashSet<_>>().len() == self.inputs.len();
        let files = run_jobs(self.inputs.len(), MAX_CONCURRENT_FILES, |index| {
            let path = &self.inputs[index];
            let name = path.file_stem().filter(|_| are_file_stems_unique).unwrap_or(path.as_os_str());
            self.measure_file(path, &name.to_string_lossy()).inspect(|_| progress_bar.inc(1))
        })?;
        let (files, notes): (Vec<_>, Vec<_>) = files.into_iter().map(|file| (file.trees, file.notes)).unzip();
        let total_count: usize = files.iter().map(Vec::len).sum();
        let (mut profile_inputs, radii): (Vec<_>, Vec<_>) = files.into_iter().flatten().flatten().unzip();
        let requirement = format!("{MIN_FOLIAGE_POINTS} points of foliage on all sides of the stem");
        if profile_inputs.is_empty() {
            return Err(Error::file(&self.inputs[0], format!("has no tree with {requirement}; give a denser cloud")));
        }
        if let Some(plot) = &self.plot {
            profile_inputs.iter_mut().for_each(|input| input.plot.clone_from(plot));
        }
        let graph = CompetitionGraph::new(profile_inputs);
        write_profiles(&output.path(), &graph, &radii, &[], self.cpci_by, false)?;
        output.publish()?;

        let (tree_count, skipped_count) = (radii.len(), total_count - radii.len());
        let edge_tree_count = graph.neighbours.iter().filter(|neighbours| neighbours.is_edge).count();
        let mut summary = format!(
            "Wrote {}: {}, {edge_tree_count} of them alone or at an edge.",
            self.output.display(),
            format_tree_count(tree_count)
        );
        if skipped_count > 0 {
            summary += &format!(" Skipped {skipped_count} that lack {requirement}.");
        }
        let json = json!({ "trees": tree_count, "skipped": skipped_count, "edge_trees": edge_tree_count });
        Ok(add_notes(Outcome { summary, json }, &notes.concat()))
    }

    /// Returns one entry per tree in the file, `None` for a tree that cannot be measured.
    fn measure_file(&self, path: &Path, name: &str) -> Result<ProfileTable<Option<MeasuredProfile>>> {
        if !["las", "laz"].contains(&get_extension(path).as_str()) {
            let prefix_plot_name = |(mut input, radii): MeasuredProfile| {
                if self.inputs.len() > 1 {
                    input.plot = format!("{name} {}", input.plot).trim_end().to_owned();
                }
                Some((input, radii))
            };
            let ProfileTable { trees, notes } = read_measured_profiles(path, &self.table_options)?;
            let notes = notes.into_iter().map(|note| format!("{name}: {note}")).collect();
            return Ok(ProfileTable { trees: trees.into_iter().map(prefix_plot_name).collect(), notes });
        }
        let clouds = read_tree_clouds(path, self.tree_id.as_deref())?;
        let measure_cloud = |cloud: &TreeCloud| {
            let (input, radii) = measure_profile(&cloud.points)?;
            let tree_name = if clouds.len() == 1 { name.to_owned() } else { format!("{name}-{}", cloud.id) };
            Some((
                ProfileInput { name: tree_name, plot: name.to_owned(), stem_base: Some(cloud.stem_base), ..input },
                radii,
            ))
        };
        Ok(ProfileTable { trees: clouds.par_iter().map(measure_cloud).collect(), notes: Vec::new() })
    }
}
