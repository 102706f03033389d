//! Reads a table in any common layout: a workbook or any common separator, a title above the header, units under it,
//! and either decimal mark.

mod delimited;
mod layout;
mod name;
pub(super) mod number;
mod sheets;
mod unit;
pub(super) mod workbook;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use csv::StringRecord;
pub(crate) use name::{fold_name, tokenize_name};
pub use number::DecimalMark;
pub(crate) use number::parse_degrees;
use number::{DecimalMarkUsage, NumberLiteral, parse_number_literal};
pub(crate) use unit::MeasurementUnit;

use super::Cell;
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_DATA_MB, check_size, read_text, register_input};

const WORKBOOK_EXTENSIONS: [&str; 4] = ["xlsx", "xlsm", "xls", "ods"];
const MISSING_MARKERS: [&str; 20] = [
    "", "na", "n/a", "#n/a", "n.a.", "n.d.", "k.a.", "<na>", "nan", "null", "<null>", "\\n", "none", "nodata", ".",
    "-", "--", "–", "—", "?",
];
/// A column whose name contains one of these words stores codes, whose exact text must be preserved.
const CODE_WORDS: [&str; 14] = [
    "id",
    "no",
    "nr",
    "number",
    "code",
    "tag",
    "name",
    "label",
    "plot",
    "subplot",
    "quadrat",
    "stand",
    "compartment",
    "tree",
];
/// Integers of up to 15 digits are exact in an `f64`.
const MAX_EXACT_NUMBER: f64 = 1e15;

/// A table's header and rows, without empty rows and totals.
pub(crate) struct Table {
    path: PathBuf,
    /// Each column's name, verbatim.
    pub names: Vec<String>,
    /// Each column name, followed by the unit if the table has a unit row.
    pub headings: Vec<String>,
    /// The data rows.
    pub rows: Vec<Row>,
    /// The line numbers of totals and means, which are excluded from `rows`.
    pub summary_lines: Vec<u64>,
    /// Notes on the assumptions made while parsing.
    pub notes: Vec<String>,
    /// The decimal mark from `--decimal`.
    pub decimal_mark: Option<DecimalMark>,
    /// The indices of the fallback columns for inferring the decimal mark of an ambiguous number such as `1,234`.
    pub number_columns: Vec<usize>,
    marks_by_column: Vec<OnceLock<DecimalMarkUsage>>,
    has_semicolons: bool,
    /// Whether the file stores numbers in binary, so that their decimal mark is always a point.
    has_typed_numbers: bool,
}

/// A table row as text cells.
pub(crate) struct Row {
    cells: StringRecord,
    /// The line number in the file, or the row number in the sheet or layer.
    pub line_number: u64,
}

/// A cell's text, read as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ParsedNumber {
    /// An unambiguous value.
    Certain(f64),
    /// A value whose only separator groups thousands, as inferred from other cells.
    Grouped(f64),
    /// The comma may be a decimal mark or a thousands separator.
    Ambiguous,
    /// The text is not a number.
    Invalid,
}

/// Returns the lowercase extension of `path`.
pub(crate) fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Table {
    /// Reads the table whose column names `is_header` accepts; `None` if the file has no such row.
    ///
    /// `sheets` selects the sheets of a workbook.
    pub(crate) fn from_file(
        path: &Path,
        sheets: &[String],
        is_header: &dyn Fn(&[String]) -> bool,
    ) -> Result<Option<Self>> {
        if Self::is_workbook(path) {
            register_input(path);
            check_size(path, path.metadata().in_file(path)?.len(), MAX_DATA_MB)?;
            return sheets::read_table(path, sheets, is_header);
        }
        delimited::parse_table(path, &read_text(path, MAX_DATA_MB)?, is_header).transpose()
    }

    /// Whether the extension of `path` is that of a spreadsheet format.
    pub(crate) fn is_workbook(path: &Path) -> bool {
        WORKBOOK_EXTENSIONS.contains(&get_extension(path).as_str())
    }

    fn new(path: &Path, names: Vec<String>, rows: Vec<Row>) -> Self {
        Self {
            path: path.to_owned(),
            headings: names.clone(),
            number_columns: (0..names.len()).collect(),
            marks_by_column: vec![OnceLock::new(); names.len()],
            names,
            rows,
            summary_lines: Vec::new(),
            notes: Vec::new(),
            decimal_mark: None,
            has_semicolons: false,
            has_typed_numbers: false,
        }
    }

    /// Creates a table from a vector layer's attributes.
    pub(super) fn from_layer(path: &Path, names: Vec<String>, rows: Vec<Row>) -> Self {
        Self { has_typed_numbers: true, ..Self::new(path, names, rows) }
    }

    /// The source file.
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Creates an error with the line number of `row`.
    pub(crate) fn make_row_error(&self, row: &Row, problem: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format!("line {}: {problem}", row.line_number))
    }

    /// Iterates over the text of each non-missing cell in `column`.
    pub(crate) fn iter_texts(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().filter_map(move |row| row.get_text(column))
    }

    /// Parses `text`, which is from a cell of `column`.
    pub(crate) fn parse_number(&self, text: &str, column: usize) -> ParsedNumber {
        match parse_number_literal(text) {
            None => ParsedNumber::Invalid,
            Some(NumberLiteral::Certain(value, _)) => ParsedNumber::Certain(value),
            Some(NumberLiteral::Ambiguous { mark, as_decimal, as_grouped }) => match self.is_decimal_mark(mark, column)
            {
                Some(true) => ParsedNumber::Certain(as_decimal),
                Some(false) => ParsedNumber::Grouped(as_grouped),
                None => ParsedNumber::Ambiguous,
            },
        }
    }

    /// Whether `mark` is decimal in `column`, by `--decimal`, then the column's other cells, then `number_columns`.
    fn is_decimal_mark(&self, mark: DecimalMark, column: usize) -> Option<bool> {
        let is_point = mark == DecimalMark::Point;
        if is_point && self.has_typed_numbers {
            return Some(true);
        }
        if let Some(stated) = self.decimal_mark {
            return Some(stated == mark);
        }
        let is_in_use = |mark, column: usize| {
            self.marks_by_column[column]
                .get_or_init(|| DecimalMarkUsage::from_cells(self.iter_texts(column)))
                .contains(mark)
        };
        if is_in_use(mark, column) || is_in_use(mark.to_opposite(), column) {
            return Some(is_in_use(mark, column));
        }
        match [mark, mark.to_opposite()].map(|mark| self.number_columns.iter().any(|&other| is_in_use(mark, other))) {
            [true, false] => Some(true),
            [false, true] => Some(false),
            // Spreadsheets use semicolon separators in locales with a decimal comma.
            _ => (is_point || self.has_semicolons).then_some(true),
        }
    }

    /// Parses `column` as numbers if all its values are numbers and none is a code, and otherwise as text.
    pub(crate) fn parse_column(&self, column: usize) -> Vec<Cell> {
        let iter_cells = || self.rows.iter().map(|row| row.get_text(column));
        let to_number = |text: &str| match self.parse_number(text, column) {
            ParsedNumber::Certain(value) | ParsedNumber::Grouped(value) if value.abs() < MAX_EXACT_NUMBER => {
                Some(if value.fract() == 0.0 { Cell::Integer(value as i64) } else { Cell::Number(value) })
            }
            _ => None,
        };
        let numbers =
            (!self.has_codes(column)).then(|| iter_cells().map(|text| text.map_or(Some(Cell::Empty), to_number)));
        let numbers = numbers.and_then(Iterator::collect);
        numbers.unwrap_or_else(|| iter_cells().map(|text| Cell::from_text(text.unwrap_or_default())).collect())
    }

    /// Whether converting `column` to numbers would be lossy, as for `007`, `12E3` and `1.10`.
    fn has_codes(&self, column: usize) -> bool {
        let (name, texts) = (tokenize_name(&self.headings[column]), self.iter_texts(column));
        let is_code = |text: &str| {
            text.as_bytes().first_chunk().is_some_and(|&[first, second]| first == b'0' && second.is_ascii_digit())
                || text.contains(['e', 'E']) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        if texts.clone().any(is_code) {
            return true;
        }
        if name.last().is_some_and(|word| CODE_WORDS.contains(&word.as_str())) {
            return texts.clone().any(|text| !text.parse().is_ok_and(|value: f64| value.to_string() == text));
        }
        // A measurement has either a fixed number of decimals or no trailing zeros.
        let fractions = texts.filter_map(|text| Some(text.split_once('.')?.1));
        let longest_padded = fractions.clone().filter(|digits| digits.ends_with('0')).map(str::len).max();
        longest_padded.is_some_and(|length| fractions.clone().any(|digits| digits.len() < length))
            && name.iter().all(|word| MeasurementUnit::from_name(word).is_none())
    }
}

impl Row {
    /// Creates a row from the trimmed string form of each of `cells`.
    pub(crate) fn new(cells: impl IntoIterator<Item = impl ToString>, line: u64) -> Self {
        Self { cells: cells.into_iter().map(|cell| cell.to_string().trim().to_owned()).collect(), line_number: line }
    }

    /// Iterates over the text of every cell.
    pub(crate) fn iter_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter()
    }

    /// The text in `column`, or `None` if it is a missing-value marker.
    pub(crate) fn get_text(&self, column: usize) -> Option<&str> {
        let is_marker = |text: &str| MISSING_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text));
        self.cells.get(column).filter(|text| text.starts_with(|first: char| first.is_ascii_digit()) || !is_marker(text))
    }

    fn count_values(&self) -> usize {
        self.iter_cells().filter(|cell| !cell.is_empty()).count()
    }
}

#[cfg(test)]
mod tests;
