//! The HTML page and table that every report uses.

use maud::{DOCTYPE, Html, html};

/// Wraps `body` in an HTML page with the report's stylesheet.
pub fn render_page(title: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " – crownscape" }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

/// Rows of text, with the first row and the first column as headings.
pub fn render_table(rows: &[Vec<String>]) -> Html {
    html! {
        div.wide { table {
            @for (row, cells) in rows.iter().enumerate() {
                tr { @for (column, cell) in cells.iter().enumerate() { @if row == 0 || column == 0 { th { (cell) } } @else { td { (cell) } } } }
            }
        } }
    }
}
