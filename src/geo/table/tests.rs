use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::ParsedNumber::*;
use super::*;
use crate::geo::cell::unescape_formula;

const LENGTH_UNITS: [(&str, f64); 6] =
    [("mm", 1.0), ("cm", 10.0), ("dm", 100.0), ("metres", 1000.0), ("inch", 25.4), ("FT", 304.8)];

fn parse_text(text: &str) -> Result<Table> {
    let is_header = |names: &[String]| names.iter().any(|name| tokenize_name(name) == ["x"]);
    delimited::parse_table(Path::new("a.csv"), text, &is_header).expect("the text has a header")
}

fn parse_first_cell(text: &str) -> ParsedNumber {
    let table = parse_text(text).unwrap();
    table.parse_number(table.rows[0].get_text(0).unwrap(), 0)
}

fn format_grouped(thousandths: i64, group_mark: &str, decimal_mark: char) -> String {
    let digits = (thousandths.abs() / 1000).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()).collect();
    let sign = if thousandths < 0 { "-" } else { "" };
    format!("{sign}{}{decimal_mark}{:03}", groups.join(group_mark), thousandths.abs() % 1000)
}

#[test]
fn a_lone_separator_follows_its_column_and_then_the_table() {
    for (text, expected) in [
        ("x\ty\n500,001\t6,000,001\n", Grouped(500_001.0)),
        ("x\ty\n500,001\t12.5\n", Grouped(500_001.0)),
        ("x\ty\n500,001\t12,5\n", Certain(500.001)),
        ("x\ty\n500,001\t12.5\n7,5\t3\n", Certain(500.001)),
        ("x;y\n500.001;12,5\n", Grouped(500_001.0)),
        ("x;y\n500,001;12\n", Certain(500.001)),
        ("x\ty\n500.001\t12\n", Certain(500.001)),
        ("x\ty\n500,001\t12\n", Ambiguous),
    ] {
        assert_eq!(parse_first_cell(text), expected, "{text}");
    }
}

#[test]
fn line_numbers_count_every_kind_of_line_end_and_the_lines_inside_cells() {
    for line_end in ["\n", "\r\n", "\r"] {
        let text = ["Title", "", "x,note", "1,\"two", "lines\"", "", "2,ok", ""].join(line_end);
        let lines: Vec<_> = parse_text(&text).unwrap().rows.iter().map(|row| row.line_number).collect();
        assert_eq!(lines, [4, 7], "{line_end:?}");
    }
}

#[test]
fn a_stray_quote_is_an_error_on_its_line() {
    for rows in ["1,2,\"fork\n3,4,ok\n", "1,2,\"fork\n3,4,\"lean\n5,6,ok\n", "1,2,\"fork\n3,4,ok\n5,6,12\"\n"] {
        let error = parse_text(&format!("x,y,note\n{rows}")).err().expect(rows).to_string();
        assert!(error.contains("line 2: a quote is not closed"), "{error}");
    }
}

#[test]
fn aligned_padded_and_markdown_tables_give_the_same_cells() {
    for text in [
        "x     name      dbh (cm)\n 1.5  \"a, b\"    30\n",
        "# x name dbh\n1.5 \"a, b\" 30\n",
        "x, name, dbh\n1.5, \"a, b\", 30\n",
        "```\nx | name | dbh\n--|---|--:\n1.5 | a, b | 30\n```\n",
    ] {
        let table = parse_text(text).unwrap();
        let rows: Vec<Vec<_>> = table.rows.iter().map(|row| row.iter_cells().collect()).collect();
        assert_eq!((table.names.len(), rows), (3, vec![vec!["1.5", "a, b", "30"]]), "{text}");
    }
    let error = parse_text("x  y  dbh\n1     30\n").err().unwrap().to_string();
    assert!(error.contains("line 2: has 2 values for 3 columns"), "{error}");
}

#[test]
fn codes_stay_text_and_measurements_become_numbers() {
    let table = parse_text("x,a,b,c,subplot,volume\n1e-05,007,12E3,1.10,2.10,1.50\n2,8,5,1.1,3.10,2.25\n").unwrap();
    let first_cells: Vec<_> = (0..6).map(|column| table.parse_column(column).swap_remove(0)).collect();
    let codes = ["007", "12E3", "1.10", "2.10"].map(Cell::from_text);
    assert_eq!(first_cells, [&[Cell::Number(1e-5)][..], &codes, &[Cell::Number(1.5)]].concat());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_consistent_spelling_gives_the_same_number(
        thousandths in prop_oneof![-9_999_999_999_i64..9_999_999_999, -999_999_i64..999_999],
        (group_mark, decimal_mark) in prop::sample::select(
            &[("", '.'), ("", ','), (",", '.'), (".", ','), (" ", ','), ("\u{a0}", ','), ("\u{202f}", '.'), ("’", '.')][..]
        ),
    ) {
        let cell = format_grouped(thousandths, group_mark, decimal_mark);
        let number = parse_first_cell(&format!("x\ty\n{cell}\t0{decimal_mark}5\n"));
        prop_assert_eq!(number, Certain(thousandths as f64 / 1000.0), "{}", cell);
    }

    #[test]
    fn a_length_converts_between_any_two_units(
        value in 0.001..10_000.0_f64,
        (from, from_mm) in prop::sample::select(&LENGTH_UNITS[..]),
        (to, to_mm) in prop::sample::select(&LENGTH_UNITS[..]),
        gap in " ?",
    ) {
        let cell = format!("{value}{gap}{from}");
        let (number, unit) = MeasurementUnit::split_suffix(&cell).unwrap();
        let converted = number.parse::<f64>().unwrap() * unit.compute_conversion_factor(MeasurementUnit::from_name(to).unwrap()).unwrap();
        prop_assert!((converted * to_mm / (value * from_mm) - 1.0).abs() < 1e-12);
        prop_assert_eq!(unit.compute_conversion_factor(MeasurementUnit::HECTARE), None);
    }

    #[test]
    fn the_formula_guard_is_reversible_and_leaves_no_formula(text in "['=+@a1. -]{1,6}") {
        let field = Cell::Text(text.clone()).to_csv_field();
        prop_assert_eq!(unescape_formula(&field), &text);
        prop_assert!(!field.starts_with(['=', '+', '-', '@']) || parse_number_literal(&field).is_some());
    }

    #[test]
    fn no_text_makes_the_parser_panic(body in "[-0-9,.;\"' \t\r\n#é°mN]{0,60}") {
        if let Ok(table) = parse_text(&format!("x,y\n{body}")) {
            prop_assert_eq!(table.parse_column(0).len(), table.rows.len());
            prop_assert!(table.iter_texts(0).filter_map(parse_degrees).all(f64::is_finite));
        }
    }
}
