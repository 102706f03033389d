//! The command-line options that resolve a table's ambiguities, shared by every command that reads a table.

use std::str::FromStr;

#[cfg(feature = "cli")]
use clap::{ValueEnum, builder::PossibleValue};
use serde::{Deserialize, Serialize};

use super::{Field, TreeStatus};
use crate::geo::{DecimalMark, MeasurementUnit, tokenize_name};

#[cfg(feature = "cli")]
const HELP_HEADING: &str = "Reading the table";

/// User overrides of the table reader's detection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
#[serde(default)]
pub struct TableOptions {
    /// Assign a column to a field, as in dbh=Diam, dbh_mm=Diam, or status= for none
    #[cfg_attr(feature = "cli", arg(long = "column", value_name = "FIELD=COLUMN", help_heading = HELP_HEADING))]
    pub columns: Vec<ColumnAssignment>,
    /// The workbook's sheet to read; repeat it to join sheets that have the same columns
    #[cfg_attr(feature = "cli", arg(long = "sheet", value_name = "NAME", help_heading = HELP_HEADING))]
    pub sheets: Vec<String>,
    /// The decimal mark, for an ambiguous number such as 1,234
    #[cfg_attr(feature = "cli", arg(long = "decimal", value_name = "MARK", help_heading = HELP_HEADING))]
    pub decimal_mark: Option<DecimalMark>,
    /// Map a status code to live, dead, or absent (not standing), as in 3=absent
    #[cfg_attr(feature = "cli", arg(long = "status", value_name = "CODE=STATUS", help_heading = HELP_HEADING))]
    pub status_codes: Vec<StatusCode>,
    /// Read only the rows of this year or census [default: each tree's latest]
    #[cfg_attr(feature = "cli", arg(long, value_name = "VALUE", help_heading = HELP_HEADING))]
    pub census: Option<String>,
}

#[cfg(feature = "cli")]
impl ValueEnum for DecimalMark {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Point, Self::Comma]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Point => PossibleValue::new("point").help("1,234.5"),
            Self::Comma => PossibleValue::new("comma").help("1.234,5"),
        })
    }
}

/// Assigns a column to a field: `dbh=Diam`, `dbh_mm=Diam`, or `dbh=` for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnAssignment {
    pub(super) field: Field,
    pub(super) unit: Option<String>,
    /// Empty to leave `field` unbound.
    pub(super) column: String,
}

impl FromStr for ColumnAssignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let assignment = text.split_once('=').and_then(|(name, column)| {
            let (mut name, column) = (tokenize_name(name), column.trim().to_owned());
            if let Some(field) = Field::from_name(&name.join("_")) {
                return Some(Self { field, unit: None, column });
            }
            let (unit, field) = (name.pop()?, Field::from_name(&name.join("_"))?);
            MeasurementUnit::from_name(&unit)?
                .compute_conversion_factor(field.get_unit().unwrap_or(MeasurementUnit::METRE))?;
            Some(Self { field, unit: Some(unit), column })
        });
        assignment.ok_or_else(|| {
            let names: Vec<_> = Field::ALL.iter().map(|field| field.get_name()).collect();
            format!(
                "expected FIELD=COLUMN or FIELD_UNIT=COLUMN, as in dbh_mm=Diam; the fields are {}",
                names.join(", ")
            )
        })
    }
}

/// Maps a status code to a status, as in `3=absent`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatusCode {
    pub(super) code: String,
    pub(super) status: TreeStatus,
}

impl FromStr for StatusCode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse_pair = |(code, status): (&str, &str)| {
            let statuses = [("live", TreeStatus::Live), ("dead", TreeStatus::Dead), ("absent", TreeStatus::Absent)];
            let (_, status) = statuses.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(status.trim()))?;
            Some(Self { code: code.trim().to_owned(), status })
        };
        text.rsplit_once('=').and_then(parse_pair).ok_or("expected CODE=live, CODE=dead or CODE=absent")
    }
}
