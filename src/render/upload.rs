//! Converts the crate's meshes and textures to Bevy assets.

use bevy::asset::RenderAssetUsages;
use bevy::camera::primitives::Aabb;
use bevy::camera::visibility::NoAutoAabb;
use bevy::image::{ImageAddressMode, ImageFilterMode, ImageSampler, ImageSamplerDescriptor};
use bevy::mesh::{Indices, PrimitiveTopology};
use bevy::prelude::*;
use bevy::render::render_resource::{
    Extent3d, TextureDimension, TextureFormat, TextureViewDescriptor, TextureViewDimension,
};
use image::RgbaImage;

use super::material::{ForestMaterial, RenderAssetStore, SurfaceKind};
use crate::mesh::{MeshPart, Texture, TexturedMesh, compute_bounds};

/// Bounding box padding for vertex displacement by wind.
const WIND_MARGIN_M: f32 = 1.0;

/// The triangle count of an entity's mesh.
#[derive(Component, Clone, Copy)]
pub(crate) struct TriangleCount(pub usize);

/// The vertex attributes that the shaders read.
#[derive(Default)]
pub(crate) struct VertexBuffers {
    pub positions: Vec<Vec3>,
    pub normals: Vec<Vec3>,
    pub uvs: Vec<Vec2>,
    pub colours: Vec<Vec4>,
    pub indices: Vec<u32>,
}

/// The components needed to render one mesh.
#[derive(Bundle, Clone)]
pub(crate) struct MeshBundle(Mesh3d, MeshMaterial3d<ForestMaterial>, Aabb, NoAutoAabb, TriangleCount);

/// Mesh bundles, each with a flag that is true if the bundle uses the tree's tint.
#[derive(Clone, Default)]
pub(crate) struct Drawable(pub Vec<(MeshBundle, bool)>);

impl VertexBuffers {
    /// Creates vertices from `positions` and `indices`. Other attributes are constants, as the shader computes them.
    pub fn from_positions(positions: Vec<Vec3>, indices: Vec<u32>) -> Self {
        let vertex_count = positions.len();
        Self {
            positions,
            normals: vec![Vec3::Y; vertex_count],
            uvs: vec![Vec2::ZERO; vertex_count],
            colours: vec![Vec4::ONE; vertex_count],
            indices,
        }
    }

    pub fn into_mesh_bundle(
        self,
        [min, max]: [Vec3; 2],
        material: Handle<ForestMaterial>,
        meshes: &mut Assets<Mesh>,
    ) -> MeshBundle {
        let triangle_count = TriangleCount(self.indices.len() / 3);
        let mesh = Mesh::new(PrimitiveTopology::TriangleList, RenderAssetUsages::RENDER_WORLD)
            .with_inserted_attribute(Mesh::ATTRIBUTE_POSITION, self.positions)
            .with_inserted_attribute(Mesh::ATTRIBUTE_NORMAL, self.normals)
            .with_inserted_attribute(Mesh::ATTRIBUTE_UV_0, self.uvs)
            .with_inserted_attribute(Mesh::ATTRIBUTE_COLOR, self.colours)
            .with_inserted_indices(Indices::U32(self.indices));
        MeshBundle(
            Mesh3d(meshes.add(mesh)),
            MeshMaterial3d(material),
            Aabb::from_min_max(min - WIND_MARGIN_M, max + WIND_MARGIN_M),
            NoAutoAabb,
            triangle_count,
        )
    }
}

impl Drawable {
    /// Uploads `textured_mesh`, ignoring its materials' tints.
    pub fn from_textured_mesh(textured_mesh: TexturedMesh, forest: Entity, assets: &mut RenderAssetStore) -> Self {
        let upload_part = |MeshPart { mesh, material }: MeshPart| {
            let material = assets.get_or_create_material(
                forest,
                &material.texture,
                if mesh.is_cards { SurfaceKind::Leaves } else { SurfaceKind::Wood },
            );
            let (bounds, colours) = (
                compute_bounds(mesh.positions.iter().copied()),
                mesh.vertex_colours.iter().map(|shade| shade.to_linear().extend(1.0)).collect(),
            );
            let vertices = VertexBuffers {
                positions: mesh.positions,
                normals: mesh.normals,
                uvs: mesh.uvs,
                colours,
                indices: mesh.indices,
            };
            (vertices.into_mesh_bundle(bounds, material, &mut assets.meshes), mesh.is_cards)
        };
        Self(textured_mesh.parts.into_iter().map(upload_part).collect())
    }

    pub fn count_triangles(&self) -> usize {
        self.0.iter().map(|(bundle, _)| bundle.4.0).sum()
    }
}

/// Converts `texture` to an image with mipmaps.
pub(super) fn create_mipmapped_image(texture: &Texture, address_mode: ImageAddressMode) -> Image {
    let mip_levels: Vec<_> = std::iter::once(&texture.image).chain(texture.get_mipmaps()).collect();
    create_image_from_layers(&[mip_levels], TextureFormat::Rgba8UnormSrgb, address_mode)
}

/// Creates a 2D texture array from `layers`, the mip levels of each layer. All layers must have the same size.
pub(crate) fn create_array_image(layers: &[Vec<&RgbaImage>], format: TextureFormat) -> Image {
    let array_view = TextureViewDescriptor { dimension: Some(TextureViewDimension::D2Array), ..default() };
    Image {
        texture_view_descriptor: Some(array_view),
        ..create_image_from_layers(layers, format, ImageAddressMode::ClampToEdge)
    }
}

pub(super) fn create_image_from_layers(
    layers: &[Vec<&RgbaImage>],
    format: TextureFormat,
    address_mode: ImageAddressMode,
) -> Image {
    let size = Extent3d {
        width: layers[0][0].width(),
        height: layers[0][0].height(),
        depth_or_array_layers: layers.len() as u32,
    };
    let mut image = Image::new_uninit(size, TextureDimension::D2, format, RenderAssetUsages::RENDER_WORLD);
    image.texture_descriptor.mip_level_count = layers[0].len() as u32;
    image.data = Some(layers.iter().flatten().map(|level| level.as_raw().as_slice()).collect::<Vec<_>>().concat());
    image.sampler = ImageSampler::Descriptor(ImageSamplerDescriptor {
        address_mode_u: address_mode,
        address_mode_v: address_mode,
        // Trilinear filtering reduces an alpha-masked texture's coverage, and doubles the cost on a software driver.
        mipmap_filter: if address_mode == ImageAddressMode::Repeat {
            ImageFilterMode::Linear
        } else {
            ImageFilterMode::Nearest
        },
        ..ImageSamplerDescriptor::linear()
    });
    image
}
