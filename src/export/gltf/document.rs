//! Builder for a binary glTF file.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytemuck::cast_slice;
use serde_json::{Value, json};

use super::packed::{
    BufferStorage, PackedArray, PackedMesh, PackedPart, append_aligned, build_float_accessor, build_vec3_accessor,
    encode_texture,
};
use crate::common::colour::Srgb;
use crate::common::error::{Error, InFile, Result};
use crate::export::placement::{MeshPlacement, resolve_tint};

const INSTANCING: &str = "EXT_mesh_gpu_instancing";
const UNLIT: &str = "KHR_materials_unlit";
const VERTEX_BUFFER: u32 = 34962;
const INDEX_BUFFER: u32 = 34963;
const CLAMP_TO_EDGE: u32 = 33071;
const LINEAR: u32 = 9729;
const LINEAR_MIPMAP_LINEAR: u32 = 9987;

/// Maps a texture name to the external file that stores it.
pub type TextureFiles = HashMap<String, String>;

pub struct GltfDocument<'a> {
    /// The top-level arrays. Items are stored as JSON text, which uses a tenth of the memory of a `Value`.
    arrays: BTreeMap<&'static str, Vec<String>>,
    /// The top-level `extensions`.
    pub extensions: serde_json::Map<String, Value>,
    pub extensions_used: BTreeSet<&'static str>,
    binary: Vec<u8>,
    texture_files: &'a TextureFiles,
    /// Texture indices, keyed by address (impostor textures share names) and by whether the texture repeats.
    textures: HashMap<(usize, bool), usize>,
    materials: HashMap<(usize, [u32; 3]), usize>,
}

impl<'a> GltfDocument<'a> {
    pub fn new(texture_files: &'a TextureFiles) -> Self {
        Self {
            // Placeholder for buffer 0, the binary chunk, whose length is only known in `write_file`.
            arrays: BTreeMap::from([("buffers", vec![String::new()])]),
            extensions: serde_json::Map::new(),
            extensions_used: BTreeSet::new(),
            binary: Vec::new(),
            texture_files,
            textures: HashMap::new(),
            materials: HashMap::new(),
        }
    }

    /// Appends `value` to the top-level `array` and returns its index.
    pub fn push_item(&mut self, array: &'static str, value: Value) -> usize {
        let array = self.arrays.entry(array).or_default();
        array.push(value.to_string());
        array.len() - 1
    }

    /// Appends `bytes` to the binary chunk and returns the index of their buffer view.
    pub fn add_buffer_view(&mut self, bytes: &[u8]) -> usize {
        let byte_range = append_aligned(&mut self.binary, bytes);
        self.push_item("bufferViews", build_buffer_view(0, byte_range))
    }

    /// Appends `bytes` to the binary chunk and returns the index of their `accessor`.
    pub fn add_accessor(&mut self, bytes: &[u8], mut accessor: Value) -> usize {
        accessor["bufferView"] = self.add_buffer_view(bytes).into();
        self.push_item("accessors", accessor)
    }

    /// Adds the arrays of `packed` and returns its primitives, without materials.
    pub fn add_geometry(&mut self, packed: &PackedMesh) -> Vec<Value> {
        let (buffer, start) = match &packed.storage {
            BufferStorage::Bytes(bytes) => (0, append_aligned(&mut self.binary, bytes).start),
            BufferStorage::File { name, bytes } => {
                (self.push_item("buffers", json!({ "uri": name, "byteLength": bytes })), 0)
            }
        };
        let mut add_array = |PackedArray { accessor, byte_range: bytes }: &PackedArray, target: u32| {
            let (mut view, mut accessor) =
                (build_buffer_view(buffer, start + bytes.start..start + bytes.end), accessor.clone());
            view["target"] = target.into();
            accessor["bufferView"] = self.push_item("bufferViews", view).into();
            self.push_item("accessors", accessor)
        };
        let build_primitive = |part: &PackedPart| {
            let attributes: Value =
                part.attributes.iter().map(|(name, array)| (*name, add_array(array, VERTEX_BUFFER))).collect();
            json!({ "attributes": attributes, "indices": add_array(&part.indices, INDEX_BUFFER) })
        };
        packed.parts.iter().map(build_primitive).collect()
    }

    /// Adds a mesh with `geometry`, the primitives from [`Self::add_geometry`], and returns the mesh index.
    pub fn add_mesh(&mut self, packed: &PackedMesh, geometry: &[Value], leaf_tint: Option<Srgb>) -> usize {
        let mut primitives = geometry.to_vec();
        for (primitive, part) in primitives.iter_mut().zip(&packed.parts) {
            primitive["material"] = self.get_or_add_material(part, leaf_tint).into();
        }
        self.push_item("meshes", json!({ "primitives": primitives }))
    }

    /// Builds, but does not add, a node that instances `mesh` at `placements`, with the extra
    /// accessors in `attributes`.
    pub fn build_instanced_node(&mut self, mesh: usize, placements: &[&MeshPlacement], mut attributes: Value) -> Value {
        let (translations, scales): (Vec<_>, Vec<_>) =
            placements.iter().map(|placement| (placement.translation, placement.scale)).unzip();
        attributes["TRANSLATION"] =
            self.add_accessor(cast_slice(&translations), build_vec3_accessor(&translations)).into();
        attributes["SCALE"] = self.add_accessor(cast_slice(&scales), build_float_accessor("VEC3", scales.len())).into();
        self.extensions_used.insert(INSTANCING);
        json!({ "mesh": mesh, "extensions": { INSTANCING: { "attributes": attributes } } })
    }

    fn get_or_add_texture(&mut self, part: &PackedPart) -> usize {
        let texture = &part.material.texture;
        let key = (Arc::as_ptr(texture).addr(), part.is_repeating);
        if let Some(&index) = self.textures.get(&key) {
            return index;
        }
        let image = match self.texture_files.get(&texture.name) {
            Some(file) => json!({ "name": texture.name, "uri": file }),
            None => {
                let (bytes, format) = encode_texture(texture, part.is_cards);
                json!({ "name": texture.name, "bufferView": self.add_buffer_view(&bytes), "mimeType": format!("image/{format}") })
            }
        };
        let mut entry = json!({ "source": self.push_item("images", image) });
        // Clamp, because a repeating texture would bleed its opposite edge into each seam.
        if !part.is_repeating {
            let min_filter = if part.is_cards { LINEAR } else { LINEAR_MIPMAP_LINEAR };
            let sampler =
                json!({ "wrapS": CLAMP_TO_EDGE, "wrapT": CLAMP_TO_EDGE, "magFilter": LINEAR, "minFilter": min_filter });
            entry["sampler"] = self.push_item("samplers", sampler).into();
        }
        let index = self.push_item("textures", entry);
        *self.textures.entry(key).or_insert(index)
    }

    fn get_or_add_material(&mut self, part: &PackedPart, leaf_tint: Option<Srgb>) -> usize {
        let (texture, tint) = (self.get_or_add_texture(part), resolve_tint(&part.material, part.is_cards, leaf_tint));
        let key = (texture, tint.to_array().map(f32::to_bits));
        if let Some(&index) = self.materials.get(&key) {
            return index;
        }
        let pbr_parameters = json!({ "baseColorTexture": { "index": texture }, "baseColorFactor": tint.extend(1.0).to_array(), "metallicFactor": 0, "roughnessFactor": 0.9 });
        let alpha_mode = if part.is_cards { "MASK" } else { "OPAQUE" };
        let mut material = json!({ "name": part.material.texture.name, "pbrMetallicRoughness": pbr_parameters, "alphaMode": alpha_mode, "doubleSided": part.is_cards });
        if !part.is_lit {
            material["extensions"][UNLIT] = json!({});
            self.extensions_used.insert(UNLIT);
        }
        let index = self.push_item("materials", material);
        *self.materials.entry(key).or_insert(index)
    }

    /// Writes the file to `path`, with every node in one glTF scene whose metadata is `extras`.
    pub fn write_file(mut self, extras: &Value, path: &Path) -> Result<()> {
        let nodes: Vec<_> = (0..self.arrays["nodes"].len()).collect();
        self.push_item("scenes", json!({ "nodes": nodes, "extras": extras }));
        self.arrays.entry("buffers").or_default()[0] = json!({ "byteLength": self.binary.len() }).to_string();
        for extension in std::mem::take(&mut self.extensions_used) {
            self.push_item("extensionsUsed", extension.into());
            (extension == INSTANCING).then(|| self.push_item("extensionsRequired", extension.into()));
        }
        let extensions = Some(self.extensions).filter(|extensions| !extensions.is_empty()).map(Value::from);
        let mut json_chunk = String::from(r#"{"asset":{"version":"2.0","generator":"crownscape"},"scene":0"#);
        json_chunk.extend(extensions.map(|extensions| format!(r#","extensions":{extensions}"#)));
        json_chunk.extend(self.arrays.into_iter().map(|(name, items)| format!(r#","{name}":[{}]"#, items.join(","))));
        json_chunk.push('}');
        // With the 28 bytes of headers, this starts the binary chunk on an 8-byte boundary.
        let mut json_chunk = json_chunk.into_bytes();
        json_chunk.resize((json_chunk.len() + 4).next_multiple_of(8) - 4, b' ');
        let to_size_error = |_| Error::file(path, "would exceed glTF's limit of 4 GB; lower --triangles");
        let total_size = u32::try_from(28 + json_chunk.len() + self.binary.len()).map_err(to_size_error)?;
        let [version, total_size, json_size, binary_size] =
            [2, total_size, json_chunk.len() as u32, self.binary.len() as u32].map(u32::to_le_bytes);
        let chunks: [&[u8]; 9] =
            [b"glTF", &version, &total_size, &json_size, b"JSON", &json_chunk, &binary_size, b"BIN\0", &self.binary];
        let mut file = BufWriter::new(File::create(path).in_file(path)?);
        chunks.iter().try_for_each(|chunk| file.write_all(chunk)).and_then(|()| file.flush()).in_file(path)
    }
}

fn build_buffer_view(buffer: usize, bytes: Range<usize>) -> Value {
    json!({ "buffer": buffer, "byteOffset": bytes.start, "byteLength": bytes.len() })
}
