//! Writes a 2D `f32` array as a GeoTIFF.

use std::path::Path;

use bevy::math::{DAffine2, UVec2};
use geotiff_writer::GeoTiffBuilder;
use ndarray::ArrayView2;

use crate::common::error::{InFile, Result};

/// Writes row-major `values` on a north-up grid with no CRS. Uncompressed, as canopy heights compress poorly.
pub fn write_raster(path: &Path, values: &[f32], size: UVec2, map_from_pixel: DAffine2) -> Result<()> {
    let DAffine2 { matrix2, translation } = map_from_pixel;
    // Encode in memory: the library's file writer ignores an error in its final flush.
    let mut encoded = std::io::Cursor::new(Vec::new());
    GeoTiffBuilder::new(size.x, size.y)
        .pixel_scale(matrix2.x_axis.x, -matrix2.y_axis.y)
        .origin(translation.x, translation.y)
        .write_2d_to(&mut encoded, ArrayView2::from_shape((size.y as usize, size.x as usize), values).in_file(path)?)
        .in_file(path)?;
    std::fs::write(path, encoded.into_inner()).in_file(path)
}
