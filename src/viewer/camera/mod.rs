//! Camera navigation: the pose, input handling, tours, bookmarks and preset viewpoints.

mod bookmarks;
mod controls;
mod pose;
mod projection;
mod tour;
mod viewpoint;

use bevy::prelude::*;
pub(super) use bookmarks::{Bookmark, Bookmarks};
pub(super) use controls::apply_camera_input;
pub(super) use pose::{CameraMode, CameraPose, SLAB_HALF_DEPTH_M};
pub(super) use tour::{CameraTour, TourPlayback};
pub use viewpoint::Viewpoint;
pub(super) use viewpoint::ViewpointResolver;

use super::Viewer;
use super::canvas::Canvas;
use crate::render::SceneUniforms;
use crate::scene::{Plot, Stage, is_scene_opened};

pub(super) fn plugin(app: &mut App) {
    let camera_systems = (
        reset_pose.run_if(is_scene_opened),
        tour::advance_tour.run_if(resource_exists::<TourPlayback>),
        apply_pose_to_camera,
    );
    app.init_resource::<CameraPose>()
        .init_resource::<Bookmarks>()
        .add_systems(Update, camera_systems.chain().in_set(Stage::Model));
}

fn reset_pose(viewpoints: ViewpointResolver, viewer: Res<Viewer>, mut pose: ResMut<CameraPose>) {
    *pose = viewpoints.compute_pose(viewer.viewpoint);
}

fn apply_pose_to_camera(
    (plot, canvas, mut pose, mut uniforms): (Res<Plot>, Res<Canvas>, ResMut<CameraPose>, ResMut<SceneUniforms>),
    camera: Single<(&mut Transform, &mut Projection), With<Camera3d>>,
) {
    let constrained_pose = pose.constrain_to_plot(&plot);
    pose.set_if_neq(constrained_pose);
    uniforms.slab = pose.compute_slab_plane();
    let (mut transform, mut projection) = camera.into_inner();
    (*transform, *projection) = (pose.to_transform(), pose.to_projection(canvas.display_size_px));
}
