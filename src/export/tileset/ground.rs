//! A tile's ground mesh, or a canopy surface if the tile's tree count exceeds the limit.

use bevy::math::{DAffine2, DMat2, DVec2, UVec2, Vec2, Vec3Swizzles};
use image::buffer::ConvertBuffer;
use image::imageops::{FilterType, crop_imm, resize};
use image::{Rgb, RgbImage};

use super::quadtree::{TEXTURE_SIZE_PX, Tile};
use crate::common::blur::box_blur;
use crate::common::colour::Srgb;
use crate::growth::{build_terrain_mesh, compute_ground_size_m, compute_leaf_colour};
use crate::mesh::{Texture, TexturedMesh};
use crate::scene::{Plot, Scene, Tree};

/// A crown's brightness at its centre and edge, as fractions of its leaf colour.
const CROWN_SHADES: [f32; 2] = [1.0, 0.5];
/// Skirt depth as a fraction of the cell width. Skirts hide the cracks between tiles of different detail.
const SKIRT_DEPTH_FRACTION: f32 = 0.5;
const MAX_FLAT_SKIRT_DEPTH_M: f32 = 0.5;

/// A tile's region of the ground image.
struct GroundPatch {
    image: RgbImage,
    pixel_from_map: DAffine2,
    /// The canopy height above ground at each pixel, in row-major order.
    heights_m: Vec<f32>,
}

/// Builds the ground mesh of `tile`, in scene space.
pub(super) fn build_ground_mesh(tile: &Tile, Scene { plot, trees }: &Scene) -> TexturedMesh {
    let mut patch = GroundPatch::from_tile(tile, plot);
    if tile.detail.is_none() {
        tile.tree_indices.iter().for_each(|&tree| patch.rasterize_crown(&trees[tree], plot));
        let width = patch.image.width();
        box_blur(&mut patch.heights_m, width as usize, (width / tile.cell_counts.x / 2) as usize);
    }

    // The outermost ring of cells is displaced downwards to form the skirt.
    let cells = tile.cell_counts.as_vec2();
    let to_image_uv = |uv: Vec2| {
        let tile_uv = ((uv * (cells + 2.0)).round() - 1.0) / cells;
        tile.area.min + tile.area.size() * tile_uv.clamp(Vec2::ZERO, Vec2::ONE)
    };
    let mut mesh = build_terrain_mesh(&plot.terrain, tile.cell_counts + 2, |uv| plot.get_ground_point(to_image_uv(uv)));
    let cell_m = (tile.area.size() * compute_ground_size_m(plot) / cells).max_element();
    let skirt_m =
        (SKIRT_DEPTH_FRACTION * cell_m).min(if plot.terrain.is_flat() { MAX_FLAT_SKIRT_DEPTH_M } else { f32::MAX });
    let (size, is_on_border) = (patch.get_size(), |uv: Vec2| uv.min(1.0 - uv).min_element() <= 0.0);
    for (position, uv) in mesh.positions.iter_mut().zip(&mut mesh.uvs) {
        let pixel =
            patch.pixel_from_map.transform_point2(plot.georeference.frame.map_from_scene(position.xz())).as_vec2();
        position.y += match (is_on_border(*uv), is_on_border(to_image_uv(*uv))) {
            (false, _) => patch.heights_m[patch.get_pixel_index(pixel.as_uvec2().min(size - 1))],
            (true, false) => -skirt_m,
            (true, true) => 0.0,
        };
        *uv = (pixel / size.as_vec2()).clamp(Vec2::ZERO, Vec2::ONE);
    }
    TexturedMesh::from_textured_part(mesh, Texture::new("ground", patch.image.convert()))
}

impl GroundPatch {
    fn from_tile(tile: &Tile, Plot { ground, .. }: &Plot) -> Self {
        let image_size = ground.size().as_vec2();
        let (corner, end) = ((tile.area.min * image_size).floor(), (tile.area.max * image_size).ceil().min(image_size));
        let [UVec2 { x, y }, crop_size] = [corner, end - corner].map(|pixels| pixels.as_uvec2());
        let mut image = crop_imm(&*ground.image, x, y, crop_size.x, crop_size.y).to_image();
        if tile.detail.is_none() || !tile.children.is_empty() && crop_size.max_element() as f32 > TEXTURE_SIZE_PX {
            let size = (crop_size.as_vec2() * TEXTURE_SIZE_PX / crop_size.max_element() as f32)
                .round()
                .max(Vec2::ONE)
                .as_uvec2();
            image = resize(&image, size.x, size.y, FilterType::Triangle);
        }
        let scale = UVec2::from(image.dimensions()).as_dvec2() / crop_size.as_dvec2();
        let patch_from_image = DAffine2::from_scale(scale) * DAffine2::from_translation(-corner.as_dvec2());
        let heights_m = vec![0.0; image.pixels().len()];
        Self { image, pixel_from_map: patch_from_image * ground.map_from_pixel.inverse(), heights_m }
    }

    fn get_size(&self) -> UVec2 {
        self.image.dimensions().into()
    }

    fn get_pixel_index(&self, pixel: UVec2) -> usize {
        (pixel.y * self.image.width() + pixel.x) as usize
    }

    /// Rasterizes the crown of `tree` as a paraboloid of the same area.
    fn rasterize_crown(&mut self, tree: &Tree, plot: &Plot) {
        let radius_m = (tree.crown.area_m2 / std::f64::consts::PI).sqrt();
        let pixels_per_m =
            self.pixel_from_map.matrix2 * DMat2::from_diagonal(plot.georeference.frame.metres_per_unit.recip());
        let radii = (radius_m * DVec2::new(pixels_per_m.row(0).length(), pixels_per_m.row(1).length())).as_vec2();
        let centre = self.pixel_from_map.transform_point2(tree.position.0).as_vec2();
        let (start, end) = ((centre - radii).as_uvec2(), (centre + radii).ceil().as_uvec2().min(self.get_size()));
        let colour = compute_leaf_colour(plot.library.resolve_name(&tree.taxon.name).0, tree.crown.colour);
        let (top_m, base_m) = (tree.sizes.height_m.value as f32, tree.sizes.crown_base_m as f32);
        for pixel in (start.y..end.y).flat_map(|y| (start.x..end.x).map(move |x| UVec2::new(x, y))) {
            let (radius_fraction_squared, index) =
                (((pixel.as_vec2() + 0.5 - centre) / radii).length_squared(), self.get_pixel_index(pixel));
            let height_m = top_m - (top_m - base_m) * radius_fraction_squared;
            if radius_fraction_squared <= 1.0 && height_m > self.heights_m[index] {
                let shade = CROWN_SHADES[0] + (CROWN_SHADES[1] - CROWN_SHADES[0]) * radius_fraction_squared;
                self.image[(pixel.x, pixel.y)] = Rgb(Srgb::from_linear(colour * shade).0);
                self.heights_m[index] = height_m;
            }
        }
    }
}
