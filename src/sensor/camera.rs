//! Projection between scene space and image pixels.

use bevy::math::{IVec2, Mat3A, Quat, Rect, Vec2, Vec3, Vec3A, Vec3Swizzles};
use serde_json::{Value, json};

use crate::mesh::compute_box_corners;

/// An orthographic or perspective camera.
#[derive(Clone, Copy, Debug)]
pub struct Camera {
    /// Image width and height in pixels.
    pub size: IVec2,
    /// The scene point at the image centre.
    pub target: Vec3,
    /// Pixel size at `target`.
    pub pixel_size_m: f32,
    /// Distance from the camera to `target`.
    pub distance_m: f32,
    /// Whether the projection is perspective rather than orthographic.
    pub is_perspective: bool,
    /// Rotation whose rows are the right, down and forward directions.
    view_from_scene: Mat3A,
}

impl Camera {
    /// Creates an orthographic camera that looks along `forward`, by the shortest rotation from north-up nadir.
    pub fn new(target: Vec3, forward: Vec3, size: IVec2, pixel_size_m: f32) -> Self {
        let tilt = Mat3A::from_quat(Quat::from_rotation_arc(Vec3::NEG_Y, forward.normalize()));
        let view_from_scene = (tilt * Mat3A::from_cols(Vec3A::X, Vec3A::Z, Vec3A::NEG_Y)).transpose();
        Self { size, target, pixel_size_m, distance_m: 500.0, is_perspective: false, view_from_scene }
    }

    /// Creates an orthographic camera along `forward` whose image tightly contains `points`.
    pub fn from_framed_points(points: &[Vec3], forward: Vec3, pixel_size_m: f32) -> Self {
        let camera = Self::new(Vec3::ZERO, forward, IVec2::ZERO, pixel_size_m);
        let pixel_bounds = camera.project_point_bounds(points);
        Self {
            target: camera.unproject_pixel(pixel_bounds.center(), camera.distance_m),
            size: pixel_bounds.size().as_ivec2() + 2,
            ..camera
        }
    }

    /// Returns this camera with a perspective projection, `distance_m` from `target`.
    pub fn with_perspective(self, distance_m: f32) -> Self {
        Self { distance_m, is_perspective: true, ..self }
    }

    /// Returns this camera with `factor` times the resolution on each axis.
    pub fn with_supersampling(self, factor: i32) -> Self {
        Self { size: self.size * factor, pixel_size_m: self.pixel_size_m / factor as f32, ..self }
    }

    /// Returns the column and row of `point` from the image's top-left corner, and its depth.
    #[inline]
    pub fn project_point(&self, point: Vec3) -> Vec3 {
        let view_position = self.view_from_scene * Vec3A::from(point - self.target);
        let depth_m = view_position.z + self.distance_m;
        let metres_per_px =
            if self.is_perspective { self.pixel_size_m * depth_m / self.distance_m } else { self.pixel_size_m };
        (view_position.xy() / metres_per_px + self.size.as_vec2() * 0.5).extend(depth_m)
    }

    /// The inverse of [`Self::project_point`].
    #[inline]
    pub fn unproject_pixel(&self, pixel: Vec2, depth_m: f32) -> Vec3 {
        let metres_per_px =
            if self.is_perspective { self.pixel_size_m * depth_m / self.distance_m } else { self.pixel_size_m };
        let view_position = ((pixel - self.size.as_vec2() * 0.5) * metres_per_px).extend(depth_m - self.distance_m);
        self.target + self.view_from_scene.transpose() * view_position
    }

    /// Returns the corners of the view frustum's intersection with the plane at height `y`.
    pub fn compute_footprint_corners(&self, y: f32) -> [Vec3; 4] {
        [Vec2::ZERO, Vec2::X, Vec2::Y, Vec2::ONE].map(|corner| {
            let [near, far] = [0.5, 1.0]
                .map(|fraction| self.unproject_pixel(corner * self.size.as_vec2(), fraction * self.distance_m));
            near.lerp(far, (y - near.y) / (far.y - near.y))
        })
    }

    /// Returns the pixel bounds of the box `bounds`, not clipped to the image.
    pub fn project_bounds(&self, bounds: [Vec3; 2]) -> Rect {
        self.project_point_bounds(&compute_box_corners(bounds))
    }

    fn project_point_bounds(&self, points: &[Vec3]) -> Rect {
        points.iter().fold(Rect::EMPTY, |window, &point| window.union_point(self.project_point(point).xy()))
    }

    /// Returns whether the projection of `bounds` intersects the image.
    pub fn is_box_visible(&self, bounds: [Vec3; 2]) -> bool {
        !self.project_bounds(bounds).intersect(Rect::from_corners(Vec2::ZERO, self.size.as_vec2())).is_empty()
    }

    /// Serialises the camera in east-north-up coordinates, for a label file.
    pub fn to_json(&self) -> Value {
        let to_east_north_up = |direction: Vec3| [direction.x, -direction.z, direction.y];
        let get_axis = |index| Vec3::from(self.view_from_scene.row(index));
        json!({
            "projection": if self.is_perspective { "perspective" } else { "orthographic" },
            "position_m": to_east_north_up(self.target - get_axis(2) * self.distance_m),
            "right": to_east_north_up(get_axis(0)),
            "down": to_east_north_up(get_axis(1)),
            "ahead": to_east_north_up(get_axis(2)),
            "focal_length_px": self.is_perspective.then(|| self.distance_m / self.pixel_size_m),
            "pixel_m": self.pixel_size_m,
        })
    }
}
