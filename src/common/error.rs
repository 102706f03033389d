//! The crate's error type, with user-facing messages.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::common::output::{NEW_DIRECTORY, is_hidden_entry};

/// An error that the user can resolve. Any other failure is a bug.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written, or has invalid contents.
    #[error("{}: {problem}", path.display())]
    File {
        /// The path of the file.
        path: PathBuf,
        /// The error description and, if known, the remedy.
        problem: String,
    },
    /// A named value is out of range.
    #[error("{name} is {value}, but must be {expected}")]
    Parameter {
        /// The name as the user wrote it.
        name: String,
        /// The value given.
        value: String,
        /// A description of the valid values.
        expected: String,
    },
    /// A system resource is unavailable, such as a display or an inference library.
    #[error("{0}")]
    System(String),
}

/// The result type of this crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Creates an [`Error::File`] for `path`.
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: remove_staging_components(path), problem: sanitise_message(&problem.to_string()) }
    }

    /// Creates an [`Error::Parameter`] for the parameter `name`.
    pub fn parameter(name: impl Display, value: impl Display, expected: impl Display) -> Self {
        Self::Parameter {
            name: name.to_string(),
            value: sanitise_message(&value.to_string()),
            expected: expected.to_string(),
        }
    }
}

/// Maps a path in a staging directory to its final output path, for use in messages.
fn remove_staging_components(path: &Path) -> PathBuf {
    let components: Vec<_> = path.iter().collect();
    match components.windows(2).position(|pair| is_hidden_entry(pair[0]) && pair[1] == NEW_DIRECTORY) {
        Some(index) => components[..index].iter().chain(&components[index + 2..]).collect(),
        None => path.to_owned(),
    }
}

/// Replaces control characters and truncates long lines, because messages quote file contents.
fn sanitise_message(text: &str) -> String {
    const MAX_CHARS_PER_END: usize = 300;
    let sanitise_line = |line: &str| -> String {
        let mut characters: Vec<_> =
            line.chars().map(|character| if character.is_control() { ' ' } else { character }).collect();
        if characters.len() > 2 * MAX_CHARS_PER_END {
            characters.splice(MAX_CHARS_PER_END..characters.len() - MAX_CHARS_PER_END, ['…']);
        }
        characters.into_iter().collect()
    };
    text.lines().map(sanitise_line).collect::<Vec<_>>().join("\n")
}

/// Returns an error if `value` is outside `low..=high` or is NaN.
pub fn check_range<T: PartialOrd + Display>(name: impl Display, value: T, low: T, high: T) -> Result<()> {
    if value >= low && value <= high {
        return Ok(());
    }
    Err(Error::parameter(name, value, format!("from {low} to {high}")))
}

/// Attaches a file path to another library's error.
pub trait InFile<T> {
    /// Converts the error to an [`Error::File`] for `path`.
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for std::result::Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|problem| Error::file(path, problem))
    }
}
