//! The feature matrix and labels of the training trees, and their cross-validation folds.

use super::features::compute_moments;
use crate::common::random::mix_seed;

/// Feature vectors with species labels.
#[derive(Clone, Debug, Default)]
pub(crate) struct LabelledSamples {
    /// Each tree's features.
    pub rows: Vec<Vec<f64>>,
    /// Each tree's zero-based species index.
    pub labels: Vec<usize>,
}

impl LabelledSamples {
    /// Bounds the training time, since each pair of species needs its own binary SVM.
    pub(crate) const MAX_SPECIES: usize = 32;

    /// Returns the rows and labels at `indices`, in that order.
    pub(crate) fn select_rows(&self, indices: impl IntoIterator<Item = usize>) -> Self {
        let (rows, labels) = indices.into_iter().map(|index| (self.rows[index].clone(), self.labels[index])).unzip();
        Self { rows, labels }
    }

    /// Each feature's mean and standard deviation. A constant feature gets a standard deviation of 1.
    pub(crate) fn compute_scales(&self) -> Vec<[f64; 2]> {
        let features = 0..self.rows.first().map_or(0, Vec::len);
        let feature_moments = features.map(|feature| compute_moments(self.rows.iter().map(|row| row[feature])));
        feature_moments
            .map(|[mean, standard_deviation]| [mean, if standard_deviation > 1e-9 { standard_deviation } else { 1.0 }])
            .collect()
    }

    /// The rows as z-scores under `scales`.
    pub(crate) fn standardise_rows(&self, scales: &[[f64; 2]]) -> Vec<Vec<f64>> {
        let standardise_row = |row: &Vec<f64>| {
            row.iter()
                .zip(scales)
                .map(|(value, [mean, standard_deviation])| (value - mean) / standard_deviation)
                .collect()
        };
        self.rows.iter().map(standardise_row).collect()
    }

    /// Row indices sorted by species and shuffled within each species.
    fn shuffle_within_species(&self, seed: u64) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.labels.len()).collect();
        order.sort_by_key(|&tree| (self.labels[tree], mix_seed(seed, tree as u64)));
        order
    }

    /// The `[train, test]` row indices of up to `fold_count` folds, stratified by species.
    pub(crate) fn split_into_folds(&self, fold_count: usize, seed: u64) -> Vec<[Vec<usize>; 2]> {
        let order = self.shuffle_within_species(seed);
        let select_indices = |fold: usize, is_test: bool| {
            order
                .iter()
                .enumerate()
                .filter(|(index, _)| (index % fold_count == fold) == is_test)
                .map(|(_, &tree)| tree)
                .collect()
        };
        (0..fold_count.min(order.len())).map(|fold| [select_indices(fold, false), select_indices(fold, true)]).collect()
    }

    /// A stratified sample of about `max_count` rows, with at least 5 per species where available.
    pub(crate) fn draw_stratified_sample(&self, max_count: usize, seed: u64) -> Self {
        let order = self.shuffle_within_species(seed);
        let species = order.chunk_by(|&a, &b| self.labels[a] == self.labels[b]);
        self.select_rows(
            species
                .flat_map(|trees| trees.iter().copied().take((trees.len() * max_count).div_ceil(order.len()).max(5))),
        )
    }

    /// Three classes separated by `separation` standard deviations in the first three features; the others are noise.
    #[cfg(test)]
    pub(crate) fn generate_synthetic_samples(seed: u64, tree_count: usize, separation: f64) -> Self {
        let mut rng = crate::common::random::SeededRng::new(seed, 0);
        let labels: Vec<_> = (0..tree_count).map(|tree| tree % 3).collect();
        let generate_row = |&label: &usize| {
            (0..super::features::FEATURE_COUNT)
                .map(|feature| f64::from(rng.sample_normal()) + separation * f64::from(feature == label))
                .collect()
        };
        Self { rows: labels.iter().map(generate_row).collect(), labels }
    }
}
