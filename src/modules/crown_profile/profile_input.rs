//! Per-tree model inputs. They exclude the measured profile, so that it cannot leak into a prediction.

use bevy::math::DVec3;

use super::profile::CrownRadii;

/// A tree's position and dimensions.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ProfileInput {
    /// The tree's identifier.
    pub name: String,
    /// The plot's identifier. Only trees in the same plot compete.
    pub plot: String,
    /// Position of the stem base: metres east and north, and ground elevation.
    pub stem_base: Option<DVec3>,
    /// CW, the mean of the crown's east-west and north-south extents.
    pub crown_width_m: f32,
    /// TH, the total height.
    pub height_m: Option<f32>,
    /// HCB, the crown base height.
    pub crown_base_m: Option<f32>,
    /// HCW, the height at which the crown is widest.
    pub widest_height_m: Option<f32>,
    /// DBH, the diameter at breast height.
    pub dbh_cm: Option<f32>,
    /// AGE, the tree's age.
    pub age_years: Option<f32>,
    /// BA, the stand's basal area.
    pub basal_area_m2_per_ha: Option<f32>,
    /// SDI, the stand density index.
    pub density_index: Option<f32>,
    /// Measured maximum crown radius on each side.
    pub max_radii_m: [Option<f32>; 4],
}

/// A tree and its measured profile.
pub(crate) type MeasuredProfile = (ProfileInput, CrownRadii);

impl ProfileInput {
    /// LCL, the crown length.
    pub(crate) fn compute_crown_length_m(&self) -> Option<f32> {
        Some(self.height_m? - self.crown_base_m?)
    }

    /// HCW as a relative crown height.
    pub(crate) fn compute_widest_relative_height(&self) -> Option<f32> {
        Some(((self.height_m? - self.widest_height_m?) / self.compute_crown_length_m()?).clamp(0.0, 1.0))
    }
}
