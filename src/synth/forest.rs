//! A synthetic forest: a scene, its clutter objects and its ground classes.

use std::sync::Arc;

use bevy::math::{DAffine2, DVec2, Rect, UVec2, Vec2, Vec3};
use rayon::prelude::*;

use super::class::{GROUND_INSTANCE_ID, SemanticClass};
use super::clutter::{self, ClutterItem};
use super::cover::GroundCover;
use super::recipe::Recipe;
use super::settings::{GroundValues, StandValues};
use super::site::SiteLayout;
use super::trees;
use crate::common::random::SeededRng;
use crate::growth::build_ground_mesh;
use crate::mesh::TexturedMesh;
use crate::scene::{Ground, LocalFrame, Plot, Scene, SurveyedArea, Terrain, Tree};
use crate::sensor::{Camera, Daylight, OpticsSettings, SoftwareRenderer};

const SCENE_PIXEL_M: f32 = 0.05;
/// The maximum scene area with clutter. Above this area, clutter is below the ground texture's resolution.
const MAX_CLUTTER_AREA_HA: f32 = 50.0;

/// The clutter objects and ground classes of a synthetic forest.
pub(super) struct ClutterAndCover {
    clutter: Vec<ClutterItem>,
    /// The class of each pixel of the ground texture.
    cover_classes: Vec<SemanticClass>,
}

/// The region to generate, in scene x and z.
pub(super) struct ForestExtent {
    pub tree_bounds: Rect,
    pub ground_bounds: Rect,
    pub pixel_m: f32,
    pub has_clutter: bool,
}

pub(super) fn generate_forest(
    recipe: &Recipe,
    stand: StandValues,
    ground: GroundValues,
    extent: &ForestExtent,
    seed: u64,
) -> (Scene, ClutterAndCover) {
    let create_rng = |key| SeededRng::new(seed, key);
    let site = SiteLayout::new(ground, extent.ground_bounds.size().min_element(), &mut create_rng(1));
    let size =
        (extent.ground_bounds.size() / extent.pixel_m).as_uvec2().clamp(UVec2::ONE, UVec2::splat(Ground::MAX_SIDE_PX));
    let ((image, cover_classes), trees) = rayon::join(
        || GroundCover::new(&site, &mut create_rng(2)).render_texture(extent.ground_bounds, size),
        || trees::generate_trees(recipe, stand, &site, extent.tree_bounds, &LocalFrame::IDENTITY, &mut create_rng(3)),
    );
    let (pixel_m, total_bounds) =
        ((extent.ground_bounds.size() / size.as_vec2()).as_dvec2(), extent.tree_bounds.union(extent.ground_bounds));
    let map_from_pixel = DAffine2::from_scale_angle_translation(
        pixel_m * DVec2::new(1.0, -1.0),
        0.0,
        LocalFrame::IDENTITY.map_from_scene(extent.ground_bounds.min),
    );
    let ground = Ground { image: Arc::new(image), map_from_pixel };
    let plot = Plot {
        terrain: Arc::new(
            site.generate_terrain(2.0 * total_bounds.min.abs().max(total_bounds.max.abs()).max_element()),
        ),
        library: Arc::new(recipe.library.clone()),
        ..Plot::new(
            LocalFrame::IDENTITY,
            ground,
            SurveyedArea::from_bounds(extent.tree_bounds, &LocalFrame::IDENTITY),
            seed >> 1,
        )
    };
    let clutter = if extent.has_clutter {
        clutter::scatter_clutter(&site, extent.ground_bounds, &mut create_rng(4))
    } else {
        Vec::new()
    };
    (Scene { plot, trees }, ClutterAndCover { clutter, cover_classes })
}

impl ClutterAndCover {
    /// Returns the cover class of `ground` at `point` (scene x and z).
    pub fn get_cover_class(&self, ground: &Ground, point: Vec2) -> SemanticClass {
        let scale = DVec2::new(ground.map_from_pixel.matrix2.x_axis.x, ground.map_from_pixel.matrix2.y_axis.y);
        let pixel = ((LocalFrame::IDENTITY.map_from_scene(point) - ground.map_from_pixel.translation) / scale)
            .min(ground.size() - 1.0)
            .as_uvec2();
        self.cover_classes[(pixel.y * ground.image.width() + pixel.x) as usize]
    }

    /// Calls `draw` with the mesh, base position and instance ID of each clutter item whose bounding box passes
    /// `is_relevant`.
    pub fn draw_clutter(
        &self,
        terrain: &Terrain,
        is_relevant: impl Fn([Vec3; 2]) -> bool + Sync,
        draw: impl Fn(&TexturedMesh, Vec3, u32) + Sync,
    ) {
        self.clutter.par_iter().for_each(|item| {
            let base_position = terrain.point_at(item.position);
            if is_relevant([base_position - item.get_bounding_radius_m(), base_position + item.get_bounding_radius_m()])
            {
                draw(&item.build_mesh(terrain.normal_at(item.position)), base_position, item.class.to_instance_id());
            }
        });
    }
}

fn compute_square_bounds(area_ha: f64) -> Rect {
    Rect::from_center_size(Vec2::ZERO, Vec2::splat(100.0 * area_ha.sqrt() as f32))
}

/// Generates only the trees of a square forest of `area_ha`.
pub(super) fn generate_stand_trees(recipe: &Recipe, area_ha: f64, seed: u64) -> Vec<Tree> {
    let (mut rng, bounds) = (SeededRng::new(seed, 0), compute_square_bounds(area_ha));
    let site = SiteLayout::new(recipe.ground.sample_values(&mut rng), bounds.width(), &mut rng);
    trees::generate_trees(recipe, recipe.stand.sample_values(&mut rng), &site, bounds, &LocalFrame::IDENTITY, &mut rng)
}

/// Generates a square forest of `area_ha`. A scene contains only trees, so clutter is baked into its ground texture.
pub fn generate_scene(recipe: &Recipe, area_ha: f64, seed: u64) -> Scene {
    let mut rng = SeededRng::new(seed, 0x5ce);
    let bounds = compute_square_bounds(area_ha);
    let extent = ForestExtent {
        tree_bounds: bounds,
        ground_bounds: bounds,
        pixel_m: SCENE_PIXEL_M.max(bounds.width() / 2048.0),
        has_clutter: area_ha as f32 <= MAX_CLUTTER_AREA_HA,
    };
    let (mut scene, surroundings) = generate_forest(
        recipe,
        recipe.stand.sample_values(&mut rng),
        recipe.ground.sample_values(&mut rng),
        &extent,
        rng.next_seed(),
    );
    let plot = &scene.plot;
    let size = plot.ground.size().as_ivec2();
    let camera = Camera::new(Vec3::ZERO, Vec3::NEG_Y, size, bounds.width() / size.x as f32);
    let render_pass =
        SoftwareRenderer::new(camera, Daylight::new(90.0, 0.0, 1.0), &camera.compute_footprint_corners(0.0));
    render_pass.add_ground(&build_ground_mesh(plot, 4.0), GROUND_INSTANCE_ID);
    surroundings.draw_clutter(
        &plot.terrain,
        |_| true,
        |mesh, base_position, instance_id| drop(render_pass.add_mesh(mesh, base_position, instance_id)),
    );
    let image = Arc::new(OpticsSettings::default().render_image(&render_pass.shade_image(Vec3::ZERO)));
    scene.plot.ground.image = image;
    scene
}
