//! Rasters, coordinate systems and vector files. This module is independent of the tree model.
//!
//! Three spaces are named throughout the crate: *pixel* (columns and rows from an image's top-left
//! corner), *map* (the source's CRS, in `f64`) and *scene* (metres from a local origin, in `f32`).

mod aerial_image;
mod boundary;
mod cell;
mod cloud;
mod crs;
mod drone;
mod footprint;
mod format;
mod gdal_metadata;
mod geo_keys;
pub mod geopackage;
mod georeference;
mod geotiff;
mod height_raster;
mod image_file;
mod image_list;
mod las_sizes;
mod polygon;
mod raster;
mod resample;
mod table;
mod vector;
mod void;
mod window;
pub(crate) mod wkt;

pub use aerial_image::{AerialImage, ImagePlacement, PixelGrid};
pub use boundary::PlotBoundary;
pub(crate) use cell::write_csv;
pub use cell::{Cell, CellType};
pub(crate) use cloud::{CloudGeoreference, CloudWriter, open_cloud};
pub use cloud::{CloudPoint, write_cloud};
pub use crs::Crs;
pub(crate) use crs::{WGS84_ECCENTRICITY_SQUARED, WGS84_SEMI_MAJOR_M, infer_height_unit_m};
pub use drone::CameraStation;
pub(crate) use footprint::{PixelRectangle, find_valid_rectangles, trace_footprint};
pub(crate) use geo_keys::GeoKeys;
pub use georeference::Georeference;
pub(crate) use georeference::{
    DEFAULT_MAP_FROM_PIXEL, convert_affine_to_gdal, convert_gdal_to_affine, format_world_file,
};
pub(crate) use height_raster::{HeightRaster, ImageFootprint};
pub use image_file::ImageFile;
pub(crate) use image_list::ImageList;
pub(crate) use polygon::{compute_iou, fill_ring, find_largest_polygon, has_valid_coordinates, list_polygons};
pub use raster::write_raster;
pub use table::DecimalMark;
pub(crate) use table::{
    MeasurementUnit, ParsedNumber, Row, Table, fold_name, get_extension, parse_degrees, tokenize_name,
};
pub(crate) use vector::{VectorLayer, parse_wkt_geometry};
pub use window::Window;
pub(crate) use window::linearise_transform;
