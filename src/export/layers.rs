//! The crowns as a map layer: GeoJSON or a shapefile.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use geo::orient::Direction;
use geo::{MapCoords, Orient};
use serde_json::json;
use shapefile::dbase::{FieldName, FieldValue, Record, TableWriterBuilder};

use crate::common::error::{Error, InFile, Result};
use crate::geo::{Cell, CellType, Crs};
use crate::scene::{Column, SHAPEFILE_NAMES, Scene, get_tree_cells, get_tree_properties};

const MAX_NAME_BYTES: usize = 10;
const MAX_TEXT_BYTES: usize = 254;

/// Writes GeoJSON in longitude and latitude, as the standard requires.
pub(super) fn write_geojson(Scene { plot, trees }: &Scene, path: &Path) -> Result<()> {
    let make_missing_crs_error = || {
        Error::System(
            "GeoJSON holds only degrees, and this scene has no coordinate system; use .shp or trees.gpkg".to_owned(),
        )
    };
    let to_degrees = Crs::create_conversion(
        Some(plot.georeference.crs.as_ref().ok_or_else(make_missing_crs_error)?),
        Some(&Crs::from_epsg(4326)),
    )
    .map_err(Error::System)?;
    let (mut file, columns) = (BufWriter::new(File::create(path).in_file(path)?), Column::list_for_trees(trees));
    write!(file, r#"{{"type":"FeatureCollection","features":["#).in_file(path)?;
    for (index, tree) in trees.iter().enumerate() {
        let outline = tree
            .crown
            .outline
            .map_coords(|point| ((to_degrees(point.x_y().into()) * 1e8).round() / 1e8).to_array().into());
        let geometry = geojson::Geometry::from(&outline.orient(Direction::Default));
        let feature = json!({ "type": "Feature", "id": tree.id.0, "geometry": geometry, "properties": get_tree_properties(tree, &columns) });
        write!(file, "{}\n{feature}", if index == 0 { "" } else { "," }).in_file(path)?;
    }
    writeln!(file, "\n]}}").and_then(|()| file.flush()).in_file(path)
}

/// Writes a shapefile in the scene's CRS, with `.shx`, `.dbf`, `.cpg` and `.prj` sidecar files.
pub(super) fn write_shapefile(Scene { plot, trees }: &Scene, path: &Path) -> Result<()> {
    let (columns, mut used_names) = (Column::list_for_trees(trees), BTreeSet::new());
    let make_short_name = |column: &Column| {
        let name =
            SHAPEFILE_NAMES.iter().find(|(long, _)| *long == &*column.name).map_or(&*column.name, |(_, short)| short);
        let suffixes = std::iter::once(String::new()).chain((2..).map(|count: u32| count.to_string()));
        let mut names =
            suffixes.map(|suffix| format!("{}{suffix}", truncate_utf8(name, MAX_NAME_BYTES - suffix.len())));
        names.find(|name| used_names.insert(name.to_lowercase())).unwrap_or_default()
    };
    let (names, mut table): (Vec<_>, _) = (columns.iter().map(make_short_name).collect(), TableWriterBuilder::new());
    for (column, name) in columns.iter().zip(&names) {
        let name = FieldName::try_from(name.as_str()).in_file(path)?;
        let compute_max_length =
            || trees.iter().map(|tree| column.get_cell(tree.as_parts()).to_string().len()).fold(1, usize::max);
        table = match column.kind {
            CellType::Integer => table.add_numeric_field(name, 18, 0),
            CellType::Number => table.add_numeric_field(name, 24, 9),
            CellType::Text => table.add_character_field(name, compute_max_length().min(MAX_TEXT_BYTES) as u8),
        };
    }
    // `shapefile::Writer` flushes its buffers on drop, and would ignore any I/O error there.
    let mut shapes = shapefile::ShapeWriter::from_path(path).in_file(path)?;
    let mut table_file = BufWriter::new(File::create(path.with_extension("dbf")).in_file(path)?);
    let mut records = table.build_with_dest(&mut table_file);
    let mut record = Record::default();
    names.iter().for_each(|name| _ = record.insert(name.clone(), FieldValue::Numeric(None)));
    for tree in trees {
        for ((column, name), cell) in columns.iter().zip(&names).zip(get_tree_cells(tree, &columns)) {
            let value = match (column.kind, cell) {
                (CellType::Text, Cell::Text(text)) => {
                    FieldValue::Character(Some(truncate_utf8(&text, MAX_TEXT_BYTES).to_owned()))
                }
                (CellType::Text, _) => FieldValue::Character(None),
                (_, cell) => FieldValue::Numeric(cell.number()),
            };
            *record.get_mut(name).expect("the record has every column") = value;
        }
        shapes.write_shape(&shapefile::Polygon::from(tree.crown.outline.clone())).in_file(path)?;
        records.write_record(&record).in_file(path)?;
    }
    shapes.finalize().in_file(path)?;
    records.finalize().in_file(path)?;
    drop(records);
    table_file.flush().in_file(path)?;
    fs::write(path.with_extension("cpg"), "UTF-8").in_file(path)?;
    // Written even if empty, to overwrite any stale `.prj` file.
    fs::write(path.with_extension("prj"), plot.georeference.crs.as_ref().and_then(Crs::to_wkt).unwrap_or_default())
        .in_file(path)
}

fn truncate_utf8(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
