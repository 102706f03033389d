//! The scene's render target, which the UI displays.

use bevy::camera::RenderTarget;
use bevy::camera::visibility::RenderLayers;
use bevy::core_pipeline::tonemapping::{DebandDither, Tonemapping};
use bevy::light::cluster::{ClusterConfig, GlobalClusterSettings};
use bevy::prelude::*;
use bevy::render::render_resource::{Extent3d, TextureFormat};
use bevy_egui::{EguiGlobalSettings, EguiPlugin, EguiTextureHandle, EguiUserTextures, PrimaryEguiContext, egui};

use super::Viewer;
use crate::render::{FixedViewport, Quality, SceneUniforms};
use crate::scene::Stage;

/// The render target's size at `Quality::Low`, as a fraction of the display size.
const LOW_QUALITY_RENDER_SCALE: f32 = 0.5;

/// The content rendered on the terrain.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DisplayLayer {
    Photo,
    Outlines,
    #[default]
    Trees,
}

#[derive(Resource)]
pub(super) struct Canvas {
    image: Handle<Image>,
    texture: egui::TextureId,
    /// The canvas's on-screen size in pixels.
    pub display_size_px: Vec2,
}

pub(super) fn plugin(app: &mut App) {
    app.add_plugins(EguiPlugin { bindless_mode_array_size: None })
        .init_resource::<DisplayLayer>()
        .add_systems(Update, (resize_canvas, apply_display_layer).before(Stage::Grow));
    let world = app.world_mut();
    world.resource_mut::<EguiGlobalSettings>().auto_create_primary_context = false;
    let image = world.resource_mut::<Assets<Image>>().add(Image::new_target_texture(
        16,
        16,
        TextureFormat::Rgba8UnormSrgb,
        None,
    ));
    let texture = world.resource_mut::<EguiUserTextures>().add_image(EguiTextureHandle::Strong(image.clone()));
    let display_size_px = world.resource::<Viewer>().size.as_vec2();
    world.insert_resource(Canvas { image, texture, display_size_px });
    app.add_systems(Startup, spawn_cameras);
}

fn spawn_cameras(mut commands: Commands, canvas: Res<Canvas>, mut clustering: ResMut<GlobalClusterSettings>) {
    // The sun is the only light.
    clustering.gpu_clustering = None;
    let no_post_processing = (Tonemapping::None, DebandDither::Disabled, Msaa::Off);
    let target = RenderTarget::from(canvas.image.clone());
    commands.spawn((
        Camera3d::default(),
        Camera { order: -1, ..default() },
        target,
        FixedViewport(Vec2::ONE),
        ClusterConfig::Single,
        no_post_processing,
    ));
    commands.spawn((Camera2d, PrimaryEguiContext, RenderLayers::none(), no_post_processing));
}

fn apply_display_layer(layer: Res<DisplayLayer>, mut uniforms: ResMut<SceneUniforms>) {
    uniforms.photo_weight = f32::from(*layer != DisplayLayer::Trees);
}

fn resize_canvas(
    canvas: Res<Canvas>,
    quality: Res<Quality>,
    mut images: ResMut<Assets<Image>>,
    camera: Single<(&mut Msaa, &mut FixedViewport)>,
) {
    let (mut msaa, mut viewport) = camera.into_inner();
    let render_scale = if *quality == Quality::Low { LOW_QUALITY_RENDER_SCALE } else { 1.0 };
    msaa.set_if_neq(if *quality == Quality::Low { Msaa::Off } else { Msaa::Sample4 });
    let size = (canvas.display_size_px * render_scale).round().max(Vec2::splat(8.0));
    if size != viewport.0
        && let Some(mut image) = images.get_mut(&canvas.image)
    {
        image.resize(Extent3d { width: size.x as u32, height: size.y as u32, depth_or_array_layers: 1 });
        viewport.0 = size;
    }
}

impl Canvas {
    /// Draws the scene in the remaining space of `ui`.
    pub fn show_scene(&mut self, ui: &mut egui::Ui) -> egui::Response {
        let response = ui.allocate_rect(ui.available_rect_before_wrap(), egui::Sense::click_and_drag());
        let full_uv_rect = egui::Rect::from_min_max(egui::pos2(0.0, 0.0), egui::pos2(1.0, 1.0));
        ui.painter().image(self.texture, response.rect, full_uv_rect, egui::Color32::WHITE);
        self.display_size_px =
            Vec2::new(response.rect.width(), response.rect.height()).max(Vec2::ONE) * ui.pixels_per_point();
        response
    }

    /// Creates a `Ui` that covers the whole viewport.
    pub fn create_root_ui(context: &egui::Context) -> egui::Ui {
        let builder = egui::UiBuilder::new().layer_id(egui::LayerId::background()).max_rect(context.viewport_rect());
        egui::Ui::new(context.clone(), "screen".into(), builder)
    }
}
