//! The species library and name resolution.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock, RwLock};

use include_dir::{Dir, include_dir};

use super::Species;
use crate::common::error::{InFile, Result};
use crate::geo::tokenize_name;

static BUILT_IN_FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/assets/species");

static BUILT_IN_SPECIES: LazyLock<Vec<Arc<Species>>> = LazyLock::new(|| {
    let parse_file = |file: &include_dir::File| {
        let id = file.path().file_stem()?.to_str()?;
        Some(
            Species::parse_toml(id, file.contents_utf8()?)
                .unwrap_or_else(|error| panic!("built-in species {id}: {error}")),
        )
    };
    let mut species: Vec<_> = BUILT_IN_FILES.files().filter_map(parse_file).map(Arc::new).collect();
    species.sort_by(|a, b| a.id.cmp(&b.id));
    species
});

/// How closely a resolved species matches the requested name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameMatch {
    /// The name identifies this species.
    Exact,
    /// The name belongs to the same genus or group.
    Related,
    /// The name is unknown, and falls back to the generic broadleaf.
    Unknown,
}

/// The built-in species and the custom species, which take precedence.
#[derive(Clone, Default)]
pub struct Library {
    custom_species: Vec<Arc<Species>>,
    /// Maps a name to its index in [`Self::iter`]. A large scene resolves a few names millions of times.
    resolution_cache: Arc<RwLock<HashMap<String, (usize, NameMatch)>>>,
}

impl Library {
    /// Creates a library with every species file in `directory`, which need not exist.
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let mut paths: Vec<_> =
            fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        paths.retain(Self::is_species_path);
        paths.sort();
        let custom_species = paths.iter().map(|path| Species::from_file(path).map(Arc::new)).collect::<Result<_>>()?;
        Ok(Self { custom_species, ..Self::default() })
    }

    /// Loads `name_or_path` if it is a species file path, and returns the name to pass to [`Self::resolve_name`].
    pub fn register_name_or_path(&mut self, name_or_path: &str) -> Result<String> {
        if !Self::is_species_path(name_or_path) {
            return Ok(name_or_path.trim().to_owned());
        }
        self.add_species(Species::from_file(Path::new(name_or_path))?);
        Ok(self.custom_species[0].id.clone())
    }

    /// Adds `species`, replacing any custom species with the same ID.
    pub fn add_species(&mut self, species: Species) {
        self.custom_species.retain(|other| other.id != species.id);
        self.custom_species.insert(0, Arc::new(species));
        self.resolution_cache = Arc::default();
    }

    /// Returns whether `name` has the extension `.toml` or `.xml`.
    pub fn is_species_path(name: &(impl AsRef<Path> + ?Sized)) -> bool {
        name.as_ref()
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml") || extension.eq_ignore_ascii_case("xml"))
    }

    /// Iterates over the custom species, then the built-in ones.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Species>> {
        self.custom_species.iter().chain(BUILT_IN_SPECIES.iter())
    }

    /// Resolves a common name, Latin name or USDA code, case-insensitively.
    pub fn resolve_name(&self, name: &str) -> (&Arc<Species>, NameMatch) {
        if let Some(species) = self.iter().find(|species| species.id == name) {
            return (species, NameMatch::Exact);
        }
        let cached = self.resolution_cache.read().expect("resolution cache lock is not poisoned").get(name).copied();
        let (index, name_match) = cached.unwrap_or_else(|| {
            let (found, name_match) = self.search_by_name(name);
            let index = self.iter().take_while(|species| !Arc::ptr_eq(species, found)).count();
            self.resolution_cache
                .write()
                .expect("resolution cache lock is not poisoned")
                .insert(name.to_owned(), (index, name_match));
            (index, name_match)
        });
        (self.iter().nth(index).expect("cached index is within the species list"), name_match)
    }

    fn search_by_name(&self, name: &str) -> (&Arc<Species>, NameMatch) {
        let query_words = tokenize_name(name);
        // A binomial may be followed by its author or variety.
        let is_exact_match = |species: &&Arc<Species>| {
            let mut names = [&species.id, &species.name, &species.latin_name]
                .into_iter()
                .chain(&species.aliases)
                .map(|name| tokenize_name(name));
            names.any(|name_words| {
                !name_words.is_empty()
                    && (name_words == query_words || name_words.len() > 1 && query_words.starts_with(&name_words))
            })
        };
        // The genus is the first word of a Latin name but the last of an English one, as in "red oak".
        let find_related = |word: &String| {
            self.iter().find(|species| {
                species.related_names.iter().any(|related_name| related_name.eq_ignore_ascii_case(word))
            })
        };
        match (self.iter().find(is_exact_match), query_words.iter().rev().find_map(find_related)) {
            (Some(species), _) => (species, NameMatch::Exact),
            (None, Some(species)) => (species, NameMatch::Related),
            (None, None) => (self.resolve_name("broadleaf").0, NameMatch::Unknown),
        }
    }

    /// Returns a message that names the fallback species for `name`, or `None` for an exact match.
    pub fn describe_fallback(&self, name: &str) -> Option<String> {
        match self.resolve_name(name) {
            (_, NameMatch::Exact) => None,
            (species, NameMatch::Related) => {
                Some(format!("“{name}” is not in the library, so it is grown as its nearest kin, {}.", species.name))
            }
            (species, NameMatch::Unknown) => {
                Some(format!("“{name}” is not a recognised species name, so it is grown as {}.", species.name))
            }
        }
    }

    /// Writes the custom species into `directory`, so that a scene is self-contained.
    pub fn save_custom_species(&self, directory: &Path) -> Result<()> {
        for species in &self.custom_species {
            let extension = if species.is_arbaro() { "xml" } else { "toml" };
            let path = directory.join(format!("{}.{extension}", species.id));
            fs::create_dir_all(directory).and_then(|()| fs::write(&path, &species.source_text)).in_file(&path)?;
        }
        Ok(())
    }

    /// Returns the source text of the built-in species `id`.
    pub fn get_built_in_text(id: &str) -> Option<&'static str> {
        BUILT_IN_FILES.get_file(format!("{id}.toml"))?.contents_utf8()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_resolve_to_exact_related_or_fallback_species() {
        let cases = [
            ("Norway Spruce", "norway-spruce", NameMatch::Exact),
            ("picea_abies (L.) H. Karst.", "norway-spruce", NameMatch::Exact),
            ("PSME", "douglas-fir", NameMatch::Exact),
            ("Douglas-fir", "douglas-fir", NameMatch::Exact),
            ("Picea mariana", "norway-spruce", NameMatch::Related),
            ("northern red oak", "english-oak", NameMatch::Related),
            ("PIPA2", "scots-pine", NameMatch::Related),
            ("Thuja plicata", "conifer", NameMatch::Related),
            ("Parkia velutina", "broadleaf", NameMatch::Unknown),
            ("", "broadleaf", NameMatch::Unknown),
        ];
        let library = Library::default();
        for (name, id, name_match) in cases {
            let (species, actual_match) = library.resolve_name(name);
            assert_eq!((species.id.as_str(), actual_match), (id, name_match), "{name}");
        }
    }
}
