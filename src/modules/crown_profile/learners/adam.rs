//! Trains a network with Adam, and keeps the weights with the lowest validation loss.

use rayon::prelude::*;

use super::network::{Network, NetworkShape};
use super::{Hyperparameters, TrainingData};
use crate::common::random::SeededRng;

/// Profiles per parallel chunk of a batch. A fixed size makes the summation order deterministic.
const PROFILES_PER_CHUNK: usize = 32;
const ADAM_BETAS: [f32; 2] = [0.9, 0.999];
const WEIGHT_DECAY: f32 = 0.05;
/// Validation and the result use a moving average of the weights over about this many steps.
const AVERAGED_STEPS: f32 = 30.0;

pub(super) fn train_network(
    shape: NetworkShape,
    data: &TrainingData,
    hyperparameters: &Hyperparameters,
    seed: u64,
) -> Network {
    let (TrainingData { training, validation, protocol, .. }, mut rng) = (data, SeededRng::new(seed, 0));
    let mut network = Network::new(shape, &mut rng);
    let (mut averaged, mut best) = (network.clone(), (f64::MAX, 0, network.clone()));
    let (mut first_moments, mut second_moments) =
        (vec![0f32; network.weights.len()], vec![0f32; network.weights.len()]);
    let (mut order, mut step): (Vec<_>, _) = ((0..training.matrix.count_profiles()).collect(), 0);
    for epoch in 0..hyperparameters.epochs {
        order.sort_by_cached_key(|_| rng.next_seed());
        for batch in order.chunks(hyperparameters.batch) {
            let chunk_gradients: Vec<_> = batch
                .par_chunks(PROFILES_PER_CHUNK)
                .map(|chunk| network.compute_gradient(training.select_profiles(chunk), *protocol))
                .collect();
            let add_gradients = |mut sum: Vec<f32>, chunk: Vec<f32>| {
                sum.iter_mut().zip(chunk).for_each(|(sum, derivative)| *sum += derivative);
                sum
            };
            let gradient = chunk_gradients.into_iter().reduce(add_gradients).unwrap_or_default();
            step += 1;
            let [first_bias_correction, second_bias_correction] = ADAM_BETAS.map(|beta| 1.0 - beta.powi(step));
            let (learning_rate, averaging_rate) =
                (hyperparameters.learning_rate, 1.0 / AVERAGED_STEPS.min(step as f32));
            let moments = first_moments.iter_mut().zip(&mut second_moments).zip(gradient);
            for (((first_moment, second_moment), derivative), (weight, average)) in
                moments.zip(network.weights.iter_mut().zip(&mut averaged.weights))
            {
                // Adding 1e-15 keeps the moments of a weight with zero gradient from becoming subnormal, which is slow.
                *first_moment += (1.0 - ADAM_BETAS[0]) * (derivative + 1e-15 - *first_moment);
                *second_moment += (1.0 - ADAM_BETAS[1]) * (derivative * derivative + 1e-15 - *second_moment);
                *weight -= learning_rate
                    * (*first_moment / first_bias_correction / (*second_moment / second_bias_correction).sqrt()
                        + WEIGHT_DECAY * *weight);
                *average += averaging_rate * (*weight - *average);
            }
        }
        let loss = validation.compute_loss(&averaged.predict_rows(&mut validation.matrix.clone(), *protocol));
        if loss < best.0 {
            best = (loss, epoch, averaged.clone());
        }
        if epoch >= best.1 + hyperparameters.patience || data.is_past_deadline() {
            break;
        }
    }
    best.2
}
