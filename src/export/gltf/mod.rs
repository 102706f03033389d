//! Binary glTF 2.0: metres, y up, leaves masked and double-sided.

mod document;
mod packed;

use std::path::Path;

pub use document::{GltfDocument, TextureFiles};
pub use packed::{BufferStorage, PackedMesh, build_float_accessor, encode_texture};
use serde_json::json;

use super::mesh_scene::MeshScene;
use super::placement::{MeshPlacement, group_by_mesh_and_tint};
use crate::common::error::Result;

/// Writes `mesh_scene` as a self-contained `.glb` file.
pub fn write_glb(mesh_scene: &MeshScene, instancing: bool, path: &Path) -> Result<()> {
    let texture_files = TextureFiles::new();
    let mut document = GltfDocument::new(&texture_files);
    for (mesh_index, tints) in group_by_mesh_and_tint(&mesh_scene.placements) {
        let packed = PackedMesh::from_mesh(&mesh_scene.meshes[mesh_index]);
        let geometry = document.add_geometry(&packed);
        for (leaf_tint, placements) in tints {
            let mesh = document.add_mesh(&packed, &geometry, leaf_tint);
            if instancing && placements.len() > 1 {
                let mut node = document.build_instanced_node(mesh, &placements, json!({}));
                node["extras"]["instances"] =
                    placements.iter().map(|placement| mesh_scene.get_node_attributes(placement)).collect();
                document.push_item("nodes", node);
                continue;
            }
            for placement @ MeshPlacement { translation, scale, .. } in placements {
                let mut node = json!({ "name": mesh_scene.get_node_name(placement), "mesh": mesh, "translation": translation.to_array(), "scale": scale.to_array() });
                node["extras"] = mesh_scene.get_node_attributes(placement);
                document.push_item("nodes", node);
            }
        }
    }
    document.write_file(&mesh_scene.georeference, path)
}
