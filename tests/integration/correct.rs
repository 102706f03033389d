//! Corrections, undo history and persistence, through the library API.

use bevy::math::DVec2;
use bevy::prelude::{App, Command};
use crownscape::geo::Cell;
use crownscape::inventory::report::render_report;
use crownscape::scene::{
    Amendment, Column, Conflict, Correction, Estimate, History, MergeSide, Provenance, Scene, Stand, Thinning,
    ThinningMethod, Tree, TreeEntityMap, TreeId, get_tree, get_tree_cells, run_until_idle,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::command::TestDirectory;

/// Two crowns 4 m wide whose stems are 2 m apart, and one isolated tree.
const STEMS: &str = "id,x,y,species,dbh_cm,height_m,crown_width_m,note\n\
    1,0,0,spruce,30,20,4,a\n2,2,0,spruce,40,26,4,b\n3,20,20,beech,50,24,8,c\n";

pub fn open_scene(directory: &TestDirectory) -> App {
    let mut app = App::new();
    app.add_plugins(crownscape::plugin);
    Scene::load(&directory.get_path("scene")).unwrap().spawn(app.world_mut());
    run_until_idle(&mut app).unwrap();
    app
}

pub fn create_imported_scene() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", STEMS);
    directory.run_json("import stems.csv -o scene --area-ha 0.01");
    directory
}

/// Saves through the viewer's code path, and loads the result.
fn try_save_scene(
    app: &mut App,
    directory: &TestDirectory,
    conflict_winner: Option<MergeSide>,
) -> Result<Scene, Vec<Conflict>> {
    run_until_idle(app).unwrap();
    let amendment = Amendment { conflict_winner, ..History::create_amendment(app.world()) };
    let plot = Scene::from_world(app.world_mut()).unwrap().plot;
    let result = Scene::apply_amendment(&directory.get_path("scene"), plot, &amendment, render_report).unwrap()?;
    History::record_save(app.world_mut(), &amendment, result);
    assert!(!app.world().resource::<History>().has_unsaved_changes);
    Ok(Scene::load(&directory.get_path("scene")).unwrap())
}

pub fn save_scene(app: &mut App, directory: &TestDirectory) -> Scene {
    try_save_scene(app, directory, None).unwrap()
}

pub fn edit_tree(app: &mut App, id: u64, edit: impl FnOnce(&mut Tree)) {
    let mut tree = get_tree(app.world(), TreeId(id)).unwrap();
    edit(&mut tree);
    Correction::put("Edit", [tree]).apply(app.world_mut());
}

/// Every stored value of each tree, as text, with its outline.
pub fn to_stored_values(trees: &[Tree]) -> Vec<(Vec<(String, String)>, geo::Polygon)> {
    let columns = Column::list_for_trees(trees);
    let to_values = |tree: &Tree| {
        let named = columns
            .iter()
            .zip(get_tree_cells(tree, &columns))
            .map(|(column, cell)| (column.name.to_string(), cell.to_string()));
        let mut values: Vec<_> = named.filter(|(_, value)| !value.is_empty()).collect();
        values.sort();
        (values, tree.crown.outline.clone())
    };
    trees.iter().map(to_values).collect()
}

/// A proptest configuration with `cases` cases and a fixed seed.
pub fn create_seeded_config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

#[test]
fn stand_metrics_match_their_formulas() {
    let stand = Scene::load(&create_imported_scene().get_path("scene")).unwrap().compute_stand();
    let assert_close = |actual: f64, expected: f64, tolerance: f64| {
        assert!((actual / expected - 1.0).abs() < tolerance, "{actual}, expected {expected}");
    };
    assert_close(stand.basal_area_m2_per_ha, 39.27, 1e-3);
    assert_close(stand.volume_m3_per_ha, 422.70, 1e-3);
    assert_close(stand.biomass_t_per_ha, 307.1, 1e-3);
    assert_close(stand.quadratic_mean_dbh_cm, 40.825, 1e-3);
    assert_eq!(stand.dominant_height_m, 24.0);
    // Two discs minus their intersection, plus a third, all as 24-sided polygons.
    assert_close(100.0 * stand.crown_cover, 0.9886 * (25.13 - 4.91 + 50.27), 0.02);
}

#[derive(Clone, Debug)]
enum EditorAction {
    Move(DVec2),
    Split(f64),
    Delete,
    Merge,
    Add(DVec2, f64),
    Rename,
    SetDbh(f64),
    SetNote(String),
}

fn generate_action() -> impl Strategy<Value = EditorAction> {
    let generate_offset = || (-9.0..9.0, -9.0..9.0).prop_map(DVec2::from);
    prop_oneof![
        generate_offset().prop_map(EditorAction::Move),
        (0.0..3.0).prop_map(EditorAction::Split),
        Just(EditorAction::Delete),
        Just(EditorAction::Merge),
        (generate_offset(), 1.0..9.0).prop_map(|(offset, width_m)| EditorAction::Add(offset, width_m)),
        Just(EditorAction::Rename),
        (5.0..90.0).prop_map(EditorAction::SetDbh),
        "[=a-zé,\"]{0,4}".prop_map(EditorAction::SetNote),
    ]
}

fn create_correction(app: &mut App, index: usize, action: EditorAction) -> Correction {
    let (Scene { plot, trees }, next_id) =
        (Scene::from_world(app.world_mut()).unwrap(), app.world().resource::<TreeEntityMap>().get_next_id());
    let mut tree = trees[index % trees.len()].clone();
    let position = tree.position.0;
    match action {
        EditorAction::Move(offset) => tree = tree.with_position(position + offset, &plot),
        EditorAction::Split(angle) => {
            let halves = tree.split_along_line([position, position + DVec2::from_angle(angle)], next_id, &plot);
            return Correction::put("", halves.into_iter().flatten());
        }
        EditorAction::Delete if trees.len() > 1 => {
            return Correction { delete: vec![tree.id], ..Correction::default() };
        }
        EditorAction::Merge if trees.len() > 1 => {
            let merged = Tree::from_merged_trees(&trees[..2], &plot).unwrap();
            let delete = trees[..2].iter().map(|tree| tree.id).filter(|&id| id != merged.id).collect();
            return Correction { delete, ..Correction::put("", [merged]) };
        }
        EditorAction::Add(offset, width_m) => {
            tree = Tree::from_neighbours(
                next_id,
                position + offset,
                Some(width_m),
                trees.iter().map(Tree::as_parts),
                &plot,
            )
            .unwrap();
        }
        EditorAction::SetDbh(dbh_cm) => tree.sizes.dbh_cm = Estimate::new(dbh_cm, Provenance::USER),
        EditorAction::SetNote(note) => tree.attributes.set("note", Cell::from_text(&note)),
        _ => tree = Thinning::with_mark(tree.with_species("birch", Provenance::USER), true),
    }
    Correction::put("", [tree])
}

proptest! {
    #![proptest_config(create_seeded_config(24))]

    #[test]
    fn corrections_round_trip_through_undo_redo_and_save(
        steps in prop::collection::vec((any::<usize>(), generate_action(), prop::bool::weighted(0.2)), 1..12),
    ) {
        let (directory, step_count) = (create_imported_scene(), steps.len());
        let mut app = open_scene(&directory);
        let initial_trees = Scene::from_world(app.world_mut()).unwrap().trees;
        for (index, action, is_saved) in steps {
            create_correction(&mut app, index, action).apply(app.world_mut());
            is_saved.then(|| save_scene(&mut app, &directory));
        }
        let final_trees = Scene::from_world(app.world_mut()).unwrap().trees;
        (0..step_count).for_each(|_| History::undo(app.world_mut()));
        prop_assert_eq!(&Scene::from_world(app.world_mut()).unwrap().trees, &initial_trees);
        prop_assert_eq!(to_stored_values(&save_scene(&mut app, &directory).trees), to_stored_values(&initial_trees));
        (0..step_count).for_each(|_| History::redo(app.world_mut()));
        prop_assert_eq!(&Scene::from_world(app.world_mut()).unwrap().trees, &final_trees);
        prop_assert_eq!(to_stored_values(&save_scene(&mut app, &directory).trees), to_stored_values(&final_trees));
    }
}

#[test]
fn a_split_keeps_the_area_and_the_larger_half_keeps_the_id() {
    let Scene { plot, trees } = Scene::load(&create_imported_scene().get_path("scene")).unwrap();
    let [large, small] =
        trees[2].split_along_line([DVec2::new(21.0, 0.0), DVec2::new(21.0, 1.0)], TreeId(9), &plot).unwrap();
    assert!((large.crown.area_m2 + small.crown.area_m2 - trees[2].crown.area_m2).abs() < 1e-3);
    assert!((large.id.0, small.id.0) == (3, 9) && large.position.0.x < 20.0 && small.position.0.x > 21.0);
    assert!(trees[2].split_along_line([DVec2::ZERO, DVec2::Y], TreeId(9), &plot).is_none());
}

#[test]
fn a_split_leaves_the_measurements_on_one_half() {
    let Scene { plot, trees } = Scene::load(&create_imported_scene().get_path("scene")).unwrap();
    let [large, small] =
        trees[2].split_along_line([DVec2::new(21.0, 0.0), DVec2::new(21.0, 1.0)], TreeId(9), &plot).unwrap();
    assert_eq!((&large.sizes, &large.attributes), (&trees[2].sizes, &trees[2].attributes));
    assert!(small.sizes.get_height_and_dbh().iter().all(|size| size.source.is_modelled()));
    assert!(small.sizes.dbh_cm.value < 40.0 && small.sizes.height_m.value < 24.0);
    assert_eq!(small.attributes.get("note"), &Cell::Empty);
}

#[test]
fn a_merge_keeps_the_measured_tree() {
    let Scene { plot, mut trees } = Scene::load(&create_imported_scene().get_path("scene")).unwrap();
    (trees[1].sizes.height_m.source, trees[1].sizes.dbh_cm.source) = (Provenance::TPRN, Provenance::TPRN);
    let merged = Tree::from_merged_trees(&trees[..2], &plot).unwrap();
    assert_eq!((merged.id, &merged.sizes), (trees[0].id, &trees[0].sizes));
}

#[test]
fn an_added_tree_gets_sizes_from_its_crown_width() {
    let Scene { plot, trees } = Scene::load(&create_imported_scene().get_path("scene")).unwrap();
    let add_tree = |width_m| {
        Tree::from_neighbours(TreeId(4), DVec2::new(22.0, 22.0), Some(width_m), trees.iter().map(Tree::as_parts), &plot)
            .unwrap()
    };
    let [small, large] = [2.0, 8.0].map(add_tree);
    assert!(small.sizes.dbh_cm.value < 20.0 && small.sizes.height_m.value < 20.0, "{:?}", small.sizes);
    assert!((30.0..70.0).contains(&large.sizes.dbh_cm.value), "{:?}", large.sizes);
    assert!(small.taxon.name == "beech" && small.taxon.source.is_modelled() && small.crown.source.is_measured());
}

#[test]
fn saving_keeps_concurrent_gis_edits() {
    let directory = create_imported_scene();
    let mut app = open_scene(&directory);
    directory.execute_sql(
        "scene",
        "ALTER TABLE stems ADD COLUMN owner TEXT; UPDATE stems SET owner = 'parish', dbh_cm = 44 WHERE id = 2;
         UPDATE stems SET owner = 'state' WHERE id = 3; INSERT INTO stems (geom) SELECT geom FROM stems WHERE id = 1",
    );
    let added =
        Tree { id: app.world().resource::<TreeEntityMap>().get_next_id(), ..get_tree(app.world(), TreeId(3)).unwrap() };
    let renamed = get_tree(app.world(), TreeId(3)).unwrap().with_species("oak", Provenance::USER);
    Correction::put("", [added, renamed]).apply(app.world_mut());
    for _ in 0..2 {
        let trees = save_scene(&mut app, &directory).trees;
        let positions: Vec<_> = trees.iter().map(|tree| (tree.id.0, tree.position.0.x)).collect();
        assert_eq!(positions, [(1, 0.0), (2, 2.0), (3, 20.0), (4, 20.0), (5, 0.0)]);
        assert_eq!((trees[1].sizes.dbh_cm.value, trees[1].attributes.get("owner").as_text()), (44.0, Some("parish")));
        assert_eq!((&*trees[2].taxon.name, trees[2].attributes.get("owner").as_text()), ("oak", Some("state")));
        assert_eq!(to_stored_values(&Scene::from_world(app.world_mut()).unwrap().trees), to_stored_values(&trees));
    }
}

#[test]
fn edits_of_different_columns_of_one_tree_merge_and_undo_keeps_the_other_edit() {
    let directory = create_imported_scene();
    let mut app = open_scene(&directory);
    directory.execute_sql("scene", "UPDATE crowns SET dbh_cm = 55 WHERE id = 2; DELETE FROM stems WHERE id = 1");
    edit_tree(&mut app, 2, |tree| *tree = Thinning::with_mark(tree.clone(), true));
    for expected_mark in [true, false] {
        let trees = save_scene(&mut app, &directory).trees;
        assert_eq!((trees[0].id.0, Thinning::is_marked(&trees[0].as_parts())), (2, expected_mark));
        assert_eq!(trees[0].sizes.dbh_cm, Estimate::new(55.0, Provenance::USER));
        assert!(get_tree(app.world(), TreeId(1)).is_none());
        History::undo(app.world_mut());
    }
}

#[test]
fn a_conflict_blocks_the_save_until_a_side_is_chosen() {
    for (winner, expected_cm, expected_count) in [(MergeSide::Local, 41.0, 2), (MergeSide::Stored, 55.0, 3)] {
        let directory = create_imported_scene();
        let mut app = open_scene(&directory);
        directory.execute_sql(
            "scene",
            "UPDATE crowns SET dbh_cm = 55 WHERE id = 2; UPDATE stems SET note = 'veteran' WHERE id = 3",
        );
        edit_tree(&mut app, 2, |tree| tree.sizes.dbh_cm = Estimate::new(41.0, Provenance::USER));
        Correction { delete: vec![TreeId(3)], ..Correction::default() }.apply(app.world_mut());
        let files_before = directory.read_files("scene");
        let conflicts = try_save_scene(&mut app, &directory, None).err().unwrap();
        assert_eq!(
            conflicts.iter().map(Conflict::to_string).collect::<Vec<_>>(),
            ["tree 2: dbh_cm is 41 here and 55 in the file", "tree 3: tree is deleted here and changed in the file"]
        );
        assert!(directory.read_files("scene") == files_before);
        let trees = try_save_scene(&mut app, &directory, Some(winner)).unwrap().trees;
        assert_eq!((trees[1].sizes.dbh_cm.value, trees.len()), (expected_cm, expected_count));
        assert_eq!(to_stored_values(&Scene::from_world(app.world_mut()).unwrap().trees), to_stored_values(&trees));
    }
}

#[test]
fn a_save_into_a_replaced_scene_is_rejected() {
    let directory = create_imported_scene();
    let mut app = open_scene(&directory);
    directory.write_file("other.csv", STEMS);
    directory.run_json("import other.csv -o scene --overwrite");
    let plot = Scene::from_world(app.world_mut()).unwrap().plot;
    let error =
        Scene::apply_amendment(&directory.get_path("scene"), plot, &Amendment::default(), render_report).err().unwrap();
    assert!(error.to_string().contains("was replaced by another scene"));
}

#[test]
fn thinning_removes_the_requested_basal_area_fraction_by_size() {
    let directory = TestDirectory::new();
    directory.run_json("synth --scene --area-ha 0.3 -o scene");
    let Scene { plot, trees } = Scene::load(&directory.get_path("scene")).unwrap();
    let stand: Vec<_> = trees.iter().map(Tree::as_parts).collect();
    let before = Stand::from_trees(stand.iter().copied(), &plot, None);
    let [below, above, ..] =
        [ThinningMethod::FromBelow, ThinningMethod::FromAbove, ThinningMethod::Crowded, ThinningMethod::Proportional]
            .map(|method| {
                let cut =
                    Thinning { method, basal_area_fraction: 0.3, ..Thinning::default() }.select_trees(&stand, &plot);
                let after = Stand::from_trees(stand.iter().copied().filter(|tree| !cut.contains(tree.id)), &plot, None);
                assert!((after.basal_area_m2_per_ha / before.basal_area_m2_per_ha - 0.7).abs() < 0.015, "{method:?}");
                after.quadratic_mean_dbh_cm
            });
    assert!(below > before.quadratic_mean_dbh_cm && before.quadratic_mean_dbh_cm > above);
}
