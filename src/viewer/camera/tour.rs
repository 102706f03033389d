//! A closed spline path for the camera.

use bevy::prelude::*;

use super::{Bookmark, CameraMode, CameraPose, Viewpoint, ViewpointResolver};

/// The maximum width of the toured area, centred on the scene.
const MAX_TOUR_WIDTH_M: f32 = 300.0;
const SEGMENT_DURATION_S: f32 = 6.0;

/// The curves of the eye position and of the look-at target.
#[derive(Clone)]
pub(in crate::viewer) struct CameraTour([CubicCurve<Vec3>; 2]);

/// The playback state. This resource exists only while a tour is playing.
#[derive(Resource)]
pub(in crate::viewer) struct TourPlayback {
    pub tour: CameraTour,
    pub elapsed_s: f32,
}

impl CameraTour {
    /// Interpolates `bookmarks` if there are at least 2; otherwise circles the canopy and descends to the ground.
    pub fn new(viewpoints: &ViewpointResolver, bookmarks: &[Bookmark]) -> Self {
        if bookmarks.len() > 1 {
            let waypoints = bookmarks.iter().map(|bookmark| {
                let pose = bookmark.to_pose();
                let pose = if pose.get_orthographic_depths_m().is_some() {
                    pose.with_mode(CameraMode::Orbit, &viewpoints.plot)
                } else {
                    pose
                };
                [
                    pose.compute_eye_position(),
                    pose.compute_eye_position() + pose.distance_m * pose.compute_forward_direction(),
                ]
            });
            let build_curve = |curve_index: usize| {
                CubicCardinalSpline::new(0.3, waypoints.clone().map(|waypoint| waypoint[curve_index])).to_curve_cyclic()
            };
            return Self([0, 1].map(|curve_index| build_curve(curve_index).expect("at least 2 control points")));
        }
        let (walk_pose, terrain, canopy_height_m) = (
            viewpoints.compute_pose(Viewpoint::Walk),
            &viewpoints.plot.terrain,
            viewpoints.estimate_canopy_height_m().max(5.0),
        );
        let (direction, span_m) = (
            walk_pose.compute_forward_direction().xz().normalize_or(Vec2::X),
            viewpoints.plot.get_focus_bounds().size().max_element().clamp(40.0, MAX_TOUR_WIDTH_M),
        );
        let offset_point = |along_m: f32, lateral_m: f32, up_m: f32| {
            terrain.point_at(walk_pose.focus.xz() + along_m * direction + lateral_m * direction.perp()) + up_m * Vec3::Y
        };
        let centre = offset_point(0.0, 0.0, 0.5 * canopy_height_m);
        let waypoints = [
            [offset_point(0.3 * span_m, 0.7 * span_m, canopy_height_m + 0.4 * span_m), centre],
            [offset_point(-0.4 * span_m, 0.55 * span_m, canopy_height_m + 0.25 * span_m), centre],
            [offset_point(-0.45 * span_m, 0.0, 1.7 * canopy_height_m), centre],
            [offset_point(-6.0, 0.0, 1.5 * canopy_height_m), offset_point(30.0, 0.0, 0.6 * canopy_height_m)],
            [offset_point(-1.0, 0.0, 1.8), offset_point(25.0, 0.0, 4.0)],
            [offset_point(1.0, 0.0, 1.8), offset_point(25.0, -12.0, 4.0)],
            [offset_point(3.0, 0.0, 1.8), offset_point(25.0, 12.0, 5.0)],
            [offset_point(5.0, 0.0, 1.8), offset_point(25.0, 10.0, 16.0)],
            [offset_point(6.0, 0.0, 1.6 * canopy_height_m), offset_point(0.3 * span_m, 0.3 * span_m, canopy_height_m)],
            [
                offset_point(0.4 * span_m, -0.2 * span_m, canopy_height_m + 0.2 * span_m),
                offset_point(0.0, 0.3 * span_m, 0.5 * canopy_height_m),
            ],
            [offset_point(0.7 * span_m, 0.2 * span_m, canopy_height_m + 0.35 * span_m), centre],
        ];
        Self([0, 1].map(|curve_index| {
            CubicBSpline::new(waypoints.map(|waypoint| waypoint[curve_index]))
                .to_curve_cyclic()
                .expect("at least 2 control points")
        }))
    }

    /// Returns the duration of one loop.
    pub fn get_duration_s(&self) -> f32 {
        SEGMENT_DURATION_S * self.0[0].segments().len() as f32
    }

    pub fn sample_pose(&self, time_s: f32) -> CameraPose {
        let [eye, target] = self
            .0
            .each_ref()
            .map(|curve| curve.position(time_s.rem_euclid(self.get_duration_s()) / SEGMENT_DURATION_S));
        CameraPose::from_look_at(CameraMode::Fly, eye, target + 0.001 * Vec3::NEG_Z)
    }
}

pub(super) fn advance_tour(time: Res<Time<Real>>, mut playback: ResMut<TourPlayback>, mut pose: ResMut<CameraPose>) {
    playback.elapsed_s += time.delta_secs().min(1.0);
    *pose = playback.tour.sample_pose(playback.elapsed_s);
}
