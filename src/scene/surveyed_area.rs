//! The surveyed area, which is the denominator of every per-hectare statistic.

use std::sync::Arc;

use bevy::math::{DVec2, Rect, Vec2};
use geo::{Area, BooleanOps, BoundingRect, Buffer, ConvexHull, Intersects, MapCoords, MultiPoint, MultiPolygon, Point};

use super::LocalFrame;

const M2_PER_HA: f64 = 10_000.0;
/// The buffer radius for stems whose convex hull is degenerate: a single stem, or collinear stems.
const ISOLATED_STEM_RADIUS_M: f64 = 3.0;
const MARGIN_RANGE_M: (f64, f64) = (0.5, 10.0);
const MAX_REGIONS_WITHOUT_BISECTION: usize = 4;

/// An outline in map coordinates, and its area.
#[derive(Clone, Debug, PartialEq)]
pub struct SurveyedArea {
    outline: Arc<MultiPolygon>,
    area_ha: f64,
}

impl SurveyedArea {
    /// Creates the area inside `outline`, whose polygons must not overlap.
    pub fn new(outline: impl Into<MultiPolygon>, frame: &LocalFrame) -> Self {
        let outline = outline.into();
        let area_ha = outline.unsigned_area() * frame.metres_per_unit.element_product() / M2_PER_HA;
        Self { outline: Arc::new(outline), area_ha }
    }

    /// Creates a rectangular area from `bounds`, in scene x and z.
    pub fn from_bounds(bounds: Rect, frame: &LocalFrame) -> Self {
        let [min, max] = [bounds.min, bounds.max].map(|corner| frame.map_from_scene(corner).to_array());
        Self::new(geo::Rect::new(min, max).to_polygon(), frame)
    }

    /// The convex hull of `stems` (scene x and z), buffered by half their spacing to approximate the plot boundary.
    pub fn from_stems(stems: &[Vec2], frame: &LocalFrame) -> Self {
        let points: MultiPoint = stems.iter().map(|stem| Point::from(stem.as_dvec2().to_array())).collect();
        let hull = points.convex_hull();
        let widened = match hull.unsigned_area() {
            area_m2 @ 1.0.. => {
                hull.buffer(((area_m2 / stems.len() as f64).sqrt() / 2.0).clamp(MARGIN_RANGE_M.0, MARGIN_RANGE_M.1))
            }
            _ => points.buffer(ISOLATED_STEM_RADIUS_M).convex_hull().into(),
        };
        let to_map = |point: geo::Coord| frame.map_from_scene(DVec2::from(point.x_y()).as_vec2()).to_array().into();
        Self::new(widened.map_coords(to_map), frame)
    }

    /// Overrides the computed area with the user-specified `area_ha`.
    pub fn with_area_ha(self, area_ha: f64) -> Self {
        Self { area_ha, ..self }
    }

    /// Returns the outline in map coordinates.
    pub fn outline(&self) -> &MultiPolygon {
        &self.outline
    }

    /// Returns the area in hectares.
    pub fn area_ha(&self) -> f64 {
        self.area_ha
    }

    /// Intersects the outline with `region`. `area_ha` is scaled proportionally, so that a partition sums to the total.
    pub fn clip_to_region(&self, region: &MultiPolygon) -> Self {
        let bounds = region.bounding_rect();
        let nearby =
            self.outline.iter().filter(|part| part.bounding_rect().zip(bounds).is_some_and(|(a, b)| a.intersects(&b)));
        let outline = nearby.cloned().collect::<MultiPolygon>().intersection(region);
        let fraction = outline.unsigned_area() / self.outline.unsigned_area().max(f64::MIN_POSITIVE);
        Self { outline: Arc::new(outline), area_ha: self.area_ha * fraction }
    }

    /// Computes the surveyed area inside each of `regions`, in hectares.
    pub fn measure_regions_ha<'a>(&self, regions: impl IntoIterator<Item = &'a MultiPolygon>) -> Vec<f64> {
        let regions: Vec<_> = regions.into_iter().collect();
        let mut areas_ha = vec![0.0; regions.len()];
        let to_entry = |(index, region): (usize, &&'a MultiPolygon)| Some((index, *region, region.bounding_rect()?));
        let mut entries: Vec<_> = regions.iter().enumerate().filter_map(to_entry).collect();
        self.measure_by_bisection(&mut entries).into_iter().for_each(|(index, area_ha)| areas_ha[index] = area_ha);
        areas_ha
    }

    /// Recursively bisects `entries` and clips to their bounds, so that no region is intersected with the full outline.
    fn measure_by_bisection(&self, entries: &mut [(usize, &MultiPolygon, geo::Rect)]) -> Vec<(usize, f64)> {
        if entries.len() <= MAX_REGIONS_WITHOUT_BISECTION {
            return entries.iter().map(|&(index, region, _)| (index, self.clip_to_region(region).area_ha)).collect();
        }
        let corners: MultiPoint = entries.iter().flat_map(|(.., bounds)| [bounds.min(), bounds.max()]).collect();
        let bounds = corners.bounding_rect().expect("entries is not empty");
        let clipped = self.clip_to_region(&bounds.to_polygon().into());
        let get_coordinate =
            |rect: geo::Rect| if bounds.width() > bounds.height() { rect.center().x } else { rect.center().y };
        entries.sort_by(|a, b| get_coordinate(a.2).total_cmp(&get_coordinate(b.2)));
        let (first, second) = entries.split_at_mut(entries.len() / 2);
        let halves = rayon::join(|| clipped.measure_by_bisection(first), || clipped.measure_by_bisection(second));
        [halves.0, halves.1].concat()
    }

    /// Whether `point`, in map coordinates, is inside the outline or on its boundary.
    pub fn contains_point(&self, point: DVec2) -> bool {
        self.outline.intersects(&Point::from(point.to_array()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_regions_get_the_area_of_their_overlap() {
        let frame = LocalFrame { origin: DVec2::ZERO, metres_per_unit: DVec2::ONE };
        let surveyed = SurveyedArea::new(geo::Rect::new((0.0, 0.0), (255.0, 45.0)).to_polygon(), &frame);
        let corners: Vec<_> =
            (0..200).map(|index| DVec2::new(f64::from(index * 7 % 30), f64::from(index % 7)) * 10.0).collect();
        let to_square =
            |corner: &DVec2| geo::Rect::new(corner.to_array(), (corner + 10.0).to_array()).to_polygon().into();
        let regions: Vec<MultiPolygon> = corners.iter().map(to_square).collect();
        for (corner, area_ha) in corners.iter().zip(surveyed.measure_regions_ha(&regions)) {
            let expected_m2 =
                (DVec2::new(255.0, 45.0) - corner).clamp(DVec2::ZERO, DVec2::splat(10.0)).element_product();
            assert!((area_ha * M2_PER_HA - expected_m2).abs() < 1e-3, "{corner}: {area_ha} ha");
        }
    }
}
