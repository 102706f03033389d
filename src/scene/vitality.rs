//! Tree vitality. A dead tree is stored with the species `dead`, and its original species in `dead_species`.

use super::species::{Library, SpeciesGroup};
use super::{Provenance, Taxon, Tree};
use crate::geo::Cell;

const DEAD_TAXON: &str = "dead";

/// Whether a standing tree is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vitality {
    /// Included in the stand statistics.
    Live,
    /// Reported separately, and excluded from fitting models of live crowns.
    Dead,
}

impl Vitality {
    /// The attribute that stores a dead tree's original species.
    pub const DEAD_SPECIES_COLUMN: &str = "dead_species";
}

impl Taxon {
    /// Returns `Dead` if `library` resolves `name` to a species of the dead group, and otherwise `Live`.
    pub fn get_vitality(&self, library: &Library) -> Vitality {
        if library.resolve_name(&self.name).0.group == SpeciesGroup::Dead { Vitality::Dead } else { Vitality::Live }
    }
}

impl Tree {
    /// Sets the user-selected species `name`. For `dead`, the old species is preserved as in [`Self::into_dead`].
    pub fn with_user_species(self, name: &str) -> Self {
        if name == DEAD_TAXON { self.into_dead(Provenance::USER) } else { self.with_species(name, Provenance::USER) }
    }

    /// Marks the tree as dead by `source`. A measured species is stored in [`Vitality::DEAD_SPECIES_COLUMN`].
    pub fn into_dead(mut self, source: Provenance) -> Self {
        if self.taxon.source.is_measured() && self.taxon.name != DEAD_TAXON {
            self.attributes.set(Vitality::DEAD_SPECIES_COLUMN, Cell::from_text(&self.taxon.name));
        }
        self.with_species(DEAD_TAXON, source)
    }
}
