//! Per-species textures, generated lazily and cached.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::{bark_texture, leaf_texture};
use crate::mesh::Texture;
use crate::scene::species::{Bark, Foliage, Species};

#[derive(Default)]
pub(super) struct SpeciesTextures {
    bark: OnceLock<Arc<Texture>>,
    spray: OnceLock<(Arc<Texture>, f32)>,
    clump: OnceLock<Arc<Texture>>,
}

impl SpeciesTextures {
    pub fn get_cached_texture(species: &Species) -> Arc<Self> {
        static TEXTURE_CACHE: LazyLock<Mutex<HashMap<(String, Bark, Foliage), Arc<SpeciesTextures>>>> =
            LazyLock::new(Mutex::default);
        let key = (species.id.clone(), species.bark.clone(), species.foliage.clone());
        TEXTURE_CACHE.lock().expect("texture cache mutex is not poisoned").entry(key).or_default().clone()
    }

    pub fn get_bark_texture(&self, species: &Species) -> Arc<Texture> {
        self.bark
            .get_or_init(|| Texture::new(format!("{}-bark", species.id), bark_texture::generate_image(&species.bark)))
            .clone()
    }

    /// Returns the spray texture and its opaque fraction.
    pub fn get_spray_texture(&self, species: &Species) -> (Arc<Texture>, f32) {
        let generate_texture = || {
            let texture =
                Texture::new(format!("{}-spray", species.id), leaf_texture::generate_spray_image(&species.foliage));
            let coverage = texture.compute_coverage();
            (texture, coverage)
        };
        self.spray.get_or_init(generate_texture).clone()
    }

    pub fn get_clump_texture(&self, species: &Species) -> Arc<Texture> {
        self.clump
            .get_or_init(|| {
                Texture::new(format!("{}-clump", species.id), leaf_texture::generate_clump_image(&species.foliage))
            })
            .clone()
    }
}
