//! Generates a tree from its parameters alone, as in Weber and Penn's paper.
//!
//! Behaviour that the paper does not specify follows Arbaro: split stems divide their children, each keeps its
//! leaves, and stems below the minimum length or radius are discarded.

use bevy::math::{Vec3, Vec3Swizzles};

use super::generator::{ParentStem, SkeletonGenerator, compute_upright_rotation};
use super::leaves;
use super::skeleton::{Skeleton, StemNode};
use super::taper::Taper;
use crate::common::error::Result;
use crate::scene::species::{Parameters, Shape};

const MIN_STEM_LENGTH_M: f32 = 0.0005;
const MIN_STEM_RADIUS_M: f32 = 0.00005;
/// Pruning decrement, as a fraction of the unpruned stem length.
const PRUNING_STEP: f32 = 1.0 / 24.0;

pub(super) fn grow_skeleton(parameters: &Parameters, seed: u64) -> Result<Skeleton> {
    let mut generator = SkeletonGenerator::new(parameters, None, seed);
    let scale_m =
        (parameters.scale_m + generator.rng.sample_symmetric(parameters.scale_v_m)).max(0.1 * parameters.scale_m);
    let trunk_count = parameters.branches[0] as usize;
    for trunk in 0..trunk_count {
        let azimuth = std::f32::consts::TAU * (trunk as f32 + generator.rng.sample_unit()) / trunk_count as f32;
        let length = parameters.length[0] + generator.rng.sample_symmetric(parameters.length_v[0]);
        let length_m = length.max(0.1 * parameters.length[0]) * scale_m;
        let radius_scale = (parameters.trunk_scale + generator.rng.sample_symmetric(parameters.trunk_scale_v))
            .max(0.1 * parameters.trunk_scale);
        let (first_stem, lean) = (generator.skeleton.stems.len(), parameters.down_angle[0].to_radians());
        generator.generate_axis(0, compute_upright_rotation(azimuth) * bevy::math::Quat::from_rotation_x(lean), 0.0)?;
        generator.transform_axis(first_stem, Vec3::ZERO, length_m);
        let base_radius_m = length_m * parameters.ratio;
        let taper = Taper {
            base_radius_m: radius_scale * base_radius_m,
            length_m,
            form: parameters.taper[0],
            flare: parameters.flare,
        };
        taper.apply_to_stems(&mut generator.skeleton, first_stem);
        let trunk = ParentStem {
            level: 0,
            stem_indices: first_stem..generator.skeleton.stems.len(),
            length_m,
            base_radius_m,
            child_start_offset_m: parameters.base_size * length_m,
            child_count: parameters.branches[1],
            child_length_ratio: generator.sample_child_length_ratio(0),
            envelope_scale: 1.0,
            brightness: 0.0,
        };
        populate_stem(&mut generator, &trunk, 1.0, scale_m)?;
    }
    leaves::attach_leaves(&mut generator, 1.0, parameters.leaf_scale_m)?;
    Ok(generator.skeleton)
}

/// Adds children to `stem`, or leaves at the last level. `offset_fraction` is its relative position on its parent.
fn populate_stem(
    generator: &mut SkeletonGenerator,
    stem: &ParentStem,
    offset_fraction: f32,
    scale_m: f32,
) -> Result<()> {
    let parameters = generator.parameters;
    if stem.level == generator.get_last_level() {
        let leaf_count =
            parameters.leaves.abs() * parameters.compute_shape_ratio(parameters.leaf_distribution, offset_fraction);
        for axis in &mut generator.skeleton.stems[stem.stem_indices.clone()] {
            axis.leaf_start_offset_m = stem.length_m * (1.0 - parameters.leafy_share);
            axis.leaf_density = leaf_count / (stem.length_m * parameters.leafy_share);
        }
    }
    generator.generate_children(stem, |generator, base| grow_child(generator, stem, base, scale_m))
}

fn grow_child(generator: &mut SkeletonGenerator, parent: &ParentStem, base: StemNode, scale_m: f32) -> Result<()> {
    let (parameters, level, first_stem) = (generator.parameters, parent.level + 1, generator.skeleton.stems.len());
    let offset_fraction = base.offset_m / parent.length_m;
    let (full_length_m, brightness) = if level == 1 {
        let top_distance_fraction =
            (parent.length_m - base.offset_m) / (parent.length_m - parameters.base_size * scale_m).max(1e-6);
        (
            parent.length_m
                * parent.child_length_ratio
                * parameters.compute_shape_ratio(parameters.shape, top_distance_fraction),
            generator.rng.sample_symmetric(1.0),
        )
    } else {
        (parent.child_length_ratio * (parent.length_m - 0.6 * base.offset_m), parent.brightness)
    };
    generator.generate_axis(level, base.rotation, brightness)?;
    let length_m = match parameters.prune_ratio {
        0.0 => full_length_m,
        ratio => {
            full_length_m
                * (1.0
                    - ratio
                        * (1.0
                            - find_unpruned_fraction(
                                parameters,
                                generator.get_nodes_mut(first_stem),
                                base.position,
                                full_length_m,
                                scale_m,
                            )))
        }
    };
    let relative_length = length_m / parent.length_m;
    let base_radius_m = (parent.base_radius_m * relative_length.powf(parameters.ratio_power)).min(base.radius_m);
    if length_m < MIN_STEM_LENGTH_M || base_radius_m < MIN_STEM_RADIUS_M {
        generator.discard_axis(first_stem);
        return Ok(());
    }
    generator.transform_axis(first_stem, base.position, length_m);
    Taper { base_radius_m, length_m, form: parameters.taper[level], flare: 0.0 }
        .apply_to_stems(&mut generator.skeleton, first_stem);
    let child_count_factor =
        if level == 1 { 0.2 + 0.8 * relative_length / parent.child_length_ratio } else { 1.0 - 0.5 * offset_fraction };
    let stem = ParentStem {
        level,
        stem_indices: first_stem..generator.skeleton.stems.len(),
        length_m,
        base_radius_m,
        child_start_offset_m: base.radius_m.min(0.5 * length_m),
        child_count: (parameters.branches[(level + 1).min(3)] * child_count_factor) as u32 as f32,
        child_length_ratio: generator.sample_child_length_ratio(level),
        envelope_scale: 1.0,
        brightness,
    };
    populate_stem(generator, &stem, offset_fraction, scale_m)
}

/// Returns the largest fraction of `length_m` at which the unit `axis` is inside the paper's pruning envelope.
fn find_unpruned_fraction(parameters: &Parameters, axis: &[StemNode], base: Vec3, length_m: f32, scale_m: f32) -> f32 {
    let is_inside = |point: Vec3| {
        let top_distance_fraction = (scale_m - point.y) / (scale_m * (1.0 - parameters.base_size));
        point.xz().length()
            < scale_m * parameters.prune_width * parameters.compute_shape_ratio(Shape::Envelope, top_distance_fraction)
    };
    let fractions = (0..).map(|step| 1.0 - PRUNING_STEP * step as f32).take_while(|&fraction| fraction > 0.01);
    let is_axis_inside =
        |fraction: &f32| axis[1..].iter().rev().all(|node| is_inside(base + node.position * fraction * length_m));
    fractions.into_iter().find(is_axis_inside).unwrap_or(0.0)
}
