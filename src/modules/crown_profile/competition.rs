//! The crown profile competition index (CPCI), by layer and by side.

use std::array::from_fn;
use std::f32::consts::PI;

use bevy::math::Vec2;
use serde::{Deserialize, Serialize};

use super::neighbours::{TreeNeighbours, find_neighbours};
use super::profile::{CrownRadii, LEVEL_COUNT, SIDE_DIRECTIONS, compute_relative_height};
use super::profile_input::ProfileInput;
use crate::modules::named_enum::define_named_enum;

/// Maximum elevation difference between two competing layers.
const MAX_ELEVATION_DIFFERENCE_M: f32 = 2.0;
/// Layers with a smaller radius get a CPCI of 0, to avoid dividing by a value near zero.
const MIN_LAYER_RADIUS_M: f32 = 0.01;
/// Upper bound of crowding, reached when the stem distance is a third of the sum of the crown radii.
const MAX_CROWDING: f32 = 3.0;

define_named_enum! {
    /// How a layer's CPCI is allocated to the sides.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub(crate) enum CpciAllocation {
        /// By the bearing of each neighbour
        #[default]
        Bearings = "bearings",
        /// By the tree's own radii, as in the paper's equation 7
        Radii = "radii",
    }
}

/// Trees and their competitors.
pub(crate) struct CompetitionGraph {
    /// Each tree's model inputs.
    pub inputs: Vec<ProfileInput>,
    /// Each tree's competitors.
    pub neighbours: Vec<TreeNeighbours>,
}

/// One tree's CPCI at each level, from the top down.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cpci {
    /// CPCI of each whole layer.
    pub layers: [f32; LEVEL_COUNT],
    /// CPCI of each side of each layer.
    pub sides: [[f32; LEVEL_COUNT]; 4],
}

impl Cpci {
    /// Mean CPCI over the layers, weighted by their areas.
    pub(crate) fn compute_crown_mean(&self, radii: &CrownRadii) -> f32 {
        let areas = radii.compute_mean_radii_m().map(|radius_m| radius_m * radius_m);
        areas.iter().zip(self.layers).map(|(area, cpci)| area * cpci).sum::<f32>() / areas.iter().sum::<f32>().max(1e-9)
    }
}

/// Intersection area of two circles with radii `first_m` and `second_m` whose centres are `distance_m` apart.
pub(crate) fn compute_overlap_m2(first_m: f32, second_m: f32, distance_m: f32) -> f32 {
    if distance_m >= first_m + second_m {
        return 0.0;
    }
    if distance_m <= (first_m - second_m).abs() {
        return PI * first_m.min(second_m).powi(2);
    }
    let compute_segment_area = |radius_m: f32, other_radius_m: f32| {
        let cosine =
            ((radius_m - other_radius_m) * (radius_m + other_radius_m) / distance_m + distance_m) / (2.0 * radius_m);
        let cosine = cosine.clamp(-1.0, 1.0);
        radius_m * radius_m * (cosine.acos() - cosine * (1.0 - cosine * cosine).sqrt())
    };
    (compute_segment_area(first_m, second_m) + compute_segment_area(second_m, first_m)).max(0.0)
}

/// A neighbour's geometry relative to the subject tree.
struct Competitor {
    tree_index: usize,
    distance_m: f32,
    /// The cosine of its bearing from each side, or zero behind that side.
    side_cosines: [f32; 4],
    /// Elevation of its top above the subject tree's top.
    top_offset_m: f32,
    crown_length_m: f32,
}

impl CompetitionGraph {
    /// Builds the graph from the trees' Voronoi neighbours.
    pub(crate) fn new(inputs: Vec<ProfileInput>) -> Self {
        Self { neighbours: find_neighbours(&inputs), inputs }
    }

    fn iter_competitors(&self, tree: usize) -> impl Iterator<Item = Competitor> {
        let input = &self.inputs[tree];
        self.neighbours[tree].tree_indices.iter().filter_map(move |&tree| {
            let other = &self.inputs[tree];
            let offset = (other.stem_base? - input.stem_base?).as_vec3();
            let direction = offset.truncate().try_normalize();
            Some(Competitor {
                tree_index: tree,
                distance_m: offset.truncate().length(),
                side_cosines: SIDE_DIRECTIONS
                    .map(|side| direction.map_or(0.5, |direction: Vec2| direction.dot(side).max(0.0))),
                top_offset_m: offset.z + other.height_m? - input.height_m?,
                crown_length_m: other.compute_crown_length_m()?,
            })
        })
    }

    /// Computes the CPCI of `tree` from all trees' `radii`. A layer is a circle of its mean radius around the stem.
    pub(crate) fn compute_cpci(&self, tree: usize, radii: &[CrownRadii], allocation: CpciAllocation) -> Cpci {
        let (radii_m, length_m) =
            (radii[tree].compute_mean_radii_m(), self.inputs[tree].compute_crown_length_m().unwrap_or_default());
        let mut cpci = Cpci::default();
        for competitor in self.iter_competitors(tree) {
            let other_radii_m = radii[competitor.tree_index].compute_mean_radii_m();
            for level in (1..LEVEL_COUNT).filter(|&level| radii_m[level] >= MIN_LAYER_RADIUS_M) {
                let depth_m = compute_relative_height(level) * length_m;
                let layers = (1..LEVEL_COUNT)
                    .map(|other| (compute_relative_height(other) * competitor.crown_length_m, other_radii_m[other]));
                let weighted_overlap: f32 = layers
                    .filter(|(other_depth_m, _)| {
                        (competitor.top_offset_m - other_depth_m + depth_m).abs() <= MAX_ELEVATION_DIFFERENCE_M + 1e-4
                    })
                    .map(|(depth_m, radius_m)| {
                        compute_overlap_m2(radii_m[level], radius_m, competitor.distance_m) * depth_m * radius_m
                    })
                    .sum();
                let layer_cpci = weighted_overlap / (PI * radii_m[level].powi(3) * depth_m);
                cpci.layers[level] += layer_cpci;
                for side in 0..4 {
                    let fraction = match allocation {
                        CpciAllocation::Bearings => competitor.side_cosines[side].powi(2),
                        CpciAllocation::Radii => 1.0 - radii[tree].0[side][level] / (4.0 * radii_m[level]),
                    };
                    cpci.sides[side][level] += fraction * layer_cpci;
                }
            }
        }
        cpci
    }

    /// For each side and level, the maximum crowding by any neighbour whose top is above that level.
    ///
    /// Crowding is the sum of the two crown radii divided by the stem distance, so it needs no profile.
    pub(crate) fn compute_crowding(&self, tree: usize) -> [[f32; LEVEL_COUNT]; 4] {
        let input = &self.inputs[tree];
        let depths_m: [f32; LEVEL_COUNT] =
            from_fn(|level| compute_relative_height(level) * input.compute_crown_length_m().unwrap_or_default());
        let mut crowding = [[0f32; LEVEL_COUNT]; 4];
        for competitor in self.iter_competitors(tree) {
            let pair_crowding = ((input.crown_width_m + self.inputs[competitor.tree_index].crown_width_m)
                / 2.0
                / competitor.distance_m)
                .min(MAX_CROWDING);
            for level in (0..LEVEL_COUNT).filter(|&level| competitor.top_offset_m + depths_m[level] > 0.0) {
                for (side, cosine) in crowding.iter_mut().zip(competitor.side_cosines) {
                    side[level] = side[level].max(pair_crowding * cosine);
                }
            }
        }
        crowding
    }
}
