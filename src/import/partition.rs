//! Partitions overlapping plot outlines: each point is assigned to the plot of the nearest stem.

use bevy::math::DVec2;
use geo::{Area, BooleanOps, LineString, MultiPolygon, Polygon, unary_union};
use rayon::prelude::*;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};

/// Above this mean overlap count per plot, the plots are treated as tree categories and not as areas.
const MAX_MEAN_OVERLAPS: usize = 24;
/// The overlap between the Voronoi cells of one plot, so that their union has no gaps.
const CELL_OVERLAP_M: f64 = 0.01;
/// The maximum neighbours tested per Voronoi cell, which has about 6 edges on average.
const MAX_CELL_NEIGHBOURS: usize = 48;
const MIN_PART_M2: f64 = 0.001;

/// The outline and stem positions of one plot, in metres.
pub(super) struct PlotShape {
    /// The convex outline, as an unclosed anticlockwise ring.
    pub outline: Vec<DVec2>,
    pub stems: Vec<DVec2>,
}

fn to_polygon(ring: &[DVec2]) -> Polygon {
    Polygon::new(ring.iter().map(DVec2::to_array).collect::<LineString>(), Vec::new())
}

fn compute_bounds(points: &[DVec2], margin_m: f64) -> AABB<[f64; 2]> {
    let [low, high] = [DVec2::min, DVec2::max]
        .map(|select_extreme| points.iter().copied().reduce(select_extreme).unwrap_or_default());
    AABB::from_corners((low - margin_m).to_array(), (high + margin_m).to_array())
}

/// Clips the convex `ring` to the half-plane through `point` with the outward `normal`.
fn clip_ring(ring: &[DVec2], point: DVec2, normal: DVec2) -> Vec<DVec2> {
    let mut clipped = Vec::with_capacity(ring.len() + 1);
    for (&from, &to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
        let [start, end] = [from, to].map(|corner| (corner - point).dot(normal));
        clipped.extend((start <= 0.0).then_some(from));
        clipped.extend(((start <= 0.0) != (end <= 0.0)).then(|| from.lerp(to, start / (start - end))));
    }
    clipped
}

/// The region to subtract from each of two overlapping plots.
fn divide_overlap(plots: [&PlotShape; 2]) -> Option<[MultiPolygon; 2]> {
    let edges = plots[1].outline.iter().zip(plots[1].outline.iter().cycle().skip(1));
    let overlap = edges.fold(plots[0].outline.clone(), |ring, (&from, &to)| clip_ring(&ring, from, (from - to).perp()));
    let overlap_polygon = Some(to_polygon(&overlap)).filter(|polygon| polygon.unsigned_area() > MIN_PART_M2)?;
    let spacing_m =
        plots.iter().map(|plot| (to_polygon(&plot.outline).unsigned_area() / plot.stems.len() as f64).sqrt());
    let search_bounds = compute_bounds(&overlap, 2.0 * spacing_m.fold(0.0, f64::max));
    let stems = [false, true]
        .into_iter()
        .zip(plots)
        .flat_map(|(is_second, plot)| plot.stems.iter().map(move |stem| GeomWithData::new(stem.to_array(), is_second)));
    let stems =
        RTree::bulk_load(stems.filter(|stem| rstar::Envelope::contains_point(&search_bounds, stem.geom())).collect());
    let compute_cell = |stem: DVec2| {
        let mut cell = overlap.clone();
        for (other, squared_m2) in
            stems.nearest_neighbor_iter_with_distance_2(stem.to_array()).take(MAX_CELL_NEIGHBOURS)
        {
            if cell.iter().all(|corner| 4.0 * corner.distance_squared(stem) < squared_m2) {
                break;
            }
            let Some(direction) = (DVec2::from(*other.geom()) - stem).try_normalize() else { continue };
            let distance_m = squared_m2.sqrt() / 2.0 + if other.data { CELL_OVERLAP_M } else { 0.0 };
            cell = clip_ring(&cell, stem + distance_m * direction, direction);
        }
        (cell.len() > 2).then(|| to_polygon(&cell))
    };
    let cells: Vec<_> =
        stems.iter().filter(|stem| stem.data).filter_map(|stem| compute_cell((*stem.geom()).into())).collect();
    let first_removed = unary_union(&cells);
    let second_removed = overlap_polygon.difference(&first_removed);
    Some([first_removed, second_removed])
}

/// Each plot's outline minus the regions assigned to its neighbours. `None` if the plots overlap too much to be areas.
pub(super) fn partition_plots(plots: &[PlotShape]) -> Option<Vec<MultiPolygon>> {
    let bounds: Vec<_> = plots.iter().map(|plot| compute_bounds(&plot.outline, 0.0)).collect();
    let index = RTree::bulk_load(
        bounds
            .iter()
            .enumerate()
            .map(|(plot, bounds)| GeomWithData::new(Rectangle::from_aabb(*bounds), plot))
            .collect(),
    );
    let pairs = bounds.iter().enumerate().flat_map(|(first, bounds)| {
        index
            .locate_in_envelope_intersecting(*bounds)
            .filter(move |second| second.data > first)
            .map(move |second| [first, second.data])
    });
    let max_pair_count = MAX_MEAN_OVERLAPS * plots.len() / 2;
    let pairs =
        Some(pairs.take(max_pair_count + 1).collect::<Vec<_>>()).filter(|pairs| pairs.len() <= max_pair_count)?;
    let divided: Vec<_> =
        pairs.par_iter().filter_map(|&pair| Some((pair, divide_overlap(pair.map(|plot| &plots[plot]))?))).collect();
    let mut removed_regions = vec![Vec::new(); plots.len()];
    for (plot, region) in divided.into_iter().flat_map(|(pair, removed_regions)| pair.into_iter().zip(removed_regions))
    {
        removed_regions[plot].push(region);
    }
    let subtract_regions = |(plot, removed_regions): (&PlotShape, Vec<MultiPolygon>)| {
        let outline = MultiPolygon::from(to_polygon(&plot.outline));
        let kept = removed_regions.iter().fold(outline, |kept, region| kept.difference(region));
        kept.into_iter().filter(|part| part.unsigned_area() > MIN_PART_M2).collect()
    };
    Some(plots.par_iter().zip(removed_regions).map(subtract_regions).collect())
}
