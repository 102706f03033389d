//! Applies a model to an inventory, plot by plot.

use std::collections::BTreeMap;

use super::calibration::{CalibrationMethod, EvaluatedTree, PlotAdjustment, PlotCalibration};
use super::least_squares::FitError;
use super::model::WidthModel;
use super::stand::{InventoryStem, SamplePlot};
use super::validation::SamplingDesign;
use crate::common::random::SeededRng;
use crate::geo::fold_name;

/// Calibration options.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CalibrationOptions {
    /// The model and its calibration (default: mixed, or ratio if the model has no mixed part).
    pub method: Option<CalibrationMethod>,
    /// Use at most this many of a plot's measured crowns; 0 for no calibration (default: all).
    pub trees: Option<usize>,
    /// The sampling design that selects those crowns (default: intermediate).
    pub design: Option<SamplingDesign>,
}

/// One tree's prediction.
#[derive(Clone, Debug)]
pub(crate) struct TreePrediction {
    /// The tree.
    pub stem: InventoryStem,
    /// The predicted crown width.
    pub width_m: f64,
    /// The number of measured crowns used to calibrate the tree's plot.
    pub calibration_tree_count: usize,
}

/// A model's predictions for an inventory.
#[derive(Clone, Debug, Default)]
pub(crate) struct InventoryPrediction {
    /// Each tree that has the model's covariates.
    pub trees: Vec<TreePrediction>,
    /// The calibrations that were made from the inventory's crowns.
    pub calibrations: BTreeMap<String, PlotCalibration>,
    /// The adjustment that was applied to each plot, in the order of the plots.
    pub adjustments: Vec<PlotAdjustment>,
    /// Warnings for the user.
    pub warnings: Vec<String>,
}

impl InventoryPrediction {
    /// Calibrates each plot on its measured crowns. A plot with none uses the model's saved calibration, if any.
    pub(crate) fn from_plots(
        model: &WidthModel,
        plots: &[SamplePlot],
        options: CalibrationOptions,
        seed: u64,
    ) -> Result<Self, FitError> {
        let method = options.method.unwrap_or(CalibrationMethod::list_supported_methods(model)[0]);
        if !CalibrationMethod::list_supported_methods(model).contains(&method) {
            return Err("the model has no mixed part; choose another method".to_owned());
        }
        let (mut prediction, mut missing_counts, mut uncalibrated_count) = (Self::default(), BTreeMap::new(), 0);
        let saved_by_key: BTreeMap<_, _> = model.plots.iter().map(|(name, saved)| (fold_name(name), saved)).collect();
        for (key, plot) in (0..).zip(plots) {
            let mut trees = Vec::new();
            for stem in &plot.stems {
                trees.extend(model.curve.build_observation(stem).map(|point| (stem, EvaluatedTree::new(model, point))));
                let missing_term = model.curve.terms.iter().find(|term| stem.get_variable(term.variable).is_none());
                missing_term.inspect(|term| *missing_counts.entry(term.variable).or_insert(0) += 1);
            }
            let mut sample: Vec<_> =
                trees.iter().filter(|(stem, _)| stem.width_m.is_some()).map(|(_, tree)| *tree).collect();
            options
                .design
                .unwrap_or(SamplingDesign::Intermediate)
                .sort_trees(&mut sample, &mut SeededRng::new(seed, key));
            sample.truncate(options.trees.unwrap_or(usize::MAX));
            let estimated = PlotCalibration {
                trees: sample.len(),
                adjustment: PlotAdjustment::from_sample(model, method, &sample),
            };
            let saved = model.plots.get(&plot.name).or_else(|| saved_by_key.get(&fold_name(&plot.name)).copied());
            let saved = saved.filter(|_| sample.is_empty() && options.trees != Some(0));
            let PlotCalibration { trees: calibration_trees, adjustment } = saved.unwrap_or(&estimated);
            uncalibrated_count += usize::from(*calibration_trees == 0);
            prediction.trees.extend(trees.iter().map(|(stem, tree)| TreePrediction {
                stem: (*stem).clone(),
                width_m: adjustment.predict_width_m(model, tree),
                calibration_tree_count: *calibration_trees,
            }));
            prediction.adjustments.push(adjustment.clone());
            if estimated.trees > 0 {
                prediction.calibrations.insert(plot.name.clone(), estimated);
            }
        }

        for (variable, count) in missing_counts {
            let requirement =
                format!("the model needs {}; give {}", variable.get_symbol(), variable.describe_required_input());
            if prediction.trees.is_empty() {
                return Err(requirement);
            }
            prediction.warnings.push(format!("Trees with no prediction: {count}, as {requirement}."));
        }
        let out_of_range_count = prediction.trees.iter().filter(|tree| !model.is_in_range(&tree.stem)).count();
        if out_of_range_count > 0 {
            let total = prediction.trees.len();
            prediction.warnings.push(format!(
                "Trees outside the ranges that the model was fitted on: {out_of_range_count} of {total}."
            ));
        }
        if uncalibrated_count > 0 && options.trees != Some(0) {
            prediction.warnings.push(format!(
                "Plots with no measured crown, so not calibrated: {uncalibrated_count} of {}.",
                plots.len()
            ));
        }
        Ok(prediction)
    }

    /// Each measured width with its prediction.
    #[cfg(feature = "viewer")]
    pub(crate) fn collect_width_pairs(&self) -> Vec<[f64; 2]> {
        self.trees.iter().filter_map(|tree| Some([tree.stem.width_m?, tree.width_m])).collect()
    }
}
