//! The units implied by known inventory formats, and the column names of the native format.

use super::Field;
use super::heading::Heading;
use crate::geo::{MeasurementUnit, Table};

/// `(full name, abbreviation)` for the columns that exceed a shapefile's 10-character limit.
pub(crate) const SHAPEFILE_NAMES: [(&str, &str); 14] = [
    ("crown_area_m2", "area_m2"),
    ("crown_width_m", "width_m"),
    ("crown_base_m", "base_m"),
    ("height_low_m", "h_low_m"),
    ("height_high_m", "h_high_m"),
    ("dbh_low_cm", "dbh_low"),
    ("dbh_high_cm", "dbh_high"),
    ("height_source", "h_source"),
    ("species_source", "sp_source"),
    ("crown_source", "cr_source"),
    ("crown_colour", "colour"),
    ("crown_base_source", "cb_source"),
    ("dead_species", "dead_speci"),
    ("profile_source", "profile_so"),
];

/// The standard columns of a scene's `trees.csv`. They take precedence over attributes, which may be stale.
pub(super) const NATIVE_COLUMNS: [(Field, &str); 9] = [
    (Field::Id, "id"),
    (Field::X, "x"),
    (Field::Y, "y"),
    (Field::Species, "species"),
    (Field::Height, "height_m"),
    (Field::Dbh, "dbh_cm"),
    (Field::CrownWidth, "crown_width_m"),
    (Field::CrownBase, "crown_base_m"),
    (Field::Score, "score"),
];

/// A format's name, its signature headings (any one identifies it), and the units of its columns.
type FormatConvention = (&'static str, &'static [&'static str], &'static [(&'static str, MeasurementUnit)]);

const CONVENTIONS: [FormatConvention; 3] = [
    (
        "FIA",
        &["statuscd", "spcd", "pltcn"],
        &[
            ("dia", MeasurementUnit::INCH),
            ("ht", MeasurementUnit::FOOT),
            ("actualht", MeasurementUnit::FOOT),
            ("elev", MeasurementUnit::FOOT),
        ],
    ),
    ("New York's tree census", &["spclatin", "stumpdiam"], &[("treedbh", MeasurementUnit::INCH)]),
    ("OpenStreetMap", &["natural", "leaftype", "osmid", "diametercrown"], &[("circumference", MeasurementUnit::METRE)]),
];
/// ForestGEO measures stems from 10 mm, so a smaller value implies that the column is in centimetres.
const MIN_FORESTGEO_DBH_MM: f64 = 10.0;

/// The unit that the detected format of `table` implies for `column`, and that format's name.
pub(super) fn find_implied_unit(
    table: &Table,
    headings: &[Heading],
    column: usize,
) -> Option<(MeasurementUnit, &'static str)> {
    let has_any = |keys: &[&str]| headings.iter().any(|heading| keys.contains(&heading.key.as_str()));
    let key = &headings[column].key;
    if key == "dbh" && has_any(&["gx"]) && has_any(&["quadrat", "pom", "hom", "dfstatus", "stemid"]) {
        let mut values = table.iter_texts(column).filter_map(|text| text.parse::<f64>().ok());
        return values
            .all(|dbh| dbh <= 0.0 || dbh >= MIN_FORESTGEO_DBH_MM)
            .then_some((MeasurementUnit::MILLIMETRE, "ForestGEO"));
    }
    let mut formats = CONVENTIONS.iter().filter(|(_, signature, _)| has_any(signature));
    formats.find_map(|(name, _, units)| Some((units.iter().find(|(known, _)| known == key)?.1, *name)))
}

/// Expands a shapefile's abbreviated column names. Returns whether `table` is in the native format.
pub(super) fn restore_native_names(table: &mut Table) -> bool {
    let has_all = |table: &Table, names: [&str; 3]| {
        names.iter().all(|name| table.names.iter().any(|candidate| candidate.eq_ignore_ascii_case(name)))
    };
    if has_all(table, ["h_source", "dbh_source", "cr_source"]) {
        for name in table.names.iter_mut().chain(&mut table.headings) {
            if let Some((full, _)) = SHAPEFILE_NAMES.iter().find(|(_, short)| short.eq_ignore_ascii_case(name)) {
                *name = (*full).to_owned();
            }
        }
    }
    has_all(table, ["height_source", "dbh_source", "crown_source"])
        && has_all(table, ["height_m", "dbh_cm", "crown_width_m"])
}
