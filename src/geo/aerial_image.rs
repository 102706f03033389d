//! A mosaic of one or more image files, read by window at any ground resolution.
//!
//! Tiles aligned to a common pixel lattice reproduce the pixels of their source image exactly.
//! Other files are warped onto the lattice; where they overlap, the one with the nearest centre is used.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bevy::math::{DAffine2, DVec2, UVec2};
use image::{RgbaImage, imageops};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::format::MAX_SIDE_PX;
use super::image_file::PixelReader;
use super::resample::resample_window;
use super::void::mask_blank_regions;
use super::{Crs, Georeference, ImageFile, Window, convert_affine_to_gdal, linearise_transform};
use crate::common::error::{Error, InFile, Result};

/// Resampling blurs, so it is skipped if the pixel size is within this fraction of the requested size.
const SCALE_TOLERANCE: f64 = 0.02;
/// A file whose corners are within this distance of the lattice is aligned to it.
const LATTICE_TOLERANCE_PX: f64 = 0.05;
/// The minimum width of a pure black or white region that counts as a collar rather than shadow or glare.
const MIN_COLLAR_WIDTH_M: f64 = 2.4;
const MAX_EXTENT_M: f64 = 100_000.0;
/// The capacity of the LRU cache of open files, as (file count, bytes).
const OPEN_FILE_LIMITS: (usize, u64) = (32, 256 << 20);

/// A pixel grid that covers the whole mosaic.
#[derive(Clone, Copy, Debug)]
pub struct PixelGrid {
    /// The width and height in pixels.
    pub size: UVec2,
    /// The ground size of one grid pixel.
    pub pixel_m: DVec2,
    /// The number of source pixels per grid pixel.
    pub source_step: DVec2,
    /// The transform from grid pixel corners to map coordinates.
    pub map_from_grid: DAffine2,
}

struct MosaicSource {
    file: ImageFile,
    /// The file's bounding window in mosaic pixels.
    window: Window,
    is_aligned: bool,
    /// The transform from the file's pixel corners to the mosaic's.
    mosaic_from_file: DAffine2,
}

/// The position of one file in a mosaic or a drone flight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImagePlacement {
    /// The file's name.
    pub name: String,
    /// The width and height in pixels.
    pub size: [u32; 2],
    /// The transform from the file's pixel corners to the mosaic's map coordinates, in GDAL's order. For a drone photo,
    /// the transform is exact at canopy height.
    pub geotransform: [f64; 6],
}

/// An aerial image with a known scale.
pub struct AerialImage {
    sources: Vec<MosaicSource>,
    open_files: Mutex<VecDeque<(usize, Arc<PixelReader>)>>,
    /// The width and height in pixels.
    pub size: UVec2,
    /// The mosaic's georeference.
    pub georeference: Georeference,
}

impl AerialImage {
    /// Opens the image at `path`. `gsd_m` sets or overrides the ground sample distance.
    pub fn open_file(path: &Path, gsd_m: Option<f64>) -> Result<Self> {
        Self::from_files(vec![ImageFile::read_header(path, gsd_m)?])
    }

    /// Mosaics the non-empty `files` on the lattice and CRS of the finest one. Drone photos are rotated north-up.
    pub fn from_files(files: Vec<ImageFile>) -> Result<Self> {
        let quantise_pixel_area =
            |file: &&ImageFile| (file.georeference.compute_pixel_size_m().element_product().ln() * 50.0).round() as i64;
        let finest = files.iter().min_by_key(quantise_pixel_area).expect("files is not empty");
        let mut georeference = finest.georeference.clone();
        if finest.station.is_some() && files.len() > 1 {
            let (pixel, corner) = (georeference.compute_pixel_size_m().x, georeference.map_from_pixel.translation);
            georeference.map_from_pixel =
                DAffine2::from_scale_angle_translation(DVec2::new(pixel, -pixel), 0.0, corner);
        }
        let project_corners = |file: &ImageFile| {
            let (file_georeference, pixel_from_map) = (&file.georeference, georeference.map_from_pixel.inverse());
            let convert = Crs::create_conversion(file_georeference.crs.as_ref(), georeference.crs.as_ref())
                .in_file(&file.path)?;
            let to_mosaic_pixel = |pixel| {
                pixel_from_map.transform_point2(convert(file_georeference.map_from_pixel.transform_point2(pixel)))
            };
            let corners = Window::from_size(file.size).list_corners().map(to_mosaic_pixel);
            let are_finite = corners.iter().all(|corner| corner.is_finite());
            are_finite
                .then_some(corners)
                .ok_or_else(|| Error::file(&file.path, "cannot be projected into the other images' coordinate system"))
        };
        let corners = files.iter().map(project_corners).collect::<Result<Vec<_>>>()?;
        let [low, high] = Window::compute_bounds(corners.iter().flatten().copied());
        let origin = (low + LATTICE_TOLERANCE_PX).floor();
        let size = (high - origin - LATTICE_TOLERANCE_PX).ceil();
        let side_m = (size * georeference.compute_pixel_size_m()).max_element();
        if size.max_element() > f64::from(MAX_SIDE_PX) || side_m > MAX_EXTENT_M {
            let limit = format!("the limit is {} km and {MAX_SIDE_PX} pixels", MAX_EXTENT_M / 1000.0);
            let message = format!("makes a survey {:.0} km wide; {limit}, so give one site at a time", side_m / 1000.0);
            return Err(Error::file(&finest.path, message));
        }
        georeference.map_from_pixel *= DAffine2::from_translation(origin);
        let (size, mosaic_window) = (size.as_uvec2(), Window::from_size(size.as_uvec2()));
        let create_source = |(file, corners): (ImageFile, [DVec2; 4])| {
            let corners = corners.map(|corner| corner - origin);
            let file_window = Window { corner: corners[0].round().as_uvec2(), size: file.size };
            let on_lattice =
                file_window.list_corners().iter().zip(corners).all(|(a, b)| a.abs_diff_eq(b, LATTICE_TOLERANCE_PX));
            let window =
                if on_lattice { file_window } else { mosaic_window.intersect_bounds(corners).unwrap_or(mosaic_window) };
            let [column_step, row_step] =
                [(1, file.size.x), (3, file.size.y)].map(|(end, count)| (corners[end] - corners[0]) / f64::from(count));
            MosaicSource {
                file,
                window,
                is_aligned: on_lattice,
                mosaic_from_file: DAffine2::from_cols(column_step, row_step, corners[0]),
            }
        };
        Ok(Self {
            sources: files.into_iter().zip(corners).map(create_source).collect(),
            open_files: Mutex::default(),
            size,
            georeference,
        })
    }

    /// Lists the placement of each file.
    pub fn list_placements(&self) -> Vec<ImagePlacement> {
        let to_placement = |source: &MosaicSource| ImagePlacement {
            name: source.file.get_file_name(),
            size: source.file.size.into(),
            geotransform: convert_affine_to_gdal(self.georeference.map_from_pixel * source.mosaic_from_file),
        };
        self.sources.iter().map(to_placement).collect()
    }

    /// Creates the grid that covers the image exactly, with the pixel size nearest to `gsd_m`.
    pub fn create_grid(&self, gsd_m: f64) -> PixelGrid {
        let scale = self.georeference.compute_pixel_size_m() / gsd_m;
        let size = match scale.abs_diff_eq(DVec2::ONE, SCALE_TOLERANCE) {
            true => self.size,
            false => (self.size.as_dvec2() * scale).round().as_uvec2().max(UVec2::ONE),
        };
        let source_step = self.size.as_dvec2() / size.as_dvec2();
        PixelGrid {
            size,
            pixel_m: self.georeference.compute_pixel_size_m() * source_step,
            source_step,
            map_from_grid: self.georeference.map_from_pixel * DAffine2::from_scale(source_step),
        }
    }

    /// Whether any file intersects `window` of `grid`.
    pub fn intersects_window(&self, grid: &PixelGrid, window: Window) -> bool {
        self.iter_overlaps(grid, window).next().is_some()
    }

    /// Reads `window`, which may extend past `grid`. Alpha is 0 where there is no data, otherwise 255.
    pub fn read_window(&self, grid: &PixelGrid, window: Window) -> Result<RgbaImage> {
        let (aligned, warped): (Vec<_>, Vec<_>) =
            self.iter_overlaps(grid, window).partition(|(source, _)| source.is_aligned);
        let mut image = RgbaImage::new(window.size.x, window.size.y);
        for (_, overlap) in aligned {
            let patch = match grid.size == self.size {
                true => self.read_lattice(overlap)?,
                false => resample_window(self.size, grid.source_step, overlap, |window| self.read_lattice(window))?,
            };
            let corner = (overlap.corner - window.corner).as_i64vec2();
            imageops::replace(&mut image, &patch, corner.x, corner.y);
        }
        mask_collars(&mut image, grid);
        if warped.is_empty() {
            return Ok(image);
        }
        let distances: Vec<_> = image.pixels().map(|pixel| if pixel[3] > 0 { 0.0 } else { f32::MAX }).collect();
        let canvas = Mutex::new((image, distances));
        warped.into_par_iter().try_for_each(|(source, overlap)| {
            let patch = self.warp_file(&source.file, grid, overlap)?;
            let centre = (source.window.corner + source.window.size / 2).as_dvec2() / grid.source_step;
            let (image, distances) = &mut *canvas.lock().expect("mutex is not poisoned");
            for (col, row, pixel) in patch.enumerate_pixels().filter(|(_, _, pixel)| pixel[3] > 0) {
                let position = overlap.corner + UVec2::new(col, row);
                let (distance, position) =
                    (position.as_dvec2().distance_squared(centre) as f32, position - window.corner);
                let nearest = &mut distances[position.y as usize * window.size.x as usize + position.x as usize];
                // Colour is the tie-breaker, so that the result is independent of thread order.
                if (distance, pixel.0) < (*nearest, image[position.into()].0) {
                    (*nearest, image[position.into()]) = (distance, *pixel);
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(canvas.into_inner().expect("mutex is not poisoned").0)
    }

    /// Iterates over the sources that intersect `window` of `grid`, each with its intersection.
    fn iter_overlaps(&self, grid: &PixelGrid, window: Window) -> impl Iterator<Item = (&MosaicSource, Window)> {
        let (clipped_window, step) =
            (Window::from_size(grid.size).intersect_bounds(window.list_corners()), grid.source_step);
        let intersect_source = move |source: &MosaicSource| {
            clipped_window?.intersect_bounds(source.window.list_corners().map(|corner| corner / step))
        };
        self.sources.iter().filter_map(move |source| Some((source, intersect_source(source)?)))
    }

    fn read_lattice(&self, window: Window) -> Result<RgbaImage> {
        if let [only_source] = &self.sources[..] {
            return self
                .get_pixel_reader(0)?
                .read_window(Window { corner: window.corner - only_source.window.corner, ..window });
        }
        // One tile's collar may overlap another tile's valid pixels.
        let is_blank = |[red, green, blue, alpha]: [u8; 4]| {
            alpha == 0 || red.max(green).max(blue) < 8 || red.min(green).min(blue) > 247
        };
        let mut image = RgbaImage::new(window.size.x, window.size.y);
        for (index, source) in self.sources.iter().enumerate().filter(|(_, source)| source.is_aligned) {
            let Some(overlap) = window.intersect_bounds(source.window.list_corners()) else { continue };
            let patch = self
                .get_pixel_reader(index)?
                .read_window(Window { corner: overlap.corner - source.window.corner, ..overlap })?;
            let corner = overlap.corner - window.corner;
            for (col, row, pixel) in patch.enumerate_pixels() {
                let target = &mut image[(corner.x + col, corner.y + row)];
                if pixel[3] > 0 && is_blank(target.0) {
                    *target = *pixel;
                }
            }
        }
        Ok(image)
    }

    fn get_pixel_reader(&self, index: usize) -> Result<Arc<PixelReader>> {
        let mut open_files = self.open_files.lock().expect("mutex is not poisoned");
        let cached = open_files
            .iter()
            .position(|(source_index, _)| *source_index == index)
            .and_then(|cache_index| open_files.remove(cache_index));
        let pixels =
            cached.map_or_else(|| self.sources[index].file.open_reader().map(Arc::new), |(_, pixels)| Ok(pixels))?;
        let sum_bytes = |open_files: &VecDeque<(usize, _)>| {
            open_files
                .iter()
                .map(|(source_index, _)| self.sources[*source_index].file.estimate_memory_bytes())
                .sum::<u64>()
        };
        while open_files.len() >= OPEN_FILE_LIMITS.0 || sum_bytes(&open_files) > OPEN_FILE_LIMITS.1 {
            open_files.pop_front();
        }
        open_files.push_back((index, pixels.clone()));
        Ok(pixels)
    }

    fn warp_file(&self, file: &ImageFile, grid: &PixelGrid, window: Window) -> Result<RgbaImage> {
        let file_image = Self::from_files(vec![file.clone()])?;
        // Oversample by 2 if the file's resolution allows, because interpolation blurs.
        let source_grid =
            file_image.create_grid((grid.pixel_m.x / 2.0).max(file.georeference.compute_pixel_size_m().min_element()));
        let convert = Crs::create_conversion(self.georeference.crs.as_ref(), file.georeference.crs.as_ref())
            .in_file(&file.path)?;
        let source_from_map = source_grid.map_from_grid.inverse();
        let transform_exact =
            |point| source_from_map.transform_point2(convert(grid.map_from_grid.transform_point2(point)));
        let source_from_grid = linearise_transform(transform_exact, (window.corner + window.size / 2).as_dvec2());
        let corners = window.list_corners().map(|corner| source_from_grid.transform_point2(corner));
        let Some(source_window) = Window::from_size(source_grid.size).intersect_bounds(corners) else {
            return Ok(RgbaImage::new(0, 0));
        };
        let (source_image, size) = (file_image.read_window(&source_grid, source_window)?, source_window.size.as_vec2());
        Ok(RgbaImage::from_fn(window.size.x, window.size.y, |col, row| {
            let centre = (window.corner + UVec2::new(col, row)).as_dvec2() + 0.5;
            let position = (source_from_grid.transform_point2(centre) - source_window.corner.as_dvec2()).as_vec2();
            if position.min_element() < 0.0 || !position.cmplt(size).all() {
                return [0; 4].into();
            }
            let blended = imageops::interpolate_bilinear(&source_image, position.x - 0.5, position.y - 0.5);
            blended.filter(|pixel| pixel[3] == 255).unwrap_or(source_image[position.as_uvec2().into()])
        }))
    }
}

fn mask_collars(image: &mut RgbaImage, grid: &PixelGrid) {
    mask_blank_regions(image, (MIN_COLLAR_WIDTH_M / 2.0 / grid.pixel_m.x).ceil() as usize);
}
