//! Notifies modules of tree edits made in this program or in a GIS, so that they can update their attributes.

use bevy::math::DVec2;
use bevy::prelude::*;

use super::{Plot, Tree, TreeEntityMap, TreeId, ValueGroup, get_tree};

/// An edit of one tree. Adding or deleting a tree changes every group.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEdit {
    /// The id of the tree, which may have been deleted.
    pub id: TreeId,
    /// The stem position. A move produces two edits: one for the old position and one for the new.
    pub position: DVec2,
    /// The changed value groups.
    pub groups: Vec<ValueGroup>,
}

/// Updates or clears the attributes of a tree whose values in the given groups were edited.
pub type EditHook = fn(&mut Tree, &[ValueGroup], &Plot);

/// The modules' hooks. They run within a `Correction`, so that an undo also restores the attributes.
#[derive(Resource, Clone, Default)]
pub struct EditHooks(pub Vec<EditHook>);

/// Triggered after a correction, an undo, a redo, or opening a scene that was edited in a GIS.
#[derive(Event)]
pub struct TreesEdited(pub Vec<TreeEdit>);

impl EditHooks {
    pub(crate) fn run_hooks(world: &World, tree: &mut Tree, groups: &[ValueGroup]) {
        for hook in world.get_resource::<Self>().iter().flat_map(|hooks| &hooks.0).filter(|_| !groups.is_empty()) {
            hook(tree, groups, world.resource());
        }
    }
}

impl TreeEdit {
    /// Returns the edits from `before` to `after`; `None` is a tree that does not exist.
    pub(crate) fn from_versions(before: Option<&Tree>, after: Option<&Tree>) -> Vec<Self> {
        let groups = before
            .zip(after)
            .map_or(ValueGroup::ALL.to_vec(), |(before, after)| ValueGroup::find_changed_groups(before, after));
        let versions = before.into_iter().chain(after).filter(|_| !groups.is_empty());
        let mut edits: Vec<_> =
            versions.map(|tree| Self { id: tree.id, position: tree.position.0, groups: groups.clone() }).collect();
        edits.dedup();
        edits
    }
}

/// Runs the edit hooks for `edits` made by another program, and triggers `TreesEdited`.
pub(super) fn apply_external_edits(world: &mut World, edits: Vec<TreeEdit>) {
    for TreeEdit { id, groups, .. } in &edits {
        let Some((entity, mut tree)) = world.resource::<TreeEntityMap>().get_entity(*id).zip(get_tree(world, *id))
        else {
            continue;
        };
        let attributes = tree.attributes.clone();
        EditHooks::run_hooks(world, &mut tree, groups);
        if tree.attributes != attributes {
            world.entity_mut(entity).insert(tree.attributes);
        }
    }
    world.trigger(TreesEdited(edits));
}
