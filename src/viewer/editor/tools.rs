//! The editing tools, which handle clicks and drags on the canvas.

use bevy::ecs::system::SystemParam;
use bevy::math::DVec2;
use bevy::prelude::*;
use bevy_egui::egui::{self, Align2, Color32, Key, Modifiers, PointerButton, Ui};
use geo::{Contains, MultiPolygon, Point, Polygon};

use super::minimap::Minimap;
use super::toolbar::consume_shortcut;
use super::widgets::to_color32;
use super::{OpenPanel, TREE_PANEL};
use crate::render::{ForestQuery, SpatialIndex};
use crate::scene::{
    Correction, OpenScene, Plot, Selection, Stage, Thinning, Tree, TreeEntityMap, TreeId, TreeParts, TreeRef,
    is_scene_opened,
};
use crate::viewer::camera::{CameraPose, TourPlayback, apply_camera_input};
use crate::viewer::canvas::{Canvas, DisplayLayer};
use crate::viewer::colouring::Colouring;
use crate::viewer::notifications::Notifications;
use crate::viewer::overlay::{HIGHLIGHT_COLOUR, Overlay};

/// The maximum number of outlines drawn; more would be too small to distinguish.
const MAX_OUTLINES: usize = 6000;
const MIN_OUTLINE_PX_PER_M: f32 = 1.2;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum EditorTool {
    #[default]
    Select,
    Add,
    Move,
    Split,
    Mark,
    Measure,
    Area,
}

const TOOLS: [(EditorTool, &str, Key, &str); 7] = [
    (EditorTool::Select, "Select", Key::V, "Click a tree; Shift adds to the selection."),
    (EditorTool::Add, "Add", Key::N, "Click where a tree is missing, or drag from its centre to its edge."),
    (EditorTool::Move, "Move", Key::M, "Drag a tree."),
    (EditorTool::Split, "Split", Key::X, "Drag a line across a crown."),
    (EditorTool::Mark, "Mark", Key::K, "Click a tree to mark or unmark it for thinning."),
    (EditorTool::Measure, "Measure", Key::R, "Click two points."),
    (EditorTool::Area, "Area", Key::G, "Click the corners of an area; Escape clears it."),
];

impl EditorTool {
    pub fn get_hint(self) -> &'static str {
        TOOLS[self as usize].3
    }
}

#[derive(Resource, Default)]
pub(super) struct ToolState {
    pub tool: EditorTool,
    pub shows_points: bool,
    measure_points: Vec<Vec3>,
    /// The corners of the drawn area.
    pub corners: Vec<DVec2>,
    /// The outline of the selected compartment, used while no area is drawn.
    pub compartment: Option<MultiPolygon>,
    /// The pick result at the start of the current drag.
    drag_start: Option<PickResult>,
}

impl ToolState {
    pub fn get_active_area(&self) -> Option<MultiPolygon> {
        if self.corners.len() < 3 {
            return self.compartment.clone();
        }
        Some(Polygon::new(self.corners.iter().map(|corner| corner.to_array()).collect(), Vec::new()).into())
    }
}

pub(super) fn plugin(app: &mut App) {
    let reset_tool_state = |mut tool_state: ResMut<ToolState>| *tool_state = default();
    app.init_resource::<ToolState>()
        .add_systems(Update, reset_tool_state.run_if(is_scene_opened).in_set(Stage::Measure));
}

/// The radius within which trees are candidates for an outline pick, or neighbours of a new tree.
const NEIGHBOURHOOD_RADIUS_M: f32 = 40.0;

/// The result of a pick: the point under the pointer, and any tree at that point.
#[derive(Clone, Copy)]
struct PickResult {
    point: Vec3,
    tree: Option<TreeId>,
}

/// Looks up trees by id or by screen position.
#[derive(SystemParam)]
pub(super) struct TreeLookup<'w, 's> {
    pub plot: Res<'w, Plot>,
    pub entity_map: Res<'w, TreeEntityMap>,
    pub query: Query<'w, 's, TreeParts>,
    forests: ForestQuery<'w, 's>,
    open_scene: Res<'w, OpenScene>,
    indices: Query<'w, 's, &'static SpatialIndex>,
    layer: Res<'w, DisplayLayer>,
}

impl TreeLookup<'_, '_> {
    pub fn get_tree(&self, id: TreeId) -> Option<TreeRef<'_>> {
        self.query.get(self.entity_map.get_entity(id)?).ok()
    }

    fn pick_point(&self, overlay: &Overlay, screen_position: egui::Pos2) -> Option<PickResult> {
        if *self.layer == DisplayLayer::Trees {
            let hit = self.forests.cast_ray(overlay.compute_screen_ray(screen_position))?;
            return Some(PickResult {
                point: hit.point,
                tree: hit.tree.and_then(|tree| Some(*self.query.get(tree).ok()?.id)),
            });
        }
        let point = self.forests.cast_ray_at_ground(overlay.compute_screen_ray(screen_position))?.point;
        let map_point = Point::from(self.to_map_position(point).to_array());
        let candidates = self.find_nearby_trees(point).filter(|tree| tree.crown.outline.contains(&map_point));
        Some(PickResult {
            point,
            tree: candidates.min_by(|a, b| a.crown.area_m2.total_cmp(&b.crown.area_m2)).map(|tree| *tree.id),
        })
    }

    fn find_nearby_trees(&self, point: Vec3) -> impl Iterator<Item = TreeRef<'_>> {
        self.query.iter_many(self.forests.find_trees_near(point, NEIGHBOURHOOD_RADIUS_M)).matched()
    }

    fn to_map_position(&self, point: Vec3) -> DVec2 {
        self.plot.georeference.frame.map_from_scene(point.xz())
    }

    fn create_tree(&self, stem_base: Vec3, width_m: Option<f64>) -> crate::common::error::Result<Tree> {
        Tree::from_neighbours(
            self.entity_map.get_next_id(),
            self.to_map_position(stem_base),
            width_m,
            self.find_nearby_trees(stem_base),
            &self.plot,
        )
    }

    /// Returns the correction for dragging `tool` from `start` to `end`, which is at the same height.
    fn build_drag_correction(&self, tool: EditorTool, start: PickResult, end: Vec3) -> Option<Correction> {
        let [from, to] = [start.point, end].map(|point| self.to_map_position(point));
        match tool {
            EditorTool::Add => Some(Correction::put(
                "Add",
                self.create_tree(start.point, Some(2.0 * f64::from(start.point.distance(end)))).ok(),
            )),
            EditorTool::Move => {
                let tree = self.get_tree(start.tree?)?;
                Some(Correction::put("Move", [tree.to_tree().with_position(tree.position.0 + to - from, &self.plot)]))
            }
            _ => {
                let midpoint = Point::from(from.midpoint(to).to_array());
                let crossed = self
                    .find_nearby_trees(end)
                    .chain(self.find_nearby_trees(start.point))
                    .filter(|tree| tree.crown.outline.contains(&midpoint));
                let tree = crossed.max_by(|a, b| a.sizes.height_m.value.total_cmp(&b.sizes.height_m.value))?;
                Some(Correction::put(
                    "Split",
                    tree.to_tree().split_along_line([from, to], self.entity_map.get_next_id(), &self.plot)?,
                ))
            }
        }
    }
}

pub(super) fn show_tool_palette(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    trees: TreeLookup,
    (mut tool_state, mut selection, mut notifications): (ResMut<ToolState>, ResMut<Selection>, ResMut<Notifications>),
) {
    ui.add_space(4.0);
    ui.vertical_centered_justified(|ui| {
        for (tool, name, key, hint) in TOOLS {
            if ui
                .selectable_label(tool_state.tool == tool, name)
                .on_hover_text(format!("{hint} ({})", key.name()))
                .clicked()
                || consume_shortcut(ui, Modifiers::NONE, key)
            {
                (tool_state.tool, notifications.status_message) = (tool, String::new());
            }
        }
        ui.separator();
        let show_button = |ui: &mut Ui, min_selected: usize, name: &str, key: Key| {
            let enabled = selection.0.len() >= min_selected;
            ui.add_enabled(enabled, egui::Button::new(name)).on_hover_text(key.name()).clicked()
                || enabled && consume_shortcut(ui, Modifiers::NONE, key)
        };
        let (merge, delete) = (show_button(ui, 2, "Merge", Key::J), show_button(ui, 1, "Delete", Key::Delete));
        if merge {
            let parts: Vec<_> = selection.0.iter().filter_map(|&id| Some(trees.get_tree(id)?.to_tree())).collect();
            match Tree::from_merged_trees(&parts, &trees.plot) {
                Some(tree) => commands.queue(Correction {
                    delete: selection.0.iter().copied().filter(|&id| id != tree.id).collect(),
                    ..Correction::put("Merge", [tree])
                }),
                None => {
                    notifications.status_message = "The merged crown would exceed the maximum crown width.".to_owned();
                }
            }
        } else if delete {
            commands.queue(Correction { delete: selection.0.clone(), ..Correction::put("Delete", []) });
        }
    });
    if ui.ctx().memory(|memory| memory.top_modal_layer().is_none())
        && consume_shortcut(ui, Modifiers::NONE, Key::Escape)
    {
        (*tool_state, selection.0) = (ToolState { shows_points: tool_state.shows_points, ..default() }, Vec::new());
    }
}

pub(super) fn handle_canvas_input(
    InMut(ui): InMut<Ui>,
    mut commands: Commands,
    (trees, colouring): (TreeLookup, Res<Colouring>),
    (mut canvas, mut pose, mut tool_state): (ResMut<Canvas>, ResMut<CameraPose>, ResMut<ToolState>),
    (mut selection, mut panel, mut notifications): (ResMut<Selection>, ResMut<OpenPanel>, ResMut<Notifications>),
    mut minimap: Local<Minimap>,
) {
    let response = canvas.show_scene(ui);
    if response.rect.size().min_elem() < 8.0 {
        return;
    }
    let (overlay, plot, tool) = (Overlay::new(ui, &response, &pose), &trees.plot, tool_state.tool);
    let is_drag_tool = matches!(tool, EditorTool::Add | EditorTool::Move | EditorTool::Split);
    let pick_at_pointer = || trees.pick_point(&overlay, response.interact_pointer_pos()?);
    // Position a new tree at the ray's terrain intersection, ignoring occluding trees.
    let pick_ground = |position: egui::Pos2| {
        trees
            .forests
            .cast_ray_at_ground(overlay.compute_screen_ray(position))
            .map(|hit| PickResult { point: hit.point, tree: None })
    };

    if response.clicked() {
        let (hit, tree) = (pick_at_pointer(), pick_at_pointer().and_then(|hit| trees.get_tree(hit.tree?)));
        match tool {
            EditorTool::Add => {
                let added = response
                    .interact_pointer_pos()
                    .and_then(pick_ground)
                    .and_then(|hit| notifications.report_error(trees.create_tree(hit.point, None)));
                selection.0 = added.iter().map(|tree| tree.id).collect();
                added.into_iter().for_each(|tree| commands.queue(Correction::put("Add", [tree])));
            }
            EditorTool::Mark => tree.into_iter().for_each(|tree| {
                commands
                    .queue(Correction::put("Mark", [Thinning::with_mark(tree.to_tree(), !Thinning::is_marked(&tree))]));
            }),
            EditorTool::Measure => {
                tool_state.measure_points = tool_state
                    .measure_points
                    .iter()
                    .copied()
                    .filter(|_| tool_state.measure_points.len() == 1)
                    .chain(hit.map(|hit| hit.point))
                    .collect();
            }
            EditorTool::Area => tool_state.corners.extend(hit.map(|hit| trees.to_map_position(hit.point))),
            _ => {
                let (id, is_additive) = (tree.map(|tree| *tree.id), ui.input(|input| input.modifiers.shift));
                let was_selected = is_additive && id.is_some_and(|id| selection.0.contains(&id));
                selection.0.retain(|&other| is_additive && Some(other) != id);
                selection.0.extend(id.filter(|_| !was_selected));
                // Switch to the Tree panel only from Stand or from no panel, as other panels may use the selection.
                panel.0 =
                    if id.is_some() && panel.0.is_none_or(|open| open == "Stand") { Some(TREE_PANEL) } else { panel.0 };
            }
        }
    }
    if is_drag_tool && response.drag_started_by(PointerButton::Primary) {
        let start = ui.input(|input| input.pointer.press_origin());
        tool_state.drag_start = start.and_then(|position| {
            if tool == EditorTool::Add { pick_ground(position) } else { trees.pick_point(&overlay, position) }
        });
    }
    let intersect_drag_plane = |drag_start: PickResult| {
        overlay
            .compute_screen_ray(response.interact_pointer_pos()?)
            .plane_intersection_point(drag_start.point, InfinitePlane3d::new(Vec3::Y))
    };
    if let Some((drag_start, end)) =
        tool_state.drag_start.and_then(|drag_start| Some((drag_start, intersect_drag_plane(drag_start)?)))
    {
        overlay.draw_line([drag_start.point, end], 2.0, Color32::WHITE);
        if let Some(correction) =
            trees.build_drag_correction(tool, drag_start, end).filter(|correction| !correction.put.is_empty())
        {
            correction.put.iter().for_each(|tree| {
                overlay.draw_tree_outline(
                    tree.as_parts(),
                    plot,
                    *trees.layer == DisplayLayer::Trees,
                    2.0,
                    Color32::WHITE,
                );
            });
            if response.drag_stopped() {
                selection.0 = correction.put.iter().map(|tree| tree.id).collect();
                commands.queue(correction);
            }
        }
    }
    tool_state.drag_start.take_if(|_| !response.dragged());

    overlay.draw_terrain_section(plot);
    draw_annotations(&overlay, &trees, &colouring, &tool_state, &selection);
    overlay.draw_compass_and_scale();
    let next_pose =
        minimap.show_minimap(ui, overlay.rect, plot, apply_camera_input(&response, !is_drag_tool, plot, *pose));
    if pose.set_if_neq(next_pose) {
        commands.remove_resource::<TourPlayback>();
    }
}

fn draw_annotations(
    overlay: &Overlay,
    trees: &TreeLookup,
    colouring: &Colouring,
    tool_state: &ToolState,
    selection: &Selection,
) {
    let (plot, view) = (&trees.plot, &overlay.view);
    if *trees.layer == DisplayLayer::Outlines {
        let mut instances: Vec<_> = trees
            .indices
            .iter_many(trees.open_scene.get_forest())
            .matched()
            .flat_map(|index| {
                index.query_instances(|bounds| {
                    view.intersects_frustum(bounds) && view.compute_px_per_m(bounds) > MIN_OUTLINE_PX_PER_M
                })
            })
            .collect();
        if instances.len() > MAX_OUTLINES || instances.is_empty() {
            overlay.draw_label(
                overlay.rect.center_top() + egui::vec2(0.0, 10.0),
                Align2::CENTER_TOP,
                "Zoom in to see every outline.".to_owned(),
            );
            instances.sort_by(|a, b| {
                a.stem_base.distance_squared(view.eye).total_cmp(&b.stem_base.distance_squared(view.eye))
            });
        }
        for tree in trees.query.iter_many(instances.iter().take(MAX_OUTLINES).map(|instance| instance.entity)).matched()
        {
            overlay.draw_tree_outline(
                tree,
                plot,
                false,
                1.2,
                colouring.get_tree_colour(tree).map_or(HIGHLIGHT_COLOUR, to_color32),
            );
        }
    }
    plot.points
        .as_ref()
        .filter(|_| tool_state.shows_points)
        .inspect(|points| overlay.draw_points(points, &selection.0));
    for tree in selection.0.iter().filter_map(|&id| trees.get_tree(id)) {
        overlay.draw_tree_outline(
            tree,
            plot,
            *trees.layer == DisplayLayer::Trees,
            2.5,
            Color32::from_rgb(90, 230, 255),
        );
    }
    let project_to_ground = |point: Vec2| plot.terrain.point_at(point);
    for polygon in plot.compartments.iter().flat_map(|compartment| &compartment.outline) {
        overlay.draw_line(plot.georeference.frame.to_scene_ring(polygon).map(project_to_ground), 1.5, Color32::WHITE);
    }
    for polygon in tool_state.compartment.iter().flatten().filter(|_| tool_state.corners.is_empty()) {
        overlay.draw_line(plot.georeference.frame.to_scene_ring(polygon).map(project_to_ground), 2.0, HIGHLIGHT_COLOUR);
    }
    let corners: Vec<_> = tool_state
        .corners
        .iter()
        .map(|&corner| project_to_ground(plot.georeference.frame.scene_from_map(corner)))
        .collect();
    overlay.draw_line(corners.iter().chain(corners.first()).copied(), 2.0, HIGHLIGHT_COLOUR);
    overlay.draw_line(tool_state.measure_points.iter().copied(), 2.0, HIGHLIGHT_COLOUR);
    for position in corners.iter().chain(&tool_state.measure_points).filter_map(|&point| overlay.project_point(point)) {
        overlay.painter.circle_filled(position, 4.0, HIGHLIGHT_COLOUR);
    }
    if let [from, to] = tool_state.measure_points[..]
        && let Some(position) = overlay.project_point(to)
    {
        let text = format!(
            "{:.1} m distance\n{:.1} m horizontal\n{:+.1} m vertical",
            from.distance(to),
            from.xz().distance(to.xz()),
            to.y - from.y
        );
        overlay.draw_label(position + egui::vec2(10.0, 0.0), Align2::LEFT_CENTER, text);
    }
}
