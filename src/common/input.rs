//! Reads input files that may be corrupt or oversized. `docs/limits.md` lists the limits.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use serde::de::DeserializeOwned;

use crate::common::error::{Error, InFile, Result};

/// The size limit for settings and other hand-edited files.
pub const MAX_SETTINGS_MB: u64 = 1;
/// The size limit for tables, labels and other data files that are loaded fully into memory.
pub const MAX_DATA_MB: u64 = 500;
/// The size limit for the modules' model files.
pub const MAX_MODEL_MB: u64 = 200;
const MAX_XML_DEPTH: usize = 64;

thread_local!(static IS_CATCHING_PANIC: Cell<bool> = const { Cell::new(false) });

/// Creates the error for a corrupt or truncated file.
pub fn corrupt_file_error(path: &Path, problem: impl Display) -> Error {
    Error::file(path, format!("is damaged or cut short ({problem}); copy or export it again"))
}

/// Returns an error if `byte_count` exceeds `max_mb` megabytes.
pub fn check_size(path: &Path, byte_count: u64, max_mb: u64) -> Result<()> {
    match byte_count > max_mb << 20 {
        true => Err(Error::file(
            path,
            format!("is over {max_mb} MB, the limit for such a file; check that it is the right one"),
        )),
        false => Ok(()),
    }
}

/// Records `path` as an input of the running command, so that no output replaces it.
pub fn register_input(path: &Path) {
    crate::common::output::CommandLog::record_input(path);
}

/// Reads a whole file of at most `max_mb` megabytes.
pub fn read_bytes(path: &Path, max_mb: u64) -> Result<Vec<u8>> {
    register_input(path);
    let file = File::open(path).in_file(path)?;
    let file_size = file.metadata().in_file(path)?.len();
    check_size(path, file_size, max_mb)?;
    // The metadata of a pipe reports length 0, so the read is bounded too.
    let mut bytes = Vec::with_capacity(file_size as usize);
    file.take((max_mb << 20) + 1).read_to_end(&mut bytes).in_file(path)?;
    check_size(path, bytes.len() as u64, max_mb).map(|()| bytes)
}

/// Reads a text file of at most `max_mb` megabytes, as UTF-8 unless it has another byte order mark.
pub fn read_text(path: &Path, max_mb: u64) -> Result<String> {
    let bytes = read_bytes(path, max_mb)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().matches('\n').count() + 1;
            let problem =
                format!("line {line} is not valid {}; save the file with the UTF-8 encoding", encoding.name());
            Err(Error::file(path, problem))
        }
    }
}

/// Deserialises a TOML settings file.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    toml::from_str(&read_text(path, MAX_SETTINGS_MB)?).in_file(path)
}

/// Deserialises a JSON data file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, MAX_DATA_MB)?).in_file(path)
}

/// Parses XML, and rejects nesting deeper than `MAX_XML_DEPTH`.
pub fn parse_xml(text: &str) -> std::result::Result<roxmltree::Document<'_>, String> {
    let document = roxmltree::Document::parse(text).map_err(|error| format!("is not valid XML ({error})"))?;
    if document.descendants().any(|node| node.is_element() && node.ancestors().nth(MAX_XML_DEPTH + 1).is_some()) {
        return Err(format!("has elements nested over {MAX_XML_DEPTH} deep, which is the limit"));
    }
    Ok(document)
}

/// Runs a third-party parser in `read`, and converts its panic to a corrupt-file error for `path`.
pub fn catch_parser_panic<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    static INSTALL_PANIC_HOOK: Once = Once::new();
    INSTALL_PANIC_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CATCHING_PANIC.get() {
                previous_hook(panic);
            }
        }));
    });
    let was_catching = IS_CATCHING_PANIC.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    IS_CATCHING_PANIC.set(was_catching);
    result.unwrap_or_else(|_| Err(corrupt_file_error(path, "inconsistent file structure")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_xml_enforces_max_depth() {
        let build_nested_xml = |depth| "<a>".repeat(depth) + "text" + &"</a>".repeat(depth);
        assert!(
            parse_xml(&build_nested_xml(MAX_XML_DEPTH)).is_ok()
                && parse_xml(&build_nested_xml(MAX_XML_DEPTH + 1)).is_err()
        );
    }
}
