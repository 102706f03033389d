//! The text summary and HTML report of a model selection, with the paper's tables and plots.

use maud::{Html, html};

use super::inference::CoefficientEstimates;
use super::least_squares::LeastSquaresFit;
use super::search::{CovariateSearch, EffectSearch};
use super::selection::{CurveFits, ModelSelection};
use super::serialisation::{compute_r2_and_rmse, format_coefficient_names, get_fit_status};
use crate::common::chart::{Chart, SeriesStyle};
use crate::common::page::{render_page, render_table};
use crate::modules::named_enum::NamedEnum;

const MAX_LISTED_CANDIDATES: usize = 6;

/// Splits `names` at `|` into a header row.
pub(crate) fn split_header_row(names: &str) -> Vec<String> {
    names.split('|').map(str::to_owned).collect()
}

fn format_number(value: f64) -> String {
    format_significant_digits(value, 4.0)
}

fn format_significant_digits(value: f64, digits: f64) -> String {
    match value.abs().log10().floor() {
        exponent if exponent >= -5.0 => format!("{value:.0$}", (digits - 1.0 - exponent).max(0.0) as usize),
        _ => format!("{value:.1e}"),
    }
}

fn format_with_standard_error(estimates: &CoefficientEstimates, index: usize) -> String {
    let format_pair = |error: &f64| {
        format!("{} ± {}", format_number(estimates.values[index]), format_significant_digits(*error, 2.0))
    };
    estimates.standard_errors.get(index).map(format_pair).unwrap_or_default()
}

impl CurveFits {
    /// Formats the equation, its coefficients, R² and RMSE.
    pub(crate) fn format_summary(&self) -> String {
        let format_metrics = |rss: f64| {
            let [r2, rmse_m] = compute_r2_and_rmse(rss, &self.sample);
            format!("R² {r2:.3}, RMSE {rmse_m:.2} m")
        };
        let format_estimates = |estimates: &CoefficientEstimates| {
            estimates.to_vec().into_iter().map(format_number).collect::<Vec<_>>().join(", ")
        };
        let LeastSquaresFit { curve, estimates, tree_count, rss } = &self.generalized;
        let (formula, plot_count) = (curve.format_formula(), self.sample.len());
        let mut text = format!("CW = {formula}\nMeasured crowns: {tree_count}. Plots: {plot_count}.\n");
        text += &format!("Generalised: b = {}; {}\n", format_estimates(estimates), format_metrics(*rss));
        if let Ok(mixed) = self.effects.get_best_fit() {
            let (random, fixed) =
                (format_coefficient_names(&mixed.random_effect_indices), format_estimates(&mixed.estimates));
            text += &format!("Mixed, random {random}: b = {fixed}; with plot effects, {}\n", format_metrics(mixed.rss));
        }
        text
    }

    fn render_coefficients(&self) -> Html {
        let coefficient_count = self.generalized.curve.count_coefficients();
        let build_row = |name: String, format_cell: &dyn Fn(usize) -> String, rss: f64| {
            let fit = compute_r2_and_rmse(rss, &self.sample).map(|value| format!("{value:.3}"));
            [name].into_iter().chain((0..coefficient_count).map(format_cell)).chain(fit).collect::<Vec<_>>()
        };
        let names: String = (0..coefficient_count).map(|index| format!("b{index}|")).collect();
        let mut rows = vec![split_header_row(&format!("|{names}R²|RMSE (m)"))];
        let LeastSquaresFit { estimates, rss, .. } = &self.generalized;
        rows.push(build_row("Generalised".to_owned(), &|index| format_with_standard_error(estimates, index), *rss));
        let mixed = self.effects.get_best_fit().ok();
        if let Some(mixed) = mixed {
            rows.push(build_row(
                "Mixed".to_owned(),
                &|index| format_with_standard_error(&mixed.estimates, index),
                mixed.rss,
            ));
            for (bound_index, name) in ["\u{2003}95% from", "\u{2003}to"].into_iter().enumerate() {
                let bounds = mixed.estimates.intervals.iter().map(|interval| format_number(interval[bound_index]));
                rows.push([name.to_owned()].into_iter().chain(bounds).collect());
            }
        }
        for fit in &self.quantiles {
            rows.push(build_row(
                format!("Quantile {}", fit.quantile_level),
                &|index| format_number(fit.coefficients[index]),
                fit.rss,
            ));
        }
        html! {
            div style="font-size: 0.85rem" { (render_table(&rows)) }
            p.faint {
                "± is a standard error. The generalised model's standard errors ignore within-plot correlation, and are underestimates. "
                @if let Some(mixed) = mixed {
                    "The mixed model's fit includes the plot effects, whose standard deviations are "
                    @for &index in &mixed.random_effect_indices { (format_number(mixed.covariance[(index, index)].sqrt())) " for b" (index) ", " }
                    "against " (format_number(mixed.sigma2.sqrt())) " m within a plot."
                    @if !mixed.has_laplace_intervals { " Its intervals could not be corrected for bias, so their coverage may be below 95%." }
                }
            }
        }
    }
}

fn render_effect_tests(search: &EffectSearch, fixed_fit: &LeastSquaresFit) -> Html {
    let build_row = |name: String, parameter_count: usize, log_likelihood: f64| {
        let criteria = [2.0, (fixed_fit.tree_count as f64).ln()]
            .map(|penalty| penalty * parameter_count as f64 - 2.0 * log_likelihood);
        let cells = criteria.into_iter().chain([log_likelihood]).map(|value| format!("{value:.1}"));
        [name, parameter_count.to_string()].into_iter().chain(cells).collect::<Vec<_>>()
    };
    let mut rows = vec![split_header_row("Random|Parameters|AIC|BIC|Log-likelihood|Likelihood ratio|p|Status")];
    rows.push(build_row(
        "none".to_owned(),
        fixed_fit.curve.count_coefficients() + 1,
        fixed_fit.compute_log_likelihood(),
    ));
    for ratio_test in search.run_likelihood_ratio_tests(fixed_fit) {
        let format_p = |p: f64| if p < 0.0001 { "< 0.0001".to_owned() } else { format!("{p:.4}") };
        let test =
            [format!("{:.1}", ratio_test.statistic), ratio_test.p_value.map_or("not nested".to_owned(), format_p)];
        let fit = build_row(
            format_coefficient_names(&ratio_test.mixed.random_effect_indices),
            ratio_test.mixed.count_parameters(),
            ratio_test.mixed.log_likelihood,
        );
        rows.push([&fit[..], &test, &[get_fit_status(ratio_test.mixed).to_owned()]].concat());
    }
    html! {
        @match search.get_best_fit() {
            Ok(best) => {
                p {
                    "Sets of random coefficients tried: " (search.0.len()) "; fitted: " (search.iter_converged_fits().count())
                    ". The choice is " b { (format_coefficient_names(&best.random_effect_indices)) }
                    ". Each row is the best of its size, tested against the row above."
                    @if search.run_likelihood_ratio_tests(fixed_fit).iter().any(|ratio_test| ratio_test.statistic < 0.0) { " The likelihoods are approximate, so a larger model's can be lower." }
                }
                (render_table(&rows))
            }
            Err(reason) => p { "There is no mixed model: " (reason) "." },
        }
    }
}

fn render_covariate_search(search: &CovariateSearch, selection: &ModelSelection) -> Html {
    let charts = (0..3).filter_map(|parameter| {
        let correlations: Vec<_> =
            search.correlations.iter().rev().filter(|(term, _)| term.parameter == parameter).collect();
        let chart = Chart::new(format!("Correlation with the plot effects on b{parameter}"), "Pearson's r", "");
        let chart = chart.with_series(
            "",
            SeriesStyle::HorizontalBars,
            correlations.iter().zip(0..).map(|((_, r), row)| [*r, f64::from(row)]),
        );
        let rows = correlations.iter().map(|(term, _)| term.variable.get_symbol().to_owned()).collect();
        (!correlations.is_empty()).then_some(Chart { row_labels: rows, ..chart })
    });
    let mut rows = vec![split_header_row("Best candidates|BIC|R²|RMSE (m)")];
    rows.extend(search.candidates.iter().take(MAX_LISTED_CANDIDATES).map(|fit| {
        let [r2, rmse_m] = compute_r2_and_rmse(fit.rss, &selection.sample);
        vec![
            fit.curve.format_formula(),
            format!("{:.1}", fit.compute_bic()),
            format!("{r2:.3}"),
            format!("{rmse_m:.3}"),
        ]
    }));
    html! {
        h2 { "Covariates" }
        p { "The base model is first given plot effects. A variable whose r with them is at least 0.4 is a candidate." }
        (render_effect_tests(&search.effects, &search.base))
        (render_chart_grid(charts))
        (render_table(&rows))
    }
}

/// Lays out `charts` in a grid of up to three columns, with a constant chart size.
pub(crate) fn render_chart_grid(charts: impl IntoIterator<Item = Chart>) -> Html {
    html! {
        div.charts style="grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); margin: 1rem 0" {
            @for chart in charts { (chart) }
        }
    }
}

/// Renders the HTML report of `selection`.
pub(crate) fn render_fit_page(title: &str, selection: &ModelSelection, notes: &[String]) -> String {
    let fits = &selection.selected_fits;
    let mut base_rows = vec![split_header_row("Form|CW =|AIC|R²|RMSE (m)|b0|b1|b2")];
    for (form, fit) in selection.base_fits.iter().filter_map(|(form, fit)| Some((form, fit.as_ref().ok()?))) {
        let [r2, rmse_m] = compute_r2_and_rmse(fit.rss, &selection.sample).map(|value| format!("{value:.3}"));
        let [b0, b1, b2] = [0, 1, 2].map(|index| format_with_standard_error(&fit.estimates, index));
        base_rows.push(vec![
            form.get_name().to_owned(),
            fit.curve.format_formula(),
            format!("{:.1}", fit.compute_aic()),
            r2,
            rmse_m,
            b0,
            b1,
            b2,
        ]);
    }
    let body = html! {
        p.faint { "Measured crowns: " (fits.generalized.tree_count) " · Plots: " (fits.sample.len()) }
        @for note in notes { p { (note) } }
        h2 { "CW = " (fits.generalized.curve.format_formula()) }
        (render_chart_grid([fits.build_quantile_chart()].into_iter().chain(fits.build_covariate_charts()).chain(fits.build_residual_charts())))
        (fits.render_coefficients())
        h2 { "Random effects" }
        (render_effect_tests(&fits.effects, &fits.generalized))
        h2 { "Base models" }
        div style="font-size: 0.85rem" { (render_table(&base_rows)) }
        @for (form, fit) in &selection.base_fits { @if let Err(reason) = fit { p { "Not fitted, " (form.get_name()) ": " (reason) "." } } }
        @if let Some(search) = &selection.covariates { (render_covariate_search(search, selection)) }
    };
    render_page(title, body)
}
