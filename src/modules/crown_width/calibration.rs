//! Calibrates a model to one plot from a few measured crowns.

use serde::{Deserialize, Serialize};

use super::curve::{CoefficientMatrix, CoefficientVector, WidthObservation, pad_with_zeros};
use super::model::WidthModel;
use super::quantile::QUANTILE_LEVELS;
use crate::modules::levenberg_marquardt::compute_half_squared_loss;
use crate::modules::named_enum::{NamedEnum, define_named_enum};
use crate::scene::species::SIZE_LIMITS;

/// The paper's convergence tolerance for the plot effects.
const EFFECT_TOLERANCE: f64 = 1e-6;

define_named_enum! {
    /// A model type and its calibration method.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) enum CalibrationMethod {
        /// The mixed model, with the plot's effects predicted (EBLUP)
        Mixed = "mixed",
        /// The generalised model, scaled by a ratio
        Ratio = "ratio",
        /// Interpolation between two of three quantile curves
        Quantile3 = "quantile3",
        /// Interpolation between two of five quantile curves
        Quantile5 = "quantile5",
        /// Interpolation between two of seven quantile curves
        Quantile7 = "quantile7",
        /// Interpolation between two of nine quantile curves
        Quantile9 = "quantile9",
    }
}

impl CalibrationMethod {
    /// The methods that `model` supports, starting with the one that the paper recommends.
    pub(crate) fn list_supported_methods(model: &WidthModel) -> &'static [Self] {
        &Self::ALL[usize::from(model.mixed.is_none())..]
    }

    /// The label used in reports and in the viewer.
    pub(crate) fn get_display_name(self) -> &'static str {
        ["Mixed", "Ratio", "3 quantiles", "5 quantiles", "7 quantiles", "9 quantiles"][self as usize]
    }

    /// The method's quantile levels, as deciles from 1 to 9.
    fn get_deciles(self) -> &'static [usize] {
        match self {
            Self::Quantile3 => &[1, 5, 9],
            Self::Quantile5 => &[1, 3, 5, 7, 9],
            Self::Quantile7 => &[1, 3, 4, 5, 6, 7, 9],
            _ => &[1, 2, 3, 4, 5, 6, 7, 8, 9],
        }
    }
}

/// A plot-specific correction of the model's predictions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PlotAdjustment {
    /// The factor on the generalised model.
    Ratio(f64),
    /// The plot effects added to the mixed model's fixed coefficients.
    Effects(Vec<f64>),
    /// A linear interpolation between two quantile curves.
    #[serde(rename = "between")]
    Interpolation {
        /// The two quantile levels, as deciles.
        #[serde(rename = "tenths")]
        bounding_deciles: [usize; 2],
        /// The weight of `bounding_deciles[0]`. A value outside 0 to 1 extrapolates.
        alpha: f64,
    },
}

/// A plot's adjustment and its sample size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PlotCalibration {
    /// The number of measured crowns.
    pub trees: usize,
    /// The adjustment.
    pub adjustment: PlotAdjustment,
}

/// A tree with its cached generalised and quantile predictions, which calibration combines linearly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EvaluatedTree {
    /// The tree.
    pub point: WidthObservation,
    generalized_m: f64,
    quantiles_m: [f64; QUANTILE_LEVELS.len()],
}

impl EvaluatedTree {
    /// Evaluates the generalised and quantile curves of `model` at `point`.
    pub(crate) fn new(model: &WidthModel, point: WidthObservation) -> Self {
        let predict_width = |coefficients: &[f64]| model.curve.predict_width_m(&pad_with_zeros(coefficients), &point);
        let quantiles_m = std::array::from_fn(|level| predict_width(&model.quantiles[level]));
        Self { point, generalized_m: predict_width(&model.generalized), quantiles_m }
    }

    fn get_quantile_m(&self, decile: usize) -> f64 {
        self.quantiles_m[decile - 1]
    }
}

impl PlotAdjustment {
    /// Estimates the adjustment from `sample`. An empty `sample` gives the mean model or the median curve.
    pub(crate) fn from_sample(model: &WidthModel, method: CalibrationMethod, sample: &[EvaluatedTree]) -> Self {
        let sum_over_sample = |get_value: &dyn Fn(&EvaluatedTree) -> f64| sample.iter().map(get_value).sum::<f64>();
        // The slope through the origin of the second value on the first.
        let fit_slope = |get_pair: &dyn Fn(&EvaluatedTree) -> [f64; 2]| {
            let [xy, xx] = sample.iter().map(get_pair).fold([0.0; 2], |[xy, xx], [x, y]| [xy + x * y, xx + x * x]);
            if xx > 1e-12 { xy / xx } else { 1.0 }
        };
        match method {
            CalibrationMethod::Mixed => {
                Self::Effects(predict_plot_effects(model, sample).as_slice()[..model.curve.count_coefficients()].into())
            }
            CalibrationMethod::Ratio => Self::Ratio(fit_slope(&|tree| [tree.generalized_m, tree.point.width_m])),
            _ if sample.is_empty() => Self::Interpolation { bounding_deciles: [5, 6], alpha: 1.0 },
            _ => {
                let deciles = method.get_deciles();
                let is_above = |&upper: &usize| {
                    sum_over_sample(&|tree| tree.get_quantile_m(deciles[upper]) - tree.point.width_m) >= 0.0
                };
                let upper = (1..deciles.len()).find(is_above).unwrap_or(deciles.len() - 1);
                let bounding_deciles @ [lower, upper] = [deciles[upper - 1], deciles[upper]];
                let get_offsets_from_upper = |tree: &EvaluatedTree| {
                    [tree.get_quantile_m(lower), tree.point.width_m].map(|width_m| tree.get_quantile_m(upper) - width_m)
                };
                Self::Interpolation { bounding_deciles, alpha: fit_slope(&get_offsets_from_upper) }
            }
        }
    }

    /// The adjusted crown width of `tree`, clamped to `SIZE_LIMITS`.
    pub(crate) fn predict_width_m(&self, model: &WidthModel, tree: &EvaluatedTree) -> f64 {
        let width_m = match self {
            Self::Ratio(ratio) => ratio * tree.generalized_m,
            Self::Effects(effects) => {
                let fixed = model.mixed.as_ref().map_or(&model.generalized, |mixed| &mixed.coefficients);
                model.curve.predict_width_m(&(pad_with_zeros(fixed) + pad_with_zeros(effects)), &tree.point)
            }
            Self::Interpolation { bounding_deciles: [lower, upper], alpha } => {
                alpha * tree.get_quantile_m(*lower) + (1.0 - alpha) * tree.get_quantile_m(*upper)
            }
        };
        let [min_m, max_m] = SIZE_LIMITS[2];
        if width_m.is_nan() { min_m } else { width_m.clamp(min_m, max_m) }
    }

    /// Whether a deserialised adjustment is finite and compatible with `model`.
    pub(crate) fn is_valid_for(&self, model: &WidthModel) -> bool {
        match self {
            Self::Ratio(ratio) => ratio.is_finite(),
            Self::Effects(effects) => {
                model.mixed.is_some()
                    && effects.len() == model.curve.count_coefficients()
                    && effects.iter().sum::<f64>().is_finite()
            }
            Self::Interpolation { bounding_deciles, alpha } => {
                alpha.is_finite() && bounding_deciles.iter().all(|decile| (1..=9).contains(decile))
            }
        }
    }
}

/// Iterates the paper's equation 5. Step halving prevents overshoot without changing the fixed point.
fn predict_plot_effects(model: &WidthModel, sample: &[EvaluatedTree]) -> CoefficientVector {
    let Some(mixed) = &model.mixed else { return CoefficientVector::zeros() };
    let (fixed, relative_covariance) = (pad_with_zeros(&mixed.coefficients), mixed.expand_covariance() / mixed.sigma2);
    let points: Vec<_> = sample.iter().map(|tree| tree.point).collect();
    // The effects are `relative_covariance · dual`, so the covariance is never inverted and may be singular.
    let evaluate_objective = |dual: CoefficientVector| {
        let expansion =
            model.curve.expand_loss(&(fixed + relative_covariance * dual), &points, compute_half_squared_loss);
        (expansion.loss + dual.dot(&(relative_covariance * dual)) / 2.0, dual, expansion)
    };
    let (mut loss, mut dual, mut expansion) = evaluate_objective(CoefficientVector::zeros());
    for _ in 0..100 {
        let system = CoefficientMatrix::identity() + expansion.hessian * relative_covariance;
        let step = system
            .lu()
            .solve(&(expansion.negative_gradient - dual))
            .filter(|step| (relative_covariance * step).amax() >= EFFECT_TOLERANCE);
        let search_line = |step: CoefficientVector| {
            (0..12)
                .map(|halvings| evaluate_objective(dual + step / f64::from(1 << halvings)))
                .find(|trial| trial.0 < loss)
        };
        let Some(next) = step.and_then(search_line) else { break };
        (loss, dual, expansion) = next;
    }
    relative_covariance * dual
}
