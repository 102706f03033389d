//! Parses the cells of numeric fields, and removes sentinel and out-of-range values.

use super::columns::{ColumnBinding, UnitOrigin};
use super::field::FieldValueType;
use super::{Field, RowIssue, TableSchema, TreeStatus, TreeTable};
use crate::common::error::Result;
use crate::geo::{MeasurementUnit, ParsedNumber, Table, parse_degrees};

/// The index of a row with an unusable value, and the reason.
type RowProblem = (usize, String);

/// A cell's number in the column's unit, and whether the cell states a unit of its own.
fn parse_cell(table: &Table, field: Field, binding: &ColumnBinding, text: &str) -> (ParsedNumber, bool) {
    let parse_number = |text: &str| table.parse_number(text, binding.column_index);
    let parse_with_unit = |text: &str| {
        let (number, unit) = MeasurementUnit::split_suffix(text)?;
        let (ParsedNumber::Certain(value) | ParsedNumber::Grouped(value)) = parse_number(number) else { return None };
        Some(value * unit.compute_conversion_factor(binding.unit?)?)
    };
    // As in 65'6".
    let parse_feet_and_inches = || {
        let (feet, inches) = text.split_at(text.find('\'')? + 1);
        Some(parse_with_unit(feet)? + parse_with_unit(inches.trim())?)
    };
    match parse_number(text) {
        ParsedNumber::Invalid => {
            let value = match field.get_value_type() {
                FieldValueType::Degrees => parse_degrees(text),
                _ => parse_with_unit(text).or_else(parse_feet_and_inches),
            };
            (value.map_or(ParsedNumber::Invalid, ParsedNumber::Certain), value.is_some())
        }
        number => (number, false),
    }
}

/// Whether `value` is a common missing-data sentinel, such as 999, -9999, 99.9 or -1.
fn is_sentinel_like(value: f64) -> bool {
    const SENTINELS: [f64; 13] =
        [99.0, 99.9, 99.99, 999.0, 999.9, 999.99, 9999.0, 9999.9, 9999.99, 99_999.0, 999_999.0, 32_767.0, 32_768.0];
    SENTINELS.contains(&value.abs()) || value == -1.0 || value == -9.0 || value.abs() > 1e30
}

/// The indices of the `values` that are sentinel-like and far outside the range of the others.
fn find_sentinels(field: Field, values: &[f64]) -> Vec<usize> {
    let is_candidate = |value: f64| is_sentinel_like(value) || value == 0.0 && field == Field::Elevation;
    let others = values.iter().filter(|value| !value.is_nan() && !is_candidate(**value));
    let range = others.fold(None, |range: Option<[f64; 2]>, &value| {
        Some(range.map_or([value; 2], |[low, high]| [low.min(value), high.max(value)]))
    });
    let is_sentinel = |value: f64| match (field.get_value_type(), range) {
        (FieldValueType::Coordinate | FieldValueType::Degrees, None) => value <= -999.0,
        (_, None) => value.abs() >= 999.0 || value < field.get_limits()[0].min(0.0),
        (FieldValueType::Coordinate | FieldValueType::Degrees, Some([low, high])) => {
            value.abs() >= 999.0 && (low - value).max(value - high) > (high - low).max(100.0)
        }
        (_, Some([low, high])) if field == Field::Elevation => {
            (low - value).max(value - high) > (0.1 * (high - low)).max(20.0)
        }
        (FieldValueType::Number([f64::MIN, _]), _) => value <= -999.0,
        (_, Some([_, high])) => value < 0.0 || value > high * if value < 100.0 { 2.0 } else { 1.2 },
    };
    (0..values.len()).filter(|&row| is_candidate(values[row]) && is_sentinel(values[row])).collect()
}

impl TreeTable {
    fn for_each_numeric_binding(
        &mut self,
        mut callback: impl FnMut(&mut Self, Field, &mut ColumnBinding) -> Result<()>,
    ) -> Result<()> {
        for &field in Field::ALL.iter().filter(|field| field.get_value_type() != FieldValueType::Text) {
            let mut bindings = std::mem::take(&mut self.bindings[field as usize]);
            bindings.iter_mut().try_for_each(|binding| callback(self, field, binding))?;
            self.bindings[field as usize] = bindings;
        }
        Ok(())
    }

    /// Parses every numeric field. Sentinels, and zeros in a field with a positive minimum, become missing values.
    pub(super) fn parse_values(&mut self, schema: &TableSchema) -> Result<()> {
        let is_numeric = |field: &&Field| field.get_value_type() != FieldValueType::Text;
        let fields = Field::ALL.iter().filter(is_numeric);
        self.table.number_columns =
            fields.flat_map(|&field| &self.bindings[field as usize]).map(|binding| binding.column_index).collect();
        self.for_each_numeric_binding(|tree_table, field, binding| tree_table.parse_column(field, binding, schema))
    }

    fn parse_column(&mut self, field: Field, binding: &mut ColumnBinding, schema: &TableSchema) -> Result<()> {
        let (table, is_reported) = (&self.table, schema.fields.contains(&field));
        let (name, mut problems, mut grouped_example) = (&table.names[binding.column_index], Vec::new(), None);
        let (mut values, mut unitless_count) = (vec![f64::NAN; table.rows.len()], 0);
        for (index, row) in table.rows.iter().enumerate() {
            let Some(text) = row.get_text(binding.column_index) else { continue };
            let (number, has_unit) = parse_cell(table, field, binding, text);
            unitless_count += usize::from(!has_unit && number != ParsedNumber::Invalid);
            match number {
                ParsedNumber::Certain(0.0) if field.get_limits()[0] > 0.0 => {}
                ParsedNumber::Certain(value) => values[index] = value,
                ParsedNumber::Grouped(value) => {
                    values[index] = value;
                    grouped_example.get_or_insert_with(|| format!("“{text}” under {name} as {value}"));
                }
                ParsedNumber::Ambiguous if is_reported => {
                    let remedy = "give --decimal comma, or --decimal point if the comma groups thousands";
                    return Err(table.make_row_error(row, format!("“{text}” under {name} has two readings; {remedy}")));
                }
                _ => problems.push((index, format!("“{text}” under {name} is not a number"))),
            }
        }
        if unitless_count == 0 && binding.unit_origin != UnitOrigin::Confirmed {
            binding.unit_origin = UnitOrigin::Stated;
        }
        for row in find_sentinels(field, &values) {
            let reason =
                format!("{} under {name} marks a missing value", std::mem::replace(&mut values[row], f64::NAN));
            if is_reported {
                self.notes.add_line(RowIssue::ValueIgnored, table.rows[row].line_number, reason);
            }
        }
        if let Some(example) = grouped_example.filter(|_| is_reported && table.decimal_mark.is_none()) {
            self.notes.add_sentence(format!("Read {example}, by the table's other numbers. --decimal changes that."));
        }
        binding.values = values;
        self.report_problems(field, binding, problems, schema)
    }

    /// Removes the values that are outside their field's limits.
    pub(super) fn apply_limits(&mut self, schema: &TableSchema) -> Result<()> {
        self.for_each_numeric_binding(|tree_table, field, binding| {
            let ([low, high], name) =
                (field.get_limits().map(|limit| limit / binding.scale), &tree_table.table.names[binding.column_index]);
            let unit = binding.unit.filter(|_| tree_table.headings[binding.column_index].unit.is_none());
            let name = unit.map_or(name.clone(), |unit| format!("{name} in {}", unit.symbol));
            let mut problems = Vec::new();
            for (row, value) in
                binding.values.iter_mut().enumerate().filter(|(_, value)| **value < low || **value > high)
            {
                let [low, high] = [low, high].map(|limit| limit as f32);
                problems.push((row, format!("{name} is {value}, but must be from {low} to {high}")));
                *value = f64::NAN;
            }
            tree_table.report_problems(field, binding, problems, schema)
        })
    }

    fn report_problems(
        &mut self,
        field: Field,
        binding: &mut ColumnBinding,
        problems: Vec<RowProblem>,
        schema: &TableSchema,
    ) -> Result<()> {
        for (index, reason) in problems.into_iter().filter(|_| schema.fields.contains(&field)) {
            let (row, status) = (&self.table.rows[index], self.statuses[index]);
            // A row with one cell is a footnote.
            let is_tree = row.iter_cells().filter(|cell| !cell.is_empty()).count() > 1;
            if !self.is_used[index] || status == TreeStatus::Absent {
                continue;
            }
            if is_tree && status == TreeStatus::Live && schema.strict.contains(&field) {
                return Err(self.table.make_row_error(row, reason));
            }
            binding.has_unusable_values |= is_tree;
            self.notes.add_line(RowIssue::ValueIgnored, row.line_number, reason);
        }
        Ok(())
    }
}
