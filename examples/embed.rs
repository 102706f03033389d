//! Draws a scene in an ordinary Bevy app: `embed SCENE_DIRECTORY`.

use bevy::light::CascadeShadowConfigBuilder;
use bevy::prelude::*;
use crownscape::render::{ForestPlugin, ForestQuery, ForestRoot};
use crownscape::scene::TreeSpec;

/// Keeps an entity this many metres above the terrain.
#[derive(Component)]
struct HeightAboveGround(f32);

fn main() -> AppExit {
    let directory = std::env::args().nth(1).expect("usage: embed SCENE_DIRECTORY");
    let file_path = std::path::absolute(directory).expect("the path is valid").display().to_string();
    App::new()
        .add_plugins((DefaultPlugins.set(AssetPlugin { file_path, ..default() }), ForestPlugin))
        .insert_resource(ClearColor(Color::srgb(0.62, 0.76, 0.92)))
        .insert_resource(GlobalAmbientLight { brightness: 1500.0, ..default() })
        .add_systems(Startup, spawn_entities)
        .add_systems(Update, follow_terrain)
        .run()
}

fn spawn_entities(
    mut commands: Commands,
    assets: Res<AssetServer>,
    (mut meshes, mut materials): (ResMut<Assets<Mesh>>, ResMut<Assets<StandardMaterial>>),
) {
    commands.spawn(ForestRoot(assets.load("scene.toml")));
    commands.spawn((TreeSpec::new("birch", 9.0), Transform::from_xyz(-3.0, 0.0, -1.0), HeightAboveGround(0.0)));
    commands.spawn((
        Mesh3d(meshes.add(Sphere::new(1.2))),
        MeshMaterial3d(materials.add(Color::srgb(0.85, 0.1, 0.08))),
        HeightAboveGround(1.2),
    ));
    commands.spawn((
        DirectionalLight { shadow_maps_enabled: true, ..default() },
        CascadeShadowConfigBuilder { num_cascades: 2, first_cascade_far_bound: 25.0, ..default() }.build(),
        Transform::from_xyz(2.0, 3.0, 1.5).looking_at(Vec3::ZERO, Vec3::Y),
    ));
    commands.spawn((
        Camera3d::default(),
        Transform::from_xyz(0.0, 0.0, 13.0).looking_to(Vec3::new(0.0, 0.1, -1.0), Vec3::Y),
        HeightAboveGround(1.7),
    ));
}

fn follow_terrain(forests: ForestQuery, mut entities: Query<(&mut Transform, &HeightAboveGround)>) {
    for (mut transform, HeightAboveGround(height_m)) in &mut entities {
        if let Some(ground_m) = forests.get_terrain_height(transform.translation.xz()) {
            transform.translation.y = ground_m + height_m;
        }
    }
}
