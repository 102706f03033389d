//! Crown profile training, prediction, and the crowns generated from the profiles.

use std::collections::BTreeMap;
use std::fmt::Write;

use crownscape::bevy::math::Vec3;
use crownscape::common::random::SeededRng;
use crownscape::growth::GeneratedTree;
use crownscape::scene::{Scene, Tree};

use crate::command::{TestDirectory, get_shared_path};

const SIDES: [&str; 4] = ["north", "east", "south", "west"];
const MODEL_KINDS: [&str; 9] =
    ["mean", "curve", "boosting", "lstm", "stacked", "integrated", "hybrid", "cnn-lstm", "cnn-lstm-attention"];

type Row = BTreeMap<String, String>;

fn parse_number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

/// Generates `pair_count` tree pairs. Each crown is narrower towards its neighbour, and more conical if tall.
fn generate_field_table(pair_count: usize, format_radius: impl Fn(f32) -> String) -> String {
    let mut rng = SeededRng::new(5, 0);
    let mut table =
        "tree,direction,relative_crown_height,radius_m,crown_width_m,height_m,crown_base_m,x,y\n".to_owned();
    for tree in 0..2 * pair_count {
        let (height_m, width_m) = (rng.sample_range(10.0, 30.0), rng.sample_range(3.0, 6.0));
        let position = format!("{},0", 200 * (tree / 2) + 3 * (tree % 2));
        for (side, rch) in SIDES.into_iter().flat_map(|side| [0.25f32, 0.5, 0.75, 1.0].map(|rch| (side, rch))) {
            let scale = if side == ["east", "west"][tree % 2] { 0.6 } else { 1.0 };
            let radius_m =
                format_radius(scale * width_m / 2.0 * rch.powf(height_m / 20.0) + rng.sample_symmetric(0.02));
            writeln!(table, "{tree},{side},{rch},{radius_m},{width_m},{height_m},{},{position}", height_m / 2.0)
                .unwrap();
        }
    }
    table
}

#[test]
fn the_best_model_is_selected_independently_of_thread_count() {
    let directory = TestDirectory::new();
    directory.write_file("field.csv", generate_field_table(30, |radius_m| radius_m.to_string()));
    let trained = directory.run_json("crown-profile train field.csv -o model.json --report report.html --epochs 25");
    let get_rmse_m = |trial: &str, kind: &str, part: &str| trained[trial][kind][part]["rmse_m"].as_f64().unwrap();
    let chosen = trained["chosen"].as_str().unwrap();
    for kind in MODEL_KINDS {
        assert!(get_rmse_m("models", chosen, "validation") <= get_rmse_m("models", kind, "validation"));
    }
    for kind in &MODEL_KINDS[2..] {
        assert!(get_rmse_m("models", kind, "test") < 0.6 * get_rmse_m("models", "mean", "test"), "{kind}");
        assert!(get_rmse_m("models", kind, "test") < get_rmse_m("without_cpci", kind, "test"), "{kind}");
        assert!(get_rmse_m("papers_protocol", kind, "test") < get_rmse_m("models", "mean", "test"), "{kind}");
    }
    assert!(directory.read_text("report.html").contains("papers' protocol"));
    directory.run_json("crown-profile train field.csv -o again.json --epochs 25 --quick --threads 1");
    assert_eq!(directory.read_text("model.json"), directory.read_text("again.json"));

    let train = "crown-profile train field.csv -o tuned.json --overwrite --quick --models lstm --epochs 4 --learning-rate 0.00001";
    let compute_validation_rmse_m = |options: &str| {
        directory.run_json(&format!("{train} {options}"))["models"]["lstm"]["validation"]["rmse_m"].as_f64().unwrap()
    };
    for search in ["grid", "swarm"] {
        assert!(
            compute_validation_rmse_m(&format!("--tune {search} --trials 3")) < compute_validation_rmse_m("--seed 0"),
            "{search}"
        );
    }
}

#[test]
fn no_model_reads_the_measured_radii_and_shap_values_sum_to_its_predictions() {
    let directory = TestDirectory::new();
    directory.write_file("field.csv", generate_field_table(10, |radius_m| radius_m.to_string()));
    directory.write_file("other.csv", generate_field_table(10, |radius_m| (9.0 - radius_m).to_string()));
    directory.write_file(
        "junk.csv",
        generate_field_table(10, |radius_m| if radius_m > 1.0 { "wide" } else { "" }.to_owned()),
    );
    directory.run_json("crown-profile measure field.csv -o levels.csv");
    let choices = [["relative", "bearings"], ["attention", "radii"], ["lstm", "bearings"]];
    for (kind, [features, allocation]) in MODEL_KINDS.into_iter().zip(choices.into_iter().cycle()) {
        let options = format!("--models {kind} --features {features} --cpci-by {allocation} --epochs 10");
        directory.run_json(&format!("crown-profile train field.csv -o m.json --overwrite --quick {options}"));
        let predicted = ["field", "other", "junk", "levels"].map(|name| {
            directory.run_json(&format!("crown-profile predict {name}.csv --model m.json -o out.csv --overwrite"));
            directory.read_text("out.csv")
        });
        assert!(predicted[0] == predicted[1] && predicted[0] == predicted[2], "{kind}");

        directory.run_json(
            "crown-profile explain levels.csv --model m.json --values shap.csv -o shap.html --orders 3 --overwrite",
        );
        let (mut predicted, explained) = (directory.read_rows("out.csv"), directory.read_rows("shap.csv"));
        predicted.retain(|row| row["relative_crown_height"] != "0");
        assert_eq!([predicted.len(), explained.len()], [800; 2]);
        for (predicted, explained) in predicted.iter().zip(&explained) {
            let values =
                explained.keys().filter(|name| name.starts_with("shap_")).map(|name| parse_number(explained, name));
            let sum_m = parse_number(explained, "base_m") + values.sum::<f64>();
            assert!((sum_m - parse_number(predicted, "radius_m")).abs() < 1e-3, "{kind}: {explained:?}");
        }
    }
}

#[test]
fn adjacent_trees_have_smaller_radii_towards_each_other() {
    let (directory, mut rng) = (TestDirectory::new(), SeededRng::new(11, 0));
    let mut table = "plot,tree,x,y,height_m,crown_base_m,crown_width_m\n".to_owned();
    for plot in 0..200 {
        let (height_m, width_m) = (rng.sample_range(8.0, 35.0), rng.sample_range(2.0, 9.0));
        for (tree, distance_m) in [0.0, width_m * rng.sample_range(0.3, 0.8)].into_iter().enumerate() {
            let [x, y] = if plot % 2 == 0 { [0.0, distance_m] } else { [distance_m, 0.0] };
            let (height_m, width_m) = (height_m * rng.sample_range(0.8, 1.25), width_m * rng.sample_range(0.8, 1.25));
            writeln!(table, "{plot},{tree},{x},{y},{height_m},{},{width_m}", height_m * rng.sample_range(0.3, 0.65))
                .unwrap();
        }
    }
    directory.write_file("pairs.csv", table);
    directory.run_json("crown-profile predict pairs.csv -o out.csv");
    let rows = directory.read_rows("out.csv");
    assert_eq!(rows.len(), 400 * 44);
    for (index, tree) in rows.chunks(44).enumerate() {
        let get_max_radius_m =
            |side: usize| tree[11 * side..][..11].iter().map(|row| parse_number(row, "radius_m")).fold(0.0, f64::max);
        let facing = index / 2 % 2 + 2 * (index % 2);
        assert!(get_max_radius_m(facing) < get_max_radius_m((facing + 2) % 4), "{:?}", tree[0]);
    }
}

/// The horizontal extent of the generated leaves and wood from the stem base, to the north, east, south and west.
fn measure_crown_radii_m(tree: &Tree, scene: &Scene) -> [f64; 4] {
    let skeleton = GeneratedTree::from_tree(tree, &scene.plot, 0.3).unwrap().skeleton;
    let points = skeleton
        .leaves
        .iter()
        .flat_map(|leaf| leaf.compute_corners())
        .chain(skeleton.nodes.iter().map(|node| node.position));
    [Vec3::NEG_Z, Vec3::X, Vec3::Z, Vec3::NEG_X]
        .map(|direction| points.clone().map(|point| point.dot(direction)).fold(0.0, f32::max).into())
}

#[test]
fn adjacent_crowns_are_asymmetric_unless_their_radii_were_measured() {
    let directory = TestDirectory::new();
    directory.write_file(
        "stems.csv",
        "id,x,y,height_m,crown_base_m,crown_width_m\n1,0,0,20,8,6\n2,3,0,20,8,6\n3,90,0,20,8,6\n",
    );
    directory.write_file(
        "own.csv",
        "tree,direction,rch,radius_cm\n3,N,0.5,400\n3,N,1,100\n3,E,1,200\n3,S,1,200\n3,W,1,200\n",
    );
    directory.run_json("import stems.csv -o plain");
    assert!(!directory.read_text("plain/trees.csv").contains("cpci"));
    assert_eq!(directory.run_json("crown-profile predict plain --measured own.csv -o shaped")["measured"], 1);
    assert_eq!(directory.run_json("crown-profile predict shaped -o again")["measured"], 1);
    for name in ["shaped", "again"] {
        let (scene, rows) =
            (Scene::load(&directory.get_path(name)).unwrap(), directory.read_rows(&format!("{name}/trees.csv")));
        let [west, east, isolated] = [0, 1, 2].map(|tree| measure_crown_radii_m(&scene.trees[tree], &scene));
        assert!(west[1] < west[3] && east[3] < east[1], "{west:?} {east:?}");
        assert!(
            isolated.iter().zip([4.0, 2.0, 2.0, 2.0]).all(|(actual, expected)| (actual / expected - 1.0).abs() < 0.1),
            "{isolated:?}"
        );
        assert!(
            parse_number(&rows[0], "cpci") > 0.0
                && parse_number(&rows[2], "cpci") == 0.0
                && parse_number(&rows[0], "crown_width_m") == 6.0
        );
        assert!((100.0..340.0).contains(&parse_number(&rows[0], "crown_volume_m3")));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn belgian_crowns_match_their_measured_radii() {
    let path = get_shared_path("data/tables/belgium_stem_map.csv");
    let directory = TestDirectory::new();
    std::fs::copy(path, directory.get_path("stems.csv")).unwrap();
    directory.run_json("import stems.csv -o plain");
    directory.run_json("crown-profile predict plain -o shaped");
    let (scene, stems) = (Scene::load(&directory.get_path("shaped")).unwrap(), directory.read_rows("stems.csv"));
    assert_eq!(scene.trees.len(), stems.len());
    for (tree, stem) in scene.trees.iter().zip(&stems) {
        assert!(tree.growth_overrides.profile.is_some());
        for (actual_m, column) in measure_crown_radii_m(tree, &scene).into_iter().zip(["rn_m", "re_m", "rs_m", "rw_m"])
        {
            let measured_m = parse_number(stem, column);
            // One radius, of 1 cm, is smaller than the trunk radius.
            assert!(
                measured_m < 0.1 || (actual_m / measured_m - 1.0).abs() < 0.1,
                "{actual_m} m for {column} of {stem:?}"
            );
        }
    }
}

#[test]
fn invalid_tables_and_models_are_rejected() {
    let directory = TestDirectory::new();
    let table = generate_field_table(10, |radius_m| radius_m.to_string());
    for (from, to, expected_message) in [
        ("0,north,0.25", "0,up,0.25", "line 2: the direction “up”"),
        ("0,north,0.25", "0,north,25", "relative_crown_height is 25"),
        ("0,north,0.25,", "0,north,0.25,-", "radius_m is -"),
        ("\n1,north,0.25", "\n0,north,0.25", "for the same tree"),
        ("radius_m", "r", "no header row with radius_m"),
        ("tree,", "t,", "no column tree"),
    ] {
        directory.write_file("bad.csv", table.replacen(from, to, 1));
        directory.assert_fails("crown-profile train bad.csv -o m.json", expected_message);
    }
    directory.write_file("few.csv", generate_field_table(2, |radius_m| radius_m.to_string()));
    directory.assert_fails("crown-profile train few.csv -o m.json", "the number of trees is 4");
    directory.write_file("field.csv", table);
    directory.assert_fails("crown-profile train field.csv -o m.json --units 0", "--units is 0");
    directory.run_json("crown-profile train field.csv -o m.json --quick --models lstm --epochs 1");
    for (from, to, expected_message) in [
        ("\"format_version\":1", "\"format_version\":2", "from a later crownscape"),
        ("\"units\":16", "\"units\":17", "do not fit together"),
        ("\"RCH\"", "\"RHC\"", "do not fit together"),
        ("{", "[", "not a crown profile model"),
    ] {
        directory.write_file("bad.json", directory.read_text("m.json").replacen(from, to, 1));
        directory.assert_fails("crown-profile predict field.csv --model bad.json -o out.csv", expected_message);
    }
    directory.assert_fails("crown-profile predict field.csv -o few.csv", "--overwrite");
}
