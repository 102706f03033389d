//! Writes profiles. A table can have millions of rows, so per-tree cells are formatted once.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rayon::prelude::*;

use super::super::competition::{CompetitionGraph, CpciAllocation};
use super::super::profile::{CrownRadii, LAYER_COUNT, LEVEL_COUNT, SIDES};
use super::super::profile_input::ProfileInput;
use super::ProfileQuery;
use crate::common::error::{InFile, Result};
use crate::geo::Cell;

const TREES_PER_BATCH: usize = 2048;
const SIZE_COLUMNS: [(&str, fn(&ProfileInput) -> Option<f64>); 11] = [
    ("crown_width_m", |tree| Some(tree.crown_width_m.into())),
    ("height_m", |tree| tree.height_m.map(f64::from)),
    ("crown_base_m", |tree| tree.crown_base_m.map(f64::from)),
    ("hcw_m", |tree| tree.widest_height_m.map(f64::from)),
    ("dbh_cm", |tree| tree.dbh_cm.map(f64::from)),
    ("age_years", |tree| tree.age_years.map(f64::from)),
    ("basal_area_m2_per_ha", |tree| tree.basal_area_m2_per_ha.map(f64::from)),
    ("sdi", |tree| tree.density_index.map(f64::from)),
    ("x", |tree| tree.stem_base.map(|stem_base| stem_base.x)),
    ("y", |tree| tree.stem_base.map(|stem_base| stem_base.y)),
    ("elevation_m", |tree| tree.stem_base.map(|stem_base| stem_base.z)),
];

/// Writes one row per entry of `queries`, or one per side and level for a tree with no queries.
///
/// Predicted radii are flagged in the column `profile_source`, so that training excludes them.
pub(crate) fn write_profiles(
    path: &Path,
    graph: &CompetitionGraph,
    radii: &[CrownRadii],
    queries: &[Vec<ProfileQuery>],
    allocation: CpciAllocation,
    is_predicted: bool,
) -> Result<()> {
    let is_known = |(_, get_size): &(_, fn(&ProfileInput) -> Option<f64>)| {
        graph.inputs.iter().any(|tree| get_size(tree).is_some())
    };
    let sizes: Vec<_> = SIZE_COLUMNS.into_iter().filter(is_known).collect();
    let [source_name, source] = if is_predicted { [",profile_source", ",predicted"] } else { [""; 2] };
    let default_queries: Vec<_> = (0..4 * LEVEL_COUNT)
        .map(|row| (row / LEVEL_COUNT, (row % LEVEL_COUNT) as f64 / LAYER_COUNT as f64))
        .map(|(side, relative_height)| ProfileQuery::new((SIDES[side], Some(side)), relative_height))
        .collect();
    let format_rows = |tree: usize| {
        let (input, neighbours, cpci) =
            (&graph.inputs[tree], &graph.neighbours[tree], graph.compute_cpci(tree, radii, allocation));
        let volume_m3 = input.compute_crown_length_m().map(|length_m| radii[tree].compute_volume_m3(length_m).into());
        let numbers = sizes.iter().map(|(_, get_size)| get_size(input)).chain([volume_m3]);
        let tree_cells =
            numbers.map(|number| number.map_or(Cell::Empty, |number| Cell::rounded(number, 3)).to_string());
        let trailing_cells = [
            neighbours.tree_indices.len().to_string(),
            u8::from(neighbours.is_edge).to_string(),
            quote_csv_field(&input.plot),
        ];
        let (name, tree_cells) =
            (quote_csv_field(&input.name), tree_cells.chain(trailing_cells).collect::<Vec<_>>().join(","));
        // CPCI uses the same interpolation as radii, which is exact at the levels.
        let curves = [radii[tree], CrownRadii(cpci.sides), CrownRadii([cpci.layers; 4])];
        let mut lines = Vec::with_capacity(4 * LEVEL_COUNT * (tree_cells.len() + name.len() + 40));
        for ProfileQuery { side, relative_height, csv_prefix: cells } in
            queries.get(tree).filter(|requested| !requested.is_empty()).unwrap_or(&default_queries)
        {
            [&name, ",", cells, ","].iter().for_each(|text| lines.extend_from_slice(text.as_bytes()));
            for curve in &curves {
                let interpolate_side = |side: usize| curve.interpolate_radius(side, *relative_height);
                let thousandths = (1e3
                    * side.map_or_else(|| (0..4).map(interpolate_side).sum::<f32>() / 4.0, interpolate_side)
                    + 0.5) as u64;
                let _ = write!(lines, "{}.{:03},", thousandths / 1000, thousandths % 1000);
            }
            let _ = writeln!(lines, "{tree_cells}{source}");
        }
        lines
    };
    let names = sizes.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(",");
    let mut file = File::create(path).in_file(path)?;
    writeln!(
        file,
        "tree,direction,relative_crown_height,radius_m,cpci,cpci_layer,{names},crown_volume_m3,neighbours,edge,plot{source_name}"
    )
    .in_file(path)?;
    for trees in (0..radii.len()).collect::<Vec<_>>().chunks(TREES_PER_BATCH) {
        file.write_all(&trees.par_iter().map(|&tree| format_rows(tree)).collect::<Vec<_>>().concat()).in_file(path)?;
    }
    Ok(())
}

fn quote_csv_field(text: &str) -> String {
    let field = Cell::from_text(text).to_csv_field();
    if field.contains([',', '"', '\n', '\r']) { format!("\"{}\"", field.replace('"', "\"\"")) } else { field }
}
