//! The status codes of common inventories.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Field, TableOptions, TreeTable};
use crate::geo::{fold_name, tokenize_name};

/// Whether a row's tree is alive, and whether it is standing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TreeStatus {
    /// A live tree.
    Live,
    /// A standing dead tree.
    Dead,
    /// A stump, or a tree that is fallen, removed, missing or not yet recruited.
    Absent,
}

const LIVE_WORDS: &str = "live alive living healthy good fair poor excellent ok dying declining damaged diseased \
    leaning ingrowth recruit recruited survivor lebend vital vivant vivante vivo viva levend levande";
const DEAD_WORDS: &str = "dead snag died killed mortality tot abgestorben totholz mort morte muerto muerta morto morta \
    dood död";
const ABSENT_WORDS: &str = "stump removed cut felled harvested logged thinned missing gone lost fallen down downed \
    log lying windthrow windthrown uprooted vacant prior absent gefällt entnommen liegend stubben souche coupé \
    abattu chablis tocón cortado";
/// A status word adjacent to one of these refers to a part of the tree, as in "dead top".
const PART_WORDS: &str = "top tops branch branches limb limbs crown leader tag partly partially half not nearly almost";
/// ForestGEO's one-letter codes, and `L` for live.
const LETTER_CODES: [(&str, TreeStatus); 6] = [
    ("l", TreeStatus::Live),
    ("a", TreeStatus::Live),
    ("d", TreeStatus::Dead),
    ("m", TreeStatus::Absent),
    ("g", TreeStatus::Absent),
    ("p", TreeStatus::Absent),
];
const MAX_LISTED_CODES: usize = 12;

fn is_in_list(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

impl TreeStatus {
    /// Parses a cell of the column whose heading has the key `column_key`.
    pub(super) fn from_cell(text: &str, column_key: &str) -> Option<Self> {
        let words = tokenize_name(text);
        let code = words.concat();
        let flag = match text.strip_suffix(".0").unwrap_or(&code) {
            "1" | "y" | "yes" | "t" | "true" | "x" => Some(true),
            "0" | "n" | "no" | "f" | "false" => Some(false),
            _ => None,
        };
        match (column_key.trim_start_matches("is"), flag) {
            // FIA: 0 is a tree that is no longer in the sample.
            ("statuscd", _) if let Ok(number @ 0.0..=3.0) = text.parse::<f64>() => {
                return Some([Self::Absent, Self::Live, Self::Dead, Self::Absent][number as usize]);
            }
            ("dead", Some(true)) | ("alive" | "live", Some(false)) => return Some(Self::Dead),
            ("dead", Some(false)) | ("alive" | "live", Some(true)) => return Some(Self::Live),
            _ => {}
        }
        // NEON and ForestGEO: the stem is no longer large enough to be measured.
        if ["nolongerqualifies", "brokenbelow"].contains(&&*code) {
            return Some(Self::Absent);
        }
        // In a column such as `condition`, G and P are good and poor.
        let has_letter_codes = column_key.contains("status") || ["l", "a", "d"].contains(&&*code);
        let letter = LETTER_CODES.iter().find(|(letter, _)| has_letter_codes && *letter == code);
        letter.map(|(_, status)| *status).or_else(|| Self::from_phrase(&words))
    }

    /// The status of the first word that refers to the whole tree. `Dead` followed by `Absent` returns `Absent`.
    fn from_phrase(words: &[String]) -> Option<Self> {
        let is_part = |index: usize| words.get(index).is_some_and(|word| is_in_list(PART_WORDS, word));
        let lists = [(LIVE_WORDS, Self::Live), (DEAD_WORDS, Self::Dead), (ABSENT_WORDS, Self::Absent)];
        let find_status = |word: &str| lists.iter().find(|(list, _)| is_in_list(list, word)).map(|(_, status)| *status);
        let mentions: Vec<_> =
            (0..words.len()).filter_map(|index| Some((index, find_status(&words[index])?))).collect();
        if let [(1, Self::Live), ..] = mentions[..]
            && words[0] == "not"
        {
            return Some(Self::Dead);
        }
        // "Dead top" is a live tree, but "dead, top broken" is not.
        let describes_whole_tree = |&(index, _): &(usize, Self)| {
            index == 0 && words.len() > 2 || !is_part(index + 1) && !index.checked_sub(1).is_some_and(is_part)
        };
        let tree_statuses: Vec<_> =
            mentions.iter().copied().filter(describes_whole_tree).map(|(_, status)| status).collect();
        match tree_statuses[..] {
            [] => (!mentions.is_empty()).then_some(Self::Live),
            [Self::Dead, ref rest @ ..] if rest.contains(&Self::Absent) => Some(Self::Absent),
            [first, ..] => Some(first),
        }
    }

    /// The status implied by a species `name` such as `dead`, `snag` or `stump`.
    fn from_species(name: &str) -> Option<Self> {
        let words = tokenize_name(name);
        let has_word = |list| words.iter().any(|word| is_in_list(list, word));
        if has_word("stump vacant") { Some(Self::Absent) } else { has_word("dead snag").then_some(Self::Dead) }
    }
}

impl TreeTable {
    /// Reads each row's status and reports unknown codes. Returns each absent row with its reason.
    pub(super) fn read_statuses(&mut self, options: &TableOptions) -> Vec<(usize, String)> {
        let column = self.get_column(Field::Status);
        let column_key = column.map_or("", |column| &self.headings[column].key);
        let parse_code = |text: &str| {
            let stated = options.status_codes.iter().rfind(|stated| fold_name(&stated.code) == fold_name(text));
            stated.map(|stated| stated.status).or_else(|| TreeStatus::from_cell(text, column_key))
        };
        let (mut by_code, mut by_species, mut unknown_counts) = (HashMap::new(), HashMap::new(), BTreeMap::new());
        let (mut statuses, mut absent) = (vec![TreeStatus::Live; self.table.rows.len()], Vec::new());
        for row in self.iter_rows() {
            let [code, species] = [Field::Status, Field::Species].map(|field| self.get_text(row, field));
            let status_from_code = code.and_then(|code| *by_code.entry(code).or_insert_with(|| parse_code(code)));
            let status_from_species =
                species.and_then(|name| *by_species.entry(name).or_insert_with(|| TreeStatus::from_species(name)));
            statuses[row] = status_from_code
                .filter(|status| *status != TreeStatus::Live)
                .or(status_from_species)
                .unwrap_or(TreeStatus::Live);
            if let Some(code) = code.filter(|_| status_from_code.or(status_from_species).is_none()) {
                *unknown_counts.entry(code.to_owned()).or_insert(0) += 1;
            }
            if statuses[row] == TreeStatus::Absent {
                let text = if status_from_code == Some(TreeStatus::Absent) { code } else { species };
                absent.push((row, format!("“{}” is not a standing tree", text.unwrap_or_default())));
            }
        }
        self.statuses = statuses;
        if let Some((first, column)) = unknown_counts.keys().next().zip(column) {
            let codes: Vec<_> = unknown_counts.keys().take(MAX_LISTED_CODES).map(String::as_str).collect();
            self.notes.add_sentence(format!(
                "Unknown status codes under {}: {}. Their {} trees are counted as live; state each code, as in \
                 --status \"{first}=dead\" (live, dead or absent).",
                self.table.names[column],
                codes.join(", "),
                unknown_counts.values().sum::<usize>(),
            ));
        }
        absent
    }
}

#[cfg(test)]
mod tests {
    use super::TreeStatus::*;
    use super::*;

    #[test]
    fn common_inventory_codes_are_parsed() {
        for (column_key, text, expected) in [
            ("status", "Live with dead top", Some(Live)),
            ("status", "dead top", Some(Live)),
            ("status", "Top dead", Some(Live)),
            ("status", "not alive", Some(Dead)),
            ("status", "Dead, top broken", Some(Dead)),
            ("plantstatus", "Standing dead", Some(Dead)),
            ("plantstatus", "Lost, presumed dead", Some(Absent)),
            ("plantstatus", "No longer qualifies", Some(Absent)),
            ("status", "dead and down", Some(Absent)),
            ("status", "P", Some(Absent)),
            ("condition", "P", None),
            ("statuscd", "2", Some(Dead)),
            ("statuscd", "3.0", Some(Absent)),
            ("status", "2", None),
            ("dead", "1", Some(Dead)),
            ("isalive", "FALSE", Some(Dead)),
            ("state", "New York", None),
        ] {
            assert_eq!(TreeStatus::from_cell(text, column_key), expected, "{text} under {column_key}");
        }
    }
}
