//! Airborne laser scanning.
//!
//! A pulse is a bundle of nine rays. Rays that hit at different ranges produce separate returns, which models a real
//! beam's partial penetration of foliage.

use bevy::math::{IVec2, Vec2, Vec3};

use super::{Camera, GBuffer};
use crate::common::random::SeededRng;

/// The distance between a pulse's rays.
pub(super) const RAY_SPACING_M: f32 = 0.1;
/// Echoes whose ranges differ by less than this merge into one return.
const RANGE_RESOLUTION_M: f32 = 1.0;
const RANGE_STD_DEV_M: f32 = 0.02;
const MAX_RETURN_COUNT: usize = 5;

/// One echo of a pulse.
#[derive(Clone, Copy, Debug)]
pub struct LidarReturn {
    /// Position in scene space.
    pub point: Vec3,
    /// Instance ID of the surface that was hit.
    pub instance_id: u32,
    /// The 1-based return number, and the pulse's number of returns.
    pub return_number_and_count: [u8; 2],
    /// Fraction of the pulse's rays in this return.
    pub intensity: f32,
}

/// Creates an empty nadir G-buffer over the rectangle at `centre` of `size_m`.
pub fn create_scan_buffer(centre: Vec2, size_m: Vec2) -> GBuffer {
    let ray_counts = (size_m / RAY_SPACING_M).round().as_ivec2().max(IVec2::ONE);
    GBuffer::new(Camera::new(Vec3::new(centre.x, 0.0, centre.y), Vec3::NEG_Y, ray_counts, RAY_SPACING_M))
}

/// Simulates pulses along the camera direction of `view`, each with a 3×3 pixel footprint.
pub fn simulate_pulses(view: GBuffer, pulses_per_m2: f32, seed: u64) -> Vec<LidarReturn> {
    let (view, mut rng, mut returns) = (view.into_finished(), SeededRng::new(seed, 0x11da), Vec::new());
    let spacing_px = pulses_per_m2.sqrt().recip() / view.camera.pixel_size_m;
    let pulse_counts = (view.camera.size.as_vec2() / spacing_px).ceil().as_ivec2();
    for (x, y) in (0..pulse_counts.y).flat_map(|y| (0..pulse_counts.x).map(move |x| (x, y))) {
        let pulse_position = Vec2::new(x as f32 + rng.sample_unit(), y as f32 + rng.sample_unit()) * spacing_px;
        if pulse_position.cmpge(view.camera.size.as_vec2()).any() {
            continue;
        }
        let sample_ray = |ray_index: i32| {
            let pixel = (pulse_position.as_ivec2() + IVec2::new(ray_index % 3, ray_index / 3) - 1)
                .clamp(IVec2::ZERO, view.camera.size - 1);
            view.get_sample(pixel)
        };
        let mut echoes: Vec<_> = (0..9).map(sample_ray).filter(|(range_m, _)| range_m.is_finite()).collect();
        echoes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let groups: Vec<_> = echoes.chunk_by(|a, b| b.0 - a.0 < RANGE_RESOLUTION_M).take(MAX_RETURN_COUNT).collect();
        for (group, return_number) in groups.iter().zip(1..) {
            let (range_m, sample) = group[0];
            returns.push(LidarReturn {
                point: view.camera.unproject_pixel(pulse_position, range_m + RANGE_STD_DEV_M * rng.sample_normal()),
                instance_id: sample.instance_id,
                return_number_and_count: [return_number, groups.len() as u8],
                intensity: group.len() as f32 / 9.0,
            });
        }
    }
    returns
}
