//! Calibrates a scene's sizes on a few trees measured in the field.

use std::path::Path;

use bevy::math::{IVec2, Vec2};
use rstar::RTree;
use rstar::primitives::GeomWithData;

use crate::common::error::{Error, Result};
use crate::common::statistics::{compute_mean, compute_t_quantile};
use crate::scene::species::SIZE_LIMITS;
use crate::scene::{Calibration, Estimate, MeasuredStem, Provenance, Scene, StemTable, TableOptions, Tree, Vitality};

/// Typical error of a handheld GPS under a canopy. The search radius is three times this value.
const TYPICAL_GPS_ERROR_M: f32 = 2.5;
const OFFSET_STEP_M: f32 = 0.25;
/// Typical distance from a stem to its crown's centroid.
const TYPICAL_LEAN_M: f32 = 0.9;
const MAX_SAMPLED_STEMS: usize = 500;
/// Prior correlation of the true size with a TPRN estimate, and with a size from any other source.
const PRIOR_CORRELATIONS: [f64; 2] = [0.4, 0.85];
/// Weight of the prior slope, as a sum of squared deviations in log space.
const PRIOR_WEIGHT: f64 = 0.6;
/// Prior residual standard deviation in log space, and its weight as a sample count.
const PRIOR_STD_DEV: (f64, f64) = (0.2, 3.0);

/// Linear regression of ln(measured) on ln(estimate), stored as sums for leave-one-out validation.
#[derive(Clone, Copy)]
struct LogLogRegression {
    /// Sums of 1, x, y, x², xy and y².
    sums: [f64; 6],
    correlation: f64,
}

impl LogLogRegression {
    fn with_sample(self, [estimate, measured]: [f64; 2], sign: f64) -> Self {
        let (x, y) = (estimate.ln(), measured.ln());
        Self {
            sums: std::array::from_fn(|index| self.sums[index] + sign * [1.0, x, y, x * x, x * y, y * y][index]),
            ..self
        }
    }

    fn predict_size(&self, estimate: f64) -> f64 {
        let [count, x, y, xx, xy, yy] = self.sums;
        // In an even-aged stand the true sizes vary less than their estimates, whose variance is then mostly noise.
        let std_dev_ratio = ((yy - y * y / count + 0.01) / (xx - x * x / count + 0.01)).sqrt();
        // One or two samples cannot estimate the variance, so the prior slope is 1.
        let prior_slope = if count < 2.5 { 1.0 } else { self.correlation * std_dev_ratio };
        let slope = (xy - x * y / count + PRIOR_WEIGHT * prior_slope) / (xx - x * x / count + PRIOR_WEIGHT);
        (y / count + slope.clamp(0.0, 1.5) * (estimate.ln() - x / count)).exp()
    }
}

pub(super) fn calibrate_scene(Scene { plot, trees }: &mut Scene, path: &Path, options: &TableOptions) -> Result<()> {
    let StemTable { stems, notes } = StemTable::read_with_sizes(path, options, plot)?;
    plot.lineage.notes.extend(notes.iter().map(|note| format!("Field table: {note}")));
    let positions: Vec<_> = stems.iter().map(|stem| plot.georeference.frame.scene_from_map(stem.position)).collect();
    if !positions.iter().any(|&position| plot.get_bounds().contains(position)) {
        let [x, y] = plot.georeference.frame.origin.to_array();
        return Err(Error::file(
            path,
            format!(
                "has no tree on the image, whose centre is at x {x:.5}, y {y:.5}; use its coordinates, or columns lon and lat"
            ),
        ));
    }
    let to_index_entry = |(index, tree): (usize, &Tree)| {
        GeomWithData::new(plot.georeference.frame.scene_from_map(tree.position.0).to_array(), index)
    };
    let crowns = RTree::bulk_load(trees.iter().enumerate().map(to_index_entry).collect());
    let offset = estimate_gps_offset(&positions, &crowns);
    let pairs = match_stems_to_crowns(&positions, offset, &crowns, trees);

    let [height_mae_m, dbh_mae_cm] = [0, 1].map(|size| calibrate_size(trees, &stems, &pairs, size));
    for &(stem, tree) in &pairs {
        if let Some(name) = stems[stem].species.clone() {
            trees[tree] = trees[tree].clone().with_species(&name, Provenance::FIELD);
        }
        if stems[stem].vitality == Vitality::Dead && trees[tree].taxon.get_vitality(&plot.library) == Vitality::Live {
            trees[tree] = trees[tree].clone().into_dead(Provenance::FIELD);
        }
    }
    let offset_m = [offset.x.into(), (0.0 - offset.y).into()];
    plot.lineage.calibration =
        Some(Calibration { field_trees: stems.len(), matched: pairs.len(), offset_m, height_mae_m, dbh_mae_cm });
    Ok(())
}

type CrownIndex = RTree<GeomWithData<[f32; 2], usize>>;

/// The most probable GPS offset. In a closed canopy any offset matches a few stems, so the prior favours small ones.
fn estimate_gps_offset(positions: &[Vec2], crowns: &CrownIndex) -> Vec2 {
    let radius_steps = (3.0 * TYPICAL_GPS_ERROR_M / OFFSET_STEP_M) as i32;
    let compute_log_likelihood = |offset: Vec2| {
        let score_stem = |position: &Vec2| {
            let nearest_m = crowns
                .nearest_neighbor((position + offset).to_array())
                .map_or(f32::MAX, |crown| (position + offset).distance((*crown.geom()).into()));
            // The constant term models stems without a detected crown.
            (0.15 + (-0.5 * (nearest_m / TYPICAL_LEAN_M).powi(2)).exp()).ln()
        };
        positions.iter().step_by(positions.len() / MAX_SAMPLED_STEMS + 1).map(score_stem).sum::<f32>()
            - 2.0 * offset.length() / TYPICAL_GPS_ERROR_M
    };
    let offsets = (-radius_steps..=radius_steps)
        .flat_map(|y| (-radius_steps..=radius_steps).map(move |x| IVec2::new(x, y).as_vec2() * OFFSET_STEP_M));
    offsets
        .map(|offset| (compute_log_likelihood(offset), offset))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(Vec2::ZERO, |best| best.1)
}

/// Matches stems to crowns one to one, in order of increasing distance.
fn match_stems_to_crowns(positions: &[Vec2], offset: Vec2, crowns: &CrownIndex, trees: &[Tree]) -> Vec<(usize, usize)> {
    let mut candidates = Vec::new();
    for (stem, position) in positions.iter().map(|position| position + offset).enumerate() {
        for crown in crowns.nearest_neighbor_iter(position.to_array()).take(4) {
            let max_distance_m = trees[crown.data].crown.width_m as f32 / 2.0 + TYPICAL_LEAN_M;
            candidates.push((position.distance((*crown.geom()).into()) / max_distance_m, (stem, crown.data)));
        }
    }
    candidates.retain(|(distance, _)| *distance <= 1.0);
    crate::scene::match_one_to_one(candidates)
}

/// Calibrates height (0) or DBH (1), and returns the leave-one-out mean absolute error.
fn calibrate_size(
    trees: &mut [Tree],
    stems: &[MeasuredStem],
    pairs: &[(usize, usize)],
    size_index: usize,
) -> Option<f64> {
    let get_estimate = |tree: &Tree| tree.sizes.get_height_and_dbh()[size_index].clone();
    let measured: Vec<_> =
        pairs.iter().filter_map(|&(stem, tree)| Some((tree, stems[stem].sizes[size_index]?))).collect();
    let samples: Vec<_> = measured.iter().map(|&(tree, value)| [get_estimate(&trees[tree]).value, value]).collect();
    let correlation =
        PRIOR_CORRELATIONS[usize::from(get_estimate(&trees[measured.first()?.0]).source != Provenance::TPRN)];
    let line = samples
        .iter()
        .fold(LogLogRegression { sums: [0.0; 6], correlation }, |line, &sample| line.with_sample(sample, 1.0));
    let leave_one_out: Vec<_> = samples
        .iter()
        .filter(|_| samples.len() > 1)
        .map(|&sample| [line.with_sample(sample, -1.0).predict_size(sample[0]), sample[1]])
        .collect();

    let (squared_error_sum, count) = (
        leave_one_out.iter().map(|[predicted, value]| (predicted / value).ln().powi(2)).sum::<f64>(),
        leave_one_out.len() as f64 + PRIOR_STD_DEV.1,
    );
    let interval_factor = (compute_t_quantile(0.95, count)
        * ((squared_error_sum + PRIOR_STD_DEV.0.powi(2) * PRIOR_STD_DEV.1) / count).sqrt())
    .exp();
    let set_estimate = |tree: &mut Tree, estimate: Estimate| match size_index {
        0 => tree.sizes.set_height(estimate),
        _ => tree.sizes.dbh_cm = estimate,
    };
    for tree in trees.iter_mut() {
        let Estimate { value, source, .. } = get_estimate(tree);
        let unit = Estimate {
            value: 1.0,
            interval: Some([1.0 / interval_factor, interval_factor]),
            source: source.with_field_calibration(),
        };
        set_estimate(tree, unit.with_scale(line.predict_size(value), SIZE_LIMITS[size_index]));
    }
    measured
        .into_iter()
        .for_each(|(tree, value)| set_estimate(&mut trees[tree], Estimate::new(value, Provenance::FIELD)));
    compute_mean(leave_one_out.iter().map(|[predicted, value]| (predicted - value).abs()))
}
