//! Export of point clouds and tilesets, including into directories that contain user files.

use std::path::Path;

use serde_json::Value;

use crate::command::TestDirectory;

fn create_scenes() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_json("synth fir-plantation --scene --area-ha 0.15 -o scene");
    directory.write_file("stems.csv", "id,x,y,height_m\n5000000000,0,0,19\n2,5,5,22\n");
    directory.run_json("import stems.csv -o pair");
    directory
}

#[test]
fn a_new_tileset_removes_the_old_tiles_and_keeps_the_users_files() {
    let directory = create_scenes();
    directory.run_json("export scene -o web/tileset.json");
    let user_files = ["index.html", "tiles/tile-0 copy.glb", "tiles/tile-0777.glb"];
    user_files.iter().for_each(|name| directory.write_file(&format!("web/{name}"), "mine"));
    directory.assert_fails("export pair -o web/tileset.json", "--overwrite");
    directory.run_json("export pair -o web/tileset.json --overwrite");
    directory.run_json("export pair -o fresh/tileset.json");
    let mut files = directory.read_files("web");
    assert!(user_files.iter().all(|name| files.remove(Path::new(name)).is_some_and(|bytes| bytes == b"mine")));
    assert!(files == directory.read_files("fresh"));

    std::fs::create_dir_all(directory.get_path("map/tiles")).unwrap();
    directory.write_file("map/tiles/0.png", "mine");
    directory.assert_fails("export pair -o map/tileset.json --overwrite", "will not be replaced");
}

#[test]
fn exports_are_the_same_on_any_number_of_threads() {
    let directory = create_scenes();
    for (threads, name) in [1, 3].into_iter().flat_map(|threads| [(threads, "tileset.json"), (threads, "scan.laz")]) {
        directory.run_json(&format!("export scene -o {threads}/{name} --threads {threads}"));
    }
    assert!(directory.read_files("1") == directory.read_files("3"));
}

#[test]
fn a_scene_without_a_crs_is_positioned_by_the_at_option() {
    let directory = create_scenes();
    let stdout = directory.create_command("export pair -o nowhere/tileset.json").output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&stdout).contains("no coordinate system; --at"));
    directory.run_json("export pair -o web/tileset.json --at -90,0 --elevation 63");
    let tileset: Value = serde_json::from_str(&directory.read_text("web/tileset.json")).unwrap();
    let transform = tileset["root"]["transform"].as_array().unwrap().iter().map(|number| number.as_f64().unwrap());
    let expected_transform = [1., 0., 0., 0., 0., 0., 1., 0., 0., -1., 0., 0., 0., -6_378_200., 0., 1.];
    assert!(transform.zip(expected_transform).all(|(actual, expected)| (actual - expected).abs() < 1e-6), "{tileset}");
}

#[test]
fn a_scan_of_distant_plots_skips_the_area_between_them() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "plot,x,y,height_m\na,0,0,19\na,5,5,22\nb,30000,20000,19\nb,30005,20005,22\n");
    directory.run_json("import stems.csv -o scene");
    let summary = directory.run_json("export scene -o scan.las");
    assert!(summary["trees_hit"] == 4 && summary["points"].as_u64() < Some(500_000), "{summary}");
}

#[test]
fn invalid_exports_are_rejected_with_a_remedy() {
    let directory = create_scenes();
    directory.write_file("wide.csv", "x,y,height_m\n0,0,19\n30000,20000,19\n0,20000,19\n");
    directory.run_json("import wide.csv -o wide");
    for (arguments, expected_message) in [
        ("pair -o a.las", "tree id 5000000000"),
        ("wide -o a.las", "at most 10000 ha"),
        ("scene -o a.laz --density 0", "from 0.1 to 100"),
        ("scene -o a.glb --density 5", "is for .las and .laz"),
        ("scene -o a.json", "FOLDER/tileset.json"),
        ("scene -o a.ply", ".laz"),
        ("scene -o web/tileset.json --at 47,120", "latitude of --at is 120"),
        ("scene -o web/tileset.json --elevation NaN", "--elevation is NaN"),
    ] {
        directory.assert_fails(&format!("export {arguments}"), expected_message);
    }
}
