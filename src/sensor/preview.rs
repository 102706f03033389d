//! A preview image of one mesh on a uniform background.

use bevy::math::{IVec2, Vec3};
use image::RgbImage;

use super::{Camera, Daylight, OpticsSettings, SoftwareRenderer};
use crate::mesh::{TexturedMesh, compute_box_corners};

const BACKGROUND_COLOUR: Vec3 = Vec3::new(0.62, 0.66, 0.7);
const MARGIN_FACTOR: f32 = 1.06;

/// The camera direction of a preview.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum PreviewDirection {
    /// From the south.
    Side,
    /// From above, with north up.
    Top,
}

/// Renders `model` from `view_direction`, scaled to fill an image of `size`.
pub fn render_preview(model: &TexturedMesh, view_direction: PreviewDirection, size: IVec2) -> RgbImage {
    let bounds @ [low, high] = model.compute_bounds();
    let (forward, gain) = match view_direction {
        PreviewDirection::Side => (Vec3::new(0.0, -0.05, -1.0), 1.6),
        PreviewDirection::Top => (Vec3::NEG_Y, 1.5),
    };
    let mut camera = Camera::new(low.midpoint(high), forward, size, 1.0);
    camera.pixel_size_m = MARGIN_FACTOR * (camera.project_bounds(bounds).size() / size.as_vec2()).max_element();
    let renderer = SoftwareRenderer::new(camera, Daylight::new(42.0, 225.0, 0.25), &compute_box_corners(bounds));
    renderer.add_mesh(model, Vec3::ZERO, 1);
    OpticsSettings { gain: Vec3::splat(gain), ..OpticsSettings::default() }
        .render_image(&renderer.shade_image(BACKGROUND_COLOUR * 1.5 / gain))
}
