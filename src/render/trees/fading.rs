//! Spawns requested drawables and despawns unrequested ones, with a cross-fade.

use bevy::mesh::MeshTag;
use bevy::platform::collections::HashMap;
use bevy::prelude::*;

use super::mesh_cache::MeshKey;
use super::quadtree::NodeKey;
use crate::render::quality::LodTier;
use crate::render::upload::Drawable;
use crate::scene::ForestChanges;

const FADE_DURATION_S: f32 = 0.45;
/// Above this frame time, fades are skipped: they would render as one dithered frame and increase the frame time.
const MAX_FADE_FRAME_TIME_S: f32 = 0.12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum DrawKey {
    Node(NodeKey, u32),
    Tree { entity: Entity, version: u32, prototype_index: u8, tint: [u8; 3], tier: LodTier },
    Undergrowth(MeshKey),
}

struct DrawEntry {
    /// The spawned entities and their tints.
    entities: Vec<(Entity, [u8; 3])>,
    /// Fade progress: 0 to 1 while fading in, and 1 to 2 while fading out.
    fade_phase: f32,
    is_requested: bool,
}

#[derive(Component, Default)]
pub(super) struct DrawList {
    entries: HashMap<DrawKey, DrawEntry>,
    pending_spawns: Vec<(DrawKey, Drawable, Transform)>,
}

impl DrawList {
    /// Whether `key` is spawned and not fading out.
    pub fn is_active(&self, key: &DrawKey) -> bool {
        self.entries.get(key).is_some_and(|entry| entry.fade_phase <= 1.0)
    }

    /// Requests `key` for this frame. `create_drawable` is called only if `key` is not yet spawned.
    pub fn request_draw(&mut self, key: DrawKey, create_drawable: impl FnOnce() -> (Drawable, Transform)) {
        match self.entries.get_mut(&key) {
            Some(entry) => entry.is_requested = true,
            None => {
                let (drawable, transform) = create_drawable();
                self.pending_spawns.push((key, drawable, transform));
            }
        }
    }
}

fn encode_mesh_tag([red, green, blue]: [u8; 3], fade: f32) -> MeshTag {
    MeshTag::new(u32::from_le_bytes([red, green, blue, (127.5 * fade).round() as u8]))
}

pub(super) fn update_fades(
    mut commands: Commands,
    time: Res<Time>,
    mut forests: Query<(Entity, &ForestChanges, &mut DrawList)>,
) {
    for (forest, changes, mut draw_list) in &mut forests {
        let should_fade =
            (f32::MIN_POSITIVE..MAX_FADE_FRAME_TIME_S).contains(&time.delta_secs()) && !changes.is_spawned;
        let step = if should_fade { time.delta_secs() / FADE_DURATION_S } else { 1.0 };
        advance_fades(&mut commands, forest, &mut draw_list, step);
    }
}

fn advance_fades(
    commands: &mut Commands,
    forest: Entity,
    DrawList { entries, pending_spawns }: &mut DrawList,
    step: f32,
) {
    for (key, drawable, transform) in pending_spawns.drain(..) {
        let spawn_mesh = |(bundle, is_tinted)| {
            (
                commands.spawn((bundle, transform, ChildOf(forest))).id(),
                if let (DrawKey::Tree { tint, .. }, true) = (key, is_tinted) { tint } else { [255; 3] },
            )
        };
        entries.insert(
            key,
            DrawEntry {
                entities: drawable.0.into_iter().map(spawn_mesh).collect(),
                fade_phase: 0.0,
                is_requested: true,
            },
        );
    }
    entries.retain(|_, DrawEntry { entities, fade_phase: fade, is_requested }| {
        // Reflecting `fade` about 1 keeps the opacity continuous when a fade reverses.
        let next_fade = match std::mem::take(is_requested) {
            true => (fade.min(2.0 - *fade) + step).min(1.0),
            false => fade.max(2.0 - *fade) + step,
        };
        for &(entity, tint) in entities.iter().filter(|_| next_fade != *fade) {
            match next_fade < 2.0 {
                true => drop(commands.entity(entity).try_insert(encode_mesh_tag(tint, next_fade))),
                false => commands.entity(entity).try_despawn(),
            }
        }
        *fade = next_fade;
        next_fade < 2.0
    });
}
