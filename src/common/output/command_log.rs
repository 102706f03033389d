//! The input paths and backup directories of the running command.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// `None` when the crate is used as a library, where reads and writes do not belong to one command.
static LOG: Mutex<Option<CommandLog>> = Mutex::new(None);

/// The log of one command. It is global because readers and writers are called from every layer and thread.
#[derive(Default)]
pub struct CommandLog {
    input_paths: HashSet<PathBuf>,
    previous_versions: Vec<PathBuf>,
}

fn lock_log() -> MutexGuard<'static, Option<CommandLog>> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CommandLog {
    /// Starts recording.
    pub fn start_recording() {
        *lock_log() = Some(Self::default());
    }

    /// Stops recording, and returns the backup directories of previous versions.
    pub fn finish_recording() -> Vec<PathBuf> {
        lock_log().take().map(|log| log.previous_versions).unwrap_or_default()
    }

    /// Runs `work` with recording disabled, for example to read an old output that is not an input.
    pub(crate) fn suspend_recording<T>(work: impl FnOnce() -> T) -> T {
        let log = lock_log().take();
        let result = work();
        *lock_log() = log;
        result
    }

    pub(crate) fn record_input(path: &Path) {
        if let Some(log) = lock_log().as_mut() {
            log.input_paths.extend(fs::canonicalize(path));
        }
    }

    pub(super) fn is_input(path: &Path) -> bool {
        lock_log().as_ref().is_some_and(|log| fs::canonicalize(path).is_ok_and(|path| log.input_paths.contains(&path)))
    }

    pub(super) fn record_previous_version(directory: &Path) {
        if let Some(log) = lock_log().as_mut() {
            log.previous_versions.push(directory.to_owned());
        }
    }
}
