//! The dual problem of a two-class support vector machine, by LIBSVM's sequential minimal optimisation.
//!
//! Weights are signed, so each lies in [0, C] or [−C, 0] and they sum to zero.

use super::KernelMatrix;

/// LIBSVM's default.
const TOLERANCE: f64 = 1e-3;
const MAX_ITERATIONS: usize = 1_000_000;

/// A binary SVM for two species. A positive decision value predicts `species[0]`.
pub(crate) struct BinarySvm {
    pub species: [usize; 2],
    /// The kernel row indices of the two species' samples.
    pub sample_indices: Vec<usize>,
    kernel: Vec<f32>,
    solution: DualSolution,
}

#[derive(Clone)]
struct DualSolution {
    weights: Vec<f64>,
    bounds: Vec<[f64; 2]>,
    /// Each sample's label (±1) minus its decision value without the bias.
    residuals: Vec<f64>,
    bias: f64,
}

impl BinarySvm {
    /// Trains one SVM per pair of species. `labels` applies to the first rows of `kernel`.
    pub(crate) fn train_all_pairs(kernel: &KernelMatrix, labels: &[usize], cost: f64) -> Vec<Self> {
        let species_count = labels.iter().max().map_or(0, |max_label| max_label + 1);
        let pairs = (0..species_count).flat_map(|first| (first + 1..species_count).map(move |second| [first, second]));
        pairs.map(|species| Self::train_pair(kernel, labels, species, cost)).collect()
    }

    fn train_pair(kernel: &KernelMatrix, labels: &[usize], species: [usize; 2], cost: f64) -> Self {
        let sample_indices: Vec<_> = (0..labels.len()).filter(|&row| species.contains(&labels[row])).collect();
        let residuals: Vec<_> =
            sample_indices.iter().map(|&row| if labels[row] == species[0] { 1.0 } else { -1.0 }).collect();
        let bounds = residuals.iter().map(|&sign| if sign > 0.0 { [0.0, cost] } else { [-cost, 0.0] }).collect();
        let mut submatrix = Vec::with_capacity(sample_indices.len().pow(2));
        sample_indices
            .iter()
            .for_each(|&row| submatrix.extend(sample_indices.iter().map(|&column| kernel.get_row(row)[column])));
        let mut solution = DualSolution { weights: vec![0.0; sample_indices.len()], bounds, residuals, bias: 0.0 };
        solution.run_smo(&submatrix);
        Self { species, sample_indices, kernel: submatrix, solution }
    }

    /// `(row index, weight)` for each non-zero weight.
    pub(crate) fn iter_support_vectors(&self) -> impl Iterator<Item = (usize, f64)> {
        self.sample_indices
            .iter()
            .copied()
            .zip(self.solution.weights.iter().copied())
            .filter(|(_, weight)| *weight != 0.0)
    }

    pub(crate) fn get_bias(&self) -> f64 {
        self.solution.bias
    }

    /// The decision value for a `row` of the kernel matrix.
    pub(crate) fn compute_decision(&self, row: &[f32]) -> f64 {
        self.iter_support_vectors().map(|(sample, weight)| weight * f64::from(row[sample])).sum::<f64>()
            + self.get_bias()
    }

    /// The decision value for `sample` after retraining without it. A warm start from the full solution needs few
    /// iterations.
    pub(crate) fn compute_leave_one_out_decision(&self, sample: usize) -> f64 {
        let mut solution = self.solution.clone();
        let sign = if solution.bounds[sample][1] > 0.0 { 1.0 } else { -1.0 };
        solution.bounds[sample] = [0.0; 2];
        // The weights must still sum to zero, so transfer this sample's weight to other samples.
        while solution.weights[sample] != 0.0 {
            let get_slack =
                |other: usize| sign * (solution.bounds[other][usize::from(sign > 0.0)] - solution.weights[other]);
            let candidates = (0..self.sample_indices.len()).filter(|&other| get_slack(other) > 0.0);
            let get_signed_residual = |other: usize| sign * solution.residuals[other];
            let Some(recipient) = candidates.max_by(|&a, &b| get_signed_residual(a).total_cmp(&get_signed_residual(b)))
            else {
                break;
            };
            let [to, from] = if sign > 0.0 { [recipient, sample] } else { [sample, recipient] };
            solution.transfer_weight(&self.kernel, to, from, f64::INFINITY);
        }
        solution.run_smo(&self.kernel);
        sign - solution.residuals[sample] + solution.bias
    }
}

impl DualSolution {
    fn run_smo(&mut self, kernel: &[f32]) {
        let (sample_count, mut residual_extremes) = (self.weights.len(), [0.0; 2]);
        for _ in 0..MAX_ITERATIONS {
            let (mut to, mut max_residual) = (0, f64::NEG_INFINITY);
            for (sample, ((weight, bounds), &residual)) in
                self.weights.iter().zip(&self.bounds).zip(&self.residuals).enumerate()
            {
                let residual = if *weight < bounds[1] { residual } else { f64::NEG_INFINITY };
                if residual > max_residual {
                    (to, max_residual) = (sample, residual);
                }
            }
            // Among the weights that can decrease, select the one with the largest objective gain. The kernel's
            // diagonal is 1.
            let (mut from, mut gain, mut step, mut min_residual) = (0, 0.0, 0.0, f64::INFINITY);
            let samples = self.weights.iter().zip(&self.bounds).zip(&self.residuals).zip(&kernel[to * sample_count..]);
            for (sample, (((weight, bounds), &residual), &kernel_value)) in samples.enumerate() {
                let residual = if *weight > bounds[0] { residual } else { f64::INFINITY };
                min_residual = if residual < min_residual { residual } else { min_residual };
                let (gap, curvature) = (max_residual - residual, 2.0 - 2.0 * f64::from(kernel_value) + 1e-12);
                if gap * gap.abs() > gain * curvature {
                    (from, gain, step) = (sample, gap * gap / curvature, gap / curvature);
                }
            }
            residual_extremes = [max_residual, min_residual];
            if max_residual - min_residual < TOLERANCE {
                break;
            }
            self.transfer_weight(kernel, to, from, step);
        }
        let is_free = |&sample: &usize| {
            self.bounds[sample][0] < self.weights[sample] && self.weights[sample] < self.bounds[sample][1]
        };
        let on_margin = crate::common::statistics::compute_mean(
            (0..sample_count).filter(is_free).map(|sample| self.residuals[sample]),
        );
        self.bias = on_margin
            .or(crate::common::statistics::compute_mean(
                residual_extremes.into_iter().filter(|residual| residual.is_finite()),
            ))
            .unwrap_or(0.0);
    }

    /// Transfers up to `amount` of weight from sample `from` to sample `to`, snapping to any bound within 1e-12.
    fn transfer_weight(&mut self, kernel: &[f32], to: usize, from: usize, amount: f64) {
        let (sample_count, [upper_bound, lower_bound]) =
            (self.weights.len(), [self.bounds[to][1], self.bounds[from][0]]);
        let (upper_slack, lower_slack) = (upper_bound - self.weights[to], self.weights[from] - lower_bound);
        let amount = amount.min(upper_slack).min(lower_slack);
        self.weights[to] = if upper_slack - amount < 1e-12 { upper_bound } else { self.weights[to] + amount };
        self.weights[from] = if lower_slack - amount < 1e-12 { lower_bound } else { self.weights[from] - amount };
        for ((residual, &to_kernel), &from_kernel) in
            self.residuals.iter_mut().zip(&kernel[to * sample_count..]).zip(&kernel[from * sample_count..])
        {
            *residual -= amount * (f64::from(to_kernel) - f64::from(from_kernel));
        }
    }
}
