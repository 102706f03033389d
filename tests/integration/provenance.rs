//! Measured values are preserved, modelled values are never used as measurements, and edits update attributes.

use std::collections::BTreeMap;

use bevy::prelude::Command;
use crownscape::scene::{Correction, Estimate, History, Plot, Provenance, Scene, TreeId, get_tree, run_until_idle};
use serde_json::Value;

use crate::command::TestDirectory;
use crate::correct::{edit_tree, open_scene, save_scene};

const TREE_COUNT: usize = 36;
const SPECIES: [&str; 2] = ["Picea abies", "Fagus sylvatica"];
const SIZE_COLUMNS: [[&str; 2]; 4] = [
    ["height_m", "height_source"],
    ["dbh_cm", "dbh_source"],
    ["crown_width_m", "crown_source"],
    ["crown_base_m", "crown_base_source"],
];

/// Returns the height, DBH, crown width and crown base of tree `index`, with `None` for unmeasured values.
fn get_measurements(index: usize) -> [Option<f64>; 4] {
    let dbh_cm = 20.0 + (index * 7 % 25) as f64;
    let sizes = [6.0 + dbh_cm / 2.0, dbh_cm, 1.5 + dbh_cm / 10.0 + (index % 3) as f64 / 4.0, 7.0];
    let is_measured = [!index.is_multiple_of(3), true, index < 24, index.is_multiple_of(5)];
    std::array::from_fn(|size| is_measured[size].then_some(sizes[size]))
}

/// Writes an inventory in which only the first 24 trees have a species.
fn write_inventory(directory: &TestDirectory) {
    let format_row = |index: usize| {
        let sizes = get_measurements(index).map(|size| size.map_or(String::new(), |size| size.to_string())).join(",");
        let species = if index < 24 { SPECIES[index % 2] } else { "" };
        format!("{index},{},{},{species},{sizes}\n", 500_000 + index % 6 * 9, 5_400_000 + index / 6 * 9)
    };
    let rows: String = (0..TREE_COUNT).map(format_row).collect();
    directory.write_file("stems.csv", format!("id,x,y,species,height_m,dbh_cm,crown_width_m,crown_base_m\n{rows}"));
}

fn export_properties(directory: &TestDirectory) -> BTreeMap<u64, Value> {
    directory.run_json("export scene -o crowns.geojson --overwrite");
    let layer: Value = serde_json::from_str(&directory.read_text("crowns.geojson")).unwrap();
    layer["features"]
        .as_array()
        .unwrap()
        .iter()
        .map(|feature| (feature["id"].as_u64().unwrap(), feature["properties"].clone()))
        .collect()
}

#[test]
fn every_value_keeps_its_provenance_through_all_modules_an_edit_and_an_export() {
    let directory = TestDirectory::new();
    write_inventory(&directory);
    directory.copy_from_repository("tests/fixtures/0.1.0/architecture.json", "species.json");
    for command_line in [
        "import stems.csv --crs EPSG:25832 -o scene",
        "export scene -o scan.laz --density 30",
        "import scan.laz --crowns scene -o scene --overwrite",
        "architecture classify scene --model species.json -o scene --overwrite",
        "crown-width fit scene -o widths.toml",
        "crown-width predict scene --model widths.toml -o scene --overwrite",
        "crown-profile predict scene -o scene --overwrite",
    ] {
        directory.run_json(command_line);
    }
    let mut app = open_scene(&directory);
    edit_tree(&mut app, 1, |tree| tree.sizes.dbh_cm = Estimate::new(61.0, Provenance::USER));
    save_scene(&mut app, &directory);

    let trees = export_properties(&directory);
    assert_eq!(trees.keys().copied().collect::<Vec<_>>(), (0..TREE_COUNT as u64).collect::<Vec<_>>());
    for (index, tree) in trees.values().enumerate() {
        let unmeasured_sources = ["lidar", "", "crown-width and crown profile", "lidar"];
        for (size, [column, source_column]) in SIZE_COLUMNS.into_iter().enumerate() {
            let (value, source) = (tree[column].as_f64().unwrap(), tree[source_column].as_str().unwrap());
            match get_measurements(index)[size] {
                _ if (index, column) == (1, "dbh_cm") => assert_eq!((value, source), (61.0, "user")),
                Some(measured) => {
                    assert!((value - measured).abs() < 0.006 && source.starts_with("imported"), "{column} of {tree}");
                }
                None => assert_eq!(source, unmeasured_sources[size], "{column} of {tree}"),
            }
        }
        match index {
            ..24 => assert_eq!([&tree["species"], &tree["species_source"]], [SPECIES[index % 2], "imported"]),
            _ => assert_eq!(tree["species_source"], "architecture"),
        }
        assert_eq!(tree["lidar_height_m"].is_number(), get_measurements(index)[0].is_some());
    }
    directory.run_json("import crowns.geojson -o reimported");
    for input in ["scene", "scene/trees.csv", "reimported"] {
        let output = directory.create_command(&format!("crown-width fit {input}")).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("Measured crowns: 24"), "{input}");
    }
}

#[test]
fn a_measured_crown_base_takes_precedence_over_a_modelled_height() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "x,y,dbh_cm,crown_base_m\n0,0,12,19\n");
    directory.run_json("import stems.csv -o scene");
    let sizes = &Scene::load(&directory.get_path("scene")).unwrap().trees[0].sizes;
    assert_eq!((sizes.crown_base_m, &sizes.crown_base_source), (19.0, &Provenance::IMPORTED));
    assert!(sizes.height_m.value > 19.0 && sizes.height_m.source.is_modelled());
}

#[test]
fn module_attributes_follow_edits_in_the_viewer_and_in_a_gis() {
    let directory = TestDirectory::new();
    write_inventory(&directory);
    directory.run_json("import stems.csv --crs EPSG:25832 -o scene");
    directory.run_json("crown-width predict scene --model dahurian-larch -o scene --overwrite");
    directory.run_json("crown-profile predict scene -o scene --overwrite");
    let before = export_properties(&directory);
    let get_number = |trees: &BTreeMap<u64, Value>, id: u64, column: &str| trees[&id][column].as_f64().unwrap();

    let mut app = open_scene(&directory);
    let plot = app.world().resource::<Plot>().clone();
    edit_tree(&mut app, 7, |tree| {
        tree.crown = tree.crown.with_width(tree.position.0, 2.0 * tree.crown.width_m, Provenance::USER);
    });
    edit_tree(&mut app, 20, |tree| {
        *tree = tree.clone().with_position(tree.position.0 + bevy::math::DVec2::new(8.0, 0.0), &plot);
    });
    edit_tree(&mut app, 3, |tree| tree.sizes.dbh_cm = Estimate::new(70.0, Provenance::USER));
    assert!(get_tree(app.world(), TreeId(3)).unwrap().attributes.get("predicted_crown_width_m").number().is_none());
    History::undo(app.world_mut());
    save_scene(&mut app, &directory);
    directory.execute_sql(
        "scene",
        "UPDATE stems SET dbh_cm = 70 WHERE id = 4; UPDATE crowns SET crown_width_m = 1 WHERE id = 11",
    );

    let after = export_properties(&directory);
    assert!((get_number(&after, 7, "crown_volume_m3") / get_number(&before, 7, "crown_volume_m3") - 4.0).abs() < 0.1);
    assert!(get_number(&after, 11, "crown_volume_m3") < 0.2 * get_number(&before, 11, "crown_volume_m3"));
    for id in [7, 11] {
        let residual_m = get_number(&after, id, "crown_width_m") - get_number(&after, id, "predicted_crown_width_m");
        assert!((get_number(&after, id, "crown_width_residual_m") - residual_m).abs() < 0.02);
    }
    assert!(get_number(&before, 21, "cpci") == 0.0 && get_number(&after, 21, "cpci") > 0.05);
    assert_eq!(after[&3]["predicted_crown_width_m"], before[&3]["predicted_crown_width_m"]);
    assert!(after[&4]["predicted_crown_width_m"].is_null() && after[&4]["crown_width_residual_m"].is_null());

    Correction { delete: vec![TreeId(20)], ..Correction::default() }.apply(app.world_mut());
    run_until_idle(&mut app).unwrap();
    let trees = Scene::from_world(app.world_mut()).unwrap().trees;
    assert_eq!(trees.iter().find(|tree| tree.id.0 == 21).unwrap().attributes.get("cpci").number(), Some(0.0));
}
