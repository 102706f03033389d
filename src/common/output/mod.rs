//! The shared output writer. Outputs are written atomically, and never destroy an input or the user's edits.
//!
//! An [`Output`] is claimed before computation starts, written in a locked staging directory, and then published.
//! `docs/outputs.md` describes the guarantees.

mod checksums;
mod command_log;
mod publication;
mod replacement;
mod staging;
mod transaction;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use checksums::{CHECKSUM_FILE, Checksum, Checksums};
pub use command_log::CommandLog;
use staging::{HIDDEN_PREFIX, StagingDirectory};
pub(crate) use staging::{NEW_DIRECTORY, is_hidden_entry};

use crate::common::error::{Error, InFile, Result};

const MAX_SYMLINK_DEPTH: usize = 40;
const MAX_READ_ATTEMPTS: usize = 5;

/// A file or directory being written. Dropping it before [`Output::publish`] leaves the destination unmodified.
pub struct Output {
    destination: PathBuf,
    overwrite: bool,
    staging: StagingDirectory,
    target: OutputTarget,
    /// Files of the old output to delete, even if the new output has no file of the same name.
    obsolete_files: Vec<PathBuf>,
    /// Whether a directory output includes `CHECKSUM_FILE`, to detect user modifications.
    has_checksums: bool,
}

enum OutputTarget {
    /// A file, with any sidecar files.
    File,
    /// A file that can be written but not renamed: a device, a pipe, or a file in a read-only directory.
    FileInPlace,
    NewDirectory,
    ExistingDirectory(DirectoryUpdate),
}

struct DirectoryUpdate {
    marker: &'static str,
    /// The checksums of the old output's files at generation time.
    checksums: Checksums,
    /// Whether generated files that are not rewritten are preserved.
    is_incremental: bool,
    keeps_previous_version: bool,
    may_replace_inputs: bool,
}

impl Output {
    /// Claims `destination` for a file. Fails immediately if it is locked, or if it exists and `overwrite` is false.
    pub fn claim_file(destination: &Path, overwrite: bool) -> Result<Self> {
        let destination = resolve_path(destination).in_file(destination)?;
        if destination.is_dir() {
            return Err(Error::file(&destination, "is a directory; give a file name"));
        }
        let is_special = destination.metadata().is_ok_and(|metadata| !metadata.is_file());
        let (staging, target) = match (!is_special).then(|| create_sibling_staging_directory(&destination)) {
            Some(Ok(staging)) => (staging, OutputTarget::File),
            Some(Err(error)) if !is_read_only(&error) || !destination.exists() => {
                return Err(describe_staging_error(&destination, error));
            }
            _ => {
                let path = StagingDirectory::get_sibling_path(&std::env::temp_dir(), destination.as_os_str());
                let staging = StagingDirectory::acquire_lock(&path)
                    .map_err(|error| describe_staging_error(&destination, error))?;
                (staging, OutputTarget::FileInPlace)
            }
        };
        check_overwrite(&destination, overwrite)?;
        Ok(Self { destination, overwrite, staging, target, obsolete_files: Vec::new(), has_checksums: true })
    }

    /// Claims `destination` for a directory. An existing directory must be empty or contain the file `marker`.
    ///
    /// The old output's generated files are replaced, and user-created files are preserved. If a replaced file was
    /// modified by the user, the old output is backed up in a subdirectory `previous-N`.
    pub fn claim_directory(destination: &Path, overwrite: bool, marker: &'static str) -> Result<Self> {
        let destination = resolve_path(destination).in_file(destination)?;
        let (staging, target) = if destination.is_dir() {
            destination.parent().map(StagingDirectory::remove_stale_directories);
            let staging = StagingDirectory::acquire_lock(&StagingDirectory::get_inner_path(&destination));
            let staging = staging.map_err(|error| describe_staging_error(&destination, error))?;
            StagingDirectory::remove_stale_directories(&destination);
            let update = DirectoryUpdate {
                marker,
                checksums: Checksums::from_directory(&destination),
                is_incremental: false,
                keeps_previous_version: false,
                may_replace_inputs: false,
            };
            (staging, OutputTarget::ExistingDirectory(update))
        } else {
            (
                create_sibling_staging_directory(&destination)
                    .map_err(|error| describe_staging_error(&destination, error))?,
                OutputTarget::NewDirectory,
            )
        };
        let is_empty = fs::read_dir(&destination)
            .is_ok_and(|entries| entries.flatten().all(|entry| is_hidden_entry(&entry.file_name())));
        if !is_empty && destination.exists() && !destination.join(marker).is_file() {
            let problem =
                format!("already exists and has no {marker}, so it will not be replaced; choose another name");
            return Err(Error::file(&destination, problem));
        }
        check_overwrite(&destination, overwrite || is_empty)?;
        let output = Self { destination, overwrite, staging, target, obsolete_files: Vec::new(), has_checksums: true };
        fs::create_dir_all(output.path()).in_file(&output.destination)?;
        Ok(output)
    }

    fn configure_update(mut self, configure: impl FnOnce(&mut DirectoryUpdate)) -> Self {
        if let OutputTarget::ExistingDirectory(update) = &mut self.target {
            configure(update);
        }
        self
    }

    /// Updates a directory incrementally: generated files that are not rewritten are preserved.
    pub fn with_incremental_update(self) -> Self {
        self.configure_update(|update| update.is_incremental = true)
    }

    /// Backs up a directory's replaced files as a previous version, even if they are unmodified.
    pub fn with_previous_version(self) -> Self {
        self.configure_update(|update| update.keeps_previous_version = true)
    }

    /// Allows a directory output to replace the command's input files, because it is their updated version.
    pub fn with_inputs_replaced(self) -> Self {
        self.configure_update(|update| update.may_replace_inputs = true)
    }

    /// Declares that the new output includes the user's current changes to the directory's file `name`.
    pub fn with_migrated_changes(self, name: &str) -> Self {
        let checksum = Checksum::from_file(&self.destination.join(name));
        self.configure_update(|update| update.checksums.0.extend(checksum.map(|checksum| (name.into(), checksum))))
    }

    /// Identifies the old output's files by `is_generated(relative_path)`, if the checksums do not list the marker
    /// file.
    pub fn with_generated_names(mut self, is_generated: impl Fn(&Path) -> bool) -> Self {
        if let OutputTarget::ExistingDirectory(update) = &self.target
            && !update.checksums.0.contains_key(Path::new(update.marker))
        {
            let files = replacement::list_files(&self.destination).unwrap_or_default();
            self.obsolete_files.extend(files.into_iter().filter(|path| is_generated(path)));
        }
        self
    }

    /// Omits the checksum file, for a directory in which other programs read every file, such as video frames.
    ///
    /// Files with generated names are then replaced even if they were modified.
    pub fn without_checksums(self) -> Self {
        Self { has_checksums: false, ..self }
    }

    /// Marks `paths`, relative to a file output's directory, for deletion with the old output.
    pub fn with_obsolete_files(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        self.obsolete_files.extend(paths);
        self
    }

    /// Returns the final output path, with symbolic links resolved.
    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Returns the staging path to write to. Sidecar files, such as an OBJ's textures, are published with a file.
    pub fn path(&self) -> PathBuf {
        let staged_directory = self.staging.path().join(NEW_DIRECTORY);
        match self.target {
            OutputTarget::ExistingDirectory(_) => staged_directory,
            _ => staged_directory.join(self.destination.file_name().unwrap_or_default()),
        }
    }

    /// Writes `contents` as the complete file output.
    pub fn write_contents(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.path(), contents).in_file(&self.destination)
    }

    /// Returns the path for a directory output's partial results, which persist if the process is killed.
    ///
    /// It is on the output's file system: the sibling `name`, or inside a destination that is a mount point or has a
    /// read-only parent.
    pub fn get_resume_path(&self, name: impl AsRef<Path>) -> PathBuf {
        let sibling = self.destination.with_file_name(name.as_ref());
        if matches!(self.target, OutputTarget::NewDirectory) {
            return sibling;
        }
        // A test rename is the only reliable check that two paths are on the same mount.
        let probe = self.destination.with_file_name(format!("{HIDDEN_PREFIX}probe-{}", std::process::id()));
        let inner_probe = self.staging.path().join("probe");
        let is_sibling_usable = fs::create_dir(&inner_probe)
            .and_then(|()| fs::rename(&inner_probe, &probe))
            .and_then(|()| fs::remove_dir(&probe));
        if is_sibling_usable.is_ok() { sibling } else { self.destination.join(format!("{HIDDEN_PREFIX}resume")) }
    }
}

/// Whether the file `name` in the output `directory` matches its recorded checksum.
pub fn is_unmodified(directory: &Path, name: &str) -> bool {
    let (listed, path) = (Checksums::from_directory(directory).0.remove(Path::new(name)), directory.join(name));
    listed.is_some() && !replacement::has_database_log(&path) && listed == Checksum::from_file(&path)
}

/// Calls `read` on a consistent version of the output `directory`, after recovering any interrupted transaction.
pub fn read_consistently<T>(directory: &Path, read: impl Fn() -> Result<T>) -> Result<T> {
    let staging = StagingDirectory::get_inner_path(directory);
    let get_version = || fs::read(directory.join(CHECKSUM_FILE)).ok();
    for _ in 0..MAX_READ_ATTEMPTS {
        if transaction::is_pending(&staging) {
            match StagingDirectory::acquire_lock(&staging) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                result => drop(result.map_err(|error| {
                    Error::file(
                        directory,
                        format!("was being replaced when a run stopped, and cannot be restored ({error})"),
                    )
                })?),
            }
        }
        let (version, result) = (get_version(), read());
        if !transaction::is_pending(&staging) && version == get_version() {
            return result;
        }
    }
    Err(Error::file(directory, "is being replaced by another run; try again when that has finished"))
}

/// Whether a transaction that replaces `directory` is in progress or was interrupted.
pub fn is_being_replaced(directory: &Path) -> bool {
    transaction::is_pending(&StagingDirectory::get_inner_path(directory))
}

/// Returns the absolute `path` with symbolic links resolved, including a dangling final link.
fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_SYMLINK_DEPTH {
        if path.exists() {
            // A pipe behind /dev/stdout has no canonical path.
            return Ok(fs::canonicalize(&path).unwrap_or(path));
        }
        match fs::read_link(&path) {
            Ok(target) => path.set_file_name(target),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::other("has too many levels of symbolic links"))
}

fn create_sibling_staging_directory(destination: &Path) -> io::Result<StagingDirectory> {
    let (parent, name) = destination.parent().zip(destination.file_name()).ok_or(ErrorKind::InvalidFilename)?;
    fs::create_dir_all(parent)?;
    StagingDirectory::remove_stale_directories(parent);
    StagingDirectory::acquire_lock(&StagingDirectory::get_sibling_path(parent, name))
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

fn describe_staging_error(destination: &Path, error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => Error::file(
            destination,
            "is being written by another run, or is named for two outputs; wait for that run, or choose another name",
        ),
        _ => Error::file(destination, error),
    }
}

fn check_overwrite(path: &Path, overwrite: bool) -> Result<()> {
    if path.exists() && !overwrite {
        return Err(Error::file(path, "already exists; choose another name or, on the command line, pass --overwrite"));
    }
    Ok(())
}
