//! The parameters of Weber and Penn (1995), "Creation and rendering of realistic trees", with extensions.
//!
//! One table gives each parameter's scope, default, range and name in Arbaro, so that reading,
//! validating and listing them stay consistent.

use std::f32::consts::PI;
use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::common::error::{Error, Result, check_range};

/// The branch length as a function of height within the crown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the paper's own names")]
pub enum Shape {
    Conical,
    Spherical,
    Hemispherical,
    Cylindrical,
    TaperedCylindrical,
    Flame,
    InverseConical,
    TendFlame,
    /// The profile of the pruning envelope.
    Envelope,
}

impl Shape {
    /// The shapes in the order of the paper's numbers.
    pub const BY_PAPER_INDEX: [Self; 9] = [
        Self::Conical,
        Self::Spherical,
        Self::Hemispherical,
        Self::Cylindrical,
        Self::TaperedCylindrical,
        Self::Flame,
        Self::InverseConical,
        Self::TendFlame,
        Self::Envelope,
    ];
}

/// Whether a parameter is the same for a whole species or differs between its trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the sections of a species file")]
pub enum ParameterScope {
    Species,
    Individual,
}

/// One row of the parameter table.
pub struct ParameterEntry<'a> {
    /// Key in a species file.
    pub name: &'static str,
    /// Description shown to the user.
    pub description: &'static str,
    /// Section in a species file.
    pub scope: ParameterScope,
    /// Name in Arbaro, which prefixes it with the level for per-level parameters.
    pub(super) arbaro_name: &'static str,
    /// One value, or four for a per-level parameter.
    pub values: &'a mut [f32],
    /// Minimum and maximum allowed values.
    pub range: [f32; 2],
}

/// Identifies one scalar parameter value, such as `flare` or, with a level, `down_angle.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterSlot(u8);

/// Each slot's name, its row of the table, and its level.
static SLOTS: LazyLock<Vec<(String, usize, usize)>> = LazyLock::new(|| {
    let mut slots = Vec::new();
    for (row, ParameterEntry { name, values, .. }) in Parameters::default().list_entries().into_iter().enumerate() {
        let format_name = |level| if values.len() == 1 { name.to_owned() } else { format!("{name}.{level}") };
        slots.extend((0..values.len()).map(|level| (format_name(level), row, level)));
    }
    slots
});

impl ParameterSlot {
    /// Returns the slot called `name`, if any.
    pub fn from_name(name: &str) -> Option<Self> {
        SLOTS.iter().position(|slot| slot.0 == name).map(|index| Self(index as u8))
    }

    /// Returns the row index in [`Parameters::list_entries`] and the level.
    pub(super) fn get_row_and_level(self) -> (usize, usize) {
        (SLOTS[usize::from(self.0)].1, SLOTS[usize::from(self.0)].2)
    }
}

impl fmt::Display for ParameterSlot {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        SLOTS[usize::from(self.0)].0.fmt(formatter)
    }
}

trait AsValueSlice {
    fn as_value_slice(&mut self) -> &mut [f32];
}

impl AsValueSlice for f32 {
    fn as_value_slice(&mut self) -> &mut [f32] {
        std::slice::from_mut(self)
    }
}

impl AsValueSlice for ByLevel {
    fn as_value_slice(&mut self) -> &mut [f32] {
        self
    }
}

/// One value for the trunk and one for each level of branch.
type ByLevel = [f32; 4];

macro_rules! parameters {
    ($(#[doc = $doc:literal] $scope:ident $name:ident: $kind:ty = $default:expr, $range:expr, $arbaro:literal;)*) => {
        /// A tree's branching parameters. Angles are in degrees; `_v` is the paper's "±".
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct Parameters {
            /// The crown's shape when it grows freely.
            pub shape: Shape,
            /// Leaf count of a stem as a function of its position along its parent.
            pub leaf_distribution: Shape,
            $(#[doc = $doc] pub $name: $kind,)*
        }

        impl Default for Parameters {
            fn default() -> Self {
                Self { shape: Shape::TendFlame, leaf_distribution: Shape::TaperedCylindrical, $($name: $default,)* }
            }
        }

        impl Parameters {
            /// Every numeric parameter.
            pub fn list_entries(&mut self) -> Vec<ParameterEntry<'_>> {
                vec![$(ParameterEntry { name: stringify!($name), description: $doc, scope: ParameterScope::$scope, arbaro_name: $arbaro, values: self.$name.as_value_slice(), range: $range },)*]
            }
        }
    };
}

const ANGLE_RANGE: [f32; 2] = [-360.0, 360.0];
const FRACTION_RANGE: [f32; 2] = [0.0, 1.0];

parameters! {
    /// Number of stem levels, including the trunk.
    Species levels: f32 = 3.0, [1.0, 4.0], "Levels";
    /// Maximum child count per parent at each level; the first value is the number of trunks.
    Species branches: ByLevel = [1.0, 50.0, 20.0, 8.0], [0.0, 2000.0], "Branches";
    /// Number of branches per whorl; 1 is the paper's spiral.
    Species whorl: ByLevel = [1.0; 4], [1.0, 24.0], "";
    /// Exponent that relates a child's radius to its length, both relative to its parent.
    Species ratio_power: f32 = 1.2, [0.0, 5.0], "RatioPower";
    /// Number of ridges around the trunk.
    Species lobes: f32 = 0.0, [0.0, 24.0], "Lobes";
    /// Ridge depth, as a fraction of the radius.
    Species lobe_depth: f32 = 0.0, [0.0, 0.9], "LobeDepth";
    /// Extra stems at the end of the trunk's first segment.
    Species base_splits: f32 = 0.0, [0.0, 12.0], "0BaseSplits";
    /// Extra stems at the end of each segment; fractions are diffused.
    Species seg_splits: ByLevel = [0.0; 4], [0.0, 6.0], "SegSplits";
    /// Angle between split stems.
    Species split_angle: ByLevel = [0.0; 4], ANGLE_RANGE, "SplitAngle";
    /// Variation of the split angle.
    Species split_angle_v: ByLevel = [0.0; 4], ANGLE_RANGE, "SplitAngleV";
    /// Number of segments per stem.
    Species curve_res: ByLevel = [5.0, 4.0, 3.0, 1.0], [1.0, 100.0], "CurveRes";
    /// Bend angle over a stem, or over its first half; positive is downwards.
    Species curve: ByLevel = [0.0; 4], [-1080.0, 1080.0], "Curve";
    /// Bend angle over a stem's second half, unless zero.
    Species curve_back: ByLevel = [0.0; 4], [-1080.0, 1080.0], "CurveBack";
    /// Random bending over a stem; if negative, the stem is a helix of that pitch.
    Species curve_v: ByLevel = [0.0; 4], [-89.0, 2000.0], "CurveV";
    /// Rotation about the parent between successive children; if negative, children alternate sides.
    Species rotate: ByLevel = [0.0, 140.0, 140.0, 140.0], ANGLE_RANGE, "Rotate";
    /// Variation of the rotation angle.
    Species rotate_v: ByLevel = [0.0; 4], ANGLE_RANGE, "RotateV";
    /// Leaf count of a last-level stem; if negative, the leaves form a fan at its tip.
    Species leaves: f32 = 20.0, [-2000.0, 2000.0], "Leaves";
    /// Outer fraction of a last-level stem that has leaves.
    Species leafy_share: f32 = 1.0, [0.05, 1.0], "";
    /// Length of a leaf or spray.
    Species leaf_scale_m: f32 = 0.2, [0.001, 10.0], "LeafScale";
    /// Leaf width, as a fraction of leaf length.
    Species leaf_scale_x: f32 = 1.0, [0.005, 4.0], "LeafScaleX";
    /// Petiole length, as a fraction of leaf length.
    Species leaf_stalk: f32 = 0.0, [-1.0, 10.0], "LeafStemLen";
    /// Strength of the leaves' rotation outwards and upwards to the light.
    Species leaf_bend: f32 = 0.3, FRACTION_RANGE, "LeafBend";
    /// The pipe model's ratio: leaf area for each cm² of stem at the crown's base.
    Species leaf_area_m2_per_cm2: f32 = 0.3, [0.01, 5.0], "";
    /// Strength of pruning to the envelope in a free tree.
    Species prune_ratio: f32 = 0.0, FRACTION_RANGE, "PruneRatio";
    /// Envelope radius in a free tree, as a fraction of the tree's scale.
    Species prune_width: f32 = 0.5, [0.001, 10.0], "PruneWidth";
    /// Exponent of the envelope's profile below its widest point: 1 is straight, less is rounded.
    Species prune_power_low: f32 = 0.5, [0.0, 10.0], "PrunePowerLow";
    /// Exponent of the envelope's profile above its widest point.
    Species prune_power_high: f32 = 0.5, [0.0, 10.0], "PrunePowerHigh";
    /// In a fitted tree, the fraction of the crown depth at which limbs start.
    Species first_limb: f32 = 0.0, [0.0, 0.9], "";
    /// In a fitted tree, the fraction of the crown depth that the trunk extends through.
    Species trunk_reach: f32 = 1.0, [0.1, 1.0], "";
    /// In a fitted tree, the inner fraction of a branch that has no children.
    Species bare_limb: f32 = 0.2, [0.0, 0.8], "";
    /// In a fitted tree, dead stubs on each metre of trunk below the crown.
    Species stubs_per_m: f32 = 0.0, [0.0, 20.0], "";
    /// Size of a free tree.
    Individual scale_m: f32 = 15.0, [0.01, 200.0], "Scale";
    /// Variation of a free tree's size.
    Individual scale_v_m: f32 = 0.0, [0.0, 200.0], "ScaleV";
    /// Branchless fraction of a free tree's trunk.
    Individual base_size: f32 = 0.3, [0.0, 0.99], "BaseSize";
    /// Stem length, as a fraction of the parent's length.
    Individual length: ByLevel = [1.0, 0.3, 0.5, 0.4], [0.0, 10.0], "Length";
    /// Variation of the stem length.
    Individual length_v: ByLevel = [0.0; 4], [0.0, 10.0], "LengthV";
    /// Trunk radius of a free tree, as a fraction of trunk length.
    Individual ratio: f32 = 0.015, [0.0001, 1.0], "Ratio";
    /// Additional multiplier of the trunk radius.
    Individual trunk_scale: f32 = 1.0, [0.01, 100.0], "0Scale";
    /// Variation of the trunk radius multiplier.
    Individual trunk_scale_v: f32 = 0.0, [0.0, 100.0], "0ScaleV";
    /// 0 is a cylinder, 1 a cone, 2 a round end, 3 a string of spheres.
    Individual taper: ByLevel = [1.0; 4], [0.0, 3.0], "Taper";
    /// Relative increase in radius at the stem base.
    Individual flare: f32 = 0.5, [-0.9, 20.0], "Flare";
    /// The angle between a stem and its parent.
    Individual down_angle: ByLevel = [0.0, 60.0, 45.0, 45.0], ANGLE_RANGE, "DownAngle";
    /// Variation of the down angle; if negative, the angle decreases along the parent instead.
    Individual down_angle_v: ByLevel = [0.0; 4], ANGLE_RANGE, "DownAngleV";
    /// Strength of the twigs' upward curvature; negative values curve them downwards.
    Individual attraction_up: f32 = 0.0, [-20.0, 20.0], "AttractionUp";
    /// Height of the envelope's widest point, as a fraction of the crown depth.
    Individual prune_width_peak: f32 = 0.5, FRACTION_RANGE, "PruneWidthPeak";
    /// In a fitted tree, the strength of leaf clumping.
    Individual clumping: f32 = 0.15, [0.0, 3.0], "";
    /// In a fitted tree, the maximum fraction by which a limb is shorter than the envelope allows.
    Individual raggedness: f32 = 0.25, [0.0, 0.7], "";
}

impl Parameters {
    /// The paper's `ShapeRatio`; `ratio` is 0 at the crown top and 1 at its base.
    pub fn compute_shape_ratio(&self, shape: Shape, ratio: f32) -> f32 {
        if shape == Shape::Envelope && !(0.0..=1.0).contains(&ratio) {
            return 0.0;
        }
        let ratio = ratio.clamp(0.0, 1.0);
        let flame = if ratio <= 0.7 { ratio / 0.7 } else { (1.0 - ratio) / 0.3 };
        let above_peak = 1.0 - self.prune_width_peak;
        match shape {
            Shape::Conical => 0.2 + 0.8 * ratio,
            Shape::Spherical => 0.2 + 0.8 * (PI * ratio).sin(),
            Shape::Hemispherical => 0.2 + 0.8 * (0.5 * PI * ratio).sin(),
            Shape::Cylindrical => 1.0,
            Shape::TaperedCylindrical => 0.5 + 0.5 * ratio,
            Shape::Flame => flame,
            Shape::InverseConical => 1.0 - 0.8 * ratio,
            Shape::TendFlame => 0.5 + 0.5 * flame,
            Shape::Envelope if ratio < above_peak => (ratio / above_peak).powf(self.prune_power_high),
            Shape::Envelope => ((1.0 - ratio) / self.prune_width_peak).min(1.0).powf(self.prune_power_low),
        }
    }

    /// Returns an error for the first value out of range, named by its TOML key or, if `uses_arbaro_names`, by Arbaro's
    /// name.
    pub(super) fn check_ranges(&mut self, uses_arbaro_names: bool) -> Result<()> {
        for ParameterEntry { name, arbaro_name, values, range, .. } in self.list_entries() {
            for (level, &value) in values.iter().enumerate() {
                let name = match (uses_arbaro_names, values.len()) {
                    (false, 1) => name.to_owned(),
                    (false, _) => format!("{name}[{level}]"),
                    (true, 1) => arbaro_name.to_owned(),
                    (true, _) => format!("{level}{arbaro_name}"),
                };
                check_range(name, value, range[0], range[1])?;
            }
        }
        let select_name = |toml_key: &'static str, arbaro_key| if uses_arbaro_names { arbaro_key } else { toml_key };
        check_range(select_name("branches[0]", "0Branches"), self.branches[0], 1.0, 50.0)?;
        check_range(select_name("length[0]", "0Length"), self.length[0], 0.01, 10.0)?;
        if self.levels.fract() != 0.0 {
            return Err(Error::parameter(select_name("levels", "Levels"), self.levels, "an integer"));
        }
        if self.first_limb >= self.trunk_reach {
            return Err(Error::parameter(
                "first_limb",
                self.first_limb,
                format!("below trunk_reach, {}", self.trunk_reach),
            ));
        }
        Ok(())
    }

    /// Sets each slot in `values`, clamped to its range.
    pub fn set_slots(&mut self, values: &[(ParameterSlot, f32)]) {
        if values.is_empty() {
            return;
        }
        let mut entries = self.list_entries();
        for (slot, value) in values {
            let (row, level) = slot.get_row_and_level();
            entries[row].values[level] = value.clamp(entries[row].range[0], entries[row].range[1]);
        }
    }

    /// Multiplies each value of the parameter `name` by a new `sample_factor()`, clamped to its range.
    pub(super) fn scale_parameter(&mut self, name: &str, mut sample_factor: impl FnMut() -> f32) {
        for entry in self.list_entries().into_iter().filter(|entry| entry.name == name) {
            entry
                .values
                .iter_mut()
                .for_each(|value| *value = (*value * sample_factor()).clamp(entry.range[0], entry.range[1]));
        }
    }
}
