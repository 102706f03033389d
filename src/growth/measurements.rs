//! The target dimensions of a fitted tree.

use std::f32::consts::TAU;

use bevy::math::Vec2;

use crate::common::random::SeededRng;
use crate::scene::{LocalFrame, Tree};

const OUTLINE_POINT_COUNT: usize = 32;

/// The measured dimensions of a tree.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeMeasurements {
    /// Total height.
    pub height_m: f32,
    /// Trunk diameter at 1.3 m.
    pub dbh_cm: f32,
    /// Height of the lowest leaves.
    pub crown_base_m: f32,
    /// Crown outline in scene x and z, relative to the stem.
    pub outline: Vec<Vec2>,
}

impl TreeMeasurements {
    /// Extracts the dimensions of a scene's `tree`.
    pub fn from_tree(tree: &Tree, frame: &LocalFrame) -> Self {
        let stem_frame = LocalFrame { origin: tree.position.0, ..*frame };
        Self {
            height_m: tree.sizes.height_m.value as f32,
            dbh_cm: tree.sizes.dbh_cm.value as f32,
            crown_base_m: tree.sizes.crown_base_m as f32,
            outline: stem_frame.to_scene_ring(&tree.crown.outline).collect(),
        }
    }
}

/// Generates a random outline whose mean extent is `width_m`. `irregularity` is about 0.1 for an open-grown crown.
pub fn generate_crown_outline(width_m: f32, irregularity: f32, rng: &mut SeededRng) -> Vec<Vec2> {
    let harmonics = [1.0, 2.0, 3.0, 5.0, 7.0].map(|frequency: f32| {
        (frequency, rng.sample_symmetric(TAU), rng.sample_unit() * irregularity / frequency.sqrt())
    });
    let compute_point = |index: usize| {
        let angle = TAU * index as f32 / OUTLINE_POINT_COUNT as f32;
        Vec2::from_angle(angle)
            * harmonics
                .iter()
                .map(|(frequency, phase, amplitude)| amplitude * (frequency * angle + phase).sin())
                .sum::<f32>()
                .exp()
    };
    let points: Vec<_> = (0..OUTLINE_POINT_COUNT).map(compute_point).collect();
    let extents = points.iter().fold(Vec2::MIN, |high, &point| high.max(point))
        - points.iter().fold(Vec2::MAX, |low, &point| low.min(point));
    points.iter().map(|&point| point * 2.0 * width_m / extents.element_sum()).collect()
}
