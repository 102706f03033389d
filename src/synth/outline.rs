//! Traces a crown's pixel coverage into smoothed outline polygons.

use bevy::math::{IRect, IVec2};
use contour::ContourBuilder;
use geo::{Area, Polygon, Simplify};

use crate::common::blur::box_blur;

/// Blur radius as a fraction of the crown width. Narrower gaps and twigs are smoothed away.
const SMOOTHING_FRACTION: f32 = 0.045;
/// Contour threshold, as a fraction of the crown's mean foliage density.
const EDGE_DENSITY: f32 = 0.42;
/// Polygons below this fraction of the largest one's area are discarded as fragments seen through another crown.
const MIN_POLYGON_FRACTION: f64 = 0.2;
const TOLERANCE_PX: f64 = 0.35;

/// The outline polygons of `get_coverage` within `window`, largest first and without holes.
pub(super) fn trace_outlines(window: IRect, image_size: IVec2, get_coverage: impl Fn(IVec2) -> f32) -> Vec<Polygon> {
    let radius = (SMOOTHING_FRACTION * window.size().element_sum() as f32 / 2.0).round().max(1.0) as i32;
    // Clamp samples to the image edge, so that a truncated crown's outline follows that edge.
    let padded = window.inflate(radius + 1);
    let pixels = (padded.min.y..padded.max.y).flat_map(|y| (padded.min.x..padded.max.x).map(move |x| IVec2::new(x, y)));
    let is_inside = |pixel: &IVec2| pixel.cmpge(window.min).all() && pixel.cmplt(window.max).all();
    let coverage: Vec<_> = pixels
        .map(|pixel| Some(pixel.clamp(IVec2::ZERO, image_size - 1)).filter(is_inside).map_or(0.0, &get_coverage))
        .collect();
    let (mut blurred, size, total) = (coverage.clone(), padded.size(), coverage.iter().sum::<f32>());
    if total == 0.0 {
        return Vec::new();
    }
    (0..2).for_each(|_| box_blur(&mut blurred, size.x as usize, radius as usize));
    let mean_density = coverage.iter().zip(&blurred).map(|(coverage, blurred)| coverage * blurred).sum::<f32>() / total;
    let field: Vec<_> = blurred.into_iter().map(f64::from).collect();
    let contours = ContourBuilder::new(size.x as usize, size.y as usize, true)
        .contours(&field, &[(EDGE_DENSITY * mean_density).into()]);
    let simplify_polygon = |polygon: Polygon| {
        let to_image_point = |point: &geo::Coord| {
            let point = bevy::math::DVec2::from(point.x_y()) + padded.min.as_dvec2();
            ((10.0 * point.clamp(window.min.as_dvec2(), window.max.as_dvec2())).round() / 10.0).to_array()
        };
        Polygon::new(polygon.exterior().coords().map(to_image_point).collect(), Vec::new()).simplify(TOLERANCE_PX)
    };
    let mut polygons: Vec<_> =
        contours.into_iter().flatten().flat_map(|contour| contour.into_inner().0).map(simplify_polygon).collect();
    polygons.sort_by(|a, b| b.unsigned_area().total_cmp(&a.unsigned_area()));
    let min_area = polygons.first().map_or(0.0, |largest| MIN_POLYGON_FRACTION * largest.unsigned_area()).max(4.0);
    polygons.retain(|polygon| polygon.unsigned_area() >= min_area);
    polygons
}
