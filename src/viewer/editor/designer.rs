//! The tree designer: edits every Weber–Penn parameter, and regenerates the preview on each change.

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};
use image::RgbImage;

use super::widgets;
use crate::common::chart::load_texture;
use crate::common::error::{Error, Result};
use crate::common::output::Output;
use crate::common::random::SeededRng;
use crate::growth::{Detail, GeneratedTree, TreeMeasurements, generate_crown_outline};
use crate::scene::species::{ParameterEntry, ParameterScope, Parameters, Shape, Species};
use crate::scene::{History, Plot};
use crate::sensor::{PreviewDirection, render_preview};
use crate::viewer::notifications::Notifications;

const PREVIEW_SIZE_PX: IVec2 = IVec2::new(300, 260);

/// The inputs of the preview image.
#[derive(Clone, PartialEq)]
struct PreviewInputs {
    species: String,
    parameters: Parameters,
    /// The target DBH; `None` for a tree that is not fitted to measurements.
    dbh_cm: Option<f64>,
}

#[derive(Default)]
pub(super) struct DesignerState {
    design: Option<PreviewInputs>,
    rendered_design: Option<PreviewInputs>,
    render_job: Option<JoinHandle<Result<RgbImage>>>,
    preview: Option<egui::TextureHandle>,
    error_message: Option<String>,
    file_name: String,
}

impl PreviewInputs {
    fn build_species(&self, id: &str, plot: &Plot) -> Result<Species> {
        plot.library
            .resolve_name(&self.species)
            .0
            .with_parameters(id, self.parameters.clone())
            .map_err(|error| Error::System(error.to_string()))
    }

    fn render_preview(&self, plot: &Plot) -> Result<RgbImage> {
        let species = Arc::new(self.build_species(&self.species, plot)?);
        let tree = self.dbh_cm.map_or_else(
            || GeneratedTree::grow_unconstrained_tree(&species, 0),
            |dbh_cm| {
                let (allometry, height_m) = (&species.allometry, species.allometry.predict_height_m(dbh_cm));
                let outline = generate_crown_outline(
                    allometry.predict_crown_width_m(dbh_cm) as f32,
                    0.1,
                    &mut SeededRng::new(0, 0),
                );
                let sizes = TreeMeasurements {
                    height_m: height_m as f32,
                    dbh_cm: dbh_cm as f32,
                    crown_base_m: allometry.predict_crown_base_m(height_m) as f32,
                    outline,
                };
                GeneratedTree::grow_fitted_tree(&species, &sizes, 0.0, 0)
            },
        )?;
        Ok(render_preview(&tree.build_mesh(Detail::Full), PreviewDirection::Side, PREVIEW_SIZE_PX))
    }

    fn save_species_file(&self, path: &Path, plot: &Plot) -> Result<()> {
        let species = self.build_species(&path.file_stem().unwrap_or_default().to_string_lossy(), plot)?;
        let output = Output::claim_file(path, false)?;
        output.write_contents(species.source_text())?;
        output.publish().map(drop)
    }
}

pub(super) fn show_designer_panel(
    InMut(ui): InMut<Ui>,
    (mut plot, mut history, mut notifications): (ResMut<Plot>, ResMut<History>, ResMut<Notifications>),
    mut designer: Local<DesignerState>,
) {
    let DesignerState { design, rendered_design, render_job, preview, error_message, file_name } = &mut *designer;
    let create_design = |id: &str| PreviewInputs {
        species: id.to_owned(),
        parameters: plot.library.resolve_name(id).0.parameters.clone(),
        dbh_cm: Some(35.0),
    };
    let design = design.get_or_insert_with(|| create_design("broadleaf"));
    ui.horizontal(|ui| {
        widgets::show_species_menu(ui, &design.species, &plot.library).inspect(|id| *design = create_design(id));
        if ui
            .checkbox(&mut design.dbh_cm.is_some(), "Fit to DBH")
            .on_hover_text("As in a scene. Otherwise its size is unconstrained.")
            .clicked()
        {
            design.dbh_cm = design.dbh_cm.xor(Some(35.0));
        }
        design.dbh_cm.as_mut().map(|dbh_cm| ui.add(egui::DragValue::new(dbh_cm).range(2.0..=200.0).suffix(" cm")));
    });
    if let Some(Ok(result)) = render_job.take_if(|job| job.is_finished()).map(JoinHandle::join) {
        *error_message =
            result.map(|image| *preview = Some(load_texture(ui.ctx(), &image))).err().map(|error| error.to_string());
    }
    if render_job.is_none() && rendered_design.as_ref() != Some(design) {
        let (requested_design, plot) = (rendered_design.insert(design.clone()).clone(), plot.clone());
        *render_job = Some(std::thread::spawn(move || requested_design.render_preview(&plot)));
    }
    preview.as_ref().map(|preview| ui.image(preview));
    error_message.as_ref().map(|message| ui.colored_label(egui::Color32::LIGHT_RED, message));

    ui.add_enabled_ui(error_message.is_none() && render_job.is_none(), |ui| {
        if ui.button("Use for this species in the scene").clicked()
            && let Some(species) = notifications.report_error(design.build_species(&design.species, &plot))
        {
            Arc::make_mut(&mut plot.library).add_species(species);
            history.has_unsaved_changes = true;
        }
        ui.horizontal(|ui| {
            ui.add(egui::TextEdit::singleline(file_name).hint_text("my-tree.toml").desired_width(150.0));
            if ui.add_enabled(!file_name.trim().is_empty(), egui::Button::new("Save species file")).clicked() {
                let path = Path::new(file_name.trim()).with_extension("toml");
                notifications
                    .report_error(design.save_species_file(&path, &plot))
                    .inspect(|()| notifications.status_message = format!("Saved {}.", path.display()));
            }
        });
    });
    ui.separator();
    egui::ScrollArea::both().show(ui, |ui| show_parameter_editor(ui, &mut design.parameters));
}

fn show_parameter_editor(ui: &mut Ui, parameters: &mut Parameters) {
    for (name, shape) in [("shape", &mut parameters.shape), ("leaf_distribution", &mut parameters.leaf_distribution)] {
        egui::ComboBox::from_label(name).selected_text(format!("{shape:?}")).show_ui(ui, |ui| {
            Shape::BY_PAPER_INDEX.map(|choice| ui.selectable_value(shape, choice, format!("{choice:?}")))
        });
    }
    ui.spacing_mut().interact_size.x = 34.0;
    for (scope, heading) in [
        (ParameterScope::Individual, "Differs between trees"),
        (ParameterScope::Species, "The same in the whole species"),
    ] {
        ui.strong(heading);
        egui::Grid::new(heading).striped(true).show(ui, |ui| {
            for ParameterEntry { name, description, values, range: [min, max], .. } in
                parameters.list_entries().into_iter().filter(|entry| entry.scope == scope)
            {
                ui.label(name).on_hover_text(description.trim());
                ui.horizontal(|ui| {
                    for value in values {
                        let field =
                            egui::DragValue::new(value).range(min..=max).speed(f64::from(max - min).min(200.0) / 500.0);
                        ui.add(if name == "levels" { field.fixed_decimals(0) } else { field.max_decimals(3) });
                    }
                });
                ui.end_row();
            }
        });
    }
    parameters.levels = parameters.levels.round();
}
