//! Exports a scene as LAS or LAZ: its stored points, or a simulated scan.

use std::collections::HashSet;
use std::path::Path;

use bevy::math::{DVec2, DVec3, Vec2, Vec3, Vec3Swizzles};
use las::point::Classification;
use serde_json::json;

use super::ExportOptions;
use crate::common::Outcome;
use crate::common::error::{Error, Result};
use crate::common::output::Output;
use crate::geo::{CloudGeoreference, CloudPoint, CloudWriter};
use crate::scene::{Plot, Scene, SceneGeoreference, TreeId};
use crate::sensor::{LidarReturn, SceneScan};

const DEFAULT_PULSES_PER_M2: f32 = 10.0;
/// A scene stores no point classes, so points within this distance of the terrain are classified as ground.
const GROUND_TOLERANCE_M: f32 = 0.3;

pub(super) fn write_point_cloud(
    options: &ExportOptions,
    scene: &Scene,
    path: &Path,
    overwrite: bool,
) -> Result<Outcome> {
    let Scene { plot, trees } = scene;
    if let Some(TreeId(id)) = trees.iter().map(|tree| tree.id).find(|id| id.to_point_label().is_none()) {
        let message =
            format!("cannot hold the tree id {id}; number the trees from 1 to {}", TreeId::ZERO_POINT_LABEL - 1);
        return Err(Error::file(path, message));
    }
    let stored_points = plot.points.as_deref().filter(|_| options.density.is_none());
    let pulses_per_m2 = options.density.unwrap_or(DEFAULT_PULSES_PER_M2);
    let scan = stored_points.is_none().then(|| SceneScan::plan_tiles(scene, pulses_per_m2)).transpose()?;
    let output = Output::claim_file(path, overwrite)?;
    let mut return_writer = ReturnWriter {
        writer: CloudWriter::create_file(&output.path(), get_georeference(plot))?,
        plot,
        elevation_offset_m: options.elevation.map_or(plot.georeference.datum_m.unwrap_or(0.0), |elevation_m| {
            elevation_m - f64::from(plot.terrain.height_at(Vec2::ZERO))
        }),
        hit_tree_ids: HashSet::new(),
    };
    if let Some(scan) = &scan {
        let mut pending_returns = Vec::new();
        for tile_index in 0..scan.count_tiles() {
            // Compression is single-threaded, so overlap it with the scan of the next tile.
            let (written, scanned) = rayon::join(
                || return_writer.write_returns(pending_returns.iter().copied()),
                || scan.scan_tile(tile_index, options.seed),
            );
            pending_returns = written.and(scanned)?;
            options.advance_progress(scan.count_tiles())?;
        }
        return_writer.write_returns(pending_returns.into_iter())?;
    } else {
        // Points of a deleted tree are written with `tree_id` 0.
        let existing_labels: HashSet<_> = trees.iter().filter_map(|tree| tree.id.to_point_label()).collect();
        let resolve_label = |id| if existing_labels.contains(&id) { id } else { 0 };
        let to_return = |&(point, id): &(Vec3, u32)| LidarReturn {
            point,
            instance_id: resolve_label(id),
            return_number_and_count: [1, 1],
            intensity: 0.0,
        };
        return_writer.write_returns(stored_points.into_iter().flatten().map(to_return))?;
    }
    let (point_count, hit_tree_count, tree_count) =
        (return_writer.writer.close_file()?, return_writer.hit_tree_ids.len(), trees.len());
    output.publish()?;
    let source = match scan {
        Some(_) => format!("from a simulated scan of {pulses_per_m2} pulses a square metre"),
        None => "from the scene's own LiDAR".to_owned(),
    };
    let mut summary =
        format!("Wrote {}: {point_count} points {source}, on {hit_tree_count} of {tree_count} trees.", path.display());
    if scene.trees.first().is_some_and(|tree| tree.id.0 == 0) {
        summary += &format!(" Tree 0 has the tree_id {}, since 0 means no tree.", TreeId::ZERO_POINT_LABEL);
    }
    Ok(Outcome {
        summary,
        json: json!({ "trees": tree_count, "trees_hit": hit_tree_count, "points": point_count, "simulated": scan.is_some() }),
    })
}

/// The point cloud's georeference. Without a CRS, coordinates are converted to metres, which readers assume.
fn get_georeference(plot: &Plot) -> CloudGeoreference<'_> {
    let SceneGeoreference { crs, frame, .. } = &plot.georeference;
    match crs {
        Some(crs) => CloudGeoreference { crs: Some(crs), origin: frame.origin, metres_per_unit: frame.metres_per_unit },
        None => {
            CloudGeoreference { crs: None, origin: frame.origin * frame.metres_per_unit, metres_per_unit: DVec2::ONE }
        }
    }
}

struct ReturnWriter<'a> {
    writer: CloudWriter,
    plot: &'a Plot,
    elevation_offset_m: f64,
    hit_tree_ids: HashSet<u32>,
}

impl ReturnWriter<'_> {
    fn write_returns(&mut self, returns: impl Iterator<Item = LidarReturn>) -> Result<()> {
        self.writer.write_points(returns.map(
            |LidarReturn { point, instance_id: tree_label, return_number_and_count: order, intensity: strength }| {
                let class = if tree_label != 0 {
                    self.hit_tree_ids.insert(tree_label);
                    Classification::HighVegetation
                } else if (point.y - self.plot.terrain.height_at(point.xz())).abs() < GROUND_TOLERANCE_M {
                    Classification::Ground
                } else {
                    Classification::Unclassified
                };
                let position = Vec3::new(point.x, -point.z, point.y).as_dvec3() + self.elevation_offset_m * DVec3::Z;
                CloudPoint {
                    position,
                    class: class.into(),
                    return_numbers: order,
                    intensity: strength,
                    tree_id: tree_label,
                }
            },
        ))
    }
}
