//! The image that is draped over the terrain.

use std::sync::Arc;

use bevy::math::{DAffine2, DVec2, Rect, UVec2, Vec2};
use geo::MultiPolygon;
use image::{Rgb, RgbImage};

use super::LocalFrame;
use crate::common::error::Result;
use crate::geo::{AerialImage, PlotBoundary, Window, find_valid_rectangles, trace_footprint};

/// The colour of nodata pixels.
pub(super) const VOID_COLOUR: [u8; 3] = [96, 98, 84];
const GRASS_COLOUR: [u8; 3] = [89, 102, 61];
const UNIFORM_SIDE_PX: f32 = 512.0;
/// The margin for crowns that overhang a boundary.
const BOUNDARY_MARGIN_M: f64 = 5.0;

/// The image that is draped over the terrain.
#[derive(Clone, Debug)]
pub struct Ground {
    /// The pixels.
    pub image: Arc<RgbImage>,
    /// The transform from pixel corners to map coordinates.
    pub map_from_pixel: DAffine2,
}

impl Ground {
    /// The maximum width and height of a ground image: a texture size that every GPU supports.
    pub const MAX_SIDE_PX: u32 = 4096;

    /// The image's size in pixels.
    pub fn size(&self) -> DVec2 {
        UVec2::from(self.image.dimensions()).as_dvec2()
    }

    /// A uniform grass colour over `bounds`, in scene x and z, for a scene with no image.
    pub fn from_bounds(bounds: Rect, frame: &LocalFrame) -> Self {
        let size = (bounds.size() * UNIFORM_SIDE_PX / bounds.size().max_element()).ceil().max(Vec2::ONE);
        let ground_image = RgbImage::from_pixel(size.x as u32, size.y as u32, Rgb(GRASS_COLOUR));
        let pixel = (bounds.size() / size).as_dvec2() * DVec2::new(1.0, -1.0) / frame.metres_per_unit;
        Self {
            image: Arc::new(ground_image),
            map_from_pixel: DAffine2::from_scale_angle_translation(pixel, 0.0, frame.map_from_scene(bounds.min)),
        }
    }

    /// Returns the ground for `image`, and the outline of its valid pixels in map coordinates.
    pub fn from_image(image: &AerialImage) -> Result<(Self, MultiPolygon)> {
        Self::from_clipped_image(image, None)
    }

    /// Like [`Self::from_image`], with the image clipped to `boundary`. The outline is not clipped.
    pub fn from_clipped_image(image: &AerialImage, boundary: Option<&PlotBoundary>) -> Result<(Self, MultiPolygon)> {
        let compute_window = |size: UVec2, map_from_pixel: DAffine2, pixel_m: DVec2| {
            let (full_window, margin_px) = (Window::from_size(size), BOUNDARY_MARGIN_M / pixel_m);
            let corners = boundary.into_iter().flat_map(|boundary| boundary.iter_vertices_px(map_from_pixel));
            full_window
                .intersect_bounds(corners.flat_map(|corner| [corner - margin_px, corner + margin_px]))
                .unwrap_or(full_window)
        };
        let pixel_m = image.georeference.compute_pixel_size_m();
        let side_m = (compute_window(image.size, image.georeference.map_from_pixel, pixel_m).size.as_dvec2() * pixel_m)
            .max_element();
        // 3% under the limit, because `grid` keeps a pixel size within 2% of the requested one.
        let grid = image.create_grid(pixel_m.min_element().max(side_m / (0.97 * f64::from(Ground::MAX_SIDE_PX))));
        let window = compute_window(grid.size, grid.map_from_grid, grid.pixel_m);
        let (pixels, size) = (image.read_window(&grid, window)?, window.size);
        let map_from_pixel = grid.map_from_grid * DAffine2::from_translation(window.corner.as_dvec2());
        let boundary_mask = boundary.map(|boundary| boundary.rasterise_mask(size, map_from_pixel));
        let mut ground_image = RgbImage::from_pixel(size.x, size.y, Rgb(VOID_COLOUR));
        let pairs = ground_image.pixels_mut().zip(pixels.as_raw().as_chunks().0);
        for (index, (target, &[red, green, blue, alpha])) in pairs.enumerate() {
            if alpha > 0 && boundary_mask.as_ref().is_none_or(|boundary_mask| boundary_mask[index]) {
                *target = Rgb([red, green, blue]);
            }
        }
        let valid_rectangles = find_valid_rectangles(size, |column, row| pixels[(column, row)][3] > 0);
        Ok((
            Ground { image: Arc::new(ground_image), map_from_pixel },
            trace_footprint(&valid_rectangles, map_from_pixel),
        ))
    }
}
