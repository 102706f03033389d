//! Grows trees by Weber and Penn (1995), "Creation and rendering of realistic trees".
//!
//! A tree is either free (unconstrained, as in the paper) or fitted to its measurements. In both cases it is a
//! pure function of its species, its sizes and a seed.

mod axis;
mod bark_texture;
mod detail;
mod envelope;
mod fitted;
mod floor_texture;
mod foliage;
mod free;
mod generator;
mod ground;
mod impostor;
mod impostor_atlas;
mod leaf_texture;
mod leaves;
mod measurements;
mod shape_bins;
mod shoots;
mod shrub;
mod skeleton;
mod systems;
mod taper;
mod textures;
mod trunk;
mod undergrowth;
mod wood;

use std::sync::Arc;

use bevy::math::{Vec3, Vec3Swizzles};
pub use detail::Detail;
pub use envelope::Envelope;
use fitted::{CardSettings, FitTarget};
pub(crate) use floor_texture::get_litter_texture;
pub use ground::build_ground_mesh;
pub(crate) use ground::{build_terrain_mesh, compute_ground_size_m};
pub(crate) use impostor_atlas::ImpostorAtlas;
pub use measurements::{TreeMeasurements, generate_crown_outline};
pub(crate) use shape_bins::{BinRatios, ShapeBins};
pub(crate) use shrub::generate_shrub;
pub use skeleton::{Leaf, Skeleton, Stem, StemNode, StemOrigin};
pub(crate) use systems::{MeshOf, add_missing_plugins, start_mesh_tasks};
pub use systems::{MeshRequest, TreeMesh, plugin};
use textures::SpeciesTextures;
pub(crate) use trunk::BREAST_HEIGHT_M;
pub(crate) use undergrowth::generate_undergrowth;

use crate::common::colour::{Srgb, compute_luminance};
use crate::common::error::Result;
use crate::common::random::mix_seed;
use crate::mesh::{Material, MeshPart, TexturedMesh};
use crate::scene::species::{Parameters, Species, Spray};
use crate::scene::{GrowthOverrides, Plot, Tree};

/// Weight of the hue observed in the image; the species' hue has the remaining weight.
const IMAGE_HUE_WEIGHT: f32 = 0.75;
/// Minimum crown depth as a fraction of tree height.
const MIN_CROWN_RATIO: f32 = 0.05;
/// Card length, as a fraction of crown width, from which a card replaces a twig and stem level 4 is omitted.
const TWIG_CARD_FRACTION: f32 = 0.08;
/// Coverage used to compute the card count of leafless twigs, which have no leaf area.
const LEAFLESS_CARD_COVERAGE: f32 = 0.7;

/// One generated tree, with its stem base at the origin.
pub struct GeneratedTree {
    /// The tree's species.
    pub species: Arc<Species>,
    /// Weber–Penn parameters of this individual.
    pub parameters: Parameters,
    /// Stem axes and leaves.
    pub skeleton: Skeleton,
    /// Leaf colour in linear RGB.
    pub leaf_colour: Vec3,
    seed: u64,
}

/// Blends the species' leaf colour with the crown colour `observed` in an image. Returns linear RGB.
///
/// Exposure and haze affect luminance more than hue, so the species has a higher weight in the luminance.
pub(crate) fn compute_leaf_colour(species: &Species, observed: Option<Srgb>) -> Vec3 {
    let species_colour = species.foliage.colour.to_linear();
    let Some(observed) = observed.map(|observed| observed.to_linear() + 0.001) else { return species_colour };
    let hue = (species_colour / compute_luminance(species_colour).max(0.001))
        .lerp(observed / compute_luminance(observed), IMAGE_HUE_WEIGHT);
    hue * compute_luminance(species_colour).powf(0.6) * compute_luminance(observed).powf(0.4)
}

impl GeneratedTree {
    /// Generates a tree from the species' parameters alone, with no size constraints.
    pub fn grow_unconstrained_tree(species: &Arc<Species>, seed: u64) -> Result<Self> {
        let parameters = species.sample_parameters(seed);
        let skeleton = free::grow_skeleton(&parameters, seed)?;
        Ok(Self {
            species: species.clone(),
            parameters,
            skeleton,
            leaf_colour: compute_leaf_colour(species, None),
            seed,
        })
    }

    /// Generates a tree that matches `sizes`. Leaf cards are at least `min_card_length_m` long, which may be 0.
    pub fn grow_fitted_tree(
        species: &Arc<Species>,
        sizes: &TreeMeasurements,
        min_card_length_m: f32,
        seed: u64,
    ) -> Result<Self> {
        Self::grow_with_overrides(species, sizes, &GrowthOverrides::default(), min_card_length_m, seed)
    }

    /// Generates a tree whose crown fills `envelope`, such as a measured profile.
    pub fn grow_in_envelope(
        species: &Arc<Species>,
        envelope: &Envelope,
        dbh_cm: f32,
        min_card_length_m: f32,
        seed: u64,
    ) -> Result<Self> {
        Self::grow_to_target(
            species,
            species.sample_parameters(seed),
            FitTarget { envelope, dbh_cm, limbs: &[] },
            min_card_length_m,
            seed,
        )
    }

    /// Generates a scene's tree deterministically, seeded by `plot.seed` and `tree.id`.
    pub fn from_tree(tree: &Tree, plot: &Plot, min_card_length_m: f32) -> Result<Self> {
        let (species, sizes) = (
            plot.library.resolve_name(&tree.taxon.name).0,
            TreeMeasurements::from_tree(tree, &plot.georeference.frame),
        );
        let generated = Self::grow_with_overrides(
            species,
            &sizes,
            &tree.growth_overrides,
            min_card_length_m,
            mix_seed(plot.seed, tree.id.0),
        )?;
        Ok(Self { leaf_colour: compute_leaf_colour(species, tree.crown.colour), ..generated })
    }

    fn grow_with_overrides(
        species: &Arc<Species>,
        sizes: &TreeMeasurements,
        overrides: &GrowthOverrides,
        min_card_length_m: f32,
        seed: u64,
    ) -> Result<Self> {
        let parameters = overrides.apply_to_parameters(species.sample_parameters(seed));
        let base_m = sizes.crown_base_m.min((1.0 - MIN_CROWN_RATIO) * sizes.height_m);
        let envelope =
            &Envelope::from_outline(base_m, sizes.height_m, &sizes.outline, &parameters, overrides.profile.as_deref());
        Self::grow_to_target(
            species,
            parameters,
            FitTarget { envelope, dbh_cm: sizes.dbh_cm, limbs: &overrides.limbs },
            min_card_length_m,
            seed,
        )
    }

    fn grow_to_target(
        species: &Arc<Species>,
        mut parameters: Parameters,
        target: FitTarget,
        min_card_length_m: f32,
        seed: u64,
    ) -> Result<Self> {
        if min_card_length_m >= TWIG_CARD_FRACTION * target.envelope.compute_width_m() {
            parameters.levels = parameters.levels.min(3.0);
        }
        let skeleton = fitted::grow_skeleton(
            &parameters,
            target,
            CardSettings { coverage: get_card_coverage(species), min_length_m: min_card_length_m },
            seed,
        )?;
        Ok(Self {
            species: species.clone(),
            parameters,
            skeleton,
            leaf_colour: compute_leaf_colour(species, None),
            seed,
        })
    }

    /// Converts the tree to its leaf-off state.
    pub fn into_leafless(self) -> Self {
        Self { species: Arc::new(self.species.to_leafless()), ..self }
    }

    /// Builds the wood and leaf meshes, in that order.
    pub fn build_mesh(&self, detail: Detail) -> TexturedMesh {
        let mesh = self.build_mesh_with_details(detail, detail);
        if detail != Detail::Impostor {
            return mesh;
        }
        let compute_radius_squared = |node: &&StemNode| node.position.xz().length_squared();
        let widest_node =
            self.skeleton.nodes.iter().max_by(|a, b| compute_radius_squared(a).total_cmp(&compute_radius_squared(b)));
        impostor::build_impostor(
            &mesh,
            format!("{}-impostor", self.species.id),
            widest_node.map_or(0.0, |node| node.position.y),
        )
    }

    /// Builds the meshes with separate levels of detail for `wood` and `leaves`.
    pub fn build_mesh_with_details(&self, wood: Detail, leaves: Detail) -> TexturedMesh {
        let Self { species, parameters, skeleton, .. } = self;
        let textures = SpeciesTextures::get_cached_texture(species);
        let (leaves, leaf_texture) =
            match leaves.get_clump_count().filter(|&clump_count| 3 * clump_count < skeleton.leaves.len()) {
                Some(clump_count) => (
                    foliage::build_clump_mesh(&skeleton.leaves, get_card_coverage(species), clump_count, self.seed),
                    textures.get_clump_texture(species),
                ),
                None => (foliage::build_card_mesh(&skeleton.leaves), textures.get_spray_texture(species).0),
            };
        let wood = wood::build_wood_mesh(skeleton, parameters, &species.bark, wood.get_wood_settings());
        TexturedMesh::new([
            MeshPart {
                mesh: wood,
                material: Material { texture: textures.get_bark_texture(species), tint: Vec3::ONE },
            },
            MeshPart {
                mesh: leaves,
                material: Material { texture: leaf_texture, tint: compute_leaf_tint(self.leaf_colour) },
            },
        ])
    }
}

/// Returns the fraction of a card of `species` that leaves cover.
fn get_card_coverage(species: &Species) -> f32 {
    if species.foliage.spray == Spray::Bare {
        LEAFLESS_CARD_COVERAGE
    } else {
        SpeciesTextures::get_cached_texture(species).get_spray_texture(species).1
    }
}

/// Returns the tint that maps the grey leaf textures to `leaf_colour`.
pub(crate) fn compute_leaf_tint(leaf_colour: Vec3) -> Vec3 {
    (leaf_colour / leaf_texture::MEAN_ALBEDO).min(Vec3::ONE)
}
