//! Textured meshes as plain data, shared by the viewer, the exports and the sensor. Independent of tree types.

mod rasteriser;
mod texture;
mod triangle_mesh;

use std::sync::Arc;

use bevy::math::Vec3;
pub use rasteriser::{Fragment, RasterLayer};
pub use texture::Texture;
pub use triangle_mesh::{Mesh, VertexColour};

use crate::common::colour::Srgb;

/// A surface material. The albedo is the product of the texel, `tint` and the vertex colour.
#[derive(Clone)]
pub struct Material {
    /// The albedo texture.
    pub texture: Arc<Texture>,
    /// Multiplier in linear RGB.
    pub tint: Vec3,
}

/// A mesh of one material.
#[derive(Clone)]
#[expect(missing_docs, reason = "each type documents itself")]
pub struct MeshPart {
    pub mesh: Mesh,
    pub material: Material,
}

/// A renderable set of mesh parts, in metres, with y up.
#[derive(Clone, Default)]
pub struct TexturedMesh {
    /// The non-empty parts.
    pub parts: Vec<MeshPart>,
}

/// The shading inputs at one point of a mesh.
#[derive(Clone, Copy)]
pub struct SurfaceSample {
    /// Albedo in linear RGB.
    pub albedo: Vec3,
    /// Surface normal.
    pub normal: Vec3,
    /// Whether the surface transmits light, as a leaf card does.
    pub is_translucent: bool,
}

/// Returns the minimum and maximum corners of the bounding box of `points`.
pub(crate) fn compute_bounds(points: impl Iterator<Item = Vec3>) -> [Vec3; 2] {
    points.fold([Vec3::MAX, Vec3::MIN], |[low, high], point| [low.min(point), high.max(point)])
}

/// Returns the eight corners of the box `bounds`.
pub(crate) fn compute_box_corners(bounds: [Vec3; 2]) -> [Vec3; 8] {
    std::array::from_fn(|index| Vec3::new(bounds[index & 1].x, bounds[index >> 1 & 1].y, bounds[index >> 2].z))
}

impl TexturedMesh {
    /// Creates a mesh from `parts`, dropping those with no indices.
    pub fn new(parts: impl IntoIterator<Item = MeshPart>) -> Self {
        Self { parts: parts.into_iter().filter(|part| !part.mesh.indices.is_empty()).collect() }
    }

    /// Creates a mesh with one untinted part.
    pub fn from_textured_part(mesh: Mesh, texture: Arc<Texture>) -> Self {
        Self::new([MeshPart { mesh, material: Material { texture, tint: Vec3::ONE } }])
    }

    /// Returns the triangle count of all parts.
    pub fn count_triangles(&self) -> usize {
        self.parts.iter().map(|part| part.mesh.indices.len() / 3).sum()
    }

    /// Returns the minimum and maximum corners of the bounding box.
    pub fn compute_bounds(&self) -> [Vec3; 2] {
        compute_bounds(self.parts.iter().flat_map(|part| &part.mesh.positions).copied())
    }

    /// Returns the surface at a `fragment` from a [`RasterLayer`] of this mesh.
    #[inline]
    pub fn sample_surface(&self, fragment: Fragment) -> SurfaceSample {
        let MeshPart { mesh, material } = &self.parts[usize::from(fragment.part_index)];
        let vertex_index = fragment.vertex_index as usize;
        SurfaceSample {
            albedo: Srgb(fragment.texel).to_linear() * material.tint * mesh.vertex_colours[vertex_index].to_linear(),
            normal: mesh.normals[vertex_index],
            is_translucent: mesh.is_cards,
        }
    }
}
