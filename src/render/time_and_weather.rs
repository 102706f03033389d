//! Latitude, date, time and weather, and the sun direction and season derived from them.

use std::f32::consts::TAU;

use bevy::prelude::*;

use super::material::SceneUniforms;
use crate::common::colour::compute_luminance;
use crate::scene::Stage;
use crate::scene::species::Species;

const MONTH_DAYS: [u32; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const TROPICS_DEG: f32 = 23.5;
const DEFAULT_LATITUDE_DEG: f32 = 50.0;
const MIDSUMMER_DAY: u32 = 196;
const LEAFLESS_COLOUR: Vec3 = Vec3::new(0.1, 0.075, 0.055);

/// The date, time and weather to render. `hour`, `cloud_cover` and `haze_density` affect only the viewer's own sky.
#[derive(Resource, Clone, Copy, Debug, PartialEq)]
pub struct TimeAndWeather {
    /// The day of the year, from 1; `None` means midsummer in the scene's hemisphere.
    pub day: Option<u32>,
    /// Solar time: the sun is highest at 12.
    pub hour: f32,
    /// Latitude, positive north. Determines the season; the viewer sets it from the open scene.
    pub latitude_deg: f32,
    /// Cloud cover, from 0 (clear) to 1 (overcast).
    pub cloud_cover: f32,
    /// Wind strength, from 0 (calm) to 1 (strong).
    pub wind_strength: f32,
    /// Haze density, from 0 to 1.
    pub haze_density: f32,
    /// Whether to draw grass and ferns.
    pub has_undergrowth: bool,
}

impl Default for TimeAndWeather {
    fn default() -> Self {
        Self {
            day: None,
            hour: 15.0,
            latitude_deg: DEFAULT_LATITUDE_DEG,
            cloud_cover: 0.25,
            wind_strength: 0.4,
            haze_density: 0.2,
            has_undergrowth: true,
        }
    }
}

/// The equivalent northern-hemisphere day of the year, quantized to the steps at which foliage is updated.
#[derive(Resource, Clone, Copy, Default, PartialEq)]
pub(super) struct Season(u32);

pub(super) fn plugin(app: &mut App) {
    app.init_resource::<TimeAndWeather>()
        .init_resource::<Season>()
        .add_systems(Update, (update_season, update_wind).after(Stage::Measure).before(Stage::Grow));
}

fn update_wind(conditions: Res<TimeAndWeather>, mut uniforms: ResMut<SceneUniforms>) {
    uniforms.wind_strength = 2.0 * conditions.wind_strength;
}

fn update_season(conditions: Res<TimeAndWeather>, mut season: ResMut<Season>) {
    let day = match conditions.to_northern_day(conditions.get_day_of_year()) {
        day @ (..150 | 250..) if conditions.latitude_deg.abs() > TROPICS_DEG => day / 5 * 5,
        _ => MIDSUMMER_DAY,
    };
    season.set_if_neq(Season(day));
}

impl TimeAndWeather {
    /// Parses `text`, as `MM-DD` or `YYYY-MM-DD`, into a day of the year.
    pub fn parse_day(text: &str) -> Result<u32, String> {
        let numbers: Option<Vec<u32>> = text.trim().split(['-', '/']).map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&([month @ 1..=12, day @ 1..=31] | [1000..=9999, month @ 1..=12, day @ 1..=31]))
                if day <= MONTH_DAYS[month as usize - 1].max(29) =>
            {
                Ok(MONTH_DAYS[..month as usize - 1].iter().sum::<u32>() + day)
            }
            _ => Err("expected a month and a day as MM-DD, such as 10-15".to_owned()),
        }
    }

    /// Formats `day`, a day of the year, as `MM-DD`.
    pub fn format_day(mut day: u32) -> String {
        let month_index = MONTH_DAYS[..11]
            .iter()
            .take_while(|&&days| day.checked_sub(days + 1).map(|remaining_days| day = remaining_days + 1).is_some())
            .count();
        format!("{:02}-{day:02}", month_index + 1)
    }

    /// Returns `day`, or midsummer if it is `None`.
    pub fn get_day_of_year(&self) -> u32 {
        self.day.unwrap_or(self.to_northern_day(MIDSUMMER_DAY))
    }

    fn to_northern_day(self, day: u32) -> u32 {
        if self.latitude_deg < 0.0 { (day + 182) % 365 + 1 } else { day }
    }

    /// The unit vector towards the sun, with Cooper's declination.
    pub fn compute_sun_direction(&self) -> Vec3 {
        let declination =
            Vec2::from_angle(23.45f32.to_radians() * (TAU * (284 + self.get_day_of_year()) as f32 / 365.0).sin());
        let (hour, latitude) =
            (Vec2::from_angle(TAU * (self.hour - 12.0) / 24.0), Vec2::from_angle(self.latitude_deg.to_radians()));
        let meridian_component = declination.x * hour.x;
        Vec3::new(
            -declination.x * hour.y,
            latitude.y * declination.y + latitude.x * meridian_component,
            latitude.y * meridian_component - latitude.x * declination.y,
        )
    }
}

impl Season {
    /// Returns the seasonal foliage colour for `summer_colour`, and whether the tree is leafless.
    /// `timing_jitter`, from 0 to 1, shifts the tree's phenology by up to 12 days in either direction.
    pub fn compute_foliage_colour(self, species: &Species, summer_colour: Vec3, timing_jitter: f32) -> (Vec3, bool) {
        let Some(autumn) = species.foliage.autumn else { return (summer_colour, false) };
        let day = self.0 as f32 + 24.0 * (timing_jitter - 0.5);
        let spring_colour = summer_colour * Vec3::new(1.6, 1.5, 0.7);
        let red_shift = Vec3::new(1.0, 1.0 - 0.55 * (7.0 * timing_jitter).fract(), 1.0);
        let autumn_colour = 0.8
            * red_shift
            * autumn.to_linear()
            * (0.2 + compute_luminance(summer_colour) / compute_luminance(autumn.to_linear())).min(1.0);
        match day {
            ..110.0 | 312.0.. => (LEAFLESS_COLOUR, true),
            ..160.0 => (spring_colour.lerp(summer_colour, ((day - 125.0) / 35.0).max(0.0)), false),
            _ => (summer_colour.lerp(autumn_colour, ((day - 258.0) / 28.0).clamp(0.0, 1.0)), false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sun_direction_matches_reference_values() {
        // June solstice: the noon elevation at 52° N is 61.4°; at 06:00 on the equator the azimuth is 23.4° north of east.
        let compute_direction = |latitude_deg, hour| {
            TimeAndWeather { day: TimeAndWeather::parse_day("2024-06-21").ok(), hour, latitude_deg, ..default() }
                .compute_sun_direction()
        };
        assert!(
            (compute_direction(52.0, 12.0).y.asin().to_degrees() - 61.4).abs() < 0.1
                && compute_direction(52.0, 12.0).z > 0.0
        );
        assert!(compute_direction(0.0, 6.0).abs_diff_eq(Vec3::new(0.9175, 0.0, -0.3978), 0.002));
    }

    #[test]
    fn every_day_round_trips_through_format_and_parse() {
        assert!((1..=365).all(|day| TimeAndWeather::parse_day(&TimeAndWeather::format_day(day)) == Ok(day)));
        assert!(TimeAndWeather::parse_day("15-10").is_err());
    }
}
