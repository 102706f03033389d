//! Extra shoots that fill the gaps between a fitted crown and its envelope.

use bevy::math::{FloatExt, Quat, Vec3, Vec3Swizzles};

use super::fitted::CrownFitter;
use super::generator::{ParentStem, SkeletonGenerator, compute_upright_rotation};
use super::skeleton::{Leaf, StemNode, StemOrigin};
use crate::common::error::Result;

/// Maximum gap depth as a fraction of the crown radius; a deeper gap gets a shoot.
const MAX_GAP_FRACTION: f32 = 0.17;

impl CrownFitter<'_> {
    /// Grows shoots to the crown's six extremes and into gaps in its outline. Returns a leaf for each extreme.
    pub fn fill_crown_gaps(&self, generator: &mut SkeletonGenerator) -> Result<Vec<Leaf>> {
        let [low, high] = self.envelope.bounds;
        let living_stems =
            generator.skeleton.stems.iter().filter(|stem| stem.level <= 2 && stem.origin != StemOrigin::Stub);
        let buds: Vec<_> = living_stems
            .flat_map(|stem| stem.nodes.clone())
            .filter(|&node| generator.skeleton.nodes[node].position.y >= low.y)
            .collect();
        let points: Vec<_> = buds.iter().map(|&node| generator.skeleton.nodes[node].position).collect();
        let find_nearest = |target: Vec3, weights: Vec3| {
            let distances = points.iter().map(|&point| ((point - target) * weights).length_squared());
            distances.enumerate().fold((0, f32::MAX), |best, next| if next.1 < best.1 { next } else { best })
        };

        let leafy_tips = generator
            .skeleton
            .stems
            .iter()
            .filter(|stem| stem.level == generator.get_last_level() && stem.origin != StemOrigin::Stub);
        let leafy_tips: Vec<_> =
            leafy_tips.map(|stem| generator.skeleton.nodes[stem.nodes.end - 1].position.xz()).collect();
        let is_gap = |target: &Vec3| {
            let max_gap_m = MAX_GAP_FRACTION * target.xz().length() + 0.4 * self.card_length_m;
            !leafy_tips.iter().any(|point| point.distance_squared(target.xz()) <= max_gap_m * max_gap_m)
        };
        // Inner targets are raised towards the crown top, where gaps are visible from above.
        let inner_targets =
            self.envelope.iter_widest_points(5).map(|target| (0.6 * target).with_y(target.y.lerp(high.y, 0.4)));
        let gaps = self
            .envelope
            .iter_widest_points(2)
            .chain(inner_targets.filter(|_| generator.get_last_level() > 1))
            .collect::<Vec<_>>()
            .into_iter()
            .filter(is_gap)
            .map(|target| (target * Vec3::new(0.92, 1.0, 0.92), None));
        let (highest, lowest) = (
            points[find_nearest(high * Vec3::Y, Vec3::ONE).0],
            0.3 * self.envelope.extremes[generator.rng.next_seed() as usize % 4],
        );
        let vertical_targets = [(highest.with_y(high.y), Some(Vec3::Y)), (lowest.with_y(low.y), Some(Vec3::NEG_Y))];
        let horizontal_targets =
            self.envelope.extremes.into_iter().zip([Vec3::X, Vec3::NEG_X, Vec3::Z, Vec3::NEG_Z].map(Some));

        let mut tips = Vec::new();
        for (target, outwards) in horizontal_targets.chain(vertical_targets).chain(gaps) {
            let mut bud = generator.skeleton.nodes[buds[find_nearest(target, Vec3::new(1.0, 0.4, 1.0)).0]];
            bud.radius_m = bud.radius_m.max(0.008 * bud.position.distance(target));
            // Only the horizontal outline is measured, so the target height may vary by `tolerance_m`.
            let tolerance_m = if outwards.is_some_and(|direction| direction.y != 0.0) {
                0.0
            } else {
                0.12 * self.envelope.compute_depth_m()
            };
            let target = target.with_y(bud.position.y.clamp(target.y - tolerance_m, target.y + tolerance_m));
            if target.distance(bud.position) > 0.3 * self.card_length_m {
                self.grow_shoot(generator, bud, target)?;
            }
            if let Some(direction) = outwards {
                let length_vector = self.card_length_m * direction;
                let half_width_vector = 0.5
                    * self.card_length_m
                    * generator.parameters.leaf_scale_x
                    * direction.cross(Vec3::Y).normalize_or(Vec3::X);
                tips.push(Leaf { base: target - length_vector, length_vector, half_width_vector, brightness: 0.0 });
            }
        }
        Ok(tips)
    }

    fn grow_shoot(&self, generator: &mut SkeletonGenerator, bud: StemNode, target: Vec3) -> Result<()> {
        let (first_stem, direction) = (generator.skeleton.stems.len(), target - bud.position);
        let brightness = generator.rng.sample_symmetric(1.0);
        let horizontal_rotation = compute_upright_rotation(direction.x.atan2(direction.z))
            * Quat::from_rotation_x(std::f32::consts::FRAC_PI_2);
        generator.generate_axis(generator.get_last_level().clamp(1, 2), horizontal_rotation, brightness)?;
        let tip = generator.skeleton.nodes[generator.skeleton.stems[first_stem].nodes.end - 1].position;
        let alignment = Quat::from_rotation_arc(tip.normalize_or(Vec3::Y), direction.normalize());
        for node in generator.get_nodes_mut(first_stem) {
            (node.position, node.rotation) = (alignment * node.position, alignment * node.rotation);
        }
        let stem = self.finalise_axis(generator, first_stem, bud, direction.length() / tip.length().max(0.2), 0.0, 1.0);
        let stem =
            ParentStem { child_start_offset_m: 0.1 * stem.length_m, child_count: stem.child_count + 1.0, ..stem };
        if generator.get_last_level() == 0 { Ok(()) } else { self.populate_stem(generator, &stem, 1.0) }
    }
}
