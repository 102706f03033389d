//! A trained model: serialization and prediction.

use std::array::from_fn;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::competition::{CompetitionGraph, CpciAllocation};
use super::features::{ScaledFeature, TreeVariables, build_feature_matrix};
use super::learners::{LagProtocol, Learner, ModelKind};
use super::profile::{CrownRadii, LAYER_COUNT};
use super::profile_input::ProfileInput;
use crate::common::error::{InFile, Result};
use crate::common::input::{MAX_MODEL_MB, read_bytes};

pub(super) const FORMAT_VERSION: u64 = 1;
const MAX_FEATURES: usize = 255;
/// Prediction rounds. Round 1 takes CPCI from the mean relative profile, round 2 from round 1's predictions.
const PREDICTION_ROUNDS: usize = 2;
/// Trees per batch, chosen so that the feature matrix fits in the CPU cache.
const TREES_PER_BATCH: usize = 32;
/// Maximum radius as a multiple of half the crown width. It equals the sum of the crown's two extents.
const MAX_RELATIVE_RADIUS: f32 = 4.0;
/// The dimensions whose training ranges define where a model is valid.
pub(crate) const VALIDITY_DIMENSIONS: [(&str, fn(&ProfileInput) -> Option<f32>); 3] = [
    ("height", |input| input.height_m),
    ("crown length", ProfileInput::compute_crown_length_m),
    ("crown width", |input| Some(input.crown_width_m)),
];

/// A fitted learner with its feature scaling and metadata.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProfileModel {
    pub(super) format_version: u64,
    /// The model kind.
    pub kind: ModelKind,
    /// The name of the table that it was trained on.
    pub trained_on: String,
    /// Minimum and maximum of each of [`VALIDITY_DIMENSIONS`] over the training trees.
    #[serde(rename = "valid_m")]
    pub valid_ranges_m: [Option<[f32; 2]>; 3],
    /// How CPCI is allocated to the sides.
    #[serde(rename = "sharing")]
    pub cpci_allocation: CpciAllocation,
    /// The mean relative profile: each layer's radius as a fraction of half the crown width.
    #[serde(rename = "usual")]
    pub mean_profile: [f32; LAYER_COUNT],
    /// The input features.
    pub features: Vec<ScaledFeature>,
    /// The fitted parameters.
    pub learner: Learner,
}

impl ProfileModel {
    /// Returns the model embedded in the binary.
    pub(crate) fn get_built_in() -> &'static Self {
        static MODEL: LazyLock<ProfileModel> = LazyLock::new(|| {
            let bytes = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/crown-profile/model.json"));
            ProfileModel::from_json_bytes(bytes).expect("the built-in model is valid")
        });
        &MODEL
    }

    /// Loads the model at `path`, or the built-in model if `path` is `None`.
    pub(crate) fn from_path_or_built_in(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::get_built_in().clone()) };
        Self::from_json_bytes(&read_bytes(path, MAX_MODEL_MB)?).in_file(path)
    }

    fn from_json_bytes(bytes: &[u8]) -> std::result::Result<Self, String> {
        #[derive(Deserialize)]
        struct VersionHeader {
            format_version: u64,
        }
        let format_error =
            |reason: String| format!("is not a crown profile model ({reason}); make one with `crown-profile train`");
        let VersionHeader { format_version } =
            serde_json::from_slice(bytes).map_err(|error| format_error(error.to_string()))?;
        if format_version > FORMAT_VERSION {
            return Err(format!("has format version {format_version}, from a later crownscape; upgrade to read it"));
        }
        let model: Self = serde_json::from_slice(bytes).map_err(|error| format_error(error.to_string()))?;
        let is_valid = model.features.len() <= MAX_FEATURES
            && model.features.iter().all(ScaledFeature::is_valid)
            && model.learner.is_valid(1 + model.features.len());
        is_valid
            .then_some(model)
            .ok_or_else(|| format_error("its features, ranges and weight counts do not fit together".to_owned()))
    }

    /// Writes the model to `path` as JSON.
    pub(crate) fn write_json(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string(self).in_file(path)? + "\n").in_file(path)
    }

    /// Predicts every tree's profile. After each round, `constrain_radii` may adjust a profile to measurements.
    pub(crate) fn predict_profiles(
        &self,
        graph: &CompetitionGraph,
        constrain_radii: impl Fn(usize, CrownRadii) -> CrownRadii + Sync,
    ) -> Vec<CrownRadii> {
        self.run_prediction_round(graph, &self.estimate_initial_profiles(graph, &constrain_radii), &constrain_radii)
    }

    /// Runs all rounds but the last, and returns the profiles from which the last round computes CPCI.
    pub(super) fn estimate_initial_profiles(
        &self,
        graph: &CompetitionGraph,
        constrain_radii: &(impl Fn(usize, CrownRadii) -> CrownRadii + Sync),
    ) -> Vec<CrownRadii> {
        let uses_cpci = self.features.iter().any(|feature| feature.name.contains("CPCI"))
            && graph.neighbours.iter().any(|neighbours| !neighbours.tree_indices.is_empty());
        let compute_mean_profile = |(tree, input)| constrain_radii(tree, self.decode_radii(input, |_, _| 0.0));
        let mean_profiles = graph.inputs.par_iter().enumerate().map(compute_mean_profile).collect();
        (1..if uses_cpci { PREDICTION_ROUNDS } else { 1 })
            .fold(mean_profiles, |radii: Vec<_>, _| self.run_prediction_round(graph, &radii, constrain_radii))
    }

    fn run_prediction_round(
        &self,
        graph: &CompetitionGraph,
        estimates: &[CrownRadii],
        constrain_radii: &(impl Fn(usize, CrownRadii) -> CrownRadii + Sync),
    ) -> Vec<CrownRadii> {
        let predict_batch = |trees: &[usize]| {
            let mut matrix = build_feature_matrix(
                &self.features,
                &TreeVariables::compute_tree_variables(graph, trees, estimates, self.cpci_allocation),
            );
            let predicted = self.decode_profiles(
                graph,
                trees,
                &self.learner.predict_rows(&mut matrix, LagProtocol::Autoregressive),
            );
            trees.iter().zip(predicted).map(|(&tree, radii)| constrain_radii(tree, radii)).collect::<Vec<_>>()
        };
        (0..estimates.len()).collect::<Vec<_>>().par_chunks(TREES_PER_BATCH).flat_map_iter(predict_batch).collect()
    }

    /// Converts the learner's `outputs` for `trees` to radii.
    pub(super) fn decode_profiles(
        &self,
        graph: &CompetitionGraph,
        trees: &[usize],
        outputs: &[f32],
    ) -> Vec<CrownRadii> {
        let decode_tree = |(batch_index, &tree): (usize, &usize)| {
            self.decode_radii(&graph.inputs[tree], |side, layer| {
                outputs[4 * (layer * trees.len() + batch_index) + side]
            })
        };
        trees.iter().enumerate().map(decode_tree).collect()
    }

    /// Computes a tree's radii from `get_output(side, layer)`, the learner's output.
    pub(super) fn decode_radii(&self, input: &ProfileInput, get_output: impl Fn(usize, usize) -> f32) -> CrownRadii {
        let get_radius_m =
            |side: usize, layer: usize| self.decode_radius_m(input.crown_width_m, layer, get_output(side, layer));
        CrownRadii(from_fn(|side| from_fn(|level| level.checked_sub(1).map_or(0.0, |layer| get_radius_m(side, layer)))))
    }

    pub(super) fn decode_radius_m(&self, width_m: f32, layer: usize, output: f32) -> f32 {
        let relative_radius = self.mean_profile[layer] + output;
        width_m / 2.0 * if relative_radius > 0.0 { relative_radius.min(MAX_RELATIVE_RADIUS) } else { 0.0 }
    }

    /// Whether the dimensions of `input` are within the training ranges.
    pub(crate) fn is_valid_for(&self, input: &ProfileInput) -> bool {
        let is_in_range = |(size, [min, max]): (f32, [f32; 2])| (min..=max).contains(&size);
        VALIDITY_DIMENSIONS
            .iter()
            .zip(self.valid_ranges_m)
            .all(|((_, get_size), range)| get_size(input).zip(range).is_none_or(is_in_range))
    }

    /// Formats the training ranges as text.
    pub(crate) fn format_valid_ranges(&self) -> String {
        let ranges = VALIDITY_DIMENSIONS.iter().zip(self.valid_ranges_m);
        let descriptions =
            ranges.filter_map(|((name, _), range)| range.map(|[min, max]| format!("{name} {min:.1} to {max:.1} m")));
        descriptions.collect::<Vec<_>>().join(", ")
    }
}
