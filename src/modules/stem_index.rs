//! A uniform grid of the open scene's stem positions, for finding the neighbours of edited trees.

use bevy::math::{DVec2, IVec2};
use bevy::platform::collections::{HashMap, HashSet};
use bevy::prelude::*;
use rstar::RTree;

use crate::scene::{Changes, InForest, LocalFrame, OpenScene, Plot, Position, Stage, Tree, TreeParts};

const CELL_SIZE_M: f64 = 60.0;

/// Built by the first query of a scene, then updated from [`Changes`].
#[derive(Resource)]
struct StemIndex {
    frame: LocalFrame,
    entities_by_cell: HashMap<IVec2, Vec<Entity>>,
    cell_by_entity: HashMap<Entity, IVec2>,
}

pub(super) fn plugin(app: &mut App) {
    app.add_systems(Update, update_stem_index.in_set(Stage::Measure));
}

fn to_local_metres(position: DVec2, frame: &LocalFrame) -> DVec2 {
    (position - frame.origin) * frame.metres_per_unit
}

impl StemIndex {
    fn from_entities(world: &mut World, frame: LocalFrame) -> Self {
        let mut index = Self { frame, entities_by_cell: default(), cell_by_entity: default() };
        let open_scene = *world.resource::<OpenScene>();
        for (entity, position, in_forest) in world.query::<(Entity, &Position, Option<&InForest>)>().iter(world) {
            index.set_position(entity, open_scene.contains_tree(in_forest).then_some(position.0));
        }
        index
    }

    fn compute_cell(&self, position: DVec2) -> IVec2 {
        (to_local_metres(position, &self.frame) / CELL_SIZE_M).floor().as_ivec2()
    }

    /// Moves `entity` to the cell of `position`, or removes it if `position` is `None`.
    fn set_position(&mut self, entity: Entity, position: Option<DVec2>) {
        let cell = position.map(|position| self.compute_cell(position));
        if self.cell_by_entity.get(&entity) == cell.as_ref() {
            return;
        }
        if let Some(previous_cell) = self.cell_by_entity.remove(&entity) {
            self.entities_by_cell.entry(previous_cell).or_default().retain(|&other| other != entity);
        }
        if let Some(cell) = cell {
            self.cell_by_entity.insert(entity, cell);
            self.entities_by_cell.entry(cell).or_default().push(entity);
        }
    }
}

fn update_stem_index(
    mut commands: Commands,
    mut index: If<ResMut<StemIndex>>,
    (changes, open_scene): (Res<Changes>, Res<OpenScene>),
    trees: Query<(&Position, Option<&InForest>)>,
) {
    if changes.is_opened {
        commands.remove_resource::<StemIndex>();
    }
    for &(entity, _) in &changes.trees {
        let tree = trees.get(entity).ok().filter(|&(_, in_forest)| open_scene.contains_tree(in_forest));
        index.set_position(entity, tree.map(|(position, _)| position.0));
    }
}

/// Returns a predicate for whether a map position is within `radius_m` of any of `centres`.
pub(crate) fn create_proximity_test(
    centres: &[DVec2],
    radius_m: f64,
    frame: LocalFrame,
) -> impl Fn(DVec2) -> bool + use<> {
    let centres = RTree::bulk_load(centres.iter().map(|&centre| to_local_metres(centre, &frame).to_array()).collect());
    move |position| {
        let position_m = to_local_metres(position, &frame).to_array();
        centres.locate_within_distance(position_m, radius_m * radius_m).next().is_some()
    }
}

/// Copies the trees within `radius_m` of any of the map positions `centres`, in order of id.
pub(crate) fn collect_nearby_trees(world: &mut World, centres: &[DVec2], radius_m: f64) -> Vec<Tree> {
    let frame = world.resource::<Plot>().georeference.frame;
    if !world.contains_resource::<StemIndex>() {
        let index = StemIndex::from_entities(world, frame);
        world.insert_resource(index);
    }
    let mut query = world.query::<TreeParts>();
    let (index, cell_radius) = (world.resource::<StemIndex>(), (radius_m / CELL_SIZE_M).ceil() as i32);
    let offsets =
        (-cell_radius..=cell_radius).flat_map(|x| (-cell_radius..=cell_radius).map(move |y| IVec2::new(x, y)));
    let centre_cells: HashSet<_> = centres.iter().map(|&centre| index.compute_cell(centre)).collect();
    let cells: HashSet<_> =
        offsets.flat_map(|offset| centre_cells.iter().map(move |cell| cell.saturating_add(offset))).collect();
    let is_nearby = create_proximity_test(centres, radius_m, frame);
    let entities = cells.iter().filter_map(|cell| index.entities_by_cell.get(cell)).flatten();
    let mut trees: Vec<_> = entities
        .filter_map(|&entity| {
            query.get(world, entity).ok().filter(|tree| is_nearby(tree.position.0)).map(|tree| tree.to_tree())
        })
        .collect();
    trees.sort_unstable_by_key(|tree| tree.id);
    trees
}
