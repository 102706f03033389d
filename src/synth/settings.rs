//! A recipe's numeric parameters, each with its default and limits.

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::common::random::SeededRng;

/// A scalar, or a range that is sampled once per image.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged, expecting = "a number, or a range such as [2, 5]")]
enum ScalarOrRange {
    Scalar(f32),
    Range([f32; 2]),
}

/// A recipe value with its span in the source file.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct ValueRange(Spanned<ScalarOrRange>);

/// A validation error in a recipe: its byte offset and message.
pub(super) type ValidationError = (usize, String);

impl ValueRange {
    /// A range with no source span.
    pub fn new([low, high]: [f32; 2]) -> Self {
        Self(Spanned::new(0..0, ScalarOrRange::Range([low, high])))
    }

    pub(super) fn get_bounds(&self) -> [f32; 2] {
        match *self.0.get_ref() {
            ScalarOrRange::Scalar(value) => [value; 2],
            ScalarOrRange::Range(ends) => ends,
        }
    }

    pub(super) fn sample_values(&self, rng: &mut SeededRng) -> f32 {
        rng.sample_range(self.get_bounds()[0], self.get_bounds()[1])
    }

    pub(super) fn validate_ranges(&self, key: &str, [min, max]: [f32; 2]) -> std::result::Result<(), ValidationError> {
        let [low, high] = self.get_bounds();
        if min <= low && low <= high && high <= max {
            return Ok(());
        }
        let value = if low == high { low.to_string() } else { format!("[{low}, {high}]") };
        Err((self.0.span().start, format!("{key} is {value}, but must be from {min} to {max}, lower bound first")))
    }
}

/// Declares two structs per section: the parameter ranges, and the values sampled for one image.
macro_rules! section {
    ($(#[doc = $about:literal] $ranges:ident, $values:ident, $section:literal {
        $(#[doc = $doc:literal] $key:ident = $default:expr, $limits:expr;)*
    })*) => {$(
        #[doc = $about]
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $ranges { $(#[doc = $doc] pub $key: ValueRange,)* }

        #[doc = $about]
        #[derive(Clone, Copy, Debug, Serialize)]
        pub struct $values { $(#[doc = $doc] pub $key: f32,)* }

        impl Default for $ranges {
            fn default() -> Self {
                Self { $($key: ValueRange::new($default),)* }
            }
        }

        impl $ranges {
            pub(super) fn sample_values(&self, rng: &mut SeededRng) -> $values {
                $values { $($key: self.$key.sample_values(rng),)* }
            }

            pub(super) fn validate_ranges(&self) -> std::result::Result<(), ValidationError> {
                $(self.$key.validate_ranges(concat!($section, ".", stringify!($key)), $limits)?;)*
                Ok(())
            }
        }
    )*};
}

pub(super) const ZERO_RANGE: [f32; 2] = [0.0, 0.0];
const FRACTION_LIMITS: [f32; 2] = [0.0, 1.0];
pub(super) const WEIGHT_LIMITS: [f32; 2] = [0.0, 1000.0];

section! {
    /// The stand parameters.
    StandRanges, StandValues, "stand" {
        /// Typical height of the canopy trees.
        height_m = [15.0, 26.0], [2.0, 80.0];
        /// Standard deviation of log tree size.
        size_spread = [0.1, 0.2], [0.0, 0.6];
        /// Height-to-DBH ratio. DBH is the geometric mean of the estimates from this ratio and the species' allometry.
        slenderness = [70.0, 105.0], [15.0, 200.0];
        /// Multiplier on the species' crown width.
        crown_scale = [0.85, 1.15], [0.3, 4.0];
        /// Multiplier on the species' crown depth.
        crown_depth = [0.7, 1.0], [0.2, 2.0];
        /// Minimum distance between two stems, as a fraction of the sum of their crown radii.
        spacing = [0.65, 0.85], [0.35, 20.0];
        /// Relative increase in crown width on the sides without competition.
        plasticity = [0.25, 0.5], FRACTION_LIMITS;
        /// Distance between planted rows; 0 places the trees at random.
        row_spacing_m = ZERO_RANGE, [0.0, 50.0];
        /// Distance between trees in a row, as a fraction of `row_spacing_m`.
        in_row_spacing = [0.7, 1.0], [0.2, 3.0];
        /// Probability that a stem position is left empty.
        gaps = [0.0, 0.05], FRACTION_LIMITS;
        /// Approximate fraction of the area in clearings.
        clearings = [0.0, 0.15], FRACTION_LIMITS;
        /// Width of clearings and of single-species clusters.
        patch_m = [15.0, 45.0], [2.0, 2000.0];
        /// Fraction of trees that are dead.
        dead = [0.0, 0.03], FRACTION_LIMITS;
        /// Number of suppressed trees per canopy tree.
        suppressed = [0.05, 0.3], [0.0, 3.0];
        /// Standard deviation of tree colour.
        colour_spread = [0.06, 0.15], FRACTION_LIMITS;
        /// Autumn colouring of deciduous trees, from 0 (summer) to 1 (full).
        autumn = ZERO_RANGE, FRACTION_LIMITS;
    }
    /// The terrain, ground cover and clutter parameters.
    GroundRanges, GroundValues, "ground" {
        /// Terrain slope.
        slope_deg = [0.0, 10.0], [0.0, 40.0];
        /// Amplitude of small-scale terrain relief.
        relief_m = [0.2, 1.2], [0.0, 10.0];
        /// Weight of grass in the ground cover.
        grass = [0.2, 1.0], WEIGHT_LIMITS;
        /// Weight of leaf litter.
        litter = [0.4, 1.0], WEIGHT_LIMITS;
        /// Weight of bare soil.
        soil = [0.0, 0.4], WEIGHT_LIMITS;
        /// Weight of rock.
        rock = [0.0, 0.1], WEIGHT_LIMITS;
        /// Ground colour, from 0 (green grass, dark soil) to 1 (dry grass, pale soil).
        dryness = [0.0, 0.4], FRACTION_LIMITS;
        /// Probability of an unpaved track.
        track = [0.25, 0.25], FRACTION_LIMITS;
        /// Distance between paved roads; 0 for none.
        block_m = ZERO_RANGE, [0.0, 2000.0];
        /// Fraction of roadside lots with a house.
        houses = ZERO_RANGE, FRACTION_LIMITS;
        /// Shrub density.
        shrubs_per_ha = [50.0, 600.0], [0.0, 5000.0];
        /// Fallen log density.
        logs_per_ha = [0.0, 40.0], [0.0, 1000.0];
        /// Boulder density.
        boulders_per_ha = ZERO_RANGE, [0.0, 2000.0];
    }
    /// The camera parameters.
    CameraRanges, CameraValues, "camera" {
        /// Ground sample distance (GSD), in metres per pixel.
        gsd_m = [0.1, 0.1], [0.01, 0.5];
        /// Off-nadir angle.
        tilt_deg = [0.0, 7.0], [0.0, 30.0];
        /// Probability of a perspective camera; otherwise it is orthographic.
        perspective = [0.3, 0.3], FRACTION_LIMITS;
        /// Height of a perspective camera above the tallest tree, increased if the field of view would exceed 70°.
        altitude_m = [70.0, 200.0], [20.0, 5000.0];
        /// Exposure, in stops.
        exposure_ev = [0.5, 1.2], [-4.0, 4.0];
        /// Standard deviation of the white balance.
        colour_cast = [0.0, 0.08], [0.0, 0.5];
        /// Saturation multiplier; 1 is neutral.
        saturation = [0.75, 1.05], [0.0, 3.0];
        /// Slope of the tone curve; 1 is neutral.
        contrast = [1.0, 1.25], [0.3, 2.5];
        /// Standard deviation of the lens blur.
        blur_px = [0.1, 0.55], [0.0, 5.0];
        /// Sensor noise at mid-grey, as a fraction of that level.
        noise = [0.01, 0.05], FRACTION_LIMITS;
        /// JPEG quality.
        jpeg_quality = [82.0, 95.0], [10.0, 100.0];
        /// LiDAR pulse density; 0 for no point cloud.
        lidar_pulses_per_m2 = ZERO_RANGE, [0.0, 200.0];
    }
    /// The lighting and weather parameters.
    LightRanges, LightValues, "light" {
        /// Sun elevation above the horizon.
        sun_elevation_deg = [35.0, 70.0], [10.0, 90.0];
        /// Sun azimuth, clockwise from north.
        sun_azimuth_deg = [0.0, 360.0], [-360.0, 720.0];
        /// Cloud cover, from 0 (clear) to 1 (overcast).
        cloud = [0.0, 1.0], FRACTION_LIMITS;
        /// Fraction of the light that is atmospheric haze.
        haze = [0.0, 0.05], [0.0, 0.8];
    }
}
