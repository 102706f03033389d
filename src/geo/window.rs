//! Pixel rectangles, and affine approximations of transforms between grids.

use bevy::math::{DAffine2, DMat2, DVec2, UVec2};

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first column and row.
    pub corner: UVec2,
    /// The number of columns and rows.
    pub size: UVec2,
}

impl Window {
    /// The window that covers a whole image of `size`.
    pub fn from_size(size: UVec2) -> Self {
        Self { corner: UVec2::ZERO, size }
    }

    /// The four corners, clockwise from the top-left.
    pub fn list_corners(self) -> [DVec2; 4] {
        [UVec2::ZERO, UVec2::X, UVec2::ONE, UVec2::Y].map(|side| (self.corner + side * self.size).as_dvec2())
    }

    /// Intersects the window with the bounding box of `points`; `None` if the intersection is empty.
    pub fn intersect_bounds(self, points: impl IntoIterator<Item = DVec2>) -> Option<Self> {
        let [low, high] = Self::compute_bounds(points);
        let corner = low.as_uvec2().max(self.corner);
        let end = high.ceil().as_uvec2().min(self.corner + self.size);
        corner.cmplt(end).all().then(|| Self { corner, size: end - corner })
    }

    /// Computes the minimum and maximum corners of the bounding box of `points`.
    pub fn compute_bounds(points: impl IntoIterator<Item = DVec2>) -> [DVec2; 2] {
        points.into_iter().fold([DVec2::MAX, DVec2::MIN], |[low, high], point| [low.min(point), high.max(point)])
    }
}

/// The affine approximation of `transform` at `point`, by central differences over 100 units.
pub fn linearise_transform(transform: impl Fn(DVec2) -> DVec2, point: DVec2) -> DAffine2 {
    let differentiate =
        |direction: DVec2| (transform(point + 50.0 * direction) - transform(point - 50.0 * direction)) / 100.0;
    DAffine2::from_mat2_translation(
        DMat2::from_cols(differentiate(DVec2::X), differentiate(DVec2::Y)),
        transform(point),
    ) * DAffine2::from_translation(-point)
}
