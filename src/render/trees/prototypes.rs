//! Prototypes: the meshes and impostors shared by trees of the same species and similar proportions.

use std::sync::Arc;

use bevy::platform::collections::HashMap;
use bevy::prelude::*;
use bevy::render::render_resource::TextureFormat;
use image::RgbaImage;
use image::imageops::thumbnail;
use rayon::prelude::*;

use super::index::SpatialIndex;
use super::quadtree::{Billboard, build_billboard_mesh};
use crate::common::error::Result;
use crate::common::random::SeededRng;
use crate::growth::{
    BinRatios, Detail, GeneratedTree, ImpostorAtlas, ShapeBins, TreeMeasurements, generate_crown_outline,
};
use crate::mesh::{Texture, TexturedMesh};
use crate::render::material::{ForestMaterial, RenderAssetStore, SurfaceKind};
use crate::render::upload::{Drawable, create_array_image};
use crate::scene::species::{Library, Species};
use crate::scene::{GrowthError, Jobs, TreeRef};

/// The number of texture array layers that every adapter supports.
const MAX_PROTOTYPES: usize = 256;
const BIN_RATIOS: BinRatios = [2.2, 1.6, f64::INFINITY, 1.5];
/// The crown width multiplier for shared meshes, because leaf clusters have less coverage than individual leaves.
const CROWN_WIDTH_SCALE: f32 = 1.07;
const DETAIL_LEVELS: [Detail; 3] = [Detail::Medium, Detail::Low, Detail::Far];

/// Trees with equal keys share a prototype.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct PrototypeKey {
    /// The index in the species library.
    pub species_index: u16,
    pub is_leafless: bool,
    bins: ShapeBins,
}

impl PrototypeKey {
    pub fn new(species_index: u16, is_leafless: bool, tree: TreeRef, crown_width_m: f32) -> Self {
        Self { species_index, is_leafless, bins: ShapeBins::from_tree(tree, crown_width_m.into(), BIN_RATIOS) }
    }

    fn compute_distance(self, other: Self) -> i32 {
        let differences =
            self.bins.0.iter().zip(other.bins.0).map(|(value, other)| (i32::from(*value) - i32::from(other)).abs());
        differences.sum::<i32>()
            + 5 * i32::from(self.species_index != other.species_index)
            + 50 * i32::from(self.is_leafless != other.is_leafless)
    }
}

pub(super) struct TreePrototype {
    pub key: PrototypeKey,
    /// The `TreeInstance::size_m` at which the prototype has a scale of 1.
    pub size_m: Vec2,
    /// The impostor's radius and height.
    pub billboard_size_m: Vec2,
    pending_meshes: Vec<TexturedMesh>,
    /// One drawable per entry of `DETAIL_LEVELS`, followed by the impostor.
    drawables: Vec<Drawable>,
    colour_texture: Arc<Texture>,
    /// Mip levels starting at half resolution, which is sufficient for lighting.
    geometry_mipmaps: Vec<RgbaImage>,
}

impl TreePrototype {
    fn from_key(key: PrototypeKey, species: &Arc<Species>) -> Result<Self> {
        let [height_m, width_ratio, _, crown_ratio] =
            std::array::from_fn(|index| BIN_RATIOS[index].powi(key.bins.0[index].into()) as f32);
        let (width_m, seed) = (
            width_ratio * height_m,
            [0, 1, 3].iter().fold(0, |seed, &index| seed << 8 | u64::from(key.bins.0[index] as u8)),
        );
        let outline = generate_crown_outline(width_m, 0.16, &mut SeededRng::new(seed, 0));
        let area_m2 =
            outline.iter().zip(outline.iter().cycle().skip(1)).map(|(from, to)| from.perp_dot(*to) / 2.0).sum::<f32>();
        let dbh_cm =
            (species.allometry.predict_dbh_from_crown_width(width_m.into()) as f32).clamp(height_m, 2.0 * height_m);
        let sizes =
            TreeMeasurements { height_m, dbh_cm, crown_base_m: height_m * (1.0 - crown_ratio).max(0.08), outline };
        let tree = GeneratedTree::grow_fitted_tree(species, &sizes, 0.0, seed)?;
        let tree = if key.is_leafless { tree.into_leafless() } else { tree };
        let mut meshes = DETAIL_LEVELS.map(|detail| tree.build_mesh(detail)).to_vec();
        meshes[0].parts.iter_mut().for_each(|part| part.material.tint = Vec3::ONE);
        let ImpostorAtlas { size_m: billboard_size_m, colours, geometry } = ImpostorAtlas::from_mesh(&meshes[0]);
        let colours = Texture::new("impostors", colours);
        let downsample =
            |mip_level: &RgbaImage| Some(thumbnail(mip_level, mip_level.width() / 2, mip_level.height() / 2));
        let geometry =
            std::iter::successors(downsample(&geometry), downsample).take(colours.get_mipmaps().len()).collect();
        Ok(Self {
            key,
            size_m: Vec2::new(compute_equivalent_diameter_m(area_m2) / CROWN_WIDTH_SCALE, height_m),
            billboard_size_m,
            pending_meshes: meshes,
            drawables: Vec::new(),
            colour_texture: colours,
            geometry_mipmaps: geometry,
        })
    }

    /// Returns the mesh for `detail`, or the impostor if `detail` is `None`.
    pub fn get_drawable(&self, detail: Option<Detail>) -> &Drawable {
        &self.drawables[DETAIL_LEVELS.iter().position(|level| Some(*level) == detail).unwrap_or(DETAIL_LEVELS.len())]
    }
}

/// Returns the diameter of a circle of area `area_m2`.
pub(super) fn compute_equivalent_diameter_m(area_m2: f32) -> f32 {
    2.0 * (area_m2.abs() / std::f32::consts::PI).sqrt().max(0.05)
}

#[derive(Component, Default)]
pub(super) struct PrototypeCache {
    pub prototypes: Vec<TreePrototype>,
    /// The index of the nearest prototype for each requested key; `None` while no prototype exists.
    indices: HashMap<PrototypeKey, Option<u8>>,
    /// The number of prototypes that were generated, are being generated, or failed.
    requested_count: usize,
    /// Whether `indices` changed since the spatial index last read them.
    pub has_new_indices: bool,
    /// The material of every impostor.
    pub impostor_material: Handle<ForestMaterial>,
}

impl PrototypeCache {
    /// Registers the keys of `tree_counts`, and returns the new ones to generate, most frequent first.
    /// Keys beyond the capacity, and those being generated, map to the nearest existing prototype.
    pub fn register_keys(&mut self, tree_counts: HashMap<PrototypeKey, usize>) -> Vec<PrototypeKey> {
        let mut new_keys: Vec<_> = tree_counts.into_iter().filter(|(key, _)| !self.indices.contains_key(key)).collect();
        new_keys.sort_by_key(|&(key, tree_count)| (std::cmp::Reverse(tree_count), key));
        self.indices.extend(new_keys.iter().map(|&(key, _)| (key, find_nearest_prototype(&self.prototypes, key))));
        new_keys.truncate((MAX_PROTOTYPES - self.requested_count).div_ceil(2));
        self.requested_count += new_keys.len();
        new_keys.into_iter().map(|(key, _)| key).collect()
    }

    pub fn get_index(&self, key: PrototypeKey) -> Option<u8> {
        *self.indices.get(&key)?
    }

    fn add_prototypes(&mut self, prototypes: impl IntoIterator<Item = TreePrototype>) {
        self.prototypes.extend(prototypes);
        self.indices.iter_mut().for_each(|(key, index)| *index = find_nearest_prototype(&self.prototypes, *key));
        self.has_new_indices = true;
    }
}

fn find_nearest_prototype(prototypes: &[TreePrototype], key: PrototypeKey) -> Option<u8> {
    (0..prototypes.len()).min_by_key(|&index| key.compute_distance(prototypes[index].key)).map(|index| index as u8)
}

/// Generates the prototypes of `keys` in a background task. The result is discarded if `epoch` is stale on completion.
pub(super) fn start_prototype_task(
    jobs: &mut Jobs,
    forest: Entity,
    epoch: u32,
    keys: Vec<PrototypeKey>,
    library: Arc<Library>,
) {
    jobs.start_task(move || {
        let species: Vec<_> = library.iter().collect();
        let generate_prototype =
            |key: PrototypeKey| TreePrototype::from_key(key, species[usize::from(key.species_index)]);
        let (prototypes, failures): (Vec<_>, Vec<_>) =
            keys.into_par_iter().map(generate_prototype).partition(Result::is_ok);
        move |world: &mut World| {
            if world.get::<SpatialIndex>(forest).is_some_and(|index| index.epoch() == epoch) {
                let mut forest = world.entity_mut(forest);
                forest
                    .get_mut::<PrototypeCache>()
                    .expect("a forest has a cache")
                    .add_prototypes(prototypes.into_iter().flatten());
                if let Some(error) = failures.into_iter().find_map(Result::err) {
                    forest.insert(GrowthError(error));
                }
            }
        }
    });
}

pub(super) fn upload_prototypes(mut forests: Query<(Entity, &mut PrototypeCache)>, mut assets: RenderAssetStore) {
    for (forest, mut cache) in &mut forests {
        if cache.prototypes.iter().any(|prototype| !prototype.pending_meshes.is_empty()) {
            upload_pending_prototypes(forest, &mut cache, &mut assets);
        }
    }
}

fn upload_pending_prototypes(forest: Entity, cache: &mut PrototypeCache, assets: &mut RenderAssetStore) {
    let colours: Vec<_> = cache
        .prototypes
        .iter()
        .map(|prototype| {
            std::iter::once(&prototype.colour_texture.image).chain(prototype.colour_texture.get_mipmaps()).collect()
        })
        .collect();
    let geometry: Vec<_> =
        cache.prototypes.iter().map(|prototype| prototype.geometry_mipmaps.iter().collect()).collect();
    let mut material = ForestMaterial::new(SurfaceKind::Impostor, Some(forest));
    material.colour_atlas = Some(assets.images.add(create_array_image(&colours, TextureFormat::Rgba8UnormSrgb)));
    material.geometry_atlas = Some(assets.images.add(create_array_image(&geometry, TextureFormat::Rgba8Unorm)));
    let PrototypeCache { prototypes, impostor_material, .. } = cache;
    match assets.materials.contains(&*impostor_material) {
        true => assets.materials.insert(&*impostor_material, material).expect("the material handle is valid"),
        false => *impostor_material = assets.materials.add(material),
    }
    for (layer, prototype) in
        prototypes.iter_mut().enumerate().filter(|(_, prototype)| !prototype.pending_meshes.is_empty())
    {
        prototype.drawables =
            prototype.pending_meshes.drain(..).map(|mesh| Drawable::from_textured_mesh(mesh, forest, assets)).collect();
        let billboard =
            Billboard { stem_base: Vec3::ZERO, size_m: prototype.billboard_size_m, layer: layer as u8, tint: [255; 3] };
        prototype
            .drawables
            .push(Drawable(vec![(build_billboard_mesh(&[billboard], impostor_material, &mut assets.meshes), true)]));
    }
}
