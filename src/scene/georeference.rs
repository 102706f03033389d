//! The position of a scene on a map.

use bevy::math::{DVec2, Rect, Vec2};

use crate::geo::Crs;

/// A scene's coordinate system, origin and vertical datum.
#[derive(Clone, Debug, PartialEq)]
pub struct SceneGeoreference {
    /// The map's coordinate system, if known.
    pub crs: Option<Crs>,
    /// The transform from map coordinates to scene space.
    pub frame: LocalFrame,
    /// The elevation of scene height 0 in the source's vertical datum, if known.
    pub datum_m: Option<f64>,
}

impl SceneGeoreference {
    /// Returns the longitude and latitude of the origin, or `None` if `crs` is `None`.
    pub fn get_origin_degrees(&self) -> Option<DVec2> {
        let to_degrees = Crs::create_conversion(Some(self.crs.as_ref()?), Some(&Crs::from_epsg(4326))).ok()?;
        Some(to_degrees(self.frame.origin)).filter(|degrees| degrees.is_finite())
    }
}

/// Relates map coordinates to scene space: metres from `origin`, x east, y up and z south.
///
/// The origin is subtracted in `f64`, because `f32` has a resolution of 0.5 m at UTM northings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LocalFrame {
    /// The map point at the scene's centre.
    pub origin: DVec2,
    /// Ground metres in one map unit, along x and y.
    pub metres_per_unit: DVec2,
}

impl LocalFrame {
    /// The frame of a scene with no georeference: map units are metres from the scene's origin.
    pub const IDENTITY: Self = Self { origin: DVec2::ZERO, metres_per_unit: DVec2::ONE };

    /// Converts the map coordinates `point` to scene x and z.
    pub fn scene_from_map(&self, point: DVec2) -> Vec2 {
        ((point - self.origin) * self.metres_per_unit * DVec2::new(1.0, -1.0)).as_vec2()
    }

    /// Converts the exterior ring of `outline` to scene x and z.
    pub fn to_scene_ring(&self, outline: &geo::Polygon) -> impl Iterator<Item = Vec2> + Clone {
        outline.exterior().0.iter().map(|point| self.scene_from_map(point.x_y().into()))
    }

    /// Returns the bounding box of `outline` in scene x and z.
    pub fn to_scene_bounds(&self, outline: &geo::Polygon) -> Rect {
        self.to_scene_ring(outline).fold(Rect::EMPTY, |bounds, point| bounds.union_point(point))
    }

    /// Converts `point` from scene x and z to map coordinates.
    pub fn map_from_scene(&self, point: Vec2) -> DVec2 {
        self.origin + point.as_dvec2() * DVec2::new(1.0, -1.0) / self.metres_per_unit
    }
}
