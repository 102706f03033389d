//! Projection between scene and screen coordinates.

use bevy::prelude::*;

use crate::render::CameraView;

const NEAR_PLANE_M: f32 = 0.2;

impl CameraView {
    /// Whether `stem_base` is inside the clipping slab. Always true outside profile mode.
    pub fn is_in_slab(&self, stem_base: Vec3) -> bool {
        self.slab.dot(stem_base.extend(1.0)).abs() <= 1.0
    }

    /// Returns the screen position of `point`, or `None` if it is behind the near plane.
    pub fn project_point(&self, point: Vec3) -> Option<Vec2> {
        let local = self.rotation.inverse() * (point - self.eye);
        let scale = self.orthographic_scale.or((local.z < -NEAR_PLANE_M).then(|| self.focal_length_px / -local.z))?;
        Some(self.size / 2.0 + scale * Vec2::new(local.x, -local.y))
    }

    pub fn compute_screen_ray(&self, point: Vec2) -> Ray3d {
        let offset = (point - self.size / 2.0) * Vec2::new(1.0, -1.0);
        let (origin, direction) = self
            .orthographic_scale
            .map_or((Vec2::ZERO, offset / self.focal_length_px), |scale| (offset / scale, Vec2::ZERO));
        Ray3d::new(
            self.eye + self.rotation * origin.extend(0.0),
            Dir3::new(self.rotation * direction.extend(-1.0)).unwrap_or(Dir3::NEG_Y),
        )
    }
}
