//! An image with its mipmaps.

use std::sync::{Arc, LazyLock, OnceLock};

use image::{Rgba, RgbaImage};

use crate::common::colour::Srgb;

/// Minimum mip level size; smaller levels have too few texels to preserve alpha coverage.
const MIN_MIP_SIZE_PX: u32 = 8;

/// An sRGB texture. Texels with alpha ≥ 128 are opaque.
pub struct Texture {
    /// File stem of the texture in exports.
    pub name: String,
    /// The full-resolution image (mip level 0).
    pub image: RgbaImage,
    mip_levels: OnceLock<Vec<RgbaImage>>,
}

impl Texture {
    /// Creates a texture from `image`; mipmaps are generated lazily.
    pub fn new(name: impl Into<String>, image: RgbaImage) -> Arc<Self> {
        Arc::new(Self { name: name.into(), image, mip_levels: OnceLock::new() })
    }

    /// Returns the shared 1×1 white texture.
    pub fn get_white() -> Arc<Self> {
        static BLANK: LazyLock<Arc<Texture>> =
            LazyLock::new(|| Texture::new("blank", RgbaImage::from_pixel(1, 1, Rgba([255; 4]))));
        BLANK.clone()
    }

    /// Returns the fraction of texels that are opaque.
    pub fn compute_coverage(&self) -> f32 {
        compute_image_coverage(&self.image)
    }

    /// Returns mip `level`, clamped to the last level. All levels have the same alpha coverage.
    pub fn get_mip_level(&self, level: usize) -> &RgbaImage {
        if level == 0 {
            return &self.image;
        }
        self.get_mipmaps().get(level - 1).or(self.get_mipmaps().last()).unwrap_or(&self.image)
    }

    /// Returns mip levels 1 and above, generating them on first use.
    pub fn get_mipmaps(&self) -> &[RgbaImage] {
        self.mip_levels.get_or_init(|| {
            let compute_next_level = |image: &RgbaImage| {
                (image.width().min(image.height()) >= 2 * MIN_MIP_SIZE_PX).then(|| downsample_by_half(image))
            };
            let mut levels: Vec<_> =
                std::iter::successors(compute_next_level(&self.image), compute_next_level).collect();
            let coverage = self.compute_coverage();
            if coverage < 1.0 {
                levels.iter_mut().for_each(|level| restore_alpha_coverage(level, coverage));
            }
            levels
        })
    }
}

fn compute_image_coverage(image: &RgbaImage) -> f32 {
    image.pixels().filter(|texel| texel[3] >= 128).count() as f32 / image.pixels().len() as f32
}

fn downsample_by_half(image: &RgbaImage) -> RgbaImage {
    RgbaImage::from_fn(image.width() / 2, image.height() / 2, |x, y| {
        let texels = [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(dx, dy)| image[(2 * x + dx, 2 * y + dy)].0);
        let sum =
            texels.iter().map(|&[red, green, blue, _]| Srgb([red, green, blue]).to_linear()).sum::<bevy::math::Vec3>();
        let [red, green, blue] = Srgb::from_linear(sum / 4.0).0;
        Rgba([red, green, blue, (texels.iter().map(|texel| u32::from(texel[3])).sum::<u32>() / 4) as u8])
    })
}

/// Rescales alpha to match `coverage`. Averaging alone would make alpha-tested foliage vanish with distance.
fn restore_alpha_coverage(image: &mut RgbaImage, coverage: f32) {
    let mut alphas: Vec<_> = image.pixels().map(|texel| texel[3]).collect();
    let transparent_count = (((1.0 - coverage) * alphas.len() as f32) as usize).min(alphas.len() - 1);
    let alpha_threshold = u32::from(*alphas.select_nth_unstable(transparent_count).1).max(1);
    image.pixels_mut().for_each(|texel| texel[3] = (u32::from(texel[3]) * 128 / alpha_threshold).min(255) as u8);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::random::SeededRng;

    #[test]
    fn mipmaps_preserve_alpha_coverage_of_sparse_texture() {
        let mut rng = SeededRng::new(1, 1);
        let speckles = RgbaImage::from_fn(256, 256, |_, _| Rgba([0, 0, 0, 255 * u8::from(rng.sample_bool(0.3))]));
        let texture = Texture::new("speckles", speckles);
        assert_eq!(texture.get_mipmaps().len(), 5);
        for level in &texture.get_mipmaps()[1..] {
            assert!(
                (0.28..0.42).contains(&compute_image_coverage(level)),
                "{} at {} texels",
                compute_image_coverage(level),
                level.width()
            );
        }
    }
}
