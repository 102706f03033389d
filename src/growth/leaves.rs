//! Places leaves along their stems, or in a fan at the stem tips.

use bevy::math::{Mat3A, Quat, Vec2, Vec3A};

use super::generator::{Phyllotaxis, SkeletonGenerator, sample_down_angle};
use super::skeleton::Leaf;
use crate::common::error::{Error, Result};
use crate::common::random::direction_from_angle;
use crate::scene::species::Parameters;

/// Ten times the highest leaf count in the paper.
const MAX_LEAF_COUNT: f32 = 2_600_000.0;

/// Adds leaves of `length_m`; `density` multiplies each stem's `leaf_density`.
pub(super) fn attach_leaves(generator: &mut SkeletonGenerator, density: f32, length_m: f32) -> Result<()> {
    let (parameters, level, is_fitted) =
        (generator.parameters, (generator.get_last_level() + 1).min(3), generator.envelope.is_some());
    let SkeletonGenerator { skeleton, rng, .. } = generator;
    let iter_leafy_stems = || {
        skeleton
            .stems
            .iter()
            .filter(|stem| stem.leaf_density > 0.0)
            .map(|stem| (stem, &skeleton.nodes[stem.nodes.clone()]))
    };
    let count_leaves = |stem: &super::Stem, from_m: f32, to_m: f32| {
        density * stem.leaf_density * (to_m - from_m.max(stem.leaf_start_offset_m)).max(0.0)
    };
    let total_leaf_count: f32 = iter_leafy_stems()
        .map(|(stem, axis)| count_leaves(stem, axis[0].offset_m, axis[axis.len() - 1].offset_m))
        .sum();
    if total_leaf_count > MAX_LEAF_COUNT {
        return Err(Error::parameter(
            "leaves (Leaves)",
            parameters.leaves,
            format!("low enough to stay within {MAX_LEAF_COUNT} leaves"),
        ));
    }

    let mut leaves = Vec::with_capacity(total_leaf_count as usize + 64);
    let (mut remainder, mut phyllotaxis) = (0.5, Phyllotaxis(1.0));
    for (stem, axis) in iter_leafy_stems() {
        let tip = axis[axis.len() - 1];
        if parameters.leaves < 0.0 {
            remainder += count_leaves(stem, axis[0].offset_m, tip.offset_m);
            let fan_leaf_count = remainder as usize;
            remainder -= fan_leaf_count as f32;
            for blade in 0..fan_leaf_count {
                let spread = parameters.rotate[level].abs() + rng.sample_symmetric(parameters.rotate_v[level]);
                let lateral =
                    Quat::from_rotation_y(spread.to_radians() * ((blade as f32 + 0.5) / fan_leaf_count as f32 - 0.5));
                let rotation =
                    tip.rotation * lateral * Quat::from_rotation_x(sample_down_angle(parameters, level, 0.0, rng));
                leaves.push(create_leaf(
                    parameters,
                    tip.position.into(),
                    rotation * Vec3A::Z,
                    rotation * Vec3A::Y,
                    length_m,
                    stem.brightness,
                ));
            }
            continue;
        }
        for [from, to] in axis.array_windows::<2>() {
            let segment_leaf_count = count_leaves(stem, from.offset_m, to.offset_m);
            remainder += segment_leaf_count;
            if remainder < 1.0 {
                continue;
            }
            let frame = Mat3A::from_quat(from.rotation);
            let spacing_m = (to.offset_m - from.offset_m.max(stem.leaf_start_offset_m)) / segment_leaf_count;
            let reverse_direction = Vec3A::from(from.position - to.position) / (to.offset_m - from.offset_m);
            let tip_distance_fraction = 1.0 - from.offset_m / tip.offset_m;
            while remainder >= 1.0 {
                remainder -= 1.0;
                let base = Vec3A::from(to.position) + reverse_direction * spacing_m * remainder.min(segment_leaf_count);
                let azimuth = direction_from_angle(phyllotaxis.advance_azimuth(parameters, level, rng));
                let Vec2 { x: axial, y: lateral } =
                    direction_from_angle(sample_down_angle(parameters, level, tip_distance_fraction, rng));
                let outwards = frame.x_axis * azimuth.y - frame.y_axis * azimuth.x;
                let (direction, normal) =
                    (outwards * lateral + frame.z_axis * axial, frame.z_axis * lateral - outwards * axial);
                let (length_m, brightness) = match is_fitted {
                    true => {
                        (length_m * rng.sample_range(0.75, 1.22), 0.7 * stem.brightness + rng.sample_symmetric(0.7))
                    }
                    false => (length_m, stem.brightness),
                };
                leaves.push(create_leaf(parameters, base, direction, normal, length_m, brightness));
            }
        }
    }
    skeleton.leaves = leaves;
    Ok(())
}

/// Creates a leaf, rotated by `leaf_bend` to face upwards and outwards.
#[inline]
fn create_leaf(
    parameters: &Parameters,
    base: Vec3A,
    length_axis: Vec3A,
    normal: Vec3A,
    length_m: f32,
    brightness: f32,
) -> Leaf {
    let base = base + length_axis * (parameters.leaf_stalk * length_m);
    let (mut length_axis, mut width_axis) = (length_axis, normal.cross(length_axis));
    if parameters.leaf_bend > 0.0 {
        let light_direction = base * Vec3A::new(0.5, 0.0, 0.5) / (base.x.abs() + base.z.abs() + 0.01) + 0.9 * Vec3A::Y;
        let normal = (normal * 1f32.copysign(normal.dot(light_direction))).lerp(light_direction, parameters.leaf_bend);
        let bent_width_axis = normal.cross(length_axis);
        if bent_width_axis.length_squared() > 1e-8 {
            (length_axis, width_axis) = (bent_width_axis.cross(normal).normalize(), bent_width_axis.normalize());
        }
    }
    let half_width_m = 0.5 * length_m * parameters.leaf_scale_x;
    Leaf {
        base: base.into(),
        length_vector: (length_axis * length_m).into(),
        half_width_vector: (width_axis * half_width_m).into(),
        brightness,
    }
}
