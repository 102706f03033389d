//! The forest material and its shaders. Bevy's `StandardMaterial` is several times too slow for software rendering.

use std::collections::HashMap;
use std::sync::Arc;

use bevy::asset::uuid::Uuid;
use bevy::ecs::system::SystemParam;
use bevy::image::ImageAddressMode;
use bevy::mesh::MeshVertexBufferLayoutRef;
use bevy::pbr::{MaterialPipeline, MaterialPipelineKey};
use bevy::prelude::*;
use bevy::render::render_resource::{AsBindGroup, RenderPipelineDescriptor, ShaderType, SpecializedMeshPipelineError};
use bevy::shader::ShaderRef;
use bevy::transform::helper::TransformHelper;
use include_dir::{Dir, include_dir};

use super::Quality;
use super::upload::create_mipmapped_image;
use crate::mesh::Texture;
use crate::scene::{Forest, Stage};

static SHADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/shaders");

/// The uniforms shared by all forests. The sun and sky uniforms apply to [`LightingModel::Daylight`].
#[derive(Resource, ShaderType, Clone, Default, PartialEq)]
pub(crate) struct SceneUniforms {
    pub to_sun: Vec3,
    pub wind_strength: f32,
    pub sun_colour: Vec3,
    pub haze_per_m: f32,
    pub ambient_colour: Vec3,
    pub cloud_cover: f32,
    pub horizon_colour: Vec3,
    /// At 1, the ground image is rendered unmodified and trees are hidden.
    pub photo_weight: f32,
    pub zenith_colour: Vec3,
    pub shadow_distance_m: f32,
    /// A plane equation, scaled so that trees at a distance greater than 1 are clipped. Zero disables clipping.
    pub slab: Vec4,
}

/// One forest's uniforms. A `Vec4` field `…_from_scene` packs a scale (xy) and an offset (zw).
#[derive(ShaderType, Clone, Default, PartialEq)]
pub(super) struct ForestUniforms {
    world_from_scene: Mat4,
    scene_from_world: Mat4,
    /// The terrain colour outside the ground image.
    pub land_colour: Vec3,
    pub photo_pixel_size_m: f32,
    pub canopy_from_scene: Vec4,
    pub terrain_from_scene: Vec4,
    pub photo_u_from_scene: Vec3,
    pub photo_v_from_scene: Vec3,
}

/// The bindings shared by all materials of one forest.
#[derive(Component, Clone, Default, PartialEq)]
pub(super) struct ForestBindings {
    pub uniforms: ForestUniforms,
    pub canopy_image: Option<Handle<Image>>,
}

#[derive(Resource, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) enum LightingModel {
    /// Bevy's PBR lighting, fog and tone mapping, from the app's lights and cameras.
    #[default]
    Pbr,
    /// The sun, sky, haze and tone mapping of [`SceneUniforms`], which are several times faster without a GPU.
    Daylight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SurfaceKind {
    Wood,
    Leaves,
    Impostor,
    Ground,
    Sky,
}

#[derive(Asset, TypePath, AsBindGroup, Clone)]
#[bind_group_data(ShaderVariant)]
pub(crate) struct ForestMaterial {
    variant: ShaderVariant,
    forest: Option<Entity>,
    #[uniform(0)]
    scene_uniforms: SceneUniforms,
    #[uniform(11)]
    forest_uniforms: ForestUniforms,
    #[texture(1)]
    #[sampler(2)]
    pub base_colour_texture: Option<Handle<Image>>,
    #[texture(3)]
    #[sampler(4)]
    canopy_image: Option<Handle<Image>>,
    #[texture(5)]
    #[sampler(6)]
    pub litter_texture: Option<Handle<Image>>,
    #[texture(7, dimension = "2d_array")]
    #[sampler(8)]
    pub colour_atlas: Option<Handle<Image>>,
    #[texture(9, dimension = "2d_array")]
    pub geometry_atlas: Option<Handle<Image>>,
    #[texture(10, filterable = false)]
    pub height_map: Option<Handle<Image>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ShaderVariant {
    surface: SurfaceKind,
    quality: Quality,
    lighting: LightingModel,
    /// Whether scene space differs from world space.
    is_transformed: bool,
}

impl From<&ForestMaterial> for ShaderVariant {
    fn from(material: &ForestMaterial) -> Self {
        material.variant
    }
}

fn get_shader_handle(file_name: &str) -> Handle<Shader> {
    let index = SHADERS.files().position(|shader| shader.path().ends_with(file_name)).expect("the shader is embedded");
    Uuid::from_u128(0x7c1e_55a9_3b0d_4f62_9e18_c4a7_d2f0_0000 + index as u128).into()
}

impl Material for ForestMaterial {
    // Overriding these makes Bevy bind the material in the shadow pass; `specialize` then selects the shader.
    fn prepass_vertex_shader() -> ShaderRef {
        get_shader_handle("plant.wesl").into()
    }

    fn prepass_fragment_shader() -> ShaderRef {
        get_shader_handle("plant.wesl").into()
    }

    // The shaders write no normals or motion vectors.
    fn enable_prepass() -> bool {
        false
    }

    fn alpha_mode(&self) -> AlphaMode {
        if matches!(self.variant.surface, SurfaceKind::Ground | SurfaceKind::Sky) {
            AlphaMode::Opaque
        } else {
            AlphaMode::Mask(0.5)
        }
    }

    fn specialize(
        _: &MaterialPipeline,
        pipeline: &mut RenderPipelineDescriptor,
        layout: &MeshVertexBufferLayoutRef,
        key: MaterialPipelineKey<Self>,
    ) -> Result<(), SpecializedMeshPipelineError> {
        let ShaderVariant { surface, quality, lighting, is_transformed } = key.bind_group_data;
        let shader = get_shader_handle(match surface {
            SurfaceKind::Wood | SurfaceKind::Leaves => "plant.wesl",
            SurfaceKind::Impostor => "impostor.wesl",
            SurfaceKind::Ground => "ground.wesl",
            SurfaceKind::Sky => "sky.wesl",
        });
        let flags = [
            ("LEAVES", surface == SurfaceKind::Leaves),
            ("LOW_QUALITY", quality == Quality::Low),
            ("HIGH_QUALITY", quality == Quality::High),
            ("MULTISAMPLED_TARGET", pipeline.multisample.count > 1),
            ("TRANSFORMED", is_transformed),
            ("PBR_LIGHTING", lighting == LightingModel::Pbr),
        ];
        let flags: Vec<_> =
            flags.into_iter().filter(|(_, is_enabled)| *is_enabled).map(|(name, _)| name.into()).collect();
        let attributes =
            [Mesh::ATTRIBUTE_POSITION, Mesh::ATTRIBUTE_NORMAL, Mesh::ATTRIBUTE_UV_0, Mesh::ATTRIBUTE_COLOR];
        let attributes: Vec<_> =
            attributes.iter().zip(0..).map(|(attribute, location)| attribute.at_shader_location(location)).collect();
        pipeline.vertex.buffers = vec![layout.0.get_layout(&attributes)?];
        pipeline.vertex.shader = shader.clone();
        pipeline.vertex.shader_defs.extend(flags.clone());
        if let Some(fragment) = &mut pipeline.fragment {
            fragment.shader = shader;
            fragment.shader_defs.extend(flags);
        }
        pipeline.primitive.cull_mode = pipeline.primitive.cull_mode.filter(|_| surface == SurfaceKind::Wood);
        pipeline.multisample.alpha_to_coverage_enabled =
            surface == SurfaceKind::Leaves && pipeline.multisample.count > 1;
        Ok(())
    }
}

/// Both maps are keyed by texture address. The stored `Arc` prevents reuse of that address.
#[derive(Resource, Default)]
struct MaterialCache {
    images: HashMap<usize, (Arc<Texture>, Handle<Image>)>,
    /// Keyed by forest entity and texture address.
    materials: HashMap<(Entity, usize), Handle<ForestMaterial>>,
}

pub(super) fn plugin(app: &mut App) {
    let mut shaders = app.world_mut().resource_mut::<Assets<Shader>>();
    for file in SHADERS.files() {
        let name = file.path().to_string_lossy();
        let source = Shader::from_wesl(
            file.contents_utf8().expect("shaders are UTF-8"),
            format!("embedded://crownscape/{name}"),
        );
        shaders.insert(&get_shader_handle(&name), source).expect("a fixed id is never stale");
    }
    app.add_plugins(MaterialPlugin::<ForestMaterial>::default())
        .init_resource::<SceneUniforms>()
        .init_resource::<LightingModel>()
        .init_resource::<MaterialCache>()
        .register_required_components::<Forest, ForestBindings>()
        .add_systems(Update, (update_forest_transforms, sync_materials).chain().after(Stage::Present));
}

fn update_forest_transforms(mut forests: Query<(Entity, &mut ForestBindings)>, transforms: TransformHelper) {
    for (forest, mut bindings) in &mut forests {
        let world_from_scene = transforms.compute_global_transform(forest).unwrap_or_default().to_matrix();
        (bindings.uniforms.world_from_scene, bindings.uniforms.scene_from_world) =
            (world_from_scene, world_from_scene.inverse());
    }
}

/// Updates only stale materials, because each mutation triggers a GPU upload.
fn sync_materials(
    (scene_uniforms, quality, lighting): (Res<SceneUniforms>, Res<Quality>, Res<LightingModel>),
    forests: Query<&ForestBindings>,
    (mut materials, mut cache): (ResMut<Assets<ForestMaterial>>, ResMut<MaterialCache>),
) {
    cache.materials.retain(|(forest, _), _| forests.contains(*forest));
    let no_bindings = ForestBindings::default();
    let update_material = |(id, material): (AssetId<ForestMaterial>, &ForestMaterial)| {
        let ForestBindings { uniforms, canopy_image } =
            material.forest.map_or(Some(&no_bindings), |forest| forests.get(forest).ok())?;
        let is_transformed = uniforms.world_from_scene != Mat4::IDENTITY;
        let variant = ShaderVariant { quality: *quality, lighting: *lighting, is_transformed, ..material.variant };
        let is_current =
            (material.variant, &material.scene_uniforms, &material.forest_uniforms, &material.canopy_image)
                == (variant, &*scene_uniforms, uniforms, canopy_image);
        let to_current = || ForestMaterial {
            variant,
            scene_uniforms: scene_uniforms.clone(),
            forest_uniforms: uniforms.clone(),
            canopy_image: canopy_image.clone(),
            ..material.clone()
        };
        (!is_current).then(|| (id, to_current()))
    };
    for (id, material) in materials.iter().filter_map(update_material).collect::<Vec<_>>() {
        materials.insert(id, material).expect("the material exists");
    }
}

#[derive(SystemParam)]
pub(crate) struct RenderAssetStore<'w> {
    material_cache: ResMut<'w, MaterialCache>,
    pub images: ResMut<'w, Assets<Image>>,
    pub meshes: ResMut<'w, Assets<Mesh>>,
    pub materials: ResMut<'w, Assets<ForestMaterial>>,
}

impl ForestMaterial {
    /// Creates an untextured material. Uniforms are copied from `forest` at the end of each frame.
    pub fn new(surface: SurfaceKind, forest: Option<Entity>) -> Self {
        Self {
            variant: ShaderVariant { surface, quality: default(), lighting: default(), is_transformed: false },
            forest,
            scene_uniforms: default(),
            forest_uniforms: default(),
            base_colour_texture: None,
            canopy_image: None,
            litter_texture: None,
            colour_atlas: None,
            geometry_atlas: None,
            height_map: None,
        }
    }
}

impl RenderAssetStore<'_> {
    pub(super) fn get_or_create_image(
        &mut self,
        texture: &Arc<Texture>,
        address_mode: ImageAddressMode,
    ) -> Handle<Image> {
        let entry = self.material_cache.images.entry(Arc::as_ptr(texture).addr());
        entry
            .or_insert_with(|| (texture.clone(), self.images.add(create_mipmapped_image(texture, address_mode))))
            .1
            .clone()
    }

    pub(super) fn get_or_create_material(
        &mut self,
        forest: Entity,
        texture: &Arc<Texture>,
        surface: SurfaceKind,
    ) -> Handle<ForestMaterial> {
        let address_mode =
            if surface == SurfaceKind::Wood { ImageAddressMode::Repeat } else { ImageAddressMode::ClampToEdge };
        let base_colour_texture = Some(self.get_or_create_image(texture, address_mode));
        let create_material =
            || self.materials.add(ForestMaterial { base_colour_texture, ..ForestMaterial::new(surface, Some(forest)) });
        self.material_cache
            .materials
            .entry((forest, Arc::as_ptr(texture).addr()))
            .or_insert_with(create_material)
            .clone()
    }
}
