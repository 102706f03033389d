//! Per-frame change tracking of trees, so that no system has to scan all trees.

use bevy::platform::collections::HashMap;
use bevy::prelude::*;

use super::{Attributes, Crown, GrowthOverrides, InForest, OpenScene, Position, Scene, Sizes, Stage, Taxon, TreeId};

/// The open scene's changes before this frame's [`Stage::Measure`].
///
/// A tree's components are immutable: insert a new value to change one.
#[derive(Resource, Default)]
pub struct Changes {
    /// Whether a new scene replaced the old one. `trees` is then empty.
    pub is_opened: bool,
    /// The trees that were added, changed or removed.
    pub trees: Vec<(Entity, TreeId)>,
}

/// One forest's changes before this frame's [`Stage::Measure`].
#[derive(Component, Default)]
pub struct ForestChanges {
    /// Whether the forest was spawned. `trees` is then empty.
    pub is_spawned: bool,
    /// The trees that were added, changed or removed.
    pub trees: Vec<(Entity, TreeId)>,
    /// False until the forest's first frame, so that its initial trees are not listed.
    is_recording: bool,
    pending_trees: Vec<(Entity, TreeId)>,
    /// The maximum `TreeId` ever used in this forest.
    pub(super) last_id: u64,
}

/// Maps each tree id of the open scene to its entity.
#[derive(Resource, Default)]
pub struct TreeEntityMap {
    entities: HashMap<TreeId, Entity>,
    /// The maximum `TreeId` ever used. Ids are never reused.
    pub last_id: u64,
}

/// The selected tree ids, in order of selection. Some may belong to deleted trees.
#[derive(Resource, Default)]
pub struct Selection(pub Vec<TreeId>);

impl TreeEntityMap {
    pub(super) fn with_last_id(last_id: u64) -> Self {
        Self { last_id, ..default() }
    }

    /// Returns the entity of the tree `id`, or `None` if it does not exist.
    pub fn get_entity(&self, id: TreeId) -> Option<Entity> {
        self.entities.get(&id).copied()
    }

    /// Returns the next unused id, `last_id + 1`.
    pub fn get_next_id(&self) -> TreeId {
        TreeId(self.last_id + 1)
    }
}

impl ForestChanges {
    /// Whether the forest was spawned or any of its trees changed.
    pub fn has_changes(&self) -> bool {
        self.is_spawned || !self.trees.is_empty()
    }

    pub(super) fn has_pending_changes(&self) -> bool {
        !self.is_recording || !self.pending_trees.is_empty()
    }

    fn record_change(&mut self, entity: Entity, id: TreeId) {
        self.last_id = self.last_id.max(id.0);
        if self.is_recording && self.pending_trees.last() != Some(&(entity, id)) {
            self.pending_trees.push((entity, id));
        }
    }
}

/// A run condition: a scene was opened, or one of its trees changed.
pub fn have_trees_changed(changes: Res<Changes>) -> bool {
    changes.is_opened || !changes.trees.is_empty()
}

/// A run condition: a scene was opened.
pub fn is_scene_opened(changes: Res<Changes>) -> bool {
    changes.is_opened
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<Changes>()
        .init_resource::<TreeEntityMap>()
        .init_resource::<Selection>()
        .add_observer(register_tree)
        .add_observer(unregister_tree)
        .add_systems(Update, publish_changes.after(Stage::Detect).before(Stage::Measure));
}

fn register_tree(
    insert: On<Insert<(TreeId, InForest, Position, Crown, Taxon, Sizes, GrowthOverrides, Attributes)>>,
    (trees, mut forests): (Query<(&TreeId, Option<&InForest>)>, Query<&mut ForestChanges>),
    (open_scene, mut entity_map): (Res<OpenScene>, ResMut<TreeEntityMap>),
    mut commands: Commands,
) {
    let entity = insert.entity;
    let Ok((&id, in_forest)) = trees.get(entity) else { return };
    let Some(&InForest(forest)) = in_forest else {
        return commands.queue(move |world: &mut World| {
            let forest = Scene::get_or_spawn_open_forest(world);
            if let Ok(mut tree) = world.get_entity_mut(entity) {
                tree.insert(InForest(forest));
            }
        });
    };
    if let Ok(mut changes) = forests.get_mut(forest) {
        changes.record_change(entity, id);
    }
    if open_scene.contains_tree(in_forest) {
        // A tree that comes from another forest may have a used id until it is rebuilt.
        entity_map.entities.entry(id).or_insert(entity);
        entity_map.last_id = entity_map.last_id.max(id.0);
    }
}

fn unregister_tree(
    discard: On<Discard<(TreeId, InForest)>>,
    (trees, mut forests): (Query<(&TreeId, &InForest)>, Query<&mut ForestChanges>),
    (open_scene, mut entity_map): (Res<OpenScene>, ResMut<TreeEntityMap>),
) {
    let Ok((&id, in_forest)) = trees.get(discard.entity) else { return };
    if let Ok(mut changes) = forests.get_mut(in_forest.0) {
        changes.record_change(discard.entity, id);
    }
    if open_scene.contains_tree(Some(in_forest)) && entity_map.get_entity(id) == Some(discard.entity) {
        entity_map.entities.remove(&id);
    }
}

fn publish_changes(
    mut forests: Query<&mut ForestChanges>,
    open_scene: Res<OpenScene>,
    mut open_changes: ResMut<Changes>,
) {
    for mut changes in &mut forests {
        changes.is_spawned = !std::mem::replace(&mut changes.is_recording, true);
        changes.trees = std::mem::take(&mut changes.pending_trees);
        changes.trees.sort_unstable();
        changes.trees.dedup();
    }
    let changes = open_scene.get_forest().and_then(|forest| forests.get(forest).ok());
    *open_changes =
        changes.map_or_else(default, |changes| Changes { is_opened: changes.is_spawned, trees: changes.trees.clone() });
}
