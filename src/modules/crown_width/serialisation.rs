//! Machine-readable model selection results, by model and quantity.

use serde_json::{Map, Value, json};

use super::curve::WidthObservation;
use super::inference::CoefficientEstimates;
use super::least_squares::{FitError, LeastSquaresFit};
use super::mixed::MixedFit;
use super::search::EffectSearch;
use super::selection::{CurveFits, ModelSelection};
use crate::common::statistics::compute_mean;
use crate::geo::Cell;
use crate::modules::named_enum::NamedEnum;

/// R² about the overall mean, and the RMSE, of a fit to `sample` with the residual sum of squares `rss`.
pub(crate) fn compute_r2_and_rmse(rss: f64, sample: &[Vec<WidthObservation>]) -> [f64; 2] {
    let iter_widths_m = || sample.iter().flatten().map(|point| point.width_m);
    let mean_m = compute_mean(iter_widths_m()).unwrap_or(0.0);
    let total_sum_of_squares: f64 = iter_widths_m().map(|width_m| (width_m - mean_m).powi(2)).sum();
    [1.0 - rss / total_sum_of_squares, (rss / iter_widths_m().count() as f64).sqrt()]
}

/// Coefficients' names, as in "b0, b4".
pub(crate) fn format_coefficient_names(random: &[usize]) -> String {
    random.iter().map(|index| format!("b{index}")).collect::<Vec<_>>().join(", ")
}

fn add_estimates(mut model: Value, estimates: &CoefficientEstimates) -> Value {
    for (index, error) in estimates.standard_errors.iter().enumerate() {
        let [low, high] = estimates.intervals[index];
        for (suffix, value) in [("", estimates.values[index]), ("_se", *error), ("_low", low), ("_high", high)] {
            model[format!("b{index}{suffix}")] = json!(value);
        }
    }
    model
}

fn serialise_failure(error: &FitError) -> Value {
    json!({ "status": "not fitted", "reason": error })
}

fn serialise_least_squares(fit: &LeastSquaresFit, sample: &[Vec<WidthObservation>]) -> Value {
    let [r2, rmse_m] = compute_r2_and_rmse(fit.rss, sample);
    let model = json!({
        "status": "converged", "equation": fit.curve.format_formula(), "trees": fit.tree_count, "rss": fit.rss, "aic": fit.compute_aic(),
        "log_likelihood": fit.compute_log_likelihood(), "r2": r2, "rmse_m": rmse_m,
    });
    add_estimates(model, &fit.estimates)
}

/// The convergence status of a mixed model's fit.
pub(crate) fn get_fit_status(mixed: &MixedFit) -> &'static str {
    if mixed.at_boundary { "boundary" } else { "converged" }
}

fn serialise_mixed_fit(fit: &MixedFit, sample: &[Vec<WidthObservation>]) -> Value {
    let [r2, rmse_m] = compute_r2_and_rmse(fit.rss, sample);
    let mut model = json!({
        "intervals": if fit.has_laplace_intervals { "laplace" } else { "lindstrom-bates" },
        "status": get_fit_status(fit), "random": format_coefficient_names(&fit.random_effect_indices), "sigma2": fit.sigma2, "aic": fit.compute_aic(),
        "log_likelihood": fit.log_likelihood, "rss_with_plot_effects": fit.rss, "r2": r2, "rmse_m": rmse_m,
    });
    for (index, &row) in fit.random_effect_indices.iter().enumerate() {
        model[format!("var_b{row}")] = json!(fit.covariance[(row, row)]);
        for &column in &fit.random_effect_indices[..index] {
            model[format!("cov_b{column}_b{row}")] = json!(fit.covariance[(row, column)]);
        }
    }
    add_estimates(model, &fit.estimates)
}

fn add_curve_fits(models: &mut Map<String, Value>, prefix: &str, fits: &CurveFits) {
    let CurveFits { sample, generalized, .. } = fits;
    models.insert(format!("{prefix}generalized"), serialise_least_squares(generalized, sample));
    let best = fits
        .effects
        .get_best_fit()
        .map_or_else(|error| serialise_failure(&error), |best| serialise_mixed_fit(best, sample));
    models.insert(format!("{prefix}mixed"), best);
    for fit in &fits.quantiles {
        let [r2, rmse_m] = compute_r2_and_rmse(fit.rss, sample);
        let status = if fit.has_converged { "converged" } else { "not identified" };
        let mut model = json!({ "status": status, "pinball_loss": fit.pinball_loss, "r2": r2, "rmse_m": rmse_m });
        (0..generalized.curve.count_coefficients())
            .for_each(|index| model[format!("b{index}")] = json!(fit.coefficients[index]));
        models.insert(format!("{prefix}quantile_{}", fit.quantile_level), model);
    }
}

/// The base models, the paper's equations with no prefix, and the selected fits with the prefix `selected_`.
pub(crate) fn serialise_models(selection: &ModelSelection, paper: &Result<CurveFits, FitError>) -> Map<String, Value> {
    let mut models = Map::new();
    for (form, fit) in &selection.base_fits {
        models.insert(
            form.get_name().to_owned(),
            fit.as_ref().map_or_else(serialise_failure, |fit| serialise_least_squares(fit, &selection.sample)),
        );
    }
    match paper {
        Ok(fits) => add_curve_fits(&mut models, "", fits),
        Err(error) => models.extend(["generalized", "mixed"].map(|name| (name.to_owned(), serialise_failure(error)))),
    }
    add_curve_fits(&mut models, "selected_", &selection.selected_fits);
    models
}

/// Flattens `models` into rows of model, quantity and value.
pub(crate) fn iter_quantity_rows(models: &Map<String, Value>) -> impl Iterator<Item = [Cell; 3]> {
    models.iter().flat_map(|(name, model)| {
        model.as_object().into_iter().flatten().map(move |(quantity, value)| {
            let value =
                value.as_f64().map_or_else(|| Cell::from_text(value.as_str().unwrap_or_default()), Cell::Number);
            [Cell::from_text(name), Cell::from_text(quantity), value]
        })
    })
}

fn serialise_effect_search(search: &EffectSearch, fixed_fit: &LeastSquaresFit) -> Value {
    let trials = search.0.iter().map(|(random, fit)| {
        let mut trial = fit.as_ref().map_or_else(
            serialise_failure,
            |fit| json!({ "status": get_fit_status(fit), "aic": fit.compute_aic(), "log_likelihood": fit.log_likelihood }),
        );
        trial["random"] = json!(format_coefficient_names(random));
        trial
    });
    let tests = search.run_likelihood_ratio_tests(fixed_fit).into_iter().map(
        |test| json!({ "random": format_coefficient_names(&test.mixed.random_effect_indices), "statistic": test.statistic, "p_value": test.p_value }),
    );
    json!({ "tried": trials.collect::<Value>(), "likelihood_ratio_tests": tests.collect::<Value>() })
}

/// The candidates that each search evaluated.
pub(crate) fn serialise_searches(selection: &ModelSelection) -> Value {
    let covariates = selection.covariates.as_ref().map(|search| {
        let correlations = search
            .correlations
            .iter()
            .map(|(term, r)| json!({ "parameter": format_coefficient_names(&[term.parameter]), "variable": term.variable, "r": r }));
        let candidates =
            search.candidates.iter().map(|fit| json!({ "equation": fit.curve.format_formula(), "bic": fit.compute_bic() }));
        json!({
            "random_effects": serialise_effect_search(&search.effects, &search.base),
            "correlations": correlations.collect::<Value>(),
            "candidates": candidates.collect::<Value>(),
        })
    });
    json!({
        "base": selection.base_fits.iter().filter(|(_, fit)| fit.is_ok()).map(|(form, _)| form.get_name()).collect::<Value>(),
        "covariates": covariates,
        "random_effects": serialise_effect_search(&selection.selected_fits.effects, &selection.selected_fits.generalized),
    })
}
