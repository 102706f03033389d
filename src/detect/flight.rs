//! Merges the trees detected in a flight's overlapping photos into one stand.
//!
//! A crown's parallax between photos depends on its distance from the camera, which gives the canopy level
//! in each photo. Each tree is then taken from the photo whose nadir is nearest to it.

use bevy::math::{DAffine2, DVec2, IVec2};
use rayon::prelude::*;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::perspective::{OUTLINE_HEIGHT_FRACTION, Viewpoint};
use crate::common::statistics::compute_median;
use crate::geo::{Cell, ImageFile};
use crate::scene::{Tree, match_one_to_one};

const PHOTO_COLUMN: &str = "photo";
/// Minimum distance between kept photos' nadirs, as a fraction of a photo's short side.
const MIN_BASELINE_FRACTION: f64 = 0.22;
const NEIGHBOUR_COUNT: usize = 8;
/// Search range of the canopy level, as fractions of the camera altitude.
const LEVEL_SEARCH_RANGE: (f64, f64) = (-0.6, 0.7);
const LEVEL_STEP_COUNT: usize = 130;
/// Number of crowns nearest to a seam that are used to align two photos.
const TIE_CROWN_COUNT: usize = 80;
/// Expected match score of an unrelated crown, subtracted from each crown's score.
const RANDOM_MATCH_SCORE: f64 = 0.15;
/// Minimum total match score for an alignment to be accepted.
const MIN_MATCH_SCORE: f64 = 4.0;
/// Search grid for position and heading error between two photos: radius in steps, and step size in metres.
const SHIFT_SEARCH_GRID: (i32, f64) = (7, 0.35);
/// Maximum vertical distance between a crown and the canopy level.
const MAX_LEVEL_DEVIATION_M: f64 = 6.0;
/// Distance past a seam within which crowns remain candidates, because the adjacent photo may not keep them.
const SEAM_MARGIN_M: f64 = 6.0;

type PointIndex = RTree<GeomWithData<[f64; 2], usize>>;

fn build_point_index(points: impl Iterator<Item = DVec2>) -> PointIndex {
    RTree::bulk_load(points.enumerate().map(|(index, point)| GeomWithData::new(point.into(), index)).collect())
}

fn get_viewpoint(photo: &ImageFile) -> Viewpoint {
    Viewpoint::from_photo(photo).expect("every image of a flight has a camera position")
}

/// Removes photos closer than `MIN_BASELINE_FRACTION` to a kept one. `photos` must share one metric CRS.
pub(super) fn remove_redundant_photos(mut photos: Vec<ImageFile>) -> Vec<ImageFile> {
    let mut kept_nadirs = RTree::<[f64; 2]>::new();
    photos.retain(|photo| {
        let short_side_m = (photo.size.as_dvec2() * photo.georeference.compute_pixel_size_m()).min_element();
        let nadir = get_viewpoint(photo).nadir;
        let is_far_enough =
            |nearest: &[f64; 2]| nadir.distance((*nearest).into()) >= MIN_BASELINE_FRACTION * short_side_m;
        kept_nadirs
            .nearest_neighbor(nadir.into())
            .is_none_or(is_far_enough)
            .then(|| kept_nadirs.insert(nadir.into()))
            .is_some()
    });
    photos
}

/// One photo's crowns, projected onto the ground plane.
struct PhotoCrowns {
    viewpoint: Viewpoint,
    pixel_from_map: DAffine2,
    size: DVec2,
    /// Each crown's apparent position and width in metres.
    crowns: Vec<(DVec2, f64)>,
    spatial_index: PointIndex,
}

impl PhotoCrowns {
    fn correct_position(&self, apparent: DVec2, level_m: f64) -> DVec2 {
        self.viewpoint.nadir.lerp(apparent, self.viewpoint.station.compute_scale_factor(level_m))
    }

    /// The apparent position of `point` at height `level_m`, or `None` if it is outside the photo.
    fn project_point(&self, point: DVec2, level_m: f64) -> Option<DVec2> {
        let apparent = self.viewpoint.nadir.lerp(point, 1.0 / self.viewpoint.station.compute_scale_factor(level_m));
        let pixel = self.pixel_from_map.transform_point2(apparent);
        (pixel.min_element() >= 0.0 && pixel.cmple(self.size).all()).then_some(apparent)
    }

    /// Indices of the crowns nearest to the midpoint between this photo's nadir and that of `other`.
    fn select_tie_crowns(&self, other: &Self) -> Vec<usize> {
        let seam = self.viewpoint.nadir.midpoint(other.viewpoint.nadir);
        self.spatial_index.nearest_neighbor_iter(seam.into()).take(TIE_CROWN_COUNT).map(|crown| crown.data).collect()
    }

    /// The predicted apparent position of `crown` in the photo `other`.
    fn predict_position(&self, crown: usize, other: &Self, level_m: f64, shift: DVec2) -> Option<DVec2> {
        other.project_point(self.correct_position(self.crowns[crown].0, level_m) + shift, level_m)
    }

    /// The total match score of `tie_crowns` against the crowns of `other`, in excess of random matching.
    fn compute_match_score(&self, tie_crowns: &[usize], other: &Self, level_m: f64, shift: DVec2) -> f64 {
        let score_crown = |&crown: &usize| {
            let (expected, width_m) = (self.predict_position(crown, other, level_m, shift)?, self.crowns[crown].1);
            let (other_position, other_width_m) =
                other.crowns[other.spatial_index.nearest_neighbor(expected.into())?.data];
            let distance = expected.distance(other_position) / width_m.midpoint(other_width_m);
            let log_width_ratio = (width_m / other_width_m).ln();
            Some((-0.5 * ((distance / 0.22).powi(2) + (log_width_ratio / 0.25).powi(2))).exp() - RANDOM_MATCH_SCORE)
        };
        tie_crowns.iter().filter_map(score_crown).sum()
    }

    /// The canopy height above the take-off point, or `None` if no level reaches `MIN_MATCH_SCORE`.
    fn estimate_level_m<'a>(&self, neighbours: impl Iterator<Item = &'a Self>) -> Option<f64> {
        let pairs: Vec<_> = neighbours.map(|other| (self.select_tie_crowns(other), other)).collect();
        let compute_level_m = |step: usize| {
            self.viewpoint.station.altitude_m
                * (LEVEL_SEARCH_RANGE.0
                    + (LEVEL_SEARCH_RANGE.1 - LEVEL_SEARCH_RANGE.0) * step as f64 / LEVEL_STEP_COUNT as f64)
        };
        let score_level = |&level_m: &f64| {
            pairs
                .iter()
                .map(|(tie_crowns, other)| self.compute_match_score(tie_crowns, other, level_m, DVec2::ZERO))
                .sum()
        };
        find_best_candidate((0..=LEVEL_STEP_COUNT).map(compute_level_m), score_level)
    }

    /// Index pairs of the crowns that are the same tree in this photo and in `other`.
    fn match_crowns(&self, other: &Self, level_m: f64) -> Vec<(usize, usize)> {
        let ((radius, step_m), tie_crowns) = (SHIFT_SEARCH_GRID, self.select_tie_crowns(other));
        let shifts =
            (-radius..=radius).flat_map(|y| (-radius..=radius).map(move |x| IVec2::new(x, y).as_dvec2() * step_m));
        let shift = find_best_candidate(shifts, |&shift| self.compute_match_score(&tie_crowns, other, level_m, shift))
            .unwrap_or_default();
        // A tree taller or shorter than the canopy is displaced, but only along the line between the cameras.
        let (baseline, station) = (other.viewpoint.nadir - self.viewpoint.nadir, other.viewpoint.station);
        let parallax_m = baseline.length() * MAX_LEVEL_DEVIATION_M
            / station.altitude_m
            / station.compute_scale_factor(level_m).powi(2);
        let mut candidates = Vec::new();
        for (crown, &(_, width_m)) in self.crowns.iter().enumerate() {
            let Some(expected) = self.predict_position(crown, other, level_m, shift) else { continue };
            for other_crown in
                other.spatial_index.nearest_neighbor_iter(expected.into()).take(3).map(|neighbour| neighbour.data)
            {
                let (other_position, other_width_m) = other.crowns[other_crown];
                let (residual, radius_m) = (other_position - expected, (width_m + other_width_m) / 4.0);
                let residual = DVec2::new(baseline.dot(residual), baseline.perp_dot(residual)) / baseline.length();
                let distance = (residual / DVec2::new(radius_m + parallax_m, radius_m)).length();
                let log_width_ratio = (width_m / other_width_m).ln().abs();
                candidates.extend((distance < 1.0).then_some((distance + log_width_ratio / 2.0, (crown, other_crown))));
            }
        }
        match_one_to_one(candidates)
    }
}

fn find_best_candidate<T>(candidates: impl Iterator<Item = T>, compute_score: impl Fn(&T) -> f64) -> Option<T> {
    let best = candidates.map(|candidate| (compute_score(&candidate), candidate)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score >= MIN_MATCH_SCORE).map(|(_, candidate)| candidate)
}

/// Returns the deduplicated, perspective-corrected trees, and the canopy level in each photo.
pub(super) fn merge_photo_trees(photos: &[ImageFile], trees_by_photo: Vec<Vec<Tree>>) -> (Vec<Tree>, Vec<f64>) {
    let build_view = |(photo, trees): (&ImageFile, &Vec<Tree>)| PhotoCrowns {
        viewpoint: get_viewpoint(photo),
        pixel_from_map: photo.georeference.map_from_pixel.inverse(),
        size: photo.size.as_dvec2(),
        crowns: trees.iter().map(|tree| (tree.position.0, tree.crown.width_m)).collect(),
        spatial_index: build_point_index(trees.iter().map(|tree| tree.position.0)),
    };
    let views: Vec<_> = photos.iter().zip(&trees_by_photo).map(build_view).collect();
    let nadirs = build_point_index(views.iter().map(|view| view.viewpoint.nadir));
    let find_nearest_photos =
        |point: DVec2| nadirs.nearest_neighbor_iter(point.into()).map(|photo| photo.data).take(NEIGHBOUR_COUNT + 1);
    let find_neighbours =
        |photo: usize| find_nearest_photos(views[photo].viewpoint.nadir).filter(move |&other| other != photo);
    let estimate_level_m = |photo: usize| {
        let estimate_from_heights = || {
            Some(
                OUTLINE_HEIGHT_FRACTION
                    * compute_median(trees_by_photo[photo].iter().map(|tree| tree.sizes.height_m.value))?,
            )
        };
        views[photo]
            .estimate_level_m(find_neighbours(photo).map(|other| &views[other]))
            .or_else(estimate_from_heights)
            .unwrap_or(0.0)
    };
    let levels_m: Vec<_> = (0..views.len()).into_par_iter().map(estimate_level_m).collect();

    // A crown's distance to its photo's nadir, and the excess of that over its distance to the nearest nadir.
    let compute_nadir_distances = |(photo, crown): (usize, usize)| {
        let point = views[photo].correct_position(views[photo].crowns[crown].0, levels_m[photo]);
        let best = find_nearest_photos(point)
            .find(|&other| other == photo || views[other].project_point(point, levels_m[photo]).is_some());
        let [own_m, best_m] = [photo, best.unwrap_or(photo)].map(|photo| point.distance(views[photo].viewpoint.nadir));
        (own_m, own_m - best_m)
    };
    let mut pairs: Vec<_> =
        (0..views.len()).flat_map(|a| find_neighbours(a).map(move |b| (a.min(b), a.max(b)))).collect();
    pairs.sort_unstable();
    pairs.dedup();
    let match_photo_pair = |&(a, b): &(usize, usize)| {
        let matches = views[a].match_crowns(&views[b], levels_m[a].midpoint(levels_m[b]));
        matches.into_iter().map(move |(first, second)| [(a, first), (b, second)])
    };
    let mut matches: Vec<Vec<Vec<(usize, usize)>>> =
        trees_by_photo.iter().map(|trees| vec![Vec::new(); trees.len()]).collect();
    for [first, second] in pairs.par_iter().flat_map_iter(match_photo_pair).collect::<Vec<_>>() {
        matches[first.0][first.1].push(second);
        matches[second.0][second.1].push(first);
    }

    let crowns =
        trees_by_photo.iter().enumerate().flat_map(|(photo, trees)| (0..trees.len()).map(move |crown| (photo, crown)));
    let mut candidates: Vec<_> = crowns.map(|crown| (compute_nadir_distances(crown), crown)).collect();
    candidates.retain(|((_, excess_m), _)| *excess_m < SEAM_MARGIN_M);
    candidates.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
    let mut keep_mask: Vec<Vec<bool>> = trees_by_photo.iter().map(|trees| vec![false; trees.len()]).collect();
    for ((_, excess_m), (photo, crown)) in candidates {
        let matches = &matches[photo][crown];
        let are_all_matches_past_seams =
            || !matches.is_empty() && matches.iter().all(|&matched| compute_nadir_distances(matched).1 > 0.0);
        keep_mask[photo][crown] = !matches.iter().any(|&(photo, crown)| keep_mask[photo][crown])
            && (excess_m <= 0.0 || are_all_matches_past_seams());
    }

    let mut stand = Vec::new();
    for (photo, trees) in trees_by_photo.into_iter().enumerate() {
        for (mut tree, _) in trees.into_iter().zip(&keep_mask[photo]).filter(|(_, is_kept)| **is_kept) {
            views[photo].viewpoint.correct_perspective(&mut tree, levels_m[photo]);
            tree.attributes.set(PHOTO_COLUMN, Cell::from_text(&photos[photo].get_file_name()));
            stand.push(tree);
        }
    }
    (stand, levels_m)
}
