//! The meshes and textures shared by all tiles, stored in external files that a viewer fetches once.

use std::collections::{BTreeMap, BTreeSet};

use bevy::math::{DVec3, Vec3};
use rayon::prelude::*;

use super::files::TilesetOutput;
use super::lighting::bake_lighting;
use super::quadtree::Tile;
use crate::common::colour::Srgb;
use crate::common::error::Result;
use crate::export::gltf::{BufferStorage, PackedMesh, TextureFiles, encode_texture};
use crate::export::placement::{MeshPlacement, group_similar_trees};
use crate::growth::{BinRatios, Detail, GeneratedTree};
use crate::mesh::compute_bounds;
use crate::scene::{Scene, Tree};

/// Coarse bins, because each combination of mesh and tint in a tile costs one draw call.
const BIN_RATIOS: BinRatios = [2.0, 1.6, f64::INFINITY, 1.8];
const MAX_TINTS_PER_SPECIES: usize = 6;
/// A group of tints whose range is at most this many sRGB levels is not split.
const TINT_TOLERANCE_LEVELS: f32 = 20.0;

pub(super) struct SharedMeshes<'a> {
    /// One placement per scene tree, in the same order.
    pub placements: Vec<MeshPlacement<'a>>,
    /// Packed meshes and their bounding boxes, keyed by mesh index and by each level of detail that a tile uses.
    pub meshes: BTreeMap<(usize, Detail), (PackedMesh, [Vec3; 2])>,
    pub textures: TextureFiles,
}

impl<'a> SharedMeshes<'a> {
    /// Generates and writes the meshes and textures that `tiles` use.
    pub fn write_shared_meshes(
        Scene { plot, trees }: &'a Scene,
        tiles: &[&Tile],
        files: &TilesetOutput,
    ) -> Result<Self> {
        let (groups, mut placements) = (group_similar_trees(trees, plot, BIN_RATIOS), Vec::with_capacity(trees.len()));
        let get_species_id = |group: &[&Tree]| &plot.library.resolve_name(&group[0].taxon.name).0.id;
        let indexed_groups: Vec<_> = groups.iter().enumerate().collect();
        for groups in indexed_groups.chunk_by(|a, b| get_species_id(a.1) == get_species_id(b.1)) {
            let first_index = placements.len();
            for &(mesh_index, group) in groups {
                placements.extend(group.iter().map(|tree| MeshPlacement::from_tree(tree, group[0], mesh_index, plot)));
            }
            quantize_tints(&mut placements[first_index..]);
        }
        placements.sort_unstable_by_key(|placement| placement.tree.map(|tree| tree.id));

        let mut required_details = vec![BTreeSet::new(); groups.len()];
        for (tile, detail) in tiles.iter().filter_map(|tile| Some((tile, tile.detail?))) {
            for &tree in &tile.tree_indices {
                required_details[placements[tree].mesh_index].insert(detail);
            }
        }
        let generate_meshes = |(mesh_index, group): (usize, &Vec<_>)| -> Result<Vec<_>> {
            let generated_tree = GeneratedTree::from_tree(group[0], plot, 0.0)?;
            let pack_mesh = |&detail: &Detail| {
                let mesh = bake_lighting(generated_tree.build_mesh(detail));
                let mut packed = PackedMesh::from_mesh(&mesh);
                if let BufferStorage::Bytes(bytes) = &packed.storage {
                    packed.storage = BufferStorage::File {
                        name: files.write_shared_file("shape", bytes, "bin")?,
                        bytes: bytes.len(),
                    };
                }
                Ok(((mesh_index, detail), (packed, mesh.compute_bounds())))
            };
            required_details[mesh_index].iter().map(pack_mesh).collect()
        };
        let generated: Vec<_> = indexed_groups.into_par_iter().map(generate_meshes).collect::<Result<_>>()?;
        let (meshes, mut textures): (BTreeMap<_, _>, _) =
            (generated.into_iter().flatten().collect(), TextureFiles::new());
        for part in meshes.values().flat_map(|(packed, _)| &packed.parts) {
            let texture = &part.material.texture;
            if !textures.contains_key(&texture.name) {
                let (bytes, extension) = encode_texture(texture, part.is_cards);
                textures.insert(texture.name.clone(), files.write_shared_file("texture", &bytes, extension)?);
            }
        }
        Ok(Self { placements, meshes, textures })
    }
}

/// Quantizes the leaf tints by splitting the widest colour range at its midpoint, which preserves rare colours.
fn quantize_tints(placements: &mut [MeshPlacement]) {
    let get_tint = |placement: &MeshPlacement| Vec3::from(placement.leaf_tint.unwrap_or_default().0.map(f32::from));
    let compute_range =
        |group: &[&mut MeshPlacement]| compute_bounds(group.iter().map(|placement| get_tint(placement)));
    let mut groups: Vec<Vec<_>> = vec![placements.iter_mut().collect()];
    while groups.len() < MAX_TINTS_PER_SPECIES {
        let ranges = groups.iter().map(|group| compute_range(group)).enumerate();
        let widest = ranges.max_by_key(|(_, [min, max])| (*max - *min).max_element() as u32);
        let Some((index, [min, max])) =
            widest.filter(|(_, [min, max])| (*max - *min).max_element() > TINT_TOLERANCE_LEVELS)
        else {
            break;
        };
        let channel = (max - min).max_position();
        let is_below_midpoint =
            |placement: &&mut MeshPlacement| get_tint(placement)[channel] < min[channel].midpoint(max[channel]);
        let halves: (Vec<_>, Vec<_>) = groups.swap_remove(index).into_iter().partition(is_below_midpoint);
        groups.extend([halves.0, halves.1]);
    }
    for group in groups {
        let mean = group.iter().map(|placement| get_tint(placement).as_dvec3()).sum::<DVec3>() / group.len() as f64;
        group
            .into_iter()
            .for_each(|placement| placement.leaf_tint = Some(Srgb(mean.to_array().map(|level| level.round() as u8))));
    }
}
