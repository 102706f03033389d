//! Resolves an image's georeference from its tags and sidecar files.

use std::path::{Path, PathBuf};

use bevy::math::{DAffine2, DVec2};

use super::gdal_metadata::GdalMetadata;
use super::{Crs, wkt};
use crate::common::error::{Error, Result, check_range};
use crate::common::input::{MAX_SETTINGS_MB, corrupt_file_error, read_text};

/// The valid ground sample distances; a value outside this range indicates a wrong unit or a corrupt tag.
const GSD_RANGE_M: (f64, f64) = (0.002, 2.0);

/// An image's position and scale.
#[derive(Clone, Debug)]
pub struct Georeference {
    /// The transform from pixel corners to map coordinates; (column, −row) if the image is not georeferenced.
    pub map_from_pixel: DAffine2,
    /// The map's coordinate system, if known.
    pub crs: Option<Crs>,
    /// Ground metres per map unit, along x and y.
    pub metres_per_unit: DVec2,
}

/// The partial georeference declared by a file and its sidecar files.
#[derive(Default)]
pub(super) struct GeoreferenceHints {
    pub map_from_pixel: Option<DAffine2>,
    pub crs: Option<Crs>,
    /// The linear unit of a projection that has no EPSG code.
    pub unit_m: Option<f64>,
}

/// The transform of an image with no georeference: (column, −row), as in QGIS.
pub const DEFAULT_MAP_FROM_PIXEL: DAffine2 = DAffine2::from_cols(DVec2::X, DVec2::NEG_Y, DVec2::ZERO);

impl GeoreferenceHints {
    /// Merges a file's tags with its sidecar files, in GDAL's precedence: `.aux.xml`, tags, world file.
    pub fn with_sidecars(self, path: &Path) -> Result<Self> {
        let metadata = GdalMetadata::default().with_sidecar(path)?;
        let metadata_transform = metadata
            .get_item(None, "geotransform")
            .map(|text| parse_affine_coefficients(&GdalMetadata::get_sidecar_path(path), text.split(',')));
        let transform = match metadata_transform.transpose()?.map(convert_gdal_to_affine).or(self.map_from_pixel) {
            None => read_world_file(path)?,
            transform => transform,
        };
        if transform.is_none() && metadata.get_item(None, "gcplist").is_some() {
            return Err(create_control_points_error(path));
        }
        if transform.is_some_and(|transform| !transform.is_finite() || !transform.matrix2.determinant().is_normal()) {
            return Err(Error::file(path, "its geotransform is singular or not finite, so pixels have no area"));
        }
        let parse_crs_and_unit = |text: &str| {
            Some((Crs::parse(text), wkt::parse_horizontal_unit_m(text))).filter(|parsed| *parsed != (None, None))
        };
        let (crs, unit_m) = match (metadata.get_item(None, "srs").and_then(parse_crs_and_unit), self.crs) {
            (Some(crs_and_unit), _) => crs_and_unit,
            (None, None) => {
                read_projection_file(path)?.as_deref().and_then(parse_crs_and_unit).unwrap_or((None, self.unit_m))
            }
            (None, crs) => (crs, self.unit_m),
        };
        Ok(Self { map_from_pixel: transform, crs: transform.and(crs), unit_m: transform.and(unit_m) })
    }
}

/// Creates the error for a raster that is georeferenced only by ground control points.
pub(super) fn create_control_points_error(path: &Path) -> Error {
    Error::file(path, "is georeferenced by ground control points only; rectify it, as with `gdalwarp IN OUT.tif`")
}

/// Reads the `.prj` sidecar of `path`, if it exists.
pub(super) fn read_projection_file(path: &Path) -> Result<Option<String>> {
    let Some(path) = find_sidecar(path, "prj") else { return Ok(None) };
    match read_text(&path, MAX_SETTINGS_MB)? {
        text if wkt::is_malformed(&text) => Err(corrupt_file_error(&path, "its coordinate system is not valid WKT")),
        text => Ok(Some(text)),
    }
}

impl Georeference {
    pub(super) fn from_hints(path: &Path, hints: GeoreferenceHints, size: DVec2, gsd_m: Option<f64>) -> Result<Self> {
        let GeoreferenceHints { map_from_pixel: declared_transform, crs, unit_m } = hints.with_sidecars(path)?;
        let map_from_pixel = declared_transform.unwrap_or(DEFAULT_MAP_FROM_PIXEL);
        let crs_scale =
            crs.as_ref().and_then(|crs| crs.compute_metres_per_unit(map_from_pixel.transform_point2(size / 2.0)));
        let crs_scale = crs_scale.or(unit_m.map(DVec2::splat));
        let mut georeference = Self { map_from_pixel, crs, metres_per_unit: crs_scale.unwrap_or(DVec2::ONE) };
        if let Some(gsd_m) = gsd_m {
            check_range("--gsd", gsd_m, GSD_RANGE_M.0, GSD_RANGE_M.1)?;
            georeference.metres_per_unit *= gsd_m / georeference.compute_pixel_size_m().element_product().sqrt();
        } else if crs_scale.is_none() {
            let cause = if declared_transform.is_some() {
                "has no coordinate system that gives its unit"
            } else {
                "has no georeference"
            };
            let remedy = "pass the metres that one pixel covers, such as --gsd 0.05";
            return Err(Error::file(path, format!("{cause}, so its scale is unknown; {remedy}")));
        }
        for pixel_m in georeference.compute_pixel_size_m().to_array() {
            check_range("the pixel size in metres", pixel_m, GSD_RANGE_M.0 * 0.999, GSD_RANGE_M.1 * 1.001)
                .map_err(|error| Error::file(path, format!("{error}; if the georeference is wrong, pass --gsd")))?;
        }
        Ok(georeference)
    }

    /// The ground width and height of a pixel, in metres.
    pub fn compute_pixel_size_m(&self) -> DVec2 {
        let axes = self.map_from_pixel.matrix2;
        DVec2::new((axes.x_axis * self.metres_per_unit).length(), (axes.y_axis * self.metres_per_unit).length())
    }
}

/// Converts a GDAL geotransform to an affine transform.
pub fn convert_gdal_to_affine([x, x_per_col, x_per_row, y, y_per_col, y_per_row]: [f64; 6]) -> DAffine2 {
    DAffine2::from_cols_array(&[x_per_col, y_per_col, x_per_row, y_per_row, x, y])
}

/// Converts an affine transform to a GDAL geotransform.
pub fn convert_affine_to_gdal(map_from_pixel: DAffine2) -> [f64; 6] {
    let [x_per_col, y_per_col, x_per_row, y_per_row, x, y] = map_from_pixel.to_cols_array();
    [x, x_per_col, x_per_row, y, y_per_col, y_per_row]
}

/// Formats a world file, whose origin is the first pixel's centre rather than its corner.
pub fn format_world_file(map_from_pixel: DAffine2) -> String {
    (map_from_pixel * DAffine2::from_translation(DVec2::splat(0.5)))
        .to_cols_array()
        .map(|value| format!("{value}\n"))
        .concat()
}

fn find_sidecar(image_path: &Path, extension: &str) -> Option<PathBuf> {
    [extension.to_lowercase(), extension.to_uppercase()]
        .map(|cased_extension| image_path.with_extension(cased_extension))
        .into_iter()
        .find(|path| path.is_file())
}

fn parse_affine_coefficients<'a>(path: &Path, tokens: impl Iterator<Item = &'a str>) -> Result<[f64; 6]> {
    let numbers: Option<Vec<f64>> = tokens.map(|token| token.trim().replace(',', ".").parse().ok()).collect();
    numbers
        .and_then(|numbers| numbers.try_into().ok())
        .ok_or_else(|| Error::file(path, "invalid geotransform: expected six numbers (the affine coefficients)"))
}

fn read_world_file(image_path: &Path) -> Result<Option<DAffine2>> {
    let image_extension = image_path.extension().unwrap_or_default().to_string_lossy();
    let short_extension: String =
        image_extension.chars().take(1).chain(image_extension.chars().last()).chain(['w']).collect();
    let Some(path) = [&short_extension, &format!("{image_extension}w"), "wld"]
        .into_iter()
        .find_map(|extension| find_sidecar(image_path, extension))
    else {
        return Ok(None);
    };
    let text = read_text(&path, MAX_SETTINGS_MB)?;
    let numbers = parse_affine_coefficients(&path, text.split_whitespace())?;
    Ok(Some(DAffine2::from_cols_array(&numbers) * DAffine2::from_translation(DVec2::splat(-0.5))))
}
