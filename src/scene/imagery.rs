//! The source images of a scene.

use std::sync::Arc;

use bevy::math::DAffine2;

use crate::geo::ImagePlacement;

/// The positions of a scene's source images on the map.
#[derive(Clone, Default)]
pub struct SourceImagery {
    /// The transform from source pixel corners to map coordinates; `None` unless there is exactly one image.
    pub map_from_source: Option<DAffine2>,
    /// The position of each source image, if there were several.
    pub placements: Arc<Vec<ImagePlacement>>,
    /// Whether the ground image is aerial imagery that shows the crowns: one image, a mosaic or a flight.
    pub is_available: bool,
}
