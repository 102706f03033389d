// Shades a surface with the app's lights if `PBR_LIGHTING` is defined, and otherwise with the viewer's daylight.

@if(PBR_LIGHTING)
import bevy_pbr::render::mesh_types::MESH_FLAGS_SHADOW_RECEIVER_BIT;
@if(PBR_LIGHTING)
import bevy_pbr::render::pbr_functions::{apply_pbr_lighting, main_pass_post_lighting_processing};
@if(PBR_LIGHTING)
import bevy_pbr::render::pbr_types::{STANDARD_MATERIAL_FLAGS_FOG_ENABLED_BIT, pbr_input_new};
import crownscape::common::{get_direction_to_camera, is_orthographic, transform_to_world};
import crownscape::light::{CANOPY_TRANSMITTANCE, apply_fog_and_tone_map, compute_lighting, compute_sun_visibility};
import bevy_pbr::render::mesh_view_bindings::view;

// Stands in for the light that leaves transmit to each other.
const LEAF_ALBEDO_GAIN: f32 = 1.5;

// `position` and `normal` are in scene space. `visibility` is the unoccluded fraction of the sky (x), and that of the
// sun where there is no shadow map (y). `translucency` is 1 for leaves and 0 otherwise.
fn shade_surface(albedo: vec3<f32>, position: vec3<f32>, normal: vec3<f32>, translucency: f32, visibility: vec2<f32>, frag_coord: vec4<f32>) -> vec3<f32> {
    let world_position = transform_to_world(vec4(position, 1.0));
    let world_normal = normalize(transform_to_world(vec4(normal, 0.0)));
    @if(PBR_LIGHTING) {
        var pbr_input = pbr_input_new();
        pbr_input.material.base_color = vec4(albedo * mix(1.0, LEAF_ALBEDO_GAIN, translucency), 1.0);
        pbr_input.material.perceptual_roughness = 1.0;
        pbr_input.material.reflectance = vec3(0.0);
        pbr_input.material.flags |= STANDARD_MATERIAL_FLAGS_FOG_ENABLED_BIT;
        pbr_input.diffuse_occlusion = mix(CANOPY_TRANSMITTANCE, vec3(1.0), visibility.x);
        pbr_input.frag_coord = frag_coord;
        pbr_input.world_position = vec4(world_position, 1.0);
        pbr_input.world_normal = world_normal;
        pbr_input.N = world_normal;
        pbr_input.V = get_direction_to_camera(world_position);
        pbr_input.is_orthographic = is_orthographic();
        pbr_input.flags = MESH_FLAGS_SHADOW_RECEIVER_BIT;
        return main_pass_post_lighting_processing(pbr_input, apply_pbr_lighting(pbr_input)).rgb;
    }
    @if(!PBR_LIGHTING) {
        let sun_visibility = compute_sun_visibility(world_position, world_normal, visibility.y, frag_coord.xy);
        let lighting = compute_lighting(world_position, world_normal, translucency, sun_visibility, visibility.x);
        let ray = world_position - view.world_position;
        return apply_fog_and_tone_map(albedo * lighting, normalize(ray), length(ray), frag_coord.xy);
    }
}
