//! A multiclass support vector machine as in LIBSVM: a Gaussian kernel and one-versus-one voting.

mod solver;

use serde::{Deserialize, Serialize};

use super::features::FEATURE_COUNT;
use super::samples::LabelledSamples;
use solver::BinarySvm;

/// A symmetric matrix over pairs of samples, holding squared distances or kernel values.
#[derive(Clone)]
pub(crate) struct KernelMatrix {
    row_count: usize,
    values: Vec<f32>,
}

impl KernelMatrix {
    /// The squared Euclidean distances between `rows` over `features`.
    pub(crate) fn from_squared_distances(rows: &[Vec<f64>], features: &[usize]) -> Self {
        let mut distances = Self { row_count: rows.len(), values: vec![0.0; rows.len().pow(2)] };
        distances.add_features(rows, features);
        distances
    }

    /// Adds the squared differences in `features` to the distances.
    pub(crate) fn add_features(&mut self, rows: &[Vec<f64>], features: &[usize]) {
        for &feature in features {
            let column: Vec<_> = rows.iter().map(|row| row[feature] as f32).collect();
            for (sums, value) in self.values.chunks_exact_mut(self.row_count).zip(&column) {
                sums.iter_mut().zip(&column).for_each(|(sum, other)| *sum += (value - other).powi(2));
            }
        }
    }

    /// Converts squared distances to Gaussian kernel values, exp(−`gamma`·distance²).
    pub(crate) fn into_gaussian(mut self, gamma: f64) -> Self {
        for row in 0..self.row_count {
            for column in 0..=row {
                let similarity = (-gamma as f32 * self.values[row * self.row_count + column]).exp();
                (self.values[row * self.row_count + column], self.values[column * self.row_count + row]) =
                    (similarity, similarity);
            }
        }
        self
    }

    fn get_row(&self, row: usize) -> &[f32] {
        &self.values[row * self.row_count..][..self.row_count]
    }

    /// Trains on the first rows, whose species are `labels`, and classifies the others.
    pub(crate) fn classify_unlabelled_rows(&self, labels: &[usize], cost: f64) -> Vec<usize> {
        let binary_svms = BinarySvm::train_all_pairs(self, labels, cost);
        let classify_row = |row| {
            select_by_majority(binary_svms.iter().map(|svm| (svm.species, svm.compute_decision(self.get_row(row)))))
        };
        (labels.len()..self.row_count).map(classify_row).collect()
    }

    /// Classifies each row with an SVM trained on all other rows.
    pub(crate) fn classify_leave_one_out(&self, labels: &[usize], cost: f64) -> Vec<usize> {
        let binary_svms = BinarySvm::train_all_pairs(self, labels, cost);
        let compute_decision = |svm: &BinarySvm, row: usize| match svm.sample_indices.binary_search(&row) {
            Ok(member) => svm.compute_leave_one_out_decision(member),
            Err(_) => svm.compute_decision(self.get_row(row)),
        };
        (0..self.row_count)
            .map(|row| select_by_majority(binary_svms.iter().map(|svm| (svm.species, compute_decision(svm, row)))))
            .collect()
    }
}

/// The species with the most one-versus-one votes; ties go to the lowest index.
fn select_by_majority(decisions: impl Iterator<Item = ([usize; 2], f64)>) -> usize {
    let mut votes = [0; LabelledSamples::MAX_SPECIES];
    decisions.for_each(|(species, decision)| votes[species[usize::from(decision <= 0.0)]] += 1);
    (0..votes.len()).rev().max_by_key(|&species| votes[species]).unwrap_or(0)
}

/// The feature subset and SVM hyperparameters that the search selects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    /// The indices of the selected features.
    pub features: Vec<usize>,
    /// The penalty for a margin violation: LIBSVM's C.
    pub cost: f64,
    /// The kernel is exp(−gamma·distance²).
    pub gamma: f64,
}

/// A trained multiclass SVM.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SvmClassifier {
    /// The training hyperparameters.
    #[serde(rename = "settings")]
    pub hyperparameters: Hyperparameters,
    /// The mean and standard deviation of each selected feature.
    scales: Vec<[f64; 2]>,
    /// The training trees' standardised features.
    vectors: Vec<Vec<f64>>,
    boundaries: Vec<DecisionBoundary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct DecisionBoundary {
    species: [usize; 2],
    weights: Vec<(usize, f64)>,
    bias: f64,
}

impl SvmClassifier {
    /// Trains a classifier on `samples`.
    pub(crate) fn from_samples(samples: &LabelledSamples, hyperparameters: Hyperparameters) -> Self {
        let (scales, rows) = (samples.compute_scales(), samples.standardise_rows(&samples.compute_scales()));
        let kernel =
            KernelMatrix::from_squared_distances(&rows, &hyperparameters.features).into_gaussian(hyperparameters.gamma);
        let extract_boundary = |svm: &BinarySvm| DecisionBoundary {
            species: svm.species,
            weights: svm.iter_support_vectors().collect(),
            bias: svm.get_bias(),
        };
        Self {
            scales: hyperparameters.features.iter().map(|&feature| scales[feature]).collect(),
            vectors: rows
                .iter()
                .map(|row| hyperparameters.features.iter().map(|&feature| row[feature]).collect())
                .collect(),
            boundaries: BinarySvm::train_all_pairs(&kernel, &samples.labels, hyperparameters.cost)
                .iter()
                .map(extract_boundary)
                .collect(),
            hyperparameters,
        }
    }

    /// Returns the species index for the feature vector `values`, and its minimum decision value against another
    /// species: 1 on the margin, 0 on the decision boundary.
    pub(crate) fn classify_features(&self, values: &[f64]) -> (usize, f64) {
        let scaled = self.hyperparameters.features.iter().zip(&self.scales);
        let standardised: Vec<_> = scaled.map(|(&feature, [mean, sd])| (values[feature] - mean) / sd).collect();
        let compute_squared_distance =
            |vector: &Vec<f64>| vector.iter().zip(&standardised).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
        let kernel_values: Vec<_> = self
            .vectors
            .iter()
            .map(|vector| (-self.hyperparameters.gamma * compute_squared_distance(vector)).exp())
            .collect();
        let compute_decision = |DecisionBoundary { species, weights, bias }: &DecisionBoundary| {
            (*species, weights.iter().map(|&(vector, weight)| weight * kernel_values[vector]).sum::<f64>() + bias)
        };
        let decisions: Vec<_> = self.boundaries.iter().map(compute_decision).collect();
        let predicted_species = select_by_majority(decisions.iter().copied());
        let relevant_decisions = decisions.iter().filter(|(species, _)| species.contains(&predicted_species));
        (
            predicted_species,
            relevant_decisions
                .map(|&([first, _], decision)| if first == predicted_species { decision } else { -decision })
                .fold(f64::MAX, f64::min),
        )
    }

    /// Whether the dimensions and indices are consistent with `species_count`. A deserialised file may violate this.
    pub(crate) fn is_valid(&self, species_count: usize) -> bool {
        let Hyperparameters { features, gamma, .. } = &self.hyperparameters;
        let is_valid_boundary = |boundary: &DecisionBoundary| {
            boundary.species.iter().all(|&class| class < species_count)
                && boundary.weights.iter().all(|&(vector, _)| vector < self.vectors.len())
        };
        (2..=LabelledSamples::MAX_SPECIES).contains(&species_count)
            && *gamma > 0.0
            && features.iter().all(|&feature| feature < FEATURE_COUNT)
            && self.scales.len() == features.len()
            && self.scales.iter().all(|scale| scale[1] > 0.0)
            && self.vectors.iter().all(|vector| vector.len() == features.len())
            && self.boundaries.len() == species_count * (species_count - 1) / 2
            && self.boundaries.iter().all(is_valid_boundary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn incremental_leave_one_out_matches_retraining() {
        let (mut mismatch_count, mut total_count) = (0, 0);
        for seed in 0..20 {
            let (samples, cost) =
                (LabelledSamples::generate_synthetic_samples(seed, 30, 1.0), [0.3, 1.0, 30.0][seed as usize % 3]);
            let build_kernel = |samples: &LabelledSamples| {
                KernelMatrix::from_squared_distances(&samples.rows, &[0, 1, 2]).into_gaussian(0.3)
            };
            for (held_out, incremental) in
                build_kernel(&samples).classify_leave_one_out(&samples.labels, cost).into_iter().enumerate()
            {
                let reordered = samples.select_rows((0..30).filter(|&row| row != held_out).chain([held_out]));
                mismatch_count += usize::from(
                    build_kernel(&reordered).classify_unlabelled_rows(&reordered.labels[..29], cost) != [incremental],
                );
                total_count += 1;
            }
        }
        // Two solutions within the solver tolerance may disagree on a sample at the decision boundary.
        assert!(mismatch_count <= 2, "{mismatch_count} of {total_count}");
    }
}
