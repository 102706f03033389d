//! Reads each row's stem position and crown outline, in the file's coordinates.

use bevy::math::DVec2;
use geo::{BoundingRect, Centroid, Intersects, MapCoords, Point, Polygon};

use super::{AxisResolver, Field, TreeTable};
use crate::common::error::{Error, Result};
use crate::geo::{Crs, find_largest_polygon, parse_wkt_geometry};
use crate::scene::{Crown, LocalFrame, Provenance};

const MAP_AXES: &[Field] = &[Field::X, Field::Y];
const DEGREE_AXES: &[Field] = &[Field::Lon, Field::Lat];
const BOX_SIDES: &[Field] = &[Field::Xmin, Field::Ymin, Field::Xmax, Field::Ymax];
const PIXEL_AXES: &[Field] = &[Field::Col, Field::Row];
/// Coordinates above this value are treated as map coordinates and not as pixels.
const MAX_PIXEL_COORDINATE: f64 = 100_000.0;

/// A tree's position and crown outline.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct TreeLocation {
    /// The stem position.
    pub stem: DVec2,
    /// The crown outline, if the file has one.
    pub outline: Option<Polygon>,
}

/// The coordinate space of a table's positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CoordinateSpace {
    /// A coordinate system, or local metres.
    Map,
    /// WGS 84.
    Degrees,
    /// An image's columns and rows.
    Pixels,
}

/// A table's locations.
pub(crate) struct TreeLocations {
    /// Indexed by row; `None` for an excluded row.
    pub rows: Vec<Option<TreeLocation>>,
    /// The coordinate space of `rows`.
    pub space: CoordinateSpace,
}

impl TreeLocations {
    /// The sets of columns that specify a tree's position, in order of priority.
    pub(crate) const COLUMN_SETS: [&[Field]; 5] = [MAP_AXES, DEGREE_AXES, BOX_SIDES, &[Field::Geometry], PIXEL_AXES];
    /// The [`TableSchema::expected`](super::TableSchema::expected) text for [`Self::COLUMN_SETS`].
    pub(crate) const EXPECTED: &str = "x and y, lon and lat, col and row, xmin, ymin, xmax and ymax, or a WKT geometry; \
        name them as in --column x=East";

    /// Applies `transform` to every point.
    pub(crate) fn transform_points(&mut self, transform: impl Fn(DVec2) -> DVec2) {
        self.rows.iter_mut().flatten().for_each(|location| location.transform_points(&transform));
    }

    /// The stem position of every included row.
    pub(crate) fn list_stems(&self) -> Vec<DVec2> {
        self.rows.iter().flatten().map(|location| location.stem).collect()
    }
}

impl TreeLocation {
    /// Applies `transform` to `stem` and `outline`.
    pub(crate) fn transform_points(&mut self, transform: &impl Fn(DVec2) -> DVec2) {
        self.stem = transform(self.stem);
        self.outline = self
            .outline
            .take()
            .map(|outline| outline.map_coords(|point| transform(point.x_y().into()).to_array().into()));
    }
}

impl TreeTable {
    /// Parses the WKT column into `geometries`.
    pub(super) fn parse_geometries(&mut self) {
        let Some(column) = self.get_column(Field::Geometry).filter(|_| !self.is_layer) else { return };
        for row in &self.table.rows {
            let (geometry, code) = row.get_text(column).and_then(parse_wkt_geometry).unzip();
            self.geometries.push(geometry);
            self.crs = self.crs.take().or_else(|| code?.map(Crs::from_epsg));
        }
    }

    /// The position fields, preferring those assigned by `--column`. Empty for a vector layer.
    pub(crate) fn get_location_fields(&self) -> &'static [Field] {
        let iter_available =
            || TreeLocations::COLUMN_SETS.into_iter().filter(|fields| !self.is_layer && self.has_fields(fields));
        let has_values = |fields: &&[Field]| {
            self.get_column(fields[0]).is_some_and(|column| self.table.iter_texts(column).next().is_some())
        };
        let assigned = iter_available().find(|fields| self.are_assigned(fields));
        assigned.or_else(|| iter_available().find(has_values)).or_else(|| iter_available().next()).unwrap_or_default()
    }

    fn are_assigned(&self, fields: &[Field]) -> bool {
        fields.iter().all(|&field| self.is_assigned(field))
    }

    fn get_point(&self, row: usize, fields: &[Field], is_in_metres: bool) -> Option<DVec2> {
        let get_coordinate = |field: Field| {
            let binding = self.bindings[field as usize].first()?;
            if is_in_metres {
                binding.get_value(row)
            } else {
                binding.values.get(row).copied().filter(|value| !value.is_nan())
            }
        };
        Some(DVec2::new(get_coordinate(fields[0])?, get_coordinate(fields[1])?))
    }

    /// The position of `row` without unit conversion, as a key for duplicate detection.
    pub(super) fn get_raw_position(&self, row: usize) -> Option<DVec2> {
        let get_geometry_centroid = || Some(self.geometries.get(row)?.as_ref()?.centroid()?.x_y().into());
        let get_box_centre =
            || Some(self.get_point(row, BOX_SIDES, false)?.midpoint(self.get_point(row, &BOX_SIDES[2..], false)?));
        let get_column_point =
            || [MAP_AXES, DEGREE_AXES, PIXEL_AXES].iter().find_map(|axes| self.get_point(row, axes, false));
        if self.is_layer {
            get_geometry_centroid()
        } else {
            get_box_centre().or_else(get_geometry_centroid).or_else(get_column_point)
        }
    }

    /// A row's longitude and latitude.
    pub(crate) fn get_degrees(&self, row: usize) -> Option<DVec2> {
        self.get_point(row, DEGREE_AXES, false)
    }

    fn get_location(&self, row: usize, fields: &[Field], is_in_metres: bool) -> Option<TreeLocation> {
        let geometry = self.geometries.get(row).and_then(Option::as_ref);
        let outline = geometry.cloned().and_then(find_largest_polygon);
        let is_within_bounds = |stem: &DVec2, outline: &Polygon| {
            outline.bounding_rect().is_some_and(|bounds| bounds.intersects(&Point::from(stem.to_array())))
        };
        match *fields {
            [_, _] => {
                let stem = self.get_point(row, fields, is_in_metres)?;
                Some(TreeLocation { stem, outline: outline.filter(|outline| is_within_bounds(&stem, outline)) })
            }
            [_, _, _, _] => {
                let [first, second] = [self.get_point(row, fields, false)?, self.get_point(row, &fields[2..], false)?];
                let (stem, radii) = (first.midpoint(second), (second - first).abs() / 2.0);
                let frame = LocalFrame { origin: stem, metres_per_unit: DVec2::ONE };
                let ellipse =
                    Crown::from_radii(stem, [radii.y, radii.x, radii.y, radii.x], &frame, Provenance::IMPORTED);
                Some(TreeLocation { stem, outline: Some(ellipse.outline) })
            }
            _ => {
                // Native layers store the stem position, which may differ from the centroid.
                let stored_stem = self.get_point(row, MAP_AXES, false).filter(|_| self.is_native_format);
                let stored_stem =
                    stored_stem.filter(|stem| outline.as_ref().is_some_and(|outline| is_within_bounds(stem, outline)));
                let get_centroid =
                    || Some(outline.as_ref().map_or(geometry?.centroid(), Polygon::centroid)?.x_y().into());
                Some(TreeLocation { stem: stored_stem.or_else(get_centroid)?, outline })
            }
        }
    }

    /// Reads every row's location, and excludes the rows that have no position.
    ///
    /// If `has_crs`, coordinates are in the CRS's unit regardless of the heading; otherwise they are converted to
    /// metres.
    pub(crate) fn read_locations(&mut self, has_crs: bool) -> Result<TreeLocations> {
        let (fields, mut rows) = (self.get_location_fields(), vec![None; self.table.rows.len()]);
        for row in self.iter_rows().collect::<Vec<_>>() {
            rows[row] = self.get_location(row, fields, !has_crs).filter(|location| location.stem.is_finite());
            if rows[row].is_none() {
                self.exclude_row(row, "no position");
            }
        }
        self.check_not_empty()?;
        let mut locations = TreeLocations { rows, space: CoordinateSpace::Map };
        let is_pixel =
            |location: &TreeLocation| (0.0..MAX_PIXEL_COORDINATE).contains(&location.stem.x) && location.stem.y >= 0.0;
        // DeepForest's points and polygons are in the pixels of `image_path`, until they are georeferenced.
        let is_from_detector = self.has_fields(&[Field::Image])
            && !self.is_layer
            && (self.has_fields(&[Field::Score])
                || self.get_column(Field::Species).is_some_and(|column| self.headings[column].key == "label"))
            && locations.rows.iter().flatten().all(is_pixel)
            && !super::are_degrees(&locations.list_stems());
        let is_stated = fields
            .first()
            .and_then(|&field| self.get_column(field))
            .is_some_and(|column| self.headings[column].is_in_pixels);
        if fields == DEGREE_AXES {
            locations.space = CoordinateSpace::Degrees;
        } else if fields == BOX_SIDES || fields == PIXEL_AXES || is_from_detector || is_stated {
            locations.space = CoordinateSpace::Pixels;
        }
        Ok(locations)
    }

    /// Converts `locations` from `source_crs` to `target_crs`, correcting unambiguously swapped axes and degrees.
    pub(crate) fn convert_locations(
        &mut self,
        locations: &mut TreeLocations,
        [source_crs, target_crs]: [Option<&Crs>; 2],
        is_on_site: Option<&dyn Fn(DVec2) -> bool>,
    ) -> Result<()> {
        let fields = self.get_location_fields();
        let may_swap = fields.len() != 2 || !self.are_assigned(fields);
        let resolver = AxisResolver { source_crs, target_crs, is_on_site, may_swap };
        let (convert, note) =
            resolver.find_conversion(&locations.list_stems()).map_err(|problem| Error::file(self.path(), problem))?;
        locations.transform_points(convert);
        note.into_iter().for_each(|note| self.notes.add_sentence(note));
        Ok(())
    }
}
