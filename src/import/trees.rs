//! Builds a tree from each row, and imputes the missing sizes.

use std::collections::BTreeSet;

use geo::Orient;
use geo::orient::Direction;

use super::attributes::collect_attributes;
use super::ids::assign_ids;
use super::placement::Placement;
use super::stand_curve::impute_heights;
use crate::common::error::Result;
use crate::common::statistics::compute_mean;
use crate::scene::species::{NameMatch, SIZE_LIMITS};
use crate::scene::{
    Crown, Estimate, Field, PartialTree, Plot, Provenance, ReaderNotes, RowIssue, Taxon, Tree, TreeId, TreeLocation,
    TreeTable, Vitality,
};

/// The minimum crown radius, which replaces a measured radius of 0.
const MIN_RADIUS_M: f64 = SIZE_LIMITS[2][0] / 2.0;
/// In the native format, radius attributes define the outline only if they match the width within this tolerance.
const RADII_TOLERANCE_M: f64 = 0.11;
const MAX_LISTED_SPECIES: usize = 20;

pub(super) struct ImportedStem {
    pub tree: Tree,
    pub elevation_m: Option<f64>,
}

/// Builds a stem for each row of `placement`. `species` is the default for rows without one.
pub(super) fn make_stems(
    table: &mut TreeTable,
    placement: &Placement,
    species: Option<&str>,
    plot: &Plot,
) -> Result<Vec<ImportedStem>> {
    let ids = assign_ids(table);
    let consumed_fields =
        [placement.consumed_fields, if ids.is_column_redundant { &[Field::Id] } else { &[] }].concat();
    let mut attributes = collect_attributes(table, &consumed_fields);
    let rows: Vec<_> =
        placement.rows.iter().enumerate().filter_map(|(row, location)| Some((row, location.as_ref()?))).collect();
    let mut partial_trees: Vec<_> = rows
        .iter()
        .map(|&(row, location)| (make_partial_tree(table, row, location, species, plot), table.get_vitality(row)))
        .collect();
    impute_heights(&mut partial_trees, &plot.library);

    let mut stems = Vec::with_capacity(rows.len());
    for ((row, _), (partial_tree, vitality)) in rows.into_iter().zip(partial_trees) {
        let mut tree = match partial_tree.into_tree(TreeId(ids.by_row[row]), plot) {
            Ok(tree) => tree.with_pixel_columns(plot),
            Err(error) => {
                table.exclude_row(row, error.to_string());
                continue;
            }
        };
        tree.attributes =
            attributes.iter_mut().map(|(name, cells)| (name.clone(), std::mem::take(&mut cells[row]))).collect();
        tree.detection.score = table.get_number(row, Field::Score);
        if vitality == Vitality::Dead && tree.taxon.get_vitality(&plot.library) == Vitality::Live {
            tree = tree.into_dead(Provenance::IMPORTED);
        }
        (tree.crown.colour, tree.growth_overrides) = table.get_appearance(row);
        stems.push(ImportedStem { tree, elevation_m: table.get_number(row, Field::Elevation) });
    }
    table.check_not_empty()?;
    describe_modelled_values(&stems, plot, &mut table.notes);
    Ok(stems)
}

fn make_partial_tree(
    table: &mut TreeTable,
    row: usize,
    location: &TreeLocation,
    species: Option<&str>,
    plot: &Plot,
) -> PartialTree {
    // A detector's generic class is not a species, and `--species` replaces an assumed one.
    let source = table.get_provenance(row, Field::Species);
    let name = table.get_text(row, Field::Species).filter(|name| {
        !["tree", "alive"].iter().any(|class| class.eq_ignore_ascii_case(name)) && source != Provenance::ASSUMED
    });
    let taxon = match (name, species) {
        (Some(name), _) => Taxon { name: name.to_owned(), source },
        (None, Some(name)) => Taxon { name: name.to_owned(), source: Provenance::USER },
        (None, None) => Taxon { name: "broadleaf".to_owned(), source: Provenance::ASSUMED },
    };
    let (line, mut crown_base_m) = (table.table.rows[row].line_number, table.get_crown_base(row));
    let mut sizes = [table.get_estimate(row, Field::Height), table.get_dbh(row), table.get_crown_width(row)];
    for (size, [min, _]) in sizes.iter_mut().zip(SIZE_LIMITS) {
        if size.as_ref().is_some_and(|size| size.value < min) {
            *size = Some(Estimate::new(min * (1.0 + 1e-6), Provenance::ASSUMED));
            table.notes.add_line(
                RowIssue::ValueIgnored,
                line,
                "under a scene's minimum size, which replaces it".to_owned(),
            );
        }
    }
    let [height_m, dbh_cm, width_m] = sizes;
    if crown_base_m.take_if(|base_m| height_m.as_ref().is_some_and(|height_m| base_m.value >= height_m.value)).is_some()
    {
        table.notes.add_line(RowIssue::ValueIgnored, line, "the crown base is not under the height".to_owned());
    }
    let crown = make_crown(table, row, location, width_m, plot);
    PartialTree { position: location.stem, taxon, height_m, dbh_cm, crown_base_m, crown }
}

/// Builds the crown from the outline, or else the radii, or else the width.
fn make_crown(
    table: &TreeTable,
    row: usize,
    location: &TreeLocation,
    width_m: Option<Estimate>,
    plot: &Plot,
) -> Option<Crown> {
    let source = table.get_provenance(row, Field::CrownWidth);
    if let Some(outline) = &location.outline {
        return Some(Crown::from_outline(outline.orient(Direction::Default), &plot.georeference.frame, source));
    }
    let radii_m = Field::RADII.map(|field| table.get_number(row, field));
    let is_current = |mean_m: f64| {
        !table.is_native_format()
            || width_m.as_ref().is_none_or(|width_m| (width_m.value - 2.0 * mean_m).abs() < RADII_TOLERANCE_M)
    };
    if let Some(mean_m) =
        compute_mean(radii_m.into_iter().flatten()).filter(|&mean_m| mean_m > MIN_RADIUS_M && is_current(mean_m))
    {
        let radii_m = radii_m.map(|radius_m| radius_m.unwrap_or(mean_m).max(MIN_RADIUS_M));
        return Some(Crown::from_radii(location.stem, radii_m, &plot.georeference.frame, source));
    }
    let get_width_from_radius =
        || table.get_estimate(row, Field::CrownRadius).map(|radius_m| radius_m.with_scale(2.0, SIZE_LIMITS[2]));
    // The margin keeps a width that is at a limit inside it after rounding in map coordinates.
    let [min_m, max_m] = [SIZE_LIMITS[2][0] + 1e-6, SIZE_LIMITS[2][1] - 1e-6];
    let Estimate { value, source, .. } = width_m.or_else(get_width_from_radius)?;
    Some(Crown::from_radii(location.stem, [value.clamp(min_m, max_m) / 2.0; 4], &plot.georeference.frame, source))
}

fn describe_modelled_values(stems: &[ImportedStem], plot: &Plot, notes: &mut ReaderNotes) {
    let count_modelled =
        |get_source: fn(&Tree) -> &Provenance| stems.iter().filter(|stem| get_source(&stem.tree).is_modelled()).count();
    let counts = [
        (count_modelled(|tree| &tree.sizes.height_m.source), "heights"),
        (count_modelled(|tree| &tree.sizes.dbh_cm.source), "DBHs"),
        (count_modelled(|tree| &tree.crown.source), "crown widths"),
    ];
    let modelled: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count} {name}")).collect();
    if !modelled.is_empty() {
        notes.add_sentence(format!("Modelled, and marked so in the source columns: {}.", modelled.join(", ")));
    }
    let unnamed_count = stems.iter().filter(|stem| stem.tree.taxon.source == Provenance::ASSUMED).count();
    if unnamed_count > 0 {
        notes.add_sentence(format!(
            "{unnamed_count} trees have no species, and are grown as broadleaves. --species names one."
        ));
    }
    let names: BTreeSet<_> = stems.iter().map(|stem| stem.tree.taxon.name.as_str()).collect();
    let is_unknown = |name: &&str| plot.library.resolve_name(name).1 == NameMatch::Unknown;
    let unknown: Vec<_> = names.into_iter().filter(is_unknown).take(MAX_LISTED_SPECIES).collect();
    if !unknown.is_empty() {
        notes.add_sentence(format!(
            "These names are not in the library, and are grown as broadleaves: {}.",
            unknown.join(", ")
        ));
    }
}
