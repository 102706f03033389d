//! Crown cover by the line-intercept method, whose run time and accuracy are independent of gaps in the survey.

use geo::{LineString, LinesIter, MultiPolygon, Polygon, Winding};
use rayon::prelude::*;

use super::LocalFrame;

const MIN_LINE_SPACING_M: f64 = 0.2;
/// The number of scan lines across a square of the same size as the surveyed area.
const MAX_LINE_COUNT: f64 = 1000.0;
/// Limits the memory usage for a long, narrow outline.
const MAX_OUTLINE_CROSSINGS: f64 = 4e6;

/// An intersection of a polygon ring with an east-west scan line.
struct ScanLineCrossing {
    line: i32,
    x_m: f32,
    /// The change in winding number, as `[crowns, region]`.
    winding: [i8; 2],
}

/// Accumulates crown outlines to compute the area of their union.
pub(super) struct CrownCover<'a> {
    frame: &'a LocalFrame,
    line_spacing_m: f32,
    has_region: bool,
    crossings: Vec<ScanLineCrossing>,
}

impl<'a> CrownCover<'a> {
    /// If `region` is `None`, crowns are not clipped: their overhang compensates for that of trees outside the plot.
    pub fn new(region: Option<&MultiPolygon>, area_ha: f64, frame: &'a LocalFrame) -> Self {
        let polygons = || region.into_iter().flatten();
        let edge_length = polygons().flat_map(LinesIter::lines_iter).map(|edge| edge.dy().abs()).sum::<f64>();
        let line_spacing_m = (100.0 * area_ha.sqrt() / MAX_LINE_COUNT)
            .max(edge_length * frame.metres_per_unit.y / MAX_OUTLINE_CROSSINGS);
        let line_spacing_m = line_spacing_m.max(MIN_LINE_SPACING_M) as f32;
        let mut cover = Self { frame, line_spacing_m, has_region: region.is_some(), crossings: Vec::new() };
        polygons().for_each(|polygon| cover.add_polygon(polygon, [0, 1]));
        cover
    }

    pub fn add_crown(&mut self, outline: &Polygon) {
        self.add_polygon(outline, [1, 0]);
    }

    fn add_polygon(&mut self, polygon: &Polygon, winding: [i8; 2]) {
        self.add_ring(polygon.exterior(), winding);
        polygon.interiors().iter().for_each(|hole| self.add_ring(hole, winding.map(|step| -step)));
    }

    fn add_ring(&mut self, ring: &LineString, winding: [i8; 2]) {
        let is_counterclockwise = ring.is_ccw();
        for edge in ring.lines() {
            let [from, to] = [edge.start, edge.end].map(|point| self.frame.scene_from_map(point.x_y().into()));
            let [from_line, to_line] = [from, to].map(|point| (point.y / self.line_spacing_m).round() as i32);
            let winding = winding.map(|step| if (to_line > from_line) == is_counterclockwise { step } else { -step });
            for line in from_line.min(to_line)..from_line.max(to_line) {
                let fraction = ((line as f32 + 0.5) * self.line_spacing_m - from.y) / (to.y - from.y);
                self.crossings.push(ScanLineCrossing { line, x_m: from.x + fraction * (to.x - from.x), winding });
            }
        }
    }

    /// Computes the area of the union of the crowns, clipped to the region.
    pub fn compute_area_m2(mut self) -> f64 {
        self.crossings.par_sort_unstable_by(|a, b| a.line.cmp(&b.line).then(a.x_m.total_cmp(&b.x_m)));
        let (mut winding_numbers, mut length_m) = ([0i32; 2], 0.0);
        for [crossing, next] in self.crossings.array_windows() {
            winding_numbers = [0, 1].map(|index| winding_numbers[index] + i32::from(crossing.winding[index]));
            if winding_numbers[0] > 0 && (winding_numbers[1] > 0 || !self.has_region) {
                length_m += f64::from(next.x_m - crossing.x_m);
            }
        }
        length_m * f64::from(self.line_spacing_m)
    }
}
