//! Preset camera viewpoints.

use std::f32::consts::TAU;

use bevy::ecs::system::SystemParam;
use bevy::prelude::*;

use super::pose::{EYE_HEIGHT_M, FIELD_OF_VIEW};
use super::{CameraMode, CameraPose};
use crate::render::TimeAndWeather;
use crate::scene::{Plot, Position, Sizes};
use crate::viewer::canvas::Canvas;

/// The walk viewpoint is within this distance of the plot's centre.
const WALK_SEARCH_RADIUS_M: f32 = 24.0;
/// The number of trees sampled to estimate the mean canopy height.
const HEIGHT_SAMPLE_SIZE: usize = 10_000;

/// A preset camera position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Viewpoint {
    /// The whole plot, from the south and above.
    #[default]
    Overview,
    /// Straight down, with north up.
    Top,
    /// At eye level among the trees.
    Walk,
    /// A strip 20 m deep through the centre, from the south.
    Profile,
}

/// Computes the pose of each `Viewpoint` in the open scene.
#[derive(SystemParam)]
pub(in crate::viewer) struct ViewpointResolver<'w, 's> {
    pub plot: Res<'w, Plot>,
    canvas: Res<'w, Canvas>,
    time_and_weather: Res<'w, TimeAndWeather>,
    trees: Query<'w, 's, (&'static Position, &'static Sizes)>,
}

impl ViewpointResolver<'_, '_> {
    pub fn estimate_canopy_height_m(&self) -> f32 {
        crate::common::statistics::compute_mean(
            self.trees.iter().take(HEIGHT_SAMPLE_SIZE).map(|(_, sizes)| sizes.height_m.value),
        )
        .unwrap_or(0.0) as f32
    }

    pub fn compute_pose(&self, viewpoint: Viewpoint) -> CameraPose {
        let (plot, bounds, height_m) = (&self.plot, self.plot.get_focus_bounds(), self.estimate_canopy_height_m());
        let (centre, aspect) =
            (plot.terrain.point_at(bounds.center()), self.canvas.display_size_px.x / self.canvas.display_size_px.y);
        let compute_fit_distance = |width_m: f32, view_height_m: f32| {
            (width_m / aspect).max(view_height_m) / (2.0 * (FIELD_OF_VIEW / 2.0).tan())
        };
        let pose = match viewpoint {
            Viewpoint::Top => CameraPose {
                mode: CameraMode::Map,
                focus: centre,
                distance_m: 1.02 * compute_fit_distance(bounds.width(), bounds.height()),
                ..default()
            },
            Viewpoint::Profile => {
                let distance_m = compute_fit_distance(1.05 * bounds.width().min(120.0), 2.0 * height_m);
                CameraPose {
                    mode: CameraMode::Profile,
                    focus: centre + 0.6 * height_m * Vec3::Y,
                    distance_m,
                    ..default()
                }
            }
            Viewpoint::Overview => {
                let distance_m =
                    compute_fit_distance(bounds.width(), 0.55 * bounds.height() + height_m) + 0.3 * bounds.height();
                let target = centre + 0.4 * height_m * Vec3::Y + 0.08 * bounds.height() * Vec3::Z;
                CameraPose::from_look_at(CameraMode::Orbit, target + Vec3::new(0.2, 0.5, 0.84) * distance_m, target)
            }
            Viewpoint::Walk => {
                let stems = self.trees.iter().map(|(position, _)| plot.georeference.frame.scene_from_map(position.0));
                let (position, direction) = find_unobstructed_view(
                    bounds,
                    self.time_and_weather.compute_sun_direction().xz().normalize_or_zero(),
                    &stems
                        .filter(|stem| stem.distance(bounds.center()) < 3.0 * WALK_SEARCH_RADIUS_M)
                        .collect::<Vec<_>>(),
                );
                let [eye, target] = [position, position + 10.0 * direction]
                    .map(|point| plot.terrain.point_at(point) + EYE_HEIGHT_M * Vec3::Y);
                CameraPose::from_look_at(CameraMode::Walk, eye, target + 1.5 * Vec3::Y)
            }
        };
        pose.constrain_to_plot(plot)
    }
}

/// Returns a position near the centre of `bounds` and a view direction.
/// The score favours `stems` in view, clearance in front of the camera, and facing `sun_direction`.
fn find_unobstructed_view(bounds: Rect, sun_direction: Vec2, stems: &[Vec2]) -> (Vec2, Vec2) {
    let radius_m = WALK_SEARCH_RADIUS_M.min(0.3 * bounds.size().min_element());
    let positions =
        (0..49).map(|index| bounds.center() + radius_m * (IVec2::new(index % 7, index / 7).as_vec2() / 3.0 - 1.0));
    let views = positions
        .flat_map(|position| (0..8).map(move |octant| (position, Vec2::from_angle(TAU * octant as f32 / 8.0))));
    let score_view = |(position, direction): (Vec2, Vec2)| {
        let clearance_m = stems.iter().map(|stem| stem.distance(position + 2.0 * direction)).fold(3.0, f32::min);
        let ahead_count =
            stems.iter().filter(|&stem| (stem - position).normalize_or_zero().dot(direction) > 0.8).count();
        let nearby_count = stems.iter().filter(|stem| stem.distance(position + 3.0 * direction) < 9.0).count();
        clearance_m
            * clearance_m
            * ((1 + ahead_count) as f32 * (1 + nearby_count) as f32).powf(0.3)
            * (1.6 + direction.dot(sun_direction))
    };
    views
        .map(|view| (score_view(view), view))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .expect("the candidate grid is not empty")
        .1
}
