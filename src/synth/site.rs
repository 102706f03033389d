//! The site layout: terrain, and the roads, track and houses where no trees are placed.

use bevy::math::{IVec2, Rect, Vec2};

use super::noise_field::NoiseField;
use super::settings::GroundValues;
use crate::common::random::SeededRng;
use crate::scene::Terrain;

pub(super) const ROAD_HALF_WIDTH_M: f32 = 4.0;
pub(super) const PAVEMENT_M: f32 = 2.0;
pub(super) const TRACK_HALF_WIDTH_M: f32 = 1.7;
const LOT_SIZE_M: f32 = 15.0;
const MAX_TERRAIN_STEPS: f32 = 400.0;

pub(super) struct SiteLayout {
    pub ground_parameters: GroundValues,
    /// The direction of roads and planting rows.
    pub grid_direction: Vec2,
    seed: u64,
    road_offset: Vec2,
    /// The track's direction, offset from the centre, and lateral noise.
    track: Option<(Vec2, f32, NoiseField)>,
}

impl SiteLayout {
    pub fn new(values: GroundValues, side_m: f32, rng: &mut SeededRng) -> Self {
        let track = (rng.sample_direction(), rng.sample_symmetric(0.3 * side_m), NoiseField::new(120.0, rng));
        Self {
            ground_parameters: values,
            grid_direction: rng.sample_direction(),
            seed: rng.next_seed(),
            road_offset: Vec2::new(rng.sample_unit(), rng.sample_unit()) * values.block_m,
            track: rng.sample_bool(values.track).then_some(track),
        }
    }

    pub fn generate_terrain(&self, side_m: f32) -> Terrain {
        let mut rng = SeededRng::new(self.seed, 0);
        let (slope_direction, relief_noise, hill_noise) =
            (rng.sample_direction(), NoiseField::new(40.0, &mut rng), NoiseField::new(900.0, &mut rng));
        let gradient = self.ground_parameters.slope_deg.to_radians().tan();
        // The slope is sinusoidal, which bounds the elevation in a large forest.
        let compute_slope_height_m = |point: Vec2| {
            200.0
                * gradient
                * ((point.dot(slope_direction) / 200.0).sin()
                    + 0.2 * (hill_noise.sample_noise(point) - hill_noise.sample_noise(Vec2::ZERO)))
        };
        let compute_height_m = |point| {
            compute_slope_height_m(point)
                + 0.5
                    * self.ground_parameters.relief_m
                    * (relief_noise.sample_noise(point) - relief_noise.sample_noise(Vec2::ZERO))
        };
        Terrain::from_function(side_m, (side_m / MAX_TERRAIN_STEPS).max(2.0), compute_height_m)
    }

    /// Transforms `point` from scene coordinates to the road grid's frame.
    pub fn to_road_frame(&self, point: Vec2) -> Vec2 {
        Vec2::new(point.dot(self.grid_direction), self.grid_direction.perp_dot(point)) + self.road_offset
    }

    /// Transforms `point` from the road grid's frame to scene coordinates.
    pub fn to_scene_frame(&self, point: Vec2) -> Vec2 {
        self.grid_direction.rotate(point - self.road_offset)
    }

    /// The distances from `point` to the nearest road centreline along each grid axis.
    pub fn compute_road_distances_m(&self, point: Vec2) -> Vec2 {
        let block_m = self.ground_parameters.block_m;
        if block_m == 0.0 {
            return Vec2::INFINITY;
        }
        let blocks = self.to_road_frame(point) / block_m;
        (blocks - blocks.round()).abs() * block_m
    }

    /// The distance from `point` to the track's centreline.
    pub fn compute_track_distance_m(&self, point: Vec2) -> f32 {
        let compute_signed_distance = |(direction, offset_m, lateral_noise): &(Vec2, f32, NoiseField)| {
            direction.perp_dot(point) - offset_m + 3.0 * lateral_noise.sample_noise(direction * direction.dot(point))
        };
        self.track.as_ref().map_or(f32::INFINITY, |track| compute_signed_distance(track).abs())
    }

    /// The lot that contains `point`, given in the road grid's frame.
    pub fn locate_lot(point: Vec2) -> IVec2 {
        (point / LOT_SIZE_M).floor().as_ivec2()
    }

    /// The footprint of the house on `lot` in the road grid's frame, if any, and the RNG for its appearance.
    pub fn generate_house(&self, lot: IVec2) -> Option<(Rect, SeededRng)> {
        let mut rng = SeededRng::new(self.seed, (lot.x as u64) << 32 ^ u64::from(lot.y as u32));
        let size = Vec2::new(rng.sample_range(7.0, 14.0), rng.sample_range(7.0, 14.0));
        let centre = (lot.as_vec2() + 0.5) * LOT_SIZE_M
            + Vec2::new(rng.sample_symmetric(0.5), rng.sample_symmetric(0.5)) * (LOT_SIZE_M - size);
        let setback_m = (self.compute_road_distances_m(self.to_scene_frame(centre)) - size / 2.0).min_element()
            - ROAD_HALF_WIDTH_M
            - PAVEMENT_M;
        (rng.sample_bool(self.ground_parameters.houses) && (0.0..30.0).contains(&setback_m))
            .then(|| (Rect::from_center_size(centre, size), rng))
    }

    /// Whether `point` is clear of roads, the track and houses.
    pub fn is_plantable(&self, point: Vec2) -> bool {
        let local = self.to_road_frame(point);
        self.compute_road_distances_m(point).min_element() > ROAD_HALF_WIDTH_M + 0.5
            && self.compute_track_distance_m(point) > TRACK_HALF_WIDTH_M + 0.8
            && self
                .generate_house(Self::locate_lot(local))
                .is_none_or(|(footprint, _)| !footprint.inflate(1.0).contains(local))
    }
}
