//! Measures a crown profile from one tree's point cloud.

use bevy::math::{Vec3, Vec3Swizzles};

use super::profile::{CrownRadii, LAYER_COUNT, LEVEL_COUNT};
use super::profile_input::{MeasuredProfile, ProfileInput};

/// Minimum number of foliage points for a profile.
pub(crate) const MIN_FOLIAGE_POINTS: usize = 50;
/// Points below this height are ground or undergrowth.
const UNDERGROWTH_HEIGHT_M: f32 = 1.0;
/// Points within this distance of the axis may belong to the stem.
const STEM_RADIUS_M: f32 = 0.3;
/// The crown base is this quantile of the foliage points' heights.
const CROWN_BASE_QUANTILE: f32 = 0.05;
/// A sector's radius is this quantile of its points' distances from the axis.
const RADIUS_QUANTILE: f32 = 0.95;

/// `points` are in metres east, north and up from the stem base. Returns `None` if too few, or if a side has none.
///
/// Each radius covers a 90° sector and a tenth of the crown length. Empty sectors are occluded, so interpolated.
pub(crate) fn measure_profile(points: &[Vec3]) -> Option<MeasuredProfile> {
    let foliage = points.iter().filter(|point| point.z > UNDERGROWTH_HEIGHT_M && point.xy().length() > STEM_RADIUS_M);
    let mut heights_m: Vec<_> = foliage.map(|point| point.z).collect();
    let base_m =
        compute_quantile(&mut heights_m, CROWN_BASE_QUANTILE).filter(|_| heights_m.len() >= MIN_FOLIAGE_POINTS)?;
    let height_m = points.iter().map(|point| point.z).fold(0.0, f32::max);
    let length_m = Some(height_m - base_m).filter(|&length_m| length_m > 0.1)?;

    let mut sectors: [[Vec<f32>; LEVEL_COUNT]; 4] = Default::default();
    for point in points {
        let level = ((height_m - point.z) / length_m * LAYER_COUNT as f32).round() as usize;
        let side = match point.y.abs() > point.x.abs() {
            true => 2 * usize::from(point.y < 0.0),
            false => 1 + 2 * usize::from(point.x < 0.0),
        };
        if (1..LEVEL_COUNT).contains(&level) {
            sectors[side][level].push(point.xy().length());
        }
    }
    let sides = sectors.map(|levels| -> Vec<_> {
        let measure_sector = |(level, mut distances_m): (usize, Vec<f32>)| {
            Some([level as f64 / LAYER_COUNT as f64, compute_quantile(&mut distances_m, RADIUS_QUANTILE)?.into()])
        };
        levels.into_iter().enumerate().filter_map(measure_sector).collect()
    });
    let radii = sides.iter().all(|pairs| !pairs.is_empty()).then(|| CrownRadii::from_samples(sides))?;
    let input = ProfileInput {
        crown_width_m: radii.compute_width_m(),
        height_m: Some(height_m),
        crown_base_m: Some(base_m),
        widest_height_m: Some(height_m - radii.find_widest_relative_height() * length_m),
        ..ProfileInput::default()
    };
    Some((input, radii))
}

fn compute_quantile(values: &mut [f32], fraction: f32) -> Option<f32> {
    let rank = (values.len().checked_sub(1)? as f32 * fraction).round() as usize;
    Some(*values.select_nth_unstable_by(rank, f32::total_cmp).1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::random::SeededRng;

    #[test]
    fn measures_radii_of_asymmetric_cone() {
        let mut rng = SeededRng::new(1, 0);
        let sample_point = |_| {
            let (depth, direction) = (rng.sample_unit(), rng.sample_direction());
            (direction * depth * if direction.x > direction.y.abs() { 4.0 } else { 2.0 }).extend(20.0 - 10.0 * depth)
        };
        let points: Vec<_> = (0..20_000).map(sample_point).collect();
        let (input, radii) = measure_profile(&points).unwrap();
        assert!((input.crown_base_m.unwrap() - 10.4).abs() < 0.2 && measure_profile(&points[..20]).is_none());
        for (side, base_m) in [2.0, 4.0, 2.0, 2.0].into_iter().enumerate() {
            assert!((radii.0[side][5] / base_m - 0.52).abs() < 0.02, "{radii:?}");
        }
    }
}
