// The sky: a full-screen triangle at the far plane.

import bevy_pbr::render::mesh_view_bindings::view;
import crownscape::common::{VertexInput, get_time_s, is_orthographic, uniforms};
import crownscape::light::{apply_fog_and_tone_map, compute_haze_colour, compute_sky_colour};

struct VertexOutput {
    @builtin(position) frag_coord: vec4<f32>,
    @location(0) direction: vec3<f32>,
}

@vertex
fn vertex(in: VertexInput) -> VertexOutput {
    let view_ray_xy = in.position.xy / vec2(view.clip_from_view[0].x, view.clip_from_view[1].y);
    var out: VertexOutput;
    out.frag_coord = vec4(in.position.xy, 0.0, 1.0);
    out.direction = select((view.world_from_view * vec4(view_ray_xy, -1.0, 0.0)).xyz, vec3(0.0, 0.1 + 0.08 * in.position.y, -1.0), is_orthographic());
    return out;
}

fn compute_value_noise(position: vec2<f32>) -> f32 {
    let cell = floor(position);
    let corner_values = fract(sin(dot(cell % 289.0, vec2(1.0, 57.0)) + vec4(0.0, 1.0, 57.0, 58.0)) * 4375.85);
    let weights = smoothstep(vec2(0.0), vec2(1.0), position - cell);
    return mix(mix(corner_values.x, corner_values.y, weights.x), mix(corner_values.z, corner_values.w, weights.x), weights.y);
}

fn blend_clouds(clear_sky_colour: vec3<f32>, direction: vec3<f32>) -> vec3<f32> {
    var position = 2.2 * direction.xz / (direction.y + 0.12) + 100.0 + 0.004 * get_time_s();
    var density = 0.0;
    for (var weight = 0.5; weight > 0.02; weight *= 0.5) {
        density += weight * compute_value_noise(position);
        position = 2.1 * position.yx - 108.0;
    }
    let thickness = density - 0.68 + 0.6 * uniforms.cloud_cover;
    let cloud_colour = uniforms.ambient_colour + uniforms.sun_colour * 0.42 * (1.0 - 2.0 * saturate(thickness));
    return mix(clear_sky_colour, max(cloud_colour, uniforms.ambient_colour), smoothstep(0.0, 0.16, thickness) * smoothstep(0.0, 0.15, direction.y));
}

@fragment
fn fragment(in: VertexOutput) -> @location(0) vec4<f32> {
    let direction = normalize(in.direction);
    var colour = compute_sky_colour(direction) + 8.0 * uniforms.sun_colour * smoothstep(0.9995, 0.9999, dot(direction, uniforms.to_sun));
    @if(!LOW_QUALITY) {
        if select(direction.y, 0.0, is_orthographic()) > 0.0 {
            colour = blend_clouds(colour, direction);
        }
    }
    // Procedural distant hills hide the straight horizon line.
    let ridge_height = 0.012 + 0.05 * compute_value_noise(3.0 * direction.xz + 9.0) + 0.008 * compute_value_noise(17.0 * direction.xz + 40.0);
    let hill_colour = compute_haze_colour(direction) * (1.0 - 2.5 * max(direction.y, 0.0));
    colour = mix(hill_colour, colour, max(smoothstep(ridge_height - 0.002, ridge_height, direction.y), f32(is_orthographic())));
    return vec4(apply_fog_and_tone_map(colour, direction, 60.0, in.frag_coord.xy), 1.0);
}
