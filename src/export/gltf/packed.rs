//! Packs a mesh into glTF vertex and index arrays.

use std::ops::Range;

use bevy::math::Vec3;
use bytemuck::cast_slice;
use image::buffer::ConvertBuffer;
use serde_json::{Value, json};

use crate::common::image_codec;
use crate::mesh::{Material, Mesh, MeshPart, Texture, TexturedMesh, compute_bounds};

// OpenGL component type constants, as used by glTF.
const UNSIGNED_BYTE: u32 = 5121;
const UNSIGNED_SHORT: u32 = 5123;
const UNSIGNED_INT: u32 = 5125;
const FLOAT: u32 = 5126;

/// A mesh's arrays, concatenated in one buffer.
pub struct PackedMesh {
    pub storage: BufferStorage,
    pub parts: Vec<PackedPart>,
}

/// The storage location of a `PackedMesh` buffer.
pub enum BufferStorage {
    /// In memory, to be copied into the binary chunk.
    Bytes(Vec<u8>),
    /// In an external file, which several documents can share.
    File { name: String, bytes: usize },
}

pub struct PackedPart {
    pub attributes: Vec<(&'static str, PackedArray)>,
    pub indices: PackedArray,
    pub material: Material,
    pub is_cards: bool,
    /// Whether the part has normals. If not, its material is unlit.
    pub is_lit: bool,
    /// Whether the part's texture is tiled.
    pub is_repeating: bool,
}

/// An accessor without a buffer view, and its byte range in the buffer.
pub struct PackedArray {
    pub accessor: Value,
    pub byte_range: Range<usize>,
}

impl PackedMesh {
    pub fn from_mesh(textured_mesh: &TexturedMesh) -> Self {
        let mut buffer = Vec::new();
        let mut add_array =
            |bytes: &[u8], accessor| PackedArray { accessor, byte_range: append_aligned(&mut buffer, bytes) };
        let pack_part = |MeshPart { mesh, material }: &MeshPart| {
            let Mesh { positions, normals, uvs, vertex_colours: shades, indices, is_cards } = mesh;
            let colour_accessor =
                json!({ "componentType": UNSIGNED_BYTE, "normalized": true, "count": shades.len(), "type": "VEC4" });
            let mut attributes = vec![
                ("POSITION", add_array(cast_slice(positions), build_vec3_accessor(positions))),
                ("TEXCOORD_0", add_array(cast_slice(uvs), build_float_accessor("VEC2", uvs.len()))),
                ("COLOR_0", add_array(&shades.iter().flat_map(|shade| shade.0).collect::<Vec<_>>(), colour_accessor)),
            ];
            let is_lit = !normals.is_empty();
            attributes.extend(
                is_lit.then(|| ("NORMAL", add_array(cast_slice(normals), build_float_accessor("VEC3", normals.len())))),
            );
            let build_index_accessor = |component_type: u32| json!({ "componentType": component_type, "count": indices.len(), "type": "SCALAR" });
            let indices = match positions.len() < usize::from(u16::MAX) {
                true => add_array(
                    cast_slice(&indices.iter().map(|&index| index as u16).collect::<Vec<_>>()),
                    build_index_accessor(UNSIGNED_SHORT),
                ),
                false => add_array(cast_slice(indices), build_index_accessor(UNSIGNED_INT)),
            };
            let repeats = uvs.iter().any(|uv| uv.min_element() < 0.0 || uv.max_element() > 1.0);
            PackedPart {
                attributes,
                indices,
                material: material.clone(),
                is_cards: *is_cards,
                is_lit,
                is_repeating: repeats,
            }
        };
        let parts = textured_mesh.parts.iter().map(pack_part).collect();
        Self { storage: BufferStorage::Bytes(buffer), parts }
    }
}

/// Appends `bytes` to `buffer`, pads to the 8-byte alignment that metadata requires, and returns their range.
pub fn append_aligned(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    let start = buffer.len();
    buffer.extend(bytes);
    buffer.resize(buffer.len().next_multiple_of(8), 0);
    start..start + bytes.len()
}

/// Builds an accessor of `count` float elements of `accessor_type`, such as `VEC3`.
pub fn build_float_accessor(accessor_type: &str, count: usize) -> Value {
    json!({ "componentType": FLOAT, "count": count, "type": accessor_type })
}

/// Builds a `VEC3` accessor with the `min` and `max` of `vectors`.
pub fn build_vec3_accessor(vectors: &[Vec3]) -> Value {
    let ([min, max], mut accessor) =
        (compute_bounds(vectors.iter().copied()), build_float_accessor("VEC3", vectors.len()));
    (accessor["min"], accessor["max"]) = (json!(min.to_array()), json!(max.to_array()));
    accessor
}

/// Returns the encoded `texture` and its format: `png` if `is_cards`, as cards need alpha, otherwise `jpeg`.
pub fn encode_texture(texture: &Texture, is_cards: bool) -> (Vec<u8>, &'static str) {
    match is_cards {
        true => (image_codec::encode_png(&texture.image), "png"),
        false => (image_codec::encode_jpeg(&texture.image.convert(), 90), "jpeg"),
    }
}
