//! Groups trees that can share a mesh, and computes each tree's instance transform.

use std::collections::BTreeMap;

use bevy::math::Vec3;

use crate::common::colour::Srgb;
use crate::growth::{BinRatios, ShapeBins, compute_leaf_colour, compute_leaf_tint};
use crate::mesh::Material;
use crate::scene::{Plot, Tree, compute_extents};

/// Trees that share a mesh. The mesh is generated for the tree at index 0, which has the median height.
pub(super) type TreeGroup<'a> = Vec<&'a Tree>;

/// One instance of a mesh.
pub(super) struct MeshPlacement<'a> {
    /// The scene tree that this instance represents.
    pub tree: Option<&'a Tree>,
    pub mesh_index: usize,
    /// Overrides the tint of the mesh's leaves.
    pub leaf_tint: Option<Srgb>,
    pub translation: Vec3,
    pub scale: Vec3,
}

pub(super) fn group_similar_trees<'a>(trees: &'a [Tree], plot: &Plot, bin_ratios: BinRatios) -> Vec<TreeGroup<'a>> {
    let mut groups: BTreeMap<_, TreeGroup> = BTreeMap::new();
    for tree in trees {
        let bins = ShapeBins::from_tree(tree.as_parts(), tree.crown.width_m, bin_ratios);
        groups.entry((&plot.library.resolve_name(&tree.taxon.name).0.id, bins)).or_default().push(tree);
    }
    let move_median_to_front = |mut group: TreeGroup<'a>| {
        let middle = group.len() / 2;
        group.select_nth_unstable_by(middle, |a, b| a.sizes.height_m.value.total_cmp(&b.sizes.height_m.value));
        group.swap(0, middle);
        group
    };
    groups.into_values().map(move_median_to_front).collect()
}

impl<'a> MeshPlacement<'a> {
    pub fn new_at_origin(mesh_index: usize) -> Self {
        Self { tree: None, mesh_index, leaf_tint: None, translation: Vec3::ZERO, scale: Vec3::ONE }
    }

    /// Instantiates the mesh generated for `prototype`, scaled to the height and crown extents of `tree`.
    pub fn from_tree(tree: &'a Tree, prototype: &Tree, mesh_index: usize, plot: &Plot) -> Self {
        let horizontal_scale =
            (compute_extents(&tree.crown.outline) / compute_extents(&prototype.crown.outline)).as_vec2();
        let colour = compute_leaf_colour(plot.library.resolve_name(&tree.taxon.name).0, tree.crown.colour);
        Self {
            tree: Some(tree),
            mesh_index,
            leaf_tint: Some(Srgb::from_linear(compute_leaf_tint(colour))),
            translation: plot.get_stem_base(tree.position),
            scale: Vec3::new(
                horizontal_scale.x,
                (tree.sizes.height_m.value / prototype.sizes.height_m.value) as f32,
                horizontal_scale.y,
            )
            .map(|scale| if scale.is_normal() { scale } else { 1.0 }),
        }
    }
}

/// Returns the linear tint of `material`, or `leaf_tint` if that is `Some` and `is_cards` is true.
pub(super) fn resolve_tint(material: &Material, is_cards: bool, leaf_tint: Option<Srgb>) -> Vec3 {
    leaf_tint.filter(|_| is_cards).map_or(material.tint, Srgb::to_linear)
}

/// Groups `placements` by mesh index, then by leaf tint.
pub(super) fn group_by_mesh_and_tint<'a, 'b>(
    placements: &'b [MeshPlacement<'a>],
) -> BTreeMap<usize, BTreeMap<Option<Srgb>, Vec<&'b MeshPlacement<'a>>>> {
    let mut groups: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for placement in placements {
        groups.entry(placement.mesh_index).or_default().entry(placement.leaf_tint).or_default().push(placement);
    }
    groups
}
