//! A tree as a row: the columns of `trees.csv`, of the GeoPackage and of every export.

use std::sync::Arc;

use super::{Attributes, Estimate, Tree, TreeRef};
use crate::geo::{Cell, CellType};

type CellGetter = fn(TreeRef) -> Cell;

/// The name, type and getter of each standard column, in order.
pub(super) const STANDARD_COLUMNS: [(&str, CellType, CellGetter); 29] = [
    ("id", CellType::Integer, |tree| Cell::Integer(tree.id.0 as i64)),
    ("x", CellType::Number, |tree| to_coordinate_cell(tree, 0)),
    ("y", CellType::Number, |tree| to_coordinate_cell(tree, 1)),
    ("col", CellType::Number, |tree| to_element_cell(tree.detection.centroid_px, 0)),
    ("row", CellType::Number, |tree| to_element_cell(tree.detection.centroid_px, 1)),
    ("col_min", CellType::Number, |tree| to_element_cell(tree.detection.box_px, 0)),
    ("row_min", CellType::Number, |tree| to_element_cell(tree.detection.box_px, 1)),
    ("col_max", CellType::Number, |tree| to_element_cell(tree.detection.box_px, 2)),
    ("row_max", CellType::Number, |tree| to_element_cell(tree.detection.box_px, 3)),
    ("species", CellType::Text, |tree| Cell::from_text(&tree.taxon.name)),
    ("score", CellType::Number, |tree| tree.detection.score.map_or(Cell::Empty, |score| Cell::rounded(score, 3))),
    ("crown_area_m2", CellType::Number, |tree| Cell::rounded(tree.crown.area_m2, 2)),
    ("crown_width_m", CellType::Number, |tree| Cell::rounded(tree.crown.width_m, 2)),
    ("crown_base_m", CellType::Number, |tree| Cell::rounded(tree.sizes.crown_base_m, 2)),
    ("height_m", CellType::Number, |tree| to_value_cell(&tree.sizes.height_m)),
    ("height_low_m", CellType::Number, |tree| to_element_cell(tree.sizes.height_m.interval, 0)),
    ("height_high_m", CellType::Number, |tree| to_element_cell(tree.sizes.height_m.interval, 1)),
    ("dbh_cm", CellType::Number, |tree| to_value_cell(&tree.sizes.dbh_cm)),
    ("dbh_low_cm", CellType::Number, |tree| to_element_cell(tree.sizes.dbh_cm.interval, 0)),
    ("dbh_high_cm", CellType::Number, |tree| to_element_cell(tree.sizes.dbh_cm.interval, 1)),
    ("height_source", CellType::Text, |tree| Cell::Text(tree.sizes.height_m.source.to_string())),
    ("dbh_source", CellType::Text, |tree| Cell::Text(tree.sizes.dbh_cm.source.to_string())),
    ("species_source", CellType::Text, |tree| Cell::Text(tree.taxon.source.to_string())),
    ("crown_source", CellType::Text, |tree| Cell::Text(tree.crown.source.to_string())),
    ("crown_colour", CellType::Text, |tree| {
        tree.crown.colour.map_or(Cell::Empty, |colour| Cell::Text(colour.to_string()))
    }),
    ("branching", CellType::Text, |tree| Cell::from_text(&tree.growth_overrides.format_branching())),
    ("limbs", CellType::Text, |tree| Cell::from_text(&tree.growth_overrides.format_limbs())),
    ("crown_profile", CellType::Text, |tree| Cell::from_text(&tree.growth_overrides.format_profile())),
    ("crown_base_source", CellType::Text, |tree| Cell::Text(tree.sizes.crown_base_source.to_string())),
];

fn to_value_cell(size: &Estimate) -> Cell {
    Cell::rounded(size.value, 2)
}

fn to_element_cell<const N: usize>(values: Option<[f64; N]>, index: usize) -> Cell {
    values.map_or(Cell::Empty, |values| Cell::rounded(values[index], 2))
}

/// Rounds degrees to 9 decimals, and coordinates over 360 (metres, feet or pixels) to 3.
fn to_coordinate_cell(tree: TreeRef, axis: usize) -> Cell {
    Cell::rounded(tree.position.0[axis], if tree.position.0.abs().max_element() <= 360.0 { 9 } else { 3 })
}

/// One column of the trees' table.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// The column name.
    pub name: Arc<str>,
    /// The data type.
    pub kind: CellType,
    standard_index: Option<usize>,
}

impl Column {
    /// Returns the standard columns, followed by every column that occurs in `attributes`.
    pub fn list_for_attributes<'a>(attributes: impl IntoIterator<Item = &'a Attributes>) -> Vec<Self> {
        let to_standard_column = |(index, &(name, kind, _)): (usize, &(&str, CellType, CellGetter))| Self {
            name: name.into(),
            kind,
            standard_index: Some(index),
        };
        let mut attribute_columns: Vec<Self> = Vec::new();
        for (name, cell) in attributes.into_iter().flat_map(Attributes::iter) {
            match attribute_columns.iter_mut().find(|column| column.name == *name) {
                Some(column) => column.kind = column.kind.max(cell.get_type()),
                None => {
                    attribute_columns.push(Self { name: name.clone(), kind: cell.get_type(), standard_index: None });
                }
            }
        }
        STANDARD_COLUMNS.iter().enumerate().map(to_standard_column).chain(attribute_columns).collect()
    }

    pub(super) fn from_attribute_name(name: Arc<str>) -> Self {
        Self { name, kind: CellType::Text, standard_index: None }
    }

    /// Returns the standard columns, followed by the attribute columns of `trees`.
    pub fn list_for_trees(trees: &[Tree]) -> Vec<Self> {
        Self::list_for_attributes(trees.iter().map(|tree| &tree.attributes))
    }

    /// Whether `name` case-insensitively equals a standard column, or the GeoPackage's `fid` or `geom`.
    pub fn is_reserved(name: &str) -> bool {
        STANDARD_COLUMNS
            .iter()
            .map(|column| column.0)
            .chain(["fid", "geom"])
            .any(|reserved_name| reserved_name.eq_ignore_ascii_case(name))
    }

    /// Whether this column is in `STANDARD_COLUMNS`.
    pub fn is_standard(&self) -> bool {
        self.standard_index.is_some()
    }

    /// Returns the value of `tree` in this column.
    pub fn get_cell(&self, tree: TreeRef) -> Cell {
        match self.standard_index {
            Some(index) => STANDARD_COLUMNS[index].2(tree),
            None => tree.attributes.get(&self.name).clone().into_type(self.kind),
        }
    }
}

/// Returns the value of `tree` in each of `columns`.
pub fn get_tree_cells(tree: &Tree, columns: &[Column]) -> Vec<Cell> {
    columns.iter().map(|column| column.get_cell(tree.as_parts())).collect()
}

/// Returns the non-empty values of `tree`, keyed by column name.
pub fn get_tree_properties(tree: &Tree, columns: &[Column]) -> serde_json::Map<String, serde_json::Value> {
    let non_empty_cells = columns.iter().zip(get_tree_cells(tree, columns)).filter(|(_, cell)| *cell != Cell::Empty);
    non_empty_cells.map(|(column, cell)| (column.name.to_string(), serde_json::json!(cell))).collect()
}
