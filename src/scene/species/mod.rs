//! Species definitions: branching parameters, appearance and allometry.

mod allometry;
mod appearance;
mod arbaro;
mod file;
mod library;
mod parameters;

pub(crate) use allometry::check_sizes;
pub use allometry::{Allometry, BREAST_HEIGHT_M, SIZE_LIMITS};
pub use appearance::{Bark, BarkPattern, Foliage, LeafShape, Spray};
pub use library::{Library, NameMatch};
pub use parameters::{ParameterEntry, ParameterScope, ParameterSlot, Parameters, Shape};
use serde::{Deserialize, Serialize};

use crate::common::random::SeededRng;

/// The species groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum SpeciesGroup {
    Conifer,
    Broadleaf,
    Palm,
    Dead,
}

/// One species, read from a TOML file or from Arbaro's XML.
#[derive(Clone, Debug)]
pub struct Species {
    /// The file stem, such as `norway-spruce`.
    pub id: String,
    /// The common name.
    pub name: String,
    /// The Latin name, or empty.
    pub latin_name: String,
    /// The species group.
    pub group: SpeciesGroup,
    /// Synonyms and codes of this species.
    pub aliases: Vec<String>,
    /// Genera, common names and codes of related taxa that fall back to this species.
    pub related_names: Vec<String>,
    /// The Weber–Penn parameters of its average tree.
    pub parameters: Parameters,
    /// Maximum relative variation between trees of each named individual-level parameter.
    pub variation: Vec<(String, f32)>,
    /// Bark appearance.
    pub bark: Bark,
    /// Leaf or needle appearance.
    pub foliage: Foliage,
    /// Height, crown width and crown ratio models.
    pub allometry: Allometry,
    /// Whether a tree with no given sizes is generated from `parameters` alone (as in Arbaro) instead of `allometry`.
    pub grows_freely: bool,
    /// The source file's text, kept so that a scene can store a copy.
    source_text: String,
}

impl Species {
    /// Samples one tree's parameters from `variation`, using `seed`.
    pub fn sample_parameters(&self, seed: u64) -> Parameters {
        let mut parameters = self.parameters.clone();
        let mut rng = SeededRng::new(seed, 0x1d1);
        for (name, fraction) in &self.variation {
            parameters.scale_parameter(name, || 1.0 + rng.sample_symmetric(*fraction));
        }
        parameters
    }

    /// Returns the `estimates` of the parameters listed in `variation`, each clamped to its variation range.
    pub fn clamp_to_variation(
        &self,
        estimates: impl Iterator<Item = (ParameterSlot, f32)>,
    ) -> Vec<(ParameterSlot, f32)> {
        let mut parameters = self.parameters.clone();
        let entries = parameters.list_entries();
        let clamp_estimate = |(slot, estimate): (ParameterSlot, f32)| {
            let (row, level) = slot.get_row_and_level();
            let (mean, (_, fraction)) =
                (entries[row].values[level], self.variation.iter().find(|(name, _)| name == entries[row].name)?);
            Some((slot, estimate.clamp(mean - fraction * mean.abs(), mean + fraction * mean.abs())))
        };
        estimates.filter_map(clamp_estimate).collect()
    }

    /// Returns a leaf-off copy of the species.
    pub fn to_leafless(&self) -> Self {
        Self { foliage: Foliage { spray: Spray::Bare, ..self.foliage.clone() }, ..self.clone() }
    }
}
