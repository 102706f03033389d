//! `crownscape crown-profile train`

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::super::competition::{CompetitionGraph, CpciAllocation};
use super::super::features::{ExcludedFeatures, FeatureSet};
use super::super::learners::{LagProtocol, ModelKind, SearchMethod, TuningConfig};
use super::super::model::ProfileModel;
use super::super::table::{ProfileTable, read_measured_profiles};
use super::super::training::{TREE_COUNT_LIMITS, TrainingConfig, find_best_result, split_trees};
use super::comparison::{ExperimentCondition, ModelComparison};
use super::hyperparameters::HyperparameterArguments;
use super::{add_notes, get_file_name, reserve_output};
use crate::common::error::{InFile, Result, check_range};
use crate::common::output::Output;
use crate::modules::named_enum::NamedEnum;
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::scene::TableOptions;

/// Compare the models on measured profiles, and save the one of lowest validation error
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape crown-profile train profiles.csv -o model.json --report training.html")]
pub(super) struct Arguments {
    /// Rows of tree, direction, relative_crown_height and radius_m, with the trees' sizes
    table: PathBuf,
    /// The model file to write
    #[arg(short, long, value_name = "MODEL")]
    output: PathBuf,
    /// Also write the comparison as an HTML report
    #[arg(long, value_name = "F.html")]
    report: Option<PathBuf>,
    /// The models to choose among [default: all]
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KIND,...")]
    models: Vec<ModelKind>,
    /// The input features, limited to those available in the table
    #[arg(long, value_enum, default_value_t, value_name = "SET")]
    features: FeatureSet,
    /// Exclude features that will be unavailable at prediction time
    #[arg(long, value_enum, value_delimiter = ',', value_name = "WHAT,...")]
    without: Vec<ExcludedFeatures>,
    /// How a layer's CPCI is allocated to the sides
    #[arg(long, value_enum, default_value_t, value_name = "BY")]
    cpci_by: CpciAllocation,
    /// Skip the comparisons: without CPCI, without HCW, and under the papers' protocol
    #[arg(long)]
    quick: bool,
    /// Tune the hyperparameters with this search method
    #[arg(long, value_enum, value_name = "SEARCH")]
    tune: Option<SearchMethod>,
    /// The total time limit for tuning, in seconds. If it is reached, the result depends on the machine
    #[arg(long, value_name = "S", default_value_t = 120, requires = "tune", value_parser = value_parser!(u32).range(1..))]
    budget_s: u32,
    /// The maximum number of trials per search
    #[arg(long, value_name = "N", default_value_t = 81, requires = "tune")]
    trials: usize,
    #[command(flatten)]
    table_options: TableOptions,
    #[command(flatten)]
    hyperparameters: HyperparameterArguments,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        self.hyperparameters.to_options().check_ranges()?;
        let output = reserve_output(&self.output, "json", host)?;
        let report = self.report.as_ref().map(|path| reserve_output(path, "html", host)).transpose()?;
        let ProfileTable { trees, notes } = read_measured_profiles(&self.table, &self.table_options)?;
        let (inputs, measured): (Vec<_>, Vec<_>) = trees.into_iter().unzip();
        check_range("the number of trees", inputs.len(), TREE_COUNT_LIMITS[0], TREE_COUNT_LIMITS[1])
            .in_file(&self.table)?;
        let (graph, config, progress_bar) =
            (CompetitionGraph::new(inputs), self.build_config(host.seed), create_progress_bar("models"));

        progress_bar.set_length((config.kinds.len() * if self.quick { 1 } else { 4 }) as u64);
        let train_models = |config: &TrainingConfig| config.train_models(&graph, &measured, || progress_bar.inc(1));
        let results = train_models(&config);
        let best_result = find_best_result(&results).expect("the config has at least one model kind");
        let model = ProfileModel { trained_on: get_file_name(&self.table), ..best_result.model.clone() };
        let mut experiments = Vec::new();
        if !self.quick {
            // Reuse each kind's tuned hyperparameters, so that each experiment changes one factor.
            let retrain_models = |config: TrainingConfig| match config.tuning {
                None => train_models(&config),
                Some(_) => (results.iter())
                    .flat_map(|result| {
                        train_models(&TrainingConfig {
                            kinds: vec![result.model.kind],
                            hyperparameters: result.hyperparameters,
                            tuning: None,
                            ..config.clone()
                        })
                    })
                    .collect(),
            };
            for (experiment, excluded) in [
                (ExperimentCondition::WithoutCpci, ExcludedFeatures::Cpci),
                (ExperimentCondition::WithoutHcw, ExcludedFeatures::Hcw),
            ] {
                match model.features.iter().any(|feature| excluded.contains_feature(&feature.name)) {
                    true => experiments.push((
                        experiment,
                        retrain_models(TrainingConfig {
                            excluded: [&self.without[..], &[excluded]].concat(),
                            ..config.clone()
                        }),
                    )),
                    false => progress_bar.inc(config.kinds.len() as u64),
                }
            }
            experiments.push((
                ExperimentCondition::TeacherForcing,
                retrain_models(TrainingConfig {
                    protocol: LagProtocol::TeacherForcing,
                    cpci_allocation: CpciAllocation::Radii,
                    ..config.clone()
                }),
            ));
        }
        experiments.insert(0, (ExperimentCondition::Autoregressive, results));

        let comparison = ModelComparison {
            model,
            experiments,
            split_sizes: split_trees(measured.len(), host.seed).map(|part| part.len()),
        };
        comparison.model.write_json(&output.path())?;
        report.iter().try_for_each(|report| report.write_contents(comparison.render_html()))?;
        Output::publish_all(report.into_iter().chain([output]))?;
        let summary = format!("{}\nWrote {}.", comparison.format_summary(), self.output.display());
        Ok(add_notes(Outcome { summary, json: comparison.to_json() }, &notes))
    }

    fn build_config(&self, seed: u64) -> TrainingConfig {
        let is_requested = |kind: &ModelKind| self.models.is_empty() || self.models.contains(kind);
        let kinds: Vec<_> = ModelKind::ALL.iter().copied().filter(is_requested).collect();
        let kinds_by_search = [
            &[ModelKind::Boosting, ModelKind::Hybrid][..],
            &[ModelKind::Lstm, ModelKind::Stacked, ModelKind::Integrated, ModelKind::Hybrid],
            &[ModelKind::CnnLstm],
            &[ModelKind::CnnLstmAttention],
        ];
        let search_count =
            kinds_by_search.iter().filter(|search_kinds| search_kinds.iter().any(is_requested)).count().max(1);
        let time_limit = Duration::from_secs(self.budget_s.into()) / search_count as u32;
        TrainingConfig {
            kinds,
            features: self.features,
            excluded: self.without.clone(),
            cpci_allocation: self.cpci_by,
            protocol: LagProtocol::Autoregressive,
            hyperparameters: self.hyperparameters.to_options(),
            tuning: self.tune.map(|search| TuningConfig { search, max_trials: self.trials, time_limit }),
            seed,
        }
    }
}
