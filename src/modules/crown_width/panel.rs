//! The viewer's tab: fit or load a model, calibrate it on the open scene, and resize the crowns.

use std::collections::BTreeSet;
use std::path::Path;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};

use super::calibration::CalibrationMethod;
use super::inventory::InventoryOptions;
use super::model::{BUILT_IN_MODEL_NAME, WidthModel};
use super::prediction::CalibrationOptions;
use super::resizing::{CrownResizing, SceneCalibration};
use super::scene::SceneReader;
use super::selection::{ModelSelection, ModelSpecification};
use super::validation::SamplingDesign;
use crate::common::chart::Chart;
use crate::common::error::{InFile, Result};
use crate::common::output::Output;
use crate::common::progress::NoProgress;
use crate::common::statistics::RegressionMetrics;
use crate::modules::ModulePanels;
use crate::modules::named_enum::NamedEnum;
use crate::modules::tree_model::{ModelRequest, ModelState};
use crate::scene::{Jobs, Plot, Scene, Stage, Taxon, is_scene_opened};

const CHART_HEIGHT: f32 = 190.0;
/// The open scene's name in errors.
const SCENE_NAME: &str = "This scene";

#[derive(Resource, Default)]
struct PanelState {
    inventory_options: InventoryOptions,
    specification: ModelSpecification,
    calibration_options: CalibrationOptions,
    resizes_measured: bool,
    model_path: String,
    model: Option<WidthModel>,
    /// The summary of the last operation.
    status_message: String,
    notes: Vec<String>,
    chart: Option<Chart>,
    error_message: Option<String>,
    is_busy: bool,
    /// Incremented when a scene opens, so that stale job results are discarded.
    scene_generation: u64,
}

pub(super) fn plugin(app: &mut App) {
    let reset_state = |mut state: ResMut<PanelState>| {
        *state = PanelState { model: state.model.take(), scene_generation: state.scene_generation + 1, ..default() }
    };
    app.init_resource::<PanelState>()
        .add_systems(Update, reset_state.run_if(is_scene_opened).in_set(Stage::Model))
        .add_systems(Update, receive_resizing_result.in_set(Stage::Present))
        .add_panel("Crown width", show_panel);
}

fn show_panel(InMut(ui): InMut<Ui>, mut commands: Commands, mut state: ResMut<PanelState>, taxa: Query<&Taxon>) {
    let state = &mut *state;
    ui.add_enabled_ui(!state.is_busy, |ui| {
        let species = &mut state.inventory_options.species;
        egui::ComboBox::from_label("Species").selected_text(species.as_deref().unwrap_or("all")).show_ui(ui, |ui| {
            ui.selectable_value(species, None, "all");
            for name in taxa.iter().map(|taxon| &taxon.name).collect::<BTreeSet<_>>() {
                ui.selectable_value(species, Some(name.clone()), name);
            }
        });
        show_model_controls(ui, &mut commands, state);
        if let Some(model) = &state.model {
            ui.separator();
            ui.weak(format!("Model: {}", model.description));
            show_calibration_controls(ui, &mut state.calibration_options, model);
            ui.checkbox(&mut state.resizes_measured, "Resize measured crowns too");
            if ui.button("Calibrate and resize the crowns").clicked() {
                commands.queue(request_resizing);
            }
        }
    });
    ui.separator();
    if state.is_busy {
        ui.spinner();
    } else if let Some(error_message) = &state.error_message {
        ui.colored_label(ui.visuals().warn_fg_color, error_message);
    } else if state.status_message.is_empty() {
        ui.weak("A model is fitted on the measured crowns, and resizes the modelled ones. Plots are the trees' “plot” values, or the compartments.");
    } else {
        ui.label(state.status_message.trim_end());
        state.chart.iter().for_each(|chart| chart.show(ui, CHART_HEIGHT));
        state.notes.iter().for_each(|note| drop(ui.weak(note)));
    }
}

fn show_model_controls(ui: &mut Ui, commands: &mut Commands, state: &mut PanelState) {
    let mut requested_model = None;
    ui.horizontal_wrapped(|ui| {
        if ui.button("Fit on this scene").clicked() {
            commands.queue(start_fitting);
        }
        requested_model = ui.button("Use Dahurian larch").clicked().then(|| BUILT_IN_MODEL_NAME.to_owned());
    });
    ui.checkbox(&mut state.specification.follows_paper, "Fit Dq and HDOM, with no search");
    ui.horizontal(|ui| {
        ui.add(egui::TextEdit::singleline(&mut state.model_path).hint_text("model.toml").desired_width(140.0));
        if ui.add_enabled(!state.model_path.is_empty(), egui::Button::new("Load")).clicked() {
            requested_model = Some(state.model_path.clone());
        }
        let model = state.model.as_ref().filter(|_| !state.model_path.is_empty());
        if let (true, Some(model)) = (ui.add_enabled(model.is_some(), egui::Button::new("Save")).clicked(), model) {
            let path = Path::new(&state.model_path);
            let saved = Output::claim_file(path, false).and_then(|output| {
                std::fs::write(output.path(), model.to_toml()).in_file(path).and_then(|()| output.publish())
            });
            (state.status_message, state.error_message) =
                (format!("Saved {}.", state.model_path), saved.err().map(|error| error.to_string()));
        }
    });
    match requested_model.map(|name| WidthModel::from_path(Path::new(&name))) {
        Some(Ok(model)) => {
            (state.status_message, state.notes, state.chart) =
                (format!("CW = {}", model.curve.format_formula()), Vec::new(), None);
            (state.model, state.error_message) = (Some(model), None);
        }
        Some(Err(error)) => state.error_message = Some(error.to_string()),
        None => {}
    }
}

fn show_calibration_controls(ui: &mut Ui, options: &mut CalibrationOptions, model: &WidthModel) {
    let methods = CalibrationMethod::list_supported_methods(model);
    let method = options.method.insert(options.method.filter(|method| methods.contains(method)).unwrap_or(methods[0]));
    egui::ComboBox::from_label("Calibration").selected_text(method.get_display_name()).show_ui(ui, |ui| {
        methods.iter().for_each(|&choice| drop(ui.selectable_value(method, choice, choice.get_display_name())));
    });
    let mut uses_all = options.trees.is_none();
    ui.checkbox(&mut uses_all, "On every measured crown");
    options.trees = (!uses_all).then(|| options.trees.unwrap_or(5));
    if let Some(tree_count) = &mut options.trees {
        ui.horizontal(|ui| {
            ui.add(egui::DragValue::new(tree_count).range(0..=100));
            let design = options.design.get_or_insert(SamplingDesign::Intermediate);
            egui::ComboBox::from_label("trees per plot").selected_text(design.get_name()).show_ui(ui, |ui| {
                SamplingDesign::ALL
                    .iter()
                    .for_each(|&choice| drop(ui.selectable_value(design, choice, choice.get_name())));
            });
        });
    }
}

fn start_fitting(world: &mut World) {
    let Some(scene) = Scene::from_world(world) else { return };
    let mut state = world.resource_mut::<PanelState>();
    let (options, specification, start_generation) =
        (state.inventory_options.clone(), state.specification.clone(), state.scene_generation);
    state.is_busy = true;
    let fit_model = move || -> Result<_> {
        let inventory = SceneReader::new(&scene).build_inventory(&scene, &options, SCENE_NAME.as_ref())?;
        let selection =
            ModelSelection::select_model(&inventory.plots, &specification, &NoProgress).in_file(SCENE_NAME.as_ref())?;
        let (species, sources) = (options.species.as_deref().unwrap_or("all species"), &scene.plot.lineage.sources);
        let source_names = if sources.is_empty() { "a scene".to_owned() } else { sources.join(", ") };
        let (fits, notes) = (&selection.selected_fits, [inventory.notes, selection.collect_warnings()].concat());
        let model = WidthModel::from_fits(fits, format!("{species} in {source_names}"));
        Ok((model, fits.format_summary(), fits.build_quantile_chart(), notes))
    };
    world.resource_mut::<Jobs>().start(move || {
        let result = fit_model();
        Ok(move |world: &mut World| {
            let state = world.resource_mut::<PanelState>().into_inner();
            match result {
                _ if state.scene_generation != start_generation => {}
                Ok((model, summary, chart, notes)) => {
                    (state.is_busy, state.error_message, state.model) = (false, None, Some(model));
                    (state.status_message, state.chart, state.notes) = (summary, Some(chart), notes);
                }
                Err(error) => (state.is_busy, state.error_message) = (false, Some(error.to_string())),
            }
        })
    });
}

fn request_resizing(world: &mut World) {
    let seed = world.resource::<Plot>().seed;
    let mut state = world.resource_mut::<PanelState>();
    let Some(model) = state.model.clone() else { return };
    state.is_busy = true;
    let resizing = CrownResizing {
        model,
        inventory_options: state.inventory_options.clone(),
        calibration_options: state.calibration_options,
        resizes_measured: state.resizes_measured,
        seed,
        source: SCENE_NAME.into(),
    };
    world.insert_resource(ModelRequest { model: resizing, is_undoable: true });
}

fn receive_resizing_result(mut model_state: ResMut<ModelState<CrownResizing>>, mut state: ResMut<PanelState>) {
    // The result of a request from elsewhere, such as a command, is left for its requester.
    let Some(result) = model_state.result.take_if(|_| state.is_busy) else { return };
    (state.is_busy, state.error_message) = (false, result.as_ref().err().map(ToString::to_string));
    let Ok(SceneCalibration { prediction, notes, resized_count, .. }) = result.as_deref() else { return };
    let pairs = prediction.collect_width_pairs();
    let metrics = RegressionMetrics::from_pairs(&pairs);
    state.status_message =
        format!("Plots calibrated: {}. Crowns resized: {resized_count}.", prediction.calibrations.len());
    state.status_message.extend(metrics.map(|metrics| format!("\nRMSE on the measured crowns: {:.2} m", metrics.rmse)));
    state.chart = metrics.map(|_| Chart::from_estimate_pairs("Crown width (m)", &pairs));
    state.notes.clone_from(notes);
}

#[cfg(test)]
mod tests;
