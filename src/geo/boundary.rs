//! A plot boundary, read from a vector layer or a KML file.

use std::path::Path;

use bevy::math::{DAffine2, DVec2, UVec2};
use geo::orient::Direction;
use geo::{
    Area, Coord, Geometry, Intersects, LineString, MapCoords, MultiPolygon, Orient, Point, Polygon, unary_union,
};

use super::{Crs, VectorLayer, Window, fill_ring, get_extension, has_valid_coordinates, list_polygons};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_DATA_MB, parse_xml, read_text};

const NAME_COLUMNS: [&str; 4] = ["name", "plot", "stand", "id"];

/// One or more polygons in an image's map coordinates.
pub struct PlotBoundary {
    /// Each polygon, with the name of its feature.
    pub parts: Vec<(String, Polygon)>,
    /// The union of the polygons.
    pub area: MultiPolygon,
}

impl PlotBoundary {
    /// Reads every polygon and closed line in `path`, and reprojects them to `crs`.
    pub fn from_file(path: &Path, crs: Option<&Crs>) -> Result<Self> {
        let (features, source_crs) = match get_extension(path).as_str() {
            "kml" => (read_kml_features(path)?, Some(Crs::from_epsg(4326))),
            extension if VectorLayer::EXTENSIONS.contains(&extension) => read_layer_features(path)?,
            _ => return Err(Error::file(path, "must be a GeoPackage, GeoJSON, shapefile or KML with polygons")),
        };
        let convert = Crs::create_conversion(source_crs.as_ref(), crs).in_file(path)?;
        let reproject_polygon = |polygon: Polygon| {
            polygon.map_coords(|point| convert(point.x_y().into()).to_array().into()).orient(Direction::Default)
        };
        let mut parts = Vec::new();
        for ((name, geometry), feature_number) in features.into_iter().zip(1..) {
            let name = name.filter(|name| !name.is_empty()).unwrap_or(format!("{feature_number}"));
            parts.extend(list_polygons(geometry).into_iter().map(|polygon| (name.clone(), reproject_polygon(polygon))));
        }
        if !parts.iter().all(|(_, polygon)| has_valid_coordinates(polygon)) {
            return Err(Error::file(path, "has points that are off the image's map; check its coordinate system"));
        }
        parts.retain(|(_, polygon)| polygon.unsigned_area() > 0.0);
        if parts.is_empty() {
            return Err(Error::file(path, "holds no polygon"));
        }
        Ok(Self { area: unary_union(parts.iter().map(|(_, polygon)| polygon)), parts })
    }

    /// Whether the map `point` is inside or on the boundary.
    pub fn contains_point(&self, point: DVec2) -> bool {
        self.area.intersects(&Point::from(point.to_array()))
    }

    /// Whether the area intersects `window` expanded by `margin_px`.
    pub fn intersects_window(&self, window: Window, map_from_pixel: DAffine2, margin_px: f64) -> bool {
        let centre = window.corner.as_dvec2() + window.size.as_dvec2() / 2.0;
        let expanded = window.list_corners().map(|corner| corner + (corner - centre).signum() * margin_px);
        let ring = expanded.map(|corner| map_from_pixel.transform_point2(corner).to_array());
        self.area.intersects(&Polygon::new(ring.into_iter().collect(), Vec::new()))
    }

    /// Iterates over the exterior vertices in pixel coordinates.
    pub fn iter_vertices_px(&self, map_from_pixel: DAffine2) -> impl Iterator<Item = DVec2> {
        let (pixel_from_map, points) = (map_from_pixel.inverse(), self.area.iter().flat_map(Polygon::exterior));
        points.map(move |point| pixel_from_map.transform_point2(point.x_y().into()))
    }

    /// Rasterises the area to a row-major mask of `size`, `true` inside.
    pub fn rasterise_mask(&self, size: UVec2, map_from_pixel: DAffine2) -> Vec<bool> {
        let (mut inside, pixel_from_map) = (vec![false; size.element_product() as usize], map_from_pixel.inverse());
        for ring in self.area.iter().flat_map(|polygon| polygon.interiors().iter().chain([polygon.exterior()])) {
            let ring: Vec<_> =
                ring.coords().map(|point| pixel_from_map.transform_point2(point.x_y().into()).as_vec2()).collect();
            fill_ring(&ring, size, |span| inside[span].iter_mut().for_each(|pixel| *pixel ^= true));
        }
        inside
    }
}

type BoundaryFeatures = Vec<(Option<String>, Geometry)>;

fn read_layer_features(path: &Path) -> Result<(BoundaryFeatures, Option<Crs>)> {
    let VectorLayer { table, geometries, crs } = VectorLayer::from_file(path)?;
    let column = NAME_COLUMNS
        .iter()
        .find_map(|name| table.names.iter().position(|column_name| column_name.eq_ignore_ascii_case(name)));
    let names = table.rows.iter().map(|row| column.and_then(|column| row.get_text(column)).map(str::to_owned));
    Ok((names.zip(geometries).filter_map(|(name, geometry)| Some((name, geometry?))).collect(), crs))
}

fn read_kml_features(path: &Path) -> Result<BoundaryFeatures> {
    let text = read_text(path, MAX_DATA_MB)?;
    let document = parse_xml(&text).in_file(path)?;
    let parse_point = |triple: &str| {
        let mut numbers = triple.split(',').map(|number| number.parse().ok());
        Some(Coord { x: numbers.next()??, y: numbers.next()?? })
    };
    let mut features = Vec::new();
    for polygon_node in document.descendants().filter(|node| node.has_tag_name("Polygon")) {
        let rings = polygon_node.descendants().filter(|node| node.has_tag_name("coordinates"));
        let rings = rings.map(|ring| ring.text()?.split_whitespace().map(parse_point).collect());
        let mut rings: Vec<LineString> = (rings.collect::<Option<Vec<_>>>().filter(|rings| !rings.is_empty()))
            .ok_or_else(|| Error::file(path, "has a polygon whose coordinates are not longitude,latitude"))?;
        let placemark = polygon_node.ancestors().find(|node| node.has_tag_name("Placemark"));
        let name = placemark.and_then(|placemark| placemark.children().find(|node| node.has_tag_name("name"))?.text());
        features.push((name.map(str::to_owned), Polygon::new(rings.remove(0), rings).into()));
    }
    Ok(features)
}
