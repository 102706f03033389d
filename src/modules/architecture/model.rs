//! A trained classifier with its species' architecture and its validation, as one versioned JSON file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::confusion::ClassificationMetrics;
use super::exhaustive::ExhaustiveSearch;
use super::features::{self, FeatureVector};
use super::halle::HalleModel;
use super::manova::Manova;
use super::svm::SvmClassifier;
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_MODEL_MB, read_bytes};
use crate::import::lidar::TreeCloud;

/// The model file's format version. Increment it also when a feature's definition changes.
pub(crate) const FORMAT_VERSION: u64 = 1;

/// One species of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpeciesClass {
    /// The species name in the label table.
    pub name: String,
    /// The species' Hallé model.
    pub halle_model: HalleModel,
    /// How `halle_model` was determined.
    pub halle_source: String,
    /// The mean and standard deviation of each feature over the trees labelled with this species.
    pub features: BTreeMap<String, [f64; 2]>,
    /// The same statistics over the trees predicted as this species in cross-validation.
    pub features_as_classified: BTreeMap<String, [f64; 2]>,
    /// The values of [`SpeciesModel::best_pair`] for each training tree of this species.
    pub pair_values: Vec<[f64; 2]>,
}

/// A trained species classifier with its validation results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpeciesModel {
    /// [`FORMAT_VERSION`] when it was written.
    pub format_version: u64,
    /// The feature names that the classifier's feature indices refer to.
    pub feature_names: Vec<String>,
    /// The point density that crowns are thinned to before feature extraction.
    pub density_limit_per_m2: f64,
    /// The median point density of the training trees after thinning.
    pub density_per_m2: f64,
    /// The species, indexed by class label.
    pub species: Vec<SpeciesClass>,
    /// The fold count of the nested cross-validation.
    pub folds: usize,
    /// The metrics of the nested cross-validation.
    #[serde(rename = "nested")]
    pub nested_metrics: ClassificationMetrics,
    /// The greedy search's accuracy by the number of features.
    pub accuracy_by_size: Vec<[f64; 2]>,
    /// The exhaustive searches, if they were run.
    pub paper_protocol: Vec<ExhaustiveSearch>,
    /// The MANOVA of each feature group that has enough samples.
    pub manova: BTreeMap<String, Manova>,
    /// The two of the paper's features that classify best.
    pub best_pair: [String; 2],
    /// Warnings about the training data and the metrics.
    pub notes: Vec<String>,
    /// The classifier.
    #[serde(rename = "machine")]
    pub classifier: SvmClassifier,
}

/// The classifier's output for one tree.
#[derive(Clone)]
pub(crate) struct SpeciesPrediction {
    /// The predicted species.
    pub species: String,
    /// The Hallé model of `species`.
    pub halle_model: HalleModel,
    /// The decision margin from [`SvmClassifier::classify_features`].
    pub margin: f64,
    /// The point density from [`FeatureVector`].
    pub density_per_m2: f64,
}

/// A prediction, or the reason why the tree could not be classified.
pub(crate) type PredictionResult = std::result::Result<SpeciesPrediction, String>;

impl SpeciesModel {
    /// Reads and checks a model file.
    pub(crate) fn from_file(path: &Path) -> Result<Self> {
        let create_invalid_model_error = |reason: &dyn std::fmt::Display| {
            Error::file(
                path,
                format!("is not a usable species model ({reason}); make one with `crownscape architecture train`"),
            )
        };
        let json: serde_json::Value = serde_json::from_slice(&read_bytes(path, MAX_MODEL_MB)?)
            .map_err(|reason| create_invalid_model_error(&reason))?;
        if let Some(version) = json["format_version"].as_u64().filter(|&version| version != FORMAT_VERSION) {
            return Err(create_invalid_model_error(&format!(
                "it has format version {version}, and this crownscape reads {FORMAT_VERSION}"
            )));
        }
        let model = Self::deserialize(json).map_err(|reason| create_invalid_model_error(&reason))?;
        let has_expected_features = features::iter_feature_names().eq(&model.feature_names);
        match has_expected_features
            && model.density_limit_per_m2 > 0.0
            && model.classifier.is_valid(model.species.len())
        {
            true => Ok(model),
            false => Err(create_invalid_model_error(
                &"its feature_names, density_limit_per_m2, species or machine do not fit the model schema",
            )),
        }
    }

    /// Writes the model to `path` as JSON.
    pub(crate) fn write_json(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_vec(self).in_file(path)?).in_file(path)
    }

    /// The names of the features that the classifier uses.
    pub(crate) fn list_selected_feature_names(&self) -> Vec<&'static str> {
        self.classifier.hyperparameters.features.iter().map(|&index| features::get_feature_name(index)).collect()
    }

    /// Classifies each tree.
    pub(crate) fn classify_trees(&self, trees: &[TreeCloud]) -> Vec<PredictionResult> {
        let classify_tree = |tree| {
            let FeatureVector { values, density_per_m2, .. } =
                FeatureVector::from_cloud(tree, self.density_limit_per_m2)?;
            let (species, margin) = self.classifier.classify_features(&values);
            let SpeciesClass { name, halle_model, .. } = &self.species[species];
            Ok(SpeciesPrediction { species: name.clone(), halle_model: *halle_model, margin, density_per_m2 })
        };
        trees.par_iter().map(classify_tree).collect()
    }

    /// Returns a warning if the median point density of `results` is below 60% of the training density.
    pub(crate) fn check_density<'a>(&self, results: impl Iterator<Item = &'a PredictionResult>) -> Option<String> {
        let (density, training_density) = (
            crate::common::statistics::compute_median(results.flatten().map(|prediction| prediction.density_per_m2))?,
            self.density_per_m2,
        );
        (density < 0.6 * training_density).then(|| {
            format!("The crowns have {density:.0} points/m² but the training crowns had {training_density:.0}, so the model's accuracy does not apply; retrain it with --density {:.0}.", density.max(1.0))
        })
    }
}
