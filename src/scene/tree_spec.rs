//! Trees that an app spawns from a species name and sizes.

use bevy::math::DVec2;
use bevy::prelude::*;
use bevy::transform::helper::TransformHelper;

use super::species::SIZE_LIMITS;
use super::{
    Crown, Estimate, Forest, ForestChanges, InForest, PartialTree, Plot, Position, Provenance, Scene, Stage, Taxon,
    Tree, TreeId, TreeParts,
};
use crate::common::error::{Error, Result, check_range};

/// A smaller movement is rounding error, as when a tree moves with its forest.
const MIN_MOVEMENT_M: f32 = 0.01;

/// Makes its entity a tree. The species' allometry fills in the sizes that are not given.
///
/// The stem base is the translation of the entity's `Transform`; rotation and scale are ignored.
///
/// ```
/// use crownscape::bevy::prelude::*;
/// use crownscape::scene::{self, Sizes, TreeSpec};
///
/// let mut app = App::new();
/// app.add_plugins(scene::plugin);
/// let spec = TreeSpec { dbh_cm: Some(30.0), ..TreeSpec::new("Scots pine", 20.0) };
/// let tree = app.world_mut().spawn((spec, Transform::from_xyz(5.0, 0.0, 2.0))).id();
/// app.update();
/// assert!(app.world().get::<Sizes>(tree).unwrap().crown_base_m > 5.0);
/// ```
#[derive(Component, Clone, Debug, PartialEq)]
#[require(Transform)]
pub struct TreeSpec {
    /// Any name that [`Library::resolve_name`](super::species::Library::resolve_name) accepts.
    pub species: String,
    /// The height of the highest point.
    pub height_m: f64,
    /// The stem's diameter at 1.3 m.
    pub dbh_cm: Option<f64>,
    /// The crown's diameter.
    pub crown_width_m: Option<f64>,
    /// The height of the lowest live branch.
    pub crown_base_m: Option<f64>,
}

/// The inputs that a [`TreeSpec`] entity's tree was last built and positioned from.
#[derive(Component, Clone)]
pub(crate) struct AppliedSpec {
    spec: TreeSpec,
    forest: Entity,
    world_position: Vec3,
    position: Position,
    stem_base: Vec3,
}

impl AppliedSpec {
    /// The stem base in scene space, unless another `position` has been inserted since.
    pub fn get_stem_base(&self, position: Position) -> Option<Vec3> {
        (position == self.position).then_some(self.stem_base)
    }
}

/// The error from generating the entity's tree or forest.
#[derive(Component, Debug)]
pub struct GrowthError(pub Error);

impl TreeSpec {
    /// Creates a spec for `species`, with the other sizes derived from `height_m`.
    pub fn new(species: impl Into<String>, height_m: f64) -> Self {
        Self { species: species.into(), height_m, dbh_cm: None, crown_width_m: None, crown_base_m: None }
    }

    fn build_tree(self, id: TreeId, position: DVec2, plot: &Plot) -> Result<Tree> {
        let (frame, to_estimate) = (&plot.georeference.frame, |value| Estimate::new(value, Provenance::USER));
        if let Some(base_m) = self.crown_base_m.filter(|base_m| !(0.0..self.height_m).contains(base_m)) {
            return Err(Error::parameter("crown_base_m", base_m, format!("from 0 to below {}", self.height_m)));
        }
        self.crown_width_m
            .map_or(Ok(()), |width_m| check_range("crown_width_m", width_m, SIZE_LIMITS[2][0], SIZE_LIMITS[2][1]))?;
        let partial_tree = PartialTree {
            position,
            taxon: Taxon { name: self.species, source: Provenance::USER },
            height_m: Some(to_estimate(self.height_m)),
            dbh_cm: self.dbh_cm.map(to_estimate),
            crown_base_m: self.crown_base_m.map(to_estimate),
            crown: self
                .crown_width_m
                .map(|width_m| Crown::from_radii(position, [width_m / 2.0; 4], frame, Provenance::USER)),
        };
        partial_tree.into_tree(id, plot)
    }
}

pub(super) fn plugin(app: &mut App) {
    // The second run applies the specs that modules insert in the same frame, which `run_until_idle` relies on.
    app.add_systems(Update, queue_changed_specs.in_set(Stage::Load)).add_systems(Last, queue_changed_specs);
}

fn queue_changed_specs(
    mut commands: Commands,
    specs: Query<
        (Entity, &TreeSpec, Option<&InForest>),
        Or<(Changed<TreeSpec>, Changed<InForest>, Changed<Transform>, Changed<GlobalTransform>, Without<AppliedSpec>)>,
    >,
    transforms: TransformHelper,
) {
    let get_world_from_local = |entity| transforms.compute_global_transform(entity).unwrap_or_default().affine();
    for (entity, spec, in_forest) in &specs {
        let (spec, forest) = (spec.clone(), in_forest.map(|in_forest| in_forest.0));
        let world_position = get_world_from_local(entity).translation.into();
        let scene_from_world = forest.map_or_default(get_world_from_local).inverse();
        let stem_base = scene_from_world.transform_point3(world_position);
        commands.queue(move |world: &mut World| {
            let forest = forest.unwrap_or_else(|| Scene::get_or_spawn_open_forest(world));
            apply_spec(world, entity, spec, forest, world_position, stem_base);
        });
    }
}

/// Builds the tree if `spec` or `forest` has changed. Otherwise it only moves the tree, which keeps any edits.
fn apply_spec(
    world: &mut World,
    entity: Entity,
    spec: TreeSpec,
    forest: Entity,
    world_position: Vec3,
    mut stem_base: Vec3,
) {
    // A forest that is still loading has no plot, and the spec is tried again in the next frame.
    let Some((Forest { plot }, changes)) = world.get::<Forest>(forest).zip(world.get::<ForestChanges>(forest)) else {
        return;
    };
    let Ok(entity_ref) = world.get_entity(entity) else { return };
    let previous = entity_ref.get::<AppliedSpec>().filter(|previous| previous.forest == forest);
    let current_tree = entity_ref.get_components::<TreeParts>().ok().filter(|_| previous.is_some());
    // An unchanged `Transform` does not undo a movement of the forest.
    let unmoved = previous.filter(|previous| {
        previous.world_position == world_position || previous.stem_base.distance(stem_base) < MIN_MOVEMENT_M
    });
    stem_base = unmoved.map_or(stem_base, |previous| previous.stem_base);
    let position = Position(plot.georeference.frame.map_from_scene(stem_base.xz()));
    let tree = match current_tree.filter(|_| previous.is_some_and(|previous| previous.spec == spec)) {
        Some(_) if unmoved.is_some() => None,
        Some(tree) => Some(Ok(tree.to_tree().with_position(position.0, plot))),
        None => {
            let id = current_tree.map_or(TreeId(changes.last_id.max(plot.last_id) + 1), |tree| *tree.id);
            Some(spec.clone().build_tree(id, position.0, plot))
        }
    };
    let mut entity = world.entity_mut(entity);
    entity.insert(AppliedSpec { spec, forest, world_position, position, stem_base }).insert_if_new(InForest(forest));
    match tree {
        Some(Ok(tree)) => _ = entity.remove::<GrowthError>().insert(tree),
        Some(Err(error)) => _ = entity.remove::<Tree>().insert(GrowthError(error)),
        None => {}
    }
}
