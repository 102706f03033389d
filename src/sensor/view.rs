//! A G-buffer: the nearest surface and its instance ID at each pixel of one camera.

use std::sync::Mutex;

use bevy::math::{IVec2, Vec3};
use rayon::prelude::*;

use super::Camera;
use crate::common::colour::Srgb;
use crate::mesh::{RasterLayer, SurfaceSample, TexturedMesh};

/// Rows per lock, so that threads can write different bands concurrently.
const BAND_ROWS: usize = 32;

/// A surface and its instance ID, packed into 12 bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct PackedSample {
    pub instance_id: u32,
    albedo: Srgb,
    normal: [i8; 3],
    is_translucent: bool,
}

impl PackedSample {
    fn new(instance_id: u32, SurfaceSample { albedo, normal, is_translucent }: SurfaceSample) -> Self {
        Self {
            instance_id,
            albedo: Srgb::from_linear(albedo),
            normal: (127.0 * normal).to_array().map(|axis| axis as i8),
            is_translucent,
        }
    }

    #[inline]
    pub fn to_surface(self) -> SurfaceSample {
        SurfaceSample {
            albedo: self.albedo.to_linear(),
            normal: Vec3::from(self.normal.map(f32::from)) * (1.0 / 127.0),
            is_translucent: self.is_translucent,
        }
    }
}

struct RowBand {
    depths: Vec<f32>,
    samples: Vec<PackedSample>,
}

/// A G-buffer that accepts concurrent draws. The result is independent of the draw order.
pub struct GBuffer {
    /// The camera that defines the projection and image size.
    pub camera: Camera,
    bands: Vec<Mutex<RowBand>>,
}

/// A read-only G-buffer, after all draws.
pub(super) struct FinishedGBuffer {
    pub camera: Camera,
    bands: Vec<RowBand>,
}

impl GBuffer {
    /// Creates an empty buffer that stores both depths and surfaces.
    pub fn new(camera: Camera) -> Self {
        Self::allocate_buffers(camera, true)
    }

    pub(super) fn new_depth_only(camera: Camera) -> Self {
        Self::allocate_buffers(camera, false)
    }

    fn allocate_buffers(camera: Camera, stores_surfaces: bool) -> Self {
        let pixel_count = BAND_ROWS * camera.size.x as usize;
        let create_band = |_| RowBand {
            depths: vec![f32::INFINITY; pixel_count],
            samples: vec![PackedSample::default(); usize::from(stores_surfaces) * pixel_count],
        };
        Self {
            camera,
            bands: (0..(camera.size.y as usize).div_ceil(BAND_ROWS))
                .into_par_iter()
                .map(create_band)
                .map(Mutex::new)
                .collect(),
        }
    }

    /// Draws `model` at `origin` with the label `instance_id`, and returns its unoccluded raster layer.
    pub fn draw_mesh(&self, model: &TexturedMesh, origin: Vec3, instance_id: u32) -> RasterLayer {
        let mut camera = self.camera;
        camera.target -= origin;
        let layer = RasterLayer::from_mesh(model, camera.size, |point| camera.project_point(point));
        let (corner, width) = (layer.window.min.as_uvec2(), layer.window.width().max(1) as usize);
        for (row, (depths, fragments)) in
            (corner.y as usize..).zip(layer.depths.chunks(width).zip(layer.fragments.chunks(width)))
        {
            let mut band = self.bands[row / BAND_ROWS].lock().expect("row band mutex is not poisoned");
            let (RowBand { depths: nearest, samples }, start) =
                (&mut *band, row % BAND_ROWS * camera.size.x as usize + corner.x as usize);
            if samples.is_empty() {
                nearest[start..].iter_mut().zip(depths).for_each(|(nearest, &depth)| *nearest = nearest.min(depth));
                continue;
            }
            for ((nearest, sample), (&depth, &fragment)) in
                nearest[start..].iter_mut().zip(&mut samples[start..]).zip(depths.iter().zip(fragments))
            {
                if depth < *nearest || depth == *nearest && instance_id < sample.instance_id {
                    (*nearest, *sample) = (depth, PackedSample::new(instance_id, model.sample_surface(fragment)));
                }
            }
        }
        layer
    }

    pub(super) fn into_finished(self) -> FinishedGBuffer {
        FinishedGBuffer {
            camera: self.camera,
            bands: self
                .bands
                .into_iter()
                .map(|band| band.into_inner().expect("row band mutex is not poisoned"))
                .collect(),
        }
    }
}

impl FinishedGBuffer {
    #[inline]
    fn locate_pixel(&self, pixel: IVec2) -> (&RowBand, usize) {
        let (x, y) = (pixel.x as usize, pixel.y as usize);
        (&self.bands[y / BAND_ROWS], y % BAND_ROWS * self.camera.size.x as usize + x)
    }

    /// Returns the depth at `pixel`; infinite if it is out of bounds or uncovered.
    #[inline]
    pub fn get_depth_m(&self, pixel: IVec2) -> f32 {
        if pixel.as_uvec2().cmpge(self.camera.size.as_uvec2()).any() {
            return f32::INFINITY;
        }
        let (band, index) = self.locate_pixel(pixel);
        band.depths[index]
    }

    /// Returns the depth and sample at `pixel`, which must be in bounds.
    #[inline]
    pub fn get_sample(&self, pixel: IVec2) -> (f32, PackedSample) {
        let (band, index) = self.locate_pixel(pixel);
        (band.depths[index], band.samples[index])
    }
}
