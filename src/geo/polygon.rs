//! Polygon extraction from geometries, and scanline rasterisation.

use bevy::math::{Rect, UVec2, Vec2};
use geo::{Area, CoordsIter, Geometry, Polygon};

/// An upper bound on map coordinates, in metres or feet.
const MAX_COORDINATE: f64 = 1e9;

/// Lists every polygon and closed line in `geometry`.
pub fn list_polygons(geometry: Geometry) -> Vec<Polygon> {
    match geometry {
        Geometry::Polygon(polygon) => vec![polygon],
        Geometry::MultiPolygon(polygons) => polygons.0,
        Geometry::LineString(line) if line.is_closed() => vec![Polygon::new(line, Vec::new())],
        Geometry::MultiLineString(lines) => lines.into_iter().flat_map(|line| list_polygons(line.into())).collect(),
        _ => Vec::new(),
    }
}

/// Whether all coordinates of `polygon` are finite and below `MAX_COORDINATE` in magnitude.
pub fn has_valid_coordinates(polygon: &Polygon) -> bool {
    polygon.coords_iter().all(|point| point.x.abs() < MAX_COORDINATE && point.y.abs() < MAX_COORDINATE)
}

/// Returns the largest polygon in `geometry`, or `None` if no polygon has a positive area.
pub fn find_largest_polygon(geometry: Geometry) -> Option<Polygon> {
    let polygons = match geometry {
        Geometry::Polygon(polygon) => vec![polygon],
        Geometry::MultiPolygon(polygons) => polygons.0,
        _ => Vec::new(),
    };
    let areas = polygons.into_iter().map(|polygon| (polygon.unsigned_area(), polygon));
    areas.filter(|(area, _)| *area > 0.0).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, polygon)| polygon)
}

/// Calls `fill_span` with each run of row-major pixel indices, in an image of `size`, with centres inside `ring`.
pub fn fill_ring(ring: &[Vec2], size: UVec2, mut fill_span: impl FnMut(std::ops::Range<usize>)) {
    let (top, bottom) =
        ring.iter().fold((f32::MAX, f32::MIN), |(top, bottom), point| (top.min(point.y), bottom.max(point.y)));
    let mut crossings = Vec::new();
    for row in top.round() as u32..(bottom.round() as u32).min(size.y) {
        let y = row as f32 + 0.5;
        let edges = ring.array_windows().filter(|[from, to]| (from.y <= y) != (to.y <= y));
        crossings.clear();
        crossings.extend(edges.map(|[from, to]| {
            ((from.x + (y - from.y) / (to.y - from.y) * (to.x - from.x)).round() as u32).min(size.x)
        }));
        crossings.sort_unstable();
        let start = row as usize * size.x as usize;
        crossings
            .as_chunks()
            .0
            .iter()
            .for_each(|&[left, right]| fill_span(start + left as usize..start + right as usize));
    }
}

/// The intersection over union (IoU) of boxes `a` and `b`.
pub fn compute_iou(a: Rect, b: Rect) -> f32 {
    let [intersection, a, b] = [a.intersect(b), a, b].map(|rect| rect.size().element_product());
    intersection / (a + b - intersection).max(f32::MIN_POSITIVE)
}
