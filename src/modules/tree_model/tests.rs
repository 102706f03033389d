use std::sync::Mutex;

use super::*;
use crate::geo::Cell;
use crate::modules::test_scene::{TestScene, create_plot, create_tree};
use crate::scene::run_until_idle;

const COLUMN: &str = "doubled_dbh_cm";

/// Writes twice the DBH to [`COLUMN`], and logs the ids that each update job receives.
#[derive(Clone, Default)]
struct DoublingModel(Arc<Mutex<Vec<Vec<u64>>>>);

impl TreeModel for DoublingModel {
    const STEP_NAME: &str = "Double";
    const NEIGHBOURHOOD_RADIUS_M: Option<f64> = Some(15.0);

    type Inputs = f64;
    type Prediction = f64;
    type SceneResult = ();

    fn get_inputs(tree: TreeRef) -> f64 {
        tree.sizes.dbh_cm.value
    }

    fn predict_scene(&self, scene: &Scene) -> Result<(Predictions<Self>, ())> {
        Ok((scene.trees.iter().map(|tree| (tree.id, 2.0 * tree.sizes.dbh_cm.value)).collect(), ()))
    }

    fn predict_trees(&self, (): &(), nearby: &Scene, indices: &[usize]) -> Predictions<Self> {
        self.0.lock().unwrap().push(nearby.trees.iter().map(|tree| tree.id.0).collect());
        let (predictions, ()) = self.predict_scene(nearby).unwrap();
        indices.iter().map(|&index| predictions[index]).collect()
    }

    fn apply_prediction(&prediction: &f64, mut tree: Tree, _: &Plot) -> Tree {
        tree.attributes.set(COLUMN, Cell::Number(prediction));
        tree
    }
}

/// Trees 1 to 20 in a row, 10 m apart, each with a DBH of 20 cm.
fn create_scene() -> TestScene {
    let mut app = App::new();
    app.add_plugins((crate::scene::plugin, crate::modules::plugin, plugin::<DoublingModel>));
    let trees = (1..=20).map(|id| create_tree(id, [10.0 * id as f64, 0.0], 20.0, None)).collect();
    Scene { plot: create_plot(), trees }.spawn(app.world_mut());
    run_until_idle(&mut app).unwrap();
    TestScene(app)
}

#[test]
fn an_update_job_receives_only_changed_trees_and_their_neighbours() {
    let (mut scene, model) = (create_scene(), DoublingModel::default());
    scene.request_model(model.clone());
    assert_eq!(scene.get_number(6, COLUMN), Some(40.0));
    scene.edit_tree(6, |tree| tree.sizes.dbh_cm.value = 30.0);
    scene.edit_tree(9, |tree| tree.sizes.height_m.value += 1.0);
    scene.edit_tree(1, |tree| *tree = tree.clone().with_position([205.0, 5.0].into(), &create_plot()));
    scene.run_step(|world| Correction { delete: vec![TreeId(20)], ..default() }.apply(world));
    scene.run_step(|world| _ = world.spawn(create_tree(21, [210.0, 0.0], 25.0, None)));
    assert_eq!([6, 21].map(|id| scene.get_number(id, COLUMN)), [Some(60.0), Some(50.0)]);
    assert_eq!(*model.0.lock().unwrap(), [vec![5, 6, 7], vec![1, 21]]);
}

#[test]
fn a_tree_edited_during_the_scene_job_gets_an_updated_prediction() {
    let mut scene = create_scene();
    scene.0.insert_resource(ModelRequest { model: DoublingModel::default(), is_undoable: true }).update();
    scene.edit_tree(3, |tree| tree.sizes.dbh_cm.value = 35.0);
    assert_eq!([2, 3].map(|id| scene.get_number(id, COLUMN)), [Some(40.0), Some(70.0)]);
}

#[test]
fn undoing_the_models_step_deactivates_it() {
    let mut scene = create_scene();
    scene.request_model(DoublingModel::default());
    scene.edit_tree(3, |tree| tree.sizes.dbh_cm.value = 35.0);
    scene.undo_step();
    assert_eq!(scene.get_number(3, COLUMN), Some(40.0));
    scene.undo_step();
    scene.edit_tree(3, |tree| tree.sizes.dbh_cm.value = 36.0);
    assert_eq!([2, 3].map(|id| scene.get_number(id, COLUMN)), [None, None]);
}

#[test]
fn opening_a_scene_discards_the_running_job() {
    let mut scene = create_scene();
    scene.0.insert_resource(ModelRequest { model: DoublingModel::default(), is_undoable: true }).update();
    scene.run_step(|world| Scene::from_world(world).unwrap().spawn(world));
    assert_eq!(scene.get_number(3, COLUMN), None);
}
