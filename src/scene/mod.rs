//! The shared data model: tree entities, their plot, and the scene directory that stores both.
//!
//! A scene stores no meshes. A mesh is a function of a tree's components and the plot's seed.

mod attributes;
mod changes;
mod columns;
mod cover;
mod edits;
mod forest;
mod georeference;
mod ground;
mod growth_overrides;
mod history;
mod imagery;
mod lineage;
mod pairing;
mod partial_tree;
mod plot;
mod provenance;
mod reshape;
pub mod species;
mod stages;
mod stand;
mod stem_table;
mod storage;
mod surveyed_area;
mod terrain;
mod thinning;
mod tree;
mod tree_spec;
mod tree_table;
mod value_group;
mod vitality;
mod world;

use bevy::prelude::*;

pub use attributes::Attributes;
pub use changes::{Changes, ForestChanges, Selection, TreeEntityMap, have_trees_changed, is_scene_opened};
pub(crate) use columns::get_tree_properties;
pub use columns::{Column, get_tree_cells};
pub use edits::{EditHook, EditHooks, TreeEdit, TreesEdited};
pub use forest::{Forest, ForestTrees, InForest, OpenScene};
pub use georeference::{LocalFrame, SceneGeoreference};
pub use ground::Ground;
pub use growth_overrides::{GrowthOverrides, Limb, Profile};
pub(crate) use history::TreesRestored;
pub use history::{Correction, History, get_tree};
pub use imagery::SourceImagery;
pub use lineage::{Calibration, Lineage};
pub(crate) use pairing::match_one_to_one;
pub use partial_tree::PartialTree;
pub use plot::Plot;
pub use provenance::{Provenance, ProvenanceClass};
pub use stages::{Jobs, Stage, is_idle, run_until_idle};
pub(crate) use stand::StandVariables;
pub use stand::{Compartment, Stand, compute_basal_area_m2, is_tree_in_area};
pub(crate) use stem_table::{MeasuredStem, StemTable};
pub use storage::{Amendment, SaveResult, Storage, TreeChange};
pub(crate) use storage::{BOOKMARKS_FILE, REPORT_FILE};
pub use surveyed_area::SurveyedArea;
pub use terrain::Terrain;
pub use thinning::{Thinning, ThinningMethod};
pub use tree::{Crown, Detection, Estimate, Position, Sizes, Taxon, Tree, TreeId, TreeParts, TreeRef};
pub(crate) use tree::{PHOTO_SCALE_COLUMN, compute_extents};
pub(crate) use tree_spec::AppliedSpec;
pub use tree_spec::{GrowthError, TreeSpec};
pub use tree_table::TableOptions;
pub use tree_table::{AttributeFields, Field, ReaderNotes, TableSchema, TreeTable};
pub(crate) use tree_table::{CoordinateSpace, RowIssue, SHAPEFILE_NAMES, TreeLocation, TreeLocations, are_degrees};
pub use value_group::{Conflict, MergeSide, ValueGroup};
pub use vitality::Vitality;
pub use world::Scene;

/// Registers the stages, background jobs, forests, change tracking, edit history and stand statistics.
pub fn plugin(app: &mut App) {
    app.add_plugins((
        stages::plugin,
        forest::plugin,
        tree_spec::plugin,
        changes::plugin,
        history::plugin,
        stand::plugin,
    ));
}
