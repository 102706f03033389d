//! Logarithmic bins of a tree's proportions. Trees of one species in the same bins can share a scaled mesh.

use crate::scene::TreeRef;

/// Keeps the crown ratio of a tree with no crown depth above zero.
const MIN_CROWN_RATIO: f64 = 0.01;

/// The ratios between adjacent bins of height, crown width over height, DBH over crown width, and crown ratio.
/// An infinite ratio puts all trees in one bin.
pub(crate) type BinRatios = [f64; 4];

/// A bin index for each proportion of [`BinRatios`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ShapeBins(pub [i8; 4]);

impl ShapeBins {
    pub fn from_tree(tree: TreeRef, crown_width_m: f64, ratios: BinRatios) -> Self {
        let height_m = tree.sizes.height_m.value;
        let proportions = [
            height_m,
            crown_width_m / height_m,
            tree.sizes.dbh_cm.value / crown_width_m,
            1.0 + MIN_CROWN_RATIO - tree.sizes.crown_base_m / height_m,
        ];
        Self(std::array::from_fn(|index| proportions[index].log(ratios[index]).round() as i8))
    }
}
