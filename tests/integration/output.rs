//! Overwriting existing outputs. `tests/peers/test_interruptions.py` covers kills and write errors.

use std::fs;
use std::path::PathBuf;

use crownscape::common::output::Output;
use crownscape::scene::{Provenance, Scene};

use crate::command::{SMALL_IMAGE, TestDirectory};
use crate::correct::create_imported_scene;

const ADD_USER_TABLE: &str =
    "CREATE TABLE trails (fid INTEGER PRIMARY KEY, name TEXT); INSERT INTO trails (name) VALUES ('east');
    INSERT INTO gpkg_contents (table_name, data_type) VALUES ('trails', 'attributes');
    ALTER TABLE crowns ADD COLUMN visited DATE; UPDATE crowns SET visited = '2024-05-03' WHERE id = 2";

fn assert_has_user_table(directory: &TestDirectory, scene: &str) {
    assert_eq!(directory.query_text(scene, "SELECT name FROM trails"), "east");
    assert_eq!(directory.query_text(scene, "SELECT visited FROM crowns WHERE id = 2"), "2024-05-03");
    assert_eq!(
        directory.query_text(scene, "SELECT type FROM pragma_table_info('crowns') WHERE name = 'visited'"),
        "DATE"
    );
}

fn list_names(directory: &TestDirectory, subdirectory: &str) -> Vec<PathBuf> {
    directory.read_files(subdirectory).into_keys().collect()
}

#[test]
fn overwriting_an_unedited_scene_removes_its_files_and_keeps_user_files() {
    let directory = TestDirectory::new();
    directory.write_file("sloped.csv", "x,y,z,dbh_cm\n0,0,500,30\n9,0,501,30\n0,9,503,30\n");
    directory.write_file("level.csv", "x,y,dbh_cm\n0,0,30\n9,0,30\n");
    directory.copy_from_repository("tests/fixtures/0.1.0/local-birch.toml", "mine.toml");
    directory.run_json("import sloped.csv -o scene --species mine.toml");
    directory.run_json("import level.csv -o fresh");
    for subdirectory in ["scene", "fresh"] {
        fs::create_dir_all(directory.get_path(subdirectory).join("species")).unwrap();
        directory.write_file(&format!("{subdirectory}/species/notes.txt"), "mine");
    }
    directory.write_file("scene/trees.gpkg-shm", "stale");
    assert!(directory.run_json("import level.csv -o scene --overwrite")["previous_version"].is_null());
    assert_eq!(list_names(&directory, "scene"), list_names(&directory, "fresh"));
}

#[test]
fn overwriting_an_edited_scene_keeps_a_backup_and_transfers_user_edits() {
    let directory = TestDirectory::new();
    directory.copy_from_repository(SMALL_IMAGE, "plot.tif");
    directory.run_json("reconstruct plot.tif -o scene");
    directory.execute_sql(
        "scene",
        &format!("{ADD_USER_TABLE}; UPDATE stems SET height_m = 33 WHERE id = 2; DELETE FROM stems WHERE id = 3"),
    );
    let edited = Scene::load(&directory.get_path("scene")).unwrap().trees;

    let summary = directory.run_json("reconstruct plot.tif -o scene --species oak --overwrite");
    assert!(summary["previous_version"].as_str().unwrap().ends_with("scene/previous-1"));
    assert_eq!(Scene::load(&directory.get_path("scene/previous-1")).unwrap().trees, edited);
    assert_has_user_table(&directory, "scene");
    let tree = &Scene::load(&directory.get_path("scene")).unwrap().trees[1];
    assert_eq!(
        (tree.sizes.height_m.value, &tree.sizes.height_m.source, &*tree.taxon.name),
        (33.0, &Provenance::USER, "oak")
    );

    directory.write_file("elsewhere.csv", "x,y,dbh_cm\n0,0,30\n");
    directory.run_json("import elsewhere.csv -o scene --overwrite");
    assert_has_user_table(&directory, "scene/previous-2");
    assert_eq!(directory.query_text("scene", "SELECT count(*) FROM gpkg_contents"), "2");
}

#[test]
fn modules_keep_the_users_layers_columns_and_bookmarks() {
    for command in ["crown-profile predict", "crown-width predict --model dahurian-larch"] {
        let directory = create_imported_scene();
        directory.execute_sql("scene", ADD_USER_TABLE);
        directory.write_file("scene/bookmarks.toml", "format_version = 1\n");
        for output in ["copy", "scene"] {
            assert!(
                directory.run_json(&format!("{command} scene -o {output} --overwrite"))["previous_version"].is_null()
            );
            assert!(
                !directory.get_path(output).join("previous-1").exists()
                    && directory.get_path(output).join("bookmarks.toml").exists()
            );
            assert_has_user_table(&directory, output);
        }
    }
}

#[test]
fn a_write_ahead_log_moves_with_its_scene_version() {
    let directory = create_imported_scene();
    let gis = geopackage::GeoPackage::open(directory.get_path("scene/trees.gpkg")).unwrap();
    gis.connection().execute_batch("PRAGMA journal_mode = WAL; UPDATE crowns SET dbh_cm = 77").unwrap();
    directory.write_file("other.csv", "x,y,dbh_cm\n0,0,11\n");
    directory.run_json("import other.csv -o scene --overwrite");
    assert!(!directory.get_path("scene/trees.gpkg-wal").exists());
    let get_dbh_cm = |name| Scene::load(&directory.get_path(name)).unwrap().trees[0].sizes.dbh_cm.value;
    assert_eq!(["scene", "scene/previous-1"].map(get_dbh_cm), [11.0, 77.0]);
}

#[test]
fn a_dataset_keeps_the_users_files_and_corrected_labels() {
    let directory = TestDirectory::new();
    directory.run_json("synth savanna --images 2 --size 64 -o data");
    directory.write_file("data/images/mine.jpg", "mine");
    directory.run_json("synth savanna --images 1 --size 64 -o data --overwrite");
    assert_eq!(list_names(&directory, "data/images"), ["000000.jpg", "mine.jpg"].map(PathBuf::from));
    assert!(!directory.get_path("data/previous-1").exists());
    directory.write_file("data/labelme/000000.json", "corrected");
    directory.run_json("synth savanna --images 1 --size 64 -o data --overwrite");
    assert_eq!(
        [directory.read_text("data/previous-1/labelme/000000.json"), directory.read_text("data/images/mine.jpg")],
        ["corrected", "mine"]
    );
}

#[test]
fn labels_of_several_scenes_share_a_set_and_are_exhaustive_only_on_request() {
    let directory = TestDirectory::new();
    for (name, options) in [("first", ""), ("second", " --exhaustive --overwrite")] {
        directory.copy_from_repository(SMALL_IMAGE, &format!("{name}.tif"));
        directory.run_json(&format!("reconstruct {name}.tif -o {name}"));
        directory.run_json(&format!("export {name} --labels -o set{options}"));
    }
    assert!(directory.read_text("set/labels/first.json").contains(r#""exhaustive":false"#));
    assert!(directory.read_text("set/labels/second.json").contains(r#""exhaustive":true"#));
}

#[test]
fn an_input_is_never_replaced() {
    let directory = create_imported_scene();
    directory.assert_fails("evaluate scene --truth stems.csv -o ./stems.csv --overwrite", "is an input");
    directory.assert_fails("evaluate scene --truth stems.csv -o scene/trees.gpkg --overwrite", "is an input");
    directory
        .assert_fails("crown-width predict stems.csv --model dahurian-larch -o stems.csv --overwrite", "is an input");
    directory.write_file("scene/trees.csv", "x,y,dbh_cm\n0,0,30\n");
    directory.assert_fails("import scene/trees.csv -o scene --overwrite", "is an input");
}

#[test]
fn a_locked_output_rejects_a_second_run() {
    let directory = create_imported_scene();
    for name in ["scene", "new-scene"] {
        let claim = Scene::claim_directory(&directory.get_path(name), true).unwrap();
        directory.assert_fails(&format!("import stems.csv -o {name} --overwrite"), "another run");
        drop(claim);
        directory.run_json(&format!("import stems.csv -o {name} --overwrite"));
    }
}

#[test]
fn stale_sidecars_and_textures_are_removed() {
    let directory = create_imported_scene();
    directory.run_json("export scene -o out/crowns.shp");
    directory.write_file("out/crowns.qix", "an index of the old shapes");
    directory.run_json("export scene -o out/crowns.shp --overwrite");
    assert!(!directory.get_path("out/crowns.qix").exists());
    for (species, subdirectory) in [("oak", "replaced"), ("spruce", "replaced"), ("spruce", "fresh")] {
        directory.run_json(&format!("tree {species} --detail far -o {subdirectory}/tree.obj --overwrite"));
    }
    assert_eq!(list_names(&directory, "replaced"), list_names(&directory, "fresh"));
}

#[test]
fn multiple_outputs_are_published_atomically() {
    let directory = TestDirectory::new();
    directory.write_file("first", "old");
    let outputs = ["first", "second"].map(|name| Output::claim_file(&directory.get_path(name), true).unwrap());
    outputs.iter().for_each(|output| output.write_contents("new").unwrap());
    fs::create_dir(directory.get_path("second")).unwrap();
    assert!(Output::publish_all(outputs).is_err());
    assert_eq!((directory.read_text("first").as_str(), list_names(&directory, "").len()), ("old", 2));
}

#[cfg(unix)]
#[test]
fn overwriting_preserves_a_symbolic_link_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let directory = create_imported_scene();
    symlink("published/tree.glb", directory.get_path("link.glb")).unwrap();
    directory.run_json("tree oak --detail far -o link.glb");
    let first = fs::read(directory.get_path("published/tree.glb")).unwrap();
    fs::set_permissions(directory.get_path("published/tree.glb"), fs::Permissions::from_mode(0o600)).unwrap();
    directory.run_json("tree spruce --detail far -o link.glb --overwrite");
    assert!(
        directory.get_path("link.glb").is_symlink()
            && fs::read(directory.get_path("published/tree.glb")).unwrap() != first
    );
    assert_eq!(directory.get_path("published/tree.glb").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_standard_output_gives_exit_status_1() {
    for command_line in ["species", "--help"] {
        let output = TestDirectory::new()
            .create_command(command_line)
            .stdout(fs::File::create("/dev/full").unwrap())
            .output()
            .unwrap();
        assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains("standard output"));
    }
}
