//! Files written by release 0.1.0 load with unchanged values. Bookmarks and playlists have unit tests in their modules.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use crownscape::scene::{Provenance, Scene, SurveyedArea};
use serde_json::Value;

use crate::command::TestDirectory;
use crate::correct::{open_scene, save_scene};

fn copy_fixtures() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.copy_from_repository("tests/fixtures/0.1.0", ".");
    directory
}

fn read_json(directory: &TestDirectory, name: &str) -> Value {
    serde_json::from_str(&directory.read_text(name)).unwrap()
}

/// Asserts that `actual` contains `expected`; `actual` may have additional keys.
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(members) => {
            members.iter().for_each(|(key, member)| assert_contains(&actual[key], member, &format!("{path}.{key}")));
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| assert_contains(&actual[index], item, &format!("{path}[{index}]")));
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn assert_table_contains(directory: &TestDirectory, actual: &str, expected: &str) {
    assert_contains(
        &serde_json::json!(directory.read_rows(actual)),
        &serde_json::json!(directory.read_rows(expected)),
        actual,
    );
}

#[test]
fn scenes_export_the_same_trees_before_and_after_a_save() {
    for name in ["image-scene", "inventory-scene", "lidar-scene"] {
        let directory = copy_fixtures();
        fs::rename(directory.get_path(name), directory.get_path("scene")).unwrap();
        let old_manifest: toml::Table = directory.read_text("scene/scene.toml").parse().unwrap();
        for _ in 0..2 {
            directory.run_json("export scene -o crowns.geojson --overwrite");
            assert_contains(
                &read_json(&directory, "crowns.geojson"),
                &read_json(&directory, &format!("expected/{name}.geojson")),
                name,
            );
            save_scene(&mut open_scene(&directory), &directory);
        }
        let scene = Scene::load(&directory.get_path("scene")).unwrap();
        crownscape::inventory::report::save_scene_with_report(
            &scene,
            Scene::claim_directory(&directory.get_path("upgraded"), false).unwrap(),
        )
        .unwrap();
        let new_manifest: toml::Table = directory.read_text("upgraded/scene.toml").parse().unwrap();
        assert!(
            old_manifest.iter().all(|(key, value)| key == "format_version" || new_manifest[key] == *value),
            "{name}"
        );
        let upgraded = Scene::load(&directory.get_path("upgraded")).unwrap();
        assert_eq!((&upgraded.trees, &upgraded.plot.compartments), (&scene.trees, &scene.plot.compartments));
        assert_eq!((&upgraded.plot.terrain, &upgraded.plot.points), (&scene.plot.terrain, &scene.plot.points));
    }
}

#[test]
fn loading_derives_the_fields_that_version_1_did_not_store() {
    let directory = copy_fixtures();
    let [image, inventory, lidar] =
        ["image-scene", "inventory-scene", "lidar-scene"].map(|name| Scene::load(&directory.get_path(name)).unwrap());
    assert_eq!([&image, &inventory, &lidar].map(|scene| scene.plot.imagery.is_available), [true, false, false]);
    for Scene { plot, .. } in [&image, &inventory, &lidar] {
        let outline_ha = SurveyedArea::new(plot.surveyed_area.outline().clone(), &plot.georeference.frame).area_ha();
        assert!(
            (outline_ha / plot.surveyed_area.area_ha() - 1.0).abs() < 0.02,
            "{:?}: {outline_ha}",
            plot.lineage.sources
        );
    }
    let get_source = |scene: &Scene, index: usize| scene.trees[index].sizes.crown_base_source.clone();
    assert_eq!(
        [get_source(&inventory, 1), get_source(&inventory, 2), get_source(&lidar, 0)],
        [Provenance::IMPORTED, Provenance::ALLOMETRY, Provenance::LIDAR]
    );
    assert_eq!(inventory.plot.library.resolve_name("local-birch").0.name, "Local birch");
}

#[test]
fn a_shard_merges_into_the_same_scene() {
    let directory = copy_fixtures();
    let (image, mut shard) = (directory.get_path("inputs/plot.tif"), read_json(&directory, "shard/shard.json"));
    let modified = UNIX_EPOCH + Duration::from_micros(shard["files"][0][2].as_u64().unwrap());
    fs::File::options().write(true).open(&image).unwrap().set_modified(modified).unwrap();
    (shard["files"][0][0], shard["survey"]["images"][0]) = (image.to_str().into(), image.to_str().into());
    directory.write_file("shard/shard.json", shard.to_string());
    assert!((directory.run_json("merge shard -o scene")["area_ha"].as_f64().unwrap() - 0.0656).abs() < 1e-4);
    assert_table_contains(&directory, "scene/trees.csv", "expected/merged-shard.csv");
}

#[test]
fn a_dataset_merges_into_the_same_annotations() {
    let directory = copy_fixtures();
    directory.run_json("merge dataset-part-0 dataset-part-1 -o dataset");
    assert_contains(
        &read_json(&directory, "dataset/annotations.json"),
        &read_json(&directory, "expected/merged-annotations.json"),
        "",
    );
    assert_eq!(directory.read_text("dataset/dataset.toml"), directory.read_text("dataset-part-0/dataset.toml"));
}

#[test]
fn a_species_file_gives_the_same_sizes() {
    let tree = copy_fixtures().run_json("tree local-birch.toml --height 15");
    assert_eq!(tree["stems_per_level"], serde_json::json!([1.0, 51.0, 442.0, 969.0]));
    assert!(
        (tree["dbh_cm"].as_f64().unwrap() - 15.944).abs() < 0.001
            && (tree["crown_width_m"].as_f64().unwrap() - 5.215).abs() < 0.001
    );
}

#[test]
fn models_give_the_same_predictions() {
    let directory = copy_fixtures();
    for (command, output) in [
        ("crown-width predict inputs/stems.csv --model crown-width.toml", "crown-width-predicted.csv"),
        ("crown-profile predict inputs/trees.csv --model crown-profile.json", "crown-profile-predicted.csv"),
        ("architecture classify lidar-scene --model architecture.json", "architecture-classified.csv"),
    ] {
        directory.run_json(&format!("{command} -o {output}"));
        assert_table_contains(&directory, output, &format!("expected/{output}"));
    }
}
