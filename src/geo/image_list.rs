//! Expands the input paths to image files: files, directories and GDAL VRT mosaics.

use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{DEFAULT_MAP_FROM_PIXEL, ImageFile, get_extension};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_DATA_MB, parse_xml, read_text};

const IMAGE_EXTENSIONS: [&str; 5] = ["tif", "tiff", "jpg", "jpeg", "png"];
const MAX_IMAGE_COUNT: usize = 20_000;

/// Either the tiles of an orthomosaic or the photos of a flight.
pub struct ImageList {
    /// Sorted by path, so that the result is independent of argument order.
    pub files: Vec<ImageFile>,
    /// The error for each drone photo that was skipped.
    pub skipped: Vec<Error>,
}

impl ImageList {
    /// Reads the header of every image file in `input_paths`.
    pub fn read_headers(input_paths: &[PathBuf], gsd_m: Option<f64>) -> Result<Self> {
        let mut paths =
            input_paths.iter().map(|input_path| expand_path(input_path)).collect::<Result<Vec<_>>>()?.concat();
        paths.sort();
        paths.dedup();
        if !(1..=MAX_IMAGE_COUNT).contains(&paths.len()) {
            return Err(Error::parameter("the number of images", paths.len(), format!("from 1 to {MAX_IMAGE_COUNT}")));
        }
        let read_header = |path: &PathBuf| match ImageFile::read_header(path, gsd_m)? {
            file if paths.len() > 1 && file.georeference.map_from_pixel == DEFAULT_MAP_FROM_PIXEL => {
                Err(Error::file(path, "has no georeference, so it cannot be laid beside the others; pass it alone"))
            }
            file => Ok(file),
        };
        let (mut files, mut skipped) = (Vec::new(), Vec::new());
        for file in paths.par_iter().map(read_header).collect::<Vec<_>>() {
            file.map_or_else(|error| skipped.push(error), |file| files.push(file));
        }
        // Skip unusable photos of a flight, such as oblique or thermal ones: overlapping photos cover their area.
        let is_flight = files.iter().any(|file| file.station.is_some());
        match files.iter().find(|file| is_flight && file.station.is_none()) {
            Some(file) => Err(Error::file(&file.path, "is an orthophoto among a drone's photos; give only one kind")),
            None if !is_flight && !skipped.is_empty() => Err(skipped.swap_remove(0)),
            None => Ok(Self { files, skipped }),
        }
    }
}

fn expand_path(input_path: &Path) -> Result<Vec<PathBuf>> {
    input_path.metadata().in_file(input_path)?;
    let paths: Vec<_> = if input_path.is_dir() {
        let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'));
        let entries = fs::read_dir(input_path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = entries.in_file(input_path)?;
        paths.retain(|path| IMAGE_EXTENSIONS.contains(&&*get_extension(path)) && !is_hidden(path));
        paths
    } else if get_extension(input_path) == "vrt" {
        let text = read_text(input_path, MAX_DATA_MB)?;
        let mosaic = parse_xml(&text).in_file(input_path)?;
        let resolve_source_path = |node: roxmltree::Node| match node.attribute("relativeToVRT") {
            Some("1") => Some(input_path.with_file_name(node.text()?)),
            _ => node.text().map(PathBuf::from),
        };
        mosaic
            .descendants()
            .filter(|node| node.has_tag_name("SourceFilename"))
            .filter_map(resolve_source_path)
            .collect()
    } else {
        vec![input_path.to_owned()]
    };
    if paths.is_empty() { Err(Error::file(input_path, "holds no GeoTIFF, JPEG or PNG image")) } else { Ok(paths) }
}
