//! Finds competitors: trees whose Voronoi cells share an edge.

use std::collections::BTreeMap;

use bevy::math::DVec2;
use geo::{ConvexHull, Coord, Intersects, MultiPoint, Polygon};
use rayon::prelude::*;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::profile_input::ProfileInput;

/// Half-width of a cell's initial bounding square. No crown radius is larger.
const MAX_CELL_RADIUS_M: f64 = 30.0;
/// Maximum number of nearest trees that clip a cell. Bounds the run time for clustered or collinear stems.
const MAX_CANDIDATES: usize = 100;
/// Shorter edges count as vertices, as between diagonal trees of a square grid.
const MIN_EDGE_LENGTH_M: f64 = 1e-6;

/// One tree's competitors.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TreeNeighbours {
    /// Indices into the tree list.
    pub tree_indices: Vec<usize>,
    /// Whether the cell extends beyond the convex hull of the plot's stems, so that competitors may be missing.
    pub is_edge: bool,
}

type IndexedStem = GeomWithData<[f64; 2], usize>;

/// Finds each tree's neighbours within its plot. Trees with no position or no crown length are excluded.
pub(crate) fn find_neighbours(inputs: &[ProfileInput]) -> Vec<TreeNeighbours> {
    let get_position = |input: &ProfileInput| {
        input.compute_crown_length_m().and(input.stem_base).map(|stem_base| [stem_base.x, stem_base.y])
    };
    let mut plots: BTreeMap<&str, Vec<IndexedStem>> = BTreeMap::new();
    for (index, input) in inputs.iter().enumerate() {
        plots
            .entry(&input.plot)
            .or_default()
            .extend(get_position(input).map(|position| IndexedStem::new(position, index)));
    }
    let build_index = |(plot, stems): (_, Vec<IndexedStem>)| {
        let hull = stems.iter().map(|stem| *stem.geom()).collect::<MultiPoint>().convex_hull();
        (plot, (RTree::bulk_load(stems), hull))
    };
    let plots: BTreeMap<_, _> = plots.into_par_iter().map(build_index).collect();
    let find_for_tree =
        |(index, input): (usize, &ProfileInput)| match (get_position(input), &plots[input.plot.as_str()]) {
            (Some(position), (stems, hull)) => find_voronoi_neighbours(IndexedStem::new(position, index), stems, hull),
            (None, _) => TreeNeighbours { tree_indices: Vec::new(), is_edge: true },
        };
    inputs.par_iter().enumerate().map(find_for_tree).collect()
}

/// Clips a square by the bisector with each nearest stem, until the next stem is too distant to clip the cell.
fn find_voronoi_neighbours(stem: IndexedStem, stems: &RTree<IndexedStem>, hull: &Polygon) -> TreeNeighbours {
    let centre = DVec2::from(*stem.geom());
    // Each vertex, with the index of the neighbour across the edge that starts there.
    let square = [[1.0, 1.0], [-1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]];
    let mut vertices = square.map(|vertex| (MAX_CELL_RADIUS_M * DVec2::from(vertex), None)).to_vec();
    let (mut clipped, mut neighbour_indices) = (Vec::new(), Vec::new());
    for other in stems.nearest_neighbor_iter(*stem.geom()).filter(|other| other.data != stem.data).take(MAX_CANDIDATES)
    {
        let offset = DVec2::from(*other.geom()) - centre;
        let half_distance_squared = offset.length_squared() / 2.0;
        if half_distance_squared == 0.0 {
            neighbour_indices.push(other.data);
            continue;
        }
        if vertices.iter().all(|(vertex, _)| 2.0 * vertex.length_squared() < half_distance_squared) {
            break;
        }
        for (&(from, tree), &(to, _)) in vertices.iter().zip(vertices.iter().cycle().skip(1)) {
            let [start, end] = [from, to].map(|vertex| vertex.dot(offset) - half_distance_squared);
            clipped.extend((start <= 0.0).then_some((from, tree)));
            if (start <= 0.0) != (end <= 0.0) {
                clipped
                    .push((from.lerp(to, start / (start - end)), if start <= 0.0 { Some(other.data) } else { tree }));
            }
        }
        std::mem::swap(&mut vertices, &mut clipped);
        clipped.clear();
    }
    let edges = vertices.iter().zip(vertices.iter().cycle().skip(1));
    neighbour_indices
        .extend(edges.filter(|(from, to)| from.0.distance(to.0) > MIN_EDGE_LENGTH_M).filter_map(|(from, _)| from.1));
    neighbour_indices.sort_unstable();
    let is_edge = vertices.iter().any(|(vertex, _)| !hull.intersects(&Coord::from((centre + *vertex).to_array())));
    TreeNeighbours { tree_indices: neighbour_indices, is_edge }
}

#[cfg(test)]
mod tests {
    use bevy::math::DVec3;

    use super::*;

    #[test]
    fn square_grid_has_four_neighbours_per_interior_tree_and_16_edge_trees() {
        let create_tree = |index: i32| ProfileInput {
            stem_base: Some(DVec3::new(500_000.0 + 3.0 * f64::from(index % 5), 3.0 * f64::from(index / 5), 0.0)),
            height_m: Some(10.0),
            crown_base_m: Some(4.0),
            ..ProfileInput::default()
        };
        let actual = find_neighbours(&(0..25).map(create_tree).collect::<Vec<_>>());
        assert_eq!(actual[12], TreeNeighbours { tree_indices: vec![7, 11, 13, 17], is_edge: false });
        assert_eq!(actual.iter().filter(|actual| actual.is_edge).count(), 16);
    }
}
