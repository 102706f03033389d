//! Airborne point clouds: loading, ground filtering, tree segmentation and conversion to a scene.

mod attribute;
mod canopy;
mod cloud;
mod ground;
mod header;
mod import;
mod lattice;
mod scene_crowns;
mod survey;
mod tree;

pub use cloud::Cloud;
pub use import::import_cloud;
pub use survey::{CloudOptions, Survey, read_tree_clouds};
pub use tree::{TreeCloud, extract_scene_trees, match_stems};
