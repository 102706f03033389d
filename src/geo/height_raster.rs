//! A height raster, sampled at an image's map points. The two may differ in CRS, unit and grid.

use std::path::Path;

use bevy::math::{DAffine2, DVec2, UVec2};

use super::crs::infer_height_unit_m;
use super::geotiff::ValueTiff;
use super::{Crs, Window};
use crate::common::error::{Error, Result};

/// The maximum number of pixels decoded per read.
const MAX_WINDOW_PX: f64 = 8e6;
/// Values outside this range are treated as undeclared nodata.
const VALID_HEIGHT_RANGE_M: std::ops::RangeInclusive<f32> = -500.0..=30_000.0;

/// The extent and CRS of the image at whose map points a height raster is sampled.
pub struct ImageFootprint<'a> {
    /// The coordinate system, if known.
    pub crs: Option<&'a Crs>,
    /// The transform from pixel corners to map coordinates.
    pub map_from_pixel: DAffine2,
    /// The width and height in pixels.
    pub size: DVec2,
}

/// An open single-band GeoTIFF.
pub struct HeightRaster {
    tiff: ValueTiff,
    to_raster_crs: Box<dyn Fn(DVec2) -> DVec2>,
    pixel_from_map: DAffine2,
    metres_per_value: f32,
}

impl HeightRaster {
    /// Opens the raster at `path`. If the raster or `image` has no georeference, their extents are assumed equal.
    pub fn open_file(path: &Path, image: &ImageFootprint) -> Result<Self> {
        let tiff = ValueTiff::open_file(path)?;
        let (hints, size) = (tiff.read_georeference_hints()?.with_sidecars(path)?, tiff.get_size().as_dvec2());
        let declared_unit_m = tiff.read_height_unit_m()?;
        let Some(map_from_pixel) =
            hints.map_from_pixel.filter(|_| image.map_from_pixel != super::DEFAULT_MAP_FROM_PIXEL)
        else {
            let scale = size / image.size;
            if (scale.x / scale.y - 1.0).abs() > 0.02 {
                return Err(Error::file(
                    path,
                    "cannot be aligned with the image: one has no georeference, and their aspect ratios differ",
                ));
            }
            let pixel_from_map = DAffine2::from_scale(scale) * image.map_from_pixel.inverse();
            let metres_per_value = declared_unit_m.unwrap_or(1.0) as f32;
            return Ok(Self { tiff, to_raster_crs: Box::new(|point| point), pixel_from_map, metres_per_value });
        };
        let unit_m = hints
            .crs
            .as_ref()
            .and_then(|crs| crs.compute_metres_per_unit(map_from_pixel.translation))
            .map(|unit| unit.x)
            .or(hints.unit_m);
        let to_raster_crs =
            Crs::create_conversion(image.crs, hints.crs.as_ref()).map_err(|error| Error::file(path, error))?;
        Ok(Self {
            tiff,
            to_raster_crs,
            pixel_from_map: map_from_pixel.inverse(),
            metres_per_value: declared_unit_m.unwrap_or(unit_m.map_or(1.0, infer_height_unit_m)) as f32,
        })
    }

    /// Interpolates the height in metres at `points`, in the image's map coordinates; NaN where there is no data.
    pub fn sample_heights(&self, points: &[DVec2]) -> Result<Vec<f32>> {
        let size = self.tiff.get_size().as_dvec2();
        let pixels =
            points.iter().map(|&point| self.pixel_from_map.transform_point2((self.to_raster_crs)(point))).enumerate();
        let inside = pixels.filter(|(_, pixel)| pixel.cmpge(DVec2::ZERO).all() && pixel.cmple(size).all());
        let mut queries: Vec<_> =
            inside.map(|(index, pixel)| (index, (pixel - 0.5).clamp(DVec2::ZERO, size - 1.0))).collect();
        let mut heights_m = vec![f32::NAN; points.len()];
        self.interpolate_heights(&mut queries, &mut heights_m)?;
        Ok(heights_m)
    }

    fn interpolate_heights(&self, queries: &mut [(usize, DVec2)], heights_m: &mut [f32]) -> Result<()> {
        if queries.is_empty() {
            return Ok(());
        }
        let [low, high] =
            queries.iter().fold([DVec2::MAX, DVec2::MIN], |[low, high], &(_, pixel)| [low.min(pixel), high.max(pixel)]);
        if (high - low + 1.0).element_product() > MAX_WINDOW_PX {
            let axis = (high - low).max_position();
            queries.select_nth_unstable_by(queries.len() / 2, |a, b| a.1[axis].total_cmp(&b.1[axis]));
            let (first, second) = queries.split_at_mut(queries.len() / 2);
            return self
                .interpolate_heights(first, heights_m)
                .and_then(|()| self.interpolate_heights(second, heights_m));
        }
        let window = Window { corner: low.as_uvec2(), size: high.ceil().as_uvec2() + 1 - low.as_uvec2() };
        let values = self.tiff.read_window(window)?;
        for (index, pixel) in queries {
            let (mut sum, mut weight_sum) = (0.0, 0.0);
            for step in [UVec2::ZERO, UVec2::X, UVec2::Y, UVec2::ONE] {
                let (position, weight) = (
                    pixel.as_uvec2() - window.corner + step,
                    (1.0 - (step.as_dvec2() - pixel.fract()).abs()).element_product() as f32,
                );
                if let Some(value) = values
                    .get((position.y * window.size.x + position.x) as usize)
                    .map(|value| value * self.metres_per_value)
                    .filter(|height_m| weight > 0.0 && VALID_HEIGHT_RANGE_M.contains(height_m))
                {
                    (sum, weight_sum) = (sum + value * weight, weight_sum + weight);
                }
            }
            heights_m[*index] = sum / weight_sum;
        }
        Ok(())
    }
}
