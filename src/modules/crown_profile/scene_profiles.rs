//! Computes the profiles of a scene's trees. Crown measurements take precedence over predictions.

use std::array::from_fn;
use std::collections::{HashMap, HashSet};
use std::f64::consts::FRAC_PI_4;

use bevy::math::DVec2;
use rayon::prelude::*;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::competition::{CompetitionGraph, CpciAllocation};
use super::metrics::CrownMetrics;
use super::model::ProfileModel;
use super::profile::{CrownRadii, LAYER_COUNT, SIDE_DIRECTIONS};
use super::profile_input::{MeasuredProfile, ProfileInput};
use crate::geo::Cell;
use crate::scene::{AttributeFields, Field, Plot, Provenance, Tree, match_one_to_one};

/// The attribute that records whether a profile is predicted or measured.
pub(crate) const SOURCE_COLUMN: &str = "profile_source";
const PREDICTED: &str = "predicted";
const MEASURED: &str = "measured";
/// The maximum distance between a measured profile and its matched tree.
const MAX_MATCH_DISTANCE_M: f64 = 1.5;

/// The profiles of a list of trees, indexed by tree.
pub(crate) struct CrownProfiles {
    /// The trees and their competitors.
    pub graph: CompetitionGraph,
    /// Each tree's profile.
    pub radii: Vec<CrownRadii>,
    /// Whether each profile was measured.
    pub is_measured: Vec<bool>,
    /// Whether each tree's outline is preserved.
    keeps_outline: Vec<bool>,
}

/// The extent of a tree's outline from its stem in each side direction.
fn compute_outline_extents_m(tree: &Tree, plot: &Plot) -> [f32; 4] {
    let vertices = tree.crown.outline.exterior().0.iter();
    let offsets = vertices.map(|vertex| {
        ((DVec2::from(vertex.x_y()) - tree.position.0) * plot.georeference.frame.metres_per_unit).as_vec2()
    });
    SIDE_DIRECTIONS.map(|direction| offsets.clone().map(|offset| offset.dot(direction)).fold(0.01, f32::max))
}

/// Whether each outline encodes only a width: true if all outlines from its source are circles or profile-derived.
fn find_width_only_outlines(trees: &[Tree], outline_extents_m: &[[f32; 4]]) -> Vec<bool> {
    let is_round = |(tree, extents_m): (&Tree, &[f32; 4])| {
        let width_m = tree.crown.width_m;
        tree.crown.source.has_crown_profile()
            || extents_m.iter().all(|&extent_m| (2.0 * f64::from(extent_m) / width_m - 1.0).abs() < 0.02)
                && (tree.crown.area_m2 / (FRAC_PI_4 * width_m * width_m) - 1.0).abs() < 0.03
    };
    let non_circular_sources: HashSet<_> = trees
        .iter()
        .zip(outline_extents_m)
        .filter(|&tree| !is_round(tree))
        .map(|(tree, _)| &tree.crown.source)
        .collect();
    trees.iter().map(|tree| !non_circular_sources.contains(&tree.crown.source)).collect()
}

fn build_profile_input(
    tree: &Tree,
    plot: &Plot,
    fields: &AttributeFields,
    extents_m: Option<[f32; 4]>,
) -> ProfileInput {
    let get_attribute =
        |field| fields.get_number(tree, field).filter(|&number| number > 0.0).map(|number| number as f32);
    let (position, height_m) =
        (plot.georeference.frame.scene_from_map(tree.position.0), tree.sizes.height_m.value as f32);
    ProfileInput {
        name: tree.id.0.to_string(),
        plot: String::new(),
        stem_base: Some(
            ((tree.position.0 - plot.georeference.frame.origin) * plot.georeference.frame.metres_per_unit)
                .extend(plot.terrain.height_at(position).into()),
        ),
        crown_width_m: tree.crown.width_m as f32,
        height_m: Some(height_m),
        crown_base_m: Some((tree.sizes.crown_base_m as f32).min(0.99 * height_m)),
        widest_height_m: get_attribute(Field::Hcw),
        dbh_cm: Some(tree.sizes.dbh_cm.value as f32),
        age_years: get_attribute(Field::Age),
        basal_area_m2_per_ha: get_attribute(Field::BaM2PerHa).or(get_attribute(Field::BasalArea)),
        density_index: get_attribute(Field::Sdi),
        max_radii_m: from_fn(|side| extents_m.map(|extents_m| extents_m[side])),
    }
}

fn apply_radii(tree: Tree, radii: &CrownRadii, plot: &Plot, source: Provenance) -> Tree {
    tree.with_profile(
        radii.0.map(|side| from_fn(|level| side[LAYER_COUNT - level].into())),
        &plot.georeference.frame,
        source,
    )
}

/// Assigns measured profiles to trees by position or, for a profile with no position, by parsing its name as an id.
///
/// Returns the number of matched profiles.
pub(crate) fn assign_measured_profiles(trees: &mut [Tree], plot: &Plot, measured: &[MeasuredProfile]) -> usize {
    let to_local_metres = |position: DVec2| {
        ((position - plot.georeference.frame.origin) * plot.georeference.frame.metres_per_unit).to_array()
    };
    let stems =
        trees.iter().enumerate().map(|(index, tree)| GeomWithData::new(to_local_metres(tree.position.0), index));
    let stems = RTree::bulk_load(stems.collect());
    let ids: HashMap<_, _> = trees.iter().enumerate().map(|(index, tree)| (tree.id.0, index)).collect();
    let mut candidates = Vec::new();
    for (row, (input, _)) in measured.iter().enumerate() {
        match input.stem_base {
            Some(stem_base) => candidates.extend(
                (stems.nearest_neighbor_iter_with_distance_2(to_local_metres(stem_base.truncate())).take(4))
                    .filter(|(_, squared_distance)| *squared_distance <= MAX_MATCH_DISTANCE_M * MAX_MATCH_DISTANCE_M)
                    .map(|(stem, squared_distance)| (squared_distance, (row, stem.data))),
            ),
            None => candidates.extend(input.name.parse().ok().and_then(|id: u64| Some((0.0, (row, *ids.get(&id)?))))),
        }
    }
    let pairs = match_one_to_one(candidates);
    for &(row, index) in &pairs {
        let ((input, radii), mut tree) = (&measured[row], trees[index].clone());
        let base_m = input.crown_base_m.map(f64::from).filter(|&base_m| base_m < tree.sizes.height_m.value);
        if let Some(base_m) = base_m {
            (tree.sizes.crown_base_m, tree.sizes.crown_base_source) = (base_m, Provenance::MEASURED);
        }
        tree.attributes.set(SOURCE_COLUMN, Cell::from_text(MEASURED));
        trees[index] = apply_radii(tree, radii, plot, Provenance::MEASURED);
    }
    pairs.len()
}

impl CrownProfiles {
    /// Predicts the profile of each tree that has no measured one.
    pub(crate) fn from_predictions(trees: &[Tree], plot: &Plot, model: &ProfileModel) -> Self {
        Self::from_trees(trees, plot, model, false)
    }

    /// Uses each tree's stored profile, and predicts one only for a tree that has none.
    pub(crate) fn from_stored_profiles(trees: &[Tree], plot: &Plot, model: &ProfileModel) -> Self {
        Self::from_trees(trees, plot, model, true)
    }

    fn from_trees(trees: &[Tree], plot: &Plot, model: &ProfileModel, keeps_predicted: bool) -> Self {
        let outline_extents_m: Vec<_> = trees.par_iter().map(|tree| compute_outline_extents_m(tree, plot)).collect();
        let keeps_outline: Vec<_> = find_width_only_outlines(trees, &outline_extents_m)
            .into_iter()
            .map(|is_width_only| !is_width_only)
            .collect();
        let fields =
            AttributeFields::new(trees, &[Field::Hcw, Field::Age, Field::BaM2PerHa, Field::BasalArea, Field::Sdi]);
        let build_input = |index: usize| {
            build_profile_input(&trees[index], plot, &fields, keeps_outline[index].then_some(outline_extents_m[index]))
        };
        let graph = CompetitionGraph::new((0..trees.len()).into_par_iter().map(build_input).collect());
        let get_stored_radii = |tree: usize| {
            let is_predicted = trees[tree].attributes.get(SOURCE_COLUMN).as_text() == Some(PREDICTED);
            let fractions =
                trees[tree].growth_overrides.profile.as_ref().filter(|_| keeps_predicted || !is_predicted)?.0;
            Some(CrownRadii(from_fn(|side| {
                from_fn(|level| fractions[side][LAYER_COUNT - level] * outline_extents_m[tree][side])
            })))
        };
        let radii = model.predict_profiles(&graph, |tree, radii| {
            let input = &graph.inputs[tree];
            get_stored_radii(tree).unwrap_or_else(|| {
                let radii = input
                    .compute_widest_relative_height()
                    .map_or(radii, |widest_height| radii.with_widest_level_at(widest_height));
                // The predicted mean underestimates the extents, so rescale it to preserve the crown width.
                let (max_radii_m, scale) =
                    (radii.compute_max_radii_m(), input.crown_width_m / radii.compute_width_m().max(1e-6));
                radii.with_max_radii(from_fn(|side| input.max_radii_m[side].or(Some(scale * max_radii_m[side]))))
            })
        });
        Self {
            is_measured: (0..trees.len()).map(|tree| get_stored_radii(tree).is_some()).collect(),
            graph,
            radii,
            keeps_outline,
        }
    }

    /// Computes the metrics of the tree at index `tree`.
    pub(crate) fn compute_metrics(&self, tree: usize) -> CrownMetrics {
        CrownMetrics {
            cpci: self
                .graph
                .compute_cpci(tree, &self.radii, CpciAllocation::Bearings)
                .compute_crown_mean(&self.radii[tree]),
            volume_m3: self.radii[tree]
                .compute_volume_m3(self.graph.inputs[tree].compute_crown_length_m().unwrap_or_default()),
            is_edge: self.graph.neighbours[tree].is_edge,
        }
    }

    /// The prediction for the tree at index `tree`.
    pub(crate) fn extract_prediction(&self, tree: usize) -> ProfilePrediction {
        ProfilePrediction {
            radii: (!self.is_measured[tree]).then_some(self.radii[tree]),
            keeps_outline: self.keeps_outline[tree],
            metrics: self.compute_metrics(tree),
        }
    }
}

/// One tree's predicted profile and metrics.
pub(crate) struct ProfilePrediction {
    /// `None` if the tree keeps its measured profile.
    radii: Option<CrownRadii>,
    keeps_outline: bool,
    metrics: CrownMetrics,
}

impl ProfilePrediction {
    /// Returns `tree` with the profile as its growth envelope, and with the metrics as attributes.
    pub(crate) fn apply_to_tree(&self, mut tree: Tree, plot: &Plot) -> Tree {
        if let Some(radii) = &self.radii {
            let original_crown = self.keeps_outline.then(|| tree.crown.clone());
            let source = tree.crown.source.clone().with_crown_profile();
            tree = apply_radii(tree, radii, plot, source);
            tree.crown = original_crown.unwrap_or(tree.crown);
            tree.attributes.set(SOURCE_COLUMN, Cell::from_text(PREDICTED));
        }
        self.metrics.write_attributes(&mut tree.attributes);
        tree
    }
}
