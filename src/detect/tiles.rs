//! Overlapping tiles. The layout depends only on the image size, so results do not depend on threads or shards.

use bevy::math::{Rect, UVec2, Vec2};
use image::RgbaImage;

use crate::geo::{PixelRectangle, Window, find_valid_rectangles};

pub(super) const MAX_TILE_SIDE_PX: u32 = 1792;
/// At 10 cm per pixel, a 30 m crown centred on a seam is fully inside both tiles.
const OVERLAP_PX: u32 = 304;
/// The network downsamples its input by 2 five times.
const ALIGNMENT_PX: u32 = 32;
/// Margin around a tile's core, because adjacent tiles may predict one crown's centre on opposite sides of their seam.
const SEAM_MARGIN_PX: f32 = 24.0;
/// The fill value for nodata pixels, as in training.
const NODATA_GREY: f32 = 0.45;

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub window: Window,
    /// The region that is nearer to this tile than to any other, in tile pixel coordinates.
    pub core: Rect,
    /// The index among all of the survey's tiles, including those outside the boundary.
    pub global_index: usize,
}

impl Tile {
    /// The region in which this tile reports crowns.
    pub fn get_detection_bounds(&self) -> Rect {
        self.core.inflate(SEAM_MARGIN_PX)
    }

    /// The valid pixels of the tile's `image` within `core`, as rectangles in grid pixel coordinates.
    pub fn find_valid_pixels(&self, image: &RgbaImage) -> Vec<PixelRectangle> {
        let [first, end] =
            [self.core.min, self.core.max].map(|corner| corner.as_uvec2().min(image.dimensions().into()));
        let rectangles =
            find_valid_rectangles(end - first, |column, row| image[(first.x + column, first.y + row)][3] > 0);
        let UVec2 { x, y } = self.window.corner + first;
        rectangles.into_iter().map(|[left, top, right, bottom]| [left + x, top + y, right + x, bottom + y]).collect()
    }
}

/// Equally sized tiles that cover `grid_size`, in row-major order.
pub(super) fn compute_tile_layout(grid_size: UVec2) -> Vec<Tile> {
    let ((width, columns), (height, rows)) = (compute_axis_spans(grid_size.x), compute_axis_spans(grid_size.y));
    let make_tile = |&(left, [west, east]): &(u32, [f32; 2]), &(top, [north, south]): &(u32, [f32; 2])| Tile {
        window: Window { corner: UVec2::new(left, top), size: UVec2::new(width, height) },
        core: Rect::new(west, north, east, south),
        global_index: 0,
    };
    rows.iter().flat_map(|row| columns.iter().map(|column| make_tile(column, row))).collect()
}

/// The tile size along an axis of `length` pixels, and each tile's offset and core interval.
fn compute_axis_spans(length: u32) -> (u32, Vec<(u32, [f32; 2])>) {
    let inner_length = length.saturating_sub(OVERLAP_PX).max(1);
    let tile_count = inner_length.div_ceil((MAX_TILE_SIDE_PX - OVERLAP_PX) / ALIGNMENT_PX * ALIGNMENT_PX);
    let stride = inner_length.div_ceil(tile_count).next_multiple_of(ALIGNMENT_PX);
    let side = (stride + OVERLAP_PX).min(length).next_multiple_of(ALIGNMENT_PX);
    let compute_margin = |has_neighbour: bool| if has_neighbour { (side - stride) as f32 / 2.0 } else { 0.0 };
    let make_span = |index: u32| {
        (index * stride, [compute_margin(index > 0), side as f32 - compute_margin(index + 1 < tile_count)])
    };
    (side, (0..tile_count).map(make_span).collect())
}

/// A tile in the networks' input format: planar RGB, normalised to 0..=1.
pub(super) struct PlanarImage {
    pub size: UVec2,
    pub values: Vec<f32>,
}

impl PlanarImage {
    pub fn new(image: &RgbaImage) -> Self {
        let iter_plane = |band: usize| {
            let normalise_pixel =
                move |pixel: &[u8; 4]| if pixel[3] == 0 { NODATA_GREY } else { f32::from(pixel[band]) / 255.0 };
            image.as_raw().as_chunks().0.iter().map(normalise_pixel)
        };
        let mut values = Vec::with_capacity(image.len() / 4 * 3);
        (0..3).for_each(|band| values.extend(iter_plane(band)));
        Self { size: image.dimensions().into(), values }
    }

    /// Resamples the square of `width` pixels at `centre` to 3 planes of `side` × `side`, matching RoIAlign in
    /// training, and appends them to `output`.
    pub fn append_crop(&self, centre: Vec2, width: f32, side: usize, output: &mut Vec<f32>) {
        // Each new pixel is the mean of two bilinear samples along each axis.
        let compute_taps = |centre: f32, length: u32| -> Vec<[(usize, f32); 4]> {
            let compute_bilinear_taps = |sample: usize| {
                let position: f32 = centre + width * ((sample as f32 + 0.5) / (2 * side) as f32 - 0.5) - 0.5;
                let weight = if position < -1.0 || position > length as f32 { 0.0 } else { 0.5 };
                let position = position.clamp(0.0, length as f32 - 1.001);
                [
                    (position as usize, weight * (1.0 - position.fract())),
                    (position as usize + 1, weight * position.fract()),
                ]
            };
            let flatten_taps = |[[a, b], [c, d]]: [[(usize, f32); 2]; 2]| [a, b, c, d];
            (0..side)
                .map(|pixel| flatten_taps([compute_bilinear_taps(2 * pixel), compute_bilinear_taps(2 * pixel + 1)]))
                .collect()
        };
        let (columns, rows) = (compute_taps(centre.x, self.size.x), compute_taps(centre.y, self.size.y));
        for plane in self.values.chunks(self.size.element_product() as usize) {
            for row in &rows {
                let lines = row.map(|(y, weight)| (&plane[y * self.size.x as usize..], weight));
                output.extend(columns.iter().map(|column| {
                    let filter_row =
                        |line: &[f32]| column.iter().map(|&(x, weight)| (line[x] - NODATA_GREY) * weight).sum::<f32>();
                    NODATA_GREY + lines.iter().map(|(line, weight)| filter_row(line) * weight).sum::<f32>()
                }));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tile_cores_are_contiguous_and_have_minimum_margins() {
        for length in (1..60_000).step_by(37) {
            let (side, spans) = compute_axis_spans(length);
            assert!(side <= MAX_TILE_SIDE_PX && side % ALIGNMENT_PX == 0, "{length}");
            let (last_start, last_core) = spans[spans.len() - 1];
            assert!(spans[0].1[0] == 0.0 && last_start < length, "{length}");
            assert!(last_start as f32 + last_core[1] >= length as f32, "{length}");
            for pair in spans.windows(2) {
                assert_eq!(pair[0].0 as f32 + pair[0].1[1], pair[1].0 as f32 + pair[1].1[0], "{length}");
                assert!(pair[1].1[0] >= OVERLAP_PX as f32 / 2.0, "{length}");
            }
        }
    }
}
