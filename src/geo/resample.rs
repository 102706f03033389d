//! Resampling whose result at a pixel is independent of the requested window.

use bevy::math::{DVec2, UVec2, Vec4};
use image::RgbaImage;

use super::Window;
use crate::common::error::Result;

/// Source pixels per read, which bounds memory use at any source resolution.
const STRIP_PIXELS: u32 = 4_000_000;

/// The filter taps of one output pixel along one axis.
struct FilterTaps {
    first_index: u32,
    weights: Vec<f32>,
}

impl FilterTaps {
    /// Computes box filter taps over output pixel `index`; for upsampling, these equal bilinear interpolation.
    fn new(index: u32, step: f64, source_length: u32) -> Self {
        let (centre, radius) = ((f64::from(index) + 0.5) * step, step.max(1.0) / 2.0);
        let (start, end) = ((centre - radius).max(0.0), (centre + radius).min(f64::from(source_length)));
        let compute_weight = |pixel: u32| (end.min(f64::from(pixel + 1)) - start.max(f64::from(pixel))) / (end - start);
        let first = start as u32;
        Self {
            first_index: first,
            weights: (first..end.ceil() as u32).map(|pixel| compute_weight(pixel) as f32).collect(),
        }
    }

    fn get_end_index(&self) -> u32 {
        self.first_index + self.weights.len() as u32
    }
}

/// Resamples `window` of a grid whose pixels are `step` source pixels wide. Transparent pixels have zero weight.
pub(super) fn resample_window(
    source_size: UVec2,
    step: DVec2,
    window: Window,
    read_source: impl Fn(Window) -> Result<RgbaImage>,
) -> Result<RgbaImage> {
    let compute_taps = |axis: usize| -> Vec<_> {
        (0..window.size[axis])
            .map(|index| FilterTaps::new(window.corner[axis] + index, step[axis], source_size[axis]))
            .collect()
    };
    let (columns, rows) = (compute_taps(0), compute_taps(1));
    let left = columns[0].first_index;
    let width = columns[columns.len() - 1].get_end_index() - left;
    let rows_per_strip = (f64::from(STRIP_PIXELS / width) / step.y).max(1.0) as usize;

    let mut image = RgbaImage::new(window.size.x, window.size.y);
    let mut output = image.pixels_mut();
    let mut line = vec![Vec4::ZERO; width as usize];
    for rows in rows.chunks(rows_per_strip) {
        let top = rows[0].first_index;
        let strip = read_source(Window {
            corner: UVec2::new(left, top),
            size: UVec2::new(width, rows[rows.len() - 1].get_end_index() - top),
        })?;
        let strip = strip.as_chunks::<4>().0;
        for row in rows {
            line.fill(Vec4::ZERO);
            for (source, weight) in
                strip[((row.first_index - top) * width) as usize..].chunks(width as usize).zip(&row.weights)
            {
                for (sum, &[red, green, blue, alpha]) in line.iter_mut().zip(source) {
                    *sum +=
                        Vec4::new(red.into(), green.into(), blue.into(), 1.0) * if alpha == 0 { 0.0 } else { *weight };
                }
            }
            for (column, pixel) in columns.iter().zip(&mut output) {
                let sum: Vec4 = line[(column.first_index - left) as usize..]
                    .iter()
                    .zip(&column.weights)
                    .map(|(value, weight)| value * weight)
                    .sum();
                if sum.w >= 0.5 {
                    pixel.0 = (sum / sum.w + 0.5).with_w(255.0).to_array().map(|value| value as u8);
                }
            }
        }
    }
    Ok(image)
}

#[cfg(test)]
mod tests {
    use image::imageops::crop_imm;

    use super::*;
    use crate::common::random::SeededRng;

    #[test]
    fn resampled_window_equals_crop_of_full_image() {
        for seed in 0..30 {
            let mut rng = SeededRng::new(seed, 0);
            let source = RgbaImage::from_fn(61, 47, |_, _| (rng.next_seed() as u32).to_be_bytes().into());
            let size = UVec2::new(rng.sample_range(8.0, 150.0) as u32, rng.sample_range(8.0, 150.0) as u32);
            let resample_crop = |corner, window_size| {
                let step = DVec2::new(61.0, 47.0) / size.as_dvec2();
                let crop_source = |region: Window| {
                    Ok(crop_imm(&source, region.corner.x, region.corner.y, region.size.x, region.size.y).to_image())
                };
                resample_window(UVec2::new(61, 47), step, Window { corner, size: window_size }, crop_source).unwrap()
            };
            let (corner, crop_size) = (size / 3, size / 2);
            assert_eq!(
                resample_crop(corner, crop_size),
                crop_imm(&resample_crop(UVec2::ZERO, size), corner.x, corner.y, crop_size.x, crop_size.y).to_image()
            );
        }
    }

    #[test]
    fn downsampling_averages_only_opaque_pixels() {
        let source =
            RgbaImage::from_raw(2, 2, vec![10, 0, 0, 255, 20, 0, 0, 255, 60, 0, 0, 255, 250, 0, 0, 0]).unwrap();
        let window = Window { corner: UVec2::ZERO, size: UVec2::ONE };
        let halved = resample_window(UVec2::splat(2), DVec2::splat(2.0), window, |_| Ok(source.clone())).unwrap();
        assert_eq!(halved[(0, 0)].0, [30, 0, 0, 255]);
    }
}
