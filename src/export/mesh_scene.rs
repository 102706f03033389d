//! The contents of a mesh export: meshes and their instances.

use rayon::prelude::*;
use serde_json::{Value, json};

use super::placement::{MeshPlacement, TreeGroup, group_similar_trees};
use crate::common::colour::Srgb;
use crate::common::error::{Error, Result};
use crate::growth::{BinRatios, Detail, GeneratedTree, build_ground_mesh};
use crate::mesh::TexturedMesh;
use crate::scene::{Column, Scene, get_tree_properties};

const BIN_RATIOS: BinRatios = [1.5, 1.4, 1.4, 1.4];
/// Tints are quantized to steps of this many sRGB levels, so that trees can share materials.
const TINT_STEP: u8 = 10;
pub(super) const GROUND_CELL_M: f32 = 2.0;
/// Number of meshes sampled to estimate the triangle count at each level of detail.
const SAMPLE_MESH_COUNT: usize = 24;
const IMPOSTOR_TRIANGLES: usize = 6;

/// The meshes, instances and metadata to write.
pub struct MeshScene<'a> {
    pub(super) meshes: Vec<TexturedMesh>,
    pub(super) placements: Vec<MeshPlacement<'a>>,
    /// The CRS, the map coordinates of the origin, and the axis convention.
    pub(super) georeference: Value,
    /// Name and attributes of the one mesh that is not a scene tree: the ground or a standalone tree.
    standalone_node: (String, Value),
    columns: Vec<Column>,
    /// The trees' level of detail.
    pub detail: Detail,
}

/// Limits on the detail of an exported scene.
#[derive(Clone, Copy, Debug)]
pub struct MeshBudget {
    /// Maximum triangle count, counting a shared mesh once per instance.
    pub max_triangles: usize,
    /// Whether each tree has a unique mesh, generated from its outline. Impostors are always shared.
    pub is_unique: bool,
}

impl<'a> MeshScene<'a> {
    /// Creates a mesh scene of `generated_tree`, with the stem base at the origin.
    pub fn from_tree(generated_tree: &GeneratedTree, detail: Detail, attributes: Value) -> Self {
        let (meshes, placements) = (vec![generated_tree.build_mesh(detail)], vec![MeshPlacement::new_at_origin(0)]);
        let standalone_node = (generated_tree.species.id.clone(), attributes);
        Self { meshes, placements, georeference: json!({}), standalone_node, columns: Vec::new(), detail }
    }

    /// Creates a mesh scene of the ground and `trees`, at the finest level of detail within `budget`.
    pub fn from_scene(Scene { plot, trees }: &'a Scene, budget: MeshBudget) -> Result<Self> {
        let ground = build_ground_mesh(plot, if plot.terrain.is_flat() { f32::MAX } else { GROUND_CELL_M });
        let min_triangles = ground.count_triangles() + IMPOSTOR_TRIANGLES * trees.len();
        let budget_error =
            Error::parameter("--triangles", budget.max_triangles, format!("at least {min_triangles} for this scene"));
        if budget.max_triangles < min_triangles {
            return Err(budget_error);
        }
        let shared_groups = group_similar_trees(trees, plot, BIN_RATIOS);
        let unique_groups: Option<Vec<TreeGroup>> =
            budget.is_unique.then(|| trees.iter().map(|tree| vec![tree]).collect());
        let generate_meshes = |groups: &[&TreeGroup], detail| -> Result<(Vec<TexturedMesh>, usize)> {
            let meshes: Vec<_> = groups
                .par_iter()
                .map(|group| Ok(GeneratedTree::from_tree(group[0], plot, 0.0)?.build_mesh(detail)))
                .collect::<Result<_>>()?;
            let triangle_count =
                meshes.iter().zip(groups).map(|(mesh, group)| mesh.count_triangles() * group.len()).sum();
            Ok((meshes, triangle_count))
        };
        for detail in Detail::ALL {
            // Impostors are always shared and never tinted: each texture takes 256 KB and has its colours baked in.
            let is_mesh = detail != Detail::Impostor;
            let groups = unique_groups.as_ref().filter(|_| is_mesh).unwrap_or(&shared_groups);
            let sample: Vec<_> = groups.iter().step_by(groups.len() / SAMPLE_MESH_COUNT + 1).collect();
            let sampled_tree_count = sample.iter().map(|group| group.len()).sum::<usize>().max(1);
            if generate_meshes(&sample, detail)?.1 * trees.len() / sampled_tree_count
                > budget.max_triangles.saturating_add(budget.max_triangles / 4)
            {
                continue;
            }
            let (mut meshes, triangle_count) = generate_meshes(&groups.iter().collect::<Vec<_>>(), detail)?;
            if triangle_count + ground.count_triangles() <= budget.max_triangles {
                let mut placements = vec![MeshPlacement::new_at_origin(meshes.len())];
                for (mesh_index, group) in groups.iter().enumerate() {
                    placements.extend(group.iter().map(|tree| {
                        let placement = MeshPlacement::from_tree(tree, group[0], mesh_index, plot);
                        MeshPlacement {
                            leaf_tint: placement.leaf_tint.filter(|_| is_mesh).map(quantize_tint),
                            ..placement
                        }
                    }));
                }
                placements.sort_by_key(|placement| placement.tree.map(|tree| tree.id));
                meshes.push(ground);
                let georeference = json!({ "crs": plot.georeference.crs, "origin": plot.georeference.frame.origin.to_array(), "axes": "x east, y up, z south" });
                let (standalone_node, columns) = (("ground".to_owned(), json!({})), Column::list_for_trees(trees));
                return Ok(Self { meshes, placements, georeference, standalone_node, columns, detail });
            }
        }
        Err(budget_error)
    }

    /// The triangle count over all instances.
    pub fn count_triangles(&self) -> usize {
        self.placements.iter().map(|placement| self.meshes[placement.mesh_index].count_triangles()).sum()
    }

    /// The number of distinct meshes, including the ground.
    pub fn count_meshes(&self) -> usize {
        self.meshes.len()
    }

    pub(super) fn get_node_name(&self, placement: &MeshPlacement) -> String {
        placement.tree.map_or_else(|| self.standalone_node.0.clone(), |tree| format!("tree-{}", tree.id.0))
    }

    pub(super) fn get_node_attributes(&self, placement: &MeshPlacement) -> Value {
        placement
            .tree
            .map_or_else(|| self.standalone_node.1.clone(), |tree| get_tree_properties(tree, &self.columns).into())
    }
}

fn quantize_tint(tint: Srgb) -> Srgb {
    Srgb(tint.0.map(|level| level / TINT_STEP * TINT_STEP + TINT_STEP / 2))
}
