//! Reconstructs a scene from aerial images: tiling, crown segmentation, size estimation and deduplication.
//!
//! The default crown network is a dense predictor, many times faster on a CPU than the paper's Mask R-CNN.
//! The species is an optional input.

mod bare_earth;
mod crowns;
mod duplicates;
mod engine;
mod field;
mod flight;
mod heights;
mod imagery;
mod journal;
mod mask_rcnn;
mod models;
mod onnx_runtime;
mod perspective;
mod reconstruction;
mod segment;
mod survey;
mod tile_detector;
mod tile_merge;
mod tiles;
mod tprn;
mod tree_builder;

use bevy::prelude::*;
pub use engine::Engine;
pub use heights::HeightRasters;
pub(crate) use journal::SHARD_FILE;
pub use onnx_runtime::Device;
pub use reconstruction::{DetectionTotals, Reconstruction, TileStorage};
pub use survey::Survey;

use crate::scene::{Jobs, Stage};

/// Runs a [`Reconstruction`] when that resource is inserted, and spawns the resulting scene.
pub fn plugin(app: &mut App) {
    app.add_systems(Update, start_reconstruction.run_if(resource_exists::<Reconstruction>).in_set(Stage::Detect));
}

fn start_reconstruction(world: &mut World) {
    let request = world.remove_resource::<Reconstruction>().expect("the run condition holds");
    world.resource_mut::<Jobs>().start(move || {
        let scene = request.run()?;
        Ok(|world: &mut World| scene.spawn(world))
    });
}
