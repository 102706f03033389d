//! A 3D forest scene engine: reconstructs measured trees from an aerial image and renders them in real time.
//!
//! [`scene`] defines trees and forests as entities, and [`growth`] gives them meshes. The cargo feature `render` adds
//! `render::ForestPlugin`, which draws them in any Bevy app, and `cli` adds the command and its `modules`.
//! `docs/embedding.md` and `docs/modules.md` are the guides.

#![cfg_attr(
    not(feature = "viewer"),
    expect(dead_code, unused_imports, reason = "some internal helpers serve only the features that are disabled")
)]

#[cfg(feature = "cli")]
mod cli;
pub mod common;
#[cfg(feature = "detect")]
pub mod detect;
pub mod evaluate;
pub mod export;
pub mod geo;
pub mod growth;
pub mod import;
pub mod inventory;
pub mod mesh;
#[cfg(feature = "cli")]
pub mod modules;
#[cfg(feature = "render")]
pub mod render;
pub mod scene;
pub mod sensor;
pub mod synth;
#[cfg(feature = "viewer")]
mod viewer;

use bevy::prelude::App;
#[cfg(feature = "viewer")]
pub use bevy_egui::egui;
pub use common::{chart, error};
pub use {bevy, serde_json};
#[cfg(feature = "cli")]
pub use {
    clap,
    cli::{run, run_with},
};

/// Adds every plugin that needs no GPU: the stages, growth, the systems that make a scene, and the built-in modules.
pub fn plugin(app: &mut App) {
    growth::add_missing_plugins(app);
    app.add_plugins((import::plugin, synth::plugin));
    #[cfg(feature = "detect")]
    app.add_plugins(detect::plugin);
    #[cfg(feature = "cli")]
    app.add_plugins(modules::plugin);
}
