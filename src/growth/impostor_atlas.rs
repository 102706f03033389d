//! Images of a tree from five elevations, for a camera-facing billboard.
//!
//! The tree is normalised to a cylinder of radius 1 and height 2, so the images suit any aspect ratio.

use std::f32::consts::FRAC_PI_2;

use bevy::math::{Vec2, Vec3, Vec3Swizzles};
use image::{Rgba, RgbaImage};

use super::impostor::{VIEW_SIZE_PX, bake_view};
use crate::mesh::TexturedMesh;

/// The views in one row, from horizontal to top-down.
pub struct ImpostorAtlas {
    /// Radius and height of the bounding cylinder before normalisation.
    pub size_m: Vec2,
    /// Albedo, with the leaves untinted.
    pub colours: RgbaImage,
    /// RGBA channels: normal x, normal z, offset towards the camera, and leaf mask.
    pub geometry: RgbaImage,
}

impl ImpostorAtlas {
    const VIEW_COUNT: u32 = 5;

    /// Renders the atlas of `tree_mesh`, whose stem base must be at the origin and whose leaf tint must be white.
    pub fn from_mesh(tree_mesh: &TexturedMesh) -> Self {
        let expand_size = |size: Vec2, point: &Vec3| size.max(Vec2::new(point.xz().length(), point.y));
        let size_m = tree_mesh.parts.iter().flat_map(|part| &part.mesh.positions).fold(Vec2::splat(0.01), expand_size);
        let [mut colours, mut geometry] =
            [(); 2].map(|()| RgbaImage::new(Self::VIEW_COUNT * VIEW_SIZE_PX, VIEW_SIZE_PX));
        for view in 0..Self::VIEW_COUNT {
            let elevation = Vec2::from_angle(FRAC_PI_2 * view as f32 / (Self::VIEW_COUNT - 1) as f32);
            let [up, forward] = [Vec3::new(0.0, elevation.x, -elevation.y), Vec3::new(0.0, elevation.y, elevation.x)]
                .map(|direction| direction / elevation.element_sum());
            let project = |point: Vec3| {
                let point = point / Vec3::new(size_m.x, size_m.y / 2.0, size_m.x) - Vec3::Y;
                ((Vec2::new(point.x, -point.dot(up)) + 1.0) * VIEW_SIZE_PX as f32 / 2.0)
                    .extend(2.0 - point.dot(forward))
            };
            bake_view(tree_mesh, project, view, &mut colours, |texel, depth, surface| {
                let channels =
                    [surface.normal.x, surface.normal.z, 2.0 - depth, if surface.is_translucent { 1.0 } else { -1.0 }];
                geometry[texel] = Rgba(channels.map(|value| (127.5 * (value + 1.0)) as u8));
            });
        }
        dilate_texels(&mut colours, &mut geometry);
        Self { size_m, colours, geometry }
    }
}

/// Copies into each transparent texel the nearest opaque texel of its row, or of the row above if it has none.
/// Filtering would otherwise darken the edges.
fn dilate_texels(colours: &mut RgbaImage, geometry: &mut RgbaImage) {
    let side = VIEW_SIZE_PX;
    for left in (0..colours.width()).step_by(side as usize) {
        let find_opaque_columns = |y: u32| (left..left + side).filter(|&x| colours[(x, y)][3] > 0).collect::<Vec<_>>();
        let rows: Vec<_> = (0..side).map(find_opaque_columns).collect();
        let Some(mut source_y) = rows.iter().position(|row| !row.is_empty()) else { continue };
        for y in 0..side {
            source_y = if rows[y as usize].is_empty() { source_y } else { y as usize };
            let (row, mut nearest) = (&rows[source_y], 0);
            for x in left..left + side {
                nearest +=
                    usize::from(row.get(nearest + 1).is_some_and(|next| next.abs_diff(x) < row[nearest].abs_diff(x)));
                let (source, alpha) = ((row[nearest], source_y as u32), colours[(x, y)][3]);
                (colours[(x, y)], geometry[(x, y)]) = (colours[source], geometry[source]);
                colours[(x, y)][3] = alpha;
            }
        }
    }
}
