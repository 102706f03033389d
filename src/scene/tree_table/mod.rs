//! The reader of tree tables and layers. It binds columns to fields with units, and checks that the values are
//! plausible. An unambiguous interpretation is used and noted; an ambiguous one is an error that names the option.

mod attributes;
mod columns;
mod conventions;
mod field;
mod heading;
mod locations;
mod notes;
mod options;
mod plausibility;
mod sizes;
mod status;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

pub use attributes::AttributeFields;
use columns::ColumnBinding;
pub(crate) use conventions::SHAPEFILE_NAMES;
pub use field::Field;
use geo::Geometry;
use heading::Heading;
pub(crate) use locations::{CoordinateSpace, TreeLocation, TreeLocations};
pub use notes::ReaderNotes;
pub(crate) use notes::RowIssue;
use options::ColumnAssignment;
pub use options::TableOptions;
use plausibility::AxisResolver;
pub(crate) use plausibility::are_degrees;
use status::TreeStatus;

use super::Vitality;
use crate::common::error::{Error, Result};
use crate::geo::{Crs, Table, VectorLayer, fold_name, get_extension};

/// Below SQLite's limit of 2,000 columns.
const MAX_COLUMNS: usize = 1000;
const MAX_LISTED_VALUES: usize = 30;
/// The fields that are always bound, to detect rows that refer to the same tree.
const IDENTIFYING_FIELDS: [Field; 10] = {
    use Field::*;
    [Id, Tree, Stem, Plot, Subplot, Census, X, Y, Lon, Lat]
};
/// If any of these fields is bound, a tree spans several rows, so duplicate detection is skipped.
const PARTIAL_ROW_FIELDS: [Field; 3] = [Field::RelativeCrownHeight, Field::Depth, Field::File];

/// The fields that a caller reads from a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableSchema<'a> {
    /// The header row must contain every field of at least one of these sets.
    pub required: &'a [&'a [Field]],
    /// Completes the error "has no header row with …".
    pub expected: &'a str,
    /// The fields to read. Their source and interval columns are read with them.
    pub fields: &'a [Field],
    /// The fields in which an invalid value is an error. In other fields it is treated as missing, with a note.
    pub strict: &'a [Field],
    /// If set, only the rows of this plot are read.
    pub plot: Option<&'a str>,
}

/// A table of trees whose columns have been recognised and checked. Rows are addressed by index.
///
/// ```
/// use crownscape::scene::{Field, TableOptions, TableSchema, TreeTable};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("stems.csv");
/// std::fs::write(&path, "Tree;DBH (mm)\n1;254\n")?;
/// let schema = TableSchema { required: &[&[Field::Dbh]], fields: &[Field::Dbh], ..Default::default() };
/// let table = TreeTable::from_file(&path, &TableOptions::default(), &schema)?;
/// let dbh_cm = table.get_number(0, Field::Dbh).unwrap();
/// assert!((dbh_cm - 25.4).abs() < 1e-9);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct TreeTable {
    /// The unparsed cells.
    pub(crate) table: Table,
    /// Each row's geometry, from a layer or a WKT column; otherwise empty.
    pub(crate) geometries: Vec<Option<Geometry>>,
    /// The coordinate system that the file states.
    pub crs: Option<Crs>,
    /// The assumptions, ignored values and excluded rows.
    pub notes: ReaderNotes,
    headings: Vec<Heading>,
    /// Indexed by field: the main column, followed by any remote sensing column.
    bindings: Vec<Vec<ColumnBinding>>,
    /// Indexed by field: maps each variant spelling of a name to the most frequent one.
    spellings: Vec<HashMap<String, String>>,
    statuses: Vec<TreeStatus>,
    is_used: Vec<bool>,
    is_layer: bool,
    is_native_format: bool,
}

impl TreeTable {
    /// Reads delimited text, a workbook or a vector layer.
    pub fn from_file(path: &Path, options: &TableOptions, schema: &TableSchema) -> Result<Self> {
        let mut tree_table = Self::load_cells(path, options, schema)?;
        let related_fields = schema.fields.iter().flat_map(|field| {
            field.get_source_field().into_iter().chain(field.get_interval_fields().into_iter().flatten())
        });
        let fields: Vec<_> = schema.fields.iter().copied().chain(related_fields).chain(IDENTIFYING_FIELDS).collect();
        tree_table.bind_columns(&fields, &options.columns, schema)?;
        [Field::Plot, Field::Subplot, Field::Species, Field::Status]
            .into_iter()
            .for_each(|field| tree_table.normalise_spellings(field));
        schema.plot.map(|plot| tree_table.select_plot(plot)).transpose()?;
        options.census.as_deref().map(|census| tree_table.select_census(census)).transpose()?;
        tree_table.parse_geometries();
        let absent_rows = tree_table.read_statuses(options);
        tree_table.parse_values(schema)?;
        tree_table.add_column_notes(schema);
        if !PARTIAL_ROW_FIELDS.iter().any(|&field| tree_table.has_fields(&[field])) {
            tree_table.remove_duplicates();
        }
        // Must follow `remove_duplicates`, in which a felled tree's row supersedes its earlier censuses.
        absent_rows.into_iter().for_each(|(row, reason)| tree_table.exclude_row(row, reason));
        tree_table.check_units()?;
        tree_table.apply_limits(schema)?;
        tree_table.report_outliers();
        Ok(tree_table)
    }

    fn load_cells(path: &Path, options: &TableOptions, schema: &TableSchema) -> Result<Self> {
        if !options.sheets.is_empty() && !Table::is_workbook(path) {
            return Err(Error::file(path, "is not a workbook, so --sheet does not apply"));
        }
        let is_layer = VectorLayer::EXTENSIONS.contains(&get_extension(path).as_str());
        let VectorLayer { mut table, geometries, crs } = match is_layer {
            true => VectorLayer::from_file(path)?,
            false => {
                let table = Table::from_file(path, &options.sheets, &|names| {
                    columns::is_header(names, &options.columns, schema)
                })?;
                let table =
                    table.ok_or_else(|| Error::file(path, format!("has no header row with {}", schema.expected)))?;
                VectorLayer { table, geometries: Vec::new(), crs: None }
            }
        };
        if table.names.len() > MAX_COLUMNS {
            return Err(Error::file(path, format!("has over {MAX_COLUMNS} columns")));
        }
        table.decimal_mark = options.decimal_mark;
        let (is_native_format, mut notes) = (conventions::restore_native_names(&mut table), ReaderNotes::default());
        notes.is_layer = is_layer;
        table.notes.drain(..).for_each(|note| notes.add_sentence(note));
        for &line in &table.summary_lines {
            notes.add_line(RowIssue::RowExcluded, line, "a total or a mean".to_owned());
        }
        Ok(Self {
            headings: table.headings.iter().map(|heading| Heading::from_text(heading)).collect(),
            bindings: Field::ALL.iter().map(|_| Vec::new()).collect(),
            spellings: vec![HashMap::new(); Field::ALL.len()],
            statuses: Vec::new(),
            is_used: vec![true; table.rows.len()],
            table,
            geometries,
            crs,
            notes,
            is_layer,
            is_native_format,
        })
    }

    /// Maps values of `field` that differ only in case or Unicode form to their most frequent spelling.
    fn normalise_spellings(&mut self, field: Field) {
        let Some(column) = self.get_column(field) else { return };
        let mut counts = HashMap::new();
        for (index, text) in self.table.iter_texts(column).enumerate() {
            counts.entry(text).or_insert((0, std::cmp::Reverse(index))).0 += 1;
        }
        let mut spellings: Vec<_> = counts.into_iter().collect();
        spellings.sort_unstable_by_key(|&(_, count)| std::cmp::Reverse(count));
        let mut most_frequent_by_key = HashMap::new();
        for (spelling, _) in spellings {
            let most_frequent = *most_frequent_by_key.entry(fold_name(spelling)).or_insert(spelling);
            if most_frequent != spelling {
                self.spellings[field as usize].insert(spelling.to_owned(), most_frequent.to_owned());
            }
        }
    }

    fn select_plot(&mut self, plot: &str) -> Result<()> {
        let (expected, mut is_selected_by_name) = (fold_name(plot), HashMap::new());
        let mut is_selected = |name| *is_selected_by_name.entry(name).or_insert_with(|| fold_name(name) == expected);
        let selected: Vec<_> = (0..self.table.rows.len())
            .map(|row| self.get_text(row, Field::Plot).is_some_and(&mut is_selected))
            .collect();
        if !selected.contains(&true) {
            return Err(Error::file(
                self.path(),
                format!("has no plot {plot}; its plots are: {}", self.list_values(Field::Plot)),
            ));
        }
        let [mut rows, mut geometries] = [selected.iter(), selected.iter()];
        self.table.rows.retain(|_| rows.next() == Some(&true));
        self.geometries.retain(|_| geometries.next() == Some(&true));
        self.is_used.truncate(self.table.rows.len());
        Ok(())
    }

    fn list_values(&self, field: Field) -> String {
        let values: BTreeSet<_> = (0..self.table.rows.len()).filter_map(|row| self.get_text(row, field)).collect();
        values.into_iter().take(MAX_LISTED_VALUES).collect::<Vec<_>>().join(", ")
    }

    /// The path of the source file.
    pub fn path(&self) -> &Path {
        self.table.path()
    }

    /// Whether the source is a vector layer.
    pub(crate) fn is_layer(&self) -> bool {
        self.is_layer
    }

    /// Whether the source is a scene's `trees.csv` or an export of this crate.
    pub(crate) fn is_native_format(&self) -> bool {
        self.is_native_format
    }

    /// The indices of the included rows: standing trees, without duplicates and superseded censuses.
    pub fn iter_rows(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.is_used.len()).filter(|&row| self.is_used[row])
    }

    /// Excludes `row`, and records `reason` in the notes.
    pub fn exclude_row(&mut self, row: usize, reason: impl Into<String>) {
        if std::mem::replace(&mut self.is_used[row], false) {
            self.notes.add_line(RowIssue::RowExcluded, self.table.rows[row].line_number, reason.into());
        }
    }

    /// Returns an error if every row is excluded.
    pub fn check_not_empty(&self) -> Result<()> {
        if self.is_used.contains(&true) {
            Ok(())
        } else {
            Err(Error::file(self.path(), self.notes.describe_empty_table()))
        }
    }

    /// Creates an error with the line number of `row`.
    pub fn make_error(&self, row: usize, problem: impl std::fmt::Display) -> Error {
        self.table.make_row_error(&self.table.rows[row], problem)
    }

    /// Whether each of `fields` is bound to a column.
    pub fn has_fields(&self, fields: &[Field]) -> bool {
        fields.iter().all(|&field| !self.bindings[field as usize].is_empty())
    }

    /// The index of a field's main column.
    pub(crate) fn get_column(&self, field: Field) -> Option<usize> {
        self.bindings[field as usize].first().map(|binding| binding.column_index)
    }

    /// Whether `--column` assigned the column of `field`.
    pub(crate) fn is_assigned(&self, field: Field) -> bool {
        self.bindings[field as usize].first().is_some_and(|binding| binding.is_assigned)
    }

    /// The field that identifies a tree: `Id` if `--column` assigned it or `Tree` is unbound, and otherwise `Tree`.
    pub(crate) fn get_name_field(&self) -> Field {
        if self.has_fields(&[Field::Tree]) && !self.is_assigned(Field::Id) { Field::Tree } else { Field::Id }
    }

    /// Whether the main column of `field` has a non-numeric or out-of-range cell that was ignored.
    pub(crate) fn has_unusable_values(&self, field: Field) -> bool {
        self.bindings[field as usize].first().is_some_and(|binding| binding.has_unusable_values)
    }

    /// The text of `field` in `row`, with its spelling normalised.
    pub fn get_text(&self, row: usize, field: Field) -> Option<&str> {
        let text = self.bindings[field as usize]
            .iter()
            .find_map(|binding| self.table.rows[row].get_text(binding.column_index))?;
        Some(self.spellings[field as usize].get(text).map_or(text, String::as_str))
    }

    /// The value of `field` in `row`: centimetres for a diameter, hectares for an area, and metres for other lengths.
    pub fn get_number(&self, row: usize, field: Field) -> Option<f64> {
        self.bindings[field as usize].iter().find_map(|binding| binding.get_value(row))
    }

    /// The vitality of the tree in `row`.
    pub fn get_vitality(&self, row: usize) -> Vitality {
        if self.statuses[row] == TreeStatus::Live { Vitality::Live } else { Vitality::Dead }
    }
}
