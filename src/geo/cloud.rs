//! Validates and opens point clouds, and writes LAS 1.4 or LAZ, selected by the file extension.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use bevy::math::{DVec2, DVec3};
use las::point::{Classification, Format};
use las::{Builder, Point, Reader, Transform, Vector, Vlr, Writer};

use super::las_sizes::LasSizeValidator;
use super::{Crs, infer_height_unit_m};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{catch_parser_panic, corrupt_file_error};

/// The size and type of the extra-bytes record's one entry, from the LAS specification.
const DESCRIPTOR_BYTES: usize = 192;
const DATA_TYPE_U32: u8 = 5;
/// The LAS scale factor is the largest power of ten of the map unit that does not exceed this length.
const MAX_SCALE_M: f64 = 0.002;

/// One point, in local metres.
#[derive(Clone, Copy, Debug)]
pub struct CloudPoint {
    /// East, north and up.
    pub position: DVec3,
    /// The ASPRS class.
    pub class: u8,
    /// The 1-based return number and the pulse's number of returns.
    pub return_numbers: [u8; 2],
    /// The intensity, from 0 to 1.
    pub intensity: f32,
    /// The extra-bytes attribute `tree_id`; 0 for a non-tree point.
    pub tree_id: u32,
}

/// The transform from a cloud's local metres to map coordinates.
#[derive(Clone, Copy, Debug)]
pub struct CloudGeoreference<'a> {
    /// The map's coordinate system, if known.
    pub crs: Option<&'a Crs>,
    /// The map coordinates of the local origin.
    pub origin: DVec2,
    /// Ground metres per map unit, along x and y.
    pub metres_per_unit: DVec2,
}

/// A streaming point writer, with a precision of about 1 mm.
pub struct CloudWriter {
    path: PathBuf,
    /// `None` after `close_file`.
    writer: Option<Writer<BufWriter<File>>>,
    origin: DVec3,
    metres_per_unit: DVec3,
}

impl CloudWriter {
    /// Creates the file at `path` and writes its header.
    pub fn create_file(
        path: &Path,
        CloudGeoreference { crs, origin, metres_per_unit }: CloudGeoreference,
    ) -> Result<Self> {
        let height_unit_m =
            crs.and_then(|crs| crs.compute_metres_per_unit(origin)).map_or(1.0, |map| infer_height_unit_m(map.x));
        let (origin, metres_per_unit) = (origin.extend(0.0), metres_per_unit.extend(height_unit_m));
        let [x, y, z] = [0, 1, 2].map(|axis| Transform {
            scale: 10f64.powf((MAX_SCALE_M / metres_per_unit[axis]).log10().floor()),
            offset: origin[axis].round(),
        });
        let create_vlr = |user_id: &str, record_id, data| Vlr {
            user_id: user_id.to_owned(),
            record_id,
            description: String::new(),
            data,
        };
        let mut descriptor = vec![0; DESCRIPTOR_BYTES];
        descriptor[2] = DATA_TYPE_U32;
        descriptor[4..11].copy_from_slice(b"tree_id");
        let mut header = Builder::from((1, 4));
        header.point_format = Format { extra_bytes: 4, ..Format::new(6).in_file(path)? };
        (header.date, header.has_wkt_crs, header.generating_software) = (None, true, "crownscape".to_owned());
        header.transforms = Vector { x, y, z };
        header.vlrs.extend(
            crs.and_then(Crs::to_wkt).map(|wkt| create_vlr("LASF_Projection", 2112, (wkt + "\0").into_bytes())),
        );
        header.vlrs.push(create_vlr("LASF_Spec", 4, descriptor));
        let writer = Writer::from_path(path, header.into_header().in_file(path)?).in_file(path)?;
        Ok(Self { path: path.to_owned(), writer: Some(writer), origin, metres_per_unit })
    }

    /// Appends `points` to the file.
    pub fn write_points(&mut self, points: impl Iterator<Item = CloudPoint>) -> Result<()> {
        let writer = self.writer.as_mut().expect("writer is present until close()");
        for CloudPoint { position, class, return_numbers: [return_number, number_of_returns], intensity, tree_id } in
            points
        {
            let DVec3 { x, y, z } = self.origin + position / self.metres_per_unit;
            let point = Point {
                x,
                y,
                z,
                return_number,
                number_of_returns,
                intensity: (intensity * f32::from(u16::MAX)) as u16,
                classification: Classification::new(class).in_file(&self.path)?,
                gps_time: Some(0.0),
                extra_bytes: tree_id.to_le_bytes().to_vec(),
                ..Point::default()
            };
            writer.write_point(point).in_file(&self.path)?;
        }
        Ok(())
    }

    /// Finalises the file and returns its point count.
    pub fn close_file(mut self) -> Result<u64> {
        self.finish_writing()
    }

    fn finish_writing(&mut self) -> Result<u64> {
        let Some(mut writer) = self.writer.take() else { return Ok(0) };
        match writer.close() {
            Ok(()) => Ok(writer.header().number_of_points()),
            Err(error) => {
                // The writer's `Drop` would retry the close and panic, for example on a full disk.
                std::mem::forget(writer);
                Err(Error::file(&self.path, error))
            }
        }
    }
}

impl Drop for CloudWriter {
    fn drop(&mut self) {
        // The writer is still open only after an earlier error, which takes precedence.
        let _ = self.finish_writing();
    }
}

/// Writes `points` to `path` in local metres, with no CRS.
pub fn write_cloud(path: &Path, points: impl Iterator<Item = CloudPoint>) -> Result<()> {
    let mut writer = CloudWriter::create_file(
        path,
        CloudGeoreference { crs: None, origin: DVec2::ZERO, metres_per_unit: DVec2::ONE },
    )?;
    writer.write_points(points)?;
    writer.close_file().map(drop)
}

const MAX_POINT_COUNT: u64 = 200_000_000;

/// Opens the LAS or LAZ file at `path`, after validating the declared sizes and point count.
pub fn open_cloud(path: &Path) -> Result<Reader> {
    crate::common::input::register_input(path);
    let sizes = LasSizeValidator::from_file(File::open(path).in_file(path)?);
    let sizes = sizes.ok_or_else(|| Error::file(path, "is not a point cloud; give a LAS, LAZ or COPC file"))?;
    let length_error = || Err(corrupt_file_error(path, "a declared length is longer than the file"));
    if !sizes.has_valid_table_sizes() {
        return length_error();
    }
    let reader = catch_parser_panic(path, || Reader::from_path(path).map_err(|error| corrupt_file_error(path, error)))?;
    match reader.header().number_of_points() {
        ..=MAX_POINT_COUNT if sizes.has_valid_layer_sizes(reader.header()) => Ok(reader),
        ..=MAX_POINT_COUNT => length_error(),
        count => {
            Err(Error::file(path, format!("has {count} points, but the limit is {MAX_POINT_COUNT}; cut it into tiles")))
        }
    }
}
