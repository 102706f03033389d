//! Runs detection on all tiles of a survey or on one shard, resuming an interrupted run.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bevy::prelude::Resource;

use super::Survey;
use super::engine::Engine;
use super::imagery::Imagery;
use super::journal::{Journal, RunFingerprint, SHARD_FILE, TILES_DIRECTORY};
use super::models::DetectionModels;
use super::tile_detector::TileDetector;
use super::tile_merge::{SurveyInputs, merge_tile_detections};
use crate::common::error::{Error, InFile, Result};
use crate::common::output::Output;
use crate::common::parallel::run_jobs;
use crate::common::progress::{NoProgress, ProgressReporter};
use crate::scene::Scene;
use crate::scene::species::{Library, NameMatch};

const MAX_TREE_COUNT: usize = 20_000_000;

/// A request to detect and measure the trees of a survey.
#[derive(Resource, Clone)]
pub struct Reconstruction {
    /// The input files and settings.
    pub survey: Survey,
    /// The inference engine.
    pub engine: Engine,
    /// Where per-tile detections are stored.
    pub tile_storage: TileStorage,
    /// Counts finished tiles. Calling `abandon` on it cancels the run.
    pub progress: Arc<dyn ProgressReporter>,
}

/// Where a reconstruction stores per-tile detections until they are merged.
#[derive(Clone)]
pub enum TileStorage {
    /// In a temporary directory.
    Temporary,
    /// In this directory, from which a later run can resume. The caller removes it after saving the scene.
    Resumable(PathBuf),
    /// In these completed shard directories, so no detection is run.
    Shards(Vec<PathBuf>),
}

/// Totals over a set of tiles. A tree on a seam is counted in both tiles.
#[derive(Clone, Copy, Default)]
pub struct DetectionTotals {
    /// The number of crowns detected.
    pub crown_count: usize,
    /// The image area processed.
    pub area_ha: f64,
}

impl Reconstruction {
    /// Uses the default engine and temporary tile storage.
    pub fn new(survey: Survey) -> Result<Self> {
        Ok(Self {
            survey,
            engine: Engine::select_from_environment()?,
            tile_storage: TileStorage::Temporary,
            progress: Arc::new(NoProgress),
        })
    }

    /// The reconstruction that merges `shard_directories`. The input files must still exist at their original paths.
    pub fn from_shards(shard_directories: Vec<PathBuf>) -> Result<Self> {
        let (survey, progress) =
            (RunFingerprint::read_from_directory(&shard_directories[0])?.survey, Arc::new(NoProgress));
        Ok(Self { survey, engine: Engine::Builtin, tile_storage: TileStorage::Shards(shard_directories), progress })
    }

    /// Whether a [`TileStorage::Resumable`] directory contains at least 2 tile files.
    pub fn can_resume(directory: &Path) -> bool {
        directory.join(TILES_DIRECTORY).read_dir().is_ok_and(|mut tiles| tiles.nth(1).is_some())
    }

    /// Detects the trees. IDs are assigned tile by tile, from the image's top-left corner to its bottom-right.
    pub fn run(&self) -> Result<Scene> {
        let (inputs, fingerprint) = self.load_inputs()?;
        let work_directory;
        let directory = match &self.tile_storage {
            TileStorage::Shards(shard_directories) => {
                return merge_tile_detections(&inputs, &Journal::from_shards(shard_directories, &fingerprint)?);
            }
            TileStorage::Resumable(directory) => directory,
            TileStorage::Temporary => {
                work_directory = tempfile::tempdir().in_file(&std::env::temp_dir())?;
                work_directory.path()
            }
        };
        let journal = Journal::resume_or_create(directory, &fingerprint)?;
        self.process_tiles(&inputs, &journal, [0, 1])?;
        merge_tile_detections(&inputs, &journal)
    }

    /// Processes shard `shard[0]` of `shard[1]` resumably in `work_directory`, then moves the result to `output`.
    pub fn run_shard(&self, shard: [usize; 2], work_directory: &Path, output: Output) -> Result<DetectionTotals> {
        let (inputs, fingerprint) = self.load_inputs()?;
        let totals = self.process_tiles(&inputs, &Journal::resume_or_create(work_directory, &fingerprint)?, shard)?;
        let output =
            output.with_generated_names(|path| path.starts_with(TILES_DIRECTORY) || path == Path::new(SHARD_FILE));
        for name in [SHARD_FILE, TILES_DIRECTORY] {
            fs::rename(work_directory.join(name), output.path().join(name)).in_file(output.destination())?;
        }
        output.publish().map(|_| totals)
    }

    fn load_inputs(&self) -> Result<(SurveyInputs<'_>, RunFingerprint)> {
        let (survey, mut library) = (&self.survey, Library::default());
        let species = survey.species.as_deref().map(|name| library.register_name_or_path(name)).transpose()?;
        let species = species.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("unknown"));
        let models = DetectionModels::load(survey.models.as_deref())?;
        let imagery =
            Imagery::open(&survey.images, survey.gsd_m, survey.boundary.as_ref(), models.crowns.settings.gsd_m)?;
        let custom_model_paths =
            [&models.crowns.path, &models.tprn.path].into_iter().filter(|_| survey.models.is_some());
        let custom_model_paths: Vec<_> =
            custom_model_paths.flat_map(|path| [path.clone(), path.with_extension("toml")]).collect();
        let files = imagery.files.iter().map(|file| &file.path).chain(&survey.boundary).chain(&custom_model_paths);
        let networks = [&*models.crowns.settings.name, &models.tprn.settings.name];
        let fingerprint =
            RunFingerprint::new(survey, files.map(PathBuf::as_path).filter(|path| path.exists()), networks)?;
        Ok((SurveyInputs { survey, library: library.into(), species, models, imagery }, fingerprint))
    }

    fn process_tiles(
        &self,
        inputs: &SurveyInputs,
        journal: &Journal,
        [shard_index, shard_count]: [usize; 2],
    ) -> Result<DetectionTotals> {
        let SurveyInputs { imagery, library, .. } = inputs;
        let tile_indices: Vec<_> = (shard_index..imagery.tiles.len()).step_by(shard_count).collect();
        self.progress.set_step_count(tile_indices.len());
        let resolved_species = inputs.species.as_deref().map(|name| library.resolve_name(name));
        let group = resolved_species
            .filter(|(_, match_quality)| *match_quality != NameMatch::Unknown)
            .map(|(species, _)| species.group);
        let detector = TileDetector::new(self.engine, &inputs.models, imagery.tiles[0].1.window.size, group)?;

        let totals = Mutex::new(DetectionTotals::default());
        let process_tile = |index: usize| {
            if self.progress.is_cancelled() {
                return Err(Error::System("the reconstruction was cancelled".to_owned()));
            }
            let (grid, tile) = &imagery.tiles[index];
            // A tile whose file is unreadable, for example after a power failure, is processed again.
            let detections = journal.read_tile(index).inspect(|_| self.progress.skip_step()).or_else(|_| {
                let (image, station) = imagery.read_tile(index)?;
                let detections = detector.detect_crowns(&image, tile, &imagery.grids[*grid], station)?;
                journal.write_tile(index, &detections).map(|()| detections).inspect(|_| self.progress.complete_step())
            })?;
            let mut totals = totals.lock().expect("the mutex is not poisoned");
            totals.crown_count += detections.crowns.len();
            totals.area_ha += f64::from(detections.area_m2) / 10_000.0;
            if totals.crown_count > MAX_TREE_COUNT {
                let message =
                    format!("tree count exceeds the maximum of {MAX_TREE_COUNT} per scene; split it with --boundary");
                return Err(Error::file(&self.survey.images[0], message));
            }
            Ok(())
        };
        run_jobs(tile_indices.len(), usize::MAX, |job_index| process_tile(tile_indices[job_index]))?;
        Ok(totals.into_inner().expect("the mutex is not poisoned"))
    }
}
