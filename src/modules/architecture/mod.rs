//! Species and growth habit classification from airborne LiDAR.
//!
//! It follows "Recruiting Conventional Tree Architecture Models into State-of-the-Art LiDAR Mapping for Investigating
//! Tree Growth Habits in Structure". `docs/lidar.md` defines the features, and says where it departs from the paper.

mod command;
mod confusion;
mod exhaustive;
mod features;
mod halle;
mod labels;
mod manova;
mod model;
#[cfg(feature = "viewer")]
mod panel;
mod report;
mod samples;
mod search;
mod species_assignment;
mod svm;
mod training;

use bevy::prelude::App;

use crate::modules::{ModuleAttributes, ModuleCommands, tree_model};

/// Adds the `architecture` command, the systems that apply a model, and the panel.
pub(super) fn plugin(app: &mut App) {
    app.add_subcommand("architecture", command::Arguments::run_command)
        .add_edit_hook(species_assignment::clear_outdated_prediction)
        .add_plugins(tree_model::plugin::<species_assignment::SpeciesAssignment>);
    #[cfg(feature = "viewer")]
    app.add_plugins(panel::plugin);
}
