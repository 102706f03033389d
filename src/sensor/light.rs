//! Sun and sky shading.

use bevy::math::{Vec2, Vec3, Vec3Swizzles};

use super::view::FinishedGBuffer;
use crate::mesh::SurfaceSample;

const SUN_COLOUR: Vec3 = Vec3::new(1.06, 1.0, 0.86);
const CLEAR_SKY_COLOUR: Vec3 = Vec3::new(0.82, 1.0, 1.3);
/// Ambient light transmitted or reflected by leaves, as a fraction of the daylight.
const CANOPY_AMBIENT: Vec3 = Vec3::new(0.035, 0.05, 0.028);
/// Direct sunlight as a fraction of the irradiance on horizontal ground under a clear sky.
const CLEAR_SKY_SUN_FRACTION: f32 = 0.72;
/// Distance behind a leaf at which transmitted sunlight is halved.
const TRANSMISSION_HALF_DEPTH_M: f32 = 0.5;
const LEAF_TRANSMISSION: f32 = 0.3;

/// Sun direction and cloud cover.
#[derive(Clone, Copy, Debug)]
pub struct Daylight {
    /// The unit vector towards the sun.
    pub sun_direction: Vec3,
    /// Cloud cover, from 0 (clear) to 1 (overcast).
    pub cloud_cover: f32,
}

impl Daylight {
    /// Creates the lighting for a sun at `elevation_deg` and `azimuth_deg`, clockwise from north.
    pub fn new(elevation_deg: f32, azimuth_deg: f32, cloud_cover: f32) -> Self {
        let (elevation, azimuth) =
            (Vec2::from_angle(elevation_deg.to_radians()), Vec2::from_angle(azimuth_deg.to_radians()));
        Self { sun_direction: Vec3::new(elevation.x * azimuth.y, elevation.y, -elevation.x * azimuth.x), cloud_cover }
    }

    /// Returns the fraction of sunlight that reaches `point`. `jitter`, in the unit disc, offsets the shadow sample.
    #[inline]
    pub(super) fn compute_sun_visibility(
        &self,
        shadow_map: &FinishedGBuffer,
        point: Vec3,
        normal: Vec3,
        jitter: Vec2,
    ) -> f32 {
        let texel_size_m = shadow_map.camera.pixel_size_m;
        let projected = shadow_map.camera.project_point(point + normal * texel_size_m);
        let sample_shadow_depth = |spread_px: f32| {
            projected.z - 1.2 * texel_size_m - shadow_map.get_depth_m((projected.xy() + jitter * spread_px).as_ivec2())
        };
        // The penumbra widens with occluder distance and cloud cover.
        let occluder_distance_m = sample_shadow_depth(1.0 + 6.0 * self.cloud_cover).clamp(0.0, 25.0);
        if occluder_distance_m == 0.0 {
            return 1.0;
        }
        let shadow_depth_m = sample_shadow_depth(
            0.5 + occluder_distance_m * (0.008 + 0.12 * self.cloud_cover * self.cloud_cover) / texel_size_m,
        );
        if shadow_depth_m <= 0.0 {
            1.0
        } else {
            LEAF_TRANSMISSION * TRANSMISSION_HALF_DEPTH_M / (TRANSMISSION_HALF_DEPTH_M + shadow_depth_m)
        }
    }

    /// Returns the outgoing radiance, normalised so that unoccluded horizontal ground returns its albedo.
    #[inline]
    pub(super) fn shade_surface(
        &self,
        SurfaceSample { albedo, normal, is_translucent }: SurfaceSample,
        sun_visibility: f32,
        sky_visibility: f32,
    ) -> Vec3 {
        let (sun_fraction, cos_incidence) =
            (CLEAR_SKY_SUN_FRACTION * (1.0 - 0.8 * self.cloud_cover), normal.dot(self.sun_direction));
        let diffuse_factor =
            if is_translucent { 0.15 + 1.05 * cos_incidence.max(-0.3 * cos_incidence) } else { cos_incidence.max(0.0) };
        let sun = SUN_COLOUR * (sun_fraction * sun_visibility * diffuse_factor / self.sun_direction.y.max(0.55));
        let sky = CLEAR_SKY_COLOUR.lerp(Vec3::ONE, self.cloud_cover)
            * ((1.0 - sun_fraction) * sky_visibility * (0.45 + 0.85 * normal.y.max(0.0)));
        albedo * (sun + sky + CANOPY_AMBIENT)
    }
}
