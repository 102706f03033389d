//! A scene's LiDAR points, stored in `points.laz` in metres east, north and up from its origin.

use std::path::Path;

use bevy::math::Vec3;

use crate::common::error::Result;
use crate::common::input::{catch_parser_panic, corrupt_file_error};
use crate::geo::{CloudPoint, open_cloud, write_cloud};
use crate::scene::terrain::MAX_SCENE_RADIUS_M;

const BATCH_POINT_COUNT: u64 = 1 << 18;
/// ASPRS classes.
const UNCLASSIFIED: u8 = 1;
const HIGH_VEGETATION: u8 = 5;

pub(super) fn write_points(path: &Path, points: &[(Vec3, u32)]) -> Result<()> {
    let to_cloud_point = |&(Vec3 { x, y, z }, tree_id): &(Vec3, u32)| {
        let class = if tree_id == 0 { UNCLASSIFIED } else { HIGH_VEGETATION };
        CloudPoint { position: Vec3::new(x, -z, y).as_dvec3(), class, return_numbers: [1, 1], intensity: 0.0, tree_id }
    };
    write_cloud(path, points.iter().map(to_cloud_point))
}

pub(super) fn read_points(path: &Path) -> Result<Vec<(Vec3, u32)>> {
    let (mut reader, mut points) = (open_cloud(path)?, Vec::new());
    loop {
        let batch = catch_parser_panic(path, || {
            reader.read_points(BATCH_POINT_COUNT).map_err(|problem| corrupt_file_error(path, problem))
        })?;
        if batch.raw_bytes().is_empty() {
            return match points
                .iter()
                .all(|(point, _): &(Vec3, u32)| point.abs().cmple(Vec3::splat(MAX_SCENE_RADIUS_M)).all())
            {
                true => Ok(points),
                false => Err(corrupt_file_error(path, "it has points far outside the scene")),
            };
        }
        let positions = batch
            .x()
            .zip(batch.y())
            .zip(batch.z())
            .map(|((east, north), up)| Vec3::new(east as f32, up as f32, -north as f32));
        let ids = batch
            .raw_bytes()
            .chunks_exact(batch.record_len())
            .map(|record| record.last_chunk().map_or(0, |id| u32::from_le_bytes(*id)));
        points.extend(positions.zip(ids));
    }
}
