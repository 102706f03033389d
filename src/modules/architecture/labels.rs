//! Reads labelled trees: from a table of files, or from field stems matched to a plot's trees.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::features::FeatureVector;
use super::halle::HalleModel;
use super::samples::LabelledSamples;
use crate::common::error::{Error, Result};
use crate::common::progress::ProgressReporter;
use crate::geo::tokenize_name;
use crate::import::lidar::{CloudOptions, Survey, TreeCloud, match_stems};
use crate::modules::named_enum::NamedEnum;
use crate::scene::{Field, StemTable, TableOptions, TableSchema, TreeTable, Vitality};

const FILE_SCHEMA: TableSchema = TableSchema {
    required: &[&[Field::File, Field::Species]],
    expected: "file and species; for a table of field stems, name their cloud with --plot",
    fields: &[Field::File, Field::Species, Field::Id, Field::Status, Field::HalleModel],
    strict: &[],
    plot: None,
};
/// One tree each for the outer test fold, the inner validation fold and training.
const MIN_TREES_PER_SPECIES: usize = 3;
const MAX_TREES: usize = 5000;

/// The user-supplied label of a tree.
#[derive(Clone, PartialEq)]
pub(crate) struct SpeciesLabel {
    /// The species name.
    pub species: String,
    /// The species' Hallé model, if specified.
    pub model: Option<HalleModel>,
}

type LabelledFeatures = (SpeciesLabel, std::result::Result<FeatureVector, String>);

/// The labelled trees that are usable for training.
pub(crate) struct LabelledDataset {
    /// The species, sorted by name.
    pub species: Vec<SpeciesLabel>,
    /// The feature vectors and species indices.
    pub samples: LabelledSamples,
    /// The median point density after thinning.
    pub density_per_m2: f64,
    /// Messages about excluded rows, trees and species.
    pub notes: Vec<String>,
}

impl LabelledDataset {
    /// Reads a table of cloud files or, if `plot` is given, of the field stems in that cloud.
    pub(crate) fn from_table(
        path: &Path,
        table_options: &TableOptions,
        plot: Option<&Path>,
        options: &CloudOptions,
        density_per_m2: f64,
        progress: &dyn ProgressReporter,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let trees = match plot {
            Some(plot) => {
                read_stem_labels(path, table_options, &Survey::from_file(plot, options)?, density_per_m2, &mut notes)?
            }
            None => read_file_labels(
                TreeTable::from_file(path, table_options, &FILE_SCHEMA)?,
                options,
                density_per_m2,
                &mut notes,
                progress,
            )?,
        };
        let errors: Vec<_> = trees.iter().filter_map(|(_, features)| features.as_ref().err()).collect();
        notes.extend(
            errors.first().map(|first| format!("{} trees cannot be measured (the first: {first}).", errors.len())),
        );

        let mut groups: BTreeMap<_, (SpeciesLabel, Vec<FeatureVector>)> = BTreeMap::new();
        for (label, features) in trees {
            let (first, group) =
                groups.entry(tokenize_name(&label.species)).or_insert_with(|| (label.clone(), Vec::new()));
            if label.model.is_some_and(|model| *first.model.get_or_insert(model) != model) {
                return Err(Error::file(path, format!("gives {} two Hallé models; keep one", first.species)));
            }
            group.extend(features);
        }
        let (retained, excluded): (Vec<_>, Vec<_>) =
            groups.into_values().partition(|(_, group)| group.len() >= MIN_TREES_PER_SPECIES);
        if !excluded.is_empty() {
            let names: Vec<_> = excluded.iter().take(10).map(|(label, _)| &*label.species).collect();
            notes.push(format!(
                "Excluded for having fewer than {MIN_TREES_PER_SPECIES} usable trees: {}.",
                names.join(", ")
            ));
        }
        if !(2..=LabelledSamples::MAX_SPECIES).contains(&retained.len()) {
            let (count, max_species, notes) = (retained.len(), LabelledSamples::MAX_SPECIES, notes.join(" "));
            let message = format!(
                "has {count} species with at least {MIN_TREES_PER_SPECIES} usable trees, but needs from 2 to {max_species}. {notes}"
            );
            return Err(Error::file(path, message.trim_end()));
        }
        let iter_samples = || {
            retained
                .iter()
                .enumerate()
                .flat_map(|(label, (_, group))| group.iter().map(move |features| (features, label)))
        };
        check_tree_count(path, iter_samples().count())?;
        let (rows, labels) = iter_samples().map(|(features, label)| (features.values.clone(), label)).unzip();
        let density_per_m2 =
            crate::common::statistics::compute_median(iter_samples().map(|(features, _)| features.density_per_m2))
                .unwrap_or(0.0);
        Ok(Self {
            species: retained.into_iter().map(|group| group.0).collect(),
            samples: LabelledSamples { rows, labels },
            density_per_m2,
            notes,
        })
    }
}

fn check_tree_count(path: &Path, tree_count: usize) -> Result<()> {
    match tree_count > MAX_TREES {
        true => Err(Error::file(
            path,
            format!("labels {tree_count} trees, but the limit is {MAX_TREES}; train on a sample"),
        )),
        false => Ok(()),
    }
}

/// A row with an id labels that tree of its file; a row without one labels all remaining trees.
fn read_file_labels(
    mut table: TreeTable,
    options: &CloudOptions,
    density_per_m2: f64,
    notes: &mut Vec<String>,
    progress: &dyn ProgressReporter,
) -> Result<Vec<LabelledFeatures>> {
    for row in table.iter_rows().collect::<Vec<_>>() {
        if table.get_text(row, Field::Species).is_none() || !table.get_provenance(row, Field::Species).is_measured() {
            table.exclude_row(row, "no observed species");
        } else if table.get_vitality(row) == Vitality::Dead && table.has_fields(&[Field::Status]) {
            table.exclude_row(row, "the tree is dead");
        }
    }
    notes.extend(table.notes.to_sentences());
    let (path, mut files) = (table.path(), BTreeMap::<PathBuf, BTreeMap<Option<&str>, SpeciesLabel>>::new());
    for row in table.iter_rows() {
        let species = table.get_text(row, Field::Species).unwrap_or_default();
        let name =
            table.get_text(row, Field::File).ok_or_else(|| table.make_error(row, "has a species but no file"))?;
        let file = path.with_file_name("").join(name.replace('\\', "/"));
        let file = file.canonicalize().map_err(|error| {
            table.make_error(row, format!("{}: {error}; paths are relative to the table's directory", file.display()))
        })?;
        let parse_halle_model = |name| {
            HalleModel::from_name(name)
                .ok_or_else(|| table.make_error(row, format!("“{name}” is not Massart, Rauh, Roux or Attim")))
        };
        let label = SpeciesLabel {
            species: species.to_owned(),
            model: table.get_text(row, Field::HalleModel).map(parse_halle_model).transpose()?,
        };
        // Deduplicate rows: a duplicate tree would leak from the training set into the test set.
        let previous_label =
            files.entry(file).or_default().entry(table.get_text(row, table.get_name_field())).or_insert(label);
        if tokenize_name(&previous_label.species) != tokenize_name(species) {
            return Err(table.make_error(
                row,
                format!("labels {name} as {species}, but an earlier line labels it as {}", previous_label.species),
            ));
        }
    }
    check_tree_count(path, files.values().map(BTreeMap::len).sum())?;

    let files: Vec<_> = files.into_iter().collect();
    progress.start_phase("files", files.len());
    let measured = crate::common::parallel::run_jobs(files.len(), 4, |index| {
        let (file, labels) = &files[index];
        let trees = Survey::from_file(file, options)?.extract_trees();
        let ids: BTreeSet<_> = trees.iter().map(|tree| tree.id.to_string()).collect();
        // For a single-tree file with one label, the id is user-defined and need not match the cloud's.
        let single_label = labels.values().next().filter(|_| labels.len() == 1 && trees.len() == 1);
        if let Some(id) = labels.keys().flatten().find(|id| single_label.is_none() && !ids.contains(**id)) {
            return Err(Error::file(
                file,
                format!("has no tree {id}; `crownscape architecture features` lists its ids"),
            ));
        }
        let find_label =
            |tree: &TreeCloud| single_label.or(labels.get(&Some(&*tree.id.to_string())).or(labels.get(&None))).cloned();
        let measured: Vec<_> = trees
            .par_iter()
            .filter_map(|tree| Some((find_label(tree)?, FeatureVector::from_cloud(tree, density_per_m2))))
            .collect();
        progress.complete_step();
        Ok(measured)
    })?;
    Ok(measured.concat())
}

fn read_stem_labels(
    path: &Path,
    options: &TableOptions,
    survey: &Survey,
    density_per_m2: f64,
    notes: &mut Vec<String>,
) -> Result<Vec<LabelledFeatures>> {
    let (StemTable { stems, notes: table_notes }, trees) =
        (StemTable::from_file(path, options, &survey.build_plot(0))?, survey.extract_trees());
    notes.extend(table_notes);
    let pairs = match_stems(&stems, &trees, &survey.cloud.frame);
    notes.push(format!("{} of {} field stems matched a tree of the cloud.", pairs.len(), stems.len()));
    let measure_pair = |&(stem, tree): &(usize, usize)| {
        let species = stems[stem].species.clone().filter(|_| stems[stem].vitality == Vitality::Live)?;
        Some((SpeciesLabel { species, model: None }, FeatureVector::from_cloud(&trees[tree], density_per_m2)))
    };
    Ok(pairs.par_iter().filter_map(measure_pair).collect())
}
