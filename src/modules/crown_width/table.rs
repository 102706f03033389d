//! Builds an inventory from a table's trees.

use std::path::Path;

use super::inventory::{DEFAULT_PLOT_NAME, Inventory, InventoryBuilder, InventoryOptions, TreeRecord};
use super::stand::Covariate;
use crate::common::error::Result;
use crate::scene::{Field, TableOptions, TableSchema, TreeTable, Vitality};

/// The fields read in addition to the covariates and the crown radii.
const FIELDS: [Field; 11] = {
    use Field::*;
    [Plot, PlotArea, Species, Status, Dbh, Girth, CrownDepth, CrownWidth, CrownWidthA, CrownWidthB, CrownRadius]
};

/// Reads a table that has a column of DBHs or girths.
pub(crate) fn read_table(
    path: &Path,
    table_options: &TableOptions,
    options: &InventoryOptions,
) -> Result<(TreeTable, Inventory)> {
    let fields: Vec<_> =
        FIELDS.into_iter().chain(Field::RADII).chain(Covariate::iter_all().map(Covariate::to_field)).collect();
    let schema = TableSchema {
        required: &[&[Field::Dbh], &[Field::Girth]],
        expected: "a DBH column, such as dbh_cm; name it with --column dbh=NAME",
        fields: &fields,
        strict: &[Field::Dbh, Field::Girth, Field::PlotArea],
        plot: None,
    };
    let (table, mut builder) = (TreeTable::from_file(path, table_options, &schema)?, InventoryBuilder::default());
    for row in table.iter_rows() {
        if table.get_vitality(row) == Vitality::Dead {
            builder.exclude_tree("as dead");
            continue;
        }
        let plot =
            if table.has_fields(&[Field::Plot]) { table.get_text(row, Field::Plot) } else { Some(DEFAULT_PLOT_NAME) };
        let (Some(plot), Some(dbh_cm)) = (plot, table.get_dbh(row)) else {
            builder.exclude_tree(if plot.is_none() { "for having no plot" } else { "for having no DBH" });
            continue;
        };
        let heights_m = [table.get_estimate(row, Field::Height), table.get_crown_base(row)];
        let record = TreeRecord { index: row, dbh_cm, width_m: table.get_crown_width(row), heights_m };
        let (species, area_ha) = (table.get_text(row, Field::Species), table.get_number(row, Field::PlotArea));
        builder.add_tree(
            (plot, area_ha),
            species.unwrap_or_default(),
            record,
            |field| table.get_number(row, field),
            options,
        );
    }
    let mut inventory = builder.into_inventory(options, path)?;
    inventory.notes.splice(..0, table.notes.to_sentences());
    Ok((table, inventory))
}
