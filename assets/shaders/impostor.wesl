// A tree as a camera-facing billboard that blends the two nearest views of its `ImpostorAtlas`.
// Attributes: `position` = stem base, `normal` = (radius, height, layer), `uv` = corner, `colour` = (tint, mirror sign).

import bevy_pbr::render::mesh_functions::get_tag;
import bevy_pbr::render::mesh_view_bindings::view;
import crownscape::common::{VertexInput, decode_mesh_tag, get_direction_to_camera, get_scene_from_local, is_faded_out, project_to_clip, sample_canopy, transform_to_scene, transform_to_world};
@if(!PREPASS_PIPELINE)
import crownscape::light::{compute_sky_visibility, estimate_sun_visibility};
@if(!PREPASS_PIPELINE)
import crownscape::surface::shade_surface;

@group(constants::MATERIAL_BIND_GROUP) @binding(7) var colour_atlas: texture_2d_array<f32>;
@group(constants::MATERIAL_BIND_GROUP) @binding(8) var atlas_sampler: sampler;
@group(constants::MATERIAL_BIND_GROUP) @binding(9) var geometry_atlas: texture_2d_array<f32>;

const VIEW_COUNT: f32 = 5.0;

struct VertexOutput {
    @builtin(position) frag_coord: vec4<f32>,
    @location(0) uv: vec2<f32>,
    @location(1) @interpolate(flat) tint_and_fade: vec4<f32>,
    @location(2) @interpolate(flat) layer_and_blend: vec2<f32>,
    @if(!PREPASS_PIPELINE) @location(3) position: vec3<f32>,
    @if(!PREPASS_PIPELINE) @location(4) @interpolate(flat) depth_axis: vec3<f32>,
    @if(!PREPASS_PIPELINE) @location(5) @interpolate(flat) right_and_front: vec4<f32>,
    @if(!PREPASS_PIPELINE) @location(6) @interpolate(flat) canopy_and_ground: vec3<f32>,
}

@vertex
fn vertex(in: VertexInput) -> VertexOutput {
    let scene_from_local = get_scene_from_local(in.instance_index);
    let stem_base = (scene_from_local * vec4(in.position, 1.0)).xyz;
    // The atlas views show the tree normalised to a cylinder of radius 1 and height 2.
    let half_extents = vec3(in.normal.x, 0.5 * in.normal.y, in.normal.x) * vec3(scene_from_local[0].x, scene_from_local[1].y, scene_from_local[2].z);
    let centre = stem_base + vec3(0.0, half_extents.y, 0.0);
    let to_camera = transform_to_scene(vec4(get_direction_to_camera(transform_to_world(vec4(centre, 1.0))), 0.0));
    let front = normalize(to_camera.xz - 0.001 * transform_to_scene(view.world_from_view[1]).xz);
    let elevation = atan2(max(to_camera.y, 0.0) / half_extents.y, length(to_camera.xz) / half_extents.x);
    let elevation_cos_sin = vec2(cos(elevation), sin(elevation));
    let right = vec3(front.y, 0.0, -front.x);
    let up = vec3(-front.x * elevation_cos_sin.y, elevation_cos_sin.x, -front.y * elevation_cos_sin.y);
    let forward = vec3(front.x * elevation_cos_sin.x, elevation_cos_sin.y, front.y * elevation_cos_sin.x);
    // At high `elevation`, offset the billboard into the crown, so that tall trees occlude short ones.
    let depth_offset = 0.5 * elevation_cos_sin.y;
    let position = centre + half_extents * (right * in.uv.x + up * in.uv.y * (elevation_cos_sin.x + elevation_cos_sin.y) + forward * depth_offset);
    let view_index = min(elevation / radians(90.0) * (VIEW_COUNT - 1.0), VIEW_COUNT - 1.001);

    var out: VertexOutput;
    out.frag_coord = project_to_clip(position, stem_base);
    out.uv = vec2((floor(view_index) + 0.5 + 0.5 * in.uv.x * in.colour.a) / VIEW_COUNT, 0.5 - 0.5 * in.uv.y);
    out.tint_and_fade = decode_mesh_tag(get_tag(in.instance_index)) * vec4(in.colour.rgb, 1.0);
    out.layer_and_blend = vec2(in.normal.z, smoothstep(0.3, 0.7, fract(view_index)));
    @if(!PREPASS_PIPELINE) {
        out.position = position - half_extents * forward * depth_offset;
        out.depth_axis = half_extents * forward * (elevation_cos_sin.x + elevation_cos_sin.y);
        out.right_and_front = vec4(right.xz * in.colour.a, front);
        out.canopy_and_ground = vec3(sample_canopy(stem_base.xz).xy, stem_base.y);
    }
    return out;
}

// Dithers between the two nearest views, as interpolating their alpha would reduce coverage.
fn select_atlas_uv(in: VertexOutput) -> vec2<f32> {
    let dither_threshold = fract(dot(floor(in.frag_coord.xy), vec2(0.7548777, 0.5698403)));
    return in.uv + vec2(f32(dither_threshold < in.layer_and_blend.y) / VIEW_COUNT, 0.0);
}

@if(PREPASS_PIPELINE)
@fragment
fn fragment(in: VertexOutput) {
    if textureSample(colour_atlas, atlas_sampler, in.uv, i32(in.layer_and_blend.x)).a < 0.5 || is_faded_out(in.tint_and_fade.a, in.frag_coord.xy) {
        discard;
    }
}

@if(!PREPASS_PIPELINE)
@fragment
fn fragment(in: VertexOutput) -> @location(0) vec4<f32> {
    let atlas_size_px = vec2<f32>(textureDimensions(colour_atlas));
    let mip_level = log2(min(length(dpdx(in.uv) * atlas_size_px), length(dpdy(in.uv) * atlas_size_px))) - 0.5;
    let uv = select_atlas_uv(in);
    let texel = textureSampleLevel(colour_atlas, atlas_sampler, uv, i32(in.layer_and_blend.x), mip_level);
    if texel.a < 0.5 || is_faded_out(in.tint_and_fade.a, in.frag_coord.xy) {
        discard;
    }
    let geometry = 2.0 * textureSampleLevel(geometry_atlas, atlas_sampler, uv, i32(in.layer_and_blend.x), mip_level - 1.0) - 1.0;
    let normal_xz = in.right_and_front.xy * geometry.x + in.right_and_front.zw * geometry.y;
    let normal = vec3(normal_xz.x, sqrt(max(1.0 - dot(normal_xz, normal_xz), 0.0)), normal_xz.y);
    let position = in.position + in.depth_axis * geometry.z;
    let translucency = 0.5 + 0.5 * geometry.w;
    let height_m = position.y - in.canopy_and_ground.z;
    let visibility = vec2(compute_sky_visibility(height_m, in.canopy_and_ground.xy), estimate_sun_visibility(height_m, in.canopy_and_ground.xy, normal));
    let albedo = texel.rgb * mix(vec3(1.0), in.tint_and_fade.rgb, translucency);
    return vec4(shade_surface(albedo, position, normal, translucency, visibility, in.frag_coord), 1.0);
}
