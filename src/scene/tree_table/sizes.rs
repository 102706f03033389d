//! A row's sizes and species, each with its provenance.

use std::f64::consts::FRAC_1_PI;

use super::{Field, TreeTable};
use crate::common::colour::Srgb;
use crate::scene::species::Library;
use crate::scene::{Estimate, GrowthOverrides, Provenance};

/// Values that other programs use for modelled data, in a column such as `height_source`.
const MODELLED_SOURCES: [&str; 7] = ["modeled", "model", "predicted", "imputed", "regression", "calculated", "derived"];
/// Covers the rounding of a height and a crown base to centimetres.
const ROUNDING_TOLERANCE_M: f64 = 0.015;

impl TreeTable {
    /// The provenance of a row's value of `field`: that of its source column, or else [`Provenance::IMPORTED`].
    pub fn get_provenance(&self, row: usize, field: Field) -> Provenance {
        self.get_stated_provenance(row, field).unwrap_or(Provenance::IMPORTED)
    }

    fn get_stated_provenance(&self, row: usize, field: Field) -> Option<Provenance> {
        match self.get_text(row, field.get_source_field()?) {
            Some(text) if MODELLED_SOURCES.iter().any(|word| word.eq_ignore_ascii_case(text)) => {
                Some(Provenance::parse("modelled"))
            }
            Some(text) => Some(Provenance::parse(text)),
            None if field == Field::CrownBase && self.is_native_format => {
                self.is_crown_base_allometric(row).then_some(Provenance::ALLOMETRY)
            }
            None => None,
        }
    }

    /// Version 0.1.0 wrote no `crown_base_source`, so a modelled base is detected by comparison with the allometry.
    fn is_crown_base_allometric(&self, row: usize) -> bool {
        static LIBRARY: std::sync::LazyLock<Library> = std::sync::LazyLock::new(Library::default);
        let [height_m, base_m] =
            [Field::Height, Field::CrownBase].map(|field| self.get_number(row, field).unwrap_or_default());
        let dead_species = self.get_native_text(row, crate::scene::Vitality::DEAD_SPECIES_COLUMN);
        [self.get_text(row, Field::Species), dead_species].into_iter().flatten().any(|name| {
            (LIBRARY.resolve_name(name).0.allometry.predict_crown_base_m(height_m) - base_m).abs()
                < ROUNDING_TOLERANCE_M
        })
    }

    /// A row's value of `field` in its default unit, with its interval and provenance.
    pub fn get_estimate(&self, row: usize, field: Field) -> Option<Estimate> {
        let (value, binding) =
            self.bindings[field as usize].iter().find_map(|binding| Some((binding.get_value(row)?, binding)))?;
        let interval = field
            .get_interval_fields()
            .and_then(|[low, high]| Some([self.get_number(row, low)?, self.get_number(row, high)?]));
        let default = if binding.is_remote { Provenance::REMOTE } else { Provenance::IMPORTED };
        Some(Estimate {
            value,
            interval: interval.filter(|[low, high]| (*low..=*high).contains(&value)),
            source: self.get_stated_provenance(row, field).unwrap_or(default),
        })
    }

    fn get_scaled_estimate(&self, row: usize, field: Field, factor: f64) -> Option<Estimate> {
        self.get_estimate(row, field).map(|size| Estimate::new(factor * size.value, size.source))
    }

    /// The DBH in centimetres, from its own column or from the girth.
    pub fn get_dbh(&self, row: usize) -> Option<Estimate> {
        self.get_estimate(row, Field::Dbh).or_else(|| self.get_scaled_estimate(row, Field::Girth, FRAC_1_PI))
    }

    /// The crown's width in metres: its own column, or the mean of two widths, or half the sum of four radii.
    ///
    /// A mean radius column is often modelled, so it is used only if the table lacks the four radius columns.
    pub fn get_crown_width(&self, row: usize) -> Option<Estimate> {
        let compute_half_sum = |fields: &[Field]| {
            let sum_m = fields.iter().map(|&field| self.get_number(row, field)).sum::<Option<f64>>()?;
            (sum_m > 0.0).then(|| Estimate::new(sum_m / 2.0, self.get_provenance(row, Field::CrownWidth)))
        };
        let get_from_radius =
            || self.get_scaled_estimate(row, Field::CrownRadius, 2.0).filter(|_| !self.has_fields(&Field::RADII));
        let get_from_extents = || compute_half_sum(&Field::CROSS_WIDTHS).or_else(|| compute_half_sum(&Field::RADII));
        self.get_estimate(row, Field::CrownWidth).or_else(get_from_extents).or_else(get_from_radius)
    }

    /// The height of the crown's base in metres, from its own column or from the height and the crown's depth.
    pub fn get_crown_base(&self, row: usize) -> Option<Estimate> {
        self.get_estimate(row, Field::CrownBase).or_else(|| {
            let (height_m, depth_m) =
                (self.get_estimate(row, Field::Height)?, self.get_number(row, Field::CrownDepth)?);
            Some(Estimate::new((height_m.value - depth_m).max(0.0), height_m.source))
        })
    }

    fn get_native_text(&self, row: usize, name: &str) -> Option<&str> {
        let column = self.table.names.iter().position(|candidate| self.is_native_format && candidate == name)?;
        self.table.rows[row].get_text(column)
    }

    /// The crown colour and growth overrides of `row`, which only the native format has.
    pub(crate) fn get_appearance(&self, row: usize) -> (Option<Srgb>, GrowthOverrides) {
        if !self.is_native_format {
            return (None, GrowthOverrides::default());
        }
        let overrides = GrowthOverrides::parse_columns(
            ["branching", "limbs", "crown_profile"].map(|name| self.get_native_text(row, name).unwrap_or_default()),
        );
        (self.get_native_text(row, "crown_colour").and_then(|text| text.parse().ok()), overrides.unwrap_or_default())
    }
}
