//! The bounding volume of a crown, whose radius varies with direction and height.

use bevy::math::{Vec2, Vec3, Vec3Swizzles};

use crate::scene::Profile;
use crate::scene::species::Parameters;

const DIRECTION_COUNT: usize = 64;
const LAYER_COUNT: usize = 24;
/// Minimum radius as a fraction of the maximum radius, below and above the widest layer.
const MIN_RADIUS_FRACTIONS: [f32; 2] = [0.4, 0.03];

/// A crown's radius by direction and height, about a vertical axis through the stem base.
#[derive(Clone, Debug)]
pub struct Envelope {
    /// Minimum and maximum corners of the crown's bounding box.
    pub bounds: [Vec3; 2],
    /// The crown's extreme points to the east, west, south and north.
    pub(super) extremes: [Vec3; 4],
    radii_m: Vec<[f32; DIRECTION_COUNT]>,
}

/// Directions are spaced evenly on the L1 unit circle, so that the inverse mapping needs no arctangent.
fn compute_sector_direction(index: usize) -> Vec2 {
    let diamond_angle = 4.0 * index as f32 / DIRECTION_COUNT as f32;
    let x = (diamond_angle - 2.0).abs() - 1.0;
    Vec2::new(x, (1.0 - x.abs()).copysign(2.0 - diamond_angle)).normalize()
}

fn direction_to_index(point: Vec2) -> usize {
    let x = point.x / (point.x.abs() + point.y.abs() + 1e-9);
    let diamond_angle = if point.y >= 0.0 { 1.0 - x } else { 3.0 + x };
    (diamond_angle * (DIRECTION_COUNT / 4) as f32 + 0.5) as i32 as usize % DIRECTION_COUNT
}

impl Envelope {
    /// Samples `get_radius_m(direction, height_fraction)`. `direction` is a unit vector in scene x and z;
    /// `height_fraction` is 0 at `base_m` and 1 at `top_m`.
    pub fn from_profile(base_m: f32, top_m: f32, get_radius_m: impl Fn(Vec2, f32) -> f32) -> Self {
        let compute_layer = |layer: usize| {
            std::array::from_fn(|index| {
                get_radius_m(compute_sector_direction(index), layer as f32 / LAYER_COUNT as f32)
            })
        };
        let radii_m: Vec<[f32; DIRECTION_COUNT]> = (0..=LAYER_COUNT).map(compute_layer).collect();
        let compute_point = |(layer, index): (usize, usize)| {
            let horizontal = compute_sector_direction(index) * radii_m[layer][index];
            Vec3::new(horizontal.x, base_m + (top_m - base_m) * layer as f32 / LAYER_COUNT as f32, horizontal.y)
        };
        let surface: Vec<_> = (0..=LAYER_COUNT)
            .flat_map(|layer| (0..DIRECTION_COUNT).map(move |index| (layer, index)))
            .map(compute_point)
            .collect();
        Self::new(base_m, top_m, radii_m, &surface)
    }

    /// Scales `outline` (scene x and z, relative to the stem) at each height by `profile`, or by the pruning profile of
    /// `parameters` if it is `None`.
    pub fn from_outline(
        base_m: f32,
        top_m: f32,
        outline: &[Vec2],
        parameters: &Parameters,
        profile: Option<&Profile>,
    ) -> Self {
        let mut max_radii_m = [0f32; DIRECTION_COUNT];
        for (index, radius_m) in max_radii_m.iter_mut().enumerate() {
            let ray = compute_sector_direction(index);
            for (&from, &to) in outline.iter().zip(outline.iter().cycle().skip(1)) {
                let (from_side, to_side) = (ray.perp_dot(from), ray.perp_dot(to));
                if from_side * to_side <= 0.0 && from_side != to_side {
                    *radius_m = radius_m.max(from.lerp(to, from_side / (from_side - to_side)).dot(ray));
                }
            }
        }
        // Keep a minimum radius in every direction, in case the stem is on or outside the outline.
        let min_radius_m = 0.1 * max_radii_m.iter().sum::<f32>() / DIRECTION_COUNT as f32 + 0.01;
        if let Some(profile) = profile {
            let get_fraction = |direction: Vec2, height_fraction: f32| {
                profile.interpolate_fraction(direction, height_fraction).max(MIN_RADIUS_FRACTIONS[1])
            };
            return Self::from_profile(base_m, top_m, |direction, height_fraction| {
                max_radii_m[direction_to_index(direction)].max(min_radius_m) * get_fraction(direction, height_fraction)
            });
        }
        let peak_layer = (parameters.prune_width_peak * LAYER_COUNT as f32).round() as usize;
        let compute_layer = |layer: usize| {
            let (from_peak, power) = match layer > peak_layer {
                true => ((layer - peak_layer) as f32 / (LAYER_COUNT - peak_layer) as f32, parameters.prune_power_high),
                false => ((peak_layer - layer) as f32 / peak_layer.max(1) as f32, parameters.prune_power_low),
            };
            // A superellipse, as the paper's own profile has a corner at its widest point.
            let fraction = (1.0 - from_peak.powf(power.recip())).powf(power);
            let fraction = fraction.max(MIN_RADIUS_FRACTIONS[usize::from(layer > peak_layer)]);
            max_radii_m.map(|radius_m| fraction * radius_m.max(min_radius_m))
        };
        let peak_height_m = base_m + (top_m - base_m) * peak_layer as f32 / LAYER_COUNT as f32;
        let outline_points: Vec<_> = outline.iter().map(|point| Vec3::new(point.x, peak_height_m, point.y)).collect();
        Self::new(base_m, top_m, (0..=LAYER_COUNT).map(compute_layer).collect(), &outline_points)
    }

    fn new(base_m: f32, top_m: f32, radii_m: Vec<[f32; DIRECTION_COUNT]>, surface: &[Vec3]) -> Self {
        let find_extreme = |direction: Vec3| {
            surface.iter().copied().max_by(|a, b| a.dot(direction).total_cmp(&b.dot(direction))).unwrap_or_default()
        };
        let extremes @ [east, west, south, north] = [Vec3::X, Vec3::NEG_X, Vec3::Z, Vec3::NEG_Z].map(find_extreme);
        let low = Vec3::new(west.x.min(0.0), base_m, north.z.min(0.0));
        Self { bounds: [low, Vec3::new(east.x.max(0.0), top_m, south.z.max(0.0))], extremes, radii_m }
    }

    /// Returns the vertical distance from crown base to crown top.
    pub fn compute_depth_m(&self) -> f32 {
        self.bounds[1].y - self.bounds[0].y
    }

    /// Returns the mean of the east-west and north-south extents.
    pub fn compute_width_m(&self) -> f32 {
        (self.bounds[1] - self.bounds[0]).xz().element_sum() / 2.0
    }

    /// Returns the radius at the height and in the direction of `point`.
    pub fn interpolate_radius_m(&self, point: Vec3) -> f32 {
        let layer = ((point.y - self.bounds[0].y) / self.compute_depth_m() * LAYER_COUNT as f32)
            .clamp(0.0, LAYER_COUNT as f32 - 0.001);
        let (below, index) = (layer as i32 as usize, direction_to_index(point.xz()));
        let (low, high) = (self.radii_m[below][index], self.radii_m[below + 1][index]);
        low + (high - low) * (layer - below as f32)
    }

    /// Returns whether `point` is inside the envelope scaled by `scale`, from 0 to 1.
    pub fn contains_point(&self, point: Vec3, scale: f32) -> bool {
        let [base_m, top_m] = self.bounds.map(|corner| corner.y);
        let top_inset_m = (1.0 - scale) * 0.3 * self.compute_width_m().min(self.compute_depth_m());
        (base_m..=top_m - top_inset_m).contains(&point.y)
            && point.xz().length_squared() <= (scale * self.interpolate_radius_m(point)).powi(2)
    }

    /// Returns the lateral surface area.
    pub(super) fn compute_surface_area_m2(&self) -> f32 {
        let mean_radii_m: Vec<_> =
            self.radii_m.iter().map(|layer| layer.iter().sum::<f32>() / DIRECTION_COUNT as f32).collect();
        let compute_band_area =
            |pair: &[f32]| (pair[0] + pair[1]) * (pair[0] - pair[1]).hypot(self.compute_depth_m() / LAYER_COUNT as f32);
        std::f32::consts::PI * mean_radii_m.windows(2).map(compute_band_area).sum::<f32>()
    }

    /// Iterates over the point of maximum radius in every `step`th direction.
    pub(super) fn iter_widest_points(&self, step: usize) -> impl Iterator<Item = Vec3> {
        (0..DIRECTION_COUNT).step_by(step).map(|index| {
            let get_radius = |layer: &usize| self.radii_m[*layer][index];
            let layer = (0..=LAYER_COUNT).max_by(|a, b| get_radius(a).total_cmp(&get_radius(b))).unwrap_or_default();
            let horizontal = compute_sector_direction(index) * get_radius(&layer);
            Vec3::new(
                horizontal.x,
                self.bounds[0].y + self.compute_depth_m() * layer as f32 / LAYER_COUNT as f32,
                horizontal.y,
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direction_index_round_trips() {
        assert!((0..DIRECTION_COUNT).all(|index| direction_to_index(3.0 * compute_sector_direction(index)) == index));
    }
}
