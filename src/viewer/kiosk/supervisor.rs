//! Restarts the kiosk. A process cannot recover from a lost display connection, so a parent process supervises it.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, process, thread};

use crate::common::error::{Error, Result};

const SUPERVISED_ENV_VAR: &str = "CROWNSCAPE_SUPERVISED";
const RESTART_DELAY: Duration = Duration::from_secs(3);

/// Whether this is the supervised child. If so, spawns a thread that exits the process when the parent exits.
pub(super) fn is_supervised() -> bool {
    let exit_on_stdin_close = || {
        let _ = std::io::stdin().read(&mut [0]);
        process::exit(0);
    };
    env::var_os(SUPERVISED_ENV_VAR).map(|_| thread::spawn(exit_on_stdin_close)).is_some()
}

/// Runs the current command as a child process, restarting it until it exits with status 0.
pub(super) fn run_supervisor() -> Result<()> {
    let to_spawn_error = |error| Error::System(format!("the kiosk could not be started ({error})"));
    let mut command = Command::new(env::current_exe().map_err(to_spawn_error)?);
    command.args(env::args_os().skip(1)).env(SUPERVISED_ENV_VAR, "1").stdin(Stdio::piped()).stdout(Stdio::null());
    loop {
        let mut child = command.spawn().map_err(to_spawn_error)?;
        // `wait` would close stdin, which the child interprets as the parent's exit.
        let _pipe = child.stdin.take();
        match child.wait().map_err(to_spawn_error)? {
            status if status.success() => return Ok(()),
            status => eprintln!("The kiosk stopped ({status}), and will start again."),
        }
        thread::sleep(RESTART_DELAY);
    }
}
