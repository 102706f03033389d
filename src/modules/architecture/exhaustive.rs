//! The paper's protocol: leave-one-out accuracy of every feature subset, with selection and scoring on the same trees.

use std::cmp::Reverse;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::confusion::{ClassificationMetrics, count_correct};
use super::features::{FeatureGroup, get_feature_name};
use super::samples::LabelledSamples;
use super::svm::KernelMatrix;
use crate::common::progress::ProgressReporter;

/// The results for every subset of one feature group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ExhaustiveSearch {
    /// `internal`, `external` or `both`.
    pub name: String,
    /// The best subset; ties go to the smallest.
    pub features: Vec<String>,
    /// The leave-one-out metrics of `features`, which are optimistically biased.
    #[serde(flatten)]
    pub confusion: ClassificationMetrics,
    /// `[feature count, best accuracy]` for each subset size.
    pub accuracy_by_size: Vec<[f64; 2]>,
    /// Each subset with its count of correct predictions.
    #[serde(skip)]
    pub scores: Vec<(Vec<usize>, usize)>,
}

/// Leave-one-out with LIBSVM's default cost and gamma, on features that are standardised once.
struct SubsetEvaluator<'a> {
    rows: Vec<Vec<f64>>,
    labels: &'a [usize],
}

impl<'a> SubsetEvaluator<'a> {
    fn new(samples: &'a LabelledSamples) -> Self {
        Self { rows: samples.standardise_rows(&samples.compute_scales()), labels: &samples.labels }
    }

    fn classify_with_features(&self, features: &[usize]) -> Vec<usize> {
        KernelMatrix::from_squared_distances(&self.rows, features)
            .into_gaussian(1.0 / features.len() as f64)
            .classify_leave_one_out(self.labels, 1.0)
    }

    fn score_subsets(&self, subsets: Vec<Vec<usize>>, progress: &dyn ProgressReporter) -> Vec<(Vec<usize>, usize)> {
        progress.add_steps(subsets.len());
        let score_subset = |subset: Vec<usize>| {
            let correct_count = count_correct(self.labels, &self.classify_with_features(&subset));
            (subset, correct_count)
        };
        subsets.into_par_iter().map(score_subset).inspect(|_| progress.complete_step()).collect()
    }

    fn search_all_subsets(&self, title: &str, features: &[usize], progress: &dyn ProgressReporter) -> ExhaustiveSearch {
        let decode_subset =
            |bits: usize| (0..features.len()).filter(|bit| bits >> bit & 1 == 1).map(|bit| features[bit]).collect();
        let scores = self.score_subsets((1..1 << features.len()).map(decode_subset).collect(), progress);
        let compute_best_accuracy = |size: usize| {
            let max_count =
                scores.iter().filter(|(subset, _)| subset.len() == size).map(|(_, correct_count)| *correct_count).max();
            [size as f64, max_count.unwrap_or(0) as f64 / self.labels.len() as f64]
        };
        ExhaustiveSearch {
            name: title.to_owned(),
            features: select_best_subset(&scores).iter().map(|&feature| get_feature_name(feature).to_owned()).collect(),
            confusion: ClassificationMetrics::from_labels(
                self.labels,
                &self.classify_with_features(select_best_subset(&scores)),
            ),
            accuracy_by_size: (1..=features.len()).map(compute_best_accuracy).collect(),
            scores,
        }
    }
}

fn select_best_subset(scores: &[(Vec<usize>, usize)]) -> &[usize] {
    scores
        .iter()
        .min_by_key(|(subset, correct_count)| (Reverse(correct_count), subset.len()))
        .map_or(&[], |(subset, _)| subset)
}

/// Searches the internal features, the external features, and then the union of their best subsets.
pub(crate) fn run_paper_protocol(samples: &LabelledSamples, progress: &dyn ProgressReporter) -> Vec<ExhaustiveSearch> {
    /// Each additional feature doubles the run time.
    const MAX_FEATURES_PER_GROUP: usize = 7;
    let evaluator = SubsetEvaluator::new(samples);
    let [internal, external] = [FeatureGroup::PARTITION[0], FeatureGroup::PARTITION[1]].map(|(group, title)| {
        evaluator.search_all_subsets(title, &group.get_feature_indices().collect::<Vec<_>>(), progress)
    });
    let select_small_subset = |search: &ExhaustiveSearch| {
        let scores: Vec<_> =
            search.scores.iter().filter(|(subset, _)| subset.len() <= MAX_FEATURES_PER_GROUP).cloned().collect();
        select_best_subset(&scores).to_vec()
    };
    let both = evaluator.search_all_subsets(
        "both",
        &[select_small_subset(&internal), select_small_subset(&external)].concat(),
        progress,
    );
    vec![internal, external, both]
}

/// The two of the paper's features that classify best.
pub(crate) fn find_best_pair(samples: &LabelledSamples, progress: &dyn ProgressReporter) -> [usize; 2] {
    let pairs =
        FeatureGroup::Paper.get_feature_indices().flat_map(|second| (0..second).map(move |first| vec![first, second]));
    let scores = SubsetEvaluator::new(samples).score_subsets(pairs.collect(), progress);
    [select_best_subset(&scores)[0], select_best_subset(&scores)[1]]
}
