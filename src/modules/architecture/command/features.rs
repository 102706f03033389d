//! `crownscape architecture features`

use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::json;

use super::super::features::{
    DEFAULT_DENSITY_PER_M2, FEATURE_COUNT, FeatureGroup, FeatureVector, get_feature_name, iter_feature_names,
};
use super::{TREE_ID_COLUMNS, map_trees, to_json_object};
use crate::common::error::{Result, check_range};
use crate::common::output::Output;
use crate::geo::{Cell, write_csv};
use crate::import::lidar::CloudOptions;
use crate::modules::{Host, Outcome};

const MAX_LISTED_TREES: usize = 10;

/// Compute each tree's shape features
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape architecture features trees/*.laz -o features.csv")]
pub(crate) struct Arguments {
    /// LAS, LAZ or COPC files of single trees or plots, or scenes imported from them
    #[arg(required = true, value_name = "CLOUD")]
    paths: Vec<PathBuf>,
    /// The CSV table to write
    #[arg(short, long, value_name = "TABLE")]
    output: Option<PathBuf>,
    /// Thin crowns to this point density, in points per square metre
    #[arg(long, value_name = "N", default_value_t = DEFAULT_DENSITY_PER_M2)]
    density: f64,
    #[command(flatten)]
    clouds: CloudOptions,
}

impl Arguments {
    pub(crate) fn run_command(self, host: &Host) -> Result<Outcome> {
        check_range("--density", self.density, 1.0, 1000.0)?;
        let output = self.output.as_deref().map(|path| Output::claim_file(path, host.overwrite)).transpose()?;
        let trees = map_trees(&self.paths, &self.clouds, |trees| {
            trees.par_iter().map(|tree| FeatureVector::from_cloud(tree, self.density)).collect()
        })?;
        let iter_columns = || TREE_ID_COLUMNS.into_iter().chain(["lean_deg", "unmeasured_reason"]);
        let (mut rows, mut objects, mut lines) = (Vec::new(), Vec::new(), Vec::new());
        for (id_cells, features) in &trees {
            let (lean_deg, values, reason) = match features {
                Ok(features) => (features.lean_deg, features.values.clone(), ""),
                Err(reason) => (f64::NAN, vec![f64::NAN; FEATURE_COUNT], &**reason),
            };
            let leading_cells = [id_cells.clone(), vec![Cell::rounded(lean_deg, 2), Cell::from_text(reason)]].concat();
            let mut tree = to_json_object(iter_columns(), &leading_cells);
            for (group, key) in FeatureGroup::PARTITION {
                tree[key] = to_json_object(
                    group.get_feature_indices().map(get_feature_name),
                    &values[group.get_feature_indices()],
                );
            }
            objects.push(tree);
            let paper_values = FeatureGroup::Paper
                .get_feature_indices()
                .filter(|_| reason.is_empty())
                .map(|index| format!("{}={:.3}", get_feature_name(index), values[index]));
            lines.push(format!(
                "{} tree {}: {reason}{}",
                id_cells[0],
                id_cells[1],
                paper_values.collect::<Vec<_>>().join(" ")
            ));
            rows.push(leading_cells.into_iter().chain(values.into_iter().map(|value| Cell::rounded(value, 6))));
        }

        lines.truncate(if output.is_some() { 0 } else { MAX_LISTED_TREES });
        let count_summary =
            format!("Measured {} of {} trees", trees.iter().filter(|tree| tree.1.is_ok()).count(), trees.len());
        lines.push(match &self.output {
            Some(path) => format!("{count_summary}: {}", path.display()),
            None => format!("{count_summary}. -o TABLE writes all {FEATURE_COUNT} features of each."),
        });
        if let Some(output) = output {
            write_csv(&output.path(), iter_columns().chain(iter_feature_names()), rows)?;
            output.publish()?;
        }
        Ok(Outcome { summary: lines.join("\n"), json: json!({ "trees": objects }) })
    }
}
