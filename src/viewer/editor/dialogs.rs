//! Modal dialogs for prompts and errors.

use std::path::PathBuf;

use bevy::prelude::*;
use bevy_egui::egui::{self, Key, Ui};

use super::files::{self, CloseAction, FileState};
use super::widgets;
use crate::scene::{Conflict, Jobs, MergeSide};
use crate::viewer::notifications::Notifications;

const MAX_LISTED_CONFLICTS: usize = 12;
const EXPORT_FORMATS: [[&str; 2]; 5] = [
    [".glb, .obj", "The ground and the trees as models"],
    [".geojson, .shp", "The crowns as a map layer"],
    [".las, .laz", "Its LiDAR points, or a simulated scan"],
    ["DIR/tileset.json", "3D Tiles, for the web"],
    ["No extension", "A directory of training labels"],
];

#[derive(Clone)]
pub(super) enum Dialog {
    /// If `gsd_m` is 0, the pixel size is read from the file.
    Open {
        path: String,
        gsd_m: f64,
        species: String,
    },
    SaveAs {
        path: String,
    },
    Export {
        path: String,
        is_exhaustive: bool,
    },
    Unsaved(CloseAction),
    Conflicts(Vec<Conflict>),
}

impl Dialog {
    pub fn new_open_dialog(path: String) -> Self {
        Self::Open { path, gsd_m: 0.0, species: String::new() }
    }
}

pub(super) fn show_dialogs(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (mut files, mut notifications, mut jobs): (ResMut<FileState>, ResMut<Notifications>, ResMut<Jobs>),
) {
    if let Some(message) = notifications.error_message.clone() {
        let is_acknowledged = show_modal(ui, "Operation failed", |ui| {
            ui.label(message);
            ui.button("OK").clicked() || ui.input(|input| input.key_pressed(Key::Enter))
        });
        notifications.error_message.take_if(|_| is_acknowledged != Some(false));
        return;
    }
    let Some(mut dialog) = files.dialog.take() else { return };
    let response = match &mut dialog {
        Dialog::Open { path, gsd_m, species } => show_modal(ui, "Open", |ui| {
            ui.label("A scene's scene.toml or directory, an aerial image or a directory of them, or an inventory. You can also drop one on the window.");
            let is_submitted = show_path_field(ui, path, rfd::FileDialog::pick_file, &mut jobs);
            ui.horizontal(|ui| {
                ui.label("Pixel size");
                let format_pixel_size =
                    |size_m: f64, _| if size_m == 0.0 { "from the file".to_owned() } else { format!("{size_m:.3} m") };
                ui.add(egui::DragValue::new(gsd_m).range(0.0..=2.0).speed(0.002).custom_formatter(format_pixel_size));
                ui.label("Species");
                ui.add(egui::TextEdit::singleline(species).hint_text("auto-detect").desired_width(140.0));
            });
            ui.button("Open").clicked() || is_submitted
        }),
        Dialog::SaveAs { path } => show_modal(ui, "Save the scene as a new directory", |ui| {
            show_path_field(ui, path, rfd::FileDialog::save_file, &mut jobs) | ui.button("Save").clicked()
        }),
        Dialog::Export { path, is_exhaustive } => show_modal(ui, "Export", |ui| {
            ui.label("The file extension selects the format.");
            widgets::show_table(ui, false, EXPORT_FORMATS.map(|row| row.map(str::to_owned)));
            ui.checkbox(is_exhaustive, "Labels are exhaustive: every tree in the image has a crown");
            show_path_field(ui, path, rfd::FileDialog::save_file, &mut jobs) | ui.button("Export").clicked()
        }),
        Dialog::Conflicts(conflicts) => show_modal(ui, "Another program changed the same values", |ui| {
            ui.label("Nothing has been saved yet. All other changes of both programs will be kept.");
            let header = ["Tree", "Column", "Yours", "In the file"].map(str::to_owned);
            let rows = conflicts.iter().take(MAX_LISTED_CONFLICTS).cloned();
            let rows = rows.map(|Conflict { id, column, local, stored }| [id.0.to_string(), column, local, stored]);
            ui.scope(|ui| {
                ui.spacing_mut().item_spacing.x = 24.0;
                widgets::show_table(ui, true, [header].into_iter().chain(rows));
            });
            if conflicts.len() > MAX_LISTED_CONFLICTS {
                ui.weak(format!("And {} more.", conflicts.len() - MAX_LISTED_CONFLICTS));
            }
            let choices = ["Keep yours", "Keep the file's", "Cancel"];
            let [local, stored, cancel] = ui.horizontal(|ui| choices.map(|choice| ui.button(choice).clicked())).inner;
            if local || stored {
                let winner = if local { MergeSide::Local } else { MergeSide::Stored };
                commands.queue(move |world: &mut World| files::save_scene_resolving_conflicts(world, Some(winner)));
            }
            files.action_after_save.take_if(|_| cancel);
            local || stored || cancel
        }),
        Dialog::Unsaved(action) => show_modal(ui, "The scene has unsaved work", |ui| {
            let [save, discard, cancel] =
                ui.horizontal(|ui| ["Save", "Discard", "Cancel"].map(|choice| ui.button(choice).clicked())).inner;
            let action = action.clone();
            if save {
                files.action_after_save = Some(action);
                commands.queue(files::save_scene);
            } else if discard {
                commands.queue(|world: &mut World| files::close_without_saving(world, action));
            }
            save || discard || cancel
        }),
    };
    let parse_path = |path: &str| PathBuf::from(path.trim().trim_matches(['"', '\'']));
    match (response, &dialog) {
        (None, _) => return files.action_after_save = None,
        (Some(false), _) => return files.dialog = Some(dialog),
        (_, Dialog::Unsaved(_) | Dialog::Conflicts(_)) => return,
        (_, Dialog::Open { path, gsd_m, species }) => {
            let action = CloseAction::Open {
                path: parse_path(path),
                gsd_m: (*gsd_m > 0.0).then_some(*gsd_m),
                species: (!species.trim().is_empty()).then(|| species.clone()),
            };
            commands.queue(|world: &mut World| files::request_close(world, action));
        }
        (_, Dialog::SaveAs { path }) => {
            let directory = parse_path(path);
            commands.queue(|world: &mut World| files::save_scene_as(world, directory));
        }
        (_, &Dialog::Export { ref path, is_exhaustive }) => {
            let path = parse_path(path);
            commands.queue(move |world: &mut World| files::export_scene(world, path, is_exhaustive));
        }
    }
    files.retry_dialog = Some(dialog);
}

/// Returns the result of `add_contents` (whether the dialog was confirmed), or `None` if it was dismissed.
fn show_modal(ui: &Ui, title: &str, add_contents: impl FnOnce(&mut Ui) -> bool) -> Option<bool> {
    let modal = egui::Modal::new(title.to_owned().into()).show(ui.ctx(), |ui| {
        ui.set_width(460.0);
        ui.heading(title);
        add_contents(ui)
    });
    (modal.inner || !modal.should_close()).then_some(modal.inner)
}

/// Returns whether Enter submitted a non-empty `path`. `pick_path` opens the native file dialog, if available.
fn show_path_field(
    ui: &mut Ui,
    path: &mut String,
    pick_path: fn(rfd::FileDialog) -> Option<PathBuf>,
    jobs: &mut Jobs,
) -> bool {
    let row = ui.horizontal(|ui| {
        let field = ui.add(egui::TextEdit::singleline(path).hint_text("Path").desired_width(370.0));
        let is_submitted = field.lost_focus() && ui.input(|input| input.key_pressed(Key::Enter));
        if ui.memory(|memory| memory.focused().is_none()) && !is_submitted {
            field.request_focus();
        }
        if ui.button("Browse…").clicked() {
            jobs.start(move || {
                let selected_path = pick_path(rfd::FileDialog::new());
                Ok(move |world: &mut World| {
                    let dialog = &mut world.resource_mut::<FileState>().dialog;
                    if let (
                        Some(selected_path),
                        Some(Dialog::Open { path, .. } | Dialog::SaveAs { path } | Dialog::Export { path, .. }),
                    ) = (selected_path, dialog)
                    {
                        *path = selected_path.display().to_string();
                    }
                })
            });
        }
        is_submitted
    });
    row.inner && !path.trim().is_empty()
}
