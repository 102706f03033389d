//! Model input features and their scaling.

use std::array::from_fn;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::competition::{CompetitionGraph, CpciAllocation};
use super::learners::FeatureMatrix;
use super::profile::{CrownRadii, LAYER_COUNT, compute_relative_height};
use crate::modules::named_enum::define_named_enum;

#[rustfmt::skip]
const VARIABLES: [&str; 22] = [
    "RCH", "CH", "CW", "TH", "HCB", "LCL", "DBH", "HCW", "AGE", "BA", "SDI",
    "TSC", "CLR", "CFR", "HCW_relative", "HCW_offset",
    "CPCI", "CPCI_contrast",
    "crowding", "crowding_crown", "crowding_contrast", "crowding_around",
];
/// Minimum fraction of the training trees that must have a feature for it to be used.
const MIN_PRESENT_FRACTION: f32 = 0.5;

define_named_enum! {
    /// Which features a model reads, besides the radius of the level above.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub(crate) enum FeatureSet {
        /// Size ratios and per-direction competition
        #[default]
        Relative = "relative",
        /// The LSTM paper's 28 features, including polynomial terms
        Lstm = "lstm",
        /// The attention paper's 14 features
        Attention = "attention",
    }
}

define_named_enum! {
    /// Groups of variables that can be excluded from training.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) enum ExcludedFeatures {
        /// The height of the widest crown
        Hcw = "hcw",
        /// CPCI and all other neighbour features
        Cpci = "cpci",
        /// DBH and slenderness
        Dbh = "dbh",
    }
}

impl ExcludedFeatures {
    /// Whether the feature `name` belongs to this group.
    pub(crate) fn contains_feature(self, name: &str) -> bool {
        match self {
            Self::Hcw => name.starts_with("HCW"),
            Self::Cpci => name.starts_with("CPCI") || name.starts_with("crowding"),
            Self::Dbh => name == "DBH" || name == "TSC",
        }
    }
}

impl FeatureSet {
    /// The feature names. Each is a variable or a product of variables.
    pub(crate) fn list_feature_names(self) -> impl Iterator<Item = &'static str> {
        let names = match self {
            Self::Relative => {
                "RCH CW TH LCL CLR CFR TSC AGE BA SDI HCW_relative HCW_offset \
                 CPCI CPCI_contrast crowding crowding_crown crowding_contrast crowding_around"
            }
            Self::Lstm => {
                "DBH TH CW HCW HCB LCL CH RCH TSC CLR CFR CW*CW CW*LCL CW*CH LCL*LCL LCL*CH CH*CH CW*CW*CW CW*CW*LCL \
                 CW*CW*CH LCL*LCL*LCL LCL*LCL*CW LCL*LCL*CH CH*CH*CH CH*CH*CW CH*CH*LCL CW*LCL*CH"
            }
            Self::Attention => "AGE DBH TH CW HCW HCB CH LCL TSC CLR BA SDI CPCI",
        };
        names.split(' ')
    }
}

/// One tree's variables by side and layer. Missing values are NaN.
pub(crate) struct TreeVariables([[[f32; VARIABLES.len()]; LAYER_COUNT]; 4]);

impl TreeVariables {
    /// Computes the variables of `trees`. `radii` covers every tree in `graph` and is used only for CPCI.
    pub(crate) fn compute_tree_variables(
        graph: &CompetitionGraph,
        trees: &[usize],
        radii: &[CrownRadii],
        cpci_allocation: CpciAllocation,
    ) -> Vec<Self> {
        trees.iter().map(|&tree| Self::from_tree(graph, tree, radii, cpci_allocation)).collect()
    }

    fn from_tree(graph: &CompetitionGraph, tree: usize, radii: &[CrownRadii], cpci_allocation: CpciAllocation) -> Self {
        let input = &graph.inputs[tree];
        let unwrap_or_nan = |size: Option<f32>| size.unwrap_or(f32::NAN);
        let [height, base, length, dbh] =
            [input.height_m, input.crown_base_m, input.compute_crown_length_m(), input.dbh_cm].map(unwrap_or_nan);
        let [widest_m, widest] = [input.widest_height_m, input.compute_widest_relative_height()].map(unwrap_or_nan);
        let [age, basal_area, density] =
            [input.age_years, input.basal_area_m2_per_ha, input.density_index].map(unwrap_or_nan);
        // Log-transform CPCI: it divides by the cube of a radius, so it spans orders of magnitude.
        let cpci = graph.compute_cpci(tree, radii, cpci_allocation).sides.map(|side| side.map(f32::ln_1p));
        let crowding = graph.compute_crowding(tree);
        let crown_crowding = crowding.map(|side| side[LAYER_COUNT]);
        #[rustfmt::skip]
        let build_row = |side: usize, level: usize| {
            let (opposite, rch) = ((side + 2) % 4, compute_relative_height(level));
            [
                rch, rch * length, input.crown_width_m, height, base, length, dbh, widest_m, age, basal_area, density,
                height / dbh, length / height, input.crown_width_m / length, widest, rch - widest,
                cpci[side][level], cpci[side][level] - cpci[opposite][level],
                crowding[side][level], crown_crowding[side], crown_crowding[side] - crown_crowding[opposite],
                crown_crowding.iter().sum::<f32>() / 4.0,
            ]
        };
        Self(from_fn(|side| from_fn(|layer| build_row(side, layer + 1))))
    }

    fn multiply_factors(&self, side: usize, layer: usize, factors: &[usize]) -> f32 {
        factors.iter().map(|&factor| self.0[side][layer][factor]).product()
    }
}

/// One input of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScaledFeature {
    /// A name from [`FeatureSet::list_feature_names`].
    pub name: String,
    /// Minimum and maximum in the training data, mapped to -1 and 1. Values outside the range are clamped.
    range: [f32; 2],
    /// Mean per layer, used to impute missing values.
    #[serde(rename = "usual")]
    mean_profile: [f32; LAYER_COUNT],
}

fn parse_factors(name: &str) -> Option<Vec<usize>> {
    name.split('*').map(|factor| VARIABLES.iter().position(|&variable| variable == factor)).collect()
}

impl ScaledFeature {
    /// Fits the scaling on the training `trees`. Returns `None` if the feature is mostly missing or is constant.
    pub(crate) fn fit_scaling(name: &str, trees: &[TreeVariables]) -> Option<Self> {
        let factors = &parse_factors(name)?;
        let iter_finite_values = |layer: usize| {
            let values =
                trees.iter().flat_map(move |tree| (0..4).map(move |side| tree.multiply_factors(side, layer, factors)));
            values.filter(|value| value.is_finite())
        };
        let range = (0..LAYER_COUNT)
            .flat_map(iter_finite_values)
            .fold([f32::MAX, f32::MIN], |[min, max], value| [min.min(value), max.max(value)]);
        let layer_means = from_fn(|layer| {
            crate::common::statistics::compute_mean(iter_finite_values(layer).map(f64::from)).unwrap_or_default() as f32
        });
        let has_enough_values = iter_finite_values(0).count() as f32 >= MIN_PRESENT_FRACTION * 4.0 * trees.len() as f32;
        (has_enough_values && range[0] < range[1]).then(|| Self {
            name: name.to_owned(),
            range,
            mean_profile: layer_means,
        })
    }

    /// Whether `name` is known and `range` is finite and non-empty. Validates a deserialized feature.
    pub(crate) fn is_valid(&self) -> bool {
        parse_factors(&self.name).is_some()
            && self.range[0] < self.range[1]
            && (self.range[1] - self.range[0]).is_finite()
    }

    /// Whether the feature is missing for all `trees`.
    pub(crate) fn is_missing(&self, trees: &[TreeVariables]) -> bool {
        parse_factors(&self.name)
            .is_none_or(|factors| trees.iter().all(|tree| tree.multiply_factors(0, 0, &factors).is_nan()))
    }
}

/// Builds the scaled feature matrix for each tree's four sides. Column 0, the lag, is zero.
pub(crate) fn build_feature_matrix(features: &[ScaledFeature], trees: &[TreeVariables]) -> FeatureMatrix {
    let factors: Vec<_> = features.iter().map(|feature| parse_factors(&feature.name).unwrap_or_default()).collect();
    let mut values = Vec::with_capacity(LAYER_COUNT * 4 * trees.len() * (1 + features.len()));
    for layer in 0..LAYER_COUNT {
        for (tree, side) in trees.iter().flat_map(|tree| (0..4).map(move |side| (tree, side))) {
            values.push(0.0);
            values.extend(features.iter().zip(&factors).map(
                |(ScaledFeature { range: [min, max], mean_profile: layer_means, .. }, factors)| {
                    let value = tree.multiply_factors(side, layer, factors);
                    let value = if value.is_finite() { value } else { layer_means[layer] };
                    (2.0 * (value - min) / (max - min) - 1.0).clamp(-1.0, 1.0)
                },
            ));
        }
    }
    FeatureMatrix(
        Array2::from_shape_vec((LAYER_COUNT * 4 * trees.len(), 1 + features.len()), values)
            .expect("value count equals rows × columns"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paper_feature_sets_have_28_and_14_features() {
        let count_features = |set: FeatureSet| 1 + set.list_feature_names().filter_map(parse_factors).count();
        assert_eq!([FeatureSet::Lstm, FeatureSet::Attention].map(count_features), [28, 14]);
    }
}
