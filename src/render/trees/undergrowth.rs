//! Requests patches of grass and ferns around each camera.

use bevy::platform::collections::HashSet;
use bevy::prelude::*;

use super::fading::{DrawKey, DrawList};
use super::index::SpatialIndex;
use super::mesh_cache::{MeshCache, MeshKey};
use crate::common::random::{SeededRng, mix_seed};
use crate::growth::{TreeMesh, generate_undergrowth};
use crate::render::camera_view::CameraQuery;
use crate::render::canopy::CanopyMap;
use crate::render::material::SceneUniforms;
use crate::render::{ForestGround, Quality, TimeAndWeather};
use crate::scene::{Forest, Jobs};

const PATCH_SIZE_M: f32 = 8.0;

pub(super) fn request_undergrowth(
    mut commands: Commands,
    mut forests: Query<(Entity, &Forest, &ForestGround, &CanopyMap, &SpatialIndex, &mut DrawList)>,
    (cameras, quality, conditions, uniforms): (CameraQuery, Res<Quality>, Res<TimeAndWeather>, Res<SceneUniforms>),
    (mut mesh_cache, mut jobs): (ResMut<MeshCache>, ResMut<Jobs>),
) {
    if !conditions.has_undergrowth || uniforms.photo_weight > 0.0 {
        return;
    }
    let radius_m = quality.get_limits().undergrowth_radius_m;
    for (forest, Forest { plot }, ground, canopy, index, mut draw_list) in &mut forests {
        let Some(ground_bounds) = ground.get_bounds(plot) else { continue };
        let (views, mut requested_patches) = (cameras.list_views(forest, uniforms.slab), HashSet::new());
        let eyes = views.iter().filter(|view| !view.is_orthographic()).map(|view| view.eye);
        for (eye, patch) in eyes.flat_map(|eye| iter_patches(eye.xz(), radius_m).map(move |patch| (eye, patch))) {
            let area = Rect::from_corners(PATCH_SIZE_M * patch.as_vec2(), PATCH_SIZE_M * (patch + 1).as_vec2());
            let (area, origin) = (area.intersect(ground_bounds), plot.terrain.point_at(area.center()));
            if area.is_empty() || origin.distance(eye) >= radius_m || !requested_patches.insert(patch) {
                continue;
            }
            let key = MeshKey::Undergrowth { patch, version: index.epoch() };
            let cached = mesh_cache.get_or_request_mesh(forest, key, |pending_mesh| {
                let (entity, plot, canopy) = (commands.spawn(pending_mesh).id(), plot.clone(), canopy.clone());
                jobs.start_task(move || {
                    let mut rng = SeededRng::new(mix_seed(plot.seed, patch.x as u64), patch.y as u64);
                    let mesh =
                        generate_undergrowth(&plot, area, origin, |point| canopy.sample_canopy(point).z, &mut rng);
                    move |world: &mut World| drop(world.try_insert_batch([(entity, TreeMesh(mesh))]))
                });
            });
            if let Some(drawable) = cached {
                draw_list.request_draw(DrawKey::Undergrowth(key), || {
                    (drawable.clone(), Transform::from_translation(origin))
                });
            }
        }
    }
}

/// The grid coordinates of the patches in the square of half side `radius_m` around `centre`.
fn iter_patches(centre: Vec2, radius_m: f32) -> impl Iterator<Item = IVec2> {
    let (centre_patch, patch_radius) =
        ((centre / PATCH_SIZE_M).floor().as_ivec2(), (radius_m / PATCH_SIZE_M).ceil() as i32);
    (-patch_radius..=patch_radius)
        .flat_map(move |y| (-patch_radius..=patch_radius).map(move |x| centre_patch + IVec2::new(x, y)))
}
