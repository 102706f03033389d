//! The sky, sunlight, shadows and automatic exposure under the canopy.

use bevy::camera::Exposure;
use bevy::camera::visibility::NoFrustumCulling;
use bevy::ecs::system::SystemParam;
use bevy::light::{CascadeShadowConfig, CascadeShadowConfigBuilder, DirectionalLightShadowMap, NotShadowCaster};
use bevy::prelude::*;

use super::camera::CameraPose;
use crate::render::{
    CanopyMap, ForestMaterial, LightingModel, Quality, RenderAssetStore, SceneUniforms, SurfaceKind, TimeAndWeather,
    VertexBuffers,
};
use crate::scene::{OpenScene, Plot, Stage, is_scene_opened};

/// The atmosphere's optical depth at the zenith, per RGB channel.
const EXTINCTION: Vec3 = Vec3::new(0.06, 0.13, 0.29);
const UNDER_CANOPY_EXPOSURE_GAIN: f32 = 1.1;
const ADAPTATION_PER_S: f32 = 1.5;

pub(super) fn plugin(app: &mut App) {
    app.insert_resource(LightingModel::Daylight)
        .add_systems(Startup, spawn_sky_and_sun)
        .add_systems(Update, update_latitude.run_if(is_scene_opened).in_set(Stage::Measure))
        .add_systems(Update, (update_lighting, fit_shadow_cascades, adapt_exposure).in_set(Stage::Present));
}

fn spawn_sky_and_sun(mut commands: Commands, mut assets: RenderAssetStore) {
    let triangle = VertexBuffers::from_positions(
        vec![Vec3::new(-1.0, -1.0, 0.0), Vec3::new(3.0, -1.0, 0.0), Vec3::new(-1.0, 3.0, 0.0)],
        vec![0, 1, 2],
    );
    let material = assets.materials.add(ForestMaterial::new(SurfaceKind::Sky, None));
    commands.spawn((
        triangle.into_mesh_bundle([Vec3::ZERO; 2], material, &mut assets.meshes),
        NoFrustumCulling,
        NotShadowCaster,
    ));
    commands.spawn(DirectionalLight { shadow_depth_bias: 0.04, shadow_normal_bias: 1.2, ..default() });
}

fn update_latitude(plot: Res<Plot>, mut conditions: ResMut<TimeAndWeather>) {
    let origin_degrees = plot.georeference.get_origin_degrees();
    conditions.latitude_deg = origin_degrees.map_or(TimeAndWeather::default().latitude_deg, |degrees| degrees.y as f32);
}

/// The open scene's canopy map.
#[derive(SystemParam)]
struct OpenCanopy<'w, 's> {
    open_scene: Res<'w, OpenScene>,
    maps: Query<'w, 's, &'static CanopyMap>,
}

impl OpenCanopy<'_, '_> {
    fn sample_canopy(&self, point: Vec2) -> Vec3 {
        self.maps.iter_many(self.open_scene.get_forest()).matched().map(|map| map.sample_canopy(point)).sum()
    }
}

fn update_lighting(
    conditions: Res<TimeAndWeather>,
    plot: Res<Plot>,
    mut uniforms: ResMut<SceneUniforms>,
    mut sun: Single<&mut Transform, With<DirectionalLight>>,
) {
    let (to_sun, overcast) = (conditions.compute_sun_direction(), conditions.cloud_cover.powi(3));
    // `daylight` is at least 0.12, so that the scene stays visible at night.
    let (sun_visibility, daylight) =
        (((to_sun.y + 0.02) / 0.08).clamp(0.0, 1.0), ((to_sun.y + 0.2) / 0.5).clamp(0.12, 1.0));
    let sunlight = (-EXTINCTION / (to_sun.y.max(0.0) + 0.08)).exp();
    let apply_overcast =
        |colour: Vec3, brightness: f32| colour.lerp(Vec3::new(0.96, 1.0, 1.04) * brightness, overcast) * daylight;
    uniforms.to_sun = to_sun.with_y(to_sun.y.max(0.03)).normalize();
    uniforms.sun_colour = 2.5 * sunlight * sun_visibility * (1.0 - 0.93 * overcast);
    uniforms.ambient_colour = apply_overcast(Vec3::new(0.56, 0.68, 0.86), 1.25);
    uniforms.zenith_colour = apply_overcast(Vec3::new(0.1, 0.24, 0.66), 0.8);
    uniforms.horizon_colour = apply_overcast(
        Vec3::new(0.56, 0.7, 0.88)
            .lerp(Vec3::new(1.5, 0.9, 0.55), sun_visibility * (1.0 - 3.0 * to_sun.y).max(0.0).powi(2)),
        0.8,
    );
    // Haze density is inversely proportional to the scene's size, so that a large scene is visible from a distance.
    uniforms.haze_per_m =
        conditions.haze_density.powi(2) * 1.75 / plot.get_focus_bounds().size().max_element().max(400.0);
    uniforms.cloud_cover = conditions.cloud_cover;
    sun.set_if_neq(Transform::default().looking_to(-uniforms.to_sun, Vec3::X));
}

/// Fits the shadow cascades to the distance range that contains trees.
fn fit_shadow_cascades(
    (pose, plot, canopy, quality): (Res<CameraPose>, Res<Plot>, OpenCanopy, Res<Quality>),
    (mut uniforms, mut shadow_maps): (ResMut<SceneUniforms>, ResMut<DirectionalLightShadowMap>),
    sun: Single<(&mut DirectionalLight, &mut CascadeShadowConfig)>,
) {
    let (mut light, mut cascades) = sun.into_inner();
    let (map_count, side_px): (usize, _) = match *quality {
        Quality::Low => (0, 512),
        Quality::Medium => (2, 2048),
        Quality::High => (3, 2048),
    };
    let eye = pose.compute_eye_position();
    let above_canopy_m = eye.y - plot.terrain.height_at(eye.xz()) - 1.5 * canopy.sample_canopy(eye.xz()).y.max(20.0);
    // Quantized, as each change updates the uniforms of every material.
    let above_canopy_m = if above_canopy_m < 4.0 { 0.0 } else { (above_canopy_m.log(1.3).floor() * 1.3f32.ln()).exp() };
    let (num_cascades, [near_m, first_bound_m, far_m]) = match pose.get_orthographic_depths_m() {
        Some([near_m, far_m]) => (1, [near_m, far_m - 1.0, far_m]),
        None => (
            map_count.max(1),
            [
                0.1 + 0.4 * above_canopy_m,
                14.0 + 2.5 * above_canopy_m,
                70.0 * map_count.max(1) as f32 + 5.0 * above_canopy_m,
            ],
        ),
    };
    let is_in_shadow_range =
        if pose.get_orthographic_depths_m().is_some() { pose.distance_m < 800.0 } else { above_canopy_m < 500.0 };
    (light.shadow_maps_enabled, shadow_maps.size) = (map_count > 0 && is_in_shadow_range, side_px);
    uniforms.shadow_distance_m = if !is_in_shadow_range {
        0.01
    } else if num_cascades == 1 {
        2.0 * far_m
    } else {
        far_m
    };
    *cascades = CascadeShadowConfigBuilder {
        num_cascades,
        minimum_distance: near_m,
        first_cascade_far_bound: first_bound_m,
        maximum_distance: far_m,
        ..default()
    }
    .build();
}

fn adapt_exposure(
    (pose, plot, canopy, time): (Res<CameraPose>, Res<Plot>, OpenCanopy, Res<Time>),
    mut exposure: Single<&mut Exposure, With<Camera3d>>,
) {
    let (eye, canopy_sample) = (pose.compute_eye_position(), canopy.sample_canopy(pose.compute_eye_position().xz()));
    let depth = (1.0 - (eye.y - plot.terrain.height_at(eye.xz())) / canopy_sample.y.max(1.0)).max(0.0);
    let gain = 1.0
        + UNDER_CANOPY_EXPOSURE_GAIN
            * (3.0 * canopy_sample.x).min(1.0)
            * depth
            * f32::from(pose.get_orthographic_depths_m().is_none());
    // Bevy's exposure is 2^−EV / 1.2. If `delta_secs` is 0, set exposure to its target.
    let blend_factor = if time.delta_secs() == 0.0 { 1.0 } else { (ADAPTATION_PER_S * time.delta_secs()).min(1.0) };
    exposure.ev100 = exposure.ev100.min(0.0).lerp(-(1.2 * gain).log2(), blend_factor);
}
