//! Stand statistics of a scene or a region.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::f64::consts::PI;

use bevy::prelude::*;
use geo::{BoundingRect, Intersects, MultiPolygon, Point, Polygon};
use rayon::prelude::*;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{RTree, RTreeObject};

use super::cover::CrownCover;
use super::species::SpeciesGroup;
use super::{InForest, OpenScene, Plot, Stage, Tree, TreeParts, TreeRef, Vitality, have_trees_changed};
use crate::common::statistics::compute_mean;

/// The number of dominant trees per hectare, selected by largest DBH.
const DOMINANT_TREES_PER_HA: f64 = 100.0;
/// The fraction of trees treated as dominant if the area is unknown (Weise's rule).
const DOMINANT_FRACTION: f64 = 0.2;
/// The ratio of stem volume to basal area × height.
const FORM_FACTOR: f64 = 0.45;
/// The wood density of conifers and of other trees, in g/cm³.
const WOOD_DENSITIES: [f64; 2] = [0.42, 0.55];

/// Stand statistics of the live trees, except for `tree_count` and the `dead_` fields. Undetected trees are not counted.
///
/// If initialised as a resource, it is updated whenever the open scene's trees change.
#[derive(Resource, Clone, Debug, Default, PartialEq)]
pub struct Stand {
    /// The number of trees, live and dead.
    pub tree_count: usize,
    /// The surveyed area.
    pub area_ha: f64,
    /// The number of stems per hectare.
    pub stems_per_ha: f64,
    /// The stems' cross-sectional area at 1.3 m, per hectare.
    pub basal_area_m2_per_ha: f64,
    /// The stems' volume, by [`Self::EQUATIONS`].
    pub volume_m3_per_ha: f64,
    /// The above-ground dry mass, by [`Self::EQUATIONS`].
    pub biomass_t_per_ha: f64,
    /// The DBH of the tree of mean basal area.
    pub quadratic_mean_dbh_cm: f64,
    /// The mean height.
    pub mean_height_m: f64,
    /// The mean height of the 100 trees of largest DBH per hectare.
    pub dominant_height_m: f64,
    /// The mean crown width.
    pub mean_crown_width_m: f64,
    /// The fraction of the area covered by crowns.
    pub crown_cover: f64,
    /// The number of standing dead trees.
    pub dead_tree_count: usize,
    /// The basal area of the dead trees.
    pub dead_basal_area_m2_per_ha: f64,
    /// The stem volume of the dead trees.
    pub dead_volume_m3_per_ha: f64,
}

/// A named part of a plot.
#[derive(Clone, Debug, PartialEq)]
pub struct Compartment {
    /// The compartment's name.
    pub name: String,
    /// The boundary in map coordinates.
    pub outline: MultiPolygon,
}

impl Compartment {
    /// Groups `polygons` into one compartment per name, in order of first occurrence.
    pub(crate) fn group_by_name(polygons: impl IntoIterator<Item = (String, Polygon)>) -> Vec<Self> {
        let (mut compartments, mut index_by_name) = (Vec::<Self>::new(), HashMap::new());
        for (name, polygon) in polygons {
            let index = *index_by_name.entry(name.clone()).or_insert(compartments.len());
            match compartments.get_mut(index) {
                Some(compartment) => compartment.outline.0.push(polygon),
                None => compartments.push(Self { name, outline: polygon.into() }),
            }
        }
        compartments
    }
}

pub(super) fn plugin(app: &mut App) {
    app.add_systems(
        Update,
        update_stand_statistics.run_if(resource_exists::<Stand>.and_then(have_trees_changed)).in_set(Stage::Measure),
    );
}

fn update_stand_statistics(
    mut commands: Commands,
    plot: If<Res<Plot>>,
    open_scene: Res<OpenScene>,
    trees: Query<(TreeParts, Option<&InForest>)>,
) {
    let open_trees = trees.iter().filter(|&(_, in_forest)| open_scene.contains_tree(in_forest)).map(|(tree, _)| tree);
    commands.insert_resource(Stand::from_trees(open_trees, &plot, None));
}

/// Computes the cross-sectional area of a stem of diameter `dbh_cm`.
pub fn compute_basal_area_m2(dbh_cm: f64) -> f64 {
    PI * (dbh_cm / 200.0).powi(2)
}

/// The stand variables that depend only on DBH and height. Each is `None` if it cannot be computed.
pub(crate) struct StandVariables {
    pub stems_per_ha: Option<f64>,
    pub basal_area_m2_per_ha: Option<f64>,
    pub quadratic_mean_dbh_cm: Option<f64>,
    /// The mean DBH of the dominant trees.
    pub dominant_dbh_cm: Option<f64>,
    /// The mean of the dominant trees' known heights.
    pub dominant_height_m: Option<f64>,
}

impl StandVariables {
    /// Computes the variables from `stems`, given as `(dbh_cm, height_m)` pairs.
    pub(crate) fn from_stems(mut stems: Vec<(f64, Option<f64>)>, area_ha: Option<f64>) -> Self {
        let stem_count = stems.len() as f64;
        let dominant_count = area_ha
            .map_or((DOMINANT_FRACTION * stem_count).ceil(), |area_ha| (DOMINANT_TREES_PER_HA * area_ha).round());
        let dominant_count = (dominant_count as usize).max(1).min(stems.len());
        let compare_descending =
            |a: &(f64, Option<f64>), b: &(f64, Option<f64>)| b.partial_cmp(a).unwrap_or(Ordering::Equal);
        // Sorted input keeps its order, so that its sums are reproducible to the last bit.
        if !stems.is_sorted_by(|a, b| compare_descending(a, b).is_le()) {
            stems.select_nth_unstable_by(dominant_count - 1, compare_descending);
        }
        let dominant_stems = &stems[..dominant_count];
        let divide_by_area = |total: f64| Some(total / area_ha.filter(|&area_ha| area_ha > 0.0)?);
        Self {
            stems_per_ha: divide_by_area(stem_count),
            basal_area_m2_per_ha: divide_by_area(
                stems.iter().fold(0.0, |sum, stem| sum + compute_basal_area_m2(stem.0)),
            ),
            quadratic_mean_dbh_cm: compute_mean(stems.iter().map(|stem| stem.0.powi(2))).map(f64::sqrt),
            dominant_dbh_cm: compute_mean(dominant_stems.iter().map(|stem| stem.0)),
            dominant_height_m: compute_mean(dominant_stems.iter().filter_map(|stem| stem.1)),
        }
    }
}

/// Whether the stem is inside `area`; true if `area` is `None`.
pub fn is_tree_in_area(tree: &TreeRef, area: Option<&MultiPolygon>) -> bool {
    area.is_none_or(|area| area.intersects(&Point::from(tree.position.0.to_array())))
}

/// Returns a conservative bounding box of the crown in map coordinates, from its position and `width_m`.
fn estimate_crown_bounds(tree: &TreeRef, plot: &Plot) -> geo::Rect {
    let half_size = 2.0 * tree.crown.width_m / plot.georeference.frame.metres_per_unit;
    geo::Rect::new((tree.position.0 - half_size).to_array(), (tree.position.0 + half_size).to_array())
}

impl Stand {
    /// A user-facing description of the volume and biomass equations.
    pub const EQUATIONS: &str = "Figures are of live trees, unless they say dead. Volume is by the form-factor equation, 0.45 × basal area × height. Biomass is dry and \
        above ground, by Chave et al. (2014), 0.0673 (ρD²H)^0.976 kg, with a wood density of 0.42 for conifers and \
        0.55 for other trees. Both are generic, and local equations will differ.";

    /// Computes the statistics of `trees` in `area`, or in the whole plot if `area` is `None`. With no trees, all are
    /// 0.
    pub fn from_trees<'a>(trees: impl Iterator<Item = TreeRef<'a>>, plot: &Plot, area: Option<&MultiPolygon>) -> Self {
        let area_ha =
            area.map_or(plot.surveyed_area.area_ha(), |area| plot.surveyed_area.clip_to_region(area).area_ha());
        Self::from_trees_on_area(trees, plot, area, area_ha)
    }

    /// Like [`Self::from_trees`], with `area_ha` as the precomputed surveyed area within `area`.
    fn from_trees_on_area<'a>(
        trees: impl Iterator<Item = TreeRef<'a>>,
        plot: &Plot,
        area: Option<&MultiPolygon>,
        area_ha: f64,
    ) -> Self {
        let area_bounds = area.and_then(BoundingRect::bounding_rect);
        let mut cover = CrownCover::new(area, area_ha, &plot.georeference.frame);
        let (mut live, mut dead, mut biomass_kg, mut width_sum_m) = (Vec::new(), Vec::new(), 0.0, 0.0);
        for tree in trees {
            if area_bounds.is_some_and(|bounds| !bounds.intersects(&estimate_crown_bounds(&tree, plot))) {
                continue;
            }
            let sizes @ [height_m, dbh_cm] = tree.sizes.get_height_and_dbh().map(|size| size.value);
            if tree.taxon.get_vitality(&plot.library) == Vitality::Dead {
                dead.extend(is_tree_in_area(&tree, area).then_some(sizes));
                continue;
            }
            cover.add_crown(&tree.crown.outline);
            if is_tree_in_area(&tree, area) {
                let density = WOOD_DENSITIES
                    [usize::from(plot.library.resolve_name(&tree.taxon.name).0.group != SpeciesGroup::Conifer)];
                biomass_kg += 0.0673 * (density * dbh_cm * dbh_cm * height_m).powf(0.976);
                width_sum_m += tree.crown.width_m;
                live.push(sizes);
            }
        }
        let divide_by_area = |total: f64| if area_ha > 0.0 { total / area_ha } else { 0.0 };
        let [volume_m3_per_ha, dead_volume_m3_per_ha] = [&live, &dead].map(|sizes| {
            let add_volume =
                |sum, &[height_m, dbh_cm]: &[f64; 2]| sum + FORM_FACTOR * compute_basal_area_m2(dbh_cm) * height_m;
            divide_by_area(sizes.iter().fold(0.0, add_volume))
        });
        let [live_variables, dead_variables] = [&live, &dead].map(|sizes| {
            let stems = sizes.iter().map(|&[height_m, dbh_cm]| (dbh_cm, Some(height_m)));
            StandVariables::from_stems(stems.collect(), Some(area_ha))
        });
        Self {
            tree_count: live.len() + dead.len(),
            area_ha,
            stems_per_ha: live_variables.stems_per_ha.unwrap_or(0.0),
            basal_area_m2_per_ha: live_variables.basal_area_m2_per_ha.unwrap_or(0.0),
            volume_m3_per_ha,
            biomass_t_per_ha: divide_by_area(biomass_kg / 1000.0),
            quadratic_mean_dbh_cm: live_variables.quadratic_mean_dbh_cm.unwrap_or(0.0),
            mean_height_m: compute_mean(live.iter().map(|&[height_m, _]| height_m)).unwrap_or(0.0),
            dominant_height_m: live_variables.dominant_height_m.unwrap_or(0.0),
            mean_crown_width_m: width_sum_m / live.len().max(1) as f64,
            crown_cover: divide_by_area(cover.compute_area_m2() / 10_000.0).min(1.0),
            dead_tree_count: dead.len(),
            dead_basal_area_m2_per_ha: dead_variables.basal_area_m2_per_ha.unwrap_or(0.0),
            dead_volume_m3_per_ha,
        }
    }

    /// The statistics of each compartment of `plot`. An R-tree avoids testing every tree against every compartment.
    pub fn from_compartments(trees: &[Tree], plot: &Plot) -> Vec<Self> {
        if plot.compartments.is_empty() {
            return Vec::new();
        }
        let to_rectangle =
            |bounds: geo::Rect| Rectangle::<[f64; 2]>::from_corners(bounds.min().into(), bounds.max().into());
        let to_entry = |tree| GeomWithData::new(to_rectangle(estimate_crown_bounds(&Tree::as_parts(tree), plot)), tree);
        let tree_index = RTree::bulk_load(trees.iter().map(to_entry).collect());
        let measure_compartment = |(Compartment { outline, .. }, area_ha): (&Compartment, f64)| {
            let bounds = outline.bounding_rect().into_iter();
            let entries =
                bounds.flat_map(|bounds| tree_index.locate_in_envelope_intersecting(to_rectangle(bounds).envelope()));
            Self::from_trees_on_area(entries.map(|entry| entry.data.as_parts()), plot, Some(outline), area_ha)
        };
        let areas_ha =
            plot.surveyed_area.measure_regions_ha(plot.compartments.iter().map(|compartment| &compartment.outline));
        plot.compartments.par_iter().zip(areas_ha).map(measure_compartment).collect()
    }

    /// Each statistic's label and formatted value. The `dead_` statistics are omitted if `dead_tree_count` is 0.
    pub(crate) fn list_statistics(&self) -> Vec<(&'static str, String)> {
        self.format_statistics(self.dead_tree_count > 0)
    }

    fn format_statistics(&self, includes_dead: bool) -> Vec<(&'static str, String)> {
        let live = [
            ("Trees", self.tree_count.to_string()),
            ("Area", format!("{:.2} ha", self.area_ha)),
            ("Stems", format!("{:.0} /ha", self.stems_per_ha)),
            ("Basal area", format!("{:.1} m²/ha", self.basal_area_m2_per_ha)),
            ("Volume", format!("{:.0} m³/ha", self.volume_m3_per_ha)),
            ("Biomass", format!("{:.0} t/ha", self.biomass_t_per_ha)),
            ("Quadratic mean DBH", format!("{:.1} cm", self.quadratic_mean_dbh_cm)),
            ("Mean height", format!("{:.1} m", self.mean_height_m)),
            ("Dominant height", format!("{:.1} m", self.dominant_height_m)),
            ("Mean crown width", format!("{:.1} m", self.mean_crown_width_m)),
            ("Crown cover", format!("{:.0}%", 100.0 * self.crown_cover)),
        ];
        let dead = [
            ("Dead trees", self.dead_tree_count.to_string()),
            ("Dead basal area", format!("{:.1} m²/ha", self.dead_basal_area_m2_per_ha)),
            ("Dead volume", format!("{:.0} m³/ha", self.dead_volume_m3_per_ha)),
        ];
        live.into_iter().chain(dead.into_iter().filter(|_| includes_dead)).collect()
    }

    /// Formats a table with one column per stand, and a header row of their names.
    pub(crate) fn tabulate_stands<'a>(stands: impl IntoIterator<Item = (&'a str, &'a Self)>) -> Vec<Vec<String>> {
        let stands: Vec<_> = stands.into_iter().collect();
        let includes_dead = stands.iter().any(|(_, stand)| stand.dead_tree_count > 0);
        let mut rows: Vec<_> = [""]
            .into_iter()
            .chain(Self::default().format_statistics(includes_dead).into_iter().map(|(name, _)| name))
            .map(|name| vec![name.to_owned()])
            .collect();
        for (name, stand) in stands {
            let cells = [name.to_owned()]
                .into_iter()
                .chain(stand.format_statistics(includes_dead).into_iter().map(|(_, value)| value));
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        }
        rows
    }
}
