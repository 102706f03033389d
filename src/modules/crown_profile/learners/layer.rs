//! The networks' only linear layer type: a 1D convolution along the crown.
//!
//! With the single tap 0 it is a dense layer, and with the single tap -1 an LSTM's recurrence.

use std::ops::Range;

use ndarray::linalg::general_mat_mul;
use ndarray::{Array2, ArrayView2, ArrayViewMut2, s};

use super::super::profile::LAYER_COUNT;

/// A layer's location in the network's weight vector: a matrix for each tap, then a bias.
#[derive(Clone, Debug, Default)]
pub(super) struct ConvLayer {
    pub weight_offset: usize,
    pub input_size: usize,
    pub output_size: usize,
    /// The offsets of the crown layers that it reads.
    pub taps: Range<isize>,
}

impl ConvLayer {
    pub(crate) fn get_bias_range(&self) -> Range<usize> {
        let start = self.weight_offset + self.taps.len() * self.input_size * self.output_size;
        start..start + self.output_size
    }

    /// For each tap: its weight range, its input rows, and its output rows within `layers`.
    fn iter_tap_ranges(&self, layers: &Range<usize>, row_count: usize) -> impl Iterator<Item = [Range<usize>; 3]> {
        let (tap_size, profile_count) = (self.input_size * self.output_size, (row_count / LAYER_COUNT) as isize);
        self.taps.clone().enumerate().filter_map(move |(index, tap)| {
            let (first, end) =
                ((layers.start as isize).max(-tap), (layers.end as isize).min(LAYER_COUNT as isize - tap));
            let shift_rows =
                |offset: isize| ((first + offset) * profile_count) as usize..((end + offset) * profile_count) as usize;
            (first < end).then(|| {
                [
                    self.weight_offset + index * tap_size..self.weight_offset + (index + 1) * tap_size,
                    shift_rows(tap),
                    shift_rows(0),
                ]
            })
        })
    }

    fn view_weight_matrix<'a>(&self, weights: &'a [f32]) -> ArrayView2<'a, f32> {
        ArrayView2::from_shape((self.input_size, self.output_size), weights)
            .expect("a tap has inputs × outputs weights")
    }

    /// Adds the layer's output to `output` for the crown layers in `layers`.
    pub(crate) fn accumulate_output(
        &self,
        weights: &[f32],
        input: &Array2<f32>,
        output: &mut Array2<f32>,
        layers: &Range<usize>,
    ) {
        for [tap, input_rows, output_rows] in self.iter_tap_ranges(layers, input.nrows()) {
            let matrix = self.view_weight_matrix(&weights[tap]);
            general_mat_mul(
                1.0,
                &input.slice(s![input_rows, ..]),
                &matrix,
                1.0,
                &mut output.slice_mut(s![output_rows, ..]),
            );
        }
        for row in slice_layers_mut(output, layers).chunks_exact_mut(self.output_size) {
            row.iter_mut().zip(&weights[self.get_bias_range()]).for_each(|(value, bias)| *value += bias);
        }
    }

    /// Backpropagates `output_gradient` for the crown layers in `layers`, adding to `input_gradient`.
    pub(crate) fn accumulate_input_gradient(
        &self,
        weights: &[f32],
        output_gradient: &Array2<f32>,
        input_gradient: &mut Array2<f32>,
        layers: &Range<usize>,
    ) {
        for [tap, input_rows, output_rows] in self.iter_tap_ranges(layers, output_gradient.nrows()) {
            let matrix = self.view_weight_matrix(&weights[tap]).reversed_axes();
            general_mat_mul(
                1.0,
                &output_gradient.slice(s![output_rows, ..]),
                &matrix,
                1.0,
                &mut input_gradient.slice_mut(s![input_rows, ..]),
            );
        }
    }

    /// Adds the gradient of the loss with respect to the layer's weights to `gradient`.
    pub(crate) fn accumulate_weight_gradient(
        &self,
        input: &Array2<f32>,
        output_gradient: &Array2<f32>,
        gradient: &mut [f32],
    ) {
        for [tap, input_rows, output_rows] in self.iter_tap_ranges(&(0..LAYER_COUNT), input.nrows()) {
            let shape = (self.input_size, self.output_size);
            let mut matrix =
                ArrayViewMut2::from_shape(shape, &mut gradient[tap]).expect("a tap has inputs × outputs weights");
            general_mat_mul(
                1.0,
                &input.slice(s![input_rows, ..]).t(),
                &output_gradient.slice(s![output_rows, ..]),
                1.0,
                &mut matrix,
            );
        }
        for row in as_flat_slice(output_gradient).chunks_exact(self.output_size) {
            gradient[self.get_bias_range()].iter_mut().zip(row).for_each(|(bias, derivative)| *bias += derivative);
        }
    }
}

pub(super) fn as_flat_slice(values: &Array2<f32>) -> &[f32] {
    values.as_slice().expect("the array is contiguous and row-major")
}

/// The rows of `values` for the crown layers in `layers`, as a mutable slice.
pub(super) fn slice_layers_mut<'a>(values: &'a mut Array2<f32>, layers: &Range<usize>) -> &'a mut [f32] {
    let layer_size = values.len() / LAYER_COUNT;
    &mut values.as_slice_mut().expect("the array is contiguous and row-major")
        [layers.start * layer_size..layers.end * layer_size]
}
