//! Selects the workbook sheets that contain the table.

use std::path::Path;

use calamine::Data;

use super::workbook::Workbook;
use super::{Row, Table, fold_name, layout};
use crate::common::error::{Error, Result};

/// The column that stores each row's sheet name when several sheets are concatenated.
const SHEET_COLUMN: &str = "sheet";

/// Reads the sheets named in `selected` as one table or, with no selection, the longest sheet that has a header.
pub(super) fn read_table(
    path: &Path,
    selected: &[String],
    is_header: &dyn Fn(&[String]) -> bool,
) -> Result<Option<Table>> {
    let mut workbook = Workbook::from_file(path)?;
    let all_names = workbook.list_sheet_names();
    let is_same_name = |left: &String, right: &String| fold_name(left) == fold_name(right);
    if let Some(unknown) = selected.iter().find(|name| !all_names.iter().any(|known| is_same_name(known, name))) {
        return Err(Error::file(path, format!("has no sheet {unknown}; its sheets are: {}", all_names.join(", "))));
    }
    let mut tables = Vec::new();
    for name in
        all_names.iter().filter(|known| selected.is_empty() || selected.iter().any(|name| is_same_name(known, name)))
    {
        let sheet = workbook.read_sheet(name)?;
        let lines = u64::from(sheet.start().unwrap_or_default().0) + 1..;
        let rows = sheet.rows().zip(lines).map(|(cells, line)| Row::new(cells.iter().map(format_cell), line));
        let rows: Vec<_> = rows.filter(|row| row.count_values() > 0).collect();
        match layout::find_header(&rows, is_header) {
            Some(index) => {
                let table = layout::build_table(path, rows.into_iter().skip(index).map(Ok), false);
                let table = table.map_err(|error| match error {
                    Error::File { problem, .. } => Error::file(path, format!("sheet {name}, {problem}")),
                    other => other,
                });
                tables.push((name, table));
            }
            None if selected.is_empty() => {}
            None => return Ok(None),
        }
    }
    // A notes sheet can match `is_header`, so sheet errors are reported only if no sheet parses.
    let all_with_header: Vec<_> = tables.iter().map(|(name, _)| *name).collect();
    if selected.is_empty() && tables.first().is_some_and(|(_, table)| table.is_ok()) {
        tables.retain(|(_, table)| table.is_ok());
    }
    let tables = tables.into_iter().map(|(name, table)| Ok((name, table?))).collect::<Result<Vec<_>>>()?;
    let table = if selected.is_empty() { select_sheet(tables, &all_with_header)? } else { join_sheets(tables)? };
    Ok(table.map(|table| Table { has_typed_numbers: true, ..table }))
}

fn fold_headings(table: &Table) -> Vec<String> {
    table.headings.iter().map(|heading| fold_name(heading)).collect()
}

/// Sheets with identical columns could be plots, censuses or copies, so they require an explicit selection.
fn select_sheet(mut tables: Vec<(&String, Table)>, all_names: &[&String]) -> Result<Option<Table>> {
    tables.sort_by_key(|(_, table)| std::cmp::Reverse(table.rows.len()));
    let Some((name, longest)) = tables.first() else { return Ok(None) };
    let has_same_columns = |table: &Table| !table.rows.is_empty() && fold_headings(table) == fold_headings(longest);
    let matching_names: Vec<_> =
        tables.iter().filter(|(_, table)| has_same_columns(table)).map(|(name, _)| name.as_str()).collect();
    if matching_names.len() > 1 {
        let problem = format!(
            "the sheets {} have the same columns; choose one, as in --sheet \"{name}\", or repeat --sheet to join several",
            matching_names.join(", ")
        );
        return Err(Error::file(longest.path(), problem));
    }
    let others: Vec<_> = all_names.iter().filter(|other| *other != name).map(|other| other.as_str()).collect();
    let note = format!("Read the sheet {name}, and not {}. --sheet chooses another.", others.join(", "));
    let mut table = tables.swap_remove(0).1;
    table.notes.extend((!others.is_empty()).then_some(note));
    Ok(Some(table))
}

fn join_sheets(mut tables: Vec<(&String, Table)>) -> Result<Option<Table>> {
    let [(first_name, first), _, ..] = &tables[..] else { return Ok(tables.pop().map(|(_, table)| table)) };
    let append_sheet_column = |names: &[String]| [names, &[SHEET_COLUMN.to_owned()]].concat();
    let mut joined = Table::new(first.path(), append_sheet_column(&first.names), Vec::new());
    joined.headings = append_sheet_column(&first.headings);
    for (name, table) in &tables {
        if fold_headings(table) != fold_headings(first) {
            let problem = format!("the sheets {first_name} and {name} have different columns; give --sheet once");
            return Err(Error::file(table.path(), problem));
        }
        joined
            .rows
            .extend(table.rows.iter().map(|row| Row::new(row.iter_cells().chain([name.as_str()]), row.line_number)));
        joined.summary_lines.extend(&table.summary_lines);
    }
    Ok(Some(joined))
}

/// Formats `cell` as text. Dates and times are converted from the workbook's serial numbers to ISO 8601.
fn format_cell(cell: &Data) -> String {
    let Data::DateTime(date_time) = cell else { return cell.to_string() };
    let days = date_time.as_f64();
    if date_time.is_duration() || days < 1.0 {
        let seconds = (days.abs() * 86_400.0).round() as u64;
        return format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    // The maximum spreadsheet date is 9999-12-31.
    match (days <= 2_958_465.0).then(|| date_time.to_ymd_hms_milli()) {
        None => days.to_string(),
        Some((year, month, day, 0, 0, 0, _)) => format!("{year}-{month:02}-{day:02}"),
        Some((year, month, day, hour, minute, second, _)) => {
            format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
        }
    }
}
