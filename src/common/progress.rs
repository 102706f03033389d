//! Progress reporting for long computations, independent of how it is displayed.

/// Receives the progress of a computation, possibly from several threads. By default it is discarded.
pub trait ProgressReporter: Send + Sync {
    /// Resets the progress to 0 of `step_count` steps, which are labelled `units`.
    fn start_phase(&self, _units: &str, _step_count: usize) {}

    /// Increases the current phase's total by `step_count`.
    fn add_steps(&self, _step_count: usize) {}

    /// Replaces the current phase's total.
    fn set_step_count(&self, _step_count: usize) {}

    /// Increments the completed step count.
    fn complete_step(&self) {}

    /// Increments the completed step count without affecting the estimate of the remaining time.
    fn skip_step(&self) {
        self.complete_step();
    }

    /// Whether the computation should stop with an error.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Discards progress.
pub struct NoProgress;

impl ProgressReporter for NoProgress {}
