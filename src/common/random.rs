//! Random number generators keyed by a seed and an object key, so results are independent of order and thread count.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use bevy::math::Vec2;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// A fast, portable pseudorandom number generator.
#[derive(Clone)]
pub struct SeededRng(Xoshiro256PlusPlus);

/// Mixes a seed and a key into a new seed (SplitMix64's finaliser).
pub fn mix_seed(seed: u64, key: u64) -> u64 {
    let mut bits = seed.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ key.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Converts the 24 high bits of `bits` to a float in `0..1`.
pub fn unit_float_from_bits(bits: u64) -> f32 {
    (bits >> 40) as f32 / (1 << 24) as f32
}

/// The unit vector at `angle` radians, quantised to 1/1024 turn: a lookup table is much faster than `sin_cos`.
#[inline]
pub fn direction_from_angle(angle: f32) -> Vec2 {
    const TABLE_SIZE: usize = 1024;
    static DIRECTIONS: LazyLock<[Vec2; TABLE_SIZE]> =
        LazyLock::new(|| std::array::from_fn(|step| Vec2::from_angle(TAU * step as f32 / TABLE_SIZE as f32)));
    DIRECTIONS[(angle * (TABLE_SIZE as f32 / TAU)) as i32 as usize % TABLE_SIZE]
}

impl SeededRng {
    /// Creates the generator for `key` under `seed`.
    pub fn new(seed: u64, key: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(mix_seed(seed, key)))
    }

    /// Draws a seed for another generator.
    pub fn next_seed(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Samples uniformly from `0..1`.
    #[inline]
    pub fn sample_unit(&mut self) -> f32 {
        unit_float_from_bits(self.0.next_u64())
    }

    /// Samples uniformly from `low..high`.
    pub fn sample_range(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.sample_unit()
    }

    /// Samples uniformly from `-max_magnitude..max_magnitude`: Weber and Penn's "±".
    pub fn sample_symmetric(&mut self, max_magnitude: f32) -> f32 {
        self.sample_range(-max_magnitude, max_magnitude)
    }

    /// Samples an approximately normal distribution (Irwin-Hall) with mean 0, standard deviation 1 and range ±3.
    pub fn sample_normal(&mut self) -> f32 {
        self.sample_symmetric(1.0) + self.sample_symmetric(1.0) + self.sample_symmetric(1.0)
    }

    /// Samples a unit vector with a uniformly distributed direction.
    pub fn sample_direction(&mut self) -> Vec2 {
        direction_from_angle(self.sample_range(0.0, TAU))
    }

    /// Returns `true` with the given `probability`.
    pub fn sample_bool(&mut self, probability: f32) -> bool {
        self.sample_unit() < probability
    }
}
