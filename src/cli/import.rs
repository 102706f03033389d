//! `crownscape import`

use std::path::PathBuf;

use serde_json::json;

use crate::common::error::Result;
use crate::import::ImportRequest;
use crate::modules::{Host, Outcome};
use crate::scene::{REPORT_FILE, Tree, Vitality};

/// Import a stem map, another tool's crowns or a LiDAR plot as a scene
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape import stems.xlsx -o stand --column dbh_mm=Diam --crs EPSG:25832")]
pub(super) struct Arguments {
    #[command(flatten)]
    request: ImportRequest,
    /// The scene directory to write
    #[arg(short, long, value_name = "SCENE")]
    output: PathBuf,
    /// Then open the viewer, if there is a display
    #[arg(long)]
    view: bool,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let scene =
            host.save(&self.output, |world| world.insert_resource(ImportRequest { seed: host.seed, ..self.request }))?;
        let (trees, area_ha, notes, report) = (
            scene.trees.len(),
            scene.plot.surveyed_area.area_ha(),
            scene.plot.lineage.notes.clone(),
            self.output.join(REPORT_FILE),
        );
        let is_dead = |tree: &&Tree| tree.taxon.get_vitality(&scene.plot.library) == Vitality::Dead;
        let dead_count = scene.trees.iter().filter(is_dead).count();
        let dead_clause = if dead_count > 0 { format!(", {dead_count} of them dead") } else { String::new() };
        let summary = format!(
            "Imported {trees} trees on {area_ha:.2} ha{dead_clause}.\n{}\nReport: {}",
            notes.join("\n"),
            report.display()
        );
        drop(scene);
        self.view.then(|| super::open_saved_scene(&self.output, host));
        Ok(Outcome {
            summary,
            json: json!({ "trees": trees, "dead_trees": dead_count, "area_ha": area_ha, "notes": notes, "report": report.to_string_lossy() }),
        })
    }
}
