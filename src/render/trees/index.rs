//! The spatial index: a quadtree of the visible trees, with the per-tree data that rendering needs.

use std::sync::Arc;

use bevy::ecs::entity::{EntityHashMap, EntityHashSet};
use bevy::platform::collections::{HashMap, HashSet};
use bevy::prelude::*;

use super::prototypes::{PrototypeCache, PrototypeKey, compute_equivalent_diameter_m, start_prototype_task};
use super::quadtree::{Billboard, NodeKey, QuadtreeNode};
use crate::common::random::{mix_seed, unit_float_from_bits};
use crate::growth::{compute_leaf_colour, compute_leaf_tint};
use crate::render::time_and_weather::Season;
use crate::render::{TreeAppearance, TreeStyle};
use crate::scene::species::Library;
use crate::scene::{AppliedSpec, Forest, ForestChanges, ForestTrees, Jobs, Plot, TreeId, TreeParts, TreeRef};

/// Root nodes are 65 km wide.
const ROOT_LEVEL: u8 = 11;
/// The leaf albedo of a tree whose override colour is white.
const COLOURED_LEAF_ALBEDO: f32 = 0.6;

/// The render data of one tree.
#[derive(Clone, Copy)]
pub(crate) struct TreeInstance {
    pub entity: Entity,
    pub(super) id: TreeId,
    pub stem_base: Vec3,
    /// The crown's equivalent-circle diameter, and the tree's height.
    pub size_m: Vec2,
    pub crown_base_m: f32,
    pub(super) prototype_key: PrototypeKey,
    pub(super) prototype_index: u8,
    pub(super) tint: [u8; 3],
    /// A version number that changes whenever the tree's mesh must be regenerated.
    pub(super) version: u32,
}

impl TreeInstance {
    /// Returns the geometric mean of crown width and height, which selects the LOD.
    pub fn compute_extent_m(&self) -> f32 {
        self.size_m.element_product().sqrt()
    }
}

#[derive(Component, Default)]
pub(crate) struct SpatialIndex {
    pub(super) instances: HashMap<NodeKey, Vec<TreeInstance>>,
    pub(super) nodes: HashMap<NodeKey, QuadtreeNode>,
    pub(super) roots: HashSet<NodeKey>,
    /// The versions of the trees that changed since `epoch`.
    versions: EntityHashMap<u32>,
    epoch: u32,
    update_count: u32,
    library: Arc<Library>,
}

impl SpatialIndex {
    /// Returns the instances of each leaf node for which `accepts_bounds` is true of the node and all its ancestors.
    pub fn query_instances(&self, accepts_bounds: impl Fn([Vec3; 2]) -> bool) -> impl Iterator<Item = &TreeInstance> {
        let (mut stack, mut leaves) = (self.roots.iter().copied().collect::<Vec<_>>(), Vec::new());
        while let Some(key) = stack.pop() {
            match self.nodes.get(&key).filter(|node| accepts_bounds(node.bounds)) {
                Some(_) if key.0 == 0 => leaves.push(&self.instances[&key]),
                Some(_) => stack.extend(key.list_children()),
                None => {}
            }
        }
        leaves.into_iter().flatten()
    }

    /// A generation counter that changes when the forest is spawned or its species library is replaced.
    pub(super) fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Iterates over the leaf nodes that are unbuilt, or contain a tree whose nearest prototype has changed.
    fn iter_outdated_leaves(&self, prototypes: &PrototypeCache) -> impl Iterator<Item = NodeKey> {
        let is_outdated =
            |instance: &TreeInstance| prototypes.get_index(instance.prototype_key) != Some(instance.prototype_index);
        self.instances
            .iter()
            .filter(move |(key, instances)| !self.nodes.contains_key(*key) || instances.iter().any(is_outdated))
            .map(|(key, _)| *key)
    }

    /// Rebuilds the leaf nodes in `dirty_keys` and all their ancestors.
    fn rebuild_nodes(&mut self, mut dirty_keys: HashSet<NodeKey>, prototypes: &PrototypeCache) {
        for level in 0..=ROOT_LEVEL {
            for &key in &dirty_keys {
                match if level == 0 { self.build_leaf_node(key, prototypes) } else { self.build_branch_node(key) } {
                    Some(node) => drop(self.nodes.insert(key, node)),
                    None => drop(self.nodes.remove(&key)),
                }
            }
            self.roots.extend(dirty_keys.iter().filter(|_| level == ROOT_LEVEL));
            dirty_keys = dirty_keys.into_iter().map(NodeKey::get_parent).collect();
        }
    }

    fn build_leaf_node(&mut self, key: NodeKey, prototypes: &PrototypeCache) -> Option<QuadtreeNode> {
        let instances = self.instances.get_mut(&key)?;
        for instance in instances.iter_mut() {
            instance.prototype_index = prototypes.get_index(instance.prototype_key)?;
        }
        instances.shrink_to_fit();
        let to_billboard = |instance: &TreeInstance| {
            let prototype = &prototypes.prototypes[usize::from(instance.prototype_index)];
            Billboard {
                stem_base: instance.stem_base,
                size_m: prototype.billboard_size_m * instance.size_m / prototype.size_m,
                layer: instance.prototype_index,
                tint: instance.tint,
            }
        };
        Some(QuadtreeNode::from_billboards(
            instances.iter().map(to_billboard).collect(),
            instances.iter().map(TreeInstance::compute_extent_m).reduce(f32::max)?,
            self.update_count,
        ))
    }

    fn build_branch_node(&self, key: NodeKey) -> Option<QuadtreeNode> {
        let children: Vec<_> = key.list_children().iter().filter_map(|child| self.nodes.get(child)).collect();
        (!children.is_empty()).then(|| QuadtreeNode::from_children(key, &children, self.update_count))
    }
}

type IndexedTree<'a> = (Entity, TreeRef<'a>, Option<&'a AppliedSpec>);

pub(super) fn update_spatial_indices(
    mut jobs: ResMut<Jobs>,
    mut forests: Query<(Entity, &Forest, &ForestChanges, Option<&ForestTrees>, &mut SpatialIndex, &mut PrototypeCache)>,
    trees: Query<(Entity, TreeParts, Option<&AppliedSpec>)>,
    (style, season): (Res<TreeStyle>, Res<Season>),
) {
    for (forest, Forest { plot }, changes, members, index, mut prototypes) in &mut forests {
        let is_new_scene = changes.is_spawned || !Arc::ptr_eq(&index.library, &plot.library);
        let is_full_rebuild = is_new_scene || style.is_changed() || season.is_changed();
        if !is_full_rebuild && changes.trees.is_empty() && !prototypes.has_new_indices {
            continue;
        }
        let index = index.into_inner();
        index.update_count += 1;
        if is_new_scene {
            (*prototypes, index.versions, index.epoch, index.library) =
                (default(), default(), index.update_count, plot.library.clone());
        }
        if is_full_rebuild {
            (index.instances, index.nodes, index.roots) = default();
        }
        let changed: EntityHashSet = changes.trees.iter().map(|(entity, _)| *entity).collect();
        let inserted = members.map_or_default(|members| match is_full_rebuild {
            true => members.list_sorted_entities(),
            false => changed.iter().copied().filter(|entity| members.collection().contains(entity)).collect(),
        });
        let inserted = trees.iter_many(inserted).matched();
        let (mut dirty_keys, tree_counts) = replace_instances(index, &changed, inserted, (plot, &style, *season));
        let new_keys = prototypes.register_keys(tree_counts);
        if !new_keys.is_empty() {
            start_prototype_task(&mut jobs, forest, index.epoch, new_keys, plot.library.clone());
        }
        if std::mem::take(&mut prototypes.has_new_indices) {
            dirty_keys.extend(index.iter_outdated_leaves(&prototypes));
        }
        index.rebuild_nodes(dirty_keys, &prototypes);
    }
}

/// Removes the instances of `changed`, and adds those of `inserted`.
/// Returns the leaf nodes to rebuild, and the number of inserted trees of each prototype key.
fn replace_instances<'a>(
    index: &mut SpatialIndex,
    changed: &EntityHashSet,
    inserted: impl Iterator<Item = IndexedTree<'a>>,
    (plot, style, season): (&Plot, &TreeStyle, Season),
) -> (HashSet<NodeKey>, HashMap<PrototypeKey, usize>) {
    let mut dirty_keys = HashSet::new();
    index.versions.retain(|entity, _| !changed.contains(entity));
    for (key, instances) in &mut index.instances {
        if instances.extract_if(.., |instance| changed.contains(&instance.entity)).count() > 0 {
            dirty_keys.insert(*key);
        }
    }

    let (library, mut tree_counts) = (plot.library.iter().collect::<Vec<_>>(), HashMap::new());
    for (entity, tree, applied_spec) in inserted {
        if changed.contains(&entity) {
            index.versions.insert(entity, index.update_count);
        }
        let colour_override = match style.get_appearance(tree) {
            TreeAppearance::Natural => None,
            TreeAppearance::Coloured(colour) => Some(COLOURED_LEAF_ALBEDO * colour.to_linear().to_vec3()),
            TreeAppearance::Hidden => continue,
        };
        let species = plot.library.resolve_name(&tree.taxon.name).0;
        let (colour, is_leafless) = season.compute_foliage_colour(
            species,
            compute_leaf_colour(species, tree.crown.colour),
            unit_float_from_bits(mix_seed(1, tree.id.0)),
        );
        let tint = compute_leaf_tint(colour_override.unwrap_or(colour));
        let (size_m, crown_base_m) = (
            Vec2::new(compute_equivalent_diameter_m(tree.crown.area_m2 as f32), tree.sizes.height_m.value as f32),
            tree.sizes.crown_base_m as f32,
        );
        let species_index = library.iter().take_while(|other| !Arc::ptr_eq(other, species)).count() as u16;
        let instance = TreeInstance {
            entity,
            id: *tree.id,
            stem_base: applied_spec
                .and_then(|spec| spec.get_stem_base(*tree.position))
                .unwrap_or_else(|| plot.get_stem_base(*tree.position)),
            size_m,
            crown_base_m,
            prototype_key: PrototypeKey::new(species_index, is_leafless, tree, size_m.x),
            prototype_index: 0,
            tint: tint.to_array().map(|channel| (255.0 * channel.sqrt()) as u8),
            version: index.versions.get(&entity).copied().unwrap_or(index.epoch),
        };
        let key = NodeKey::from_point(instance.stem_base.xz());
        *tree_counts.entry(instance.prototype_key).or_insert(0) += 1;
        index.instances.entry(key).or_default().push(instance);
        dirty_keys.insert(key);
    }
    (dirty_keys, tree_counts)
}
