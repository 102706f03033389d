//! Finds duplicate rows and repeated censuses. The stems of a multi-stemmed tree are kept.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use bevy::math::DVec2;

use super::super::{Field, RowIssue, TreeTable};
use crate::common::error::{Error, Result};
use crate::geo::fold_name;

/// A position shared by more rows than this per census is treated as a plot centre.
const MAX_STEMS_PER_TREE: usize = 8;
/// The maximum distance between rows of the same tree, as a fraction of the table's extent.
const MAX_RELATIVE_DISTANCE: f64 = 0.05;

/// Parses `text` as the year of a date, or else as a census number.
fn parse_census(text: &str) -> Option<f64> {
    let iter_digit_runs = || text.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let year = iter_digit_runs().find(|digits| [4, 8].contains(&digits.len()) && ["19", "20"].contains(&&digits[..2]));
    let find_only_number = || iter_digit_runs().next().filter(|_| iter_digit_runs().count() == 1);
    year.map(|digits| &digits[..4]).or_else(find_only_number)?.parse().ok()
}

/// The groups of two or more `rows` that have the same key.
fn group_rows<Key: Hash + Eq>(
    rows: impl Iterator<Item = usize>,
    get_key: impl Fn(usize) -> Option<Key>,
) -> Vec<Vec<usize>> {
    let (mut first_by_key, mut groups) = (HashMap::new(), Vec::<Vec<usize>>::new());
    for (row, key) in rows.filter_map(|row| Some((row, get_key(row)?))) {
        match first_by_key.entry(key) {
            Entry::Vacant(entry) => drop(entry.insert((row, None))),
            Entry::Occupied(mut entry) => match entry.get_mut() {
                (_, Some(index)) => groups[*index as usize].push(row),
                (first, index) => {
                    *index = Some(groups.len() as u32);
                    groups.push(vec![*first, row]);
                }
            },
        }
    }
    groups
}

impl TreeTable {
    /// Keeps only the rows of the census that `--census` names.
    pub(in super::super) fn select_census(&mut self, census: &str) -> Result<()> {
        let (expected, number) = (fold_name(census), census.trim().parse().ok());
        let is_selected = |text: &str| fold_name(text) == expected || number.is_some() && parse_census(text) == number;
        let is_used: Vec<_> =
            (0..self.table.rows.len()).map(|row| self.get_text(row, Field::Census).is_some_and(is_selected)).collect();
        if !is_used.contains(&true) {
            let problem = match self.get_column(Field::Census) {
                Some(column) => format!(
                    "has no census {census} under {}; it has {}",
                    self.table.names[column],
                    self.list_values(Field::Census)
                ),
                None => "has no column of years or censuses for --census; name it with --column census=NAME".to_owned(),
            };
            return Err(Error::file(self.path(), problem));
        }
        self.is_used = is_used;
        Ok(())
    }

    fn get_census(&self, row: usize) -> Option<f64> {
        parse_census(self.get_text(row, Field::Census)?)
    }

    /// Excludes duplicate rows and superseded censuses, and warns of other rows with a repeated id or position.
    pub(in super::super) fn remove_duplicates(&mut self) {
        let positions: Vec<_> = (0..self.table.rows.len()).map(|row| self.get_raw_position(row)).collect();
        let get_position_key = |row: usize| positions[row].map(|position| position.to_array().map(f64::to_bits));
        let name_field = self.get_name_field();
        let get_scope = |row: usize| [Field::Plot, Field::Subplot, Field::Stem].map(|field| self.get_text(row, field));
        let groups_by_name =
            group_rows(self.iter_rows(), |row| Some((self.get_text(row, name_field)?, get_scope(row))));
        let mut groups_by_position = group_rows(self.iter_rows(), |row| Some((get_position_key(row)?, get_scope(row))));
        let get_row_key = |row: usize| (self.table.rows[row].iter_cells().collect::<Vec<_>>(), get_position_key(row));
        let count_rows = |groups: &[Vec<usize>]| groups.iter().map(Vec::len).sum::<usize>();
        let shared_count = count_rows(&groups_by_position);
        groups_by_position.retain(|group| {
            let census_count =
                group.iter().map(|&row| self.get_census(row).map(f64::to_bits)).collect::<HashSet<_>>().len();
            group.iter().map(|&row| get_row_key(row)).collect::<HashSet<_>>().len() <= MAX_STEMS_PER_TREE * census_count
        });

        // If most positions are plot centres, treat those of small groups as plot centres too.
        let are_plot_positions = 2 * (shared_count - count_rows(&groups_by_position)) > self.iter_rows().count();
        if are_plot_positions {
            groups_by_position.clear();
        }

        let mut duplicates = Vec::new();
        for group in groups_by_name.iter().chain(&groups_by_position) {
            let mut seen = HashSet::new();
            duplicates.extend(group.iter().copied().filter(|&row| !seen.insert(get_row_key(row))));
        }
        // Unique names with mostly shared positions are row numbers, so group by position instead.
        let shared_position_count = count_rows(&groups_by_position);
        let are_names_reliable = self.has_fields(&[name_field])
            && (!groups_by_name.is_empty() || 2 * shared_position_count < self.iter_rows().count());
        let tree_groups = if are_names_reliable { &groups_by_name } else { &groups_by_position };
        let superseded_rows = self.find_earlier_censuses(tree_groups, &positions);

        for row in duplicates {
            self.exclude_row(row, "duplicate of an earlier row; a column stem tells equal stems apart");
        }
        superseded_rows.iter().for_each(|&row| self.exclude_row(row, "repeats a tree that has a later census"));
        if let Some(column) = self.get_column(Field::Census).filter(|_| !superseded_rows.is_empty()) {
            let latest = self.iter_rows().filter_map(|row| self.get_census(row)).fold(f64::MIN, f64::max);
            let older_count = self.iter_rows().filter(|&row| self.get_census(row) != Some(latest)).count();
            self.notes.add_sentence(format!(
                "Each tree is read from its latest census under {}; for {older_count} that is before {latest}. \
                 --census {latest} reads one census, and --column census= every row.",
                self.table.names[column]
            ));
        }
        let has_positions = !are_plot_positions && positions.iter().any(Option::is_some);
        for group in if has_positions { &groups_by_position } else { &groups_by_name } {
            for &row in group.iter().filter(|&&row| self.is_used[row]).skip(1) {
                let reason = format!(
                    "same {} as an earlier row, so read as another stem; if censuses repeat, give --column census=NAME",
                    if has_positions { "position" } else { "id" }
                );
                self.notes.add_line(RowIssue::RowSuspect, self.table.rows[row].line_number, reason);
            }
        }
    }

    /// The rows of `tree_groups` that a row of a later census, at about the same position, supersedes.
    fn find_earlier_censuses(&self, tree_groups: &[Vec<usize>], positions: &[Option<DVec2>]) -> Vec<usize> {
        let iter_known_positions = || positions.iter().flatten().copied();
        let extent = iter_known_positions()
            .reduce(DVec2::max)
            .zip(iter_known_positions().reduce(DVec2::min))
            .map_or(0.0, |(high, low)| high.distance(low));
        let mut superseded_rows = Vec::new();
        for group in tree_groups {
            let iter_censuses = || group.iter().filter_map(|&row| Some((row, self.get_census(row)?)));
            let Some((latest_row, latest)) = iter_censuses().max_by(|left, right| left.1.total_cmp(&right.1)) else {
                continue;
            };
            let is_near = |row: usize| {
                positions[row].zip(positions[latest_row]).is_none_or(|(position, latest_position)| {
                    position.distance(latest_position) <= MAX_RELATIVE_DISTANCE * extent
                })
            };
            superseded_rows
                .extend(iter_censuses().filter(|&(row, census)| census < latest && is_near(row)).map(|(row, _)| row));
        }
        superseded_rows
    }
}
