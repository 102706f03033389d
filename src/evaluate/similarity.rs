//! Image similarity (PSNR and SSIM) between each crown in the aerial image and a top view of its generated tree.
//!
//! The ground is not rendered, because its texture is the reference image. The sun position and the exposure
//! are unknown, so the lighting is overcast and one gain matches the mean luminance of all crowns.

use bevy::math::{DVec2, Rect, Vec2, Vec3, Vec3Swizzles};
use geo::{BoundingRect, Contains};
use rayon::prelude::*;
use serde::Serialize;

use crate::common::blur::box_blur;
use crate::common::colour::{Srgb, compute_luminance};
use crate::common::error::Result;
use crate::common::statistics::compute_mean;
use crate::growth::{Detail, GeneratedTree};
use crate::scene::{Plot, Scene, Tree};
use crate::sensor::{Camera, Daylight, RadianceImage, SoftwareRenderer};

/// In a larger scene, only the crowns of a central square this wide are compared.
const MAX_WINDOW_PX: f32 = 2048.0;
/// SSIM's window is 7 pixels wide, with the standard constants (Wang et al. 2004).
const SSIM_RADIUS: usize = 3;
const SSIM_CONSTANTS: [f32; 2] = [0.01 * 0.01, 0.03 * 0.03];

/// Means over the crowns, each within its outline.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ImageSimilarity {
    /// The peak signal-to-noise ratio of the sRGB values.
    pub psnr_db: f64,
    /// The structural similarity of the luminance.
    pub ssim: f64,
}

/// The pixels in one crown's bounding box, as (reference colour, rendered colour, is inside the outline).
struct CrownPatch {
    width_px: usize,
    pixels: Vec<(Vec3, Vec3, bool)>,
}

impl ImageSimilarity {
    /// Returns `None` if the scene has no imagery or no trees.
    pub(super) fn from_scene(Scene { plot, trees }: &Scene) -> Result<Option<Self>> {
        if !plot.imagery.is_available {
            return Ok(None);
        }
        let pixel_m =
            plot.get_ground_point(Vec2::ZERO).distance(plot.get_ground_point(Vec2::X)) / plot.ground.size().x as f32;
        let window = plot
            .get_bounds()
            .intersect(Rect::from_center_size(plot.get_focus_bounds().center(), Vec2::splat(MAX_WINDOW_PX * pixel_m)));
        let camera = Camera::new(
            window.center().extend(0.0).xzy(),
            Vec3::NEG_Y,
            (window.size() / pixel_m).ceil().as_ivec2(),
            pixel_m,
        );
        let render_pass =
            SoftwareRenderer::new(camera, Daylight::new(90.0, 0.0, 1.0), &camera.compute_footprint_corners(0.0));
        let trees: Vec<_> =
            trees.iter().filter(|tree| window.contains(plot.get_stem_base(tree.position).xz())).collect();
        let draw_tree = |tree: &&Tree| {
            let mesh = GeneratedTree::from_tree(tree, plot, 3.0 * pixel_m)?.build_mesh(Detail::High);
            render_pass.add_mesh(&mesh, plot.get_stem_base(tree.position), 1);
            Ok(())
        };
        trees.par_iter().try_for_each(draw_tree)?;
        let radiance_image = render_pass.shade_image(Vec3::new(0.01, 0.015, 0.008));

        let patches: Vec<_> =
            trees.par_iter().filter_map(|tree| CrownPatch::from_tree(tree, plot, &radiance_image)).collect();
        let compute_mean_luminance = |select_colour: fn(&(Vec3, Vec3, bool)) -> Vec3| {
            compute_mean(
                patches
                    .iter()
                    .flat_map(|patch| &patch.pixels)
                    .filter(|pixel| pixel.2)
                    .map(|pixel| compute_luminance(select_colour(pixel)).into()),
            )
        };
        let Some(gain) = compute_mean_luminance(|pixel| pixel.0)
            .zip(compute_mean_luminance(|pixel| pixel.1))
            .map(|(image, render)| (image / render) as f32)
        else {
            return Ok(None);
        };
        let scores: Vec<_> = patches.iter().filter_map(|patch| patch.compute_similarity(gain)).collect();
        Ok(compute_mean(scores.iter().map(|score| score.psnr_db))
            .zip(compute_mean(scores.iter().map(|score| score.ssim)))
            .map(|(psnr_db, ssim)| Self { psnr_db, ssim }))
    }
}

impl CrownPatch {
    fn from_tree(tree: &Tree, plot: &Plot, radiance_image: &RadianceImage) -> Option<Self> {
        let (ground, camera, pixel_from_map) =
            (&plot.ground, radiance_image.camera, plot.ground.map_from_pixel.inverse());
        let outline = geo::MapCoords::map_coords(&tree.crown.outline, |point| {
            geo::Coord::from(pixel_from_map.transform_point2(point.x_y().into()).to_array())
        });
        let bounds = outline.bounding_rect()?;
        let [first, last] = [bounds.min(), bounds.max()]
            .map(|corner| DVec2::from(corner.x_y()).clamp(DVec2::ZERO, ground.size() - 1.0).as_uvec2());
        let sample_pixel = |(x, y): (u32, u32)| {
            let centre = DVec2::new(x.into(), y.into()) + 0.5;
            let point = plot.georeference.frame.scene_from_map(ground.map_from_pixel.transform_point2(centre));
            let render_pixel = camera
                .project_point(point.extend(0.0).xzy())
                .xy()
                .as_ivec2()
                .clamp(bevy::math::IVec2::ZERO, camera.size - 1);
            let is_inside = outline.contains(&geo::Point::from(centre.to_array()));
            (
                Srgb(ground.image[(x, y)].0).to_linear(),
                radiance_image.radiance[(render_pixel.y * camera.size.x + render_pixel.x) as usize],
                is_inside,
            )
        };
        let pixels =
            (first.y..=last.y).flat_map(|y| (first.x..=last.x).map(move |x| (x, y))).map(sample_pixel).collect();
        Some(Self { width_px: (last.x - first.x + 1) as usize, pixels })
    }

    fn compute_similarity(&self, gain: f32) -> Option<ImageSimilarity> {
        let encode_srgb = |linear: Vec3| Vec3::from(Srgb::from_linear(linear).0.map(f32::from)) / 255.0;
        let pairs: Vec<_> =
            self.pixels.iter().map(|&(image, render, _)| [encode_srgb(image), encode_srgb(gain * render)]).collect();
        let compute_local_mean = |compute_term: fn(f32, f32) -> f32| {
            let mut values: Vec<_> = pairs
                .iter()
                .map(|&[image, render]| compute_term(compute_luminance(image), compute_luminance(render)))
                .collect();
            box_blur(&mut values, self.width_px, SSIM_RADIUS);
            values
        };
        let [a, b, squares, products] =
            [|a, _| a, |_, b| b, |a, b| a * a + b * b, |a, b| a * b].map(compute_local_mean);
        let compute_ssim = |index: usize| {
            let ([c1, c2], product, square) =
                (SSIM_CONSTANTS, a[index] * b[index], a[index] * a[index] + b[index] * b[index]);
            f64::from(
                (2.0 * product + c1) * (2.0 * (products[index] - product) + c2)
                    / ((square + c1) * (squares[index] - square + c2)),
            )
        };
        let iter_inside_indices = || (0..pairs.len()).filter(|&index| self.pixels[index].2);
        let squared_error = compute_mean(
            iter_inside_indices().map(|index| f64::from(pairs[index][0].distance_squared(pairs[index][1]) / 3.0)),
        )?;
        Some(ImageSimilarity {
            psnr_db: -10.0 * squared_error.max(1e-10).log10(),
            ssim: compute_mean(iter_inside_indices().map(compute_ssim))?,
        })
    }
}
