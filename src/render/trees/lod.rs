//! Selects the level of detail (LOD) of each tree and quadtree node for the current frame.

use std::f32::consts::TAU;

use bevy::ecs::entity::EntityHashMap;
use bevy::prelude::*;

use super::fading::{DrawKey, DrawList};
use super::index::{SpatialIndex, TreeInstance};
use super::mesh_cache::{MeshCache, MeshKey};
use super::prototypes::{PrototypeCache, TreePrototype};
use super::quadtree::{CLUSTER_GRID_SIZE, NodeKey, build_billboard_mesh};
use crate::common::random::{mix_seed, unit_float_from_bits};
use crate::growth::{Detail, MeshOf, MeshRequest};
use crate::render::Quality;
use crate::render::camera_view::{CameraQuery, CameraView};
use crate::render::material::SceneUniforms;
use crate::render::quality::{LodTier, QualityLimits};
use crate::render::upload::Drawable;

/// The detail scale outside the frustum, where trees are needed only for shadows and for camera rotation.
const OFFSCREEN_DETAIL_FRACTION: f32 = 0.4;
/// The screen size multiplier for objects already at a higher LOD, which prevents flicker between two levels.
const HYSTERESIS: f32 = 1.15;

/// The largest screen scale of a bounding box in any view, and whether it intersects any frustum.
#[derive(Clone, Copy, Default)]
struct ScreenCoverage {
    px_per_m: f32,
    is_visible: bool,
}

impl ScreenCoverage {
    fn from_bounds(bounds: [Vec3; 2], views: &[CameraView]) -> Self {
        views.iter().fold(Self::default(), |coverage, view| {
            let is_visible = view.intersects_frustum(bounds);
            let offscreen_scale = if view.is_orthographic() { 0.02 } else { OFFSCREEN_DETAIL_FRACTION };
            let px_per_m = view.compute_px_per_m(bounds) * if is_visible { 1.0 } else { offscreen_scale };
            Self { px_per_m: coverage.px_per_m.max(px_per_m), is_visible: coverage.is_visible || is_visible }
        })
    }
}

/// The remaining budgets of off-screen trees (index 0) and visible trees (index 1).
struct DrawBudget([usize; 2]);

impl DrawBudget {
    fn new(amount: usize) -> Self {
        Self([(amount as f32 * OFFSCREEN_DETAIL_FRACTION) as usize, amount])
    }

    /// Subtracts `amount` and returns true if the budget allows. Otherwise zeroes the budget, so that smaller trees are
    /// never assigned a higher LOD.
    fn try_consume_budget(&mut self, amount: usize, is_visible: bool) -> bool {
        let remaining = self.0[usize::from(is_visible)].checked_sub(amount.max(1));
        self.0[usize::from(is_visible)] = remaining.unwrap_or(0);
        remaining.is_some()
    }
}

/// Returns the nodes to draw as impostor batches, and the leaf nodes whose trees are drawn individually.
fn partition_nodes(
    index: &SpatialIndex,
    views: &[CameraView],
    limits: &QualityLimits,
    draw_list: &DrawList,
) -> [Vec<NodeKey>; 2] {
    let min_mesh_px = limits.lod_levels.last().map_or(f32::MAX, |level| level.1);
    let (mut stack, mut batched, mut near_leaves) =
        (index.roots.iter().copied().collect::<Vec<_>>(), Vec::new(), Vec::new());
    while let Some(key) = stack.pop() {
        let Some(node) = index.nodes.get(&key) else { continue };
        let ScreenCoverage { px_per_m, is_visible } = ScreenCoverage::from_bounds(node.bounds, views);
        let px_per_m = px_per_m * if draw_list.is_active(&DrawKey::Node(key, node.version)) { 1.0 } else { HYSTERESIS };
        let needs_meshes = node.max_extent_m * px_per_m > min_mesh_px;
        match key.0 {
            0 if needs_meshes => near_leaves.push((px_per_m, is_visible, key)),
            1.. if needs_meshes
                || node.is_clustered
                    && key.get_side_m() * px_per_m > limits.max_cluster_px * CLUSTER_GRID_SIZE as f32 =>
            {
                stack.extend(key.list_children());
            }
            _ => batched.push(key),
        }
    }
    near_leaves.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.2.1.to_array().cmp(&b.2.1.to_array())));
    let (mut budget, mut individual) = (DrawBudget::new(limits.max_individual_trees), Vec::new());
    for (_, is_visible, key) in near_leaves {
        // The 4 nearest nodes are drawn individually even if they exceed the budget.
        let is_individual = budget.try_consume_budget(index.instances[&key].len(), is_visible) || individual.len() < 4;
        if is_individual { &mut individual } else { &mut batched }.push(key);
    }
    [batched, individual]
}

pub(super) fn select_lods(
    mut commands: Commands,
    mut forests: Query<(Entity, &SpatialIndex, &PrototypeCache, &mut DrawList)>,
    (cameras, quality, uniforms): (CameraQuery, Res<Quality>, Res<SceneUniforms>),
    (mut mesh_cache, mut meshes): (ResMut<MeshCache>, ResMut<Assets<Mesh>>),
    mut selected_levels: Local<EntityHashMap<usize>>,
) {
    let (limits, previous_levels) = (quality.get_limits(), std::mem::take(&mut *selected_levels));
    for (forest, index, prototypes, mut draw_list) in forests.iter_mut().filter(|_| uniforms.photo_weight == 0.0) {
        let views = cameras.list_views(forest, uniforms.slab);
        let [batched, individual] = partition_nodes(index, &views, &limits, &draw_list);
        for (key, node) in batched.into_iter().map(|key| (key, &index.nodes[&key])) {
            draw_list.request_draw(DrawKey::Node(key, node.version), || {
                let bundle = build_billboard_mesh(&node.billboards, &prototypes.impostor_material, &mut meshes);
                (Drawable(vec![(bundle, false)]), Transform::IDENTITY)
            });
        }
        let mut instances: Vec<_> = individual
            .iter()
            .flat_map(|key| &index.instances[key])
            .map(|instance| {
                let level = previous_levels.get(&instance.entity).copied().unwrap_or(limits.lod_levels.len());
                (measure_screen_size(instance, &views, level as f32 / limits.lod_levels.len() as f32), instance)
            })
            .collect();
        instances.sort_by(|a, b| b.0.0.total_cmp(&a.0.0).then(a.1.id.cmp(&b.1.id)));
        let mut budgets: Vec<_> = limits.lod_levels.iter().map(|level| DrawBudget::new(level.2)).collect();
        for (screen_size, instance) in instances {
            let prototype = &prototypes.prototypes[usize::from(instance.prototype_index)];
            let get_unique_drawable = |detail| {
                let TreeInstance { entity, version, prototype_key, .. } = *instance;
                let request = MeshRequest { detail, is_leafless: prototype_key.is_leafless };
                let spawn_request = |pending_mesh| _ = commands.spawn((pending_mesh, request, MeshOf(entity)));
                mesh_cache
                    .get_or_request_mesh(forest, MeshKey::Tree { entity, version, request }, spawn_request)
                    .cloned()
            };
            let (tier, drawable) =
                match select_level(screen_size, prototype, &limits, &mut budgets, get_unique_drawable) {
                    Some((level, drawable)) => {
                        selected_levels.insert(instance.entity, level);
                        (limits.lod_levels[level].0, drawable)
                    }
                    None => (LodTier::Impostor, prototype.get_drawable(None).clone()),
                };
            let TreeInstance { entity, version, prototype_index, tint, .. } = *instance;
            draw_list.request_draw(DrawKey::Tree { entity, version, prototype_index, tint, tier }, || {
                (drawable, compute_instance_transform(instance, prototype, tier))
            });
        }
    }
}

/// Returns the tree's size in pixels, and whether it is visible. `previous_coarseness` is from 0 (the finest level) to 1.
fn measure_screen_size(instance: &TreeInstance, views: &[CameraView], previous_coarseness: f32) -> (f32, bool) {
    let radius = Vec3::new(instance.size_m.x, 0.0, instance.size_m.x) / 2.0;
    let bounds = [instance.stem_base - radius, instance.stem_base + radius.with_y(instance.size_m.y)];
    let ScreenCoverage { px_per_m, is_visible } = ScreenCoverage::from_bounds(bounds, views);
    (instance.compute_extent_m() * px_per_m * HYSTERESIS.powf(1.0 - previous_coarseness), is_visible)
}

/// Returns the index and mesh of the finest level that is eligible at `size_px`, loaded, and within its budget.
fn select_level(
    (size_px, is_visible): (f32, bool),
    prototype: &TreePrototype,
    limits: &QualityLimits,
    budgets: &mut [DrawBudget],
    mut get_unique_drawable: impl FnMut(Detail) -> Option<Drawable>,
) -> Option<(usize, Drawable)> {
    let mut levels = limits.lod_levels.iter().enumerate().filter(|(_, level)| size_px >= level.1);
    levels.find_map(|(level, &(tier, _, max_triangles))| {
        let drawable = match tier {
            LodTier::Shared(detail) => Some(prototype.get_drawable(Some(detail)).clone()),
            LodTier::Unique(detail) if budgets[level].0[usize::from(is_visible)] > 0 => get_unique_drawable(detail),
            _ => return None,
        };
        // A pending mesh reserves 1/16 of the budget, so that no more are requested than will be drawn.
        let triangle_count = drawable.as_ref().map_or(max_triangles / 16, Drawable::count_triangles);
        let is_within_budget = budgets[level].try_consume_budget(triangle_count, is_visible);
        Some((level, drawable.filter(|drawable| is_within_budget && !drawable.0.is_empty())?))
    })
}

fn compute_instance_transform(instance: &TreeInstance, prototype: &TreePrototype, tier: LodTier) -> Transform {
    let (transform, scale) =
        (Transform::from_translation(instance.stem_base), (instance.size_m / prototype.size_m).xyx());
    let rotation = Quat::from_rotation_y(TAU * unit_float_from_bits(mix_seed(2, instance.id.0)));
    match tier {
        LodTier::Unique(_) => transform,
        LodTier::Shared(_) => transform.with_scale(scale).with_rotation(rotation),
        LodTier::Impostor => transform.with_scale(scale),
    }
}
