//! The LSTM cell, for one crown layer of many profiles.
//!
//! A row of gates holds the input, forget and output gates, and then the candidate state.

/// A Padé approximant, within 1e-4. Unlike the standard library's, a loop over it is vectorised.
#[inline]
fn approximate_tanh(x: f32) -> f32 {
    let x = x.clamp(-4.97, 4.97);
    let square = x * x;
    x * (135_135.0 + square * (17_325.0 + square * (378.0 + square)))
        / (135_135.0 + square * (62_370.0 + square * (3_150.0 + square * 28.0)))
}

fn split_gates(gates: &[f32]) -> [&[f32]; 4] {
    let unit_count = gates.len() / 4;
    std::array::from_fn(|gate| &gates[gate * unit_count..][..unit_count])
}

/// Applies the gate activations, and computes this layer's `cells` and `outputs` from `previous_cells`.
pub(super) fn run_forward_pass(
    unit_count: usize,
    gates: &mut [f32],
    previous_cells: &[f32],
    cells: &mut [f32],
    outputs: &mut [f32],
) {
    let states = previous_cells
        .chunks_exact(unit_count)
        .zip(cells.chunks_exact_mut(unit_count))
        .zip(outputs.chunks_exact_mut(unit_count));
    for (gates, ((previous_cells, cells), outputs)) in gates.chunks_exact_mut(4 * unit_count).zip(states) {
        gates[..3 * unit_count].iter_mut().for_each(|gate| *gate = 0.5 + 0.5 * approximate_tanh(0.5 * *gate));
        gates[3 * unit_count..].iter_mut().for_each(|gate| *gate = approximate_tanh(*gate));
        let [input, forget, output, candidate] = split_gates(gates).map(|gate| &gate[..unit_count]);
        for unit in 0..unit_count {
            cells[unit] = forget[unit] * previous_cells[unit] + input[unit] * candidate[unit];
            outputs[unit] = output[unit] * approximate_tanh(cells[unit]);
        }
    }
}

/// Overwrites `gates` with the pre-activation gradients, and propagates `cell_gradients` back one layer.
pub(super) fn run_backward_pass(
    unit_count: usize,
    gates: &mut [f32],
    [previous_cells, cells, output_gradients]: [&[f32]; 3],
    cell_gradients: &mut [f32],
) {
    for (row, (gates, cell_gradients)) in
        gates.chunks_exact_mut(4 * unit_count).zip(cell_gradients.chunks_exact_mut(unit_count)).enumerate()
    {
        let [previous_cells, cells, output_gradients] =
            [previous_cells, cells, output_gradients].map(|values| &values[row * unit_count..][..unit_count]);
        let (inputs, rest) = gates.split_at_mut(unit_count);
        let (forgets, rest) = rest.split_at_mut(unit_count);
        let (outputs, candidates) = rest.split_at_mut(unit_count);
        for unit in 0..unit_count {
            let [input, forget, output, candidate] = [inputs[unit], forgets[unit], outputs[unit], candidates[unit]];
            let cell_tanh = approximate_tanh(cells[unit]);
            let cell_gradient = cell_gradients[unit] + output_gradients[unit] * output * (1.0 - cell_tanh * cell_tanh);
            inputs[unit] = cell_gradient * candidate * input * (1.0 - input);
            forgets[unit] = cell_gradient * previous_cells[unit] * forget * (1.0 - forget);
            outputs[unit] = output_gradients[unit] * cell_tanh * output * (1.0 - output);
            candidates[unit] = cell_gradient * input * (1.0 - candidate * candidate);
            cell_gradients[unit] = cell_gradient * forget;
        }
    }
}
