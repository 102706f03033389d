//! The table reader, through each command that uses it.

use std::fmt::Write;

use crownscape::bevy::math::DVec2;
use crownscape::scene::{Provenance, Scene, Tree, Vitality, is_tree_in_area};

use crate::command::TestDirectory;

/// A header, and `count` rows whose positions are on a 5 m grid and whose other cells come from `make_cells`.
fn make_table(header: &str, count: u32, make_cells: impl Fn(u32) -> String) -> String {
    (0..count).fold(format!("{header}\n"), |table, index| {
        format!("{table}{},{},{}\n", 5 * (index % 5), 5 * (index / 5), make_cells(index))
    })
}

fn import_file(directory: &TestDirectory, arguments: &str) -> (Scene, String) {
    let _ = std::fs::remove_dir_all(directory.get_path("imported"));
    let notes = directory.run_json(&format!("import -o imported {}", arguments.trim_end()))["notes"].to_string();
    (Scene::load(&directory.get_path("imported")).unwrap(), notes)
}

fn import_text(text: &str, options: &str) -> (Scene, String) {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", text);
    import_file(&directory, &format!("stems.csv {options}"))
}

fn get_sizes(tree: &Tree) -> [f64; 2] {
    [tree.sizes.dbh_cm.value, tree.sizes.height_m.value]
}

fn count_dead_trees(scene: &Scene) -> usize {
    scene.trees.iter().filter(|tree| tree.taxon.get_vitality(&scene.plot.library) == Vitality::Dead).count()
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected} is not in {text}");
}

/// Writes a blank 40 × 40 m image with 0.1 m pixels, whose top-left corner is at (1000, 2000).
fn write_image(directory: &TestDirectory) {
    image::RgbImage::from_pixel(400, 400, image::Rgb([60, 90, 50])).save(directory.get_path("plot.png")).unwrap();
    directory.write_file("plot.pgw", "0.1\n0\n0\n-0.1\n1000.05\n1999.95\n");
}

#[test]
fn units_come_from_names_cells_and_conventions() {
    for (header, cells) in [
        ("X in m,Y in m,DBH in cm,Height in m", "25.4,18.29"),
        ("x,y,DBHmm,Höhe [dm]", "254,182.9"),
        ("x,y,Stem,Total\n,,diameter (mm),height (m)", "254,18.29"),
        ("x,y,D130,height", "10 in,60'0\""),
        ("x,y,dbh_2019,DBH 2024,altura", "11,25.4,18.29 m"),
        ("x,y,DIA,HT,STATUSCD", "10,60,1"),
        ("gx,gy,dbh,height,quadrat", "254,18.29,0101"),
        ("x,y,circumference,height,natural", "0.798,18.29,tree"),
    ] {
        let (scene, _) = import_text(&make_table(header, 6, |_| cells.to_owned()), "");
        assert_eq!(
            (get_sizes(&scene.trees[5]), scene.trees[5].position.0),
            ([25.4, 18.29], DVec2::new(0.0, 5.0)),
            "{header}"
        );
    }
    let (scene, notes) = import_text(&make_table("x,y,dbh,max height,crs", 3, |_| "30,20,25832".to_owned()), "");
    assert_contains(&notes, "Not read as sizes: max height");
    assert!(scene.trees[0].crown.source.is_modelled());
}

#[test]
fn every_command_rejects_an_implausible_unit_and_accepts_the_suggested_option() {
    let directory = TestDirectory::new();
    let make_stems = |header, sizes: &str| make_table(header, 20, |_| format!("{sizes},4"));
    directory.write_file("right.csv", make_stems("x,y,dbh_cm,height_m,cw", "30,21"));
    directory.run_json("import right.csv -o scene");
    for (header, sizes, option) in [
        ("x,y,dbh,height,cw", "300,21", "dbh_mm=dbh"),
        ("x,y,dbh_cm,height,cw", "300,21", "dbh_mm=dbh_cm"),
        ("x,y,dbh_m,height_m,cw", "30,21", "dbh_cm=dbh_m"),
        ("x,y,girth,height,cw", "0.9425,21", "girth_m=girth"),
        ("x,y,dbh_cm,height,cw", "30,68.9", "height_ft=height"),
        ("x,y,dbh_cm,height_m,cw", "30,2100", "height_cm=height_m"),
    ] {
        directory.write_file("wrong.csv", make_stems(header, sizes));
        for command in [
            "import wrong.csv -o out",
            "evaluate scene --truth wrong.csv",
            "crown-width predict wrong.csv --model dahurian-larch -o out.csv",
            "crown-profile predict wrong.csv -o out.csv",
        ] {
            directory.assert_fails(command, &format!("give --column \"{option}\""));
        }
        let scores = directory.run_json(&format!("evaluate scene --truth wrong.csv --column {option}"));
        assert!(["height_m", "dbh_cm"].iter().all(|size| scores[size]["mae"].as_f64().unwrap() < 0.01), "{scores}");
    }
    let large_tree_table = make_stems("x,y,dbh,height,cw", "200,20");
    assert_eq!(get_sizes(&import_text(&large_tree_table, "--column dbh_cm=dbh").0.trees[0]), [200.0, 20.0]);
}

#[test]
fn an_unusable_optional_value_is_reported_and_keeps_its_tree() {
    let table = make_table("x,y,dbh,height,crown_width,z", 20, |index| match index {
        1 => "999,20,4,510".to_owned(),
        2 => "10 12,-9999,4,510".to_owned(),
        3 => "30,20,wide,0".to_owned(),
        4 => "30,400,4,-9999".to_owned(),
        _ => "30,20,4,510".to_owned(),
    });
    let (Scene { plot, trees }, notes) = import_text(&table, "");
    assert_eq!(trees.len(), 20);
    assert!(trees.iter().all(|tree| tree.sizes.dbh_cm.value < 60.0 && tree.sizes.height_m.value < 30.0));
    assert!(trees.iter().all(|tree| plot.get_stem_base(tree.position).y.abs() < 0.01));
    assert!(trees[1].sizes.dbh_cm.source.is_modelled() && trees[3].crown.source.is_modelled());
    for expected in ["999 under dbh marks a missing value): line 3", "“10 12” under dbh", "(0 under z", "is 400"] {
        assert_contains(&notes, expected);
    }
    let (scene, _) = import_text(&make_table("x,y,dbh_mm", 3, |index| [850, 999, 900][index as usize].to_string()), "");
    assert_eq!(scene.trees[1].sizes.dbh_cm.value, 99.9);
}

#[test]
fn statuses_distinguish_live_dead_and_absent_trees() {
    for (column, codes) in [
        ("STATUSCD", ["1", "1", "2", "3", "0"]),
        ("status", ["Alive", "Live with dead top", "Dead", "Stump", "cut"]),
        ("plantStatus", ["Live", "\"Live, broken bole\"", "Standing dead", "Downed", "\"Lost, fate unknown\""]),
        ("status", ["A", "", "D", "M", "P"]),
    ] {
        let table = make_table(&format!("x,y,dbh_cm,{column}"), 5, |index| format!("30,{}", codes[index as usize]));
        let (scene, notes) = import_text(&table, "");
        assert_eq!((scene.trees.len(), count_dead_trees(&scene)), (3, 1), "{codes:?}");
        assert_contains(&notes, "is not a standing tree");
    }
    let table = make_table("x,y,dbh_cm,status", 6, |index| format!("30,{}", 7 + index % 3));
    assert_contains(&import_text(&table, "").1, "Unknown status codes under status: 7, 8, 9");
    let (scene, notes) = import_text(&table, "--status 7=live --status 8=dead --status 9=absent");
    assert_eq!((scene.trees.len(), count_dead_trees(&scene), notes.contains("Unknown")), (4, 2, false));
}

#[test]
fn a_tree_is_read_from_its_latest_census_and_its_stems_are_kept() {
    let mut table = "tree,year,x,y,dbh_cm,status\n".to_owned();
    for (year, tree) in [2024, 2014].into_iter().flat_map(|year| (0..6).map(move |tree| (year, tree))) {
        let status = if (year, tree) == (2024, 5) { "removed" } else { "live" };
        writeln!(table, "{tree},{year},{},{},{},{status}", 5 * tree, tree % 2 * 7, year - 1990).unwrap();
    }
    table += "0,2024,0,0,12,live\n1,2024,5,7,34,live\n";
    let list_dbhs = |scene: Scene| scene.trees.iter().map(|tree| tree.sizes.dbh_cm.value).collect::<Vec<_>>();
    let (scene, notes) = import_text(&table, "");
    assert_eq!(list_dbhs(scene), [34.0, 34.0, 34.0, 34.0, 34.0, 12.0]);
    assert_contains(&notes, "tells equal stems apart): line 15");
    assert_eq!(list_dbhs(import_text(&table, "--census 2014").0), [24.0; 6]);

    let directory = TestDirectory::new();
    directory.write_file("stems.csv", table.replace("status", "status,hdom_m").replace("live", "live,20"));
    assert_eq!(directory.run_json("crown-width predict stems.csv --model dahurian-larch -o out.csv")["trees"], 6);
}

#[test]
fn swapped_axes_and_degrees_are_corrected() {
    let make_points = |header: &str, origin: [f64; 2], step: f64| {
        (0..12).fold(format!("{header}\n"), |table, index| {
            format!("{table}{},{}\n", origin[0] + step * f64::from(index % 4), origin[1] + step * f64::from(index / 4))
        })
    };
    for (table, options, expected, note) in [
        (
            make_points("X,Y", [5_362_000.0, 3_573_000.0], 5.0),
            "--crs EPSG:31467",
            [3_573_000.0, 5_362_000.0],
            "swapped",
        ),
        (make_points("x,y", [9.0, 0.001], 1e-4), "--crs EPSG:32632", [500_000.0, 110.53], "are degrees"),
        (make_points("x,y", [45.0, 9.0], 1e-4), "--crs EPSG:25832", [500_000.0, 4_982_950.4], "swapped"),
        (make_points("lon,lat", [47.5, -122.25], 1e-4), "", [-122.25, 47.5], "swapped"),
        (make_points("x,y", [974_353.0, 6_581_642.0], 5.0), "--crs EPSG:2154", [974_353.0, 6_581_642.0], "hull"),
        (make_points("x,y", [966_000.0, 6_276_000.0], 5.0), "--crs EPSG:3857", [966_000.0, 6_276_000.0], "hull"),
    ] {
        let (scene, notes) = import_text(&table, options);
        assert!(scene.trees[0].position.0.distance(expected.into()) < 0.1, "{table}: {:?}", scene.trees[0].position);
        assert_contains(&notes, note);
        assert!(!notes.contains("area of use"), "{notes}");
    }
}

#[test]
fn an_ambiguous_separator_needs_the_decimal_option() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "x\ty\tdbh\n432,100\t387,250\t30\n432,112\t387,262\t31\n");
    directory.assert_fails("import stems.csv -o out --crs EPSG:27700", "line 2: “432,100” under x has two readings");
    let (scene, _) = import_file(&directory, "stems.csv --crs EPSG:27700 --decimal point");
    assert_eq!(scene.trees[1].position.0, DVec2::new(432_112.0, 387_262.0));
    directory.write_file("latin.csv", b"x,y,plot\n1,2,S\xfcd\n");
    directory.assert_fails("import latin.csv -o out", "line 2 is not valid UTF-8");
}

#[test]
fn names_are_merged_across_case_and_unicode_form_but_codes_are_not() {
    let plots = ["Süd", "SÜD", "Su\u{308}d", "Süd", "1.1", "1.10"];
    let table = make_table("x,y,plot,species", 6, |index| {
        format!("{},{}", plots[index as usize], if index == 0 { "picea ABIES" } else { "Picea abies" })
    });
    let (scene, _) = import_text(&table, "");
    let names: Vec<_> = scene.plot.compartments.iter().map(|compartment| compartment.name.as_str()).collect();
    assert_eq!((names, scene.trees[0].taxon.name.as_str()), (vec!["1.1", "1.10", "Süd"], "Picea abies"));
    assert_eq!(import_text(&table, "--plot süd").0.trees[2].position.0, DVec2::new(10.0, 0.0));
}

#[test]
fn ids_are_preserved_including_zero_and_missing_ids_are_generated() {
    let (scene, _) = import_text(&make_table("x,y,id", 3, |index| ["0", "", "7"][index as usize].to_owned()), "");
    let ids: Vec<_> = scene.trees.iter().map(|tree| (tree.id.0, tree.position.0.x)).collect();
    assert_eq!(ids, [(0, 0.0), (7, 10.0), (8, 5.0)]);
}

#[test]
fn surveyed_area_is_the_image_for_detections_and_the_hull_for_a_stem_map() {
    let directory = TestDirectory::new();
    write_image(&directory);
    directory.write_file("points.csv", "image_path,x,y,label\nplot.png,100,50,Tree\nplot.png,200,150,Tree\n");
    directory.write_file(
        "polygons.csv",
        "image_path,label,geometry\nplot.png,Tree,\"POLYGON ((80 30, 120 30, 120 70, 80 70, 80 30))\"\n",
    );
    directory
        .write_file("stems.csv", "wkt,dbh\nPOINT (1010 1995),30\nPOINT Z (1020 1995 4),30\nPOINT (1010 1985),30\n");
    for (arguments, area_range_ha) in
        [("points.csv", 0.159..0.161), ("polygons.csv", 0.159..0.161), ("stems.csv --image plot.png", 0.01..0.02)]
    {
        let (scene, _) = import_file(&directory, &format!("{arguments} --gsd 0.1"));
        assert!(scene.trees[0].position.0.distance(DVec2::new(1010.0, 1995.0)) < 0.001, "{arguments}");
        assert!(
            area_range_ha.contains(&scene.plot.surveyed_area.area_ha()),
            "{arguments}: {}",
            scene.plot.surveyed_area.area_ha()
        );
    }
    directory.write_file("bare.csv", "x,y\n100,50\n200,150\n");
    directory.assert_fails("import bare.csv --image plot.png --gsd 0.1 -o out", "if its positions are pixels");
}

#[test]
fn adjacent_plots_have_disjoint_areas_and_trees() {
    // An L-shaped plot, whose hull covers half of the square plot in its corner.
    let mut table = "x,y,plot\n".to_owned();
    for (column, row) in (0..100).map(|index| (index % 10, index / 10)) {
        let plot = if column >= 5 && row >= 5 { "corner" } else { "rest" };
        writeln!(table, "{},{},{plot}", 500_000 + 4 * column, 5_000_000 + 4 * row).unwrap();
    }
    let (Scene { plot, trees }, _) = import_text(&table, "--crs EPSG:32632 --area-ha 0.16");
    for (compartment, tree_count) in plot.compartments.iter().zip([25, 75]) {
        assert_eq!(
            trees.iter().filter(|tree| is_tree_in_area(&tree.as_parts(), Some(&compartment.outline))).count(),
            tree_count
        );
    }
    let areas_ha: Vec<_> =
        plot.compartments.iter().map(|part| plot.surveyed_area.clip_to_region(&part.outline).area_ha()).collect();
    assert!((areas_ha[0] - 0.04).abs() < 0.003 && (areas_ha[0] + areas_ha[1] - 0.16).abs() < 1e-5, "{areas_ha:?}");
}

#[test]
fn the_stand_curve_keeps_a_measured_crown_base() {
    let table = make_table("x,y,dbh_cm,height_m,crown_base_m", 8, |index| {
        ["30,,9", "30,,25"].get(index as usize).unwrap_or(&"30,18,").to_string()
    });
    let (Scene { trees, .. }, _) = import_text(&table, "");
    let sizes = [&trees[0].sizes, &trees[1].sizes];
    assert_eq!(
        sizes.map(|sizes| (sizes.crown_base_m, sizes.crown_base_source.is_measured())),
        [(9.0, true), (25.0, true)]
    );
    assert_eq!((sizes[0].height_m.value, &sizes[0].height_m.source), (18.0, &Provenance::STAND_CURVE));
    assert!(sizes[1].height_m.value > 25.0);
}

#[test]
fn a_round_trip_preserves_provenance_and_modelled_values_are_never_fitted() {
    let directory = TestDirectory::new();
    let mut table = "x,y,species,status,dbh_cm,height_m,crown_width_m,remark\n".to_owned();
    for index in 0..40 {
        let (dbh_cm, status) = (15 + index, if index == 1 { "dead" } else { "live" });
        let sizes = if index % 2 == 0 { format!("{},{}", 10 + index / 2, 2 + index / 8) } else { ",".to_owned() };
        let [x, y] = [500_000 + 5 * (index % 8), 5_000_000 + 5 * (index / 8)];
        writeln!(table, "{x},{y},Picea abies,{status},{dbh_cm},{sizes},=1+1").unwrap();
    }
    directory.write_file("stems.csv", table);
    directory.run_json("import stems.csv -o scene --crs EPSG:32632");
    ["a.geojson", "a.shp"].iter().for_each(|name| drop(directory.run_json(&format!("export scene -o {name}"))));
    let summarise_tree = |tree: &Tree| {
        let texts = ["remark", "dead_species"].map(|name| tree.attributes.get(name).to_string());
        (tree.id, tree.sizes.clone(), tree.taxon.clone(), tree.crown.source.clone(), texts)
    };
    let expected: Vec<_> =
        Scene::load(&directory.get_path("scene")).unwrap().trees.iter().map(summarise_tree).collect();
    assert_eq!(expected[1].4, ["=1+1", "Picea abies"]);
    for name in ["scene/trees.csv", "scene/trees.gpkg", "a.geojson", "a.shp"] {
        let (scene, _) = import_file(&directory, name);
        assert_eq!(scene.trees.iter().map(summarise_tree).collect::<Vec<_>>(), expected, "{name}");
        for source in ["imported", name] {
            assert_eq!(directory.run_json(&format!("crown-width fit {source} --base linear"))["trees"], 20, "{name}");
        }
        assert_eq!(directory.run_json(&format!("evaluate scene --truth {name}"))["height_m"]["count"], 20, "{name}");
    }
    directory.assert_fails("crown-width fit scene --base linear --covariates b0=crown_base_m", "crown_base_m");
    directory.run_json("crown-profile predict scene/trees.csv -o predicted.csv");
    directory.assert_fails("crown-profile train predicted.csv -o model.json", "the radius is predicted");
}

#[test]
fn crown_width_preserves_negative_numbers_and_reports_the_source_of_stand_variables() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "dbh_cm,height_m,longitude\n20,18,-122.3301\n25,20,no fix\n30,n/a,-x\n");
    let result = directory.run_json("crown-width predict stems.csv --model dahurian-larch --plot-area 0.1 -o out.csv");
    assert_contains(&result["notes"].to_string(), "1 of 1 plots have so few trees that they may be subsamples");
    directory.run_json("crown-width predict out.csv --model dahurian-larch -o again.csv");
    for expected in ["\n20,18,-122.3301,", "\n30,,'-x,"] {
        assert_contains(&directory.read_text("again.csv"), expected);
    }
}
