//! The path of one stem and of the clones that split from it.
//!
//! A path's shape is independent of its length, so it is generated with unit length from the origin.
//! Pruning and fitting then only scale it, and never regenerate it.

use std::f32::consts::{FRAC_PI_2, TAU};

use bevy::math::{Quat, Vec3};

use super::generator::SkeletonGenerator;
use super::skeleton::{Stem, StemNode, StemOrigin};
use crate::common::error::Result;

const STEPS_PER_HELIX_TURN: usize = 8;

/// Initial state of an axis.
#[derive(Clone, Copy)]
pub(super) struct AxisStart {
    node: StemNode,
    segment_index: usize,
    /// Rotation per remaining segment, in radians, that cancels the split angle.
    correction_angle: f32,
}

/// Returns the angle in radians between the z axis of `rotation` and the vertical.
fn compute_declination(rotation: Quat) -> f32 {
    (rotation * Vec3::Z).y.clamp(-1.0, 1.0).acos()
}

impl SkeletonGenerator<'_> {
    /// Appends the axes of a stem with initial `rotation`; the first axis is the stem itself.
    pub(super) fn generate_axis(&mut self, level: usize, rotation: Quat, brightness: f32) -> Result<()> {
        let node = StemNode { position: Vec3::ZERO, rotation, radius_m: 0.0, offset_m: 0.0, child_fraction: 1.0 };
        self.pending_axes.push(AxisStart { node, segment_index: 0, correction_angle: 0.0 });
        while let Some(start) = self.pending_axes.pop() {
            let first_node = self.skeleton.nodes.len();
            self.generate_stem_or_clone(level, start);
            let origin = if start.segment_index == 0 { StemOrigin::Child } else { StemOrigin::Clone };
            let nodes = first_node..self.skeleton.nodes.len();
            self.skeleton.stems.push(Stem {
                level,
                origin,
                nodes,
                leaf_density: 0.0,
                leaf_start_offset_m: 0.0,
                brightness,
            });
            self.check_size_limits(level, origin)?;
        }
        Ok(())
    }

    fn generate_stem_or_clone(&mut self, level: usize, mut start: AxisStart) {
        let segment_count = self.parameters.curve_res[level] as usize;
        let (step, helix_angle) = (1.0 / segment_count as f32, (-self.parameters.curve_v[level]).to_radians());
        for segment in start.segment_index..segment_count {
            if segment > 0 {
                start.node.rotation =
                    self.compute_segment_rotation(level, segment, start.node.rotation, start.correction_angle);
            }
            let node = &mut start.node;
            if helix_angle > 0.0 {
                for helix_step in 0..STEPS_PER_HELIX_TURN {
                    let azimuth_rotation = Quat::from_rotation_z(TAU * helix_step as f32 / STEPS_PER_HELIX_TURN as f32);
                    let rotation = node.rotation * azimuth_rotation * Quat::from_rotation_x(helix_angle);
                    self.skeleton.nodes.push(StemNode { rotation, ..*node });
                    node.position += rotation * Vec3::Z * step / (STEPS_PER_HELIX_TURN as f32 * helix_angle.cos());
                    node.offset_m += step / STEPS_PER_HELIX_TURN as f32;
                }
            } else {
                self.skeleton.nodes.push(*node);
                node.position += node.rotation * Vec3::Z * step;
                node.offset_m += step;
            }
            if segment + 1 < segment_count {
                start.segment_index = segment + 1;
                self.split_axis(level, &mut start, segment_count);
            }
        }
        self.skeleton.nodes.push(start.node);
    }

    /// Returns the rotation of `segment` after the paper's curve, random bend and upward attraction.
    fn compute_segment_rotation(&mut self, level: usize, segment: usize, rotation: Quat, correction: f32) -> Quat {
        let parameters = self.parameters;
        let segment_count = parameters.curve_res[level] as usize;
        let curve = match parameters.curve_back[level] {
            0.0 => parameters.curve[level],
            _ if segment < segment_count.div_ceil(2) => 2.0 * parameters.curve[level],
            curve_back => 2.0 * curve_back,
        };
        let mut rotation = rotation * Quat::from_rotation_x(curve.to_radians() / segment_count as f32 + correction);
        if parameters.curve_v[level] > 0.0 {
            let angle = self.rng.sample_symmetric(parameters.curve_v[level]).to_radians() / segment_count as f32;
            rotation *= Quat::from_axis_angle(self.rng.sample_direction().extend(0.0), angle);
        }
        if level >= 2 && parameters.attraction_up != 0.0 {
            let (bend_axis, declination) = ((rotation * Vec3::Z).cross(Vec3::Y), compute_declination(rotation));
            let angle = parameters.attraction_up * declination * bend_axis.length() / segment_count as f32;
            rotation = Quat::from_axis_angle(bend_axis.normalize_or(Vec3::X), angle) * rotation;
        }
        rotation.normalize()
    }

    /// Queues the clones that split from `start`, and rotates `start` by its split angle.
    fn split_axis(&mut self, level: usize, start: &mut AxisStart, segment_count: usize) {
        let parameters = self.parameters;
        let is_base_split = level == 0 && start.segment_index == 1 && parameters.base_splits >= 1.0;
        let clone_count = if is_base_split {
            parameters.base_splits as usize
        } else {
            self.split_remainders[level] += parameters.seg_splits[level];
            let clone_count = (self.split_remainders[level] + 0.5) as usize;
            self.split_remainders[level] -= clone_count as f32;
            clone_count
        };
        if clone_count == 0 {
            return;
        }
        let declination = compute_declination(start.node.rotation);
        let unsplit = *start;
        for clone_index in (0..=clone_count).rev() {
            let angle = parameters.split_angle[level] + self.rng.sample_symmetric(parameters.split_angle_v[level]);
            let angle = (angle.to_radians() - declination).max(0.0);
            let azimuth = TAU * clone_index as f32 / (clone_count + 1) as f32;
            let rotation = if clone_index == 0 {
                unsplit.node.rotation * Quat::from_rotation_x(angle)
            } else if is_base_split || self.envelope.is_some() && level == 0 {
                unsplit.node.rotation
                    * Quat::from_rotation_z(azimuth + self.rng.sample_symmetric(0.5))
                    * Quat::from_rotation_x(angle)
            } else {
                let side = self.rng.sample_symmetric(1.0);
                let spread = 20.0 + 0.75 * (30.0 + (declination - FRAC_PI_2).abs().to_degrees()) * side * side;
                Quat::from_rotation_y(spread.to_radians().copysign(side))
                    * unsplit.node.rotation
                    * Quat::from_rotation_x(angle)
            };
            *start = AxisStart {
                node: StemNode {
                    rotation,
                    child_fraction: unsplit.node.child_fraction / (clone_count + 1) as f32,
                    ..unsplit.node
                },
                correction_angle: unsplit.correction_angle - angle / (segment_count - unsplit.segment_index) as f32,
                ..unsplit
            };
            if clone_index > 0 {
                self.pending_axes.push(*start);
            }
        }
    }
}
