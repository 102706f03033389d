//! Groups a table's rows by tree.

use std::array::from_fn;
use std::collections::HashMap;
use std::path::Path;

use bevy::math::{DVec2, DVec3};

use super::super::profile::{CrownRadii, SIDES};
use super::super::profile_input::{MeasuredProfile, ProfileInput};
use super::ProfileQuery;
use crate::common::error::{Error, Result, check_range};
use crate::scene::{Field, TableOptions, TableSchema, TreeTable, Vitality, are_degrees};

/// A depth may exceed the crown length by this fraction, because both are rounded.
const DEPTH_TOLERANCE: f64 = 0.02;
/// The fields that are constant across a tree's rows.
const TREE_FIELDS: [Field; 17] = {
    use Field::*;
    [
        X,
        Y,
        Elevation,
        CrownWidth,
        Height,
        CrownBase,
        CrownDepth,
        Dbh,
        Hcw,
        Age,
        BaM2PerHa,
        BasalArea,
        Sdi,
        RadiusNorth,
        RadiusEast,
        RadiusSouth,
        RadiusWest,
    ]
};
const OTHER_FIELDS: [Field; 10] = {
    use Field::*;
    [Id, Plot, Species, Status, Direction, RelativeCrownHeight, Depth, Girth, CrownWidthA, CrownWidthB]
};

type TreeValues = [Option<f64>; TREE_FIELDS.len()];

/// A table's trees, with notes on assumptions and on ignored columns and rows.
pub(crate) struct ProfileTable<T> {
    /// The trees, in order of first appearance.
    pub trees: Vec<T>,
    /// The notes, one sentence each.
    pub notes: Vec<String>,
}

/// Whether the table has one row per level instead of one per tree.
fn has_levels(table: &TreeTable) -> bool {
    table.has_fields(&[Field::RelativeCrownHeight]) || table.has_fields(&[Field::Depth])
}

fn open_table(path: &Path, options: &TableOptions, has_radii: bool) -> Result<TreeTable> {
    let fields = [&TREE_FIELDS[..], &OTHER_FIELDS, if has_radii { &[Field::Radius] } else { &[] }].concat();
    let (required, expected): (&[&[Field]], _) = match has_radii {
        true => (
            &[&[Field::Radius, Field::RelativeCrownHeight], &[Field::Radius, Field::Depth]],
            "radius_m and relative_crown_height",
        ),
        false => (&[&[Field::CrownWidth], &Field::CROSS_WIDTHS, &Field::RADII], "crown_width_m, or four crown radii"),
    };
    let strict = &[Field::Radius, Field::RelativeCrownHeight, Field::Depth];
    let table =
        TreeTable::from_file(path, options, &TableSchema { required, expected, fields: &fields, strict, plot: None })?;
    table.check_not_empty()?;
    if has_levels(&table) && !table.has_fields(&[table.get_name_field()]) {
        return Err(Error::file(path, "has no column tree; add one, or name it with --column id=NAME"));
    }
    Ok(table)
}

/// A row's plot and tree names. With one row per tree, the tree name defaults to the line number.
fn get_names(table: &TreeTable, row: usize) -> Result<(&str, String)> {
    let tree = table.get_text(row, table.get_name_field()).map(str::to_owned);
    let tree = tree.or_else(|| (!has_levels(table)).then(|| format!("line {}", table.table.rows[row].line_number)));
    let tree = tree.ok_or_else(|| table.make_error(row, "names no tree; repeat the name on each of its rows"))?;
    Ok((table.get_text(row, Field::Plot).unwrap_or_default(), tree))
}

/// Merges a row's per-tree values into `values`. With `excludes_modelled`, modelled sizes count as missing.
fn merge_values(table: &TreeTable, row: usize, excludes_modelled: bool, values: &mut TreeValues) -> Result<()> {
    for (field, stored) in TREE_FIELDS.into_iter().zip(values) {
        let size = match field {
            Field::Dbh => table.get_dbh(row),
            Field::CrownWidth => {
                table.get_crown_width(row).filter(|_| table.has_fields(&[field]) || !table.has_fields(&Field::RADII))
            }
            _ => table.get_estimate(row, field),
        };
        let Some(value) = size.filter(|size| !(excludes_modelled && size.source.is_modelled())).map(|size| size.value)
        else {
            continue;
        };
        let previous = *stored.get_or_insert(value);
        if value != previous {
            let name = table.get_column(field).map_or(field.get_name(), |column| table.table.names[column].clone());
            let remedy = "give each tree its own name, or choose one census with --census";
            return Err(
                table.make_error(row, format!("{name} is {value}, but was {previous} for the same tree; {remedy}"))
            );
        }
    }
    Ok(())
}

/// Each tree in order of appearance, with its row indices. A missing width is 0.
fn group_trees(table: &TreeTable, excludes_modelled: bool) -> Result<Vec<(ProfileInput, Vec<usize>)>> {
    let (mut index_by_name, mut trees) = (HashMap::new(), Vec::<(TreeValues, Vec<_>)>::new());
    for row in table.iter_rows() {
        let index = *index_by_name.entry(get_names(table, row)?).or_insert(trees.len());
        trees.resize_with(trees.len().max(index + 1), Default::default);
        merge_values(table, row, excludes_modelled, &mut trees[index].0)?;
        trees[index].1.push(row);
    }
    let positions: Vec<_> = trees.iter().filter_map(|(values, _)| values[0].zip(values[1]).map(DVec2::from)).collect();
    if are_degrees(&positions) {
        let message =
            "has x and y in degrees, but competition needs metres; project them, or import the table as a scene";
        return Err(Error::file(table.path(), message));
    }
    let build_input = |(values, rows): (TreeValues, Vec<usize>)| {
        let ([x, y, elevation, sizes @ ..], (plot, name)) = (values, get_names(table, rows[0])?);
        let [
            width_m,
            height_m,
            base_m,
            length_m,
            dbh_cm,
            widest_height_m,
            age_years,
            basal_area_per_ha,
            basal_area,
            density_index,
            max_radii_m @ ..,
        ] = sizes.map(|size| size.map(|size| size as f32));
        let width_from_radii_m = max_radii_m.into_iter().sum::<Option<f32>>().map(|sum_m| sum_m / 2.0);
        let input = ProfileInput {
            name,
            plot: plot.to_owned(),
            stem_base: x.zip(y).map(|(x, y)| DVec3::new(x, y, elevation.unwrap_or(f64::NAN))),
            crown_width_m: width_m.or(width_from_radii_m).unwrap_or_default(),
            height_m,
            crown_base_m: base_m.or(height_m.zip(length_m).map(|(height_m, length_m)| (height_m - length_m).max(0.0))),
            widest_height_m,
            dbh_cm,
            age_years,
            basal_area_m2_per_ha: basal_area_per_ha.or(basal_area),
            density_index,
            max_radii_m,
        };
        match input.compute_crown_length_m().is_some_and(|length_m| length_m <= 0.0) {
            true => {
                Err(table
                    .make_error(rows[0], format!("the crown base of tree {} must be under its height", input.name)))
            }
            false => Ok((input, rows)),
        }
    };
    let mut trees = trees.into_iter().map(build_input).collect::<Result<Vec<_>>>()?;
    fill_elevations(&mut trees);
    Ok(trees)
}

/// Fills missing elevations with the plot's mean, because 0 would put the tree far below its neighbours.
fn fill_elevations(trees: &mut [(ProfileInput, Vec<usize>)]) {
    let mut sums = HashMap::<String, (f64, f64)>::new();
    for (input, stem_base) in trees
        .iter()
        .filter_map(|(input, _)| Some((input, input.stem_base.filter(|stem_base| stem_base.z.is_finite())?)))
    {
        let (sum_m, count) = sums.entry(input.plot.clone()).or_default();
        (*sum_m, *count) = (*sum_m + stem_base.z, *count + 1.0);
    }
    for (ProfileInput { stem_base, plot, .. }, _) in trees {
        if let Some(stem_base) = stem_base.as_mut().filter(|stem_base| stem_base.z.is_nan()) {
            stem_base.z = sums.get(plot).map_or(0.0, |(sum_m, count)| sum_m / count);
        }
    }
}

/// A row's relative crown height, read directly or computed from its depth below the top.
fn get_relative_height(table: &TreeTable, row: usize, input: &ProfileInput) -> Result<Option<f64>> {
    let relative_height = table.get_number(row, Field::RelativeCrownHeight);
    let (None, Some(depth_m)) = (relative_height, table.get_number(row, Field::Depth)) else {
        return Ok(relative_height);
    };
    let length_m = input
        .compute_crown_length_m()
        .ok_or_else(|| table.make_error(row, "a depth needs the tree's height_m and crown_base_m"))?;
    let fraction = depth_m / f64::from(length_m);
    check_range("the depth over the crown's length", fraction, 0.0, 1.0 + DEPTH_TOLERANCE)
        .map_err(|error| table.make_error(row, error))?;
    Ok(Some(fraction.min(1.0)))
}

/// A row's direction text and side index; the index is `None` for "all".
fn get_direction(table: &TreeTable, row: usize) -> Result<(&str, Option<usize>)> {
    let text = table.get_text(row, Field::Direction).unwrap_or("all");
    let word = crate::geo::tokenize_name(text).concat();
    let matches_side = |&side: &usize| {
        [SIDES[side], &SIDES[side][..1]].contains(&&*word)
            || text.trim_end_matches('°').parse().is_ok_and(|degrees: f32| degrees % 360.0 == 90.0 * side as f32)
    };
    match (0..4).find(matches_side) {
        None if word != "all" => {
            Err(table.make_error(row, format!("the direction “{text}” must be north, east, south, west or all")))
        }
        side => Ok((text, side)),
    }
}

/// Reads the live trees' profiles, resampled to 11 levels. A side with no radii uses the other sides' pooled radii.
pub(crate) fn read_measured_profiles(path: &Path, options: &TableOptions) -> Result<ProfileTable<MeasuredProfile>> {
    let mut table = open_table(path, options, true)?;
    for row in table.iter_rows().collect::<Vec<_>>() {
        if table.get_vitality(row) == Vitality::Dead {
            table.exclude_row(row, "the tree is dead");
        } else if table.get_provenance(row, Field::Radius).is_modelled() {
            table.exclude_row(row, "the radius is predicted, not measured");
        }
    }
    table.check_not_empty()?;
    let build_profile = |(mut input, rows): (ProfileInput, Vec<usize>)| {
        let mut sides: [Vec<_>; SIDES.len() + 1] = Default::default();
        for (row, radius_m) in rows.iter().filter_map(|&row| Some((row, table.get_number(row, Field::Radius)?))) {
            let level = get_relative_height(&table, row, &input)?;
            let level = level.ok_or_else(|| table.make_error(row, "has a radius but no relative_crown_height"))?;
            sides[get_direction(&table, row)?.1.unwrap_or(SIDES.len())].push([level, radius_m]);
        }
        if sides.iter().flatten().all(|&[level, radius_m]| level == 0.0 || radius_m < 0.01) {
            return Err(
                table.make_error(rows[0], format!("tree {} has no radius below its top; remove its rows", input.name))
            );
        }
        let radii = CrownRadii::from_samples(from_fn(|side| {
            if sides[side].is_empty() { sides.concat() } else { sides[side].clone() }
        }));
        input.crown_width_m =
            if input.crown_width_m > 0.0 { input.crown_width_m } else { radii.compute_width_m().max(0.01) };
        Ok((input, radii))
    };
    let trees = group_trees(&table, true)?.into_iter().map(build_profile).collect::<Result<_>>()?;
    Ok(ProfileTable { trees, notes: table.notes.to_sentences() })
}

/// Reads the trees and their queries. The radius column is ignored.
pub(crate) fn read_profile_queries(
    path: &Path,
    options: &TableOptions,
) -> Result<ProfileTable<(ProfileInput, Vec<ProfileQuery>)>> {
    let table = open_table(path, options, false)?;
    let build_queries = |(input, rows): (ProfileInput, Vec<usize>)| {
        if input.crown_width_m == 0.0 {
            let remedy = "give one, or import the table as a scene, which fills in sizes";
            return Err(table.make_error(rows[0], format!("tree {} has no crown width; {remedy}", input.name)));
        }
        let mut queries = Vec::new();
        for row in rows {
            if let Some(relative_height) = get_relative_height(&table, row, &input)? {
                queries.push(ProfileQuery::new(get_direction(&table, row)?, relative_height));
            }
        }
        Ok((input, queries))
    };
    let trees = group_trees(&table, false)?.into_iter().map(build_queries).collect::<Result<_>>()?;
    Ok(ProfileTable { trees, notes: table.notes.to_sentences() })
}
