//! Runs `crownscape` in a temporary directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_file(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.get_path(name), bytes).unwrap();
    }

    pub fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap()
    }

    /// Parses the CSV file `name` into rows keyed by column name.
    pub fn read_rows(&self, name: &str) -> Vec<BTreeMap<String, String>> {
        csv::Reader::from_path(self.get_path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    /// Executes the SQL `statements` on the GeoPackage of `scene`, to simulate an edit in a GIS.
    pub fn execute_sql(&self, scene: &str, statements: &str) {
        let package = geopackage::GeoPackage::open(self.get_path(scene).join("trees.gpkg")).unwrap();
        package.connection().execute_batch(statements).unwrap();
    }

    /// Returns the first value of `query` on the GeoPackage of `scene`.
    pub fn query_text(&self, scene: &str, query: &str) -> String {
        let package = geopackage::GeoPackage::open_read_only(self.get_path(scene).join("trees.gpkg")).unwrap();
        package.connection().query_row(&format!("SELECT CAST(({query}) AS TEXT)"), [], |row| row.get(0)).unwrap()
    }

    /// Copies the repository file or directory `source` to `name`.
    pub fn copy_from_repository(&self, source: &str, name: &str) {
        let source_path = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        if source_path.is_file() {
            return self.write_file(name, fs::read(source_path).unwrap());
        }
        fs::create_dir_all(self.get_path(name)).unwrap();
        for entry in fs::read_dir(source_path).unwrap() {
            let entry = entry.unwrap().file_name().into_string().unwrap();
            self.copy_from_repository(&format!("{source}/{entry}"), &format!("{name}/{entry}"));
        }
    }

    /// `command_line` is split into arguments at spaces.
    pub fn create_command(&self, command_line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_crownscape"));
        command.args(command_line.split(' ')).current_dir(self.0.path()).env("CROWNSCAPE_ENGINE", "builtin");
        command
    }

    /// Runs `command_line` with `--json`, asserts that it succeeds, and returns the parsed stdout.
    pub fn run_json(&self, command_line: &str) -> Value {
        let output = self.create_command(command_line).arg("--json").output().unwrap();
        assert!(output.status.success(), "{command_line}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Asserts that `command_line` exits with status 1, prints `expected_message` to stderr, and changes no file.
    pub fn assert_fails(&self, command_line: &str, expected_message: &str) {
        let (mut before, output) = (self.read_files(""), self.create_command(command_line).output().unwrap());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(expected_message), "{command_line}: {message}");
        // A failed run still removes the staging directories of a killed run.
        let after = self.read_files("");
        before.retain(|path, _| after.contains_key(path) || !path.to_string_lossy().starts_with(".crownscape-"));
        assert!(before == after, "{command_line} failed but changed files");
    }

    /// The contents of every file under `directory`, recursively, by relative path.
    pub fn read_files(&self, directory: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let (root, mut files) = (self.get_path(directory), BTreeMap::new());
        let mut pending_directories = vec![root.clone()];
        while let Some(directory) = pending_directories.pop() {
            for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
                files.insert(path.strip_prefix(&root).unwrap().to_owned(), fs::read(&path).unwrap_or_default());
                pending_directories.extend(path.is_dir().then_some(path));
            }
        }
        files
    }
}

/// A GeoTIFF of 25.6 by 25.6 m in EPSG:32633, whose south-west corner is at 500000, 6000000.
pub const SMALL_IMAGE: &str = "tests/fixtures/0.1.0/inputs/plot.tif";

/// Resolves `path` under `../shared`. A test that calls this is `#[ignore]`d, as a clone lacks that directory.
pub fn get_shared_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path)
}
