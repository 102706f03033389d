//! Renders one photo of a synthetic forest.

use bevy::math::{IVec2, Rect, Vec2, Vec3, Vec3Swizzles};
use bevy::prelude::{App, IntoScheduleConfigs, Resource, Update, World, resource_exists};
use image::RgbImage;
use rayon::prelude::*;
use serde_json::{Value, json};

use super::class::GROUND_INSTANCE_ID;
use super::forest::{ClutterAndCover, ForestExtent, generate_forest};
use super::recipe::Recipe;
use super::settings::CameraValues;
use crate::common::error::{Error, Result};
use crate::common::random::SeededRng;
use crate::growth::{Detail, GeneratedTree, StemNode, build_ground_mesh};
use crate::scene::species::Parameters;
use crate::scene::{Jobs, Scene, Stage, Tree, compute_extents, run_until_idle};
use crate::sensor::{
    Camera, Daylight, GBuffer, LidarReturn, OpticsSettings, RadianceImage, Silhouette, SoftwareRenderer,
    create_scan_buffer, simulate_pulses,
};

/// Minimum leaf card size in pixels. Smaller cards add no visible detail.
const MIN_CARD_PX: f32 = 5.0;
/// Twigs are drawn only below this ground sample distance.
const MAX_TWIG_GSD_M: f32 = 0.035;
/// The full set of limbs is drawn only below this ground sample distance.
const MAX_LIMB_GSD_M: f32 = 0.07;
const BRANCH_POINT_COUNT: usize = 16;
/// Camera distance per image width at the maximum field of view of 70°: about 1 / (2 tan 35°).
const MIN_DISTANCE_PER_WIDTH: f32 = 0.72;

/// A tree inside the image frame.
pub(super) struct FramedTree {
    /// The tree's index in `Scene::trees`.
    pub index: usize,
    pub silhouette: Silhouette,
    pub parameters: Parameters,
    pub branch_points: Vec<StemNode>,
}

pub(super) struct SyntheticPhoto {
    pub scene: Scene,
    pub surroundings: ClutterAndCover,
    pub radiance_image: RadianceImage,
    pub image: RgbImage,
    pub jpeg_quality: u8,
    pub framed_trees: Vec<FramedTree>,
    pub returns: Vec<LidarReturn>,
    /// The values sampled from the recipe.
    pub sampled_values: Value,
}

/// A request to generate the forest of one photo and spawn it as the open scene.
#[derive(Resource)]
pub(super) struct PhotoRequest {
    pub recipe: Recipe,
    pub size: IVec2,
    pub seed: u64,
}

/// The camera, the light and the surroundings that were sampled with the open scene.
#[derive(Resource)]
struct PhotoSetup {
    surroundings: ClutterAndCover,
    camera: Camera,
    camera_values: CameraValues,
    daylight: Daylight,
    optics: OpticsSettings,
    /// The corners of the section of the view frustum that can contain trees.
    frustum_corners: Vec<Vec3>,
    sampled_values: Value,
}

pub(super) fn plugin(app: &mut App) {
    app.add_systems(Update, start_scene_sampling.run_if(resource_exists::<PhotoRequest>).in_set(Stage::Load));
}

fn start_scene_sampling(world: &mut World) {
    let request: PhotoRequest = world.remove_resource().expect("the run condition holds");
    world.resource_mut::<Jobs>().start(move || {
        let (scene, setup) = request.sample_scene();
        Ok(|world: &mut World| {
            scene.spawn(world);
            world.insert_resource(setup);
        })
    });
}

impl PhotoRequest {
    fn sample_scene(&self) -> (Scene, PhotoSetup) {
        let &Self { ref recipe, size, seed } = self;
        let mut rng = SeededRng::new(seed, 0);
        let (stand, ground) = (recipe.stand.sample_values(&mut rng), recipe.ground.sample_values(&mut rng));
        let (camera_values, light) = (recipe.camera.sample_values(&mut rng), recipe.light.sample_values(&mut rng));
        let daylight = Daylight::new(light.sun_elevation_deg, light.sun_azimuth_deg, light.cloud);
        let max_height_m = stand.height_m * (1.5 * stand.size_spread).exp();
        let max_elevation_m =
            0.75 * size.max_element() as f32 * camera_values.gsd_m * ground.slope_deg.to_radians().tan()
                + 2.0 * ground.relief_m;
        let camera = create_camera(camera_values, size, 1.6 * max_height_m + max_elevation_m, &mut rng);

        let compute_xz_bounds =
            |points: &[Vec3]| points.iter().fold(Rect::EMPTY, |bounds, point| bounds.union_point(point.xz()));
        let frustum_corners =
            [-max_elevation_m, max_height_m + max_elevation_m].map(|y| camera.compute_footprint_corners(y)).concat();
        let visible_bounds = compute_xz_bounds(&frustum_corners).inflate(0.25 * max_height_m);
        let shadow_offset = daylight.sun_direction.xz() * (max_height_m / daylight.sun_direction.y).min(60.0);
        let extent = ForestExtent {
            tree_bounds: visible_bounds
                .union(Rect { min: visible_bounds.min + shadow_offset, max: visible_bounds.max + shadow_offset }),
            ground_bounds: compute_xz_bounds(
                &[-1.5 * max_elevation_m, 1.5 * max_elevation_m].map(|y| camera.compute_footprint_corners(y)).concat(),
            )
            .inflate(2.0),
            pixel_m: camera_values.gsd_m,
            has_clutter: true,
        };
        let (scene, surroundings) = generate_forest(recipe, stand, ground, &extent, rng.next_seed());
        let colour_cast = Vec3::new(rng.sample_normal(), 0.0, rng.sample_normal()) * camera_values.colour_cast;
        let gain = camera_values.exposure_ev.exp2() * colour_cast.exp();
        let optics = OpticsSettings {
            haze: light.haze,
            blur_px: camera_values.blur_px,
            gain,
            saturation: camera_values.saturation,
            contrast: camera_values.contrast,
            noise: camera_values.noise,
            seed,
        };
        let sampled_values = json!({ "stand": stand, "ground": ground, "camera": camera_values, "light": light });
        (scene, PhotoSetup { surroundings, camera, camera_values, daylight, optics, frustum_corners, sampled_values })
    }
}

impl SyntheticPhoto {
    /// Generates the forest of `request` in `app`, runs the app's systems, and renders the resulting world.
    pub fn render_request(mut app: App, request: PhotoRequest) -> Result<Self> {
        app.insert_resource(request);
        run_until_idle(&mut app)?;
        let (scene, setup) = Scene::take_from_world(app.world_mut())
            .zip(app.world_mut().remove_resource())
            .ok_or_else(|| Error::System("the app scattered no forest; add `crownscape::plugin` to it".to_owned()))?;
        drop(app);
        let PhotoSetup { surroundings, camera, camera_values, daylight, optics, frustum_corners, sampled_values } =
            setup;
        let render_pass = SoftwareRenderer::new(camera, daylight, &frustum_corners);
        let lidar_buffer = (camera_values.lidar_pulses_per_m2 > 0.0)
            .then(|| create_scan_buffer(Vec2::ZERO, camera.size.as_vec2() * camera_values.gsd_m));
        let framed_trees = draw_forest(&scene, &surroundings, &render_pass, lidar_buffer.as_ref(), camera)?;
        let radiance_image = render_pass.shade_image(Vec3::ZERO);
        Ok(Self {
            image: optics.render_image(&radiance_image),
            jpeg_quality: camera_values.jpeg_quality as u8,
            returns: lidar_buffer
                .map_or_default(|view| simulate_pulses(view, camera_values.lidar_pulses_per_m2, optics.seed)),
            sampled_values,
            scene,
            surroundings,
            radiance_image,
            framed_trees,
        })
    }
}

/// Returns the G-buffer instance ID of the tree at `index`. A `TreeId` is unsuitable: ids may be sparse or exceed `u32`.
pub(super) fn to_instance_id(index: usize) -> u32 {
    index as u32 + 1
}

fn create_camera(camera_values: CameraValues, size: IVec2, clearance_m: f32, rng: &mut SeededRng) -> Camera {
    let (tilt, direction) = (Vec2::from_angle(camera_values.tilt_deg.to_radians()), rng.sample_direction());
    let camera = Camera::new(
        Vec3::ZERO,
        Vec3::new(direction.x * tilt.y, -tilt.x, direction.y * tilt.y),
        size,
        camera_values.gsd_m,
    );
    // A tilted camera needs a narrower field of view, so that the far edge of the frustum stays below the horizon.
    let min_distance_m =
        MIN_DISTANCE_PER_WIDTH * (1.0 + 3.0 * tilt.y) * size.max_element() as f32 * camera_values.gsd_m;
    match rng.sample_bool(camera_values.perspective) {
        true => camera.with_perspective((camera_values.altitude_m + clearance_m).max(min_distance_m) / tilt.x),
        false => camera,
    }
}

/// The axis-aligned bounding box of `tree`.
fn compute_tree_bounds(tree: &Tree, stem_base: Vec3) -> [Vec3; 2] {
    let radius_m = 0.75 * compute_extents(&tree.crown.outline).max_element() as f32;
    [
        stem_base - Vec3::new(radius_m, 0.0, radius_m),
        stem_base + Vec3::new(radius_m, tree.sizes.height_m.value as f32, radius_m),
    ]
}

fn draw_forest(
    Scene { plot, trees }: &Scene,
    surroundings: &ClutterAndCover,
    render_pass: &SoftwareRenderer,
    lidar_buffer: Option<&GBuffer>,
    camera: Camera,
) -> Result<Vec<FramedTree>> {
    let is_relevant = |bounds| {
        render_pass.is_affected_by(bounds) || lidar_buffer.is_some_and(|view| view.camera.is_box_visible(bounds))
    };
    let draw_mesh = |mesh: &_, stem_base, instance_id| {
        lidar_buffer.map(|view| view.draw_mesh(mesh, stem_base, instance_id));
        render_pass.add_mesh(mesh, stem_base, instance_id)
    };
    let wood_detail = match camera.pixel_size_m {
        ..MAX_TWIG_GSD_M => Detail::Full,
        ..MAX_LIMB_GSD_M => Detail::High,
        _ => Detail::Medium,
    };
    let draw_tree = |(index, tree): (usize, &Tree)| -> Result<Option<FramedTree>> {
        let stem_base = plot.get_stem_base(tree.position);
        if !is_relevant(compute_tree_bounds(tree, stem_base)) {
            return Ok(None);
        }
        // Use larger leaf cards for an off-screen tree that only casts a shadow into the image.
        let card_px =
            if camera.is_box_visible(compute_tree_bounds(tree, stem_base)) { MIN_CARD_PX } else { 3.5 * MIN_CARD_PX };
        let generated_tree = GeneratedTree::from_tree(tree, plot, card_px * camera.pixel_size_m)?;
        let silhouette = draw_mesh(
            &generated_tree.build_mesh_with_details(wood_detail, Detail::Full),
            stem_base,
            to_instance_id(index),
        );
        let mut branch_points = generated_tree.skeleton.collect_branch_points();
        branch_points.sort_by(|a, b| b.radius_m.total_cmp(&a.radius_m));
        branch_points.truncate(BRANCH_POINT_COUNT);
        branch_points.sort_by(|a, b| a.position.y.total_cmp(&b.position.y));
        let is_in_frame = silhouette.coverage.iter().any(|&cover| cover > 0.0);
        Ok(is_in_frame.then_some(FramedTree {
            index,
            silhouette,
            parameters: generated_tree.parameters,
            branch_points,
        }))
    };
    let draw_ground_and_clutter = || {
        let ground = build_ground_mesh(plot, 2.0);
        lidar_buffer.map(|view| view.draw_mesh(&ground, Vec3::ZERO, GROUND_INSTANCE_ID));
        render_pass.add_ground(&ground, GROUND_INSTANCE_ID);
        surroundings.draw_clutter(&plot.terrain, is_relevant, |mesh, stem_base, instance_id| {
            drop(draw_mesh(mesh, stem_base, instance_id));
        });
    };
    let draw_trees =
        || trees.par_iter().with_max_len(8).enumerate().map(draw_tree).filter_map(Result::transpose).collect();
    // The ground is the longest single task, so it is scheduled first.
    rayon::join(draw_ground_and_clutter, draw_trees).1
}
