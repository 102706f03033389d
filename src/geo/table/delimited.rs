//! Splits delimited text into rows, each with its line number.

use std::borrow::Cow;
use std::path::Path;

use csv::StringRecord;

use super::number::parse_number_literal;
use super::{Row, Table, layout};
use crate::common::error::{Error, InFile, Result};
use crate::geo::cell::unescape_formula;

/// Parses `text` with the separator that maximises the header's column count. Space is the fallback separator.
pub(super) fn parse_table(path: &Path, text: &str, is_header: &dyn Fn(&[String]) -> bool) -> Option<Result<Table>> {
    let find_header = |separator: u8| {
        let top_rows: Vec<_> =
            split_rows(path, text, separator).take(layout::MAX_HEADER_ROW).map_while(Result::ok).collect();
        layout::find_header(&top_rows, is_header).map(|index| (top_rows[index].count_values(), separator, index))
    };
    let widest = b"|\t;,".iter().copied().filter_map(find_header).max_by_key(|(width, ..)| *width);
    let (_, separator, header_index) = match widest {
        Some((2.., ..)) => widest,
        _ => find_header(b' ').filter(|(width, ..)| *width > 1).or(widest),
    }?;
    // The csv crate recognises a quote only directly after a separator.
    let [padded, plain] = [" \"", "\""].map(|quote| format!("{}{quote}", separator as char));
    let is_padded = separator != b' ' && text.contains(&padded) && !text.contains(&plain);
    let text = if is_padded { Cow::Owned(text.replace(&padded, &plain)) } else { Cow::Borrowed(text) };
    let table = layout::build_table(path, split_rows(path, &text, separator).skip(header_index), separator == b' ');
    Some(table.map(|table| Table { has_semicolons: separator == b';', ..table }))
}

fn split_rows<'a>(path: &'a Path, text: &'a str, separator: u8) -> impl Iterator<Item = Result<Row>> + 'a {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let (mut record, mut offset, mut line) = (StringRecord::new(), 0, 1);
    std::iter::from_fn(move || {
        match reader.read_record(&mut record).in_file(path) {
            Ok(true) => {}
            other => return other.err().map(Err),
        }
        // The csv crate's own line count is wrong for CRLF, CR and empty lines.
        let end = reader.position().byte() as usize;
        let source = text[offset..end].trim_start_matches(['\r', '\n']);
        let row_line = line + count_line_ends(text, offset..end - source.len());
        (line, offset) = (line + count_line_ends(text, offset..end), end);
        if source.contains('"') && has_unclosed_quote(&record, source, separator as char) {
            let problem = "a quote is not closed, so later rows would be part of one cell; close or remove it";
            return Some(Err(Error::file(path, format!("line {row_line}: {problem}"))));
        }
        let mut cells = StringRecord::with_capacity(record.as_slice().len(), record.len());
        match separator {
            b' ' => split_space_aligned_cells(&record, source)
                .iter()
                .for_each(|cell| cells.push_field(unescape_formula(cell))),
            _ => record.iter().for_each(|cell| cells.push_field(unescape_formula(cell.trim()))),
        }
        Some(Ok(Row { cells, line_number: row_line }))
    })
}

fn count_line_ends(text: &str, range: std::ops::Range<usize>) -> u64 {
    let bytes = text.as_bytes();
    let is_end = |&index: &usize| bytes[index] == b'\r' || bytes[index] == b'\n' && !bytes[..index].ends_with(b"\r");
    range.filter(is_end).count() as u64
}

/// Whether a multi-line cell lacks its closing quote, or contains a line with the field count of a data row.
fn has_unclosed_quote(record: &StringRecord, source: &str, separator: char) -> bool {
    let is_row = |line: &str| {
        let number_count = line.split(separator).filter_map(parse_number_literal).count();
        line.split(separator).count() >= record.len().max(3) && number_count >= 2
    };
    record.iter().filter(|cell| cell.contains(['\r', '\n'])).any(|cell| {
        !source.contains(&format!("\"{}\"", cell.replace('"', "\"\""))) || cell.split(['\r', '\n']).skip(1).any(is_row)
    })
}

/// Consecutive spaces count as one separator. A bracketed unit is appended to the preceding cell.
fn split_space_aligned_cells(record: &StringRecord, source: &str) -> Vec<String> {
    let has_quoted_empty_cell = source.split_whitespace().any(|cell| cell == "\"\"");
    let mut cells = Vec::<String>::new();
    for cell in record.iter().map(str::trim).filter(|cell| !cell.is_empty() || has_quoted_empty_cell) {
        match cells.last_mut().filter(|_| cell.starts_with(['(', '['])) {
            Some(name) => *name = format!("{name} {cell}"),
            None => cells.push(cell.to_owned()),
        }
    }
    // NumPy writes its header as a comment.
    if cells.len() > 1 && cells[0] == "#" {
        cells.remove(0);
        cells[0].insert(0, '#');
    }
    cells
}
