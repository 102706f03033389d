//! Matches a scene's tree attributes to fields, using the aliases and units of table headings.

use std::sync::Arc;

use super::Field;
use super::heading::Heading;
use crate::scene::{Column, Tree};

/// Maps numeric fields to tree attribute names, with the conversion factor to each field's default unit.
pub struct AttributeFields(Vec<(Field, Arc<str>, f64)>);

impl AttributeFields {
    /// Matches the attributes that any of `trees` has to `fields`.
    pub fn new(trees: &[Tree], fields: &[Field]) -> Self {
        let mut matches = Vec::new();
        for column in Column::list_for_trees(trees).into_iter().filter(|column| !column.is_standard()) {
            let heading = Heading::from_text(&column.name);
            for (field, heading_match) in fields.iter().filter_map(|&field| Some((field, heading.find_match(field)?))) {
                let scale = heading_match
                    .unit
                    .zip(field.get_unit())
                    .and_then(|(stated_unit, field_unit)| stated_unit.compute_conversion_factor(field_unit));
                matches.push((heading_match.rank, (field, column.name.clone(), scale.unwrap_or(1.0))));
            }
        }
        matches.sort_by_key(|(rank, _)| *rank);
        Self(matches.into_iter().map(|(_, heading_match)| heading_match).collect())
    }

    /// A tree's value of `field` in its default unit, if it is within the field's limits.
    pub fn get_number(&self, tree: &Tree, field: Field) -> Option<f64> {
        let ([low, high], matches) =
            (field.get_limits(), self.0.iter().filter(|(matched_field, ..)| *matched_field == field));
        let mut values = matches.filter_map(|(_, name, scale)| Some(tree.attributes.get(name).number()? * scale));
        values.find(|value| (low..=high).contains(value))
    }
}
