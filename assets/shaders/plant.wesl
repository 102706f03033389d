// Wood meshes and, if `LEAVES` is defined, alpha-tested leaf quads.

import bevy_pbr::render::mesh_functions::get_tag;
import crownscape::common::{VertexInput, base_colour_sampler, base_colour_texture, compute_wind_offset, decode_mesh_tag, get_scene_from_local, get_time_s, is_faded_out, project_to_clip, sample_canopy, uniforms};
@if(!PREPASS_PIPELINE)
import crownscape::light::{compute_alpha_coverage, compute_sky_visibility, estimate_sun_visibility};
@if(!PREPASS_PIPELINE)
import crownscape::surface::shade_surface;

@if(!MULTISAMPLED_TARGET)
const MIP_BIAS: f32 = 0.0;
// Multisampling reduces aliasing enough for a finer mip level.
@if(MULTISAMPLED_TARGET)
const MIP_BIAS: f32 = -1.0;

@if(LEAVES)
const TRANSLUCENCY: f32 = 1.0;
@if(!LEAVES)
const TRANSLUCENCY: f32 = 0.0;

struct VertexOutput {
    @builtin(position) frag_coord: vec4<f32>,
    @location(0) uv: vec2<f32>,
    @location(1) tint_and_fade: vec4<f32>,
    @if(!PREPASS_PIPELINE) @location(2) position: vec3<f32>,
    @if(!PREPASS_PIPELINE) @location(3) normal: vec3<f32>,
    @if(!PREPASS_PIPELINE) @location(4) sky_and_sun_visibility: vec2<f32>,
}

@vertex
fn vertex(in: VertexInput) -> VertexOutput {
    let scene_from_local = get_scene_from_local(in.instance_index);
    let stem_base = scene_from_local[3].xyz;
    var position = (scene_from_local * vec4(in.position, 1.0)).xyz;
    let height_m = position.y - stem_base.y;
    let normal = mat3x3(normalize(scene_from_local[0].xyz), vec3(0.0, 1.0, 0.0), normalize(scene_from_local[2].xyz)) * in.normal;

    var out: VertexOutput;
    out.tint_and_fade = decode_mesh_tag(get_tag(in.instance_index)) * in.colour;
    // Displacement is 0 at `uv.y` = 1, so the base of the quad stays attached to its twig.
    @if(LEAVES)
    position += normal * uniforms.wind_strength * 0.05 * (1.0 - in.uv.y) * sin(4.0 * get_time_s() + dot(position, vec3(1.9, 1.3, 1.6)));
    position += compute_wind_offset(stem_base, height_m);
    out.frag_coord = project_to_clip(position, stem_base);
    out.uv = in.uv;
    @if(!PREPASS_PIPELINE) {
        let canopy = sample_canopy(position.xz).xy;
        out.position = position;
        out.normal = normal;
        out.sky_and_sun_visibility = vec2(compute_sky_visibility(height_m, canopy), estimate_sun_visibility(height_m, canopy, normal));
    }
    return out;
}

@if(PREPASS_PIPELINE)
@fragment
fn fragment(in: VertexOutput) {
    if textureSample(base_colour_texture, base_colour_sampler, in.uv).a < 0.5 || is_faded_out(in.tint_and_fade.a, in.frag_coord.xy) {
        discard;
    }
}

@if(!PREPASS_PIPELINE)
@fragment
fn fragment(in: VertexOutput) -> @location(0) vec4<f32> {
    let texel = textureSampleBias(base_colour_texture, base_colour_sampler, in.uv, MIP_BIAS);
    let alpha_coverage = compute_alpha_coverage(texel.a);
    if alpha_coverage == 0.0 || is_faded_out(in.tint_and_fade.a, in.frag_coord.xy) {
        discard;
    }
    let albedo = texel.rgb * in.tint_and_fade.rgb;
    return vec4(shade_surface(albedo, in.position, in.normal, TRANSLUCENCY, in.sky_and_sun_visibility, in.frag_coord), alpha_coverage);
}
