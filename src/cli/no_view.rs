//! `crownscape view`, in a build without the viewer.

use std::path::Path;

use crate::common::error::{Error, Result};
use crate::modules::{Host, Outcome};

/// Not in this build
#[derive(clap::Args)]
pub(super) struct Arguments {
    #[arg(allow_hyphen_values = true, hide = true)]
    _arguments: Vec<String>,
}

impl Arguments {
    pub fn run_command(self, _: &Host) -> Result<Outcome> {
        Err(create_no_viewer_error())
    }
}

pub(super) fn can_open_window() -> bool {
    false
}

pub(super) fn open_window(_: &Path, _: &Host) -> Result<()> {
    Err(create_no_viewer_error())
}

fn create_no_viewer_error() -> Error {
    Error::System("this build has no viewer; build it without --no-default-features".to_owned())
}
