//! Height rasters, field trees and labels, on a synthetic survey with known ground truth.

use bevy::math::{DAffine2, DVec2, UVec2};
use crownscape::geo::write_raster;
use crownscape::scene::Scene;
use serde_json::Value;

use crate::command::TestDirectory;

const RECIPE: &str = "
[stand]
height_m = 24
size_spread = 0.25
spacing = 1.4
crown_scale = 1.2
suppressed = 0
dead = 0
clearings = 0
[ground]
shrubs_per_ha = 0
[camera]
tilt_deg = 0
perspective = 0
[light]
cloud = 0
[[species]]
name = \"conifer\"
";
const RECONSTRUCT: &str = "reconstruct set/images/000000.jpg --gsd 0.1 --overwrite -o scene";
const EVALUATE: &str = "evaluate scene --truth set/labels/000000.json";

fn create_survey() -> (TestDirectory, Vec<Value>) {
    let directory = TestDirectory::new();
    directory.write_file("recipe.toml", RECIPE);
    directory.run_json("synth recipe.toml --images 1 --size 640 -o set");
    let label: Value = serde_json::from_str(&directory.read_text("set/labels/000000.json")).unwrap();
    (directory, label["crowns"].as_array().unwrap().clone())
}

fn to_f64(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Writes a 50 cm height raster of a slope, with a disc at tree height for each of `crowns`.
fn write_hillside(directory: &TestDirectory, name: &str, crowns: &[Value]) {
    let get_height_m = |index: u32| {
        let pixel = (UVec2::new(index % 128, index / 128).as_dvec2() + 0.5) * 5.0;
        let is_covering = |crown: &&Value| {
            pixel.distance(DVec2::from([0, 1].map(|axis| to_f64(&crown["foot_px"][axis]))))
                < 3.0 * to_f64(&crown["crown_width_m"])
        };
        (800.0
            + 0.02 * pixel.x
            + crowns.iter().filter(is_covering).map(|crown| to_f64(&crown["height_m"])).fold(0.0, f64::max))
            as f32
    };
    let values: Vec<_> = (0..128 * 128).map(get_height_m).collect();
    write_raster(&directory.get_path(name), &values, UVec2::splat(128), DAffine2::from_scale(DVec2::new(0.5, -0.5)))
        .unwrap();
}

#[test]
fn each_kind_of_raster_gives_measured_heights() {
    let (directory, crowns) = create_survey();
    write_hillside(&directory, "dsm.tif", &crowns);
    write_hillside(&directory, "dtm.tif", &[]);
    for (rasters, source) in
        [("--chm set/chm/000000.tif", "chm"), ("--dsm dsm.tif --dtm dtm.tif", "dsm-dtm"), ("--dsm dsm.tif", "dsm")]
    {
        directory.run_json(&format!("{RECONSTRUCT} {rasters}"));
        let (scores, scene) = (directory.run_json(EVALUATE), Scene::load(&directory.get_path("scene")).unwrap());
        assert!(to_f64(&scores["recall"]) > 0.7 && to_f64(&scores["height_m"]["mae"]) < 1.3, "{rasters}: {scores}");
        assert!(
            scene.trees.iter().filter(|tree| tree.sizes.height_m.source.to_string() == source).count() * 10
                > scene.trees.len() * 8
        );
        let rise_m = scene.plot.terrain.height_at([20.0, 0.0].into());
        assert!((rise_m - if source == "chm" { 0.0 } else { 4.0 }).abs() < 0.3, "{rasters}: {rise_m}");
    }
    directory.assert_fails(&format!("{RECONSTRUCT} --chm dsm.tif"), "use --dsm");
}

#[test]
fn field_calibration_handles_a_gps_offset_and_localized_tables() {
    let (directory, crowns) = create_survey();
    // The field DBHs are 1.5 times the recipe's, and the GPS positions are offset 3 m east.
    let to_row = |crown: &Value, east_px: f64| {
        [
            to_f64(&crown["foot_px"][0]) + east_px,
            -to_f64(&crown["foot_px"][1]),
            to_f64(&crown["height_m"]),
            1.5 * to_f64(&crown["dbh_cm"]),
        ]
    };
    let rows: Vec<_> = crowns.iter().step_by(crowns.len() / 12).map(|crown| to_row(crown, 30.0)).collect();
    let format_plain_row = |[x, y, height_m, dbh_cm]: &[f64; 4]| format!("{x:.1},{y:.1},{height_m:.1},{dbh_cm:.0}\n");
    let format_localized_row = |[x, y, height_m, dbh_cm]: &[f64; 4]| {
        format!("{:.0};{x:.1};{y:.1};{height_m:.1} m\r\n;;;\r\n", 10.0 * dbh_cm.round_ties_even()).replace('.', ",")
    };
    directory.write_file(
        "plain.csv",
        "x,y,height_m,dbh_cm\n".to_owned() + &rows.iter().map(format_plain_row).collect::<String>(),
    );
    directory.write_file(
        "typed.csv",
        "\u{feff}Plot 7\r\n\r\nDBH (mm);X;Y;Tree height\r\n".to_owned()
            + &rows.iter().map(format_localized_row).collect::<String>(),
    );
    directory.write_file(
        "all.csv",
        "x,y,height_m,dbh_cm\n".to_owned()
            + &crowns.iter().map(|crown| format_plain_row(&to_row(crown, 0.0))).collect::<String>(),
    );

    let compute_dbh_error_cm = || to_f64(&directory.run_json("evaluate scene --truth all.csv")["dbh_cm"]["mae"]);
    directory.run_json(RECONSTRUCT);
    let before_cm = compute_dbh_error_cm();
    let calibration = &directory.run_json(&format!("{RECONSTRUCT} --field plain.csv"))["calibration"];
    assert!(
        (to_f64(&calibration["offset_m"][0]) + 3.0).abs() < 0.6 && to_f64(&calibration["offset_m"][1]).abs() < 0.6,
        "{calibration}"
    );
    assert!(
        compute_dbh_error_cm() < 0.7 * before_cm && directory.read_text("scene/report.html").contains("leave-one-out")
    );
    let table = directory.read_text("scene/trees.csv");
    directory.run_json(&format!("{RECONSTRUCT} --field typed.csv"));
    assert_eq!(directory.read_text("scene/trees.csv"), table);

    for (text, expected_message) in [
        ("x,y,dbh\n5,-5,big", "line 2: “big” under dbh"),
        ("x,y,h\n5,-5,2500", "line 2: height in m is 2500"),
        ("x,y,h\n9e5,9e5,20", "no tree on the image"),
        ("a,b\n1,2", "no header row"),
    ] {
        directory.write_file("bad.csv", text);
        directory.assert_fails(&format!("{RECONSTRUCT} --field bad.csv"), expected_message);
    }
}

#[test]
fn every_label_format_gives_the_same_score() {
    let (directory, crowns) = create_survey();
    directory.run_json(RECONSTRUCT);
    let format_voc_object = |crown: &Value| {
        let sides = ["xmin", "ymin", "xmax", "ymax"]
            .iter()
            .zip(0..)
            .map(|(name, side)| format!("<{name}>{}</{name}>", crown["bbox"][side]));
        format!("<object><bndbox>{}</bndbox></object>", sides.collect::<String>())
    };
    directory.write_file(
        "voc.xml",
        format!("<annotation>{}</annotation>", crowns.iter().map(format_voc_object).collect::<String>()),
    );
    let native_scores = directory.run_json(EVALUATE);
    assert!(
        native_scores["labelled"] == crowns.len() && to_f64(&native_scores["position_error_m"]) < 1.0,
        "{native_scores}"
    );
    for labels in ["voc.xml", "set/annotations.json", "set/labelme/000000.json"] {
        assert_eq!(
            directory.run_json(&format!("evaluate scene --truth {labels}"))["f1"],
            native_scores["f1"],
            "{labels}"
        );
    }
    let self_scores = directory.run_json("evaluate scene --truth scene/trees.gpkg -o scores.html");
    assert!(
        self_scores["f1"] == 1.0
            && self_scores["height_m"]["mae"] == 0.0
            && directory.read_text("scores.html").contains("class=\"dots\""),
        "{self_scores}"
    );
}
