//! The tile hierarchy: a quadtree over the ground image, with `REPLACE` refinement.

use bevy::math::{Rect, UVec2, Vec2};

use crate::export::mesh_scene::GROUND_CELL_M;
use crate::growth::{Detail, compute_ground_size_m};
use crate::scene::{Plot, Scene};

/// Each level of detail, with its maximum tree count per tile (about half a million triangles)
/// and the maximum on-screen crown width in pixels.
const DETAIL_LEVELS: [(Detail, usize, f32); 5] = [
    (Detail::Full, 10, f32::INFINITY),
    (Detail::High, 40, 600.0),
    (Detail::Medium, 160, 250.0),
    (Detail::Low, 640, 100.0),
    (Detail::Far, 2560, 45.0),
];
/// The default screen-space error, in pixels, at which viewers refine a tile.
const MAX_SCREEN_SPACE_ERROR_PX: f32 = 16.0;
/// Maximum on-screen size in pixels of a downsampled texel, and of a terrain cell.
const MAX_TEXEL_PX: f32 = 1.5;
const MAX_CELL_PX: f32 = 60.0;
pub(super) const TEXTURE_SIZE_PX: f32 = 512.0;
const MAX_CELLS_PER_AXIS: f32 = 64.0;
/// Cell size for flat terrain, small enough to follow the Earth's curvature.
const FLAT_CELL_SIZE_M: f32 = 500.0;
/// Smaller tiles are not subdivided, because their trees may have identical positions.
const MIN_TILE_SIZE_M: f32 = 4.0;

pub(super) struct Tile {
    /// The tile's area in the ground image, as fractions of the image's width and height.
    pub area: Rect,
    /// Number of terrain cells along each axis.
    pub cell_counts: UVec2,
    /// Indices of the tile's trees in the scene.
    pub tree_indices: Vec<usize>,
    /// The trees' level of detail, or `None` for a canopy surface if the tree count exceeds every level's limit.
    pub detail: Option<Detail>,
    pub geometric_error_m: f32,
    pub children: Vec<Tile>,
}

struct QuadtreeBuilder<'a> {
    scene: &'a Scene,
    finest_detail: Detail,
    /// Each stem's position in the ground image, as fractions of its width and height.
    stem_uvs: Vec<Vec2>,
}

impl Tile {
    /// Builds the quadtree and returns its root. Leaf tiles use the level of detail `finest`.
    pub fn build_quadtree(scene: &Scene, finest: Detail) -> Self {
        let Plot { ground, .. } = &scene.plot;
        let pixel_from_map = ground.map_from_pixel.inverse();
        let stem_uvs =
            scene.trees.iter().map(|tree| (pixel_from_map.transform_point2(tree.position.0) / ground.size()).as_vec2());
        let root_area = Rect::from_corners(Vec2::ZERO, Vec2::ONE);
        QuadtreeBuilder { scene, finest_detail: finest, stem_uvs: stem_uvs.collect() }
            .build_tile(root_area, (0..scene.trees.len()).collect())
    }

    /// Lists this tile and all its descendants.
    pub fn list_subtree(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::list_subtree)).collect()
    }
}

impl QuadtreeBuilder<'_> {
    fn build_tile(&self, area: Rect, trees: Vec<usize>) -> Tile {
        let plot = &self.scene.plot;
        let sides_m = area.size() * compute_ground_size_m(plot);
        let (side_m, is_min_size) = (sides_m.max_element(), sides_m.max_element() < MIN_TILE_SIZE_M);
        let level = DETAIL_LEVELS
            .into_iter()
            .find(|&(detail, max_trees, _)| detail >= self.finest_detail && trees.len() <= max_trees);
        let level = level.or(DETAIL_LEVELS.last().copied().filter(|_| is_min_size));
        let cell_m = if plot.terrain.is_flat() { FLAT_CELL_SIZE_M } else { plot.terrain.step_m.max(GROUND_CELL_M) };
        let (cells, pixels) = ((sides_m / cell_m).ceil(), area.size() * plot.ground.size().as_vec2());

        // The screen pixel size, in metres, at which each source of error becomes visible.
        let texture_threshold_m = side_m / TEXTURE_SIZE_PX / MAX_TEXEL_PX;
        let tree_threshold_m = match level {
            Some((detail, ..)) if detail == self.finest_detail => None,
            Some((.., crown_px)) => Some(self.compute_quadratic_mean_width_m(&trees) / crown_px),
            None => Some(texture_threshold_m),
        };
        let thresholds_m = [
            tree_threshold_m,
            (pixels.max_element() > TEXTURE_SIZE_PX + 1.0).then_some(texture_threshold_m),
            (cells.max_element() > MAX_CELLS_PER_AXIS && !plot.terrain.is_flat())
                .then_some(side_m / MAX_CELLS_PER_AXIS / MAX_CELL_PX),
        ];
        let (children, geometric_error_m) = match thresholds_m.into_iter().flatten().reduce(f32::max) {
            Some(pixel_m) if !is_min_size => {
                let children = self.subdivide_tile(area, sides_m.cmpgt(Vec2::splat(side_m / 2.0)).into(), &trees);
                let errors_m = children.iter().map(|child| child.geometric_error_m);
                let error_m = errors_m.fold(MAX_SCREEN_SPACE_ERROR_PX * pixel_m, f32::max);
                (children, error_m)
            }
            _ => (Vec::new(), 0.0),
        };
        let cells = if level.is_some() { cells } else { MAX_CELLS_PER_AXIS * sides_m / side_m };
        let cells = cells.clamp(Vec2::ONE, Vec2::splat(MAX_CELLS_PER_AXIS)).as_uvec2();
        Tile {
            area,
            cell_counts: cells,
            tree_indices: trees,
            detail: level.map(|level| level.0),
            geometric_error_m,
            children,
        }
    }

    /// Halves `area` along `axes`. A tree outside the image is assigned to the nearest child.
    fn subdivide_tile(&self, area: Rect, axes: [bool; 2], trees: &[usize]) -> Vec<Tile> {
        let child_counts = UVec2::from(axes.map(|halved| 1 + u32::from(halved)));
        let (size, mut children) = (area.size() / child_counts.as_vec2(), Vec::new());
        for child_index in
            (0..child_counts.y).flat_map(|row| (0..child_counts.x).map(move |column| UVec2::new(column, row)))
        {
            let is_in_child = |&tree: &usize| {
                ((self.stem_uvs[tree] - area.min) / size).as_uvec2().min(child_counts - 1) == child_index
            };
            let corner = area.min + size * child_index.as_vec2();
            children.push(self.build_tile(
                Rect::from_corners(corner, corner + size),
                trees.iter().copied().filter(is_in_child).collect(),
            ));
        }
        children
    }

    /// The quadratic mean crown width, because large crowns cover most of the visible area.
    fn compute_quadratic_mean_width_m(&self, trees: &[usize]) -> f32 {
        let squares = trees.iter().map(|&tree| self.scene.trees[tree].crown.width_m.powi(2));
        (squares.sum::<f64>() / trees.len() as f64).sqrt() as f32
    }
}
