//! The argument groups that several `crown-width` subcommands share.

use super::super::calibration::CalibrationMethod;
use super::super::curve::{CovariateTerm, CurveForm, parse_coefficient_index};
use super::super::prediction::CalibrationOptions;
use super::super::selection::ModelSpecification;
use super::super::validation::SamplingDesign;
use crate::modules::command::impl_value_enum;

impl_value_enum!(CalibrationMethod, CurveForm, SamplingDesign);

/// The command-line form of [`ModelSpecification`].
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model specification", about = None, long_about = None)]
pub(crate) struct SpecificationArguments {
    /// Use the paper's equations 14 to 16, with no model selection
    #[arg(long, conflicts_with_all = ["base", "covariates", "random"])]
    paper: bool,
    /// The base model [default: that of lowest AIC]
    #[arg(long, value_name = "FORM")]
    base: Option<CurveForm>,
    /// Up to two covariates, as in b1=dq_cm,b2=hdom_m; with no value, none [default: search]
    #[arg(long, value_name = "LIST", value_delimiter = ',', num_args = 0..=1)]
    covariates: Option<Vec<CovariateTerm>>,
    /// The coefficients that vary between plots, as in b0,b4 [default: search]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse_coefficient_index)]
    random: Option<Vec<usize>>,
}

impl SpecificationArguments {
    pub(crate) fn to_options(&self) -> ModelSpecification {
        let Self { paper, base, covariates, random } = self.clone();
        ModelSpecification { follows_paper: paper, base, covariates, random }
    }
}

/// The command-line form of [`CalibrationOptions`].
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Calibration", about = None, long_about = None)]
pub(crate) struct CalibrationArguments {
    /// The model and its calibration [default: mixed, or ratio if the model has no mixed part]
    #[arg(long)]
    method: Option<CalibrationMethod>,
    /// Use at most this many of a plot's measured crowns; 0 for no calibration [default: all]
    #[arg(long, value_name = "N")]
    trees: Option<usize>,
    /// The sampling design that selects those crowns [default: intermediate]
    #[arg(long, requires = "trees")]
    design: Option<SamplingDesign>,
}

impl CalibrationArguments {
    pub(crate) fn to_options(&self) -> CalibrationOptions {
        let Self { method, trees, design } = self.clone();
        CalibrationOptions { method, trees, design }
    }
}
