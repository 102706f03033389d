//! Per-hectare metrics divide by the surveyed area, and ids and scores are restricted to a boundary.

use std::fs;

use crownscape::geo::geopackage::{GeoPackageFile, LayerGeometry};
use crownscape::geo::{Cell, CellType, Crs};
use crownscape::scene::{Scene, Stand, Tree};
use geo::{MultiPolygon, Rect};
use serde_json::json;

use crate::command::{SMALL_IMAGE, TestDirectory};

/// The side length of each image.
const SIDE_M: f64 = 25.6;

fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual / expected - 1.0).abs() < tolerance, "{actual}, expected {expected}");
}

/// A rectangle in metres east and north of the first image's south-west corner.
fn create_rectangle([west, south, east, north]: [f64; 4]) -> geo::Polygon {
    Rect::new((500_000.0 + west, 6_000_000.0 + south), (500_000.0 + east, 6_000_000.0 + north)).to_polygon()
}

fn write_boundary(directory: &TestDirectory, rectangles: &[[f64; 4]]) {
    let to_feature = |&rectangle: &[f64; 4]| json!({ "type": "Feature", "properties": {}, "geometry": geojson::Geometry::from(&create_rectangle(rectangle)) });
    let crs = json!({ "type": "name", "properties": { "name": "EPSG:32633" } });
    let features: Vec<_> = rectangles.iter().map(to_feature).collect();
    directory.write_file(
        "boundary.geojson",
        json!({ "type": "FeatureCollection", "crs": crs, "features": features }).to_string(),
    );
}

/// Writes two copies of one image to `tiles/`, the second translated by `offset_m` to the east and north.
fn write_tiles(offset_m: f64) -> TestDirectory {
    let directory = TestDirectory::new();
    fs::create_dir(directory.get_path("tiles")).unwrap();
    for (name, offset_m) in [("a", 0.0), ("b", offset_m)] {
        directory.copy_from_repository(SMALL_IMAGE, &format!("tiles/{name}.tif"));
        let geotransform = format!("{}, 0.1, 0, {}, 0, -0.1", 500_000.0 + offset_m, 6_000_000.0 + SIDE_M + offset_m);
        directory.write_file(
            &format!("tiles/{name}.tif.aux.xml"),
            format!("<PAMDataset><GeoTransform>{geotransform}</GeoTransform></PAMDataset>"),
        );
    }
    directory
}

fn measure_area(scene: &Scene, area: &MultiPolygon) -> Stand {
    Stand::from_trees(scene.trees.iter().map(Tree::as_parts), &scene.plot, Some(area))
}

#[test]
fn distant_tiles_have_their_true_area_and_cover() {
    let directory = write_tiles(60_000.0);
    directory.run_json("reconstruct tiles/a.tif -o one");
    directory.run_json("reconstruct tiles -o both");
    let [one, both] = ["one", "both"].map(|name| Scene::load(&directory.get_path(name)).unwrap().compute_stand());
    assert_close(both.area_ha, 2.0 * SIDE_M * SIDE_M / 10_000.0, 0.005);
    assert_close(both.crown_cover, one.crown_cover, 0.15);
}

#[test]
fn a_mosaic_is_imagery_and_only_its_tiles_are_scanned() {
    let directory = write_tiles(300.0);
    directory.run_json("reconstruct tiles -o scene");
    directory.run_json("export scene -o crowns.geojson");
    assert!(directory.run_json("evaluate scene --truth crowns.geojson")["psnr_db"].is_number());
    assert!(directory.run_json("export scene --labels -o set")["trees"].as_u64() > Some(40));
    assert_eq!(directory.run_json("evaluate scene --truth set/labels/a.json")["f1"], 1.0);
    let pulse_count = 10.0 * 2.0 * SIDE_M * SIDE_M;
    let point_count = directory.run_json("export scene -o scan.laz")["points"].as_f64().unwrap();
    assert!((pulse_count..4.0 * pulse_count).contains(&point_count), "{point_count}");
}

#[test]
fn labels_in_pixels_score_the_image_of_a_mosaic_that_they_name() {
    let directory = write_tiles(300.0);
    directory.run_json("reconstruct tiles -o scene");
    directory.run_json("reconstruct tiles/b.tif -o single");
    let boxes: Vec<_> =
        Scene::load(&directory.get_path("single")).unwrap().trees.iter().map(|tree| tree.detection.box_px).collect();
    let shapes: Vec<_> = boxes.iter().map(|bounds| json!({ "shape_type": "rectangle", "points": bounds })).collect();
    directory.write_file("labels.json", json!({ "imagePath": "..\\tiles\\B.png", "shapes": shapes }).to_string());
    let scores = directory.run_json("evaluate scene --truth labels.json");
    assert_close(scores["trees"].as_f64().unwrap(), boxes.len() as f64, 0.1);
    assert!(scores["f1"].as_f64() > Some(0.85), "{scores}");

    directory.write_file("other.json", json!({ "imagePath": "c.png", "shapes": shapes }).to_string());
    directory.assert_fails("evaluate scene --truth other.json", "none of the scene's images");
}

#[test]
fn a_boundary_preserves_ids_and_excludes_outside_labels_from_recall() {
    let directory = write_tiles(600.0);
    write_boundary(&directory, &[[600.0, 600.0, 640.0, 615.0]]);
    directory.run_json("reconstruct tiles -o whole");
    directory.run_json("reconstruct tiles -o clipped --boundary boundary.geojson");
    let [whole, clipped] = ["whole", "clipped"].map(|name| Scene::load(&directory.get_path(name)).unwrap().trees);
    assert!((5..whole.len() / 2).contains(&clipped.len()));
    assert!(
        clipped.iter().all(|tree| whole.iter().any(|other| (other.id, other.position) == (tree.id, tree.position)))
    );
    directory.run_json("export whole -o truth.geojson");
    assert_eq!(directory.run_json("evaluate clipped --truth truth.geojson")["recall"], 1.0);
}

#[test]
fn compartment_area_is_the_surveyed_area_of_all_its_parts() {
    let directory = write_tiles(0.0);
    write_boundary(&directory, &[[0.0, 0.0, 10.0, SIDE_M], [10.0, 0.0, 90.0, SIDE_M]]);
    directory.run_json("reconstruct tiles/a.tif -o bounded --boundary boundary.geojson");
    let scene = Scene::load(&directory.get_path("bounded")).unwrap();
    let stand = measure_area(&scene, &scene.plot.compartments[1].outline);
    assert_close(stand.area_ha, (SIDE_M - 10.0) * SIDE_M / 10_000.0, 0.002);

    directory.run_json("reconstruct tiles/a.tif -o scene");
    let parts = MultiPolygon::new([[0.0, 0.0, 5.0, SIDE_M], [15.0, 0.0, SIDE_M, SIDE_M]].map(create_rectangle).into());
    let to_degrees = Crs::create_conversion(Some(&Crs::from_epsg(32633)), Some(&Crs::from_epsg(4326))).unwrap();
    let in_degrees =
        geo::MapCoords::map_coords(&parts, |point| geo::Coord::from(to_degrees(point.x_y().into()).to_array()));
    let package = GeoPackageFile::open_for_update(&directory.get_path("scene/trees.gpkg")).unwrap();
    let features = [(in_degrees.into(), vec![Cell::from_text("outer")])].into_iter();
    package
        .write_layer(
            "compartments",
            LayerGeometry::Polygon,
            Some(&Crs::from_epsg(4326)),
            &[("name", CellType::Text)],
            features,
        )
        .unwrap();
    package.commit_transaction().unwrap();
    let scene = Scene::load(&directory.get_path("scene")).unwrap();
    let outer = measure_area(&scene, &scene.plot.compartments[0].outline);
    let middle = measure_area(&scene, &create_rectangle([5.0, 0.0, 15.0, SIDE_M]).into());
    assert_eq!(outer.tree_count + middle.tree_count, scene.trees.len());
    assert_close(outer.area_ha + middle.area_ha, scene.compute_stand().area_ha, 0.001);
}

#[test]
fn dead_trees_are_reported_separately() {
    let directory = TestDirectory::new();
    let live_rows = "x,y,dbh_cm,height_m,species,status\n1,2,30,20,oak,alive\n11,2,30,20,oak,alive\n";
    directory.write_file("stems.csv", format!("{live_rows}5,9,100,30,oak,dead\n"));
    directory.run_json("import stems.csv -o scene --area-ha 0.1");
    let stand = Scene::load(&directory.get_path("scene")).unwrap().compute_stand();
    assert_eq!((stand.tree_count, stand.dead_tree_count, stand.stems_per_ha, stand.mean_height_m), (3, 1, 20.0, 20.0));
    assert_close(stand.volume_m3_per_ha, 12.723, 1e-3);
    assert_close(stand.dead_volume_m3_per_ha, 106.03, 1e-3);
    assert!(directory.read_text("scene/report.html").contains("<dt>Dead volume</dt><dd>106 m³/ha</dd>"));
}
