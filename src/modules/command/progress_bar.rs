//! Terminal progress bars.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::common::progress::ProgressReporter;

/// A progress bar on standard error that counts `units`. It is hidden unless standard error is a terminal.
pub fn create_progress_bar(units: &str) -> ProgressBar {
    ProgressBar::new(0).with_style(create_style(units)).with_finish(ProgressFinish::AndClear)
}

fn create_style(units: &str) -> ProgressStyle {
    ProgressStyle::with_template(&format!("{{wide_bar}} {{pos}}/{{len}} {units}, {{eta}} left"))
        .expect("the template is valid")
}

impl ProgressReporter for ProgressBar {
    fn start_phase(&self, units: &str, step_count: usize) {
        self.set_style(create_style(units));
        self.reset();
        self.set_length(step_count as u64);
    }

    fn add_steps(&self, step_count: usize) {
        self.inc_length(step_count as u64);
    }

    fn complete_step(&self) {
        self.inc(1);
    }

    fn set_step_count(&self, step_count: usize) {
        self.set_length(step_count as u64);
    }

    fn skip_step(&self) {
        self.inc(1);
        self.reset_eta();
    }

    fn is_cancelled(&self) -> bool {
        self.is_finished()
    }
}
