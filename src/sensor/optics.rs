//! Atmosphere, lens and image-processing effects.

use bevy::math::Vec3;
use image::RgbImage;
use rayon::prelude::*;

use super::RadianceImage;
use crate::common::colour::{Srgb, compute_luminance};
use crate::common::random::{mix_seed, unit_float_from_bits};

const MID_GREY: f32 = 0.16;
const HAZE_COLOUR: Vec3 = Vec3::new(0.23, 0.24, 0.33);
/// Linear value above which the tone curve compresses highlights.
const TONE_CURVE_SHOULDER: f32 = 0.55;

/// Post-processing settings. The default applies only highlight compression.
#[derive(Clone, Copy, Debug)]
pub struct OpticsSettings {
    /// Blend weight of the haze colour, from 0 to 1.
    pub haze: f32,
    /// Standard deviation of the Gaussian lens blur.
    pub blur_px: f32,
    /// Per-channel multiplier for exposure and white balance.
    pub gain: Vec3,
    /// Saturation multiplier; 1 is the identity.
    pub saturation: f32,
    /// Slope of the tone curve at mid-grey; 1 is the identity.
    pub contrast: f32,
    /// Relative standard deviation of the sensor noise at mid-grey.
    pub noise: f32,
    /// Seed of the sensor noise.
    pub seed: u64,
}

impl Default for OpticsSettings {
    fn default() -> Self {
        Self { haze: 0.0, blur_px: 0.0, gain: Vec3::ONE, saturation: 1.0, contrast: 1.0, noise: 0.0, seed: 0 }
    }
}

impl OpticsSettings {
    /// Applies blur, gain, contrast, haze, noise and tone mapping to `exposure`, and encodes it as sRGB.
    pub fn render_image(&self, exposure: &RadianceImage) -> RgbImage {
        let size = exposure.camera.size.as_uvec2();
        let radiance = self.blur_along_axis(
            &self.blur_along_axis(&exposure.radiance, size.x as usize, 1),
            size.x as usize,
            size.x as usize,
        );
        let mut image = RgbImage::new(size.x, size.y);
        image.par_chunks_mut(3).zip(radiance).enumerate().for_each(|(index, (target, radiance))| {
            let radiance = radiance * self.gain;
            let radiance = (radiance * (compute_luminance(radiance).max(1e-6) / MID_GREY).powf(self.contrast - 1.0))
                .lerp(HAZE_COLOUR, self.haze);
            let (grey, hash) = (compute_luminance(radiance), mix_seed(self.seed, index as u64));
            let noise = 2.45
                * (unit_float_from_bits(hash) - unit_float_from_bits(hash << 24))
                * self.noise
                * (MID_GREY * grey.max(0.0)).sqrt();
            let radiance = (Vec3::splat(grey).lerp(radiance, self.saturation) + noise).max(Vec3::ZERO);
            let excess = (radiance - TONE_CURVE_SHOULDER).max(Vec3::ZERO);
            target.copy_from_slice(
                &Srgb::from_linear(radiance - excess + excess / (1.0 + excess / (1.0 - TONE_CURVE_SHOULDER))).0,
            );
        });
        image
    }

    /// Applies a 1D Gaussian blur: horizontal if `stride` is 1, vertical if it is `width`.
    fn blur_along_axis(&self, radiance: &[Vec3], width: usize, stride: usize) -> Vec<Vec3> {
        let radius = (2.5 * self.blur_px) as isize;
        let weights: Vec<_> =
            (-radius..=radius).map(|tap| (-0.5 * (tap as f32 / self.blur_px.max(0.01)).powi(2)).exp()).collect();
        let (weight_sum, length) =
            (weights.iter().sum::<f32>(), if stride == 1 { width } else { radiance.len() / width } as isize);
        let blur_pixel = |index: usize| {
            let coordinate = if stride == 1 { index % width } else { index / width } as isize;
            let sample_tap = |tap: isize| {
                radiance[index.wrapping_add_signed(tap.clamp(-coordinate, length - 1 - coordinate) * stride as isize)]
            };
            (-radius..).zip(&weights).map(|(offset, &weight)| sample_tap(offset) * weight).sum::<Vec3>() / weight_sum
        };
        (0..radiance.len()).into_par_iter().map(blur_pixel).collect()
    }
}
