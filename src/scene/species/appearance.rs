//! The appearance settings from which a species' textures are generated.

use serde::Deserialize;

use crate::common::colour::Srgb;
use crate::common::error::{Result, check_range};

/// The surface pattern of bark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BarkPattern {
    /// Deep vertical furrows, as in oak.
    Furrowed,
    /// Plates or scales, as in pine.
    Plated,
    /// Long fibrous strips, as in Chinese fir.
    Fibrous,
    /// Smooth and faintly mottled, as in beech.
    Smooth,
    /// Pale with dark horizontal marks, as in birch.
    Papery,
    /// Shed in long patches, as in eucalyptus.
    Peeling,
    /// Leaf scars in rings, as in palms.
    Ringed,
}

/// A species' bark.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bark {
    /// Surface pattern.
    pub pattern: BarkPattern,
    /// The colour of ridges and plates.
    pub colour: Srgb,
    /// The colour of furrows and marks.
    pub marks: Srgb,
    /// Colour multiplier for the lower trunk; white is the identity.
    pub foot_tint: Srgb,
    /// Colour multiplier for thin branches.
    pub twig_tint: Srgb,
}

/// The arrangement of leaves on one card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spray {
    /// One leaf fills the card.
    Single,
    /// A forked twig of broad leaves.
    Twig,
    /// A flat, feathered shoot of short needles, as in spruce and fir.
    Feather,
    /// Brushes of long needles at the ends of shoots, as in pine.
    Brush,
    /// Rosettes of needles along a shoot, as in larch.
    Rosettes,
    /// Leafless twigs.
    Bare,
}

/// The outline of a broad leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "standard botanical terms")]
pub enum LeafShape {
    Oval,
    Round,
    Triangular,
    Lanceolate,
    Lobed,
    Palmate,
}

/// A species' leaves or needles.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Foliage {
    /// Arrangement of the leaves on a card.
    pub spray: Spray,
    /// Leaf outline, for broad leaves.
    pub shape: LeafShape,
    /// Length of one leaf or needle, as a percentage of the card length.
    pub leaf_percent: u32,
    /// Summer colour.
    pub colour: Srgb,
    /// Autumn colour; `None` for evergreens.
    pub autumn: Option<Srgb>,
}

impl Foliage {
    pub(super) fn check_ranges(&self) -> Result<()> {
        check_range("leaf_percent", self.leaf_percent, 3, 100)
    }
}
