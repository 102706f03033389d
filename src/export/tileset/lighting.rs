//! Bakes daylight into a mesh's vertex colours.
//!
//! A viewer's dynamic sun would light the aerial image twice, render leaf back faces black, and vary with the time.

use bevy::math::Vec3;

use crate::mesh::{TexturedMesh, VertexColour};

/// Unit vector towards the sun, high in the south-east.
const SUN_DIRECTION: Vec3 = Vec3::new(0.36, 0.8, 0.48);
/// Ambient fraction of the light on horizontal ground.
const AMBIENT_FRACTION: f32 = 0.45;
/// Leaves already have ambient occlusion by crown depth; this gain restores the outermost to their base colour.
const LEAF_GAIN: f32 = 1.4;

/// Bakes the lighting and removes the normals, so that the glTF material is unlit. Horizontal ground is unchanged.
pub(super) fn bake_lighting(mut textured_mesh: TexturedMesh) -> TexturedMesh {
    for mesh in textured_mesh.parts.iter_mut().map(|part| &mut part.mesh) {
        let gain = if mesh.is_cards { LEAF_GAIN } else { 1.0 };
        for (shade, normal) in mesh.vertex_colours.iter_mut().zip(std::mem::take(&mut mesh.normals)) {
            let light =
                AMBIENT_FRACTION + (1.0 - AMBIENT_FRACTION) * normal.dot(SUN_DIRECTION).max(0.0) / SUN_DIRECTION.y;
            *shade = VertexColour::new(shade.to_linear() * gain * light);
        }
    }
    textured_mesh
}
