//! The provenance of a whole scene: its source files, models, calibration and notes.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The inputs and methods that produced a scene.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// The names of the source files.
    pub sources: Vec<String>,
    /// Assumptions and warnings about the scene's statistics, as sentences.
    pub notes: Vec<String>,
    /// The field calibration.
    pub calibration: Option<Calibration>,
    /// The model names, keyed by role.
    pub models: BTreeMap<String, String>,
    /// Whether the scene has corrections or layers that cannot be regenerated from `sources`.
    pub has_user_edits: bool,
}

impl Lineage {
    /// Joins `sources` into a title, abbreviated if there are over 3. Returns `None` if `sources` is empty.
    pub fn format_title(&self) -> Option<String> {
        match &self.sources[..] {
            [] => None,
            [first, others @ ..] if others.len() > 2 => Some(format!("{first} and {} more", others.len())),
            names => Some(names.join(", ")),
        }
    }

    /// Returns `notes`, followed by a description of `calibration`.
    pub fn list_notes(&self) -> impl Iterator<Item = String> {
        self.notes.iter().cloned().chain(self.calibration.iter().map(Calibration::to_string))
    }
}

/// The result of calibrating the sizes on field-measured trees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// The number of trees in the field table.
    pub field_trees: usize,
    /// The number of field trees that matched a crown.
    pub matched: usize,
    /// The east and north offset added to the field positions to align them with the crowns.
    pub offset_m: [f64; 2],
    /// The leave-one-out mean absolute error of height.
    pub height_mae_m: Option<f64>,
    /// The leave-one-out mean absolute error of DBH.
    pub dbh_mae_cm: Option<f64>,
}

impl fmt::Display for Calibration {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { field_trees, matched, offset_m: [east, north], .. } = self;
        write!(
            formatter,
            "{matched} of {field_trees} field trees matched a crown, once moved {east} m east and {north} m north."
        )?;
        let errors = [("height", self.height_mae_m, "m"), ("DBH", self.dbh_mae_cm, "cm")];
        errors.into_iter().try_for_each(|(size, error, unit)| {
            error.map_or(Ok(()), |error| write!(formatter, " The leave-one-out error in {size} is {error:.1} {unit}."))
        })
    }
}
