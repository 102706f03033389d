//! Collects the reader's assumptions, excluded rows and ignored values.

use std::collections::BTreeMap;

/// Bounds the number of notes, since reasons that quote a value can be unique per row.
const MAX_REASONS: usize = 12;
const MAX_LINE_RANGES: usize = 100;
const OTHER_REASONS: &str = "other reasons";

/// The consequence of a problem in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RowIssue {
    /// The row is excluded.
    RowExcluded,
    /// One value is treated as missing.
    ValueIgnored,
    /// The row is included, with a warning.
    RowSuspect,
}

/// User-facing notes, and the line numbers of each kind of problem.
#[derive(Debug, Default)]
pub struct ReaderNotes {
    sentences: Vec<String>,
    lines_by_reason: [BTreeMap<String, Vec<u64>>; 3],
    /// Whether rows are a layer's features and not a file's lines.
    pub(super) is_layer: bool,
}

impl ReaderNotes {
    /// Appends `sentence` to the notes.
    pub(crate) fn add_sentence(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    /// Records `issue` with `reason` for the line number `line`.
    pub(crate) fn add_line(&mut self, issue: RowIssue, line: u64, reason: String) {
        let reasons = &mut self.lines_by_reason[issue as usize];
        // Reasons that quote no value are few, and always listed.
        let is_in_list = reasons.len() < MAX_REASONS
            || reasons.contains_key(&reason)
            || !reason.contains(|letter: char| letter == '“' || letter.is_ascii_digit());
        reasons.entry(if is_in_list { reason } else { OTHER_REASONS.to_owned() }).or_default().push(line);
    }

    /// The most frequent reason for `issue` with its first line number, as an error suffix. Empty if there is none.
    pub(crate) fn describe_most_frequent_reason(&self, issue: RowIssue) -> String {
        let reasons = self.lines_by_reason[issue as usize].iter().filter(|(reason, _)| *reason != OTHER_REASONS);
        let most_frequent = reasons.max_by_key(|(_, lines)| lines.len());
        most_frequent.map(|(reason, lines)| format!("; line {}: {reason}", lines[0])).unwrap_or_default()
    }

    /// The error message for a table with no included row, worded to follow its path.
    pub(crate) fn describe_empty_table(&self) -> String {
        match [RowIssue::RowExcluded, RowIssue::ValueIgnored].map(|issue| self.describe_most_frequent_reason(issue)) {
            [row, _] if row.is_empty() => "has no rows under its header".to_owned(),
            [row, value] => format!("has no row that can be used{row}{value}"),
        }
    }

    /// Formats every note as a sentence.
    pub fn to_sentences(&self) -> Vec<String> {
        let row_name = if self.is_layer { "feature" } else { "line" };
        let phrases = [("Left out", "row"), ("Ignored", "value"), ("Check", "row")];
        let mut sentences = self.sentences.clone();
        for ((verb, noun), reasons) in phrases.into_iter().zip(&self.lines_by_reason) {
            for (reason, lines) in reasons {
                let (count, plural) = (lines.len(), if lines.len() == 1 { "" } else { "s" });
                let ranges = format_line_ranges(lines.clone());
                sentences.push(format!("{verb} {count} {noun}{plural} ({reason}): {row_name}{plural} {ranges}."));
            }
        }
        sentences
    }
}

fn format_line_ranges(mut lines: Vec<u64>) -> String {
    lines.sort_unstable();
    lines.dedup();
    let format_range = |range: &[u64]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let mut ranges = lines.chunk_by(|line, next| line + 1 == *next);
    let listed = ranges.by_ref().take(MAX_LINE_RANGES).map(format_range).collect::<Vec<_>>().join(", ");
    match ranges.map(<[u64]>::len).sum::<usize>() {
        0 => listed,
        count => format!("{listed} and {count} more"),
    }
}
