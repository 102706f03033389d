//! The attributes `cpci`, `crown_volume_m3` and `edge_tree`, and their update when a tree or a neighbour is edited.

use bevy::math::DVec2;
use bevy::prelude::*;

use super::model::ProfileModel;
use super::scene_profiles::{CrownProfiles, SOURCE_COLUMN};
use crate::geo::Cell;
use crate::modules::ModuleAttributes;
use crate::modules::stem_index::{collect_nearby_trees, create_proximity_test};
use crate::modules::tree_model::ModelState;
use crate::scene::{
    Attributes, Changes, GrowthOverrides, Jobs, Plot, Stage, Tree, TreeEntityMap, TreesEdited, ValueGroup, get_tree,
    is_idle,
};

const METRIC_COLUMNS: [&str; 3] = ["cpci", "edge_tree", "crown_volume_m3"];
/// Maximum distance between two competing trees.
pub(crate) const INFLUENCE_RADIUS_M: f64 = 60.0;
const SHAPE_GROUPS: [ValueGroup; 5] =
    [ValueGroup::Position, ValueGroup::Crown, ValueGroup::Height, ValueGroup::CrownBase, ValueGroup::Profile];

/// The reported metrics of a tree's crown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CrownMetrics {
    /// The mean CPCI of its layers, weighted by their areas.
    pub cpci: f32,
    /// The crown volume.
    pub volume_m3: f32,
    /// Whether the tree is at the plot edge, where CPCI is underestimated.
    pub is_edge: bool,
}

impl CrownMetrics {
    /// Sets the metrics' columns in `attributes`.
    pub(crate) fn write_attributes(&self, attributes: &mut Attributes) {
        let cells = [
            Cell::rounded(self.cpci.into(), 3),
            Cell::Integer(self.is_edge.into()),
            Cell::rounded(self.volume_m3.into(), 2),
        ];
        METRIC_COLUMNS.into_iter().zip(cells).for_each(|(column, cell)| attributes.set(column, cell));
    }
}

#[derive(Resource, Default)]
struct PendingEdits {
    /// Map positions of the edits whose neighbourhoods have not been recomputed yet.
    positions: Vec<DVec2>,
    /// Whether any tree has had a profile since the scene was opened. Otherwise edits need no job.
    has_profiles: bool,
}

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<PendingEdits>()
        .add_edit_hook(clear_metrics_without_profile)
        .add_observer(record_edits)
        .add_systems(Update, (detect_profiles, recompute_crown_metrics.run_if(is_idle)).chain().in_set(Stage::Model));
}

fn clear_metrics_without_profile(tree: &mut Tree, _: &[ValueGroup], _: &Plot) {
    if tree.growth_overrides.profile.is_none() {
        METRIC_COLUMNS.into_iter().chain([SOURCE_COLUMN]).for_each(|column| tree.attributes.set(column, Cell::Empty));
    }
}

fn record_edits(
    edited: On<TreesEdited>,
    model_state: Res<ModelState<ProfileModel>>,
    mut pending: ResMut<PendingEdits>,
) {
    // The predictions for a whole scene include its metrics.
    if !model_state.is_writing_scene() {
        let reshaped = edited.0.iter().filter(|edit| edit.groups.iter().any(|group| SHAPE_GROUPS.contains(group)));
        pending.positions.extend(reshaped.map(|edit| edit.position));
    }
}

fn detect_profiles(changes: Res<Changes>, overrides: Query<&GrowthOverrides>, mut pending: ResMut<PendingEdits>) {
    let has_profile = |overrides: &GrowthOverrides| overrides.profile.is_some();
    pending.has_profiles = match changes.is_opened {
        true => overrides.iter().any(has_profile),
        false => {
            pending.has_profiles
                || changes.trees.iter().any(|&(entity, _)| overrides.get(entity).is_ok_and(has_profile))
        }
    };
}

fn recompute_crown_metrics(world: &mut World) {
    let mut pending = world.resource_mut::<PendingEdits>();
    let positions = std::mem::take(&mut pending.positions);
    if positions.is_empty() || !pending.has_profiles {
        return;
    }
    let Some(plot) = world.get_resource::<Plot>().cloned() else { return };
    // The trees to update, plus their competitors.
    let nearby = collect_nearby_trees(world, &positions, 2.0 * INFLUENCE_RADIUS_M);
    world.resource_mut::<Jobs>().start(move || {
        let profiles = CrownProfiles::from_stored_profiles(&nearby, &plot, ProfileModel::get_built_in());
        let is_affected = create_proximity_test(&positions, INFLUENCE_RADIUS_M, plot.georeference.frame);
        let has_metrics =
            |tree: &Tree| tree.growth_overrides.profile.is_some() && *tree.attributes.get(SOURCE_COLUMN) != Cell::Empty;
        let affected =
            nearby.into_iter().enumerate().filter(|(_, tree)| has_metrics(tree) && is_affected(tree.position.0));
        let results: Vec<_> = affected.map(|(index, tree)| (tree, profiles.compute_metrics(index))).collect();
        Ok(move |world: &mut World| results.iter().for_each(|(tree, metrics)| write_metrics(world, tree, metrics)))
    });
}

/// Writes `metrics` to the entity of `snapshot`, unless it was edited during the job; the next job then covers it.
fn write_metrics(world: &mut World, snapshot: &Tree, metrics: &CrownMetrics) {
    if let Some((entity, tree)) =
        world.resource::<TreeEntityMap>().get_entity(snapshot.id).zip(get_tree(world, snapshot.id))
        && tree.position == snapshot.position
        && tree.growth_overrides == snapshot.growth_overrides
    {
        let mut attributes = tree.attributes.clone();
        metrics.write_attributes(&mut attributes);
        if attributes != tree.attributes {
            world.entity_mut(entity).insert(attributes);
        }
    }
}
