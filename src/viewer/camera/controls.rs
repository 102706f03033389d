//! Maps mouse, keyboard and touch input to camera movement.

use bevy::prelude::*;
use bevy_egui::egui::{self, Key, PointerButton};

use super::{CameraMode, CameraPose};
use crate::scene::Plot;

const RADIANS_PER_POINT: f32 = 0.004;
const ZOOM_PER_POINT: f32 = 0.004;
const WALKING_M_PER_S: f32 = 2.5;
const SPRINT_MULTIPLIER: f32 = 4.0;

fn to_vec2(points: egui::Vec2) -> Vec2 {
    Vec2::new(points.x, points.y)
}

/// Applies this frame's input on `canvas` to `pose`. `is_primary_drag_enabled` is false while a tool uses that drag.
pub(in crate::viewer) fn apply_camera_input(
    canvas: &egui::Response,
    is_primary_drag_enabled: bool,
    plot: &Plot,
    mut pose: CameraPose,
) -> CameraPose {
    let input = canvas.ctx.input(Clone::clone);
    let get_drag_delta = |button| if canvas.dragged_by(button) { to_vec2(canvas.drag_delta()) } else { Vec2::ZERO };
    let mut primary_drag = get_drag_delta(PointerButton::Primary) * f32::from(is_primary_drag_enabled);
    let (mut secondary_drag, mut zoom) =
        (get_drag_delta(PointerButton::Secondary) + get_drag_delta(PointerButton::Middle), 1.0);
    if let Some(touch) = input.multi_touch() {
        (primary_drag, secondary_drag, zoom) = (Vec2::ZERO, to_vec2(touch.translation_delta), touch.zoom_delta);
    } else if canvas.hovered() {
        zoom = input.zoom_delta() * (ZOOM_PER_POINT * input.smooth_scroll_delta().y).exp();
    }
    let (rotation_delta, pan_delta) = match pose.mode {
        CameraMode::Map | CameraMode::Profile if input.multi_touch().is_some() => (Vec2::ZERO, secondary_drag),
        CameraMode::Map | CameraMode::Profile => (secondary_drag, primary_drag),
        _ => (primary_drag, secondary_drag),
    };
    (pose.yaw, pose.pitch) =
        (pose.yaw - RADIANS_PER_POINT * rotation_delta.x, pose.pitch - RADIANS_PER_POINT * rotation_delta.y);

    let (right, horizontal_forward) =
        (pose.compute_rotation() * Vec3::X, Quat::from_rotation_y(pose.yaw) * Vec3::NEG_Z);
    // Speed scales with height or distance, so that the ground's screen-space velocity is constant.
    let (forward, speed_m_per_s) = match pose.mode {
        CameraMode::Walk => (horizontal_forward, WALKING_M_PER_S),
        CameraMode::Fly => (
            pose.compute_forward_direction(),
            (0.7 * (pose.focus.y - plot.terrain.height_at(pose.focus.xz()))).max(4.0),
        ),
        CameraMode::Profile => (horizontal_forward, 0.15 * pose.distance_m),
        CameraMode::Orbit | CameraMode::Map => (horizontal_forward, 0.5 * pose.distance_m),
    };
    let is_first_person = matches!(pose.mode, CameraMode::Fly | CameraMode::Walk);
    let m_per_point = if is_first_person { 4.0 * speed_m_per_s } else { pose.compute_view_height_m() }
        / canvas.rect.height().max(1.0);
    let mut translation = m_per_point
        * (pan_delta.y * if pose.mode == CameraMode::Profile { Vec3::Y } else { horizontal_forward }
            - pan_delta.x * right);
    if is_first_person {
        translation += 3.0 * speed_m_per_s * zoom.ln() * forward;
    } else {
        // Zoom about the pointer position.
        let pointer_offset = canvas
            .hover_pos()
            .filter(|_| pose.get_orthographic_depths_m().is_some())
            .map_or(Vec2::ZERO, |position| to_vec2(position - canvas.rect.center()));
        translation += pose.compute_rotation()
            * Vec3::new(pointer_offset.x, -pointer_offset.y, 0.0)
            * m_per_point
            * (1.0 - 1.0 / zoom);
        pose.distance_m /= zoom;
    }

    if !canvas.ctx.egui_wants_keyboard_input() && !input.modifiers.command {
        let read_keys = |keys: [Key; 2]| f32::from(keys.iter().any(|key| input.key_down(*key)));
        let direction = forward * (read_keys([Key::W, Key::ArrowUp]) - read_keys([Key::S, Key::ArrowDown]))
            + right * (read_keys([Key::D, Key::ArrowRight]) - read_keys([Key::A, Key::ArrowLeft]))
            + Vec3::Y * (read_keys([Key::E, Key::PageUp]) - read_keys([Key::Q, Key::PageDown]));
        translation += direction.normalize_or_zero()
            * speed_m_per_s
            * input.unstable_dt.min(0.3)
            * if input.modifiers.shift { SPRINT_MULTIPLIER } else { 1.0 };
    }
    match pose.mode {
        _ if translation == Vec3::ZERO => pose,
        CameraMode::Orbit => CameraPose { focus: pose.focus + translation.y * Vec3::Y, ..pose }
            .with_ground_position(pose.focus.xz() + translation.xz(), plot),
        _ => CameraPose { focus: pose.focus + translation, ..pose },
    }
}
