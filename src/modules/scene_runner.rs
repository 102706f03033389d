//! A windowless app that runs the stages on one scene, and saves the result.

use std::sync::Arc;

use bevy::prelude::{App, Mut, World};

use super::tree_model::{ModelRequest, ModelState, TreeModel};
use crate::common::error::{Error, Result};
use crate::common::output::Output;
use crate::inventory::report::save_scene_with_report;
use crate::scene::{Plot, Scene, run_until_idle};

/// An idle app that holds a scene.
pub(crate) struct SceneRunner(App);

impl SceneRunner {
    /// Calls `start` on the world of `app`, then updates `app` until it is idle.
    pub(crate) fn run_app(mut app: App, start: impl FnOnce(&mut World)) -> Result<Self> {
        start(app.world_mut());
        run_until_idle(&mut app).map(|()| Self(app))
    }

    /// Spawns `scene` in `app` and applies `model` to it. Later edits, such as those of a save, are not modelled.
    pub(crate) fn run_model<M: TreeModel>(app: App, scene: Scene, model: M) -> Result<(Self, Arc<M::SceneResult>)> {
        let mut runner = Self::run_app(app, |world| {
            scene.spawn(world);
            world.insert_resource(ModelRequest { model, is_undoable: false });
        })?;
        let mut state = runner.0.world_mut().resource_mut::<ModelState<M>>();
        state.deactivate_model();
        let result = state.result.take().ok_or_else(|| Error::System("the model request was cancelled".to_owned()))?;
        Ok((runner, result?))
    }

    /// The scene's plot.
    pub(crate) fn get_plot_mut(&mut self) -> Mut<'_, Plot> {
        self.0.world_mut().resource_mut()
    }

    /// Moves the scene out of the world.
    pub(crate) fn into_scene(mut self) -> Result<Scene> {
        Scene::take_from_world(self.0.world_mut()).ok_or_else(|| Error::System("the world has no scene".to_owned()))
    }

    /// Merges the user's edits from the scene that `output` replaces, then writes the scene and its report.
    pub(crate) fn save_scene(mut self, output: Output) -> Result<Scene> {
        Scene::migrate_user_edits(self.0.world_mut(), output.destination());
        run_until_idle(&mut self.0)?;
        let scene = self.into_scene()?;
        save_scene_with_report(&scene, output).map(|()| scene)
    }
}
