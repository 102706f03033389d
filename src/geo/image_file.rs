//! One GeoTIFF, JPEG or PNG file: its size and georeference, with pixels loaded on demand.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use bevy::math::{DAffine2, DVec2, UVec2};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbaImage, imageops};

use super::drone::CameraMetadata;
use super::format::{check_dimensions, create_unsupported_format_error};
use super::georeference::GeoreferenceHints;
use super::geotiff::ColourTiff;
use super::{CameraStation, Crs, Georeference, Window, linearise_transform};
use crate::common::error::{Error, InFile, Result};
use crate::common::image_codec::{check_pixel_count, read_jpeg};
use crate::common::input::corrupt_file_error;

/// The metadata of an image file with a known scale. No pixels are stored, so a survey can list thousands of files.
#[derive(Clone, Debug)]
pub struct ImageFile {
    /// The file path.
    pub path: PathBuf,
    /// The width and height in pixels.
    pub size: UVec2,
    /// The image's position and scale.
    pub georeference: Georeference,
    /// The camera position of a drone photo; `None` for an orthophoto.
    pub station: Option<CameraStation>,
    /// The image format; `None` for a TIFF.
    format: Option<ImageFormat>,
}

pub(super) enum PixelReader {
    Tiff(Box<ColourTiff>),
    Photo(RgbaImage),
}

impl ImageFile {
    /// Reads the file's header. `gsd_m` sets or overrides the ground sample distance.
    pub fn read_header(path: &Path, mut gsd_m: Option<f64>) -> Result<Self> {
        let mut signature = Vec::new();
        crate::common::input::register_input(path);
        File::open(path).and_then(|file| file.take(16).read_to_end(&mut signature)).in_file(path)?;
        let (size, format, mut hints, camera) = match (image::guess_format(&signature), signature.get(..2)) {
            (Ok(format @ (ImageFormat::Jpeg | ImageFormat::Png)), _) => {
                let mut decoder = create_decoder(path, format)?;
                let size = UVec2::from(decoder.dimensions());
                check_dimensions(path, size)?;
                let [exif, xmp] = [decoder.exif_metadata(), decoder.xmp_metadata()].map(|tags| tags.ok().flatten());
                let (exif, xmp) = (exif.unwrap_or_default(), xmp.unwrap_or_default());
                let camera = CameraMetadata::from_tags(exif, &String::from_utf8_lossy(&xmp), size.as_dvec2(), gsd_m);
                (size, Some(format), GeoreferenceHints::default(), camera)
            }
            (_, Some(b"II" | b"MM")) => {
                let tiff = ColourTiff::open_file(path)?;
                (tiff.get_size(), None, tiff.read_georeference_hints()?, Ok(None))
            }
            _ => return Err(create_unsupported_format_error(path, &signature, "a GeoTIFF, JPEG or PNG image")),
        };
        let station = match camera {
            Ok(None) => None,
            // A sidecar georeference takes precedence over the camera tags.
            _ if GeoreferenceHints::default().with_sidecars(path)?.map_from_pixel.is_some() => None,
            Err(_) if gsd_m.is_some() => None,
            Err(error) => return Err(Error::file(path, format!("{error}, so its scale is unknown; pass --gsd"))),
            Ok(Some(camera)) => {
                hints = camera.to_georeference_hints().unwrap_or_default();
                gsd_m = gsd_m.or(hints.crs.is_none().then_some(camera.pixel_m));
                Some(camera.station)
            }
        };
        let georeference = Georeference::from_hints(path, hints, size.as_dvec2(), gsd_m)?;
        Ok(Self { path: path.to_owned(), size, georeference, station, format })
    }

    /// The file name, without the directory.
    pub fn get_file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Reprojects the georeference to the CRS of `other`, with an affine approximation valid for a small area.
    pub fn reproject_georeference(mut self, other: &Self) -> Result<Self> {
        let (source, target) = (&self.georeference, &other.georeference);
        let convert = Crs::create_conversion(source.crs.as_ref(), target.crs.as_ref()).in_file(&self.path)?;
        let to_target_map = |pixel| convert(source.map_from_pixel.transform_point2(pixel));
        let map_from_pixel = linearise_transform(to_target_map, self.size.as_dvec2() / 2.0);
        self.georeference = Georeference { map_from_pixel, ..target.clone() };
        Ok(self)
    }

    /// Rescales the georeference about the nadir, for an exact scale at `height_m` above the take-off point.
    pub fn with_reference_height(mut self, height_m: f64) -> Self {
        if let Some(station) = self.station {
            let scale_factor = station.compute_scale_factor(height_m);
            let shift = station.nadir_px * (1.0 - scale_factor);
            self.georeference.map_from_pixel *=
                DAffine2::from_scale_angle_translation(DVec2::splat(scale_factor), 0.0, shift);
        }
        self
    }

    /// Estimates the memory use of the open file, in bytes.
    pub(super) fn estimate_memory_bytes(&self) -> u64 {
        let decoded_bytes = 4 * self.size.as_u64vec2().element_product();
        if self.format.is_some() { decoded_bytes } else { decoded_bytes.min(64 << 20) }
    }

    pub(super) fn open_reader(&self) -> Result<PixelReader> {
        let Some(format) = self.format else {
            return Ok(PixelReader::Tiff(Box::new(ColourTiff::open_file(&self.path)?)));
        };
        if format == ImageFormat::Jpeg {
            return Ok(PixelReader::Photo(DynamicImage::from(read_jpeg(&self.path)?).into_rgba8()));
        }
        let photo = DynamicImage::from_decoder(create_decoder(&self.path, format)?);
        Ok(PixelReader::Photo(photo.map_err(|error| corrupt_file_error(&self.path, error))?.into_rgba8()))
    }
}

impl PixelReader {
    pub fn read_window(&self, window: Window) -> Result<RgbaImage> {
        let Window { corner, size } = window;
        match self {
            Self::Tiff(tiff) => tiff.read_window(window),
            Self::Photo(photo) => Ok(imageops::crop_imm(photo, corner.x, corner.y, size.x, size.y).to_image()),
        }
    }
}

fn create_decoder(path: &Path, format: ImageFormat) -> Result<impl ImageDecoder> {
    let mut reader = ImageReader::with_format(BufReader::new(File::open(path).in_file(path)?), format);
    reader.no_limits();
    let decoder = reader.into_decoder().map_err(|error| corrupt_file_error(path, error))?;
    check_pixel_count(path, decoder.dimensions()).map(|()| decoder)
}
