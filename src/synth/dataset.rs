//! Dataset directories: rendering, resuming and merging shards.
//!
//! Images are written to `NAME.partial`, which is renamed to `NAME` when complete.

use std::fs;
use std::path::{Path, PathBuf};

use bevy::prelude::App;
use serde::{Deserialize, Serialize};

use super::image_files::{self, format_file_stem, format_label_path};
use super::trees::DEAD_SPECIES_NAME;
use super::{Recipe, index_files};
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::input::read_toml;
use crate::common::output::Output;
use crate::common::parallel::run_jobs;
use crate::common::progress::ProgressReporter;

const CONFIG_FILE: &str = "dataset.toml";
/// Bounds memory use. Each image is rendered on all threads, so low concurrency still saturates the CPU.
const MAX_CONCURRENT_PIXELS: usize = 8 << 20;
const MAX_IMAGE_WIDTH_M: f32 = 620.0;
const GENERIC_CATEGORY: &str = "tree";
const FORMAT_VERSION: u32 = 1;
const LAYER_DIRECTORIES: [&str; 9] =
    ["images", "labels", "instances", "classes", "depth", "chm", "crops", "labelme", "lidar"];

/// A dataset's optional outputs, in addition to its images, label files and COCO files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum DatasetLayer {
    Crops,
    Depth,
    Chm,
    Instances,
    Classes,
    Yolo,
    Labelme,
}

impl DatasetLayer {
    /// Every layer.
    pub const ALL: [Self; 7] =
        [Self::Crops, Self::Depth, Self::Chm, Self::Instances, Self::Classes, Self::Yolo, Self::Labelme];
}

/// All settings that determine a dataset's contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetConfig {
    format_version: u32,
    /// The crownscape version, because tree generation and rendering may differ between versions.
    version: String,
    /// The number of images in all shards together.
    pub images: usize,
    /// The width and height of each image.
    pub size_px: u32,
    /// Overrides the recipe's ground sample distance.
    pub gsd_m: Option<f64>,
    /// Overrides the recipe's LiDAR pulse density.
    pub lidar_pulses_per_m2: Option<f64>,
    /// The `u64` seed reinterpreted as `i64`, because TOML integers are signed.
    pub seed: i64,
    /// The extra files of each image.
    pub layers: Vec<DatasetLayer>,
    /// The names of the classes.
    pub categories: Vec<String>,
    recipe: String,
}

/// The image and crown counts of a written dataset.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct DatasetSummary {
    /// The number of images.
    pub images: usize,
    /// The number of outlined crowns in all images.
    pub trees: usize,
}

impl DatasetConfig {
    /// Enables every layer. With `by_species` there is one category per species, otherwise one for all trees.
    pub fn new(recipe: &Recipe, image_count: usize, size_px: u32, seed: u64, by_species: bool) -> Self {
        let mut categories = vec![GENERIC_CATEGORY.to_owned()];
        if by_species {
            categories = recipe
                .species
                .iter()
                .map(|entry| entry.get_name())
                .chain([DEAD_SPECIES_NAME])
                .map(str::to_owned)
                .collect();
            categories.sort();
            categories.dedup();
        }
        Self {
            format_version: FORMAT_VERSION,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            images: image_count,
            size_px,
            gsd_m: None,
            lidar_pulses_per_m2: None,
            seed: seed as i64,
            layers: DatasetLayer::ALL.to_vec(),
            categories,
            recipe: recipe.text.clone(),
        }
    }

    /// The index of the category of a tree of `species`.
    pub(super) fn find_category(&self, species: &str) -> Result<usize> {
        let is_generic = self.categories == [GENERIC_CATEGORY];
        self.categories.iter().position(|name| is_generic || name == species).ok_or_else(|| {
            let expected = format!("a category of --by-species ({}); add it to the recipe", self.categories.join(", "));
            Error::parameter("the species that a module set", species, expected)
        })
    }

    fn read_from_directory(directory: &Path) -> Result<Self> {
        let path = directory.join(CONFIG_FILE);
        if !path.is_file() {
            return Err(Error::file(directory, format!("is not a dataset: {CONFIG_FILE} is missing")));
        }
        read_toml(&path)
    }

    fn write_to_directory(&self, directory: &Path) -> Result<()> {
        fs::write(directory.join(CONFIG_FILE), toml::to_string(self).in_file(directory)?).in_file(directory)
    }

    /// Validates this configuration, and returns `recipe` with the configuration's overrides applied.
    fn apply_overrides(&self, recipe: &Recipe) -> Result<Recipe> {
        let mut recipe = recipe.clone();
        check_range("--images", self.images, 1, 1_000_000)?;
        check_range("--size", self.size_px, 32, 4096)?;
        let camera = &mut recipe.camera;
        for (name, value, [low, high], setting) in [
            ("--gsd", self.gsd_m, [0.01, 0.5], &mut camera.gsd_m),
            ("--lidar", self.lidar_pulses_per_m2, [0.0, 200.0], &mut camera.lidar_pulses_per_m2),
        ] {
            if let Some(value) = value {
                check_range(name, value, low, high)?;
                *setting = super::settings::ValueRange::new([value as f32; 2]);
            }
        }
        let max_size_px = (MAX_IMAGE_WIDTH_M / recipe.camera.gsd_m.get_bounds()[1]) as u32;
        if self.size_px > max_size_px {
            return Err(Error::parameter(
                "--size",
                self.size_px,
                format!("at most {max_size_px} at this scale, or {MAX_IMAGE_WIDTH_M} m"),
            ));
        }
        Ok(recipe)
    }

    /// Renders shard `shard_index` of `shard_count` into `destination`, resuming an interrupted run
    /// of the same configuration.
    ///
    /// Each image's trees are spawned in a new app from `create_app`, whose systems may modify the trees.
    pub fn render_shard(
        &self,
        recipe: &Recipe,
        create_app: impl Fn() -> App + Sync,
        [shard_index, shard_count]: [usize; 2],
        destination: &Path,
        overwrite: bool,
        progress: &dyn ProgressReporter,
    ) -> Result<DatasetSummary> {
        let recipe = self.apply_overrides(recipe)?;
        let output = open_output_directory(destination, overwrite)?;
        let partial_directory = output.get_resume_path(
            Path::new(output.destination().file_name().unwrap_or_default()).with_added_extension("partial"),
        );
        if partial_directory.exists() && Self::read_from_directory(&partial_directory)? != *self {
            if !overwrite {
                return Err(Error::file(
                    &partial_directory,
                    "contains an unfinished dataset with other settings; pass --overwrite to discard it",
                ));
            }
            fs::remove_dir_all(&partial_directory).in_file(&partial_directory)?;
        }
        if !partial_directory.exists() {
            self.write_to_directory(&output.path())?;
            fs::rename(output.path(), &partial_directory).in_file(&partial_directory)?;
        }
        let shard_indices: Vec<_> = (shard_index..self.images).step_by(shard_count).collect();
        let missing: Vec<_> =
            shard_indices.iter().filter(|&&index| !partial_directory.join(format_label_path(index)).exists()).collect();
        progress.set_step_count(missing.len());
        run_jobs(missing.len(), MAX_CONCURRENT_PIXELS / (self.size_px as usize).pow(2), |job_index| {
            image_files::write_image_files(&partial_directory, create_app(), &recipe, self, *missing[job_index])
                .inspect(|()| progress.complete_step())
        })?;
        let summary = self.write_index_files(&partial_directory)?;
        // After a resumed run, the empty staging directory still exists.
        let _ = fs::remove_dir(output.path());
        fs::rename(&partial_directory, output.path()).in_file(&partial_directory)?;
        output.publish().map(|_| summary)
    }

    fn list_completed_images(&self, directory: &Path) -> Vec<usize> {
        (0..self.images).filter(|&index| directory.join(format_label_path(index)).exists()).collect()
    }

    fn write_index_files(&self, directory: &Path) -> Result<DatasetSummary> {
        let indices = self.list_completed_images(directory);
        Ok(DatasetSummary { images: indices.len(), trees: index_files::write_index_files(directory, self, &indices)? })
    }
}

/// With `overwrite`, all existing layers are removed, because they would not match the new images.
fn open_output_directory(destination: &Path, overwrite: bool) -> Result<Output> {
    let is_generated = |path: &Path| {
        let is_in_layer = LAYER_DIRECTORIES.iter().any(|directory| path.parent() == Some(directory.as_ref()));
        is_in_layer && parse_image_index(path).is_some()
            || index_files::is_index_file(path)
            || path == Path::new(CONFIG_FILE)
    };
    Ok(Output::claim_directory(destination, overwrite, CONFIG_FILE)?.with_generated_names(is_generated))
}

/// Parses the image index from the `path` of a generated file.
fn parse_image_index(path: &Path) -> Option<usize> {
    let name = path.file_stem()?;
    name.to_str()?.parse().ok().filter(|&index| *format_file_stem(index) == *name)
}

/// Merges the shards of one dataset. The result is identical to that of an unsharded run.
pub fn merge_shards(shard_directories: &[PathBuf], destination: &Path, overwrite: bool) -> Result<DatasetSummary> {
    let config = DatasetConfig::read_from_directory(&shard_directories[0])?;
    let mut sources = vec![None; config.images.min(1_000_000)];
    for shard_directory in shard_directories {
        if DatasetConfig::read_from_directory(shard_directory)? != config {
            return Err(Error::file(
                shard_directory,
                format!(
                    "was made with other settings than {}; compare their {CONFIG_FILE}",
                    shard_directories[0].display()
                ),
            ));
        }
        config
            .list_completed_images(shard_directory)
            .into_iter()
            .for_each(|index| sources[index] = Some(shard_directory));
    }
    if let Some(index) = sources.iter().position(Option::is_none) {
        return Err(Error::file(
            &shard_directories[0],
            format!("is a shard of {} images, but no part holds image {index}; give every shard", config.images),
        ));
    }
    let output = open_output_directory(destination, overwrite)?;
    for (shard_directory, name) in
        shard_directories.iter().flat_map(|shard_directory| LAYER_DIRECTORIES.map(|name| (shard_directory, name)))
    {
        for file in fs::read_dir(shard_directory.join(name)).into_iter().flatten() {
            let file = file.in_file(shard_directory)?.path();
            if parse_image_index(&file).and_then(|index| *sources.get(index)?) == Some(shard_directory) {
                let target = output.path().join(name);
                // Avoid `fs::copy`, which would also copy the permissions of a read-only shard.
                fs::create_dir_all(&target)
                    .and_then(|()| fs::write(target.join(file.file_name().unwrap_or_default()), fs::read(&file)?))
                    .in_file(&file)?;
            }
        }
    }
    config.write_to_directory(&output.path())?;
    let summary = config.write_index_files(&output.path())?;
    output.publish().map(|_| summary)
}
