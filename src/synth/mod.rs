//! Generates synthetic forests from recipes, as scenes and as datasets of labelled photographs.
//!
//! The paper renders in Blender and annotates crowns manually; here the sensor outputs exact labels.

mod annotate;
mod class;
mod clutter;
mod cover;
mod dataset;
mod forest;
mod formats;
mod image_files;
mod index_files;
mod label;
mod noise_field;
mod outline;
mod photo;
mod recipe;
mod recipe_fit;
mod settings;
mod site;
mod stems;
mod trees;

use bevy::prelude::*;
pub use class::SemanticClass;
pub use dataset::{DatasetConfig, DatasetLayer, DatasetSummary, merge_shards};
pub use recipe::Recipe;

use crate::common::error::check_range;
use crate::scene::{Jobs, Scene, Stage};

const DEMO_AREA_HA: f64 = 3.0;

/// A request to generate a square forest from a recipe.
#[derive(Resource, Clone)]
pub struct ForestRequest {
    /// The recipe to sample.
    pub recipe: Recipe,
    /// The area of the square forest.
    pub area_ha: f64,
    /// The random seed.
    pub seed: u64,
}

/// The viewer's default scene.
pub(crate) fn generate_demo_scene(seed: u64) -> Scene {
    let recipe = Recipe::parse_toml(include_str!("../../scenes/demo.toml"), "demo".as_ref(), default());
    forest::generate_scene(&recipe.expect("the demo's recipe is valid"), DEMO_AREA_HA, seed)
}

/// Runs a [`ForestRequest`] when that resource is inserted, and spawns the resulting scene.
pub fn plugin(app: &mut App) {
    app.add_plugins(photo::plugin)
        .add_systems(Update, start_forest_generation.run_if(resource_exists::<ForestRequest>).in_set(Stage::Load));
}

fn start_forest_generation(world: &mut World) {
    let ForestRequest { recipe, area_ha, seed } = world.remove_resource().expect("the run condition holds");
    world.resource_mut::<Jobs>().start(move || {
        check_range("--area-ha", area_ha, 0.001, 10_000.0)?;
        let scene = forest::generate_scene(&recipe, area_ha, seed);
        Ok(|world: &mut World| scene.spawn(world))
    });
}
