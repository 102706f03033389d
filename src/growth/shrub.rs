//! A shrub: a dome of leafy clumps, with no stems.

use bevy::math::{Quat, Vec3};

use super::textures::SpeciesTextures;
use super::{Leaf, compute_leaf_tint, foliage};
use crate::common::random::SeededRng;
use crate::mesh::{Material, MeshPart, TexturedMesh};
use crate::scene::species::Species;

const CLUMP_COUNT: usize = 22;

/// Generates a shrub with the leaf texture of `species`, tinted to the linear `colour`.
pub fn generate_shrub(
    species: &Species,
    width_m: f32,
    height_m: f32,
    colour: Vec3,
    rng: &mut SeededRng,
) -> TexturedMesh {
    let create_clump = |_| {
        let (heading, radius_fraction) = (rng.sample_direction(), rng.sample_unit().sqrt());
        let horizontal = heading * radius_fraction * width_m * rng.sample_range(0.25, 0.45);
        let centre = Vec3::new(
            horizontal.x,
            height_m * rng.sample_range(0.6, 1.0) * (1.0 - 0.7 * radius_fraction * radius_fraction),
            horizontal.y,
        );
        let rotation =
            Quat::from_rotation_y(rng.sample_symmetric(4.0)) * Quat::from_rotation_x(rng.sample_symmetric(0.8));
        let (length_vector, half_width_vector) =
            (rotation * Vec3::NEG_Z * 0.4 * width_m, rotation * Vec3::X * 0.2 * width_m);
        Leaf {
            base: centre - length_vector / 2.0,
            length_vector,
            half_width_vector,
            brightness: rng.sample_symmetric(1.0),
        }
    };
    let mesh = foliage::build_card_mesh(&(0..CLUMP_COUNT).map(create_clump).collect::<Vec<_>>());
    TexturedMesh::new([MeshPart {
        mesh,
        material: Material {
            texture: SpeciesTextures::get_cached_texture(species).get_clump_texture(species),
            tint: compute_leaf_tint(colour),
        },
    }])
}
