//! Grid search and particle swarm optimisation, in the unit cube.

use crate::common::random::SeededRng;
use crate::modules::named_enum::define_named_enum;

const PARTICLE_COUNT: usize = 5;
/// Clerc and Kennedy's constriction coefficients.
const INERTIA: f32 = 0.73;
const ACCELERATION: f32 = 1.5;
const GRID: [f32; 3] = [0.0, 0.5, 1.0];

define_named_enum! {
    /// A hyperparameter search method.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub(crate) enum SearchMethod {
        /// Grid search over the endpoints and midpoint of each range, small models first
        Grid = "grid",
        /// Particle swarm optimisation
        Swarm = "swarm",
    }
}

impl SearchMethod {
    /// Calls `evaluate_cost` on successive points until it returns `None` or the grid is exhausted.
    pub(super) fn minimise_cost(
        self,
        dimension_count: usize,
        seed: u64,
        mut evaluate_cost: impl FnMut(&[f32]) -> Option<f64>,
    ) -> Option<()> {
        if self == Self::Grid {
            let get_grid_point = |index: usize| {
                (0..dimension_count as u32).map(|axis| GRID[index / 3usize.pow(axis) % 3]).collect::<Vec<_>>()
            };
            return (0..3usize.pow(dimension_count as u32))
                .try_for_each(|index| evaluate_cost(&get_grid_point(index)).map(drop));
        }
        let mut rng = SeededRng::new(seed, 2);
        let mut positions =
            [(); PARTICLE_COUNT].map(|()| (0..dimension_count).map(|_| rng.sample_unit()).collect::<Vec<_>>());
        let mut velocities = [(); PARTICLE_COUNT].map(|()| vec![0.0; dimension_count]);
        let mut personal_bests = positions.clone().map(|position| (f64::MAX, position));
        loop {
            for (position, best) in positions.iter().zip(&mut personal_bests) {
                let cost = evaluate_cost(position)?;
                if cost < best.0 {
                    *best = (cost, position.clone());
                }
            }
            let (_, global_best) = personal_bests.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
            for ((position, velocity), (_, personal_best)) in
                positions.iter_mut().zip(&mut velocities).zip(&personal_bests)
            {
                for axis in 0..dimension_count {
                    let attraction: f32 = [personal_best, global_best]
                        .map(|best| rng.sample_unit() * (best[axis] - position[axis]))
                        .iter()
                        .sum();
                    velocity[axis] = INERTIA * velocity[axis] + ACCELERATION * attraction;
                    position[axis] = (position[axis] + velocity[axis]).clamp(0.0, 1.0);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_search_methods_find_minimum_of_convex_function() {
        for (search, minimum) in [(SearchMethod::Grid, [0.5, 1.0]), (SearchMethod::Swarm, [0.31, 0.77])] {
            let mut costs = Vec::new();
            search.minimise_cost(2, 0, |point| {
                costs.push(f64::from((point[0] - minimum[0]).hypot(point[1] - minimum[1])));
                costs.last().copied().filter(|_| costs.len() < 200)
            });
            assert!(costs.iter().any(|&cost| cost < 0.01) && costs[0] > 0.1, "{search:?}");
        }
    }
}
