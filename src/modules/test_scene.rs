//! A windowless app with the built-in modules, for unit tests.

use bevy::math::{DAffine2, DVec2};
use bevy::prelude::*;

use super::tree_model::{ModelRequest, TreeModel};
use crate::scene::{
    Correction, Crown, Estimate, Ground, History, LocalFrame, PartialTree, Plot, Provenance, Scene, SurveyedArea, Tree,
    TreeId, get_tree, run_until_idle,
};

pub(crate) struct TestScene(pub App);

/// A flat 40 m square.
pub(crate) fn create_plot() -> Plot {
    let ground = Ground { image: image::RgbImage::new(40, 40).into(), map_from_pixel: DAffine2::IDENTITY };
    let surveyed = SurveyedArea::from_bounds(Rect::new(0.0, -40.0, 40.0, 0.0), &LocalFrame::IDENTITY);
    Plot::new(LocalFrame::IDENTITY, ground, surveyed, 0)
}

/// A tree with a measured DBH. Its crown is modelled if `crown_width_m` is `None`.
pub(crate) fn create_tree(id: u64, position: [f64; 2], dbh_cm: f64, crown_width_m: Option<f64>) -> Tree {
    let position = DVec2::from(position);
    let crown = crown_width_m
        .map(|width_m| Crown::from_radii(position, [width_m / 2.0; 4], &LocalFrame::IDENTITY, Provenance::USER));
    let partial_tree =
        PartialTree { position, crown, dbh_cm: Some(Estimate::new(dbh_cm, Provenance::USER)), ..default() };
    partial_tree.into_tree(TreeId(id), &create_plot()).unwrap()
}

impl TestScene {
    pub(crate) fn new(plot: Plot, trees: impl IntoIterator<Item = Tree>) -> Self {
        let mut scene = Self(App::new());
        scene.0.add_plugins((crate::scene::plugin, super::plugin));
        scene.run_step(|world| Scene { plot, trees: trees.into_iter().collect() }.spawn(world));
        scene
    }

    /// Calls `step`, then updates the app until it is idle.
    pub(crate) fn run_step(&mut self, step: impl FnOnce(&mut World)) {
        step(self.0.world_mut());
        run_until_idle(&mut self.0).unwrap();
    }

    pub(crate) fn request_model(&mut self, model: impl TreeModel) {
        self.run_step(|world| world.insert_resource(ModelRequest { model, is_undoable: true }));
    }

    pub(crate) fn put_tree(&mut self, tree: Tree) {
        self.run_step(|world| Correction::put("Edit", [tree]).apply(world));
    }

    pub(crate) fn edit_tree(&mut self, id: u64, edit: impl FnOnce(&mut Tree)) {
        let mut tree = self.get_tree(id);
        edit(&mut tree);
        self.put_tree(tree);
    }

    pub(crate) fn undo_step(&mut self) {
        self.run_step(History::undo);
    }

    pub(crate) fn get_tree(&self, id: u64) -> Tree {
        get_tree(self.0.world(), TreeId(id)).unwrap()
    }

    pub(crate) fn get_number(&self, id: u64, column: &str) -> Option<f64> {
        self.get_tree(id).attributes.get(column).number()
    }
}
