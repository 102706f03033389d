//! Removes crowns that two tiles both reported.
//!
//! Only crowns from different tiles can be duplicates, and a suppressed crown suppresses no other: transitive
//! merging would delete true neighbours in a closed canopy.

use bevy::math::Rect;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{RTree, RTreeObject};

use crate::geo::compute_iou;

/// The crown properties used for duplicate suppression.
pub(super) struct DuplicateCandidate {
    pub tile_index: usize,
    pub bounds: Rect,
    pub area: f64,
}

/// Whether to keep each candidate. Among duplicates the largest is kept, because it is the least truncated.
pub(super) fn compute_keep_mask(candidates: &[DuplicateCandidate], iou_threshold: f32) -> Vec<bool> {
    let get_rectangle = |index: usize| {
        Rectangle::from_corners(candidates[index].bounds.min.to_array(), candidates[index].bounds.max.to_array())
    };
    let spatial_index =
        RTree::bulk_load((0..candidates.len()).map(|index| GeomWithData::new(get_rectangle(index), index)).collect());
    let mut largest_first: Vec<_> = (0..candidates.len()).collect();
    largest_first.sort_by(|&a, &b| candidates[b].area.total_cmp(&candidates[a].area));
    let mut keep_mask = vec![false; candidates.len()];
    for index in largest_first {
        let DuplicateCandidate { tile_index: tile, bounds, .. } = candidates[index];
        let is_duplicate =
            |other: &DuplicateCandidate| other.tile_index != tile && compute_iou(other.bounds, bounds) > iou_threshold;
        let mut others = spatial_index.locate_in_envelope_intersecting(get_rectangle(index).envelope());
        keep_mask[index] = !others.any(|other| keep_mask[other.data] && is_duplicate(&candidates[other.data]));
    }
    keep_mask
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn larger_duplicate_is_kept_and_suppression_is_not_transitive() {
        let make_candidate = |tile, left: f32, area| DuplicateCandidate {
            tile_index: tile,
            bounds: Rect::new(left, 0.0, left + 10.0, 10.0),
            area,
        };
        let row = [
            make_candidate(1, 4.0, 80.0),
            make_candidate(0, 0.0, 90.0),
            make_candidate(0, 8.0, 70.0),
            make_candidate(0, 9.0, 60.0),
        ];
        assert_eq!(compute_keep_mask(&row, 0.3), [false, true, true, true]);
    }
}
