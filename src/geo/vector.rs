//! Reads a GeoPackage, GeoJSON or shapefile layer as a table with a geometry for each row.

use std::path::Path;

use geo::Geometry;
use serde_json::Value;
use shapefile::dbase::FieldValue;

use super::geopackage::GeoPackageFile;
use super::georeference::read_projection_file;
use super::table::workbook::MAX_CELL_COUNT;
use super::{Crs, Row, Table, get_extension};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{catch_parser_panic, corrupt_file_error, read_json, register_input};

/// A vector layer.
pub struct VectorLayer {
    /// The attribute table.
    pub(crate) table: Table,
    /// Each row's geometry.
    pub geometries: Vec<Option<Geometry>>,
    /// The CRS, if the file declares one.
    pub crs: Option<Crs>,
}

impl VectorLayer {
    /// The supported file extensions.
    pub const EXTENSIONS: [&str; 4] = ["gpkg", "geojson", "json", "shp"];

    /// Reads the layer at `path`. From a GeoPackage, reads the layer `crowns` or else the only layer.
    pub fn from_file(path: &Path) -> Result<Self> {
        register_input(path);
        let (names, features, crs) = match get_extension(path).as_str() {
            "gpkg" => read_geopackage(path)?,
            "shp" => catch_parser_panic(path, || read_shapefile(path))?,
            _ => read_geojson(path)?,
        };
        let (rows, geometries) =
            features.into_iter().zip(1..).map(|((cells, geometry), line)| (Row::new(cells, line), geometry)).unzip();
        Ok(Self { table: Table::from_layer(path, names, rows), geometries, crs })
    }
}

/// Parses `text` as a WKT point or polygon, with the EPSG code of an optional prefix such as `SRID=4326;`.
pub fn parse_wkt_geometry(text: &str) -> Option<(Geometry, Option<u32>)> {
    let (code, text) = match text.split_once(';') {
        Some((prefix, text)) => (Some(prefix.strip_prefix("SRID=")?.parse().ok()?), text.trim_start()),
        None => (None, text),
    };
    // The parser recurses into collections without a depth limit.
    let is_prefix = |kind: &&str| text.get(..kind.len()).is_some_and(|start| start.eq_ignore_ascii_case(kind));
    ["POINT", "POLYGON", "MULTIPOINT", "MULTIPOLYGON"].iter().find(|kind| is_prefix(kind))?;
    Some((::wkt::TryFromWkt::try_from_wkt_str(text).ok()?, code))
}

type LayerContents = (Vec<String>, Vec<(Vec<String>, Option<Geometry>)>, Option<Crs>);

fn read_geopackage(path: &Path) -> Result<LayerContents> {
    let package = GeoPackageFile::open_read_only(path)?;
    let (layer, crs) = package.find_main_layer("crowns")?;
    let names = package.list_columns(&layer)?;
    let features = package.read_layer(&layer, &names.iter().map(String::as_str).collect::<Vec<_>>())?.into_iter();
    Ok((
        names,
        features.map(|feature| (feature.cells.iter().map(ToString::to_string).collect(), feature.geometry)).collect(),
        crs,
    ))
}

fn read_geojson(path: &Path) -> Result<LayerContents> {
    let file: geojson::FeatureCollection = read_json(path)?;
    // The standard allows only degrees, but GDAL writes other CRSs and declares them in `crs`.
    let epsg_code = file
        .foreign_members
        .as_ref()
        .and_then(|members| members.get("crs")?["properties"]["name"].as_str()?.rsplit(':').next()?.parse().ok());
    let names: std::collections::BTreeSet<_> = file
        .features
        .iter()
        .flat_map(|feature| feature.properties.iter().flat_map(|properties| properties.keys()))
        .cloned()
        .collect();
    if (names.len() * file.features.len()) as u64 > MAX_CELL_COUNT {
        let problem = format!("its features and properties make over {MAX_CELL_COUNT} cells, which is the limit");
        return Err(Error::file(path, format!("{problem}; drop the properties that you do not need")));
    }
    let convert_feature = |feature: geojson::Feature| {
        let format_property = |name: &String| match feature.property(name) {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        };
        (
            names.iter().map(format_property).collect(),
            feature.geometry.as_ref().and_then(|geometry| Geometry::try_from(geometry).ok()),
        )
    };
    let features = file.features.into_iter().map(convert_feature).collect();
    Ok((names.into_iter().collect(), features, Some(Crs::from_epsg(epsg_code.unwrap_or(4326)))))
}

fn read_shapefile(path: &Path) -> Result<LayerContents> {
    ["dbf", "shx", "cpg"].iter().for_each(|extension| register_input(&path.with_extension(extension)));
    let dbf_path = path.with_extension("dbf");
    dbf_path.metadata().in_file(&dbf_path)?;
    let header =
        shapefile::dbase::Reader::from_path(&dbf_path).map_err(|error| corrupt_file_error(&dbf_path, error))?;
    let names: Vec<_> = header.fields().iter().map(|field| field.name().to_owned()).collect();
    let format_value = |value: Option<&FieldValue>| match value {
        Some(FieldValue::Character(Some(text)) | FieldValue::Memo(text)) => text.clone(),
        Some(FieldValue::Numeric(Some(number)) | FieldValue::Double(number) | FieldValue::Currency(number)) => {
            number.to_string()
        }
        Some(FieldValue::Float(Some(number))) => number.to_string(),
        Some(FieldValue::Integer(number)) => number.to_string(),
        Some(FieldValue::Logical(Some(flag))) => flag.to_string(),
        Some(FieldValue::Date(Some(date))) => format!("{}-{:02}-{:02}", date.year(), date.month(), date.day()),
        _ => String::new(),
    };
    let features = shapefile::read(path).map_err(|error| corrupt_file_error(path, error))?;
    let (shape_count, row_count) = (features.len(), header.header().num_records as usize);
    if shape_count != row_count {
        return Err(corrupt_file_error(
            path,
            format!("{shape_count} shapes were read, but its .dbf has {row_count} rows"),
        ));
    }
    let features = features
        .into_iter()
        .map(|(shape, record)| {
            (names.iter().map(|name| format_value(record.get(name))).collect(), shape.try_into().ok())
        })
        .collect();
    Ok((names, features, read_projection_file(path)?.and_then(|wkt| Crs::parse(&wkt))))
}
