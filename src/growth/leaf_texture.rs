//! Generates greyscale textures of a species' leaf or needle sprays and clumps, which each tree tints.

use std::f32::consts::PI;

use bevy::math::{Vec2, Vec3};
use image::{Rgba, RgbaImage};

use crate::common::colour::Srgb;
use crate::common::random::SeededRng;
use crate::scene::species::{Foliage, LeafShape, Spray};

/// Mean linear value of the untinted leaf texels.
pub(super) const MEAN_ALBEDO: f32 = 0.5;
const TEXTURE_SIZE_PX: u32 = 256;
/// Twig colour, which becomes brown when multiplied by a green tint.
const TWIG_COLOUR: Vec3 = Vec3::new(0.55, 0.24, 0.3);
const CLUMP_COVERAGE: f32 = 0.5;

/// A square canvas with (0, 0) at the bottom left and (1, 1) at the top right.
struct CardCanvas<'a> {
    image: RgbaImage,
    foliage: &'a Foliage,
    rng: SeededRng,
    opaque_count: usize,
}

/// Generates one spray whose base is the midpoint of the bottom edge.
pub(super) fn generate_spray_image(foliage: &Foliage) -> RgbaImage {
    let mut canvas = CardCanvas::new(foliage);
    canvas.draw_spray(Vec2::new(0.5, 0.0), Vec2::Y);
    canvas.image
}

/// Generates many small sprays scattered in a disc.
pub(super) fn generate_clump_image(foliage: &Foliage) -> RgbaImage {
    let mut canvas = CardCanvas::new(foliage);
    let (size, coverage) = match foliage.spray {
        Spray::Single => (0.1, CLUMP_COVERAGE),
        Spray::Bare => (0.35, 0.3 * CLUMP_COVERAGE),
        _ => (0.27, CLUMP_COVERAGE),
    };
    for _ in 0..2000 {
        let outwards = canvas.rng.sample_direction();
        let axis = (outwards + 0.9 * canvas.rng.sample_direction()).normalize() * size;
        let centre = 0.5 + outwards * (0.5 - 0.45 * size) * canvas.rng.sample_unit().sqrt();
        canvas.draw_spray(centre - axis / 2.0, axis);
        if canvas.opaque_count as f32 > coverage * (TEXTURE_SIZE_PX * TEXTURE_SIZE_PX) as f32 {
            break;
        }
    }
    canvas.image
}

/// Returns a leaf's half-width relative to its length, at `length_fraction` from base (0) to tip (1).
fn compute_half_width(shape: LeafShape, length_fraction: f32) -> f32 {
    let compute_profile =
        |peak_power: f32, exponent: f32| (PI * length_fraction.powf(peak_power)).sin().max(0.0).powf(exponent);
    match shape {
        LeafShape::Oval => 0.32 * compute_profile(0.85, 0.8),
        LeafShape::Round => 0.48 * compute_profile(0.85, 0.55),
        LeafShape::Triangular => 0.4 * compute_profile(0.55, 1.0),
        LeafShape::Lanceolate => 0.13 * compute_profile(0.7, 0.9),
        LeafShape::Lobed => 0.33 * compute_profile(1.3, 0.7) * (0.62 + 0.38 * (4.5 * PI * length_fraction).sin().abs()),
        LeafShape::Palmate => 0.24 * compute_profile(1.0, 1.0),
    }
}

impl<'a> CardCanvas<'a> {
    fn new(foliage: &'a Foliage) -> Self {
        let [red, green, blue] = Srgb::from_linear(Vec3::splat(MEAN_ALBEDO)).0;
        let image = RgbaImage::from_pixel(TEXTURE_SIZE_PX, TEXTURE_SIZE_PX, Rgba([red, green, blue, 0]));
        Self { image, foliage, rng: SeededRng::new(foliage.leaf_percent.into(), 0x1eaf), opaque_count: 0 }
    }

    /// Fills a shape from `base` to `base + axis`. `get_colour` takes the axial and lateral coordinates as fractions of
    /// the length of `axis`.
    fn fill_shape(&mut self, base: Vec2, axis: Vec2, margin: f32, get_colour: impl Fn(f32, f32) -> Option<Vec3>) {
        let to_texel = |point: Vec2| {
            (point * TEXTURE_SIZE_PX as f32).as_uvec2().min(bevy::math::UVec2::splat(TEXTURE_SIZE_PX - 1))
        };
        let (first, last) = (to_texel(base.min(base + axis) - margin), to_texel(base.max(base + axis) + margin));
        let inverse_axis = axis / axis.length_squared();
        for (x, y) in (first.y..=last.y).flat_map(|y| (first.x..=last.x).map(move |x| (x, y))) {
            let point = (Vec2::new(x as f32, y as f32) + 0.5) / TEXTURE_SIZE_PX as f32 - base;
            let length_fraction = inverse_axis.dot(point);
            if let Some(colour) = (0.0..=1.0)
                .contains(&length_fraction)
                .then(|| get_colour(length_fraction, inverse_axis.perp_dot(point)))
                .flatten()
            {
                let ([red, green, blue], target) =
                    (Srgb::from_linear(colour).0, &mut self.image[(x, TEXTURE_SIZE_PX - 1 - y)]);
                self.opaque_count += usize::from(target[3] == 0);
                *target = Rgba([red, green, blue, 255]);
            }
        }
    }

    fn draw_line(&mut self, base: Vec2, axis: Vec2, width: f32, colour: Vec3) {
        let half_width = (width / 2.0).max(0.6 / TEXTURE_SIZE_PX as f32);
        let limit = half_width / axis.length();
        self.fill_shape(base, axis, half_width, |length_fraction, lateral_offset| {
            (lateral_offset.abs() <= limit * (1.0 - 0.4 * length_fraction)).then_some(colour)
        });
    }

    fn sample_leaf_colour(&mut self) -> Vec3 {
        MEAN_ALBEDO
            * self.rng.sample_range(0.62, 1.38)
            * (Vec3::ONE + self.rng.sample_symmetric(0.12) * Vec3::new(1.0, 0.1, -1.0))
    }

    fn draw_leaf(&mut self, base: Vec2, axis: Vec2) {
        let (shape, colour) = (self.foliage.shape, self.sample_leaf_colour());
        let blades: &[(f32, f32)] = match shape {
            LeafShape::Palmate => &[(-1.5, 0.5), (1.5, 0.5), (-0.72, 0.82), (0.72, 0.82), (0.0, 1.0)],
            _ => &[(0.0, 1.0)],
        };
        for &(angle, length) in blades {
            self.fill_shape(
                base,
                Vec2::from_angle(angle).rotate(axis) * length,
                0.5 * axis.length(),
                |length_fraction, lateral_offset| {
                    let fold_shading =
                        if lateral_offset.abs() < 0.014 { 1.3 } else { 1.0 + 0.1f32.copysign(lateral_offset) };
                    let vein_shading = 1.0 + 0.06 * (45.0 * (length_fraction - 0.8 * lateral_offset.abs())).sin();
                    (lateral_offset.abs() < 0.5 && lateral_offset.abs() <= compute_half_width(shape, length_fraction))
                        .then_some(colour * fold_shading * vein_shading)
                },
            );
        }
    }

    fn draw_spray(&mut self, base: Vec2, axis: Vec2) {
        let (size, leaf_fraction) = (axis.length(), self.foliage.leaf_percent as f32 / 100.0);
        // Each side shoot's relative offset along the main shoot, relative length and angle in radians.
        let side_shoots: &[(f32, f32, f32)] = match self.foliage.spray {
            Spray::Single => return self.draw_leaf(base, axis),
            Spray::Twig => &[(0.1, 0.52, 0.75), (0.38, 0.45, 0.7)],
            Spray::Feather => {
                &[(0.08, 0.52, 0.85), (0.27, 0.52, 0.85), (0.46, 0.44, 0.8), (0.64, 0.32, 0.75), (0.8, 0.18, 0.7)]
            }
            Spray::Brush => &[(0.15, 0.52, 0.62)],
            Spray::Rosettes | Spray::Bare => &[(0.08, 0.58, 0.8), (0.33, 0.52, 0.75), (0.6, 0.36, 0.65)],
        };
        let scale = 1.0 - 0.8 * leaf_fraction;
        for &(offset_fraction, length, angle) in side_shoots {
            for side in [-1.0, 1.0] {
                let rotation = Vec2::from_angle(side * (angle + self.rng.sample_symmetric(0.1)));
                let start = base + axis * (offset_fraction + self.rng.sample_symmetric(0.04)) * scale;
                let length = length * self.rng.sample_range(0.88, 1.05) * scale;
                self.draw_shoot(start, rotation.rotate(axis) * length, size);
            }
        }
        self.draw_shoot(base, axis * scale, size);
    }

    /// Draws a twig and its leaves, for a spray of length `size`.
    fn draw_shoot(&mut self, base: Vec2, axis: Vec2, size: f32) {
        let (spray, leaf_length) = (self.foliage.spray, size * self.foliage.leaf_percent as f32 / 100.0);
        self.draw_line(
            base,
            axis,
            size * 0.012,
            if spray == Spray::Bare { Vec3::splat(MEAN_ALBEDO) } else { TWIG_COLOUR },
        );
        let (spacing, bare_fraction) = match spray {
            Spray::Feather => (size * 0.007, 0.05),
            Spray::Brush => (size * 0.006, 0.45),
            Spray::Twig if self.foliage.shape == LeafShape::Lanceolate => (leaf_length * 0.2, 0.2),
            _ => (leaf_length * 0.42, 0.25),
        };
        let step_count = (axis.length() * (1.0 - bare_fraction) / spacing.max(0.003)) as usize + 1;
        for step in 0..=step_count {
            let length_fraction = bare_fraction + (1.0 - bare_fraction) * step as f32 / step_count as f32;
            let (position, side) = (base + axis * length_fraction, if step % 2 == 0 { 1.0 } else { -1.0 });
            let compute_leaf_axis = |angle: f32| Vec2::from_angle(angle).rotate(axis.normalize()) * leaf_length;
            let (colour, length) =
                (self.sample_leaf_colour() * (0.8 + 0.35 * length_fraction), self.rng.sample_range(0.75, 1.05));
            match spray {
                Spray::Feather | Spray::Brush => {
                    let angle = if spray == Spray::Feather {
                        self.rng.sample_range(0.7, 1.2)
                    } else {
                        self.rng.sample_range(0.05, 1.0)
                    };
                    self.draw_line(
                        position,
                        compute_leaf_axis(side * angle * (1.0 - 0.6 * length_fraction.powi(8))) * length,
                        size * 0.011,
                        colour,
                    );
                }
                Spray::Rosettes => {
                    for _ in 0..9 {
                        let angle = self.rng.sample_symmetric(PI);
                        self.draw_line(position, compute_leaf_axis(angle) * length, size * 0.007, colour);
                    }
                }
                Spray::Bare => {
                    let angle = side * self.rng.sample_range(0.4, 0.9);
                    self.draw_line(position, compute_leaf_axis(angle) * length, size * 0.008, colour);
                }
                _ => {
                    let angle = if step == step_count { 0.0 } else { side * self.rng.sample_range(0.6, 1.25) };
                    self.draw_leaf(position + 0.1 * compute_leaf_axis(angle), compute_leaf_axis(angle) * length * 0.9);
                }
            }
        }
    }
}
