//! Background open, save and export tasks, with a prompt before unsaved edits are discarded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bevy::prelude::*;
use bevy::window::{FileDragAndDrop, PrimaryWindow, WindowCloseRequested};
use indicatif::ProgressBar;

use super::dialogs::Dialog;
use crate::common::error::Result;
use crate::common::progress::ProgressReporter;
use crate::detect::{Reconstruction, Survey};
use crate::export::ExportOptions;
use crate::import::ImportRequest;
use crate::inventory::report::{render_report, save_scene_with_report};
use crate::scene::{Amendment, Conflict, History, Jobs, MergeSide, Plot, SaveResult, Scene, Stage, is_idle};
use crate::viewer::camera::Bookmarks;
use crate::viewer::notifications::Notifications;
use crate::viewer::{SceneDirectory, SceneDocument, Viewer};

/// An action that closes the open scene.
#[derive(Clone)]
pub(super) enum CloseAction {
    Quit,
    Open { path: PathBuf, gsd_m: Option<f64>, species: Option<String> },
}

#[derive(Resource, Default)]
pub(super) struct FileState {
    pub dialog: Option<Dialog>,
    /// The description and progress of the running task.
    pub active_task: Option<(String, ProgressBar)>,
    /// The action to resume after a successful save.
    pub action_after_save: Option<CloseAction>,
    /// The dialog that started the task, reopened if the task fails.
    pub retry_dialog: Option<Dialog>,
    /// Whether the open scene was imported or reconstructed and has not been saved yet.
    is_unsaved_scene: bool,
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<FileState>()
        .add_systems(
            Update,
            (handle_window_events, report_failure, complete_task.run_if(is_idle)).chain().before(Stage::Load),
        )
        .add_systems(Update, update_window_title.in_set(Stage::Present));
}

fn handle_window_events(
    mut commands: Commands,
    mut drop_events: MessageReader<FileDragAndDrop>,
    mut close_events: MessageReader<WindowCloseRequested>,
    mut files: ResMut<FileState>,
) {
    if close_events.read().count() > 0 {
        commands.queue(|world: &mut World| request_close(world, CloseAction::Quit));
    }
    let dropped_paths = drop_events.read().filter_map(|event| {
        if let FileDragAndDrop::DroppedFile { path_buf, .. } = event { Some(path_buf.clone()) } else { None }
    });
    if let Some(path) = dropped_paths.last().filter(|_| files.active_task.is_none()) {
        files.retry_dialog = Some(Dialog::new_open_dialog(path.display().to_string()));
        commands
            .queue(|world: &mut World| request_close(world, CloseAction::Open { path, gsd_m: None, species: None }));
    }
}

fn report_failure(mut jobs: ResMut<Jobs>, mut files: ResMut<FileState>, mut notifications: ResMut<Notifications>) {
    let Some(error) = jobs.take_failure() else { return };
    files.action_after_save = None;
    match files.active_task.take() {
        Some((_, progress)) if progress.is_finished() => notifications.status_message = "Cancelled.".to_owned(),
        _ => (notifications.error_message, files.dialog) = (Some(error.to_string()), files.retry_dialog.take()),
    }
}

fn complete_task(mut commands: Commands, mut files: ResMut<FileState>) {
    if files.active_task.take().is_some() {
        files.retry_dialog = None;
        files
            .action_after_save
            .take()
            .into_iter()
            .for_each(|action| commands.queue(|world: &mut World| request_close(world, action)));
    }
}

fn update_window_title(
    (plot, directory, history, files): (Res<Plot>, Res<SceneDirectory>, Res<History>, Res<FileState>),
    mut window: Single<&mut Window, With<PrimaryWindow>>,
) {
    let name = directory.0.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy().into_owned());
    let name = name.or(plot.lineage.sources.first().cloned()).unwrap_or("Demo forest".to_owned());
    let title =
        format!("{}{name} - crownscape", if history.has_unsaved_changes || files.is_unsaved_scene { "*" } else { "" });
    if window.title != title {
        window.title = title;
    }
}

/// Performs `action`, or prompts first if there are unsaved changes.
pub(super) fn request_close(world: &mut World, action: CloseAction) {
    let files = world.resource::<FileState>();
    match world.resource::<History>().has_unsaved_changes || files.is_unsaved_scene {
        true => world.resource_mut::<FileState>().dialog = Some(Dialog::Unsaved(action)),
        false => close_without_saving(world, action),
    }
}

pub(super) fn close_without_saving(world: &mut World, action: CloseAction) {
    let CloseAction::Open { path, gsd_m, species } = action else {
        world.write_message(AppExit::Success);
        return;
    };
    let seed = world.resource::<Viewer>().host.seed;
    start_task(world, format!("Opening {}", path.display()), move |progress| {
        let document = match Scene::find_directory(&path) {
            None if ImportRequest::is_supported_path(&path) => SceneDocument::from_unsaved_scene(
                ImportRequest { species, ..ImportRequest::new(path, seed) }.import_scene()?,
            ),
            None if path.exists() => {
                let survey = Survey { images: vec![path], gsd_m, species, seed, ..default() };
                SceneDocument::from_unsaved_scene(Reconstruction { progress, ..Reconstruction::new(survey)? }.run()?)
            }
            _ => SceneDocument::from_path(&path)?,
        };
        Ok(move |world: &mut World| {
            world.resource_mut::<FileState>().is_unsaved_scene = document.directory.is_none();
            world.resource_mut::<Notifications>().status_message =
                format!("Opened {} trees.", document.scene.trees.len());
            document.spawn_scene(world);
        })
    });
}

fn start_task<F: FnOnce(&mut World) + Send + 'static>(
    world: &mut World,
    description: String,
    run_task: impl FnOnce(Arc<dyn ProgressReporter>) -> Result<F> + Send + 'static,
) {
    let progress = ProgressBar::hidden();
    world.resource_mut::<FileState>().active_task = Some((description, progress.clone()));
    world.resource_mut::<Jobs>().start(|| run_task(Arc::new(progress)));
}

/// Saves to `SceneDirectory`, or prompts for a directory if that is `None`.
pub(super) fn save_scene(world: &mut World) {
    save_scene_resolving_conflicts(world, None);
}

/// `conflict_winner` resolves values that a GIS has also changed; if it is `None`, the user is prompted.
pub(super) fn save_scene_resolving_conflicts(world: &mut World, conflict_winner: Option<MergeSide>) {
    let source = world.resource::<Plot>().lineage.sources.first().map(|source| Path::new(source).with_extension(""));
    let path = std::path::absolute(source.unwrap_or("forest".into())).unwrap_or_default().display().to_string();
    let Some(directory) = world.resource::<SceneDirectory>().0.clone() else {
        return world.resource_mut::<FileState>().dialog = Some(Dialog::SaveAs { path });
    };
    // If the directory is not writable, open the Save As dialog.
    world.resource_mut::<FileState>().retry_dialog = Some(Dialog::SaveAs { path });
    let plot = world.resource::<Plot>().clone();
    start_save(world, directory, conflict_winner, move |directory, amendment| {
        Scene::apply_amendment(directory, plot, amendment, render_report)
    });
}

/// Saves the whole scene to the new `directory`.
pub(super) fn save_scene_as(world: &mut World, directory: PathBuf) {
    let mut scene = Scene::from_world(world).expect("a scene is open");
    scene.plot.lineage.has_user_edits |= world.resource::<History>().has_unsaved_changes;
    scene.plot.storage = None;
    start_save(world, directory, None, move |directory, _| {
        save_scene_with_report(&scene, Scene::claim_directory(directory, false)?)?;
        Ok(Ok(SaveResult { stored_ids: scene.trees.iter().map(|tree| tree.id).collect(), ..default() }))
    });
}

fn start_save(
    world: &mut World,
    directory: PathBuf,
    conflict_winner: Option<MergeSide>,
    write_scene: impl FnOnce(&Path, &Amendment) -> Result<std::result::Result<SaveResult, Vec<Conflict>>> + Send + 'static,
) {
    let amendment = Amendment { conflict_winner, ..History::create_amendment(world) };
    // In an existing directory, bookmarks are already saved on each change.
    let is_new_directory = world.resource::<SceneDirectory>().0.as_ref() != Some(&directory);
    let bookmarks = is_new_directory.then(|| world.resource::<Bookmarks>().clone());
    start_task(world, "Saving".to_owned(), move |_| {
        let outcome = write_scene(&directory, &amendment)?;
        bookmarks
            .filter(|bookmarks| !bookmarks.0.is_empty())
            .map(|bookmarks| bookmarks.save_to_directory(&directory))
            .transpose()?;
        Ok(move |world: &mut World| match outcome {
            Ok(result) => {
                let mut message = format!("Saved {}.", directory.display());
                if !result.merged_trees.is_empty() {
                    message += &format!(" Merged another program's edits of {} trees.", result.merged_trees.len());
                }
                message.extend(
                    result
                        .previous_version
                        .iter()
                        .map(|path| format!(" The previous files are in {}.", path.display())),
                );
                History::record_save(world, &amendment, result);
                world.resource_mut::<FileState>().is_unsaved_scene = false;
                world.resource_mut::<Notifications>().status_message = message;
                world.insert_resource(SceneDirectory(Some(directory)));
            }
            Err(conflicts) => {
                let mut files = world.resource_mut::<FileState>();
                (files.active_task, files.retry_dialog, files.dialog) =
                    (None, None, Some(Dialog::Conflicts(conflicts)));
            }
        })
    });
}

/// `exhaustive` applies to training labels, which are exported if `path` has no extension.
pub(super) fn export_scene(world: &mut World, path: PathBuf, exhaustive: bool) {
    let scene = Scene::from_world(world).expect("a scene is open");
    start_task(world, "Exporting".to_owned(), move |progress| {
        let export =
            ExportOptions { labels: path.extension().is_none(), exhaustive, progress: Some(progress), ..default() };
        let summary = export.write_scene(&scene, &path, false)?.summary;
        Ok(move |world: &mut World| world.resource_mut::<Notifications>().status_message = summary)
    });
}
