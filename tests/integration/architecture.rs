//! Point cloud import, species classification and the resulting growth parameters.

use std::fs;

use crownscape::bevy::math::{DVec2, DVec3};
use crownscape::common::random::SeededRng;
use crownscape::geo::{CloudPoint, write_cloud};
use crownscape::scene::Scene;
use crownscape::scene::species::ParameterSlot;
use serde_json::Value;

use crate::command::{TestDirectory, get_shared_path};

const SPECIES: [&str; 2] = ["Picea abies", "Quercus robur"];

fn create_point(position: DVec3, tree_id: u32) -> CloudPoint {
    CloudPoint { position, class: 1, return_numbers: [1, 1], intensity: 0.5, tree_id }
}

fn get_tree_height_m(tree: u32) -> f64 {
    14.0 + f64::from(tree % 5)
}

/// Points on a cone (even `tree`) or a dome (odd `tree`), with the apex directly above `stem_base`.
fn generate_crown_points(tree: u32, stem_base: DVec3, point_count: usize) -> impl Iterator<Item = DVec3> {
    let mut rng = SeededRng::new(7, tree.into());
    (0..point_count).map(move |index| {
        let depth = if index == 0 { 0.0 } else { f64::from(rng.sample_unit()) };
        let radius_m = 3.0 * if tree.is_multiple_of(2) { depth } else { depth.powf(0.35) };
        stem_base + (rng.sample_direction().as_dvec2() * radius_m).extend(get_tree_height_m(tree) - 8.0 * depth)
    })
}

fn get_ground_point(position: DVec2) -> DVec3 {
    position.extend(500.0 + 0.4 * position.x + 1.5 * (position.y / 9.0).sin())
}

fn get_stem_base(tree: u32) -> DVec3 {
    get_ground_point(DVec2::new(f64::from(tree % 4), f64::from(tree / 4)) * 10.0 + 5.0)
}

/// Writes 16 trees on an undulating slope with unclassified ground. With `has_ids`, the last has only 20 points.
fn write_plot(directory: &TestDirectory, name: &str, has_ids: bool) {
    let ground_points = (0..6400)
        .map(|index| create_point(get_ground_point(DVec2::new((index % 80).into(), (index / 80).into()) / 2.0), 0));
    let trees = (0..16).flat_map(|tree| {
        let id = if has_ids { 100 + tree } else { 0 };
        generate_crown_points(tree, get_stem_base(tree), if has_ids && tree == 15 { 20 } else { 1500 })
            .map(move |position| create_point(position, id))
    });
    let noise = CloudPoint { class: 18, ..create_point(get_stem_base(0) + 90.0 * DVec3::Z, 0) };
    write_cloud(&directory.get_path(name), ground_points.chain(trees).chain([noise])).unwrap();
}

fn write_labelled_trees(directory: &TestDirectory) {
    let mut table = "file,species\n".to_owned();
    for tree in 20..28 {
        let points = generate_crown_points(tree, DVec3::ZERO, 1500)
            .chain([DVec3::ZERO])
            .map(|position| create_point(position, 0));
        write_cloud(&directory.get_path(&format!("{tree}.las")), points).unwrap();
        table += &format!("{tree}.las,{}\n", SPECIES[tree as usize % 2]);
    }
    directory.write_file("labels.csv", table);
}

#[test]
fn import_segments_trees_by_canopy_by_id_and_by_crown_layer() {
    let directory = TestDirectory::new();
    write_plot(&directory, "plain.laz", false);
    write_plot(&directory, "ids.las", true);
    for (line, first_id) in [("plain.laz -o a", 1), ("ids.las -o b", 100), ("plain.laz --crowns b -o c", 100)] {
        directory.run_json(&format!("import {line}"));
        let scene = Scene::load(&directory.get_path(&line[line.len() - 1..])).unwrap();
        assert_eq!((scene.trees.len(), scene.trees[0].id.0), (16, first_id), "{line}");
        assert!((scene.plot.surveyed_area.area_ha() - 0.156).abs() < 0.002 && scene.plot.points.is_some());
        for tree in 0..15 {
            let imported = scene
                .trees
                .iter()
                .find(|imported| imported.position.0.distance(get_stem_base(tree).truncate()) < 0.5)
                .unwrap();
            assert!(
                (imported.sizes.height_m.value - get_tree_height_m(tree)).abs() < 0.4,
                "{line}: {:?}",
                imported.sizes
            );
            assert!(
                (imported.sizes.crown_base_m - get_tree_height_m(tree) + 8.0).abs() < 0.6,
                "{line}: {:?}",
                imported.sizes
            );
            assert_eq!(imported.taxon.name, ["conifer", "broadleaf"][tree as usize % 2]);
        }
    }
}

#[test]
fn features_are_translation_invariant() {
    let (directory, mut rng) = (TestDirectory::new(), SeededRng::new(1, 1));
    for tree in 0..6 {
        let offset = DVec3::from([2e6, 2e6, 3e3].map(|limit| f64::from(rng.sample_symmetric(limit)).round() + 0.137));
        for (name, offset) in [("here.las", DVec3::ZERO), ("there.laz", offset)] {
            let points = generate_crown_points(tree, DVec3::ZERO, 2000)
                .map(|position| create_point((position * 1e3).round() / 1e3 + offset, 0));
            write_cloud(&directory.get_path(name), points).unwrap();
        }
        let trees = &directory.run_json("architecture features here.las there.laz")["trees"];
        for (group, expected_count) in [("internal", 13), ("external", 10), ("own", 44)] {
            assert_eq!(trees[0][group], trees[1][group]);
            assert_eq!(
                trees[0][group].as_object().unwrap().values().filter(|value| value.is_f64()).count(),
                expected_count
            );
        }
    }
}

#[test]
fn classify_assigns_species_and_branching_parameters() {
    let directory = TestDirectory::new();
    write_labelled_trees(&directory);
    write_plot(&directory, "plot.las", true);
    let trained = directory.run_json("architecture train labels.csv -o model.json");
    assert_eq!((&trained["accuracy"], &trained["kappa"]), (&1.0.into(), &1.0.into()));
    directory.run_json("architecture train labels.csv -o again.json --threads 1");
    assert!(
        directory.read_text("model.json") == directory.read_text("again.json")
            && directory.read_text("model.html").contains("Massart")
    );

    directory.run_json("import plot.las -o bare");
    for line in ["plot.las", "plot.las -o species.csv", "plot.las -o direct", "bare -o stand"] {
        let trees = &directory.run_json(&format!("architecture classify {line} --model model.json"))["trees"];
        for tree in 0..15 {
            assert_eq!(trees[tree]["species"], SPECIES[tree % 2], "{line}");
            assert_eq!(trees[tree]["halle_model"], ["Massart", "Attim"][tree % 2]);
        }
        assert_eq!(trees[15]["species"], Value::Null);
        assert!(trees[15]["unclassified_reason"].as_str().unwrap().contains("too few points"));
    }
    assert_eq!(directory.read_text("species.csv").lines().count(), 17);
    let trees = Scene::load(&directory.get_path("stand")).unwrap().trees;
    let get_parameter = |tree: usize, name| {
        trees[tree]
            .growth_overrides
            .parameters
            .iter()
            .find(|entry| Some(entry.0) == ParameterSlot::from_name(name))
            .unwrap()
            .1
    };
    assert!(get_parameter(0, "whorl.1") > 1.0 && get_parameter(1, "whorl.1") == 1.0);
    assert!(
        get_parameter(0, "down_angle.1") > 80.0
            && get_parameter(1, "down_angle.1") < 60.0
            && trees[15].growth_overrides.parameters.is_empty()
    );
}

#[test]
fn field_stems_label_a_plot_and_unknown_species_get_a_halle_model_by_quadrant() {
    let directory = TestDirectory::new();
    write_plot(&directory, "plot.las", false);
    let format_row = |tree: u32| {
        format!(
            "{};{};{};{}\n",
            get_stem_base(tree).x + 0.5,
            get_stem_base(tree).y,
            get_tree_height_m(tree),
            ["<one>", "two"][tree as usize % 2]
        )
    };
    directory.write_file(
        "stems.csv",
        "X;Y;Height (m);Species\n5;6;4;hidden\n".to_owned() + &(0..8).map(format_row).collect::<String>(),
    );
    let trained = directory.run_json("architecture train stems.csv --plot plot.las -o model.json");
    assert_eq!((&trained["trees"], &trained["accuracy"]), (&8.into(), &1.0.into()));
    assert!(trained["species"][0]["halle_source"].as_str().unwrap().contains("quadrant"));
    assert_ne!(trained["species"][0]["halle_model"], trained["species"][1]["halle_model"]);
    assert!(!directory.read_text("model.html").contains("<one>"));
}

#[test]
fn invalid_clouds_labels_and_models_are_rejected() {
    let directory = TestDirectory::new();
    write_labelled_trees(&directory);
    directory.write_file("text.las", "x,y,z");
    directory.write_file("short.las", &fs::read(directory.get_path("20.las")).unwrap()[..2000]);
    write_cloud(
        &directory.get_path("wide.las"),
        [DVec3::ZERO, DVec3::splat(1e5)].map(|position| create_point(position, 0)).into_iter(),
    )
    .unwrap();
    directory.assert_fails("import text.las -o scene", "is not a point cloud");
    directory.assert_fails("import short.las -o scene", "cut short");
    directory.assert_fails("import wide.las -o scene", "cut it into tiles");
    directory.assert_fails("import 20.las --id-attribute crown -o scene", "tree_id");

    let labels = directory.read_text("labels.csv");
    for (table, expected_message) in [
        (labels.replace(SPECIES[1], SPECIES[0]), "needs from 2"),
        (labels.clone() + "./20.las,Oak\n", "line 10"),
        (labels.clone() + "gone.las,Oak\n", "gone.las"),
    ] {
        directory.write_file("bad.csv", table);
        directory.assert_fails("architecture train bad.csv -o model.json", expected_message);
    }
    directory.run_json("architecture train labels.csv -o model.json");
    directory.assert_fails("architecture train labels.csv -o model.json", "--overwrite");
    let model = directory.read_text("model.json");
    for (text, expected_message) in [
        (model.replace("\"format_version\":1", "\"format_version\":9"), "format version 9"),
        (model.replace("\"species\":[0,1]", "\"species\":[0,77]"), "do not fit"),
        (model[..500].to_owned(), "not a usable species model"),
    ] {
        directory.write_file("bad.json", text);
        directory.assert_fails("architecture classify 20.las --model bad.json", expected_message);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn measured_clouds_import_and_trento_conifers_are_classified() {
    let (directory, data) = (TestDirectory::new(), get_shared_path("data"));
    for (cloud, expected_tree_counts) in [
        ("lidar/trento/nonconforming/las12_format6_0.las", 1..2),
        ("lidar/trento/nonconforming/las12_format6_1.las", 1..2),
        ("lidar/canada/RPine_als_veg.laz", 46..47),
        ("imagery/lysva/lidar/plot_01.copc.laz", 200..420),
    ] {
        let imported = directory.run_json(&format!("import {} -o scene --overwrite", data.join(cloud).display()));
        assert!(expected_tree_counts.contains(&imported["trees"].as_u64().unwrap()), "{cloud}: {imported}");
    }
    let trento = data.join("lidar/trento");
    let labels = fs::read_to_string(trento.join("species.csv")).unwrap();
    let conifers = labels.lines().skip(1).filter(|line| !line.contains("broadleaf"));
    directory.write_file(
        "labels.csv",
        conifers.fold("file,species\n".to_owned(), |table, line| format!("{table}{}/{line}\n", trento.display())),
    );
    assert!(directory.run_json("architecture train labels.csv -o model.json")["accuracy"].as_f64().unwrap() >= 0.85);
}
