//! Code common to free and fitted trees: the generator state and the placement of child stems.

use std::f32::consts::{FRAC_PI_2, TAU};
use std::ops::Range;

use bevy::math::{Quat, Vec3};

use super::axis::AxisStart;
use super::envelope::Envelope;
use super::skeleton::{Skeleton, StemNode, StemOrigin};
use crate::common::error::{Error, Result};
use crate::common::random::SeededRng;
use crate::scene::species::{Parameters, Shape};

/// Ten times the stem count of the paper's largest tree.
const MAX_STEM_COUNT: usize = 300_000;
const MAX_NODE_COUNT: usize = 1_500_000;

pub(super) struct SkeletonGenerator<'a> {
    pub parameters: &'a Parameters,
    /// `Some` for a fitted tree.
    pub envelope: Option<&'a Envelope>,
    pub rng: SeededRng,
    pub skeleton: Skeleton,
    pub pending_axes: Vec<AxisStart>,
    /// The paper's error diffusion: the fractional split and whorl counts carried over at each level.
    pub split_remainders: [f32; 4],
    whorl_remainders: [f32; 4],
    /// Counts of generated stems and nodes, including pruned ones, so that the limits bound the run time.
    generated_counts: [usize; 2],
}

/// The properties of a stem needed to generate its children.
#[derive(Clone)]
pub(super) struct ParentStem {
    pub level: usize,
    /// Index range of the stem and its clones.
    pub stem_indices: Range<usize>,
    pub length_m: f32,
    pub base_radius_m: f32,
    /// Distance along the stem at which children start.
    pub child_start_offset_m: f32,
    /// Number of children; may be fractional.
    pub child_count: f32,
    /// Child length as a fraction of `length_m`.
    pub child_length_ratio: f32,
    /// In a fitted tree, the scale of the envelope that bounds the children.
    pub envelope_scale: f32,
    pub brightness: f32,
}

/// The current azimuth about a parent stem, advanced for each child or leaf.
pub(super) struct Phyllotaxis(pub f32);

impl Phyllotaxis {
    /// Returns the next child's azimuth in radians.
    #[inline]
    pub fn advance_azimuth(&mut self, parameters: &Parameters, level: usize, rng: &mut SeededRng) -> f32 {
        let step = (parameters.rotate[level] + rng.sample_symmetric(parameters.rotate_v[level])).to_radians();
        if parameters.rotate[level] < 0.0 {
            self.0 = (TAU / 2.0 + step).copysign(-self.0);
        } else {
            self.0 += step - if self.0 > TAU / 2.0 { TAU } else { 0.0 };
        }
        self.0
    }
}

/// Samples the angle in radians between a child and its parent. `tip_distance_fraction` is the distance from the
/// parent's tip as a fraction of its branching length.
#[inline]
pub(super) fn sample_down_angle(
    parameters: &Parameters,
    level: usize,
    tip_distance_fraction: f32,
    rng: &mut SeededRng,
) -> f32 {
    let variation = match parameters.down_angle_v[level] {
        random @ 0.0.. => rng.sample_symmetric(random),
        positional => positional * (1.0 - 2.0 * parameters.compute_shape_ratio(Shape::Conical, tip_distance_fraction)),
    };
    (parameters.down_angle[level] + variation).to_radians()
}

/// Returns the rotation of a vertical stem, rotated by `azimuth` about y.
pub(super) fn compute_upright_rotation(azimuth: f32) -> Quat {
    Quat::from_rotation_y(azimuth) * Quat::from_rotation_x(-FRAC_PI_2)
}

impl<'a> SkeletonGenerator<'a> {
    pub fn new(parameters: &'a Parameters, envelope: Option<&'a Envelope>, seed: u64) -> Self {
        Self {
            parameters,
            envelope,
            rng: SeededRng::new(seed, 0x57e),
            skeleton: Skeleton::default(),
            pending_axes: Vec::new(),
            split_remainders: [0.0; 4],
            whorl_remainders: [0.5; 4],
            generated_counts: [0; 2],
        }
    }

    pub fn get_last_level(&self) -> usize {
        self.parameters.levels as usize - 1
    }

    /// Adds the last stem or clone to `generated_counts`. Returns an error if the stem or node limit is exceeded.
    pub fn check_size_limits(&mut self, level: usize, origin: StemOrigin) -> Result<()> {
        self.generated_counts[0] += 1;
        self.generated_counts[1] += self.skeleton.stems.last().map_or(0, |stem| stem.nodes.len());
        let (name, values) = match origin {
            _ if self.generated_counts[0] <= MAX_STEM_COUNT && self.generated_counts[1] <= MAX_NODE_COUNT => {
                return Ok(());
            }
            StemOrigin::Clone => ("seg_splits (SegSplits)", self.parameters.seg_splits),
            _ => ("branches (Branches)", self.parameters.branches),
        };
        let limits =
            format!("low enough at level {level} to stay within {MAX_STEM_COUNT} stems and {MAX_NODE_COUNT} segments");
        Err(Error::parameter(name, format!("{values:?}"), limits))
    }

    /// Samples a child's length as a fraction of the length of its parent at `parent_level`.
    pub fn sample_child_length_ratio(&mut self, parent_level: usize) -> f32 {
        let level = (parent_level + 1).min(3);
        (self.parameters.length[level] + self.rng.sample_symmetric(self.parameters.length_v[level])).max(0.0)
    }

    /// Returns the nodes of `skeleton.stems[first_stem..]`.
    pub fn get_nodes_mut(&mut self, first_stem: usize) -> &mut [StemNode] {
        &mut self.skeleton.nodes[self.skeleton.stems[first_stem].nodes.start..]
    }

    /// Scales the unit axis that starts at `first_stem` by `length_m` and translates it to `base`.
    pub fn transform_axis(&mut self, first_stem: usize, base: Vec3, length_m: f32) {
        for node in self.get_nodes_mut(first_stem) {
            node.position = base + node.position * length_m;
            node.offset_m *= length_m;
        }
    }

    /// Removes `skeleton.stems[first_stem..]` and their nodes.
    pub fn discard_axis(&mut self, first_stem: usize) {
        self.skeleton.nodes.truncate(self.skeleton.stems[first_stem].nodes.start);
        self.skeleton.stems.truncate(first_stem);
    }

    /// Calls `grow_child` with the base node of each child of `parent`.
    pub fn generate_children(
        &mut self,
        parent: &ParentStem,
        mut grow_child: impl FnMut(&mut Self, StemNode) -> Result<()>,
    ) -> Result<()> {
        let (level, parameters) = (parent.level + 1, self.parameters);
        let branching_length_m = parent.length_m - parent.child_start_offset_m;
        if level > self.get_last_level() || branching_length_m <= 0.0 {
            return Ok(());
        }
        let whorl_size = parameters.whorl[level] as usize;
        let mut phyllotaxis = Phyllotaxis(self.rng.sample_symmetric(TAU / 2.0));
        for stem in parent.stem_indices.clone() {
            let nodes = self.skeleton.stems[stem].nodes.clone();
            for index in nodes.start..nodes.end - 1 {
                let (from, to) = (self.skeleton.nodes[index], self.skeleton.nodes[index + 1]);
                let (start_m, length_m) = (from.offset_m.max(parent.child_start_offset_m), to.offset_m - from.offset_m);
                let whorl_increment =
                    (to.offset_m - start_m).max(0.0) / branching_length_m * parent.child_count * from.child_fraction
                        / whorl_size as f32;
                self.whorl_remainders[level] += whorl_increment;
                while self.whorl_remainders[level] >= 1.0 {
                    self.whorl_remainders[level] -= 1.0;
                    let end_distance_fraction = ((self.whorl_remainders[level] + self.rng.sample_symmetric(0.25))
                        / whorl_increment)
                        .clamp(0.001, 1.0);
                    let base =
                        from.interpolate_node(&to, 1.0 - end_distance_fraction * (to.offset_m - start_m) / length_m);
                    let first_azimuth = phyllotaxis.advance_azimuth(parameters, level, &mut self.rng);
                    for member in 0..whorl_size {
                        let slot = if whorl_size > 1 { member as f32 + self.rng.sample_symmetric(0.25) } else { 0.0 };
                        let down_angle_rad = sample_down_angle(
                            parameters,
                            level,
                            (parent.length_m - base.offset_m) / branching_length_m,
                            &mut self.rng,
                        );
                        let azimuth_rotation = Quat::from_rotation_z(first_azimuth + TAU * slot / whorl_size as f32);
                        grow_child(
                            self,
                            StemNode {
                                rotation: base.rotation * azimuth_rotation * Quat::from_rotation_x(down_angle_rad),
                                ..base
                            },
                        )?;
                    }
                }
            }
        }
        Ok(())
    }
}
