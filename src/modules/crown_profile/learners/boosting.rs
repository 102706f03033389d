//! Gradient boosting of regression trees on binned features.

use serde::{Deserialize, Serialize};

use super::layer::as_flat_slice;
use super::{FeatureMatrix, Hyperparameters, ProfileDataset};
use crate::common::random::SeededRng;

/// Maximum tree depth.
pub(crate) const MAX_TREE_DEPTH: usize = 8;
const BIN_COUNT: usize = 32;
const MAX_TREE_COUNT: usize = 300;
/// Boosting stops after this many trees with no improvement in validation loss.
const EARLY_STOPPING_ROUNDS: usize = 25;
/// Fraction of the features sampled for each tree.
const FEATURE_FRACTION: f32 = 0.7;
/// L2 regularization of leaf values, as a count of extra rows with zero residual: about one crown's rows.
const L2_REGULARIZATION: f32 = 40.0;
/// Minimum leaf weight as a fraction of the rows, clamped to 1 to 20 crowns, so that a leaf cannot isolate a crown.
const MIN_LEAF_FRACTION: f32 = 0.02;

/// An additive ensemble of regression trees.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct BoostedTrees(Vec<RegressionTree>);

/// A perfect binary tree, so that traversal is branchless. Node n's children are 2n + 1 and 2n + 2.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct RegressionTree {
    /// Each split's column and threshold. Rows above the threshold go to the right child.
    splits: Vec<(u8, f32)>,
    leaves: Vec<f32>,
}

/// The training rows, with each value replaced by the number of its column's thresholds that it exceeds.
struct BinnedMatrix {
    thresholds: Vec<Vec<f32>>,
    columns: Vec<Vec<u8>>,
}

impl RegressionTree {
    fn add_predictions(&self, matrix: &FeatureMatrix, outputs: &mut [f32]) {
        let (rows, column_count, depth) = (as_flat_slice(&matrix.0), matrix.0.ncols(), self.leaves.len().ilog2());
        // Traverse 16 rows at a time, so that their memory loads overlap.
        for (rows, outputs) in rows.chunks(16 * column_count).zip(outputs.chunks_mut(16)) {
            let mut nodes = [0; 16];
            for _ in 0..depth {
                for (index, node) in nodes[..outputs.len()].iter_mut().enumerate() {
                    let (column, threshold) = self.splits[*node];
                    *node = 2 * *node + 1 + usize::from(rows[index * column_count + usize::from(column)] > threshold);
                }
            }
            outputs.iter_mut().zip(nodes).for_each(|(output, node)| *output += self.leaves[node - self.splits.len()]);
        }
    }

    /// Fits a tree level by level. `residuals` holds each row's weighted residual and weight.
    fn fit_residuals(
        binned: &BinnedMatrix,
        residuals: &[[f32; 2]],
        hyperparameters: &Hyperparameters,
        rng: &mut SeededRng,
    ) -> Self {
        let sampled_columns: Vec<_> = (0..binned.columns.len()).filter(|_| rng.sample_bool(FEATURE_FRACTION)).collect();
        let (mut splits, mut nodes) = (Vec::new(), vec![0u8; residuals.len()]);
        let min_leaf_weight =
            (MIN_LEAF_FRACTION * residuals.len() as f32).clamp(L2_REGULARIZATION, 20.0 * L2_REGULARIZATION);
        let add_pairs = |[a, b]: [f32; 2], [c, d]: [f32; 2]| [a + c, b + d];
        let compute_score = |[residual, weight]: [f32; 2]| residual * residual / (weight + L2_REGULARIZATION);
        for level in 0..hyperparameters.depth {
            // Each node's gain, column and bin. With no gain, every row goes left.
            let mut best = vec![(0.0, 0, BIN_COUNT); 1 << level];
            for &column in &sampled_columns {
                let mut histograms = vec![[[0f32; 2]; BIN_COUNT]; 1 << level];
                for ((&node, &bin), &residual) in nodes.iter().zip(&binned.columns[column]).zip(residuals) {
                    let sum = &mut histograms[usize::from(node)][usize::from(bin) % BIN_COUNT];
                    *sum = add_pairs(*sum, residual);
                }
                for (histogram, best) in histograms.iter().zip(&mut best) {
                    let (total, mut left) = (histogram.iter().copied().fold([0.0; 2], add_pairs), [0.0; 2]);
                    for (bin, &sum) in histogram.iter().enumerate().take(binned.thresholds[column].len()) {
                        left = add_pairs(left, sum);
                        let right = [total[0] - left[0], total[1] - left[1]];
                        let gain = compute_score(left) + compute_score(right) - compute_score(total);
                        if gain > best.0 && left[1].min(right[1]) >= min_leaf_weight {
                            *best = (gain, column, bin);
                        }
                    }
                }
            }
            for (row, node) in nodes.iter_mut().enumerate() {
                let (_, column, bin) = best[usize::from(*node)];
                *node = 2 * *node + u8::from(usize::from(binned.columns[column][row]) > bin);
            }
            let get_threshold = |column: usize, bin: usize| binned.thresholds[column].get(bin).copied().unwrap_or(1e30);
            splits.extend(best.into_iter().map(|(_, column, bin)| (column as u8, get_threshold(column, bin))));
        }
        let mut sums = vec![[0.0; 2]; 1 << hyperparameters.depth];
        nodes
            .iter()
            .zip(residuals)
            .for_each(|(&node, &residual)| sums[usize::from(node)] = add_pairs(sums[usize::from(node)], residual));
        let compute_leaf_value =
            |[residual, weight]: [f32; 2]| hyperparameters.shrinkage * residual / (weight + L2_REGULARIZATION);
        Self { splits, leaves: sums.into_iter().map(compute_leaf_value).collect() }
    }
}

impl BinnedMatrix {
    fn new(matrix: &FeatureMatrix) -> Self {
        let (thresholds, columns) = (matrix.0.columns().into_iter())
            .map(|column| {
                let mut sorted = column.to_vec();
                sorted.sort_unstable_by(f32::total_cmp);
                let mut thresholds: Vec<_> = (1..BIN_COUNT).map(|bin| sorted[bin * sorted.len() / BIN_COUNT]).collect();
                thresholds.dedup();
                let bins = column.iter().map(|value| thresholds.partition_point(|edge| edge < value) as u8).collect();
                (thresholds, bins)
            })
            .unzip();
        Self { thresholds, columns }
    }
}

impl BoostedTrees {
    /// Fits on the matrices unmodified, and keeps the number of trees that minimizes the validation loss.
    pub(super) fn fit_trees(
        [training, validation]: [&ProfileDataset; 2],
        hyperparameters: &Hyperparameters,
        seed: u64,
    ) -> Self {
        let (binned, mut rng, mut trees) = (BinnedMatrix::new(&training.matrix), SeededRng::new(seed, 1), Vec::new());
        let [mut training_outputs, mut validation_outputs] =
            [training, validation].map(|dataset| vec![0.0; dataset.targets.len()]);
        let mut best = (validation.compute_loss(&validation_outputs), 0);
        while trees.len() < MAX_TREE_COUNT.min(best.1 + EARLY_STOPPING_ROUNDS) {
            let rows = training.targets.iter().zip(&training_outputs).zip(&training.weights);
            let residuals: Vec<_> =
                rows.map(|((target, output), &weight)| [weight * (target - output), weight]).collect();
            let tree = RegressionTree::fit_residuals(&binned, &residuals, hyperparameters, &mut rng);
            for (dataset, outputs) in [(training, &mut training_outputs), (validation, &mut validation_outputs)] {
                tree.add_predictions(&dataset.matrix, outputs);
            }
            trees.push(tree);
            let loss = validation.compute_loss(&validation_outputs);
            best = if loss < best.0 { (loss, trees.len()) } else { best };
        }
        trees.truncate(best.1);
        Self(trees)
    }

    /// Predicts each row of `matrix`. Reads the lag column but does not update it.
    pub(crate) fn predict_rows(&self, matrix: &FeatureMatrix) -> Vec<f32> {
        let mut outputs = vec![0.0; matrix.0.nrows()];
        self.0.iter().for_each(|tree| tree.add_predictions(matrix, &mut outputs));
        outputs
    }

    /// Whether every tree is well-formed and splits only on columns below `column_count`.
    pub(crate) fn is_valid(&self, column_count: usize) -> bool {
        self.0.iter().all(|RegressionTree { splits, leaves }| {
            (leaves.len().is_power_of_two() && leaves.len() == splits.len() + 1)
                && splits.iter().all(|&(column, _)| usize::from(column) < column_count)
        })
    }
}
