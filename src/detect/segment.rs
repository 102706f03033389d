//! A segmented crown, independent of the network architecture.

use bevy::math::{Rect, UVec2, Vec2, Vec3};
use contour::ContourBuilder;
use geo::{Area, ChaikinSmoothing, MapCoords, Polygon, Simplify};
use image::RgbaImage;

use crate::common::colour::{Srgb, compute_luminance};

const OUTLINE_TOLERANCE_PX: f64 = 0.2;
const MIN_AREA_PX: f64 = 16.0;

/// A crown in tile pixel coordinates.
pub(super) struct Segment {
    pub outline: Polygon,
    /// The centroid of `outline`.
    pub centroid: Vec2,
    pub bounds: Rect,
    pub score: f32,
    /// The predicted canopy height over the crown, as ln(height + 2 m).
    pub log_canopy_height: f32,
    pub colour: Option<Srgb>,
}

/// The exterior ring of the largest region where `field` exceeds 0.5. `to_pixel` maps field to pixel coordinates.
pub(super) fn trace_outline(field: &[f64], size: UVec2, to_pixel: impl Fn(Vec2) -> Vec2 + Copy) -> Option<Polygon> {
    let contours = ContourBuilder::new(size.x as usize, size.y as usize, true).contours(field, &[0.5]).ok()?;
    let polygons = contours.into_iter().flat_map(|contour| contour.into_inner().0);
    let largest = polygons.max_by(|a, b| a.unsigned_area().total_cmp(&b.unsigned_area()))?;
    let ring = largest
        .exterior()
        .map_coords(|point| to_pixel(Vec2::new(point.x as f32, point.y as f32)).as_dvec2().to_array().into());
    let outline = Polygon::new(ring.chaikin_smoothing(1).simplify(OUTLINE_TOLERANCE_PX), Vec::new());
    (outline.unsigned_area() >= MIN_AREA_PX).then_some(outline)
}

/// The mean colour of the brighter half of `pixels`.
pub(super) fn compute_sunlit_colour(image: &RgbaImage, pixels: impl Iterator<Item = Vec2>) -> Option<Srgb> {
    let get_linear_colour = |pixel: Vec2| {
        let [red, green, blue, _] = image.get_pixel(pixel.x as u32, pixel.y as u32).0;
        Srgb([red, green, blue]).to_linear()
    };
    let mut colours: Vec<_> = pixels.map(get_linear_colour).collect();
    colours.sort_by(|a, b| compute_luminance(*b).total_cmp(&compute_luminance(*a)));
    colours.truncate(colours.len() / 2);
    (!colours.is_empty()).then(|| Srgb::from_linear(colours.iter().sum::<Vec3>() / colours.len() as f32))
}
