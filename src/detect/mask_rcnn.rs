//! Decodes the output rows of the paper's Mask R-CNN into crown outlines.

use bevy::math::{Rect, UVec2, Vec2};
use geo::Centroid;
use image::RgbaImage;

use super::models::CrownSettings;
use super::segment::{Segment, compute_sunlit_colour, trace_outline};

const MASK_SIDE_PX: usize = 28;
/// Values per output row: 4 box coordinates, the score, the log height and the mask.
const ROW_LENGTH: usize = 6 + MASK_SIDE_PX * MASK_SIDE_PX;

/// The crowns whose box centres lie in `core`, clipped to `image_bounds`. Returns `None` if the length of `output` is
/// not a multiple of `ROW_LENGTH`.
pub(super) fn extract_segments(
    output: &[f32],
    settings: &CrownSettings,
    image: &RgbaImage,
    core: Rect,
    image_bounds: Rect,
) -> Option<Vec<Segment>> {
    let (rows, []) = output.as_chunks::<ROW_LENGTH>() else { return None };
    let decode_row = |&[left, top, right, bottom, score, log_canopy_height, ref mask @ ..]: &[f32; ROW_LENGTH]| {
        let bounds = Rect::new(left, top, right, bottom);
        let clipped_bounds = bounds.intersect(image_bounds);
        if score < settings.score_threshold || !core.contains(bounds.center()) || clipped_bounds.is_empty() {
            return None;
        }
        let to_pixel = |point: Vec2| bounds.min + point * bounds.size() / MASK_SIDE_PX as f32;
        let compute_cell_centre =
            |index: usize| to_pixel(Vec2::new((index % MASK_SIDE_PX) as f32, (index / MASK_SIDE_PX) as f32) + 0.5);
        let is_visible =
            |pixel: Vec2| image.get_pixel_checked(pixel.x as u32, pixel.y as u32).is_some_and(|pixel| pixel[3] > 0);
        let field: Vec<_> = (0..mask.len())
            .map(|index| if is_visible(compute_cell_centre(index)) { mask[index].into() } else { 0.0 })
            .collect();
        let outline = trace_outline(&field, UVec2::splat(MASK_SIDE_PX as u32), |point| {
            to_pixel(point).clamp(clipped_bounds.min, clipped_bounds.max)
        })?;
        let (x, y) = outline.centroid()?.x_y();
        let colour =
            compute_sunlit_colour(image, (0..mask.len()).filter(|&index| field[index] >= 0.5).map(compute_cell_centre));
        Some(Segment {
            outline,
            centroid: Vec2::new(x as f32, y as f32),
            bounds: clipped_bounds,
            score,
            log_canopy_height,
            colour,
        })
    };
    Some(rows.iter().filter_map(decode_row).collect())
}
