// The ground: a mesh that is displaced by `height_map` and textured with the photo.

import bevy_pbr::render::mesh_view_bindings::view;
import crownscape::common::{VertexInput, base_colour_sampler, base_colour_texture, forest, get_scene_from_local, sample_canopy, transform_to_world, uniforms};
import crownscape::light::compute_sky_visibility;
import crownscape::surface::shade_surface;

@group(constants::MATERIAL_BIND_GROUP) @binding(5) var litter_texture: texture_2d<f32>;
@group(constants::MATERIAL_BIND_GROUP) @binding(6) var litter_sampler: sampler;
@group(constants::MATERIAL_BIND_GROUP) @binding(10) var height_map: texture_2d<f32>;

const LITTER_TILE_SIZE_M: f32 = 2.6;
// The mean of each colour channel of `litter_texture`. Dividing by it gives a detail multiplier with mean 1.
const LITTER_MEAN_ALBEDO: f32 = 0.25;
const SOIL_COLOUR: vec3<f32> = vec3(0.08, 0.062, 0.038);
const MOSS_COLOUR: vec3<f32> = vec3(0.055, 0.072, 0.028);

struct VertexOutput {
    @builtin(position) frag_coord: vec4<f32>,
    @location(0) position: vec3<f32>,
    @location(1) normal: vec3<f32>,
}

fn sample_terrain_height(position_xz: vec2<f32>) -> f32 {
    let max_grid_position = vec2<f32>(textureDimensions(height_map)) - 1.001;
    let grid_position = clamp(position_xz * forest.terrain_from_scene.xy + forest.terrain_from_scene.zw, vec2(0.0), max_grid_position);
    let texel_index = vec2<i32>(grid_position);
    let north_heights = vec2(textureLoad(height_map, texel_index, 0).r, textureLoad(height_map, texel_index + vec2(1, 0), 0).r);
    let south_heights = vec2(textureLoad(height_map, texel_index + vec2(0, 1), 0).r, textureLoad(height_map, texel_index + vec2(1, 1), 0).r);
    let interpolated_heights = mix(north_heights, south_heights, fract(grid_position.y));
    return mix(interpolated_heights.x, interpolated_heights.y, fract(grid_position.x));
}

@vertex
fn vertex(in: VertexInput) -> VertexOutput {
    let position_xz = (get_scene_from_local(in.instance_index) * vec4(in.position, 1.0)).xz;
    let height_m = sample_terrain_height(position_xz);
    var out: VertexOutput;
    out.position = vec3(position_xz.x, height_m, position_xz.y);
    out.normal = vec3(height_m - sample_terrain_height(position_xz + vec2(2.0, 0.0)), 2.0, height_m - sample_terrain_height(position_xz + vec2(0.0, 2.0)));
    out.frag_coord = view.clip_from_world * vec4(transform_to_world(vec4(out.position, 1.0)), 1.0);
    return out;
}

@fragment
fn fragment(in: VertexOutput) -> @location(0) vec4<f32> {
    let position_xz = in.position.xz;
    let uv = vec2(dot(forest.photo_u_from_scene, vec3(position_xz, 1.0)), dot(forest.photo_v_from_scene, vec3(position_xz, 1.0)));
    let photo = textureSample(base_colour_texture, base_colour_sampler, uv).rgb;
    // Explicit mip level: anisotropic filtering gives higher quality, but stalls a software driver.
    let footprint_m = sqrt(length(dpdx(position_xz)) * length(dpdy(position_xz)));
    let mip_level = log2(footprint_m / LITTER_TILE_SIZE_M * f32(textureDimensions(litter_texture).x)) - 0.5;
    let litter_detail = textureSampleLevel(litter_texture, litter_sampler, position_xz / LITTER_TILE_SIZE_M, mip_level).rgb / LITTER_MEAN_ALBEDO;
    let patch_noise = 2.0 * textureSample(litter_texture, litter_sampler, position_xz * vec2(0.031, -0.027)).a - 1.0;
    let field_noise = 2.0 * textureSample(litter_texture, litter_sampler, 0.0006 * vec2(position_xz.x + position_xz.y, position_xz.x - position_xz.y)).a - 1.0;
    let edge_distances_m = (abs(uv - 0.5) - 0.5) / vec2(length(forest.photo_u_from_scene.xy), length(forest.photo_v_from_scene.xy));
    let outside_distance_m = max(edge_distances_m.x, edge_distances_m.y);

    // The photo has no ground data under crowns (`canopy.z`), and is scaled by 0.75 to offset its baked lighting.
    let canopy = sample_canopy(position_xz);
    let land_tint = mix(vec3(1.0), mix(vec3(0.5, 0.68, 0.6), vec3(1.25, 1.05, 1.0), field_noise), saturate(outside_distance_m / 120.0));
    let open_ground = mix(0.75 * photo, forest.land_colour * land_tint, saturate(1.0 + outside_distance_m / 3.0)) * (0.85 + 0.3 * patch_noise);
    let forest_floor = mix(SOIL_COLOUR, MOSS_COLOUR, smoothstep(0.35, 0.7, patch_noise + 0.1 * (litter_detail.g - 1.0)));
    let detail_weight = mix(0.55 * smoothstep(0.0, 1.0, forest.photo_pixel_size_m / footprint_m), 1.0, canopy.z);
    let albedo = mix(open_ground, forest_floor, canopy.z) * mix(vec3(1.0), litter_detail, detail_weight);

    let estimated_sun_visibility = 1.0 - 0.88 * sample_canopy(position_xz + uniforms.to_sun.xz * 0.7 * canopy.y / max(uniforms.to_sun.y, 0.3)).w;
    let lit_colour = shade_surface(albedo, in.position, in.normal, 0.0, vec2(compute_sky_visibility(0.0, canopy.xy), estimated_sun_visibility), in.frag_coord);
    let unlit_colour = select(photo, vec3(0.02), outside_distance_m > 0.0);
    return vec4(mix(lit_colour, unlit_colour, uniforms.photo_weight), 1.0);
}
