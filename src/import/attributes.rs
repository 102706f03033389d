//! The columns that a scene stores in addition to its standard ones.

use std::sync::Arc;

use crate::geo::{Cell, tokenize_name};
use crate::scene::{Column, Field, TreeTable};

/// The fields that are stored in the standard columns, so their source columns are dropped.
const STANDARD_FIELDS: [Field; 14] = {
    use Field::*;
    [
        Species,
        Height,
        Dbh,
        CrownBase,
        Score,
        HeightSource,
        DbhSource,
        CrownSource,
        CrownBaseSource,
        SpeciesSource,
        HeightLow,
        HeightHigh,
        DbhLow,
        DbhHigh,
    ]
};

/// Collects, under unique names, the columns not fully represented by `consumed_fields` or `STANDARD_FIELDS`.
pub(super) fn collect_attributes(table: &TreeTable, consumed_fields: &[Field]) -> Vec<(Arc<str>, Vec<Cell>)> {
    let mut attributes = Vec::<(Arc<str>, _)>::new();
    for (column, heading) in table.table.headings.iter().enumerate() {
        let field =
            STANDARD_FIELDS.iter().chain(consumed_fields).find(|&&field| table.get_column(field) == Some(column));
        let is_consumed = field.is_some_and(|&field| !table.has_unusable_values(field))
            || table.is_native_format() && Column::is_reserved(heading);
        if is_consumed || table.table.iter_texts(column).next().is_none() {
            continue;
        }
        let mut name = match tokenize_name(heading).join("_") {
            _ if table.get_column(Field::Plot) == Some(column) => "plot".to_owned(),
            name if name.is_empty() => format!("column_{}", column + 1),
            name if field.is_some() => format!("source_{name}"),
            name => name,
        };
        let is_plot_taken =
            |name: &str| name == "plot" && table.get_column(Field::Plot).is_some_and(|plot| plot != column);
        while Column::is_reserved(&name)
            || is_plot_taken(&name)
            || attributes.iter().any(|(existing_name, _)| **existing_name == name)
        {
            name.insert_str(0, "source_");
        }
        let mut cells = table.table.parse_column(column);
        if table.get_column(Field::Plot) == Some(column) {
            for (row, cell) in cells.iter_mut().enumerate().filter(|(_, cell)| cell.as_text().is_some()) {
                *cell = Cell::from_text(table.get_text(row, Field::Plot).unwrap_or_default());
            }
        }
        attributes.push((name.into(), cells));
    }
    attributes
}
