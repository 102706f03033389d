//! The editor window: toolbar, tools, panels and file operations.

mod bookmarks;
mod designer;
mod dialogs;
mod files;
mod inspector;
mod legend;
mod light;
mod minimap;
mod stand;
mod thinning;
mod toolbar;
mod tools;
mod widgets;

use bevy::prelude::*;
use bevy_egui::egui::{self, Ui};
use bevy_egui::{EguiContext, EguiPrimaryContextPass, PrimaryEguiContext};

use super::canvas::Canvas;
use crate::modules::{ModulePanels, PanelRegistry};
use crate::scene::{Plot, Stand};

const TOOLS_WIDTH: f32 = 84.0;
const PANELS_WIDTH: f32 = 330.0;
const TREE_PANEL: &str = "Tree";

/// The name of the open panel, or `None` if all are closed.
#[derive(Resource)]
struct OpenPanel(Option<&'static str>);

pub(super) fn plugin(app: &mut App) {
    // The initial pose is computed before the first UI layout, so subtract the panel widths here.
    let display_size_px = &mut app.world_mut().resource_mut::<Canvas>().display_size_px;
    display_size_px.x = (display_size_px.x - TOOLS_WIDTH - PANELS_WIDTH).max(100.0);
    let module_panels = std::mem::take(&mut *app.world_mut().get_resource_or_init::<PanelRegistry>());
    app.add_plugins((files::plugin, tools::plugin))
        .init_resource::<Stand>()
        .insert_resource(OpenPanel(Some("Stand")))
        .add_panel("Stand", stand::show_stand_panel)
        .add_panel(TREE_PANEL, inspector::show_inspector_panel)
        .add_panel("Colour", legend::show_legend_panel)
        .add_panel("Thinning", thinning::show_thinning_panel)
        .add_panel("Light", light::show_light_panel)
        .add_panel("Bookmarks", bookmarks::show_bookmarks_panel)
        .add_panel("Designer", designer::show_designer_panel)
        .add_systems(EguiPrimaryContextPass, show_editor_ui.run_if(resource_exists::<Plot>));
    app.world_mut().resource_mut::<PanelRegistry>().0.extend(module_panels.0);
}

/// Runs `system` with `ui` as its input.
fn run_ui_system<M>(world: &mut World, ui: &mut Ui, system: impl IntoSystem<InMut<'static, Ui>, (), M> + 'static) {
    world.run_system_cached_with(system, ui).expect("the viewer's resources exist");
}

fn show_editor_ui(world: &mut World) -> Result {
    let context =
        world.query_filtered::<&mut EguiContext, With<PrimaryEguiContext>>().single_mut(world)?.get_mut().clone();
    widgets::apply_style(&context);
    let screen = &mut Canvas::create_root_ui(&context);
    egui::Panel::top("toolbar").show(screen, |ui| run_ui_system(world, ui, toolbar::show_toolbar));
    egui::Panel::bottom("status").show(screen, |ui| run_ui_system(world, ui, toolbar::show_status_bar));
    egui::Panel::left("tools")
        .resizable(false)
        .exact_size(TOOLS_WIDTH)
        .show(screen, |ui| run_ui_system(world, ui, tools::show_tool_palette));
    if let Some(open_panel) = world.resource::<OpenPanel>().0 {
        egui::Panel::right("panels")
            .default_size(PANELS_WIDTH)
            .size_range(280.0..=700.0)
            .show(screen, |ui| show_panels(world, ui, open_panel));
    }
    run_ui_system(world, screen, tools::handle_canvas_input);
    run_ui_system(world, screen, dialogs::show_dialogs);
    Ok(())
}

fn show_panels(world: &mut World, ui: &mut Ui, open_panel: &'static str) {
    let panels = world.resource::<PanelRegistry>().0.clone();
    ui.add_space(4.0);
    ui.horizontal_wrapped(|ui| {
        for (name, _) in &panels {
            ui.selectable_value(&mut world.resource_mut::<OpenPanel>().0, Some(name), *name);
        }
    });
    ui.separator();
    egui::ScrollArea::vertical().id_salt(open_panel).auto_shrink(false).show(ui, |ui| {
        let failure = panels
            .iter()
            .find(|(name, _)| *name == open_panel)
            .and_then(|(_, system)| world.run_system_with(*system, ui).err());
        failure.map(|error| ui.colored_label(egui::Color32::LIGHT_RED, error.to_string()));
    });
}
