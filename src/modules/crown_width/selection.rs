//! Model selection as in the paper: the base model, the covariates and the random effects.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::curve::{CovariateTerm, CurveForm, MAX_TERMS, WidthCurve, WidthObservation};
use super::least_squares::{FitError, LeastSquaresFit};
use super::quantile::{QuantileFit, fit_quantiles};
use super::search::{CovariateSearch, EffectSearch};
use super::stand::{SamplePlot, iter_measured_stems};
use crate::common::progress::{NoProgress, ProgressReporter};
use crate::modules::named_enum::NamedEnum;

const MAX_TREES: usize = 200_000;
const MAX_PLOTS: usize = 5000;
/// The random coefficients of the paper's equation 15.
const PAPER_RANDOM_INDICES: [usize; 2] = [0, 4];

/// The parts of the model that the user specifies. The rest are selected by search.
#[derive(Clone, Debug, Default)]
pub(crate) struct ModelSpecification {
    /// Use the paper's equations 14 to 16, with no model selection.
    pub follows_paper: bool,
    /// The base model (default: that of lowest AIC).
    pub base: Option<CurveForm>,
    /// Up to two covariates, as in b1=dq_cm,b2=hdom_m; with no value, none (default: search).
    pub covariates: Option<Vec<CovariateTerm>>,
    /// The coefficients that vary between plots, as in b0,b4 (default: search).
    pub random: Option<Vec<usize>>,
}

/// The generalised, mixed and quantile fits of one curve.
#[derive(Clone, Debug)]
pub(crate) struct CurveFits {
    /// The trees, by plot.
    pub sample: Vec<Vec<WidthObservation>>,
    /// The generalised model.
    pub generalized: LeastSquaresFit,
    /// The mixed models.
    pub effects: EffectSearch,
    /// The quantile curves.
    pub quantiles: Vec<QuantileFit>,
    /// The elapsed time of the mixed fits, the quantile fits and the Laplace intervals.
    pub durations_s: [f64; 3],
}

impl CurveFits {
    /// Fits a mixed model for each index set in `random`, and the quantile curves.
    pub(crate) fn fit_models(
        generalized: LeastSquaresFit,
        sample: Vec<Vec<WidthObservation>>,
        random: Vec<Vec<usize>>,
        progress: &dyn ProgressReporter,
    ) -> Self {
        let start_time = Instant::now();
        let (effects, quantile_start_time) =
            (EffectSearch::fit_subsets(&generalized, &sample, random, progress), Instant::now());
        let quantiles = fit_quantiles(&generalized, &sample.concat());
        let durations_s = [quantile_start_time - start_time, quantile_start_time.elapsed(), Duration::ZERO]
            .map(|time| time.as_secs_f64());
        Self { sample, generalized, effects, quantiles, durations_s }
    }

    fn with_intervals(mut self) -> Self {
        let start_time = Instant::now();
        self.effects.refine_best_intervals(&self.generalized.curve, &self.sample);
        self.durations_s[2] = start_time.elapsed().as_secs_f64();
        self
    }

    /// The paper's equations 14 to 16.
    pub(crate) fn fit_paper_model(plots: &[SamplePlot]) -> Result<Self, FitError> {
        let curve = WidthCurve::from_paper();
        Ok(Self::fit_models(
            fit_specified_curve(&curve, plots)?,
            curve.collect_observations(plots),
            vec![PAPER_RANDOM_INDICES.into()],
            &NoProgress,
        )
        .with_intervals())
    }

    fn collect_warnings(&self) -> Vec<String> {
        let mixed = match self.effects.get_best_fit() {
            Err(reason) => Some(format!("There is no mixed model: {reason}.")),
            Ok(mixed) => mixed.at_boundary.then(|| {
                "The mixed model is a boundary fit: a variance of the plot effects is zero, or their correlation \
                 is ±1. It is usable, but fewer random effects may fit equally well."
                    .to_owned()
            }),
        };
        let unconverged_levels: Vec<_> =
            self.quantiles.iter().filter(|fit| !fit.has_converged).map(|fit| fit.quantile_level.to_string()).collect();
        let quantiles = (!unconverged_levels.is_empty()).then(|| {
            format!(
                "The coefficients of quantile {} are not identifiable from the data; do not extrapolate.",
                unconverged_levels.join(", ")
            )
        });
        mixed.into_iter().chain(quantiles).collect()
    }
}

fn fit_specified_curve(curve: &WidthCurve, plots: &[SamplePlot]) -> Result<LeastSquaresFit, FitError> {
    let mut variables = curve.terms.iter().map(|term| term.variable);
    match variables.find(|&variable| iter_measured_stems(plots).all(|stem| stem.get_variable(variable).is_none())) {
        Some(missing_variable) => Err(format!(
            "it needs {}: give {}",
            missing_variable.get_symbol(),
            missing_variable.describe_required_input()
        )),
        None => LeastSquaresFit::fit_curve(curve, &curve.collect_observations(plots).concat()),
    }
}

/// The selected model, with every candidate fitted during selection.
#[derive(Clone, Debug)]
pub(crate) struct ModelSelection {
    /// Every measured tree, by plot.
    pub sample: Vec<Vec<WidthObservation>>,
    /// The base models, lowest AIC first.
    pub base_fits: Vec<(CurveForm, Result<LeastSquaresFit, FitError>)>,
    /// The search for covariates, if there was one.
    pub covariates: Option<CovariateSearch>,
    /// The fits of the selected curve.
    pub selected_fits: CurveFits,
}

impl ModelSelection {
    /// Selects and fits a model for `plots`. Fails if `specification` is invalid or no generalised model can be fitted.
    pub(crate) fn select_model(
        plots: &[SamplePlot],
        specification: &ModelSpecification,
        progress: &dyn ProgressReporter,
    ) -> Result<Self, FitError> {
        let sample = WidthCurve::from_form(CurveForm::Linear).collect_observations(plots);
        let points = sample.concat();
        if points.len() > MAX_TREES || sample.len() > MAX_PLOTS {
            return Err(format!("the limit is {MAX_TREES} measured crowns in {MAX_PLOTS} plots; use a subsample"));
        }
        let fit_base = |&form: &CurveForm| (form, LeastSquaresFit::fit_curve(&WidthCurve::from_form(form), &points));
        let mut base_fits: Vec<_> = CurveForm::ALL.par_iter().map(fit_base).collect();
        // Three forms are reparameterisations of one curve, so round the AIC to keep their order deterministic.
        base_fits
            .sort_by_key(|(_, fit)| fit.as_ref().map_or(i64::MAX, |fit| (1000.0 * fit.compute_aic()).round() as i64));
        if specification.follows_paper {
            let selected_fits = CurveFits::fit_paper_model(plots)
                .map_err(|reason| format!("equation 14 cannot be fitted: {reason}"))?;
            return Ok(Self { sample, base_fits, covariates: None, selected_fits });
        }

        let (form, base) =
            base_fits.iter().find(|(form, _)| specification.base == Some(*form)).unwrap_or(&base_fits[0]);
        let format_fit_error = |reason: &FitError| format!("the {} model cannot be fitted: {reason}", form.get_name());
        let base = base.as_ref().map_err(format_fit_error)?;
        let (generalized, covariates) = match &specification.covariates {
            Some(terms) => {
                let curve = WidthCurve { form: *form, terms: terms.clone() };
                if !curve.is_valid() {
                    let last_index = form.count_parameters() - 1;
                    return Err(format_fit_error(&format!(
                        "--covariates accepts at most {MAX_TERMS} terms, on b0 to b{last_index}"
                    )));
                }
                (fit_specified_curve(&curve, plots).map_err(|reason| format_fit_error(&reason))?, None)
            }
            None => {
                let search = CovariateSearch::select_covariates(base, plots, progress);
                (search.candidates[0].clone(), Some(search))
            }
        };
        let coefficient_count = generalized.curve.count_coefficients();
        if specification.random.iter().flatten().any(|&index| index >= coefficient_count) {
            return Err(format_fit_error(&format!(
                "--random accepts coefficients from b0 to b{}",
                coefficient_count - 1
            )));
        }
        let random = match &specification.random {
            Some(requested) => vec![(0..coefficient_count).filter(|index| requested.contains(index)).collect()],
            None => EffectSearch::enumerate_subsets(&generalized.curve),
        };
        let usable_sample = generalized.curve.collect_observations(plots);
        Ok(Self {
            sample,
            base_fits,
            covariates,
            selected_fits: CurveFits::fit_models(generalized, usable_sample, random, progress).with_intervals(),
        })
    }

    /// Warnings about excluded trees and failed or degenerate fits.
    pub(crate) fn collect_warnings(&self) -> Vec<String> {
        let excluded_count =
            self.sample.iter().map(Vec::len).sum::<usize>() - self.selected_fits.generalized.tree_count;
        let exclusion_warning =
            (excluded_count > 0).then(|| format!("Crowns excluded for lacking a covariate: {excluded_count}."));
        let failed_search = self.covariates.as_ref().filter(|search| search.effects.get_best_fit().is_err());
        let failed_search = failed_search
            .map(|_| "No covariates were chosen, because covariate selection requires a mixed model.".to_owned());
        exclusion_warning.into_iter().chain(self.selected_fits.collect_warnings()).chain(failed_search).collect()
    }
}
