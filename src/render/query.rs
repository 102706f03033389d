//! Picking, terrain height and trunk collision, across all forests.

use bevy::ecs::system::SystemParam;
use bevy::math::Affine3A;
use bevy::prelude::*;
use bevy::shape::{Aabb3d, RayCast3d};

use super::ForestGround;
use super::material::SceneUniforms;
use super::trees::{SpatialIndex, TreeInstance};
use crate::scene::{Forest, Plot, Sizes};

const MAX_RAY_DISTANCE_M: f32 = 100_000.0;
/// Larger than most trunks, so that a thin stem can be picked.
const PICKING_RADIUS_M: f32 = 0.35;

/// Spatial queries in world space. They see the trees that are drawn, as of the last [`Stage::Grow`](crate::scene::Stage).
///
/// ```
/// use crownscape::bevy::prelude::*;
/// use crownscape::render::ForestQuery;
///
/// fn walk_on_terrain(forests: ForestQuery, mut player: Single<&mut Transform, With<Camera3d>>) {
///     if let Some(contact) = forests.find_trunk_contact(player.translation, 0.3) {
///         player.translation += contact.normal * contact.depth;
///     }
///     if let Some(height) = forests.get_terrain_height(player.translation.xz()) {
///         player.translation.y = height + 1.7;
///     }
/// }
/// # bevy::ecs::system::assert_is_system(walk_on_terrain);
/// ```
#[derive(SystemParam)]
pub struct ForestQuery<'w, 's> {
    forests: Query<
        'w,
        's,
        (Entity, &'static Forest, &'static GlobalTransform, &'static SpatialIndex, &'static ForestGround),
    >,
    sizes: Query<'w, 's, &'static Sizes>,
    uniforms: Res<'w, SceneUniforms>,
}

/// The intersection of a ray with a forest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ForestHit {
    /// The forest's entity.
    pub forest: Entity,
    /// The tree's entity, or `None` for the ground.
    pub tree: Option<Entity>,
    /// The intersection point in world space.
    pub point: Vec3,
}

/// The overlap of a sphere with a trunk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrunkContact {
    /// The tree's entity.
    pub tree: Entity,
    /// The unit vector from the trunk's axis towards the sphere's centre.
    pub normal: Vec3,
    /// The penetration depth along `normal`.
    pub depth: f32,
}

impl ForestQuery<'_, '_> {
    /// Returns the nearest crown, trunk or ground hit along `ray`. Crowns are approximated by ellipsoids.
    pub fn cast_ray(&self, ray: Ray3d) -> Option<ForestHit> {
        self.find_nearest_hit(ray, true)
    }

    /// Returns the nearest ground hit along `ray`, ignoring trees.
    pub fn cast_ray_at_ground(&self, ray: Ray3d) -> Option<ForestHit> {
        self.find_nearest_hit(ray, false)
    }

    /// Returns the maximum ground y at `position` (world x and z), or `None` if no forest has ground there.
    pub fn get_terrain_height(&self, position: Vec2) -> Option<f32> {
        let heights = self.forests.iter().filter_map(|(_, Forest { plot }, transform, _, ground)| {
            let scene_from_world = transform.affine().inverse();
            // For a level forest the first estimate is exact; for a tilted one the iteration converges.
            let mut point = Vec3::new(position.x, transform.translation().y, position.y);
            for _ in 0..8 {
                let scene_point = scene_from_world.transform_point3(point);
                point.y = transform.transform_point(plot.terrain.point_at(scene_point.xz())).y;
            }
            ground.get_bounds(plot)?.contains(scene_from_world.transform_point3(point).xz()).then_some(point.y)
        });
        heights.reduce(f32::max)
    }

    /// Finds the deepest trunk contact of the sphere at `centre` with `radius`. Trunks are cylinders of diameter DBH.
    pub fn find_trunk_contact(&self, centre: Vec3, radius: f32) -> Option<TrunkContact> {
        let contacts = self.iter_nearby_instances(centre, radius).filter_map(|(instance, transform, scene_centre)| {
            let (offset_m, scale) = (scene_centre - instance.stem_base, transform.scale().x);
            let trunk_radius_m = self.sizes.get(instance.entity).ok()?.dbh_cm.value as f32 / 200.0;
            let depth = radius + scale * (trunk_radius_m - offset_m.xz().length());
            let normal = transform.rotation() * offset_m.with_y(0.0).normalize_or(Vec3::X);
            let is_beside_trunk = (-radius / scale..instance.size_m.y + radius / scale).contains(&offset_m.y);
            (depth > 0.0 && is_beside_trunk).then_some(TrunkContact { tree: instance.entity, normal, depth })
        });
        contacts.max_by(|a, b| a.depth.total_cmp(&b.depth))
    }

    /// The trees whose stems are within the horizontal distance `radius` of `centre`.
    pub fn find_trees_near(&self, centre: Vec3, radius: f32) -> impl Iterator<Item = Entity> {
        self.iter_nearby_instances(centre, radius).filter_map(move |(instance, transform, scene_centre)| {
            (transform.scale().x * instance.stem_base.xz().distance(scene_centre.xz()) <= radius)
                .then_some(instance.entity)
        })
    }

    /// Candidates from the quadtree nodes near `centre`, each with its forest's transform and `centre` in scene space.
    fn iter_nearby_instances(
        &self,
        centre: Vec3,
        radius: f32,
    ) -> impl Iterator<Item = (&TreeInstance, &GlobalTransform, Vec3)> {
        self.forests.iter().flat_map(move |(_, _, transform, index, _)| {
            let (point, radius_m) =
                (transform.affine().inverse().transform_point3(centre), radius / transform.scale().x);
            index
                .query_instances(move |[min, max]| point.clamp(min, max).xz().distance(point.xz()) <= radius_m)
                .map(move |instance| (instance, transform, point))
        })
    }

    fn find_nearest_hit(&self, ray: Ray3d, includes_trees: bool) -> Option<ForestHit> {
        let hits = self.forests.iter().filter_map(|(forest, Forest { plot }, transform, index, ground)| {
            let scene_ray = transform_ray(ray, transform.affine().inverse())?;
            let ground_point = intersect_ground(scene_ray, plot, *ground);
            let max_distance_m = ground_point.map_or(MAX_RAY_DISTANCE_M, |point| point.distance(scene_ray.origin));
            let cast = RayCast3d::from_ray(scene_ray, max_distance_m);
            let tree_hit = index
                .query_instances(|[min, max]| includes_trees && intersect_box(&cast, min, max).is_some())
                .filter(|instance| self.uniforms.slab.dot(instance.stem_base.extend(1.0)).abs() <= 1.0)
                .filter_map(|instance| Some((intersect_tree(scene_ray, instance)?, instance.entity)))
                .filter(|(distance_m, _)| *distance_m < max_distance_m)
                .min_by(|a, b| a.0.total_cmp(&b.0));
            let point = tree_hit.map(|(distance_m, _)| scene_ray.get_point(distance_m)).or(ground_point)?;
            Some(ForestHit { forest, tree: tree_hit.map(|hit| hit.1), point: transform.transform_point(point) })
        });
        hits.min_by(|a, b| a.point.distance(ray.origin).total_cmp(&b.point.distance(ray.origin)))
    }
}

fn transform_ray(ray: Ray3d, transform: Affine3A) -> Option<Ray3d> {
    Some(Ray3d::new(
        transform.transform_point3(ray.origin),
        Dir3::new(transform.transform_vector3(*ray.direction)).ok()?,
    ))
}

fn intersect_box(cast: &RayCast3d, min: Vec3, max: Vec3) -> Option<f32> {
    cast.aabb_intersection_at(&Aabb3d { min: min.into(), max: max.into() })
}

fn intersect_ground(ray: Ray3d, plot: &Plot, ground: ForestGround) -> Option<Vec3> {
    let bounds = ground.get_bounds(plot)?;
    let [min, max] = [(bounds.min, -MAX_RAY_DISTANCE_M), (bounds.max, MAX_RAY_DISTANCE_M)]
        .map(|(corner, y)| Vec3::new(corner.x, y, corner.y));
    let entry_point = ray.get_point(intersect_box(&RayCast3d::from_ray(ray, MAX_RAY_DISTANCE_M), min, max)?);
    let is_above_ground = entry_point.y >= plot.terrain.height_at(entry_point.xz());
    let point = plot.terrain.intersect_ray(Ray3d { origin: entry_point, ..ray }, MAX_RAY_DISTANCE_M)?;
    (is_above_ground && bounds.contains(point.xz())).then_some(point)
}

/// Returns the distance at which the ray from `origin` along `direction` enters the unit sphere from outside.
fn intersect_unit_sphere(origin: Vec3, direction: Vec3) -> Option<f32> {
    let (projection, length_squared) = (-origin.dot(direction), direction.length_squared());
    let discriminant = projection * projection - length_squared * (origin.length_squared() - 1.0);
    Some((projection - discriminant.sqrt()) / length_squared).filter(|distance| *distance > 0.0)
}

fn intersect_tree(ray: Ray3d, &TreeInstance { stem_base, size_m, crown_base_m, .. }: &TreeInstance) -> Option<f32> {
    let radii = Vec3::new(size_m.x, size_m.y - crown_base_m, size_m.x) / 2.0;
    let crown_hit = intersect_unit_sphere(
        (ray.origin - stem_base - (crown_base_m + radii.y) * Vec3::Y) / radii,
        *ray.direction / radii,
    );
    let trunk_hit = intersect_unit_sphere(
        (ray.origin - stem_base).with_y(0.0) / PICKING_RADIUS_M,
        ray.direction.with_y(0.0) / PICKING_RADIUS_M,
    );
    let trunk_hit =
        trunk_hit.filter(|&distance_m| (0.0..size_m.y).contains(&(ray.get_point(distance_m).y - stem_base.y)));
    crown_hit.into_iter().chain(trunk_hit).reduce(f32::min)
}
