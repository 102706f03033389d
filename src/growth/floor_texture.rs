//! Generates the forest floor textures: litter and understorey plants.

use std::f32::consts::{PI, TAU};
use std::sync::{Arc, LazyLock};

use bevy::math::{DVec3, IVec2, Vec2, Vec3};
use image::{Rgba, RgbaImage};

use crate::common::colour::Srgb;
use crate::common::random::{SeededRng, direction_from_angle};
use crate::mesh::Texture;

const LITTER_SIZE_PX: i32 = 1024;
const LITTER_GREY: f32 = 0.25;
const PLANT_SIZE_PX: i32 = 256;

/// The images in [`PLANT_ATLAS`], from left to right.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PlantKind {
    Grass,
    Fern,
    Herb,
    Flowers,
}

pub(super) static PLANT_ATLAS: LazyLock<Arc<Texture>> = LazyLock::new(generate_plant_atlas);

/// Returns a tileable texture of leaves, needles and twigs whose mean is linear grey 0.25.
///
/// Alpha values from 128 to 255 encode smooth, tileable noise.
pub fn get_litter_texture() -> Arc<Texture> {
    static LITTER: LazyLock<Arc<Texture>> = LazyLock::new(generate_litter_texture);
    LITTER.clone()
}

/// Calls `visit_texel` with each texel of a pointed oval from `base` to `base + length_vector`, and the texel's lateral
/// offset from −1 to 1.
fn rasterise_blade(base: Vec2, length_vector: Vec2, half_width: f32, mut visit_texel: impl FnMut(IVec2, f32)) {
    let (direction, length) = length_vector.normalize_and_length();
    for step in 0..=(1.5 * length) as i32 {
        let fraction = step as f32 / (1.5 * length).max(1.0);
        let local_half_width = (half_width * (PI * fraction.powf(0.75)).sin().max(0.0).sqrt()).max(0.5);
        for side in -(1.5 * local_half_width) as i32..=(1.5 * local_half_width) as i32 {
            visit_texel(
                (base + length_vector * fraction + direction.perp() * side as f32 / 1.5).floor().as_ivec2(),
                side as f32 / 1.5 / local_half_width,
            );
        }
    }
}

fn generate_litter_texture() -> Arc<Texture> {
    let (mut albedos, mut rng) = (vec![Vec3::splat(0.35); LITTER_SIZE_PX.pow(2) as usize], SeededRng::new(0, 0));
    let to_index =
        |texel: IVec2| texel.rem_euclid(IVec2::splat(LITTER_SIZE_PX)).dot(IVec2::new(1, LITTER_SIZE_PX)) as usize;
    for _ in 0..16_000 {
        let (length, half_width) = match rng.sample_unit() {
            ..0.4 => (rng.sample_range(14.0, 34.0), rng.sample_range(4.0, 9.0)),
            ..0.99 => (rng.sample_range(12.0, 30.0), 0.7),
            _ => (rng.sample_range(60.0, 220.0), rng.sample_range(1.5, 3.5)),
        };
        let (base, length_vector) =
            (Vec2::new(rng.sample_unit(), rng.sample_unit()) * LITTER_SIZE_PX as f32, rng.sample_direction() * length);
        let colour = (0.35 * rng.sample_normal() + rng.sample_normal() * Vec3::new(0.1, 0.0, -0.12)).exp();
        rasterise_blade(base + 2.0, length_vector, half_width + 1.0, |texel, _| albedos[to_index(texel)] *= 0.78);
        rasterise_blade(base, length_vector, half_width, |texel, lateral_offset| {
            albedos[to_index(texel)] = colour * (1.0 + 0.2 * lateral_offset);
        });
    }
    let create_wave = |wave_index: usize| {
        ((rng.sample_direction() * (1.5 + 0.45 * wave_index as f32)).round(), rng.sample_symmetric(PI))
    };
    let waves: Vec<_> = (0..28).map(create_wave).collect();
    let scale =
        LITTER_GREY * albedos.len() as f32 / albedos.iter().map(|colour| colour.as_dvec3()).sum::<DVec3>().as_vec3();
    let image = RgbaImage::from_fn(LITTER_SIZE_PX as u32, LITTER_SIZE_PX as u32, |x, y| {
        let position = Vec2::new(x as f32, y as f32) * TAU / LITTER_SIZE_PX as f32;
        let noise: f32 = waves
            .iter()
            .map(|(wave_vector, phase)| {
                direction_from_angle(wave_vector.dot(position) + phase).x / wave_vector.length().sqrt()
            })
            .sum();
        let [red, green, blue] = Srgb::from_linear(albedos[(y * LITTER_SIZE_PX as u32 + x) as usize] * scale).0;
        Rgba([red, green, blue, (192.0 + 14.0 * noise).max(128.0) as u8])
    });
    Texture::new("litter", image)
}

/// Generates the plant images, with per-leaf hue variation; a vertex colour tints them.
fn generate_plant_atlas() -> Arc<Texture> {
    let (side, mut rng) = (PLANT_SIZE_PX as f32, SeededRng::new(0, 1));
    let mut image = RgbaImage::from_pixel(4 * PLANT_SIZE_PX as u32, PLANT_SIZE_PX as u32, Rgba([150, 170, 110, 0]));
    let mut draw_leaf = |plant: PlantKind, base: Vec2, length_vector: Vec2, half_width: f32, colour: Vec3| {
        rasterise_blade(base * side, length_vector * side, half_width * side, |texel, lateral_offset| {
            if texel.cmpgt(IVec2::ONE).all() && texel.cmplt(IVec2::splat(PLANT_SIZE_PX - 1)).all() {
                let [red, sample_green, blue] = Srgb::from_linear(colour * (1.0 + 0.2 * lateral_offset)).0;
                image[((plant as i32 * PLANT_SIZE_PX + texel.x) as u32, (PLANT_SIZE_PX - texel.y) as u32)] =
                    Rgba([red, sample_green, blue, 255]);
            }
        });
    };
    let sample_green = |rng: &mut SeededRng| {
        Vec3::new(0.3, 0.42, 0.14) * (0.2 * rng.sample_normal() + rng.sample_normal() * Vec3::new(0.12, 0.0, 0.0)).exp()
    };

    for plant in [PlantKind::Grass; 60].into_iter().chain([PlantKind::Flowers; 30]) {
        let (mut point, lean, colour) =
            (Vec2::new(0.5 + 0.1 * rng.sample_normal(), 0.0), rng.sample_symmetric(0.7), sample_green(&mut rng));
        let step = rng.sample_range(0.05, 0.125);
        for segment in 1..=8 {
            let length_vector = step * Vec2::from_angle(PI / 2.0 + lean * (0.2 + 0.025 * (segment * segment) as f32));
            draw_leaf(
                plant,
                point,
                1.5 * length_vector,
                0.008 - 0.0006 * segment as f32,
                colour * (0.55 + 0.08 * segment as f32),
            );
            point += length_vector;
        }
        if plant == PlantKind::Flowers && lean.abs() < 0.25 {
            (0..6).for_each(|petal| draw_leaf(plant, point, 0.03 * Vec2::from_angle(petal as f32), 0.01, Vec3::ONE));
        }
    }
    draw_leaf(PlantKind::Fern, Vec2::new(0.5, 0.0), Vec2::Y, 0.007, Vec3::new(0.25, 0.28, 0.1));
    for (height_fraction, side) in (2..16).flat_map(|pair| [-1.0, 1.0].map(|side| (pair as f32 / 16.5, side))) {
        let (base, colour) =
            (Vec2::new(0.5, height_fraction), sample_green(&mut rng).lerp(Vec3::new(0.3, 0.42, 0.14), 0.6));
        let length_vector = Vec2::new(side, 0.16) * 0.47 * (PI * height_fraction.powf(0.6)).sin();
        draw_leaf(PlantKind::Fern, base, length_vector, 0.006, colour);
        for (fraction, angle) in (0..12).flat_map(|lobe| [-1.2, 1.2].map(|angle| (lobe as f32 / 12.0, angle))) {
            draw_leaf(
                PlantKind::Fern,
                base + fraction * length_vector,
                Vec2::from_angle(angle).rotate(length_vector.normalize()) * 0.02 * (1.0 - 0.6 * fraction),
                0.011,
                colour,
            );
        }
    }
    for _ in 0..9 {
        let (base, stalk) = (
            Vec2::new(0.5 + rng.sample_symmetric(0.1), 0.0),
            Vec2::from_angle(PI / 2.0 + rng.sample_symmetric(0.5)) * rng.sample_range(0.4, 0.82),
        );
        draw_leaf(PlantKind::Herb, base, stalk, 0.004, Vec3::new(0.2, 0.2, 0.08));
        for node in 3..=9 {
            let direction = Vec2::from_angle(if node % 2 == 0 { 1.0 } else { -1.0 } + rng.sample_symmetric(0.5))
                .rotate(stalk.normalize());
            draw_leaf(
                PlantKind::Herb,
                base + stalk * node as f32 / 9.0,
                direction * rng.sample_range(0.09, 0.14),
                0.033,
                sample_green(&mut rng),
            );
        }
    }
    Texture::new("plants", image)
}
