//! Decodes the dense crown network's prediction maps into crown outlines.
//!
//! Each 4-pixel cell predicts a centre score, a crown probability, its crown's bounding box and the canopy height.
//! A crown's mask consists of the cells whose predicted boxes overlap the crown's box.

use bevy::math::{IVec2, Rect, UVec2, Vec2};
use geo::{Centroid, Polygon};
use image::RgbaImage;

use super::models::CrownSettings;
use super::segment::{Segment, compute_sunlit_colour, trace_outline};
use crate::geo::compute_iou;

const CELL_PX: f32 = 4.0;
const CHANNEL_COUNT: usize = 7;
/// Minimum IoU between a cell's box and a crown's box for the cell to belong to that crown.
const MIN_MEMBER_IOU: f32 = 0.25;
/// Minimum IoU between a cell's box and a peak's box for the cell to take part in box voting.
const MIN_VOTE_IOU: f32 = 0.5;
/// Normalised distance from the box centre beyond which the required IoU rises, because crowns rarely fill box corners.
const CORNER_PENALTY_START: f32 = 0.9;
const CORNER_PENALTY_SLOPE: f32 = 1.5;

pub(super) struct PredictionMaps {
    size: IVec2,
    values: Vec<f32>,
}

fn iter_cells(first: IVec2, last: IVec2) -> impl Iterator<Item = IVec2> + Clone {
    (first.y..=last.y).flat_map(move |y| (first.x..=last.x).map(move |x| IVec2::new(x, y)))
}

fn compute_cell_centre_px(cell: IVec2) -> Vec2 {
    (cell.as_vec2() + 0.5) * CELL_PX
}

impl PredictionMaps {
    /// Returns `None` if the length of `values` does not match the output shape for `tile_size`.
    pub fn new(tile_size: UVec2, values: Vec<f32>) -> Option<Self> {
        let size = tile_size.as_ivec2() / CELL_PX as i32;
        (values.len() == CHANNEL_COUNT * size.element_product() as usize).then_some(Self { size, values })
    }

    fn get_cell_index(&self, cell: IVec2) -> usize {
        (cell.y * self.size.x + cell.x) as usize
    }

    fn get_value(&self, channel: usize, cell: IVec2) -> f32 {
        self.values[channel * self.size.element_product() as usize + self.get_cell_index(cell)]
    }

    fn decode_box(&self, cell: IVec2) -> Rect {
        let get_offset = |channel| Vec2::new(self.get_value(channel, cell), self.get_value(channel + 1, cell));
        Rect { min: compute_cell_centre_px(cell) - get_offset(2), max: compute_cell_centre_px(cell) + get_offset(4) }
    }

    /// The score-weighted mean of the boxes that overlap the box at `peak`, which reduces per-cell noise.
    fn compute_voted_box(&self, peak: IVec2) -> Rect {
        let (peak_box, mut sum, mut total_weight) = (self.decode_box(peak), [Vec2::ZERO; 2], f32::MIN_POSITIVE);
        for (cell, other) in self.iter_cells_in(peak_box).map(|cell| (cell, self.decode_box(cell))) {
            let weight =
                if compute_iou(other, peak_box) > MIN_VOTE_IOU { self.get_value(0, cell).powi(2) } else { 0.0 };
            (sum, total_weight) = ([sum[0] + weight * other.min, sum[1] + weight * other.max], total_weight + weight);
        }
        Rect { min: sum[0] / total_weight, max: sum[1] / total_weight }
    }

    fn iter_cells_in(&self, bounds: Rect) -> impl Iterator<Item = IVec2> + Clone {
        let to_cell = |point: Vec2| (point / CELL_PX).as_ivec2().clamp(IVec2::ZERO, self.size - 1);
        iter_cells(to_cell(bounds.min), to_cell(bounds.max))
    }

    /// Boxes and scores of the centre map's local maxima, by descending score, after non-maximum suppression.
    fn find_peaks(&self, settings: &CrownSettings) -> Vec<(Rect, f32)> {
        let is_peak = |&cell: &IVec2| {
            let score = self.get_value(0, cell);
            let mut neighbours = iter_cells((cell - 1).max(IVec2::ZERO), (cell + 1).min(self.size - 1));
            score >= settings.score_threshold && neighbours.all(|other| self.get_value(0, other) <= score)
        };
        let peaks = iter_cells(IVec2::ZERO, self.size - 1).filter(is_peak);
        let mut peaks: Vec<_> = peaks.map(|cell| (self.compute_voted_box(cell), self.get_value(0, cell))).collect();
        peaks.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut kept: Vec<(Rect, f32)> = Vec::new();
        for peak in peaks {
            if kept.iter().all(|better| compute_iou(better.0, peak.0) <= settings.rival_iou) {
                kept.push(peak);
            }
        }
        kept
    }

    /// The crowns whose box centres lie in `core`, clipped to `image_bounds`.
    pub fn extract_segments(
        &self,
        settings: &CrownSettings,
        image: &RgbaImage,
        core: Rect,
        image_bounds: Rect,
    ) -> Vec<Segment> {
        let peaks = self.find_peaks(settings);
        let mut top_two_ious = vec![[MIN_MEMBER_IOU; 2]; self.size.element_product() as usize];
        for &(bounds, _) in &peaks {
            for cell in self.iter_cells_in(bounds) {
                let ([best, second], overlap) =
                    (top_two_ious[self.get_cell_index(cell)], compute_iou(self.decode_box(cell), bounds));
                top_two_ious[self.get_cell_index(cell)] = [best.max(overlap), second.max(best.min(overlap))];
            }
        }
        let build_segment = |&(bounds, score): &(Rect, f32)| {
            // Threshold at half the crown's maximum probability, so that a low-confidence crown still gets a mask.
            let max_probability = self.iter_cells_in(bounds).map(|cell| self.get_value(1, cell)).fold(0.01, f32::max);
            let compute_membership = |cell: IVec2| {
                let ([best, second], overlap) =
                    (top_two_ious[self.get_cell_index(cell)], compute_iou(self.decode_box(cell), bounds));
                let competing_iou = if overlap >= best { second } else { best };
                let corner_distance = (2.0 * (compute_cell_centre_px(cell) - bounds.center()) / bounds.size()).length()
                    - CORNER_PENALTY_START;
                let iou_margin = overlap - competing_iou.max(MIN_MEMBER_IOU + CORNER_PENALTY_SLOPE * corner_distance);
                let is_valid = image
                    .get_pixel(compute_cell_centre_px(cell).x as u32, compute_cell_centre_px(cell).y as u32)[3]
                    > 0;
                if is_valid { (self.get_value(1, cell) / max_probability).min(0.5 + iou_margin) } else { 0.0 }
            };
            let clipped_bounds = bounds.intersect(image_bounds);
            let outline = self.trace_mask_outline(clipped_bounds, compute_membership)?;
            let (x, y) = outline.centroid()?.x_y();
            let members = self.iter_cells_in(clipped_bounds).filter(|&cell| compute_membership(cell) >= 0.5);
            let central_box = Rect::from_center_size(clipped_bounds.center(), 0.7 * clipped_bounds.size());
            Some(Segment {
                outline,
                centroid: Vec2::new(x as f32, y as f32),
                bounds: clipped_bounds,
                score,
                log_canopy_height: self
                    .iter_cells_in(central_box)
                    .map(|cell| self.get_value(6, cell))
                    .fold(0.0, f32::max),
                colour: compute_sunlit_colour(
                    image,
                    members.flat_map(|cell| [-1.0, 1.0].map(|step| compute_cell_centre_px(cell) + step)),
                ),
            })
        };
        peaks.iter().filter(|peak| core.contains(peak.0.center())).filter_map(build_segment).collect()
    }

    /// The exterior ring of the largest region where `compute_membership` exceeds 0.5.
    fn trace_mask_outline(&self, bounds: Rect, compute_membership: impl Fn(IVec2) -> f32) -> Option<Polygon> {
        let (first, last) = ((bounds.min / CELL_PX).as_ivec2() - 1, (bounds.max / CELL_PX).as_ivec2() + 1);
        let sample_field = |cell: IVec2| {
            let depth_px = (compute_cell_centre_px(cell) - bounds.min)
                .min(bounds.max - compute_cell_centre_px(cell))
                .min_element();
            let in_tile = cell.cmpge(IVec2::ZERO).all() && cell.cmplt(self.size).all();
            f64::from((0.5 + depth_px / CELL_PX).min(if in_tile { compute_membership(cell) } else { 0.0 }).max(0.0))
        };
        let (field, size) = (iter_cells(first, last).map(sample_field).collect::<Vec<_>>(), last - first + 1);
        trace_outline(&field, size.as_uvec2(), |point| {
            ((point + first.as_vec2()) * CELL_PX).clamp(bounds.min, bounds.max)
        })
    }
}
