//! The bookmarks panel, with the tour controls.

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};

use crate::viewer::SceneDirectory;
use crate::viewer::camera::{Bookmark, Bookmarks, CameraPose, CameraTour, TourPlayback, ViewpointResolver};
use crate::viewer::notifications::Notifications;

pub(super) fn show_bookmarks_panel(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (viewpoints, directory, playback): (ViewpointResolver, Res<SceneDirectory>, Option<Res<TourPlayback>>),
    (mut bookmarks, mut pose, mut notifications): (ResMut<Bookmarks>, ResMut<CameraPose>, ResMut<Notifications>),
    mut name: Local<String>,
) {
    let initial_count = bookmarks.0.len();
    ui.horizontal(|ui| {
        ui.add(egui::TextEdit::singleline(&mut *name).hint_text("Name").desired_width(140.0));
        if ui.button("Bookmark this view").clicked() {
            let name = Some(std::mem::take(&mut *name))
                .filter(|name| !name.trim().is_empty())
                .unwrap_or(format!("View {}", initial_count + 1));
            bookmarks.0.push(Bookmark::new(name, *pose));
        }
    });
    bookmarks.0.retain(|bookmark| {
        let row = ui.horizontal(|ui| [ui.button(&bookmark.name).clicked(), ui.small_button("Remove").clicked()]);
        if row.inner[0] {
            *pose = bookmark.to_pose();
            commands.remove_resource::<TourPlayback>();
        }
        !row.inner[1]
    });
    if let Some(directory) = directory.0.as_ref().filter(|_| bookmarks.0.len() != initial_count) {
        notifications.report_error(bookmarks.save_to_directory(directory));
    }
    ui.separator();
    match (ui.button(if playback.is_some() { "Stop the tour" } else { "Start the tour" }).clicked(), playback) {
        (true, Some(_)) => commands.remove_resource::<TourPlayback>(),
        (true, None) => {
            commands.insert_resource(TourPlayback { tour: CameraTour::new(&viewpoints, &bookmarks.0), elapsed_s: 0.0 });
        }
        (false, _) => {}
    }
    ui.weak("The tour passes through the bookmarks if there are two or more. `crownscape view --tour` renders it to frames.");
}
