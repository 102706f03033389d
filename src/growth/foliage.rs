//! Leaf card meshes: one card per leaf, or three per clump of leaves.

use bevy::math::{Mat3, Quat, Vec3, Vec3Swizzles};

use super::skeleton::Leaf;
use crate::common::random::SeededRng;
use crate::mesh::{Mesh, VertexColour, compute_bounds};

const HEIGHT_BAND_COUNT: usize = 12;
/// Half-size of a clump's card in standard deviations of its leaf centres, chosen to preserve coverage.
const CLUMP_EXTENT_STD_DEVS: f32 = 2.3;
/// Ratio of projected leaf area to the product of a clump's half-sizes at which its opacity is 1 − 1/e.
const CLUMP_OPACITY_AREA_FACTOR: f32 = 2.2;

/// Crown radius per height band, used to blend card normals and darken interior cards.
struct CrownShadingVolume {
    base_m: f32,
    bands_per_m: f32,
    inverse_radii: [f32; HEIGHT_BAND_COUNT + 1],
}

impl CrownShadingVolume {
    fn from_leaves(leaves: &[Leaf]) -> Self {
        let sample_centres = || leaves.iter().step_by(leaves.len() / 1000 + 1).map(Leaf::compute_centre);
        let (base_m, top_m) =
            sample_centres().fold((f32::MAX, f32::MIN), |(low, high), point| (low.min(point.y), high.max(point.y)));
        let mut volume = Self {
            base_m,
            bands_per_m: HEIGHT_BAND_COUNT as f32 / (top_m - base_m).max(0.01),
            inverse_radii: [20.0; HEIGHT_BAND_COUNT + 1],
        };
        for point in sample_centres() {
            let inverse_radius = &mut volume.inverse_radii[((point.y - base_m) * volume.bands_per_m) as usize];
            *inverse_radius = inverse_radius.min(point.xz().length_recip());
        }
        volume
    }

    /// Adds `card`, facing outwards. `card_normal_weight` weights its normal against the volume's.
    #[inline]
    fn add_card(&self, mesh: &mut Mesh, mut card: Leaf, card_normal_weight: f32) {
        let (centre, card_normal) =
            (card.compute_centre(), card.half_width_vector.cross(card.length_vector).normalize_or(Vec3::Y));
        let band = ((centre.y - self.base_m) * self.bands_per_m).clamp(0.0, HEIGHT_BAND_COUNT as f32);
        let (horizontal, height_fraction) =
            (centre.xz() * self.inverse_radii[band as i32 as usize], band / HEIGHT_BAND_COUNT as f32);
        let outwards = Vec3::new(horizontal.x, 0.35 + 0.75 * height_fraction, horizontal.y);
        let sign = 1f32.copysign(card_normal.dot(outwards));
        card.half_width_vector *= sign;
        let normal = (outwards + card_normal * sign * card_normal_weight).normalize();
        let exposure = 0.45 + 0.3 * (horizontal.length_squared() + height_fraction * height_fraction).min(1.0);
        let vertex_colour = VertexColour::new(exposure * (Vec3::ONE + card.brightness * Vec3::new(0.27, 0.22, 0.14)));
        mesh.push_face(card.compute_corners(), normal, Mesh::CARD_UVS, vertex_colour);
    }
}

/// Builds a mesh with one card per leaf.
pub(super) fn build_card_mesh(leaves: &[Leaf]) -> Mesh {
    let (volume, mut mesh) = (CrownShadingVolume::from_leaves(leaves), Mesh::with_card_capacity(leaves.len()));
    for leaf in leaves {
        volume.add_card(&mut mesh, *leaf, 1.2);
    }
    mesh
}

/// Builds three crossed cards for each of about `clump_count` clumps, within the bounding box of `leaves`. `coverage`
/// is the opaque fraction of each leaf's card.
pub(super) fn build_clump_mesh(leaves: &[Leaf], coverage: f32, clump_count: usize, seed: u64) -> Mesh {
    let (volume, mut mesh, mut rng) = (
        CrownShadingVolume::from_leaves(leaves),
        Mesh::with_card_capacity(3 * clump_count),
        SeededRng::new(seed, 0xc1),
    );
    let [low, high] = compute_bounds(leaves.iter().flat_map(Leaf::compute_corners));
    let leaf_size_m =
        leaves.first().map_or(0.0, |leaf| (2.0 * leaf.length_vector.length() * leaf.half_width_vector.length()).sqrt());
    let mut points: Vec<_> = leaves.iter().map(|leaf| (leaf.compute_centre(), leaf)).collect();
    partition_into_clumps(&mut points, clump_count.min(leaves.len() / 3).max(1), &mut |clump| {
        let centre = clump.iter().map(|point| point.0).sum::<Vec3>() / clump.len() as f32;
        let brightness = clump.iter().map(|point| point.1.brightness).sum::<f32>() / clump.len() as f32;
        let tilt = Quat::from_axis_angle(rng.sample_direction().extend(0.0).xzy(), rng.sample_range(0.1, 0.55));
        let frame = Mat3::from_quat(tilt * Quat::from_rotation_y(rng.sample_symmetric(4.0)));
        let variance = clump
            .iter()
            .map(|point| frame.transpose() * (point.0 - centre))
            .map(|offset| offset * offset)
            .sum::<Vec3>()
            / clump.len() as f32;
        let half_size = (CLUMP_EXTENT_STD_DEVS.powi(2) * variance + (0.42 * leaf_size_m).powi(2)).map(f32::sqrt);
        let projected_area_m2 = clump
            .iter()
            .map(|(_, leaf)| (frame.transpose() * leaf.half_width_vector.cross(leaf.length_vector)).abs())
            .sum::<Vec3>()
            * 2.0
            * coverage;
        for [u_axis, v_axis, normal_axis] in [[0, 2, 1], [0, 1, 2], [2, 1, 0]] {
            // Shrink the card by its opacity, which is low for a sparse or edge-on clump.
            let opacity = 1.0
                - (-projected_area_m2[normal_axis]
                    / (CLUMP_OPACITY_AREA_FACTOR * half_size[u_axis] * half_size[v_axis]))
                    .exp();
            let half_size = half_size * opacity.max(0.01).sqrt();
            let (half_u, half_v) = (frame.col(u_axis) * half_size[u_axis], frame.col(v_axis) * half_size[v_axis]);
            // A card's corners are transparent, so only its inscribed ellipse must stay in the bounding box.
            let extent = 0.9 * (half_u * half_u + half_v * half_v).map(f32::sqrt);
            let centre = centre.max(low + extent).min(high - extent);
            volume.add_card(
                &mut mesh,
                Leaf { base: centre - half_v, length_vector: 2.0 * half_v, half_width_vector: half_u, brightness },
                0.3,
            );
        }
    });
    mesh
}

/// Recursively splits `points` along the longest bounding-box axis into `clump_count` clumps.
fn partition_into_clumps(
    points: &mut [(Vec3, &Leaf)],
    clump_count: usize,
    visit_clump: &mut impl FnMut(&[(Vec3, &Leaf)]),
) {
    if points.is_empty() {
        return;
    }
    if clump_count == 1 || points.len() == 1 {
        return visit_clump(points);
    }
    let [low, high] = compute_bounds(points.iter().map(|point| point.0));
    let axis = (high - low).max_position();
    // Split half-way between the median and the midpoint, so that sparse branch tips get separate clumps.
    let below_midpoint_count = points.iter().filter(|point| point.0[axis] < low[axis].midpoint(high[axis])).count();
    let split_index = (points.len() / 2).midpoint(below_midpoint_count).clamp(1, points.len() - 1);
    points.select_nth_unstable_by(split_index, |a, b| a.0[axis].total_cmp(&b.0[axis]));
    let (first, second) = points.split_at_mut(split_index);
    partition_into_clumps(first, clump_count / 2, visit_clump);
    partition_into_clumps(second, clump_count - clump_count / 2, visit_clump);
}
