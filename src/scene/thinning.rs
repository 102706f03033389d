//! Selects trees for thinning. A marked tree has the value `cut` in the `thinning` column.

use geo::MultiPolygon;

use super::{Plot, Stand, Tree, TreeId, TreeRef, Vitality, compute_basal_area_m2};
use crate::common::random::{mix_seed, unit_float_from_bits};
use crate::geo::Cell;

const THINNING_COLUMN: &str = "thinning";
const CUT_MARK: &str = "cut";

/// The order in which trees are selected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThinningMethod {
    /// By ascending DBH.
    #[default]
    FromBelow,
    /// By descending DBH.
    FromAbove,
    /// By ascending distance to a tree of larger DBH, which makes the spacing more uniform.
    Crowded,
    /// In random order.
    Proportional,
}

/// A rule that selects trees to cut.
#[derive(Clone, Debug, PartialEq)]
pub struct Thinning {
    /// The order in which trees are selected.
    pub method: ThinningMethod,
    /// The fraction of the stand's basal area to cut.
    pub basal_area_fraction: f64,
    /// The DBH range of eligible trees.
    pub dbh_cm: [f64; 2],
    /// The species of eligible trees, if restricted.
    pub species: Option<String>,
}

impl Default for Thinning {
    fn default() -> Self {
        Self { method: ThinningMethod::default(), basal_area_fraction: 0.25, dbh_cm: [0.0, 300.0], species: None }
    }
}

impl Thinning {
    /// Selects the live trees of `stand` to cut.
    pub fn select_trees(&self, stand: &[TreeRef], Plot { georeference, library, .. }: &Plot) -> Vec<TreeId> {
        let stand: Vec<_> =
            stand.iter().copied().filter(|tree| tree.taxon.get_vitality(library) == Vitality::Live).collect();
        let dbh_cm = |tree: &TreeRef| tree.sizes.dbh_cm.value;
        let get_position = |tree: &TreeRef| georeference.frame.scene_from_map(tree.position.0).to_array();
        let crowded = stand.iter().filter(|_| self.method == ThinningMethod::Crowded);
        let stems = rstar::RTree::bulk_load(
            crowded
                .map(|tree| rstar::primitives::GeomWithData::new(get_position(tree), (dbh_cm(tree), *tree.id)))
                .collect(),
        );
        let get_priority = |tree: &TreeRef| match self.method {
            ThinningMethod::FromBelow => dbh_cm(tree),
            ThinningMethod::FromAbove => -dbh_cm(tree),
            ThinningMethod::Proportional => unit_float_from_bits(mix_seed(0, tree.id.0)).into(),
            ThinningMethod::Crowded => {
                let mut neighbours = stems.nearest_neighbor_iter_with_distance_2(get_position(tree)).take(12);
                neighbours
                    .find(|(stem, _)| stem.data > (dbh_cm(tree), *tree.id))
                    .map_or(f64::MAX, |(_, distance_squared)| distance_squared.into())
            }
        };
        let is_eligible = |tree: &&TreeRef| {
            (self.dbh_cm[0]..=self.dbh_cm[1]).contains(&dbh_cm(tree))
                && self.species.as_ref().is_none_or(|name| *name == tree.taxon.name)
        };
        let mut queue: Vec<_> = stand
            .iter()
            .filter(is_eligible)
            .map(|tree| (get_priority(tree), *tree.id, compute_basal_area_m2(dbh_cm(tree))))
            .collect();
        queue.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let mut remaining_m2 =
            self.basal_area_fraction * stand.iter().map(|tree| compute_basal_area_m2(dbh_cm(tree))).sum::<f64>();
        let selected = queue.into_iter().take_while(|(.., area_m2)| {
            remaining_m2 -= area_m2;
            remaining_m2 > -area_m2 / 2.0
        });
        selected.map(|(_, id, _)| id).collect()
    }

    /// Whether `tree` is marked to be cut.
    pub fn is_marked(tree: &TreeRef) -> bool {
        tree.attributes.get(THINNING_COLUMN).as_text().is_some_and(|mark| mark.eq_ignore_ascii_case(CUT_MARK))
    }

    /// Formats a table of stand statistics for all `trees`, the marked trees and the remaining trees.
    pub fn tabulate_comparison<'a, Trees: Iterator<Item = TreeRef<'a>>>(
        trees: impl Fn() -> Trees,
        plot: &Plot,
        area: Option<&MultiPolygon>,
    ) -> Vec<Vec<String>> {
        let compute_stand = |cut: Option<bool>| {
            Stand::from_trees(trees().filter(|tree| cut.is_none_or(|cut| cut == Self::is_marked(tree))), plot, area)
        };
        Stand::tabulate_stands(
            ["Before", "Cut", "After"].into_iter().zip(&[None, Some(true), Some(false)].map(compute_stand)),
        )
    }

    /// Returns `tree` with its mark set if `is_cut`, and otherwise cleared.
    pub fn with_mark(mut tree: Tree, is_cut: bool) -> Tree {
        tree.attributes.set(THINNING_COLUMN, Cell::from_text(if is_cut { CUT_MARK } else { "" }));
        tree
    }
}
