// Sun and sky lighting, fog and tone mapping.

import bevy_pbr::render::mesh_view_bindings::{view, lights};
import bevy_pbr::render::shadows::{fetch_directional_shadow, get_cascade_index, world_to_directional_light_local};
import bevy_pbr::render::shadow_sampling::sample_shadow_map_hardware;
import crownscape::common::{compute_dither_noise, get_direction_to_camera, is_orthographic, uniforms};

// The fraction of sky light transmitted through foliage, per RGB channel.
const CANOPY_TRANSMITTANCE: vec3<f32> = vec3(0.4, 0.37, 0.21);
const MIST_COLOUR: vec3<f32> = vec3(0.2, 0.21, 0.13);
const SHAFT_STEP_COUNT: i32 = 12;
const MAX_SHAFT_DISTANCE_M: f32 = 45.0;

fn compute_sky_colour(direction: vec3<f32>) -> vec3<f32> {
    let horizon_weight = 1.0 - max(direction.y, 0.0);
    let cos_sun_angle = max(dot(direction, uniforms.to_sun), 0.0);
    let sun_halo = cos_sun_angle * cos_sun_angle * cos_sun_angle * cos_sun_angle;
    return mix(uniforms.zenith_colour, uniforms.horizon_colour, horizon_weight * horizon_weight * horizon_weight * horizon_weight) + uniforms.sun_colour * 0.09 * sun_halo * (1.0 + sun_halo * sun_halo * sun_halo);
}

// The colour that surfaces converge to with distance.
fn compute_haze_colour(direction: vec3<f32>) -> vec3<f32> {
    return 0.42 * compute_sky_colour(vec3(direction.x, 0.08, direction.z));
}

// Returns the unoccluded fraction of the sky at `height_m`. `canopy` is (cover, height in metres).
fn compute_sky_visibility(height_m: f32, canopy: vec2<f32>) -> f32 {
    return 1.0 - 0.8 * canopy.x * (1.0 - smoothstep(0.25 * canopy.y, canopy.y + 0.1, height_m));
}

// Returns the fraction of sunlight at `position`, or `estimated_sun_visibility` where there is no shadow map.
fn compute_sun_visibility(position: vec3<f32>, normal: vec3<f32>, estimated_sun_visibility: f32, frag_coord: vec2<f32>) -> f32 {
    @if(LOW_QUALITY)
    return estimated_sun_visibility;
    @if(!LOW_QUALITY) {
        let view_z = (view.view_from_world * vec4(position, 1.0)).z;
        let estimate_weight = smoothstep(0.8 * uniforms.shadow_distance_m, uniforms.shadow_distance_m, -view_z);
        return mix(fetch_directional_shadow(0u, vec4(position, 1.0), normal, view_z, frag_coord), estimated_sun_visibility, estimate_weight);
    }
}

// Estimates sun visibility without shadow maps: it is highest in the upper canopy, where `normal` faces the sun.
fn estimate_sun_visibility(height_m: f32, canopy: vec2<f32>, normal: vec3<f32>) -> f32 {
    let neighbour_transmittance = mix(1.0, 0.1 + 0.9 * smoothstep(0.4 * canopy.y, canopy.y + 0.1, height_m), canopy.x);
    return neighbour_transmittance * (0.15 + 0.65 * smoothstep(0.0, 0.8, dot(normal, uniforms.to_sun)));
}

// Returns direct plus ambient lighting. `translucency` is 1 for leaves, which also transmit sunlight, and 0 otherwise.
fn compute_lighting(position: vec3<f32>, normal: vec3<f32>, translucency: f32, sun_visibility: f32, sky_visibility: f32) -> vec3<f32> {
    let n_dot_l = dot(normal, uniforms.to_sun);
    let backlighting = max(-dot(get_direction_to_camera(position), uniforms.to_sun), 0.0);
    let transmission = vec3(1.15, 1.2, 0.35) * (0.18 + 1.1 * backlighting * backlighting);
    let direct = mix(vec3(max(n_dot_l, 0.0)), 0.15 + 0.8 * max(n_dot_l, 0.0) + transmission, translucency);
    let diffuse = sky_visibility * (0.7 + 0.3 * normal.y) + CANOPY_TRANSMITTANCE * (1.0 - sky_visibility) * (1.0 + 1.5 * translucency);
    // Ambient light increases with `n_dot_l`, so that a stem in shadow still has a shading gradient.
    return uniforms.sun_colour * (sun_visibility * direct + 0.05 * translucency * transmission) + uniforms.ambient_colour * diffuse * (1.0 + 0.45 * n_dot_l * (1.0 - translucency));
}

// Ray-marches the shadow map from the camera. Returns the sunlit path length as a fraction of `MAX_SHAFT_DISTANCE_M`.
fn integrate_light_shafts(direction: vec3<f32>, distance_m: f32, frag_coord: vec2<f32>) -> f32 {
    let step_m = min(distance_m, MAX_SHAFT_DISTANCE_M) / f32(SHAFT_STEP_COUNT);
    let light = &lights.directional_lights[0];
    var visibility_sum = 0.0;
    for (var step_index = 0; step_index < SHAFT_STEP_COUNT; step_index++) {
        let position = vec4(view.world_position + direction * step_m * (f32(step_index) + compute_dither_noise(frag_coord)), 1.0);
        let cascade = min(get_cascade_index(0u, (view.view_from_world * position).z), (*light).num_cascades - 1u);
        let light_position = world_to_directional_light_local(0u, cascade, position);
        visibility_sum += light_position.w * sample_shadow_map_hardware(light_position.xy, light_position.z, i32((*light).depth_texture_base_index + cascade));
    }
    return visibility_sum * step_m / MAX_SHAFT_DISTANCE_M;
}

// Applies haze, mist, light shafts, exposure and tone mapping to `radiance`.
fn apply_fog_and_tone_map(radiance: vec3<f32>, direction: vec3<f32>, distance_m: f32, frag_coord: vec2<f32>) -> vec3<f32> {
    // `view.exposure` exceeds 1 only under the canopy, so it also controls the mist density.
    let under_canopy_weight = saturate(view.exposure - 1.0);
    let path_length_m = select(distance_m, 0.0, is_orthographic());
    let optical_depth = path_length_m * uniforms.haze_per_m * (0.4 + path_length_m * uniforms.haze_per_m);
    var colour = mix(radiance, compute_haze_colour(direction), optical_depth / (1.0 + optical_depth));
    let cos_sun_angle = max(dot(direction, uniforms.to_sun), 0.0);
    let mist = uniforms.ambient_colour * MIST_COLOUR + uniforms.sun_colour * 0.09 * cos_sun_angle * cos_sun_angle;
    colour = mix(colour, mist, under_canopy_weight * (1.0 - 1.0 / (1.0 + 0.0028 * min(path_length_m, 300.0))));
    @if(HIGH_QUALITY)
    if under_canopy_weight * path_length_m > 0.0 {
        colour += uniforms.sun_colour * under_canopy_weight * (0.012 + 0.06 * cos_sun_angle * cos_sun_angle * cos_sun_angle) * integrate_light_shafts(direction, distance_m, frag_coord);
    }
    colour = 0.68 * view.exposure * mix(vec3(dot(colour, vec3(0.3, 0.6, 0.1))), colour, 0.9);
    // Narkowicz's fit of the ACES curve.
    return saturate(colour * (2.51 * colour + 0.09) / (colour * (2.43 * colour + 0.59) + 0.14));
}

// Converts an alpha-tested texture's `alpha` to pixel coverage.
fn compute_alpha_coverage(alpha: f32) -> f32 {
    @if(!MULTISAMPLED_TARGET)
    return step(0.5, alpha);
    @if(MULTISAMPLED_TARGET)
    return saturate((alpha - 0.5) / max(fwidth(alpha), 0.001) + 0.5);
}
