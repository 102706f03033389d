//! The kiosk: a read-only fullscreen viewer that tours a playlist of scenes. Visitors can navigate but not exit.

mod playlist;
mod screen;
mod supervisor;

use bevy::prelude::*;
use bevy::window::{MonitorSelection, PrimaryWindow, WindowMode};
use bevy_egui::EguiPrimaryContextPass;
pub use playlist::Playlist;

use super::camera::{Bookmarks, CameraTour, TourPlayback, ViewpointResolver};
use super::{SceneDocument, Viewer};
use crate::common::error::Result;
use crate::render::TimeAndWeather;
use crate::scene::{Jobs, Selection, Stage, is_scene_opened};
use crate::synth::generate_demo_scene;

/// The delay before retrying, after every scene has failed to load.
const RETRY_DELAY_S: f32 = 10.0;

#[derive(Resource, Default)]
struct KioskState {
    /// The index of the playlist item on screen.
    current_index: Option<usize>,
    /// The index of the item to load next.
    next_index: usize,
    is_loading: bool,
    consecutive_failures: usize,
    /// The time until the next item is loaded.
    remaining_s: f32,
    /// The time since the last input; `None` while the tour plays.
    idle_s: Option<f32>,
}

impl Viewer {
    /// Runs `playlist` until staff exit. The process is restarted after a lost display or a render error.
    pub fn run_kiosk(self, playlist: Playlist) -> Result<()> {
        if !supervisor::is_supervised() {
            super::require_display().and(super::adapter::select_window_quality())?;
            return supervisor::run_supervisor();
        }
        let window = Window { title: "crownscape kiosk".to_owned(), resolution: self.size.into(), ..default() };
        let mut app = self.build_app(Some(window))?;
        app.insert_resource(playlist)
            .insert_resource(bevy::winit::WinitSettings::continuous())
            .init_resource::<KioskState>()
            .add_systems(Update, (enter_fullscreen, advance_playlist).before(Stage::Load))
            .add_systems(Update, start_tour.run_if(is_scene_opened).in_set(Stage::Measure))
            .add_systems(EguiPrimaryContextPass, screen::show_kiosk_ui);
        super::run_app(app)
    }
}

/// Enters fullscreen once a monitor exists, as Bevy panics if fullscreen is requested on a nonexistent monitor.
fn enter_fullscreen(
    monitors: Query<(Entity, &bevy::window::Monitor)>,
    windows: Query<&mut Window, With<PrimaryWindow>>,
    mut exit: MessageWriter<AppExit>,
) {
    if windows.is_empty() {
        exit.write(AppExit::error());
    }
    for (mut window, (entity, monitor)) in
        windows.into_iter().zip(&monitors).filter(|(window, _)| window.mode == WindowMode::Windowed)
    {
        // Without a window manager, fullscreen needs an explicit size and position.
        window.resolution.set_physical_resolution(monitor.physical_width, monitor.physical_height);
        (window.mode, window.position) = (
            WindowMode::BorderlessFullscreen(MonitorSelection::Entity(entity)),
            WindowPosition::At(monitor.physical_position),
        );
    }
}

fn start_tour(
    mut commands: Commands,
    viewpoints: ViewpointResolver,
    bookmarks: Res<Bookmarks>,
    mut selection: ResMut<Selection>,
) {
    selection.0.clear();
    commands.insert_resource(TourPlayback { tour: CameraTour::new(&viewpoints, &bookmarks.0), elapsed_s: 0.0 });
}

fn advance_playlist(
    mut commands: Commands,
    (time, playlist, viewer): (Res<Time<Real>>, Res<Playlist>, Res<Viewer>),
    (mut state, mut jobs): (ResMut<KioskState>, ResMut<Jobs>),
) {
    if let Some(error) = jobs.take_failure() {
        eprintln!("Skipping a scene: {error}");
        (state.is_loading, state.consecutive_failures) = (false, state.consecutive_failures + 1);
        state.remaining_s =
            if state.consecutive_failures.is_multiple_of(playlist.scene.len()) { RETRY_DELAY_S } else { 0.0 };
    }
    match state.idle_s.map(|idle_s| idle_s + time.delta_secs()) {
        Some(idle_s) if idle_s < playlist.idle_seconds => state.idle_s = Some(idle_s),
        Some(_) => {
            (state.idle_s, state.remaining_s) =
                (None, state.current_index.map_or(0.0, |current_index| playlist.scene[current_index].seconds));
            commands.run_system_cached(start_tour);
        }
        None => state.remaining_s -= time.delta_secs(),
    }
    if state.remaining_s > 0.0 || state.is_loading {
        return;
    }
    let (index, viewer) = (state.next_index, *viewer);
    let item = playlist.scene[index].clone();
    state.next_index = (index + 1) % playlist.scene.len();
    if state.current_index == Some(index) {
        return state.remaining_s = item.seconds;
    }
    state.is_loading = true;
    jobs.start(move || {
        let document = if item.path.as_os_str().is_empty() {
            SceneDocument::from_unsaved_scene(generate_demo_scene(viewer.host.seed))
        } else {
            SceneDocument::from_path(&item.path)?
        };
        eprintln!("Showing {}", item.path.display());
        Ok(move |world: &mut World| {
            document.spawn_scene(world);
            world.insert_resource(TimeAndWeather {
                day: item.date.or(viewer.time_and_weather.day),
                hour: item.hour.unwrap_or(viewer.time_and_weather.hour),
                ..viewer.time_and_weather
            });
            let next_index = world.resource::<KioskState>().next_index;
            world.insert_resource(KioskState {
                current_index: Some(index),
                next_index,
                remaining_s: item.seconds,
                ..default()
            });
        })
    });
}
