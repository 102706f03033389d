//! A plot's ground as a mesh textured with its image.

use bevy::math::{UVec2, Vec2};
use image::buffer::ConvertBuffer;

use crate::mesh::{Mesh, Texture, TexturedMesh, VertexColour};
use crate::scene::{Plot, Terrain};

const MAX_CELLS_PER_AXIS: u32 = 400;

/// Builds the ground mesh with cells about `cell_size_m` wide. Flat ground needs subdivision only for a perspective
/// [`RasterLayer`](crate::mesh::RasterLayer).
pub fn build_ground_mesh(plot: &Plot, cell_size_m: f32) -> TexturedMesh {
    let cell_counts =
        (compute_ground_size_m(plot) / cell_size_m).as_uvec2().clamp(UVec2::ONE, UVec2::splat(MAX_CELLS_PER_AXIS));
    let mesh = build_terrain_mesh(&plot.terrain, cell_counts, |uv| plot.get_ground_point(uv));
    TexturedMesh::from_textured_part(mesh, Texture::new("ground", plot.ground.image.convert()))
}

/// Returns the width and height in metres of the ground image of `plot`.
pub fn compute_ground_size_m(plot: &Plot) -> Vec2 {
    Vec2::from(Vec2::AXES.map(|corner| plot.get_ground_point(corner).distance(plot.get_ground_point(Vec2::ZERO))))
}

/// Builds a row-major grid on `terrain`. `uv_to_position` maps UVs from 0 to 1 to scene x and z.
pub fn build_terrain_mesh(terrain: &Terrain, cell_counts: UVec2, uv_to_position: impl Fn(Vec2) -> Vec2) -> Mesh {
    let [origin, right, down] = [Vec2::ZERO, Vec2::X, Vec2::Y].map(&uv_to_position);
    let is_mirrored = (right - origin).perp_dot(down - origin) < 0.0;
    let mut mesh = Mesh::default();
    for (column, row) in (0..=cell_counts.y).flat_map(|row| (0..=cell_counts.x).map(move |column| (column, row))) {
        let (uv, index) = (UVec2::new(column, row).as_vec2() / cell_counts.as_vec2(), mesh.get_next_index());
        let point = uv_to_position(uv);
        mesh.push_vertex(terrain.point_at(point), terrain.normal_at(point), uv, VertexColour::WHITE);
        if column > 0 && row > 0 {
            let above = index - cell_counts.x - 1;
            mesh.push_quad(if is_mirrored {
                [index, index - 1, above - 1, above]
            } else {
                [index, above, above - 1, index - 1]
            });
        }
    }
    mesh
}
