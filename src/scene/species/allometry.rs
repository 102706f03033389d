//! Allometric models, which estimate the sizes that were not measured.

use serde::Deserialize;

use crate::common::error::{Result, check_range};

/// Height at which DBH is measured.
pub const BREAST_HEIGHT_M: f64 = 1.3;

/// Minimum and maximum height (m), DBH (cm) and crown width (m) of a tree.
pub const SIZE_LIMITS: [[f64; 2]; 3] = [[0.3, 130.0], [0.2, 1200.0], [0.2, 120.0]];

/// Returns an error if a size is outside [`SIZE_LIMITS`], or `crown_base_m` is outside 0 to `height_m`.
pub fn check_sizes(height_m: f64, dbh_cm: f64, crown_width_m: f64, crown_base_m: f64) -> Result<()> {
    let sizes = [("height_m", height_m), ("dbh_cm", dbh_cm), ("crown_width_m", crown_width_m)];
    for ((name, value), [low, high]) in sizes.into_iter().zip(SIZE_LIMITS) {
        check_range(name, value, low, high)?;
    }
    check_range("crown_base_m", crown_base_m, 0.0, height_m)
}

/// Height and crown width from DBH.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allometry {
    /// The data that the models were fitted on, or a note that they were not fitted.
    pub source: String,
    /// `a` and `b` of Näslund's curve, height = 1.3 + (DBH / (a + b·DBH))².
    pub height: [f64; 2],
    /// `a` and `b` of width = a·DBH^b.
    pub crown_width: [f64; 2],
    /// The crown's depth as a fraction of the height.
    pub crown_ratio: f64,
}

impl Allometry {
    /// Predicts the height from `dbh_cm`.
    pub fn predict_height_m(&self, dbh_cm: f64) -> f64 {
        let [a, b] = self.height;
        clamp_to_size_limits(0, BREAST_HEIGHT_M + (dbh_cm / (a + b * dbh_cm)).powi(2))
    }

    /// Predicts the crown width from `dbh_cm`.
    pub fn predict_crown_width_m(&self, dbh_cm: f64) -> f64 {
        clamp_to_size_limits(2, self.crown_width[0] * dbh_cm.powf(self.crown_width[1]))
    }

    /// Predicts the crown base height from `height_m`.
    pub fn predict_crown_base_m(&self, height_m: f64) -> f64 {
        height_m * (1.0 - self.crown_ratio)
    }

    /// Predicts the DBH from `height_m`. The height curve is asymptotic, so slenderness has a minimum of 55.
    pub fn predict_dbh_from_height(&self, height_m: f64) -> f64 {
        let ([a, b], root) = (self.height, (height_m - BREAST_HEIGHT_M).max(0.1).sqrt());
        clamp_to_size_limits(1, (a * root / (1.0 - b * root).max(1e-6)).min(height_m / 0.55))
    }

    /// Predicts the DBH from the crown's `width_m`.
    pub fn predict_dbh_from_crown_width(&self, width_m: f64) -> f64 {
        (width_m / self.crown_width[0]).powf(self.crown_width[1].recip()).clamp(2.0, 200.0)
    }

    pub(super) fn check_ranges(&self) -> Result<()> {
        check_range("height[0]", self.height[0], 0.01, 50.0)?;
        check_range("height[1]", self.height[1], 0.0, 2.0)?;
        check_range("crown_width[0]", self.crown_width[0], 0.01, 30.0)?;
        check_range("crown_width[1]", self.crown_width[1], 0.01, 2.0)?;
        check_range("crown_ratio", self.crown_ratio, 0.05, 1.0)
    }
}

fn clamp_to_size_limits(limit_index: usize, value: f64) -> f64 {
    value.clamp(SIZE_LIMITS[limit_index][0], SIZE_LIMITS[limit_index][1])
}
