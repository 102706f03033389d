//! The stand panel: statistics and histograms for the scene, the drawn area or a compartment.

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};
use geo::MultiPolygon;

use super::tools::ToolState;
use super::widgets;
use crate::common::chart::Chart;
use crate::inventory::report::create_size_histograms;
use crate::scene::{Compartment, History, Plot, Stand, TreeParts, is_tree_in_area};

#[derive(Default)]
pub(super) struct StandPanelState {
    compartment_name: String,
    /// The statistics and histograms, keyed by the area that they were computed for.
    cached_statistics: Option<(Option<MultiPolygon>, Stand, [Chart; 3])>,
}

pub(super) fn show_stand_panel(
    InMut(ui): InMut<Ui>,
    (mut plot, mut tool_state, mut history): (ResMut<Plot>, ResMut<ToolState>, ResMut<History>),
    (scene_stand, trees): (Res<Stand>, Query<TreeParts>),
    mut state: Local<StandPanelState>,
) {
    let area = tool_state.get_active_area();
    let compartment = plot.compartments.iter().find(|compartment| area.as_ref() == Some(&compartment.outline)).cloned();
    let scope = compartment
        .as_ref()
        .map_or(if area.is_some() { "The drawn area" } else { "The whole scene" }, |compartment| &compartment.name);
    egui::ComboBox::from_id_salt("scope").selected_text(scope).show_ui(ui, |ui| {
        if ui.selectable_label(area.is_none(), "The whole scene").clicked() {
            (tool_state.corners, tool_state.compartment) = (Vec::new(), None);
        }
        for Compartment { name, outline } in &plot.compartments {
            if ui.selectable_label(name == scope, name).clicked() {
                (tool_state.corners, tool_state.compartment) = (Vec::new(), Some(outline.clone()));
            }
        }
    });
    match area.clone().filter(|_| compartment.is_none()) {
        Some(outline) => drop(ui.horizontal(|ui| {
            ui.add(egui::TextEdit::singleline(&mut state.compartment_name).hint_text("Name").desired_width(110.0));
            let is_name_valid = !state.compartment_name.trim().is_empty()
                && plot.compartments.iter().all(|other| other.name != state.compartment_name.trim());
            if ui.add_enabled(is_name_valid, egui::Button::new("Save as a compartment")).clicked() {
                plot.compartments
                    .push(Compartment { name: std::mem::take(&mut state.compartment_name).trim().to_owned(), outline });
                history.has_unsaved_changes = true;
            }
        })),
        None => drop(area.is_none().then(|| ui.weak("Draw with the Area tool for a part of it."))),
    }

    state.cached_statistics.take_if(|(cached_area, ..)| scene_stand.is_changed() || *cached_area != area);
    let (_, stand, charts) = state.cached_statistics.get_or_insert_with(|| {
        let stand =
            area.as_ref().map_or(scene_stand.clone(), |area| Stand::from_trees(trees.iter(), &plot, Some(area)));
        let charts = create_size_histograms(trees.iter().filter(|tree| is_tree_in_area(tree, area.as_ref())), &plot);
        (area, stand, charts)
    });
    widgets::show_table(ui, false, stand.list_statistics().into_iter().map(|(name, value)| [name.to_owned(), value]));
    plot.imagery.is_available.then(|| ui.weak("Trees hidden under the canopy are not counted."));
    charts.iter().for_each(|chart| chart.show(ui, 90.0));
    ui.collapsing("Methods", |ui| {
        plot.lineage.list_notes().chain([Stand::EQUATIONS.to_owned()]).for_each(|remark| drop(ui.label(remark)));
    });
}
