//! Writes one tile's glTF: its ground mesh, and its trees as pickable instances.

use std::path::Path;

use bevy::math::{Quat, Vec3};
use bytemuck::cast_slice;
use serde_json::json;

use super::georeference::TilesetGeoreference;
use super::ground;
use super::lighting::bake_lighting;
use super::metadata::MetadataSchema;
use super::quadtree::Tile;
use super::shared_meshes::SharedMeshes;
use crate::common::error::Result;
use crate::export::gltf::{GltfDocument, PackedMesh, build_float_accessor};
use crate::export::placement::{MeshPlacement, group_by_mesh_and_tint};
use crate::mesh::{compute_bounds, compute_box_corners};
use crate::scene::Scene;

const INSTANCE_FEATURES_EXTENSION: &str = "EXT_instance_features";

/// The data that all tiles share.
pub(super) struct TileWriter<'a> {
    pub scene: &'a Scene,
    pub georeference: &'a TilesetGeoreference,
    pub shared_meshes: SharedMeshes<'a>,
    pub schema: MetadataSchema,
}

impl TileWriter<'_> {
    /// Writes `tile` to `path` and returns the bounding box of its content, y up.
    pub fn write_tile(&self, tile: &Tile, path: &Path) -> Result<[Vec3; 2]> {
        let (transformer, mut document) =
            (self.georeference.create_transformer()?, GltfDocument::new(&self.shared_meshes.textures));
        let mut ground = bake_lighting(ground::build_ground_mesh(tile, self.scene));
        let positions = ground.parts.iter_mut().flat_map(|part| &mut part.mesh.positions);
        positions.for_each(|position| *position = transformer.transform_point(*position));
        let (packed, mut bounding_points) = (PackedMesh::from_mesh(&ground), ground.compute_bounds().to_vec());
        let geometry = document.add_geometry(&packed);
        let mesh = document.add_mesh(&packed, &geometry, None);
        document.push_item("nodes", json!({ "name": "land", "mesh": mesh }));

        if let Some(detail) = tile.detail.filter(|_| !tile.tree_indices.is_empty()) {
            let transform_placement = |&tree: &usize| {
                let placement = &self.shared_meshes.placements[tree];
                MeshPlacement { translation: transformer.transform_point(placement.translation), ..*placement }
            };
            let (placements, mut rows) =
                (tile.tree_indices.iter().map(transform_placement).collect::<Vec<_>>(), Vec::new());
            for (mesh_index, tints) in group_by_mesh_and_tint(&placements) {
                let (packed, mesh_bounds) = &self.shared_meshes.meshes[&(mesh_index, detail)];
                let geometry = document.add_geometry(packed);
                for (leaf_tint, placements) in tints {
                    let (first_row, instance_count) = (rows.len(), placements.len());
                    rows.extend(placements.iter().filter_map(|placement| placement.tree));
                    let feature_ids: Vec<_> = (first_row..rows.len()).map(|row| row as f32).collect();
                    let rotations: Vec<Quat> = rows[first_row..]
                        .iter()
                        .map(|tree| transformer.compute_rotation(self.scene.plot.get_stem_base(tree.position)))
                        .collect();
                    for (MeshPlacement { translation, scale, .. }, rotation) in placements.iter().zip(&rotations) {
                        bounding_points.extend(
                            compute_box_corners(*mesh_bounds).map(|corner| translation + *rotation * (scale * corner)),
                        );
                    }
                    let attributes = json!({
                        "ROTATION": document.add_accessor(cast_slice(&rotations), build_float_accessor("VEC4", instance_count)),
                        "_FEATURE_ID_0": document.add_accessor(cast_slice(&feature_ids), build_float_accessor("SCALAR", instance_count)),
                    });
                    let mesh = document.add_mesh(packed, &geometry, leaf_tint);
                    let mut node = document.build_instanced_node(mesh, &placements, attributes);
                    node["extensions"][INSTANCE_FEATURES_EXTENSION] = json!({ "featureIds": [{ "featureCount": instance_count, "attribute": 0, "propertyTable": 0 }] });
                    document.push_item("nodes", node);
                }
            }
            document.extensions_used.insert(INSTANCE_FEATURES_EXTENSION);
            self.schema.add_property_table(&mut document, &rows);
        }
        document.write_file(&json!({}), path)?;
        Ok(compute_bounds(bounding_points.into_iter()))
    }
}
