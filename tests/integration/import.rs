use crownscape::scene::{Scene, Tree};

use crate::command::{TestDirectory, get_shared_path};

const CLEAN: &str = "id,x,y,species,dbh_cm,height_m\n1,10.5,3,Picea abies,31.5,24\n2,14,8.25,Fagus sylvatica,45,\n";

fn import_table(directory: &TestDirectory, text: &str, options: &str) -> (Vec<Tree>, String) {
    directory.write_file("stems.csv", text);
    let notes =
        directory.run_json(format!("import stems.csv -o scene --overwrite {options}").trim_end())["notes"].to_string();
    (Scene::load(&directory.get_path("scene")).unwrap().trees, notes)
}

#[test]
fn other_spellings_units_and_separators_give_the_same_trees() {
    let directory = TestDirectory::new();
    let (clean, notes) = import_table(&directory, CLEAN, "");
    assert!(notes.contains("1 heights, 2 crown widths"), "{notes}");
    assert_eq!(
        clean.iter().map(|tree| tree.sizes.height_m.source.to_string()).collect::<Vec<_>>(),
        ["imported", "allometry"]
    );
    for (text, options) in [
        (
            "id,x,y,species,dbh,height\n,m,m,,(mm),[m]\n1,10.5,3,Picea abies,315,24\n2,14,8.25,Fagus sylvatica,450,\nMeasured in May\n",
            "",
        ),
        (
            "\u{feff}Plot 7, spring;;\r\n\r\nTree ID;Easting;Northing;Species;DBH (mm);H\r\n1;10,5;3;Picea abies;315;24\r\n;;;;;\r\n2;14;8,25;Fagus sylvatica;450;NA\r\n",
            "",
        ),
        (
            "no\ta\tb\tart\tdurchmesser\tht\n1\t10.5\t3\tPicea abies\t0.315\t24\n2\t14\t8.25\tFagus sylvatica\t0.45\t0\n",
            "--column x=a --column y=b --column species=art --column dbh_m=durchmesser",
        ),
    ] {
        assert_eq!(import_table(&directory, text, options).0, clean, "{text}");
    }
}

#[test]
fn each_unusable_row_and_value_is_reported_and_other_columns_are_kept_as_text() {
    let directory = TestDirectory::new();
    let (trees, notes) = import_table(
        &directory,
        "x,y,dbh_cm,tag no,Remark\n0,0,20,007,=1+1\n,,20,008,\n,,21,009,\n3,3,big,010,\n4,4,-5,011,\n9e6,0,20,012,\n5,5,25,013,ok\n",
        "",
    );
    assert_eq!(
        trees.iter().map(|tree| tree.sizes.dbh_cm.source.is_measured()).collect::<Vec<_>>(),
        [true, false, false, true]
    );
    for words in
        ["(no position): lines 3-4", "“big” under dbh_cm is not a number): line 5", "dbh_cm is -5", "over 50 km"]
    {
        assert!(notes.contains(words), "{words}: {notes}");
    }
    assert!(directory.read_text("scene/trees.csv").contains(",007,'=1+1\n"));
    assert_eq!(trees[1].attributes.get("source_dbh_cm").as_text(), Some("big"));
}

#[test]
fn what_is_ambiguous_is_refused_with_the_remedy() {
    let directory = TestDirectory::new();
    for (text, words) in [
        ("x,y,dbh,h\n0,0,310,22\n4,4,280,21\n", "dbh_mm=dbh"),
        ("a,b,dbh\n0,0,31\n", "--column x="),
        ("x,y,dbh_cm,DBH (cm)\n0,0,31,32\n", "several columns for dbh"),
        ("x,y,dbh_cm\n", "no rows"),
        ("xmin,ymin,xmax,ymax\n0,0,30,40\n", "--gsd"),
    ] {
        directory.write_file("stems.csv", text);
        directory.assert_fails("import stems.csv -o scene", words);
    }
}

#[test]
fn four_radii_make_a_lopsided_crown_and_elevations_a_slope() {
    let directory = TestDirectory::new();
    let rows: String = (0..25)
        .map(|tree| format!("{},{},{},30,1,4,2,3\n", tree % 5 * 10, tree / 5 * 10, 500 + tree % 5 * 3))
        .collect();
    import_table(&directory, &format!("x,y,elevation,dbh_cm,rn_m,re_m,rs_m,rw_m\n{rows}"), "");
    let Scene { plot, trees } = Scene::load(&directory.get_path("scene")).unwrap();
    let bounds = geo::BoundingRect::bounding_rect(&trees[0].crown.outline).unwrap();
    assert!(
        [bounds.max().y - 1.0, bounds.max().x - 4.0, bounds.min().y + 2.0, bounds.min().x + 3.0]
            .iter()
            .all(|miss| miss.abs() < 1e-6)
    );
    assert!((plot.get_stem_base(trees[4].position).y - plot.get_stem_base(trees[0].position).y - 12.0).abs() < 0.5);
}

#[test]
fn boxes_in_pixels_become_crowns_in_metres() {
    let directory = TestDirectory::new();
    let (trees, _) = import_table(
        &directory,
        "xmin,ymin,xmax,ymax,label,score\n100,200,160,240,Tree,0.8\n",
        "--gsd 0.1 --species oak",
    );
    assert!(trees[0].position.0.abs_diff_eq([13.0, -22.0].into(), 1e-6) && (trees[0].crown.width_m - 5.0).abs() < 1e-6);
    assert_eq!((trees[0].detection.score, &*trees[0].taxon.name), (Some(0.8), "oak"));
}

#[test]
#[ignore = "needs ../shared"]
fn the_published_stem_maps_import_whole() {
    let directory = TestDirectory::new();
    for (table, trees, plots, code) in [
        ("tables/belgium_stem_map.csv", 313, 2, None),
        ("tables/germany_stem_map.csv", 1491, 12, Some(32632)),
        ("tables/oregon_stem_map.csv", 2314, 0, None),
        ("lidar/chablais/trees.csv", 110, 0, None),
    ] {
        let path = get_shared_path(&format!("data/{table}"));
        let (read, _) = import_table(&directory, &std::fs::read_to_string(path).unwrap(), "");
        let plot = Scene::load(&directory.get_path("scene")).unwrap().plot;
        assert_eq!(
            (read.len(), plot.compartments.len(), plot.georeference.crs.and_then(|crs| crs.get_epsg_code())),
            (trees, plots, code),
            "{table}"
        );
    }
}
