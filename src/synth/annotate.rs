//! Derives a photo's labels from the sensor's output buffers.

use bevy::math::{IVec2, Vec2, Vec3, Vec3A, Vec3Swizzles};
use geo::{Area, BoundingRect, MultiPolygon, Polygon};
use image::{GrayImage, ImageBuffer, Luma, RgbImage};
use rayon::prelude::*;

use super::class::SemanticClass;
use super::label::{CrownLabel, Ring, TreeLabel};
use super::outline::trace_outlines;
use super::photo::{FramedTree, SyntheticPhoto, to_instance_id};
use crate::common::error::Result;
use crate::scene::Tree;

/// Minimum visible fraction and pixel area for a crown to get an outline.
const MIN_VISIBLE_FRACTION: f32 = 0.25;
const MIN_AREA_PX: f64 = 24.0;
const CROP_PX: u32 = 64;
const CROP_SCALE: f32 = 1.5;
const NODATA_GREY: [u8; 3] = [115; 3];
const CROPS_PER_ROW: u32 = 32;
/// The maximum row count of the crop atlas, limited by JPEG's maximum image height.
const MAX_CROP_ROWS: u32 = 1023;

/// A photo, with the label ID and category of each tree.
pub(super) struct Annotator<'a> {
    photo: &'a SyntheticPhoto,
    /// Indexed by instance ID: the label ID (1-based, over the trees in the frame) and the category.
    ids_and_categories: Vec<(u32, usize)>,
}

fn extract_exterior_ring(polygon: &Polygon) -> Ring {
    polygon.exterior().coords().skip(1).map(|point| [point.x as f32, point.y as f32]).collect()
}

/// Samples `image` at `point`. Several times faster than the `image` crate's sampler, which calls libm to round.
fn sample_bilinear(image: &RgbImage, point: Vec2) -> Option<[u8; 3]> {
    let (pixel, fraction) = (point.as_uvec2(), point - point.as_ivec2().as_vec2());
    (point.min_element() >= 0.0 && pixel.x + 1 < image.width() && pixel.y + 1 < image.height()).then(|| {
        let get_texel = |right, down| Vec3A::from(image[(pixel.x + right, pixel.y + down)].0.map(f32::from));
        let colour = get_texel(0, 0)
            .lerp(get_texel(1, 0), fraction.x)
            .lerp(get_texel(0, 1).lerp(get_texel(1, 1), fraction.x), fraction.y);
        (colour + 0.5).to_array().map(|band| band as i32 as u8)
    })
}

fn round_to_thousandths<const N: usize>(values: [f32; N]) -> [f32; N] {
    values.map(|value| (value * 1000.0).round() / 1000.0)
}

impl<'a> Annotator<'a> {
    pub fn new(photo: &'a SyntheticPhoto, get_category: impl Fn(&Tree) -> Result<usize>) -> Result<Self> {
        let trees = &photo.scene.trees;
        let mut ids_and_categories = vec![(0, 0); trees.len() + 1];
        for (&FramedTree { index, .. }, id) in photo.framed_trees.iter().zip(1..) {
            ids_and_categories[to_instance_id(index) as usize] = (id, get_category(&trees[index])?);
        }
        Ok(Self { photo, ids_and_categories })
    }

    /// Returns the label ID of `instance_id`, or 0 for a non-tree instance ID.
    pub fn get_label_id(&self, instance_id: u32) -> u32 {
        self.ids_and_categories.get(instance_id as usize).map_or(0, |entry| entry.0)
    }

    /// The labels of the outlined crowns, and of the trees too occluded to outline.
    pub fn label_trees(&self) -> (Vec<CrownLabel<TreeLabel>>, Vec<TreeLabel>) {
        self.photo.framed_trees.par_iter().with_max_len(16).partition_map(|framed_tree| {
            let (tree, polygons) = self.label_tree(framed_tree);
            match polygons.bounding_rect().filter(|_| polygons.unsigned_area() >= MIN_AREA_PX) {
                None => rayon::iter::Either::Right(tree),
                Some(bounds) => rayon::iter::Either::Left(CrownLabel {
                    category: self.ids_and_categories[to_instance_id(framed_tree.index) as usize].1,
                    bbox: [bounds.min().x, bounds.min().y, bounds.max().x, bounds.max().y].map(|side| side as f32),
                    area_px: polygons.unsigned_area() as f32,
                    polygon: extract_exterior_ring(&polygons.0[0]),
                    other_pieces: polygons.0[1..].iter().map(extract_exterior_ring).collect(),
                    tree,
                }),
            }
        })
    }

    fn label_tree(
        &self,
        FramedTree { index, silhouette, parameters, branch_points }: &FramedTree,
    ) -> (TreeLabel, MultiPolygon) {
        let SyntheticPhoto { scene, radiance_image, .. } = self.photo;
        let (plot, tree, camera, window) =
            (&scene.plot, &scene.trees[*index], radiance_image.camera, silhouette.window);
        let get_unoccluded_coverage =
            |pixel: IVec2| silhouette.coverage[(pixel - window.min).dot(IVec2::new(1, window.width())) as usize];
        let get_visible_coverage = |pixel: IVec2| {
            f32::from(
                radiance_image.instance_ids[(pixel.y * camera.size.x + pixel.x) as usize] == to_instance_id(*index),
            )
        };
        let pixels =
            (window.min.y..window.max.y).flat_map(|y| (window.min.x..window.max.x).map(move |x| IVec2::new(x, y)));
        // Without occlusion, each pixel with a coverage of at least 0.5 would be labelled with this tree.
        let unoccluded_pixel_count = silhouette.coverage.iter().filter(|&&cover| cover >= 0.5).count();
        let visible_fraction =
            (pixels.map(get_visible_coverage).sum::<f32>() / unoccluded_pixel_count.max(1) as f32).min(1.0);
        let polygons = if visible_fraction >= MIN_VISIBLE_FRACTION {
            trace_outlines(window, camera.size, get_visible_coverage)
        } else {
            Vec::new()
        };
        let (stem_base, height_m) = (plot.get_stem_base(tree.position), tree.sizes.height_m.value as f32);
        let label = TreeLabel {
            id: self.get_label_id(to_instance_id(*index)),
            species: tree.taxon.name.clone(),
            group: plot.library.resolve_name(&tree.taxon.name).0.group,
            position_m: round_to_thousandths([stem_base.x, -stem_base.z, stem_base.y]),
            foot_px: round_to_thousandths(camera.project_point(stem_base).xy().into()),
            top_px: round_to_thousandths(camera.project_point(stem_base + height_m * Vec3::Y).xy().into()),
            height_m,
            dbh_cm: tree.sizes.dbh_cm.value as f32,
            crown_width_m: tree.crown.width_m as f32,
            crown_base_m: tree.sizes.crown_base_m as f32,
            visible_share: visible_fraction,
            whole_polygon: trace_outlines(window, camera.size, get_unoccluded_coverage)
                .first()
                .map(extract_exterior_ring)
                .unwrap_or_default(),
            parameters: parameters.clone(),
            attributes: tree.attributes.iter().map(|(name, cell)| (name.to_string(), cell.clone())).collect(),
            branch_points_m: branch_points
                .iter()
                .map(|node| round_to_thousandths([node.position.x, -node.position.z, node.position.y, node.radius_m]))
                .collect(),
        };
        (label, MultiPolygon(polygons))
    }

    pub fn build_instance_mask(&self) -> ImageBuffer<Luma<u16>, Vec<u16>> {
        let ids = self
            .photo
            .radiance_image
            .instance_ids
            .iter()
            .map(|&instance_id| self.get_label_id(instance_id) as u16)
            .collect();
        ImageBuffer::from_raw(self.photo.image.width(), self.photo.image.height(), ids)
            .expect("the buffer has one ID per pixel")
    }

    pub fn build_class_mask(&self) -> GrayImage {
        let SyntheticPhoto { scene, surroundings, radiance_image, image, .. } = self.photo;
        let classify_pixel = |(point, &instance_id): (Vec3, &u32)| match SemanticClass::decode_instance_id(instance_id)
        {
            Some(0) => surroundings.get_cover_class(&scene.plot.ground, point.xz()) as u8,
            Some(class) => class,
            None if instance_id == 0 => 0,
            None => SemanticClass::FIRST_TREE + self.ids_and_categories[instance_id as usize].1 as u8,
        };
        let classes = radiance_image.unproject_pixels().zip(&radiance_image.instance_ids).map(classify_pixel).collect();
        GrayImage::from_raw(image.width(), image.height(), classes).expect("the buffer has one class per pixel")
    }

    /// The height above ground of the surface at each pixel.
    pub fn compute_canopy_heights_m(&self) -> Vec<f32> {
        let terrain = &self.photo.scene.plot.terrain;
        self.photo
            .radiance_image
            .unproject_pixels()
            .map(|point| (point.y - terrain.height_at(point.xz())).max(0.0))
            .collect()
    }

    /// An atlas of each crown's TPRN input crop, row-major in the order of `crowns`.
    pub fn build_crop_atlas(&self, crowns: &[CrownLabel<TreeLabel>]) -> RgbImage {
        let image = &self.photo.image;
        let row_count = (crowns.len() as u32).div_ceil(CROPS_PER_ROW).clamp(1, MAX_CROP_ROWS);
        let mut atlas = RgbImage::new(CROP_PX * CROPS_PER_ROW, CROP_PX * row_count);
        atlas.par_chunks_mut((3 * CROP_PX * CROPS_PER_ROW) as usize).enumerate().for_each(|(y, line)| {
            let row = crowns.iter().skip(y / CROP_PX as usize * CROPS_PER_ROW as usize);
            for (line, &CrownLabel { bbox: [left, top, right, bottom], .. }) in
                line.chunks_mut(3 * CROP_PX as usize).zip(row)
            {
                let side = CROP_SCALE * (right - left).max(bottom - top);
                let to_source_coordinate =
                    |centre: f32, step: usize| centre - 0.5 + side * ((step as f32 + 0.5) / CROP_PX as f32 - 0.5);
                for (x, target) in line.chunks_mut(3).enumerate() {
                    let point = Vec2::new(
                        to_source_coordinate(left.midpoint(right), x),
                        to_source_coordinate(top.midpoint(bottom), y % CROP_PX as usize),
                    );
                    target.copy_from_slice(&sample_bilinear(image, point).unwrap_or(NODATA_GREY));
                }
            }
        });
        atlas
    }
}
