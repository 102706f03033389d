//! Distinguishes a table's header, units and data from titles, comments and totals.

use std::path::Path;

use super::number::parse_number_literal;
use super::{MeasurementUnit, Row, Table, tokenize_name};
use crate::common::error::Result;

/// The number of leading rows searched for the header.
pub(super) const MAX_HEADER_ROW: usize = 50;
const SUMMARY_LABELS: [&str; 10] =
    ["total", "totals", "subtotal", "grand total", "sum", "mean", "average", "summe", "mittelwert", "moyenne"];
const OTHER_UNITS: [&str; 7] = ["deg", "degrees", "years", "yr", "px", "per", "kg"];

/// The index of the row with the most values among those that `is_header` accepts, before the first data row.
pub(super) fn find_header(rows: &[Row], is_header: &dyn Fn(&[String]) -> bool) -> Option<usize> {
    let is_candidate = |row: &Row| is_header(&row.iter_cells().map(str::to_owned).collect::<Vec<_>>());
    let first = rows.iter().take(MAX_HEADER_ROW).position(is_candidate)?;
    let later = (first + 1..rows.len().min(MAX_HEADER_ROW)).take_while(|&index| !has_number(&rows[index]));
    let candidates: Vec<_> = [first].into_iter().chain(later.filter(|&index| is_candidate(&rows[index]))).collect();
    candidates.into_iter().rev().max_by_key(|&index| rows[index].count_values())
}

fn has_number(row: &Row) -> bool {
    row.iter_cells().any(|cell| parse_number_literal(cell).is_some())
}

/// Builds a table with `rows[0]` as the header. If `is_space_separated`, a short row is an error, because the index of
/// the missing column is unknown.
pub(super) fn build_table(
    path: &Path,
    mut rows: impl Iterator<Item = Result<Row>>,
    is_space_separated: bool,
) -> Result<Table> {
    let names = rows.next().transpose()?.iter().flat_map(Row::iter_cells).map(str::to_owned).collect();
    let mut table = Table::new(path, names, Vec::new());
    for row in rows {
        let (row, width) = (row?, table.names.len());
        let is_repeated_header = row.iter_cells().zip(&table.names).all(|(cell, name)| cell == name);
        if is_repeated_header || is_non_data_row(&row, is_space_separated) {
            continue;
        }
        if is_summary(&row) {
            table.summary_lines.push(row.line_number);
        } else if row.iter_cells().skip(width).any(|cell| !cell.is_empty()) {
            return Err(table.make_row_error(
                &row,
                "has more values than the header has columns; quote any that hold the separator",
            ));
        } else if is_space_separated && row.cells.len() < width {
            let problem = format!("has {} values for {width} columns; write NA for a missing value", row.cells.len());
            return Err(table.make_row_error(&row, problem));
        } else if table.rows.is_empty() && is_unit_row(&row) {
            for (heading, unit) in table.headings.iter_mut().zip(row.iter_cells()) {
                if !tokenize_name(heading).ends_with(&tokenize_name(unit)) {
                    *heading = format!("{heading} ({unit})");
                }
            }
        } else {
            table.rows.push(row);
        }
    }
    Ok(table)
}

/// Whether `row` is empty, a comment, or a Markdown rule or code fence.
fn is_non_data_row(row: &Row, is_space_separated: bool) -> bool {
    let first = row.iter_cells().next().unwrap_or_default();
    let is_comment_only = || row.count_values() == 1 || is_space_separated && !has_number(row);
    (first.starts_with('#') || first.starts_with("```")) && is_comment_only()
        || row.iter_cells().all(|cell| cell.bytes().all(|byte| matches!(byte, b'-' | b':' | b'=')))
}

fn is_summary(row: &Row) -> bool {
    let is_label =
        |cell: &str| SUMMARY_LABELS.iter().any(|label| cell.trim_end_matches(':').eq_ignore_ascii_case(label));
    row.iter_cells().take(2).any(is_label)
}

/// Whether `row` contains units or continues the header, as `diameter (cm)` does below `Stem`.
fn is_unit_row(row: &Row) -> bool {
    let is_unit = |word: &String| MeasurementUnit::from_name(word).is_some() || OTHER_UNITS.contains(&word.as_str());
    let cells: Vec<_> = row.iter_cells().map(tokenize_name).filter(|words| !words.is_empty()).collect();
    let unit_count = cells.iter().filter(|words| words.iter().all(is_unit)).count();
    let has_bracketed_unit = |cell: &str| {
        cell.strip_suffix([')', ']'])
            .and_then(|cell| MeasurementUnit::from_name(cell.rsplit_once(['(', '['])?.1))
            .is_some()
    };
    !has_number(row)
        && (row.iter_cells().any(has_bracketed_unit) || unit_count >= 2 || unit_count == 1 && cells.len() == 1)
}
