//! The default feature and hyperparameter search, and its nested cross-validation.

use rayon::prelude::*;

use super::confusion::count_correct;
use super::manova::rank_features_greedily;
use super::samples::LabelledSamples;
use super::svm::{Hyperparameters, KernelMatrix, SvmClassifier};
use crate::common::progress::ProgressReporter;

const INNER_FOLD_COUNT: usize = 10;
const SUBSET_SIZES: [usize; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48];
/// The kernel's gamma times the number of features.
const GAMMA_SCALES: [f64; 2] = [0.25, 1.0];
const COSTS: [f64; 2] = [2.0, 10.0];
const TRIALS_PER_SIZE: usize = GAMMA_SCALES.len() * COSTS.len();
/// Search time is quadratic in the sample count. The final classifier is trained on every sample.
const MAX_SEARCH_SAMPLES: usize = 400;

/// The result of [`search_hyperparameters`].
pub(crate) struct SearchResult {
    /// The best hyperparameters.
    pub hyperparameters: Hyperparameters,
    /// `[feature count, best accuracy]` for each subset size, from the inner folds.
    pub accuracy_by_size: Vec<[f64; 2]>,
}

/// Ranks `features` greedily, then selects the subset size, gamma and cost by cross-validation.
pub(crate) fn search_hyperparameters(samples: &LabelledSamples, features: &[usize], seed: u64) -> SearchResult {
    let sizes: Vec<_> =
        SUBSET_SIZES.into_iter().filter(|&size| size < features.len()).chain([features.len()]).collect();
    let subsample = samples.draw_stratified_sample(MAX_SEARCH_SAMPLES, seed);
    let add_counts = |a: Vec<usize>, b: Vec<usize>| a.iter().zip(b).map(|(a, b)| a + b).collect();
    let folds = subsample.split_into_folds(INNER_FOLD_COUNT, seed).into_par_iter();
    let correct_counts =
        folds.map(|fold| evaluate_fold(&subsample, fold, features, &sizes)).reduce_with(add_counts).unwrap_or_default();
    // Smooth each score over adjacent subset sizes, since the maximum of many noisy scores overfits.
    let smooth_score = |&trial: &usize| {
        let neighbours = [trial.checked_sub(TRIALS_PER_SIZE), Some(trial + TRIALS_PER_SIZE)]
            .map(|other| other.and_then(|other| correct_counts.get(other)));
        2 * correct_counts[trial]
            + neighbours.iter().map(|other| other.unwrap_or(&correct_counts[trial])).sum::<usize>()
    };
    let best_trial = (0..correct_counts.len()).max_by_key(smooth_score).unwrap_or(0);
    let (size, gamma_scale, cost) = (
        sizes[best_trial / TRIALS_PER_SIZE],
        GAMMA_SCALES[best_trial % TRIALS_PER_SIZE / COSTS.len()],
        COSTS[best_trial % COSTS.len()],
    );
    let compute_max_accuracy = |correct_counts: &[usize]| {
        correct_counts.iter().max().map_or(0.0, |&max_count| max_count as f64 / subsample.labels.len() as f64)
    };
    SearchResult {
        hyperparameters: Hyperparameters {
            features: rank_features_greedily(samples, features)[..size].to_vec(),
            cost,
            gamma: gamma_scale / size as f64,
        },
        accuracy_by_size: sizes
            .iter()
            .zip(correct_counts.chunks(TRIALS_PER_SIZE))
            .map(|(&size, correct_counts)| [size as f64, compute_max_accuracy(correct_counts)])
            .collect(),
    }
}

/// Counts correct test predictions by size, then gamma, then cost. Scaling and ranking use only the training rows.
fn evaluate_fold(samples: &LabelledSamples, fold: [Vec<usize>; 2], features: &[usize], sizes: &[usize]) -> Vec<usize> {
    let [train, test] = fold.map(|indices| samples.select_rows(indices));
    let (order, scales) = (rank_features_greedily(&train, features), train.compute_scales());
    let rows = [train.standardise_rows(&scales), test.standardise_rows(&scales)].concat();
    let (mut distances, mut added_count, mut correct_counts) =
        (KernelMatrix::from_squared_distances(&rows, &[]), 0, Vec::new());
    for &size in sizes {
        distances.add_features(&rows, &order[added_count..size]);
        added_count = size;
        for gamma_scale in GAMMA_SCALES {
            let kernel = distances.clone().into_gaussian(gamma_scale / size as f64);
            correct_counts.extend(
                COSTS.map(|cost| count_correct(&test.labels, &kernel.classify_unlabelled_rows(&train.labels, cost))),
            );
        }
    }
    correct_counts
}

/// Predicts each sample's species with a classifier whose search and training excluded the sample's fold.
pub(crate) fn run_nested_validation(
    samples: &LabelledSamples,
    features: &[usize],
    fold_count: usize,
    seed: u64,
    progress: &dyn ProgressReporter,
) -> Vec<usize> {
    let mut predicted = vec![0; samples.labels.len()];
    for [train, test] in samples.split_into_folds(fold_count, seed) {
        let train = samples.select_rows(train);
        let classifier =
            SvmClassifier::from_samples(&train, search_hyperparameters(&train, features, seed).hyperparameters);
        test.into_iter().for_each(|tree| predicted[tree] = classifier.classify_features(&samples.rows[tree]).0);
        progress.complete_step();
    }
    predicted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::progress::NoProgress;

    #[test]
    fn nested_accuracy_is_high_on_separable_data_and_at_baseline_on_noise() {
        let compute_accuracy = |seed, separation| {
            let (samples, features) =
                (LabelledSamples::generate_synthetic_samples(seed, 45, separation), (0..40).collect::<Vec<_>>());
            count_correct(&samples.labels, &run_nested_validation(&samples, &features, 5, seed, &NoProgress)) as f64
                / 45.0
        };
        assert!(compute_accuracy(0, 5.0) > 0.95);
        let noise_accuracy = (0..6).map(|seed| compute_accuracy(seed, 0.0)).sum::<f64>() / 6.0;
        assert!((noise_accuracy - 1.0 / 3.0).abs() < 0.1, "{noise_accuracy}");
    }
}
