//! Per-tree point clouds and the dimensions measured from them.

use std::collections::BTreeMap;

use bevy::math::{DVec2, DVec3, Vec2, Vec3, Vec3Swizzles};
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::canopy::MIN_CROWN_HEIGHT_M;
use crate::scene::{Estimate, LocalFrame, MeasuredStem, Plot, Provenance, Terrain, TreeId, match_one_to_one};

/// The crown base is above the first vertical gap of this length (m) with under this fraction of the points.
const CROWN_GAP_THRESHOLDS: (f32, f32) = (2.0, 0.015);

/// The points of one tree.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeCloud {
    /// The id in the file or the scene, or a 1-based index.
    pub id: u64,
    /// The stem base: map x and y, and the ground elevation.
    pub stem_base: DVec3,
    /// Metres east, north and up from the stem base.
    pub points: Vec<Vec3>,
}

impl TreeCloud {
    /// Groups scene-space `points` by tree id, sorted by id. Points with id 0 are skipped.
    pub(super) fn group_by_tree(
        points: impl Iterator<Item = (Vec3, u32)>,
        frame: &LocalFrame,
        terrain: &Terrain,
        datum_m: f64,
    ) -> Vec<Self> {
        let mut points_by_tree: BTreeMap<u32, Vec<Vec3>> = BTreeMap::new();
        points
            .filter(|(_, tree_id)| *tree_id != 0)
            .for_each(|(point, tree_id)| points_by_tree.entry(tree_id).or_default().push(point));
        let create_tree_cloud = |(id, mut points): (u32, Vec<Vec3>)| {
            let stem_base = terrain.point_at(estimate_stem_position(&points));
            points.iter_mut().for_each(|point| *point = (*point - stem_base).xzy() * Vec3::new(1.0, -1.0, 1.0));
            points.shrink_to_fit();
            Self {
                id: TreeId::from_point_label(id).0,
                stem_base: frame.map_from_scene(stem_base.xz()).extend(datum_m + f64::from(stem_base.y)),
                points,
            }
        };
        points_by_tree.into_iter().map(create_tree_cloud).collect()
    }

    /// The height of the highest point.
    pub fn compute_height_m(&self) -> f32 {
        self.points.iter().map(|point| point.z).fold(0.0, f32::max)
    }

    /// The crown base estimate, or `None` if it is at least 90% of the height, as when only the top was sampled.
    pub(super) fn measure_crown_base(&self) -> Option<Estimate> {
        let base_m = self.compute_crown_base_m();
        (base_m < 0.9 * self.compute_height_m()).then(|| Estimate::new(base_m.into(), Provenance::LIDAR))
    }

    /// Computes the crown base height, above the understorey and the branch-free stem.
    pub fn compute_crown_base_m(&self) -> f32 {
        let understorey_m = MIN_CROWN_HEIGHT_M.min(0.15 * self.compute_height_m());
        let mut heights_m: Vec<_> = self.points.iter().map(|point| point.z).filter(|&z| z >= understorey_m).collect();
        heights_m.sort_unstable_by(f32::total_cmp);
        let max_gap_points = ((CROWN_GAP_THRESHOLDS.1 * heights_m.len() as f32) as usize).max(1);
        let gap = (1..heights_m.len() / 2).rfind(|&index| {
            heights_m[index] - heights_m[index.saturating_sub(max_gap_points)] > CROWN_GAP_THRESHOLDS.0
        });
        // The gap includes a few crown points, so the base is at its largest height difference.
        let get_height_difference = |index: &usize| (heights_m[*index] - heights_m[index - 1]).to_bits();
        let base_index =
            gap.and_then(|gap| (gap.saturating_sub(max_gap_points) + 1..=gap).max_by_key(get_height_difference));
        heights_m.get(base_index.unwrap_or(0)).copied().unwrap_or(0.0)
    }
}

/// Estimates the stem position as the centroid of the top 20% of the height range, which neighbours affect least.
fn estimate_stem_position(points: &[Vec3]) -> Vec2 {
    let (low, high) =
        points.iter().fold((f32::MAX, f32::MIN), |(low, high), point| (low.min(point.y), high.max(point.y)));
    let iter_top_points = || points.iter().filter(|point| point.y >= high - 0.2 * (high - low));
    (iter_top_points().map(|point| point.xz().as_dvec2()).sum::<DVec2>() / iter_top_points().count() as f64).as_vec2()
}

/// Extracts per-tree clouds from the points stored in `plot`, with elevations relative to the scene origin.
pub fn extract_scene_trees(plot: &Plot) -> Result<Vec<TreeCloud>, &'static str> {
    let points = plot.points.as_ref().ok_or("holds no points; import a cloud, with --crowns to keep these trees")?;
    Ok(TreeCloud::group_by_tree(points.iter().copied(), &plot.georeference.frame, &plot.terrain, 0.0))
}

/// Matches field-measured `stems` to `trees`, and returns `(stem index, tree index)` pairs.
///
/// A stem's top must be within 1.5 m plus 10% of the tree's height of the treetop. A stem with no height must be
/// within half that distance. A larger DBH is preferred, because smaller stems are likely to be occluded.
pub fn match_stems(stems: &[MeasuredStem], trees: &[TreeCloud], frame: &LocalFrame) -> Vec<(usize, usize)> {
    let to_scene_position = |position: DVec2| frame.scene_from_map(position).as_dvec2().to_array();
    let stem_index =
        stems.iter().enumerate().map(|(index, stem)| GeomWithData::new(to_scene_position(stem.position), index));
    let stem_index =
        RTree::bulk_load(stem_index.filter(|stem| stem.geom().iter().all(|metres| metres.is_finite())).collect());
    let mut candidates = Vec::new();
    for (index, tree) in trees.iter().enumerate() {
        let height_m = f64::from(tree.compute_height_m());
        let max_distance_m = 1.5 + 0.1 * height_m;
        let neighbours = stem_index.nearest_neighbor_iter_with_distance_2(to_scene_position(tree.stem_base.xy()));
        for (stem, distance_squared) in
            neighbours.take_while(|(_, distance_squared)| *distance_squared < max_distance_m * max_distance_m)
        {
            let [measured_m, dbh_cm] = stems[stem.data].sizes;
            let relative_distance = measured_m.map_or(2.0 * distance_squared.sqrt(), |measured_m| {
                distance_squared.sqrt().hypot(measured_m - height_m)
            }) / max_distance_m;
            let cost = relative_distance - dbh_cm.unwrap_or(0.0) / 50.0;
            candidates.extend((relative_distance < 1.0).then_some((cost, (stem.data, index))));
        }
    }
    match_one_to_one(candidates)
}
