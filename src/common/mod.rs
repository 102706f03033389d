//! Errors, input, output, statistics and other code that does not depend on trees.

pub(crate) mod blur;
pub mod chart;
pub mod colour;
pub mod error;
pub mod image_codec;
pub(crate) mod input;
mod outcome;
pub mod output;
pub(crate) mod page;
pub(crate) mod parallel;
pub mod progress;
pub mod random;
pub mod statistics;

pub use outcome::Outcome;
