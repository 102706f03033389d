//! Per-tree visibility and colour overrides, which do not modify the tree data.

use bevy::prelude::*;

use crate::scene::TreeRef;

/// The rendering mode of one tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TreeAppearance {
    /// Rendered with the foliage colour derived from the species, the crown and the season.
    Natural,
    /// Rendered with the specified foliage colour.
    Coloured(Color),
    /// Not rendered, and excluded from spatial queries.
    Hidden,
}

/// Chooses each tree's appearance. It is called when a tree changes, and for all trees when this resource does.
///
/// ```
/// use crownscape::render::{TreeAppearance, TreeStyle};
///
/// let hide_saplings = TreeStyle::new(|tree| match tree.sizes.dbh_cm.value {
///     ..7.0 => TreeAppearance::Hidden,
///     _ => TreeAppearance::Natural,
/// });
/// ```
#[derive(Resource)]
pub struct TreeStyle(Box<dyn Fn(TreeRef) -> TreeAppearance + Send + Sync>);

impl TreeStyle {
    /// Creates a style from the callback `get_appearance`.
    pub fn new(get_appearance: impl Fn(TreeRef) -> TreeAppearance + Send + Sync + 'static) -> Self {
        Self(Box::new(get_appearance))
    }

    pub(super) fn get_appearance(&self, tree: TreeRef) -> TreeAppearance {
        self.0(tree)
    }
}

impl Default for TreeStyle {
    fn default() -> Self {
        Self::new(|_| TreeAppearance::Natural)
    }
}
