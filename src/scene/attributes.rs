//! A tree's non-standard column values, added by modules or by the user.

use std::sync::Arc;

use bevy::prelude::Component;

use crate::geo::Cell;

/// Cells keyed by column name. `Cell::Empty` is not stored.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[component(immutable)]
pub struct Attributes(Vec<(Arc<str>, Cell)>);

impl Attributes {
    /// Returns the cell of `column`, or `Cell::Empty` if it is unset.
    pub fn get(&self, column: &str) -> &Cell {
        self.0.iter().find(|(name, _)| &**name == column).map_or(&Cell::Empty, |(_, cell)| cell)
    }

    /// Sets `column` to `cell`, or removes it if `cell` is `Cell::Empty`.
    pub fn set(&mut self, column: impl Into<Arc<str>>, cell: Cell) {
        let column = column.into();
        match (self.0.iter().position(|(name, _)| *name == column), cell) {
            (Some(index), Cell::Empty) => drop(self.0.remove(index)),
            (Some(index), cell) => self.0[index].1 = cell,
            (None, Cell::Empty) => {}
            (None, cell) => self.0.push((column, cell)),
        }
    }

    /// Iterates over the `(column name, cell)` pairs.
    pub fn iter(&self) -> impl Iterator<Item = &(Arc<str>, Cell)> {
        self.0.iter()
    }
}

impl FromIterator<(Arc<str>, Cell)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Cell)>>(cells: I) -> Self {
        Self(cells.into_iter().filter(|(_, cell)| *cell != Cell::Empty).collect())
    }
}
