//! Conversions between 8-bit sRGB (`#rrggbb`) and linear RGB.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use bevy::math::Vec3;
use serde::{Deserialize, Serialize};

/// An 8-bit sRGB colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Srgb(pub [u8; 3]);

const ENCODE_STEPS: usize = 4096;

static LINEAR_FROM_BYTE: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| match byte as f32 / 255.0 {
        value if value <= 0.04045 => value / 12.92,
        value => ((value + 0.055) / 1.055).powf(2.4),
    })
});

static BYTE_FROM_LINEAR: LazyLock<[u8; ENCODE_STEPS + 1]> = LazyLock::new(|| {
    std::array::from_fn(|step| match step as f32 / ENCODE_STEPS as f32 {
        value if value <= 0.003_130_8 => (value * 12.92 * 255.0).round() as u8,
        value => ((1.055 * value.powf(1.0 / 2.4) - 0.055) * 255.0).round() as u8,
    })
});

impl Srgb {
    /// The colour in linear RGB.
    #[inline]
    pub fn to_linear(self) -> Vec3 {
        let table = &*LINEAR_FROM_BYTE;
        self.0.map(|byte| table[usize::from(byte)]).into()
    }

    /// The nearest sRGB colour to `linear`, with each channel clamped to `0..=1`.
    #[inline]
    pub fn from_linear(linear: Vec3) -> Self {
        let table = &*BYTE_FROM_LINEAR;
        Self(
            linear.to_array().map(|value| {
                table[((value * ENCODE_STEPS as f32 + 0.5) as i32).clamp(0, ENCODE_STEPS as i32) as usize]
            }),
        )
    }
}

/// The relative luminance (Rec. 709) of a linear RGB colour.
pub fn compute_luminance(linear: Vec3) -> f32 {
    linear.dot(Vec3::new(0.2126, 0.7152, 0.0722))
}

impl fmt::Display for Srgb {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [red, green, blue] = self.0;
        write!(formatter, "#{red:02x}{green:02x}{blue:02x}")
    }
}

impl FromStr for Srgb {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_start_matches('#');
        match u32::from_str_radix(digits, 16).map(u32::to_be_bytes) {
            Ok([_, red, green, blue]) if digits.len() == 6 => Ok(Self([red, green, blue])),
            _ => Err(format!("'{text}' is not a colour such as #4a6b2f")),
        }
    }
}

impl TryFrom<String> for Srgb {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Srgb> for String {
    fn from(colour: Srgb) -> Self {
        colour.to_string()
    }
}
