//! Generates a species' tileable bark texture.

use std::f64::consts::TAU;

use image::{Rgba, RgbaImage};
use noise::{NoiseFn, Perlin};

use crate::common::colour::Srgb;
use crate::common::random::{mix_seed, unit_float_from_bits};
use crate::scene::species::{Bark, BarkPattern};

const WIDTH_PX: u32 = 128;

fn compute_linear_step(value: f32, from: f32, to: f32) -> f32 {
    ((value - from) / (to - from)).clamp(0.0, 1.0)
}

pub(super) fn generate_image(bark: &Bark) -> RgbaImage {
    let (perlin, colour, mark_colour) = (Perlin::new(7), bark.colour.to_linear(), bark.marks.to_linear());
    RgbaImage::from_fn(WIDTH_PX, 2 * WIDTH_PX, |x, y| {
        let (u, v) = (
            (TAU * f64::from(x) / f64::from(WIDTH_PX)).sin_cos(),
            (TAU * f64::from(y) / f64::from(2 * WIDTH_PX)).sin_cos(),
        );
        // Perlin noise on a torus, with about `frequency_u` by `frequency_v` features per tile.
        let sample_noise = |frequency_u: f64, frequency_v: f64| {
            let point = [u.0 * frequency_u, u.1 * frequency_u, v.0 * frequency_v, v.1 * frequency_v];
            1.6 * perlin.get(point.map(|axis| axis / TAU + 0.37 * frequency_u + 0.11)) as f32
        };
        let grain = sample_noise(36.0, 30.0);
        let mark_weight =
            match bark.pattern {
                BarkPattern::Furrowed => compute_linear_step((sample_noise(8.0, 2.6) + 0.18 * grain).abs(), 0.42, 0.0),
                BarkPattern::Plated => {
                    let (furrow, crack) = (sample_noise(5.5, 3.0) + 0.15 * grain, sample_noise(4.0, 9.0) + 0.2 * grain);
                    compute_linear_step(furrow.abs(), 0.24, 0.02).max(0.6 * compute_linear_step(crack.abs(), 0.12, 0.0))
                }
                BarkPattern::Fibrous => {
                    compute_linear_step(sample_noise(24.0, 1.6) + 0.6 * sample_noise(7.0, 1.2), 0.5, -0.8)
                }
                BarkPattern::Smooth => 0.6 * compute_linear_step(sample_noise(3.0, 8.0) + 0.4 * grain, -0.5, 0.9),
                BarkPattern::Papery => compute_linear_step(sample_noise(5.0, 46.0), 0.55, 0.85)
                    .max(compute_linear_step(sample_noise(2.5, 8.0) + 0.3 * grain, 0.6, 0.75)),
                BarkPattern::Peeling => 0.85 * compute_linear_step(sample_noise(5.0, 1.8) + 0.08 * grain, 0.1, 0.2),
                BarkPattern::Ringed => compute_linear_step(
                    (std::f32::consts::TAU * 7.0 * y as f32 / (2 * WIDTH_PX) as f32 + sample_noise(2.0, 5.0)).sin(),
                    0.3,
                    1.0,
                ),
            };
        let brightness = 0.9 + 0.2 * unit_float_from_bits(mix_seed(x.into(), y.into())) + 0.16 * grain;
        let [red, green, blue] = Srgb::from_linear(colour.lerp(mark_colour, mark_weight) * brightness).0;
        Rgba([red, green, blue, 255])
    })
}
