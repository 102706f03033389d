//! Crown width from DBH: generalised, mixed and quantile models, calibrated on a few measured crowns.
//!
//! It follows "Assessment of Potential InventoryPrediction and Calibration Methods of Crown Width for Dahurian Larch
//! (Larix gmelinii Rupr.) in Northeastern China". `docs/crown-width.md` lists the deviations.

mod calibration;
mod charts;
mod command;
mod curve;
mod fit_report;
mod inference;
mod inventory;
mod laplace;
mod least_squares;
mod likelihood;
mod mixed;
mod model;
#[cfg(feature = "viewer")]
mod panel;
mod prediction;
mod quantile;
mod resizing;
mod scene;
mod search;
mod selection;
mod serialisation;
mod stand;
mod table;
#[cfg(test)]
mod tests;
mod validation;
mod validation_report;

use bevy::prelude::App;

use crate::modules::ModuleCommands;

/// Adds the `crown-width` command, the systems that apply a model, and the panel.
pub(super) fn plugin(app: &mut App) {
    app.add_subcommand("crown-width", command::run_command).add_plugins(resizing::plugin);
    #[cfg(feature = "viewer")]
    app.add_plugins(panel::plugin);
}
