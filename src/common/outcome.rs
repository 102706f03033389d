//! The result that a command prints.

use serde_json::Value;

/// The result of a command, in human-readable and JSON form.
pub struct Outcome {
    /// Printed by default.
    pub summary: String,
    /// Printed with `--json`.
    pub json: Value,
}
