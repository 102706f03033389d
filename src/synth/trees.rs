//! Builds scene trees from sampled stems: crown outlines clipped by competition, colours and mortality.

use bevy::math::{Rect, Vec2, Vec3};
use geo::orient::Direction;
use geo::{Orient, Polygon};
use rayon::prelude::*;

use super::recipe::Recipe;
use super::settings::StandValues;
use super::site::SiteLayout;
use super::stems::{self, SampledStem, StemIndex};
use crate::common::colour::Srgb;
use crate::common::random::SeededRng;
use crate::growth::generate_crown_outline;
use crate::scene::species::SpeciesGroup;
use crate::scene::{Crown, Estimate, LocalFrame, Position, Provenance, Sizes, Taxon, Tree, TreeId};

pub(super) const DEAD_SPECIES_NAME: &str = "dead";
/// Factor by which a crown extends past the size-weighted boundary between two trees.
const CROWN_OVERLAP_FACTOR: f32 = 1.25;
/// Maximum crown radius, as a fraction of the crown width.
const MAX_RADIUS_FRACTION: f32 = 0.9;

pub(super) fn generate_trees(
    recipe: &Recipe,
    stand: StandValues,
    site: &SiteLayout,
    bounds: Rect,
    frame: &LocalFrame,
    rng: &mut SeededRng,
) -> Vec<Tree> {
    let (sampled_stems, canopy) = stems::scatter_stems(recipe, stand, site, bounds, rng);
    // Sample one tint per species and image, to model variation between sites and seasons.
    let species_tints: Vec<_> = recipe.species.iter().map(|_| sample_colour_factor(0.08, rng)).collect();
    let (seed, max_width_m) = (rng.next_seed(), sampled_stems.iter().map(|stem| stem.width_m).fold(0.0, f32::max));
    let build_tree = |(index, stem): (usize, &SampledStem)| {
        let (mut rng, entry) = (SeededRng::new(seed, index as u64), &recipe.species[stem.species_index]);
        let is_dead = rng.sample_bool(stand.dead);
        let name = if is_dead { DEAD_SPECIES_NAME } else { entry.get_name() };
        let species = recipe.library.resolve_name(name).0;
        let irregularity = if species.group == SpeciesGroup::Broadleaf { 0.22 } else { 0.13 };
        let mut outline = generate_crown_outline(
            stem.width_m * if is_dead || stem.is_suppressed { 0.85 } else { 1.0 + stand.plasticity },
            irregularity,
            &mut rng,
        );
        if !stem.is_suppressed {
            clip_crown_to_neighbours(&mut outline, stem, &sampled_stems, &canopy, max_width_m);
        }
        // In a top view, a conifer's limbs produce a star-shaped outline.
        let spike_amplitude = if species.group == SpeciesGroup::Conifer { rng.sample_range(0.2, 0.5) } else { 0.1 };
        outline.chunks_mut(2).for_each(|pair| {
            let radial_scale = 1.0 + spike_amplitude * (0.3 - rng.sample_unit());
            pair.iter_mut().for_each(|point| *point *= radial_scale);
        });
        let summer_colour = entry.colour.filter(|_| !is_dead).unwrap_or(species.foliage.colour).to_linear()
            * if is_dead { Vec3::ONE } else { species_tints[stem.species_index] };
        let autumn_fraction = (stand.autumn * rng.sample_range(0.2, 2.0)).max(2.0 * stand.autumn - 1.0).min(1.0);
        let colour = species
            .foliage
            .autumn
            .map_or(summer_colour, |autumn| summer_colour.lerp(autumn.to_linear(), autumn_fraction));
        let colour = Srgb::from_linear(
            colour * sample_colour_factor(stand.colour_spread * if is_dead { 0.5 } else { 1.0 }, &mut rng),
        );
        let crown_ratio =
            (species.allometry.crown_ratio as f32 * stand.crown_depth * (1.0 + 0.1 * rng.sample_normal()))
                .clamp(0.12, 0.93);
        let ring = outline.iter().map(|&point| frame.map_from_scene(stem.position + point).to_array());
        let outline = Polygon::new(ring.collect(), Vec::new()).orient(Direction::Default);
        Tree::new(
            TreeId(index as u64 + 1),
            Position(frame.map_from_scene(stem.position)),
            Crown { colour: Some(colour), ..Crown::from_outline(outline, frame, Provenance::SYNTH) },
            Taxon { name: name.to_owned(), source: Provenance::SYNTH },
            Sizes {
                height_m: Estimate::new(stem.height_m.into(), Provenance::SYNTH),
                dbh_cm: Estimate::new(stem.dbh_cm.into(), Provenance::SYNTH),
                crown_base_m: (stem.height_m * (1.0 - crown_ratio)).into(),
                crown_base_source: Provenance::SYNTH,
            },
        )
    };
    sampled_stems.par_iter().enumerate().map(build_tree).collect()
}

/// A random multiplier for a linear colour, varying brightness, hue and saturation.
fn sample_colour_factor(spread: f32, rng: &mut SeededRng) -> Vec3 {
    let log_factor = Vec3::splat(2.0 * rng.sample_normal())
        + rng.sample_normal() * Vec3::new(1.1, 0.1, -0.6)
        + rng.sample_normal() * Vec3::new(0.6, 0.0, 1.1);
    (spread * log_factor).exp()
}

/// Shrinks `outline` away from each neighbour that is at least 72% as tall as `tree`.
fn clip_crown_to_neighbours(
    outline: &mut [Vec2],
    tree: &SampledStem,
    trees: &[SampledStem],
    canopy: &StemIndex,
    max_width_m: f32,
) {
    let compute_competition_weight = |tree: &SampledStem| tree.width_m * tree.height_m;
    for other in canopy
        .locate_within_distance(tree.position.into(), (MAX_RADIUS_FRACTION * (tree.width_m + max_width_m)).powi(2))
        .map(|other| &trees[other.data])
    {
        let (direction, distance_m) = (other.position - tree.position).normalize_and_length();
        if distance_m == 0.0
            || other.height_m < 0.72 * tree.height_m
            || distance_m > MAX_RADIUS_FRACTION * (tree.width_m + other.width_m)
        {
            continue;
        }
        let boundary_m = distance_m * compute_competition_weight(tree)
            / (compute_competition_weight(tree) + compute_competition_weight(other));
        let limit_m = (CROWN_OVERLAP_FACTOR * boundary_m).max(0.2 * tree.width_m);
        for point in outline.iter_mut().filter(|point| point.dot(direction) > limit_m) {
            *point *= 0.2 + 0.8 * limit_m / point.dot(direction);
        }
    }
}
