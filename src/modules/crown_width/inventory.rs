//! Groups trees into sample plots, and computes their stand variables.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::stand::{Covariate, InventoryStem, SamplePlot};
use crate::common::error::{Error, Result, check_range};
use crate::geo::{fold_name, tokenize_name};
use crate::scene::{Estimate, Field};

/// The plot name of trees whose source has no plots.
pub(crate) const DEFAULT_PLOT_NAME: &str = "all";
const AREA_LIMITS_HA: [f64; 2] = [0.0001, 100_000.0];
/// The minimum stems per hectare and, if the area is unknown, stem count of a plot that is assumed to be complete.
const MIN_COMPLETE_PLOT_SIZE: (f64, usize) = (100.0, 10);

/// Selects the trees to model, and supplies values that the source lacks.
#[derive(Clone, Debug, Default)]
pub(crate) struct InventoryOptions {
    /// The species to model. Trees of other species count only towards the stand variables.
    pub species: Option<String>,
    /// The area of each plot that has no `plot_area_ha` value, in hectares.
    pub plot_area: Option<f64>,
}

/// Live trees by plot, with their stand variables.
#[derive(Clone, Debug)]
pub(crate) struct Inventory {
    /// The plots for fitting, sorted by name. No variable is derived from a modelled height.
    pub plots: Vec<SamplePlot>,
    /// `plots` with missing variables imputed from modelled heights; `None` if no height is modelled.
    completed_plots: Option<Vec<SamplePlot>>,
    /// User-facing notes on assumptions and excluded trees.
    pub notes: Vec<String>,
}

impl Inventory {
    /// The plots for prediction, which include imputed variables.
    pub(crate) fn get_prediction_plots(&self) -> &[SamplePlot] {
        self.completed_plots.as_ref().unwrap_or(&self.plots)
    }

    /// Like [`Self::get_prediction_plots`], by value.
    pub(crate) fn into_prediction_plots(self) -> Vec<SamplePlot> {
        self.completed_plots.unwrap_or(self.plots)
    }
}

/// One live tree's sizes, each with its provenance.
pub(crate) struct TreeRecord {
    /// The index of the table row or scene tree.
    pub index: usize,
    /// The DBH.
    pub dbh_cm: Estimate,
    /// The crown width.
    pub width_m: Option<Estimate>,
    /// The total height and the crown base height.
    pub heights_m: [Option<Estimate>; 2],
}

const HEIGHT_VARIABLES: [Covariate; 2] = [Covariate::HeightM, Covariate::CrownBaseM];

/// Builds an [`Inventory`].
#[derive(Default)]
pub(crate) struct InventoryBuilder {
    /// Each plot's trees and area.
    plots: BTreeMap<String, (Vec<InventoryStem>, Option<f64>)>,
    /// Maps each folded plot name to its first spelling.
    plot_names: HashMap<String, String>,
    /// Keyed by tree index, in the order of [`HEIGHT_VARIABLES`].
    modelled_heights_m: HashMap<usize, [Option<f64>; 2]>,
    species: BTreeMap<Vec<String>, String>,
    excluded_counts: BTreeMap<&'static str, usize>,
}

impl InventoryBuilder {
    /// Adds a live tree to `plot`. `get_source_value` returns a stand variable's value in the source, if it has one.
    pub(crate) fn add_tree(
        &mut self,
        (plot, area_ha): (&str, Option<f64>),
        species: &str,
        record: TreeRecord,
        get_source_value: impl Fn(Field) -> Option<f64>,
        options: &InventoryOptions,
    ) {
        let TreeRecord { index, dbh_cm, width_m, heights_m } = record;
        let width_m = width_m.filter(|width_m| !width_m.source.is_modelled() && !dbh_cm.source.is_modelled());
        let mut stem = InventoryStem::new(index, dbh_cm.value, width_m.map(|width_m| width_m.value));
        for (height_index, height_m) in
            heights_m.into_iter().enumerate().filter_map(|(height_index, height_m)| Some((height_index, height_m?)))
        {
            match height_m.source.is_modelled() {
                true => self.modelled_heights_m.entry(index).or_default()[height_index] = Some(height_m.value),
                false => stem.set_missing_variable(HEIGHT_VARIABLES[height_index], Some(height_m.value)),
            }
        }
        for variable in Covariate::iter_all().filter(|variable| !HEIGHT_VARIABLES.contains(variable)) {
            stem.set_missing_variable(variable, get_source_value(variable.to_field()));
        }
        let name = tokenize_name(species);
        stem.is_target_species = options.species.as_ref().is_none_or(|selected| tokenize_name(selected) == name);
        if !name.is_empty() {
            self.species.entry(name).or_insert_with(|| species.to_owned());
        }
        let plot = self.plot_names.entry(fold_name(plot)).or_insert_with(|| plot.to_owned());
        let (stems, plot_area_ha) = self.plots.entry(plot.clone()).or_default();
        stems.push(stem);
        *plot_area_ha = plot_area_ha.or(area_ha);
    }

    /// Counts an excluded tree. `reason` completes the note "Trees excluded …".
    pub(crate) fn exclude_tree(&mut self, reason: &'static str) {
        *self.excluded_counts.entry(reason).or_default() += 1;
    }

    /// Computes the stand variables. `source` is named in errors.
    pub(crate) fn into_inventory(self, options: &InventoryOptions, source: &Path) -> Result<Inventory> {
        options.plot_area.map(|ha| check_range("--plot-area", ha, AREA_LIMITS_HA[0], AREA_LIMITS_HA[1])).transpose()?;
        let mut notes: Vec<_> =
            self.excluded_counts.iter().map(|(reason, count)| format!("Trees excluded {reason}: {count}.")).collect();
        if options.species.is_none() && self.species.len() > 1 {
            notes.push(format!(
                "{} species are pooled in one model; use --species to fit each separately.",
                self.species.len()
            ));
        }
        let uses_dominant_fraction = |(stems, area_ha): &(Vec<InventoryStem>, Option<f64>)| {
            area_ha.or(options.plot_area).is_none()
                && stems.iter().all(|stem| stem.get_variable(Covariate::HdomM).is_none())
        };
        if self.plots.values().any(uses_dominant_fraction) {
            notes.push("With no plot area, the dominant trees are the 20% of largest DBH in a plot.".to_owned());
        }
        notes.extend(self.describe_computed_variables(options));
        let (mut plots, mut completed_plots) = (Vec::new(), (!self.modelled_heights_m.is_empty()).then(Vec::new));
        for (name, (stems, area_ha)) in
            self.plots.into_iter().filter(|(_, (stems, _))| stems.iter().any(|stem| stem.is_target_species))
        {
            let build_plot = |stems| SamplePlot::from_stems(name.clone(), stems, area_ha.or(options.plot_area));
            let modelled_plot =
                completed_plots.is_some().then(|| build_plot(add_modelled_heights(&stems, &self.modelled_heights_m)));
            let plot = build_plot(stems);
            if let Some((completed_plots, modelled_plot)) = completed_plots.as_mut().zip(modelled_plot) {
                completed_plots.push(fill_unknown_variables(plot.clone(), &modelled_plot));
            }
            plots.push(plot);
        }
        match &options.species {
            _ if !plots.is_empty() => Ok(Inventory { plots, completed_plots, notes }),
            Some(selected) if !self.species.is_empty() => {
                let species_names: Vec<_> = self.species.into_values().take(20).collect();
                Err(Error::file(
                    source,
                    format!("has no live “{selected}”; its species include {}", species_names.join(", ")),
                ))
            }
            Some(_) => Err(Error::file(source, "names no species; omit --species, or give --column species=NAME")),
            None => Err(Error::file(source, "has no live tree with a DBH")),
        }
    }

    /// A note that computed stand variables assume complete plots, with the number of plots that may be subsamples.
    fn describe_computed_variables(&self, options: &InventoryOptions) -> Option<String> {
        let is_computed = |(stems, _): &&(Vec<InventoryStem>, Option<f64>)| {
            [Covariate::DqCm, Covariate::HdomM]
                .iter()
                .any(|&variable| stems.iter().all(|stem| stem.get_variable(variable).is_none()))
        };
        let computed: Vec<_> = self.plots.values().filter(is_computed).collect();
        let is_sparse = |(stems, area_ha): &&&(Vec<InventoryStem>, Option<f64>)| match area_ha.or(options.plot_area) {
            Some(area_ha) => (stems.len() as f64) < MIN_COMPLETE_PLOT_SIZE.0 * area_ha,
            None => stems.len() < MIN_COMPLETE_PLOT_SIZE.1,
        };
        let warning = match computed.iter().filter(is_sparse).count() {
            0 => String::new(),
            count => format!(" {count} of {} plots have so few trees that they may be subsamples.", computed.len()),
        };
        (!computed.is_empty()).then(|| {
            format!(
                "The stand variables are computed from the listed trees, which must be all of each plot's; otherwise \
                 give columns such as dq_cm and hdom_m.{warning}"
            )
        })
    }
}

fn add_modelled_heights(stems: &[InventoryStem], heights_m: &HashMap<usize, [Option<f64>; 2]>) -> Vec<InventoryStem> {
    let mut stems = stems.to_vec();
    for stem in &mut stems {
        let modelled = heights_m.get(&stem.index).copied().unwrap_or_default();
        HEIGHT_VARIABLES
            .into_iter()
            .zip(modelled)
            .for_each(|(variable, height_m)| stem.set_missing_variable(variable, height_m));
    }
    stems
}

fn fill_unknown_variables(mut plot: SamplePlot, fallback: &SamplePlot) -> SamplePlot {
    let fallback_by_index: HashMap<_, _> = fallback.stems.iter().map(|stem| (stem.index, stem)).collect();
    for stem in &mut plot.stems {
        let fallback = fallback_by_index[&stem.index];
        Covariate::iter_all().for_each(|variable| stem.set_missing_variable(variable, fallback.get_variable(variable)));
    }
    plot
}
