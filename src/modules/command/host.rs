//! The options that every command takes.

use std::path::Path;

use bevy::prelude::{App, World};

use crate::common::error::Result;
use crate::common::output::Output;
use crate::modules::scene_runner::SceneRunner;
use crate::scene::Scene;

/// The options that every command takes, and methods that run a world with every module.
///
/// ```no_run
/// use crownscape::modules::Host;
///
/// let host = Host::default();
/// let mut scene = host.load("plot".as_ref())?;
/// scene.trees.retain(|tree| tree.sizes.dbh_cm.value >= 10.0);
/// host.save("filtered".as_ref(), |world| scene.spawn(world))?;
/// # Ok::<(), crownscape::error::Error>(())
/// ```
#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Every command", about = None, long_about = None)]
pub struct Host {
    /// Print one JSON object, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Use at most this many threads [default: one per CPU core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The seed of all random choices
    #[arg(long, global = true, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    pub seed: u64,
    /// Replace an output that exists
    #[arg(long, global = true)]
    pub overwrite: bool,
    /// The plugin that adds an external crate's modules.
    #[arg(skip)]
    pub external_plugin: Option<fn(&mut App)>,
}

impl Host {
    /// Adds the engine and every module to an app.
    pub fn install_plugins(&self, app: &mut App) {
        app.add_plugins(crate::plugin);
        self.external_plugin.inspect(|plugin| plugin(app));
    }

    /// Returns the scene that `start` spawns or requests, after every module has run.
    pub fn build_scene(&self, start: impl FnOnce(&mut World)) -> Result<Scene> {
        SceneRunner::run_app(self.create_app(), start)?.into_scene()
    }

    /// A windowless app with the engine and every module.
    pub fn create_app(&self) -> App {
        let mut app = App::new();
        self.install_plugins(&mut app);
        app
    }

    /// Reads a scene directory, and updates the modules' attributes.
    pub fn load(&self, directory: &Path) -> Result<Scene> {
        let scene = Scene::load(directory)?;
        self.build_scene(|world| scene.spawn(world))
    }

    /// Saves the scene of [`Self::build_scene`], with its report, as `directory`, which is claimed before `start` runs.
    pub fn save(&self, directory: &Path, start: impl FnOnce(&mut World)) -> Result<Scene> {
        self.save_to_output(Scene::claim_directory(directory, self.overwrite)?, start)
    }

    /// Like [`Self::save`], into a directory that [`Scene::claim_directory`] claimed earlier.
    pub fn save_to_output(&self, output: Output, start: impl FnOnce(&mut World)) -> Result<Scene> {
        SceneRunner::run_app(self.create_app(), start)?.save_scene(output)
    }
}
