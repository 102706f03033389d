//! The registry of the modules' subcommands.

use bevy::prelude::{App, Resource};

use super::Host;
use crate::common::Outcome;
use crate::common::error::Result;

type SubcommandRunner = Box<dyn Fn(&clap::ArgMatches, &Host) -> Result<Outcome> + Send + Sync>;

#[derive(Resource, Default)]
pub(crate) struct Subcommands(pub Vec<(clap::Command, SubcommandRunner)>);

/// Extends `App` with the registration of subcommands.
pub trait ModuleCommands {
    /// `crownscape NAME` parses `Arguments` and calls `run`. The doc comments of `Arguments` are the help text.
    fn add_subcommand<Arguments: clap::Args + 'static>(
        &mut self,
        name: &'static str,
        run: fn(Arguments, &Host) -> Result<Outcome>,
    ) -> &mut Self;
}

impl ModuleCommands for App {
    fn add_subcommand<Arguments: clap::Args + 'static>(
        &mut self,
        name: &'static str,
        run: fn(Arguments, &Host) -> Result<Outcome>,
    ) -> &mut Self {
        let runner: SubcommandRunner = Box::new(move |matches, host| {
            run(Arguments::from_arg_matches(matches).unwrap_or_else(|error| error.exit()), host)
        });
        self.world_mut()
            .get_resource_or_init::<Subcommands>()
            .0
            .push((Arguments::augment_args(clap::Command::new(name)), runner));
        self
    }
}
