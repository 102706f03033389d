//! One-to-one matching between the trees of two lists.

use std::collections::HashSet;

/// Greedily selects `candidates` by ascending cost, skipping pairs with an index that is already matched.
pub fn match_one_to_one<Cost: PartialOrd>(mut candidates: Vec<(Cost, (usize, usize))>) -> Vec<(usize, usize)> {
    candidates.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let (mut matched_first_indices, mut matched_second_indices) = (HashSet::new(), HashSet::new());
    let mut try_match_pair = |&(first, second): &(usize, usize)| {
        !matched_first_indices.contains(&first)
            && matched_second_indices.insert(second)
            && matched_first_indices.insert(first)
    };
    candidates.into_iter().map(|(_, pair)| pair).filter(&mut try_match_pair).collect()
}
