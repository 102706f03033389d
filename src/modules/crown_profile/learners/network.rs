//! The three networks: an LSTM, with or without a residual block of convolutions before it and attention after it.

use std::array::from_fn;
use std::ops::Range;

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::super::profile::LAYER_COUNT;
use super::layer::{ConvLayer, slice_layers_mut};
use super::{FeatureMatrix, LagProtocol, lstm};
use crate::common::random::SeededRng;

/// Maximum number of filters or units.
pub(crate) const MAX_LAYER_WIDTH: usize = 512;
/// Columns of the head's output per crown layer: the direct output term, and attention's value and score.
pub(super) const DIRECT_COLUMN: usize = 0;
pub(super) const VALUE_COLUMN: usize = 1;
pub(super) const SCORE_COLUMN: usize = 2;

/// A network's dimensions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct NetworkShape {
    /// Number of columns in the feature matrix.
    pub columns: usize,
    /// Filters of the first convolution; the second has twice as many. 0 disables the residual block.
    pub filters: usize,
    /// Hidden units of the LSTM.
    pub units: usize,
    /// Whether each crown layer attends to the others.
    #[serde(rename = "attends")]
    pub has_attention: bool,
}

/// A network and its weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(super) shape: NetworkShape,
    pub(super) weights: Vec<f32>,
}

/// Activations that the forward pass saves for the backward pass.
pub(super) struct Activations {
    pub first_convolution: Array2<f32>,
    pub residual_block: Array2<f32>,
    pub gates: Array2<f32>,
    /// LSTM cell states, preceded by one layer of zeros as the initial state.
    pub cells: Vec<f32>,
    pub hidden_states: Array2<f32>,
    pub heads: Array2<f32>,
    pub outputs: Vec<f32>,
}

impl NetworkShape {
    /// The two convolutions, the block's shortcut, the LSTM's input and recurrence, and the head.
    ///
    /// In the weight vector they follow the attention bias of each pair of crown layers.
    pub(super) fn build_layers(self, protocol: LagProtocol) -> [ConvLayer; 6] {
        let Self { columns, filters, units, has_attention } = self;
        let kernel = if protocol == LagProtocol::Autoregressive { -2..1 } else { -1..2 };
        let mut start = if has_attention { LAYER_COUNT * LAYER_COUNT } else { 0 };
        [
            (columns, filters, kernel.clone()),
            (filters, 2 * filters, kernel),
            (columns, 2 * filters, 0..1),
            (if filters > 0 { 2 * filters } else { columns }, 4 * units, 0..1),
            (units, 4 * units, -1..0),
            (units, if has_attention { 3 } else { 1 }, 0..1),
        ]
        .map(|(inputs, outputs, taps)| {
            let layer = ConvLayer { weight_offset: start, input_size: inputs, output_size: outputs, taps };
            start = layer.get_bias_range().end;
            layer
        })
    }
}

impl Network {
    /// Initializes random weights, scaled so that the output is near zero.
    pub(crate) fn new(shape: NetworkShape, rng: &mut SeededRng) -> Self {
        let layers = shape.build_layers(LagProtocol::Autoregressive);
        let mut weights = vec![0.0; layers[5].get_bias_range().end];
        for (layer, gain) in layers.iter().zip([1.0, 1.0, 1.0, 1.0, 1.0, 0.1]) {
            let bound = gain * (3.0 / (layer.input_size * layer.taps.len()) as f32).sqrt();
            weights[layer.weight_offset..layer.get_bias_range().start].fill_with(|| rng.sample_symmetric(bound));
        }
        Self { shape, weights }
    }

    /// Whether the shape is within limits and matches `column_count` and the number of weights.
    pub(crate) fn is_valid(&self, column_count: usize) -> bool {
        let NetworkShape { filters, units, .. } = self.shape;
        (self.shape.columns == column_count && filters <= MAX_LAYER_WIDTH && (1..=MAX_LAYER_WIDTH).contains(&units))
            && self.weights.len() == self.shape.build_layers(LagProtocol::Autoregressive)[5].get_bias_range().end
    }

    /// Predicts each row of `matrix`.
    pub(crate) fn predict_rows(&self, matrix: &mut FeatureMatrix, protocol: LagProtocol) -> Vec<f32> {
        self.run_forward_pass(matrix, protocol, protocol.iter_passes()).outputs
    }

    pub(super) fn run_forward_pass(
        &self,
        matrix: &mut FeatureMatrix,
        protocol: LagProtocol,
        passes: impl Iterator<Item = Range<usize>>,
    ) -> Activations {
        let (weights, units, profile_count) = (&self.weights, self.shape.units, matrix.count_profiles());
        let [first, second, shortcut, input, recurrence, head] = self.shape.build_layers(protocol);
        let create_zeros = |column_count: usize| Array2::zeros((LAYER_COUNT * profile_count, column_count));
        let mut activations = Activations {
            first_convolution: create_zeros(first.output_size),
            residual_block: create_zeros(second.output_size),
            gates: create_zeros(4 * units),
            cells: vec![0.0; (LAYER_COUNT + 1) * profile_count * units],
            hidden_states: create_zeros(units),
            heads: create_zeros(head.output_size),
            outputs: vec![0.0; LAYER_COUNT * profile_count],
        };
        let apply_relu = |values: &mut [f32]| values.iter_mut().for_each(|value| *value = value.max(0.0));
        for layers in passes {
            if self.shape.filters > 0 {
                first.accumulate_output(weights, &matrix.0, &mut activations.first_convolution, &layers);
                apply_relu(slice_layers_mut(&mut activations.first_convolution, &layers));
                second.accumulate_output(
                    weights,
                    &activations.first_convolution,
                    &mut activations.residual_block,
                    &layers,
                );
                shortcut.accumulate_output(weights, &matrix.0, &mut activations.residual_block, &layers);
                apply_relu(slice_layers_mut(&mut activations.residual_block, &layers));
            }
            input.accumulate_output(
                weights,
                if self.shape.filters > 0 { &activations.residual_block } else { &matrix.0 },
                &mut activations.gates,
                &layers,
            );
            for layer in layers.clone().map(|layer| layer..layer + 1) {
                recurrence.accumulate_output(weights, &activations.hidden_states, &mut activations.gates, &layer);
                let (previous_cells, cells) =
                    activations.cells[layer.start * profile_count * units..].split_at_mut(profile_count * units);
                lstm::run_forward_pass(
                    units,
                    slice_layers_mut(&mut activations.gates, &layer),
                    previous_cells,
                    cells,
                    slice_layers_mut(&mut activations.hidden_states, &layer),
                );
            }
            head.accumulate_output(weights, &activations.hidden_states, &mut activations.heads, &layers);
            for row in matrix.get_row_range(&layers) {
                let attended = self
                    .compute_attention_weights(&activations.heads, row, protocol)
                    .map(|(other, weight)| weight * activations.heads[[other, VALUE_COLUMN]]);
                activations.outputs[row] = activations.heads[[row, DIRECT_COLUMN]] + attended.sum::<f32>();
            }
            if layers.len() == 1 {
                matrix.propagate_lags(&activations.outputs, &layers);
            }
        }
        activations
    }

    /// The rows of the same profile that `row` attends to, from the top down, each with its attention weight.
    pub(super) fn compute_attention_weights(
        &self,
        heads: &Array2<f32>,
        row: usize,
        protocol: LagProtocol,
    ) -> impl Iterator<Item = (usize, f32)> + use<> {
        let (profile_count, mut attention_weights, mut visible_layer_count, mut profile) =
            (heads.nrows() / LAYER_COUNT, [0f32; LAYER_COUNT], 0, 0);
        if self.shape.has_attention {
            let layer = row / profile_count;
            (visible_layer_count, profile) =
                (if protocol == LagProtocol::Autoregressive { layer + 1 } else { LAYER_COUNT }, row % profile_count);
            let compute_score = |other: usize| {
                heads[[other * profile_count + profile, SCORE_COLUMN]] + self.weights[layer * LAYER_COUNT + other]
            };
            attention_weights =
                from_fn(
                    |other| {
                        if other < visible_layer_count { compute_score(other).clamp(-30.0, 30.0).exp() } else { 0.0 }
                    },
                );
            let sum: f32 = attention_weights.iter().sum();
            attention_weights = attention_weights.map(|weight| weight / sum);
        }
        (0..visible_layer_count).map(move |other| (other * profile_count + profile, attention_weights[other]))
    }
}
