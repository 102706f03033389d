//! Imputes missing heights from a height–DBH curve calibrated on the stand's measured trees.

use std::collections::HashMap;

use crate::common::statistics::compute_median;
use crate::scene::species::{Library, SIZE_LIMITS};
use crate::scene::{Estimate, PartialTree, Provenance, Vitality};

/// The minimum number of measured heights for calibrating a group's curve.
const MIN_MEASURED_TREES: usize = 5;

/// Imputes the height of each tree that has only an observed DBH: the species' curve, scaled by the median ratio of
/// the measured trees of its species, or else of the stand. Dead trees, which are often broken, form separate groups.
pub(super) fn impute_heights(trees: &mut [(PartialTree, Vitality)], library: &Library) {
    let get_allometry = |tree: &PartialTree| &library.resolve_name(&tree.taxon.name).0.allometry;
    let mut ratios = HashMap::<_, Vec<f64>>::new();
    for (tree, vitality) in trees.iter() {
        let measured =
            [&tree.height_m, &tree.dbh_cm].map(|size| size.as_ref().filter(|size| size.source.is_measured()));
        if let [Some(height_m), Some(dbh_cm)] = measured {
            let ratio = height_m.value / get_allometry(tree).predict_height_m(dbh_cm.value);
            for species in [Some(tree.taxon.name.as_str()), None] {
                ratios.entry((species, *vitality == Vitality::Live)).or_default().push(ratio);
            }
        }
    }
    ratios.retain(|_, ratios| ratios.len() >= MIN_MEASURED_TREES);
    let medians: HashMap<_, _> =
        ratios.into_iter().filter_map(|(group, ratios)| Some((group, compute_median(ratios)?))).collect();
    let find_ratio = |(tree, vitality): &(PartialTree, Vitality)| {
        let (species, is_live) = (Some(tree.taxon.name.as_str()), *vitality == Vitality::Live);
        [(species, is_live), (None, is_live), (species, true), (None, true)]
            .iter()
            .find_map(|group| medians.get(group).copied())
    };
    let ratios: Vec<_> = trees.iter().map(find_ratio).collect();
    for ((tree, _), ratio) in trees.iter_mut().zip(ratios).filter(|((tree, _), _)| tree.height_m.is_none()) {
        if let Some((dbh_cm, ratio)) = tree.dbh_cm.as_ref().filter(|dbh_cm| !dbh_cm.source.is_modelled()).zip(ratio) {
            let allometric_height_m =
                Estimate::new(get_allometry(tree).predict_height_m(dbh_cm.value), Provenance::STAND_CURVE);
            tree.height_m = Some(allometric_height_m.with_scale(ratio, SIZE_LIMITS[0]));
        }
    }
}
