//! Colouring and filtering by an attribute, with the legend.

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};

use super::widgets::to_color32;
use crate::scene::{Column, Stand, TreeParts};
use crate::viewer::colouring::{Colouring, Legend, MISSING_VALUE_COLOUR};

/// Columns excluded from the colour attribute menu.
const EXCLUDED_COLUMNS: [&str; 10] =
    ["col", "row", "col_min", "row_min", "col_max", "row_max", "crown_colour", "branching", "limbs", "crown_profile"];

pub(super) fn show_legend_panel(
    InMut(ui): InMut<Ui>,
    (stand, trees): (Res<Stand>, Query<TreeParts>),
    mut colouring: ResMut<Colouring>,
    mut columns: Local<Vec<Column>>,
) {
    if stand.is_changed() {
        *columns = Column::list_for_attributes(trees.iter().map(|tree| tree.attributes));
    }
    let mut draft = colouring.clone();
    let selected_column = draft.attribute.as_ref().map(|(column, _)| column.name.clone());
    egui::ComboBox::from_label("Colour by")
        .selected_text(selected_column.as_deref().unwrap_or("none"))
        .height(500.0)
        .show_ui(ui, |ui| {
            if ui.selectable_label(selected_column.is_none(), "none").clicked() {
                draft.attribute = None;
            }
            for column in columns.iter().filter(|column| !EXCLUDED_COLUMNS.contains(&&*column.name)) {
                if ui.selectable_label(selected_column.as_ref() == Some(&column.name), &*column.name).clicked() {
                    draft.attribute = Some((column.clone(), Legend::from_column(column, trees.iter())));
                }
            }
        });
    if let Some((_, legend)) = &mut draft.attribute {
        ui.checkbox(&mut draft.filter_only, "Only filter, and keep the trees' own colours");
        ui.separator();
        match legend {
            Legend::Ramp { range: [min, max], filter_range: [filter_min, filter_max] } => {
                let (rect, _) = ui.allocate_exact_size(egui::vec2(ui.available_width(), 18.0), egui::Sense::hover());
                for fraction in (0..64).map(|step| step as f32 / 64.0) {
                    ui.painter().rect_filled(
                        rect.with_min_x(rect.lerp_inside([fraction, 0.0]).x),
                        0.0,
                        to_color32(Legend::sample_ramp(fraction)),
                    );
                }
                egui::Sides::new().show(ui, |ui| ui.label(min.to_string()), |ui| ui.label(max.to_string()));
                ui.add(
                    egui::Slider::new(filter_min, *min..=*max).clamping(egui::SliderClamping::Edits).text("Show from"),
                );
                ui.add(egui::Slider::new(filter_max, *min..=*max).clamping(egui::SliderClamping::Edits).text("up to"));
            }
            Legend::Classes { values, hidden } => {
                for (index, (value, count)) in values.iter().enumerate() {
                    ui.horizontal(|ui| {
                        egui::color_picker::show_color(
                            ui,
                            to_color32(if value.is_empty() {
                                MISSING_VALUE_COLOUR
                            } else {
                                Legend::get_class_colour(index)
                            }),
                            egui::vec2(16.0, 16.0),
                        );
                        let label = format!("{} ({count})", if value.is_empty() { "no value" } else { value });
                        if ui.checkbox(&mut !hidden.contains(value), label).clicked() && !hidden.remove(value) {
                            hidden.insert(value.clone());
                        }
                    });
                }
            }
        }
    }
    colouring.set_if_neq(draft);
}
