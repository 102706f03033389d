//! Loads a LAS, LAZ or COPC file into memory, at 20 bytes per point.

use std::path::Path;

use bevy::math::{DVec3, Rect, Vec2, Vec3, Vec3Swizzles};
use las::PointDataBuilder;

use super::attribute::LasAttribute;
use super::header::{compute_metres_per_unit, read_crs};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{catch_parser_panic, corrupt_file_error};
use crate::geo::{Crs, get_extension, open_cloud};
use crate::scene::LocalFrame;

const MAX_EXTENT_M: f32 = 3000.0;
const POINTS_PER_BATCH: u64 = 100_000;
const GROUND_CLASS: u8 = 2;
const NOISE_CLASSES: [u8; 2] = [7, 18];
/// Buildings, water, wires, pylons and bridges. Class 15 is excluded, as some surveys use it for vegetation.
const OTHER_CLASSES: [u8; 6] = [6, 9, 13, 14, 16, 17];

/// A point's surface type, from its ASPRS class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurfaceType {
    /// The ground.
    Ground,
    /// Vegetation or unclassified.
    Vegetation,
    /// Water or a built structure.
    Other,
}

/// One LiDAR return.
#[derive(Clone, Copy, Debug)]
pub struct LidarPoint {
    /// In scene space: metres east, up and south of the cloud's origin.
    pub position: Vec3,
    /// The id of its tree, or 0.
    pub tree_id: u32,
    /// The RGB colour; black if the file has none.
    pub colour: [u8; 3],
    /// The surface type.
    pub surface: SurfaceType,
}

/// The points of a file, excluding noise and withheld points.
pub struct Cloud {
    /// The map's coordinate system, if the file states one.
    pub crs: Option<Crs>,
    /// The transform from map to scene space, whose origin is the centre of the cloud.
    pub frame: LocalFrame,
    /// The elevation of the lowest point, where scene y is zero.
    pub datum_m: f64,
    /// The bounding box of the points in scene x and z.
    pub bounds: Rect,
    /// The points; never empty.
    pub points: Vec<LidarPoint>,
    /// The name of the tree id attribute, if any point has a nonzero id.
    pub id_attribute: Option<String>,
}

impl Cloud {
    /// Whether `path` has a point cloud extension.
    pub fn has_cloud_extension(path: &Path) -> bool {
        ["las", "laz"].contains(&&*get_extension(path))
    }

    /// Reads a file, with tree ids from `id_attribute` or else from an attribute with a default name.
    pub fn from_file(path: &Path, id_attribute: Option<&str>) -> Result<Self> {
        let mut reader = open_cloud(path)?;
        let header = reader.header().clone();
        let (attribute, crs) = (LasAttribute::from_header(&header, id_attribute).in_file(path)?, read_crs(&header));
        let (format, mut batch) = (*header.point_format(), PointDataBuilder::new().for_header(&header).build());
        let axes = [header.transforms().x, header.transforms().y, header.transforms().z];
        let (scale, offset) = (DVec3::from(axes.map(|axis| axis.scale)), DVec3::from(axes.map(|axis| axis.offset)));

        let (mut points, mut reference) = (Vec::new(), None);
        while catch_parser_panic(path, || {
            reader.fill_points(POINTS_PER_BATCH, &mut batch).map_err(|error| corrupt_file_error(path, error))
        })? > 0
        {
            let mut colours = batch.rgb();
            let raw_coordinates = batch.x_raw().zip(batch.y_raw()).zip(batch.z_raw());
            let records = batch.raw_bytes().chunks_exact(batch.record_len());
            for ((((x, y), z), class), record) in raw_coordinates.zip(batch.classification()).zip(records) {
                let colour = colours.as_mut().and_then(Iterator::next).map_or([0; 3], to_rgb8);
                let is_withheld = record[15] & if format.is_extended { 4 } else { 128 } != 0;
                if is_withheld || NOISE_CLASSES.contains(&class) {
                    continue;
                }
                // Subtracting the first point's integer coordinates makes the result translation invariant.
                let raw_coordinates = DVec3::new(x.into(), y.into(), z.into());
                let (start, unit_m) = *reference.get_or_insert_with(|| {
                    (raw_coordinates, compute_metres_per_unit(&header, crs.as_ref(), raw_coordinates * scale + offset))
                });
                let Vec3 { x: east, y: north, z: up } = ((raw_coordinates - start) * scale * unit_m).as_vec3();
                let surface = match class {
                    GROUND_CLASS => SurfaceType::Ground,
                    _ if OTHER_CLASSES.contains(&class) => SurfaceType::Other,
                    _ => SurfaceType::Vegetation,
                };
                let tree =
                    attribute.as_ref().map_or(Ok(0), |attribute| attribute.read_tree_id(record)).in_file(path)?;
                points.push(LidarPoint { position: Vec3::new(east, up, -north), tree_id: tree, colour, surface });
            }
        }

        let (start, unit_m) = reference.ok_or_else(|| Error::file(path, "has no points but noise"))?;
        let [low, high] = [Vec3::min, Vec3::max]
            .map(|select_extreme| points.iter().map(|point| point.position).reduce(select_extreme).unwrap_or_default());
        let (start, size) = (start * scale + offset, high - low);
        if !(start.is_finite() && size.is_finite() && size.max_element() <= MAX_EXTENT_M) {
            let message = format!(
                "spans {:.0} by {:.0} m and {:.0} m in height, but the limit is {MAX_EXTENT_M} m; cut it into tiles, or classify outliers as noise",
                size.x, size.z, size.y
            );
            return Err(Error::file(path, message));
        }
        let centre = ((low + high) / 2.0).with_y(low.y);
        points.iter_mut().for_each(|point| point.position -= centre);
        let reference_frame = LocalFrame { origin: start.xy(), metres_per_unit: unit_m.xy() };
        let has_ids = points.iter().any(|point| point.tree_id != 0);
        if let Some(name) = id_attribute.filter(|_| !has_ids) {
            return Err(Error::file(path, format!("has no point with a {name} above 0; name another attribute")));
        }
        Ok(Self {
            crs,
            frame: LocalFrame { origin: reference_frame.map_from_scene(centre.xz()), ..reference_frame },
            datum_m: start.z * unit_m.z + f64::from(low.y),
            bounds: Rect::from_center_size(Vec2::ZERO, size.xz()),
            points,
            id_attribute: attribute.filter(|_| has_ids).map(|attribute| attribute.name),
        })
    }
}

/// Converts a colour to 8 bits per channel. LAS specifies 16 bits, but many writers store 8.
fn to_rgb8((red, green, blue): (u16, u16, u16)) -> [u8; 3] {
    let shift = if red.max(green).max(blue) > 255 { 8 } else { 0 };
    [red, green, blue].map(|level| (level >> shift) as u8)
}
