//! `crownscape completions`

use clap_complete::Shell;
use serde_json::json;

use crate::modules::Outcome;

/// Print a script that completes commands in your shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  crownscape completions bash > ~/.local/share/bash-completion/completions/crownscape"
)]
pub(super) struct Arguments {
    /// The shell
    shell: Shell,
}

impl Arguments {
    pub fn generate_script(self, commands: &mut clap::Command) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, commands, "crownscape", &mut script);
        let summary = String::from_utf8_lossy(&script).into_owned();
        Outcome { json: json!({ "script": summary }), summary }
    }
}
