//! The networks' backward pass.

use ndarray::Array2;

use super::super::profile::LAYER_COUNT;
use super::layer::{ConvLayer, as_flat_slice, slice_layers_mut};
use super::network::{DIRECT_COLUMN, SCORE_COLUMN, VALUE_COLUMN};
use super::{LagProtocol, Network, ProfileDataset, lstm};

impl Network {
    /// Gradient of the weighted sum of squared errors with respect to each weight. The lag is treated as a constant.
    pub(super) fn compute_gradient(&self, mut dataset: ProfileDataset, protocol: LagProtocol) -> Vec<f32> {
        let mut activations = self.run_forward_pass(&mut dataset.matrix, protocol, protocol.iter_passes());
        let (weights, units, profile_count, all_layers) =
            (&self.weights, self.shape.units, dataset.matrix.count_profiles(), &(0..LAYER_COUNT));
        let [first, second, shortcut, input, recurrence, head] = self.shape.build_layers(protocol);
        let mut gradient = vec![0.0; weights.len()];
        let create_zeros_like = |values: &Array2<f32>| Array2::<f32>::zeros(values.dim());

        let mut head_gradients = create_zeros_like(&activations.heads);
        for (row, output) in activations.outputs.iter().enumerate() {
            let derivative = 2.0 * dataset.weights[row] * (output - dataset.targets[row]);
            head_gradients[[row, DIRECT_COLUMN]] = derivative;
            for (layer, (other, attention_weight)) in
                self.compute_attention_weights(&activations.heads, row, protocol).enumerate()
            {
                let score_gradient = derivative
                    * attention_weight
                    * (activations.heads[[other, VALUE_COLUMN]] - (output - activations.heads[[row, DIRECT_COLUMN]]));
                head_gradients[[other, VALUE_COLUMN]] += derivative * attention_weight;
                head_gradients[[other, SCORE_COLUMN]] += score_gradient;
                gradient[row / profile_count * LAYER_COUNT + layer] += score_gradient;
            }
        }
        let (mut state_gradients, mut cell_gradients) =
            (create_zeros_like(&activations.hidden_states), vec![0.0; profile_count * units]);
        head.accumulate_weight_gradient(&activations.hidden_states, &head_gradients, &mut gradient);
        head.accumulate_input_gradient(weights, &head_gradients, &mut state_gradients, all_layers);
        for layer in all_layers.clone().rev().map(|layer| layer..layer + 1) {
            let [previous_cells, cells] =
                [layer.start, layer.end].map(|layer| &activations.cells[layer * profile_count * units..]);
            let backward_inputs = [previous_cells, cells, slice_layers_mut(&mut state_gradients, &layer)];
            lstm::run_backward_pass(
                units,
                slice_layers_mut(&mut activations.gates, &layer),
                backward_inputs,
                &mut cell_gradients,
            );
            recurrence.accumulate_input_gradient(weights, &activations.gates, &mut state_gradients, &layer);
        }
        let (gate_gradients, features) = (&activations.gates, &dataset.matrix.0);
        recurrence.accumulate_weight_gradient(&activations.hidden_states, gate_gradients, &mut gradient);
        input.accumulate_weight_gradient(
            if self.shape.filters > 0 { &activations.residual_block } else { features },
            gate_gradients,
            &mut gradient,
        );
        if self.shape.filters > 0 {
            let backpropagate_relu = |layer: &ConvLayer, output_gradient: &Array2<f32>, relu_output: &Array2<f32>| {
                let mut input_gradient = create_zeros_like(relu_output);
                layer.accumulate_input_gradient(weights, output_gradient, &mut input_gradient, all_layers);
                let derivatives =
                    slice_layers_mut(&mut input_gradient, all_layers).iter_mut().zip(as_flat_slice(relu_output));
                derivatives.for_each(|(derivative, &value)| *derivative = if value > 0.0 { *derivative } else { 0.0 });
                input_gradient
            };
            let block_gradients = backpropagate_relu(&input, gate_gradients, &activations.residual_block);
            second.accumulate_weight_gradient(&activations.first_convolution, &block_gradients, &mut gradient);
            shortcut.accumulate_weight_gradient(features, &block_gradients, &mut gradient);
            first.accumulate_weight_gradient(
                features,
                &backpropagate_relu(&second, &block_gradients, &activations.first_convolution),
                &mut gradient,
            );
        }
        gradient
    }
}

#[cfg(test)]
mod tests {
    use super::super::FeatureMatrix;
    use super::super::network::NetworkShape;
    use super::*;
    use crate::common::random::SeededRng;

    #[test]
    fn gradients_match_finite_differences() {
        for (protocol, (filters, has_attention)) in [LagProtocol::Autoregressive, LagProtocol::TeacherForcing]
            .into_iter()
            .flat_map(|protocol| [(0, false), (2, false), (2, true)].map(|kind| (protocol, kind)))
        {
            let mut rng = SeededRng::new(3, filters as u64);
            let mut network = Network::new(NetworkShape { columns: 4, filters, units: 3, has_attention }, &mut rng);
            network.weights.fill_with(|| rng.sample_symmetric(0.7));
            let mut matrix =
                FeatureMatrix(Array2::from_shape_simple_fn((2 * LAYER_COUNT, 4), || rng.sample_symmetric(1.0)));
            network.predict_rows(&mut matrix, protocol);
            let [targets, weights] = [(); 2].map(|()| (0..2 * LAYER_COUNT).map(|_| rng.sample_unit()).collect());
            let dataset = ProfileDataset { matrix, targets, weights };
            for (weight, &derivative) in network.compute_gradient(dataset.clone(), protocol).iter().enumerate() {
                let compute_loss = |step: f32| {
                    let mut perturbed = network.clone();
                    perturbed.weights[weight] += step;
                    let activations = perturbed.run_forward_pass(
                        &mut dataset.matrix.clone(),
                        protocol,
                        std::iter::once(0..LAYER_COUNT),
                    );
                    (2 * LAYER_COUNT) as f64 * dataset.compute_loss(&activations.outputs)
                };
                // Try several steps: a large one may cross a ReLU kink, and a small one has large rounding error.
                let compute_error =
                    |step: f32| ((compute_loss(step) - compute_loss(-step)) as f32 / (2.0 * step) - derivative).abs();
                let error = [1e-2, 2e-3, 3e-4].map(compute_error).into_iter().fold(f32::MAX, f32::min);
                assert!(
                    error < 1e-3 + 2e-3 * derivative.abs(),
                    "{:?} {protocol:?}: {weight} {derivative} {error}",
                    network.shape
                );
            }
        }
    }
}
