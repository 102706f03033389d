//! The checksums of a directory's generated files, which distinguish them from user-created or user-modified files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};

pub(super) const CHECKSUM_FILE: &str = ".crownscape-checksums";
const BUFFER_BYTES: usize = 1 << 16;

/// A file's CRC-32 and length.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Checksum(u32, u64);

impl Checksum {
    /// Returns `None` unless `path` is a readable regular file.
    pub fn from_file(path: &Path) -> Option<Self> {
        let length = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?.len();
        let (mut reader, mut hasher) =
            (BufReader::with_capacity(BUFFER_BYTES, File::open(path).ok()?), crc32fast::Hasher::new());
        loop {
            let bytes = reader.fill_buf().ok()?;
            if bytes.is_empty() {
                return Some(Self(hasher.finalize(), length));
            }
            hasher.update(bytes);
            let byte_count = bytes.len();
            reader.consume(byte_count);
        }
    }
}

/// Checksums by path, relative to the directory.
#[derive(Default)]
pub(super) struct Checksums(pub BTreeMap<PathBuf, Checksum>);

impl Checksums {
    /// Reads `CHECKSUM_FILE`. A file with a missing or invalid entry is treated as user-created.
    pub fn from_directory(directory: &Path) -> Self {
        let parse_line = |line: &str| {
            let mut parts = line.splitn(3, ' ');
            let checksum = Checksum(u32::from_str_radix(parts.next()?, 16).ok()?, parts.next()?.parse().ok()?);
            let path = PathBuf::from(parts.next()?);
            path.components().all(|component| matches!(component, Component::Normal(_))).then_some((path, checksum))
        };
        Self(
            fs::read_to_string(directory.join(CHECKSUM_FILE))
                .unwrap_or_default()
                .lines()
                .filter_map(parse_line)
                .collect(),
        )
    }

    pub fn write_to_directory(&self, directory: &Path) -> io::Result<()> {
        let format_line = |(path, Checksum(crc, length)): (&PathBuf, &Checksum)| {
            let components: Vec<_> = path.iter().map(|component| component.to_string_lossy()).collect();
            format!("{crc:08x} {length} {}\n", components.join("/"))
        };
        fs::write(directory.join(CHECKSUM_FILE), self.0.iter().map(format_line).collect::<String>())
    }
}
