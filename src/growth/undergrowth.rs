//! Decorative ground-level plants, not measured: ferns and herbs under crowns, grass where the photo is green.

use bevy::math::{Rect, Vec2, Vec3};

use super::floor_texture::{PLANT_ATLAS, PlantKind};
use crate::common::colour::Srgb;
use crate::common::random::SeededRng;
use crate::mesh::{Material, Mesh, MeshPart, TexturedMesh, VertexColour};
use crate::scene::Plot;

const SAMPLES_PER_M2: f32 = 9.0;

/// Generates the plants of `patch`, relative to `origin`. `get_canopy_cover` returns the fraction of the sky that
/// crowns occlude at a point.
pub fn generate_undergrowth(
    plot: &Plot,
    patch: Rect,
    origin: Vec3,
    get_canopy_cover: impl Fn(Vec2) -> f32,
    rng: &mut SeededRng,
) -> TexturedMesh {
    let (mut mesh, pixel_from_map) = (Mesh::with_card_capacity(0), plot.ground.map_from_pixel.inverse());
    for _ in 0..(SAMPLES_PER_M2 * patch.size().element_product()) as usize {
        let position = patch.min + patch.size() * Vec2::new(rng.sample_unit(), rng.sample_unit());
        let pixel =
            pixel_from_map.transform_point2(plot.georeference.frame.map_from_scene(position)).floor().as_ivec2();
        let Some(photo) = plot.ground.image.get_pixel_checked(pixel.x as u32, pixel.y as u32) else { continue };
        let (photo, base) = (Srgb(photo.0).to_linear(), plot.terrain.point_at(position) - origin);
        // Low-frequency noise clusters the plants.
        let density_noise = (0.5 * position.x + 2.0 * (0.31 * position.y).sin()).sin()
            * (0.43 * position.y + 2.0 * (0.23 * position.x).sin()).sin();
        let colour_variation = (0.15 * rng.sample_normal() + rng.sample_normal() * Vec3::new(0.08, 0.0, 0.0)).exp();
        match (rng.sample_bool(get_canopy_cover(position)), rng.sample_unit()) {
            (true, random_value) if random_value < 0.2 * (density_noise - 0.15) => {
                add_fern(&mut mesh, base, Vec3::new(0.2, 0.25, 0.17) * colour_variation, rng);
            }
            (true, random_value) if random_value > 0.93 + 0.5 * density_noise.min(0.0) => {
                add_tuft(&mut mesh, PlantKind::Herb, base, Vec3::new(0.16, 0.2, 0.16) * colour_variation, rng);
            }
            (true, 0.4..0.52) => add_tuft(&mut mesh, PlantKind::Grass, base, 0.24 * colour_variation, rng),
            (false, random_value) if photo.y > 1.1 * photo.x.max(photo.z) => {
                let plant = if random_value < 0.1 * density_noise { PlantKind::Flowers } else { PlantKind::Grass };
                add_tuft(&mut mesh, plant, base, (photo + 0.15) * colour_variation, rng);
            }
            _ => {}
        }
    }
    TexturedMesh::new([MeshPart { mesh, material: Material { texture: PLANT_ATLAS.clone(), tint: Vec3::ONE } }])
}

/// Returns the atlas UVs of `plant` between the height fractions `low` and `high`.
fn compute_plant_uvs(plant: PlantKind, [low, high]: [f32; 2]) -> [Vec2; 4] {
    Mesh::CARD_UVS.map(|uv| Vec2::new((plant as u8 as f32 + uv.x) / 4.0, 1.0 - high + uv.y * (high - low)))
}

fn add_tuft(mesh: &mut Mesh, plant: PlantKind, base: Vec3, colour: Vec3, rng: &mut SeededRng) {
    let (direction, height_m) = (rng.sample_direction(), rng.sample_range(0.2, 0.5));
    for direction in [direction, direction.perp()] {
        let (half_width_vector, lean) =
            (Vec3::new(direction.x, 0.0, direction.y) * 0.7 * height_m, rng.sample_direction() * 0.4);
        let up = Vec3::new(lean.x, 1.0, lean.y) * height_m;
        mesh.push_face(
            [
                base - half_width_vector,
                base + half_width_vector,
                base + half_width_vector + up,
                base - half_width_vector + up,
            ],
            Vec3::Y,
            compute_plant_uvs(plant, [0.0, 1.0]),
            VertexColour::new(colour),
        );
        // Darken the two base vertices to approximate ambient occlusion.
        let first_vertex = mesh.vertex_colours.len() - 4;
        mesh.vertex_colours[first_vertex..first_vertex + 2].fill(VertexColour::new(0.45 * colour));
    }
}

/// Adds a ring of 8 arched fronds of 3 segments each.
fn add_fern(mesh: &mut Mesh, base: Vec3, colour: Vec3, rng: &mut SeededRng) {
    let length_m = rng.sample_range(0.55, 1.15);
    for frond in 0..8 {
        let direction = Vec2::from_angle(2.4 * frond as f32 + rng.sample_symmetric(0.4));
        let (half_width_vector, mut point, elevation_angle) = (
            Vec3::new(-direction.y, rng.sample_symmetric(0.3), direction.x) * 0.19 * length_m,
            base,
            rng.sample_range(0.8, 1.35),
        );
        for segment in 0..3 {
            let slope = Vec2::from_angle(elevation_angle - 0.55 * segment as f32);
            let next = point + Vec3::new(direction.x * slope.x, slope.y, direction.y * slope.x) * length_m / 3.0;
            let (normal, fractions) = (
                Vec3::new(-0.5 * direction.x * slope.y, 1.0, -0.5 * direction.y * slope.y).normalize(),
                [segment, segment + 1].map(|end| end as f32 / 3.0),
            );
            let vertex_colour = VertexColour::new(colour * (0.7 + 0.2 * segment as f32));
            mesh.push_face(
                [
                    point - half_width_vector,
                    point + half_width_vector,
                    next + half_width_vector,
                    next - half_width_vector,
                ],
                normal,
                compute_plant_uvs(PlantKind::Fern, fractions),
                vertex_colour,
            );
            point = next;
        }
    }
}
