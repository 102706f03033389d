//! Reads a TIFF as a single band of heights.

use std::path::Path;

use bevy::math::UVec2;

use super::dataset::TiffDataset;
use crate::common::error::{Error, Result};
use crate::geo::crs::{FOOT_M, SURVEY_FOOT_M};
use crate::geo::georeference::{GeoreferenceHints, read_projection_file};
use crate::geo::{Window, tokenize_name, wkt};

/// An open TIFF that reads any window of its first band.
pub(in crate::geo) struct ValueTiff(TiffDataset);

impl ValueTiff {
    pub fn open_file(path: &Path) -> Result<Self> {
        match TiffDataset::open_file(path)? {
            dataset if dataset.data_bands.len() < 3 => Ok(Self(dataset)),
            _ => Err(Error::file(path, "is a colour image; give a raster with one band of heights")),
        }
    }

    pub fn get_size(&self) -> UVec2 {
        self.0.image.get_size()
    }

    pub fn read_georeference_hints(&self) -> Result<GeoreferenceHints> {
        self.0.read_georeference_hints()
    }

    /// Metres per unit, as declared by the band or else by the vertical CRS.
    pub fn read_height_unit_m(&self) -> Result<Option<f64>> {
        let name = tokenize_name(self.0.metadata.get_item(Some(0), "unittype").unwrap_or_default()).concat();
        let band_unit_m =
            match name.replace("meter", "metre").replace("metres", "metre").replace("feet", "foot").as_str() {
                "m" | "metre" => Some(1.0),
                "dm" | "decimetre" => Some(0.1),
                "cm" | "centimetre" => Some(0.01),
                "mm" | "millimetre" => Some(0.001),
                "ft" | "foot" => Some(FOOT_M),
                "usft" | "ftus" | "footus" | "ussurveyfoot" => Some(SURVEY_FOOT_M),
                _ => None,
            };
        let metadata_unit_m = self.0.metadata.get_item(None, "srs").and_then(wkt::parse_vertical_unit_m);
        let prj_unit_m = read_projection_file(&self.0.image.path)?.as_deref().and_then(wkt::parse_vertical_unit_m);
        Ok(band_unit_m.or(metadata_unit_m).or(self.0.read_geo_keys().get_vertical_unit_m()).or(prj_unit_m))
    }

    /// Reads `window` with the band's scale and offset applied, and NaN for nodata.
    pub fn read_window(&self, window: Window) -> Result<Vec<f32>> {
        let get_metadata_number =
            |name| self.0.metadata.get_item(Some(0), name).and_then(|text| text.parse::<f32>().ok());
        let (scale, offset, nodata) = (
            get_metadata_number("scale").unwrap_or(1.0),
            get_metadata_number("offset").unwrap_or(0.0),
            self.0.get_nodata(0),
        );
        let raw_values = self.0.read_window(window, &[0])?.swap_remove(0).into_iter();
        Ok(raw_values.map(|value| if Some(value) == nodata { f32::NAN } else { value * scale + offset }).collect())
    }
}
