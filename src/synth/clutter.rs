//! Non-tree objects on the ground: shrubs, logs, boulders, houses and cars.

use std::f32::consts::TAU;

use bevy::math::{IVec2, Quat, Rect, Vec2, Vec3};

use super::class::SemanticClass;
use super::noise_field::NoiseField;
use super::site::{ROAD_HALF_WIDTH_M, SiteLayout};
use crate::common::colour::Srgb;
use crate::common::random::SeededRng;
use crate::growth::generate_shrub;
use crate::mesh::{Material, Mesh, MeshPart, Texture, TexturedMesh, VertexColour};
use crate::scene::species::Library;

const ROOF_COLOURS: [[u8; 3]; 6] =
    [[170, 104, 72], [140, 86, 66], [120, 122, 122], [190, 190, 184], [84, 84, 88], [104, 124, 116]];
const CAR_COLOURS: [[u8; 3]; 6] =
    [[230, 230, 230], [170, 172, 176], [30, 30, 34], [160, 36, 32], [44, 70, 130], [225, 225, 220]];
const CARS_PER_ROAD_HA: f32 = 110.0;

/// One clutter object. The mesh is built lazily, at draw time.
pub(super) struct ClutterItem {
    pub class: SemanticClass,
    pub position: Vec2,
    /// The item's width, height and length.
    size_m: Vec3,
    direction: Vec2,
    colour: Vec3,
    seed: u64,
}

pub(super) fn scatter_clutter(site: &SiteLayout, bounds: Rect, rng: &mut SeededRng) -> Vec<ClutterItem> {
    let (ground, area_ha, mut items) = (site.ground_parameters, bounds.size().element_product() / 10_000.0, Vec::new());
    let leaf_colour =
        Vec3::new(0.11, 0.18, 0.045).lerp(Vec3::new(0.15, 0.17, 0.08), ground.dryness) * rng.sample_range(0.7, 1.2);
    let densities = [
        (SemanticClass::Shrub, ground.shrubs_per_ha),
        (SemanticClass::Log, ground.logs_per_ha),
        (SemanticClass::Rock, ground.boulders_per_ha),
        (SemanticClass::Vehicle, CARS_PER_ROAD_HA),
    ];
    for (class, per_ha) in densities {
        let density_noise = NoiseField::new(10.0, rng);
        // Generate twice the target count, because the density noise rejects about half of the candidates.
        for _ in 0..(2.0 * per_ha * area_ha) as usize {
            let position = bounds.min + bounds.size() * Vec2::new(rng.sample_unit(), rng.sample_unit());
            let (size, brightness, road_distances_m) =
                (rng.sample_unit().powi(2), rng.sample_range(0.7, 1.3), site.compute_road_distances_m(position));
            let in_lane = (1.4..ROAD_HALF_WIDTH_M - 0.9).contains(&road_distances_m.min_element());
            if density_noise.sample_noise(position) + 0.5 * rng.sample_normal() < 0.0
                || !if class == SemanticClass::Vehicle { in_lane } else { site.is_plantable(position) }
            {
                continue;
            }
            let (size_m, direction, colour) = match class {
                SemanticClass::Shrub => (
                    Vec3::new(1.1 + 2.6 * size, 0.4 + 1.3 * size, 0.0),
                    Vec2::X,
                    leaf_colour * brightness * Vec3::new(rng.sample_range(0.75, 1.3), 1.0, 1.0),
                ),
                SemanticClass::Log => (
                    Vec3::new(0.18, 0.18, 4.0) * (1.0 + 2.5 * size),
                    rng.sample_direction(),
                    Vec3::new(0.27, 0.23, 0.19) * brightness,
                ),
                SemanticClass::Rock => (
                    Vec3::new(0.5, 0.25, rng.sample_range(0.5, 0.9)) * (1.0 + 4.0 * size),
                    rng.sample_direction(),
                    Vec3::new(0.33, 0.31, 0.28) * brightness,
                ),
                _ => {
                    let direction = if road_distances_m.x < road_distances_m.y {
                        site.grid_direction.perp()
                    } else {
                        site.grid_direction
                    };
                    (
                        Vec3::new(1.8, 1.5, 4.3),
                        direction,
                        Srgb(CAR_COLOURS[rng.next_seed() as usize % CAR_COLOURS.len()]).to_linear(),
                    )
                }
            };
            let mut cars = items.iter().rev().take_while(|other: &&ClutterItem| other.class == SemanticClass::Vehicle);
            if cars.all(|other| other.position.distance(position) > size_m.z + 1.0) {
                items.push(ClutterItem { class, position, size_m, direction, colour, seed: rng.next_seed() });
            }
        }
    }
    let half_extent = Vec2::splat(bounds.half_size().length());
    let [first, last] =
        [-half_extent, half_extent].map(|corner| SiteLayout::locate_lot(site.to_road_frame(bounds.center()) + corner));
    let lots = (first.y..=last.y).flat_map(|y| (first.x..=last.x).map(move |x| IVec2::new(x, y)));
    for (footprint, mut rng) in lots.filter_map(|lot| site.generate_house(lot)) {
        items.push(ClutterItem {
            class: SemanticClass::Building,
            position: site.to_scene_frame(footprint.center()),
            size_m: Vec3::new(
                footprint.size().min_element(),
                rng.sample_range(4.0, 7.5),
                footprint.size().max_element(),
            ),
            direction: if footprint.width() > footprint.height() {
                site.grid_direction
            } else {
                site.grid_direction.perp()
            },
            colour: Srgb(ROOF_COLOURS[rng.next_seed() as usize % ROOF_COLOURS.len()]).to_linear()
                * rng.sample_range(0.7, 1.1),
            seed: rng.next_seed(),
        });
    }
    items
}

impl ClutterItem {
    /// An upper bound on the distance of any vertex from the item's position.
    pub fn get_bounding_radius_m(&self) -> f32 {
        self.size_m.max_element()
    }

    /// Builds the item's mesh, on ground with the normal `up`.
    pub fn build_mesh(&self, up: Vec3) -> TexturedMesh {
        let mut rng = SeededRng::new(self.seed, 0);
        if self.class == SemanticClass::Shrub {
            return generate_shrub(
                Library::default().resolve_name("broadleaf").0,
                self.size_m.x,
                self.size_m.y,
                self.colour,
                &mut rng,
            );
        }
        // Vertex rings from the bottom up: fractions of the width, height and length, and the colour of the faces
        // below.
        let (wall, glass, hip) = (Vec3::splat(0.5), Vec3::splat(0.02), rng.sample_range(0.3, 1.0));
        let (side_count, rings) = match self.class {
            SemanticClass::Building => (
                4,
                vec![
                    ([0.95, -0.5, 0.95], wall),
                    ([0.95, 0.65, 0.95], wall),
                    ([1.0, 0.65, 1.0], wall),
                    ([0.0, 1.0, hip], self.colour),
                ],
            ),
            SemanticClass::Vehicle => (
                4,
                vec![
                    ([1.0, 0.0, 1.0], glass),
                    ([1.0, 0.6, 1.0], self.colour),
                    ([0.9, 0.65, 0.66], self.colour),
                    ([0.72, 1.0, 0.38], glass),
                    ([0.0, 1.0, 0.0], self.colour),
                ],
            ),
            SemanticClass::Log => {
                (4, vec![([1.0, 0.0, 1.0], glass), ([1.0, 0.7, 1.0], self.colour), ([0.0, 1.2, 1.0], self.colour)])
            }
            _ => (
                8,
                vec![
                    ([1.0, -0.2, 1.0], glass),
                    ([0.85, 0.55, 0.85], self.colour),
                    ([0.5, 0.9, 0.5], self.colour),
                    ([0.0, 1.0, 0.0], self.colour),
                ],
            ),
        };
        let compute_corner = |side: usize| match side_count {
            4 => Vec2::from_angle(TAU * (side as f32 + 0.5) / 4.0) * 0.5f32.sqrt(),
            _ => Vec2::from_angle(TAU * side as f32 / side_count as f32) * rng.sample_range(0.35, 0.6),
        };
        let corners: Vec<_> = (0..side_count).map(compute_corner).collect();
        let tilt = Quat::from_rotation_arc(Vec3::Y, if self.class == SemanticClass::Building { Vec3::Y } else { up });
        let rotation = tilt * Quat::from_rotation_y(self.direction.x.atan2(self.direction.y));
        let compute_vertex = |ring: [f32; 3], side: usize| {
            rotation
                * (self.size_m
                    * Vec3::from(ring)
                    * Vec3::new(corners[side % side_count].x, 1.0, corners[side % side_count].y))
        };
        let mut mesh = Mesh::default();
        for (&[(lower, _), (upper, colour)], side) in
            rings.array_windows::<2>().flat_map(|pair| (0..side_count).map(move |side| (pair, side)))
        {
            // Strips of slightly different brightness approximate roof tiles, stains and bark.
            let strip_count = if self.class == SemanticClass::Building { 24 } else { 2 };
            for strip in 0..strip_count {
                let compute_strip_vertex = |ring, edge: usize| {
                    compute_vertex(ring, side)
                        .lerp(compute_vertex(ring, side + 1), (strip + edge) as f32 / strip_count as f32)
                };
                let face = [
                    compute_strip_vertex(lower, 1),
                    compute_strip_vertex(lower, 0),
                    compute_strip_vertex(upper, 0),
                    compute_strip_vertex(upper, 1),
                ];
                let normal = (face[2] - face[0]).cross(face[3] - face[1]).normalize_or(Vec3::Y);
                mesh.push_face(face, normal, [Vec2::ZERO; 4], VertexColour::new(colour * rng.sample_range(0.9, 1.08)));
            }
        }
        TexturedMesh::new([MeshPart { mesh, material: Material { texture: Texture::get_white(), tint: Vec3::ONE } }])
    }
}
