//! Draws forests in any Bevy app, with the app's own cameras and lights. `docs/embedding.md` is the guide.

mod asset;
mod camera_view;
mod canopy;
mod ground;
mod material;
mod quality;
mod query;
mod style;
mod time_and_weather;
mod trees;
mod upload;

pub use asset::{ForestAsset, ForestRoot};
use bevy::prelude::*;
pub use ground::ForestGround;
pub use quality::Quality;
pub use query::{ForestHit, ForestQuery, TrunkContact};
pub use style::{TreeAppearance, TreeStyle};
pub use time_and_weather::TimeAndWeather;
pub(crate) use {
    camera_view::{CameraView, FixedViewport},
    canopy::CanopyMap,
    material::{ForestMaterial, LightingModel, RenderAssetStore, SceneUniforms, SurfaceKind},
    trees::{MeshCache, SpatialIndex},
    upload::{TriangleCount, VertexBuffers},
};

use crate::scene::{Forest, GrowthError};

/// Draws every [`Forest`] of the world. Add it after Bevy's `DefaultPlugins`.
///
/// ```no_run
/// use crownscape::bevy::prelude::*;
/// use crownscape::render::{ForestPlugin, ForestRoot};
/// use crownscape::scene::TreeSpec;
///
/// App::new()
///     .add_plugins((DefaultPlugins, ForestPlugin))
///     .add_systems(Startup, |mut commands: Commands, assets: Res<AssetServer>| {
///         commands.spawn(ForestRoot(assets.load("plot/scene.toml")));
///         commands.spawn((TreeSpec::new("oak", 24.0), Transform::from_xyz(80.0, 0.0, 0.0)));
///     })
///     .run();
/// ```
pub struct ForestPlugin;

impl Plugin for ForestPlugin {
    fn build(&self, app: &mut App) {
        crate::growth::add_missing_plugins(app);
        app.register_required_components::<Forest, Visibility>()
            .init_resource::<Quality>()
            .init_resource::<TreeStyle>()
            .add_observer(log_growth_error)
            .add_plugins((
                asset::plugin,
                material::plugin,
                time_and_weather::plugin,
                canopy::plugin,
                ground::plugin,
                trees::plugin,
            ));
    }
}

fn log_growth_error(insert: On<Insert<GrowthError>>, errors: Query<&GrowthError>) {
    if let Ok(GrowthError(error)) = errors.get(insert.entity) {
        warn!("entity {}: {error}", insert.entity);
    }
}
