//! Tree editing operations: move, resize, change species, split and merge.

use bevy::math::DVec2;
use geo::{BooleanOps, Centroid, ConvexHull, MapCoords, MultiPolygon, Polygon};

use super::species::SIZE_LIMITS;
use super::{
    Crown, Detection, Estimate, GrowthOverrides, LocalFrame, PHOTO_SCALE_COLUMN, PartialTree, Plot, Position,
    Provenance, Taxon, Tree, TreeId, TreeRef, Vitality,
};
use crate::common::error::Result;
use crate::common::statistics::compute_median;
use crate::geo::{Cell, Window, find_largest_polygon};

/// The size of the half-planes of a split, which exceeds any crown radius.
const HALF_PLANE_SIZE_M: f64 = 500.0;
/// The number of nearest neighbours used to estimate an added tree's proportions.
const NEIGHBOUR_COUNT: usize = 8;
/// Bounds the ratio of the neighbours' sizes to their species' allometry.
const MAX_NEIGHBOUR_RATIO: f64 = 1.5;
/// The attributes that describe a tree's location and not the tree, and so apply to both parts of a split.
const LOCATION_ATTRIBUTES: [&str; 4] = ["plot", "plot_area_ha", "photo", PHOTO_SCALE_COLUMN];

fn transform_polygon(outline: &Polygon, map: impl Fn(DVec2) -> DVec2 + Copy) -> Polygon {
    outline.map_coords(|point| map(point.x_y().into()).to_array().into())
}

impl Crown {
    /// Returns the crown scaled about `stem` to `width_m`.
    pub fn with_width(&self, stem: DVec2, width_m: f64, source: Provenance) -> Self {
        let scale = width_m / self.width_m;
        Self {
            outline: transform_polygon(&self.outline, |point| stem + (point - stem) * scale),
            area_m2: self.area_m2 * scale * scale,
            width_m,
            colour: self.colour,
            source,
        }
    }

    /// Returns the outline in metres east and north of `origin`.
    pub fn to_local_outline(&self, origin: DVec2, frame: &LocalFrame) -> Polygon {
        transform_polygon(&self.outline, |point| (point - origin) * frame.metres_per_unit)
    }
}

impl Tree {
    /// Returns the tree translated so that its stem is at `position`.
    pub fn with_position(mut self, position: DVec2, plot: &Plot) -> Self {
        let offset = position - self.position.0;
        (self.position, self.crown.outline) =
            (Position(position), transform_polygon(&self.crown.outline, |point| point + offset));
        self.with_pixel_columns(plot)
    }

    /// Returns the tree with the species `name`, and with its branching overrides cleared.
    pub fn with_species(self, name: &str, source: Provenance) -> Self {
        Self {
            taxon: Taxon { name: name.to_owned(), source },
            growth_overrides: GrowthOverrides { profile: self.growth_overrides.profile, ..GrowthOverrides::default() },
            ..self
        }
    }

    /// Returns the tree with `centroid_px` and `box_px` recomputed from its position and outline.
    pub fn with_pixel_columns(self, plot: &Plot) -> Self {
        let Some(source_from_map) = plot.imagery.map_from_source.map(|map_from_source| map_from_source.inverse())
        else {
            return self;
        };
        let pixels =
            self.crown.outline.exterior().coords().map(|point| source_from_map.transform_point2(point.x_y().into()));
        let [low, high] = Window::compute_bounds(pixels);
        let centroid_px = Some(source_from_map.transform_point2(self.position.0).to_array());
        Self {
            detection: Detection { centroid_px, box_px: Some([low.x, low.y, high.x, high.y]), ..self.detection },
            ..self
        }
    }

    /// Splits the tree along `line`, given as two map points. Returns `None` if `line` does not intersect the crown.
    ///
    /// The larger part keeps the id, the measurements and the attributes; the smaller gets `new_id`.
    pub fn split_along_line(&self, line: [DVec2; 2], new_id: TreeId, plot: &Plot) -> Option<[Self; 2]> {
        let [from, to] = line.map(|point| (point - self.position.0) * plot.georeference.frame.metres_per_unit);
        let (along, outline) = (
            HALF_PLANE_SIZE_M * (to - from).try_normalize()?,
            self.crown.to_local_outline(self.position.0, &plot.georeference.frame),
        );
        let clip_to_half_plane = |side: f64| {
            let corners = [-along, along, along + side * along.perp(), side * along.perp() - along];
            let plane = Polygon::new(corners.iter().map(|corner| (from + corner).to_array()).collect(), Vec::new());
            self.with_outline(&find_largest_polygon(outline.intersection(&plane).into())?, plot)
        };
        let mut halves = [clip_to_half_plane(1.0)?, clip_to_half_plane(-1.0)?];
        halves.sort_by(|a, b| b.crown.area_m2.total_cmp(&a.crown.area_m2));
        let [larger, mut smaller] = halves;
        let location_attributes = self.attributes.iter().filter(|(name, _)| LOCATION_ATTRIBUTES.contains(&&**name));
        (smaller.id, smaller.attributes) = (new_id, location_attributes.cloned().collect());
        Some([larger, smaller.without_measurements(self.crown.width_m, plot)])
    }

    /// Replaces the measured sizes inherited from a parent of crown width `parent_width_m` with modelled sizes.
    pub(super) fn without_measurements(mut self, parent_width_m: f64, plot: &Plot) -> Self {
        let allometry = &plot.library.resolve_name(&self.taxon.name).0.allometry;
        let [part_dbh_cm, parent_dbh_cm] =
            [self.crown.width_m, parent_width_m].map(|width_m| allometry.predict_dbh_from_crown_width(width_m));
        let ratios = [
            allometry.predict_height_m(part_dbh_cm) / allometry.predict_height_m(parent_dbh_cm),
            part_dbh_cm / parent_dbh_cm,
        ];
        let [height_m, dbh_cm] = [0, 1].map(|index| match self.sizes.get_height_and_dbh()[index] {
            size if size.source.is_measured() => {
                Estimate::new(size.with_scale(ratios[index], SIZE_LIMITS[index]).value, Provenance::NEIGHBOUR)
            }
            size => size.clone(),
        });
        (self.sizes.dbh_cm, self.sizes.crown_base_source) = (dbh_cm, Provenance::ALLOMETRY);
        self.sizes.set_height(height_m);
        self.growth_overrides.profile = None;
        self
    }

    /// Creates a user-added tree, with the nearest live tree's species and sizes modelled from its crown width.
    ///
    /// `width_m` is the crown width that the user drew; `None` uses the neighbours' median.
    pub fn from_neighbours<'a>(
        id: TreeId,
        position: DVec2,
        width_m: Option<f64>,
        nearby_trees: impl Iterator<Item = TreeRef<'a>>,
        plot: &Plot,
    ) -> Result<Self> {
        let distance_m =
            |tree: &TreeRef| ((tree.position.0 - position) * plot.georeference.frame.metres_per_unit).length();
        let mut neighbours: Vec<_> =
            nearby_trees.filter(|tree| tree.taxon.get_vitality(&plot.library) == Vitality::Live).collect();
        neighbours.sort_by(|a, b| distance_m(a).total_cmp(&distance_m(b)));
        neighbours.truncate(NEIGHBOUR_COUNT);
        let taxon = match neighbours.first() {
            Some(nearest) => Taxon { name: nearest.taxon.name.clone(), source: Provenance::NEIGHBOUR },
            None => Taxon { name: "broadleaf".to_owned(), source: Provenance::ASSUMED },
        };
        let crown_source = if width_m.is_some() { Provenance::USER } else { Provenance::NEIGHBOUR };
        let width_m = width_m.or(compute_median(neighbours.iter().map(|tree| tree.crown.width_m)));
        let crown = width_m
            .map(|width_m| Crown::from_radii(position, [width_m / 2.0; 4], &plot.georeference.frame, crown_source));

        let allometry = &plot.library.resolve_name(&taxon.name).0.allometry;
        let scale_to_neighbours = |value: f64, [min, max]: [f64; 2], ratio: &dyn Fn(&TreeRef) -> f64| {
            let ratio =
                compute_median(neighbours.iter().map(ratio))?.clamp(MAX_NEIGHBOUR_RATIO.recip(), MAX_NEIGHBOUR_RATIO);
            Some(Estimate::new((value * ratio).clamp(min, max), Provenance::NEIGHBOUR))
        };
        let dbh_cm = width_m.and_then(|width_m| {
            scale_to_neighbours(allometry.predict_dbh_from_crown_width(width_m), SIZE_LIMITS[1], &|tree| {
                tree.sizes.dbh_cm.value / allometry.predict_dbh_from_crown_width(tree.crown.width_m)
            })
        });
        let height_m = dbh_cm.as_ref().and_then(|dbh_cm| {
            scale_to_neighbours(allometry.predict_height_m(dbh_cm.value), SIZE_LIMITS[0], &|tree| {
                tree.sizes.height_m.value / allometry.predict_height_m(tree.sizes.dbh_cm.value)
            })
        });
        let partial_tree = PartialTree { position, taxon, crown, height_m, dbh_cm, crown_base_m: None };
        Ok(partial_tree.into_tree(id, plot)?.with_pixel_columns(plot))
    }

    /// Merges `trees` into one whose crown is their convex hull. Returns `None` if that exceeds the maximum crown
    /// width.
    ///
    /// The base tree has the most field measurements, with ties broken by height. Its missing measurements and
    /// attributes are copied from the other trees.
    pub fn from_merged_trees(trees: &[Self], plot: &Plot) -> Option<Self> {
        let compute_rank = |tree: &Self| {
            let measurement_count =
                tree.sizes.get_height_and_dbh().iter().filter(|size| size.source.is_ground_truth()).count();
            (measurement_count, tree.sizes.height_m.value.to_bits())
        };
        let mut merged = trees.iter().max_by_key(|tree| compute_rank(tree))?.clone();
        for Self { taxon, sizes, attributes, .. } in trees {
            if sizes.height_m.source.class() > merged.sizes.height_m.source.class() {
                merged.sizes.set_height(sizes.height_m.clone());
            }
            if sizes.dbh_cm.source.class() > merged.sizes.dbh_cm.source.class() {
                merged.sizes.dbh_cm = sizes.dbh_cm.clone();
            }
            if taxon.source.class() > merged.taxon.source.class() {
                merged = merged.with_species(&taxon.name, taxon.source.clone());
            }
            for (name, cell) in attributes.iter() {
                if *merged.attributes.get(name) == Cell::Empty {
                    merged.attributes.set(name.clone(), cell.clone());
                }
            }
        }
        let outlines =
            trees.iter().map(|tree| tree.crown.to_local_outline(merged.position.0, &plot.georeference.frame));
        merged.with_outline(&outlines.collect::<MultiPolygon>().convex_hull(), plot)
    }

    /// Returns the tree with `outline`, in metres from the stem. An unmeasured DBH is rescaled with the crown width.
    fn with_outline(&self, outline: &Polygon, plot: &Plot) -> Option<Self> {
        let outline =
            transform_polygon(outline, |point| self.position.0 + point / plot.georeference.frame.metres_per_unit);
        let mut tree = Self { position: Position(outline.centroid()?.x_y().into()), ..self.clone() };
        tree.crown = Crown {
            colour: self.crown.colour,
            ..Crown::from_outline(outline, &plot.georeference.frame, Provenance::USER)
        };
        if !self.sizes.dbh_cm.source.is_measured() {
            let allometry = &plot.library.resolve_name(&self.taxon.name).0.allometry;
            let [new_dbh_cm, old_dbh_cm] =
                [&tree, self].map(|tree| allometry.predict_dbh_from_crown_width(tree.crown.width_m));
            tree.sizes.dbh_cm = self.sizes.dbh_cm.with_scale((new_dbh_cm / old_dbh_cm).sqrt(), SIZE_LIMITS[1]);
        }
        (SIZE_LIMITS[2][0]..=SIZE_LIMITS[2][1]).contains(&tree.crown.width_m).then(|| tree.with_pixel_columns(plot))
    }
}
