//! Errors, with conversion hints, for rasters of an unsupported format or size.

use std::path::Path;

use bevy::math::UVec2;

use crate::common::error::{Error, Result};

pub(super) const MAX_SIDE_PX: u32 = 1_000_000;
const SIGNATURES: [(&[u8], &str); 9] = [
    (b"\0\0\0\x0cjP  ", "JPEG 2000"),
    (b"\xff\x4f\xff\x51", "JPEG 2000"),
    (b"e\x02", "ECW"),
    (b"e\x03", "ECW"),
    (b"msid", "MrSID"),
    (b"EHFA_HEADER_TAG", "ERDAS Imagine"),
    (b"SQLite format 3", "GeoPackage or MBTiles"),
    (b"RIFF", "WebP"),
    (b"ncols", "ESRI ASCII grid"),
];

/// Creates the error for a raster that starts with `signature` and is not in `expected_formats`.
pub(super) fn create_unsupported_format_error(path: &Path, signature: &[u8], expected_formats: &str) -> Error {
    let detected_format = SIGNATURES.iter().find(|(magic_bytes, _)| signature.starts_with(magic_bytes));
    let cause = detected_format.map_or_else(|| "is".to_owned(), |(_, name)| format!("is in the {name} format, and"));
    Error::file(path, format!("{cause} not {expected_formats}; {}", format_conversion_hint("-of COG")))
}

pub(super) fn check_dimensions(path: &Path, UVec2 { x, y }: UVec2) -> Result<()> {
    match x.min(y) == 0 || x.max(y) > MAX_SIDE_PX {
        true => Err(Error::file(path, format!("is {x} by {y} pixels; each side must be from 1 to {MAX_SIDE_PX}"))),
        false => Ok(()),
    }
}

/// Formats the hint to convert a raster with `gdal_translate` and `options`.
pub(super) fn format_conversion_hint(options: &str) -> String {
    format!("convert it, as with `gdal_translate {options} IN OUT.tif`")
}
