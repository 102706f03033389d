//! Assigns the predicted species and branching parameters to a scene's trees.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bevy::math::DVec3;

use super::model::{PredictionResult, SpeciesModel};
use crate::common::error::{InFile, Result};
use crate::geo::{Cell, tokenize_name};
use crate::import::lidar::{TreeCloud, extract_scene_trees};
use crate::modules::named_enum::NamedEnum;
use crate::modules::tree_model::{Predictions, TreeModel};
use crate::scene::{Estimate, Plot, Provenance, Scene, Taxon, Tree, TreeId, TreeRef, ValueGroup, Vitality};

/// The attribute for the predicted species of a tree whose own species is not overwritten.
const CLASSIFIED_SPECIES_COLUMN: &str = "classified_species";

/// A species model to apply to the LiDAR points that a scene holds.
pub(crate) struct SpeciesAssignment {
    /// The model.
    pub model: Arc<SpeciesModel>,
    /// The scene's name in errors.
    pub source: PathBuf,
}

/// The classification of one tree's points.
pub(crate) struct ClassifiedCloud {
    /// The tree's id.
    pub id: u64,
    /// The stem base in map coordinates.
    pub stem_base: DVec3,
    /// The number of points.
    pub point_count: usize,
    /// The predicted species.
    pub result: PredictionResult,
}

/// The classification of a scene. Edits do not change the points, so trees that change later reuse it.
pub(crate) struct SceneClassification {
    /// One entry for each tree that has points.
    pub clouds: Vec<ClassifiedCloud>,
    /// The number of trees whose measured or dead species differs from the prediction and is kept.
    pub conflict_count: usize,
    index_by_id: HashMap<TreeId, usize>,
}

impl SceneClassification {
    fn get_result(&self, id: TreeId) -> PredictionResult {
        let result = self.index_by_id.get(&id).map(|&index| self.clouds[index].result.clone());
        result.unwrap_or_else(|| Err("too few points: it has none".to_owned()))
    }
}

fn is_species_fixed(tree: &Tree, plot: &Plot) -> bool {
    tree.taxon.source.is_measured() || tree.taxon.get_vitality(&plot.library) == Vitality::Dead
}

fn has_species_conflict(tree: &Tree, result: &PredictionResult, plot: &Plot) -> bool {
    is_species_fixed(tree, plot)
        && result.as_ref().is_ok_and(|prediction| tokenize_name(&prediction.species) != tokenize_name(&tree.taxon.name))
}

impl TreeModel for SpeciesAssignment {
    const STEP_NAME: &str = "Classify by LiDAR";

    type Inputs = Taxon;
    type Prediction = PredictionResult;
    type SceneResult = SceneClassification;

    fn get_inputs(tree: TreeRef) -> Taxon {
        tree.taxon.clone()
    }

    fn predict_scene(&self, Scene { plot, trees }: &Scene) -> Result<(Predictions<Self>, SceneClassification)> {
        let clouds = extract_scene_trees(plot).in_file(&self.source)?;
        let pair_with_result = |(&TreeCloud { id, stem_base, ref points }, result)| ClassifiedCloud {
            id,
            stem_base,
            point_count: points.len(),
            result,
        };
        let mut classification = SceneClassification {
            clouds: clouds.iter().zip(self.model.classify_trees(&clouds)).map(pair_with_result).collect(),
            conflict_count: 0,
            index_by_id: clouds.iter().enumerate().map(|(index, cloud)| (TreeId(cloud.id), index)).collect(),
        };
        let predictions: Vec<_> = trees.iter().map(|tree| (tree.id, classification.get_result(tree.id))).collect();
        classification.conflict_count = trees
            .iter()
            .zip(&predictions)
            .filter(|(tree, (_, result))| has_species_conflict(tree, result, plot))
            .count();
        Ok((predictions, classification))
    }

    fn predict_trees(
        &self,
        classification: &SceneClassification,
        nearby: &Scene,
        indices: &[usize],
    ) -> Predictions<Self> {
        // A tree that still has its prediction, as after an undo, may have edited branching parameters to preserve.
        let lacks_prediction = |tree: &&Tree| *tree.attributes.get(PREDICTION_COLUMNS[1]) == Cell::Empty;
        let trees = indices.iter().map(|&index| &nearby.trees[index]).filter(lacks_prediction);
        trees.map(|tree| (tree.id, classification.get_result(tree.id))).collect()
    }

    /// A tree that could not be classified keeps its species and gets `unclassified_reason`.
    fn apply_prediction(result: &PredictionResult, mut tree: Tree, plot: &Plot) -> Tree {
        let is_species_fixed = is_species_fixed(&tree, plot);
        let columns = [CLASSIFIED_SPECIES_COLUMN].into_iter().chain(PREDICTION_COLUMNS.into_iter().skip(1));
        columns.zip(convert_prediction_to_cells(result)).for_each(|(column, cell)| tree.attributes.set(column, cell));
        if !is_species_fixed {
            tree.attributes.set(CLASSIFIED_SPECIES_COLUMN, Cell::Empty);
        }
        let Ok(prediction) = result else { return tree };
        if has_species_conflict(&tree, result, plot) {
            clear_prediction(&mut tree);
            return tree;
        }
        prediction.halle_model.apply_branching(&mut tree.growth_overrides);
        if !is_species_fixed {
            tree.taxon = Taxon { name: prediction.species.clone(), source: Provenance::ARCHITECTURE };
        }
        if tree.sizes.dbh_cm.source == Provenance::ALLOMETRY && !is_species_fixed {
            let allometry = &plot.library.resolve_name(&tree.taxon.name).0.allometry;
            tree.sizes.dbh_cm =
                Estimate::new(allometry.predict_dbh_from_height(tree.sizes.height_m.value), Provenance::ALLOMETRY);
        }
        tree
    }
}

/// Formats [`SceneClassification::conflict_count`], or returns `None` if it is 0.
pub(crate) fn describe_conflicts(conflict_count: usize) -> Option<String> {
    (conflict_count > 0).then(|| {
        format!("{conflict_count} trees keep the species that they were given; the model's is in {CLASSIFIED_SPECIES_COLUMN}.")
    })
}

/// Clears `halle_model` and `species_margin` when an edit replaces the predicted species, which they describe.
pub(crate) fn clear_outdated_prediction(tree: &mut Tree, groups: &[ValueGroup], _: &Plot) {
    let is_replaced = groups.contains(&ValueGroup::Species) && tree.taxon.source != Provenance::ARCHITECTURE;
    if is_replaced || groups == ValueGroup::ALL {
        clear_prediction(tree);
    }
}

fn clear_prediction(tree: &mut Tree) {
    PREDICTION_COLUMNS[1..3].iter().for_each(|&column| tree.attributes.set(column, Cell::Empty));
}

/// The column names of [`convert_prediction_to_cells`].
pub(crate) const PREDICTION_COLUMNS: [&str; 4] = ["species", "halle_model", "species_margin", "unclassified_reason"];

/// Converts `result` to table cells.
pub(crate) fn convert_prediction_to_cells(result: &PredictionResult) -> [Cell; 4] {
    match result {
        Ok(prediction) => [
            Cell::from_text(&prediction.species),
            Cell::from_text(prediction.halle_model.get_name()),
            Cell::rounded(prediction.margin, 3),
            Cell::Empty,
        ],
        Err(reason) => [Cell::Empty, Cell::Empty, Cell::Empty, Cell::from_text(reason)],
    }
}

/// Summary lines: the tree count per species, the unclassified count, and any density warning.
pub(crate) fn summarise_predictions<'a>(
    model: &SpeciesModel,
    results: impl Iterator<Item = &'a PredictionResult> + Clone,
) -> Vec<String> {
    let count_species = |name: &str| results.clone().flatten().filter(|prediction| prediction.species == name).count();
    let species_counts = model.species.iter().filter(|species| count_species(&species.name) > 0).map(|species| {
        format!("{} {} ({})", count_species(&species.name), species.name, species.halle_model.get_name())
    });
    let reasons: Vec<_> = results.clone().filter_map(|result| result.as_ref().err()).collect();
    let unclassified =
        reasons.first().map(|first_reason| format!("{} left unclassified (the first: {first_reason}).", reasons.len()));
    let classified = Some(species_counts.collect::<Vec<_>>().join(", ")).filter(|classified| !classified.is_empty());
    let classified = format!("Classified {}.", classified.as_deref().unwrap_or("no tree"));
    [classified].into_iter().chain(unclassified).chain(model.check_density(results.clone())).collect()
}

#[cfg(test)]
mod tests;
