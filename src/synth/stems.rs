//! Samples the stem positions and tree sizes of a synthetic stand.

use bevy::math::{Rect, Vec2};
use fast_poisson::Poisson2D;
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::noise_field::NoiseField;
use super::recipe::Recipe;
use super::settings::StandValues;
use super::site::SiteLayout;
use crate::common::random::SeededRng;
use crate::scene::species::{SIZE_LIMITS, Species};

/// Width of the Poisson-disk pattern that is tiled over the site, in mean stem spacings.
const TILE_SIZE_IN_SPACINGS: f32 = 8.0;
/// Height range of suppressed trees, as fractions of the canopy height.
const SUPPRESSED_HEIGHT_RANGE: [f32; 2] = [0.3, 0.62];

/// A tree's position and sizes, before competition clips its crown.
pub(super) struct SampledStem {
    pub position: Vec2,
    /// The species index in the recipe.
    pub species_index: usize,
    pub height_m: f32,
    pub dbh_cm: f32,
    pub width_m: f32,
    pub is_suppressed: bool,
}

pub(super) type StemIndex = RTree<GeomWithData<[f32; 2], usize>>;

struct StemSampler<'a> {
    stand: StandValues,
    /// Each species with its weight, typical height and clumping noise field.
    species_mix: Vec<(&'a Species, f32, f32, NoiseField)>,
    size_noise: NoiseField,
    clearing_noise: NoiseField,
}

impl StemSampler<'_> {
    fn is_clearing(&self, position: Vec2) -> bool {
        1.0 / (1.0 + (1.7 * self.clearing_noise.sample_noise(position)).exp()) < self.stand.clearings
    }

    fn sample_stem(&self, position: Vec2, is_suppressed: bool, rng: &mut SeededRng) -> SampledStem {
        // Weighted sampling: the argmax of weight / Exp(1) selects each species in proportion to its weight.
        let sampling_keys = self.species_mix.iter().map(|(_, weight, _, clumping_noise)| {
            weight * (0.8 * clumping_noise.sample_noise(position)).exp() / -rng.sample_unit().max(1e-9).ln()
        });
        let species_index =
            sampling_keys.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(species_index, _)| species_index);
        let (species, _, typical_height_m, _) = self.species_mix[species_index];
        let log_size_factor =
            self.stand.size_spread * (0.9 * rng.sample_normal() + 0.4 * self.size_noise.sample_noise(position));
        let suppression_factor =
            if is_suppressed { rng.sample_range(SUPPRESSED_HEIGHT_RANGE[0], SUPPRESSED_HEIGHT_RANGE[1]) } else { 1.0 };
        // Height varies less within a stand than DBH does.
        let height_m = (typical_height_m * suppression_factor * (0.7 * log_size_factor).exp())
            .clamp(1.5, SIZE_LIMITS[0][1] as f32);
        let allometric_dbh_cm = species.allometry.predict_dbh_from_height(height_m.into()) as f32;
        let dbh_cm = (allometric_dbh_cm * 100.0 * height_m / self.stand.slenderness).sqrt()
            * (0.6 * log_size_factor + 0.1 * rng.sample_normal()).exp();
        let width_m = species.allometry.predict_crown_width_m(dbh_cm.into()) as f32
            * self.stand.crown_scale
            * (0.3 * log_size_factor + 0.1 * rng.sample_normal()).exp();
        // In a plantation, the available crown width is proportional to `row_spacing_m`.
        let available_width_m = 1.05 * self.stand.row_spacing_m * suppression_factor * (1.4 * log_size_factor).exp();
        let width_m = if available_width_m > 0.0 {
            available_width_m.min(width_m.max(0.4 * height_m))
        } else {
            width_m.min(35.0)
        };
        SampledStem {
            position,
            species_index,
            height_m,
            dbh_cm,
            width_m: width_m.clamp(0.8, 2.0 * height_m),
            is_suppressed,
        }
    }
}

pub(super) fn scatter_stems(
    recipe: &Recipe,
    stand: StandValues,
    site: &SiteLayout,
    bounds: Rect,
    rng: &mut SeededRng,
) -> (Vec<SampledStem>, StemIndex) {
    let mix = recipe.species.iter().map(|entry| {
        let (weight, height_m) =
            (entry.share.sample_values(rng), stand.height_m * entry.height_scale.sample_values(rng));
        (&**recipe.library.resolve_name(entry.get_name()).0, weight, height_m, NoiseField::new(stand.patch_m, rng))
    });
    let sampler = StemSampler {
        stand,
        species_mix: mix.collect(),
        size_noise: NoiseField::new(stand.patch_m, rng),
        clearing_noise: NoiseField::new(stand.patch_m, rng),
    };
    let mean_width_m =
        (0..32).map(|_| sampler.sample_stem(200.0 * rng.sample_direction(), false, rng).width_m).sum::<f32>() / 32.0;
    let has_rows = stand.row_spacing_m > 0.0;
    let positions = if has_rows {
        generate_row_positions(stand, site.grid_direction, bounds, rng)
    } else {
        generate_poisson_positions(stand.spacing * mean_width_m, bounds, rng)
    };

    let (mut trees, mut spatial_index, mut max_width_m) = (Vec::<SampledStem>::new(), StemIndex::new(), 0f32);
    for position in positions
        .into_iter()
        .filter(|&position| bounds.contains(position) && site.is_plantable(position) && !sampler.is_clearing(position))
    {
        let tree = sampler.sample_stem(position, false, rng);
        let compute_min_distance_m = |width_m: f32| stand.spacing * (tree.width_m + width_m) / 2.0;
        let find_neighbours =
            || spatial_index.locate_within_distance(position.into(), compute_min_distance_m(max_width_m).powi(2));
        if has_rows
            || find_neighbours().all(|other| {
                trees[other.data].position.distance(position) >= compute_min_distance_m(trees[other.data].width_m)
            })
        {
            max_width_m = max_width_m.max(tree.width_m);
            spatial_index.insert(GeomWithData::new(position.into(), trees.len()));
            trees.push(tree);
        }
    }
    trees.retain(|_| !rng.sample_bool(stand.gaps));
    let make_index_entry = |(index, tree): (usize, &SampledStem)| GeomWithData::new(tree.position.into(), index);
    let canopy = StemIndex::bulk_load(trees.iter().enumerate().map(make_index_entry).collect());
    for _ in 0..(stand.suppressed * trees.len() as f32) as usize {
        let position = bounds.min + bounds.size() * Vec2::new(rng.sample_unit(), rng.sample_unit());
        if site.is_plantable(position) && canopy.locate_within_distance(position.into(), 0.5).next().is_none() {
            trees.push(sampler.sample_stem(position, true, rng));
        }
    }
    (trees, canopy)
}

fn generate_row_positions(stand: StandValues, direction: Vec2, bounds: Rect, rng: &mut SeededRng) -> Vec<Vec2> {
    let step_m = stand.row_spacing_m * Vec2::new(stand.in_row_spacing, 1.0);
    let half_extent = (bounds.half_size().length() / step_m).as_ivec2() + 1;
    let mut positions = Vec::new();
    for row in -half_extent.y..=half_extent.y {
        let row_phase = rng.sample_unit();
        for column in -half_extent.x..=half_extent.x {
            let grid_position = Vec2::new(
                column as f32 + row_phase + 0.12 * rng.sample_normal(),
                row as f32 + 0.07 * rng.sample_normal(),
            );
            positions.push(bounds.center() + direction.rotate(grid_position * step_m));
        }
    }
    positions
}

/// Candidate positions in random order, denser than the final stem spacing.
fn generate_poisson_positions(spacing_m: f32, bounds: Rect, rng: &mut SeededRng) -> Vec<Vec2> {
    let pattern = Poisson2D::new()
        .with_dimensions([TILE_SIZE_IN_SPACINGS.into(); 2], 0.22)
        .with_samples(8)
        .with_seed(rng.next_seed())
        .generate();
    let tiles = (bounds.size() / (TILE_SIZE_IN_SPACINGS * spacing_m)).as_uvec2() + 1;
    let mut positions = Vec::new();
    for tile in (0..tiles.y).flat_map(|y| (0..tiles.x).map(move |x| Vec2::new(x as f32, y as f32))) {
        let to_position = |&[x, y]: &[f64; 2]| {
            bounds.min + (tile * TILE_SIZE_IN_SPACINGS + Vec2::new(x as f32, y as f32)) * spacing_m
        };
        positions.extend(
            pattern
                .iter()
                .map(to_position)
                .filter(|&position| bounds.contains(position))
                .map(|position| (rng.next_seed(), position)),
        );
    }
    positions.sort_by_key(|(order, _)| *order);
    positions.into_iter().map(|(_, position)| position).collect()
}
