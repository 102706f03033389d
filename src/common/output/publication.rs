//! Atomically moves staged outputs to their destinations.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::checksums::{CHECKSUM_FILE, Checksum, Checksums};
use super::replacement::{Replacement, list_files, sync_files};
use super::transaction::Transaction;
use super::{CommandLog, NEW_DIRECTORY, Output, OutputTarget, check_overwrite};
use crate::common::error::{Error, InFile, Result};

impl Output {
    /// Moves the output to its destination. Returns the backup directory of the previous version, if one was created.
    pub fn publish(self) -> Result<Option<PathBuf>> {
        publish_outputs(&[self], None)
    }

    /// Publishes `outputs` atomically: if one fails, no destination is modified.
    pub fn publish_all(outputs: impl IntoIterator<Item = Self>) -> Result<()> {
        publish_outputs(&outputs.into_iter().collect::<Vec<_>>(), None).map(drop)
    }

    /// Publishes the output atomically with the external change made by `commit`. If either fails, neither is applied.
    pub fn publish_with_commit<'a>(self, commit: impl FnOnce() -> Result<()> + 'a) -> Result<Option<PathBuf>> {
        publish_outputs(&[self], Some(Box::new(commit)))
    }

    fn get_root(&self) -> &Path {
        match self.target {
            OutputTarget::ExistingDirectory(_) => &self.destination,
            _ => self.destination.parent().unwrap_or(&self.destination),
        }
    }

    /// Finalises the staged files, and validates the replacement before any file is renamed.
    fn plan_transaction(&self) -> Result<Transaction> {
        let (root, staged_directory) = (self.get_root(), self.staging.path().join(NEW_DIRECTORY));
        let name = Path::new(self.destination.file_name().unwrap_or_default());
        let checksums = self.write_checksums().in_file(&self.destination)?;
        let staged = list_files(&staged_directory).in_file(&self.destination)?;
        sync_files(&staged_directory, &staged).in_file(&self.destination)?;
        let update = match &self.target {
            OutputTarget::ExistingDirectory(update) => Some(update),
            OutputTarget::NewDirectory
                if fs::read_dir(&self.destination).is_ok_and(|mut entries| entries.next().is_some()) =>
            {
                return Err(Error::file(&self.destination, "was created by something else during the run; run again"));
            }
            _ => None,
        };
        let generated =
            update.filter(|update| !update.is_incremental).into_iter().flat_map(|update| update.checksums.0.keys());
        let replacement = Replacement::new(root, &staged, generated.chain(&self.obsolete_files).cloned());
        for (relative_path, path) in replacement.replaced.iter().map(|path| (path, root.join(path))) {
            let is_rewritten_unchanged =
                || checksums.0.get(relative_path).is_some_and(|&new| Checksum::from_file(&path) == Some(new));
            if CommandLog::is_input(&path)
                && !update.is_some_and(|update| update.may_replace_inputs)
                && !is_rewritten_unchanged()
            {
                return Err(Error::file(
                    &path,
                    "is an input of this command, so it will not be replaced; choose another output",
                ));
            } else if update.is_none() && path.is_dir() {
                return Err(Error::file(
                    &path,
                    "is a directory, where the output has a file; move it or choose another name",
                ));
            }
            check_overwrite(&path, self.overwrite || update.is_some())?;
        }
        if matches!(self.target, OutputTarget::FileInPlace) {
            let problem = "is written with other files beside it, so its directory must be writable";
            return if staged.len() == 1 {
                Ok(Transaction::default())
            } else {
                Err(Error::file(&self.destination, problem))
            };
        }
        let keeps_previous_version = update.is_some_and(|update| {
            update.keeps_previous_version
                || self.has_checksums && replacement.contains_user_edits(&update.checksums, &checksums)
        });
        replacement.copy_permissions(&staged_directory);
        Ok(replacement.into_transaction(update.map_or(name, |update| Path::new(update.marker)), keeps_previous_version))
    }

    /// Writes `CHECKSUM_FILE` into a staged directory. Returns empty checksums for a file output.
    fn write_checksums(&self) -> io::Result<Checksums> {
        let mut checksums = match &self.target {
            _ if !self.has_checksums => return Ok(Checksums::default()),
            OutputTarget::File | OutputTarget::FileInPlace => return Ok(Checksums::default()),
            OutputTarget::ExistingDirectory(update) if update.is_incremental => Checksums(update.checksums.0.clone()),
            _ => Checksums::default(),
        };
        let directory = self.path();
        let files = list_files(&directory)?.into_par_iter().filter(|path| path != Path::new(CHECKSUM_FILE));
        checksums
            .0
            .par_extend(files.filter_map(|path| Some((path.clone(), Checksum::from_file(&directory.join(path))?))));
        if let OutputTarget::ExistingDirectory(update) = &self.target {
            // A copy of a user-created file, such as a species file, must not be recorded as generated.
            let obsolete_files: HashSet<_> = self.obsolete_files.iter().collect();
            let is_user_file_copy = |path: &PathBuf, checksum: &mut Checksum| {
                !update.checksums.0.contains_key(path)
                    && !obsolete_files.contains(path)
                    && Checksum::from_file(&self.destination.join(path)) == Some(*checksum)
            };
            checksums
                .0
                .extract_if(.., is_user_file_copy)
                .try_for_each(|(path, _)| fs::remove_file(directory.join(path)))?;
        }
        checksums.write_to_directory(&directory).map(|()| checksums)
    }

    fn apply_transaction(&self, transaction: &Transaction) -> Result<()> {
        if matches!(self.target, OutputTarget::FileInPlace) {
            return self.copy_in_place().in_file(&self.destination);
        }
        match transaction.apply_renames(self.staging.path()) {
            Ok(()) => Ok(()),
            // The destination file is itself a mount point, such as a container volume.
            Err((_, error))
                if matches!(self.target, OutputTarget::File)
                    && transaction.added.len() == 1
                    && matches!(error.kind(), ErrorKind::ResourceBusy | ErrorKind::CrossesDevices) =>
            {
                transaction
                    .revert_renames(self.staging.path())
                    .and_then(|()| self.copy_in_place())
                    .in_file(&self.destination)
            }
            Err((path, error)) => Err(Error::file(
                &path,
                format!("cannot be replaced ({error}), so nothing was changed; if a program has it open, close that"),
            )),
        }
    }

    /// Overwrites `destination` in place, and restores the old contents on failure.
    fn copy_in_place(&self) -> io::Result<()> {
        let copy_from = |source: &Path| {
            let mut file = File::options().write(true).truncate(self.destination.is_file()).open(&self.destination)?;
            io::copy(&mut File::open(source)?, &mut file)?;
            if self.destination.is_file() { file.sync_all() } else { file.flush() }
        };
        let backup_path = self.staging.path().join("backup");
        if !self.destination.is_file() {
            return copy_from(&self.path());
        }
        fs::copy(&self.destination, &backup_path)?;
        copy_from(&self.path()).inspect_err(|_| drop(copy_from(&backup_path)))
    }
}

fn publish_outputs(
    outputs: &[Output],
    commit: Option<Box<dyn FnOnce() -> Result<()> + '_>>,
) -> Result<Option<PathBuf>> {
    let requires_commit = commit.is_some();
    let plan_output = |output: &Output| Ok(Transaction { requires_commit, ..output.plan_transaction()? });
    let transactions = outputs.iter().map(plan_output).collect::<Result<Vec<_>>>()?;
    let iter_transactions = || outputs.iter().zip(&transactions);
    let result = iter_transactions()
        .try_for_each(|(output, transaction)| output.apply_transaction(transaction))
        .and_then(|()| commit.map_or(Ok(()), |commit| commit()))
        .and_then(|()| {
            let mut pending =
                iter_transactions().filter(|(output, _)| super::transaction::is_pending(output.staging.path()));
            pending.try_for_each(|(output, transaction)| {
                transaction.commit_renames(output.staging.path()).in_file(&output.destination)
            })
        });
    if let Err(error) = result {
        // A failed rollback is recovered when the output is next opened or claimed.
        iter_transactions().for_each(|(output, transaction)| drop(transaction.revert_renames(output.staging.path())));
        return Err(error);
    }
    let previous_version = iter_transactions()
        .find_map(|(output, transaction)| Some(output.get_root().join(transaction.previous_version.as_ref()?)));
    Ok(previous_version.inspect(|directory| CommandLog::record_previous_version(directory)))
}
