//! Generates the ground texture: grass, litter, soil, rock, tracks and roads.

use bevy::math::{Rect, UVec2, Vec2, Vec3};
use image::RgbImage;
use rayon::prelude::*;

use super::class::SemanticClass;
use super::noise_field::NoiseField;
use super::site::{PAVEMENT_M, ROAD_HALF_WIDTH_M, SiteLayout, TRACK_HALF_WIDTH_M};
use crate::common::colour::Srgb;
use crate::common::random::{SeededRng, mix_seed, unit_float_from_bits};

/// Each cover class with its sRGB colours at `dryness` 0 and 1.
const COVER_COLOURS: [(SemanticClass, [u8; 3], [u8; 3]); 4] = [
    (SemanticClass::Grass, [72, 96, 46], [140, 132, 100]),
    (SemanticClass::Litter, [70, 64, 48], [120, 104, 86]),
    (SemanticClass::Soil, [98, 84, 66], [164, 142, 120]),
    (SemanticClass::Rock, [112, 110, 102], [166, 158, 146]),
];

pub(super) struct GroundCover<'a> {
    site: &'a SiteLayout,
    /// Each cover type's colour, log weight and spatial noise field.
    cover_types: [(Vec3, f32, NoiseField); 4],
    texture_noise: [NoiseField; 3],
    asphalt_albedo: f32,
    seed: u64,
}

impl<'a> GroundCover<'a> {
    pub fn new(site: &'a SiteLayout, rng: &mut SeededRng) -> Self {
        let ground = site.ground_parameters;
        let weights = [ground.grass, ground.litter, ground.soil, ground.rock];
        let build_cover_type = |index: usize| {
            let colour =
                Srgb(COVER_COLOURS[index].1).to_linear().lerp(Srgb(COVER_COLOURS[index].2).to_linear(), ground.dryness);
            let tint = rng.sample_range(0.75, 1.15) * (1.0 + rng.sample_symmetric(0.08) * Vec3::new(1.0, 0.0, -1.0));
            (colour * tint, 1.3 * weights[index].max(1e-6).ln(), NoiseField::new(rng.sample_range(4.0, 14.0), rng))
        };
        let cover_types = std::array::from_fn(build_cover_type);
        let texture_noise =
            [5.0, 1.1, 0.3].map(|feature_m| NoiseField::new(feature_m * rng.sample_range(0.7, 1.4), rng));
        Self { site, cover_types, texture_noise, asphalt_albedo: rng.sample_range(0.07, 0.2), seed: rng.next_seed() }
    }

    /// The ground texture of `bounds`, and each pixel's class.
    pub fn render_texture(&self, bounds: Rect, size: UVec2) -> (RgbImage, Vec<SemanticClass>) {
        let (mut image, pixel_m) = (RgbImage::new(size.x, size.y), bounds.size() / size.as_vec2());
        let render_pixel = |(index, target): (usize, &mut [u8])| {
            let pixel = UVec2::new(index as u32 % size.x, index as u32 / size.x).as_vec2() + 0.5;
            let (colour, class) = self.sample_cover(
                bounds.min + pixel * pixel_m,
                unit_float_from_bits(mix_seed(self.seed, index as u64)) - 0.5,
            );
            target.copy_from_slice(&Srgb::from_linear(colour).0);
            class
        };
        let classes = image.par_chunks_mut(3).enumerate().map(render_pixel).collect();
        (image, classes)
    }

    fn sample_cover(&self, point: Vec2, pixel_noise: f32) -> (Vec3, SemanticClass) {
        let [coarse, medium, fine] = self.texture_noise.map(|field| field.sample_noise(point));
        let road_distances_m = self.site.compute_road_distances_m(point);
        if road_distances_m.min_element() < ROAD_HALF_WIDTH_M + PAVEMENT_M + 0.4 * coarse.min(0.0) {
            return (
                self.compute_paving_colour(point, road_distances_m)
                    * (1.0 + 0.07 * coarse + 0.03 * medium + 0.1 * pixel_noise),
                SemanticClass::Road,
            );
        }
        // Noise perturbs the boundaries between cover types, and their colours blend there.
        let edge_noise = [medium + fine, -medium, fine - 0.5 * medium, -fine];
        let scores: [f32; 4] = std::array::from_fn(|index| {
            self.cover_types[index].1 + self.cover_types[index].2.sample_noise(point) + 0.4 * edge_noise[index]
        });
        let dominant_index =
            (1..4).fold(
                0,
                |dominant_index, index| if scores[index] > scores[dominant_index] { index } else { dominant_index },
            );
        let blend_weights = scores.map(|score| (1.0 + 0.6 * (score - scores[dominant_index])).max(0.0).powi(2));
        let colour = (0..4).map(|index| self.cover_types[index].0 * blend_weights[index]).sum::<Vec3>()
            / blend_weights.iter().sum::<f32>();
        let track_distance_m = self.site.compute_track_distance_m(point) + 0.12 * medium;
        let track_wear = (1.6 - (track_distance_m - 0.8).abs() * 1.7).clamp(0.0, 1.0);
        let texture = (1.0
            + 0.08 * coarse
            + (1.0 - 0.6 * track_wear)
                * (0.08 * medium + 0.1 * fine + 0.5 * pixel_noise - 0.25 * (fine + 0.6 * medium - 1.3).max(0.0)))
        .max(0.2);
        let hue = 1.0 + (0.03 * coarse - 0.015 * medium) * Vec3::new(1.0, 0.0, 0.4);
        let class =
            if track_distance_m < TRACK_HALF_WIDTH_M { SemanticClass::Track } else { COVER_COLOURS[dominant_index].0 };
        (colour.lerp(1.35 * self.cover_types[2].0 + 0.03, track_wear) * texture * hue, class)
    }

    fn compute_paving_colour(&self, point: Vec2, road_distances_m: Vec2) -> Vec3 {
        let along_m = self.site.to_road_frame(point)[road_distances_m.max_position()];
        match road_distances_m.min_element() {
            ..0.07 if along_m.rem_euclid(7.0) < 2.5 && road_distances_m.max_element() > 2.0 * ROAD_HALF_WIDTH_M => {
                Vec3::splat(0.5)
            }
            ..ROAD_HALF_WIDTH_M => self.asphalt_albedo * Vec3::new(1.0, 0.98, 0.94),
            _ if along_m.rem_euclid(2.0) < 0.1 => Vec3::new(0.24, 0.22, 0.18),
            _ => Vec3::new(0.36, 0.33, 0.28),
        }
    }
}
