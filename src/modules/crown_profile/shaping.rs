//! Shapes a scene's crowns with a profile model.

use rayon::prelude::*;

use super::metrics::INFLUENCE_RADIUS_M;
use super::model::ProfileModel;
use super::scene_profiles::{CrownProfiles, ProfilePrediction};
use crate::common::error::Result;
use crate::modules::tree_model::{Predictions, TreeModel};
use crate::scene::{Plot, Position, Scene, Tree, TreeRef};

impl TreeModel for ProfileModel {
    const STEP_NAME: &str = "Shape the crowns";
    const NEIGHBOURHOOD_RADIUS_M: Option<f64> = Some(INFLUENCE_RADIUS_M);

    type Inputs = (Position, [f64; 5]);
    type Prediction = ProfilePrediction;
    type SceneResult = CrownProfiles;

    fn get_inputs(TreeRef { position, crown, sizes, .. }: TreeRef) -> Self::Inputs {
        let sizes = [crown.width_m, crown.area_m2, sizes.height_m.value, sizes.crown_base_m, sizes.dbh_cm.value];
        (*position, sizes)
    }

    fn predict_scene(&self, Scene { plot, trees }: &Scene) -> Result<(Predictions<Self>, CrownProfiles)> {
        let profiles = CrownProfiles::from_predictions(trees, plot, self);
        let predictions =
            trees.par_iter().enumerate().map(|(index, tree)| (tree.id, profiles.extract_prediction(index)));
        Ok((predictions.collect(), profiles))
    }

    fn predict_trees(&self, _: &CrownProfiles, Scene { plot, trees }: &Scene, indices: &[usize]) -> Predictions<Self> {
        let profiles = CrownProfiles::from_predictions(trees, plot, self);
        indices.iter().map(|&index| (trees[index].id, profiles.extract_prediction(index))).collect()
    }

    fn apply_prediction(prediction: &ProfilePrediction, tree: Tree, plot: &Plot) -> Tree {
        prediction.apply_to_tree(tree, plot)
    }
}

#[cfg(test)]
mod tests {
    use bevy::prelude::Command;

    use super::*;
    use crate::modules::test_scene::{TestScene, create_plot, create_tree};
    use crate::scene::{Correction, TreeId, compute_extents};

    #[test]
    fn an_added_tree_is_shaped_and_updates_its_neighbours_metrics() {
        let original = create_tree(1, [10.0, 10.0], 30.0, Some(6.0));
        let mut scene = TestScene::new(create_plot(), [original.clone()]);
        scene.request_model(ProfileModel::get_built_in().clone());
        assert_eq!(scene.get_number(1, "cpci"), Some(0.0));

        scene.put_tree(create_tree(2, [13.0, 10.0], 30.0, Some(6.0)));
        let added = scene.get_tree(2);
        let west_radius_m = added.crown.outline.exterior().coords().map(|point| 13.0 - point.x).fold(0.0, f64::max);
        assert!(
            added.growth_overrides.profile.is_some() && west_radius_m < compute_extents(&added.crown.outline).x / 2.0
        );
        assert!([1, 2].into_iter().all(|id| scene.get_number(id, "cpci") > Some(0.0)));

        scene.undo_step();
        assert_eq!(scene.get_number(1, "cpci"), Some(0.0));
        scene.undo_step();
        assert_eq!(scene.get_tree(1), original);
    }

    #[test]
    fn undo_restores_a_shaped_tree_whose_neighbour_was_deleted() {
        let trees = [(1, 10.0), (2, 13.0)].map(|(id, x)| create_tree(id, [x, 10.0], 30.0, Some(6.0)));
        let mut scene = TestScene::new(create_plot(), trees);
        scene.request_model(ProfileModel::get_built_in().clone());
        let expected = scene.get_tree(1);
        scene.run_step(|world| Correction { delete: vec![TreeId(2)], ..Correction::default() }.apply(world));
        scene.edit_tree(1, |tree| tree.sizes.dbh_cm.value = 40.0);
        scene.undo_step();
        scene.undo_step();
        let restored = scene.get_tree(1);
        assert_eq!((restored.crown, restored.growth_overrides), (expected.crown, expected.growth_overrides));
    }
}
