//! Renders meshes to one radiance image with instance labels.

use bevy::math::{IRect, IVec2, Vec2, Vec3};
use rayon::prelude::*;

use super::view::FinishedGBuffer;
use super::{Camera, Daylight, GBuffer};
use crate::common::blur::box_blur;
use crate::common::random::{direction_from_angle, mix_seed, unit_float_from_bits};
use crate::mesh::TexturedMesh;

/// Offsets of the supersamples that are averaged for each pixel.
const SAMPLE_OFFSETS: [IVec2; 4] = [IVec2::ZERO, IVec2::ONE, IVec2::X, IVec2::Y];
const SAMPLES_PER_AXIS: i32 = 2;
const SHADOW_TEXEL_PX: f32 = 1.3;
/// Ambient occlusion scales as (radius in metres, strength). Each adds `strength / radius` of occlusion per metre by
/// which the mean height within the radius exceeds the sample's height.
const SKY_OCCLUSION_SCALES: [(f32, f32); 3] = [(0.3, 0.4), (1.2, 0.7), (5.0, 0.9)];

/// Accumulates meshes for one image in a G-buffer and a shadow map.
pub struct SoftwareRenderer {
    camera: Camera,
    daylight: Daylight,
    g_buffer: GBuffer,
    shadow_map: GBuffer,
}

/// The unoccluded coverage of a mesh at each pixel.
pub struct Silhouette {
    /// Pixel bounds, with exclusive upper bounds.
    pub window: IRect,
    /// Row-major coverage fractions.
    pub coverage: Vec<f32>,
}

/// A shaded image before post-processing, with per-pixel labels. All buffers are row-major.
pub struct RadianceImage {
    /// The camera used to render the image.
    pub camera: Camera,
    /// Radiance in linear RGB.
    pub radiance: Vec<Vec3>,
    /// The majority instance ID of each pixel; 0 for the background.
    pub instance_ids: Vec<u32>,
    /// The surface depth of each pixel's majority instance.
    pub depths_m: Vec<f32>,
}

impl SoftwareRenderer {
    /// Creates a renderer. `volume` lists the corners of the visible region, which the shadow map must cover.
    pub fn new(camera: Camera, daylight: Daylight, volume: &[Vec3]) -> Self {
        let texel_size_m = SHADOW_TEXEL_PX * camera.pixel_size_m;
        let mut sun_camera = Camera::from_framed_points(volume, -daylight.sun_direction, texel_size_m);
        // Limit the shadow map's size, which grows with a low sun or a small pixel size.
        let area_ratio =
            sun_camera.size.as_vec2().element_product() / (3.0 * camera.size.as_vec2().element_product().max(1e6));
        if area_ratio > 1.0 {
            sun_camera = Camera::from_framed_points(volume, -daylight.sun_direction, texel_size_m * area_ratio.sqrt());
        }
        Self {
            camera,
            daylight,
            g_buffer: GBuffer::new(camera.with_supersampling(SAMPLES_PER_AXIS)),
            shadow_map: GBuffer::new_depth_only(sun_camera),
        }
    }

    /// Returns whether geometry in `bounds` can be visible in the image or cast a shadow into it.
    pub fn is_affected_by(&self, bounds: [Vec3; 2]) -> bool {
        self.camera.is_box_visible(bounds) || self.shadow_map.camera.is_box_visible(bounds)
    }

    /// Adds the ground, which casts no shadow.
    pub fn add_ground(&self, model: &TexturedMesh, instance_id: u32) {
        self.g_buffer.draw_mesh(model, Vec3::ZERO, instance_id);
    }

    /// Adds `model` at `origin`, and returns its silhouette.
    pub fn add_mesh(&self, model: &TexturedMesh, origin: Vec3, instance_id: u32) -> Silhouette {
        self.shadow_map.draw_mesh(model, origin, instance_id);
        let layer = self.g_buffer.draw_mesh(model, origin, instance_id);
        let window = IRect { min: layer.window.min / SAMPLES_PER_AXIS, max: (layer.window.max + 1) / SAMPLES_PER_AXIS };
        let mut coverage = vec![0.0; window.size().element_product() as usize];
        for (y, depths) in (layer.window.min.y..).zip(layer.depths.chunks(layer.window.width().max(1) as usize)) {
            let row = &mut coverage[((y / SAMPLES_PER_AXIS - window.min.y) * window.width()) as usize..];
            for (x, depth) in (layer.window.min.x..).zip(depths) {
                row[(x / SAMPLES_PER_AXIS - window.min.x) as usize] +=
                    f32::from(depth.is_finite()) / SAMPLE_OFFSETS.len() as f32;
            }
        }
        Silhouette { window, coverage }
    }

    /// Shades the G-buffer. `background` is the radiance of uncovered samples.
    pub fn shade_image(self, background: Vec3) -> RadianceImage {
        let Self { camera, daylight, .. } = self;
        let (view, shadow_map, width) =
            (self.g_buffer.into_finished(), self.shadow_map.into_finished(), camera.size.x as usize);
        let iter_pixels = || {
            (0..camera.size.element_product())
                .into_par_iter()
                .map(|index| IVec2::new(index % camera.size.x, index / camera.size.x))
        };
        let (mut instance_ids, mut depths_m) = (Vec::new(), Vec::new());
        iter_pixels()
            .map(|pixel| find_majority_instance(&view, pixel))
            .unzip_into_vecs(&mut instance_ids, &mut depths_m);
        let compute_height = |(pixel, &depth_m): (IVec2, &f32)| {
            if depth_m.is_finite() { camera.unproject_pixel(pixel.as_vec2(), depth_m).y } else { 0.0 }
        };
        let heights_m: Vec<_> = iter_pixels().zip(&depths_m).map(compute_height).collect();
        let blurred_heights_m: Vec<_> = SKY_OCCLUSION_SCALES
            .par_iter()
            .map(|(radius_m, _)| {
                let mut heights_m = heights_m.clone();
                let radius = ((0.7 * radius_m / camera.pixel_size_m).round() as usize).min(width);
                (0..2).for_each(|_| box_blur(&mut heights_m, width, radius));
                heights_m
            })
            .collect();

        let shade_pixel = |(index, pixel): (usize, IVec2)| {
            let (hash, mean_heights_m) =
                (mix_seed(0, index as u64), [0, 1, 2].map(|scale| blurred_heights_m[scale][index]));
            let (mut jitter, mut sum) = (direction_from_angle(7.0 * unit_float_from_bits(hash)), Vec3::ZERO);
            for (offset, spread) in SAMPLE_OFFSETS.into_iter().zip([0.35, 0.61, 0.79, 0.94]) {
                let sample_pixel = pixel * SAMPLES_PER_AXIS + offset;
                let (depth_m, sample) = view.get_sample(sample_pixel);
                if depth_m.is_infinite() {
                    sum += background;
                    continue;
                }
                let (point, surface) =
                    (view.camera.unproject_pixel(sample_pixel.as_vec2() + 0.5, depth_m), sample.to_surface());
                let compute_occlusion = |((radius_m, strength), mean_heights_m): (&(f32, f32), f32)| {
                    (mean_heights_m - point.y).clamp(0.0, 5.0 * radius_m) * (strength / radius_m)
                };
                let sky_visibility =
                    1.0 / (1.0 + SKY_OCCLUSION_SCALES.iter().zip(mean_heights_m).map(compute_occlusion).sum::<f32>());
                jitter = jitter.perp();
                sum += daylight.shade_surface(
                    surface,
                    daylight.compute_sun_visibility(&shadow_map, point, surface.normal, jitter * spread),
                    sky_visibility,
                );
            }
            sum / SAMPLE_OFFSETS.len() as f32
        };
        RadianceImage { camera, radiance: iter_pixels().enumerate().map(shade_pixel).collect(), instance_ids, depths_m }
    }
}

/// Returns the majority instance ID among the samples of `pixel` and its minimum depth. Depth breaks ties.
fn find_majority_instance(view: &FinishedGBuffer, pixel: IVec2) -> (u32, f32) {
    let samples = SAMPLE_OFFSETS.map(|offset| view.get_sample(pixel * SAMPLES_PER_AXIS + offset));
    let mut best = (0, 0, f32::INFINITY);
    for (depth_m, sample) in &samples {
        let vote_count = samples.iter().filter(|(_, other)| other.instance_id == sample.instance_id).count();
        if vote_count > best.0 || vote_count == best.0 && *depth_m < best.2 {
            best = (vote_count, sample.instance_id, *depth_m);
        }
    }
    (best.1, best.2)
}

impl RadianceImage {
    /// Returns the scene position of each pixel.
    pub fn unproject_pixels(&self) -> impl IndexedParallelIterator<Item = Vec3> {
        let width = self.camera.size.x as usize;
        let to_pixel_centre = move |index: usize| Vec2::new((index % width) as f32, (index / width) as f32) + 0.5;
        self.depths_m
            .par_iter()
            .enumerate()
            .map(move |(index, &depth_m)| self.camera.unproject_pixel(to_pixel_centre(index), depth_m))
    }
}
