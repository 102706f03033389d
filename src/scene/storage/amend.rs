//! Writes changes into an existing `trees.gpkg`, with a three-way merge of concurrent external edits.
//!
//! Only the rows of changed trees are written, so the user's columns, layers and styles are preserved.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::baseline::{Baseline, ColumnKey, Fingerprint};
use super::compartments;
use super::record::{self, LAYERS, StoredTree};
use crate::common::error::Result;
use crate::geo::geopackage::GeoPackageFile;
use crate::scene::value_group::{is_same_cell, is_same_tree, merge_trees};
use crate::scene::{Attributes, Column, Conflict, MergeSide, Plot, Tree, TreeId, get_tree_cells};

/// Two versions of a tree, each `None` if the tree does not exist in that version.
#[derive(Clone)]
pub struct TreeChange {
    /// The last loaded or saved version.
    pub before: Option<Tree>,
    /// The current version.
    pub after: Option<Tree>,
}

/// The changes since a scene was opened or last saved.
#[derive(Clone, Default)]
pub struct Amendment {
    /// The changed trees, keyed by id.
    pub changes: BTreeMap<TreeId, TreeChange>,
    /// The maximum `TreeId` ever used.
    pub last_id: u64,
    /// The side whose value is saved in a conflict. If `None`, a conflict aborts the save.
    pub conflict_winner: Option<MergeSide>,
}

/// The state of `trees.gpkg` after a save.
#[derive(Default)]
pub struct SaveResult {
    /// The stored trees that include external edits.
    pub merged_trees: Vec<Tree>,
    /// The ids of all stored trees, in ascending order.
    pub stored_ids: Vec<TreeId>,
    /// The maximum `TreeId` ever used.
    pub last_id: u64,
    /// The backup directory for user-modified files such as `trees.csv`, if one was created.
    pub previous_version: Option<PathBuf>,
}

/// The stored trees sorted by id and the merge result, or the conflicts that aborted the write.
pub(super) type AmendOutcome = std::result::Result<(Vec<Tree>, SaveResult), Vec<Conflict>>;

/// A tree whose features must be written.
struct RowUpdate {
    tree_index: usize,
    /// The stored version of the tree; `None` for a new tree.
    entry: Option<StoredTree>,
}

impl Amendment {
    /// Computes the difference between the trees `before` and `after`.
    pub(super) fn from_versions(before: Vec<Tree>, after: &[Tree], last_id: u64) -> Self {
        let mut changes: BTreeMap<_, _> =
            before.into_iter().map(|tree| (tree.id, TreeChange { before: Some(tree), after: None })).collect();
        for tree in after {
            let before = changes.remove(&tree.id).and_then(|change| change.before);
            if before.as_ref().is_none_or(|before| !is_same_tree(before, tree)) {
                changes.insert(tree.id, TreeChange { before, after: Some(tree.clone()) });
            }
        }
        Self { changes, last_id, conflict_winner: Some(MergeSide::Local) }
    }

    /// Applies the changes within the open transaction of `package`.
    pub(super) fn write_to_package(
        &self,
        package: &GeoPackageFile,
        csv_path: &Path,
        plot: &Plot,
    ) -> Result<AmendOutcome> {
        let mut entries = Vec::new();
        let stored_last_id = record::read_record(package, csv_path, plot, |entry, row| {
            entries.push((entry, row.compute_fingerprint()));
        })?;
        let mut last_id = stored_last_id.max(self.last_id);
        let (mut pending, mut conflicts): (BTreeMap<_, _>, _) = (self.changes.iter().collect(), Vec::new());
        let winner = self.conflict_winner.unwrap_or(MergeSide::Local);
        let to_key = |tree: &Tree| tree.position.0.to_array().map(f64::to_bits);
        let id_by_position: HashMap<_, _> = self
            .changes
            .values()
            .filter_map(|change| change.before.as_ref())
            .map(|tree| (to_key(tree), tree.id))
            .collect();

        let (mut trees, mut updates, mut deleted_fids) = (Vec::new(), Vec::new(), Vec::new());
        let (mut fingerprints, mut merged_trees) = (BTreeMap::new(), Vec::new());
        for (mut entry, fingerprint) in entries {
            let mut is_renumbered = false;
            if let Some(tree) = &mut entry.tree {
                // A provisional id shifts when a GIS adds more features, so the position identifies the tree.
                let known_id =
                    id_by_position.get(&to_key(tree)).filter(|id| entry.is_unnumbered && pending.contains_key(id));
                let is_id_taken =
                    self.changes.get(&tree.id).is_some_and(|change| change.before.is_none() || entry.is_unnumbered);
                if let Some(&id) = known_id {
                    tree.id = id;
                } else if is_id_taken {
                    last_id += 1;
                    (tree.id, is_renumbered) = (TreeId(last_id), true);
                }
            }
            let change = entry.tree.as_ref().and_then(|tree| pending.remove(&tree.id));
            let merged = match change {
                Some(TreeChange { before: Some(before), after }) => {
                    merge_trees(before, [after.as_ref(), entry.tree.as_ref()], winner, &mut conflicts)
                }
                _ if entry.edit.is_some() || is_renumbered => entry.tree.clone(),
                _ => {
                    fingerprints.extend(entry.tree.as_ref().map(|tree| (tree.id.0, fingerprint)));
                    trees.extend(entry.tree);
                    continue;
                }
            };
            let Some(tree) = merged else {
                deleted_fids.push(entry.fids);
                continue;
            };
            let local = change.and_then(|change| change.after.as_ref());
            merged_trees.extend(local.is_none_or(|local| !is_same_tree(local, &tree)).then(|| tree.clone()));
            updates.push(RowUpdate { tree_index: trees.len(), entry: Some(entry) });
            trees.push(tree);
        }
        for TreeChange { before, after } in pending.into_values() {
            let added = before
                .as_ref()
                .map_or(after.clone(), |before| merge_trees(before, [after.as_ref(), None], winner, &mut conflicts));
            updates.extend(added.is_some().then_some(RowUpdate { tree_index: trees.len(), entry: None }));
            trees.extend(added);
        }
        if self.conflict_winner.is_none() && !conflicts.is_empty() {
            return Ok(Err(conflicts));
        }

        for (layer, name) in LAYERS.into_iter().enumerate() {
            package.delete_features(name, deleted_fids.iter().filter_map(|fids| fids[layer]))?;
        }
        fingerprints.extend(write_rows(package, &trees, &updates)?);
        Baseline::write_table(package, fingerprints.into_iter(), last_id)?;
        compartments::add_missing_compartments(package, plot)?;
        trees.sort_by_key(|tree| tree.id);
        let stored_ids = trees.iter().map(|tree| tree.id).collect();
        Ok(Ok((trees, SaveResult { merged_trees, stored_ids, last_id, previous_version: None })))
    }
}

/// Writes the standard columns and the changed attributes, and returns the rows' new fingerprints.
fn write_rows(package: &GeoPackageFile, trees: &[Tree], updates: &[RowUpdate]) -> Result<Vec<(u64, Fingerprint)>> {
    let empty = Attributes::default();
    fn get_stored_attributes<'a>(update: &'a RowUpdate, empty: &'a Attributes) -> &'a Attributes {
        update.entry.as_ref().and_then(|entry| entry.tree.as_ref()).map_or(empty, |tree| &tree.attributes)
    }
    let mut columns = Column::list_for_attributes(
        trees
            .iter()
            .map(|tree| &tree.attributes)
            .chain(updates.iter().map(|update| get_stored_attributes(update, &empty))),
    );
    let existing = [package.list_columns(LAYERS[0])?, package.list_columns(LAYERS[1])?].concat();
    for name in updates.iter().flat_map(|update| &update.entry).flat_map(|entry| &entry.unsynced_columns) {
        // A value cleared in one layer is absent from all attributes, and must also be cleared in the other layer.
        if columns.iter().all(|column| column.name != *name) {
            columns.push(Column::from_attribute_name(name.clone()));
        }
    }
    let is_new =
        |column: &&Column| column.is_standard() || existing.iter().all(|name| !name.eq_ignore_ascii_case(&column.name));
    for (layer, name) in LAYERS.into_iter().enumerate() {
        columns.iter().filter(is_new).try_for_each(|column| package.add_column(name, &column.name, column.kind))?;
        let to_feature = |update: &RowUpdate| {
            let (tree, entry) = (&trees[update.tree_index], update.entry.as_ref());
            let fid = entry.and_then(|entry| entry.fids[layer]);
            let is_written = |column: &&Column| {
                column.is_standard()
                    || fid.is_none()
                    || !is_same_cell(
                        get_stored_attributes(update, &empty).get(&column.name),
                        tree.attributes.get(&column.name),
                    )
                    || entry.is_some_and(|entry| entry.unsynced_columns.contains(&column.name))
            };
            let cells =
                columns.iter().filter(is_written).map(|column| (&*column.name, column.get_cell(tree.as_parts())));
            (fid, record::get_geometry(tree, layer), cells.collect())
        };
        package.upsert_features(name, updates.iter().map(to_feature))?;
    }
    let keys: Vec<_> = columns.iter().map(|column| ColumnKey::new(&column.name)).collect();
    let to_fingerprint = |RowUpdate { tree_index, entry }: &RowUpdate| {
        let (tree, diverged) = (&trees[*tree_index], entry.as_ref().map_or(&[][..], |entry| &entry.diverged_columns));
        let cells = get_tree_cells(tree, &columns);
        let saved =
            columns.iter().zip(keys.iter().copied().zip(&cells)).filter(|(column, _)| !diverged.contains(&column.name));
        (tree.id.0, Fingerprint::new(saved.map(|(_, cell)| cell)))
    };
    Ok(updates.iter().map(to_fingerprint).collect())
}
