//! Fits a recipe to an existing scene.

use std::collections::BTreeMap;
use std::path::Path;

use bevy::math::Vec3;

use super::{Recipe, forest};
use crate::common::colour::Srgb;
use crate::common::error::{Error, Result};
use crate::common::statistics;
use crate::scene::species::{Library, NameMatch};
use crate::scene::{Scene, Tree};

const MAX_SPECIES_COUNT: usize = 40;
const TRIAL_TREE_COUNT: f64 = 400.0;
const TRIAL_COUNT: u64 = 5;
/// Maximum relative deviation of an image's parameters from the fitted values.
const RELATIVE_VARIATION: f64 = 0.06;
/// The `[stand]` keys that are fitted, each with its limits.
const FITTED_KEYS: [(&str, [f64; 2]); 4] =
    [("height_m", [2.0, 80.0]), ("slenderness", [15.0, 200.0]), ("crown_scale", [0.3, 4.0]), ("spacing", [0.35, 20.0])];

fn compute_mean<'a>(trees: impl IntoIterator<Item = &'a Tree>, get_value: impl Fn(&Tree) -> f64) -> f64 {
    statistics::compute_mean(trees.into_iter().map(get_value)).unwrap_or(f64::NAN)
}

/// One stand statistic per key of [`FITTED_KEYS`], roughly proportional to that key's value.
fn compute_stand_statistics(trees: &[Tree], area_ha: f64) -> [f64; 4] {
    let height_m = compute_mean(trees, |tree| tree.sizes.height_m.value);
    let (dbh_cm, width_m) =
        (compute_mean(trees, |tree| tree.sizes.dbh_cm.value), compute_mean(trees, |tree| tree.crown.width_m));
    [height_m, (height_m / dbh_cm).powi(2), width_m / dbh_cm.sqrt(), (area_ha / trees.len() as f64).sqrt() / width_m]
}

impl Recipe {
    /// A recipe with the species, colours, sizes and density of the scene in `directory`.
    ///
    /// Competition favours small trees and narrows crowns, so the values are fitted iteratively on trial stands.
    pub fn fit_to_scene(directory: &Path) -> Result<Self> {
        let scene @ Scene { plot, trees } = &Scene::load(directory)?;
        if trees.is_empty() {
            return Err(Error::file(directory, "has no trees to fit a recipe to"));
        }
        let (target, species_toml) =
            (compute_stand_statistics(trees, plot.surveyed_area.area_ha()), format_species_toml(scene));
        let spread =
            compute_mean(trees, |tree| (tree.sizes.height_m.value / target[0]).ln().powi(2)).sqrt().clamp(0.05, 0.5);
        let build_recipe = |values: [f64; 4], variation: f64| {
            let mut text = format!(
                "[stand]\nsize_spread = {spread:.2}\nplasticity = 0.3\nclearings = 0\ngaps = 0\nsuppressed = 0\ndead = 0\n"
            );
            for ((key, [min, max]), value) in FITTED_KEYS.into_iter().zip(values) {
                let [low, high] = [-variation, variation].map(|offset| (value * (1.0 + offset)).clamp(min, max));
                text += &format!("{key} = [{low:.2}, {high:.2}]\n");
            }
            Self::parse_toml(&(text + &species_toml), directory, Library::clone(&plot.library))
        };
        let (mut values, trial_ha) = (
            [target[0], 80.0, 1.0, 0.8],
            (TRIAL_TREE_COUNT * plot.surveyed_area.area_ha() / trees.len() as f64).clamp(0.05, 10.0),
        );
        for seed in 0..TRIAL_COUNT {
            let actual = compute_stand_statistics(
                &forest::generate_stand_trees(&build_recipe(values, 0.0)?, trial_ha, seed),
                trial_ha,
            );
            if actual.iter().all(|statistic| statistic.is_normal()) {
                values = std::array::from_fn(|key| {
                    (values[key] * (target[key] / actual[key]).powf(0.8))
                        .clamp(FITTED_KEYS[key].1[0], FITTED_KEYS[key].1[1])
                });
            }
        }
        build_recipe(values, RELATIVE_VARIATION)
    }
}

fn format_species_toml(Scene { plot, trees }: &Scene) -> String {
    let mut by_name: BTreeMap<&str, Vec<&Tree>> = BTreeMap::new();
    for tree in trees {
        let (species, match_quality) = plot.library.resolve_name(&tree.taxon.name);
        by_name
            .entry(if match_quality == NameMatch::Unknown { &species.id } else { &tree.taxon.name })
            .or_default()
            .push(tree);
    }
    let mut mix: Vec<_> = by_name.into_iter().collect();
    mix.sort_by_key(|(_, species_trees)| std::cmp::Reverse(species_trees.len()));
    let get_height_m = |tree: &Tree| tree.sizes.height_m.value;
    let format_entry = |(name, species_trees): (&str, Vec<&Tree>)| {
        let height_scale = (compute_mean(species_trees.iter().copied(), get_height_m)
            / compute_mean(trees, get_height_m))
        .clamp(0.1, 3.0);
        let get_colour =
            |tree: &&Tree| tree.crown.colour.unwrap_or(plot.library.resolve_name(name).0.foliage.colour).to_linear();
        let colour = Srgb::from_linear(species_trees.iter().map(get_colour).sum::<Vec3>() / species_trees.len() as f32);
        let (name, fraction) = (toml::Value::from(name), species_trees.len() as f64 / trees.len() as f64);
        format!(
            "\n[[species]]\nname = {name}\nshare = {fraction:.4}\nheight_scale = {height_scale:.2}\ncolour = \"{colour}\"\n"
        )
    };
    mix.into_iter().take(MAX_SPECIES_COUNT).map(format_entry).collect()
}
