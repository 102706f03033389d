//! An impostor: a tree as three crossed, textured quads.

use bevy::math::{IVec2, Vec2, Vec3};
use image::{Rgba, RgbaImage};

use crate::common::colour::Srgb;
use crate::mesh::{Mesh, RasterLayer, SurfaceSample, Texture, TexturedMesh, VertexColour};

pub(super) const VIEW_SIZE_PX: u32 = 128;

/// Draws the albedo of `tree_mesh` into the square `view_index` of the row `image`. `project` gives a point's position
/// in that square and its depth. `visit_texel` receives each covered texel, its depth and its surface.
pub(super) fn bake_view(
    tree_mesh: &TexturedMesh,
    project: impl Fn(Vec3) -> Vec3,
    view_index: u32,
    image: &mut RgbaImage,
    mut visit_texel: impl FnMut((u32, u32), f32, SurfaceSample),
) {
    let layer = RasterLayer::from_mesh(tree_mesh, IVec2::splat(VIEW_SIZE_PX as i32), project);
    for (pixel, depth, fragment) in layer.iter_covered_pixels() {
        let (surface, texel) =
            (tree_mesh.sample_surface(fragment), (view_index * VIEW_SIZE_PX + pixel.x as u32, pixel.y as u32));
        let [red, green, blue] = Srgb::from_linear(surface.albedo).0;
        image[texel] = Rgba([red, green, blue, 255]);
        visit_texel(texel, depth, surface);
    }
}

/// Renders `tree_mesh` from the south, the east and above; the top view's quad is at `crown_height_m`.
pub(super) fn build_impostor(tree_mesh: &TexturedMesh, name: String, crown_height_m: f32) -> TexturedMesh {
    let [low, high] = tree_mesh.compute_bounds();
    let (size, middle) = (high - low, Vec3::new(0.0, crown_height_m, 0.0));
    // Each view's top-left corner, and its right and down edge vectors.
    let views = [
        (Vec3::new(low.x, high.y, 0.0), size * Vec3::X, size * Vec3::NEG_Y),
        (Vec3::new(0.0, high.y, high.z), size * Vec3::NEG_Z, size * Vec3::NEG_Y),
        (low.with_y(middle.y), size * Vec3::X, size * Vec3::Z),
    ];
    let (mut image, mut mesh) = (RgbaImage::new(4 * VIEW_SIZE_PX, VIEW_SIZE_PX), Mesh::with_card_capacity(3));
    let (mut albedo_sum, mut opaque_count) = (Vec3::ZERO, 0.0);
    for (view_index, (corner, right, down)) in views.into_iter().enumerate() {
        let forward = right.cross(down).normalize_or_zero();
        let project_onto = |point: Vec3, direction: Vec3| {
            VIEW_SIZE_PX as f32 * (point - corner).dot(direction) / direction.length_squared()
        };
        let project =
            |point: Vec3| Vec3::new(project_onto(point, right), project_onto(point, down), point.dot(forward));
        bake_view(tree_mesh, project, view_index as u32, &mut image, |_, _, surface| {
            (albedo_sum, opaque_count) = (albedo_sum + surface.albedo, opaque_count + 1.0);
        });
        let uvs = Mesh::CARD_UVS.map(|uv| Vec2::new((view_index as f32 + uv.x) / 4.0, uv.y));
        mesh.push_face(
            [corner + down, corner + down + right, corner + right, corner],
            Vec3::Y,
            uvs,
            VertexColour::WHITE,
        );
    }
    let [red, green, blue] = Srgb::from_linear(albedo_sum / f32::max(opaque_count, 1.0)).0;
    image.pixels_mut().filter(|texel| texel[3] == 0).for_each(|texel| *texel = Rgba([red, green, blue, 0]));
    TexturedMesh::from_textured_part(mesh, Texture::new(name, image))
}
