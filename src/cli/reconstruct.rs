//! `crownscape reconstruct`

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;

use crate::common::error::Result;
use crate::common::output::Output;
use crate::detect::{DetectionTotals, Reconstruction, SHARD_FILE, Survey, TileStorage};
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::scene::{Provenance, REPORT_FILE, Scene};

/// Find and measure the trees of aerial images, and save them as a scene
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape reconstruct plot.tif -o plot --view")]
pub(super) struct Arguments {
    /// The scene directory to write
    #[arg(short, long, value_name = "SCENE")]
    output: PathBuf,
    #[command(flatten)]
    survey: Survey,
    /// Process only shard I of N (zero-based); `merge` builds the scene from the shards
    #[arg(long, value_name = "I/N", value_parser = super::parse_shard, conflicts_with = "view")]
    shard: Option<[usize; 2]>,
    /// Then open the viewer, if there is a display
    #[arg(long)]
    view: bool,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let (start_time, Self { output, survey, shard, view }) = (Instant::now(), self);
        let claim = match shard {
            Some(_) => Output::claim_directory(&output, host.overwrite, SHARD_FILE)?,
            None => Scene::claim_directory(&output, host.overwrite)?,
        };
        let name = claim.destination().file_name().unwrap_or_default();
        let resume_directory = claim.get_resume_path(format!(".{}.crownscape-tiles", name.display()));
        let request = Reconstruction {
            tile_storage: TileStorage::Resumable(resume_directory.clone()),
            progress: Arc::new(create_progress_bar("tiles")),
            ..Reconstruction::new(Survey { seed: host.seed, ..survey })?
        };
        let engine = request.engine;
        let result = match shard {
            Some(shard) => search_shard(&request, shard, &resume_directory, claim, &output),
            None => host
                .save_to_output(claim, |world| world.insert_resource(request))
                .map(|scene| summarize_scene(&scene, &output)),
        };
        // The directory is only a cache, so a failure to remove it is ignored.
        if result.is_ok() || !Reconstruction::can_resume(&resume_directory) {
            let _ = fs::remove_dir_all(&resume_directory);
        }
        let (Outcome { summary, mut json }, seconds) = (result?, start_time.elapsed().as_secs_f64());
        (json["engine"], json["device"]) = (engine.as_str().into(), engine.get_device().as_str().into());
        json["seconds"] = seconds.into();
        if view {
            super::open_saved_scene(&output, host);
        }
        Ok(Outcome { summary: format!("{summary}\nIt took {seconds:.1} s on {engine}."), json })
    }
}

fn search_shard(
    request: &Reconstruction,
    shard: [usize; 2],
    resume_directory: &Path,
    claim: Output,
    output: &Path,
) -> Result<Outcome> {
    let DetectionTotals { crown_count: crowns, area_ha } = request.run_shard(shard, resume_directory, claim)?;
    let summary = format!("Wrote {}: {crowns} crowns on {area_ha:.2} ha, to be merged.", output.display());
    Ok(Outcome { summary, json: json!({ "trees": crowns, "area_ha": area_ha }) })
}

/// Builds the text summary and JSON output of a reconstructed `scene`.
pub(super) fn summarize_scene(scene: &Scene, directory: &Path) -> Outcome {
    let (Scene { plot, trees }, stand, report) = (scene, scene.compute_stand(), directory.join(REPORT_FILE));
    let mut summary = format!("Found {} trees on {:.2} ha.\n", stand.tree_count, stand.area_ha);
    for (name, value) in &stand.list_statistics()[2..] {
        summary += &format!("  {name:<20}{value}\n");
    }
    let fallback_note = trees.first().and_then(|tree| plot.library.describe_fallback(&tree.taxon.name));
    for note in plot.lineage.list_notes().chain(fallback_note) {
        summary += &format!("{note}\n");
    }
    if !trees.is_empty() && trees.iter().all(|tree| tree.sizes.height_m.source == Provenance::TPRN) {
        summary += "Sizes are rough estimates from the image; --chm, --dsm or --field improves them.\n";
    }
    let json = json!({
        "trees": stand.tree_count,
        "dead_trees": stand.dead_tree_count,
        "area_ha": stand.area_ha,
        "notes": plot.lineage.notes,
        "calibration": plot.lineage.calibration,
        "report": report.to_string_lossy(),
    });
    Outcome { summary: format!("{summary}Report: {}", report.display()), json }
}
