//! Renders the trees, at a cost that depends on the visible set.
//!
//! Trees are indexed in a quadtree. Each frame, LOD selection assigns unique meshes to the nearest trees, shared meshes
//! to farther trees, then one batch of impostors per quadtree node, and finally batches in which neighbouring trees are
//! merged. Changes of LOD are cross-faded.

mod fading;
mod index;
mod lod;
mod mesh_cache;
mod prototypes;
mod quadtree;
mod undergrowth;

use bevy::prelude::*;
pub(crate) use index::{SpatialIndex, TreeInstance};
pub(crate) use mesh_cache::MeshCache;

use crate::growth::start_mesh_tasks;
use crate::scene::{Forest, Stage};

pub(super) fn plugin(app: &mut App) {
    app.register_required_components::<Forest, SpatialIndex>()
        .register_required_components::<Forest, prototypes::PrototypeCache>()
        .register_required_components::<Forest, fading::DrawList>()
        .init_resource::<MeshCache>()
        .add_systems(
            Update,
            (
                index::update_spatial_indices,
                prototypes::upload_prototypes,
                mesh_cache::upload_completed_meshes,
                lod::select_lods,
                undergrowth::request_undergrowth.after(super::canopy::update_canopy_maps),
                fading::update_fades,
            )
                .chain()
                .before(start_mesh_tasks)
                .in_set(Stage::Grow),
        );
}
