//! Binds each field to a column.

use super::conventions::{NATIVE_COLUMNS, find_implied_unit};
use super::field::FieldValueType;
use super::heading::{Heading, HeadingMatch};
use super::{ColumnAssignment, Field, TableSchema, TreeStatus, TreeTable};
use crate::common::error::{Error, Result};
use crate::geo::{MeasurementUnit, ParsedNumber, parse_wkt_geometry, tokenize_name};

/// The maximum number of cells sampled to infer a column's type.
const MAX_SAMPLED_CELLS: usize = 200;
const MAX_LISTED_COLUMNS: usize = 12;

/// The origin of a column's unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UnitOrigin {
    Assumed,
    /// Implied by the named file format.
    FormatConvention(&'static str),
    /// Stated in the heading or the cells.
    Stated,
    /// Set by `--column` or by the native format. It is exempt from the plausibility check.
    Confirmed,
}

/// A column that is bound to a field, with its unit and parsed values.
#[derive(Debug)]
pub(super) struct ColumnBinding {
    pub column_index: usize,
    pub unit: Option<MeasurementUnit>,
    pub unit_origin: UnitOrigin,
    pub is_remote: bool,
    pub is_assigned: bool,
    /// Each row's number in `unit`, or NaN. Empty for text.
    pub values: Vec<f64>,
    /// The factor from `unit` to the field's default unit.
    pub scale: f64,
    pub has_unusable_values: bool,
}

impl ColumnBinding {
    fn new(field: Field, column: usize, unit: Option<MeasurementUnit>, unit_origin: UnitOrigin) -> Self {
        let unit = unit.or(field.get_unit());
        let scale = unit
            .zip(field.get_unit())
            .and_then(|(unit, field_unit)| unit.compute_conversion_factor(field_unit))
            .unwrap_or(1.0);
        let (is_remote, is_assigned, has_unusable_values) = (false, false, false);
        Self {
            column_index: column,
            unit,
            unit_origin,
            is_remote,
            is_assigned,
            values: Vec::new(),
            scale,
            has_unusable_values,
        }
    }

    /// The value of `row` in the field's default unit.
    pub(crate) fn get_value(&self, row: usize) -> Option<f64> {
        self.values.get(row).filter(|value| !value.is_nan()).map(|value| value * self.scale)
    }
}

/// The index of the column `name`: an exact match, or else one that ignores case and punctuation.
fn find_named_column(names: &[String], name: &str) -> Option<usize> {
    let expected = tokenize_name(name);
    let find_by_tokens =
        || names.iter().position(|candidate| !expected.is_empty() && tokenize_name(candidate) == expected);
    names.iter().position(|candidate| !name.is_empty() && candidate == name).or_else(find_by_tokens)
}

/// Whether a row of `names` has, or is assigned, every field of one of the schema's required sets.
pub(super) fn is_header(names: &[String], assignments: &[ColumnAssignment], schema: &TableSchema) -> bool {
    let is_short = |name: &&String| name.len() < 200;
    let headings: Vec<_> = names.iter().filter(is_short).take(2000).map(|name| Heading::from_text(name)).collect();
    let has_field = |&field: &Field| match assignments.iter().rfind(|assignment| assignment.field == field) {
        Some(assignment) => find_named_column(names, &assignment.column).is_some(),
        None => headings.iter().any(|heading| heading.find_match(field).is_some()),
    };
    schema.required.iter().any(|fields| fields.iter().all(has_field))
}

impl TreeTable {
    /// Binds `fields` to columns. Two matches of equal rank are an error if their field is in `schema.fields`.
    pub(super) fn bind_columns(
        &mut self,
        fields: &[Field],
        assignments: &[ColumnAssignment],
        schema: &TableSchema,
    ) -> Result<()> {
        let mut assigned_columns = Vec::new();
        for ColumnAssignment { field, unit, column: name } in assignments {
            self.bindings[*field as usize].clear();
            if name.is_empty() {
                continue;
            }
            let column = find_named_column(&self.table.names, name).ok_or_else(|| {
                Error::file(self.path(), format!("has no column {name}; it has {}", self.table.names.join(", ")))
            })?;
            let heading = &self.headings[column];
            let binding =
                match unit.as_deref().and_then(MeasurementUnit::from_name).filter(|_| field.get_unit().is_some()) {
                    Some(unit) => ColumnBinding::new(*field, column, Some(unit), UnitOrigin::Confirmed),
                    None => self.create_binding(
                        *field,
                        column,
                        heading.find_match(*field).map_or(heading.get_unit(*field), |heading_match| heading_match.unit),
                    ),
                };
            assigned_columns.push(column);
            self.bindings[*field as usize]
                .extend(fields.contains(field).then_some(ColumnBinding { is_assigned: true, ..binding }));
        }
        for &field in fields.iter().filter(|&&field| assignments.iter().all(|assignment| assignment.field != field)) {
            let native_name =
                NATIVE_COLUMNS.iter().find(|(native_field, _)| self.is_native_format && *native_field == field);
            self.bindings[field as usize] =
                match native_name.and_then(|(_, name)| find_named_column(&self.table.names, name)) {
                    Some(column) => vec![ColumnBinding::new(field, column, None, UnitOrigin::Confirmed)],
                    None if self.is_native_format && field == Field::Status => Vec::new(),
                    None => self.find_best_columns(field, &assigned_columns, schema.fields.contains(&field))?,
                };
        }
        // Unbind an ambiguous radius alias, such as `crs`, without the other radii, and a cross width without its pair.
        for group in [&Field::RADII[..], &Field::CROSS_WIDTHS] {
            if let [field] = group.iter().copied().filter(|&field| self.has_fields(&[field])).collect::<Vec<_>>()[..] {
                let is_ambiguous = |column: usize| {
                    self.headings[column].find_match(field).is_some_and(|heading_match| heading_match.is_ambiguous)
                };
                self.bindings[field as usize]
                    .retain(|binding| group.len() > 2 && (binding.is_assigned || !is_ambiguous(binding.column_index)));
            }
        }
        Ok(())
    }

    fn create_binding(&self, field: Field, column: usize, stated_unit: Option<MeasurementUnit>) -> ColumnBinding {
        let find_implied =
            || find_implied_unit(&self.table, &self.headings, column).filter(|_| field.get_unit().is_some());
        match stated_unit {
            Some(unit) => ColumnBinding::new(field, column, Some(unit), UnitOrigin::Stated),
            None if let Some((unit, name)) = find_implied() => {
                ColumnBinding::new(field, column, Some(unit), UnitOrigin::FormatConvention(name))
            }
            None => ColumnBinding::new(field, column, None, UnitOrigin::Assumed),
        }
    }

    /// The best-ranked column for `field`, followed by the best-ranked remote sensing column.
    fn find_best_columns(
        &self,
        field: Field,
        assigned_columns: &[usize],
        is_tie_an_error: bool,
    ) -> Result<Vec<ColumnBinding>> {
        let columns =
            (0..self.headings.len()).filter(|column| field == Field::Image || !assigned_columns.contains(column));
        let mut matches: Vec<(HeadingMatch, usize)> =
            columns.filter_map(|column| Some((self.headings[column].find_match(field)?, column))).collect();
        matches
            .retain(|&(heading_match, column)| !heading_match.is_ambiguous || self.are_cells_valid_for(field, column));
        let has_values = |column: usize| self.table.iter_texts(column).next().is_some();
        if matches.iter().any(|&(_, column)| has_values(column)) {
            matches.retain(|&(_, column)| has_values(column));
        }
        matches.sort_by_key(|&(heading_match, column)| (heading_match.rank, column));
        if let [(first, first_column), (second, second_column), ..] = matches[..]
            && first.rank == second.rank
            && is_tie_an_error
            && field != Field::Id
        {
            let ([first, second], field) =
                ([first_column, second_column].map(|column| &self.table.names[column]), field.get_name());
            let problem = format!(
                "has several columns for {field}, {first} and {second}; name one, as in --column \"{field}={first}\""
            );
            return Err(Error::file(self.path(), problem));
        }
        matches.dedup_by_key(|(heading_match, _)| heading_match.rank.0);
        let to_binding = |(heading_match, column): (HeadingMatch, usize)| ColumnBinding {
            is_remote: heading_match.rank.0,
            ..self.create_binding(field, column, heading_match.unit)
        };
        Ok(matches.into_iter().map(to_binding).collect())
    }

    fn is_majority_matching(&self, column: usize, predicate: impl Fn(&str) -> bool) -> bool {
        let sample = self.table.iter_texts(column).take(MAX_SAMPLED_CELLS);
        2 * sample.clone().filter(|text| predicate(text)).count() > sample.count()
    }

    fn is_numeric(&self, column: usize) -> bool {
        let strip_unit = |text| MeasurementUnit::split_suffix(text).map_or(text, |(number, _)| number);
        let sample = self.table.iter_texts(column).take(MAX_SAMPLED_CELLS);
        let is_number = |text: &&str| self.table.parse_number(text, column) != ParsedNumber::Invalid;
        2 * sample.clone().map(strip_unit).filter(is_number).count() > sample.count()
    }

    fn are_cells_valid_for(&self, field: Field, column: usize) -> bool {
        match field {
            Field::Geometry => self.is_majority_matching(column, |text| parse_wkt_geometry(text).is_some()),
            Field::Status => self
                .is_majority_matching(column, |text| TreeStatus::from_cell(text, &self.headings[column].key).is_some()),
            _ if field.get_value_type() == FieldValueType::Text => {
                !self.is_numeric(column) && self.table.iter_texts(column).next().is_some()
            }
            _ => self.is_numeric(column),
        }
    }

    /// Adds notes that list the non-obvious bindings of `schema.fields`, and the unbound size-like columns.
    pub(super) fn add_column_notes(&mut self, schema: &TableSchema) {
        let mut interpretations = Vec::new();
        for &field in Field::ALL.iter().filter(|field| schema.fields.contains(field)) {
            for binding in &self.bindings[field as usize] {
                let (name, meaning) = (&self.table.names[binding.column_index], field.get_name().replace('_', " "));
                let unit = match (field.get_value_type(), binding.unit, binding.unit_origin) {
                    (FieldValueType::Size(..), Some(unit), UnitOrigin::Assumed) => {
                        format!(" (assumed {})", unit.symbol)
                    }
                    (_, Some(unit), UnitOrigin::FormatConvention(format)) => {
                        format!(" ({}, as in {format})", unit.symbol)
                    }
                    _ => String::new(),
                };
                let key = &self.headings[binding.column_index].key;
                let is_canonical = key
                    .strip_prefix(&meaning.replace(' ', ""))
                    .is_some_and(|rest| rest.is_empty() || binding.unit.is_some_and(|unit| unit.symbol == rest));
                if !is_canonical || !unit.is_empty() {
                    let condition = if binding.is_remote { " (where not measured)" } else { "" };
                    interpretations.push(format!("{name} as {meaning}{unit}{condition}"));
                }
            }
        }
        if !interpretations.is_empty() {
            self.notes.add_sentence(format!("Read {}. --column changes that.", interpretations.join(", ")));
        }
        let unbound_names = self.find_unbound_size_columns(schema);
        if !unbound_names.is_empty() {
            self.notes.add_sentence(format!(
                "Not read as sizes: {}. --column FIELD=NAME reads one.",
                unbound_names.join(", ")
            ));
        }
    }

    /// Unbound numeric columns with size-like headings or, if DBH or height is unbound, with unrecognised headings.
    fn find_unbound_size_columns(&self, schema: &TableSchema) -> Vec<&str> {
        let is_missing = |fields: &[Field]| {
            schema.fields.contains(&fields[0]) && !fields.iter().any(|&field| self.has_fields(&[field]))
        };
        let lacks_main_size = is_missing(&[Field::Dbh, Field::Girth]) || is_missing(&[Field::Height]);
        let is_unbound = |&column: &usize| {
            let heading = &self.headings[column];
            let mut named = Field::ALL.iter().filter(|&&field| heading.find_match(field).is_some());
            let is_size = |field: &Field| {
                schema.fields.contains(field) && matches!(field.get_value_type(), FieldValueType::Size(..))
            };
            let is_candidate = match named.clone().next() {
                Some(_) => named.any(is_size),
                None => lacks_main_size || heading.is_size_like(),
            };
            is_candidate
                && self.bindings.iter().flatten().all(|binding| binding.column_index != column)
                && self.is_numeric(column)
        };
        let columns = (0..self.headings.len()).filter(|_| !self.is_native_format).filter(is_unbound);
        columns.take(MAX_LISTED_COLUMNS).map(|column| self.table.names[column].as_str()).collect()
    }
}
