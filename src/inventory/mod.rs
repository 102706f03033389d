//! Forest inventory outputs of a scene.

pub mod report;
