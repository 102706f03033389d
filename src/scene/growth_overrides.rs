//! Per-tree overrides of a species' branching and crown shape.

use std::borrow::Cow;
use std::sync::LazyLock;

use bevy::prelude::{Component, FloatExt, Vec2};

use super::species::{ParameterSlot, Parameters, SIZE_LIMITS};
use super::{Crown, LocalFrame, Provenance, Tree};
use crate::common::error::{Error, Result, check_range};

/// The maximum number of main limbs on one tree.
const MAX_LIMB_COUNT: usize = 64;

/// A tree's overrides of its species' parameters; empty by default.
#[derive(Component, Clone, Debug, Default, PartialEq)]
#[component(immutable)]
pub struct GrowthOverrides {
    /// Weber–Penn parameters that replace the species'.
    pub parameters: Vec<(ParameterSlot, f32)>,
    /// The attachment points of the main limbs.
    pub limbs: Vec<Limb>,
    /// The crown profile; `None` to use the species' crown shape.
    pub profile: Option<Box<Profile>>,
}

/// A crown's radii to the north, east, south and west, at 11 evenly spaced levels from base to top.
///
/// Each value is a fraction of the outline's radius in that direction, so it is invariant to resizing the crown.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile(pub [[f32; Profile::LEVELS]; 4]);

impl Profile {
    /// The number of levels, including the base and the top.
    pub const LEVELS: usize = 11;

    /// Interpolates the radius fraction along the unit vector `direction` (scene x and z), at `relative_height` from 0
    /// (base) to 1 (top).
    pub fn interpolate_fraction(&self, direction: Vec2, relative_height: f32) -> f32 {
        let level = (relative_height * (Self::LEVELS - 1) as f32).clamp(0.0, Self::LEVELS as f32 - 1.001);
        let side = |side: usize| self.0[side][level as usize].lerp(self.0[side][level as usize + 1], level.fract());
        direction.x * direction.x * side(if direction.x > 0.0 { 1 } else { 3 })
            + direction.y * direction.y * side(if direction.y > 0.0 { 2 } else { 0 })
    }
}

impl Tree {
    /// Sets the crown from `radii_m`, ordered as in [`Profile`]. The outline uses each direction's maximum radius.
    pub fn with_profile(
        mut self,
        radii_m: [[f64; Profile::LEVELS]; 4],
        frame: &LocalFrame,
        source: Provenance,
    ) -> Self {
        let max_radii_m =
            radii_m.map(|side| side.into_iter().fold(SIZE_LIMITS[2][0], f64::max).min(0.49 * SIZE_LIMITS[2][1]));
        self.crown =
            Crown { colour: self.crown.colour, ..Crown::from_radii(self.position.0, max_radii_m, frame, source) };
        let fractions = std::array::from_fn(|side| {
            radii_m[side].map(|radius_m| round_to_hundredths((radius_m / max_radii_m[side]).clamp(0.0, 1.0) as f32))
        });
        self.growth_overrides.profile = Some(Box::new(Profile(fractions)));
        self
    }
}

/// Rounds `value` to 2 decimals, the stored precision.
fn round_to_hundredths(value: f32) -> f32 {
    (value * 100.0).round() / 100.0
}

/// A limb's attachment point, in relative units that remain valid when the tree's sizes change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limb {
    /// The height within the crown, from 0 (base) to 1 (top).
    pub relative_height: f32,
    /// The limb diameter as a fraction of the DBH.
    pub relative_diameter: f32,
}

impl GrowthOverrides {
    /// Returns `parameters` with these overrides applied.
    pub fn apply_to_parameters(&self, mut parameters: Parameters) -> Parameters {
        parameters.set_slots(&self.parameters);
        parameters
    }

    /// Formats the `branching` column, as in `down_angle.1=55 flare=0.4`.
    pub(super) fn format_branching(&self) -> String {
        self.parameters
            .iter()
            .map(|(slot, value)| format!("{slot}={}", round_to_hundredths(*value)))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Formats the `limbs` column, as in `0.1:0.25 0.3:0.2`.
    pub(super) fn format_limbs(&self) -> String {
        self.limbs
            .iter()
            .map(|limb| {
                format!("{}:{}", round_to_hundredths(limb.relative_height), round_to_hundredths(limb.relative_diameter))
            })
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Formats the `crown_profile` column as 44 radius fractions.
    pub(super) fn format_profile(&self) -> String {
        // Formatting floats dominated the time to save a scene, and nearly all fractions are whole hundredths.
        static HUNDREDTHS: LazyLock<[String; 101]> =
            LazyLock::new(|| std::array::from_fn(|count| (count as f32 / 100.0).to_string()));
        let format_fraction = |&fraction: &f32| {
            let cached = HUNDREDTHS
                .get((fraction * 100.0).round() as usize)
                .filter(|_| round_to_hundredths(fraction) == fraction);
            cached.map_or_else(|| Cow::from(fraction.to_string()), Cow::from)
        };
        let fractions = self.profile.iter().flat_map(|profile| profile.0.as_flattened());
        fractions.map(format_fraction).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn parse_columns([branching, limbs, profile]: [&str; 3]) -> Result<Self> {
        let parse_number = |text: &str| text.parse().ok().filter(|number: &f32| number.is_finite());
        let parameter = |item: &str| {
            let pair = item
                .split_once('=')
                .and_then(|(name, value)| Some((ParameterSlot::from_name(name)?, parse_number(value)?)));
            pair.ok_or_else(|| Error::parameter("a part of branching", item, "like down_angle.1=55"))
        };
        let limb = |item: &str| {
            let limb = item.split_once(':').and_then(|(height_text, diameter_text)| {
                Some(Limb {
                    relative_height: parse_number(height_text)?,
                    relative_diameter: parse_number(diameter_text)?,
                })
            });
            limb.ok_or_else(|| Error::parameter("a part of limbs", item, "like 0.3:0.2"))
        };
        check_range("the number of limbs", limbs.split_whitespace().count(), 0, MAX_LIMB_COUNT)?;
        let fractions: Option<Vec<_>> = profile
            .split_whitespace()
            .map(|fraction| parse_number(fraction).filter(|fraction| (0.0..=1.0).contains(fraction)))
            .collect();
        let profile = match fractions.as_deref().map(<[f32]>::as_chunks) {
            Some(([], [])) => None,
            Some((&[north, east, south, west], [])) => Some(Box::new(Profile([north, east, south, west]))),
            _ => return Err(Error::parameter("crown_profile", profile, "44 numbers from 0 to 1")),
        };
        Ok(Self {
            profile,
            parameters: branching.split_whitespace().map(parameter).collect::<Result<_>>()?,
            limbs: limbs.split_whitespace().map(limb).collect::<Result<_>>()?,
        })
    }
}
