//! Nonlinear least squares, with initial values estimated from the data.

use std::f64::consts::TAU;

use super::curve::{CoefficientVector, CurveForm, WidthCurve, WidthObservation, pad_with_zeros};
use super::inference::{CoefficientEstimates, fit_line};
use super::stand::compute_range;
use crate::modules::levenberg_marquardt::{compute_half_squared_loss, invert_leading_block};

const TOLERANCE: f64 = 1e-12;
const MIN_TREES_PER_COEFFICIENT: usize = 3;

/// The reason why a fit failed, worded to follow the model's name and a colon.
pub(crate) type FitError = String;

/// A curve fitted by least squares.
#[derive(Clone, Debug)]
pub(crate) struct LeastSquaresFit {
    /// The curve.
    pub curve: WidthCurve,
    /// The coefficient estimates.
    pub estimates: CoefficientEstimates,
    /// The residual sum of squares.
    pub rss: f64,
    /// The number of trees.
    pub tree_count: usize,
}

impl LeastSquaresFit {
    /// Fits `curve` to `points` from each estimated initial value, and returns the fit of lowest loss.
    pub(crate) fn fit_curve(curve: &WidthCurve, points: &[WidthObservation]) -> Result<Self, FitError> {
        let mut initial_values = estimate_initial_values(curve.form, points);
        if !curve.terms.is_empty() {
            initial_values
                .extend(Self::fit_curve(&WidthCurve::from_form(curve.form), points).map(|base| base.estimates.values));
        }
        Self::fit_from_initial_values(curve, points, &initial_values)
    }

    /// Like [`Self::fit_curve`], with explicit `initial_values`.
    pub(crate) fn fit_from_initial_values(
        curve: &WidthCurve,
        points: &[WidthObservation],
        initial_values: &[CoefficientVector],
    ) -> Result<Self, FitError> {
        let (tree_count, coefficient_count) = (points.len(), curve.count_coefficients());
        if tree_count < MIN_TREES_PER_COEFFICIENT * coefficient_count {
            let min_count = MIN_TREES_PER_COEFFICIENT * coefficient_count;
            return Err(format!(
                "{coefficient_count} coefficients need at least {min_count} measured crowns, found {tree_count}"
            ));
        }
        let has_variation = |get_value: &dyn Fn(&WidthObservation) -> f64| {
            points.iter().any(|point| get_value(point) != get_value(&points[0]))
        };
        if !has_variation(&|point| point.dbh_cm) || !has_variation(&|point| point.width_m) {
            return Err("every tree has the same DBH or the same crown width".to_owned());
        }
        if let Some(constant_term) =
            (0..curve.terms.len()).find(|&term| !has_variation(&|point| point.covariates[term]))
        {
            let symbol = curve.terms[constant_term].variable.get_symbol();
            return Err(format!(
                "{symbol} is the same for every tree, so its coefficient is not identifiable; add plots"
            ));
        }
        let results = initial_values
            .iter()
            .map(|&initial| curve.optimise_coefficients(initial, points, TOLERANCE, compute_half_squared_loss));
        let best =
            results.filter(|result| result.has_converged).min_by(|a, b| a.expansion.loss.total_cmp(&b.expansion.loss));
        let solved =
            best.and_then(|best| Some((invert_leading_block(&best.expansion.hessian, coefficient_count)?, best)));
        let (unscaled_covariance, best) =
            solved.ok_or("its coefficients are not identifiable from the data; many values fit equally well")?;
        let (rss, degrees_of_freedom) = (2.0 * best.expansion.loss, tree_count - coefficient_count);
        let estimates = CoefficientEstimates::new(
            best.coefficients,
            &(unscaled_covariance * rss / degrees_of_freedom as f64),
            coefficient_count,
            degrees_of_freedom,
        );
        Ok(Self { curve: curve.clone(), estimates, rss, tree_count })
    }

    /// The log-likelihood under normally distributed errors.
    pub(crate) fn compute_log_likelihood(&self) -> f64 {
        let tree_count = self.tree_count as f64;
        -tree_count / 2.0 * (1.0 + (TAU * self.rss.max(f64::MIN_POSITIVE) / tree_count).ln())
    }

    /// The Akaike information criterion, counting the error variance as a parameter, as R does.
    pub(crate) fn compute_aic(&self) -> f64 {
        2.0 * (self.curve.count_coefficients() + 1) as f64 - 2.0 * self.compute_log_likelihood()
    }

    /// The Bayesian information criterion.
    pub(crate) fn compute_bic(&self) -> f64 {
        (self.tree_count as f64).ln() * (self.curve.count_coefficients() + 1) as f64
            - 2.0 * self.compute_log_likelihood()
    }
}

/// Initial values by linear regression. Each form is linear after a transform, or given a trial asymptote or rate.
fn estimate_initial_values(form: CurveForm, points: &[WidthObservation]) -> Vec<CoefficientVector> {
    let fit_transformed_line = |transform: &dyn Fn(f64, f64) -> [f64; 2]| {
        fit_line(&points.iter().map(|point| transform(point.dbh_cm, point.width_m)).collect::<Vec<_>>())
    };
    let [_, max_width_m] = compute_range(points.iter().map(|point| point.width_m));
    let [_, max_dbh_cm] = compute_range(points.iter().map(|point| point.dbh_cm));
    match form {
        CurveForm::Linear | CurveForm::Quadratic => {
            vec![pad_with_zeros(&fit_transformed_line(&|dbh, width| [dbh, width]))]
        }
        CurveForm::Power => {
            let [intercept, slope] = fit_transformed_line(&|dbh, width| [dbh.ln(), width.ln()]);
            vec![pad_with_zeros(&[intercept.exp(), slope])]
        }
        CurveForm::Compound | CurveForm::Growth | CurveForm::Exponential => {
            let [intercept, slope] = fit_transformed_line(&|dbh, width| [dbh, width.ln()]);
            let intercept = if form == CurveForm::Growth { intercept } else { intercept.exp() };
            vec![pad_with_zeros(&[intercept, if form == CurveForm::Compound { slope.exp() } else { slope }])]
        }
        CurveForm::Hossfeld => {
            vec![
                pad_with_zeros(&fit_transformed_line(&|dbh, width| [dbh, dbh / width.sqrt()])),
                pad_with_zeros(&[1.0, max_width_m.sqrt().recip()]),
            ]
        }
        // A negative rate makes the curve convex. The optimiser cannot cross a rate of 0, so start from both signs.
        CurveForm::Monomolecular => [-1.0, 1.0, 5.0]
            .map(|rate| {
                let objective = WidthCurve::from_form(form).expand_loss(
                    &pad_with_zeros(&[0.0, rate / max_dbh_cm]),
                    points,
                    compute_half_squared_loss,
                );
                pad_with_zeros(&[objective.negative_gradient[0] / objective.hessian[0], rate / max_dbh_cm])
            })
            .into(),
        CurveForm::Logistic => [1.05, 2.0]
            .map(|asymptote_factor| {
                let [intercept, slope] =
                    fit_transformed_line(&|dbh, width| [dbh, (asymptote_factor * max_width_m / width - 1.0).ln()]);
                pad_with_zeros(&[asymptote_factor * max_width_m, slope, intercept])
            })
            .into(),
    }
}
