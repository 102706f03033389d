//! `crown-width`, on tables and on scenes.

use std::collections::BTreeMap;
use std::fmt::Write;

use crownscape::common::random::SeededRng;
use serde_json::Value;

use crate::command::{TestDirectory, get_shared_path};

/// Generates `plot_count` plots of 25 mapped trees. Crown width increases with dominant height, and
/// is missing for every fifth tree.
fn generate_inventory(plot_count: u32) -> String {
    let (mut table, mut rng) = ("plot,species,x,y,dbh_cm,height_m,crown_width_m\n".to_owned(), SeededRng::new(7, 0));
    for plot in 0..plot_count {
        let (typical_dbh_cm, site_m, plot_effect_m) =
            (rng.sample_range(18.0, 30.0), rng.sample_range(14.0, 30.0), 0.4 * rng.sample_normal());
        for tree in 0..25 {
            let dbh_cm = typical_dbh_cm * rng.sample_range(0.3, 1.9);
            let width_m = (3.0 + 0.15 * site_m + plot_effect_m) / (1.0 + (1.8 - 0.11 * dbh_cm).exp())
                + 0.25 * rng.sample_normal();
            let width = if tree % 5 == 4 { String::new() } else { format!("{width_m:.2}") };
            let (x, y, height_m) =
                (30 * plot + tree % 5 * 5, tree / 5 * 5, site_m * (dbh_cm / typical_dbh_cm).powf(0.3));
            writeln!(table, "P{plot},larch,{x},{y},{dbh_cm:.1},{height_m:.1},{width}").unwrap();
        }
    }
    table
}

fn create_inventory_directory(plot_count: u32) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("trees.csv", generate_inventory(plot_count));
    directory
}

fn parse_rows(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn parse_number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
#[ignore = "needs ../shared"]
fn fits_match_the_r_reference_values() {
    let reference_directory = get_shared_path("data/reference/crown-width");
    for species in ["pseudotsuga_menziesii", "picea_mariana"] {
        let directory = TestDirectory::new();
        directory.write_file("trees.csv", std::fs::read(reference_directory.join(format!("{species}.csv"))).unwrap());
        let models = directory.run_json("crown-width fit trees.csv")["models"].take();
        for row in
            parse_rows(&std::fs::read_to_string(reference_directory.join(format!("{species}.reference.csv"))).unwrap())
        {
            let (actual, expected) =
                (parse_number(&models[&row["model"]][&row["quantity"]]), row["value"].parse::<f64>().unwrap());
            let is_close = match &*row["quantity"] {
                "rss" | "pinball_loss" => (actual / expected - 1.0).abs() < 0.001,
                "aic" | "log_likelihood" => (actual - expected).abs() < 0.05,
                _ => row["model"].starts_with("quantile") || (actual / expected - 1.0).abs() < 0.005,
            };
            assert!(is_close, "{species} {row:?}: {actual}");
        }
        assert_eq!(models["mixed"]["status"], "converged");
    }
}

#[test]
fn a_model_is_selected_saved_calibrated_and_applied() {
    let directory = create_inventory_directory(16);
    let fit = directory.run_json("crown-width fit trees.csv -o model.toml --report fit.html --estimates fit.csv");
    assert_eq!(fit["searches"]["base"][0], "logistic");
    // H and HDOM are both proxies for site height.
    assert!(fit["equation"].as_str().unwrap().contains("b0 + b3·H"), "{}", fit["equation"]);
    assert!((parse_number(&fit["models"]["selected_mixed"]["sigma2"]).sqrt() - 0.25).abs() < 0.03);
    assert!(
        directory.read_text("fit.html").contains("<svg") && directory.read_text("fit.csv").contains("logistic,b0_se,")
    );

    // A saved calibration reproduces the directly calibrated widths on a table without crown widths.
    directory.run_json("crown-width calibrate trees.csv --model model.toml -o local.toml");
    directory.run_json("crown-width predict trees.csv --model model.toml -o direct.csv");
    directory.run_json("crown-width predict trees.csv --column crown_width= --model local.toml -o saved.csv");
    assert_eq!(directory.read_text("direct.csv"), directory.read_text("saved.csv"));
    let predicted = parse_rows(&directory.read_text("direct.csv"));
    assert_eq!(predicted.len(), 400);
    for row in predicted {
        let width_m: f64 = row["predicted_crown_width_m"].parse().unwrap();
        assert!(row["crown_width_m"].parse().map_or(width_m > 0.5, |measured: f64| (measured - width_m).abs() < 1.0));
        assert_eq!(row["calibration_trees"], "20");
    }
}

#[test]
fn results_depend_on_neither_threads_nor_the_table_format() {
    let (directory, table) = (create_inventory_directory(8), generate_inventory(8));
    let (header, body) = table.split_once('\n').unwrap();
    let reversed = body.lines().rev().collect::<Vec<_>>().join("\r\n");
    directory.write_file("other.csv", format!("Survey\r\n{header}\r\n{reversed}").replace(',', ";").replace('.', ","));
    let run_validation =
        |options: &str| directory.run_json(&format!("crown-width validate --base logistic --random b0 {options}"));
    let validation = run_validation("trees.csv --threads 1");
    assert_eq!(validation, run_validation("other.csv --threads 3"));
    assert_ne!(validation, run_validation("trees.csv --seed 1"));
    assert_eq!(validation["scores"].as_array().unwrap().len(), 6 * 4 * 11);
    assert!(parse_number(&validation["recommended"]["rmse_m"]) < parse_number(&validation["scores"][0]["rmse_m"]));
}

#[test]
fn a_scenes_modelled_crowns_are_resized_and_never_fitted_on() {
    let directory = create_inventory_directory(8);
    directory.run_json("import trees.csv -o scene");
    assert_eq!(directory.run_json("crown-width fit scene --base logistic --random b0 -o model.toml")["trees"], 160);
    assert_eq!(directory.run_json("crown-width predict scene --model model.toml -o resized")["resized"], 40);
    for (before, after) in parse_rows(&directory.read_text("scene/trees.csv"))
        .iter()
        .zip(parse_rows(&directory.read_text("resized/trees.csv")))
    {
        let was_measured = !after["crown_width_residual_m"].is_empty();
        assert_eq!(after["crown_source"] != "crown-width", was_measured);
        let expected = if was_measured { &before["crown_width_m"] } else { &after["predicted_crown_width_m"] };
        assert_eq!(&after["crown_width_m"], expected);
    }
    for source in ["resized", "resized/trees.csv"] {
        assert_eq!(directory.run_json(&format!("crown-width fit {source} --base linear"))["trees"], 160);
    }
}

#[test]
fn insufficient_data_and_invalid_input_give_specific_errors() {
    let directory = create_inventory_directory(2);
    let fit = directory.run_json("crown-width fit trees.csv -o model.toml");
    assert!(fit["notes"].to_string().contains("at least 5 plots") && fit["models"]["mixed"]["b0"].is_null());
    directory.assert_fails("crown-width validate trees.csv -o scores.csv", "at least 3");
    directory.assert_fails("crown-width calibrate trees.csv --model model.toml --method mixed", "no mixed part");
    directory.assert_fails("crown-width fit trees.csv -o model.toml", "--overwrite");
    directory.assert_fails("crown-width fit trees.csv --species oak", "its species include larch");
    directory.assert_fails("crown-width fit trees.csv --covariates b0=sdi", "--plot-area");
    directory.assert_fails("crown-width fit trees.csv --base power --covariates b2=dq_cm", "on b0 to b1");
    directory
        .assert_fails("crown-width predict trees.csv --column height= --model dahurian-larch -o out.csv", "needs HDOM");
    for (table, expected_message) in [
        (generate_inventory(1), "Dq is the same for every tree"),
        ("dbh,cw\n20,3\n-4,3\n".to_owned(), "line 3: dbh in cm is -4"),
        ("dbh,height\n20,15\n".to_owned(), "no measured crown"),
        ("dbh,h,cw\n20,15,3\n".to_owned(), "at least 15 measured crowns"),
    ] {
        directory.write_file("bad.csv", table);
        directory.assert_fails("crown-width fit bad.csv --paper -o new.toml", expected_message);
    }
    let model = directory.read_text("model.toml");
    for (from, to, expected_message) in
        [("version = 1", "version = 2", "format_version 2"), ("ized = [", "ized = [nan, ", "generalized")]
    {
        directory.write_file("bad.toml", model.replace(from, to));
        directory.assert_fails("crown-width predict trees.csv --model bad.toml -o out.csv", expected_message);
    }
}
