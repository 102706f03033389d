//! A survey's images and their tiling for detection.

use std::path::PathBuf;

use bevy::math::UVec2;
use image::RgbaImage;

use super::flight;
use super::tiles::{Tile, compute_tile_layout};
use crate::common::error::{Error, Result};
use crate::geo::{AerialImage, CameraStation, ImageFile, ImageList, PixelGrid, PlotBoundary};

/// The files of an orthomosaic are processed as one image, and the photos of a flight separately.
pub(super) struct Imagery {
    pub files: Vec<ImageFile>,
    pub mosaic: AerialImage,
    pub boundary: Option<PlotBoundary>,
    /// The pixel grid of the mosaic, or of each photo.
    pub grids: Vec<PixelGrid>,
    /// Each tile with the index of its grid. The list depends only on the input files, so it is identical in every
    /// shard.
    pub tiles: Vec<(usize, Tile)>,
    /// The number of tiles before filtering by the boundary.
    pub total_tile_count: usize,
    pub notes: Vec<String>,
}

impl Imagery {
    /// `model_gsd_m` is the ground sample distance that the networks expect.
    pub fn open(paths: &[PathBuf], gsd_m: Option<f64>, boundary: Option<&PathBuf>, model_gsd_m: f64) -> Result<Self> {
        let ImageList { mut files, skipped } = ImageList::read_headers(paths, gsd_m)?;
        let format_note =
            |first: &Error| format!("{} of the files could not be used, among them {first}.", skipped.len());
        let notes = skipped.first().map(format_note).into_iter().collect();
        if is_flight(&files) {
            files = flight::remove_redundant_photos(
                files.iter().map(|photo| photo.clone().reproject_georeference(&files[0])).collect::<Result<_>>()?,
            );
        }
        let mosaic = AerialImage::from_files(files.clone())?;
        let build_photo_grid =
            |photo: &ImageFile| Ok(AerialImage::from_files(vec![photo.clone()])?.create_grid(model_gsd_m));
        let grids = match is_flight(&files) {
            true => files.iter().map(build_photo_grid).collect::<Result<_>>()?,
            false => vec![mosaic.create_grid(model_gsd_m)],
        };
        // Photos from different altitudes share one layout, because a network is compiled for one input size.
        let layout = compute_tile_layout(grids.iter().fold(UVec2::ZERO, |size, grid| size.max(grid.size)));
        let mut tiles: Vec<_> =
            (0..grids.len()).flat_map(|grid| layout.iter().map(move |tile| (grid, *tile))).collect();
        let path = boundary;
        let boundary = path.map(|path| PlotBoundary::from_file(path, mosaic.georeference.crs.as_ref())).transpose()?;
        tiles.retain(|&(grid, Tile { window, .. })| {
            let grid = &grids[grid];
            if is_flight(&files) {
                window.corner.cmplt(grid.size).all()
            } else {
                mosaic.intersects_window(grid, window)
            }
        });
        tiles.iter_mut().enumerate().for_each(|(number, (_, tile))| tile.global_index = number);
        let total_tile_count = tiles.len();
        tiles.retain(|&(grid, Tile { window, .. })| {
            let grid = &grids[grid];
            // Perspective displaces a tree in a photo by up to a few dozen metres.
            let margin_px = if files[0].station.is_some() { f64::from(grid.size.max_element()) / 2.0 } else { 0.0 };
            boundary.as_ref().is_none_or(|boundary| boundary.intersects_window(window, grid.map_from_grid, margin_px))
        });
        if let Some(path) = path.filter(|_| tiles.is_empty()) {
            return Err(make_boundary_outside_error(path));
        }
        Ok(Self { files, mosaic, boundary, grids, tiles, total_tile_count, notes })
    }

    pub fn is_flight(&self) -> bool {
        is_flight(&self.files)
    }

    /// The image of tile `tile_index`, and its camera position if known.
    pub fn read_tile(&self, tile_index: usize) -> Result<(RgbaImage, Option<CameraStation>)> {
        let (grid, Tile { window, .. }) = self.tiles[tile_index];
        // The photo is reopened for each tile, so that memory use does not grow with the number of photos.
        let photo = self.is_flight().then(|| AerialImage::from_files(vec![self.files[grid].clone()])).transpose()?;
        Ok((photo.as_ref().unwrap_or(&self.mosaic).read_window(&self.grids[grid], window)?, self.files[grid].station))
    }
}

fn is_flight(files: &[ImageFile]) -> bool {
    files.len() > 1 && files[0].station.is_some()
}

pub(super) fn make_boundary_outside_error(boundary: &std::path::Path) -> Error {
    Error::file(boundary, "lies outside the image; check its coordinate system")
}
