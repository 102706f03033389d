//! The command-line interface, with one module per subcommand.

mod completions;
mod evaluate;
mod export;
mod import;
mod merge;
mod reconstruct;
mod species;
mod synth;
mod tree;
#[cfg_attr(not(feature = "viewer"), path = "no_view.rs")]
mod view;

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use bevy::math::UVec2;
use bevy::prelude::App;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::common::error::{Error, Result};
use crate::common::output::CommandLog;
use crate::modules::{Host, Outcome, Subcommands};

/// Turns an aerial image into a measured 3D forest that you can fly through.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  crownscape reconstruct plot.tif -o plot --view")]
struct Arguments {
    #[command(flatten)]
    host: Host,
}

#[derive(Subcommand)]
enum Command {
    Reconstruct(reconstruct::Arguments),
    Import(import::Arguments),
    View(view::Arguments),
    Export(export::Arguments),
    Evaluate(evaluate::Arguments),
    Tree(tree::Arguments),
    Species(species::Arguments),
    Synth(synth::Arguments),
    Merge(merge::Arguments),
    Completions(completions::Arguments),
}

/// Runs the subcommand given in the process arguments.
pub fn run() -> ExitCode {
    run_with(|_| {})
}

/// Like [`run`], with the modules that `plugin` adds.
pub fn run_with(plugin: fn(&mut App)) -> ExitCode {
    let (mut app, external_plugin) = (App::new(), Some(plugin));
    Host { external_plugin, ..Host::default() }.install_plugins(&mut app);
    let added: Subcommands = app.world_mut().remove_resource().unwrap_or_default();
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments.len() == 1 && view::can_open_window() {
        arguments.push("view".into());
    }
    let about = Arguments::command();
    let commands = Command::augment_subcommands(about.clone()).about(about.get_about().cloned().unwrap_or_default());
    let mut commands = commands.subcommands(added.0.iter().map(|(command, _)| command.clone()));
    let matches =
        match commands.clone().subcommand_required(true).arg_required_else_help(true).try_get_matches_from(arguments) {
            Ok(matches) => matches,
            Err(usage) if usage.use_stderr() => usage.exit(),
            Err(help) => return get_exit_code(check_stdout(help.print())),
        };
    let host = Host { external_plugin, ..Host::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) };
    CommandLog::start_recording();
    get_exit_code(
        execute_command(&matches, &mut commands, &added, &host).and_then(|outcome| print_outcome(outcome, &host)),
    )
}

fn print_outcome(Outcome { mut summary, mut json }: Outcome, host: &Host) -> Result<()> {
    for directory in CommandLog::finish_recording() {
        let path = directory.display();
        summary = format!(
            "{}\nThe previous version may hold your edits, layers or files, so it was kept in {path}",
            summary.trim_end()
        );
        if let Some(object) = json.as_object_mut() {
            object.insert("previous_version".to_owned(), path.to_string().into());
        }
    }
    let text = if host.json { json.to_string() } else { summary };
    check_stdout(writeln!(std::io::stdout(), "{}", text.trim_end()))
}

fn check_stdout(written: std::io::Result<()>) -> Result<()> {
    match written.and_then(|()| std::io::stdout().flush()) {
        // `BrokenPipe` is not an error: the reader, such as `head`, closed the pipe.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::System(format!("standard output could not be written: {error}")))
        }
        _ => Ok(()),
    }
}

fn get_exit_code(result: Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    // If writing to stderr also fails, the exit code still reports the error.
    let _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

fn execute_command(
    matches: &ArgMatches,
    commands: &mut clap::Command,
    added: &Subcommands,
    host: &Host,
) -> Result<Outcome> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(host.threads.map_or(0, usize::from));
    pool.build_global()
        .map_err(|error| Error::System(format!("threads could not be started ({error}); lower --threads")))?;
    if let Some((subcommand_matches, run)) =
        added.0.iter().find_map(|(command, run)| Some((matches.subcommand_matches(command.get_name())?, run)))
    {
        return run(subcommand_matches, host);
    }
    match Command::from_arg_matches(matches).unwrap_or_else(|error| error.exit()) {
        Command::Reconstruct(arguments) => arguments.run_command(host),
        Command::Import(arguments) => arguments.run_command(host),
        Command::View(arguments) => arguments.run_command(host),
        Command::Export(arguments) => arguments.run_command(host),
        Command::Evaluate(arguments) => arguments.run_command(host),
        Command::Tree(arguments) => arguments.run_command(host),
        Command::Species(arguments) => arguments.run_command(),
        Command::Synth(arguments) => arguments.run_command(host),
        Command::Completions(arguments) => Ok(arguments.generate_script(commands)),
        Command::Merge(arguments) => arguments.run_command(host),
    }
}

/// Opens a scene that is already saved, so a viewer error does not fail the command.
fn open_saved_scene(directory: &Path, host: &Host) {
    if let Err(error) = view::open_window(directory, host) {
        eprintln!("The viewer did not open: {error}");
    }
}

/// Parses `I/N`.
fn parse_shard(text: &str) -> std::result::Result<[usize; 2], String> {
    let numbers =
        text.split_once('/').and_then(|(part, parts)| Some([part.trim().parse().ok()?, parts.trim().parse().ok()?]));
    numbers
        .filter(|[part, parts]| part < parts)
        .ok_or_else(|| "give a part and a count, such as 0/4; the part is less than the count".to_owned())
}

/// Parses `WxH`.
fn parse_image_size(text: &str) -> std::result::Result<UVec2, String> {
    let side = |side: &str| side.trim().parse().ok().filter(|side| (16..=4096).contains(side));
    let size =
        text.split_once(['x', 'X', '×']).and_then(|(width, height)| Some(UVec2::new(side(width)?, side(height)?)));
    size.ok_or_else(|| "give a width and a height from 16 to 4096, such as 1280x720".to_owned())
}
