//! A tileset's output directory, with a manifest of generated files so that the next export removes no user files.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use crate::common::error::{Error, InFile, Result};
use crate::common::output::Output;

/// Name of the directory next to `tileset.json`.
pub(super) const TILE_DIRECTORY: &str = "tiles";
const MANIFEST_FILE: &str = "crownscape-files.txt";

pub(super) struct TilesetOutput {
    output: Output,
}

impl TilesetOutput {
    /// Reserves `tileset.json` and the tile directory for output.
    pub fn claim_output(path: &Path, overwrite: bool) -> Result<Self> {
        let output = Output::claim_file(path, overwrite)?;
        let directory = output.destination().with_file_name(TILE_DIRECTORY);
        let (existing, manifest) = (list_file_names(&directory), fs::read_to_string(directory.join(MANIFEST_FILE)));
        if manifest.is_err() && !existing.is_empty() {
            let message =
                format!("already exists and has no {MANIFEST_FILE}, so it will not be replaced; choose another name");
            return Err(Error::file(&directory, message));
        }
        let manifest = manifest.unwrap_or_default();
        let obsolete =
            manifest.lines().filter(|name| existing.contains(*name)).map(|name| Path::new(TILE_DIRECTORY).join(name));
        let files = Self { output: output.with_obsolete_files(obsolete) };
        fs::create_dir(files.get_tile_path("")).in_file(&directory).map(|()| files)
    }

    /// The staging path of the file `name` in the tile directory.
    pub fn get_tile_path(&self, name: &str) -> PathBuf {
        self.output.path().with_file_name(TILE_DIRECTORY).join(name)
    }

    /// Writes `bytes` to a file shared by tiles. The file name contains a content hash, to invalidate browser caches.
    pub fn write_shared_file(&self, prefix: &str, bytes: &[u8], extension: &str) -> Result<String> {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        let name = format!("{prefix}-{:016x}.{extension}", hasher.finish());
        fs::write(self.get_tile_path(&name), bytes).in_file(&self.get_tile_path(&name))?;
        Ok(name)
    }

    /// Writes the manifest, then moves the directory and finally `tileset.json` to their destinations.
    pub fn publish_tileset(self, tileset: &str) -> Result<()> {
        let manifest: String = list_file_names(&self.get_tile_path("")).into_iter().map(|name| name + "\n").collect();
        fs::write(self.get_tile_path(MANIFEST_FILE), manifest).in_file(&self.get_tile_path(MANIFEST_FILE))?;
        self.output.write_contents(tileset)?;
        self.output.publish().map(drop)
    }
}

fn list_file_names(directory: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.path().is_file()).filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
