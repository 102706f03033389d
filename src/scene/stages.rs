//! The pipeline stages of every command and the viewer, and their background jobs.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use bevy::platform::cell::SyncCell;
use bevy::prelude::*;

use super::ForestChanges;
use crate::common::error::{Error, Result};

/// The system sets within `Update`, in execution order. Order custom systems relative to these.
#[derive(SystemSet, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// A scene is loaded, or generated from a recipe.
    Load,
    /// Crowns are detected in an image.
    Detect,
    /// Stand statistics are computed from the trees.
    Measure,
    /// Modelling modules refine the trees.
    Model,
    /// Tree meshes are generated.
    Grow,
    /// The result is displayed or written.
    Present,
}

type JobCompletion = Box<dyn FnOnce(&mut World) + Send>;

/// Background jobs, which run outside the main thread.
#[derive(Resource, Default)]
pub struct Jobs {
    running: Vec<JoinHandle<Result<JobCompletion>>>,
    tasks: Vec<SyncCell<Receiver<std::thread::Result<JobCompletion>>>>,
    failure: Option<Error>,
}

impl Jobs {
    /// Runs `work` on a new thread, then applies the returned closure to the world between frames.
    pub fn start<F: FnOnce(&mut World) + Send + 'static>(&mut self, work: impl FnOnce() -> Result<F> + Send + 'static) {
        self.running.push(std::thread::spawn(|| Ok(Box::new(work()?) as JobCompletion)));
    }

    /// Like [`Self::start`], but runs a short, infallible `work` on the shared thread pool.
    ///
    /// [`run_until_idle`] waits for these tasks, and [`is_idle`] ignores them.
    pub fn start_task<F: FnOnce(&mut World) + Send + 'static>(&mut self, work: impl FnOnce() -> F + Send + 'static) {
        let (sender, receiver) = channel();
        // The receiver is dropped if the app has exited.
        rayon::spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| Box::new(work()) as JobCompletion)))));
        self.tasks.push(SyncCell::new(receiver));
    }

    /// Removes and returns the first job error, so that `is_idle` can return true again.
    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }
}

/// A run condition: no job is running or has failed, so the earlier stages are complete.
pub fn is_idle(jobs: Res<Jobs>) -> bool {
    jobs.running.is_empty() && jobs.failure.is_none()
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<Jobs>()
        .configure_sets(
            Update,
            (Stage::Load, Stage::Detect, Stage::Measure, Stage::Model, Stage::Grow, Stage::Present).chain(),
        )
        .add_systems(First, |world: &mut World| finish_jobs(world, false));
}

/// Applies the results of finished jobs and tasks. If `is_blocking`, waits for all of them to finish.
fn finish_jobs(world: &mut World, is_blocking: bool) {
    let Jobs { running, tasks, .. } = world.resource_mut::<Jobs>().into_inner();
    let mut results: Vec<_> =
        running.extract_if(.., |job| is_blocking || job.is_finished()).map(JoinHandle::join).collect();
    tasks.retain_mut(|task| {
        let result = if is_blocking { task.get().recv().ok() } else { task.get().try_recv().ok() };
        result.map(|result| results.push(result.map(Ok))).is_none()
    });
    for result in results {
        match result.unwrap_or_else(|panic| resume_unwind(panic)) {
            Ok(complete_job) => complete_job(world),
            Err(error) => drop(world.resource_mut::<Jobs>().failure.get_or_insert(error)),
        }
    }
}

/// Updates the headless `app` until a frame starts no job and changes no tree.
pub fn run_until_idle(app: &mut App) -> Result<()> {
    loop {
        app.update();
        let world = app.world_mut();
        let Jobs { running, tasks, .. } = world.resource();
        let has_pending_work = !(running.is_empty() && tasks.is_empty())
            || world.query::<&ForestChanges>().iter(world).any(ForestChanges::has_pending_changes);
        finish_jobs(world, true);
        match world.resource_mut::<Jobs>().failure.take() {
            Some(error) => return Err(error),
            None if has_pending_work => continue,
            None => return Ok(()),
        }
    }
}
