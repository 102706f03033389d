//! Resizes a scene's crowns to their predicted widths, and keeps the prediction attributes consistent with edits.

use std::collections::HashMap;
use std::path::PathBuf;

use bevy::prelude::*;

use super::calibration::{EvaluatedTree, PlotAdjustment};
use super::inventory::InventoryOptions;
use super::model::WidthModel;
use super::prediction::{CalibrationOptions, InventoryPrediction};
use super::scene::{PLOT_COLUMN, SceneReader};
use super::stand::{Covariate, InventoryStem, SamplePlot};
use crate::common::error::{InFile, Result};
use crate::geo::{Cell, fold_name, tokenize_name};
use crate::modules::ModuleAttributes;
use crate::modules::tree_model::{self, Predictions, TreeModel};
use crate::scene::{Plot, Position, Provenance, Scene, Sizes, Taxon, Tree, TreeRef, ValueGroup, Vitality};

const PREDICTED_COLUMN: &str = "predicted_crown_width_m";
const RESIDUAL_COLUMN: &str = "crown_width_residual_m";
/// The values that a prediction depends on.
const PREDICTOR_GROUPS: [ValueGroup; 3] = [ValueGroup::Dbh, ValueGroup::Height, ValueGroup::Species];

/// A crown width model with the options for applying it to a scene.
pub(crate) struct CrownResizing {
    /// The model.
    pub model: WidthModel,
    /// Selects the trees to model.
    pub inventory_options: InventoryOptions,
    /// Selects the measured crowns to calibrate on.
    pub calibration_options: CalibrationOptions,
    /// Whether the scene's measured crowns are resized too. A crown that is measured later never is.
    pub resizes_measured: bool,
    /// The seed of the sampling design.
    pub seed: u64,
    /// The scene's name in errors.
    pub source: PathBuf,
}

/// The calibration of a model on a scene. Trees that change later reuse its stand variables and adjustments.
pub(crate) struct SceneCalibration {
    /// The predictions at the time of calibration.
    pub prediction: InventoryPrediction,
    /// The notes of the inventory and the warnings of the prediction.
    pub notes: Vec<String>,
    /// The number of crowns that were resized.
    pub resized_count: usize,
    reader: SceneReader,
    plots_by_folded_name: HashMap<String, (SamplePlot, PlotAdjustment)>,
}

/// One tree's predicted crown width.
pub(crate) struct WidthPrediction {
    width_m: f64,
    resizes_crown: bool,
}

pub(super) fn plugin(app: &mut App) {
    app.add_edit_hook(update_prediction_on_edit).add_plugins(tree_model::plugin::<CrownResizing>);
}

/// Clears a prediction whose inputs changed. An active [`CrownResizing`] then replaces it.
fn update_prediction_on_edit(tree: &mut Tree, groups: &[ValueGroup], _: &Plot) {
    if groups.iter().any(|group| PREDICTOR_GROUPS.contains(group)) {
        set_prediction(tree, None);
    } else if groups.contains(&ValueGroup::Crown) {
        let [predicted_m, residual_m] =
            [PREDICTED_COLUMN, RESIDUAL_COLUMN].map(|column| tree.attributes.get(column).number());
        // Both columns are rounded to 0.01 m, so recomputing the residual of an unchanged width could shift it.
        let is_width_unchanged = (predicted_m.zip(residual_m))
            .is_some_and(|(predicted_m, residual_m)| (tree.crown.width_m - predicted_m - residual_m).abs() <= 0.01);
        if !is_width_unchanged || tree.crown.source.is_modelled() {
            set_prediction(tree, predicted_m);
        }
    }
}

fn set_prediction(tree: &mut Tree, width_m: Option<f64>) {
    let residual_m = width_m.filter(|_| !tree.crown.source.is_modelled()).map(|width_m| tree.crown.width_m - width_m);
    for (column, value) in [(PREDICTED_COLUMN, width_m), (RESIDUAL_COLUMN, residual_m)] {
        tree.attributes.set(column, value.map_or(Cell::Empty, |value| Cell::rounded(value, 2)));
    }
}

impl CrownResizing {
    fn predict_width_m(&self, calibration: &SceneCalibration, tree: &Tree) -> Option<f64> {
        let (sample_plot, adjustment) =
            calibration.plots_by_folded_name.get(&fold_name(&calibration.reader.find_plot_name(tree)?))?;
        let mut stem = InventoryStem::new(0, tree.sizes.dbh_cm.value, None);
        stem.set_missing_variable(Covariate::HeightM, Some(tree.sizes.height_m.value));
        stem.set_missing_variable(Covariate::CrownBaseM, Some(tree.sizes.crown_base_m));
        for variable in Covariate::iter_all() {
            stem.set_missing_variable(variable, calibration.reader.fields.get_number(tree, variable.to_field()));
        }
        sample_plot.fill_variables(&mut stem);
        let evaluated = EvaluatedTree::new(&self.model, self.model.curve.build_observation(&stem)?);
        Some(adjustment.predict_width_m(&self.model, &evaluated))
    }
}

impl TreeModel for CrownResizing {
    const STEP_NAME: &str = "Model crown widths";

    /// The last two are the plot's name, and whether the crown is modelled.
    type Inputs = (Position, Sizes, Taxon, Cell, bool);
    type Prediction = WidthPrediction;
    type SceneResult = SceneCalibration;

    fn get_inputs(tree: TreeRef) -> Self::Inputs {
        let plot_name = tree.attributes.get(PLOT_COLUMN).clone();
        (*tree.position, tree.sizes.clone(), tree.taxon.clone(), plot_name, tree.crown.source.is_modelled())
    }

    fn predict_scene(&self, scene: &Scene) -> Result<(Predictions<Self>, SceneCalibration)> {
        let reader = SceneReader::new(scene);
        let inventory = reader.build_inventory(scene, &self.inventory_options, &self.source)?;
        let (mut notes, plots) = (inventory.notes.clone(), inventory.into_prediction_plots());
        let prediction = InventoryPrediction::from_plots(&self.model, &plots, self.calibration_options, self.seed)
            .in_file(&self.source)?;
        let mut predictions: Vec<_> = (prediction.trees.iter())
            .map(|predicted| {
                let tree = &scene.trees[predicted.stem.index];
                let resizes_crown = self.resizes_measured || tree.crown.source.is_modelled();
                (tree.id, WidthPrediction { width_m: predicted.width_m, resizes_crown })
            })
            .collect();
        // Entities are stored in order of id, so this order makes the writes sequential in memory.
        predictions.sort_unstable_by_key(|&(id, _)| id);
        notes.extend(prediction.warnings.iter().cloned());
        let resized_count = predictions.iter().filter(|(_, prediction)| prediction.resizes_crown).count();
        let plots_by_folded_name = (plots.into_iter().zip(prediction.adjustments.iter().cloned()))
            .map(|(plot, adjustment)| (fold_name(&plot.name), (plot, adjustment)))
            .collect();
        Ok((predictions, SceneCalibration { prediction, notes, resized_count, reader, plots_by_folded_name }))
    }

    fn predict_trees(&self, calibration: &SceneCalibration, nearby: &Scene, indices: &[usize]) -> Predictions<Self> {
        let target_species = self.inventory_options.species.as_deref().map(tokenize_name);
        let is_modelled = |tree: &&Tree| {
            tree.taxon.get_vitality(&nearby.plot.library) == Vitality::Live
                && target_species.as_ref().is_none_or(|species| *species == tokenize_name(&tree.taxon.name))
        };
        let predict_tree = |tree: &Tree| {
            let (width_m, resizes_crown) = (self.predict_width_m(calibration, tree)?, tree.crown.source.is_modelled());
            Some((tree.id, WidthPrediction { width_m, resizes_crown }))
        };
        indices.iter().map(|&index| &nearby.trees[index]).filter(is_modelled).filter_map(predict_tree).collect()
    }

    fn apply_prediction(prediction: &WidthPrediction, mut tree: Tree, plot: &Plot) -> Tree {
        if prediction.resizes_crown {
            tree.crown = tree.crown.with_width(tree.position.0, prediction.width_m, Provenance::CROWN_WIDTH);
            tree = tree.with_pixel_columns(plot);
        }
        set_prediction(&mut tree, Some(prediction.width_m));
        tree
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::modules::test_scene::{TestScene, create_plot, create_tree};
    use crate::modules::tree_model::ModelState;

    fn create_calibrated_scene() -> TestScene {
        let trees = (1..=30).map(|id| create_tree(id, [id as f64; 2], 10.0 + id as f64, (id > 3).then_some(4.0)));
        let mut scene = TestScene::new(create_plot(), trees);
        scene.request_model(CrownResizing {
            model: WidthModel::load_builtin_larch(),
            inventory_options: default(),
            calibration_options: default(),
            resizes_measured: false,
            seed: 0,
            source: default(),
        });
        let result = scene.0.world_mut().resource_mut::<ModelState<CrownResizing>>().result.take();
        assert_eq!(result.unwrap().unwrap().resized_count, 3);
        scene
    }

    #[test]
    fn edited_and_added_trees_get_the_width_of_a_calibrated_tree_with_the_same_dbh() {
        let mut scene = create_calibrated_scene();
        let (original, expected_m) = (scene.get_tree(1), scene.get_number(25, PREDICTED_COLUMN).unwrap());
        assert!(expected_m > original.crown.width_m + 0.5);
        scene.edit_tree(1, |tree| tree.sizes.dbh_cm.value = 35.0);
        scene.put_tree(create_tree(31, [5.0, 20.0], 35.0, None));
        for id in [1, 31] {
            let crown = scene.get_tree(id).crown;
            assert_eq!(
                (scene.get_number(id, PREDICTED_COLUMN), crown.source),
                (Some(expected_m), Provenance::CROWN_WIDTH)
            );
            assert!((crown.width_m - expected_m).abs() <= 0.005);
        }
        scene.undo_step();
        scene.undo_step();
        assert!((scene.get_tree(1).crown.width_m - original.crown.width_m).abs() < 1e-9);
    }

    #[test]
    fn an_edited_tree_keeps_its_measured_crown() {
        let mut scene = create_calibrated_scene();
        let original_crown = scene.get_tree(10).crown;
        scene.edit_tree(10, |tree| tree.sizes.dbh_cm.value = 35.0);
        assert_eq!(scene.get_tree(10).crown, original_crown);
        assert_eq!(scene.get_number(10, RESIDUAL_COLUMN), scene.get_number(25, RESIDUAL_COLUMN));
    }
}
