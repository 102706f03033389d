//! `crownscape export`

use std::path::PathBuf;
use std::sync::Arc;

use crate::common::error::Result;
use crate::export::ExportOptions;
use crate::modules::{Host, Outcome, create_progress_bar};

/// Write a scene as glTF, OBJ, 3D Tiles or a point cloud, or its crowns as a map layer or training labels
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crownscape export plot -o plot.glb\n  crownscape export plot -o web/tileset.json --elevation 640"
)]
pub(super) struct Arguments {
    /// A scene directory
    scene: PathBuf,
    /// A file that ends in .glb, .obj, .geojson, .shp, .las or .laz, or DIRECTORY/tileset.json
    #[arg(short, long, value_name = "F")]
    output: PathBuf,
    #[command(flatten)]
    export: ExportOptions,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let scene = host.load(&self.scene)?;
        ExportOptions { seed: host.seed, progress: Some(Arc::new(create_progress_bar("parts"))), ..self.export }
            .write_scene(&scene, &self.output, host.overwrite)
    }
}
