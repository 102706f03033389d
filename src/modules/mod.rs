//! Modelling modules, and the host that they plug into.
//!
//! A module is an ordinary Bevy plugin. Besides its systems, which belong in [`Stage::Model`](crate::scene::Stage),
//! it can register a subcommand, tree attributes and a panel. `docs/modules.md` has a complete example.
//!
//! ```
//! use crownscape::bevy::prelude::*;
//! use crownscape::geo::Cell;
//! use crownscape::modules::ModuleAttributes;
//! use crownscape::scene::{Sizes, Stage};
//!
//! #[derive(Component)]
//! struct CrownLength(f64);
//!
//! fn update_crown_lengths(mut commands: Commands, trees: Query<(Entity, &Sizes), Changed<Sizes>>) {
//!     for (tree, sizes) in &trees {
//!         commands.entity(tree).insert(CrownLength(sizes.height_m.value - sizes.crown_base_m));
//!     }
//! }
//!
//! App::new()
//!     .add_plugins(crownscape::plugin)
//!     .add_systems(Update, update_crown_lengths.in_set(Stage::Model))
//!     .add_tree_attribute("crown_length_m", |length: &CrownLength| Cell::rounded(length.0, 2))
//!     .update();
//! ```

mod architecture;
mod attribute;
mod command;
mod crown_profile;
mod crown_width;
mod levenberg_marquardt;
mod named_enum;
#[cfg(feature = "viewer")]
mod panel;
mod scene_runner;
mod stem_index;
#[cfg(test)]
mod test_scene;
mod tree_model;

pub use attribute::ModuleAttributes;
use bevy::prelude::App;
pub(crate) use command::Subcommands;
pub use command::{Host, ModuleCommands, create_progress_bar};

pub use crate::common::Outcome;
#[cfg(feature = "viewer")]
pub use panel::ModulePanels;
#[cfg(feature = "viewer")]
pub(crate) use panel::PanelRegistry;

/// Adds the built-in modules.
pub fn plugin(app: &mut App) {
    app.add_plugins((stem_index::plugin, crown_width::plugin, architecture::plugin, crown_profile::plugin));
}
