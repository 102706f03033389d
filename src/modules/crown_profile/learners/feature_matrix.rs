//! Feature matrices and datasets for the learners.

use std::ops::Range;

use ndarray::{Array2, Axis, s};

use super::super::profile::LAYER_COUNT;

/// Features, one row per layer of each profile, in layer-major order from the top down.
///
/// Column 0 is the lag: the target value of the layer above.
#[derive(Clone, Debug)]
pub(crate) struct FeatureMatrix(pub Array2<f32>);

/// The source of the lag column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LagProtocol {
    /// Autoregressive: the model's own output, from the top down. No layer reads the layers below it.
    Autoregressive,
    /// The measured radius, already in the matrix. Convolutions and attention read the whole crown.
    TeacherForcing,
}

impl LagProtocol {
    /// The ranges of layers that can be computed in one pass.
    pub(super) fn iter_passes(self) -> impl Iterator<Item = Range<usize>> {
        let step = if self == Self::Autoregressive { 1 } else { LAYER_COUNT };
        (0..LAYER_COUNT).step_by(step).map(move |layer| layer..layer + step)
    }
}

impl FeatureMatrix {
    /// The number of profiles.
    pub(crate) fn count_profiles(&self) -> usize {
        self.0.nrows() / LAYER_COUNT
    }

    /// The row range of `layers`.
    pub(crate) fn get_row_range(&self, layers: &Range<usize>) -> Range<usize> {
        layers.start * self.count_profiles()..layers.end * self.count_profiles()
    }

    /// Copies the `targets` of `layers` into the lag column of the layers below them.
    pub(crate) fn propagate_lags(&mut self, targets: &[f32], layers: &Range<usize>) {
        let (rows, profile_count) =
            (self.get_row_range(&(layers.start..layers.end.min(LAYER_COUNT - 1))), self.count_profiles());
        self.0
            .slice_mut(s![rows.start + profile_count..rows.end + profile_count, 0])
            .assign(&ndarray::aview1(&targets[rows]));
    }

    /// Builds a matrix with one column per learner in `outputs`.
    pub(super) fn from_outputs(outputs: &[Vec<f32>]) -> Self {
        Self(Array2::from_shape_fn((outputs[0].len(), outputs.len()), |(row, column)| outputs[column][row]))
    }
}

/// A feature matrix with targets and sample weights.
#[derive(Clone, Debug)]
pub(crate) struct ProfileDataset {
    /// The features.
    pub matrix: FeatureMatrix,
    /// Each row's radius divided by half the crown width, minus the layer's mean of that ratio.
    pub targets: Vec<f32>,
    /// Each row's squared crown width divided by its mean, so that the loss is proportional to the error in m².
    pub weights: Vec<f32>,
}

impl ProfileDataset {
    /// Returns the subset with the profile indices in `profiles`.
    pub(super) fn select_profiles(&self, profiles: &[usize]) -> Self {
        let profile_count = self.matrix.count_profiles();
        let rows: Vec<_> = (0..LAYER_COUNT)
            .flat_map(|layer| profiles.iter().map(move |profile| layer * profile_count + profile))
            .collect();
        let select_rows = |values: &[f32]| rows.iter().map(|&row| values[row]).collect();
        let mut values = Vec::with_capacity(rows.len() * self.matrix.0.ncols());
        for &row in &rows {
            values.extend_from_slice(
                self.matrix.0.index_axis(Axis(0), row).to_slice().expect("the array is contiguous and row-major"),
            );
        }
        let matrix = Array2::from_shape_vec((rows.len(), self.matrix.0.ncols()), values)
            .expect("value count equals rows × columns");
        Self { matrix: FeatureMatrix(matrix), targets: select_rows(&self.targets), weights: select_rows(&self.weights) }
    }

    /// The weighted mean squared error of `outputs`.
    pub(crate) fn compute_loss(&self, outputs: &[f32]) -> f64 {
        let errors = outputs.iter().zip(&self.targets).zip(&self.weights);
        errors.map(|((output, target), weight)| f64::from(weight * (output - target).powi(2))).sum::<f64>()
            / outputs.len() as f64
    }
}
