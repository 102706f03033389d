//! A stem's radius along its length: the paper's four forms of taper, and the trunk's flare.

use super::skeleton::{Skeleton, StemNode};

/// Parameters of one stem's radius function.
#[derive(Clone, Copy)]
pub(super) struct Taper {
    pub base_radius_m: f32,
    pub length_m: f32,
    /// 0 is a cylinder, 1 a cone, 2 a round end, 3 a string of spheres.
    pub form: f32,
    pub flare: f32,
}

/// Returns the radius multiplier at `fraction` of the flared section's length.
pub(super) fn compute_flare_factor(flare: f32, fraction: f32) -> f32 {
    if flare == 0.0 || fraction >= 1.0 { 1.0 } else { 1.0 + flare * (100f32.powf(1.0 - fraction) - 1.0) / 100.0 }
}

impl Taper {
    pub fn compute_radius_m(&self, offset_m: f32) -> f32 {
        let length_fraction = (offset_m / self.length_m).min(1.0);
        let slope = if self.form <= 1.0 { self.form } else { (2.0 - self.form).max(0.0) };
        let cone_m = self.base_radius_m * (1.0 - slope * length_fraction);
        let to_tip_m = (1.0 - length_fraction) * self.length_m;
        let radius_m = if self.form <= 1.0 || self.form < 2.0 && to_tip_m >= cone_m || cone_m <= 0.0 {
            cone_m
        } else {
            let depth = if to_tip_m < cone_m { 1.0 } else { self.form - 2.0 };
            let from_waist_m = (to_tip_m - 2.0 * cone_m * (to_tip_m / (2.0 * cone_m)).round()).abs();
            (1.0 - depth) * cone_m + depth * (cone_m * cone_m - (from_waist_m - cone_m).powi(2)).max(0.0).sqrt()
        };
        radius_m * compute_flare_factor(self.flare, 8.0 * length_fraction)
    }

    /// Returns the offsets that need extra nodes because the radius profile has high curvature there.
    fn compute_subdivision_offsets_m(&self) -> Vec<f32> {
        let mut offsets = Vec::new();
        if self.flare != 0.0 {
            offsets.extend([0.01, 0.025, 0.05, 0.09].map(|fraction| fraction * self.length_m));
        }
        if self.form > 2.0 {
            let step_m = (self.base_radius_m / 3.0).max(self.length_m / 300.0);
            offsets.extend((1..(self.length_m / step_m) as usize).map(|step| self.length_m - step as f32 * step_m));
        }
        if self.form > 1.0 {
            let tip_radius_m = self.base_radius_m * (self.form - 1.0).min(1.0);
            offsets.extend([0.1, 0.4, 1.0].map(|fraction| self.length_m - fraction * tip_radius_m));
        }
        offsets.sort_by(f32::total_cmp);
        offsets
    }

    /// Sets the node radii of `skeleton.stems[first_stem..]`, inserting nodes at the subdivision offsets.
    pub fn apply_to_stems(&self, skeleton: &mut Skeleton, first_stem: usize) {
        let (first_node, subdivision_offsets_m) =
            (skeleton.stems[first_stem].nodes.start, self.compute_subdivision_offsets_m());
        if !subdivision_offsets_m.is_empty() {
            let coarse_nodes = skeleton.nodes.split_off(first_node);
            for stem in &mut skeleton.stems[first_stem..] {
                let (axis, start) =
                    (&coarse_nodes[stem.nodes.start - first_node..stem.nodes.end - first_node], skeleton.nodes.len());
                for [from, to] in axis.array_windows::<2>() {
                    let fractions = subdivision_offsets_m
                        .iter()
                        .map(|offset_m| (offset_m - from.offset_m) / (to.offset_m - from.offset_m));
                    let inserted_nodes = fractions
                        .filter(|fraction| (0.001..0.999).contains(fraction))
                        .map(|fraction| from.interpolate_node(to, fraction));
                    skeleton.nodes.extend(std::iter::once(*from).chain(inserted_nodes));
                }
                skeleton.nodes.extend(axis.last());
                stem.nodes = start..skeleton.nodes.len();
            }
        }
        skeleton.nodes[first_node..]
            .iter_mut()
            .for_each(|node: &mut StemNode| node.radius_m = self.compute_radius_m(node.offset_m));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn radius_matches_each_taper_form() {
        let compute_radius =
            |form, offset_m| Taper { base_radius_m: 1.0, length_m: 10.0, form, flare: 0.0 }.compute_radius_m(offset_m);
        let cases =
            [(0.0, 10.0, 1.0), (1.0, 5.0, 0.5), (2.0, 5.0, 1.0), (2.0, 9.6, 0.8), (3.0, 7.0, 1.0), (3.0, 6.0, 0.0)];
        for (form, offset_m, expected) in cases {
            assert!((compute_radius(form, offset_m) - expected).abs() < 2e-3, "taper {form} at {offset_m} m");
        }
    }
}
