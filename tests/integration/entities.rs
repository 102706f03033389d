//! Trees and forests as entities of a windowless app.

use bevy::prelude::*;
use crownscape::common::progress::NoProgress;
use crownscape::geo::Cell;
use crownscape::growth::{self, Detail, MeshRequest, TreeMesh};
use crownscape::modules::ModuleAttributes;
use crownscape::scene::{
    self, Changes, Estimate, ForestChanges, ForestTrees, GrowthError, InForest, Position, Provenance, Scene, Sizes,
    Stage, Taxon, TreeEntityMap, TreeId, TreeSpec, run_until_idle,
};
use crownscape::synth::{DatasetConfig, Recipe};
use serde_json::Value;

use crate::command::TestDirectory;

fn create_app() -> App {
    let mut app = App::new();
    app.add_plugins((scene::plugin, growth::plugin));
    app
}

fn measure_mesh_size(app: &App, tree: Entity) -> Vec3 {
    let [min, max] = app.world().get::<TreeMesh>(tree).unwrap().0.compute_bounds();
    (max - min).with_y(max.y)
}

#[test]
fn a_spawned_tree_gets_a_mesh_that_follows_its_sizes() {
    let mut app = create_app();
    let spec = TreeSpec { crown_width_m: Some(7.0), ..TreeSpec::new("Norway spruce", 24.0) };
    let tree = app.world_mut().spawn((spec.clone(), MeshRequest::new(Detail::High))).id();
    let tree_without_request = app.world_mut().spawn(spec).id();
    run_until_idle(&mut app).unwrap();
    let size_m = measure_mesh_size(&app, tree);
    assert!((size_m.y - 24.0).abs() < 0.3 && (size_m.x.midpoint(size_m.z) - 7.0).abs() < 0.2, "{size_m}");
    assert!(app.world().get::<TreeMesh>(tree_without_request).is_none());

    // The second `height_m` is set while the mesh task for the first is still running.
    for height_m in [40.0, 12.0] {
        let mut sizes = app.world().get::<Sizes>(tree).unwrap().clone();
        sizes.set_height(Estimate::new(height_m, Provenance::USER));
        sizes.crown_base_m = 3.0;
        app.world_mut().entity_mut(tree).insert(sizes);
        app.update();
    }
    run_until_idle(&mut app).unwrap();
    assert!((measure_mesh_size(&app, tree).y - 12.0).abs() < 0.3);
}

#[test]
fn an_invalid_spec_gets_an_error_until_it_is_corrected() {
    let mut app = create_app();
    for spec in [
        TreeSpec::new("oak", f64::NAN),
        TreeSpec::new("oak", 500.0),
        TreeSpec { crown_base_m: Some(30.0), ..TreeSpec::new("oak", 20.0) },
        TreeSpec { crown_width_m: Some(-4.0), ..TreeSpec::new("oak", 20.0) },
    ] {
        let tree = app.world_mut().spawn(spec.clone()).id();
        run_until_idle(&mut app).unwrap();
        assert!(app.world().entity(tree).contains::<GrowthError>(), "{spec:?}");
        assert!(!app.world().entity(tree).contains::<Sizes>(), "{spec:?}");
        app.world_mut().entity_mut(tree).insert(TreeSpec::new("oak", 20.0));
        run_until_idle(&mut app).unwrap();
        assert!(!app.world().entity(tree).contains::<GrowthError>() && app.world().entity(tree).contains::<Sizes>());
    }
}

#[test]
fn forests_with_equal_tree_ids_are_independent() {
    let directory = TestDirectory::new();
    directory.write_file("stems.csv", "id,x,y,height_m\n1,0,0,19\n2,5,5,22\n");
    directory.run_json("import stems.csv -o scene");
    let (scene, mut app) = (Scene::load(&directory.get_path("scene")).unwrap(), create_app());
    let world = app.world_mut();
    scene.clone().spawn(world);
    let open_tree = world.resource::<TreeEntityMap>().get_entity(TreeId(1));
    let other_forest = world.spawn(Transform::from_xyz(100.0, 0.0, 0.0)).id();
    scene.clone().spawn_as_forest(world, other_forest);
    run_until_idle(&mut app).unwrap();

    let spec = (TreeSpec::new("oak", 9.0), Transform::from_xyz(103.0, 0.0, 4.0), InForest(other_forest));
    let new_tree = app.world_mut().spawn(spec).id();
    app.update();
    let world = app.world_mut();
    assert_eq!(world.get::<ForestChanges>(other_forest).unwrap().trees, [(new_tree, TreeId(3))]);
    let stem_base = scene.plot.get_stem_base(*world.get::<Position>(new_tree).unwrap());
    assert!(stem_base.xz().abs_diff_eq(Vec2::new(3.0, 4.0), 1e-3), "{stem_base}");
    assert!(world.resource::<Changes>().trees.is_empty());
    assert_eq!(world.get::<ForestTrees>(other_forest).unwrap().len(), 3);
    assert_eq!(Scene::from_world(world).unwrap().trees, scene.trees);

    world.despawn(other_forest);
    assert_eq!(world.query::<&TreeId>().iter(world).count(), 2);
    assert_eq!(world.resource::<TreeEntityMap>().get_entity(TreeId(1)), open_tree);
}

#[test]
fn a_spec_keeps_edits_when_it_moves_and_gets_a_new_id_in_another_forest() {
    let mut app = create_app();
    let forest = app.world_mut().spawn(Transform::from_xyz(100.0, 0.0, 0.0)).id();
    Scene::default().spawn_as_forest(app.world_mut(), forest);
    app.world_mut().spawn((TreeSpec::new("oak", 9.0), InForest(forest)));
    let tree = app.world_mut().spawn(TreeSpec::new("oak", 20.0)).id();
    let edited_taxon = Taxon { name: "birch".to_owned(), source: Provenance::USER };
    let mut insert_and_read = |insert: &dyn Fn(&mut World)| {
        insert(app.world_mut());
        run_until_idle(&mut app).unwrap();
        let (id, position, taxon) = app.world().entity(tree).components::<(&TreeId, &Position, &Taxon)>();
        (id.0, position.0.x, taxon.name.clone())
    };
    assert_eq!(insert_and_read(&|_| {}), (1, 0.0, "oak".to_owned()));
    insert_and_read(&|world| _ = world.entity_mut(tree).insert(edited_taxon.clone()));
    let moved = insert_and_read(&|world| _ = world.entity_mut(tree).insert(Transform::from_xyz(90.0, 0.0, 0.0)));
    assert_eq!(moved, (1, 90.0, "birch".to_owned()));
    assert_eq!(
        insert_and_read(&|world| _ = world.entity_mut(tree).insert(InForest(forest))),
        (2, -10.0, "oak".to_owned())
    );
    insert_and_read(&|world| _ = world.entity_mut(forest).insert(Transform::IDENTITY));
    let replaced = insert_and_read(&|world| _ = world.entity_mut(tree).insert(TreeSpec::new("palm", 9.0)));
    assert_eq!(replaced, (2, -10.0, "palm".to_owned()));
}

#[test]
fn a_spec_that_a_module_spawns_is_applied_before_the_app_is_idle() {
    let mut app = create_app();
    let plant_tree = |mut commands: Commands| _ = commands.spawn(TreeSpec::new("oak", 9.0));
    app.add_systems(Update, plant_tree.run_if(scene::is_scene_opened).in_set(Stage::Model));
    Scene::default().spawn(app.world_mut());
    run_until_idle(&mut app).unwrap();
    assert_eq!(Scene::from_world(app.world_mut()).unwrap().trees.len(), 1);
}

#[derive(Component)]
struct IsTopped;

/// Despawns the trees with odd ids, and sets the height of the remaining trees to 4 m.
fn thin_and_top_trees(mut commands: Commands, trees: Query<(Entity, &TreeId, &Sizes), Without<IsTopped>>) {
    for (tree, id, sizes) in &trees {
        let mut sizes = sizes.clone();
        sizes.set_height(Estimate::new(4.0, Provenance::USER));
        match id.0 % 2 {
            0 => drop(commands.entity(tree).insert((sizes, IsTopped))),
            _ => commands.entity(tree).despawn(),
        }
    }
}

fn rename_species(mut commands: Commands, trees: Query<Entity, Added<TreeId>>) {
    for tree in &trees {
        commands.entity(tree).insert(Taxon { name: "palm".to_owned(), source: Provenance::USER });
    }
}

fn render_dataset(directory: &TestDirectory, name: &str, module: fn(&mut App)) -> crownscape::error::Result<Value> {
    let recipe = Recipe::load("fir-plantation".as_ref())?;
    let create_app = || {
        let mut app = App::new();
        app.add_plugins(crownscape::plugin);
        module(&mut app);
        app
    };
    let config = DatasetConfig::new(&recipe, 1, 256, 3, true);
    config.render_shard(&recipe, create_app, [0, 1], &directory.get_path(name), false, &NoProgress)?;
    Ok(serde_json::from_str(&directory.read_text(&format!("{name}/labels/000000.json"))).unwrap())
}

#[test]
fn an_outside_module_changes_a_dataset() {
    let directory = TestDirectory::new();
    let module: fn(&mut App) = |app| {
        app.add_systems(Update, thin_and_top_trees.in_set(Stage::Model))
            .add_tree_attribute("treatment", |_: &IsTopped| Cell::Text("topped".into()));
    };
    let original = render_dataset(&directory, "original", |_| {}).unwrap();
    let changed = render_dataset(&directory, "changed", module).unwrap();
    let [original_crowns, crowns] = [&original, &changed].map(|label| label["crowns"].as_array().unwrap());
    assert!(original_crowns.iter().all(|crown| crown["height_m"] != 4.0));
    assert!(crowns.len() > 5 && crowns.len() < original_crowns.len());
    assert!(crowns.iter().all(|crown| crown["height_m"] == 4.0 && crown["attributes"]["treatment"] == "topped"));

    // The render uses the modified trees: each crown has instance pixels in its bounding box, and the images differ.
    let instances = image::open(directory.get_path("changed/instances/000000.png")).unwrap().into_luma16();
    for crown in crowns {
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| crown["bbox"][side].as_f64().unwrap() as u32);
        let mut pixels = (top..bottom).flat_map(|y| (left..right).map(move |x| (x, y)));
        assert!(pixels.any(|pixel| crown["id"] == instances[pixel][0]), "{}", crown["id"]);
    }
    assert!(directory.read_files("original/images") != directory.read_files("changed/images"));
    render_dataset(&directory, "repeated", module).unwrap();
    assert!(directory.read_files("changed") == directory.read_files("repeated"));

    let result =
        render_dataset(&directory, "renamed", |app| _ = app.add_systems(Update, rename_species.in_set(Stage::Model)));
    assert!(result.unwrap_err().to_string().contains("palm, but must be a category of --by-species"));
}
