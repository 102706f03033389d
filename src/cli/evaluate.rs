//! `crownscape evaluate`

use std::path::PathBuf;

use crate::common::error::Result;
use crate::common::output::Output;
use crate::evaluate::Evaluation;
use crate::modules::{Host, Outcome};
use crate::scene::{Scene, TableOptions};

/// Score a scene against labelled crowns or measured stems
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape evaluate plot --truth stems.csv -o scores.html")]
pub(super) struct Arguments {
    /// A scene directory
    scene: PathBuf,
    /// LabelMe, COCO or crownscape JSON, Pascal VOC, GeoJSON, GeoPackage, or a field table
    #[arg(long, value_name = "LABELS")]
    truth: PathBuf,
    /// Also write an HTML report with plots
    #[arg(short, long, value_name = "F.html")]
    output: Option<PathBuf>,
    #[command(flatten)]
    table: TableOptions,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        let output = self.output.as_deref().map(|path| Output::claim_file(path, host.overwrite)).transpose()?;
        let evaluation = Evaluation::from_label_file(&Scene::load(&self.scene)?, &self.truth, &self.table)?;
        if let Some(output) = output {
            let title = format!("Against {}", self.truth.file_name().unwrap_or_default().display());
            output.write_contents(evaluation.render_html_page(&title))?;
            output.publish()?;
        }
        let metric_lines = evaluation.list_metrics().into_iter().map(|(name, value)| format!("{name:<16}{value}\n"));
        let summary = metric_lines.chain(evaluation.notes.iter().map(|note| format!("{note}\n"))).collect();
        Ok(Outcome { summary, json: serde_json::json!(evaluation) })
    }
}
