//! The outline of an image's valid pixels.

use bevy::math::{DAffine2, UVec2};
use geo::{MapCoords, MultiPolygon, Rect, Simplify, unary_union};

/// The simplification tolerance, which removes the aliasing of a diagonal edge.
const SIMPLIFY_TOLERANCE_PX: f64 = 1.0;
/// The minimum vertex count for simplification, which would noticeably change the area of a smaller outline.
const MIN_SIMPLIFIED_VERTEX_COUNT: usize = 200;

/// Left, top, right and bottom pixel edges.
pub type PixelRectangle = [u32; 4];

/// Partitions the pixels for which `is_valid(column, row)` is true into disjoint rectangles.
pub fn find_valid_rectangles(size: UVec2, is_valid: impl Fn(u32, u32) -> bool) -> Vec<PixelRectangle> {
    let (mut closed, mut open) = (Vec::new(), Vec::<PixelRectangle>::new());
    for row in 0..size.y {
        let (mut previous, mut column) = (std::mem::take(&mut open).into_iter().peekable(), 0);
        while let Some(left) = (column..size.x).find(|&column| is_valid(column, row)) {
            column = (left..size.x).find(|&column| !is_valid(column, row)).unwrap_or(size.x);
            closed.extend(std::iter::from_fn(|| previous.next_if(|above| above[0] < left)));
            let above = previous.next_if(|above| above[0] == left && above[2] == column);
            open.push([left, above.map_or(row, |above| above[1]), column, row + 1]);
        }
        closed.extend(previous);
    }
    closed.extend(open);
    closed
}

/// The union of pixel rectangles, in map coordinates.
pub fn trace_footprint(rectangles: &[PixelRectangle], map_from_pixel: DAffine2) -> MultiPolygon {
    let to_polygon = |rectangle: &PixelRectangle| {
        let [left, top, right, bottom] = rectangle.map(f64::from);
        Rect::new((left, top), (right, bottom)).to_polygon()
    };
    let mut outline = unary_union(&rectangles.iter().map(to_polygon).collect::<Vec<_>>());
    for polygon in outline.iter_mut().filter(|polygon| polygon.exterior().0.len() >= MIN_SIMPLIFIED_VERTEX_COUNT) {
        *polygon = polygon.simplify(SIMPLIFY_TOLERANCE_PX);
    }
    outline.map_coords(|point| map_from_pixel.transform_point2(point.x_y().into()).to_array().into())
}

#[cfg(test)]
mod tests {
    use geo::{Area, Contains, Point};

    use super::*;

    #[test]
    fn footprint_of_a_ring_has_its_area_and_its_hole() {
        let is_valid = |x: u32, y: u32| (100.0..240.0).contains(&(f64::from(x) - 250.0).hypot(f64::from(y) - 250.0));
        let footprint = trace_footprint(&find_valid_rectangles(UVec2::splat(500), is_valid), DAffine2::IDENTITY);
        let expected_area = std::f64::consts::PI * (240.0 * 240.0 - 100.0 * 100.0);
        assert!((footprint.unsigned_area() / expected_area - 1.0).abs() < 0.005);
        assert!(footprint.contains(&Point::new(250.0, 50.0)) && !footprint.contains(&Point::new(250.0, 250.0)));
    }
}
