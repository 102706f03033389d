//! Leave-one-plot-out validation of each calibration, sampling design and sample size.

use rayon::prelude::*;

use super::calibration::{CalibrationMethod, EvaluatedTree, PlotAdjustment};
use super::curve::WidthObservation;
use super::least_squares::{FitError, LeastSquaresFit};
use super::model::WidthModel;
use super::selection::CurveFits;
use super::stand::{SamplePlot, iter_measured_stems};
use crate::common::progress::{NoProgress, ProgressReporter};
use crate::common::random::SeededRng;
use crate::common::statistics::compute_mean;
use crate::modules::named_enum::{NamedEnum, define_named_enum};

/// The largest calibration sample size that is evaluated.
pub(crate) const MAX_SAMPLE_TREES: usize = 10;
const RANDOM_DRAWS: usize = 50;
const MIN_PLOTS: usize = 3;
/// Bounds the run time, since each fold refits the model on all remaining trees.
const MAX_PLOTS_TIMES_TREES: usize = 50_000_000;
/// The minimum RMSE reduction that justifies one more sample tree, as a fraction of the RMSE with one tree.
const MIN_RELATIVE_GAIN: f64 = 0.01;

define_named_enum! {
    /// The rule that selects a plot's calibration sample.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum SamplingDesign {
        /// The trees nearest the mean DBH
        Intermediate = "intermediate",
        /// A random sample
        Random = "random",
        /// The trees of largest DBH
        Thickest = "thickest",
        /// The trees of smallest DBH
        Thinnest = "thinnest",
    }
}

impl SamplingDesign {
    /// Sorts `trees` into the design's sampling order.
    pub(crate) fn sort_trees(self, trees: &mut [EvaluatedTree], rng: &mut SeededRng) {
        let mean_cm = compute_mean(trees.iter().map(|tree| tree.point.dbh_cm)).unwrap_or(0.0);
        // The random second key breaks ties, which would otherwise favour tall trees with wide crowns.
        trees.sort_by_cached_key(|tree| {
            let rank_cm = match self {
                Self::Intermediate => (tree.point.dbh_cm - mean_cm).abs(),
                Self::Random => 0.0,
                Self::Thickest => -tree.point.dbh_cm,
                Self::Thinnest => tree.point.dbh_cm,
            };
            ((rank_cm * 1e6).round() as i64, rng.next_seed())
        });
    }
}

/// The prediction errors of one combination of method, design and sample size.
#[derive(Clone, Debug)]
pub(crate) struct ValidationScore {
    /// The calibration method.
    pub method: CalibrationMethod,
    /// The sampling design.
    pub design: SamplingDesign,
    /// The sample size; 0 is the uncalibrated model.
    pub sample_size: usize,
    /// The tree count, then the sums of squared, absolute, relative and in-sample squared errors (the paper's metric).
    sums: [f64; 5],
}

impl ValidationScore {
    /// RMSE, MAE, MAPE, and the in-sample RMSE, in which sample trees are part of their own calibration.
    pub(crate) fn compute_metrics(&self) -> [f64; 4] {
        let [_, squared, absolute, relative, in_sample] = self.sums.map(|sum| sum / self.sums[0]);
        [squared.sqrt(), absolute, 100.0 * relative, in_sample.sqrt()]
    }

    /// The root mean squared error.
    pub(crate) fn compute_rmse_m(&self) -> f64 {
        self.compute_metrics()[0]
    }

    /// Each sample tree is predicted from a sample in which the next tree replaces it, so every design and size
    /// is scored on the same trees, and no tree's measured width contributes to its own prediction.
    fn accumulate_errors(&mut self, model: &WidthModel, sorted_trees: &[EvaluatedTree]) {
        let take_first = |count: usize| &sorted_trees[..count.min(sorted_trees.len())];
        let adjustment = PlotAdjustment::from_sample(model, self.method, take_first(self.sample_size));
        for (index, tree) in sorted_trees.iter().enumerate() {
            let in_sample_error = adjustment.predict_width_m(model, tree) - tree.point.width_m;
            let mut error = in_sample_error;
            if index < self.sample_size {
                let others = [take_first(index), &take_first(self.sample_size + 1)[index + 1..]].concat();
                error = PlotAdjustment::from_sample(model, self.method, &others).predict_width_m(model, tree)
                    - tree.point.width_m;
            }
            self.add_sums([
                1.0,
                error * error,
                error.abs(),
                error.abs() / tree.point.width_m,
                in_sample_error * in_sample_error,
            ]);
        }
    }

    fn add_sums(&mut self, sums: [f64; 5]) {
        self.sums.iter_mut().zip(sums).for_each(|(sum, increment)| *sum += increment);
    }
}

/// The scores of a model specification on held-out plots.
#[derive(Clone, Debug)]
pub(crate) struct CrossValidation {
    /// By design, then method, then sample size.
    pub scores: Vec<ValidationScore>,
    /// The calibration methods that the model supports.
    pub methods: &'static [CalibrationMethod],
    /// The number of scored plots.
    pub plot_count: usize,
    /// The number of plots whose fold failed to fit. They are excluded from `scores`.
    pub unscored_plot_count: usize,
}

impl CrossValidation {
    /// Fails if `plots` has fewer than [`MIN_PLOTS`] measured plots or exceeds [`MAX_PLOTS_TIMES_TREES`].
    pub(crate) fn check_size(plots: &[SamplePlot]) -> Result<(), FitError> {
        let plot_count = plots.iter().filter(|plot| plot.iter_measured().next().is_some()).count();
        if plot_count < MIN_PLOTS {
            return Err(format!(
                "leave-one-plot-out validation needs at least {MIN_PLOTS} plots with measured crowns, found {plot_count}"
            ));
        }
        if plot_count * iter_measured_stems(plots).count() > MAX_PLOTS_TIMES_TREES {
            return Err(format!(
                "plot count × crown count exceeds the maximum of {MAX_PLOTS_TIMES_TREES}; use a subsample"
            ));
        }
        Ok(())
    }

    /// Refits the curve and random effects of `fits` with each plot held out in turn.
    pub(crate) fn run_folds(fits: &CurveFits, seed: u64, progress: &dyn ProgressReporter) -> Result<Self, FitError> {
        let (fold_count, methods) =
            (fits.sample.len(), CalibrationMethod::list_supported_methods(&WidthModel::from_fits(fits, String::new())));
        progress.add_steps(fold_count);
        let run_fold = |held_out: usize| {
            let model = refit_without_plot(fits, held_out)
                .filter(|model| CalibrationMethod::list_supported_methods(model) == methods);
            let mut rng = SeededRng::new(seed, held_out as u64);
            let scores = model.map(|model| score_plot(&model, &fits.sample[held_out], &mut rng));
            progress.complete_step();
            scores
        };
        let folds: Vec<_> = (0..fold_count).into_par_iter().filter_map(run_fold).collect();
        let plot_count = folds.len();
        let total = folds.into_iter().reduce(|mut total, fold| {
            total.iter_mut().zip(fold).for_each(|(total, score)| total.add_sums(score.sums));
            total
        });
        let scores = total.filter(|_| 2 * plot_count > fold_count);
        let scores =
            scores.ok_or("the model cannot be fitted in at least half of the leave-one-plot-out folds; add plots")?;
        Ok(Self { scores, methods, plot_count, unscored_plot_count: fold_count - plot_count })
    }

    /// The scores from 0 to 10 sample trees.
    pub(crate) fn get_score_series(&self, method: CalibrationMethod, design: SamplingDesign) -> Vec<&ValidationScore> {
        self.scores.iter().filter(|score| score.method == method && score.design == design).collect()
    }

    /// The score at the sample size that the paper's rule recommends.
    pub(crate) fn get_sufficient_score(&self, method: CalibrationMethod, design: SamplingDesign) -> &ValidationScore {
        let series = self.get_score_series(method, design);
        series[find_sufficient_sample_size(&series[1..].iter().map(|score| score.compute_rmse_m()).collect::<Vec<_>>())]
    }

    /// The score of lowest RMSE, among the uncalibrated models and each method and design at its sufficient sample
    /// size.
    pub(crate) fn get_recommended_score(&self) -> &ValidationScore {
        let uncalibrated = self.scores.iter().filter(|score| score.sample_size == 0);
        let calibrated = uncalibrated.clone().map(|score| self.get_sufficient_score(score.method, score.design));
        uncalibrated
            .chain(calibrated)
            .min_by(|a, b| a.compute_rmse_m().total_cmp(&b.compute_rmse_m()))
            .expect("each method has a score")
    }
}

/// The first sample size at which one more tree gains at most [`MIN_RELATIVE_GAIN`]. `rmses[i]` is the RMSE with `i +
/// 1` trees.
pub(crate) fn find_sufficient_sample_size(rmses: &[f64]) -> usize {
    1 + rmses.windows(2).take_while(|pair| pair[0] - pair[1] > MIN_RELATIVE_GAIN * rmses[0]).count()
}

fn refit_without_plot(fits: &CurveFits, held_out: usize) -> Option<WidthModel> {
    let (mut sample, full_fit) = (fits.sample.clone(), &fits.generalized);
    sample.remove(held_out);
    let generalized =
        LeastSquaresFit::fit_from_initial_values(&full_fit.curve, &sample.concat(), &[full_fit.estimates.values])
            .ok()?;
    let random = fits.effects.get_best_fit().map(|mixed| mixed.random_effect_indices.clone());
    Some(WidthModel::from_fits(
        &CurveFits::fit_models(generalized, sample, random.into_iter().collect(), &NoProgress),
        String::new(),
    ))
}

fn score_plot(model: &WidthModel, points: &[WidthObservation], rng: &mut SeededRng) -> Vec<ValidationScore> {
    let mut trees: Vec<_> = points.iter().map(|&point| EvaluatedTree::new(model, point)).collect();
    let mut scores = Vec::new();
    for &design in SamplingDesign::ALL {
        let first_index = scores.len();
        for &method in CalibrationMethod::list_supported_methods(model) {
            scores.extend((0..=MAX_SAMPLE_TREES).map(|sample_size| ValidationScore {
                method,
                design,
                sample_size,
                sums: [0.0; 5],
            }));
        }
        for _ in 0..if design == SamplingDesign::Random { RANDOM_DRAWS } else { 1 } {
            design.sort_trees(&mut trees, rng);
            scores[first_index..].iter_mut().for_each(|score| score.accumulate_errors(model, &trees));
        }
    }
    scores
}
