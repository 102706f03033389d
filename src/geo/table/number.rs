//! Parses numbers with either decimal mark and with grouped thousands.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

/// The character between a number's integer part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// The possible numeric interpretations of a cell's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::geo) enum NumberLiteral {
    /// An unambiguous value, with the decimal mark if the text determines it.
    Certain(f64, Option<DecimalMark>),
    /// As in `1,234`: `mark` is either the decimal mark or a thousands separator.
    Ambiguous { mark: DecimalMark, as_decimal: f64, as_grouped: f64 },
}

impl DecimalMark {
    fn from_char(character: char) -> Option<Self> {
        match character {
            '.' => Some(Self::Point),
            ',' => Some(Self::Comma),
            _ => None,
        }
    }

    pub(super) fn to_opposite(self) -> Self {
        if self == Self::Point { Self::Comma } else { Self::Point }
    }
}

fn is_digits(text: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_leading_group(text: &str) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    is_digits(digits, 1..=3) && !digits.starts_with('0')
}

fn parse_finite_number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// Returns `None` unless `text` is one finite number. Digit groups must have length 3, so `10 12` is rejected.
pub(in crate::geo) fn parse_number_literal(text: &str) -> Option<NumberLiteral> {
    let text = match text.is_ascii() {
        true => Cow::Borrowed(text),
        false => Cow::Owned(text.nfkc().collect::<String>().replace(['−', '–'], "-").replace('’', "'")),
    };
    let iter_marks = || text.char_indices().filter(|(_, character)| matches!(character, '.' | ',' | ' ' | '\''));
    let Some((last_index, last_mark)) = iter_marks().next_back() else {
        return Some(NumberLiteral::Certain(parse_finite_number(&text)?, None));
    };
    let (before, after) = (&text[..last_index], &text[last_index + 1..]);
    let decimal_mark = DecimalMark::from_char(last_mark).filter(|_| !before.contains(last_mark));
    let (first_index, first_mark) = iter_marks().next()?;
    if let Some(mark) = decimal_mark.filter(|_| first_index == last_index) {
        let as_decimal = if mark == DecimalMark::Point {
            parse_finite_number(&text)?
        } else {
            parse_finite_number(&text.replace(',', "."))?
        };
        return Some(match is_leading_group(before) && is_digits(after, 3..=3) {
            true => NumberLiteral::Ambiguous { mark, as_decimal, as_grouped: (as_decimal * 1000.0).round() },
            false => NumberLiteral::Certain(as_decimal, Some(mark)),
        });
    }
    let (integer_part, fraction) = if decimal_mark.is_some() { (before, after) } else { (&*text, "") };
    let mut groups = integer_part.split(first_mark);
    if !(groups.next().is_some_and(is_leading_group) && groups.all(|group| is_digits(group, 3..=3))) {
        return None;
    }
    let value = parse_finite_number(&format!("{}.{fraction}", integer_part.replace(first_mark, "")))?;
    Some(NumberLiteral::Certain(
        value,
        decimal_mark.or(DecimalMark::from_char(first_mark).map(DecimalMark::to_opposite)),
    ))
}

/// The decimal marks that occur unambiguously in a set of cells.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DecimalMarkUsage([bool; 2]);

impl DecimalMarkUsage {
    pub(crate) fn from_cells<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut in_use = [false; 2];
        for cell in cells {
            let could_add = cell.contains(',') || cell.contains('.') && (!in_use[0] || cell.matches('.').count() > 1);
            let parse_with_unit =
                || super::MeasurementUnit::split_suffix(cell).and_then(|(number, _)| parse_number_literal(number));
            if could_add
                && let Some(NumberLiteral::Certain(_, Some(mark))) = parse_number_literal(cell).or_else(parse_with_unit)
            {
                in_use[mark as usize] = true;
            }
        }
        Self(in_use)
    }

    pub(crate) fn contains(self, mark: DecimalMark) -> bool {
        self.0[mark as usize]
    }
}

/// Parses an angle such as `49°00'36"N`, `49 0.6 N` or `8.68°` as degrees.
pub(crate) fn parse_degrees(text: &str) -> Option<f64> {
    let hemisphere = text.chars().find(|character| "NSEW".contains(*character));
    if hemisphere.is_none() && !text.contains(['°', 'º']) {
        return None;
    }
    let is_separator = |character: char| character.is_whitespace() || "°º'′’\"″”:".contains(character);
    let parts = text.trim_matches(['N', 'S', 'E', 'W']).split(is_separator).filter(|part| !part.is_empty());
    let parts: Vec<_> = parts.map(|part| parse_finite_number(&part.replace(',', "."))).collect::<Option<_>>()?;
    let (degrees, rest) = parts.split_first()?;
    if rest.len() > 2 || rest.iter().any(|part| !(0.0..60.0).contains(part)) {
        return None;
    }
    let magnitude = degrees.abs() + rest.iter().zip([60.0, 3600.0]).map(|(part, count)| part / count).sum::<f64>();
    Some(if degrees.is_sign_negative() || matches!(hemisphere, Some('S' | 'W')) { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_ranges_and_dates_are_not_numbers() {
        for text in ["10 12", "10,12,14", "10-12", "03.05.2024", "1.2.3", "inf", "NaN", "1,23.4", "", "-", "1 234 5"] {
            assert_eq!(parse_number_literal(text), None, "{text}");
        }
    }

    #[test]
    fn angles_are_read_in_minutes_and_seconds() {
        let angles = ["49°30'36\"N", "W 122 15", "-0°30'", "8,5°", "49°75'", "12"].map(parse_degrees);
        assert_eq!(angles, [Some(49.51), Some(-122.25), Some(-0.5), Some(8.5), None, None]);
    }
}
