//! Determines which existing files an output replaces, and whether any of them contains user edits.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::checksums::{CHECKSUM_FILE, Checksum, Checksums};
use super::staging::is_hidden_entry;
use super::transaction::{Transaction, entry_exists};

/// The suffixes of SQLite's journal files, whose stale changes would be applied to a new database of the same name.
const DATABASE_LOG_SUFFIXES: [&str; 2] = ["-wal", "-journal"];
/// The suffixes of cache files that are valid for only one version of a file.
const CACHE_SUFFIXES: [&str; 2] = [".aux.xml", ".ovr"];
/// Spatial indices and projection files, by the extension of the file that they describe.
const CACHE_EXTENSIONS: [(&str, &[&str]); 3] =
    [("shp", &["qix", "sbn", "sbx", "qpj"]), ("las", &["lax"]), ("laz", &["lax"])];
const PREVIOUS_VERSION_PREFIX: &str = "previous-";

/// Lists the relative paths under `directory`, excluding the writer's hidden entries. Symbolic links are not followed.
pub(super) fn list_files(directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let (mut files, mut pending) = (BTreeSet::new(), vec![PathBuf::new()]);
    while let Some(subdirectory) = pending.pop() {
        for entry in fs::read_dir(directory.join(&subdirectory))? {
            let entry = entry?;
            let path = subdirectory.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                pending.extend((!is_hidden_entry(path.as_os_str())).then_some(path));
            } else {
                files.insert(path);
            }
        }
    }
    Ok(files)
}

/// Flushes the staged `files` to disk, which surfaces deferred errors from a full disk or a network file system.
pub(super) fn sync_files(directory: &Path, files: &BTreeSet<PathBuf>) -> io::Result<()> {
    files.par_iter().try_for_each(|path| File::options().write(true).open(directory.join(path))?.sync_all())
}

fn append_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether the SQLite database at `path` has changes that are not yet in its main file.
pub(super) fn has_database_log(path: &Path) -> bool {
    DATABASE_LOG_SUFFIXES.iter().any(|suffix| append_suffix(path, suffix).metadata().is_ok_and(|log| log.len() > 0))
}

fn list_sidecars(path: &Path) -> impl Iterator<Item = PathBuf> {
    let has_extension = |extension: &str| path.extension().is_some_and(|actual| actual.eq_ignore_ascii_case(extension));
    let indices =
        CACHE_EXTENSIONS.iter().filter(move |(extension, _)| has_extension(extension)).flat_map(|(_, caches)| *caches);
    let is_database = has_extension("gpkg");
    let database_suffixes = DATABASE_LOG_SUFFIXES.iter().chain(&["-shm"]).filter(move |_| is_database);
    let suffixed = database_suffixes.chain(&CACHE_SUFFIXES).map(|suffix| append_suffix(path, suffix));
    suffixed.chain(indices.map(|extension| path.with_extension(extension)))
}

/// The files that are renamed when an output is published in `root`.
pub(super) struct Replacement<'a> {
    root: &'a Path,
    staged: &'a BTreeSet<PathBuf>,
    /// The existing files that are overwritten or obsolete.
    pub replaced: BTreeSet<PathBuf>,
}

impl<'a> Replacement<'a> {
    pub fn new(root: &'a Path, staged: &'a BTreeSet<PathBuf>, obsolete: impl IntoIterator<Item = PathBuf>) -> Self {
        let candidates = staged.iter().cloned().chain(obsolete);
        Self { root, staged, replaced: candidates.filter(|path| entry_exists(&root.join(path))).collect() }
    }

    /// Whether a replaced file matches neither its `old` checksum nor its `new` checksum.
    pub fn contains_user_edits(&self, old: &Checksums, new: &Checksums) -> bool {
        self.replaced.par_iter().any(|path| {
            // A GIS writes statistics to `.aux.xml` whenever it opens the image.
            if path == Path::new(CHECKSUM_FILE) || path.as_os_str().as_encoded_bytes().ends_with(b".aux.xml") {
                return false;
            }
            let checksum = Checksum::from_file(&self.root.join(path));
            let is_known = checksum.is_some() && [old, new].iter().any(|list| list.0.get(path) == checksum.as_ref());
            !is_known || has_database_log(&self.root.join(path))
        })
    }

    /// Copies each replaced file's permissions to its staged file, so that access restrictions are preserved.
    pub fn copy_permissions(&self, staged_directory: &Path) {
        for path in self.staged.intersection(&self.replaced) {
            if let Some(metadata) = self.root.join(path).metadata().ok().filter(fs::Metadata::is_file) {
                // Some file systems do not support permissions.
                let _ = fs::set_permissions(staged_directory.join(path), metadata.permissions());
            }
        }
    }

    /// `main_file`, by which readers recognise the output, is removed first and added last.
    pub fn into_transaction(mut self, main_file: &Path, keeps_previous_version: bool) -> Transaction {
        let sidecars = self.replaced.union(self.staged).flat_map(|path| list_sidecars(path));
        let sidecars: Vec<_> = sidecars.filter(|path| entry_exists(&self.root.join(path))).collect();
        self.replaced.extend(sidecars);

        // A fully replaced subdirectory is moved with one rename, which is faster for a dataset of many files.
        let is_replaced_whole = |directory: &Path| {
            let path = self.root.join(directory);
            !path.is_symlink()
                && list_files(&path)
                    .is_ok_and(|files| files.iter().all(|file| self.replaced.contains(&directory.join(file))))
        };
        let mut removed = collapse_directories(&self.replaced, is_replaced_whole);
        let mut added = collapse_directories(self.staged, |directory| {
            !entry_exists(&self.root.join(directory)) || removed.iter().any(|path| path == directory)
        });
        removed.sort_by_key(|path| path != main_file);
        added.sort_by_key(|path| path == main_file);
        let mut candidate_names = (1..).map(|number| PathBuf::from(format!("{PREVIOUS_VERSION_PREFIX}{number}")));
        let previous_version =
            candidate_names.find(|name| !entry_exists(&self.root.join(name))).filter(|_| keeps_previous_version);
        Transaction { removed, added, previous_version, requires_commit: false }
    }
}

/// Returns `files`, with each top-level directory that satisfies `is_whole` listed instead of its contents.
fn collapse_directories(files: &BTreeSet<PathBuf>, is_whole: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let get_directory = |path: &Path| path.iter().next().filter(|_| path.iter().count() > 1).map(PathBuf::from);
    let mut directories: BTreeSet<_> = files.iter().filter_map(|path| get_directory(path)).collect();
    directories.retain(|directory| is_whole(directory));
    let remaining_files =
        files.iter().filter(|path| get_directory(path).is_none_or(|directory| !directories.contains(&directory)));
    remaining_files.chain(&directories).cloned().collect()
}
