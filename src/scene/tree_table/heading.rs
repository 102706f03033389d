//! Splits a column's heading into a name, a unit and qualifiers, and matches it to fields.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::field::{Field, FieldValueType};
use crate::geo::{MeasurementUnit, fold_name};

/// Words that are ignored when a heading is matched to an alias.
const STOP_WORDS: [&str; 26] = [
    "tree",
    "total",
    "stem",
    "utm",
    "coord",
    "coordinate",
    "deg",
    "degrees",
    "dd",
    "wgs",
    "px",
    "field",
    "measured",
    "mean",
    "avg",
    "from",
    "center",
    "centre",
    "to",
    "of",
    "at",
    "in",
    "de",
    "years",
    "yr",
    "gps",
];
/// Words that mark a value from remote sensing, which is the fallback for an empty cell in the main column.
const REMOTE_MARKERS: [&str; 5] = ["als", "lidar", "uls", "tls", "chm"];
/// Breast height in metres, centimetres or feet, without punctuation, and the unit that may follow it.
const BREAST_HEIGHTS: [(&str, &str); 5] = [("13", "m"), ("130", "m"), ("137", "m"), ("14", "m"), ("45", "ft")];
const SIZE_SUBSTRINGS: [&str; 13] =
    ["dbh", "bhd", "diam", "height", "hohe", "girth", "circ", "crown", "kronen", "radius", "width", "spread", "canopy"];

/// A parsed heading.
#[derive(Debug)]
pub(super) struct Heading {
    /// The concatenation of all words.
    pub key: String,
    /// The words without the unit, the year and `REMOTE_MARKERS`.
    words: Vec<String>,
    /// `words` and `unit` after removing a breast height such as `1.3 m`.
    stem_size_words: (Vec<String>, Option<MeasurementUnit>),
    pub unit: Option<MeasurementUnit>,
    year: Option<u16>,
    pub is_remote: bool,
    pub is_in_pixels: bool,
}

/// A match between a heading and a field's alias.
#[derive(Clone, Copy, Debug)]
pub(super) struct HeadingMatch {
    /// The sort key, lowest first: remote sensing flag, alias index, negated year and stop word count.
    pub rank: (bool, usize, u16, usize),
    pub unit: Option<MeasurementUnit>,
    /// Whether the alias also has other meanings.
    pub is_ambiguous: bool,
}

/// Lower-case words without diacritics, also split at `camelCase` and between letters and digits.
fn split_words(heading: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in heading.nfkd().filter(|&letter| !is_combining_mark(letter)) {
        let is_square_metre = previous.eq_ignore_ascii_case(&'m') && letter == '2';
        if previous.is_lowercase() && letter.is_uppercase()
            || previous.is_numeric() != letter.is_numeric() && !is_square_metre
        {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
        previous = letter;
    }
    fold_name(&spaced).replace('ø', "o").replace('ł', "l").split_whitespace().map(str::to_owned).collect()
}

/// Removes the unit from `words`, and returns it. `in` is a preposition before another unit or word, or between spaces.
fn extract_unit(words: &mut Vec<String>, heading: &str) -> Option<MeasurementUnit> {
    let is_inch = |index: usize| {
        let is_before_word =
            words.get(index + 1).is_some_and(|next| next != "at" && next.starts_with(char::is_alphabetic));
        words[index] == "in" && !is_before_word && !heading.to_lowercase().contains(" in ")
    };
    let index = words.iter().rposition(|word| word != "in" && MeasurementUnit::from_name(word).is_some());
    match index.or_else(|| (1..words.len()).find(|&index| is_inch(index))) {
        Some(index) => MeasurementUnit::from_name(&words.remove(index)),
        None => heading.contains(['"', '″']).then_some(MeasurementUnit::INCH),
    }
}

/// Removes `1.3 m`, `130` and the like. A bracketed unit is the column's unit, and is kept.
fn remove_breast_height(words: &mut Vec<String>, heading: &str) {
    let is_number = |word: &String| word.starts_with(|first: char| first.is_ascii_digit());
    let Some(start) = words.iter().position(is_number) else { return };
    let end = start + words[start..].iter().take_while(|word| is_number(word)).count();
    if let Some((_, unit)) = BREAST_HEIGHTS.iter().find(|(digits, _)| *digits == words[start..end].concat()) {
        let is_bracketed = [format!("({unit})"), format!("[{unit}]")].iter().any(|text| heading.contains(text));
        let has_unit = words.get(end).is_some_and(|next| next == unit) && !is_bracketed;
        words.drain(start..end + usize::from(has_unit));
    }
}

impl Heading {
    pub(crate) fn from_text(heading: &str) -> Self {
        let mut words = split_words(heading);
        let (key, is_in_pixels) = (words.concat(), words.iter().any(|word| word == "px"));
        let is_remote = words.extract_if(.., |word| REMOTE_MARKERS.contains(&word.as_str())).count() > 0;
        let is_year = |word: &mut String| word.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
        let year = words.extract_if(.., is_year).last().and_then(|year| year.parse().ok());
        if words.ends_with(&["wgs".to_owned(), "84".to_owned()]) {
            words.pop();
        }
        let mut stem_size_words = words.clone();
        remove_breast_height(&mut stem_size_words, heading);
        let (unit, stem_size_unit) = (extract_unit(&mut words, heading), extract_unit(&mut stem_size_words, heading));
        Self { key, words, stem_size_words: (stem_size_words, stem_size_unit), unit, year, is_remote, is_in_pixels }
    }

    /// The stated unit, if its dimension is that of `field`.
    pub(crate) fn get_unit(&self, field: Field) -> Option<MeasurementUnit> {
        let unit = if matches!(field, Field::Dbh | Field::Girth) { self.stem_size_words.1 } else { self.unit };
        unit.filter(|unit| field.get_unit().and_then(|field_unit| unit.compute_conversion_factor(field_unit)).is_some())
    }

    /// The best-ranked match with an alias of `field`, if any.
    pub(crate) fn find_match(&self, field: Field) -> Option<HeadingMatch> {
        let (unit, is_stem_size) = (self.get_unit(field), matches!(field, Field::Dbh | Field::Girth));
        // A plot area has no default unit, because square metres and hectares are equally common.
        if field == Field::PlotArea && unit.is_none() {
            return None;
        }
        let mut keys = vec![(self.key.clone(), 0)];
        let word_lists = [(&self.words, self.unit), (&self.stem_size_words.0, self.stem_size_words.1)];
        for (words, removed_unit) in word_lists.into_iter().take(1 + usize::from(is_stem_size)) {
            if removed_unit.is_none_or(|removed| {
                field.get_unit().and_then(|field_unit| removed.compute_conversion_factor(field_unit)).is_some()
            }) {
                let significant_words: Vec<_> =
                    words.iter().map(String::as_str).filter(|word| !STOP_WORDS.contains(word)).collect();
                keys.extend([(words.concat(), 0), (significant_words.concat(), words.len() - significant_words.len())]);
            }
        }
        let find_alias = |key: &str, stop_word_count: usize, unit: Option<MeasurementUnit>| {
            let (index, (_, is_ambiguous)) = field.iter_aliases().enumerate().find(|(_, (alias, _))| *alias == key)?;
            let recency = self.year.map_or(0, |year| u16::MAX - year);
            Some(HeadingMatch { rank: (self.is_remote, index, recency, stop_word_count), unit, is_ambiguous })
        };
        // Matches words without separators, as in `DBHcm` and `totalheight`.
        let find_concatenated_alias = |(key, stop_word_count): &(String, usize)| {
            matches!(field.get_value_type(), FieldValueType::Size(..)).then_some(())?;
            let keys = [Some(&**key), key.strip_prefix("tree"), key.strip_prefix("total"), key.strip_prefix("stem")];
            keys.into_iter().flatten().find_map(|key| {
                let match_with_unit = |symbol: &&str| {
                    let name = key
                        .strip_suffix(symbol)
                        .filter(|name| name.len() > 1 || ["cm", "mm", "ft"].contains(symbol))?;
                    find_alias(name, *stop_word_count, MeasurementUnit::from_name(symbol))
                };
                let match_unit_suffix = || ["mm", "cm", "dm", "ft", "in", "m"].iter().find_map(match_with_unit);
                find_alias(key, stop_word_count + 1, unit).or_else(|| match_unit_suffix().filter(|_| unit.is_none()))
            })
        };
        let matches = keys.iter().filter_map(|(key, stop_word_count)| find_alias(key, *stop_word_count, unit));
        matches.min_by_key(|heading_match| heading_match.rank).or_else(|| keys.iter().find_map(find_concatenated_alias))
    }

    /// Whether the heading has a length unit or a word that denotes a size.
    pub(crate) fn is_size_like(&self) -> bool {
        self.unit.is_some_and(|unit| unit.compute_conversion_factor(MeasurementUnit::METRE).is_some())
            || SIZE_SUBSTRINGS.iter().any(|stem| self.key.contains(stem))
            || self.words.iter().any(|word| ["d", "h", "ht", "dia"].contains(&word.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headings_parse_to_field_and_unit() {
        for (heading, field, expected_unit) in [
            ("DBH in cm", Field::Dbh, Some("cm")),
            ("dbh_in", Field::Dbh, Some("in")),
            ("DBH in 2023", Field::Dbh, None),
            ("dbh_in_2023", Field::Dbh, Some("in")),
            ("DBH (\")", Field::Dbh, Some("in")),
            ("DBHcm", Field::Dbh, Some("cm")),
            ("DBHMM", Field::Dbh, Some("mm")),
            ("diam", Field::Dbh, None),
            ("D130", Field::Dbh, None),
            ("D 1.3 m", Field::Dbh, None),
            ("DBH at 1.3m (mm)", Field::Dbh, Some("mm")),
            ("d1.3 (m)", Field::Dbh, Some("m")),
            ("Diameter at breast height, inches", Field::Dbh, Some("in")),
            ("stemDiameter", Field::Dbh, None),
            ("C130", Field::Girth, None),
            ("Ho\u{308}he [m]", Field::Height, Some("m")),
            ("TotalHeightFt", Field::Height, Some("ft")),
            ("X in m", Field::X, Some("m")),
            ("Basal area (m²/ha)", Field::BaM2PerHa, None),
            ("plot_area_m2", Field::PlotArea, Some("m2")),
        ] {
            let heading_match = Heading::from_text(heading).find_match(field).unwrap_or_else(|| panic!("{heading}"));
            assert_eq!(heading_match.unit.map(|unit| unit.symbol), expected_unit, "{heading}");
        }
    }

    #[test]
    fn similar_headings_do_not_match() {
        for (heading, field) in [
            ("stump_diam", Field::Dbh),
            ("dbh_measured_at_m_2", Field::Dbh),
            ("d03", Field::Dbh),
            ("hm", Field::Height),
            ("height_low_m", Field::Height),
            ("plot_area", Field::PlotArea),
            ("area_m2", Field::PlotArea),
            ("crown_radius_m2", Field::CrownRadius),
        ] {
            assert!(Heading::from_text(heading).find_match(field).is_none(), "{heading}");
        }
    }
}
