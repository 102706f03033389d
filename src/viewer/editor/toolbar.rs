//! The toolbar, the status bar and their keyboard shortcuts.

use bevy::prelude::*;
use bevy_egui::egui::{self, Key, Modifiers, Ui};

use super::dialogs::Dialog;
use super::files::{self, FileState};
use super::tools::ToolState;
use super::{OpenPanel, TREE_PANEL};
use crate::render::MeshCache;
use crate::scene::{History, Plot, Selection, TreeEntityMap, TreeId, TreeParts};
use crate::viewer::camera::{CameraMode, CameraPose, TourPlayback, Viewpoint, ViewpointResolver};
use crate::viewer::canvas::DisplayLayer;
use crate::viewer::notifications::Notifications;

const MODES: [(CameraMode, &str, Key); 5] = [
    (CameraMode::Orbit, "Orbit", Key::Num1),
    (CameraMode::Fly, "Fly", Key::Num2),
    (CameraMode::Walk, "Walk", Key::Num3),
    (CameraMode::Map, "Map", Key::Num4),
    (CameraMode::Profile, "Profile", Key::Num5),
];

/// Returns whether `key` was pressed with `modifiers`. Always false while a text field has keyboard focus.
pub(super) fn consume_shortcut(ui: &Ui, modifiers: Modifiers, key: Key) -> bool {
    !ui.ctx().egui_wants_keyboard_input() && ui.input_mut(|input| input.consume_key(modifiers, key))
}

pub(super) fn show_toolbar(InMut(ui): InMut<Ui>, world: &mut World) {
    ui.horizontal_wrapped(|ui| {
        super::run_ui_system(world, ui, show_file_buttons);
        ui.separator();
        super::run_ui_system(world, ui, show_view_buttons);
        ui.separator();
        super::run_ui_system(world, ui, show_tree_search);
    });
}

fn show_file_buttons(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (history, mut files): (Res<History>, ResMut<FileState>),
) {
    let show_button = |ui: &mut Ui, enabled: bool, text: &str, hint: &str, key: Key| {
        ui.add_enabled(enabled, egui::Button::new(text)).on_hover_text(hint).clicked()
            || enabled && consume_shortcut(ui, Modifiers::COMMAND, key)
    };
    let (is_idle, [undo, redo]) = (files.active_task.is_none(), history.get_next_step_names());
    if show_button(ui, is_idle, "Open", "A scene, an image or an inventory (Ctrl+O)", Key::O) {
        files.dialog = Some(Dialog::new_open_dialog(String::new()));
    }
    if show_button(ui, is_idle, "Save", "Ctrl+S", Key::S) {
        commands.queue(files::save_scene);
    }
    if show_button(ui, is_idle, "Export", "Models, maps, point clouds, 3D Tiles or training labels (Ctrl+E)", Key::E) {
        files.dialog = Some(Dialog::Export { path: String::new(), is_exhaustive: false });
    }
    // Checked before undo, as Ctrl+Z also matches Ctrl+Shift+Z.
    let is_redo_pressed = redo.is_some() && consume_shortcut(ui, Modifiers::COMMAND | Modifiers::SHIFT, Key::Z);
    if show_button(ui, undo.is_some(), "Undo", &format!("{} (Ctrl+Z)", undo.unwrap_or_default()), Key::Z) {
        commands.queue(History::undo);
    }
    if show_button(ui, redo.is_some(), "Redo", &format!("{} (Ctrl+Y)", redo.unwrap_or_default()), Key::Y)
        || is_redo_pressed
    {
        commands.queue(History::redo);
    }
}

fn show_view_buttons(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    viewpoints: ViewpointResolver,
    (mut pose, mut layer, mut tool_state): (ResMut<CameraPose>, ResMut<DisplayLayer>, ResMut<ToolState>),
) {
    let previous_pose = *pose;
    for (mode, name, key) in MODES {
        if ui.selectable_label(pose.mode == mode, name).on_hover_text(key.name()).clicked()
            || consume_shortcut(ui, Modifiers::NONE, key)
        {
            *pose = pose.with_mode(mode, &viewpoints.plot);
        }
    }
    if ui.button("Home").on_hover_text("The whole plot (Home)").clicked()
        || consume_shortcut(ui, Modifiers::NONE, Key::Home)
    {
        *pose = viewpoints.compute_pose(match pose.mode {
            CameraMode::Orbit | CameraMode::Fly => Viewpoint::Overview,
            CameraMode::Walk => Viewpoint::Walk,
            CameraMode::Map => Viewpoint::Top,
            CameraMode::Profile => Viewpoint::Profile,
        });
    }
    if *pose != previous_pose {
        commands.remove_resource::<TourPlayback>();
    }
    ui.separator();
    for (choice, name) in
        [(DisplayLayer::Photo, "Photo"), (DisplayLayer::Outlines, "Outlines"), (DisplayLayer::Trees, "3D")]
    {
        ui.selectable_value(&mut *layer, choice, name);
    }
    if viewpoints.plot.points.is_some() {
        ui.toggle_value(&mut tool_state.shows_points, "Points")
            .on_hover_text("The LiDAR points: of the selected trees, or of all");
    }
}

fn show_tree_search(
    InMut(ui): InMut<Ui>,
    (plot, entity_map, trees): (Res<Plot>, Res<TreeEntityMap>, Query<TreeParts>),
    (mut pose, mut selection, mut panel, mut notifications): (
        ResMut<CameraPose>,
        ResMut<Selection>,
        ResMut<OpenPanel>,
        ResMut<Notifications>,
    ),
    mut search_text: Local<String>,
) {
    let should_focus = consume_shortcut(ui, Modifiers::COMMAND, Key::F);
    let field = ui
        .add(egui::TextEdit::singleline(&mut *search_text).hint_text("Tree id").desired_width(70.0))
        .on_hover_text("Ctrl+F");
    if should_focus {
        field.request_focus();
    }
    if field.lost_focus() && !search_text.trim().is_empty() {
        let id = std::mem::take(&mut *search_text);
        match id.trim().parse().ok().and_then(|id| trees.get(entity_map.get_entity(TreeId(id))?).ok()) {
            Some(tree) => {
                let (stem_base, height_m) = (plot.get_stem_base(*tree.position), tree.sizes.height_m.value as f32);
                let view = if pose.get_orthographic_depths_m().is_some() {
                    *pose
                } else {
                    CameraPose { mode: CameraMode::Orbit, pitch: -0.8, ..*pose }
                };
                *pose = CameraPose {
                    focus: stem_base + 0.7 * height_m * Vec3::Y,
                    distance_m: 15.0 + 1.2 * height_m,
                    ..view
                };
                (selection.0, panel.0) = (vec![*tree.id], Some(TREE_PANEL));
            }
            None => notifications.status_message = format!("There is no tree {}.", id.trim()),
        }
    }
    if ui.selectable_label(panel.0.is_some(), "Panels").clicked() {
        panel.0 = panel.0.xor(Some("Stand"));
    }
}

pub(super) fn show_status_bar(
    InMut(ui): InMut<Ui>,
    (files, mesh_cache, tool_state, pose): (Res<FileState>, Res<MeshCache>, Res<ToolState>, Res<CameraPose>),
    notifications: Res<Notifications>,
) {
    ui.horizontal(|ui| {
        if let Some((task, progress)) = &files.active_task {
            ui.spinner();
            ui.label(task);
            if let Some(total) = progress.length().filter(|&total| total > 0) {
                ui.add(
                    egui::ProgressBar::new(progress.position() as f32 / total as f32)
                        .desired_width(200.0)
                        .show_percentage(),
                );
                ui.add_enabled(!progress.is_finished(), egui::Button::new("Cancel"))
                    .clicked()
                    .then(|| progress.abandon());
            }
            return;
        }
        ui.strong(&notifications.status_message);
        ui.label(tool_state.tool.get_hint());
        ui.weak(match pose.mode {
            CameraMode::Map | CameraMode::Profile => "Drag to pan, right-drag to rotate, wheel to zoom.",
            _ => "Drag to rotate, right-drag to pan; W A S D, Q E and the wheel move.",
        });
        (!mesh_cache.is_complete()).then(|| ui.weak("Generating trees…"));
    });
}
