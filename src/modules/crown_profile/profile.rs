//! Crown radii, and their interpolation from sparse measurements.

use std::array::from_fn;
use std::f32::consts::FRAC_PI_4;

use bevy::math::Vec2;

use crate::scene::Profile;

/// Number of levels in a profile, including the top and the base.
pub(crate) const LEVEL_COUNT: usize = Profile::LEVELS;
/// Number of predicted levels: all but the top.
pub(crate) const LAYER_COUNT: usize = LEVEL_COUNT - 1;
/// Direction names, in the order used by every per-side array.
pub(crate) const SIDES: [&str; 4] = ["north", "east", "south", "west"];
/// Unit vector of each side, with x east and y north.
pub(crate) const SIDE_DIRECTIONS: [Vec2; 4] = [Vec2::Y, Vec2::X, Vec2::NEG_Y, Vec2::NEG_X];

/// The papers' relative crown height (RCH) of a level: 0 at the top and 1 at the base.
pub(crate) fn compute_relative_height(level: usize) -> f32 {
    level as f32 / LAYER_COUNT as f32
}

/// A crown's radius in metres on each side, from its top down to its base.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CrownRadii(pub [[f32; LEVEL_COUNT]; 4]);

impl CrownRadii {
    /// Interpolates each side's `[relative crown height, radius]` pairs. Each side needs at least one pair.
    ///
    /// Pairs at the same height are averaged. The radius at the top defaults to 0.
    pub(crate) fn from_samples(sides: [Vec<[f64; 2]>; 4]) -> Self {
        Self(sides.map(|mut pairs| {
            pairs.sort_by(|a, b| a[0].total_cmp(&b[0]));
            let average_pairs =
                |group: &[[f64; 2]]| [group[0][0], group.iter().map(|pair| pair[1]).sum::<f64>() / group.len() as f64];
            let top = (pairs[0][0] > 0.0).then_some([0.0; 2]);
            let knots: Vec<_> = top.into_iter().chain(pairs.chunk_by(|a, b| a[0] == b[0]).map(average_pairs)).collect();
            from_fn(|level| interpolate_pchip(&knots, level as f64 / LAYER_COUNT as f64) as f32)
        }))
    }

    /// One side's radius at any relative crown height.
    pub(crate) fn interpolate_radius(&self, side: usize, relative_height: f64) -> f32 {
        let level = relative_height * LAYER_COUNT as f64;
        if level == f64::from(level as u8) && level <= LAYER_COUNT as f64 {
            return self.0[side][level as usize];
        }
        let knots: [_; LEVEL_COUNT] = from_fn(|level| [level as f64 / LAYER_COUNT as f64, self.0[side][level].into()]);
        interpolate_pchip(&knots, relative_height) as f32
    }

    /// The mean of the four sides at each level.
    pub(crate) fn compute_mean_radii_m(&self) -> [f32; LEVEL_COUNT] {
        from_fn(|level| self.0.iter().map(|side| side[level]).sum::<f32>() / 4.0)
    }

    /// Each side's largest radius.
    pub(crate) fn compute_max_radii_m(&self) -> [f32; 4] {
        self.0.map(|side| side.into_iter().fold(0.0, f32::max))
    }

    /// The mean of the east-west and north-south extents.
    pub(crate) fn compute_width_m(&self) -> f32 {
        self.compute_max_radii_m().iter().sum::<f32>() / 2.0
    }

    /// The relative crown height of the widest level.
    pub(crate) fn find_widest_relative_height(&self) -> f32 {
        let means_m = self.compute_mean_radii_m();
        compute_relative_height(
            (1..LEVEL_COUNT).max_by(|&a, &b| means_m[a].total_cmp(&means_m[b])).unwrap_or(LAYER_COUNT),
        )
    }

    /// Scales each side so that its maximum radius is `target_m[side]`, where that is `Some`.
    pub(crate) fn with_max_radii(self, target_m: [Option<f32>; 4]) -> Self {
        let max_radii_m = self.compute_max_radii_m();
        let compute_scale = |side: usize| target_m[side].map_or(1.0, |target_m| target_m / max_radii_m[side].max(1e-6));
        Self(from_fn(|side| self.0[side].map(|radius_m| radius_m * compute_scale(side))))
    }

    /// Rescales the profile vertically so that its widest level is at relative crown height `target_height`.
    pub(crate) fn with_widest_level_at(self, target_height: f32) -> Self {
        let (from, to) = (
            self.find_widest_relative_height(),
            compute_relative_height((target_height * LAYER_COUNT as f32).round().max(1.0) as usize).min(1.0),
        );
        let map_height = |height: f32| {
            if height <= to { height * from / to } else { from + (height - to) * (1.0 - from) / (1.0 - to) }
        };
        Self(from_fn(|side| {
            from_fn(|level| self.interpolate_radius(side, map_height(compute_relative_height(level)).into()))
        }))
    }

    /// Crown volume by Simpson's rule, with each level's cross-section as four quarter ellipses.
    pub(crate) fn compute_volume_m3(&self, length_m: f32) -> f32 {
        let compute_area_m2 = |level: usize| {
            let [north, east, south, west] = self.0.map(|side| side[level]);
            FRAC_PI_4 * (north + south) * (east + west)
        };
        let pairs = (1..LEVEL_COUNT)
            .step_by(2)
            .map(|level| compute_area_m2(level - 1) + 4.0 * compute_area_m2(level) + compute_area_m2(level + 1));
        pairs.sum::<f32>() * length_m / (3 * LAYER_COUNT) as f32
    }
}

/// Fritsch–Butland monotone cubic interpolation. `knots` are sorted by x; the result is constant outside them.
pub(crate) fn interpolate_pchip(knots: &[[f64; 2]], x: f64) -> f64 {
    let last = knots.len() - 1;
    if x <= knots[0][0] || x >= knots[last][0] {
        return knots[if x <= knots[0][0] { 0 } else { last }][1];
    }
    let get_width = |interval: usize| knots[interval + 1][0] - knots[interval][0];
    let compute_secant = |interval: usize| (knots[interval + 1][1] - knots[interval][1]) / get_width(interval);
    let compute_end_slope = |near: usize, far: usize| {
        let slope = compute_secant(near)
            + get_width(near) * (compute_secant(near) - compute_secant(far)) / (get_width(near) + get_width(far));
        slope.clamp((3.0 * compute_secant(near)).min(0.0), (3.0 * compute_secant(near)).max(0.0))
    };
    let compute_slope = |knot: usize| match knot {
        _ if last == 1 => compute_secant(0),
        0 => compute_end_slope(0, 1),
        _ if knot == last => compute_end_slope(last - 1, last - 2),
        _ if compute_secant(knot - 1) * compute_secant(knot) <= 0.0 => 0.0,
        _ => {
            let [before, after] =
                [2.0 * get_width(knot) + get_width(knot - 1), get_width(knot) + 2.0 * get_width(knot - 1)];
            (before + after) / (before / compute_secant(knot - 1) + after / compute_secant(knot))
        }
    };
    let interval = knots.partition_point(|knot| knot[0] <= x) - 1;
    let (offset, fraction) = (x - knots[interval][0], (x - knots[interval][0]) / get_width(interval));
    let [start, end] = [interval, interval + 1].map(|knot| compute_slope(knot) - compute_secant(interval));
    knots[interval][1]
        + offset * (compute_secant(interval) + (1.0 - fraction) * ((1.0 - fraction) * start - fraction * end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cone_volume_is_exact_and_widest_level_moves_to_target() {
        let cone = CrownRadii::from_samples(from_fn(|_| vec![[1.0, 3.0]]));
        assert!((cone.compute_volume_m3(10.0) - 30.0 * std::f32::consts::PI).abs() < 1e-3);
        let spindle = CrownRadii::from_samples(from_fn(|_| vec![[0.7, 3.0], [1.0, 1.0]])).with_widest_level_at(0.42);
        assert!(spindle.find_widest_relative_height() == 0.4 && (spindle.compute_width_m() - 6.0).abs() < 1e-4);
    }
}
