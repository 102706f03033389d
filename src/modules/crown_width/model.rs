//! The model file: a curve, its generalised, mixed and quantile coefficients, and its valid input ranges.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::calibration::PlotCalibration;
use super::curve::{CoefficientMatrix, WidthCurve};
use super::quantile::QUANTILE_LEVELS;
use super::selection::CurveFits;
use super::stand::{Covariate, InventoryStem, compute_range};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_MODEL_MB, read_text};

const FORMAT_VERSION: i64 = 1;
/// The name of the built-in model.
pub(crate) const BUILT_IN_MODEL_NAME: &str = "dahurian-larch";

/// A crown width model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WidthModel {
    format_version: i64,
    /// A description of the training data.
    pub description: String,
    /// The DBH range of the training data.
    pub dbh_range_cm: [f64; 2],
    /// The generalised model's coefficients.
    pub generalized: Vec<f64>,
    /// The coefficients of each quantile from 0.1 to 0.9.
    pub quantiles: Vec<Vec<f64>>,
    /// The equation.
    pub curve: WidthCurve,
    /// The range of each covariate in the training data.
    pub ranges: BTreeMap<Covariate, [f64; 2]>,
    /// The mixed model, or `None` if it could not be fitted.
    pub mixed: Option<MixedParameters>,
    /// The calibration of each plot that has one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub plots: BTreeMap<String, PlotCalibration>,
}

/// The mixed model's parameters that prediction uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MixedParameters {
    /// The fixed coefficients.
    pub coefficients: Vec<f64>,
    /// The indices of the coefficients with a random plot effect.
    pub random: Vec<usize>,
    /// The covariance of the random effects, in the order of `random`.
    pub covariance: Vec<Vec<f64>>,
    /// The variance within a plot.
    pub sigma2: f64,
}

impl MixedParameters {
    /// Expands `covariance` to all coefficients, with zeros for those not in `random`.
    pub(crate) fn expand_covariance(&self) -> CoefficientMatrix {
        let mut full = CoefficientMatrix::zeros();
        for (&row, values) in self.random.iter().zip(&self.covariance) {
            self.random.iter().zip(values).for_each(|(&column, &value)| full[(row, column)] = value);
        }
        full
    }

    fn is_valid(&self, coefficient_count: usize) -> bool {
        let is_square = self.covariance.iter().map(Vec::len).eq(self.random.iter().map(|_| self.random.len()));
        let is_covariance = || {
            let full = self.expand_covariance();
            let jitter = CoefficientMatrix::from_diagonal(&full.diagonal().map(|variance| 1e-6 * variance + 1e-300));
            full.sum().is_finite() && full == full.transpose() && (full + jitter).cholesky().is_some()
        };
        let is_ordered =
            self.random.is_sorted_by(|a, b| a < b) && self.random.iter().all(|&index| index < coefficient_count);
        is_square && is_ordered && self.sigma2 > 0.0 && self.sigma2.is_finite() && is_covariance()
    }
}

impl WidthModel {
    /// Builds a model from `fits`, using the mixed model of lowest AIC.
    pub(crate) fn from_fits(fits: &CurveFits, description: String) -> Self {
        let (curve, iter_points) = (fits.generalized.curve.clone(), || fits.sample.iter().flatten());
        let compute_covariate_range = |index: usize| compute_range(iter_points().map(|point| point.covariates[index]));
        let mixed = fits.effects.get_best_fit().ok().map(|mixed| {
            let extract_row = |&row: &usize| {
                mixed
                    .random_effect_indices
                    .iter()
                    .map(|&column| mixed.covariance[(row.max(column), row.min(column))])
                    .collect()
            };
            let (random, covariance) =
                (mixed.random_effect_indices.clone(), mixed.random_effect_indices.iter().map(extract_row).collect());
            MixedParameters { coefficients: mixed.estimates.to_vec(), random, covariance, sigma2: mixed.sigma2 }
        });
        Self {
            format_version: FORMAT_VERSION,
            description,
            dbh_range_cm: compute_range(iter_points().map(|point| point.dbh_cm)),
            generalized: fits.generalized.estimates.to_vec(),
            quantiles: fits
                .quantiles
                .iter()
                .map(|fit| fit.coefficients.as_slice()[..curve.count_coefficients()].into())
                .collect(),
            ranges: curve
                .terms
                .iter()
                .enumerate()
                .map(|(index, term)| (term.variable, compute_covariate_range(index)))
                .collect(),
            curve,
            mixed,
            plots: BTreeMap::new(),
        }
    }

    /// The paper's model of Dahurian larch plantations.
    pub(crate) fn load_builtin_larch() -> Self {
        Self::parse_toml(include_str!("../../../assets/crown-width/dahurian-larch.toml"))
            .expect("the built-in model is valid")
    }

    /// Reads the model at `path`, or returns the built-in model if `path` is [`BUILT_IN_MODEL_NAME`] and no such file exists.
    pub(crate) fn from_path(path: &Path) -> Result<Self> {
        match path.metadata() {
            Err(_) if path == Path::new(BUILT_IN_MODEL_NAME) => Ok(Self::load_builtin_larch()),
            Err(error) => Err(Error::file(path, format!("{error}; expected a model file or {BUILT_IN_MODEL_NAME}"))),
            Ok(_) => Self::parse_toml(&read_text(path, MAX_MODEL_MB)?).in_file(path),
        }
    }

    fn parse_toml(text: &str) -> std::result::Result<Self, String> {
        let format_parse_error = |error: toml::de::Error| format!("is not a crown width model: {}", error.message());
        let table: toml::Table = text.parse().map_err(format_parse_error)?;
        if let Some(version) = table.get("format_version").filter(|value| value.as_integer() != Some(FORMAT_VERSION)) {
            return Err(format!("has format_version {version}, but this crownscape reads {FORMAT_VERSION}"));
        }
        let model: Self = table.try_into().map_err(format_parse_error)?;
        let coefficient_count = model.curve.count_coefficients();
        let is_valid_vector =
            |values: &Vec<f64>| values.len() == coefficient_count && values.iter().all(|value| value.is_finite());
        let checks = [
            ("curve", model.curve.is_valid()),
            ("generalized", is_valid_vector(&model.generalized)),
            (
                "quantiles",
                model.quantiles.len() == QUANTILE_LEVELS.len() && model.quantiles.iter().all(is_valid_vector),
            ),
            (
                "mixed",
                model.curve.is_valid()
                    && model
                        .mixed
                        .iter()
                        .all(|mixed| is_valid_vector(&mixed.coefficients) && mixed.is_valid(coefficient_count)),
            ),
            ("plots", model.plots.values().all(|plot| plot.adjustment.is_valid_for(&model))),
        ];
        match checks.iter().find(|(_, is_valid)| !is_valid) {
            Some((key, _)) => Err(format!("has missing or invalid values under “{key}”; fit the model again")),
            None => Ok(model),
        }
    }

    /// Serialises the model as TOML, with the equation in a leading comment.
    pub(crate) fn to_toml(&self) -> String {
        format!(
            "# CW = {}\n{}",
            self.curve.format_formula(),
            toml::to_string(self).expect("the model is serialisable as TOML")
        )
    }

    /// Whether the DBH and covariates of `stem` are within the training ranges.
    pub(crate) fn is_in_range(&self, stem: &InventoryStem) -> bool {
        let is_within = |value: f64, [min, max]: [f64; 2]| (min..=max).contains(&value);
        is_within(stem.dbh_cm, self.dbh_range_cm)
            && self
                .ranges
                .iter()
                .all(|(&variable, &range)| stem.get_variable(variable).is_none_or(|value| is_within(value, range)))
    }
}
