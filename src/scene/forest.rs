//! A forest as an entity, with its trees related to it. A world can contain several forests.

use std::sync::Arc;

use bevy::ecs::entity::EntityHashSet;
use bevy::prelude::*;

use super::{ForestChanges, Plot, Stage};

/// A plot in the world. Its `Transform` maps scene space to the world; use a uniform scale.
///
/// [`Scene::spawn_as_forest`](super::Scene::spawn_as_forest) creates a forest. Despawning it despawns its trees.
#[derive(Component, Clone)]
#[component(immutable)]
#[require(Transform, ForestChanges)]
pub struct Forest {
    /// The forest's georeference, ground, terrain and species.
    pub plot: Arc<Plot>,
}

/// The forest that a tree belongs to. A tree spawned without this component is added to the [`OpenScene`].
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq)]
#[relationship(relationship_target = ForestTrees)]
pub struct InForest(pub Entity);

/// The trees of a forest. A forest with no trees lacks this component.
#[derive(Component)]
#[relationship_target(relationship = InForest, linked_spawn)]
pub struct ForestTrees(EntityHashSet);

/// The forest that is edited and saved. The resources [`Plot`], [`Changes`](super::Changes),
/// [`TreeEntityMap`](super::TreeEntityMap), [`Selection`](super::Selection) and [`History`](super::History)
/// describe this forest alone.
#[derive(Resource, Clone, Copy, Default)]
pub struct OpenScene(pub(super) Option<Entity>);

impl OpenScene {
    /// Returns the forest entity, or `None` until [`Scene::spawn`](super::Scene::spawn) has opened a scene.
    pub fn get_forest(self) -> Option<Entity> {
        self.0
    }

    /// Whether `in_forest` refers to the open scene. True for `None`, since such a tree will be added to it.
    pub fn contains_tree(self, in_forest: Option<&InForest>) -> bool {
        in_forest.is_none_or(|in_forest| Some(in_forest.0) == self.0)
    }
}

impl ForestTrees {
    /// Returns the tree entities, sorted by entity index.
    pub fn list_sorted_entities(&self) -> Vec<Entity> {
        let mut entities: Vec<_> = self.iter().collect();
        entities.sort_unstable_by_key(|entity| entity.index_u32());
        entities
    }
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<OpenScene>().add_systems(
        Update,
        copy_plot_to_forest.run_if(resource_exists_and_changed::<Plot>).after(Stage::Model).before(Stage::Grow),
    );
}

fn copy_plot_to_forest(mut commands: Commands, plot: Res<Plot>, open_scene: Res<OpenScene>) {
    if let Some(mut forest) = open_scene.0.and_then(|forest| commands.get_entity(forest).ok()) {
        forest.insert(Forest { plot: Arc::new(plot.clone()) });
    }
}
