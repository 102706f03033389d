//! The systems that apply a model to a scene's trees, and apply it again to each tree that is added or edited.

use std::sync::Arc;

use bevy::platform::collections::HashMap;
use bevy::prelude::*;
use rayon::prelude::*;

use super::stem_index::collect_nearby_trees;
use crate::common::error::Result;
use crate::scene::{
    Changes, Correction, EditHooks, History, Jobs, Plot, Scene, Stage, Tree, TreeEdit, TreeEntityMap, TreeId,
    TreeParts, TreeRef, TreesEdited, TreesRestored, get_tree,
};

/// Trees per parallel batch of a write, which bounds the memory of their copies.
const TREES_PER_BATCH: usize = 1024;

/// A model of tree values, as functions of plain data. [`plugin`] adds the systems that call them.
pub(crate) trait TreeModel: Send + Sync + 'static {
    /// The label of the undo step.
    const STEP_NAME: &str;
    /// The distance within which other trees affect a tree's prediction, if they do.
    const NEIGHBOURHOOD_RADIUS_M: Option<f64> = None;

    /// The values of a tree whose change makes its prediction stale.
    ///
    /// Two models must not each write the other's inputs, or they would update each other indefinitely.
    type Inputs: PartialEq + Send + Sync;
    /// The result for one tree.
    type Prediction: Send + Sync;
    /// The scene-wide result, such as a calibration and a summary.
    type SceneResult: Send + Sync;

    /// Extracts the inputs of `tree`.
    fn get_inputs(tree: TreeRef) -> Self::Inputs;

    /// Predicts for the trees of `scene`. Runs in a background job.
    fn predict_scene(&self, scene: &Scene) -> Result<(Predictions<Self>, Self::SceneResult)>;

    /// Predicts for the trees at `indices` of `nearby`, which also holds their neighbours. Runs in a background job.
    fn predict_trees(&self, scene_result: &Self::SceneResult, nearby: &Scene, indices: &[usize]) -> Predictions<Self>;

    /// Returns `tree` with `prediction` written to its components.
    fn apply_prediction(prediction: &Self::Prediction, tree: Tree, plot: &Plot) -> Tree;
}

/// A prediction for each tree that a model covers.
pub(crate) type Predictions<M> = Vec<(TreeId, <M as TreeModel>::Prediction)>;

/// Insert this resource to apply `model` to the open scene.
///
/// The model then stays active until its step is undone, another request replaces it or another scene opens.
#[derive(Resource)]
pub(crate) struct ModelRequest<M: TreeModel> {
    /// The model.
    pub model: M,
    /// Whether to record an undo step, which keeps a copy of each tree.
    pub is_undoable: bool,
}

/// The state of the last [`ModelRequest`] for `M`.
#[derive(Resource)]
pub(crate) struct ModelState<M: TreeModel> {
    /// The request's result, once the trees have been updated. The requester takes it.
    pub result: Option<Result<Arc<M::SceneResult>>>,
    active_model: Option<ActiveModel<M>>,
    /// The trees that changed since the last job started.
    changed_ids: Vec<TreeId>,
    phase: JobPhase<M>,
    /// Incremented on deactivation, so that the output of a stale job is discarded.
    generation: u64,
}

struct ActiveModel<M: TreeModel> {
    model: Arc<M>,
    scene_result: Arc<M::SceneResult>,
    /// Each tree's inputs when it was last modelled.
    inputs: HashMap<TreeId, M::Inputs>,
    /// The length of the undo stack with the model's own step on top; 0 if it has no step.
    undo_step_count: usize,
}

enum JobPhase<M: TreeModel> {
    Idle,
    Running,
    ScenePredicted { predictions: Predictions<M>, active_model: ActiveModel<M>, is_undoable: bool },
    WritingScene,
    TreesPredicted(Predictions<M>),
}

impl<M: TreeModel> ModelState<M> {
    /// Stops modelling changed trees, and discards the output of any running job.
    pub(crate) fn deactivate_model(&mut self) {
        (self.active_model, self.changed_ids, self.phase) = (None, Vec::new(), JobPhase::Idle);
        self.generation += 1;
    }

    /// Whether a job is running, or its output has not been written yet.
    pub(crate) fn is_busy(&self) -> bool {
        !matches!(self.phase, JobPhase::Idle)
    }

    /// Whether the current [`TreesEdited`] event is for a request's own changes to the whole scene.
    pub(crate) fn is_writing_scene(&self) -> bool {
        matches!(self.phase, JobPhase::WritingScene)
    }
}

/// Adds the systems that serve a [`ModelRequest`] for `M`.
pub(crate) fn plugin<M: TreeModel>(app: &mut App) {
    let state = ModelState::<M> {
        result: None,
        active_model: None,
        changed_ids: Vec::new(),
        phase: JobPhase::Idle,
        generation: 0,
    };
    let systems = (collect_changes::<M>, write_predictions::<M>, start_scene_job::<M>, start_update_job::<M>);
    app.insert_resource(state)
        .add_observer(deactivate_on_undo::<M>)
        .add_observer(record_restored_inputs::<M>)
        .add_systems(Update, systems.chain().in_set(Stage::Model));
}

fn collect_changes<M: TreeModel>(changes: Res<Changes>, mut state: ResMut<ModelState<M>>) {
    if changes.is_opened {
        state.deactivate_model();
        state.result = None;
    } else if state.active_model.is_some() || state.is_busy() {
        state.changed_ids.extend(changes.trees.iter().map(|&(_, id)| id));
    }
}

fn deactivate_on_undo<M: TreeModel>(
    _: On<TreesEdited>,
    history: Option<Res<History>>,
    mut state: ResMut<ModelState<M>>,
) {
    if let Some((history, active_model)) = history.zip(state.active_model.as_ref())
        && history.count_undo_steps() < active_model.undo_step_count
    {
        state.deactivate_model();
    }
}

/// A restored tree already has its prediction, and a new one could differ if its neighbours have changed.
fn record_restored_inputs<M: TreeModel>(
    restored: On<TreesRestored>,
    (entity_map, trees): (Res<TreeEntityMap>, Query<TreeParts>),
    mut state: ResMut<ModelState<M>>,
) {
    if let Some(active_model) = &mut state.active_model {
        let restored_trees = trees.iter_many(restored.0.iter().filter_map(|&id| entity_map.get_entity(id))).matched();
        active_model.inputs.extend(restored_trees.map(|tree| (*tree.id, M::get_inputs(tree))));
    }
}

/// Runs `work` in the background. Its error becomes the state's `result`.
fn start_job<M: TreeModel>(world: &mut World, work: impl FnOnce() -> Result<JobPhase<M>> + Send + 'static) {
    let mut state = world.resource_mut::<ModelState<M>>();
    state.phase = JobPhase::Running;
    let generation = state.generation;
    world.resource_mut::<Jobs>().start(move || {
        let output = work();
        Ok(move |world: &mut World| {
            let state = world.resource_mut::<ModelState<M>>().into_inner();
            match output {
                _ if state.generation != generation => {}
                Ok(phase) => state.phase = phase,
                Err(error) => (state.phase, state.result) = (JobPhase::Idle, Some(Err(error))),
            }
        })
    });
}

fn start_scene_job<M: TreeModel>(world: &mut World) {
    if !world.contains_resource::<ModelRequest<M>>() {
        return;
    }
    let Some(scene) = Scene::from_world(world) else { return };
    let Some(ModelRequest { model, is_undoable }) = world.remove_resource::<ModelRequest<M>>() else { return };
    world.resource_mut::<ModelState<M>>().deactivate_model();
    start_job(world, move || {
        let (predictions, scene_result) = model.predict_scene(&scene)?;
        let inputs = scene.trees.iter().map(|tree| (tree.id, M::get_inputs(tree.as_parts()))).collect();
        let active_model =
            ActiveModel { model: Arc::new(model), scene_result: Arc::new(scene_result), inputs, undo_step_count: 0 };
        Ok(JobPhase::ScenePredicted { predictions, active_model, is_undoable })
    });
}

/// Starts a job for the changed trees whose inputs differ from those that they were last modelled with.
fn start_update_job<M: TreeModel>(world: &mut World) {
    let state = world.resource_mut::<ModelState<M>>().into_inner();
    let has_work = !state.is_busy() && !state.changed_ids.is_empty();
    let Some(mut active_model) = state.active_model.take_if(|_| has_work) else { return };
    let mut ids = std::mem::take(&mut state.changed_ids);
    let query = world.query::<TreeParts>();
    ids.retain(|&id| {
        let entity = world.resource::<TreeEntityMap>().get_entity(id);
        let Some(inputs) = entity.and_then(|entity| query.get_manual(world, entity).ok()).map(M::get_inputs) else {
            active_model.inputs.remove(&id);
            return false;
        };
        let previous_inputs = active_model.inputs.insert(id, inputs);
        previous_inputs.as_ref() != active_model.inputs.get(&id)
    });
    let (model, scene_result) = (active_model.model.clone(), active_model.scene_result.clone());
    world.resource_mut::<ModelState<M>>().active_model = Some(active_model);
    if ids.is_empty() {
        return;
    }
    ids.sort_unstable();
    let mut trees: Vec<_> = ids.iter().filter_map(|&id| get_tree(world, id)).collect();
    if let Some(radius_m) = M::NEIGHBOURHOOD_RADIUS_M {
        trees = collect_nearby_trees(world, &trees.iter().map(|tree| tree.position.0).collect::<Vec<_>>(), radius_m);
    }
    let nearby = Scene { plot: world.resource::<Plot>().clone(), trees };
    start_job::<M>(world, move || {
        let find_index = |id| nearby.trees.binary_search_by_key(id, |tree| tree.id).ok();
        let indices: Vec<_> = ids.iter().filter_map(find_index).collect();
        Ok(JobPhase::TreesPredicted(model.predict_trees(&scene_result, &nearby, &indices)))
    });
}

fn write_predictions<M: TreeModel>(world: &mut World) {
    let state = world.resource_mut::<ModelState<M>>().into_inner();
    let active_model = match std::mem::replace(&mut state.phase, JobPhase::Idle) {
        JobPhase::ScenePredicted { predictions, mut active_model, is_undoable } => {
            state.phase = JobPhase::WritingScene;
            if is_undoable {
                let trees = build_updated_trees::<M>(world, &predictions, &mut active_model.inputs);
                Correction::put(M::STEP_NAME, trees.into_iter().map(|(tree, _)| tree)).apply(world);
                active_model.undo_step_count = world.resource::<History>().count_undo_steps();
            } else {
                // `History` would keep a copy of each replaced tree, which a command that saves the whole scene never reads.
                let history = world.remove_resource::<History>();
                replace_trees::<M>(world, &predictions, &mut active_model.inputs);
                history.into_iter().for_each(|history| world.insert_resource(history));
            }
            let state = world.resource_mut::<ModelState<M>>().into_inner();
            (state.phase, state.result) = (JobPhase::Idle, Some(Ok(active_model.scene_result.clone())));
            active_model
        }
        JobPhase::TreesPredicted(predictions) => {
            let Some(mut active_model) = state.active_model.take() else { return };
            replace_trees::<M>(world, &predictions, &mut active_model.inputs);
            active_model
        }
        phase => {
            state.phase = phase;
            return;
        }
    };
    world.resource_mut::<ModelState<M>>().active_model = Some(active_model);
}

/// Returns the trees that `predictions` change, with their edits, and records their new inputs in `inputs`.
///
/// A tree whose inputs changed during the job is skipped and removed from `inputs`, so that the next job covers it.
fn build_updated_trees<M: TreeModel>(
    world: &World,
    predictions: &[(TreeId, M::Prediction)],
    inputs: &mut HashMap<TreeId, M::Inputs>,
) -> Vec<(Tree, Vec<TreeEdit>)> {
    let plot = world.resource::<Plot>();
    let update_tree = |(id, prediction): &(TreeId, M::Prediction)| {
        let current = get_tree(world, *id).filter(|tree| inputs.get(id) == Some(&M::get_inputs(tree.as_parts())))?;
        let updated = M::apply_prediction(prediction, current.clone(), plot);
        let edits = TreeEdit::from_versions(Some(&current), Some(&updated));
        Some((updated != current).then_some((updated, edits)))
    };
    let updates: Vec<_> = predictions.par_iter().map(update_tree).collect();
    for ((id, _), update) in predictions.iter().zip(&updates) {
        match update {
            None => drop(inputs.remove(id)),
            Some(Some((tree, _))) => drop(inputs.insert(*id, M::get_inputs(tree.as_parts()))),
            Some(None) => {}
        }
    }
    updates.into_iter().flatten().flatten().collect()
}

/// Writes `predictions` without an undo step. The edit hooks run and [`TreesEdited`] is triggered, as for a correction.
fn replace_trees<M: TreeModel>(
    world: &mut World,
    predictions: &[(TreeId, M::Prediction)],
    inputs: &mut HashMap<TreeId, M::Inputs>,
) {
    let mut all_edits = Vec::new();
    for batch in predictions.chunks(TREES_PER_BATCH) {
        for (mut tree, edits) in build_updated_trees::<M>(world, batch, inputs) {
            let Some(entity) = world.resource::<TreeEntityMap>().get_entity(tree.id) else { continue };
            EditHooks::run_hooks(world, &mut tree, edits.first().map_or(&[], |edit| &edit.groups));
            world.entity_mut(entity).insert(tree);
            all_edits.extend(edits);
            if let Some(mut history) = world.get_resource_mut::<History>() {
                history.has_unsaved_changes = true;
            }
        }
    }
    world.trigger(TreesEdited(all_edits));
}

#[cfg(test)]
mod tests;
