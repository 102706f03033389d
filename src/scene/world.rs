//! A scene as plain data, and as the entities of a world.

use std::sync::Arc;

use bevy::prelude::{Entity, Rect, World};

use super::{
    Forest, ForestChanges, ForestTrees, Ground, History, InForest, LocalFrame, OpenScene, Plot, Selection, Stand,
    SurveyedArea, Tree, TreeEntityMap, TreeParts, edits,
};

/// A plot with its trees, as plain data.
#[derive(Clone)]
pub struct Scene {
    /// The plot.
    pub plot: Plot,
    /// The trees, sorted by id.
    pub trees: Vec<Tree>,
}

/// A scene with no trees, no georeference and no surveyed area.
impl Default for Scene {
    fn default() -> Self {
        let frame = LocalFrame::IDENTITY;
        let ground = Ground::from_bounds(Rect::new(-1.0, -1.0, 1.0, 1.0), &frame);
        let surveyed = SurveyedArea::new(geo::MultiPolygon::empty(), &frame);
        Self { plot: Plot::new(frame, ground, surveyed, 0), trees: Vec::new() }
    }
}

impl Scene {
    /// Spawns the scene as the [`OpenScene`] of `world`, replacing the previous one.
    pub fn spawn(self, world: &mut World) {
        if let Some(previous) = Self::close_open_scene(world) {
            world.despawn(previous);
        }
        let external_edits = self.plot.storage.as_ref().map(|storage| storage.external_edits.clone());
        let forest = world.spawn_empty().id();
        world.insert_resource(OpenScene(Some(forest)));
        world.insert_resource(TreeEntityMap::with_last_id(self.plot.last_id));
        world.insert_resource(Selection::default());
        world.insert_resource(self.plot.clone());
        self.spawn_as_forest(world, forest);
        world.init_resource::<History>();
        edits::apply_external_edits(world, external_edits.unwrap_or_default());
    }

    /// Spawns this scene as a [`Forest`] on the entity `forest`, replacing any existing one. `Transform` is preserved.
    ///
    /// ```
    /// use crownscape::bevy::prelude::*;
    /// use crownscape::scene::{Forest, Scene};
    ///
    /// let mut world = World::new();
    /// for x in [0.0, 500.0] {
    ///     let forest = world.spawn(Transform::from_xyz(x, 0.0, 0.0)).id();
    ///     Scene::default().spawn_as_forest(&mut world, forest);
    /// }
    /// assert_eq!(world.query::<&Forest>().iter(&world).count(), 2);
    /// ```
    pub fn spawn_as_forest(self, world: &mut World, forest: Entity) {
        let Self { plot, trees } = self;
        let Ok(mut entity) = world.get_entity_mut(forest) else { return };
        if entity.take::<ForestChanges>().is_some() {
            entity.despawn_related::<ForestTrees>();
        }
        entity.insert(Forest { plot: Arc::new(plot) });
        world.spawn_batch(trees.into_iter().map(|tree| (tree, InForest(forest))));
        world.flush();
    }

    /// Copies the open scene from `world`. Returns `None` if no scene is open.
    pub fn from_world(world: &mut World) -> Option<Self> {
        let (plot, entities) = (world.get_resource::<Plot>()?.clone(), Self::list_open_trees(world));
        let trees =
            world.query::<TreeParts>().iter_many(world, entities).flatten().map(|parts| parts.to_tree()).collect();
        Some(Self::from_world_parts(world, plot, trees))
    }

    /// Moves the open scene out of `world`, which uses half the memory of [`Self::from_world`].
    pub fn take_from_world(world: &mut World) -> Option<Self> {
        let (plot, entities) = (world.remove_resource::<Plot>()?, Self::list_open_trees(world));
        Self::close_open_scene(world);
        let trees = entities.into_iter().rev().filter_map(|entity| world.entity_mut(entity).take()).collect();
        Some(Self::from_world_parts(world, plot, trees))
    }

    /// Returns the open scene's forest entity, first spawning an empty scene if none is open.
    pub(super) fn get_or_spawn_open_forest(world: &mut World) -> Entity {
        if Self::find_open_forest(world).is_none() {
            Self::default().spawn(world);
            // Such a scene has no stored version, so the history would only accumulate despawned trees.
            world.remove_resource::<History>();
        }
        Self::find_open_forest(world).expect("a scene is open")
    }

    fn find_open_forest(world: &World) -> Option<Entity> {
        world.get_resource::<OpenScene>()?.0.filter(|&forest| world.get::<Forest>(forest).is_some())
    }

    fn list_open_trees(world: &World) -> Vec<Entity> {
        let trees = Self::find_open_forest(world).and_then(|forest| world.get::<ForestTrees>(forest));
        trees.map_or_default(ForestTrees::list_sorted_entities)
    }

    /// Disables change tracking of the open scene, so that despawning its trees is fast. Returns the forest entity.
    fn close_open_scene(world: &mut World) -> Option<Entity> {
        let forest = Self::find_open_forest(world);
        world.remove_resource::<History>();
        world.insert_resource(OpenScene::default());
        forest.inspect(|&forest| _ = world.entity_mut(forest).remove::<ForestChanges>())
    }

    fn from_world_parts(world: &World, plot: Plot, mut trees: Vec<Tree>) -> Self {
        trees.sort_unstable_by_key(|tree| tree.id);
        Self { plot: Plot { last_id: world.resource::<TreeEntityMap>().last_id, ..plot }, trees }
    }

    /// Computes the stand statistics of the whole scene.
    pub fn compute_stand(&self) -> Stand {
        Stand::from_trees(self.trees.iter().map(Tree::as_parts), &self.plot, None)
    }
}
