//! The viewer: an editor window, a kiosk and headless rendering. All are clients of [`crate::render`].

mod adapter;
mod camera;
mod canvas;
mod colouring;
mod editor;
mod headless;
mod key_modifiers;
mod kiosk;
mod notifications;
mod overlay;
mod sky;

use std::path::{Path, PathBuf};

pub use adapter::select_offscreen_quality;
use bevy::app::{TaskPoolOptions, TaskPoolPlugin};
use bevy::log::{Level, LogPlugin};
use bevy::prelude::*;
use bevy::render::RenderPlugin;
use bevy::render::pipelined_rendering::PipelinedRenderingPlugin;
use bevy::window::ExitCondition;
use bevy::winit::WinitPlugin;
use camera::Bookmarks;
pub use camera::Viewpoint;
pub use kiosk::Playlist;

use crate::common::error::{Error, Result};
use crate::common::output::CommandLog;
use crate::modules::Host;
use crate::render::{ForestGround, ForestPlugin, Quality, TimeAndWeather};
use crate::scene::{OpenScene, Plot, Scene, Stage};

/// The viewer's settings.
#[derive(Resource, Clone, Copy)]
pub struct Viewer {
    /// The initial camera viewpoint.
    pub viewpoint: Viewpoint,
    /// The render quality; `None` selects it by the graphics adapter's type.
    pub quality: Option<Quality>,
    /// The window or image size in pixels.
    pub size: UVec2,
    /// The date, the hour and the weather.
    pub time_and_weather: TimeAndWeather,
    /// The thread count, RNG seed and module plugins.
    pub host: Host,
}

/// A scene and its storage directory, which is `None` for an unsaved scene.
pub struct SceneDocument {
    scene: Scene,
    directory: Option<PathBuf>,
    bookmarks: Bookmarks,
}

/// The directory of the open scene; `None` until the first save.
#[derive(Resource, Default)]
struct SceneDirectory(Option<PathBuf>);

impl SceneDocument {
    /// Loads the scene at `path`, with its bookmarks.
    pub fn from_path(path: &Path) -> Result<Self> {
        let (scene, directory) = (Scene::load(path)?, Scene::find_directory(path).unwrap_or(path));
        Ok(Self { scene, directory: Some(directory.to_owned()), bookmarks: Bookmarks::from_directory(directory)? })
    }

    /// Wraps a `scene` that has no directory yet.
    pub fn from_unsaved_scene(scene: Scene) -> Self {
        Self { scene, directory: None, bookmarks: default() }
    }

    fn spawn_scene(self, world: &mut World) {
        self.scene.spawn(world);
        if let Some(forest) = world.resource::<OpenScene>().get_forest() {
            world.entity_mut(forest).insert(ForestGround::Horizon);
        }
        world.insert_resource(SceneDirectory(self.directory));
        world.insert_resource(self.bookmarks);
        world.insert_resource(colouring::Colouring::default());
        world.remove_resource::<camera::TourPlayback>();
    }
}

impl Viewer {
    /// Creates a viewer with the default settings.
    pub fn new(host: Host) -> Self {
        Self { viewpoint: default(), quality: None, size: UVec2::new(1280, 720), time_and_weather: default(), host }
    }

    /// Whether a display server is available.
    pub fn has_display() -> bool {
        !cfg!(target_os = "linux") || std::env::var_os("DISPLAY").is_some_and(|display| !display.is_empty())
    }

    /// Shows `document` in a window, and blocks until the window is closed.
    pub fn open_window(self, document: SceneDocument) -> Result<()> {
        let mut app = self.build_app(Some(Window { resolution: self.size.into(), ..default() }))?;
        app.add_plugins(editor::plugin);
        document.spawn_scene(app.world_mut());
        // The editor overwrites the files that it opened, and reports previous versions itself.
        CommandLog::suspend_recording(|| run_app(app))
    }

    fn build_app(self, window: Option<Window>) -> Result<App> {
        if window.is_some() {
            require_display()?;
        }
        let (quality, is_headless) = (self.quality.unwrap_or(adapter::select_window_quality()?), window.is_none());
        let plugins = DefaultPlugins
            .set(WindowPlugin {
                primary_window: window,
                exit_condition: ExitCondition::DontExit,
                close_when_requested: false,
                ..default()
            })
            .set(LogPlugin { level: Level::ERROR, ..default() })
            .set(RenderPlugin { synchronous_pipeline_compilation: true, ..default() })
            .set(bevy::pbr::PbrPlugin { add_default_deferred_lighting_plugin: false, ..default() })
            .set(TaskPoolPlugin {
                task_pool_options: self
                    .host
                    .threads
                    .map_or_else(default, |thread_count| TaskPoolOptions::with_num_threads(thread_count.into())),
            });
        let mut app = App::new();
        app.add_plugins(if is_headless {
            plugins.disable::<WinitPlugin>().disable::<PipelinedRenderingPlugin>()
        } else {
            plugins
        });
        app.insert_resource(self)
            .insert_resource(quality)
            .insert_resource(self.time_and_weather)
            .init_resource::<SceneDirectory>()
            .configure_sets(
                Update,
                (Stage::Measure, Stage::Model, Stage::Grow, Stage::Present).run_if(resource_exists::<Plot>),
            );
        self.host.install_plugins(&mut app);
        app.add_plugins((
            ForestPlugin,
            key_modifiers::plugin,
            notifications::plugin,
            colouring::plugin,
            canvas::plugin,
            camera::plugin,
            sky::plugin,
        ));
        Ok(app)
    }
}

fn run_app(mut app: App) -> Result<()> {
    match app.run() {
        AppExit::Success => Ok(()),
        AppExit::Error(_) => Err(Error::System("the viewer stopped on an error; try --quality low".to_owned())),
    }
}

fn require_display() -> Result<()> {
    let create_error =
        || Error::System("there is no display; `crownscape view --screenshot F.png` needs none".to_owned());
    Viewer::has_display().then_some(()).ok_or_else(create_error)
}
