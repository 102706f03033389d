//! Hyperparameters and their search ranges.

use std::time::Duration;

use serde::Serialize;

use super::SearchMethod;
use super::boosting::MAX_TREE_DEPTH;
use super::network::MAX_LAYER_WIDTH;
use crate::common::error::{Result, check_range};

/// The learners' hyperparameters.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Hyperparameters {
    /// Filters of the first convolution; the second has twice as many.
    pub filters: usize,
    /// Units of an LSTM.
    pub units: usize,
    /// Learning rate of Adam.
    pub learning_rate: f32,
    /// Batch size, in profiles.
    pub batch: usize,
    /// Maximum number of epochs.
    pub epochs: usize,
    /// Stop early after N epochs with no improvement in validation loss.
    pub patience: usize,
    /// The depth of a boosted tree.
    pub depth: usize,
    /// Learning rate of boosting: the fraction of each tree's output that is added.
    pub shrinkage: f32,
}

/// Configuration of a hyperparameter search.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TuningConfig {
    /// The search method.
    pub search: SearchMethod,
    /// Maximum number of trials per learner.
    pub max_trials: usize,
    /// Time limit per learner.
    pub time_limit: Duration,
}

impl Hyperparameters {
    /// Small models, because larger ones do not reduce the error on a few hundred crowns.
    pub(crate) const DEFAULT: Self = Self {
        filters: 8,
        units: 16,
        learning_rate: 0.005,
        batch: 64,
        epochs: 60,
        patience: 8,
        depth: 4,
        shrinkage: 0.08,
    };

    /// Returns an error if a hyperparameter is out of range.
    pub(crate) fn check_ranges(&self) -> Result<()> {
        check_range("--filters", self.filters, 1, MAX_LAYER_WIDTH)?;
        check_range("--units", self.units, 1, MAX_LAYER_WIDTH)?;
        check_range("--learning-rate", self.learning_rate, 1e-6, 0.1)?;
        check_range("--batch", self.batch, 1, 4096)?;
        check_range("--epochs", self.epochs, 1, 10_000)?;
        check_range("--patience", self.patience, 1, 10_000)?;
        check_range("--depth", self.depth, 1, MAX_TREE_DEPTH)?;
        check_range("--shrinkage", self.shrinkage, 1e-4, 1.0)
    }

    /// Maps `point` in the unit cube to hyperparameters: 2 dimensions for boosting, 3 for an LSTM, 4 for a CNN-LSTM.
    pub(super) fn with_search_point(self, point: &[f32]) -> Self {
        let interpolate_log = |axis: usize, first: f32, last: f32| first * (last / first).powf(point[axis]);
        let interpolate_integer =
            |axis: usize, first: f32, last: f32| interpolate_log(axis, first, last).round() as usize;
        if point.len() == 2 {
            return Self {
                shrinkage: interpolate_log(0, 0.2, 0.01),
                depth: interpolate_integer(1, 2.0, MAX_TREE_DEPTH as f32),
                ..self
            };
        }
        let filters = if point.len() == 4 { interpolate_integer(3, 8.0, 256.0) } else { self.filters };
        Self {
            learning_rate: interpolate_log(0, 1e-2, 1e-4),
            batch: interpolate_integer(1, 64.0, 16.0),
            units: interpolate_integer(2, 8.0, 128.0),
            filters,
            ..self
        }
    }
}
