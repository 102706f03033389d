//! Checks the statistics against formulas, published tables and simulations with known parameters.

use rayon::prelude::*;

use super::calibration::{CalibrationMethod, EvaluatedTree, PlotAdjustment};
use super::curve::{CoefficientVector, CurveForm, MAX_COEFFICIENTS, WidthCurve, WidthObservation, pad_with_zeros};
use super::least_squares::LeastSquaresFit;
use super::mixed::MixedFit;
use super::model::WidthModel;
use super::quantile::fit_quantiles;
use super::stand::{Covariate, InventoryStem, SamplePlot};
use super::validation::find_sufficient_sample_size;
use crate::common::random::SeededRng;
use crate::modules::named_enum::NamedEnum;

const TYPICAL_COEFFICIENTS: [(CurveForm, [f64; 3]); 9] = [
    (CurveForm::Linear, [0.8, 0.12, 0.0]),
    (CurveForm::Power, [0.4, 0.7, 0.0]),
    (CurveForm::Compound, [1.7, 1.03, 0.0]),
    (CurveForm::Quadratic, [0.3, 0.18, -0.0015]),
    (CurveForm::Hossfeld, [4.0, 0.35, 0.0]),
    (CurveForm::Growth, [0.5, 0.03, 0.0]),
    (CurveForm::Exponential, [1.7, 0.03, 0.0]),
    (CurveForm::Monomolecular, [7.0, 0.03, 0.0]),
    (CurveForm::Logistic, [5.5, -0.11, 1.8]),
];

fn sample_normal(rng: &mut SeededRng) -> f64 {
    (-2.0 * f64::from(1.0 - rng.sample_unit()).ln()).sqrt()
        * f64::from(rng.sample_range(0.0, std::f32::consts::TAU)).cos()
}

/// Simulates plots distributed as in the paper's table 1, using its mixed model with effects times `effect_scale`.
fn simulate_larch_plots(
    plot_count: usize,
    tree_count: usize,
    effect_scale: f64,
    rng: &mut SeededRng,
) -> Vec<Vec<WidthObservation>> {
    let (model, mixed) = (WidthModel::load_builtin_larch(), WidthModel::load_builtin_larch().mixed.unwrap());
    let cholesky_factor =
        nalgebra::Matrix2::from_fn(|row, column| mixed.covariance[row][column]).cholesky().unwrap().l();
    let mut simulate_plot = || {
        let dq_cm = (15.12 + 2.54 * sample_normal(rng).powi(2)).min(35.87);
        let hdom_m = (21.16 + 0.45 * (dq_cm - 17.66) + 1.4 * sample_normal(rng)).clamp(18.36, 28.54);
        let effects = effect_scale * cholesky_factor * nalgebra::Vector2::new(sample_normal(rng), sample_normal(rng));
        let plot_coefficients =
            pad_with_zeros(&mixed.coefficients) + CoefficientVector::new(effects[0], 0.0, 0.0, 0.0, effects[1]);
        let mut simulate_tree = || {
            let dbh_cm = (dq_cm * (1.0 + 0.25 * sample_normal(rng))).clamp(5.0, 62.0);
            let point = WidthObservation { dbh_cm, covariates: [dq_cm, hdom_m], width_m: 0.0 };
            let width_m =
                model.curve.predict_width_m(&plot_coefficients, &point) + mixed.sigma2.sqrt() * sample_normal(rng);
            WidthObservation { width_m: width_m.max(0.15), ..point }
        };
        (0..tree_count).map(|_| simulate_tree()).collect()
    };
    (0..plot_count).map(|_| simulate_plot()).collect()
}

fn fit_equation_15(sample: &[Vec<WidthObservation>]) -> Result<MixedFit, String> {
    let mut mixed = MixedFit::fit_random_effects(
        &LeastSquaresFit::fit_curve(&WidthCurve::from_paper(), &sample.concat())?,
        sample,
        &[0, 4],
    )?;
    mixed.refine_intervals(&WidthCurve::from_paper(), sample);
    Ok(mixed)
}

#[test]
fn intervals_cover_the_papers_coefficients() {
    let true_coefficients = WidthModel::load_builtin_larch().mixed.unwrap().coefficients;
    let fit_replicate =
        |replicate| fit_equation_15(&simulate_larch_plots(62, 82, 1.0, &mut SeededRng::new(0, replicate))).unwrap();
    let fits: Vec<_> = (0..200).into_par_iter().map(fit_replicate).collect();
    let covered = [0, 1, 2, 3, 4].map(|index| {
        let intervals = fits.iter().map(|fit| fit.estimates.intervals[index]);
        intervals.filter(|&[low, high]| (low..high).contains(&true_coefficients[index])).count()
    });
    println!("of 200: {covered:?}");
    // Three binomial standard deviations around the expected count of 190.
    assert!(covered.iter().all(|count| (181..=199).contains(count)), "{covered:?}");
}

#[test]
fn identical_plots_give_a_boundary_fit() {
    let plot = simulate_larch_plots(1, 60, 0.0, &mut SeededRng::new(1, 0)).remove(0);
    let fixed_fit =
        LeastSquaresFit::fit_curve(&WidthCurve::from_form(CurveForm::Logistic), &vec![plot.clone(); 8].concat())
            .unwrap();
    let mixed = MixedFit::fit_random_effects(&fixed_fit, &vec![plot; 8], &[0, 2]).unwrap();
    assert!(mixed.at_boundary && (mixed.log_likelihood - fixed_fit.compute_log_likelihood()).abs() < 1e-3);
}

#[test]
fn every_form_recovers_its_coefficients_and_matches_finite_differences() {
    assert_eq!(TYPICAL_COEFFICIENTS.map(|(form, _)| form), CurveForm::ALL);
    for ((form, typical), seed) in
        TYPICAL_COEFFICIENTS.into_iter().flat_map(|form| (0..20).map(move |seed| (form, seed)))
    {
        let (curve, mut rng) = (WidthCurve::from_form(form), SeededRng::new(seed, form as u64));
        let true_coefficients = pad_with_zeros(&typical.map(|value| value * f64::from(rng.sample_range(0.98, 1.02))));
        let mut generate_point = || {
            let point =
                WidthObservation { dbh_cm: rng.sample_range(5.0, 50.0).into(), covariates: [0.0; 2], width_m: 0.0 };
            WidthObservation { width_m: curve.predict_width_m(&true_coefficients, &point), ..point }
        };
        let points: Vec<_> = (0..40).map(|_| generate_point()).collect();
        assert!(
            (LeastSquaresFit::fit_curve(&curve, &points).unwrap().estimates.values - true_coefficients).amax() < 1e-5,
            "{form:?}"
        );
        for index in 0..MAX_COEFFICIENTS {
            let evaluate_at_offset = |step: f64| {
                curve.predict_width_m(&(true_coefficients + CoefficientVector::ith(index, step)), &points[0])
            };
            let (slope, gradient) = (
                (evaluate_at_offset(1e-6) - evaluate_at_offset(-1e-6)) / 2e-6,
                curve.evaluate_with_gradient(&true_coefficients, &points[0]).1,
            );
            assert!((slope - gradient[index]).abs() < 1e-5 * (1.0 + slope.abs()), "{form:?}");
        }
    }
}

#[test]
fn fraction_of_crowns_below_each_quantile_matches_its_level() {
    for seed in 0..5 {
        let points = simulate_larch_plots(25, 40, 1.0, &mut SeededRng::new(seed, 2)).concat();
        let mean = LeastSquaresFit::fit_curve(&WidthCurve::from_paper(), &points).unwrap();
        for fit in fit_quantiles(&mean, &points) {
            let below =
                points.iter().filter(|point| point.width_m < mean.curve.predict_width_m(&fit.coefficients, point));
            assert!(
                (below.count() as f64 - 1000.0 * fit.quantile_level).abs() <= 6.0,
                "{seed}: {}",
                fit.quantile_level
            );
        }
    }
}

#[test]
fn single_tree_calibration_is_exact_for_ratio_and_quantiles_and_partial_for_mixed() {
    let model = WidthModel::load_builtin_larch();
    for point in simulate_larch_plots(200, 1, 1.0, &mut SeededRng::new(3, 0))
        .concat()
        .into_iter()
        .filter(|point| point.width_m > 0.2)
    {
        let tree = EvaluatedTree::new(&model, point);
        for &method in CalibrationMethod::ALL {
            let compute_error = |sample| {
                PlotAdjustment::from_sample(&model, method, sample).predict_width_m(&model, &tree) - point.width_m
            };
            let remaining_fraction = compute_error(std::slice::from_ref(&tree)) / compute_error(&[]);
            assert!(
                if method == CalibrationMethod::Mixed {
                    remaining_fraction > 0.0 && remaining_fraction < 1.0
                } else {
                    remaining_fraction.abs() < 1e-6
                },
                "{method:?}"
            );
        }
    }
}

#[test]
fn stand_variables_match_their_formulas() {
    use Covariate::*;
    let stems = [(20.0, 16.0), (40.0, 24.0), (20.0, 14.0), (30.0, 20.0)].map(|(dbh_cm, height_m)| {
        let mut stem = InventoryStem::new(0, dbh_cm, None);
        stem.set_missing_variable(HeightM, Some(height_m));
        InventoryStem { is_target_species: dbh_cm < 40.0, ..stem }
    });
    let plot = SamplePlot::from_stems(String::new(), stems.into(), Some(0.02));
    assert_eq!(plot.stems.len(), 3);
    let expected = [
        (HdomM, 22.0),
        (DdomCm, 35.0),
        (DqCm, 28.7228),
        (BaM2PerHa, 12.9591),
        (BalM2PerHa, 9.8175),
        (NPerHa, 200.0),
        (Hdr, 0.7),
        (Dqmd, 0.6963),
        (Rsi, 0.3214),
        (Sdi, 243.63),
    ];
    for (variable, value) in expected {
        assert!((plot.stems[2].get_variable(variable).unwrap() / value - 1.0).abs() < 1e-4, "{variable:?}");
    }
}

#[test]
fn sufficient_sample_sizes_match_the_paper() {
    // The paper's table 6.
    assert_eq!(find_sufficient_sample_size(&[0.6060, 0.5823, 0.5666, 0.5587, 0.5519, 0.5479, 0.5450, 0.5420]), 5);
    assert_eq!(find_sufficient_sample_size(&[0.7260, 0.6328, 0.6011, 0.5812, 0.5712, 0.5639, 0.5593, 0.5564]), 6);
}
