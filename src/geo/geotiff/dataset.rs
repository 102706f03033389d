//! A TIFF and its sidecar files: samples, validity mask and georeference.

use std::path::Path;

use bevy::math::{DAffine2, DVec2, UVec2};
use tiff_reader::Ifd;

use super::bands;
use super::directory::{TiffDirectory, open_file};
use crate::common::error::{Error, Result};
use crate::geo::gdal_metadata::GdalMetadata;
use crate::geo::georeference::{GeoreferenceHints, create_control_points_error};
use crate::geo::{GeoKeys, Window};

const PIXEL_SCALE_TAG: u16 = 33550;
const TIE_POINTS_TAG: u16 = 33922;
const TRANSFORMATION_TAG: u16 = 34264;
const GDAL_METADATA_TAG: u16 = 42112;
const GDAL_NODATA_TAG: u16 = 42113;
const TRANSPARENCY_MASK: u16 = 4;

pub(super) struct TiffDataset {
    pub image: TiffDirectory,
    pub metadata: GdalMetadata,
    /// The bands other than alpha.
    pub data_bands: Vec<usize>,
    alpha_band: Option<usize>,
    /// GDAL stores the validity mask in a separate IFD or a `.msk` file, mainly for JPEG-compressed images.
    mask: Option<TiffDirectory>,
}

impl TiffDataset {
    pub fn open_file(path: &Path) -> Result<Self> {
        let file = open_file(path)?;
        let image = TiffDirectory::from_index(path, &file, 0)?;
        let metadata = GdalMetadata::from_tag(get_tag_text(image.get_tags(), GDAL_METADATA_TAG)).with_sidecar(path)?;
        let is_mask = |other: &Ifd| {
            other.photometric_interpretation() == Some(TRANSPARENCY_MASK)
                && UVec2::new(other.width(), other.height()) == image.get_size()
        };
        let mask_path = path.with_added_extension("msk");
        let mask = match file.ifds().iter().position(is_mask) {
            Some(index) => Some(TiffDirectory::from_index(path, &file, index)?),
            None if mask_path.is_file() => Some(TiffDirectory::from_index(&mask_path, &open_file(&mask_path)?, 0)?),
            None => None,
        };
        if mask.as_ref().is_some_and(|mask| mask.get_size() != image.get_size()) {
            return Err(Error::file(
                &mask_path,
                "is not the size of its image; delete it if it belongs to another image",
            ));
        }
        let band_count = image.layout.samples_per_pixel;
        let alpha = bands::find_alpha_band(image.get_tags(), &metadata, band_count);
        Ok(Self {
            data_bands: (0..band_count).filter(|&band| Some(band) != alpha).collect(),
            image,
            metadata,
            alpha_band: alpha,
            mask,
        })
    }

    /// Returns the nodata value of `band`.
    pub fn get_nodata(&self, band: usize) -> Option<f32> {
        let list_value =
            self.metadata.get_item(None, "nodata_values").and_then(|list| list.split_whitespace().nth(band));
        let metadata_value = list_value.or(self.metadata.get_item(Some(band), "nodatavalue"));
        metadata_value
            .unwrap_or(get_tag_text(self.image.get_tags(), GDAL_NODATA_TAG))
            .parse::<f64>()
            .ok()
            .map(|value| value as f32)
    }

    /// Reads `window` from each of `bands`. The first band is NaN where a pixel is transparent, masked or sparse.
    pub fn read_window(&self, window: Window, bands: &[usize]) -> Result<Vec<Vec<f32>>> {
        let mut samples =
            self.image.read_window(window, &Vec::from_iter(bands.iter().copied().chain(self.alpha_band)), f32::NAN)?;
        let mut masks = samples.split_off(bands.len());
        if let Some(mask) = &self.mask {
            masks.extend(mask.read_window(window, &[0], 0.0)?);
        }
        for mask in masks {
            samples[0]
                .iter_mut()
                .zip(mask)
                .for_each(|(value, valid)| *value = if valid > 0.0 { *value } else { f32::NAN });
        }
        Ok(samples)
    }

    pub fn read_geo_keys(&self) -> GeoKeys {
        let (tags, [directory, numbers_tag, text_tag]) = (self.image.get_tags(), GeoKeys::TAGS);
        let directory = tags.tag(directory).and_then(|tag| tag.value.as_u16_slice()).unwrap_or_default().to_vec();
        GeoKeys {
            directory,
            double_params: get_tag_numbers(tags, numbers_tag),
            ascii_params: get_tag_text(tags, text_tag).to_owned(),
        }
    }

    pub fn read_georeference_hints(&self) -> Result<GeoreferenceHints> {
        let (keys, path) = (self.read_geo_keys(), &self.image.path);
        let [scale, tie_points, matrix] = [PIXEL_SCALE_TAG, TIE_POINTS_TAG, TRANSFORMATION_TAG]
            .map(|tag| get_tag_numbers(self.image.get_tags(), tag));
        let map_from_pixel = match (&scale[..], &tie_points[..], &matrix[..]) {
            // As in GDAL, the row index increases southwards regardless of the sign of `scale_y`.
            (&[scale_x, scale_y, ..], &[column, row, _, x, y, ..], _) if scale_x != 0.0 && scale_y != 0.0 => Some(
                DAffine2::from_scale_angle_translation(DVec2::new(scale_x, -scale_y.abs()), 0.0, DVec2::new(x, y))
                    * DAffine2::from_translation(-DVec2::new(column, row)),
            ),
            (.., &[x_per_col, x_per_row, _, x, y_per_col, y_per_row, _, y, ..]) => {
                Some(DAffine2::from_cols_array(&[x_per_col, y_per_col, x_per_row, y_per_row, x, y]))
            }
            _ => None,
        };
        let to_corner = DAffine2::from_translation(DVec2::splat(if keys.is_pixel_is_point() { -0.5 } else { 0.0 }));
        if map_from_pixel.is_none()
            && tie_points.len() > 6
            && GeoreferenceHints::default().with_sidecars(path)?.map_from_pixel.is_none()
        {
            return Err(create_control_points_error(path));
        }
        Ok(GeoreferenceHints {
            map_from_pixel: map_from_pixel.map(|map_from_pixel| map_from_pixel * to_corner),
            crs: keys.to_crs(),
            unit_m: keys.get_horizontal_unit_m(),
        })
    }
}

fn get_tag_text(tags: &Ifd, tag: u16) -> &str {
    tags.tag(tag).and_then(|tag| tag.value.as_str()).unwrap_or_default().trim_matches(['\0', ' '])
}

fn get_tag_numbers(tags: &Ifd, tag: u16) -> Vec<f64> {
    tags.tag(tag).and_then(|tag| tag.value.as_f64_vec()).unwrap_or_default()
}
