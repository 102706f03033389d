//! Georeferences a scene on the WGS 84 ellipsoid.
//!
//! Tileset space is metres east, up and south (by true north) of a point below the scene's centre. Every vertex and
//! tree is transformed through map and geodetic coordinates, which accounts for grid convergence, projection
//! distortion and the Earth's curvature.

use bevy::math::{DMat3, DMat4, DVec2, DVec3, Mat3, Quat, Vec2, Vec3, Vec3Swizzles};

use crate::common::error::{Error, Result, check_range};
use crate::geo::{Crs, WGS84_ECCENTRICITY_SQUARED, WGS84_SEMI_MAJOR_M};
use crate::mesh::compute_box_corners;
use crate::scene::{LocalFrame, Scene};

const WGS84_EPSG: u32 = 4326;
/// Finite-difference step for the local axes, large enough that rounding error is negligible.
const FINITE_DIFFERENCE_STEP_M: f32 = 10.0;

pub(super) struct TilesetGeoreference {
    crs: Crs,
    frame: LocalFrame,
    /// The longitude and latitude of the scene's origin.
    pub origin_degrees: DVec2,
    /// The ellipsoidal height of scene y = 0.
    pub datum_m: f64,
    /// Transform from the origin's east-north-up frame to Earth-centred, Earth-fixed (ECEF) coordinates.
    pub earth_from_tiles: DMat4,
}

/// Transforms from scene space to tileset space. Not `Send`, so each thread creates its own instance.
pub(super) struct TilesetTransformer<'a> {
    georeference: &'a TilesetGeoreference,
    to_degrees: Box<dyn Fn(DVec2) -> DVec2>,
    tiles_from_earth: DMat4,
}

impl TilesetGeoreference {
    /// `centre` overrides the longitude and latitude, with north up. `elevation_m` is the ground's ellipsoidal height
    /// at the centre; if it is `None`, the lowest ground is at height 0.
    pub fn from_scene(Scene { plot, trees }: &Scene, centre: Option<DVec2>, elevation_m: Option<f64>) -> Result<Self> {
        let (crs, frame) = match (centre, &plot.georeference.crs) {
            (None, Some(crs)) => (crs.clone(), plot.georeference.frame),
            (centre, _) => {
                let (crs, origin) = (Crs::from_epsg(WGS84_EPSG), centre.unwrap_or_default());
                check_range("the longitude of --at", origin.x, -180.0, 180.0)?;
                check_range("the latitude of --at", origin.y, -85.0, 85.0)?;
                let metres_per_unit = crs.compute_metres_per_unit(origin).expect("the latitude is within ±85°");
                (crs, LocalFrame { origin, metres_per_unit })
            }
        };
        let (to_degrees, bounds) = (create_wgs84_conversion(&crs)?, plot.get_bounds());
        let stems = trees.iter().map(|tree| plot.georeference.frame.scene_from_map(tree.position.0));
        let extent = stems.fold(bounds, |extent, stem| extent.union_point(stem));
        let has_valid_latitude = |corner: &Vec3| to_degrees(frame.map_from_scene(corner.xy())).abs().y <= 90.0;
        if !compute_box_corners([extent.min, extent.max].map(|corner| corner.extend(0.0)))
            .iter()
            .all(has_valid_latitude)
        {
            return Err(build_georeference_error(format!("the scene lies off the map of {}", crs.format_label())));
        }
        let datum_m = match elevation_m {
            Some(elevation_m) => elevation_m - f64::from(plot.terrain.height_at(Vec2::ZERO)),
            None => {
                let sample_height = |node: Vec2| plot.terrain.height_at(node.clamp(bounds.min, bounds.max));
                f64::from(0.0 - plot.terrain.iter_nodes().map(sample_height).reduce(f32::min).unwrap_or(0.0))
            }
        };
        let degrees = to_degrees(frame.origin);
        let (up, east) =
            (compute_ellipsoid_normal(degrees), DVec2::from_angle(degrees.x.to_radians()).perp().extend(0.0));
        let axes = DMat3::from_cols(east, up.cross(east), up);
        let earth_from_tiles = DMat4::from_mat3_translation(axes, convert_geodetic_to_ecef(degrees, datum_m));
        Ok(Self { crs, frame, origin_degrees: degrees, datum_m, earth_from_tiles })
    }

    pub fn create_transformer(&self) -> Result<TilesetTransformer<'_>> {
        Ok(TilesetTransformer {
            georeference: self,
            to_degrees: create_wgs84_conversion(&self.crs)?,
            tiles_from_earth: self.earth_from_tiles.inverse(),
        })
    }
}

impl TilesetTransformer<'_> {
    pub fn transform_point(&self, point: Vec3) -> Vec3 {
        self.transform_point_f64(point).as_vec3()
    }

    /// The rotation that keeps an object at `point` upright and preserves its map orientation.
    pub fn compute_rotation(&self, point: Vec3) -> Quat {
        let origin = self.transform_point_f64(point);
        let [east, up] = [Vec3::X, Vec3::Y].map(|axis| {
            (self.transform_point_f64(point + FINITE_DIFFERENCE_STEP_M * axis) - origin).normalize().as_vec3()
        });
        let south = east.cross(up).normalize();
        Quat::from_mat3(&Mat3::from_cols(up.cross(south), up, south)).normalize()
    }

    fn transform_point_f64(&self, point: Vec3) -> DVec3 {
        let degrees = (self.to_degrees)(self.georeference.frame.map_from_scene(point.xz()));
        let DVec3 { x: east, y: north, z: up } = self
            .tiles_from_earth
            .transform_point3(convert_geodetic_to_ecef(degrees, self.georeference.datum_m + f64::from(point.y)));
        DVec3::new(east, up, -north)
    }
}

fn create_wgs84_conversion(crs: &Crs) -> Result<Box<dyn Fn(DVec2) -> DVec2>> {
    Crs::create_conversion(Some(crs), Some(&Crs::from_epsg(WGS84_EPSG))).map_err(build_georeference_error)
}

fn build_georeference_error(reason: String) -> Error {
    Error::System(format!("{reason}; check the crs in its scene.toml, or place it with --at LON,LAT"))
}

fn compute_ellipsoid_normal(degrees: DVec2) -> DVec3 {
    let [longitude, latitude] = degrees.to_array().map(|angle| DVec2::from_angle(angle.to_radians()));
    (longitude * latitude.x).extend(latitude.y)
}

fn convert_geodetic_to_ecef(degrees: DVec2, height_m: f64) -> DVec3 {
    let up = compute_ellipsoid_normal(degrees);
    let prime_vertical_radius_m = WGS84_SEMI_MAJOR_M / (1.0 - WGS84_ECCENTRICITY_SQUARED * up.z * up.z).sqrt();
    up * (prime_vertical_radius_m * DVec3::new(1.0, 1.0, 1.0 - WGS84_ECCENTRICITY_SQUARED) + height_m)
}
