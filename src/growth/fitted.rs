//! Generates a tree fitted to a measured envelope.
//!
//! The species determines each stem's angle and curve, and the envelope its length: limbs extend to
//! the envelope and twigs are pruned by it. Extra shoots fill the remaining gaps.
//! The finished mesh is never scaled.

use bevy::math::{Quat, Vec3, Vec3Swizzles, Vec4};

use super::envelope::Envelope;
use super::generator::{ParentStem, Phyllotaxis, SkeletonGenerator, sample_down_angle};
use super::skeleton::{Leaf, Skeleton, StemNode};
use super::taper::Taper;
use super::{leaves, trunk};
use crate::common::error::Result;
use crate::common::random::direction_from_angle;
use crate::scene::Limb;
use crate::scene::species::Parameters;

/// Parent length, per level, at which the child count equals the `branches` parameter.
const REFERENCE_PARENT_LENGTHS_M: [f32; 4] = [1.0, 10.0, 3.0, 1.0];
const MIN_STEM_LENGTH_M: f32 = 0.04;
/// Minimum and maximum of the pipe model's leaf area, as multiples of the crown surface area.
const LEAF_AREA_LIMITS: [f32; 2] = [1.15, 1.9];
/// Maximum random pitch of a limb, so that the limbs of a whorl are not coplanar.
const LIMB_JITTER_RADIANS: f32 = 0.2;
const MAX_CARD_COUNT: f32 = 50_000.0;

/// Leaf card settings for fitting.
pub(super) struct CardSettings {
    /// Fraction of a card that leaves cover.
    pub coverage: f32,
    /// Minimum card length; a higher value gives fewer cards, for views that cannot resolve smaller ones.
    pub min_length_m: f32,
}

/// The constraints that the fitted tree must satisfy.
pub(super) struct FitTarget<'a> {
    pub envelope: &'a Envelope,
    pub dbh_cm: f32,
    pub limbs: &'a [Limb],
}

pub(super) struct CrownFitter<'a> {
    pub envelope: &'a Envelope,
    pub card_length_m: f32,
    /// Wave vectors (xyz) and phases (w) of the noise that modulates leaf density.
    clumping_waves: [Vec4; 4],
}

pub(super) fn grow_skeleton(
    parameters: &Parameters,
    FitTarget { envelope, dbh_cm, limbs }: FitTarget,
    cards: CardSettings,
    seed: u64,
) -> Result<Skeleton> {
    let mut generator = SkeletonGenerator::new(parameters, Some(envelope), seed);
    let mut trunk = trunk::grow_trunk(&mut generator, envelope, dbh_cm)?;
    let sapwood_cm2 = std::f32::consts::PI * (100.0 * trunk.base_radius_m).powi(2);
    let [min_area_m2, max_area_m2] = LEAF_AREA_LIMITS.map(|fraction| fraction * envelope.compute_surface_area_m2());
    let card_area_m2 = (parameters.leaf_area_m2_per_cm2 * sapwood_cm2).clamp(min_area_m2, max_area_m2) / cards.coverage;
    let max_card_length_m = (0.22 * envelope.compute_width_m()).min(0.5 * envelope.compute_depth_m());
    let card_length_m = parameters.leaf_scale_m.max(cards.min_length_m).min(max_card_length_m);
    let card_length_m = card_length_m.max((card_area_m2 / MAX_CARD_COUNT / parameters.leaf_scale_x).sqrt());

    let wavelength_m = generator.rng.sample_range(0.8, 1.4) * envelope.compute_width_m().sqrt();
    let waves = [0.0, 1.0, 2.0, 3.0].map(|index: f32| {
        let wave_vector = direction_from_angle(0.8 * index + generator.rng.sample_symmetric(0.4))
            * std::f32::consts::TAU
            / wavelength_m;
        Vec4::new(
            wave_vector.x,
            generator.rng.sample_symmetric(2.0) / wavelength_m,
            wave_vector.y,
            generator.rng.sample_symmetric(4.0),
        )
    });
    let fitter = CrownFitter { envelope, card_length_m, clumping_waves: waves };
    // A wide, shallow crown needs as many limbs as a deep one.
    trunk.child_count = compute_child_count(parameters, 1, envelope.compute_depth_m().max(envelope.compute_width_m()));
    if generator.get_last_level() > 0 {
        fitter.grow_main_limbs(&mut generator, &trunk, limbs, dbh_cm)?;
        trunk.child_count = (trunk.child_count - limbs.len() as f32).max(0.0);
    }
    fitter.populate_stem(&mut generator, &trunk, 1.0)?;
    let tips = fitter.fill_crown_gaps(&mut generator)?;
    if parameters.leaves != 0.0 {
        let skeleton = &generator.skeleton;
        let compute_leafy_length_m = |stem: &super::Stem| {
            let axis = skeleton.get_stem_nodes(stem);
            (axis[axis.len() - 1].offset_m - stem.leaf_start_offset_m.max(axis[0].offset_m)).max(0.0)
        };
        let total_weight: f32 =
            skeleton.stems.iter().map(|stem| stem.leaf_density * compute_leafy_length_m(stem)).sum();
        let card_count = card_area_m2 / (card_length_m * card_length_m * parameters.leaf_scale_x);
        leaves::attach_leaves(&mut generator, card_count / total_weight.max(1e-6), card_length_m)?;
        generator.skeleton.leaves.iter_mut().for_each(|leaf| fitter.shrink_near_apex(leaf));
        generator.skeleton.leaves.extend(tips);
        generator.skeleton.leaves.iter_mut().for_each(|leaf| fitter.clamp_to_bounds(leaf));
    }
    Ok(generator.skeleton)
}

fn compute_child_count(parameters: &Parameters, level: usize, parent_length_m: f32) -> f32 {
    let level = level.min(3);
    parameters.branches[level]
        * (parent_length_m / REFERENCE_PARENT_LENGTHS_M[level]).powf(if level == 1 { 0.4 } else { 0.7 })
}

impl CrownFitter<'_> {
    /// Sets the leaf density of `stem`, weighted by light exposure, and generates its children.
    pub fn populate_stem(
        &self,
        generator: &mut SkeletonGenerator,
        stem: &ParentStem,
        offset_fraction: f32,
    ) -> Result<()> {
        let parameters = generator.parameters;
        let leafy_length_m = match generator.get_last_level() - stem.level {
            0 => parameters.leafy_share * (stem.length_m - stem.child_start_offset_m),
            _ if stem.level == 0 && parameters.trunk_reach < 0.8 => 0.0,
            _ => (0.25 * stem.length_m).min(2.0 * self.card_length_m),
        };
        for axis in &mut generator.skeleton.stems[stem.stem_indices.clone()] {
            let tip = generator.skeleton.nodes[axis.nodes.end - 1].position;
            let radius_fraction = tip.xz().length() / self.envelope.interpolate_radius_m(tip).max(0.01);
            let height_fraction = (tip.y - self.envelope.bounds[0].y) / self.envelope.compute_depth_m();
            let light_exposure = radius_fraction.max(height_fraction).min(1.0);
            axis.leaf_start_offset_m = stem.length_m - leafy_length_m;
            let clumping_noise =
                self.clumping_waves.iter().map(|wave| direction_from_angle(wave.dot(tip.extend(1.0))).x).sum::<f32>();
            let clumping_factor = (1.0 + parameters.clumping * clumping_noise).clamp(0.12, 2.0);
            axis.leaf_density = clumping_factor
                * (0.1 + light_exposure * light_exposure * light_exposure)
                * (1.4 + height_fraction)
                * parameters.compute_shape_ratio(parameters.leaf_distribution, offset_fraction).max(0.05);
        }
        generator.generate_children(stem, |generator, base| self.grow_child(generator, stem, base, None))
    }

    /// Grows each of `limbs` at its height, clamped to the branching section of `trunk`.
    fn grow_main_limbs(
        &self,
        generator: &mut SkeletonGenerator,
        trunk: &ParentStem,
        limbs: &[Limb],
        dbh_cm: f32,
    ) -> Result<()> {
        let mut phyllotaxis = Phyllotaxis(0.0);
        for limb in limbs {
            let offset_m = (self.envelope.bounds[0].y + limb.relative_height * self.envelope.compute_depth_m())
                .min(0.97 * trunk.length_m)
                .max(trunk.child_start_offset_m);
            let mut segments = generator.skeleton.get_stem_nodes(&generator.skeleton.stems[0]).array_windows();
            let Some([from, to]) = segments.find(|[_, to]| to.offset_m >= offset_m) else { continue };
            let base = from.interpolate_node(to, (offset_m - from.offset_m) / (to.offset_m - from.offset_m).max(1e-6));
            let azimuth_rotation =
                Quat::from_rotation_z(phyllotaxis.advance_azimuth(generator.parameters, 1, &mut generator.rng));
            let down_rotation = Quat::from_rotation_x(sample_down_angle(
                generator.parameters,
                1,
                1.0 - limb.relative_height,
                &mut generator.rng,
            ));
            self.grow_child(
                generator,
                trunk,
                StemNode { rotation: base.rotation * azimuth_rotation * down_rotation, ..base },
                Some(limb.relative_diameter * dbh_cm / 200.0),
            )?;
        }
        Ok(())
    }

    fn grow_child(
        &self,
        generator: &mut SkeletonGenerator,
        parent: &ParentStem,
        base: StemNode,
        radius_m: Option<f32>,
    ) -> Result<()> {
        let (level, first_stem) = (parent.level + 1, generator.skeleton.stems.len());
        let (envelope_scale, brightness) = match level {
            1 => (
                1.0 - generator.parameters.raggedness * generator.rng.sample_unit().powf(1.5),
                generator.rng.sample_symmetric(1.0),
            ),
            _ => (parent.envelope_scale, 0.7 * parent.brightness + generator.rng.sample_symmetric(0.5)),
        };
        let jitter_angle = if level == 1 { generator.rng.sample_symmetric(LIMB_JITTER_RADIANS) } else { 0.0 };
        generator.generate_axis(level, base.rotation * Quat::from_rotation_x(jitter_angle), brightness)?;
        let tip = generator.skeleton.nodes[generator.skeleton.stems[first_stem].nodes.end - 1].position;
        let max_length_m = match level {
            1 => 1.5 * self.envelope.compute_width_m().max(0.4 * self.envelope.compute_depth_m()),
            _ => parent.child_length_ratio * (parent.length_m - 0.6 * base.offset_m),
        };
        let is_inside = |length_m: f32| self.envelope.contains_point(base.position + tip * length_m, envelope_scale);
        let mut length_m = find_max_fitting_length(max_length_m, if level == 1 { 12 } else { 3 }, is_inside);
        if level == 1 && level < generator.get_last_level() {
            length_m *= 0.92;
        }
        if length_m < MIN_STEM_LENGTH_M {
            generator.discard_axis(first_stem);
            return Ok(());
        }
        let allometric_radius_m =
            parent.base_radius_m * (length_m / parent.length_m).powf(generator.parameters.ratio_power);
        let stem = self.finalise_axis(
            generator,
            first_stem,
            base,
            length_m,
            radius_m.unwrap_or(allometric_radius_m),
            envelope_scale,
        );
        self.populate_stem(generator, &stem, base.offset_m / parent.length_m)
    }

    /// Transforms the unit axis at `first_stem` to `base`, clamps it to the crown bounds and sets its radii.
    pub fn finalise_axis(
        &self,
        generator: &mut SkeletonGenerator,
        first_stem: usize,
        base: StemNode,
        length_m: f32,
        radius_m: f32,
        envelope_scale: f32,
    ) -> ParentStem {
        let (parameters, level, brightness) = (
            generator.parameters,
            generator.skeleton.stems[first_stem].level,
            generator.skeleton.stems[first_stem].brightness,
        );
        generator.transform_axis(first_stem, base.position, length_m);
        let skeleton = &mut generator.skeleton;
        for clone in &mut skeleton.stems[first_stem + 1..] {
            while clone.nodes.len() > 2
                && !self.envelope.contains_point(skeleton.nodes[clone.nodes.end - 1].position, envelope_scale)
            {
                clone.nodes.end -= 1;
            }
        }
        // Clamp the radius to a range around that needed to support `length_m`.
        let support_radius_m = 0.002 + 0.011 * length_m;
        let base_radius_m =
            radius_m.clamp(0.45 * support_radius_m, 1.3 * support_radius_m).min(0.75 * base.radius_m).max(0.001);
        Taper { base_radius_m, length_m, form: parameters.taper[level], flare: 0.0 }
            .apply_to_stems(skeleton, first_stem);
        let [low, high] = self.envelope.bounds;
        for node in generator.get_nodes_mut(first_stem) {
            node.position = node.position.min(high - node.radius_m).max(low + node.radius_m * Vec3::new(1.0, 0.0, 1.0));
        }
        ParentStem {
            level,
            stem_indices: first_stem..generator.skeleton.stems.len(),
            length_m,
            base_radius_m,
            child_start_offset_m: (parameters.bare_limb * length_m).max(base.radius_m).min(0.8 * length_m),
            child_count: compute_child_count(parameters, level + 1, length_m),
            child_length_ratio: generator.sample_child_length_ratio(level),
            envelope_scale,
            brightness,
        }
    }

    /// Scales down cards in the top 20% of the crown, to keep a conifer's apex pointed.
    fn shrink_near_apex(&self, leaf: &mut Leaf) {
        if leaf.base.y > self.envelope.bounds[1].y - 0.2 * self.envelope.compute_depth_m() {
            let scale = (0.4 + 0.5 * self.envelope.interpolate_radius_m(leaf.base) / self.card_length_m).min(1.0);
            (leaf.length_vector, leaf.half_width_vector) = (scale * leaf.length_vector, scale * leaf.half_width_vector);
        }
    }

    /// Translates `leaf` into the crown's bounding box.
    fn clamp_to_bounds(&self, leaf: &mut Leaf) {
        let ([low, high], centre, half_extent) = (
            self.envelope.bounds,
            leaf.compute_centre(),
            0.5 * leaf.length_vector.abs() + leaf.half_width_vector.abs(),
        );
        leaf.base += centre.max(low + half_extent).min(high - half_extent) - centre;
    }
}

/// Returns the largest length up to `max_length_m` that satisfies `is_inside`, or 0. Uses a linear search of
/// `step_count` steps, then bisection.
fn find_max_fitting_length(max_length_m: f32, step_count: usize, is_inside: impl Fn(f32) -> bool) -> f32 {
    if is_inside(max_length_m) {
        return max_length_m;
    }
    let mut step_m = max_length_m / step_count as f32;
    let mut length_m =
        (1..step_count).rev().map(|step| step as f32 * step_m).find(|&length_m| is_inside(length_m)).unwrap_or(0.0);
    for _ in 0..step_count / 2 + 1 {
        step_m /= 2.0;
        length_m += if is_inside(length_m + step_m) { step_m } else { 0.0 };
    }
    length_m
}
