//! Camera views in a forest's scene space, used for level-of-detail selection.

use bevy::camera::ScalingMode;
use bevy::ecs::system::SystemParam;
use bevy::prelude::*;
use bevy::transform::helper::TransformHelper;

/// The viewport size in pixels of a camera that is used for level-of-detail selection even while inactive.
#[derive(Component)]
pub(crate) struct FixedViewport(pub Vec2);

#[derive(SystemParam)]
pub(super) struct CameraQuery<'w, 's> {
    cameras:
        Query<'w, 's, (Entity, &'static Camera, &'static Projection, Option<&'static FixedViewport>), With<Camera3d>>,
    transforms: TransformHelper<'w, 's>,
}

impl CameraQuery<'_, '_> {
    /// The view of each active camera in the scene space of `forest`, in rendering order.
    pub fn list_views(&self, forest: Entity, slab: Vec4) -> Vec<CameraView> {
        // `GlobalTransform` lags by one frame during `Update`.
        let get_transform = |entity| self.transforms.compute_global_transform(entity).unwrap_or_default();
        let mut cameras: Vec<_> = self.cameras.iter().collect();
        cameras.sort_by_key(|(entity, camera, ..)| (camera.order, *entity));
        let to_view =
            |(entity, camera, projection, viewport): (Entity, &Camera, &Projection, Option<&FixedViewport>)| {
                let active_size =
                    camera.physical_viewport_size().filter(|_| camera.is_active).map(|size| size.as_vec2());
                let size = viewport.map(|viewport| viewport.0).or(active_size)?;
                let transform = get_transform(entity).reparented_to(&get_transform(forest));
                Some(CameraView { slab, ..CameraView::from_projection(transform, projection, size) })
            };
        cameras.into_iter().filter_map(to_view).collect()
    }
}

/// A camera and its viewport size. Screen coordinates have their origin at the top-left corner.
#[derive(Clone, Copy)]
pub(crate) struct CameraView {
    pub eye: Vec3,
    pub rotation: Quat,
    pub size: Vec2,
    pub focal_length_px: f32,
    /// Pixels per metre for an orthographic projection; `None` for a perspective one.
    pub orthographic_scale: Option<f32>,
    /// The clipping plane; see [`SceneUniforms::slab`](super::material::SceneUniforms::slab).
    pub slab: Vec4,
}

impl CameraView {
    pub fn from_projection(transform: Transform, projection: &Projection, size: Vec2) -> Self {
        let clip_from_view = projection.get_clip_from_view();
        let focal_length_px = size.y / 2.0 * clip_from_view.y_axis.y;
        let orthographic_scale = match projection {
            // The projection's `area` is updated only after `Update`.
            &Projection::Orthographic(OrthographicProjection {
                scaling_mode: ScalingMode::FixedVertical { viewport_height },
                scale,
                ..
            }) => Some(size.y / (viewport_height * scale)),
            _ => (clip_from_view.w_axis.w == 1.0).then_some(focal_length_px),
        };
        Self {
            eye: transform.translation,
            rotation: transform.rotation,
            size,
            focal_length_px,
            orthographic_scale: orthographic_scale.map(|px_per_m| px_per_m / transform.scale.y),
            slab: Vec4::ZERO,
        }
    }

    pub fn is_orthographic(&self) -> bool {
        self.orthographic_scale.is_some()
    }

    /// Returns pixels per metre at the nearest point of the bounding box from `min` to `max`.
    pub fn compute_px_per_m(&self, [min, max]: [Vec3; 2]) -> f32 {
        self.orthographic_scale
            .unwrap_or_else(|| self.focal_length_px / self.eye.clamp(min, max).distance(self.eye).max(1.0))
    }

    /// Whether the bounding sphere of the box from `min` to `max` intersects the view frustum.
    pub fn intersects_frustum(&self, [min, max]: [Vec3; 2]) -> bool {
        let (centre, radius_m) = (min.midpoint(max), min.distance(max) / 2.0);
        let local = self.rotation.inverse() * (centre - self.eye);
        let in_slab = self.slab.dot(centre.extend(1.0)).abs() <= 1.0 + radius_m * self.slab.xyz().length();
        let slope = self.size / 2.0 / self.focal_length_px;
        let half_extent_m = self
            .orthographic_scale
            .map_or(-local.z * slope + radius_m * (1.0 + slope * slope).map(f32::sqrt), |scale| {
                self.size / 2.0 / scale + radius_m
            });
        in_slab && local.xy().abs().cmple(half_extent_m).all()
    }
}
