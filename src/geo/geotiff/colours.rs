//! Reads a TIFF as 8-bit RGBA.

use std::path::Path;

use bevy::math::UVec2;
use image::RgbaImage;

use super::bands;
use super::dataset::TiffDataset;
use super::stretch::ContrastStretch;
use crate::common::error::{InFile, Result};
use crate::common::input::corrupt_file_error;
use crate::geo::Window;
use crate::geo::georeference::GeoreferenceHints;

const PHOTOMETRIC_PALETTE: u16 = 3;
/// The number of pixels converted to `f32` samples per batch.
const BATCH_PIXELS: u32 = 1 << 20;

/// An open TIFF that reads any window as 8-bit RGBA.
pub(in crate::geo) struct ColourTiff {
    dataset: TiffDataset,
    /// Red, green and blue; or the one band that indexes `palette`.
    bands: Vec<usize>,
    palette: Vec<[u8; 3]>,
    /// The nodata value per channel; NaN, which never compares equal, for a band with no nodata value.
    nodata: [f32; 3],
    stretch: ContrastStretch,
}

impl ColourTiff {
    pub fn open_file(path: &Path) -> Result<Self> {
        let dataset = TiffDataset::open_file(path)?;
        let (tags, bits) = (dataset.image.get_tags(), dataset.image.layout.bits_per_sample);
        let (bands, palette) = match tags.color_map().in_file(path)? {
            Some(map) if tags.photometric_interpretation() == Some(PHOTOMETRIC_PALETTE) => {
                let get_colour = |index| [map.red(), map.green(), map.blue()].map(|levels| (levels[index] >> 8) as u8);
                (vec![0], (0..map.len()).map(get_colour).collect())
            }
            None if tags.photometric_interpretation() == Some(PHOTOMETRIC_PALETTE) => {
                return Err(corrupt_file_error(path, "it declares a palette, but has no colour map"));
            }
            _ => (
                bands::find_rgb_bands(tags, &dataset.metadata, &dataset.data_bands).in_file(path)?.to_vec(),
                Vec::new(),
            ),
        };
        let nodata = [0, 1, 2].map(|colour| dataset.get_nodata(bands[colour % bands.len()]).unwrap_or(f32::NAN));
        let mut tiff = Self {
            stretch: ContrastStretch::from_range(0.0, 2f32.powi(bits.into()) - 1.0),
            dataset,
            bands,
            palette,
            nodata,
        };
        if bits > 8 && tiff.palette.is_empty() {
            tiff.stretch = ContrastStretch::from_samples(tiff.get_size(), |window| {
                let planes = tiff.dataset.read_window(window, &tiff.bands)?;
                let valid = iter_pixels(&planes).filter(|&pixel| is_finite(pixel) && pixel != nodata);
                Ok(valid.flatten().collect())
            })?;
        }
        Ok(tiff)
    }

    pub fn get_size(&self) -> UVec2 {
        self.dataset.image.get_size()
    }

    pub fn read_georeference_hints(&self) -> Result<GeoreferenceHints> {
        self.dataset.read_georeference_hints()
    }

    /// Reads `window` as RGBA. Alpha is 0 where the file marks a pixel as missing.
    pub fn read_window(&self, window: Window) -> Result<RgbaImage> {
        let mut image = RgbaImage::new(window.size.x, window.size.y);
        let (width, rows_per_batch) = (window.size.x, (BATCH_PIXELS / window.size.x).max(1));
        let batches = image.as_chunks_mut().0.chunks_mut((rows_per_batch * width) as usize);
        for (top, batch) in (window.corner.y..).step_by(rows_per_batch as usize).zip(batches) {
            let batch_window =
                Window { corner: window.corner.with_y(top), size: window.size.with_y(batch.len() as u32 / width) };
            let planes = self.dataset.read_window(batch_window, &self.bands)?;
            batch.iter_mut().zip(iter_pixels(&planes)).for_each(|(pixel, samples)| *pixel = self.to_rgba(samples));
        }
        Ok(image)
    }

    fn to_rgba(&self, samples: [f32; 3]) -> [u8; 4] {
        if !is_finite(samples) {
            return [0; 4];
        }
        let [red, green, blue] = match self.palette.get(samples[0] as usize) {
            Some(colour) => *colour,
            None => {
                [self.stretch.to_byte(samples[0]), self.stretch.to_byte(samples[1]), self.stretch.to_byte(samples[2])]
            }
        };
        // Nodata values also occur in shadow and on bright ground, so they map to opaque black or white
        // rather than transparent, and only wide blank regions are masked later.
        match samples == self.nodata {
            true if green < 128 => [0, 0, 0, 255],
            true => [255; 4],
            false => [red, green, blue, 255],
        }
    }
}

/// Iterates over each pixel's three samples; a single plane is used for all three.
fn iter_pixels(planes: &[Vec<f32>]) -> impl Iterator<Item = [f32; 3]> {
    let [red, green, blue] = [0, 1, 2].map(|colour| &planes[colour % planes.len()]);
    red.iter().zip(green).zip(blue).map(|((&red, &green), &blue)| [red, green, blue])
}

fn is_finite([red, green, blue]: [f32; 3]) -> bool {
    red.is_finite() && green.is_finite() && blue.is_finite()
}
