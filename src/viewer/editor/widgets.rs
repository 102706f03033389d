//! The editor's style, and widgets shared by several panels.

use std::ops::RangeInclusive;

use bevy_egui::egui::{self, Color32, Ui};

use crate::common::colour::Srgb;
use crate::scene::species::Library;

pub(super) fn apply_style(context: &egui::Context) {
    context.set_theme(egui::Theme::Dark);
    context.global_style_mut(|style| {
        style.visuals.weak_text_alpha = 0.75;
        (style.spacing.button_padding, style.spacing.item_spacing) = (egui::vec2(7.0, 3.0), egui::vec2(6.0, 5.0));
        (style.visuals.panel_fill, style.visuals.selection.bg_fill) =
            (Color32::from_rgb(27, 32, 28), Color32::from_rgb(62, 104, 52));
        (style.visuals.selection.stroke.color, style.visuals.widgets.noninteractive.fg_stroke.color) =
            (Color32::WHITE, Color32::from_gray(190));
    });
}

pub(super) fn to_color32(Srgb([red, green, blue]): Srgb) -> Color32 {
    Color32::from_rgb(red, green, blue)
}

/// Shows a drag or text field for `value`. Returns the new value once, when the edit ends.
pub(super) fn show_number_field(ui: &mut Ui, value: f64, range: RangeInclusive<f64>, unit: &str) -> Option<f64> {
    let id = ui.next_auto_id().with("draft");
    let mut draft = ui.data(|data| data.get_temp(id)).unwrap_or(value);
    let field =
        egui::DragValue::new(&mut draft).range(range).clamp_existing_to_range(false).update_while_editing(false);
    if ui.add(field.speed(0.1).max_decimals(2).suffix(unit)).dragged() {
        ui.data_mut(|data| data.insert_temp(id, draft));
        return None;
    }
    ui.data_mut(|data| data.remove::<f64>(id));
    ((draft - value).abs() >= 0.006).then_some(draft)
}

/// Shows a combo box of the species in `library`. Returns the id that was clicked in this frame, if any.
pub(super) fn show_species_menu(ui: &mut Ui, current_id: &str, library: &Library) -> Option<String> {
    let mut selected_id = None;
    egui::ComboBox::from_id_salt(ui.next_auto_id()).selected_text(current_id).height(400.0).truncate().show_ui(
        ui,
        |ui| {
            for species in
                library.iter().filter(|species| std::sync::Arc::ptr_eq(species, library.resolve_name(&species.id).0))
            {
                if ui.selectable_label(species.id == current_id, &species.name).clicked() {
                    selected_id = Some(species.id.clone());
                }
            }
        },
    );
    selected_id
}

/// Shows `rows` as a grid. If `has_header`, the first row is styled as a header.
pub(super) fn show_table<Row: IntoIterator<Item = String>>(
    ui: &mut Ui,
    has_header: bool,
    rows: impl IntoIterator<Item = Row>,
) {
    egui::Grid::new(ui.next_auto_id()).striped(true).show(ui, |ui| {
        for (row_index, cells) in rows.into_iter().enumerate() {
            for (column_index, cell) in cells.into_iter().enumerate() {
                match column_index == 0 || has_header && row_index == 0 {
                    true => ui.label(cell),
                    false => ui.strong(cell),
                };
            }
            ui.end_row();
        }
    });
}
