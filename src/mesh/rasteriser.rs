//! A scanline rasteriser for one mesh and one camera.
//!
//! Pixel centres are sampled, so the expected coverage of sub-pixel leaves is unbiased. Interpolation is affine, which
//! is accurate while faces are small relative to their depth.

use bevy::math::{IRect, IVec2, Vec2, Vec3};

use super::{MeshPart, TexturedMesh};

/// Span padding that prevents rounding cracks between adjacent faces.
const OVERLAP_PX: f32 = 0.002;
const MAX_CULLED_CARD_PX: f32 = 20.0;

/// The surface sampled at a pixel; [`TexturedMesh::sample_surface`] decodes it.
#[derive(Clone, Copy, Default)]
pub struct Fragment {
    pub(super) vertex_index: u32,
    pub(super) texel: [u8; 3],
    pub(super) part_index: u8,
}

/// Depth and fragment buffers for the pixels that a mesh covers.
pub struct RasterLayer {
    /// Pixel bounds in the image, with exclusive upper bounds.
    pub window: IRect,
    /// Row-major depth of the nearest surface; infinite for uncovered pixels.
    pub depths: Vec<f32>,
    /// Row-major fragment of the nearest surface.
    pub fragments: Vec<Fragment>,
}

impl RasterLayer {
    /// Rasterises `model` into an image of `size`. `project` maps a point to its column, row and depth.
    pub fn from_mesh(model: &TexturedMesh, size: IVec2, project: impl Fn(Vec3) -> Vec3) -> Self {
        let project_part = |part: &MeshPart| part.mesh.positions.iter().map(|&point| project(point)).collect();
        let projected: Vec<Vec<Vec3>> = model.parts.iter().map(project_part).collect();
        let expand_bounds =
            |[low, high]: [Vec2; 2], point: &Vec3| [low.min(point.truncate()), high.max(point.truncate())];
        let [low, high] = projected.iter().flatten().fold([Vec2::MAX, Vec2::MIN], expand_bounds);
        let min = low.as_ivec2().clamp(IVec2::ZERO, size);
        let window = IRect { min, max: (high + 1.0).as_ivec2().clamp(min, size) };
        let pixel_count = window.size().element_product() as usize;
        let mut layer = Self {
            window,
            depths: vec![f32::INFINITY; pixel_count],
            fragments: vec![Fragment::default(); pixel_count],
        };
        if pixel_count == 0 {
            return layer;
        }
        // A tree's cards end with the highest, so reverse order maximises occlusion culling in a top view.
        for (index, (part, points)) in model.parts.iter().zip(&projected).enumerate().rev() {
            if part.mesh.is_cards {
                for (card, corners) in points.as_chunks().0.iter().enumerate().rev() {
                    if !layer.is_occluded(corners) {
                        layer.fill_primitive::<true>(
                            part,
                            index as u8,
                            points,
                            [0, 1, 3].map(|corner| 4 * card as u32 + corner),
                        );
                    }
                }
            } else {
                for &corners in part.mesh.indices.as_chunks().0 {
                    layer.fill_primitive::<false>(part, index as u8, points, corners);
                }
            }
        }
        layer
    }

    /// Iterates over the position, depth and fragment of each covered pixel.
    pub fn iter_covered_pixels(&self) -> impl Iterator<Item = (IVec2, f32, Fragment)> {
        let IRect { min, max } = self.window;
        let positions = (min.y..max.y).flat_map(move |y| (min.x..max.x).map(move |x| IVec2::new(x, y)));
        let pixels = positions
            .zip(&self.depths)
            .zip(&self.fragments)
            .map(|((position, &depth), &fragment)| (position, depth, fragment));
        pixels.filter(|(_, depth, _)| depth.is_finite())
    }

    /// Approximate occlusion test: returns whether a small card fails the depth test at four sample points. A gap
    /// between those points shows the next card instead.
    #[inline]
    fn is_occluded(&self, [a, b, c, d]: &[Vec3; 4]) -> bool {
        let (centre, size) = (a.midpoint(*c), self.window.size());
        let is_corner_occluded = |corner: &Vec3| {
            let point = centre.midpoint(*corner);
            let pixel = (point.truncate().as_ivec2() - self.window.min).max(IVec2::ZERO).min(size - 1);
            self.depths[(pixel.y * size.x + pixel.x) as usize] < point.z
        };
        ((a - c).truncate().length_squared() < MAX_CULLED_CARD_PX.powi(2))
            & is_corner_occluded(a)
            & is_corner_occluded(b)
            & is_corner_occluded(c)
            & is_corner_occluded(d)
    }

    /// Fills the triangle at `corners` or, if `CARD`, the parallelogram that they span.
    #[inline]
    fn fill_primitive<const CARD: bool>(
        &mut self,
        part: &MeshPart,
        part_index: u8,
        points: &[Vec3],
        corners: [u32; 3],
    ) {
        let [a, b, c] = corners.map(|corner| points[corner as usize]);
        let (origin, edge_b, edge_c) = (a - self.window.min.as_vec2().extend(0.0), b - a, c - a);
        let area = edge_b.x * edge_c.y - edge_b.y * edge_c.x;
        let size = self.window.size();
        let far_y = if CARD { edge_b.y + edge_c.y } else { 0.0 };
        let top = origin.y + select_min(select_min(edge_b.y, edge_c.y), select_min(far_y, 0.0));
        let bottom = origin.y + select_max(select_max(edge_b.y, edge_c.y), select_max(far_y, 0.0));
        let rows = compute_pixel_range(top, bottom, size.y);
        // The y axis points down, so a front-facing triangle has a negative signed area.
        let faces_camera = if CARD { area.abs() } else { -area } > 1e-6;
        if rows.is_empty() || !faces_camera {
            return;
        }

        // Gradients of the two barycentric weights in x and y.
        let weights_per_x = Vec2::new(edge_c.y, -edge_b.y) / area;
        let weights_per_y = Vec2::new(-edge_c.x, edge_b.x) / area;
        let invert_slope = |slope: f32| 1.0 / if slope.abs() < 1e-9 { 1e-9 } else { slope };
        let inverse_slopes = [
            invert_slope(weights_per_x.x),
            invert_slope(weights_per_x.y),
            invert_slope(weights_per_x.x + weights_per_x.y),
        ];
        let [uv, uv_b, uv_c] = corners.map(|corner| part.mesh.uvs[corner as usize]);
        let (uv_edge_b, uv_edge_c) = (uv_b - uv, uv_c - uv);
        let texture = &part.material.texture;
        let texels_per_pixel =
            uv_edge_b.perp_dot(uv_edge_c).abs() * (texture.image.width() * texture.image.height()) as f32 / area.abs();
        let image = texture.get_mip_level((texels_per_pixel as u32 / 2).max(1).ilog2() as usize / 2);
        let (texels, width, height) = (image.as_raw().as_chunks::<4>().0, image.width(), image.height());
        let texture_size = Vec2::new(width as f32, height as f32);
        let texel_per_x = (uv_edge_b * weights_per_x.x + uv_edge_c * weights_per_x.y) * texture_size;
        let depth_per_x = edge_b.z * weights_per_x.x + edge_c.z * weights_per_x.y;

        for row in rows {
            let weights = weights_per_y * (row as f32 + 0.5 - origin.y);
            let compute_span = |weight: f32, inverse_slope: f32| {
                let (x_at_zero, x_at_one) = (-weight * inverse_slope, (1.0 - weight) * inverse_slope);
                (select_min(x_at_zero, x_at_one), select_max(x_at_zero, x_at_one))
            };
            let (span_b, span_c) =
                (compute_span(weights.x, inverse_slopes[0]), compute_span(weights.y, inverse_slopes[1]));
            let (mut left, mut right) = (select_max(span_b.0, span_c.0), select_min(span_b.1, span_c.1));
            if !CARD {
                let span_bc = compute_span(weights.x + weights.y, inverse_slopes[2]);
                (left, right) = (select_max(left, span_bc.0), select_min(right, span_bc.1));
            }
            let columns = compute_pixel_range(origin.x + left, origin.x + right, size.x);
            if columns.is_empty() {
                continue;
            }
            let weights = weights + weights_per_x * (columns.start as f32 + 0.5 - origin.x);
            let depth = origin.z + edge_b.z * weights.x + edge_c.z * weights.y;
            let texel = (uv + uv_edge_b * weights.x + uv_edge_c * weights.y) * texture_size;
            let pixels = row * size.x as usize + columns.start..row * size.x as usize + columns.end;
            for (step, (nearest_depth, fragment)) in
                self.depths[pixels.clone()].iter_mut().zip(&mut self.fragments[pixels]).enumerate()
            {
                let depth = depth + depth_per_x * step as f32;
                if depth < *nearest_depth {
                    let texel_position = texel + texel_per_x * step as f32;
                    let (x, y) = (texel_position.x as i32 as u32, texel_position.y as i32 as u32);
                    let (x, y) = if CARD { (x.min(width - 1), y.min(height - 1)) } else { (x % width, y % height) };
                    let [red, green, blue, alpha] = texels[(y * width + x) as usize];
                    if alpha >= 128 {
                        (*nearest_depth, *fragment) =
                            (depth, Fragment { vertex_index: corners[0], texel: [red, green, blue], part_index });
                    }
                }
            }
        }
    }
}

/// Returns the indices below `pixel_count` whose pixel centres lie between `low` and `high`.
#[inline]
fn compute_pixel_range(low: f32, high: f32, pixel_count: i32) -> std::ops::Range<usize> {
    let to_index = |edge: f32| select_min(select_max(edge + 0.5, 0.0), pixel_count as f32) as i32 as usize;
    to_index(low - OVERLAP_PX)..to_index(high + OVERLAP_PX)
}

// Faster than `f32::min` and `f32::max`, which handle NaN.
#[inline]
fn select_min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline]
fn select_max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
