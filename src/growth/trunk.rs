//! The trunk of a fitted tree, which matches the DBH at 1.3 m and is centred under the crown.

use std::f32::consts::TAU;

use bevy::math::{Quat, Vec3, Vec3Swizzles};

use super::envelope::Envelope;
use super::generator::{ParentStem, SkeletonGenerator, compute_upright_rotation};
use super::skeleton::{Stem, StemNode, StemOrigin};
use super::taper::compute_flare_factor;
use crate::common::error::Result;

/// Height at which DBH is measured.
pub const BREAST_HEIGHT_M: f32 = crate::scene::species::BREAST_HEIGHT_M as f32;
/// Height at which flare and lobes end; below breast height, so that they do not affect DBH.
pub(super) const FLARE_HEIGHT_M: f32 = 1.2;
const MIN_BOLE_HEIGHT_M: f32 = 1.5;
const BOLE_STEP_M: f32 = 2.0;
/// Exponent of the stem profile; real stems lie between a cone (1) and a paraboloid (0.5).
const TAPER_EXPONENT: f32 = 0.72;
/// Maximum horizontal extent of trunk forks as a fraction of the crown radius; limbs fill the rest.
const MAX_FORK_RADIUS_FRACTION: f32 = 0.55;

pub(super) fn grow_trunk(generator: &mut SkeletonGenerator, envelope: &Envelope, dbh_cm: f32) -> Result<ParentStem> {
    let parameters = generator.parameters;
    let ([base_m, height_m], depth_m) = (envelope.bounds.map(|corner| corner.y), envelope.compute_depth_m());
    let bole_m = base_m.max(MIN_BOLE_HEIGHT_M).min(0.95 * height_m);
    let top_m = (base_m + parameters.trunk_reach * depth_m).max((bole_m + height_m) / 2.0);
    let rotation = compute_upright_rotation(generator.rng.sample_symmetric(TAU));
    generator.generate_axis(0, rotation, 0.0)?;
    align_axis_with_crown(generator, envelope, bole_m, top_m);

    let (sweep_m, bend_frequency) = (
        (0.00012 * parameters.curve_v[0].abs() * bole_m).min(0.04 * envelope.compute_width_m()),
        generator.rng.sample_range(1.0, 3.0),
    );
    let step_count = ((bole_m - BREAST_HEIGHT_M) / BOLE_STEP_M).max(1.0) as usize;
    let upper_heights_m =
        (1..step_count).map(|step| BREAST_HEIGHT_M + (bole_m - BREAST_HEIGHT_M) * step as f32 / step_count as f32);
    let heights_m =
        [0.0, 0.15, 0.45, FLARE_HEIGHT_M, BREAST_HEIGHT_M].into_iter().filter(|&y| y < bole_m).chain(upper_heights_m);
    let create_bole_node = |y: f32| {
        let phase = ((y - BREAST_HEIGHT_M) / (bole_m - BREAST_HEIGHT_M).max(0.1)).max(0.0) * TAU / 2.0;
        let lateral_offset =
            sweep_m * phase.sin() * Vec3::new((bend_frequency * phase).cos(), (bend_frequency * phase).sin(), 0.0);
        StemNode {
            position: y * Vec3::Y + rotation * lateral_offset,
            rotation,
            radius_m: 0.0,
            offset_m: y,
            child_fraction: 1.0,
        }
    };
    let bole: Vec<_> = heights_m.map(create_bole_node).collect();
    let skeleton = &mut generator.skeleton;
    skeleton.stems.iter_mut().for_each(|stem| stem.nodes = stem.nodes.start + bole.len()..stem.nodes.end + bole.len());
    skeleton.stems[0].nodes.start = 0;
    skeleton.nodes.splice(0..0, bole);

    let (reference_height_m, slope) = (
        BREAST_HEIGHT_M.min(bole_m),
        if parameters.taper[0] <= 1.0 { parameters.taper[0] } else { (2.0 - parameters.taper[0]).max(0.0) },
    );
    let compute_radius_m = |offset_m: f32| {
        let remaining = 1.0 - slope * ((offset_m - reference_height_m) / (top_m - reference_height_m)).clamp(-0.2, 1.0);
        dbh_cm / 200.0
            * remaining.powf(TAPER_EXPONENT)
            * compute_flare_factor(parameters.flare, 0.6 * offset_m / FLARE_HEIGHT_M)
                .max(0.1)
                .powf(f32::from(offset_m < reference_height_m.min(FLARE_HEIGHT_M)))
    };
    skeleton
        .nodes
        .iter_mut()
        .for_each(|node| node.radius_m = compute_radius_m(node.offset_m) * node.child_fraction.powf(0.3));
    let stems = 0..skeleton.stems.len();
    add_stubs(generator, envelope);
    Ok(ParentStem {
        level: 0,
        stem_indices: stems,
        length_m: top_m,
        base_radius_m: compute_radius_m(bole_m),
        child_start_offset_m: (base_m + parameters.first_limb * depth_m).min(0.98 * top_m),
        child_count: 0.0,
        child_length_ratio: 0.0,
        envelope_scale: 1.0,
        brightness: 0.0,
    })
}

/// Scales the unit axis to span `bole_m` to `top_m`, centres its mean tip and fits its forks in `envelope`.
fn align_axis_with_crown(generator: &mut SkeletonGenerator, envelope: &Envelope, bole_m: f32, top_m: f32) {
    let skeleton = &mut generator.skeleton;
    let tips = skeleton.stems.iter().map(|stem| skeleton.nodes[stem.nodes.end - 1].position);
    let mean_tip_offset = (tips.sum::<Vec3>() / skeleton.stems.len() as f32).with_y(0.0);
    let axis_height = skeleton.nodes.iter().map(|node| node.position.y).fold(0.01, f32::max);
    let mut horizontal_scale = 1f32;
    for node in &mut skeleton.nodes {
        node.position = (node.position - mean_tip_offset * node.offset_m) * (top_m - bole_m) / axis_height;
        node.position.y = bole_m + node.position.y.max(0.0);
        node.offset_m = bole_m + node.offset_m * (top_m - bole_m);
        let max_radius_m = MAX_FORK_RADIUS_FRACTION
            * envelope.interpolate_radius_m(node.position).max(0.05 * envelope.compute_width_m());
        horizontal_scale = horizontal_scale.min(max_radius_m / node.position.xz().length());
    }
    skeleton.nodes.iter_mut().for_each(|node| node.position *= Vec3::new(horizontal_scale, 1.0, horizontal_scale));
    for stem in &skeleton.stems {
        for index in stem.nodes.start..stem.nodes.end - 1 {
            let direction = skeleton.nodes[index + 1].position - skeleton.nodes[index].position;
            let rotation = &mut skeleton.nodes[index].rotation;
            *rotation =
                Quat::from_rotation_arc((*rotation * Vec3::Z).normalize(), direction.normalize_or(Vec3::Y)) * *rotation;
        }
    }
}

fn add_stubs(generator: &mut SkeletonGenerator, envelope: &Envelope) {
    let [low, high] = envelope.bounds;
    let min_height_m = MIN_BOLE_HEIGHT_M + 0.5;
    for _ in 0..((low.y - min_height_m) * generator.parameters.stubs_per_m) as usize {
        // The square root biases stubs upwards, because lower branches die and are shed first.
        let height_fraction = generator.rng.sample_unit().sqrt();
        let height_m = min_height_m + height_fraction * (low.y - min_height_m);
        let mut segments = generator.skeleton.nodes.array_windows::<2>();
        let Some([from, to]) = segments.find(|[_, to]| to.offset_m >= height_m) else { continue };
        let base = from.interpolate_node(to, (height_m - from.offset_m) / (to.offset_m - from.offset_m));
        let rotation = compute_upright_rotation(generator.rng.sample_symmetric(TAU))
            * Quat::from_rotation_x(generator.rng.sample_range(1.45, 1.85));
        let length_m = base.radius_m
            + (0.25 * envelope.compute_width_m()).min(1.5) * height_fraction * generator.rng.sample_range(0.1, 1.0);
        let tip = (base.position + rotation * Vec3::Z * length_m).clamp(low.with_y(MIN_BOLE_HEIGHT_M), high);
        let (radius_m, first_node) =
            ((0.006 + 0.008 * length_m).min(base.radius_m / 3.0), generator.skeleton.nodes.len());
        generator.skeleton.nodes.extend([
            StemNode { rotation, radius_m, offset_m: 0.0, ..base },
            StemNode { position: tip, rotation, radius_m: radius_m / 3.0, offset_m: length_m, child_fraction: 1.0 },
        ]);
        let nodes = first_node..first_node + 2;
        generator.skeleton.stems.push(Stem {
            level: 1,
            origin: StemOrigin::Stub,
            nodes,
            leaf_density: 0.0,
            leaf_start_offset_m: 0.0,
            brightness: 0.0,
        });
    }
}
