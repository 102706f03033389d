//! The camera pose and its transformations.

use std::f32::consts::FRAC_PI_2;

use bevy::camera::ScalingMode;
use bevy::prelude::*;
use serde::{Deserialize, Serialize};

use crate::render::CameraView;
use crate::scene::Plot;

pub(super) const FIELD_OF_VIEW: f32 = 0.9;
pub(super) const EYE_HEIGHT_M: f32 = 1.7;
const FAR_PLANE_M: f32 = 200_000.0;
const MIN_GROUND_CLEARANCE_M: f32 = 0.5;
const DISTANCE_RANGE_M: [f32; 2] = [2.0, 60_000.0];
/// Profile mode renders the trees within this distance of the profile plane.
pub(in crate::viewer) const SLAB_HALF_DEPTH_M: f32 = 10.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::viewer) enum CameraMode {
    #[default]
    Orbit,
    Fly,
    Walk,
    Map,
    Profile,
}

#[derive(Resource, Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::viewer) struct CameraPose {
    pub mode: CameraMode,
    /// The eye position in fly and walk modes, and otherwise the look-at target.
    pub focus: Vec3,
    /// The yaw angle, anticlockwise from north.
    pub yaw: f32,
    pub pitch: f32,
    /// The distance to the look-at target, which also sets the scale in map and profile modes.
    pub distance_m: f32,
}

impl CameraPose {
    pub fn from_look_at(mode: CameraMode, eye: Vec3, target: Vec3) -> Self {
        let (direction, distance_m) = (target - eye).normalize_and_length();
        let focus = if matches!(mode, CameraMode::Fly | CameraMode::Walk) { eye } else { target };
        Self {
            mode,
            focus,
            yaw: (-direction.x).atan2(-direction.z),
            pitch: direction.y.clamp(-1.0, 1.0).asin(),
            distance_m,
        }
    }

    pub fn compute_rotation(&self) -> Quat {
        Quat::from_rotation_y(self.yaw) * Quat::from_rotation_x(self.pitch)
    }

    pub fn compute_forward_direction(&self) -> Vec3 {
        self.compute_rotation() * Vec3::NEG_Z
    }

    pub fn compute_eye_position(&self) -> Vec3 {
        let offset_m = match self.mode {
            CameraMode::Fly | CameraMode::Walk => 0.0,
            _ => self.get_orthographic_depths_m().map_or(self.distance_m, |[_, far_m]| far_m / 2.0),
        };
        self.focus - offset_m * self.compute_forward_direction()
    }

    /// Returns the near and far plane distances in orthographic modes, and `None` in perspective modes.
    pub fn get_orthographic_depths_m(&self) -> Option<[f32; 2]> {
        match self.mode {
            CameraMode::Map => Some([1.0, 260.0 + 0.8 * self.distance_m]),
            CameraMode::Profile => Some([1.0, 10.0 * SLAB_HALF_DEPTH_M]),
            _ => None,
        }
    }

    /// Returns the height of the view frustum at the look-at target.
    pub fn compute_view_height_m(&self) -> f32 {
        2.0 * self.distance_m * (FIELD_OF_VIEW / 2.0).tan()
    }

    /// Returns the profile's plane equation, scaled so that visible trees have a signed distance in [-1, 1].
    pub fn compute_slab_plane(&self) -> Vec4 {
        if self.mode == CameraMode::Profile {
            self.compute_forward_direction().extend(-self.compute_forward_direction().dot(self.focus))
                / SLAB_HALF_DEPTH_M
        } else {
            Vec4::ZERO
        }
    }

    pub fn to_transform(self) -> Transform {
        Transform::from_translation(self.compute_eye_position()).with_rotation(self.compute_rotation())
    }

    pub fn to_projection(self, size_px: Vec2) -> Projection {
        match self.get_orthographic_depths_m() {
            Some([near, far]) => {
                let scaling_mode = ScalingMode::FixedVertical { viewport_height: self.compute_view_height_m() };
                OrthographicProjection { near, far, scaling_mode, ..OrthographicProjection::default_3d() }.into()
            }
            None => {
                let aspect_ratio = size_px.x / size_px.y;
                PerspectiveProjection { fov: FIELD_OF_VIEW, aspect_ratio, far: FAR_PLANE_M, ..default() }.into()
            }
        }
    }

    pub fn to_camera_view(self, size_px: Vec2) -> CameraView {
        let view = CameraView::from_projection(self.to_transform(), &self.to_projection(size_px), size_px);
        CameraView { slab: self.compute_slab_plane(), ..view }
    }

    /// Converts the pose to `mode`, keeping approximately the same view.
    pub fn with_mode(self, mode: CameraMode, plot: &Plot) -> Self {
        let (bounds, is_first_person) = (plot.get_bounds(), matches!(self.mode, CameraMode::Fly | CameraMode::Walk));
        let ground_intersection = plot.terrain.intersect_ray(
            Ray3d::new(self.compute_eye_position(), Dir3::new(self.compute_forward_direction()).unwrap_or(Dir3::NEG_Y)),
            FAR_PLANE_M,
        );
        let target = if is_first_person {
            ground_intersection.unwrap_or(self.focus + 20.0 * self.compute_forward_direction())
        } else {
            self.focus
        };
        let ground = plot.terrain.point_at(target.xz().clamp(bounds.min, bounds.max));
        let distance_m = if is_first_person { ground.distance(self.focus).max(50.0) } else { self.distance_m };
        let orbit = Self {
            mode: CameraMode::Orbit,
            focus: ground + 10.0 * Vec3::Y,
            pitch: self.pitch.clamp(-1.1, -0.45),
            distance_m,
            ..self
        };
        match mode {
            _ if mode == self.mode => self,
            CameraMode::Orbit => orbit,
            CameraMode::Fly if self.get_orthographic_depths_m().is_none() => {
                Self { mode, focus: self.compute_eye_position(), ..self }
            }
            CameraMode::Fly => Self { mode, focus: orbit.compute_eye_position(), ..orbit },
            CameraMode::Walk => Self { mode, focus: ground, pitch: 0.1, ..self },
            CameraMode::Map => Self { mode, yaw: 0.0, ..orbit },
            CameraMode::Profile => {
                Self { mode, focus: ground + 14.0 * Vec3::Y, distance_m: distance_m.min(70.0), ..orbit }
            }
        }
    }

    /// Clamps the pose to its mode's limits, above the terrain and within a margin of the bounds of `plot`.
    pub fn constrain_to_plot(mut self, plot: &Plot) -> Self {
        let bounds = plot.get_bounds().inflate(2.0 * plot.get_bounds().size().max_element() + 200.0);
        let position = self.focus.xz().clamp(bounds.min, bounds.max);
        let ground_m = plot.terrain.height_at(position);
        self.distance_m = self.distance_m.clamp(DISTANCE_RANGE_M[0], DISTANCE_RANGE_M[1]);
        let (height_m, pitch) = match self.mode {
            CameraMode::Walk => (ground_m + EYE_HEIGHT_M, self.pitch),
            CameraMode::Map => (ground_m, -FRAC_PI_2),
            CameraMode::Profile => (self.focus.y, 0.0),
            CameraMode::Orbit | CameraMode::Fly => {
                (self.focus.y.clamp(ground_m + MIN_GROUND_CLEARANCE_M, ground_m + DISTANCE_RANGE_M[1]), self.pitch)
            }
        };
        (self.focus, self.pitch) = (Vec3::new(position.x, height_m, position.y), pitch.clamp(-FRAC_PI_2, FRAC_PI_2));
        let penetration_m = plot.terrain.height_at(self.compute_eye_position().xz()) + MIN_GROUND_CLEARANCE_M
            - self.compute_eye_position().y;
        if self.mode == CameraMode::Orbit && penetration_m > 0.01 {
            self.pitch -= (penetration_m / self.distance_m).min(0.5);
        }
        self
    }

    /// Moves `focus` to `position`, keeping its height above the terrain.
    pub fn with_ground_position(self, position: Vec2, plot: &Plot) -> Self {
        let height_above_ground_m = self.focus.y - plot.terrain.height_at(self.focus.xz());
        Self { focus: plot.terrain.point_at(position) + height_above_ground_m * Vec3::Y, ..self }
    }
}
