//! Trains a model from labels: hyperparameter search, nested validation and Hallé model assignment.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::confusion::ClassificationMetrics;
use super::exhaustive::{find_best_pair, run_paper_protocol};
use super::features::{self, FeatureGroup, compute_moments};
use super::halle::HalleModel;
use super::labels::{LabelledDataset, SpeciesLabel};
use super::manova::Manova;
use super::model::{FORMAT_VERSION, SpeciesClass, SpeciesModel};
use super::samples::LabelledSamples;
use super::search::{run_nested_validation, search_hyperparameters};
use super::svm::SvmClassifier;
use crate::common::error::{Error, Result, check_range};
use crate::common::progress::ProgressReporter;
use crate::import::lidar::CloudOptions;
use crate::scene::TableOptions;

/// The default number of outer folds of the nested validation.
pub(crate) const DEFAULT_FOLD_COUNT: usize = 10;
/// The maximum tree counts for the paper's protocol: when run by default, and with `--paper-protocol`.
const PAPER_PROTOCOL_TREE_LIMITS: [usize; 2] = [50, 300];
const MAX_TREES_FOR_PAIR_SEARCH: usize = 200;

/// Options for training a model.
#[derive(Clone)]
pub(crate) struct TrainingOptions {
    /// A table with the columns file and species, and optionally tree and halle_model; or, with --plot, field stems.
    pub labels: PathBuf,
    /// The point cloud that contains the table's stems (x, y, species, optionally height).
    pub plot: Option<PathBuf>,
    /// The features to choose from.
    pub features: FeatureGroup,
    /// Thin crowns to N points per square metre; match it to the clouds that you will classify.
    pub density: f64,
    /// Number of folds for nested validation; N equal to the tree count gives leave-one-out.
    pub folds: usize,
    /// Also try every subset by leave-one-out, as the paper does (default: for up to 50 trees).
    pub paper_protocol: bool,
    /// Options for segmenting plots into trees.
    pub clouds: CloudOptions,
    /// How to read the table.
    pub table: TableOptions,
}

impl TrainingOptions {
    /// Creates default options for the table at `labels`.
    #[cfg(feature = "viewer")]
    pub(crate) fn new(labels: PathBuf) -> Self {
        let (features, clouds, table) = Default::default();
        Self {
            labels,
            plot: None,
            features,
            density: features::DEFAULT_DENSITY_PER_M2,
            folds: DEFAULT_FOLD_COUNT,
            paper_protocol: false,
            clouds,
            table,
        }
    }

    /// Trains and validates the model. `seed` determines the fold assignment.
    pub(crate) fn train_model(&self, seed: u64, progress: &dyn ProgressReporter) -> Result<SpeciesModel> {
        check_range("--density", self.density, 1.0, 1000.0)?;
        check_range("--folds", self.folds, 3, 1000)?;
        let LabelledDataset { species, samples, density_per_m2, notes } = LabelledDataset::from_table(
            &self.labels,
            &self.table,
            self.plot.as_deref(),
            &self.clouds,
            self.density,
            progress,
        )?;
        let (tree_count, [default_max_trees, max_trees]) = (samples.labels.len(), PAPER_PROTOCOL_TREE_LIMITS);
        if self.paper_protocol && tree_count > max_trees {
            return Err(Error::file(
                &self.labels,
                format!("labels {tree_count} trees, but the paper's protocol takes at most {max_trees}"),
            ));
        }

        let (feature_indices, folds) =
            (self.features.get_feature_indices().collect::<Vec<_>>(), self.folds.min(tree_count));
        progress.start_phase("folds", folds);
        let predicted = run_nested_validation(&samples, &feature_indices, folds, seed, progress);
        let search_result = search_hyperparameters(&samples, &feature_indices, seed);
        progress.start_phase("subsets", 0);
        let pair = find_best_pair(&samples.draw_stratified_sample(MAX_TREES_FOR_PAIR_SEARCH, seed), progress);
        let compute_manova = |(group, name): (FeatureGroup, &str)| {
            Some((name.to_owned(), Manova::from_samples(&samples, &group.get_feature_indices().collect::<Vec<_>>())?))
        };
        let build_species = |(index, (label, (halle_model, halle_source))): (usize, (&SpeciesLabel, _))| SpeciesClass {
            name: label.species.clone(),
            halle_model,
            halle_source,
            features: fit_gaussians(&samples, &samples.labels, index),
            features_as_classified: fit_gaussians(&samples, &predicted, index),
            pair_values: filter_rows_by_species(&samples.rows, &samples.labels, index)
                .map(|row| pair.map(|feature| row[feature]))
                .collect(),
        };
        Ok(SpeciesModel {
            format_version: FORMAT_VERSION,
            feature_names: features::iter_feature_names().map(str::to_owned).collect(),
            density_limit_per_m2: self.density,
            density_per_m2,
            species: species
                .iter()
                .zip(assign_halle_models(&species, &samples, pair))
                .enumerate()
                .map(build_species)
                .collect(),
            folds,
            nested_metrics: ClassificationMetrics::from_labels(&samples.labels, &predicted),
            accuracy_by_size: search_result.accuracy_by_size,
            paper_protocol: if self.paper_protocol || tree_count <= default_max_trees {
                run_paper_protocol(&samples, progress)
            } else {
                Vec::new()
            },
            manova: FeatureGroup::PARTITION.into_iter().filter_map(compute_manova).collect(),
            best_pair: pair.map(|feature| features::get_feature_name(feature).to_owned()),
            notes,
            classifier: SvmClassifier::from_samples(&samples, search_result.hyperparameters),
        })
    }
}

fn filter_rows_by_species<'a>(
    rows: &'a [Vec<f64>],
    labels: &'a [usize],
    species: usize,
) -> impl Iterator<Item = &'a Vec<f64>> + Clone {
    rows.iter().zip(labels).filter(move |(_, label)| **label == species).map(|(row, _)| row)
}

/// The maximum-likelihood Gaussian of each feature over the rows labelled `species`; empty if there are none.
fn fit_gaussians(samples: &LabelledSamples, labels: &[usize], species: usize) -> BTreeMap<String, [f64; 2]> {
    let fit_feature = |(index, name): (usize, &str)| {
        (name.to_owned(), compute_moments(filter_rows_by_species(&samples.rows, labels, species).map(|row| row[index])))
    };
    features::iter_feature_names().enumerate().filter(|_| labels.contains(&species)).map(fit_feature).collect()
}

/// Each species' Hallé model and its source, by priority: label, built-in table, nearest known species, quadrant.
fn assign_halle_models(
    species: &[SpeciesLabel],
    samples: &LabelledSamples,
    pair: [usize; 2],
) -> Vec<(HalleModel, String)> {
    let rows = samples.standardise_rows(&samples.compute_scales());
    let compute_mean = |species: usize, feature: usize| {
        compute_moments(filter_rows_by_species(&rows, &samples.labels, species).map(|row| row[feature]))[0]
    };
    let known_models: Vec<_> =
        species.iter().map(|label| label.model.or_else(|| HalleModel::from_species_name(&label.species))).collect();
    let assign_model = |species_index: usize| {
        let compute_squared_distance = |other: usize| {
            pair.iter()
                .map(|&feature| (compute_mean(species_index, feature) - compute_mean(other, feature)).powi(2))
                .sum::<f64>()
        };
        let neighbours = (0..species.len()).filter_map(|other| Some((other, known_models[other]?)));
        match (
            known_models[species_index],
            neighbours.min_by(|a, b| compute_squared_distance(a.0).total_cmp(&compute_squared_distance(b.0))),
        ) {
            (Some(model), _) if species[species_index].model.is_some() => (model, "given with the labels".to_owned()),
            (Some(model), _) => (model, "the table of known species".to_owned()),
            (None, Some((other, model))) => {
                (model, format!("its centre is nearest that of {}", species[other].species))
            }
            (None, None) => {
                let [p1, p13] = [
                    FeatureGroup::Internal.get_feature_indices().start,
                    FeatureGroup::Internal.get_feature_indices().end - 1,
                ]
                .map(|feature| compute_mean(species_index, feature) > 0.0);
                (HalleModel::from_quadrant(p1, p13), "its quadrant of P1 and P13".to_owned())
            }
        }
    };
    (0..species.len()).map(assign_model).collect()
}
