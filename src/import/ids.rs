//! Assigns tree ids, preserving those in the source file where possible.

use std::collections::HashSet;

use crate::scene::{Field, TreeTable};

/// Integers below this are exact in every export.
const MAX_ID: u64 = 1_000_000_000_000_000;

/// Each row's id, by row index.
pub(super) struct RowIds {
    pub by_row: Vec<u64>,
    /// Whether `by_row` reproduces the file's id column exactly, so that the column can be dropped.
    pub is_column_redundant: bool,
}

fn parse_id(text: &str) -> Option<u64> {
    let digits = text.strip_suffix(".0").unwrap_or(text);
    digits.parse().ok().filter(|&id| id < MAX_ID)
}

/// Uses the file's ids if they are distinct integers, with new ids for empty cells. Otherwise numbers the rows from 1.
pub(super) fn assign_ids(table: &mut TreeTable) -> RowIds {
    let iter_texts = || table.iter_rows().filter_map(|row| table.get_text(row, Field::Id));
    let mut used_ids = HashSet::new();
    let are_kept = iter_texts().all(|text| parse_id(text).is_some_and(|id| used_ids.insert(id)));
    let is_column_absorbed =
        are_kept && iter_texts().all(|text| text.len() == 1 || !text.starts_with('0') || text == "0.0");
    let mut last_id = used_ids.iter().copied().max().filter(|_| are_kept).unwrap_or(0);
    let mut by_row = vec![0; table.table.rows.len()];
    for row in table.iter_rows() {
        by_row[row] = table.get_text(row, Field::Id).filter(|_| are_kept).and_then(parse_id).unwrap_or_else(|| {
            last_id += 1;
            last_id
        });
    }
    if let Some(column) = table.get_column(Field::Id).filter(|_| !are_kept) {
        let name = &table.table.names[column];
        table.notes.add_sentence(format!(
            "The values under {name} are not distinct whole numbers, so they are kept as an attribute and the trees are numbered from 1."
        ));
    }
    RowIds { by_row, is_column_redundant: is_column_absorbed }
}
