//! The nonlinear mixed model by maximum likelihood, under Lindstrom and Bates's (1990) approximation, as in R's nlme.
//!
//! Two steps alternate: the coefficients and plot effects for a given covariance, and the covariance of the model
//! linearised at those estimates. The alternation can oscillate, so covariance steps use Aitken relaxation.

use nalgebra::DVector;

use super::curve::{CoefficientMatrix, CoefficientVector, WidthCurve, WidthObservation, pad_with_zeros};
use super::inference::CoefficientEstimates;
use super::laplace;
use super::least_squares::{FitError, LeastSquaresFit};
use super::likelihood::{BfgsMinimiser, FactorParameterisation, SufficientStatistics, solve_linear_model};

const MIN_PLOTS: usize = 5;
const MAX_ITERATIONS: usize = 60;
const MAX_DIVERGENCES: usize = 2;
/// The maximum growth of the relaxation factor per iteration. Faster growth restarts the oscillation.
const MAX_RELAXATION_GROWTH: f64 = 1.3;
/// The fit has converged when a covariance update reduces the deviance by less than this.
const TOLERANCE: f64 = 1e-6;
/// A combination of effects counts as zero if its standard deviation is below this fraction of the residual one.
const BOUNDARY_THRESHOLD: f64 = 1e-3;

/// A fitted mixed model.
#[derive(Clone, Debug)]
pub(crate) struct MixedFit {
    /// The indices of the coefficients with a random plot effect.
    pub random_effect_indices: Vec<usize>,
    /// The fixed coefficients.
    pub estimates: CoefficientEstimates,
    /// The covariance of a plot's effects.
    pub covariance: CoefficientMatrix,
    /// The variance within a plot.
    pub sigma2: f64,
    /// The approximate log-likelihood.
    pub log_likelihood: f64,
    /// Each plot's predicted effects.
    pub effects: Vec<CoefficientVector>,
    /// The residual sum of squares, including `effects`.
    pub rss: f64,
    /// Whether a variance is zero or a correlation is ±1.
    pub at_boundary: bool,
    /// Whether [`Self::refine_intervals`] succeeded.
    pub has_laplace_intervals: bool,
    final_state: FinalState,
}

/// The optimiser's final state, kept for [`MixedFit::refine_intervals`].
#[derive(Clone, Debug)]
struct FinalState {
    parameterisation: FactorParameterisation,
    entries: DVector<f64>,
    spherical_effects: Vec<CoefficientVector>,
    fixed_covariance: CoefficientMatrix,
    degrees_of_freedom: usize,
}

/// Coefficients and plot effects, with the model linearised about them.
struct LinearisedState {
    fixed: CoefficientVector,
    spherical_effects: Vec<CoefficientVector>,
    moments: Vec<SufficientStatistics>,
}

impl LinearisedState {
    fn new(
        curve: &WidthCurve,
        plots: &[Vec<WidthObservation>],
        factor: &CoefficientMatrix,
        fixed: CoefficientVector,
        spherical_effects: Vec<CoefficientVector>,
    ) -> Self {
        let linearise_plot = |(points, effect): (&Vec<WidthObservation>, &CoefficientVector)| {
            SufficientStatistics::from_linearisation(curve, &fixed, &(factor * effect), points)
        };
        Self { moments: plots.iter().zip(&spherical_effects).map(linearise_plot).collect(), fixed, spherical_effects }
    }

    fn compute_penalised_rss(&self) -> f64 {
        self.moments.iter().zip(&self.spherical_effects).map(|(plot, effect)| plot.rss + effect.norm_squared()).sum()
    }

    /// Solves the penalised least-squares problem for `factor`, by Gauss–Newton with step halving.
    fn solve_penalised_least_squares(
        &self,
        curve: &WidthCurve,
        plots: &[Vec<WidthObservation>],
        factor: &CoefficientMatrix,
    ) -> Option<Self> {
        let mut state = Self::new(curve, plots, factor, self.fixed, self.spherical_effects.clone());
        for _ in 0..60 {
            let (solution, current_rss) = (
                solve_linear_model(&state.moments, factor, curve.count_coefficients())?,
                state.compute_penalised_rss(),
            );
            let predicted_reduction = current_rss - solution.penalised_rss;
            let try_step = |halvings: i32| {
                let step_fraction = 0.5f64.powi(halvings);
                let spherical_effects = state
                    .spherical_effects
                    .iter()
                    .zip(&solution.spherical_effects)
                    .map(|(effect, target)| effect.lerp(target, step_fraction))
                    .collect();
                let next = Self::new(
                    curve,
                    plots,
                    factor,
                    state.fixed + step_fraction * solution.fixed_step,
                    spherical_effects,
                );
                (next.compute_penalised_rss() < current_rss - 0.25 * step_fraction * predicted_reduction)
                    .then_some(next)
            };
            match (predicted_reduction > 1e-10 * current_rss).then(|| (0..8).find_map(try_step)).flatten() {
                Some(next) => state = next,
                None => return (predicted_reduction < 1e-7 * current_rss).then_some(state),
            }
        }
        None
    }
}

impl MixedFit {
    /// Fits the curve of `fixed_fit` with random plot effects on the coefficient indices in `random`.
    pub(crate) fn fit_random_effects(
        fixed_fit: &LeastSquaresFit,
        plots: &[Vec<WidthObservation>],
        random: &[usize],
    ) -> Result<Self, FitError> {
        let (curve, plot_count) = (&fixed_fit.curve, plots.len());
        let min_plot_count = MIN_PLOTS.max(random.len() + curve.terms.len() + 2);
        if plot_count < min_plot_count {
            return Err(format!("it needs measured crowns in at least {min_plot_count} plots, found {plot_count}"));
        }
        if fixed_fit.tree_count <= plot_count * random.len() + curve.count_coefficients() {
            return Err(format!(
                "{} crowns in {plot_count} plots are too few to separate between-plot from within-plot variance",
                fixed_fit.tree_count
            ));
        }
        Self::run_lindstrom_bates(fixed_fit, plots, random).ok_or_else(|| {
            "it does not converge, so the data do not support these random effects; try fewer".to_owned()
        })
    }

    fn run_lindstrom_bates(
        fixed_fit: &LeastSquaresFit,
        plots: &[Vec<WidthObservation>],
        random: &[usize],
    ) -> Option<Self> {
        let (curve, coefficient_count, zeros) =
            (&fixed_fit.curve, fixed_fit.curve.count_coefficients(), vec![CoefficientVector::zeros(); plots.len()]);
        let mut state =
            LinearisedState::new(curve, plots, &CoefficientMatrix::zeros(), fixed_fit.estimates.values, zeros);
        let parameterisation = FactorParameterisation::new(&state.moments, random, fixed_fit.tree_count)?;
        let create_minimiser = || BfgsMinimiser::new(random.len() * (random.len() + 1) / 2, 4.0 * plots.len() as f64);
        let (mut entries, mut minimiser) =
            (parameterisation.pack_triangle(&(0.5 * CoefficientMatrix::identity())), create_minimiser());
        let (mut step_fraction, mut last_step, mut divergence_count) = (1.0f64, None::<DVector<f64>>, 0);
        for iteration in 0..MAX_ITERATIONS {
            let compute_deviance = |entries: &DVector<f64>| {
                let solution =
                    solve_linear_model(&state.moments, &parameterisation.build_factor(entries), coefficient_count)?;
                Some((solution.deviance, parameterisation.transform_gradient(&solution.gradient)))
            };
            let (current_deviance, mut best) =
                (compute_deviance(&entries)?.0, minimiser.minimise_objective(entries.clone(), compute_deviance)?);
            if iteration > 0 && current_deviance - best.1 < TOLERANCE {
                // The gradient vanishes at zero variance even if that is not a minimum, so restart from an interior
                // point.
                minimiser = create_minimiser();
                best = minimiser.minimise_objective(
                    &entries + parameterisation.pack_triangle(&(0.05 * CoefficientMatrix::identity())),
                    compute_deviance,
                )?;
                if current_deviance - best.1 < 100.0 * TOLERANCE {
                    return Self::from_converged_state(fixed_fit, state, parameterisation, entries, random);
                }
            }
            let step = best.0 - &entries;
            if let Some(previous_step) = last_step.replace(step.clone()) {
                let aitken = step_fraction * previous_step.dot(&(&previous_step - &step))
                    / (&previous_step - &step).norm_squared();
                let max_fraction = (MAX_RELAXATION_GROWTH * step_fraction).min(1.0);
                step_fraction = if aitken > 0.0 { aitken.max(0.05).min(max_fraction) } else { max_fraction };
            }
            // An asymptote can diverge if the covariance is too large, so retry with a shorter step.
            (state, entries) = loop {
                let next = &entries + step_fraction * &step;
                match state.solve_penalised_least_squares(curve, plots, &parameterisation.build_factor(&next)) {
                    Some(next_state) => break (next_state, next),
                    None if divergence_count == MAX_DIVERGENCES => return None,
                    None => (divergence_count, step_fraction) = (divergence_count + 1, step_fraction / 3.0),
                }
            };
        }
        None
    }

    fn from_converged_state(
        fixed_fit: &LeastSquaresFit,
        state: LinearisedState,
        parameterisation: FactorParameterisation,
        entries: DVector<f64>,
        random: &[usize],
    ) -> Option<Self> {
        let (factor, coefficient_count, random_count) =
            (parameterisation.build_factor(&entries), fixed_fit.curve.count_coefficients(), random.len());
        let solution = solve_linear_model(&state.moments, &factor, coefficient_count)?;
        let sigma2 = solution.penalised_rss / fixed_fit.tree_count as f64;
        // Plots, not trees, are the independent units, so they determine the degrees of freedom.
        let degrees_of_freedom = state.spherical_effects.len() - 1 - fixed_fit.curve.terms.len();
        let fixed_covariance =
            solution.unscaled_covariance * solution.penalised_rss / (fixed_fit.tree_count - coefficient_count) as f64;
        Some(Self {
            random_effect_indices: random.to_vec(),
            estimates: CoefficientEstimates::new(state.fixed, &fixed_covariance, coefficient_count, degrees_of_freedom),
            covariance: sigma2 * factor * factor.transpose(),
            sigma2,
            log_likelihood: -solution.deviance / 2.0,
            effects: state.spherical_effects.iter().map(|effect| factor * effect).collect(),
            rss: state.moments.iter().map(|plot| plot.rss).sum(),
            at_boundary: parameterisation
                .unpack_triangle(&entries)
                .view((0, 0), (random_count, random_count))
                .singular_values()
                .min()
                < BOUNDARY_THRESHOLD,
            has_laplace_intervals: false,
            final_state: FinalState {
                parameterisation,
                entries,
                spherical_effects: state.spherical_effects,
                fixed_covariance,
                degrees_of_freedom,
            },
        })
    }

    /// Replaces the coefficients' intervals by those of Laplace's approximation, if that has a maximum nearby.
    pub(crate) fn refine_intervals(&mut self, curve: &WidthCurve, plots: &[Vec<WidthObservation>]) {
        let (
            FinalState { parameterisation, entries, spherical_effects, fixed_covariance, degrees_of_freedom },
            coefficient_count,
        ) = (&mut self.final_state, curve.count_coefficients());
        let Some(cholesky) =
            fixed_covariance.view((0, 0), (coefficient_count, coefficient_count)).clone_owned().cholesky()
        else {
            return;
        };
        let (cholesky, entry_error) = (cholesky.l(), (entries.amax() + 0.2) / (2.0 * plots.len() as f64).sqrt());
        let compute_fixed = |offset: &DVector<f64>| {
            self.estimates.values + pad_with_zeros((&cholesky * offset.rows(0, coefficient_count)).as_slice())
        };
        // At a boundary some entries are not identifiable, so the covariance of the effects is held fixed.
        let free_count = if self.at_boundary { 0 } else { entries.len() };
        let compute_deviance = |offset: &DVector<f64>| {
            let shifted_entries = &*entries
                + entry_error * offset.rows(coefficient_count, free_count).resize_vertically(entries.len(), 0.0);
            laplace::compute_deviance(
                curve,
                plots,
                &compute_fixed(offset),
                &parameterisation.build_factor(&shifted_entries),
                spherical_effects,
            )
        };
        if let Some((offset, covariance)) = laplace::find_minimum(coefficient_count + free_count, compute_deviance) {
            let covariance =
                &cholesky * covariance.view((0, 0), (coefficient_count, coefficient_count)) * cholesky.transpose();
            self.estimates.intervals = CoefficientEstimates::new(
                compute_fixed(&offset),
                &covariance.fixed_resize(0.0),
                coefficient_count,
                *degrees_of_freedom,
            )
            .intervals;
            self.has_laplace_intervals = true;
        }
    }

    /// The number of estimated parameters: fixed coefficients, covariance entries and the residual variance.
    pub(crate) fn count_parameters(&self) -> usize {
        self.estimates.standard_errors.len()
            + self.random_effect_indices.len() * (self.random_effect_indices.len() + 1) / 2
            + 1
    }

    /// The Akaike information criterion.
    pub(crate) fn compute_aic(&self) -> f64 {
        2.0 * self.count_parameters() as f64 - 2.0 * self.log_likelihood
    }
}
