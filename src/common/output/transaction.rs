//! Atomically replaces several directory entries, with a journal for recovery after an interruption.
//!
//! Every old entry is moved out before any new one is moved in, so the directory never contains both versions.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::staging::NEW_DIRECTORY;

const JOURNAL_FILE: &str = "journal.json";
/// The subdirectory that contains the replaced entries. Renaming it is the commit point.
const OLD_DIRECTORY: &str = "old";
const DISCARDED_DIRECTORY: &str = "discarded";

/// Paths are relative to the staging directory's parent.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Transaction {
    #[serde(with = "os_strings")]
    pub removed: Vec<PathBuf>,
    #[serde(with = "os_strings")]
    pub added: Vec<PathBuf>,
    /// The backup directory for the removed entries; if `None`, they are deleted.
    pub previous_version: Option<PathBuf>,
    /// Whether [`Self::commit_renames`] must be called explicitly; if so, recovery always rolls back.
    pub requires_commit: bool,
}

/// File names need not be UTF-8.
mod os_strings {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<OsString>::deserialize(deserializer)?.into_iter().map(PathBuf::from).collect())
    }
}

/// Whether `path` exists, including as a dangling symbolic link.
pub(super) fn entry_exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn move_entry(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().filter(|parent| !parent.is_dir()).map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}

fn get_root(staging: &Path) -> &Path {
    staging.parent().expect("a staging directory has a parent")
}

impl Transaction {
    /// Renames the entries. On failure, returns the failing path; [`Self::revert_renames`] undoes the earlier renames.
    pub fn apply_renames(&self, staging: &Path) -> Result<(), (PathBuf, io::Error)> {
        let (root, old, new) = (get_root(staging), staging.join(OLD_DIRECTORY), staging.join(NEW_DIRECTORY));
        fs::create_dir(&old).and_then(|()| self.write_journal(staging)).map_err(|error| (root.to_owned(), error))?;
        for path in &self.removed {
            // A single file is replaced by one atomic rename, so its path always exists.
            let is_linked =
                self.added == std::slice::from_ref(path) && fs::hard_link(root.join(path), old.join(path)).is_ok();
            if !is_linked {
                move_entry(&root.join(path), &old.join(path)).map_err(|error| (root.join(path), error))?;
            }
        }
        for path in &self.added {
            move_entry(&new.join(path), &root.join(path)).map_err(|error| (root.join(path), error))?;
        }
        Ok(())
    }

    fn write_journal(&self, staging: &Path) -> io::Result<()> {
        let partial_path = staging.join(JOURNAL_FILE).with_extension("partial");
        let mut file = File::create(&partial_path)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(partial_path, staging.join(JOURNAL_FILE))
    }

    /// Makes an applied transaction permanent.
    pub fn commit_renames(&self, staging: &Path) -> io::Result<()> {
        let target = match &self.previous_version {
            Some(name) => get_root(staging).join(name),
            None => staging.join(DISCARDED_DIRECTORY),
        };
        fs::rename(staging.join(OLD_DIRECTORY), target)
    }

    /// Rolls back the renames that were applied but not committed.
    pub fn revert_renames(&self, staging: &Path) -> io::Result<()> {
        if is_pending(staging) {
            self.roll_back(staging)?;
            fs::remove_file(staging.join(JOURNAL_FILE))?;
        }
        Ok(())
    }

    /// Restores the old entries. Idempotent, so it can be retried after an interruption.
    fn roll_back(&self, staging: &Path) -> io::Result<()> {
        let (root, old, new) = (get_root(staging), staging.join(OLD_DIRECTORY), staging.join(NEW_DIRECTORY));
        for path in self.added.iter().rev() {
            if !entry_exists(&new.join(path)) && entry_exists(&root.join(path)) {
                move_entry(&root.join(path), &new.join(path))?;
            }
        }
        for path in self.removed.iter().rev() {
            if entry_exists(&old.join(path)) && !entry_exists(&root.join(path)) {
                move_entry(&old.join(path), &root.join(path))?;
            }
        }
        Ok(())
    }

    /// Whether every path stays within the directory. A journal from an untrusted archive could cause path traversal.
    fn is_confined(&self, staging: &Path) -> bool {
        let bases = [get_root(staging).to_owned(), staging.join(OLD_DIRECTORY), staging.join(NEW_DIRECTORY)];
        let mut paths = self.removed.iter().chain(&self.added).chain(&self.previous_version);
        bases[1..].iter().all(|base| !base.is_symlink())
            && paths.all(|path| {
                let mut parents = path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty());
                path.components().all(|component| matches!(component, Component::Normal(_)))
                    && parents.all(|parent| bases.iter().all(|base| !base.join(parent).is_symlink()))
            })
    }
}

/// Whether a transaction in `staging` is running or was interrupted.
pub(super) fn is_pending(staging: &Path) -> bool {
    staging.join(JOURNAL_FILE).exists() && staging.join(OLD_DIRECTORY).exists()
}

/// Commits the transaction in `staging` if all new entries were renamed, and otherwise rolls it back.
pub(super) fn recover_transaction(staging: &Path) -> io::Result<()> {
    let journal_path = staging.join(JOURNAL_FILE);
    if is_pending(staging) {
        let transaction: Transaction = serde_json::from_slice(&fs::read(&journal_path)?)?;
        if !transaction.is_confined(staging) {
            return Err(io::Error::other(format!("{} names a path outside its directory", journal_path.display())));
        }
        let is_applied = transaction.added.iter().all(|path| !entry_exists(&staging.join(NEW_DIRECTORY).join(path)));
        match is_applied && !transaction.requires_commit {
            true => transaction.commit_renames(staging)?,
            false => transaction.roll_back(staging)?,
        }
    }
    if journal_path.exists() { fs::remove_file(journal_path) } else { Ok(()) }
}
