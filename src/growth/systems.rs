//! The systems of [`Stage::Grow`], which give a tree that requests it a mesh.

use bevy::prelude::*;

use super::{Detail, GeneratedTree};
use crate::common::error::Result;
use crate::mesh::TexturedMesh;
use crate::scene::{Crown, Forest, GrowthError, GrowthOverrides, InForest, Jobs, Sizes, Stage, Taxon, TreeParts};

/// Requests a [`TreeMesh`] on a tree's entity. The mesh is generated again whenever the tree changes.
///
/// ```
/// use crownscape::bevy::prelude::*;
/// use crownscape::growth::{self, Detail, MeshRequest, TreeMesh};
/// use crownscape::scene::{self, TreeSpec};
///
/// let mut app = App::new();
/// app.add_plugins((scene::plugin, growth::plugin));
/// let tree = app.world_mut().spawn((TreeSpec::new("beech", 25.0), MeshRequest::new(Detail::High))).id();
/// scene::run_until_idle(&mut app)?;
/// let [_, top] = app.world().get::<TreeMesh>(tree).unwrap().0.compute_bounds();
/// assert!((top.y - 25.0).abs() < 0.5);
/// # Ok::<(), crownscape::error::Error>(())
/// ```
#[derive(Component, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MeshRequest {
    /// The level of detail.
    pub detail: Detail,
    /// Whether to generate the leaf-off state.
    pub is_leafless: bool,
}

/// A tree's wood and leaves, in metres from its stem base. It is empty if the entity also has a [`GrowthError`].
#[derive(Component, Clone, Default)]
pub struct TreeMesh(pub TexturedMesh);

/// Makes an entity's [`MeshRequest`] refer to another entity's tree, once. The renderer requests several levels of
/// detail of one tree this way, and leaves the tree's own request to the app.
#[derive(Component)]
pub(crate) struct MeshOf(pub Entity);

/// Identifies the entity's latest task, so that an earlier one that ends later is discarded.
#[derive(Component, Clone, Copy, PartialEq)]
pub(crate) struct MeshTaskId(u64);

#[derive(Resource, Default)]
pub(crate) struct MeshTaskCount(u64);

impl MeshRequest {
    /// A request for the leaf-on state.
    pub fn new(detail: Detail) -> Self {
        Self { detail, is_leafless: false }
    }
}

/// Adds the systems that answer each [`MeshRequest`] off the frame thread.
pub fn plugin(app: &mut App) {
    app.init_resource::<MeshTaskCount>().add_systems(Update, start_mesh_tasks.in_set(Stage::Grow));
}

/// Adds [`scene::plugin`](crate::scene::plugin) and [`plugin`], unless the app already has them.
pub(crate) fn add_missing_plugins(app: &mut App) {
    if !app.world().contains_resource::<Jobs>() {
        app.add_plugins(crate::scene::plugin);
    }
    if !app.world().contains_resource::<MeshTaskCount>() {
        app.add_plugins(plugin);
    }
}

pub(crate) fn start_mesh_tasks(
    mut commands: Commands,
    requests: Query<(Entity, Ref<MeshRequest>, Option<&MeshOf>, Has<MeshTaskId>)>,
    (trees, forests): (Query<(TreeParts, &InForest)>, Query<Ref<Forest>>),
    changed_trees: Query<(), Or<(Changed<Crown>, Changed<Taxon>, Changed<Sizes>, Changed<GrowthOverrides>)>>,
    (mut jobs, mut task_count): (ResMut<Jobs>, ResMut<MeshTaskCount>),
) {
    for (entity, request, mesh_of, has_task_id) in &requests {
        let tree = trees.get(mesh_of.map_or(entity, |mesh_of| mesh_of.0)).ok();
        let Some((tree, forest)) = tree.and_then(|(tree, in_forest)| Some((tree, forests.get(in_forest.0).ok()?)))
        else {
            if mesh_of.is_some() || has_task_id {
                commands.entity(entity).try_remove::<MeshTaskId>().try_insert(TreeMesh::default());
            }
            continue;
        };
        let is_outdated = mesh_of.is_none() && (forest.is_changed() || changed_trees.contains(entity));
        if !request.is_changed() && !is_outdated {
            continue;
        }
        task_count.0 += 1;
        let (tree, plot, request, task_id) = (tree.to_tree(), forest.plot.clone(), *request, MeshTaskId(task_count.0));
        commands.entity(entity).try_insert(task_id);
        jobs.start_task(move || {
            let mesh = GeneratedTree::from_tree(&tree, &plot, 0.0)
                .map(|generated| if request.is_leafless { generated.into_leafless() } else { generated })
                .map(|generated| generated.build_mesh(request.detail));
            move |world: &mut World| insert_mesh(world, entity, task_id, mesh)
        });
    }
}

fn insert_mesh(world: &mut World, entity: Entity, task_id: MeshTaskId, mesh: Result<TexturedMesh>) {
    let Some(mut entity) = world.get_entity_mut(entity).ok().filter(|entity| entity.get() == Some(&task_id)) else {
        return;
    };
    match mesh {
        Ok(mesh) if entity.contains::<Sizes>() || entity.contains::<MeshOf>() => {
            entity.remove::<GrowthError>().insert(TreeMesh(mesh))
        }
        Ok(_) => return,
        Err(error) => entity.insert((TreeMesh::default(), GrowthError(error))),
    };
}
