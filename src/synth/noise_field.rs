//! Smooth 2D noise fields, fast enough to sample per pixel.

use std::sync::LazyLock;

use bevy::math::Vec2;
use noise::{Fbm, MultiFractal, NoiseFn, Perlin};

use crate::common::random::SeededRng;

const TABLE_SIDE: usize = 256;
const TEXELS_PER_FEATURE: f32 = 10.0;

/// A lookup table of fractal noise with standard deviation 1, sampled with mirrored repeat.
static NOISE_TABLE: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let noise = Fbm::<Perlin>::new(3).set_octaves(3).set_persistence(0.55);
    let to_noise_point = |index: usize| {
        [index % TABLE_SIDE, index / TABLE_SIDE].map(|texel| texel as f64 / f64::from(2.0 * TEXELS_PER_FEATURE))
    };
    let values: Vec<_> = (0..TABLE_SIDE * TABLE_SIDE).map(|index| noise.get(to_noise_point(index)) as f32).collect();
    let standard_deviation = (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt();
    values.iter().map(|value| value / standard_deviation).collect()
});

/// A noise field with mean 0 and standard deviation 1.
#[derive(Clone, Copy)]
pub(super) struct NoiseField {
    table: &'static [f32],
    scaled_rotation: Vec2,
    offset: Vec2,
}

impl NoiseField {
    /// A field with features about `feature_m` wide.
    pub fn new(feature_m: f32, rng: &mut SeededRng) -> Self {
        let offset = Vec2::new(rng.sample_unit(), rng.sample_unit()) * 2.0 * TABLE_SIDE as f32;
        Self { table: &NOISE_TABLE, scaled_rotation: rng.sample_direction() * TEXELS_PER_FEATURE / feature_m, offset }
    }

    #[inline]
    pub fn sample_noise(&self, point: Vec2) -> f32 {
        let point = (self.scaled_rotation.rotate(point) + self.offset).abs();
        let (cell, mirror_index) = (point.as_ivec2(), |texel: i32| {
            (if texel & TABLE_SIDE as i32 == 0 { texel } else { !texel }) as usize % TABLE_SIDE
        });
        let fraction = point - cell.as_vec2();
        let (left, right) = (mirror_index(cell.x), mirror_index(cell.x + 1));
        let interpolate_row = |row: usize| {
            self.table[row * TABLE_SIDE + left] * (1.0 - fraction.x) + self.table[row * TABLE_SIDE + right] * fraction.x
        };
        interpolate_row(mirror_index(cell.y)) * (1.0 - fraction.y)
            + interpolate_row(mirror_index(cell.y + 1)) * fraction.y
    }
}
