//! The terrain height map.

use std::path::Path;

use bevy::math::{Vec2, Vec3, Vec3Swizzles};
use bevy::prelude::Ray3d;
use serde::{Deserialize, Serialize};

use crate::common::error::Result;
use crate::common::input::{corrupt_file_error, read_json};

/// The maximum distance of any scene coordinate from the origin.
pub(super) const MAX_SCENE_RADIUS_M: f32 = 2e7;
const MAX_RELIEF_M: f32 = 30_000.0;
const MAX_RAY_STEP_COUNT: usize = 2000;

/// Ground heights on a regular grid in scene space. If `heights_m` is empty, the height is 0 everywhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terrain {
    /// Scene x and z of the first grid node.
    pub corner_m: [f32; 2],
    /// The distance between adjacent grid nodes.
    pub step_m: f32,
    /// The number of nodes per row.
    pub columns: usize,
    /// The heights in row-major order, from north to south.
    pub heights_m: Vec<f32>,
}

impl Terrain {
    /// Reads and validates `terrain.json`.
    pub fn from_file(path: &Path) -> Result<Self> {
        let terrain: Self = read_json(path)?;
        let Self { corner_m, step_m, columns, heights_m } = &terrain;
        let is_grid = (2..=heights_m.len() / 2).contains(columns) && heights_m.len().is_multiple_of(*columns);
        let is_in_range = (0.01..=MAX_SCENE_RADIUS_M).contains(step_m)
            && corner_m.iter().all(|metres| metres.abs() <= MAX_SCENE_RADIUS_M);
        match is_grid && is_in_range && heights_m.iter().all(|height_m| height_m.abs() <= MAX_RELIEF_M) {
            true => Ok(terrain),
            false => Err(corrupt_file_error(path, "it is not a grid of heights in metres")),
        }
    }

    /// Samples `height_at` over a square centred on the origin.
    pub fn from_function(side_m: f32, step_m: f32, height_at: impl Fn(Vec2) -> f32) -> Self {
        let columns = (side_m / step_m).ceil() as usize + 2;
        let mut terrain =
            Self { corner_m: [-side_m / 2.0; 2], step_m, columns, heights_m: vec![0.0; columns * columns] };
        terrain.heights_m = terrain.iter_nodes().map(height_at).collect();
        terrain
    }

    /// Iterates over the scene x and z of the grid nodes.
    pub fn iter_nodes(&self) -> impl Iterator<Item = Vec2> {
        let get_grid_position = |index: usize| Vec2::new((index % self.columns) as f32, (index / self.columns) as f32);
        (0..self.heights_m.len()).map(move |index| Vec2::from(self.corner_m) + self.step_m * get_grid_position(index))
    }

    /// Whether the ground is flat.
    pub fn is_flat(&self) -> bool {
        self.columns < 2 || self.heights_m.len() < 2 * self.columns
    }

    /// Bilinearly interpolates the height at `point` (scene x and z), clamped to the edge of the grid.
    pub fn height_at(&self, point: Vec2) -> f32 {
        if self.is_flat() {
            return 0.0;
        }
        let last = Vec2::new(self.columns as f32, (self.heights_m.len() / self.columns) as f32) - 1.001;
        let cell = ((point - Vec2::from(self.corner_m)) / self.step_m).max(Vec2::ZERO).min(last);
        let (column, row) = (cell.x as usize, cell.y as usize);
        let interpolate_row = |index: usize| {
            self.heights_m[index] + (self.heights_m[index + 1] - self.heights_m[index]) * (cell.x - column as f32)
        };
        let (north, south) =
            (interpolate_row(row * self.columns + column), interpolate_row((row + 1) * self.columns + column));
        north + (south - north) * (cell.y - row as f32)
    }

    /// Returns the 3D point on the terrain at `point` (scene x and z).
    pub fn point_at(&self, point: Vec2) -> Vec3 {
        Vec3::new(point.x, self.height_at(point), point.y)
    }

    /// Finds the first intersection of `ray` with the terrain within `max_distance_m`, by ray marching.
    pub fn intersect_ray(&self, ray: Ray3d, max_distance_m: f32) -> Option<Vec3> {
        let mut distance_m = 0.0;
        for _ in 0..MAX_RAY_STEP_COUNT {
            let point = ray.get_point(distance_m);
            match point.y - self.height_at(point.xz()) {
                _ if distance_m > max_distance_m => break,
                ..0.01 => return Some(self.point_at(point.xz())),
                clearance_m => distance_m += 0.5 * clearance_m,
            }
        }
        None
    }

    /// Returns the upward unit normal at `point`.
    pub fn normal_at(&self, point: Vec2) -> Vec3 {
        let get_height_difference = |step: Vec2| self.height_at(point + step) - self.height_at(point - step);
        Vec3::new(-get_height_difference(Vec2::X), 2.0, -get_height_difference(Vec2::Y)).normalize()
    }
}
