//! A forest's ground: a flat mesh that the vertex shader displaces by the terrain.

use std::f32::consts::TAU;

use bevy::asset::RenderAssetUsages;
use bevy::camera::visibility::NoFrustumCulling;
use bevy::image::ImageAddressMode;
use bevy::light::NotShadowCaster;
use bevy::math::Affine2;
use bevy::prelude::*;
use bevy::render::render_resource::{Extent3d, TextureDimension, TextureFormat};
use image::buffer::ConvertBuffer;

use super::Quality;
use super::camera_view::CameraQuery;
use super::material::{ForestBindings, ForestMaterial, ForestUniforms, RenderAssetStore, SceneUniforms, SurfaceKind};
use super::upload::{VertexBuffers, create_mipmapped_image};
use crate::common::colour::Srgb;
use crate::growth::get_litter_texture;
use crate::mesh::{Texture, compute_bounds};
use crate::scene::{Forest, ForestChanges, Plot, Stage, Terrain};

/// The half-width of the area in which queries intersect the ground of [`ForestGround::Horizon`].
const HORIZON_DISTANCE_M: f32 = 1e6;
const MAX_GRID_CELLS_PER_SIDE: f32 = 512.0;
/// The ratio of the outermost ring's radius to the innermost's.
const OUTER_RADIUS_RATIO: f32 = 30_000.0;
const MEADOW_COLOUR: Vec3 = Vec3::new(0.075, 0.1, 0.035);

/// The extent of a forest's ground.
#[derive(Component, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ForestGround {
    /// The scene's ground image. A scene with no surveyed area has no ground.
    #[default]
    Plot,
    /// The ground image, and surrounding terrain up to the first camera's horizon.
    Horizon,
    /// No ground and no undergrowth, for an app that has its own terrain.
    Hidden,
}

impl ForestGround {
    /// Returns the ground's bounding box in scene x and z, or `None` if there is no ground.
    pub(super) fn get_bounds(self, plot: &Plot) -> Option<Rect> {
        match self {
            Self::Plot => (plot.surveyed_area.area_ha() > 0.0).then(|| plot.get_bounds()),
            Self::Horizon => Some(Rect::from_center_half_size(Vec2::ZERO, Vec2::splat(HORIZON_DISTANCE_M))),
            Self::Hidden => None,
        }
    }
}

/// The child entity that draws a forest's ground.
#[derive(Component, Default)]
struct GroundEntity(Option<Entity>);

pub(super) fn plugin(app: &mut App) {
    app.register_required_components::<Forest, ForestGround>()
        .register_required_components::<Forest, GroundEntity>()
        .add_systems(Update, (spawn_ground, centre_horizon_on_camera).chain().in_set(Stage::Present));
}

fn spawn_ground(
    mut commands: Commands,
    mut forests: Query<(Entity, &Forest, &ForestChanges, Ref<ForestGround>, &mut GroundEntity, &mut ForestBindings)>,
    quality: Res<Quality>,
    mut assets: RenderAssetStore,
) {
    for (forest, Forest { plot }, changes, ground, mut ground_entity, mut bindings) in &mut forests {
        if !(changes.is_spawned || ground.is_changed() || quality.is_changed()) {
            continue;
        }
        ground_entity.0.take().inspect(|&entity| commands.entity(entity).try_despawn());
        if ground.get_bounds(plot).is_none() {
            continue;
        }
        let material = create_ground_material(forest, plot, &mut bindings.uniforms, &mut assets);
        let vertices = match (*ground, *quality) {
            (ForestGround::Plot, _) => build_grid_mesh(plot),
            _ if plot.terrain.is_flat() => build_ring_mesh(16),
            (_, Quality::Low) => build_ring_mesh(48),
            _ => build_ring_mesh(192),
        };
        let bounds = compute_bounds(vertices.positions.iter().copied());
        let bundle = vertices.into_mesh_bundle(bounds, assets.materials.add(material), &mut assets.meshes);
        let mut entity = commands.spawn((bundle, NotShadowCaster, ChildOf(forest)));
        ground_entity.0 = Some(entity.insert_if(NoFrustumCulling, || *ground == ForestGround::Horizon).id());
    }
}

/// Creates the ground material, and sets its texture coordinate transforms in `uniforms`.
fn create_ground_material(
    forest: Entity,
    plot: &Plot,
    uniforms: &mut ForestUniforms,
    assets: &mut RenderAssetStore,
) -> ForestMaterial {
    let [corner, right, down] = [Vec2::ZERO, Vec2::X, Vec2::Y].map(|uv| plot.get_ground_point(uv));
    let image_from_scene = Mat3::from(Affine2::from_cols(right - corner, down - corner, corner).inverse());
    (uniforms.photo_u_from_scene, uniforms.photo_v_from_scene) = (image_from_scene.row(0), image_from_scene.row(1));
    uniforms.photo_pixel_size_m = corner.distance(right) / plot.ground.size().x as f32;
    let sample: Vec<_> = plot.ground.image.pixels().step_by(101).map(|pixel| Srgb(pixel.0).to_linear()).collect();
    uniforms.land_colour = MEADOW_COLOUR.lerp(0.75 * sample.iter().sum::<Vec3>() / sample.len() as f32, 0.5);

    let flat_terrain = Terrain::from_function(1.0, 1.0, |_| 0.0);
    let terrain = if plot.terrain.is_flat() { &flat_terrain } else { &plot.terrain };
    uniforms.terrain_from_scene = Vec4::new(1.0, 1.0, -terrain.corner_m[0], -terrain.corner_m[1]) / terrain.step_m;
    let size = Extent3d {
        width: terrain.columns as u32,
        height: (terrain.heights_m.len() / terrain.columns) as u32,
        depth_or_array_layers: 1,
    };
    let heights = bytemuck::cast_slice(&terrain.heights_m[..(size.width * size.height) as usize]).to_vec();
    let mut material = ForestMaterial::new(SurfaceKind::Ground, Some(forest));
    material.height_map = Some(assets.images.add(Image::new(
        size,
        TextureDimension::D2,
        heights,
        TextureFormat::R32Float,
        RenderAssetUsages::RENDER_WORLD,
    )));
    material.litter_texture = Some(assets.get_or_create_image(&get_litter_texture(), ImageAddressMode::Repeat));
    material.base_colour_texture = Some(assets.images.add(create_mipmapped_image(
        &Texture::new("ground", plot.ground.image.convert()),
        ImageAddressMode::ClampToEdge,
    )));
    material
}

/// Builds a grid mesh over the ground image of `plot`, at the terrain's resolution.
fn build_grid_mesh(plot: &Plot) -> VertexBuffers {
    let terrain = &plot.terrain;
    let cell_count = if terrain.is_flat() { 1.0 } else { plot.get_bounds().size().max_element() / terrain.step_m };
    let cell_count = cell_count.ceil().clamp(1.0, MAX_GRID_CELLS_PER_SIDE) as u32;
    let row_length = cell_count + 1;
    let compute_vertex = |index: u32| {
        let cell = UVec2::new(index % row_length, index / row_length);
        terrain.point_at(plot.get_ground_point(cell.as_vec2() / cell_count as f32))
    };
    let triangulate_cell = |cell_index: u32| {
        let index = cell_index + cell_index / cell_count;
        [index, index + row_length, index + 1, index + 1, index + row_length, index + row_length + 1]
    };
    VertexBuffers::from_positions(
        (0..row_length.pow(2)).map(compute_vertex).collect(),
        (0..cell_count.pow(2)).flat_map(triangulate_cell).collect(),
    )
}

/// Builds a polar grid with `sector_count` sectors. Radii grow exponentially, so that cells are roughly square and
/// the triangle count is independent of the terrain's size.
fn build_ring_mesh(sector_count: u32) -> VertexBuffers {
    let angle_step = TAU / sector_count as f32;
    let ring_count = (OUTER_RADIUS_RATIO.ln() / angle_step) as u32;
    let compute_vertex = |index: u32| {
        let position = Vec2::from_angle(angle_step * (index % sector_count) as f32)
            * (angle_step * (index / sector_count) as f32).exp_m1();
        Vec3::new(position.x, 0.0, position.y)
    };
    let triangulate_cell = |index: u32| {
        let next_index = index / sector_count * sector_count + (index + 1) % sector_count;
        [index, next_index, next_index + sector_count, index, next_index + sector_count, index + sector_count]
    };
    VertexBuffers::from_positions(
        (0..(ring_count + 1) * sector_count).map(compute_vertex).collect(),
        (0..ring_count * sector_count).flat_map(triangulate_cell).collect(),
    )
}

fn centre_horizon_on_camera(
    mut commands: Commands,
    forests: Query<(Entity, &Forest, &ForestGround, &GroundEntity)>,
    (cameras, uniforms): (CameraQuery, Res<SceneUniforms>),
) {
    for (forest, Forest { plot }, _, ground_entity) in forests.iter().filter(|item| *item.2 == ForestGround::Horizon) {
        let Some((entity, view)) = ground_entity.0.zip(cameras.list_views(forest, uniforms.slab).first().copied())
        else {
            continue;
        };
        let inner_radius_m = match view.orthographic_scale {
            Some(px_per_m) => 0.1 * view.size.y / px_per_m,
            None => 0.25 * (view.eye.y - plot.terrain.height_at(view.eye.xz())),
        };
        let transform =
            Transform::from_translation(view.eye.with_y(0.0)).with_scale(Vec3::splat(inner_radius_m.max(3.0)));
        // The viewer draws a cross-section of the terrain under a slab of trees.
        let visibility = if uniforms.slab == Vec4::ZERO { Visibility::Inherited } else { Visibility::Hidden };
        commands.entity(entity).try_insert((transform, visibility));
    }
}
