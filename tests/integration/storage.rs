//! The scene directory: saving and loading, edits made in a GIS, and ids.

use std::fs;

use bevy::math::{DVec2, Rect};
use crownscape::geo::Cell;
use crownscape::geo::geopackage::GeoPackageFile;
use crownscape::inventory::report::save_scene_with_report;
use crownscape::scene::{
    Crown, Estimate, Ground, LocalFrame, PartialTree, Plot, Provenance, ProvenanceClass, Scene, SurveyedArea, Taxon,
    Tree, TreeId,
};
use proptest::prelude::*;

use crate::command::TestDirectory;
use crate::correct::{create_imported_scene, create_seeded_config, open_scene, save_scene, to_stored_values};

const FRAME: LocalFrame = LocalFrame { origin: DVec2::new(500_000.0, 5_400_000.0), metres_per_unit: DVec2::ONE };

fn load_trees(directory: &TestDirectory) -> Vec<Tree> {
    Scene::load(&directory.get_path("scene")).unwrap().trees
}

fn create_plot() -> Plot {
    let bounds = Rect::new(-50.0, -50.0, 50.0, 50.0);
    Plot::new(FRAME, Ground::from_bounds(bounds, &FRAME), SurveyedArea::from_bounds(bounds, &FRAME), 0)
}

fn generate_provenance() -> impl Strategy<Value = Provenance> {
    prop::sample::select(vec![
        Provenance::FIELD,
        Provenance::TPRN.with_field_calibration(),
        Provenance::ALLOMETRY,
        Provenance::new(ProvenanceClass::Estimated, "outside-module"),
    ])
}

fn generate_estimate(range: std::ops::Range<f64>) -> impl Strategy<Value = Option<Estimate>> {
    let to_estimate = |(value, has_interval, source): (f64, bool, _)| Estimate {
        value,
        interval: has_interval.then_some([0.8 * value, 1.3 * value]),
        source,
    };
    prop::option::of((range, any::<bool>(), generate_provenance()).prop_map(to_estimate))
}

prop_compose! {
    fn generate_tree()(
        offset in (-50.0..50.0, -50.0..50.0),
        name in "[A-Za-zäß=' ,;\"]{0,11}[a-z]",
        source in generate_provenance(),
        height_m in generate_estimate(2.0..60.0),
        dbh_cm in generate_estimate(1.0..200.0),
        radii_m in prop::option::of(prop::array::uniform4(0.3..9.0)),
        (count, ratio, remark) in (any::<Option<i64>>(), -1e6..1e6, "\\PC{0,8}"),
    ) -> Tree {
        let position = FRAME.origin + DVec2::from(offset);
        let crown = radii_m.map(|radii_m| Crown::from_radii(position, radii_m, &FRAME, source.clone()));
        let partial_tree = PartialTree { position, taxon: Taxon { name, source }, height_m, dbh_cm, crown_base_m: None, crown };
        let mut tree = partial_tree.into_tree(TreeId(0), &create_plot()).unwrap();
        tree.attributes.set("count", count.map_or(Cell::Empty, Cell::Integer));
        tree.attributes.set("ratio", Cell::Number(ratio));
        tree.attributes.set("Größe \"2\"", Cell::from_text(&remark));
        tree
    }
}

proptest! {
    #![proptest_config(create_seeded_config(32))]

    #[test]
    fn a_saved_scene_loads_with_the_same_values(trees in prop::collection::btree_map(0..1u64 << 40, generate_tree(), 0..8)) {
        let (directory, trees): (_, Vec<_>) = (TestDirectory::new(), trees.into_iter().map(|(id, tree)| Tree { id: TreeId(id), ..tree }).collect());
        let scene = Scene { plot: Plot { last_id: 1 << 41, ..create_plot() }, trees };
        save_scene_with_report(&scene, Scene::claim_directory(&directory.get_path("scene"), false).unwrap()).unwrap();
        let loaded = Scene::load(&directory.get_path("scene")).unwrap();
        prop_assert_eq!(to_stored_values(&loaded.trees), to_stored_values(&scene.trees));
        prop_assert_eq!((loaded.plot.surveyed_area, loaded.plot.last_id), (scene.plot.surveyed_area, 1 << 41));
    }
}

#[test]
fn the_csv_has_no_effect_on_the_scene() {
    let directory = create_imported_scene();
    directory.execute_sql("scene", "DELETE FROM stems WHERE id = 1; UPDATE stems SET height_m = 50 WHERE id = 2");
    let expected = load_trees(&directory);
    assert_eq!((expected.len(), &expected[0].sizes.height_m), (2, &Estimate::new(50.0, Provenance::USER)));
    directory.write_file("scene/trees.csv", directory.read_text("scene/trees.csv").replace(",24,", ",33,"));
    assert_eq!(load_trees(&directory), expected);
    fs::remove_file(directory.get_path("scene/trees.csv")).unwrap();
    assert_eq!(load_trees(&directory), expected);
}

#[test]
fn an_attribute_edited_or_cleared_in_either_layer_persists_across_saves() {
    let directory = create_imported_scene();
    directory
        .execute_sql("scene", "UPDATE stems SET note = 'new' WHERE id = 1; UPDATE crowns SET note = NULL WHERE id = 2");
    for _ in 0..3 {
        let notes: Vec<_> = load_trees(&directory).iter().map(|tree| tree.attributes.get("note").to_string()).collect();
        assert_eq!(notes, ["new", "", "c"]);
        save_scene(&mut open_scene(&directory), &directory);
    }
}

#[test]
fn a_size_edited_differently_in_each_layer_is_an_error() {
    let directory = create_imported_scene();
    directory
        .execute_sql("scene", "UPDATE stems SET dbh_cm = 31 WHERE id = 1; UPDATE crowns SET dbh_cm = 32 WHERE id = 1");
    directory.assert_fails("export scene -o crowns.shp", "tree 1: dbh_cm is 32 in the layer crowns and 31 in stems");
}

#[test]
fn a_crown_split_in_a_gis_does_not_duplicate_its_measurements() {
    let directory = create_imported_scene();
    let columns = "id, species, species_source, dbh_cm, dbh_source, height_m, height_source, crown_width_m, crown_area_m2, crown_source";
    directory.execute_sql(
        "scene",
        &format!("INSERT INTO crowns (geom, {columns}) SELECT geom, {columns} FROM crowns WHERE id = 3"),
    );
    let package = GeoPackageFile::open_for_update(&directory.get_path("scene/trees.gpkg")).unwrap();
    let get_half = |west, east| geo::Rect::new((west, 16.0), (east, 24.0)).to_polygon().into();
    package
        .upsert_features("crowns", [(Some(3), get_half(16.0, 22.0), vec![]), (Some(4), get_half(22.0, 24.0), vec![])])
        .unwrap();
    package.commit_transaction().unwrap();
    let trees = load_trees(&directory);
    assert_eq!(
        (&trees[2].sizes.dbh_cm, &trees[2].crown.source),
        (&Estimate::new(50.0, Provenance::IMPORTED), &Provenance::USER)
    );
    assert!(trees[3].id.0 == 4 && trees[3].sizes.dbh_cm.source.is_modelled() && trees[3].sizes.dbh_cm.value < 45.0);
}

#[test]
fn a_crown_and_a_stem_drawn_together_are_one_tree() {
    let directory = create_imported_scene();
    let package = GeoPackageFile::open_for_update(&directory.get_path("scene/trees.gpkg")).unwrap();
    package
        .upsert_features("crowns", [(None, geo::Rect::new((8.0, 8.0), (12.0, 12.0)).to_polygon().into(), vec![])])
        .unwrap();
    package
        .upsert_features("stems", [(None, geo::Point::new(9.0, 9.0).into(), vec![("dbh_cm", Cell::Number(21.0))])])
        .unwrap();
    package.commit_transaction().unwrap();
    let [.., added] = &<[Tree; 4]>::try_from(load_trees(&directory)).unwrap();
    assert_eq!((added.position.0.x, added.crown.width_m, added.sizes.dbh_cm.value), (9.0, 4.0, 21.0));
}

#[test]
fn the_id_of_a_deleted_tree_is_not_reused() {
    let directory = create_imported_scene();
    directory.execute_sql("scene", "DELETE FROM stems WHERE id = 3; DELETE FROM crowns WHERE id = 3");
    directory.run_json("crown-profile predict scene -o scene --overwrite");
    save_scene(&mut open_scene(&directory), &directory);
    directory.execute_sql("scene", "INSERT INTO stems (geom) SELECT geom FROM stems WHERE id = 1");
    assert_eq!(load_trees(&directory).iter().map(|tree| tree.id.0).collect::<Vec<_>>(), [1, 2, 4]);
}

#[test]
fn id_zero_round_trips_through_a_save_and_a_point_cloud() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "id,x,y,dbh_cm,height_m\n0,0,0,30,20\n7,20,20,30,20\n");
    directory.run_json("import stems.csv -o table");
    directory.run_json("export table -o scan.laz");
    directory.run_json("import scan.laz -o scene");
    assert_eq!(load_trees(&directory).iter().map(|tree| tree.id.0).collect::<Vec<_>>(), [0, 7]);
}
