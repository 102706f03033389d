//! The kiosk's touch UI.

use bevy::prelude::*;
use bevy_egui::egui::epaint::text::{FontInsert, FontPriority, InsertFontFamily};
use bevy_egui::egui::{self, Align2, Color32, Key, Modifiers, RichText, Ui};
use bevy_egui::{EguiContext, PrimaryEguiContext};

use super::{KioskState, Playlist};
use crate::render::ForestQuery;
use crate::scene::{Plot, Selection, TreeEntityMap, TreeParts, TreeRef};
use crate::viewer::camera::{CameraMode, CameraPose, TourPlayback, Viewpoint, ViewpointResolver, apply_camera_input};
use crate::viewer::canvas::Canvas;
use crate::viewer::overlay::{HIGHLIGHT_COLOUR, Overlay};

/// The logical screen size in points. The UI is scaled to this size, so that controls are large at any resolution.
const LAYOUT_SIZE: egui::Vec2 = egui::vec2(1000.0, 640.0);
const MARGIN: f32 = 22.0;
const STAFF_CORNER_RADIUS: f32 = 90.0;
const STAFF_HOLD_S: f64 = 3.0;
const KEYPAD_TIMEOUT_S: f64 = 20.0;

#[derive(Default)]
pub(super) struct KioskUiState {
    is_styled: bool,
    logo: Option<egui::TextureHandle>,
    /// The digits entered on the PIN keypad, and the time at which the keypad opened.
    keypad: Option<(String, f64)>,
}

pub(super) fn show_kiosk_ui(world: &mut World, mut ui_state: Local<KioskUiState>) -> Result {
    let Ok(mut context) = world.query_filtered::<&mut EguiContext, With<PrimaryEguiContext>>().single_mut(world) else {
        return Ok(());
    };
    let (context, playlist) = (context.get_mut().clone(), world.resource::<Playlist>());
    ui_state.apply_style(&context, playlist);
    if ui_state.handle_staff_exit(&context, playlist) {
        world.write_message(AppExit::Success);
    }
    let screen = &mut Canvas::create_root_ui(&context);
    if world.contains_resource::<crate::scene::Stand>() {
        world.run_system_cached_with(handle_visitor_input, screen)?;
        world.run_system_cached_with(show_controls, screen)?;
    } else {
        screen.painter().rect_filled(screen.max_rect(), 0.0, Color32::BLACK);
        show_card(&context, Align2::CENTER_CENTER, |ui| ui.label(&world.resource::<Playlist>().words.waiting));
    }
    if let Some(logo) = &ui_state.logo {
        egui::Area::new("logo".into())
            .anchor(Align2::RIGHT_TOP, [-MARGIN, MARGIN])
            .interactable(false)
            .show(&context, |ui| ui.add(egui::Image::new(logo).fit_to_exact_size(egui::vec2(190.0, 76.0))));
    }
    Ok(())
}

/// Shows a dark, rounded panel at the screen's edge or corner given by `anchor`.
fn show_card<T>(context: &egui::Context, anchor: Align2, add_contents: impl FnOnce(&mut Ui) -> T) -> T {
    let frame = egui::Frame::new().fill(Color32::from_black_alpha(185)).corner_radius(14).inner_margin(14);
    let area = egui::Area::new(egui::Id::new(anchor))
        .anchor(anchor, -MARGIN * anchor.to_sign())
        .default_width(LAYOUT_SIZE.x)
        .fade_in(false);
    area.show(context, |ui| frame.show(ui, add_contents).inner).inner
}

impl KioskUiState {
    fn apply_style(&mut self, context: &egui::Context, playlist: &Playlist) {
        let zoom = context.zoom_factor() * (context.viewport_rect().size() / LAYOUT_SIZE).min_elem();
        if (zoom / context.zoom_factor() - 1.0).abs() > 0.02 && context.viewport_rect().width() < 9000.0 {
            context.set_zoom_factor(zoom.clamp(0.2, 8.0));
        }
        if std::mem::replace(&mut self.is_styled, true) {
            return;
        }
        context.options_mut(|options| options.zoom_with_keyboard = false);
        context.set_theme(egui::Theme::Dark);
        context.global_style_mut(|style| {
            let [red, green, blue] = playlist.accent.0;
            style.text_styles.iter_mut().for_each(|(text_style, font)| {
                font.size = if *text_style == egui::TextStyle::Heading { 32.0 } else { 20.0 }
            });
            (style.spacing.button_padding, style.spacing.item_spacing) =
                (egui::vec2(16.0, 16.0), egui::vec2(10.0, 8.0));
            (style.visuals.override_text_color, style.interaction.selectable_labels) = (Some(Color32::WHITE), false);
            let widgets = &mut style.visuals.widgets;
            for visuals in [&mut widgets.inactive, &mut widgets.hovered, &mut widgets.active] {
                (visuals.weak_bg_fill, visuals.corner_radius) = (Color32::from_rgb(red, green, blue), 10.into());
            }
        });
        if let Some(bytes) = playlist.font_bytes.clone() {
            let font_family =
                InsertFontFamily { family: egui::FontFamily::Proportional, priority: FontPriority::Highest };
            context.add_font(FontInsert::new("operator", egui::FontData::from_owned(bytes), vec![font_family]));
        }
        self.logo = playlist.logo_image.as_ref().map(|logo| {
            context.load_texture(
                "logo",
                egui::ColorImage::from_rgba_unmultiplied([logo.width(), logo.height()].map(|side| side as usize), logo),
                default(),
            )
        });
    }

    /// Returns whether to exit. Ctrl+Shift+Q, or a long press in the top-right corner, opens the PIN keypad.
    /// If `staff_pin` is empty, the shortcut exits immediately and the long press is ignored.
    fn handle_staff_exit(&mut self, context: &egui::Context, playlist: &Playlist) -> bool {
        let (is_shortcut_pressed, now) =
            context.input_mut(|input| (input.consume_key(Modifiers::COMMAND | Modifiers::SHIFT, Key::Q), input.time));
        if playlist.staff_pin.is_empty() {
            return is_shortcut_pressed;
        }
        let corner = context.viewport_rect().right_top();
        let press = context.input(|input| input.pointer.press_origin().zip(input.pointer.press_start_time()));
        if is_shortcut_pressed
            || press.is_some_and(|(position, press_time)| {
                position.distance(corner) < STAFF_CORNER_RADIUS && now - press_time > STAFF_HOLD_S
            })
        {
            self.keypad = Some((String::new(), now));
        }
        let Some((entered_pin, open_time)) = &mut self.keypad else { return false };
        context.input(|input| {
            input.events.iter().for_each(|event| {
                if let egui::Event::Text(text) = event {
                    entered_pin.extend(text.chars().filter(char::is_ascii_digit));
                }
            });
        });
        show_card(context, Align2::CENTER_CENTER, |ui| {
            ui.label(format!("{}  {}", playlist.words.staff, "•".repeat(entered_pin.len())));
            for row in ["12345", "67890"] {
                ui.horizontal(|ui| {
                    entered_pin.extend(row.chars().filter(|digit| ui.button(format!(" {digit} ")).clicked()));
                });
            }
        });
        let (is_correct, is_finished) = (
            *entered_pin == playlist.staff_pin,
            entered_pin.len() >= playlist.staff_pin.len() || now - *open_time > KEYPAD_TIMEOUT_S,
        );
        self.keypad.take_if(|_| is_finished);
        is_correct
    }
}

fn handle_visitor_input(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (plot, forests, entity_map, playlist, trees): (
        Res<Plot>,
        ForestQuery,
        Res<TreeEntityMap>,
        Res<Playlist>,
        Query<TreeParts>,
    ),
    (mut canvas, mut pose, mut state, mut selection): (
        ResMut<Canvas>,
        ResMut<CameraPose>,
        ResMut<KioskState>,
        ResMut<Selection>,
    ),
) {
    let response = canvas.show_scene(ui);
    let overlay = Overlay::new(ui, &response, &pose);
    if ui.input(|input| {
        input.pointer.any_down() || input.pointer.any_pressed() || input.smooth_scroll_delta() != egui::Vec2::ZERO
    }) {
        if state.idle_s.replace(0.0).is_none() {
            commands.remove_resource::<TourPlayback>();
            let is_near_ground =
                pose.compute_eye_position().y - plot.terrain.height_at(pose.compute_eye_position().xz()) < 5.0;
            *pose = if is_near_ground {
                CameraPose { mode: CameraMode::Walk, ..*pose }
            } else {
                CameraPose::from_look_at(
                    CameraMode::Orbit,
                    pose.compute_eye_position(),
                    pose.compute_eye_position() + pose.distance_m * pose.compute_forward_direction(),
                )
            };
        }
        *pose = apply_camera_input(&response, true, &plot, *pose);
    }
    // Clamp the camera's focus and distance to the plot's bounds.
    if state.idle_s.is_some() {
        let bounds = plot.get_bounds();
        *pose = CameraPose { distance_m: pose.distance_m.min(2.0 * bounds.size().max_element() + 40.0), ..*pose }
            .with_ground_position(pose.focus.xz().clamp(bounds.min, bounds.max), &plot);
    }
    if let Some(position) = response.interact_pointer_pos().filter(|_| response.clicked()) {
        selection.0 = forests
            .cast_ray(overlay.compute_screen_ray(position))
            .and_then(|hit| Some(*trees.get(hit.tree?).ok()?.id))
            .into_iter()
            .collect();
    }
    if let Some(tree) = selection.0.first().and_then(|&id| trees.get(entity_map.get_entity(id)?).ok()) {
        overlay.draw_tree_outline(tree, &plot, true, 3.0, HIGHLIGHT_COLOUR);
        show_card(ui.ctx(), Align2::RIGHT_CENTER, |ui| show_tree_card(ui, tree, &plot, &playlist))
            .then(|| selection.0.clear());
    }
}

/// Returns whether the close button was clicked.
fn show_tree_card(
    ui: &mut Ui,
    tree: TreeRef,
    plot: &Plot,
    Playlist { words: labels, species: species_names, .. }: &Playlist,
) -> bool {
    let (library_species, match_kind) = plot.library.resolve_name(&tree.taxon.name);
    let is_exact_match = match_kind == crate::scene::species::NameMatch::Exact;
    let name =
        species_names.get(&tree.taxon.name).or(species_names.get(&library_species.id).filter(|_| is_exact_match));
    ui.heading(name.unwrap_or(if is_exact_match { &library_species.name } else { &tree.taxon.name }));
    (is_exact_match && !library_species.latin_name.is_empty())
        .then(|| ui.label(RichText::new(&library_species.latin_name).italics()));
    let sizes = [
        (&labels.height, format!("{:.1}", tree.sizes.height_m.value), &labels.metres),
        (&labels.diameter, format!("{:.0}", tree.sizes.dbh_cm.value), &labels.centimetres),
        (&labels.crown_width, format!("{:.1}", tree.crown.width_m), &labels.metres),
    ];
    egui::Grid::new("sizes").show(ui, |ui| {
        for (name, value, unit) in sizes {
            ui.label(name);
            ui.label(format!("{} {unit}", value.replace('.', &labels.decimal_mark)));
            ui.end_row();
        }
    });
    ui.button(&labels.close).clicked()
}

fn show_controls(
    InMut(ui): InMut<Ui>,
    (viewpoints, playlist): (ViewpointResolver, Res<Playlist>),
    (mut pose, mut state): (ResMut<CameraPose>, ResMut<KioskState>),
) {
    let (context, labels) = (ui.ctx(), &playlist.words);
    if let Some(item) = state
        .current_index
        .map(|current_index| &playlist.scene[current_index])
        .filter(|item| !item.title.is_empty() || !item.caption.is_empty())
    {
        show_card(context, Align2::LEFT_TOP, |ui| {
            ui.set_max_width(440.0);
            (!item.title.is_empty()).then(|| ui.heading(&item.title));
            (!item.caption.is_empty()).then(|| ui.label(&item.caption));
        });
    }
    show_card(context, Align2::CENTER_BOTTOM, |ui| {
        if state.idle_s.is_none() {
            return drop(ui.add(egui::Label::new(RichText::new(&labels.invitation).heading()).extend()));
        }
        ui.add(egui::Label::new(&labels.hint).extend());
        ui.horizontal(|ui| {
            for (label, viewpoint) in [
                (&labels.overview, Viewpoint::Overview),
                (&labels.walk, Viewpoint::Walk),
                (&labels.map, Viewpoint::Top),
            ] {
                ui.button(label).clicked().then(|| *pose = viewpoints.compute_pose(viewpoint));
            }
            for (label, direction) in [(&labels.closer, 1.0), (&labels.farther, -1.0)] {
                let button = ui.button(label);
                let step = direction
                    * ui.input(|input| input.unstable_dt.clamp(0.0, 0.3))
                    * f32::from(button.is_pointer_button_down_on() || button.clicked());
                match pose.mode {
                    CameraMode::Walk => pose.focus = pose.focus + 5.0 * step * pose.compute_forward_direction(),
                    _ => pose.distance_m *= (-step).exp(),
                }
            }
            ui.button(&labels.tour).clicked().then(|| state.idle_s = Some(f32::INFINITY));
            (playlist.scene.len() > 1 && ui.button(&labels.next).clicked()).then(|| state.remaining_s = 0.0);
        });
    });
}
