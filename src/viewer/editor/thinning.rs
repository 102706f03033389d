//! The thinning panel: marks trees by rule, and compares the stand before and after.

use std::collections::HashSet;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};
use geo::MultiPolygon;

use super::tools::ToolState;
use super::widgets;
use crate::scene::{Correction, Plot, Stand, Thinning, ThinningMethod, TreeParts, is_tree_in_area};
use crate::viewer::colouring::{Colouring, ThinningDisplay};

const METHODS: [(ThinningMethod, &str); 4] = [
    (ThinningMethod::FromBelow, "From below"),
    (ThinningMethod::FromAbove, "From above"),
    (ThinningMethod::Crowded, "Most crowded"),
    (ThinningMethod::Proportional, "At random"),
];

pub(super) fn show_thinning_panel(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (plot, tool_state, scene_stand, trees): (Res<Plot>, Res<ToolState>, Res<Stand>, Query<TreeParts>),
    mut colouring: ResMut<Colouring>,
    (mut rule, mut cached_comparison): (Local<Thinning>, Local<Option<(Option<MultiPolygon>, Vec<Vec<String>>)>>),
) {
    let area = tool_state.get_active_area();
    ui.horizontal_wrapped(|ui| {
        METHODS.iter().for_each(|&(method, name)| drop(ui.selectable_value(&mut rule.method, method, name)));
    });
    let format_percent = |fraction: f64, _| format!("{:.0}%", 100.0 * fraction);
    let slider = egui::Slider::new(&mut rule.basal_area_fraction, 0.0..=1.0).custom_formatter(format_percent);
    ui.add(
        slider
            .custom_parser(|text| text.trim_end_matches('%').trim().parse().ok().map(|percent: f64| percent / 100.0))
            .text("of the basal area"),
    );
    ui.horizontal(|ui| {
        for (label, bound) in ["DBH from", "to"].into_iter().zip(&mut rule.dbh_cm) {
            ui.label(label);
            ui.add(egui::DragValue::new(bound).range(0.0..=1200.0).suffix(" cm"));
        }
    });
    egui::ComboBox::from_label("Species").selected_text(rule.species.clone().unwrap_or("any".to_owned())).show_ui(
        ui,
        |ui| {
            ui.selectable_value(&mut rule.species, None, "any");
            for name in trees.iter().map(|tree| &tree.taxon.name).collect::<std::collections::BTreeSet<_>>() {
                ui.selectable_value(&mut rule.species, Some(name.clone()), name);
            }
        },
    );
    let [mark, clear] =
        ui.horizontal(|ui| ["Mark by this rule", "Clear the marks"].map(|name| ui.button(name).clicked())).inner;
    if mark || clear {
        let stand: Vec<_> = trees.iter().filter(|tree| is_tree_in_area(tree, area.as_ref())).collect();
        let marked_ids: HashSet<_> =
            if mark { rule.select_trees(&stand, &plot).into_iter().collect() } else { default() };
        let changed = stand.iter().filter(|tree| Thinning::is_marked(tree) != marked_ids.contains(tree.id));
        commands.queue(Correction::put(
            "Mark a thinning",
            changed.map(|tree| Thinning::with_mark(tree.to_tree(), marked_ids.contains(tree.id))),
        ));
    }
    ui.weak(format!(
        "It applies to the {}. The Mark tool changes single trees.",
        if area.is_some() { "drawn area" } else { "whole scene" }
    ));
    ui.separator();

    let mut display_mode = colouring.thinning_display;
    ui.horizontal(|ui| {
        ui.label("Show");
        for (choice, name) in [
            (ThinningDisplay::Before, "Before"),
            (ThinningDisplay::Marked, "Marked"),
            (ThinningDisplay::After, "After"),
        ] {
            ui.selectable_value(&mut display_mode, choice, name);
        }
    });
    colouring.reborrow().map_unchanged(|colouring| &mut colouring.thinning_display).set_if_neq(display_mode);
    cached_comparison.take_if(|(cached_area, _)| scene_stand.is_changed() || *cached_area != area);
    let (_, rows) = cached_comparison
        .get_or_insert_with(|| (area.clone(), Thinning::tabulate_comparison(|| trees.iter(), &plot, area.as_ref())));
    ui.style_mut().override_font_id = Some(egui::FontId::proportional(11.0));
    widgets::show_table(ui, true, rows.clone());
}
