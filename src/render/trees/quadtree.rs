//! Quadtree nodes, each with the impostors that represent the trees of its subtree.

use bevy::prelude::*;

use crate::render::material::ForestMaterial;
use crate::render::upload::{MeshBundle, VertexBuffers};

/// The side length of a leaf node.
pub(super) const LEAF_SIZE_M: f32 = 32.0;
/// A node with more than `CLUSTER_GRID_SIZE`² trees clusters them on a grid with this many cells per side.
pub(super) const CLUSTER_GRID_SIZE: usize = 32;

/// A node's level (0 for a leaf) and its grid coordinates at that level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct NodeKey(pub u8, pub IVec2);

impl NodeKey {
    pub fn from_point(point: Vec2) -> Self {
        Self(0, (point / LEAF_SIZE_M).floor().as_ivec2())
    }

    pub fn get_side_m(self) -> f32 {
        LEAF_SIZE_M * (1u32 << self.0) as f32
    }

    pub fn get_parent(self) -> Self {
        Self(self.0 + 1, self.1 >> 1)
    }

    pub fn list_children(self) -> [Self; 4] {
        [IVec2::ZERO, IVec2::X, IVec2::Y, IVec2::ONE].map(|offset| Self(self.0 - 1, 2 * self.1 + offset))
    }
}

/// One impostor.
#[derive(Clone, Copy)]
pub(super) struct Billboard {
    pub stem_base: Vec3,
    /// The billboard's radius and height.
    pub size_m: Vec2,
    pub layer: u8,
    /// The per-channel square root of the linear tint.
    pub tint: [u8; 3],
}

pub(super) struct QuadtreeNode {
    pub billboards: Vec<Billboard>,
    pub bounds: [Vec3; 2],
    /// The maximum `TreeInstance::compute_extent_m` over the node's trees.
    pub max_extent_m: f32,
    pub is_clustered: bool,
    pub version: u32,
}

fn compute_billboard_bounds(billboards: &[Billboard]) -> [Vec3; 2] {
    let get_radius = |billboard: &Billboard| Vec3::new(billboard.size_m.x, 0.0, billboard.size_m.x);
    crate::mesh::compute_bounds(billboards.iter().flat_map(|billboard| {
        [
            billboard.stem_base - get_radius(billboard),
            billboard.stem_base + get_radius(billboard).with_y(billboard.size_m.y),
        ]
    }))
}

impl QuadtreeNode {
    pub fn from_billboards(mut billboards: Vec<Billboard>, max_extent_m: f32, version: u32) -> Self {
        billboards.shrink_to_fit();
        Self { bounds: compute_billboard_bounds(&billboards), billboards, max_extent_m, is_clustered: false, version }
    }

    pub fn from_children(key: NodeKey, children: &[&Self], version: u32) -> Self {
        let mut billboards: Vec<_> = children.iter().flat_map(|child| &child.billboards).copied().collect();
        let exceeds_capacity = billboards.len() > CLUSTER_GRID_SIZE.pow(2);
        if exceeds_capacity {
            billboards = cluster_billboards(&billboards, key);
        }
        let max_extent_m = children.iter().map(|child| child.max_extent_m).fold(0.0, f32::max);
        Self {
            is_clustered: exceeds_capacity || children.iter().any(|child| child.is_clustered),
            ..Self::from_billboards(billboards, max_extent_m, version)
        }
    }
}

/// Keeps the widest billboard of each grid cell, scaled to the cell's total crown area to preserve canopy cover.
fn cluster_billboards(billboards: &[Billboard], key: NodeKey) -> Vec<Billboard> {
    let cell_size_m = key.get_side_m() / CLUSTER_GRID_SIZE as f32;
    let mut clusters: Vec<Option<(Billboard, f32)>> = vec![None; CLUSTER_GRID_SIZE.pow(2)];
    for billboard in billboards {
        let cell = ((billboard.stem_base.xz() - key.1.as_vec2() * key.get_side_m()) / cell_size_m)
            .as_uvec2()
            .min(UVec2::splat(CLUSTER_GRID_SIZE as u32 - 1));
        let (widest, squared_radius_sum_m2) =
            clusters[cell.y as usize * CLUSTER_GRID_SIZE + cell.x as usize].get_or_insert((*billboard, 0.0));
        *squared_radius_sum_m2 += billboard.size_m.x.powi(2);
        if billboard.size_m.x > widest.size_m.x {
            *widest = *billboard;
        }
    }
    let scale_to_cluster = |(billboard, squared_radius_sum_m2): (Billboard, f32)| Billboard {
        size_m: billboard.size_m.with_x(squared_radius_sum_m2.sqrt()),
        ..billboard
    };
    clusters.into_iter().flatten().map(scale_to_cluster).collect()
}

/// Builds one quad per billboard, in the vertex layout of impostor.wesl.
pub(super) fn build_billboard_mesh(
    billboards: &[Billboard],
    material: &Handle<ForestMaterial>,
    meshes: &mut Assets<Mesh>,
) -> MeshBundle {
    let (mut vertices, mut tallest_first) = (VertexBuffers::default(), billboards.to_vec());
    // In a top view, descending height is front-to-back order, which reduces overdraw.
    tallest_first.sort_by(|a, b| b.size_m.y.total_cmp(&a.size_m.y));
    for billboard in tallest_first {
        let (base_index, mirroring) =
            (vertices.positions.len() as u32, 1f32.copysign((97.0 * billboard.stem_base.x).sin()));
        vertices.indices.extend([0, 1, 2, 0, 2, 3].map(|corner| base_index + corner));
        vertices.positions.extend([billboard.stem_base; 4]);
        vertices.normals.extend([billboard.size_m.extend(billboard.layer.into()); 4]);
        vertices.uvs.extend([Vec2::NEG_ONE, Vec2::new(1.0, -1.0), Vec2::ONE, Vec2::new(-1.0, 1.0)]);
        vertices
            .colours
            .extend([Vec3::from(billboard.tint.map(|root| (f32::from(root) / 255.0).powi(2))).extend(mirroring); 4]);
    }
    vertices.into_mesh_bundle(compute_billboard_bounds(billboards), material.clone(), meshes)
}
