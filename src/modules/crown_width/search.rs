//! Selection of the random effects and the covariates.

use rayon::prelude::*;

use super::curve::{CovariateTerm, WidthCurve, WidthObservation};
use super::inference::compute_correlation;
use super::least_squares::{FitError, LeastSquaresFit};
use super::mixed::MixedFit;
use super::stand::{Covariate, SamplePlot, iter_measured_stems};
use crate::common::progress::ProgressReporter;
use crate::common::statistics::{compute_chi_square_p_value, compute_mean};

/// The minimum |r| for a candidate covariate: the paper's "moderate" correlation.
const MIN_CORRELATION: f64 = 0.4;

/// A mixed model for each set of random coefficients that was tried.
#[derive(Clone, Debug, Default)]
pub(crate) struct EffectSearch(pub Vec<(Vec<usize>, Result<MixedFit, FitError>)>);

/// The best model with some number of random effects, tested against the best with fewer.
pub(crate) struct LikelihoodRatioTest<'a> {
    /// The model.
    pub mixed: &'a MixedFit,
    /// Twice the gain in log-likelihood.
    pub statistic: f64,
    /// The p-value of `statistic`, or `None` if the models are not nested.
    pub p_value: Option<f64>,
}

impl EffectSearch {
    /// Every non-empty subset of the coefficient indices of `curve`, in order of size.
    pub(crate) fn enumerate_subsets(curve: &WidthCurve) -> Vec<Vec<usize>> {
        let decode_subset = |bits: usize| (0..curve.count_coefficients()).filter(|bit| bits >> bit & 1 == 1).collect();
        let mut sets: Vec<Vec<_>> = (1..1 << curve.count_coefficients()).map(decode_subset).collect();
        sets.sort_by_key(Vec::len);
        sets
    }

    /// Fits a mixed model for each of `sets`, in parallel.
    pub(crate) fn fit_subsets(
        fixed_fit: &LeastSquaresFit,
        plots: &[Vec<WidthObservation>],
        sets: Vec<Vec<usize>>,
        progress: &dyn ProgressReporter,
    ) -> Self {
        progress.add_steps(sets.len());
        Self(
            sets.into_par_iter()
                .map(|set| (set.clone(), MixedFit::fit_random_effects(fixed_fit, plots, &set)))
                .inspect(|_| progress.complete_step())
                .collect(),
        )
    }

    /// The fits that converged.
    pub(crate) fn iter_converged_fits(&self) -> impl Iterator<Item = &MixedFit> {
        self.0.iter().filter_map(|(_, fit)| fit.as_ref().ok())
    }

    /// The fit of lowest AIC, or the first error if none converged.
    pub(crate) fn get_best_fit(&self) -> Result<&MixedFit, FitError> {
        let best = self.iter_converged_fits().min_by(|a, b| a.compute_aic().total_cmp(&b.compute_aic()));
        best.ok_or_else(|| self.0.iter().find_map(|(_, fit)| fit.clone().err()).unwrap_or_default())
    }

    /// Computes Laplace intervals for the best fit only, since they take several times as long as fitting.
    pub(crate) fn refine_best_intervals(&mut self, curve: &WidthCurve, plots: &[Vec<WidthObservation>]) {
        let random = self.get_best_fit().map(|best| best.random_effect_indices.clone());
        if let Some((_, Ok(best))) = self.0.iter_mut().find(|(set, _)| random.as_ref() == Ok(set)) {
            best.refine_intervals(curve, plots);
        }
    }

    /// The likelihood-ratio tests of the paper's tables 3 and 4, starting from the model with no random effect.
    pub(crate) fn run_likelihood_ratio_tests(&self, fixed_fit: &LeastSquaresFit) -> Vec<LikelihoodRatioTest<'_>> {
        let mut previous = (fixed_fit.compute_log_likelihood(), fixed_fit.curve.count_coefficients() + 1, &[][..]);
        let mut tests = Vec::new();
        for random_count in 1..=fixed_fit.curve.count_coefficients() {
            let same_size_fits =
                self.iter_converged_fits().filter(|mixed| mixed.random_effect_indices.len() == random_count);
            if let Some(mixed) = same_size_fits.min_by(|a, b| a.compute_aic().total_cmp(&b.compute_aic())) {
                let statistic = 2.0 * (mixed.log_likelihood - previous.0);
                let is_nested = previous.2.iter().all(|index| mixed.random_effect_indices.contains(index));
                let p_value = is_nested
                    .then(|| compute_chi_square_p_value(statistic, (mixed.count_parameters() - previous.1) as f64));
                tests.push(LikelihoodRatioTest { mixed, statistic, p_value });
                previous = (mixed.log_likelihood, mixed.count_parameters(), &mixed.random_effect_indices);
            }
        }
        tests
    }
}

/// The two-stage choice of covariates.
#[derive(Clone, Debug)]
pub(crate) struct CovariateSearch {
    /// The base model.
    pub base: LeastSquaresFit,
    /// The first stage: the base model's parameters that vary between plots.
    pub effects: EffectSearch,
    /// Pearson's r between their plot effects and each variable's plot means.
    pub correlations: Vec<(CovariateTerm, f64)>,
    /// The second stage: the base model with no, one and two of the correlated variables, lowest BIC first.
    pub candidates: Vec<LeastSquaresFit>,
}

impl CovariateSearch {
    /// Considers every variable that all measured trees have.
    pub(crate) fn select_covariates(
        base: &LeastSquaresFit,
        plots: &[SamplePlot],
        progress: &dyn ProgressReporter,
    ) -> Self {
        let effects = EffectSearch::fit_subsets(
            base,
            &base.curve.collect_observations(plots),
            EffectSearch::enumerate_subsets(&base.curve),
            progress,
        );
        let mut correlations = Vec::new();
        let complete_variables = Covariate::iter_all()
            .filter(|&variable| iter_measured_stems(plots).all(|stem| stem.get_variable(variable).is_some()));
        if let Ok(mixed) = effects.get_best_fit() {
            for variable in complete_variables {
                let means = plots.iter().filter_map(|plot| {
                    compute_mean(plot.iter_measured().filter_map(|stem| stem.get_variable(variable)))
                });
                for &parameter in &mixed.random_effect_indices {
                    let pairs = means.clone().zip(&mixed.effects).map(|(mean, effects)| [mean, effects[parameter]]);
                    let r = compute_correlation(&pairs.collect::<Vec<_>>());
                    correlations.extend(r.map(|r| (CovariateTerm { parameter, variable }, r)));
                }
            }
        }
        let terms: Vec<_> =
            correlations.iter().filter(|(_, r)| r.abs() >= MIN_CORRELATION).map(|(term, _)| *term).collect();
        let mut sets = Vec::new();
        for (index, &term) in terms.iter().enumerate() {
            sets.push(vec![term]);
            sets.extend(terms[..index].iter().map(|&earlier| vec![earlier, term]));
        }
        let fit_terms = |terms| {
            let curve = WidthCurve { form: base.curve.form, terms };
            LeastSquaresFit::fit_from_initial_values(
                &curve,
                &curve.collect_observations(plots).concat(),
                &[base.estimates.values],
            )
            .ok()
        };
        let mut candidates: Vec<_> = sets.into_par_iter().filter_map(fit_terms).chain([base.clone()]).collect();
        // Trees within a plot are correlated, so AIC would accept nearly any covariate.
        candidates.sort_by(|a, b| a.compute_bic().total_cmp(&b.compute_bic()));
        Self { base: base.clone(), effects, correlations, candidates }
    }
}
