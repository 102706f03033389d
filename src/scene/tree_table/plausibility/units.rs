//! Rejects a column whose median is implausible in its stated or assumed unit.

use std::f64::consts::FRAC_1_PI;

use super::super::columns::{ColumnBinding, UnitOrigin};
use super::super::{Field, RowIssue, TreeStatus, TreeTable};
use crate::common::error::{Error, Result};
use crate::common::statistics::compute_median;
use crate::geo::MeasurementUnit;
use crate::scene::species::SIZE_LIMITS;

const STEM_UNITS: [MeasurementUnit; 4] =
    [MeasurementUnit::CENTIMETRE, MeasurementUnit::MILLIMETRE, MeasurementUnit::METRE, MeasurementUnit::INCH];
const HEIGHT_UNITS: [MeasurementUnit; 4] =
    [MeasurementUnit::METRE, MeasurementUnit::FOOT, MeasurementUnit::DECIMETRE, MeasurementUnit::CENTIMETRE];
/// The range of a stand's median slenderness, which is height over DBH.
const SLENDERNESS_RANGE: [f64; 2] = [14.0, 600.0];
/// A typical DBH in centimetres, height in metres and slenderness, by which alternative units are ranked.
const TYPICAL_TREE: [f64; 3] = [25.0, 18.0, 75.0];
/// The minimum value count for rejecting a stated unit.
const MIN_VALUES_AGAINST_STATED_UNIT: usize = 3;
/// A live tree below this slenderness is reported if its DBH is also several times the median.
const MIN_TREE_SLENDERNESS: f64 = 9.0;

/// A column's median, in its field's default unit.
#[derive(Clone, Copy)]
struct ColumnMedian<'a> {
    field: Field,
    binding: &'a ColumnBinding,
    value: f64,
    /// Whether alternative units are excluded.
    is_fixed: bool,
}

impl ColumnMedian<'_> {
    fn is_stated(&self) -> bool {
        matches!(self.binding.unit_origin, UnitOrigin::Stated | UnitOrigin::Confirmed)
    }

    /// The median under the current unit (`None`), then under each alternative in `units`.
    fn list_interpretations(&self, units: &[MeasurementUnit]) -> Vec<(Option<MeasurementUnit>, f64)> {
        let others = units.iter().filter(|&&unit| !self.is_fixed && Some(unit) != self.binding.unit);
        let converted = others
            .filter_map(|&unit| Some((Some(unit), self.value * unit.compute_conversion_factor(self.binding.unit?)?)));
        [(None, self.value)].into_iter().chain(converted).collect()
    }
}

/// Whether the medians `dbh_cm` and `height_m` are plausible. The ranges are wider if `is_stated`.
fn is_plausible(dbh_cm: Option<f64>, height_m: Option<f64>, is_stated: bool) -> bool {
    let (dbh_cm, height_m) = match (dbh_cm, height_m) {
        (Some(dbh_cm), Some(height_m)) => (dbh_cm, height_m),
        (Some(dbh_cm), None) => return (if is_stated { 0.7..=180.0 } else { 1.0..=150.0 }).contains(&dbh_cm),
        (None, height_m) => return height_m.is_none_or(|height_m| height_m <= if is_stated { 90.0 } else { 55.0 }),
    };
    let slenderness = 100.0 * height_m / dbh_cm;
    let is_too_thick = slenderness < SLENDERNESS_RANGE[0] && (!is_stated || dbh_cm > 60.0) || dbh_cm > 600.0;
    // The maximum slenderness decreases with height.
    let max_slenderness = match height_m {
        ..3.0 if is_stated => f64::INFINITY,
        ..10.0 => SLENDERNESS_RANGE[1],
        ..50.0 if is_stated || dbh_cm < 8.0 => 300.0,
        ..50.0 => 190.0,
        _ if is_stated => 150.0,
        _ => 110.0,
    };
    !is_too_thick && slenderness <= max_slenderness && height_m <= SIZE_LIMITS[0][1]
}

impl TreeTable {
    fn iter_live_rows(&self) -> impl Iterator<Item = usize> {
        self.iter_rows().filter(|&row| self.statuses[row] == TreeStatus::Live)
    }

    /// The median over the live rows that also have a value in `paired`, or over all live rows if there are none.
    fn compute_median<'a>(
        &self,
        field: Field,
        binding: &'a ColumnBinding,
        paired: Option<&ColumnBinding>,
    ) -> Option<ColumnMedian<'a>> {
        let collect_values = |paired: Option<&ColumnBinding>| -> Vec<_> {
            let rows = self.iter_live_rows().filter(|&row| paired.is_none_or(|paired| paired.get_value(row).is_some()));
            rows.filter_map(|row| binding.get_value(row)).filter(|&value| value > 0.0).collect()
        };
        let values =
            Some(collect_values(paired)).filter(|values| !values.is_empty()).unwrap_or_else(|| collect_values(None));
        let is_fixed = binding.unit_origin == UnitOrigin::Confirmed
            || binding.unit_origin == UnitOrigin::Stated && values.len() < MIN_VALUES_AGAINST_STATED_UNIT;
        Some(ColumnMedian { field, binding, value: compute_median(values)?, is_fixed })
    }

    pub(in super::super) fn check_units(&self) -> Result<()> {
        let height_bindings = &self.bindings[Field::Height as usize];
        for field in [Field::Dbh, Field::Girth] {
            for binding in &self.bindings[field as usize] {
                self.check_stem_and_height(Some((field, binding)), height_bindings.first())?;
            }
        }
        let stem = [Field::Dbh, Field::Girth]
            .into_iter()
            .find_map(|field| Some((field, self.bindings[field as usize].first()?)));
        for binding in height_bindings.iter().skip(usize::from(stem.is_some())) {
            self.check_stem_and_height(stem, Some(binding))?;
        }
        // Each crown field, with its ratio to the crown width if it is horizontal.
        let widths = [Field::CrownWidth, Field::CrownWidthA, Field::CrownWidthB].map(|field| (field, Some(1.0)));
        let radii = [Field::CrownRadius, Field::Radius].into_iter().chain(Field::RADII).map(|field| (field, Some(0.5)));
        let levels = [Field::CrownBase, Field::CrownDepth, Field::Hcw].map(|field| (field, None));
        for (field, width_ratio) in widths.into_iter().chain(radii).chain(levels) {
            self.bindings[field as usize]
                .iter()
                .try_for_each(|binding| self.check_crown_size(field, binding, width_ratio))?;
        }
        Ok(())
    }

    fn check_stem_and_height(
        &self,
        stem: Option<(Field, &ColumnBinding)>,
        height: Option<&ColumnBinding>,
    ) -> Result<()> {
        let medians = [
            stem.and_then(|(field, binding)| self.compute_median(field, binding, height)),
            height.and_then(|binding| self.compute_median(Field::Height, binding, stem.map(|(_, binding)| binding))),
        ];
        let to_dbh = if stem.is_some_and(|(field, _)| field == Field::Girth) { FRAC_1_PI } else { 1.0 };
        let is_stated = medians.iter().flatten().all(ColumnMedian::is_stated);
        let [stem_candidates, height_candidates] = [(medians[0], STEM_UNITS, to_dbh), (medians[1], HEIGHT_UNITS, 1.0)]
            .map(|(median, units, scale)| match median {
                None => vec![(None, None)],
                Some(median) => median
                    .list_interpretations(&units)
                    .into_iter()
                    .map(|(unit, value)| (unit, Some(scale * value)))
                    .collect(),
            });
        if is_plausible(stem_candidates[0].1, height_candidates[0].1, is_stated) {
            return Ok(());
        }
        let mut alternatives = Vec::new();
        for &(stem_unit, dbh_cm) in &stem_candidates {
            for &(height_unit, height_m) in
                height_candidates.iter().filter(|(_, height_m)| is_plausible(dbh_cm, *height_m, false))
            {
                let sizes =
                    [dbh_cm, height_m, dbh_cm.zip(height_m).map(|(dbh_cm, height_m)| 100.0 * height_m / dbh_cm)];
                let squared_log_errors = sizes
                    .iter()
                    .zip(TYPICAL_TREE)
                    .filter_map(|(size, typical)| Some((size.as_ref()? / typical).ln().powi(2)));
                let changes = [(stem_unit, medians[0]), (height_unit, medians[1])];
                let changes: Vec<_> = changes.into_iter().filter_map(|(unit, median)| median.zip(unit)).collect();
                let penalty: f64 = changes.iter().map(|(median, _)| if median.is_stated() { 1.5 } else { 0.3 }).sum();
                alternatives.push((squared_log_errors.sum::<f64>() + penalty, changes));
            }
        }
        match alternatives.into_iter().min_by(|left, right| left.0.total_cmp(&right.0)) {
            Some((_, changes)) => {
                Err(self.create_unit_error(&medians.into_iter().flatten().collect::<Vec<_>>(), &changes))
            }
            None => Ok(()),
        }
    }

    fn check_crown_size(&self, field: Field, binding: &ColumnBinding, width_ratio: Option<f64>) -> Result<()> {
        let [height, dbh] = [Field::Height, Field::Dbh]
            .map(|other| self.compute_median(other, self.bindings[other as usize].first()?, Some(binding)));
        let Some(size) = self.compute_median(field, binding, height.map(|height| height.binding)) else {
            return Ok(());
        };
        let [height_m, dbh_cm] = [height, dbh].map(|median| median.map(|median| median.value));
        let (max_m, typical_m) = match width_ratio {
            Some(ratio) => {
                let by_height = height_m.map_or(f64::MAX, |height_m| (2.0 * height_m).max(15.0));
                let by_dbh = dbh_cm.filter(|_| !size.is_stated()).map_or(f64::MAX, |dbh_cm| (0.55 * dbh_cm).max(12.0));
                (ratio * by_height.min(by_dbh).min(45.0), ratio * 5.0)
            }
            None => (height_m.map_or(70.0, |height_m| 1.05 * height_m), height_m.unwrap_or(TYPICAL_TREE[1]) / 2.0),
        };
        let compute_log_error = |value_m: f64| (value_m / typical_m).ln().abs();
        let alternatives =
            size.list_interpretations(&HEIGHT_UNITS).into_iter().filter(|(_, value_m)| *value_m <= max_m);
        match alternatives.min_by(|left, right| compute_log_error(left.1).total_cmp(&compute_log_error(right.1))) {
            Some((Some(unit), _)) if size.value > max_m => Err(self.create_unit_error(&[size], &[(size, unit)])),
            _ => Ok(()),
        }
    }

    fn create_unit_error(&self, medians: &[ColumnMedian], changes: &[(ColumnMedian, MeasurementUnit)]) -> Error {
        let get_name = |median: &ColumnMedian| &self.table.names[median.binding.column_index];
        let get_symbol = |median: &ColumnMedian| median.binding.unit.map_or("", |unit| unit.symbol);
        let format_option = |median: &ColumnMedian, symbol: &str| {
            format!("--column \"{}_{symbol}={}\"", median.field.get_name(), get_name(median))
        };
        let format_median = |median: &ColumnMedian| {
            let value = (median.value / median.binding.scale) as f32;
            format!(
                "{} in {} is {value} (the median under {})",
                median.field.get_name(),
                get_symbol(median),
                get_name(median)
            )
        };
        let example = self.iter_live_rows().find(|&row| medians[0].binding.get_value(row) == Some(medians[0].value));
        let problem = format!(
            "line {}: {}, which is implausible, so a unit is probably wrong; give {}, or confirm the units with {}",
            example.map_or(0, |row| self.table.rows[row].line_number),
            medians.iter().map(format_median).collect::<Vec<_>>().join(" while "),
            changes.iter().map(|(median, unit)| format_option(median, unit.symbol)).collect::<Vec<_>>().join(" "),
            medians.iter().map(|median| format_option(median, get_symbol(median))).collect::<Vec<_>>().join(" "),
        );
        Error::file(self.path(), problem)
    }

    /// Warns of rows whose DBH is an outlier, as from a typing error or a value in millimetres.
    pub(in super::super) fn report_outliers(&mut self) {
        let Some(median_cm) = compute_median(self.iter_live_rows().filter_map(|row| self.get_number(row, Field::Dbh)))
        else {
            return;
        };
        let is_outlier = |&row: &usize| match (self.get_number(row, Field::Dbh), self.get_number(row, Field::Height)) {
            (Some(dbh_cm @ 100.0..), Some(height_m)) => {
                dbh_cm > 4.0 * median_cm && 100.0 * height_m / dbh_cm < MIN_TREE_SLENDERNESS
            }
            (Some(dbh_cm @ 250.0..), None) => dbh_cm > 6.0 * median_cm,
            _ => false,
        };
        for row in self.iter_live_rows().filter(is_outlier).collect::<Vec<_>>() {
            let reason = "the DBH is far above the median, and may be in another unit".to_owned();
            self.notes.add_line(RowIssue::RowSuspect, self.table.rows[row].line_number, reason);
        }
    }
}
