//! `ForestPlugin` in an app with its own camera, light and PBR objects, rendered offscreen.

use std::time::{Duration, Instant};

use bevy::camera::{RenderTarget, ScalingMode};
use bevy::core_pipeline::prepass::{DepthPrepass, MotionVectorPrepass, NormalPrepass};
use bevy::prelude::*;
use bevy::render::RenderPlugin;
use bevy::render::pipelined_rendering::PipelinedRenderingPlugin;
use bevy::render::render_resource::TextureFormat;
use bevy::render::view::screenshot::{Screenshot, ScreenshotCaptured};
use bevy::time::TimeUpdateStrategy;
use bevy::window::ExitCondition;
use bevy::winit::WinitPlugin;
use crownscape::render::{ForestGround, ForestPlugin, ForestQuery, ForestRoot, TimeAndWeather};
use crownscape::scene::{Forest, Sizes, TreeSpec, run_until_idle};
use image::RgbImage;

use crate::command::TestDirectory;

const IMAGE_SIDE_PX: u32 = 200;
const VIEW_SIDE_M: f32 = 100.0;
/// A 20 m oak at the origin, with a 10 m crown from 10 m up. Two saplings set the plot's extent.
const STEMS: &str = "x,y,species,dbh_cm,height_m,crown_width_m,crown_base_m\n\
    0,0,oak,60,20,10,10\n-18,-18,oak,3,3,1,1\n18,18,oak,3,3,1,1\n";

#[derive(Resource)]
struct CapturedImage(RgbImage);

struct EmbeddingApp {
    app: App,
    target: Handle<Image>,
    _directory: TestDirectory,
}

impl EmbeddingApp {
    /// A top-down orthographic camera over the origin, and a sun 45° high in the west.
    fn new() -> Self {
        let directory = TestDirectory::new();
        directory.write_file("stems.csv", STEMS);
        directory.run_json("import stems.csv -o scene");
        let plugins = DefaultPlugins
            .set(AssetPlugin { file_path: directory.get_path("").display().to_string(), ..default() })
            .set(WindowPlugin { primary_window: None, exit_condition: ExitCondition::DontExit, ..default() })
            .set(RenderPlugin { synchronous_pipeline_compilation: true, ..default() })
            .disable::<bevy::log::LogPlugin>()
            .disable::<WinitPlugin>()
            .disable::<PipelinedRenderingPlugin>();
        let mut app = App::new();
        app.add_plugins((plugins, ForestPlugin))
            .insert_resource(ClearColor(Color::srgb(0.0, 0.0, 1.0)))
            .insert_resource(TimeUpdateStrategy::ManualDuration(Duration::ZERO))
            .insert_resource(TimeAndWeather { wind_strength: 0.0, ..default() });
        while app.plugins_state() == bevy::app::PluginsState::Adding {
            bevy::tasks::tick_global_task_pools_on_main_thread();
        }
        app.finish();
        app.cleanup();
        let world = app.world_mut();
        let target = world.add_asset(Image::new_target_texture(
            IMAGE_SIDE_PX,
            IMAGE_SIDE_PX,
            TextureFormat::Rgba8UnormSrgb,
            None,
        ));
        let scaling_mode = ScalingMode::FixedVertical { viewport_height: VIEW_SIDE_M };
        world.spawn((
            (Camera3d::default(), DepthPrepass, NormalPrepass, MotionVectorPrepass),
            RenderTarget::from(target.clone()),
            Projection::from(OrthographicProjection { scaling_mode, ..OrthographicProjection::default_3d() }),
            Transform::from_xyz(0.0, 80.0, 0.0).looking_at(Vec3::ZERO, Vec3::NEG_Z),
        ));
        world.spawn((
            DirectionalLight { shadow_maps_enabled: true, ..default() },
            Transform::default().looking_to(Vec3::new(1.0, -1.0, 0.0), Vec3::Y),
        ));
        Self { app, target, _directory: directory }
    }

    fn update_until(&mut self, condition: impl Fn(&World) -> bool) {
        let start_time = Instant::now();
        while !condition(self.app.world()) {
            assert!(start_time.elapsed() < Duration::from_secs(300) && self.app.should_exit().is_none());
            self.app.update();
        }
    }

    fn load_forest(&mut self, transform: Transform) -> Entity {
        let handle = self.app.world().load_asset("scene/scene.toml");
        let forest = self.app.world_mut().spawn((ForestRoot(handle), transform)).id();
        self.update_until(|world| world.entity(forest).contains::<Forest>());
        forest
    }

    fn spawn_white_slab(&mut self, centre: Vec3, side_m: f32) {
        let world = self.app.world_mut();
        let mesh = Mesh3d(world.add_asset(Cuboid::new(side_m, 0.2, side_m)));
        let material = MeshMaterial3d::<StandardMaterial>(world.add_asset(Color::WHITE));
        world.spawn((mesh, material, Transform::from_translation(centre)));
    }

    fn capture_image(&mut self) -> RgbImage {
        run_until_idle(&mut self.app).unwrap();
        (0..4).for_each(|_| self.app.update());
        self.app.world_mut().spawn(Screenshot::image(self.target.clone())).observe(
            |screenshot: On<ScreenshotCaptured>, mut commands: Commands| {
                commands
                    .insert_resource(CapturedImage(screenshot.image.clone().try_into_dynamic().unwrap().into_rgb8()));
            },
        );
        self.update_until(World::contains_resource::<CapturedImage>);
        self.app.world_mut().remove_resource::<CapturedImage>().unwrap().0
    }
}

/// The mean colour of the 3 m square around world `x` and `z`.
fn sample_colour(image: &RgbImage, x: f32, z: f32) -> Vec3 {
    let corner = ((Vec2::new(x, z) / VIEW_SIDE_M + 0.5) * IMAGE_SIDE_PX as f32).as_uvec2() - 3;
    (0..36).map(|index| Vec3::from(image[(corner.x + index % 6, corner.y + index / 6)].0.map(f32::from))).sum::<Vec3>()
        / 36.0
}

fn is_background(colour: Vec3) -> bool {
    colour.z > 1.5 * colour.y
}

#[test]
fn trees_and_pbr_objects_shade_each_other() {
    let mut app = EmbeddingApp::new();
    app.load_forest(Transform::IDENTITY);
    let before = app.capture_image();
    // The crown's centre is 15 m up, so its shadow is 15 m to the east.
    app.spawn_white_slab(Vec3::new(15.0, 0.3, 0.0), 8.0);
    app.spawn_white_slab(Vec3::new(15.0, 0.3, 12.0), 8.0);
    app.spawn_white_slab(Vec3::new(-30.0, 46.0, 0.0), 16.0);
    app.spawn_white_slab(Vec3::new(-20.0, 10.0, -12.0), 6.0);
    let after = app.capture_image();
    let (shaded_slab, lit_slab) = (sample_colour(&after, 15.0, 0.0), sample_colour(&after, 15.0, 12.0));
    assert!(lit_slab.y > 180.0 && shaded_slab.y < 0.7 * lit_slab.y, "{shaded_slab} {lit_slab}");
    for (name, [x, z]) in [("crown", [0.0, 0.0]), ("ground", [-10.0, -12.0])] {
        let (lit, shaded) = (sample_colour(&before, x, z), sample_colour(&after, x, z));
        assert!(lit.y > 50.0 && lit.y > lit.z && shaded.y < 0.6 * lit.y, "{name}: {lit} {shaded}");
    }
}

#[test]
fn several_forests_are_drawn_and_queried_at_their_transforms() {
    let mut app = EmbeddingApp::new();
    let west = app.load_forest(Transform::from_xyz(-25.0, 3.0, 0.0));
    let east_transform =
        Transform::from_xyz(30.0, -2.0, 10.0).with_rotation(Quat::from_rotation_y(1.0)).with_scale(Vec3::splat(0.5));
    let east = app.load_forest(east_transform);
    let spec = TreeSpec { dbh_cm: Some(40.0), crown_width_m: Some(10.0), ..TreeSpec::new("beech", 20.0) };
    let single_tree = app.app.world_mut().spawn((spec, Transform::from_xyz(20.0, 5.0, -35.0))).id();
    let image = app.capture_image();
    let backgrounds = [[-25.0, 0.0], [30.0, 10.0], [20.0, -35.0], [30.0, -15.0], [5.0, 10.0]]
        .map(|[x, z]| is_background(sample_colour(&image, x, z)));
    assert_eq!(backgrounds, [false, false, false, true, true]);

    let check_queries = move |forests: ForestQuery, sizes: Query<&Sizes>| {
        let heights =
            [[-20.0, 5.0], [33.0, 12.0], [5.0, 10.0]].map(|position| forests.get_terrain_height(position.into()));
        assert_eq!(heights, [Some(3.0), Some(-2.0), None]);
        let cast_down = |x, z| forests.cast_ray(Ray3d::new(Vec3::new(x, 90.0, z), Dir3::NEG_Y));
        for (x, z, forest, top_m) in [(-25.0, 0.0, west, 23.0), (30.0, 10.0, east, 8.0)] {
            let hit = cast_down(x, z).unwrap();
            assert_eq!((hit.forest, sizes.get(hit.tree.unwrap()).unwrap().height_m.value), (forest, 20.0));
            assert!((hit.point.y - top_m).abs() < 0.05, "{hit:?}");
        }
        assert_eq!(cast_down(20.0, -35.0).unwrap().tree, Some(single_tree));
        assert_eq!(cast_down(-15.0, 0.0).map(|hit| (hit.forest, hit.tree, hit.point.y)), Some((west, None, 3.0)));
        assert_eq!(cast_down(5.0, 10.0), None);

        // The east oak's scaled trunk radius is 0.15 m.
        let contact = forests.find_trunk_contact(Vec3::new(30.4, 0.0, 10.0), 0.3).unwrap();
        assert!((contact.depth - 0.05).abs() < 0.005 && contact.normal.abs_diff_eq(Vec3::X, 0.01), "{contact:?}");
        assert_eq!(forests.find_trunk_contact(Vec3::new(30.5, 0.0, 10.0), 0.3), None);
        assert_eq!(forests.find_trunk_contact(Vec3::new(20.0, 2.0, -35.0), 0.3), None);
        assert_eq!(forests.find_trees_near(Vec3::new(24.0, 0.0, -35.0), 5.0).collect::<Vec<_>>(), [single_tree]);
    };
    bevy::ecs::system::RunSystemOnce::run_system_once(app.app.world_mut(), check_queries).unwrap();

    let world = app.app.world_mut();
    world.despawn(east);
    world.entity_mut(west).insert(ForestGround::Hidden);
    world.entity_mut(single_tree).insert(Transform::from_xyz(30.0, 0.0, -15.0));
    let image = app.capture_image();
    let backgrounds = [[-25.0, 0.0], [-15.0, 0.0], [30.0, 10.0], [20.0, -35.0], [30.0, -15.0]]
        .map(|[x, z]| is_background(sample_colour(&image, x, z)));
    assert_eq!(backgrounds, [false, true, true, true, false]);
}
