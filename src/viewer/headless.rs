//! Headless rendering: screenshots, tour frames and the benchmark.

use std::time::{Duration, Instant};

use bevy::app::PluginsState;
use bevy::camera::RenderTarget;
use bevy::prelude::*;
use bevy::render::render_resource::{PollType, TextureFormat};
use bevy::render::renderer::RenderDevice;
use bevy::render::view::screenshot::{Screenshot, ScreenshotCaptured};
use bevy::time::TimeUpdateStrategy;
use bevy_egui::{EguiContexts, EguiPrimaryContextPass};
use image::RgbImage;
use serde::Serialize;

use super::camera::{Bookmarks, CameraMode, CameraPose, CameraTour, ViewpointResolver};
use super::canvas::Canvas;
use super::notifications::Notifications;
use super::overlay::Overlay;
use super::{SceneDocument, Viewer};
use crate::common::error::{Error, Result};
use crate::render::TriangleCount;
use crate::scene::{Plot, Stage, run_until_idle};

/// Bevy's first frames can be blank even once every pipeline is compiled.
const WARMUP_FRAME_COUNT: usize = 2;
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Resource)]
struct CapturedImage(Image);

/// A marker resource that points the camera away from the scene, to reduce the cost of warm-up frames.
#[derive(Resource)]
struct WarmupActive;

/// Frame time statistics.
#[derive(Serialize)]
pub struct BenchmarkResult {
    /// The median frame time.
    pub frame_ms_median: f64,
    /// The 99th percentile of the frame time.
    pub frame_ms_p99: f64,
    /// The maximum number of visible triangles in a frame.
    pub triangles: usize,
}

/// Renders a loaded scene to images, without a window.
pub struct OffscreenRenderer {
    app: App,
    target: Handle<Image>,
}

impl Viewer {
    /// Loads `document` without a display, and generates every mesh that the first image needs.
    pub fn create_offscreen_renderer(self, document: SceneDocument) -> Result<OffscreenRenderer> {
        let mut app = self.build_app(None)?;
        app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::ZERO))
            .insert_resource(WarmupActive)
            .add_systems(EguiPrimaryContextPass, show_canvas.run_if(resource_exists::<Plot>))
            .add_systems(Update, point_camera_at_sky.run_if(resource_exists::<WarmupActive>).after(Stage::Present));
        while app.plugins_state() == PluginsState::Adding {
            bevy::tasks::tick_global_task_pools_on_main_thread();
        }
        app.finish();
        app.cleanup();
        let world = app.world_mut();
        let target = Image::new_target_texture(self.size.x, self.size.y, TextureFormat::Rgba8UnormSrgb, None);
        let target = world.resource_mut::<Assets<Image>>().add(target);
        let render_target = RenderTarget::from(target.clone());
        world.add_observer(move |camera: On<Add<Camera2d>>, mut commands: Commands| {
            commands.entity(camera.entity).insert(render_target.clone());
        });
        document.spawn_scene(world);
        // This frame spawns the cameras.
        app.update();
        let mut renderer = OffscreenRenderer { app, target };
        renderer.wait_for_meshes()?;
        (0..WARMUP_FRAME_COUNT).for_each(|_| renderer.app.update());
        renderer.app.world_mut().remove_resource::<WarmupActive>();
        let error = renderer.app.world_mut().resource_mut::<Notifications>().error_message.take();
        error.map_or(Ok(renderer), |error| Err(Error::System(error)))
    }
}

fn show_canvas(
    mut contexts: EguiContexts,
    mut canvas: ResMut<Canvas>,
    pose: Res<CameraPose>,
    plot: Res<Plot>,
) -> bevy::ecs::error::Result {
    let mut screen = Canvas::create_root_ui(contexts.ctx_mut()?);
    let response = canvas.show_scene(&mut screen);
    Overlay::new(&screen, &response, &pose).draw_terrain_section(&plot);
    Ok(())
}

fn create_capture_error() -> Error {
    Error::System("the GPU driver returned no image; try --quality low or a smaller --size".to_owned())
}

fn point_camera_at_sky(mut camera: Single<&mut Transform, With<Camera3d>>) {
    **camera = Transform::from_xyz(0.0, 1e6, 0.0).looking_to(Vec3::Y, Vec3::Z);
}

impl OffscreenRenderer {
    /// Updates the app with the cameras disabled, until every mesh that the current pose needs is generated.
    fn wait_for_meshes(&mut self) -> Result<()> {
        self.app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::ZERO));
        self.set_cameras_active(false);
        run_until_idle(&mut self.app).map(|()| self.set_cameras_active(true))
    }

    fn set_cameras_active(&mut self, active: bool) {
        let world = self.app.world_mut();
        world.query::<&mut Camera>().iter_mut(world).for_each(|mut camera| camera.is_active = active);
    }

    /// Counts the triangles that were visible in the last frame.
    fn count_visible_triangles(&mut self) -> usize {
        let world = self.app.world_mut();
        world
            .query::<(&TriangleCount, &ViewVisibility)>()
            .iter(world)
            .filter(|(_, visibility)| visibility.get())
            .map(|(triangles, _)| triangles.0)
            .sum()
    }

    /// Renders an image. Also returns the triangle count of the main and shadow passes.
    pub fn capture_image(&mut self) -> Result<(RgbImage, usize)> {
        self.app.world_mut().spawn(Screenshot::image(self.target.clone())).observe(
            |screenshot: On<ScreenshotCaptured>, mut commands: Commands| {
                commands.insert_resource(CapturedImage(screenshot.image.clone()));
            },
        );
        self.app.update();
        let (triangle_count, start_time) = (self.count_visible_triangles(), Instant::now());
        self.app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::ZERO));
        self.set_cameras_active(false);
        while start_time.elapsed() < CAPTURE_TIMEOUT && self.app.should_exit().is_none() {
            self.wait_for_gpu();
            self.app.update();
            if let Some(image) = self
                .app
                .world_mut()
                .remove_resource::<CapturedImage>()
                .and_then(|captured| captured.0.try_into_dynamic().ok())
            {
                self.set_cameras_active(true);
                return Ok((image.into_rgb8(), triangle_count));
            }
        }
        Err(create_capture_error())
    }

    fn wait_for_gpu(&self) {
        // A lost device is reported later, as a failed capture.
        let _ = self.app.world().resource::<RenderDevice>().poll(PollType::wait_indefinitely());
    }

    /// Calls `on_frame` with the index and image of `frame_count` frames, evenly spaced along the scene's tour.
    pub fn render_tour(
        &mut self,
        frame_count: usize,
        mut on_frame: impl FnMut(usize, RgbImage) -> Result<()>,
    ) -> Result<()> {
        let build_tour =
            |viewpoints: ViewpointResolver, bookmarks: Res<Bookmarks>| CameraTour::new(&viewpoints, &bookmarks.0);
        let tour = self.app.world_mut().run_system_cached(build_tour).expect("a scene is open");
        let step_s = tour.get_duration_s() / frame_count as f32;
        (0..frame_count).try_for_each(|frame_index| {
            self.app.insert_resource(tour.sample_pose(step_s * frame_index as f32));
            self.wait_for_meshes()?;
            self.app.insert_resource(TimeUpdateStrategy::ManualDuration(Duration::from_secs_f32(step_s)));
            on_frame(frame_index, self.capture_image()?.0)
        })
    }

    /// Times `frame_count` frames, including GPU work, while the camera rotates and meshes load in the background.
    pub fn run_benchmark(&mut self, frame_count: usize) -> Result<BenchmarkResult> {
        self.app.insert_resource(TimeUpdateStrategy::Automatic);
        let (mut frame_times_ms, mut triangles) = (Vec::new(), 0);
        for _ in 0..frame_count {
            let mut pose = self.app.world_mut().resource_mut::<CameraPose>();
            pose.yaw += (std::f32::consts::TAU / frame_count as f32).min(0.1);
            if pose.mode == CameraMode::Walk {
                pose.focus = pose.focus + 0.3 * pose.compute_forward_direction();
            }
            let start_time = Instant::now();
            self.app.update();
            self.wait_for_gpu();
            frame_times_ms.push(1000.0 * start_time.elapsed().as_secs_f64());
            triangles = triangles.max(self.count_visible_triangles());
        }
        frame_times_ms.sort_by(f64::total_cmp);
        let result = BenchmarkResult {
            frame_ms_median: frame_times_ms[frame_count / 2],
            frame_ms_p99: frame_times_ms[frame_count * 99 / 100],
            triangles,
        };
        self.app.should_exit().map_or(Ok(result), |_| Err(create_capture_error()))
    }
}
