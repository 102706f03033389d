//! The viewer's tab, which loads or trains a model, shows its validation and classifies the scene's trees.

use std::path::PathBuf;
use std::sync::Arc;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};

use super::model::SpeciesModel;
use super::species_assignment::{SpeciesAssignment, describe_conflicts, summarise_predictions};
use super::training::TrainingOptions;
use crate::common::chart::Chart;
use crate::common::error::{Error, Result};
use crate::common::progress::NoProgress;
use crate::import::is_table;
use crate::modules::ModulePanels;
use crate::modules::named_enum::NamedEnum;
use crate::modules::tree_model::{ModelRequest, ModelState};
use crate::scene::{Jobs, Plot, Stage};

#[derive(Resource, Default)]
struct PanelState {
    path: String,
    model: Option<(Arc<SpeciesModel>, [Chart; 2])>,
    is_busy: bool,
    status_message: String,
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<PanelState>()
        .add_systems(Update, receive_classification.in_set(Stage::Present))
        .add_panel("LiDAR", show_panel);
}

fn show_panel(
    InMut(ui): InMut<Ui>,
    (mut state, model_state): (ResMut<PanelState>, Res<ModelState<SpeciesAssignment>>),
    (mut commands, mut jobs): (Commands, ResMut<Jobs>),
    plot: Res<Plot>,
) {
    let is_busy = state.is_busy || model_state.is_busy();
    ui.label("Open a species model, or a table of files and species to train one on.");
    ui.add_enabled_ui(!is_busy, |ui| {
        ui.add(egui::TextEdit::singleline(&mut state.path).hint_text("species.json or labels.csv"));
        ui.horizontal(|ui| {
            let (entered_path, seed) = (PathBuf::from(state.path.trim()), plot.seed);
            if ui.add_enabled(!state.path.trim().is_empty(), egui::Button::new("Open")).clicked() {
                start_loading(&mut state, &mut jobs, seed, || Some(entered_path));
            }
            if ui.button("Browse…").clicked() {
                start_loading(&mut state, &mut jobs, seed, || rfd::FileDialog::new().pick_file());
            }
            let model = state.model.as_ref().map(|(model, _)| model.clone());
            if let (true, Some(model)) =
                (ui.add_enabled(model.is_some(), egui::Button::new("Classify the trees")).clicked(), model)
            {
                let assignment = SpeciesAssignment { model, source: "This scene".into() };
                commands.insert_resource(ModelRequest { model: assignment, is_undoable: true });
            }
        });
    });
    if is_busy {
        ui.spinner();
    }
    if !state.status_message.is_empty() {
        ui.label(&state.status_message);
    }
    let Some((model, charts)) = &state.model else { return };
    ui.separator();
    ui.strong(model.format_accuracy_summary());
    charts.iter().for_each(|chart| chart.show(ui, 190.0));
    egui::ScrollArea::horizontal().show(ui, |ui| {
        egui::Grid::new("confusion").striped(true).min_col_width(0.0).show(ui, |ui| {
            for row in model.build_confusion_table(&model.nested_metrics) {
                row.iter().for_each(|cell| drop(ui.small(cell)));
                ui.end_row();
            }
        });
    });
    for species in &model.species {
        let (name, habits) = (species.halle_model.get_name(), species.halle_model.get_growth_habits());
        ui.label(format!("{}: {name}. Branches {}; growth {}.", species.name, habits.branches, habits.growth));
    }
}

/// Loads or trains a model in a background job. `choose_path` may block on a dialog.
fn start_loading(
    state: &mut PanelState,
    jobs: &mut Jobs,
    seed: u64,
    choose_path: impl FnOnce() -> Option<PathBuf> + Send + 'static,
) {
    state.is_busy = true;
    jobs.start(move || {
        let result = load_or_train_model(choose_path(), seed);
        Ok(|world: &mut World| {
            let state = world.resource_mut::<PanelState>().into_inner();
            state.is_busy = false;
            match result {
                Ok((path, model)) => {
                    let charts = [model.build_quadrant_chart(), model.build_subset_size_chart()];
                    (state.path, state.status_message) = (path.display().to_string(), model.notes.join(" "));
                    state.model = Some((Arc::new(model), charts));
                }
                Err(error) => state.status_message = error.to_string(),
            }
        })
    });
}

fn load_or_train_model(path: Option<PathBuf>, seed: u64) -> Result<(PathBuf, SpeciesModel)> {
    let path = path.ok_or_else(|| Error::System("No file was chosen.".to_owned()))?;
    let model = if is_table(&path) {
        TrainingOptions::new(path.clone()).train_model(seed, &NoProgress)?
    } else {
        SpeciesModel::from_file(&path)?
    };
    Ok((path, model))
}

fn receive_classification(mut model_state: ResMut<ModelState<SpeciesAssignment>>, mut state: ResMut<PanelState>) {
    // Without a model the panel has made no request, so any result is left for its requester.
    let Some((model, _)) = &state.model else { return };
    state.status_message = match model_state.result.take() {
        Some(Ok(classification)) => {
            let mut lines = summarise_predictions(model, classification.clouds.iter().map(|cloud| &cloud.result));
            lines.extend(describe_conflicts(classification.conflict_count));
            lines.join(" ")
        }
        Some(Err(error)) => error.to_string(),
        None => return,
    };
}
