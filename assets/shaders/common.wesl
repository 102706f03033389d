// Bindings and functions shared by all surfaces, in the main pass and the shadow pass.
// Never branch on a uniform alone: Mesa's software driver then recompiles the shader each frame and leaks memory.

@if(!PREPASS_PIPELINE)
import bevy_pbr::render::mesh_view_bindings::globals;
import bevy_pbr::render::mesh_functions::get_world_from_local;
import bevy_render::globals::Globals;
import bevy_pbr::render::mesh_view_bindings::view;

// The layout must match `SceneUniforms` in material.rs.
struct SceneUniforms {
    to_sun: vec3<f32>,
    wind_strength: f32,
    sun_colour: vec3<f32>,
    haze_per_m: f32,
    ambient_colour: vec3<f32>,
    cloud_cover: f32,
    horizon_colour: vec3<f32>,
    photo_weight: f32,
    zenith_colour: vec3<f32>,
    shadow_distance_m: f32,
    slab: vec4<f32>,
}

// The layout must match `ForestUniforms` in material.rs.
struct ForestUniforms {
    world_from_scene: mat4x4<f32>,
    scene_from_world: mat4x4<f32>,
    land_colour: vec3<f32>,
    photo_pixel_size_m: f32,
    canopy_from_scene: vec4<f32>,
    terrain_from_scene: vec4<f32>,
    photo_u_from_scene: vec3<f32>,
    photo_v_from_scene: vec3<f32>,
}

struct VertexInput {
    @builtin(instance_index) instance_index: u32,
    @location(0) position: vec3<f32>,
    @location(1) normal: vec3<f32>,
    @location(2) uv: vec2<f32>,
    @location(3) colour: vec4<f32>,
}

@if(PREPASS_PIPELINE)
@group(0) @binding(1) var<uniform> globals: Globals;

@group(constants::MATERIAL_BIND_GROUP) @binding(0) var<uniform> uniforms: SceneUniforms;
@group(constants::MATERIAL_BIND_GROUP) @binding(1) var base_colour_texture: texture_2d<f32>;
@group(constants::MATERIAL_BIND_GROUP) @binding(2) var base_colour_sampler: sampler;
@group(constants::MATERIAL_BIND_GROUP) @binding(3) var canopy_map: texture_2d<f32>;
@group(constants::MATERIAL_BIND_GROUP) @binding(4) var canopy_sampler: sampler;
@group(constants::MATERIAL_BIND_GROUP) @binding(11) var<uniform> forest: ForestUniforms;

// Must equal `MAX_CANOPY_HEIGHT_M` in canopy.rs.
const MAX_CANOPY_HEIGHT_M: f32 = 80.0;

// Geometry is computed in the forest's scene space, and lighting in world space. `vector.w` is 1 for a position.
fn transform_to_world(vector: vec4<f32>) -> vec3<f32> {
    @if(TRANSFORMED)
    return (forest.world_from_scene * vector).xyz;
    @if(!TRANSFORMED)
    return vector.xyz;
}

fn transform_to_scene(vector: vec4<f32>) -> vec3<f32> {
    @if(TRANSFORMED)
    return (forest.scene_from_world * vector).xyz;
    @if(!TRANSFORMED)
    return vector.xyz;
}

fn get_scene_from_local(instance_index: u32) -> mat4x4<f32> {
    @if(TRANSFORMED)
    return forest.scene_from_world * get_world_from_local(instance_index);
    @if(!TRANSFORMED)
    return get_world_from_local(instance_index);
}

fn get_time_s() -> f32 {
    return globals.time;
}

// Returns canopy cover (x), canopy height in metres (y), the photo's crown mask (z) and the current crown mask (w).
fn sample_canopy(position_xz: vec2<f32>) -> vec4<f32> {
    let uv = position_xz * forest.canopy_from_scene.xy + forest.canopy_from_scene.zw;
    return textureSampleLevel(canopy_map, canopy_sampler, uv, 0.0) * vec4(1.0, MAX_CANOPY_HEIGHT_M, 1.0, 1.0);
}

// Returns the tint (rgb) and the fade value (a); see `encode_mesh_tag` in fading.rs.
fn decode_mesh_tag(tag: u32) -> vec4<f32> {
    let channels = unpack4x8unorm(tag);
    return vec4(channels.rgb * channels.rgb, 2.0 * channels.a);
}

fn compute_dither_noise(frag_coord: vec2<f32>) -> f32 {
    return fract(52.9829189 * fract(dot(frag_coord, vec2(0.06711056, 0.00583715))));
}

// Dithered cross-fade: fade-in (`fade` 0 to 1) keeps exactly the pixels that fade-out (`fade` 1 to 2) discards.
fn is_faded_out(fade: f32, frag_coord: vec2<f32>) -> bool {
    let noise = 0.01 + 0.98 * compute_dither_noise(frag_coord);
    return noise > fade || noise < fade - 1.0;
}

fn is_orthographic() -> bool {
    return view.clip_from_view[3].w == 1.0;
}

fn get_direction_to_camera(world_position: vec3<f32>) -> vec3<f32> {
    return select(normalize(view.world_position - world_position), view.world_from_view[2].xyz, is_orthographic());
}

// Returns the clip-space position, or one outside the clip volume if `stem_base` is outside the side profile's `slab`.
fn project_to_clip(position: vec3<f32>, stem_base: vec3<f32>) -> vec4<f32> {
    var clip_position = view.clip_from_world * vec4(transform_to_world(vec4(position, 1.0)), 1.0);
    @if(UNCLIPPED_DEPTH_ORTHO_EMULATION)
    clip_position.z = min(clip_position.z, 1.0);
    return select(clip_position, vec4(2.0, 2.0, 2.0, 1.0), abs(dot(uniforms.slab, vec4(stem_base, 1.0))) > 1.0);
}

// Gusts are a travelling wave along x; the oscillation frequency and phase depend on `stem_base`.
fn compute_wind_offset(stem_base: vec3<f32>, height_m: f32) -> vec3<f32> {
    let gust = 0.6 + 0.4 * sin(0.5 * get_time_s() - 0.04 * stem_base.x);
    let oscillation = sin(get_time_s() * (1.0 + 0.3 * sin(7.0 * stem_base.z)) + 3.0 * stem_base.x);
    return vec3(0.9, 0.0, 0.4) * uniforms.wind_strength * gust * oscillation * 0.0012 * height_m * min(height_m, 25.0);
}
