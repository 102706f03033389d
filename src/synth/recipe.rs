//! Recipes: the parameter ranges from which each synthetic forest and its photo are sampled.

use std::path::Path;

use include_dir::{Dir, include_dir};
use serde::Deserialize;
use toml::Spanned;

use super::settings::{
    CameraRanges, GroundRanges, LightRanges, StandRanges, ValidationError, ValueRange, WEIGHT_LIMITS, ZERO_RANGE,
};
use crate::common::colour::Srgb;
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_SETTINGS_MB, read_text};
use crate::scene::species::{Library, NameMatch};

static BUILTIN_RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenes/recipes");

/// One species of the mix.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpeciesEntry {
    name: Spanned<String>,
    /// The species' sampling weight in the mix.
    #[serde(default = "get_default_factor")]
    pub share: ValueRange,
    /// A multiplier on the stand's height.
    #[serde(default = "get_default_factor")]
    pub height_scale: ValueRange,
    /// Overrides the species' foliage colour.
    pub colour: Option<Srgb>,
}

fn get_default_factor() -> ValueRange {
    ValueRange::new([1.0; 2])
}

impl SpeciesEntry {
    /// Returns the species name assigned to the generated trees.
    pub fn get_name(&self) -> &str {
        self.name.get_ref()
    }
}

/// A parsed recipe file.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "each section documents itself")]
pub struct Recipe {
    #[serde(default)]
    pub stand: StandRanges,
    #[serde(default)]
    pub ground: GroundRanges,
    #[serde(default)]
    pub camera: CameraRanges,
    #[serde(default)]
    pub light: LightRanges,
    pub species: Vec<SpeciesEntry>,
    /// The built-in species, and the species files that the recipe references.
    #[serde(skip)]
    pub library: Library,
    /// The recipe's TOML source.
    #[serde(skip)]
    pub text: String,
}

impl Recipe {
    /// The names of the built-in recipes.
    pub fn list_builtin_names() -> Vec<&'static str> {
        let mut names: Vec<_> = BUILTIN_RECIPES.files().filter_map(|file| file.path().file_stem()?.to_str()).collect();
        names.sort_unstable();
        names
    }

    /// Loads the file at `path`, or the built-in recipe of that name if there is no such file.
    pub fn load(path: &Path) -> Result<Self> {
        if !path.is_file() {
            let builtin_text = BUILTIN_RECIPES
                .get_file(path.with_extension("toml").to_string_lossy().to_lowercase())
                .and_then(|file| file.contents_utf8());
            let make_not_found_error = || {
                Error::file(
                    path,
                    format!("is neither a file nor one of the recipes {}", Self::list_builtin_names().join(", ")),
                )
            };
            return Self::parse_toml(builtin_text.ok_or_else(make_not_found_error)?, path, Library::default());
        }
        Self::parse_toml(&read_text(path, MAX_SETTINGS_MB)?, path, Library::default())
    }

    /// Parses and validates `text`. Species files are resolved relative to the directory of `path`.
    pub fn parse_toml(text: &str, path: &Path, mut library: Library) -> Result<Self> {
        let mut recipe: Self = toml::from_str(text).in_file(path)?;
        for entry in recipe.species.iter_mut().filter(|entry| Library::is_species_path(entry.get_name())) {
            *entry.name.get_mut() =
                library.register_name_or_path(&path.with_file_name(entry.get_name()).to_string_lossy())?;
        }
        let recipe = Self { library, text: text.to_owned(), ..recipe };
        let get_line_number = |byte_offset: usize| text[..byte_offset].matches('\n').count() + 1;
        recipe.validate_settings().map_err(|(byte_offset, message)| {
            Error::file(path, format!("line {}: {message}", get_line_number(byte_offset)))
        })?;
        Ok(recipe)
    }

    fn validate_settings(&self) -> std::result::Result<(), ValidationError> {
        self.stand
            .validate_ranges()
            .and(self.ground.validate_ranges())
            .and(self.camera.validate_ranges())
            .and(self.light.validate_ranges())?;
        for (key, spacing, limits) in [
            ("stand.row_spacing_m", &self.stand.row_spacing_m, [1.0, 50.0]),
            ("ground.block_m", &self.ground.block_m, [30.0, 2000.0]),
        ] {
            if spacing.get_bounds() != ZERO_RANGE {
                spacing.validate_ranges(&format!("{key}, unless 0,"), limits)?;
            }
        }
        for entry in &self.species {
            entry
                .share
                .validate_ranges("species.share", WEIGHT_LIMITS)
                .and(entry.height_scale.validate_ranges("species.height_scale", [0.1, 3.0]))?;
            if self.library.resolve_name(entry.get_name()).1 == NameMatch::Unknown {
                return Err((
                    entry.name.span().start,
                    format!("species.name is “{}”, which `crownscape species` does not know", entry.get_name()),
                ));
            }
        }
        match self.species.iter().filter(|entry| entry.share.get_bounds()[1] > 0.0).count() {
            1..=200 => Ok(()),
            _ => Err((0, "there must be from 1 to 200 [[species]] with a share above 0".to_owned())),
        }
    }
}
