//! The hidden staging directory of an output. Its lock prevents two processes from writing the same output.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use same_file::Handle;

use super::transaction;

/// The name prefix of every hidden entry that the writer creates.
pub(crate) const HIDDEN_PREFIX: &str = ".crownscape-";
/// The subdirectory that contains the output until it is published.
pub(crate) const NEW_DIRECTORY: &str = "new";
const LOCK_FILE: &str = "lock";
/// Another process may hold the lock briefly, to remove a stale directory.
const LOCK_ATTEMPT_COUNT: usize = 10;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(20);

/// A locked staging directory, which is removed on drop. The operating system releases the lock of a killed process.
pub(super) struct StagingDirectory {
    path: PathBuf,
    _lock: Handle,
}

impl StagingDirectory {
    /// Returns the staging path for the output `name` in `parent`.
    pub fn get_sibling_path(parent: &Path, name: &OsStr) -> PathBuf {
        parent.join(format!("{HIDDEN_PREFIX}{:08x}", crc32fast::hash(name.as_encoded_bytes())))
    }

    /// Returns the staging path inside the existing `directory`, which is therefore on the same file system.
    pub fn get_inner_path(directory: &Path) -> PathBuf {
        directory.join(format!("{HIDDEN_PREFIX}staging"))
    }

    /// Locks `path`, then recovers and clears any state from a killed process. Returns `WouldBlock` if it is locked.
    pub fn acquire_lock(path: &Path) -> io::Result<Self> {
        for _ in 1..LOCK_ATTEMPT_COUNT {
            match Self::try_acquire_lock(path) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotFound) => {
                    std::thread::sleep(LOCK_RETRY_DELAY);
                }
                result => return result,
            }
        }
        Self::try_acquire_lock(path)
    }

    fn try_acquire_lock(path: &Path) -> io::Result<Self> {
        match fs::create_dir(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists || path.is_symlink() => return Err(error),
            _ => {}
        }
        let lock_path = path.join(LOCK_FILE);
        let file = match File::create_new(&lock_path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && !lock_path.is_symlink() => {
                File::options().read(true).write(true).open(&lock_path)?
            }
            result => result?,
        };
        // Any other error means that the file system does not support locks, and writing must still succeed.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(ErrorKind::WouldBlock.into());
        }
        // The previous holder may have deleted the file between `open` and `try_lock`.
        let lock = Handle::from_file(file)?;
        if lock != Handle::from_path(&lock_path)? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut lock_file = lock.as_file().try_clone()?;
        let staging = Self { path: path.to_owned(), _lock: lock };
        transaction::recover_transaction(path)?;
        staging.remove_contents()?;
        lock_file.set_len(0)?;
        lock_file.write_all(gethostname::gethostname().as_encoded_bytes())?;
        fs::create_dir(path.join(NEW_DIRECTORY))?;
        Ok(staging)
    }

    /// Removes the stale staging directories of killed processes from `parent`.
    ///
    /// Directories of other hosts are skipped, since a cluster's file system may not share locks between hosts.
    pub fn remove_stale_directories(parent: &Path) {
        let hostname = gethostname::gethostname();
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let is_local =
                || fs::read(entry.path().join(LOCK_FILE)).is_ok_and(|host| host == hostname.as_encoded_bytes());
            if is_hidden_entry(&entry.file_name()) && is_local() {
                drop(Self::try_acquire_lock(&entry.path()));
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn remove_contents(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            match entry? {
                entry if entry.file_name() == LOCK_FILE => {}
                entry if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path())?,
                entry => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        // If recovery fails, the old files remain in the staging directory, and the next process retries.
        let _ = transaction::recover_transaction(&self.path)
            .and_then(|()| self.remove_contents())
            .and_then(|()| fs::remove_file(self.path.join(LOCK_FILE)))
            .and_then(|()| fs::remove_dir(&self.path));
    }
}

/// Whether `name` starts with `HIDDEN_PREFIX`.
pub(crate) fn is_hidden_entry(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(HIDDEN_PREFIX.as_bytes())
}
