//! Groups of tree values that change together, and the three-way merge of tree versions by group.

use std::collections::BTreeSet;
use std::fmt;

use super::columns::STANDARD_COLUMNS;
use super::{Provenance, Tree, TreeId};
use crate::geo::Cell;

/// A group of related values, such as a size with its interval and provenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueGroup {
    /// The stem's position.
    Position,
    /// The crown's outline, width and colour.
    Crown,
    /// The height.
    Height,
    /// The DBH.
    Dbh,
    /// The height of the crown base.
    CrownBase,
    /// The species.
    Species,
    /// The tree's Weber–Penn parameter overrides and limbs.
    Branching,
    /// The crown profile.
    Profile,
    /// The score and the pixel columns.
    Detection,
}

impl ValueGroup {
    /// Every group.
    pub const ALL: [Self; 9] = {
        use ValueGroup::*;
        [Position, Crown, Height, Dbh, CrownBase, Species, Branching, Profile, Detection]
    };

    /// Returns the group's standard columns, with the primary value first.
    pub(super) fn list_columns(self) -> &'static [&'static str] {
        match self {
            Self::Position => &["x", "y"],
            Self::Crown => &["crown_width_m", "crown_source", "crown_colour"],
            Self::Height => &["height_m", "height_low_m", "height_high_m", "height_source"],
            Self::Dbh => &["dbh_cm", "dbh_low_cm", "dbh_high_cm", "dbh_source"],
            Self::CrownBase => &["crown_base_m", "crown_base_source"],
            Self::Species => &["species", "species_source"],
            Self::Branching => &["branching", "limbs"],
            Self::Profile => &["crown_profile"],
            Self::Detection => &["score", "col", "row", "col_min", "row_min", "col_max", "row_max"],
        }
    }

    fn get_cells(self, tree: &Tree) -> impl Iterator<Item = Cell> {
        let getters =
            self.list_columns().iter().filter_map(|name| STANDARD_COLUMNS.iter().find(|column| column.0 == *name));
        getters.map(|(_, _, get_cell)| get_cell(tree.as_parts()))
    }

    /// Whether `a` and `b` differ in this group, at the stored precision.
    pub fn has_difference(self, a: &Tree, b: &Tree) -> bool {
        let is_identical = match self {
            Self::Position => return a.position != b.position,
            Self::Crown if a.crown.outline != b.crown.outline => return true,
            Self::Crown => a.crown == b.crown,
            Self::Height | Self::Dbh | Self::CrownBase => a.sizes == b.sizes,
            Self::Species => a.taxon == b.taxon,
            Self::Branching | Self::Profile => a.growth_overrides == b.growth_overrides,
            Self::Detection => a.detection == b.detection,
        };
        !is_identical && !self.get_cells(a).eq(self.get_cells(b))
    }

    /// Returns the groups in which `a` and `b` differ.
    pub fn find_changed_groups(a: &Tree, b: &Tree) -> Vec<Self> {
        Self::ALL.into_iter().filter(|group| group.has_difference(a, b)).collect()
    }

    /// Returns the provenance of this group in `tree`, or `None` if the group has no provenance.
    pub fn get_source(self, tree: &Tree) -> Option<&Provenance> {
        match self {
            Self::Crown => Some(&tree.crown.source),
            Self::Height => Some(&tree.sizes.height_m.source),
            Self::Dbh => Some(&tree.sizes.dbh_cm.source),
            Self::CrownBase => Some(&tree.sizes.crown_base_source),
            Self::Species => Some(&tree.taxon.source),
            _ => None,
        }
    }

    /// Copies this group's values from `source` to `target`.
    pub fn copy_values(self, source: &Tree, target: &mut Tree) {
        match self {
            Self::Position => target.position = source.position,
            Self::Crown => target.crown = source.crown.clone(),
            Self::Height => target.sizes.set_height(source.sizes.height_m.clone()),
            Self::Dbh => target.sizes.dbh_cm = source.sizes.dbh_cm.clone(),
            Self::CrownBase if source.sizes.crown_base_m >= target.sizes.height_m.value => {}
            Self::CrownBase => {
                target.sizes.crown_base_m = source.sizes.crown_base_m;
                target.sizes.crown_base_source = source.sizes.crown_base_source.clone();
            }
            Self::Species => target.taxon = source.taxon.clone(),
            Self::Branching => {
                (target.growth_overrides.parameters, target.growth_overrides.limbs) =
                    (source.growth_overrides.parameters.clone(), source.growth_overrides.limbs.clone());
            }
            Self::Profile => target.growth_overrides.profile = source.growth_overrides.profile.clone(),
            Self::Detection => target.detection = source.detection.clone(),
        }
    }

    fn format_values(self, tree: &Tree) -> String {
        let value_count = if self == Self::Position { 2 } else { 1 };
        self.get_cells(tree).take(value_count).map(|cell| cell.to_string()).collect::<Vec<_>>().join(", ")
    }
}

/// One of two versions of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeSide {
    /// The version in this program.
    Local,
    /// The version in the file, which another program has changed.
    Stored,
}

/// A merge conflict: a value that both sides changed differently.
#[derive(Clone, Debug, PartialEq)]
pub struct Conflict {
    /// The id of the tree.
    pub id: TreeId,
    /// The column name, or `tree` if one side deleted the tree.
    pub column: String,
    /// The value in this program.
    pub local: String,
    /// The value in the file.
    pub stored: String,
}

impl fmt::Display for Conflict {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { id, column, local, stored } = self;
        write!(formatter, "tree {}: {column} is {local} here and {stored} in the file", id.0)
    }
}

fn describe_cell(cell: &Cell) -> String {
    if *cell == Cell::Empty { "empty".to_owned() } else { cell.to_string() }
}

/// Compares `a` and `b` as text too, because SQLite may convert a number between integer and real.
pub(super) fn is_same_cell(a: &Cell, b: &Cell) -> bool {
    a == b || a.to_string() == b.to_string()
}

/// Whether `a` and `b` are equal at the stored precision.
pub(super) fn is_same_tree(a: &Tree, b: &Tree) -> bool {
    let mut names = a.attributes.iter().chain(b.attributes.iter()).map(|(name, _)| name);
    a == b
        || ValueGroup::ALL.iter().all(|group| !group.has_difference(a, b))
            && names.all(|name| is_same_cell(a.attributes.get(name), b.attributes.get(name)))
}

/// Applies the changes from `base` to `local` onto `stored`. `None` represents a deleted tree.
///
/// If both sides changed a value, the value of `winner` is used, and the conflict is appended to `conflicts`.
pub(super) fn merge_trees(
    base: &Tree,
    [local, stored]: [Option<&Tree>; 2],
    winner: MergeSide,
    conflicts: &mut Vec<Conflict>,
) -> Option<Tree> {
    let mut is_local_kept = |column: &str, local: String, stored: String| {
        conflicts.push(Conflict { id: base.id, column: column.to_owned(), local, stored });
        winner == MergeSide::Local
    };
    let (Some(local), Some(stored)) = (local, stored) else {
        // A local change to attributes alone may come from a module, so it does not conflict with a deletion.
        local.or(stored).filter(|tree| {
            !ValueGroup::find_changed_groups(base, tree).is_empty() || stored.is_some() && !is_same_tree(base, tree)
        })?;
        let [local_state, stored_state] =
            [local, stored].map(|tree| if tree.is_some() { "changed" } else { "deleted" }.to_owned());
        return if is_local_kept("tree", local_state, stored_state) { local } else { stored }.cloned();
    };
    let mut merged = stored.clone();
    for group in ValueGroup::ALL
        .into_iter()
        .filter(|group| group.has_difference(base, local) && group.has_difference(local, stored))
    {
        let [is_local_measured, is_stored_measured] =
            [local, stored].map(|tree| group.get_source(tree).is_none_or(Provenance::is_measured));
        let is_copied = !group.has_difference(base, stored)
            || group == ValueGroup::Detection
            || !is_stored_measured
            || is_local_measured
                && is_local_kept(group.list_columns()[0], group.format_values(local), group.format_values(stored));
        if is_copied {
            group.copy_values(local, &mut merged);
        }
    }
    for name in base.attributes.iter().chain(local.attributes.iter()).map(|(name, _)| name).collect::<BTreeSet<_>>() {
        let [base_cell, local_cell, stored_cell] = [base, local, stored].map(|tree| tree.attributes.get(name));
        let is_changed = !is_same_cell(base_cell, local_cell) && !is_same_cell(local_cell, stored_cell);
        if is_changed
            && (is_same_cell(base_cell, stored_cell)
                || is_local_kept(name, describe_cell(local_cell), describe_cell(stored_cell)))
        {
            merged.attributes.set(name.clone(), local_cell.clone());
        }
    }
    Some(merged)
}
