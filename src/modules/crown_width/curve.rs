//! The nine base models, and their expansion by covariates.

use std::str::FromStr;

use nalgebra::{SMatrix, SVector};
use serde::{Deserialize, Serialize};

use super::stand::{Covariate, InventoryStem, SamplePlot};
use crate::modules::levenberg_marquardt::{LossExpansion, OptimisationResult, minimise_loss};
use crate::modules::named_enum::{NamedEnum, define_named_enum};

/// The maximum number of covariates in a curve, as in the paper.
pub(crate) const MAX_TERMS: usize = 2;
/// The maximum number of coefficients. Arrays have this fixed size so that fitting never allocates; unused entries are
/// 0.
pub(crate) const MAX_COEFFICIENTS: usize = 3 + MAX_TERMS;
/// A vector indexed by coefficient.
pub(crate) type CoefficientVector = SVector<f64, MAX_COEFFICIENTS>;
/// A square matrix indexed by coefficient.
pub(crate) type CoefficientMatrix = SMatrix<f64, MAX_COEFFICIENTS, MAX_COEFFICIENTS>;

define_named_enum! {
    /// A base model of crown width from DBH.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub(crate) enum CurveForm {
        Linear = "linear",
        Power = "power",
        Compound = "compound",
        Quadratic = "quadratic",
        Hossfeld = "hossfeld",
        Growth = "growth",
        Exponential = "exponential",
        Monomolecular = "monomolecular",
        Logistic = "logistic",
    }
}

impl CurveForm {
    /// The number of parameters of the base model.
    pub(crate) fn count_parameters(self) -> usize {
        if matches!(self, Self::Quadratic | Self::Logistic) { 3 } else { 2 }
    }

    fn format_formula(self, [b0, b1, b2]: [String; 3]) -> String {
        match self {
            Self::Linear => format!("{b0} + {b1}·D"),
            Self::Power => format!("{b0}·D^{b1}"),
            Self::Compound => format!("{b0}·{b1}^D"),
            Self::Quadratic => format!("{b0} + {b1}·D + {b2}·D²"),
            Self::Hossfeld => format!("(D / ({b0} + {b1}·D))²"),
            Self::Growth => format!("exp({b0} + {b1}·D)"),
            Self::Exponential => format!("{b0}·exp({b1}·D)"),
            Self::Monomolecular => format!("{b0}·(1 − exp(−{b1}·D))"),
            Self::Logistic => format!("{b0} / (1 + exp({b1}·D + {b2}))"),
        }
    }

    /// The crown width at `dbh`, and its partial derivatives with respect to `b0`, `b1` and `b2`.
    #[inline]
    fn evaluate_with_gradient(self, [b0, b1, b2]: [f64; 3], dbh: f64) -> (f64, [f64; 3]) {
        let scale_by_b0 =
            |shape: f64, log_derivative_b1: f64| (b0 * shape, [shape, b0 * shape * log_derivative_b1, 0.0]);
        match self {
            Self::Linear => (b0 + b1 * dbh, [1.0, dbh, 0.0]),
            Self::Power => scale_by_b0((b1 * dbh.ln()).exp(), dbh.ln()),
            Self::Compound => scale_by_b0((dbh * b1.ln()).exp(), dbh / b1),
            Self::Exponential => scale_by_b0((b1 * dbh).exp(), dbh),
            Self::Quadratic => (b0 + (b1 + b2 * dbh) * dbh, [1.0, dbh, dbh * dbh]),
            Self::Hossfeld => {
                let divisor = b0 + b1 * dbh;
                let width = (dbh / divisor).powi(2);
                (width, [-2.0 * width / divisor, -2.0 * width * dbh / divisor, 0.0])
            }
            Self::Growth => {
                let width = (b0 + b1 * dbh).exp();
                (width, [width, width * dbh, 0.0])
            }
            Self::Monomolecular => {
                let decay = (-b1 * dbh).exp();
                (b0 * (1.0 - decay), [1.0 - decay, b0 * dbh * decay, 0.0])
            }
            Self::Logistic => {
                let sigmoid = 1.0 / (1.0 + (b1 * dbh + b2).exp());
                let slope = -b0 * sigmoid * (1.0 - sigmoid);
                (b0 * sigmoid, [sigmoid, slope * dbh, slope])
            }
        }
    }
}

/// A covariate added linearly to one of the base model's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CovariateTerm {
    /// The zero-based parameter index.
    pub parameter: usize,
    /// The covariate.
    pub variable: Covariate,
}

/// Parses a coefficient name, such as `b4`, into its index.
pub(crate) fn parse_coefficient_index(name: &str) -> Result<usize, String> {
    let index = name.trim().strip_prefix('b').and_then(|digit| digit.parse().ok());
    index
        .filter(|&index| index < MAX_COEFFICIENTS)
        .ok_or_else(|| "expected a coefficient name from b0 to b4".to_owned())
}

impl FromStr for CovariateTerm {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let term = text.split_once('=').and_then(|(parameter, variable)| {
            Some(Self {
                parameter: parse_coefficient_index(parameter).ok()?,
                variable: Covariate::from_name(variable)?,
            })
        });
        let list_variable_names = || Covariate::iter_all().map(Covariate::get_name).collect::<Vec<_>>().join(", ");
        term.ok_or_else(|| {
            format!("expected PARAMETER=VARIABLE, as in b1=dq_cm; the variables are {}", list_variable_names())
        })
    }
}

/// One tree's predictor and response values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WidthObservation {
    /// The diameter at breast height.
    pub dbh_cm: f64,
    /// The value of each term's variable.
    pub covariates: [f64; MAX_TERMS],
    /// The measured crown width, or NaN if there is none.
    pub width_m: f64,
}

/// A base model with covariates. Its coefficients are the base model's, and then one for each term.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WidthCurve {
    /// The base model.
    pub form: CurveForm,
    /// The covariates.
    pub terms: Vec<CovariateTerm>,
}

impl WidthCurve {
    /// A base model without covariates.
    pub(crate) fn from_form(form: CurveForm) -> Self {
        Self { form, terms: Vec::new() }
    }

    /// The paper's equation 14.
    pub(crate) fn from_paper() -> Self {
        let terms = [(1, Covariate::DqCm), (2, Covariate::HdomM)];
        Self {
            form: CurveForm::Logistic,
            terms: terms.map(|(parameter, variable)| CovariateTerm { parameter, variable }).into(),
        }
    }

    /// The number of base parameters plus covariate terms.
    pub(crate) fn count_coefficients(&self) -> usize {
        self.form.count_parameters() + self.terms.len()
    }

    /// Whether there are at most [`MAX_TERMS`] terms and each refers to a parameter of `form`.
    pub(crate) fn is_valid(&self) -> bool {
        self.terms.len() <= MAX_TERMS && self.terms.iter().all(|term| term.parameter < self.form.count_parameters())
    }

    /// Whether any term uses `variable`.
    pub(crate) fn has_covariate(&self, variable: Covariate) -> bool {
        self.terms.iter().any(|term| term.variable == variable)
    }

    /// Formats the equation's right-hand side for display.
    pub(crate) fn format_formula(&self) -> String {
        self.form.format_formula(std::array::from_fn(|parameter| {
            let parameter_terms =
                self.terms.iter().zip(self.form.count_parameters()..).filter(|(term, _)| term.parameter == parameter);
            let suffix: String =
                parameter_terms.map(|(term, index)| format!(" + b{index}·{}", term.variable.get_symbol())).collect();
            if suffix.is_empty() { format!("b{parameter}") } else { format!("(b{parameter}{suffix})") }
        }))
    }

    /// Returns `None` if `stem` lacks a covariate.
    pub(crate) fn build_observation(&self, stem: &InventoryStem) -> Option<WidthObservation> {
        let mut covariates = [0.0; MAX_TERMS];
        for (value, term) in covariates.iter_mut().zip(&self.terms) {
            *value = stem.get_variable(term.variable)?;
        }
        Some(WidthObservation { dbh_cm: stem.dbh_cm, covariates, width_m: stem.width_m.unwrap_or(f64::NAN) })
    }

    /// The measured trees that have every covariate, grouped by plot. Empty plots are omitted.
    pub(crate) fn collect_observations(&self, plots: &[SamplePlot]) -> Vec<Vec<WidthObservation>> {
        let points = plots
            .iter()
            .map(|plot| plot.iter_measured().filter_map(|stem| self.build_observation(stem)).collect::<Vec<_>>());
        points.filter(|points| !points.is_empty()).collect()
    }

    /// The crown width at `point`, and its gradient with respect to `coefficients`.
    #[inline]
    pub(crate) fn evaluate_with_gradient(
        &self,
        coefficients: &CoefficientVector,
        point: &WidthObservation,
    ) -> (f64, CoefficientVector) {
        let (base_count, mut parameters) =
            (self.form.count_parameters(), [coefficients[0], coefficients[1], coefficients[2]]);
        for (index, term) in self.terms.iter().enumerate() {
            parameters[term.parameter] += coefficients[base_count + index] * point.covariates[index];
        }
        let (width_m, derivatives) = self.form.evaluate_with_gradient(parameters, point.dbh_cm);
        let mut gradient = CoefficientVector::new(derivatives[0], derivatives[1], derivatives[2], 0.0, 0.0);
        for (index, term) in self.terms.iter().enumerate() {
            gradient[base_count + index] = derivatives[term.parameter] * point.covariates[index];
        }
        (width_m, gradient)
    }

    /// The crown width at `point`, without the gradient.
    pub(crate) fn predict_width_m(&self, coefficients: &CoefficientVector, point: &WidthObservation) -> f64 {
        self.evaluate_with_gradient(coefficients, point).0
    }

    /// The loss over `points` at `coefficients`. `compute_loss` maps a residual to its loss and that loss's derivatives.
    pub(crate) fn expand_loss(
        &self,
        coefficients: &CoefficientVector,
        points: &[WidthObservation],
        compute_loss: impl Fn(f64) -> [f64; 3],
    ) -> LossExpansion<MAX_COEFFICIENTS> {
        LossExpansion::from_terms(points.iter().map(|point| {
            let (width_m, gradient) = self.evaluate_with_gradient(coefficients, point);
            (compute_loss(point.width_m - width_m), gradient)
        }))
    }

    /// Minimises the loss of [`Self::expand_loss`] from `initial`, to a relative `tolerance`.
    pub(crate) fn optimise_coefficients(
        &self,
        initial: CoefficientVector,
        points: &[WidthObservation],
        tolerance: f64,
        compute_loss: impl Fn(f64) -> [f64; 3] + Copy,
    ) -> OptimisationResult<MAX_COEFFICIENTS> {
        minimise_loss(initial, self.count_coefficients(), tolerance, |coefficients| {
            self.expand_loss(coefficients, points, compute_loss)
        })
    }
}

/// Copies `values` into a vector of length [`MAX_COEFFICIENTS`], padded with zeros.
pub(crate) fn pad_with_zeros(values: &[f64]) -> CoefficientVector {
    CoefficientVector::from_fn(|index, _| values.get(index).copied().unwrap_or(0.0))
}
