//! Masks the black or white collar of an orthomosaic, but not deep shadow or bright ground.

use image::RgbaImage;

/// After JPEG or WebP compression, a collar is within this many levels of pure black or white.
const BLANK_TOLERANCE: u8 = 2;
/// The ringing artefacts at the collar's edge are within this many levels.
const RINGING_TOLERANCE: u8 = 16;

/// Sets alpha to 0 in blank regions that contain a square of half-width `radius` or adjoin the image edge, including
/// their tapered ends and ringing. Sets alpha to 255 in every other visible pixel.
pub(super) fn mask_blank_regions(image: &mut RgbaImage, radius: usize) {
    let width = image.width() as usize;
    let mut mask: Vec<bool> =
        image.pixels().map(|pixel| pixel[3] != 0 && compute_blank_distance(pixel.0) > BLANK_TOLERANCE).collect();
    dilate_mask(&mut mask, width, radius);
    mask.iter_mut().for_each(|near_detail| *near_detail = !*near_detail);
    let pixels = image.as_chunks().0;
    if mask.contains(&true) {
        dilate_mask(&mut mask, width, radius);
        grow_mask(&mut mask, pixels, width, RINGING_TOLERANCE, radius);
    }
    mark_blank_edges(&mut mask, pixels, width, 4 * radius);
    if mask.contains(&true) {
        grow_mask(&mut mask, pixels, width, BLANK_TOLERANCE, 8 * radius);
    }
    for (pixel, is_masked) in image.pixels_mut().zip(mask) {
        pixel[3] = if is_masked || pixel[3] == 0 { 0 } else { 255 };
    }
}

/// The distance of a colour from black or white, whichever is nearer.
fn compute_blank_distance([red, green, blue, _]: [u8; 4]) -> u8 {
    red.max(green).max(blue).min(255 - red.min(green).min(blue))
}

/// Marks blank runs of at least `min_length` on the image edges, where a slight rotation leaves a thin wedge.
fn mark_blank_edges(mask: &mut [bool], pixels: &[[u8; 4]], width: usize, min_length: usize) {
    let pixel_count = pixels.len();
    for (start, end, step) in
        [(0, width, 1), (pixel_count - width, pixel_count, 1), (0, pixel_count, width), (width - 1, pixel_count, width)]
    {
        let edge_indices: Vec<_> = (start..end).step_by(step).collect();
        let runs = edge_indices
            .split(|&index| pixels[index][3] == 0 || compute_blank_distance(pixels[index]) > BLANK_TOLERANCE);
        runs.filter(|run| run.len() >= min_length).flatten().for_each(|&index| mask[index] = true);
    }
}

/// Grows `mask` by `steps` pixels into pixels within `tolerance` of blank. Transparent pixels are not seeds.
fn grow_mask(mask: &mut [bool], pixels: &[[u8; 4]], width: usize, tolerance: u8, steps: usize) {
    let visit_neighbours = |mask: &mut [bool], index: usize, next_frontier: &mut Vec<usize>| {
        let column = index % width;
        let row_neighbours = [(column > 0).then(|| index - 1), (column + 1 < width).then_some(index + 1)];
        for neighbour in row_neighbours.into_iter().chain([index.checked_sub(width), Some(index + width)]).flatten() {
            if mask.get(neighbour) == Some(&false)
                && pixels[neighbour][3] != 0
                && compute_blank_distance(pixels[neighbour]) <= tolerance
            {
                mask[neighbour] = true;
                next_frontier.push(neighbour);
            }
        }
    };
    let (seeds, mut frontier) = (mask.to_vec(), Vec::new());
    (0..seeds.len())
        .filter(|&index| seeds[index] && pixels[index][3] != 0)
        .for_each(|index| visit_neighbours(mask, index, &mut frontier));
    for _ in 1..steps {
        std::mem::take(&mut frontier).into_iter().for_each(|index| visit_neighbours(mask, index, &mut frontier));
    }
}

/// Dilates `mask` by a square of half-width `radius`, doubling the dilated radius with each pass.
fn dilate_mask(mask: &mut [bool], width: usize, radius: usize) {
    let dilate_line = |line: &mut [bool], previous: &[bool], shift: usize| {
        let shift = shift.min(line.len());
        line.iter_mut().zip(&previous[shift..]).for_each(|(value, other)| *value |= other);
        line[shift..].iter_mut().zip(previous).for_each(|(value, other)| *value |= other);
    };
    let mut previous = mask.to_vec();
    let mut current_radius = 0;
    while current_radius < radius {
        let shift = (current_radius + 1).min(radius - current_radius);
        previous.copy_from_slice(mask);
        mask.chunks_mut(width)
            .zip(previous.chunks(width))
            .for_each(|(row, previous)| dilate_line(row, previous, shift));
        previous.copy_from_slice(mask);
        dilate_line(mask, &previous, shift * width);
        current_radius += shift;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_collar_but_not_small_blank_region() {
        let mut image = RgbaImage::from_fn(60, 40, |col, row| match (col, row) {
            (..10, _) => [0, 0, 0, 255].into(),
            (30..36, 20..26) => [255; 4].into(),
            _ => [60, 90, 40, 255].into(),
        });
        mask_blank_regions(&mut image, 5);
        assert!(image.enumerate_pixels().all(|(col, _, pixel)| (pixel[3] == 0) == (col < 10)));
    }

    #[test]
    fn masks_thin_wedge_and_ringing_but_not_shadow() {
        let is_wedge = |col: u32, row: u32| row < col / 20;
        let mut image = RgbaImage::from_fn(80, 60, |col, row| match (col, row) {
            _ if is_wedge(col, row) => [0, 0, 0, 255].into(),
            (..10, 20..) => [0, 0, 0, 255].into(),
            (10..13, 20..) | (40..60, 20..) => [9, 12, 6, 255].into(),
            _ => [60, 90, 40, 255].into(),
        });
        mask_blank_regions(&mut image, 5);
        for (col, row, pixel) in image.enumerate_pixels() {
            assert_eq!(pixel[3] == 0, is_wedge(col, row) || col < 13 && row >= 20, "{col}, {row}");
        }
    }
}
