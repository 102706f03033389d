//! Extracts elements from a CRS's WKT, because the projection library does not support partial parsing.

const MAX_DEPTH: usize = 16;
const MAX_LENGTH_BYTES: usize = 1 << 16;
const PROJECTED_KEYWORDS: [&str; 4] = ["PROJCS", "PROJCRS", "LOCAL_CS", "ENGCRS"];
const GEOGRAPHIC_KEYWORDS: [&str; 3] = ["GEOGCS", "GEOGCRS", "GEODCRS"];
const VERTICAL_KEYWORDS: [&str; 3] = ["VERT_CS", "VERTCS", "VERTCRS"];

/// Iterates over the unquoted brackets in `text`, as (byte offset, nesting depth after the bracket).
fn iter_bracket_depths(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let (mut is_quoted, mut depth) = (false, 0usize);
    text.bytes().enumerate().filter_map(move |(offset, byte)| {
        is_quoted ^= byte == b'"';
        depth = match byte {
            b'[' if !is_quoted => depth + 1,
            b']' if !is_quoted => depth.saturating_sub(1),
            _ => return None,
        };
        Some((offset, depth))
    })
}

/// Whether `text` is within the length and depth limits for the library's recursive parser.
pub(super) fn is_within_parser_limits(text: &str) -> bool {
    text.len() <= MAX_LENGTH_BYTES && iter_bracket_depths(text).all(|(_, depth)| depth <= MAX_DEPTH)
}

/// Whether `text` has an unclosed bracket or a number that is not finite, as opposed to an unsupported CRS.
pub(super) fn is_malformed(text: &str) -> bool {
    let mut unquoted_tokens = text.split('"').step_by(2).flat_map(|part| part.split([',', '[', ']']));
    iter_bracket_depths(text).last().is_some_and(|(_, depth)| depth > 0)
        || unquoted_tokens.any(|token| token.trim().parse().is_ok_and(|number: f64| !number.is_finite()))
}

/// Finds the first element of `text` with any of `names`, up to the element's closing bracket.
fn find_element<'a>(text: &'a str, names: &[&str]) -> Option<&'a str> {
    let rest = &text[names.iter().filter_map(|name| text.find(&format!("{name}["))).min()?..];
    iter_bracket_depths(rest).find(|(_, depth)| *depth == 0).map(|(end, _)| &rest[..=end])
}

/// Finds the horizontal component of a compound CRS.
pub(super) fn find_horizontal_crs(text: &str) -> Option<&str> {
    find_element(text, &PROJECTED_KEYWORDS).or_else(|| find_element(text, &GEOGRAPHIC_KEYWORDS))
}

/// Parses the EPSG code in the top-level authority of `element`.
pub(super) fn parse_epsg_code(element: &str) -> Option<u32> {
    let start = element.rfind("[\"EPSG\",")?;
    iter_bracket_depths(element).find(|&(offset, depth)| offset == start && depth == 2)?;
    element[start..].split([',', ']']).nth(1)?.trim().trim_matches('"').parse().ok()
}

/// Parses the metres per unit of a projected or local CRS.
pub fn parse_horizontal_unit_m(text: &str) -> Option<f64> {
    parse_last_unit_m(find_element(text, &PROJECTED_KEYWORDS)?)
}

/// Parses the metres per unit of the vertical CRS.
pub fn parse_vertical_unit_m(text: &str) -> Option<f64> {
    parse_last_unit_m(find_element(text, &VERTICAL_KEYWORDS)?)
}

fn parse_last_unit_m(element: &str) -> Option<f64> {
    let after_name = element.rsplit_once("UNIT[")?.1.splitn(3, '"').nth(2)?;
    after_name.split([',', ']']).nth(1)?.trim().parse().ok().filter(|&metres: &f64| metres.is_normal() && metres > 0.0)
}
