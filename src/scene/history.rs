//! The undo and redo history of the open scene, and the changes since the last save.

use std::collections::BTreeMap;

use bevy::prelude::*;

use super::edits::apply_external_edits;
use super::value_group::{is_same_tree, merge_trees};
use super::{
    Amendment, Attributes, Crown, Detection, EditHooks, GrowthOverrides, InForest, MergeSide, OpenScene, Position,
    SaveResult, Sizes, Taxon, Tree, TreeChange, TreeEdit, TreeEntityMap, TreeId, TreeParts, TreesEdited, ValueGroup,
};

/// One undo step. Queue it as a `Command`.
#[derive(Clone, Debug, Default)]
pub struct Correction {
    /// The display label, such as "Move".
    pub name: String,
    /// The trees to insert, replacing any with the same id.
    pub put: Vec<Tree>,
    /// The ids of the trees to delete.
    pub delete: Vec<TreeId>,
}

/// The corrections made since the scene was opened.
#[derive(Resource, Default)]
pub struct History {
    undo_stack: Vec<Correction>,
    redo_stack: Vec<Correction>,
    /// Whether a correction was applied, undone or redone since the last save.
    pub has_unsaved_changes: bool,
    /// The last loaded or saved version of each changed tree; `None` for a tree added since then.
    stored_versions: BTreeMap<TreeId, Option<Tree>>,
}

/// Triggered after an undo or a redo, with the trees that were set to an earlier version.
#[derive(Event)]
pub(crate) struct TreesRestored(pub Vec<TreeId>);

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<History>().add_observer(record_stored_version).add_observer(record_addition);
}

fn record_stored_version(
    discard: On<Discard<(Position, Crown, Taxon, Sizes, Detection, GrowthOverrides, Attributes)>>,
    trees: Query<(TreeParts, Option<&InForest>)>,
    (open_scene, history): (Res<OpenScene>, Option<ResMut<History>>),
) {
    if let Some((mut history, (tree, in_forest))) = history.zip(trees.get(discard.entity).ok())
        && open_scene.contains_tree(in_forest)
    {
        history.stored_versions.entry(*tree.id).or_insert_with(|| Some(tree.to_tree()));
    }
}

fn record_addition(
    add: On<Add<TreeId>>,
    trees: Query<(&TreeId, Option<&InForest>)>,
    (open_scene, history): (Res<OpenScene>, Option<ResMut<History>>),
) {
    if let Some((mut history, (&id, in_forest))) = history.zip(trees.get(add.entity).ok())
        && open_scene.contains_tree(in_forest)
    {
        history.stored_versions.entry(id).or_insert(None);
    }
}

/// Returns a copy of the open scene's tree `id`, or `None` if it does not exist.
pub fn get_tree(world: &World, id: TreeId) -> Option<Tree> {
    let entity = world.resource::<TreeEntityMap>().get_entity(id)?;
    world.entity(entity).get_components::<TreeParts>().ok().map(|parts| parts.to_tree())
}

/// Inserts or replaces the tree `id`, or deletes it if `tree` is `None`.
fn set_tree(world: &mut World, id: TreeId, tree: Option<Tree>) {
    match (world.resource::<TreeEntityMap>().get_entity(id), tree) {
        (Some(entity), Some(tree)) => drop(world.entity_mut(entity).insert(tree)),
        (Some(entity), None) => drop(world.despawn(entity)),
        (None, Some(tree)) => drop(world.spawn(tree)),
        (None, None) => {}
    }
}

impl Correction {
    /// Creates a correction labelled `name` that inserts or replaces `trees`.
    pub fn put(name: &str, trees: impl IntoIterator<Item = Tree>) -> Self {
        Self { name: name.to_owned(), put: trees.into_iter().collect(), delete: Vec::new() }
    }

    fn restore_and_invert(self, world: &mut World) -> Self {
        let restored_ids = self.put.iter().map(|tree| tree.id).collect();
        let inverse = self.apply_and_invert(world);
        world.trigger(TreesRestored(restored_ids));
        inverse
    }

    /// Applies the correction, and returns its inverse.
    fn apply_and_invert(self, world: &mut World) -> Self {
        let (mut inverse, mut edits) = (Self { name: self.name, ..default() }, Vec::new());
        let deletions = self.delete.into_iter().map(|id| (id, None));
        for (id, after) in deletions.chain(self.put.into_iter().map(|tree| (tree.id, Some(tree)))) {
            let before = get_tree(world, id);
            edits.extend(TreeEdit::from_versions(before.as_ref(), after.as_ref()));
            inverse.delete.extend(before.is_none().then_some(id));
            inverse.put.extend(before);
            set_tree(world, id, after);
        }
        world.get_resource_or_init::<History>().has_unsaved_changes = true;
        world.trigger(TreesEdited(edits));
        inverse
    }
}

impl Command for Correction {
    type Out = ();

    fn apply(mut self, world: &mut World) {
        for tree in &mut self.put {
            let groups = get_tree(world, tree.id)
                .map_or(ValueGroup::ALL.to_vec(), |before| ValueGroup::find_changed_groups(&before, tree));
            EditHooks::run_hooks(world, tree, &groups);
        }
        let inverse = self.apply_and_invert(world);
        let mut history = world.resource_mut::<History>();
        history.undo_stack.push(inverse);
        history.redo_stack.clear();
    }
}

impl History {
    /// Returns the names of the next undo step and the next redo step.
    pub fn get_next_step_names(&self) -> [Option<&str>; 2] {
        [&self.undo_stack, &self.redo_stack].map(|steps| steps.last().map(|step| step.name.as_str()))
    }

    /// The number of steps that can be undone.
    pub(crate) fn count_undo_steps(&self) -> usize {
        self.undo_stack.len()
    }

    /// Undoes the last correction.
    pub fn undo(world: &mut World) {
        let reverse = world.resource_mut::<Self>().undo_stack.pop().map(|step| step.restore_and_invert(world));
        world.resource_mut::<Self>().redo_stack.extend(reverse);
    }

    /// Redoes the last undone correction.
    pub fn redo(world: &mut World) {
        let reverse = world.resource_mut::<Self>().redo_stack.pop().map(|step| step.restore_and_invert(world));
        world.resource_mut::<Self>().undo_stack.extend(reverse);
    }

    /// Collects the unsaved changes. Pass the result to [`Self::record_save`] after a successful save.
    pub fn create_amendment(world: &World) -> Amendment {
        let to_change = |(&id, before): (&TreeId, &Option<Tree>)| {
            (id, TreeChange { before: before.clone(), after: get_tree(world, id) })
        };
        let changes = world.resource::<Self>().stored_versions.iter().map(to_change).collect();
        Amendment { changes, last_id: world.resource::<TreeEntityMap>().last_id, conflict_winner: None }
    }

    /// Marks `amendment` as saved, and applies the merged external edits in `result` to `world`.
    ///
    /// Corrections that were made during the save stay unsaved.
    pub fn record_save(world: &mut World, amendment: &Amendment, result: SaveResult) {
        let mut stored: BTreeMap<_, _> =
            amendment.changes.iter().map(|(&id, change)| (id, change.after.clone())).collect();
        let world_ids: Vec<_> = world.query::<&TreeId>().iter(world).copied().collect();
        let is_unsaved_addition =
            |id: &TreeId| !stored.contains_key(id) && world.resource::<Self>().stored_versions.get(id) == Some(&None);
        let deleted_ids =
            world_ids.into_iter().filter(|id| result.stored_ids.binary_search(id).is_err() && !is_unsaved_addition(id));
        let deletions: Vec<_> = deleted_ids.filter(|id| stored.get(id) != Some(&None)).map(|id| (id, None)).collect();
        let merged_trees = result.merged_trees.into_iter().map(|tree| (tree.id, Some(tree)));

        let (mut edits, mut rebased) = (Vec::new(), BTreeMap::new());
        for (id, merged) in deletions.into_iter().chain(merged_trees) {
            let current = get_tree(world, id);
            let base =
                stored.get(&id).or(world.resource::<Self>().stored_versions.get(&id)).unwrap_or(&current).clone();
            let updated = match &base {
                Some(base) => merge_trees(base, [current.as_ref(), merged.as_ref()], MergeSide::Local, &mut Vec::new()),
                None => current.clone().or(merged.clone()),
            };
            edits.extend(TreeEdit::from_versions(current.as_ref(), updated.as_ref()));
            set_tree(world, id, updated);
            rebased.extend(base.zip(merged.clone()).map(|versions| (id, versions)));
            stored.insert(id, merged);
        }
        let is_saved = |id, tree: &Option<Tree>| match (get_tree(world, id), tree) {
            (Some(current), Some(tree)) => is_same_tree(&current, tree),
            (current, tree) => current.is_none() && tree.is_none(),
        };
        let (saved, unsaved): (BTreeMap<_, _>, BTreeMap<_, _>) =
            stored.into_iter().partition(|(id, tree)| is_saved(*id, tree));

        let mut entity_map = world.resource_mut::<TreeEntityMap>();
        entity_map.last_id = entity_map.last_id.max(result.last_id);
        let history = world.resource_mut::<Self>().into_inner();
        history.stored_versions.retain(|id, _| !saved.contains_key(id));
        history.stored_versions.extend(unsaved);
        history.has_unsaved_changes = !history.stored_versions.is_empty();
        // Undoing a step must not revert another program's edit of the same tree.
        for tree in history.undo_stack.iter_mut().chain(&mut history.redo_stack).flat_map(|step| &mut step.put) {
            if let Some((base, merged)) = rebased.get(&tree.id)
                && let Some(rebased_tree) =
                    merge_trees(base, [Some(tree), Some(merged)], MergeSide::Local, &mut Vec::new())
            {
                *tree = rebased_tree;
            }
        }
        apply_external_edits(world, edits);
    }
}
