use std::fs;

use crownscape::scene::Scene;
use image::{RgbaImage, imageops};

use crate::command::TestDirectory;

const DEMO: &[u8] = include_bytes!("../../scenes/demo.jpg");

/// Saves a 448-pixel square of the demo at column `left` of a transparent image.
fn save_patch(directory: &TestDirectory, name: &str, width: u32, left: i64) {
    let mut canvas = RgbaImage::new(width, 448);
    imageops::replace(
        &mut canvas,
        &image::load_from_memory(DEMO).unwrap().crop_imm(256, 256, 448, 448).into_rgba8(),
        left,
        0,
    );
    canvas.save(directory.get_path(name)).unwrap();
}

fn load_centroids(directory: &TestDirectory, scene: &str) -> Vec<[f64; 2]> {
    Scene::load(&directory.get_path(scene))
        .unwrap()
        .trees
        .iter()
        .map(|tree| tree.detection.centroid_px.unwrap())
        .collect()
}

#[test]
fn a_tree_on_a_tile_border_is_detected_once_for_any_thread_count() {
    let directory = TestDirectory::new();
    // A width of 2,000 pixels yields two tiles, with the seam at column 1,024.
    save_patch(&directory, "on-seam.png", 2000, 800);
    save_patch(&directory, "one-tile.png", 960, 256);
    directory.run_json("reconstruct one-tile.png --gsd 0.1 -o whole");
    directory.run_json("reconstruct on-seam.png --gsd 0.1 -o one --threads 1");
    directory.run_json("reconstruct on-seam.png --gsd 0.1 -o three --threads 3");
    assert_eq!(directory.read_text("one/trees.csv"), directory.read_text("three/trees.csv"));

    let (whole, tiled) = (load_centroids(&directory, "whole"), load_centroids(&directory, "one"));
    let on_seam: Vec<_> =
        whole.iter().map(|[col, row]| [col + 544.0, *row]).filter(|[col, _]| (col - 1024.0).abs() < 40.0).collect();
    assert!(on_seam.len() >= 5 && whole.len().abs_diff(tiled.len()) <= 1, "{} and {}", whole.len(), tiled.len());
    for [col, row] in on_seam {
        assert_eq!(
            tiled.iter().filter(|other| (other[0] - col).hypot(other[1] - row) < 5.0).count(),
            1,
            "at {col}, {row}"
        );
    }
}

#[test]
fn a_moved_scene_loads_without_its_source_and_saves_the_same_table() {
    let directory = TestDirectory::new();
    save_patch(&directory, "plot.png", 640, 0);
    let summary = directory.run_json("reconstruct plot.png --gsd 0.1 --species =<b>Picea -o plot");
    assert!(
        (summary["area_ha"].as_f64().unwrap() - 0.2007).abs() < 1e-3,
        "area_ha must exclude the transparent margin"
    );
    fs::remove_file(directory.get_path("plot.png")).unwrap();
    fs::rename(directory.get_path("plot"), directory.get_path("moved")).unwrap();
    let scene = Scene::load(&directory.get_path("moved")).unwrap();
    assert_eq!(summary["trees"], scene.trees.len());
    for size in scene.trees.iter().flat_map(|tree| [&tree.sizes.height_m, &tree.sizes.dbh_cm]) {
        assert!(size.interval.is_some_and(|[low, high]| low < size.value && size.value < high));
    }
    scene
        .write_to_staging(Scene::claim_directory(&directory.get_path("again"), false).unwrap())
        .unwrap()
        .publish()
        .unwrap();
    assert_eq!(directory.read_text("moved/trees.csv"), directory.read_text("again/trees.csv"));
    assert!(directory.read_text("moved/trees.csv").contains(",'=<b>Picea,"));
    let report = directory.read_text("moved/report.html");
    assert!(!report.contains("<b>") && report.contains("nearest kin, Norway spruce"));
}

#[test]
fn an_image_with_no_trees_gives_an_empty_scene() {
    let directory = TestDirectory::new();
    image::RgbImage::from_pixel(200, 120, image::Rgb([150, 140, 120])).save(directory.get_path("sand.png")).unwrap();
    assert_eq!(directory.run_json("reconstruct sand.png --gsd 0.05 -o sand")["trees"], 0);
    assert_eq!(directory.run_json("export sand -o sand.glb")["triangles"], 2);
}

#[test]
fn invalid_input_is_reported_and_writes_no_output() {
    let directory = TestDirectory::new();
    directory.write_file("whole.jpg", DEMO);
    directory.write_file("cut.jpg", &DEMO[..DEMO.len() / 2]);
    directory.write_file("notes.tif", "not a picture");
    directory.write_file("cut.tif", b"II*\0\x08\0\0\0\x09");
    fs::create_dir(directory.get_path("mine")).unwrap();
    directory.write_file("mine/thesis.txt", "years of work");
    directory.assert_fails("reconstruct absent.tif -o scene", "absent.tif");
    directory.assert_fails("reconstruct notes.tif -o scene", "not a GeoTIFF, JPEG or PNG");
    directory.assert_fails("reconstruct cut.tif -o scene", "cut short");
    directory.assert_fails("reconstruct cut.jpg --gsd 0.1 -o scene", "cut short");
    directory.assert_fails("reconstruct whole.jpg -o scene", "--gsd");
    directory.assert_fails("reconstruct whole.jpg --gsd 10 -o scene", "--gsd is 10");
    directory.assert_fails("reconstruct whole.jpg --gsd 0.1 -o mine --overwrite", "will not be replaced");
    directory.assert_fails("export mine -o mine.glb", "is not a scene");
    directory.run_json("reconstruct whole.jpg --gsd 0.02 -o scene");
    directory.assert_fails("reconstruct whole.jpg --gsd 0.02 -o scene", "--overwrite");
    assert_eq!(directory.create_command("reconstruct").output().unwrap().status.code(), Some(2));
}
