//! The hyperparameter options of `crown-profile train`.

use super::super::learners::Hyperparameters;

/// The command-line form of [`Hyperparameters`].
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Hyperparameters", about = None, long_about = None)]
pub(crate) struct HyperparameterArguments {
    /// Filters of the first convolution; the second has twice as many
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.filters)]
    filters: usize,
    /// Units of an LSTM
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.units)]
    units: usize,
    /// Learning rate of Adam
    #[arg(long, value_name = "RATE", default_value_t = Hyperparameters::DEFAULT.learning_rate)]
    learning_rate: f32,
    /// Batch size, in profiles
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.batch)]
    batch: usize,
    /// Maximum number of epochs
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.epochs)]
    epochs: usize,
    /// Stop early after N epochs with no improvement in validation loss
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.patience)]
    patience: usize,
    /// The depth of a boosted tree
    #[arg(long, value_name = "N", default_value_t = Hyperparameters::DEFAULT.depth)]
    depth: usize,
    /// Learning rate of boosting: the fraction of each tree's output that is added
    #[arg(long, value_name = "FRACTION", default_value_t = Hyperparameters::DEFAULT.shrinkage)]
    shrinkage: f32,
}

impl HyperparameterArguments {
    pub(crate) fn to_options(&self) -> Hyperparameters {
        let Self { filters, units, learning_rate, batch, epochs, patience, depth, shrinkage } = self.clone();
        Hyperparameters { filters, units, learning_rate, batch, epochs, patience, depth, shrinkage }
    }
}
