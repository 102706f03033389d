//! 2D lines and labels, drawn over the scene at projected 3D positions.

use bevy::prelude::*;
use bevy_egui::egui::{self, Align2, Color32, FontId, Pos2, Stroke};

use super::camera::{CameraMode, CameraPose, SLAB_HALF_DEPTH_M};
use crate::common::chart::{PALETTE, round_up_step};
use crate::render::CameraView;
use crate::scene::{Plot, TreeId, TreeRef};

pub(super) const HIGHLIGHT_COLOUR: Color32 = Color32::from_rgb(255, 232, 96);
const MAX_POINTS: usize = 40_000;
const BACKGROUND_COLOUR: Color32 = Color32::from_black_alpha(170);
const GROUND_COLOUR: Color32 = Color32::from_rgb(92, 74, 54);

pub(super) struct Overlay {
    pub painter: egui::Painter,
    pub rect: egui::Rect,
    pub view: CameraView,
    pose: CameraPose,
}

impl Overlay {
    pub fn new(ui: &egui::Ui, canvas: &egui::Response, pose: &CameraPose) -> Self {
        let rect = canvas.rect;
        Self {
            painter: ui.painter_at(rect),
            rect,
            view: pose.to_camera_view(Vec2::new(rect.width(), rect.height())),
            pose: *pose,
        }
    }

    pub fn compute_screen_ray(&self, position: Pos2) -> Ray3d {
        self.view.compute_screen_ray(Vec2::new(position.x - self.rect.left(), position.y - self.rect.top()))
    }

    pub fn project_point(&self, point: Vec3) -> Option<Pos2> {
        self.view.project_point(point).map(|position| self.rect.min + egui::vec2(position.x, position.y))
    }

    pub fn draw_line(&self, points: impl IntoIterator<Item = Vec3>, width: f32, colour: Color32) {
        let positions: Vec<_> = points.into_iter().map(|point| self.project_point(point)).collect();
        for segment in positions.split(Option::is_none).filter(|segment| segment.len() > 1) {
            self.painter.line(segment.iter().flatten().copied().collect(), Stroke::new(width, colour));
        }
    }

    pub fn draw_label(&self, position: Pos2, anchor: Align2, text: String) {
        let galley = self.painter.layout_no_wrap(text, FontId::proportional(14.0), Color32::WHITE);
        let rect = anchor.anchor_size(position, galley.size() + egui::vec2(10.0, 6.0));
        self.painter.rect_filled(rect, 4.0, BACKGROUND_COLOUR);
        self.painter.galley(rect.min + egui::vec2(5.0, 3.0), galley, Color32::WHITE);
    }

    /// Draws the crown outline on the ground or, if `is_3d`, at mid-crown height with a line from stem base to top.
    pub fn draw_tree_outline(&self, tree: TreeRef, plot: &Plot, is_3d: bool, width: f32, colour: Color32) {
        let (stem_base, sizes) = (plot.get_stem_base(*tree.position), tree.sizes);
        let mid_crown_m = stem_base.y + sizes.crown_base_m.midpoint(sizes.height_m.value) as f32;
        let to_3d =
            |point: Vec2| if is_3d { Vec3::new(point.x, mid_crown_m, point.y) } else { plot.terrain.point_at(point) };
        self.draw_line(plot.georeference.frame.to_scene_ring(&tree.crown.outline).map(to_3d), width, colour);
        if is_3d {
            self.draw_line(
                (0..=8).map(|step| stem_base + step as f32 / 8.0 * sizes.height_m.value as f32 * Vec3::Y),
                width,
                colour,
            );
        }
    }

    /// Draws LiDAR `points` coloured by tree: those of `selected_ids` or, if that is empty, a uniform subsample.
    pub fn draw_points(&self, points: &[(Vec3, u32)], selected_ids: &[TreeId]) {
        let (mut mesh, stride) =
            (egui::Mesh::default(), if selected_ids.is_empty() { points.len() / MAX_POINTS + 1 } else { 1 });
        let is_shown = |(point, id): &&(Vec3, u32)| {
            self.view.is_in_slab(*point)
                && (selected_ids.is_empty() || *id != 0 && selected_ids.contains(&TreeId::from_point_label(*id)))
        };
        for (point, id) in points.iter().step_by(stride).filter(is_shown).take(MAX_POINTS) {
            let [red, green, blue] =
                if *id == 0 { [200; 3] } else { PALETTE[1 + *id as usize % (PALETTE.len() - 1)].0 };
            self.project_point(*point).inspect(|&position| {
                mesh.add_colored_rect(
                    egui::Rect::from_center_size(position, egui::Vec2::splat(2.0)),
                    Color32::from_rgb(red, green, blue),
                );
            });
        }
        self.painter.add(mesh);
    }

    /// In profile mode, draws the terrain's cross-section: opaque up to the slab's minimum elevation,
    /// and translucent up to its maximum so that stems stay visible.
    pub fn draw_terrain_section(&self, plot: &Plot) {
        if self.pose.mode == CameraMode::Profile {
            self.fill_ground(plot, f32::min, GROUND_COLOUR.gamma_multiply(0.55));
            self.fill_ground(plot, f32::max, GROUND_COLOUR);
        }
    }

    /// `select_y` reduces the screen y coordinates of the terrain samples across the slab.
    fn fill_ground(&self, plot: &Plot, select_y: fn(f32, f32) -> f32, colour: Color32) {
        let mut mesh = egui::Mesh::default();
        for step in 0..=128 {
            let x = self.rect.left() + self.rect.width() * step as f32 / 128.0;
            let ray = self.compute_screen_ray(egui::pos2(x, 0.0));
            let depth_m = (self.pose.focus - ray.origin).dot(*ray.direction);
            let samples = [-SLAB_HALF_DEPTH_M, 0.0, SLAB_HALF_DEPTH_M]
                .map(|offset_m| plot.terrain.point_at(ray.get_point(depth_m + offset_m).xz()));
            let y = samples
                .into_iter()
                .filter_map(|point| Some(self.project_point(point)?.y))
                .reduce(select_y)
                .unwrap_or_default();
            mesh.colored_vertex(egui::pos2(x, y), colour);
            mesh.colored_vertex(egui::pos2(x, self.rect.bottom().max(y)), colour);
            if step > 0 {
                mesh.add_triangle(2 * step - 2, 2 * step - 1, 2 * step);
                mesh.add_triangle(2 * step - 1, 2 * step + 1, 2 * step);
            }
        }
        self.painter.add(mesh);
    }

    /// Draws a north arrow and, except in fly and walk modes, a scale bar.
    pub fn draw_compass_and_scale(&self) {
        let (centre, north) =
            (self.rect.right_top() + egui::vec2(-34.0, 34.0), egui::vec2(self.pose.yaw.sin(), -self.pose.yaw.cos()));
        self.painter.circle_filled(centre, 25.0, BACKGROUND_COLOUR);
        let arrow = vec![
            centre + 9.0 * north,
            centre - 14.0 * north - 7.0 * north.rot90(),
            centre - 14.0 * north + 7.0 * north.rot90(),
        ];
        self.painter.add(egui::Shape::convex_polygon(arrow, Color32::from_rgb(235, 90, 70), Stroke::NONE));
        self.painter.text(
            centre + 16.0 * north,
            Align2::CENTER_CENTER,
            "N",
            FontId::proportional(13.0),
            Color32::WHITE,
        );
        if !matches!(self.pose.mode, CameraMode::Fly | CameraMode::Walk) {
            let m_per_point = self.pose.compute_view_height_m() / self.rect.height();
            let length_m = round_up_step(f64::from(70.0 * m_per_point));
            let end = self.rect.right_bottom() - egui::vec2(16.0, 16.0);
            let bar = [end - egui::vec2(length_m as f32 / m_per_point, 0.0), end];
            self.painter.line_segment(bar, Stroke::new(7.0, BACKGROUND_COLOUR));
            self.painter.line_segment(bar, Stroke::new(3.0, Color32::WHITE));
            self.draw_label(end - egui::vec2(0.0, 6.0), Align2::RIGHT_BOTTOM, format!("{length_m} m"));
        }
    }
}
