//! `crownscape synth`

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use crate::common::error::Result;
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::synth::{DatasetConfig, DatasetLayer, ForestRequest, Recipe};

const DEFAULT_RECIPE: &str = "boreal-mixed";

/// Render a labelled dataset of synthetic forests, or save one forest as a scene
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(after_help = format!("Recipes:\n  {}\n\nExample:\n  crownscape synth fir-plantation -o firs --images 100", Recipe::list_builtin_names().join(", ")))]
pub(super) struct Arguments {
    /// A TOML file, or the name of a built-in recipe
    #[arg(default_value = DEFAULT_RECIPE)]
    recipe: PathBuf,
    /// Fit the recipe to this scene's trees instead
    #[arg(long, value_name = "SCENE", conflicts_with = "recipe")]
    like: Option<PathBuf>,
    /// The directory to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Save one forest as a scene instead
    #[arg(long, conflicts_with = "DatasetArguments")]
    scene: bool,
    /// The area of the saved scene, in hectares
    #[arg(long, value_name = "A", default_value_t = 1.0, requires = "scene", conflicts_with = "DatasetArguments")]
    area_ha: f64,
    #[command(flatten)]
    dataset: DatasetArguments,
}

#[derive(clap::Args)]
struct DatasetArguments {
    /// The number of images
    #[arg(long, value_name = "N", required_unless_present = "scene")]
    images: Option<usize>,
    /// The width and height of each image, in pixels
    #[arg(long, value_name = "PX", default_value_t = 1024)]
    size: u32,
    /// The ground sample distance, in metres per pixel [default: the recipe's]
    #[arg(long, value_name = "M")]
    gsd: Option<f64>,
    /// Also simulate a LiDAR scan of each forest, with this many pulses per square metre
    #[arg(long, value_name = "PULSES")]
    lidar: Option<f64>,
    /// Label one class for each species, instead of one for all trees
    #[arg(long)]
    by_species: bool,
    /// The layers to write in addition to the images, label files and COCO [default: all]
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0..=1)]
    layers: Option<Vec<DatasetLayer>>,
    /// Render only shard I of N (zero-based); `merge` combines the shards
    #[arg(long, value_name = "I/N", default_value = "0/1", value_parser = super::parse_shard)]
    shard: [usize; 2],
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let (start_time, Self { output, dataset, .. }) = (Instant::now(), &self);
        let recipe = self.like.as_deref().map_or_else(|| Recipe::load(&self.recipe), Recipe::fit_to_scene)?;
        let Some(images) = dataset.images else {
            let trees = host
                .save(output, |world| {
                    world.insert_resource(ForestRequest { recipe, area_ha: self.area_ha, seed: host.seed });
                })?
                .trees
                .len();
            let json =
                json!({ "trees": trees, "area_ha": self.area_ha, "seconds": start_time.elapsed().as_secs_f64() });
            return Ok(Outcome {
                summary: format!("Wrote {}: {trees} trees on {} ha.", output.display(), self.area_ha),
                json,
            });
        };
        let mut config = DatasetConfig::new(&recipe, images, dataset.size, host.seed, dataset.by_species);
        (config.gsd_m, config.lidar_pulses_per_m2) = (dataset.gsd, dataset.lidar);
        config.layers.retain(|layer| dataset.layers.as_ref().is_none_or(|chosen| chosen.contains(layer)));
        let counts = config.render_shard(
            &recipe,
            || host.create_app(),
            dataset.shard,
            output,
            host.overwrite,
            &create_progress_bar("images"),
        )?;
        let seconds = start_time.elapsed().as_secs_f64();
        Ok(Outcome {
            summary: format!(
                "Wrote {}: {} images with {} crowns in {seconds:.1} s.",
                output.display(),
                counts.images,
                counts.trees
            ),
            json: json!({ "images": counts.images, "trees": counts.trees, "seconds": seconds }),
        })
    }
}
