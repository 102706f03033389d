//! Tables with a row for each tree, direction and relative crown height.

mod read;
mod write;

pub(crate) use read::{ProfileTable, read_measured_profiles, read_profile_queries};
pub(crate) use write::write_profiles;

use crate::geo::Cell;

/// A side and relative height at which a table row requests a radius.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProfileQuery {
    /// The side index, or `None` for the mean of the four sides.
    side: Option<usize>,
    /// From 0 at the top to 1 at the base.
    relative_height: f64,
    /// The original direction text and the relative height, formatted as CSV fields.
    csv_prefix: String,
}

impl ProfileQuery {
    fn new((direction, side): (&str, Option<usize>), relative_height: f64) -> Self {
        Self {
            side,
            relative_height,
            csv_prefix: format!("{},{relative_height}", Cell::from_text(direction).to_csv_field()),
        }
    }
}
