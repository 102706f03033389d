//! A scene directory as a Bevy asset.

use std::path::PathBuf;

use bevy::asset::io::file::FileAssetReader;
use bevy::asset::io::{AssetSourceId, Reader};
use bevy::asset::{AssetLoader, LoadContext};
use bevy::prelude::*;

use crate::common::error::{Error, Result};
use crate::scene::{Scene, Stage};

/// A scene that the `AssetServer` loads from the path of its `scene.toml`, in the default asset source.
#[derive(Asset, TypePath)]
pub struct ForestAsset(pub Scene);

/// Inserts a [`Forest`](crate::scene::Forest) on this entity when the asset is loaded or modified.
#[derive(Component, Clone)]
#[require(Transform, Visibility)]
pub struct ForestRoot(pub Handle<ForestAsset>);

/// The asset that an entity's forest was spawned from.
#[derive(Component)]
struct SpawnedAsset(AssetId<ForestAsset>);

/// SQLite opens `trees.gpkg` by path, so the loader cannot use the asset source's reader.
#[derive(TypePath)]
struct ForestLoader {
    asset_directory: PathBuf,
}

impl AssetLoader for ForestLoader {
    type Asset = ForestAsset;
    type Settings = ();
    type Error = Error;

    async fn load(&self, _: &mut dyn Reader, (): &(), context: &mut LoadContext<'_>) -> Result<ForestAsset> {
        let path = context.path();
        if *path.source() != AssetSourceId::Default {
            return Err(Error::parameter("the scene's asset source", path.source(), "the default source"));
        }
        Scene::load(&self.asset_directory.join(path.path())).map(ForestAsset)
    }
}

pub(super) fn plugin(app: &mut App) {
    let file_path = app.get_added_plugins::<AssetPlugin>().first().map_or_default(|plugin| plugin.file_path.clone());
    app.init_asset::<ForestAsset>()
        .register_asset_loader(ForestLoader { asset_directory: FileAssetReader::get_base_path().join(file_path) })
        .add_systems(Update, spawn_loaded_forests.in_set(Stage::Load));
}

fn spawn_loaded_forests(
    mut commands: Commands,
    roots: Query<(Entity, &ForestRoot, Option<&SpawnedAsset>)>,
    assets: Res<Assets<ForestAsset>>,
    mut events: MessageReader<AssetEvent<ForestAsset>>,
) {
    let events: Vec<_> = events.read().collect();
    for (forest, ForestRoot(handle), spawned) in &roots {
        let is_current = spawned.is_some_and(|spawned| spawned.0 == handle.id())
            && !events.iter().any(|event| event.is_modified(handle));
        if let Some(ForestAsset(scene)) = assets.get(handle).filter(|_| !is_current) {
            let scene = scene.clone();
            commands.entity(forest).try_insert(SpawnedAsset(handle.id()));
            commands.queue(move |world: &mut World| scene.spawn_as_forest(world, forest));
        }
    }
}
