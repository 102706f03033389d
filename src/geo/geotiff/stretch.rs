//! A global contrast stretch from high-bit-depth samples to 8 bits.

use bevy::math::UVec2;

use crate::common::error::Result;
use crate::geo::Window;

/// The number of pixel runs sampled along x and y.
const RUN_COUNTS: UVec2 = UVec2::new(16, 48);
const RUN_LENGTH_PX: u32 = 256;
/// Below this valid sample count, as in a corridor survey, the gaps between the runs are also sampled.
const MIN_SAMPLE_COUNT: usize = 10_000;
/// The fraction of samples clipped at each end of the histogram.
const CLIP_FRACTION: f32 = 0.002;
/// The white levels of 8-bit data rescaled to a wider type.
const RESCALED_WHITE_LEVELS: [f32; 4] = [1.0, 4095.0, 65_280.0, 65_535.0];

/// A median below this fraction of the range indicates linear values, such as reflectance.
const LINEAR_MEDIAN_THRESHOLD: f32 = 0.28;

#[derive(Clone, Copy)]
pub(super) struct ContrastStretch {
    black_level: f32,
    /// The reciprocal of `white - black`.
    gain: f32,
    /// Whether to apply gamma 0.5, which approximates the display encoding that the networks were trained on.
    applies_gamma: bool,
}

impl ContrastStretch {
    pub fn from_range(black: f32, white: f32) -> Self {
        Self { black_level: black, gain: 1.0 / (white - black), applies_gamma: false }
    }

    /// Estimates the stretch of an image of `size`. `read_valid_samples` returns a window's samples without nodata.
    pub fn from_samples(size: UVec2, read_valid_samples: impl Fn(Window) -> Result<Vec<f32>>) -> Result<Self> {
        let step = (size + RUN_COUNTS - 1) / RUN_COUNTS;
        let mut values = Vec::new();
        for run_px in [RUN_LENGTH_PX.min(step.x), step.x] {
            values.clear();
            for row in (0..size.y).step_by(step.y as usize) {
                for column in (0..size.x).step_by(step.x as usize) {
                    let size = UVec2::new(run_px.min(size.x - column), 1);
                    values.extend(read_valid_samples(Window { corner: UVec2::new(column, row), size })?);
                }
            }
            if values.len() >= MIN_SAMPLE_COUNT {
                break;
            }
        }
        values.sort_by(f32::total_cmp);
        let get_quantile = |fraction: f32| values.get((values.len() as f32 * fraction) as usize).copied();
        let Some((low, high)) =
            get_quantile(CLIP_FRACTION).zip(get_quantile(1.0 - CLIP_FRACTION)).filter(|(low, high)| high > low)
        else {
            return Ok(Self::from_range(0.0, 255.0));
        };
        // 8-bit data stored in a wider type maps back to its original values.
        let is_widened = |white: &f32| {
            let is_byte = |level: f32| (0.0..255.1).contains(&level) && (level - level.round()).abs() < 0.04;
            high > white / 16.0 && values.iter().all(|value| is_byte(value / white * 255.0))
        };
        Ok(match RESCALED_WHITE_LEVELS.into_iter().find(is_widened) {
            Some(white) => Self::from_range(0.0, white),
            None if low >= 0.0 && (16.0..=255.0).contains(&high) => Self::from_range(0.0, 255.0),
            None => {
                let linear = Self::from_range(low.min(0.0).max(low - high), high);
                Self {
                    applies_gamma: linear.normalise_value(values[values.len() / 2]) < LINEAR_MEDIAN_THRESHOLD,
                    ..linear
                }
            }
        })
    }

    fn normalise_value(self, value: f32) -> f32 {
        (value - self.black_level) * self.gain
    }

    pub fn to_byte(self, value: f32) -> u8 {
        let fraction = self.normalise_value(value);
        (if self.applies_gamma { fraction.sqrt() } else { fraction } * 255.0 + 0.5) as u8
    }
}
