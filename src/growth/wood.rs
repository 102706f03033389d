//! Meshes stems as tubes.

use std::f32::consts::TAU;
use std::sync::LazyLock;

use bevy::math::{Mat3A, Vec2, Vec3, Vec3A};

use super::skeleton::{Skeleton, Stem, StemNode, StemOrigin};
use super::trunk::{BREAST_HEIGHT_M, FLARE_HEIGHT_M};
use crate::mesh::{Mesh, VertexColour};
use crate::scene::species::{Bark, Parameters};

const MAX_SIDE_COUNT: usize = 48;
/// Width of one bark texture tile on a stem; its height is twice this.
const BARK_TILE_WIDTH_M: f32 = 0.45;
/// Radius below which stems use `twig_tint`.
const TWIG_RADIUS_M: f32 = 0.03;

static UNIT_CIRCLES: LazyLock<Vec<Vec<Vec2>>> = LazyLock::new(|| {
    let create_circle = |side_count: usize| {
        (0..=side_count).map(|side| Vec2::from_angle(TAU * side as f32 / side_count.max(1) as f32)).collect()
    };
    (0..=MAX_SIDE_COUNT).map(create_circle).collect()
});

/// Wood mesh settings of one level of detail.
#[derive(Clone, Copy)]
pub(super) struct WoodLodSettings {
    /// Maximum number of stems, selected by descending base radius.
    pub max_stem_count: usize,
    pub trunk_side_count: usize,
    /// Every `node_stride`th node is meshed.
    pub node_stride: usize,
}

pub(super) fn build_wood_mesh(
    skeleton: &Skeleton,
    parameters: &Parameters,
    bark: &Bark,
    settings: WoodLodSettings,
) -> Mesh {
    let mut stems: Vec<_> = skeleton.stems.iter().collect();
    let get_base_radius = |stem: &Stem| skeleton.nodes[stem.nodes.start].radius_m;
    if stems.len() > settings.max_stem_count {
        stems[1..].select_nth_unstable_by(settings.max_stem_count - 1, |a, b| {
            get_base_radius(b).total_cmp(&get_base_radius(a))
        });
        stems.truncate(settings.max_stem_count);
    }
    let is_lobed = settings.trunk_side_count >= 16 && parameters.lobe_depth > 0.0;
    let count_sides = |stem: &Stem| match (stem.level, stem.origin) {
        (0, StemOrigin::Child) if is_lobed => {
            (4 * parameters.lobes as usize).clamp(settings.trunk_side_count, MAX_SIDE_COUNT)
        }
        (0, StemOrigin::Child) => settings.trunk_side_count,
        _ => ((settings.trunk_side_count as f32 * 1.6 * get_base_radius(stem).sqrt()) as usize)
            .clamp(3, settings.trunk_side_count),
    };
    let vertex_count =
        stems.iter().map(|stem| (stem.nodes.len() / settings.node_stride + 1) * (count_sides(stem) + 1)).sum();
    let mut mesh = Mesh::with_capacity(vertex_count, 2 * vertex_count);
    let [base_tint, twig_tint] = [bark.foot_tint, bark.twig_tint].map(|tint| tint.to_linear());

    for stem in stems {
        let (axis, circle) = (skeleton.get_stem_nodes(stem), &UNIT_CIRCLES[count_sides(stem)]);
        let side_count = circle.len() as u32 - 1;
        let tile_count = (TAU * get_base_radius(stem) / BARK_TILE_WIDTH_M + 0.5).max(1.0) as u32 as f32;
        let tile_m = 2.0 * TAU * get_base_radius(stem).max(0.02) / tile_count;
        let length_m = axis[axis.len() - 1].offset_m;
        let is_kept = |&(index, node): &(usize, &StemNode)| {
            index % settings.node_stride == 0
                || index + 1 == axis.len()
                || stem.level == 0 && node.offset_m == BREAST_HEIGHT_M
        };
        for (index, node) in axis.iter().enumerate().filter(is_kept) {
            let frame = Mat3A::from_quat(node.rotation.lerp(axis[index.saturating_sub(1)].rotation, 0.5));
            let mut tint = Vec3::ONE.lerp(twig_tint, (1.5 - node.radius_m / TWIG_RADIUS_M).clamp(0.0, 1.0));
            let mut lobe_depth = 0.0;
            if stem.level == 0 {
                tint *= base_tint.lerp(Vec3::ONE, (2.5 * node.offset_m / length_m - 0.3).clamp(0.0, 1.0));
                lobe_depth =
                    f32::from(is_lobed) * parameters.lobe_depth * (1.0 - node.offset_m / FLARE_HEIGHT_M).max(0.0);
            }
            let (ring_start, vertex_colour, v) =
                (mesh.get_next_index(), VertexColour::new(tint), node.offset_m / tile_m);
            let previous_ring_start = ring_start.wrapping_sub(side_count + 1);
            if index + 1 == axis.len() && node.radius_m < 1e-5 {
                mesh.push_vertex(node.position, frame.z_axis.into(), Vec2::new(0.5 * tile_count, v), vertex_colour);
                mesh.indices.extend(
                    (0..side_count)
                        .flat_map(|side| [previous_ring_start + side, previous_ring_start + side + 1, ring_start]),
                );
                continue;
            }
            for (side, radial) in circle.iter().enumerate() {
                let (normal, u) = (frame * Vec3A::new(radial.x, radial.y, 0.0), side as f32 / side_count as f32);
                let lobe_factor =
                    if lobe_depth > 0.0 { 1.0 + lobe_depth * (TAU * u * parameters.lobes.round()).sin() } else { 1.0 };
                let position = node.position + Vec3::from(normal) * node.radius_m * lobe_factor;
                mesh.push_vertex(position, normal.into(), Vec2::new(u * tile_count, v), vertex_colour);
            }
            if index > 0 {
                (0..side_count).for_each(|side| {
                    mesh.push_quad([
                        previous_ring_start + side,
                        previous_ring_start + side + 1,
                        ring_start + side + 1,
                        ring_start + side,
                    ]);
                });
            }
            if index + 1 == axis.len() && node.radius_m > TWIG_RADIUS_M {
                mesh.indices.extend(
                    (1..side_count - 1).flat_map(|side| [ring_start, ring_start + side, ring_start + side + 1]),
                );
            }
        }
    }
    mesh
}
