//! A canopy raster, which shaders sample for ambient occlusion and to mask crowns in the ground image.

use std::sync::Arc;

use bevy::image::ImageAddressMode;
use bevy::prelude::*;
use bevy::render::render_resource::TextureFormat;
use image::{Rgba, RgbaImage};

use super::material::ForestBindings;
use super::upload::create_image_from_layers;
use super::{TreeAppearance, TreeStyle};
use crate::common::blur::box_blur;
use crate::geo::fill_ring;
use crate::scene::{Forest, ForestChanges, ForestTrees, Plot, Stage, TreeParts, TreeRef};

const MAX_CANOPY_HEIGHT_M: f32 = 80.0;
const MIN_PIXEL_SIZE_M: f32 = 0.5;
const MAX_SIDE_PX: f32 = 1024.0;
/// Padding around the plot, so that the map's edge pixels have no canopy.
const MARGIN_M: f32 = 40.0;
const SKY_RADIUS_M: f32 = 5.0;

#[derive(Component, Clone, Default)]
pub(crate) struct CanopyMap {
    origin: Vec2,
    pixel_size_m: f32,
    /// The channels are documented at `sample_canopy` in common.wesl.
    map: Arc<RgbaImage>,
}

pub(super) fn plugin(app: &mut App) {
    app.register_required_components::<Forest, CanopyMap>().add_systems(Update, update_canopy_maps.in_set(Stage::Grow));
}

impl CanopyMap {
    /// Returns the canopy cover, the canopy height and the photo's crown mask at `point`.
    pub fn sample_canopy(&self, point: Vec2) -> Vec3 {
        let pixel = ((point - self.origin) / self.pixel_size_m).as_uvec2();
        let [cover, height, crown, _] = self.map.get_pixel_checked(pixel.x, pixel.y).map_or([0; 4], |pixel| pixel.0);
        Vec3::new(cover.into(), f32::from(height) * MAX_CANOPY_HEIGHT_M, crown.into()) / 255.0
    }
}

pub(super) fn update_canopy_maps(
    mut forests: Query<(&Forest, &ForestChanges, Option<&ForestTrees>, &mut CanopyMap, &mut ForestBindings)>,
    (trees, style): (Query<TreeParts>, Res<TreeStyle>),
    mut images: ResMut<Assets<Image>>,
) {
    for (Forest { plot }, changes, members, mut canopy, mut bindings) in &mut forests {
        if !changes.has_changes() && !style.is_changed() {
            continue;
        }
        let visible_trees = trees
            .iter_many(members.map_or_default(ForestTrees::list_sorted_entities))
            .matched()
            .filter(|tree| style.get_appearance(*tree) != TreeAppearance::Hidden);
        *canopy = rasterise_canopy(plot, visible_trees, (!changes.is_spawned).then_some(&canopy.map));
        let scale = 1.0 / (canopy.pixel_size_m * UVec2::from(canopy.map.dimensions()).as_vec2());
        bindings.uniforms.canopy_from_scene = Vec4::from((scale, -canopy.origin * scale));
        let image =
            create_image_from_layers(&[vec![&canopy.map]], TextureFormat::Rgba8Unorm, ImageAddressMode::ClampToEdge);
        bindings.canopy_image = Some(images.add(image));
    }
}

fn rasterise_canopy<'a>(
    plot: &Plot,
    trees: impl Iterator<Item = TreeRef<'a>>,
    previous_map: Option<&RgbaImage>,
) -> CanopyMap {
    let pixel_m = MIN_PIXEL_SIZE_M.max(plot.get_bounds().size().max_element() / MAX_SIDE_PX);
    let bounds = plot.get_bounds().inflate(MARGIN_M + 4.0 * pixel_m);
    let size = (bounds.size() / pixel_m).ceil().as_uvec2();
    let (mut heights_m, mut ring) = (vec![0f32; size.element_product() as usize], Vec::new());
    for tree in trees {
        ring.clear();
        ring.extend(
            plot.georeference.frame.to_scene_ring(&tree.crown.outline).map(|point| (point - bounds.min) / pixel_m),
        );
        fill_ring(&ring, size, |span| {
            heights_m[span].iter_mut().for_each(|top_m| *top_m = top_m.max(tree.sizes.height_m.value as f32));
        });
    }
    let crown_mask: Vec<_> = heights_m.iter().map(|&height_m| f32::from(height_m > 0.0)).collect();
    let blur_channel = |channel: &[f32], radius_m: f32| {
        let mut channel = channel.to_vec();
        (0..2).for_each(|_| box_blur(&mut channel, size.x as usize, (radius_m / pixel_m).ceil() as usize));
        channel
    };
    let [cover, fine_cover, coarse_cover, blurred_heights_m] = [
        (&crown_mask, SKY_RADIUS_M),
        (&crown_mask, 0.5),
        (&crown_mask, 3.0 * SKY_RADIUS_M),
        (&heights_m, 3.0 * SKY_RADIUS_M),
    ]
    .map(|(channel, radius_m)| blur_channel(channel, radius_m));
    let map = RgbaImage::from_fn(size.x, size.y, |x, y| {
        let index = (y * size.x + x) as usize;
        let height = blurred_heights_m[index] / coarse_cover[index].max(0.01) / MAX_CANOPY_HEIGHT_M;
        // Narrow gaps between crowns are in shadow in the photo, so they are masked too.
        let floor_mask = (2.5 * fine_cover[index]).max(4.0 * cover[index] - 1.2);
        let mut pixel =
            Rgba([cover[index], height, floor_mask, fine_cover[index]].map(|fraction| (255.0 * fraction) as u8));
        // Preserve the previous mask, because the ground image still shows removed trees.
        pixel[2] = previous_map
            .and_then(|map| map.get_pixel_checked(x, y))
            .map_or(pixel[2], |previous| previous[2].max(pixel[2]));
        pixel
    });
    CanopyMap { origin: bounds.min, pixel_size_m: pixel_m, map: Arc::new(map) }
}
