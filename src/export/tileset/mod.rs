//! Exports a scene as 3D Tiles 1.1.

mod content;
mod files;
mod georeference;
mod ground;
mod lighting;
mod metadata;
mod quadtree;
mod shared_meshes;

use std::path::Path;

use bevy::math::{Vec2, Vec3};
use content::TileWriter;
use files::{TILE_DIRECTORY, TilesetOutput};
use georeference::TilesetGeoreference;
use metadata::MetadataSchema;
use quadtree::Tile;
use rayon::prelude::*;
use serde_json::{Value, json};
use shared_meshes::SharedMeshes;

use super::ExportOptions;
use crate::common::Outcome;
use crate::common::error::{Error, Result};
use crate::growth::Detail;
use crate::mesh::compute_bounds;
use crate::scene::Scene;

/// The tile count limit, because viewers parse the whole tile list before the first frame.
const MAX_TILE_COUNT: usize = 50_000;
/// Padding that keeps a child's bounding box inside its parent's despite rounding.
const MARGIN_M: f32 = 0.01;

/// Parses any level of detail except `impostor`; coarse tiles use a canopy surface instead.
#[cfg(feature = "cli")]
pub(super) fn build_detail_parser() -> impl clap::builder::TypedValueParser<Value = Detail> {
    use clap::ValueEnum;
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    let levels = Detail::ALL.into_iter().filter(|detail| *detail != Detail::Impostor);
    PossibleValuesParser::new(levels.filter_map(|detail| detail.to_possible_value()))
        .try_map(|name| Detail::from_str(&name, false))
}

pub(super) fn write_tileset(options: &ExportOptions, scene: &Scene, path: &Path, overwrite: bool) -> Result<Outcome> {
    let georeference = TilesetGeoreference::from_scene(scene, options.at, options.elevation)?;
    let root = Tile::build_quadtree(scene, options.detail.unwrap_or(Detail::Medium).min(Detail::Far));
    let (tiles, tree_count) = (root.list_subtree(), scene.trees.len());
    if tiles.len() > MAX_TILE_COUNT {
        let tile_count = tiles.len();
        let message = format!(
            "would list {tile_count} tiles, but the limit is {MAX_TILE_COUNT}; give a coarser --detail, or split the scene"
        );
        return Err(Error::file(path, message));
    }
    let files = TilesetOutput::claim_output(path, overwrite)?;
    let (shared_meshes, schema) =
        (SharedMeshes::write_shared_meshes(scene, &tiles, &files)?, MetadataSchema::from_trees(&scene.trees));
    let tile_writer = TileWriter { scene, georeference: &georeference, shared_meshes, schema };
    let (mut entry, [min, max]) = write_subtree(&root, "tile-0", &|tile, name| {
        options.advance_progress(tiles.len())?;
        tile_writer.write_tile(tile, &files.get_tile_path(name))
    })?;
    (entry["transform"], entry["refine"]) = (json!(georeference.earth_from_tiles.to_cols_array()), "REPLACE".into());
    let elevation_m = georeference.datum_m + f64::from(scene.plot.terrain.height_at(Vec2::ZERO));
    let [longitude, latitude] = georeference.origin_degrees.to_array();
    let centre = json!({ "longitude_deg": longitude, "latitude_deg": latitude, "elevation_m": elevation_m });
    // The tileset's `geometricError` must exceed the viewer's refinement threshold, or no tile is rendered.
    let error_m = 16.0 * min.distance(max).max(root.geometric_error_m);
    let mut tileset = json!({ "asset": { "version": "1.1" }, "geometricError": error_m, "extras": centre });
    tileset["root"] = entry;
    files.publish_tileset(&tileset.to_string())?;

    let mut summary = format!(
        "Wrote {}: {tree_count} trees, around longitude {longitude:.6} and latitude {latitude:.6}.",
        path.display()
    );
    if scene.plot.georeference.crs.is_none() && options.at.is_none() {
        summary += " The scene has no coordinate system; --at LON,LAT places it.";
    }
    if options.elevation.is_none() {
        summary += " Its lowest ground lies on the ellipsoid; --elevation M lifts it onto a globe's terrain.";
        if let Some(datum_m) = scene.plot.georeference.datum_m {
            let centre_m = datum_m + f64::from(scene.plot.terrain.height_at(Vec2::ZERO));
            summary += &format!(" The survey gave {centre_m:.1} m, in its own datum.");
        }
    }
    let mut json = centre;
    (json["trees"], json["tiles"]) = (tree_count.into(), tiles.len().into());
    Ok(Outcome { summary, json })
}

/// Writes `tile` and its descendants. Returns the tile's `tileset.json` entry and bounding box (y up).
fn write_subtree(
    tile: &Tile,
    name: &str,
    write_tile: &(impl Fn(&Tile, &str) -> Result<[Vec3; 2]> + Sync),
) -> Result<(Value, [Vec3; 2])> {
    let file_name = format!("{name}.glb");
    let write_child = |(index, child)| write_subtree(child, &format!("{name}{index}"), write_tile);
    let (content_bounds, children) = rayon::join(
        || write_tile(tile, &file_name),
        || tile.children.par_iter().enumerate().map(write_child).collect::<Result<Vec<_>>>(),
    );
    let (children, child_bounds): (Vec<_>, Vec<_>) = children?.into_iter().unzip();
    let [min, max] = compute_bounds(child_bounds.into_iter().flatten().chain(content_bounds?));
    let [min, max] = [min - MARGIN_M, max + MARGIN_M];
    // Tile bounding volumes are z-up, whereas glTF content is y-up.
    let [centre, half_size] = [min.as_dvec3().midpoint(max.as_dvec3()), (max - min).as_dvec3() / 2.0]
        .map(|metres| (1000.0 * metres).round() / 1000.0);
    let volume =
        [[centre.x, -centre.z, centre.y], [half_size.x, 0.0, 0.0], [0.0, half_size.z, 0.0], [0.0, 0.0, half_size.y]];
    let mut entry = json!({
        "boundingVolume": { "box": volume.as_flattened() },
        "geometricError": (1000.0 * f64::from(tile.geometric_error_m)).ceil() / 1000.0,
        "content": { "uri": format!("{TILE_DIRECTORY}/{file_name}") },
    });
    if !children.is_empty() {
        entry["children"] = children.into();
    }
    Ok((entry, [min, max]))
}
