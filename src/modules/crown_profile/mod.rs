//! Measures, learns and predicts crown radius by height and direction. See `docs/crown-profile.md`.
//!
//! After "Deep learning for crown profile modelling of Pinus yunnanensis secondary forests in Southwest China" and
//! "Construction of crown profile prediction model of Pinus yunnanensis based on CNN-LSTM-attention method".
//! Both feed the measured radii to their models, through the lag and CPCI.
//! Here a prediction reads only a `ProfileInput`.

mod charts;
mod command;
mod competition;
mod features;
mod learners;
mod measure;
mod metrics;
mod model;
mod neighbours;
#[cfg(feature = "viewer")]
mod panel;
mod profile;
mod profile_input;
mod scene_profiles;
mod shap;
mod shaping;
mod table;
mod training;

use bevy::prelude::App;

use crate::modules::{ModuleCommands, tree_model};

/// Adds the `crown-profile` command, the systems that apply a model, and the panel.
pub(super) fn plugin(app: &mut App) {
    app.add_subcommand("crown-profile", command::run_command)
        .add_plugins((tree_model::plugin::<model::ProfileModel>, metrics::plugin));
    #[cfg(feature = "viewer")]
    app.add_plugins(panel::plugin);
}
