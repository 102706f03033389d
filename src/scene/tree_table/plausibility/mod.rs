//! Plausibility checks of a table's units, positions and duplicate rows.

mod axes;
mod repeats;
mod units;

pub(crate) use axes::{AxisResolver, are_degrees};
