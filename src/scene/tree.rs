//! The ECS components of a tree entity.

use bevy::ecs::query::QueryData;
use bevy::math::DVec2;
use bevy::prelude::*;
use geo::{Area, BoundingRect, MapCoords, Polygon};

use super::species::SIZE_LIMITS;
use super::{Attributes, GrowthOverrides, LocalFrame, Plot, Provenance};
use crate::common::colour::Srgb;
use crate::geo::Cell;

/// The column that stores the ratio of a crown's true size to its apparent size in a drone photo.
pub const PHOTO_SCALE_COLUMN: &str = "photo_scale";

const MIN_HEIGHT_TO_BASE_RATIO: f64 = 1.2;

/// The id of a tree in every file. It is never reused within a scene.
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[component(immutable)]
pub struct TreeId(pub u64);

impl TreeId {
    /// The point label of `TreeId(0)`, because label 0 means no tree in a point cloud.
    pub const ZERO_POINT_LABEL: u32 = u32::MAX - 1;

    /// Returns the tree's label in a point cloud, or `None` if the id is `ZERO_POINT_LABEL` or greater.
    pub fn to_point_label(self) -> Option<u32> {
        let label = u32::try_from(self.0).ok().filter(|&label| label < Self::ZERO_POINT_LABEL)?;
        Some(if label == 0 { Self::ZERO_POINT_LABEL } else { label })
    }

    /// The inverse of [`Self::to_point_label`].
    pub fn from_point_label(label: u32) -> Self {
        Self(if label == Self::ZERO_POINT_LABEL { 0 } else { label.into() })
    }
}

/// The stem position in map coordinates.
#[derive(Component, Clone, Copy, Debug, PartialEq)]
#[component(immutable)]
pub struct Position(pub DVec2);

/// The crown's vertical projection.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable)]
pub struct Crown {
    /// The outline in map coordinates.
    pub outline: Polygon,
    /// The area inside the outline.
    pub area_m2: f64,
    /// The mean of the outline's east-west and north-south extents.
    pub width_m: f64,
    /// The colour of the crown's sunlit side in the image.
    pub colour: Option<Srgb>,
    /// The provenance of `outline`.
    pub source: Provenance,
}

/// The species name and its provenance.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[component(immutable)]
pub struct Taxon {
    /// Any name that [`Library::resolve_name`](super::species::Library::resolve_name) accepts.
    pub name: String,
    /// The provenance of `name`.
    pub source: Provenance,
}

/// A size with its interval and provenance.
#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    /// The point estimate.
    pub value: f64,
    /// The 90% interval, if known.
    pub interval: Option<[f64; 2]>,
    /// The provenance of `value`.
    pub source: Provenance,
}

/// A tree's height, DBH and crown base height.
#[derive(Component, Clone, Debug, PartialEq)]
#[component(immutable)]
pub struct Sizes {
    /// The height of the highest point.
    pub height_m: Estimate,
    /// The stem's diameter at 1.3 m.
    pub dbh_cm: Estimate,
    /// The height of the lowest live branch.
    pub crown_base_m: f64,
    /// The provenance of `crown_base_m`.
    pub crown_base_source: Provenance,
}

/// The detector's output for a tree. All fields are `None` if the tree was not detected in an image.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[component(immutable)]
pub struct Detection {
    /// The network's confidence, from 0 to 1.
    pub score: Option<f64>,
    /// The crown's centroid, in the source image's pixels.
    pub centroid_px: Option<[f64; 2]>,
    /// The crown's bounding box in source pixels, as `[col_min, row_min, col_max, row_max]`.
    pub box_px: Option<[f64; 4]>,
}

/// All components of a tree, as plain data or as a bundle to spawn.
#[derive(Bundle, Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "each component documents itself")]
pub struct Tree {
    pub id: TreeId,
    pub position: Position,
    pub crown: Crown,
    pub taxon: Taxon,
    pub sizes: Sizes,
    pub detection: Detection,
    pub growth_overrides: GrowthOverrides,
    pub attributes: Attributes,
}

/// Queries every component of a [`Tree`].
#[derive(QueryData)]
#[query_data(derive(Clone, Copy))]
#[expect(missing_docs, reason = "each component documents itself")]
pub struct TreeParts {
    pub id: &'static TreeId,
    pub position: &'static Position,
    pub crown: &'static Crown,
    pub taxon: &'static Taxon,
    pub sizes: &'static Sizes,
    pub detection: &'static Detection,
    pub growth_overrides: &'static GrowthOverrides,
    pub attributes: &'static Attributes,
}

/// A borrowed tree, from a query or from [`Tree::as_parts`].
pub type TreeRef<'a> = TreePartsItem<'a, 'a>;

impl Tree {
    /// Creates a tree with empty `detection`, `growth_overrides` and `attributes`.
    pub fn new(id: TreeId, position: Position, crown: Crown, taxon: Taxon, sizes: Sizes) -> Self {
        Self {
            id,
            position,
            crown,
            taxon,
            sizes,
            detection: default(),
            growth_overrides: default(),
            attributes: default(),
        }
    }

    /// Returns the crown outline as it appears in the image of `plot`, including a drone photo's perspective shift.
    pub fn get_apparent_outline(&self, plot: &Plot) -> Polygon {
        match (self.attributes.get(PHOTO_SCALE_COLUMN), plot.imagery.map_from_source.zip(self.detection.centroid_px)) {
            (&Cell::Number(scale @ 0.1..), Some((map_from_source, centroid_px))) => {
                let centroid = map_from_source.transform_point2(centroid_px.into());
                let to_apparent_point = |point: DVec2| centroid + (point - self.position.0) / scale;
                self.crown.outline.map_coords(|point| to_apparent_point(point.x_y().into()).to_array().into())
            }
            _ => self.crown.outline.clone(),
        }
    }

    /// Borrows the components as a query item.
    pub fn as_parts(&self) -> TreeRef<'_> {
        let Self { id, position, crown, taxon, sizes, detection, growth_overrides, attributes } = self;
        TreeRef { id, position, crown, taxon, sizes, detection, growth_overrides, attributes }
    }
}

impl TreePartsItem<'_, '_> {
    /// An owned copy, which can be sent to another thread.
    pub fn to_tree(self) -> Tree {
        Tree {
            id: *self.id,
            position: *self.position,
            crown: self.crown.clone(),
            taxon: self.taxon.clone(),
            sizes: self.sizes.clone(),
            detection: self.detection.clone(),
            growth_overrides: self.growth_overrides.clone(),
            attributes: self.attributes.clone(),
        }
    }
}

impl Crown {
    /// Computes the area and width of `outline`.
    pub fn from_outline(outline: Polygon, frame: &LocalFrame, source: Provenance) -> Self {
        let area_m2 = outline.unsigned_area() * frame.metres_per_unit.element_product();
        let width_m = (compute_extents(&outline) * frame.metres_per_unit).element_sum() / 2.0;
        Self { outline, area_m2, width_m, colour: None, source }
    }
}

impl Sizes {
    /// Returns `[height_m, dbh_cm]`.
    pub fn get_height_and_dbh(&self) -> [&Estimate; 2] {
        [&self.height_m, &self.dbh_cm]
    }

    /// Sets `height_m`, and scales `crown_base_m` proportionally unless it is measured and below the new height.
    pub fn set_height(&mut self, mut height_m: Estimate) {
        if self.crown_base_source.is_measured() {
            height_m = height_m.with_minimum_height(self.crown_base_m);
        }
        if !self.crown_base_source.is_measured() || self.crown_base_m >= height_m.value {
            self.crown_base_m *= height_m.value / self.height_m.value;
            self.crown_base_source = Provenance::ALLOMETRY;
        }
        self.height_m = height_m;
    }
}

impl Estimate {
    /// Returns `value` and `interval` multiplied by `factor` and clamped to `min..=max`.
    pub fn with_scale(&self, factor: f64, [min, max]: [f64; 2]) -> Self {
        let scale = |value: f64| (value * factor).clamp(min, max);
        Self {
            value: scale(self.value),
            interval: self.interval.map(|ends| ends.map(scale)),
            source: self.source.clone(),
        }
    }

    /// Scales an unmeasured height so that it exceeds the measured `crown_base_m`.
    pub(super) fn with_minimum_height(self, crown_base_m: f64) -> Self {
        match self.value <= crown_base_m && !self.source.is_measured() {
            true => self.with_scale(MIN_HEIGHT_TO_BASE_RATIO * crown_base_m / self.value, SIZE_LIMITS[0]),
            false => self,
        }
    }

    /// Creates an estimate with no interval.
    pub fn new(value: f64, source: Provenance) -> Self {
        Self { value, interval: None, source }
    }
}

/// The width and height of a polygon's bounding box.
pub fn compute_extents(polygon: &Polygon) -> DVec2 {
    polygon.bounding_rect().map_or(DVec2::ZERO, |bounds| DVec2::new(bounds.width(), bounds.height()))
}
