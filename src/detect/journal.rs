//! On-disk journal of detections per tile. An interrupted run resumes from it, and a shard stores a subset of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::Survey;
use super::tile_detector::TileDetections;
use crate::common::error::{Error, InFile, Result};

/// The file that marks a directory as a shard of a scene.
pub const SHARD_FILE: &str = "shard.json";
pub(super) const TILES_DIRECTORY: &str = "tiles";
const FORMAT_VERSION: u32 = 1;

/// All inputs that determine the scene.
#[derive(Serialize, Deserialize, PartialEq)]
pub(super) struct RunFingerprint {
    format_version: u32,
    program: String,
    /// Path, size in bytes and modification time of each image, network and boundary file.
    files: Vec<(PathBuf, u64, u64)>,
    pub survey: Survey,
}

impl RunFingerprint {
    pub fn new<'a>(survey: &Survey, files: impl Iterator<Item = &'a Path>, networks: [&str; 2]) -> Result<Self> {
        let read_file_stamp = |path: &Path| {
            let metadata = path.metadata().in_file(path)?;
            let modified = metadata.modified().in_file(path)?.duration_since(UNIX_EPOCH).unwrap_or_default();
            Ok((std::path::absolute(path).in_file(path)?, metadata.len(), modified.as_micros() as u64))
        };
        Ok(Self {
            format_version: FORMAT_VERSION,
            program: format!("{} with {}", env!("CARGO_PKG_VERSION"), networks.join(" and ")),
            files: files.map(read_file_stamp).collect::<Result<_>>()?,
            survey: survey.to_absolute()?,
        })
    }

    pub fn read_from_directory(directory: &Path) -> Result<Self> {
        let path = directory.join(SHARD_FILE);
        serde_json::from_slice(&fs::read(&path).in_file(&path)?).in_file(&path)
    }

    /// Ignores `rasters`, `field`, `field_options` and `seed`, which are applied after detection.
    fn has_same_detection_inputs(mut self, other: &Self) -> bool {
        let Survey { rasters, field, field_options, seed, .. } = other.survey.clone();
        self.survey = Survey { rasters, field, field_options, seed, ..self.survey };
        self == *other
    }

    /// The tiles depend on the networks, and not on the program's version.
    fn get_network_names(&self) -> Option<&str> {
        self.program.split_once(" with ").map(|(_, names)| names)
    }

    /// Describes the first difference from `expected`, for an error message.
    fn describe_mismatch(&self, expected: &Self) -> Option<String> {
        if (self.format_version, self.get_network_names()) != (expected.format_version, expected.get_network_names()) {
            return Some(format!("was made by crownscape {}, and this is {}", self.program, expected.program));
        }
        if self.survey != expected.survey {
            return Some(format!("was made with other settings; compare the parts' {SHARD_FILE}"));
        }
        let mut files = self.files.iter().chain(&expected.files);
        let changed = files.find(|file| !self.files.contains(file) || !expected.files.contains(file));
        changed.map(|(path, ..)| format!("was made before {} changed", path.display()))
    }
}

/// One or more directories of tile files. New tiles are written to the first.
pub(super) struct Journal(Vec<PathBuf>);

impl Journal {
    /// Resumes the journal in `directory` if its fingerprint is compatible, and otherwise clears it.
    pub fn resume_or_create(directory: &Path, fingerprint: &RunFingerprint) -> Result<Self> {
        let tiles = directory.join(TILES_DIRECTORY);
        if tiles.exists()
            && !RunFingerprint::read_from_directory(directory)
                .is_ok_and(|old| old.has_same_detection_inputs(fingerprint))
        {
            fs::remove_dir_all(&tiles).in_file(&tiles)?;
        }
        fs::create_dir_all(&tiles).in_file(&tiles)?;
        write_json_atomically(&directory.join(SHARD_FILE), fingerprint).map(|()| Self(vec![directory.to_owned()]))
    }

    pub fn from_shards(shard_directories: &[PathBuf], fingerprint: &RunFingerprint) -> Result<Self> {
        for directory in shard_directories {
            crate::common::input::register_input(&directory.join(SHARD_FILE));
            RunFingerprint::read_from_directory(directory)?
                .describe_mismatch(fingerprint)
                .map_or(Ok(()), |problem| Err(Error::file(directory, problem)))?;
        }
        Ok(Self(shard_directories.to_vec()))
    }

    /// The path of a completed tile's file.
    pub fn find_tile_file(&self, tile_index: usize) -> Option<PathBuf> {
        self.0.iter().map(|directory| get_tile_path(directory, tile_index)).find(|path| path.is_file())
    }

    pub fn read_tile(&self, tile_index: usize) -> Result<TileDetections> {
        let make_missing_error =
            || Error::file(&self.0[0], format!("no part holds tile {tile_index}; give every shard"));
        let path = self.find_tile_file(tile_index).ok_or_else(make_missing_error)?;
        serde_json::from_slice(&fs::read(&path).in_file(&path)?).in_file(&path)
    }

    pub fn write_tile(&self, tile_index: usize, detections: &TileDetections) -> Result<()> {
        write_json_atomically(&get_tile_path(&self.0[0], tile_index), detections)
    }
}

fn get_tile_path(directory: &Path, tile_index: usize) -> PathBuf {
    directory.join(TILES_DIRECTORY).join(format!("{tile_index}.json"))
}

fn write_json_atomically(path: &Path, contents: &impl Serialize) -> Result<()> {
    let temporary_path = path.with_extension("partial");
    fs::write(&temporary_path, serde_json::to_vec(contents).in_file(path)?)
        .and_then(|()| fs::rename(temporary_path, path))
        .in_file(path)
}
