//! Corrects a drone photo's perspective, which enlarges tall trees and displaces them away from the nadir.

use bevy::math::DVec2;
use geo::MapCoordsInPlace;

use crate::geo::{CameraStation, Cell, ImageFile};
use crate::scene::{PHOTO_SCALE_COLUMN, Position, Tree};

/// Approximate height of a crown's outline in a top view, as a fraction of tree height.
pub(super) const OUTLINE_HEIGHT_FRACTION: f64 = 0.7;

/// A photo's camera position in map coordinates.
#[derive(Clone, Copy)]
pub(super) struct Viewpoint {
    pub nadir: DVec2,
    pub station: CameraStation,
}

impl Viewpoint {
    pub fn from_photo(photo: &ImageFile) -> Option<Self> {
        let station = photo.station?;
        Some(Self { nadir: photo.georeference.map_from_pixel.transform_point2(station.nadir_px), station })
    }

    /// Corrects the position and crown size of `tree` for an outline `level_m` above the ground, replacing any earlier
    /// correction.
    pub fn correct_perspective(&self, tree: &mut Tree, level_m: f64) {
        let old_scale = if let Cell::Number(scale) = tree.attributes.get(PHOTO_SCALE_COLUMN) { *scale } else { 1.0 };
        let new_scale = (self.station.compute_scale_factor(level_m) * 1000.0).round() / 1000.0;
        let (crown, scale_ratio) = (&mut tree.crown, new_scale / old_scale);
        tree.position = Position(self.nadir.lerp(tree.position.0, scale_ratio));
        crown.outline.map_coords_in_place(|point| self.nadir.lerp(point.x_y().into(), scale_ratio).to_array().into());
        (crown.width_m, crown.area_m2) = (crown.width_m * scale_ratio, crown.area_m2 * scale_ratio * scale_ratio);
        tree.attributes.set(PHOTO_SCALE_COLUMN, Cell::Number(new_scale));
    }
}
