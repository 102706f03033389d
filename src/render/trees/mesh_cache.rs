//! Requests unique meshes, uploads completed ones, and caches them while in use.

use bevy::platform::collections::HashMap;
use bevy::prelude::*;

use crate::growth::{MeshRequest, TreeMesh};
use crate::render::material::RenderAssetStore;
use crate::render::upload::Drawable;

/// A low limit, so that the nearest meshes are generated first even while the camera moves.
const MAX_PENDING_REQUESTS: usize = 48;
/// A mesh is evicted after this many frames without a request.
const EVICTION_AGE_FRAMES: u32 = 120;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum MeshKey {
    Tree { entity: Entity, version: u32, request: MeshRequest },
    Undergrowth { patch: IVec2, version: u32 },
}

/// The forest entity and cache key of the [`TreeMesh`] that will be inserted on this temporary entity.
#[derive(Component)]
pub(super) struct PendingMesh(Entity, MeshKey);

#[derive(Resource, Default)]
pub(crate) struct MeshCache {
    /// By forest and key: the mesh (`None` while pending), and the number of frames since it was last requested.
    entries: HashMap<(Entity, MeshKey), (Option<Drawable>, u32)>,
    pending_count: usize,
}

impl MeshCache {
    /// Whether every requested mesh has been generated and uploaded.
    pub fn is_complete(&self) -> bool {
        self.pending_count == 0
    }

    /// Returns the mesh for `key`, or `None` while pending. On a cache miss, `request_mesh` spawns the request entity.
    pub(super) fn get_or_request_mesh(
        &mut self,
        forest: Entity,
        key: MeshKey,
        request_mesh: impl FnOnce(PendingMesh),
    ) -> Option<&Drawable> {
        if !self.entries.contains_key(&(forest, key)) && self.pending_count < MAX_PENDING_REQUESTS {
            self.entries.insert((forest, key), (None, 0));
            self.pending_count += 1;
            request_mesh(PendingMesh(forest, key));
        }
        let (drawable, unused_frame_count) = self.entries.get_mut(&(forest, key))?;
        *unused_frame_count = 0;
        drawable.as_ref()
    }
}

pub(super) fn upload_completed_meshes(
    mut commands: Commands,
    mut completed: Query<(Entity, &PendingMesh, &mut TreeMesh)>,
    mut cache: ResMut<MeshCache>,
    mut assets: RenderAssetStore,
) {
    for (entity, &PendingMesh(forest, key), mut mesh) in &mut completed {
        let drawable = Drawable::from_textured_mesh(std::mem::take(&mut mesh.0), forest, &mut assets);
        cache.entries.insert((forest, key), (Some(drawable), 0));
        cache.pending_count -= 1;
        commands.entity(entity).despawn();
    }
    cache.entries.retain(|_, (drawable, unused_frame_count)| {
        *unused_frame_count += 1;
        drawable.is_none() || *unused_frame_count < EVICTION_AGE_FRAMES
    });
}
