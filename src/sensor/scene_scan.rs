//! An airborne scan of a whole scene, tile by tile, so that memory use is independent of its area.

use std::collections::BTreeMap;

use bevy::math::{IVec2, Rect, Vec2, Vec3, Vec3Swizzles};
use geo::Intersects;
use rayon::prelude::*;

use super::lidar::RAY_SPACING_M;
use super::{LidarReturn, create_scan_buffer, simulate_pulses};
use crate::common::error::{Error, Result, check_range};
use crate::common::random::mix_seed;
use crate::growth::{Detail, GeneratedTree, build_terrain_mesh};
use crate::mesh::{Texture, TexturedMesh};
use crate::scene::{Plot, Scene, SurveyedArea, Tree};

const TILE_SIZE_M: f32 = 80.0;
const MAX_AREA_HA: f64 = 10_000.0;
const GROUND_CELL_M: f32 = 1.0;
/// Smaller leaves are merged into cards of equal coverage; the ray spacing cannot resolve the difference.
const MIN_CARD_LENGTH_M: f32 = 5.0 * RAY_SPACING_M;
/// Margin for leaves that extend beyond the crown outline.
const CROWN_MARGIN_M: f32 = 0.5;

/// A scene's tiles, each with the trees that overlap it. A return's instance ID is its tree's point label, or 0.
pub struct SceneScan<'a> {
    plot: &'a Plot,
    pulses_per_m2: f32,
    tiles: Vec<(Rect, Vec<&'a Tree>)>,
}

impl<'a> SceneScan<'a> {
    /// Partitions the surveyed area and the crowns into scan tiles. Tree ids must be below 2^32.
    pub fn plan_tiles(Scene { plot, trees }: &'a Scene, pulses_per_m2: f32) -> Result<Self> {
        check_range("--density", pulses_per_m2, 0.1, 100.0)?;
        let compute_tree_bounds = |tree: &Tree| {
            let stem = plot.georeference.frame.scene_from_map(tree.position.0);
            plot.georeference.frame.to_scene_bounds(&tree.crown.outline).union_point(stem).inflate(CROWN_MARGIN_M)
        };
        let scene_bounds = trees
            .iter()
            .map(compute_tree_bounds)
            .fold(plot.get_bounds(), |scene_bounds, crown| scene_bounds.union(crown));
        let iter_overlapping_tiles = |area: Rect| {
            let [first, last] =
                [area.min, area.max].map(|corner| ((corner - scene_bounds.min) / TILE_SIZE_M).as_ivec2());
            (first.y..=last.y).flat_map(move |row| (first.x..=last.x).map(move |column| (row, column)))
        };
        let area_ha = plot.surveyed_area.area_ha();
        if area_ha > MAX_AREA_HA {
            return Err(Error::parameter(
                "the area to scan",
                format!("{area_ha:.0} ha"),
                format!("at most {MAX_AREA_HA} ha; split the scene"),
            ));
        }
        let get_tile_bounds = |(row, column)| {
            let corner = scene_bounds.min + TILE_SIZE_M * IVec2::new(column, row).as_vec2();
            Rect::from_corners(corner, corner + TILE_SIZE_M)
        };
        // Each tile is clipped to the bounding box of the surveyed area and crowns inside it.
        let mut tiles: BTreeMap<_, (Rect, Vec<_>)> = BTreeMap::new();
        let mut add_to_tile = |tile, bounds: Rect, tree: Option<&'a Tree>| {
            let (area, trees) = tiles.entry(tile).or_insert((Rect::EMPTY, Vec::new()));
            *area = area.union(bounds.intersect(get_tile_bounds(tile)));
            trees.extend(tree);
        };
        for polygon in plot.surveyed_area.outline() {
            let bounds = plot.georeference.frame.to_scene_bounds(polygon).intersect(scene_bounds);
            let is_surveyed = |tile: &_| {
                SurveyedArea::from_bounds(get_tile_bounds(*tile), &plot.georeference.frame)
                    .outline()
                    .intersects(polygon)
            };
            iter_overlapping_tiles(bounds).filter(is_surveyed).for_each(|tile| add_to_tile(tile, bounds, None));
        }
        for tree in trees {
            iter_overlapping_tiles(compute_tree_bounds(tree))
                .for_each(|tile| add_to_tile(tile, compute_tree_bounds(tree), Some(tree)));
        }
        let tile_contents = tiles.into_values();
        Ok(Self { plot, pulses_per_m2, tiles: tile_contents.filter(|(area, _)| !area.is_empty()).collect() })
    }

    /// Returns the number of tiles.
    pub fn count_tiles(&self) -> usize {
        self.tiles.len()
    }

    /// Generates the trees of the tile at `tile_index`, and returns its LiDAR returns.
    pub fn scan_tile(&self, tile_index: usize, seed: u64) -> Result<Vec<LidarReturn>> {
        let (plot, (area, trees)) = (self.plot, &self.tiles[tile_index]);
        let (view, ground_bounds) = (create_scan_buffer(area.center(), area.size()), area.inflate(GROUND_CELL_M));
        let cell_counts = (ground_bounds.size() / GROUND_CELL_M).as_uvec2();
        let ground =
            build_terrain_mesh(&plot.terrain, cell_counts, |uv: Vec2| ground_bounds.min + uv * ground_bounds.size());
        view.draw_mesh(&TexturedMesh::from_textured_part(ground, Texture::get_white()), Vec3::ZERO, 0);
        trees.par_iter().try_for_each(|tree| {
            let model = GeneratedTree::from_tree(tree, plot, MIN_CARD_LENGTH_M)?
                .build_mesh_with_details(Detail::Medium, Detail::Full);
            view.draw_mesh(&model, plot.get_stem_base(tree.position), tree.id.to_point_label().unwrap_or(0));
            Ok(())
        })?;
        let mut returns = simulate_pulses(view, self.pulses_per_m2, mix_seed(seed, tile_index as u64));
        // Drop ground returns outside the surveyed area: a stem map's ground image has a margin, and a nodata collar or
        // a boundary may cross a tile.
        let rectangle = SurveyedArea::from_bounds(*area, &plot.georeference.frame);
        let surveyed = plot.surveyed_area.clip_to_region(rectangle.outline());
        returns.retain(|echo| {
            echo.instance_id != 0 || surveyed.contains_point(plot.georeference.frame.map_from_scene(echo.point.xz()))
        });
        Ok(returns)
    }
}
