//! `crownscape merge`

use std::path::PathBuf;

use serde_json::json;

use crate::common::error::Result;
use crate::detect::{Reconstruction, SHARD_FILE};
use crate::modules::{Host, Outcome};

/// Merge the shards of a scene or a dataset
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape merge part-0 part-1 -o dataset")]
pub(super) struct Arguments {
    /// Every shard's directory
    #[arg(required = true, value_name = "PART")]
    parts: Vec<PathBuf>,
    /// The directory to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        if self.parts.iter().any(|part| part.join(SHARD_FILE).is_file()) {
            let request = Reconstruction::from_shards(self.parts)?;
            return Ok(super::reconstruct::summarize_scene(
                &host.save(&self.output, |world| world.insert_resource(request))?,
                &self.output,
            ));
        }
        let contents = crate::synth::merge_shards(&self.parts, &self.output, host.overwrite)?;
        let summary =
            format!("Wrote {}: {} images with {} crowns.", self.output.display(), contents.images, contents.trees);
        Ok(Outcome { summary, json: json!(contents) })
    }
}
