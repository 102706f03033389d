//! Viewer panel: the selected tree's four profiles and neighbours, and a button that applies profiles to all trees.

use std::path::Path;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};

use super::metrics::CrownMetrics;
use super::model::ProfileModel;
use super::profile::{CrownRadii, LEVEL_COUNT, SIDES, compute_relative_height};
use super::profile_input::ProfileInput;
use super::scene_profiles::CrownProfiles;
use crate::common::chart::{Chart, PALETTE, SeriesStyle};
use crate::modules::ModulePanels;
use crate::modules::tree_model::{ModelRequest, ModelState};
use crate::scene::{Jobs, Plot, Selection, Stage, Tree, TreeId, TreeParts, TreeRef, have_trees_changed};

/// Number of nearest trees, enough to include the selected tree's first- and second-order neighbours.
const NEARBY_TREE_COUNT: usize = 80;

/// The panel's state.
#[derive(Resource, Default)]
pub(super) struct ProfilePanelState {
    model_path: String,
    model: Option<ProfileModel>,
    view: Option<TreeProfileView>,
}

struct TreeProfileView {
    id: TreeId,
    charts: [Chart; 2],
    metrics: CrownMetrics,
}

pub(super) fn plugin(app: &mut App) {
    let clear_view = |mut state: ResMut<ProfilePanelState>| state.view = None;
    app.init_resource::<ProfilePanelState>()
        .add_systems(Update, clear_view.run_if(have_trees_changed).in_set(Stage::Model))
        .add_panel("Crown profile", show_profile_panel);
}

fn show_profile_panel(
    InMut(ui): InMut<Ui>,
    (plot, selection, trees): (Res<Plot>, Res<Selection>, Query<TreeParts>),
    (mut state, model_state): (ResMut<ProfilePanelState>, Res<ModelState<ProfileModel>>),
    (mut commands, mut jobs): (Commands, ResMut<Jobs>),
) {
    let state = &mut *state;
    let model = state.model.as_ref().unwrap_or(ProfileModel::get_built_in());
    if ui.add_enabled(!model_state.is_busy(), egui::Button::new("Shape every crown")).clicked() {
        commands.insert_resource(ModelRequest { model: model.clone(), is_undoable: true });
    }
    ui.weak("Keeps measured outlines and profiles. Adds the attributes cpci and crown_volume_m3 to each tree.");
    let field =
        egui::TextEdit::singleline(&mut state.model_path).hint_text("Model file path (default: built-in model)");
    if ui.add(field).lost_focus() {
        let path = state.model_path.trim().to_owned();
        jobs.start(move || {
            let model = ProfileModel::from_path_or_built_in((!path.is_empty()).then(|| Path::new(&path)))?;
            Ok(move |world: &mut World| {
                let mut state = world.resource_mut::<ProfilePanelState>();
                (state.model, state.view) = (Some(model), None);
            })
        });
    }
    ui.weak(format!("The model is {}, valid for {}.", model.kind, model.format_valid_ranges()));
    ui.separator();

    let selected_id = selection.0.last().copied();
    state.view.take_if(|view| Some(view.id) != selected_id);
    if state.view.is_none() {
        state.view = selected_id.and_then(|id| TreeProfileView::from_tree(id, &trees, &plot, model));
    }
    let Some(TreeProfileView { charts, metrics, .. }) = &state.view else {
        ui.label("Select a tree to see its profile.");
        return;
    };
    ui.label(format!("CPCI {:.2}, crown volume {:.0} m³", metrics.cpci, metrics.volume_m3));
    if metrics.is_edge {
        ui.weak("Edge tree: it may have competitors outside the scene.");
    }
    charts.iter().for_each(|chart| chart.show(ui, 0.9 * ui.available_width()));
}

impl TreeProfileView {
    fn from_tree(id: TreeId, trees: &Query<TreeParts>, plot: &Plot, model: &ProfileModel) -> Option<Self> {
        let position = plot.georeference.frame.scene_from_map(trees.iter().find(|tree| *tree.id == id)?.position.0);
        let compute_distance_squared =
            |tree: &TreeRef| plot.georeference.frame.scene_from_map(tree.position.0).distance_squared(position);
        let mut nearby: Vec<_> =
            trees.iter().map(|tree| ((*tree.id != id, compute_distance_squared(&tree).to_bits()), tree)).collect();
        let nearby_count = nearby.len().min(NEARBY_TREE_COUNT);
        nearby.select_nth_unstable_by_key(nearby_count - 1, |(key, _)| *key);
        nearby[..nearby_count].sort_unstable_by_key(|(key, _)| *key);
        let nearby: Vec<Tree> = nearby[..nearby_count].iter().map(|(_, tree)| tree.to_tree()).collect();

        let profiles = CrownProfiles::from_predictions(&nearby, plot, model);
        let title = format!("Tree {}, {}", id.0, if profiles.is_measured[0] { "measured" } else { "predicted" });
        let to_stem_offset = |point: Vec2| [point.x - position.x, position.y - point.y].map(f64::from);
        let mut map = Chart::new("Neighbours", "East (m)", "North (m)");
        for &tree in [0].iter().chain(&profiles.graph.neighbours[0].tree_indices) {
            let (colour, stem) = (
                PALETTE[if tree == 0 { 0 } else { 9 }],
                plot.georeference.frame.scene_from_map(nearby[tree].position.0),
            );
            map = map.with_coloured_series(
                "",
                SeriesStyle::Line,
                colour,
                plot.georeference.frame.to_scene_ring(&nearby[tree].crown.outline).map(to_stem_offset),
            );
            map = map.with_coloured_series("", SeriesStyle::Dots, colour, [to_stem_offset(stem)]);
        }
        let profile = build_profile_chart(&title, &profiles.graph.inputs[0], &profiles.radii[0]);
        Some(Self { id, charts: [profile, map], metrics: profiles.compute_metrics(0) })
    }
}

/// Plots a crown's side view, with the south and west radii left of the stem.
fn build_profile_chart(title: &str, input: &ProfileInput, radii: &CrownRadii) -> Chart {
    let (top_m, length_m) = (input.height_m.unwrap_or(1.0), input.compute_crown_length_m().unwrap_or(1.0));
    (0..4).fold(Chart::new(title, "Radius (m)", "Height (m)"), |chart, side| {
        let sign = if side < 2 { 1.0 } else { -1.0 };
        let get_point = |level: usize| {
            [sign * radii.0[side][level], top_m - length_m * compute_relative_height(level)].map(f64::from)
        };
        chart.with_series(SIDES[side], SeriesStyle::Line, (0..LEVEL_COUNT).map(get_point))
    })
}
