//! The minimap: the whole plot with a camera marker. A click moves the camera to that position.

use std::sync::{Arc, Weak};

use bevy::prelude::*;
use bevy_egui::egui::{self, Color32, Stroke, Ui};
use image::RgbImage;

use crate::common::chart::load_texture;
use crate::scene::Plot;
use crate::viewer::camera::CameraPose;
use crate::viewer::overlay::HIGHLIGHT_COLOUR;

const MINIMAP_SIZE: f32 = 130.0;

/// The source ground image, as the cache key, and its thumbnail texture.
#[derive(Default)]
pub(super) struct Minimap(Option<(Weak<RgbImage>, egui::TextureHandle)>);

impl Minimap {
    pub fn show_minimap(&mut self, ui: &mut Ui, canvas: egui::Rect, plot: &Plot, pose: CameraPose) -> CameraPose {
        let (ground_image, bounds) = (&plot.ground.image, plot.get_bounds());
        self.0.take_if(|(source, _)| source.as_ptr() != Arc::as_ptr(ground_image));
        let create_thumbnail = || image::imageops::thumbnail(&**ground_image, 256, 256);
        let (_, thumbnail) =
            self.0.get_or_insert_with(|| (Arc::downgrade(ground_image), load_texture(ui.ctx(), &create_thumbnail())));
        let size = bounds.size() * MINIMAP_SIZE / bounds.size().max_element();
        let rect = egui::Rect::from_min_size(
            canvas.left_bottom() + egui::vec2(10.0, -10.0 - size.y),
            egui::vec2(size.x, size.y),
        );
        let to_screen = |point: Vec2| {
            rect.lerp_inside(((point - bounds.min) / bounds.size()).clamp(Vec2::ZERO, Vec2::ONE).to_array())
        };

        let mut mesh = egui::Mesh::with_texture(thumbnail.id());
        let create_vertex = |uv: Vec2| egui::epaint::Vertex {
            pos: to_screen(plot.get_ground_point(uv)),
            uv: uv.to_array().into(),
            color: Color32::WHITE,
        };
        (mesh.vertices, mesh.indices) =
            ([Vec2::ZERO, Vec2::X, Vec2::ONE, Vec2::Y].map(create_vertex).into(), vec![0, 1, 2, 0, 2, 3]);
        ui.painter().rect_filled(rect.expand(2.0), 2.0, Color32::from_black_alpha(200));
        ui.painter().add(mesh);
        let (position, direction) = (to_screen(pose.focus.xz()), egui::vec2(-pose.yaw.sin(), -pose.yaw.cos()));
        let cone = vec![
            position,
            position + 18.0 * direction - 10.0 * direction.rot90(),
            position + 18.0 * direction + 10.0 * direction.rot90(),
        ];
        ui.painter().add(egui::Shape::convex_polygon(cone, Color32::from_white_alpha(120), Stroke::NONE));
        ui.painter().circle(position, 3.5, HIGHLIGHT_COLOUR, Stroke::new(1.0, Color32::BLACK));

        let Some(position) =
            ui.interact(rect, ui.id().with("minimap"), egui::Sense::click_and_drag()).interact_pointer_pos()
        else {
            return pose;
        };
        let uv = (rect.clamp(position) - rect.min) / rect.size();
        pose.with_ground_position(bounds.min + bounds.size() * Vec2::new(uv.x, uv.y), plot)
    }
}
