//! Feature extraction from a tree's points: the paper's 13 internal and 10 external features, then additional ones.

mod crown;
mod external;
mod form;
mod hull;
mod internal;
#[cfg(test)]
mod tests;
mod texture;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::import::lidar::TreeCloud;
use crown::VoxelisedCrown;

use crate::modules::named_enum::define_named_enum;

/// Denser crowns are thinned to this density, so that flight-line overlap is not learned as a species trait.
pub(crate) const DEFAULT_DENSITY_PER_M2: f64 = 40.0;
/// The number of features.
pub(crate) const FEATURE_COUNT: usize =
    internal::NAMES.len() + external::NAMES.len() + form::NAMES.len() + texture::NAMES.len();

define_named_enum! {
    /// A set of features.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub(crate) enum FeatureGroup {
        /// The paper's P1 to P13
        Internal = "internal",
        /// The paper's ten tree-external features
        External = "external",
        /// Internal and external
        Paper = "paper",
        /// The additional features that are not in the paper
        Own = "own",
        /// Every feature
        #[default]
        All = "all",
    }
}

impl FeatureGroup {
    /// The three disjoint groups that cover every feature, with their names.
    pub(crate) const PARTITION: [(Self, &str); 3] =
        [(Self::Internal, "internal"), (Self::External, "external"), (Self::Own, "own")];

    /// The group's index range in [`FeatureVector::values`].
    pub(crate) fn get_feature_indices(self) -> Range<usize> {
        let (internal_end, paper_end) = (internal::NAMES.len(), internal::NAMES.len() + external::NAMES.len());
        match self {
            Self::Internal => 0..internal_end,
            Self::External => internal_end..paper_end,
            Self::Paper => 0..paper_end,
            Self::Own => paper_end..FEATURE_COUNT,
            Self::All => 0..FEATURE_COUNT,
        }
    }
}

/// The name of every feature, in order.
pub(crate) fn iter_feature_names() -> impl Iterator<Item = &'static str> {
    internal::NAMES.into_iter().chain(external::NAMES).chain(form::NAMES).chain(texture::NAMES)
}

/// The name of the feature at `index`, which must be below [`FEATURE_COUNT`].
pub(crate) fn get_feature_name(index: usize) -> &'static str {
    iter_feature_names().nth(index).unwrap_or_default()
}

/// The feature vector of one tree.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeatureVector {
    /// One finite value for each of [`iter_feature_names`].
    pub values: Vec<f64>,
    /// The angle between the stem axis and the vertical.
    pub lean_deg: f64,
    /// Crown points per square metre of projected area, after thinning.
    pub density_per_m2: f64,
}

impl FeatureVector {
    /// Thins `tree` to `density_per_m2` and computes its features. The error says why it cannot be measured.
    pub(crate) fn from_cloud(tree: &TreeCloud, density_per_m2: f64) -> Result<Self, String> {
        let crown = VoxelisedCrown::from_cloud(tree, density_per_m2)?;
        let values = [
            &internal::compute_features(&crown)[..],
            &external::compute_features(&crown),
            &form::compute_features(&crown),
            &texture::compute_features(&crown),
        ];
        Ok(Self {
            values: values.concat(),
            lean_deg: crown.lean.length().atan().to_degrees(),
            density_per_m2: crown.points.len() as f64 / crown.area_m2,
        })
    }
}

/// The mean and the standard deviation, or zeros if there are no values.
pub(crate) fn compute_moments(values: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let mean = compute_mean_or_zero(values.clone());
    [mean, compute_mean_or_zero(values.map(|value| (value - mean).powi(2))).sqrt()]
}

fn compute_mean_or_zero(values: impl Iterator<Item = f64>) -> f64 {
    crate::common::statistics::compute_mean(values).unwrap_or(0.0)
}

/// The nearest-rank quantile of `values` at `fraction`, or 0 if `values` is empty.
fn compute_quantile_or_zero(values: impl Iterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    let Some(last_index) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by((fraction * last_index as f64).round() as usize, f64::total_cmp).1
}

/// `numerator / denominator`, or 0 unless `denominator` exceeds 1e-9.
fn divide_or_zero(numerator: f64, denominator: f64) -> f64 {
    if denominator > 1e-9 { numerator / denominator } else { 0.0 }
}
