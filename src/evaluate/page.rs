//! Renders an evaluation as an HTML page with charts.

use maud::html;

use super::Evaluation;
use crate::common::chart::Chart;
use crate::common::page::render_page;

impl Evaluation {
    /// One self-contained HTML page.
    pub fn render_html_page(&self, title: &str) -> String {
        let body = html! {
            dl.figures { @for (name, value) in self.list_metrics() { div { dt { (name) } dd { (value) } } } }
            p { "Precision and F1 hold only if every visible tree is labelled." }
            div.charts {
                @for (name, pairs) in ["Height (m)", "DBH (cm)"].iter().zip(&self.sizes).filter(|(_, pairs)| !pairs.is_empty()) {
                    (Chart::from_estimate_pairs(name, pairs))
                }
            }
        };
        render_page(title, body)
    }
}
