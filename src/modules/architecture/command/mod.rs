//! `crownscape architecture`

mod classify;
mod features;
mod train;

use std::path::{Path, PathBuf};

use bevy::math::DVec3;

use crate::common::error::{InFile, Result};
use crate::geo::Cell;
use crate::import::lidar::{CloudOptions, Survey, TreeCloud, extract_scene_trees};
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::scene::Scene;

/// Classify species and growth habit from LiDAR
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  crownscape architecture train labels.csv -o species.json\n  crownscape architecture classify plot.laz --model species.json -o stand"
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    subcommand: Subcommand,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Features(features::Arguments),
    Train(train::Arguments),
    Classify(classify::Arguments),
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        match self.subcommand {
            Subcommand::Features(arguments) => arguments.run_command(host),
            Subcommand::Train(arguments) => arguments.run_command(host),
            Subcommand::Classify(arguments) => arguments.run_command(host),
        }
    }
}

/// The column names of [`build_id_cells`].
const TREE_ID_COLUMNS: [&str; 5] = ["file", "tree", "x", "y", "points"];

/// The cells that identify a tree.
fn build_id_cells(path: &Path, id: u64, stem_base: DVec3, point_count: usize) -> Vec<Cell> {
    let ([id, point_count], file) =
        ([id as i64, point_count as i64].map(Cell::Integer), Cell::from_text(&path.to_string_lossy()));
    vec![file, id, Cell::rounded(stem_base.x, 7), Cell::rounded(stem_base.y, 7), point_count]
}

/// Pairs each tree's [`build_id_cells`] with its result from `measure`. At most four of `paths` are loaded at once.
fn map_trees<T: Send>(
    paths: &[PathBuf],
    options: &CloudOptions,
    measure: impl Fn(&[TreeCloud]) -> Vec<T> + Sync,
) -> Result<Vec<(Vec<Cell>, T)>> {
    let progress_bar = create_progress_bar("files");
    progress_bar.set_length(paths.len() as u64);
    let files = crate::common::parallel::run_jobs(paths.len(), 4, |index| {
        let path = &paths[index];
        let trees = match Scene::find_directory(path) {
            Some(directory) => extract_scene_trees(&Scene::load(directory)?.plot).in_file(path)?,
            None => Survey::from_file(path, options)?.extract_trees(),
        };
        let rows: Vec<_> = trees
            .iter()
            .map(|tree| build_id_cells(path, tree.id, tree.stem_base, tree.points.len()))
            .zip(measure(&trees))
            .collect();
        progress_bar.inc(1);
        Ok(rows)
    })?;
    Ok(files.into_iter().flatten().collect())
}

/// Builds a JSON object from `names` and `cells`.
fn to_json_object<'a>(
    names: impl IntoIterator<Item = &'a str>,
    cells: impl IntoIterator<Item = impl serde::Serialize>,
) -> serde_json::Value {
    names.into_iter().zip(cells).map(|(name, cell)| (name, serde_json::json!(cell))).collect()
}
