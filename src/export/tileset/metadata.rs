//! The trees' columns as a property table of glTF's EXT_structural_metadata.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::export::gltf::GltfDocument;
use crate::geo::{Cell, CellType};
use crate::scene::{Column, Tree};

const EXTENSION: &str = "EXT_structural_metadata";
const INTEGER_NO_DATA: i32 = i32::MIN;
/// No-data value for floats: the minimum safe integer, which every JSON parser represents exactly.
const FLOAT_NO_DATA: f64 = -9_007_199_254_740_991.0;

/// The columns that have a value for at least one tree.
pub(super) struct MetadataSchema(Vec<MetadataProperty>);

struct MetadataProperty {
    id: String,
    column: Column,
    property_type: PropertyType,
}

/// A property's component type. `Int64` is avoided: browsers read it as BigInt, which styles cannot compare.
#[derive(Clone, Copy, PartialEq)]
enum PropertyType {
    Int32,
    Int64,
    Float64,
    String,
}

impl MetadataSchema {
    pub fn from_trees(trees: &[Tree]) -> Self {
        let mut columns = Column::list_for_trees(trees);
        columns.retain(|column| trees.iter().any(|tree| column.get_cell(tree.as_parts()) != Cell::Empty));
        let mut used_ids: BTreeSet<_> = columns.iter().map(|column| column.name.to_string()).collect();
        let build_property = |column: Column| {
            let find_max_magnitude = || {
                trees
                    .iter()
                    .filter_map(|tree| column.get_cell(tree.as_parts()).number())
                    .map(f64::abs)
                    .fold(0.0, f64::max)
            };
            let storage = match column.kind {
                CellType::Text => PropertyType::String,
                CellType::Number => PropertyType::Float64,
                CellType::Integer => match find_max_magnitude() {
                    max_magnitude if max_magnitude <= f64::from(i32::MAX) => PropertyType::Int32,
                    max_magnitude if max_magnitude < -FLOAT_NO_DATA => PropertyType::Float64,
                    _ => PropertyType::Int64,
                },
            };
            MetadataProperty { id: make_identifier(&column.name, &mut used_ids), column, property_type: storage }
        };
        Self(columns.into_iter().map(build_property).collect())
    }

    /// Adds the property table to `document`, with one row for each of `trees`.
    pub fn add_property_table(&self, document: &mut GltfDocument, trees: &[&Tree]) {
        let (mut class, mut table) = (Map::new(), Map::new());
        for property in &self.0 {
            class.insert(property.id.clone(), property.build_class_property());
            table.extend(property.add_values(document, trees).map(|values| (property.id.clone(), values)));
        }
        let extension = json!({
            "schema": { "id": "crownscape", "classes": { "tree": { "properties": class } } },
            "propertyTables": [{ "class": "tree", "count": trees.len(), "properties": table }],
        });
        document.extensions.insert(EXTENSION.to_owned(), extension);
        document.extensions_used.insert(EXTENSION);
    }
}

impl MetadataProperty {
    fn build_class_property(&self) -> Value {
        let describe_scalar = |component_type: &str, no_data: Value| json!({ "name": *self.column.name, "type": "SCALAR", "componentType": component_type, "noData": no_data });
        match self.property_type {
            PropertyType::Int32 => describe_scalar("INT32", INTEGER_NO_DATA.into()),
            PropertyType::Int64 => describe_scalar("INT64", (FLOAT_NO_DATA as i64).into()),
            PropertyType::Float64 => describe_scalar("FLOAT64", FLOAT_NO_DATA.into()),
            PropertyType::String => json!({ "name": *self.column.name, "type": "STRING", "noData": "" }),
        }
    }

    /// Adds the values of `trees` to `document`. Returns `None` if all strings are empty: empty
    /// buffer views are invalid.
    fn add_values(&self, document: &mut GltfDocument, trees: &[&Tree]) -> Option<Value> {
        let (mut bytes, mut string_offsets) = (Vec::new(), vec![0u32]);
        for cell in trees.iter().map(|tree| self.column.get_cell(tree.as_parts())) {
            let number = cell.number().filter(|number| number.is_finite());
            match (self.property_type, &cell) {
                (PropertyType::Int32, _) => {
                    bytes.extend(number.map_or(INTEGER_NO_DATA, |number| number as i32).to_le_bytes());
                }
                (PropertyType::Int64, Cell::Integer(number)) => bytes.extend(number.to_le_bytes()),
                (PropertyType::Int64, _) => bytes.extend((FLOAT_NO_DATA as i64).to_le_bytes()),
                (PropertyType::Float64, _) => bytes.extend(number.unwrap_or(FLOAT_NO_DATA).to_le_bytes()),
                (PropertyType::String, _) => bytes.extend(cell.as_text().unwrap_or_default().as_bytes()),
            }
            string_offsets.push(bytes.len() as u32);
        }
        let mut values = json!({ "values": (!bytes.is_empty()).then(|| document.add_buffer_view(&bytes))? });
        if self.property_type == PropertyType::String {
            values["stringOffsets"] = document.add_buffer_view(bytemuck::cast_slice(&string_offsets)).into();
        }
        Some(values)
    }
}

/// Returns `name` if it is a valid identifier. Otherwise sanitizes it and appends `_` until it is not in `used_ids`.
fn make_identifier(name: &str, used_ids: &mut BTreeSet<String>) -> String {
    let mut id = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    if !id.starts_with(|first: char| !first.is_ascii_digit()) {
        id.insert(0, '_');
    }
    while id != name && !used_ids.insert(id.clone()) {
        id.push('_');
    }
    id
}
