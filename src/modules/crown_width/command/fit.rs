//! `crown-width fit` and `validate`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::super::fit_report::render_fit_page;
use super::super::model::WidthModel;
use super::super::selection::{CurveFits, ModelSelection};
use super::super::serialisation;
use super::super::validation::{CrossValidation, ValidationScore};
use super::arguments::SpecificationArguments;
use super::{InventoryInput, append_notes, format_columns, reserve_outputs, write_text};
use crate::common::error::{InFile, Result};
use crate::common::output::Output;
use crate::geo::write_csv;
use crate::modules::{Host, Outcome, create_progress_bar};

/// Choose and fit the generalised, mixed and quantile models
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  crownscape crown-width fit trees.csv --plot-area 0.09 -o fir.toml --report fir.html"
)]
pub(crate) struct FitArguments {
    #[command(flatten)]
    input: InventoryInput,
    /// Save the model
    #[arg(short, long, value_name = "MODEL.toml")]
    output: Option<PathBuf>,
    /// Write every model's coefficients and statistics
    #[arg(long, value_name = "F.csv")]
    estimates: Option<PathBuf>,
    /// Write an HTML report with tables and plots
    #[arg(long, value_name = "F.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    specification: SpecificationArguments,
}

impl FitArguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let outputs = reserve_outputs([&self.output, &self.estimates, &self.report].map(Option::as_deref), host)?;
        let (inventory, name) = (self.input.read_measured_inventory()?, self.input.format_name());
        let selection = ModelSelection::select_model(
            &inventory.plots,
            &self.specification.to_options(),
            &create_progress_bar("models"),
        )
        .in_file(&self.input.table)?;
        let fits = &selection.selected_fits;
        let paper_fits = if self.specification.to_options().follows_paper {
            Ok(fits.clone())
        } else {
            CurveFits::fit_paper_model(&inventory.plots)
        };
        let (models, notes) = (
            serialisation::serialise_models(&selection, &paper_fits),
            [inventory.notes, selection.collect_warnings()].concat(),
        );
        let (tree_count, plot_count) = (fits.generalized.tree_count, fits.sample.len());

        let [model, estimates, report] = &outputs;
        if let Some(output) = model {
            write_text(
                output,
                WidthModel::from_fits(fits, format!("{name} (crowns: {tree_count}, plots: {plot_count})")).to_toml(),
            )?;
        }
        if let Some(output) = estimates {
            write_csv(&output.path(), ["model", "quantity", "value"], serialisation::iter_quantity_rows(&models))?;
        }
        if let Some(output) = report {
            write_text(output, render_fit_page(&format!("Crown width of {name}"), &selection, &notes))?;
        }
        Output::publish_all(outputs.into_iter().flatten())?;
        let json = json!({
            "trees": tree_count, "plots": plot_count, "equation": fits.generalized.curve.format_formula(), "models": models,
            "searches": serialisation::serialise_searches(&selection), "notes": notes,
            "seconds": { "mixed": fits.durations_s[0], "quantiles": fits.durations_s[1], "intervals": fits.durations_s[2] },
        });
        Ok(Outcome { summary: append_notes(fits.format_summary(), &notes), json })
    }
}

/// Run leave-one-plot-out validation to find how many crowns to measure in a new plot, and which
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-width validate trees.csv -o scores.csv --report scores.html")]
pub(crate) struct ValidateArguments {
    #[command(flatten)]
    input: InventoryInput,
    /// Write the errors of each method, design and sample size
    #[arg(short, long, value_name = "F.csv")]
    output: Option<PathBuf>,
    /// Write an HTML report with tables and plots
    #[arg(long, value_name = "F.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    specification: SpecificationArguments,
}

impl ValidateArguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        let outputs = reserve_outputs([&self.output, &self.report].map(Option::as_deref), host)?;
        let (inventory, path) = (self.input.read_measured_inventory()?, &self.input.table);
        CrossValidation::check_size(&inventory.plots).in_file(path)?;
        let selection = ModelSelection::select_model(
            &inventory.plots,
            &self.specification.to_options(),
            &create_progress_bar("models"),
        )
        .in_file(path)?;
        let validation = CrossValidation::run_folds(&selection.selected_fits, host.seed, &create_progress_bar("plots"))
            .in_file(path)?;
        let (formula, mut notes) = (
            selection.selected_fits.generalized.curve.format_formula(),
            [inventory.notes, selection.collect_warnings()].concat(),
        );
        if validation.unscored_plot_count > 0 {
            notes.push(format!(
                "Plots not scored, as the model cannot be fitted without them: {}.",
                validation.unscored_plot_count
            ));
        }

        let [scores, report] = &outputs;
        if let Some(output) = scores {
            write_csv(
                &output.path(),
                ValidationScore::COLUMNS,
                validation.scores.iter().map(ValidationScore::to_cells),
            )?;
        }
        if let Some(output) = report {
            write_text(
                output,
                validation.render_page(
                    &format!("Crown width in new plots: {}", self.input.format_name()),
                    &formula,
                    &notes,
                ),
            )?;
        }
        Output::publish_all(outputs.into_iter().flatten())?;
        let summary = format!(
            "CW = {formula}\n{}{}",
            format_columns(&validation.build_overview_table()),
            validation.format_recommendation()
        );
        let json = json!({
            "plots": validation.plot_count, "equation": formula, "recommended": validation.get_recommended_score().to_json(),
            "scores": validation.scores.iter().map(ValidationScore::to_json).collect::<Value>(), "notes": notes,
        });
        Ok(Outcome { summary: append_notes(summary, &notes), json })
    }
}
