//! One value of a table or a layer.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::table::number::parse_number_literal;
use crate::common::error::{InFile, Result};

/// One attribute of one feature.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell {
    /// No value.
    #[default]
    Empty,
    /// An integer.
    Integer(i64),
    /// A floating-point number.
    Number(f64),
    /// A string.
    Text(String),
}

/// A column's data type. Each variant can represent all values of the preceding variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CellType {
    /// Integers.
    Integer,
    /// Floating-point numbers.
    Number,
    /// Strings.
    Text,
}

impl Cell {
    /// Creates a cell from `value` rounded to `decimals` decimal places; `Empty` if `value` is not finite.
    pub fn rounded(value: f64, decimals: i32) -> Self {
        let scale = 10f64.powi(decimals);
        if value.is_finite() { Self::Number((value * scale).round() / scale) } else { Self::Empty }
    }

    /// A text cell; `Empty` if `text` is empty.
    pub fn from_text(text: &str) -> Self {
        if text.is_empty() { Self::Empty } else { Self::Text(text.to_owned()) }
    }

    /// Returns the numeric value, or `None` for `Text` and `Empty`.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    /// Returns the string of a `Text` cell, otherwise `None`.
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The narrowest column type that can represent the value.
    pub fn get_type(&self) -> CellType {
        match self {
            Self::Empty | Self::Integer(_) => CellType::Integer,
            Self::Number(_) => CellType::Number,
            Self::Text(_) => CellType::Text,
        }
    }

    /// Converts the value to the wider column type `kind`.
    pub fn into_type(self, kind: CellType) -> Self {
        match (self, kind) {
            (Self::Integer(number), CellType::Number) => Self::Number(number as f64),
            (cell @ (Self::Integer(_) | Self::Number(_)), CellType::Text) => Self::Text(cell.to_string()),
            (cell, _) => cell,
        }
    }

    /// Formats a CSV field. Text that a spreadsheet would evaluate as a formula is escaped with an apostrophe.
    pub fn to_csv_field(&self) -> String {
        match self {
            Self::Text(text) if is_formula_like(text) && parse_number_literal(text).is_none() => format!("'{text}"),
            cell => cell.to_string(),
        }
    }
}

/// Also true if `text` is already escaped, so that [`unescape_formula`] round-trips any string.
fn is_formula_like(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
}

/// The inverse of [`Cell::to_csv_field`].
pub(super) fn unescape_formula(field: &str) -> &str {
    field.strip_prefix('\'').filter(|text| is_formula_like(text)).unwrap_or(field)
}

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Integer(number) => number.fmt(formatter),
            Self::Number(number) => number.fmt(formatter),
            Self::Text(text) => text.fmt(formatter),
        }
    }
}

/// Writes a CSV file.
pub fn write_csv<Row: IntoIterator<Item = Cell>>(
    path: &Path,
    header: impl IntoIterator<Item = impl AsRef<str>>,
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    let mut table = csv::Writer::from_path(path).in_file(path)?;
    table.write_record(header.into_iter().map(|name| Cell::from_text(name.as_ref()).to_csv_field())).in_file(path)?;
    for row in rows {
        table.write_record(row.into_iter().map(|cell| cell.to_csv_field())).in_file(path)?;
    }
    table.flush().in_file(path)
}
