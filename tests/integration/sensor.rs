//! Sensor simulation on scenes whose images can be predicted analytically.

use bevy::math::{IVec2, Vec2, Vec3, Vec3Swizzles};
use crownscape::common::random::SeededRng;
use crownscape::growth::{Detail, GeneratedTree, TreeMeasurements, generate_crown_outline};
use crownscape::mesh::{Material, Mesh, MeshPart, Texture, TexturedMesh, VertexColour};
use crownscape::scene::species::Library;
use crownscape::sensor::{Camera, Daylight, GBuffer, RadianceImage, SoftwareRenderer, simulate_pulses};
use rayon::prelude::*;

const SIZE: IVec2 = IVec2::splat(400);
const GROUND: u32 = 9;

/// Creates a white horizontal square of side `side_m`, subdivided into cells of at most 1 m.
fn create_square(side_m: f32) -> TexturedMesh {
    let (mut mesh, cells) = (Mesh::default(), side_m.ceil() as u32);
    for cell in (0..cells * cells).map(|cell| Vec2::new((cell % cells) as f32, (cell / cells) as f32)) {
        let corners = Mesh::CARD_UVS.map(|corner| ((cell + corner) / cells as f32 - 0.5).extend(0.0).xzy() * side_m);
        mesh.push_face(corners, Vec3::Y, Mesh::CARD_UVS, VertexColour::WHITE);
    }
    TexturedMesh::new([MeshPart { mesh, material: Material { texture: Texture::get_white(), tint: Vec3::ONE } }])
}

fn render_exposure(camera: Camera, daylight: Daylight, model: &TexturedMesh, position: Vec3) -> RadianceImage {
    let renderer =
        SoftwareRenderer::new(camera, daylight, &[0.0, 30.0].map(|y| camera.compute_footprint_corners(y)).concat());
    renderer.add_ground(&create_square(80.0), GROUND);
    renderer.add_mesh(model, position, 1);
    renderer.shade_image(Vec3::ZERO)
}

fn filter_pixels(predicate: impl Fn(usize) -> bool) -> Vec<Vec2> {
    (0..SIZE.element_product())
        .filter(|&index| predicate(index as usize))
        .map(|index| IVec2::new(index % SIZE.x, index / SIZE.x).as_vec2() + 0.5)
        .collect()
}

fn compute_centroid(points: &[Vec2]) -> Vec2 {
    points.iter().sum::<Vec2>() / points.len() as f32
}

#[test]
fn perspective_enlarges_and_displaces_by_similar_triangles() {
    let camera = Camera::new(Vec3::ZERO, Vec3::NEG_Y, SIZE, 0.1).with_perspective(100.0);
    let exposure =
        render_exposure(camera, Daylight::new(90.0, 0.0, 0.0), &create_square(6.0), Vec3::new(9.0, 25.0, -3.0));
    let pixels = filter_pixels(|index| exposure.instance_ids[index] == 1);
    // From an altitude of 100 m, an object at 25 m is magnified by 4/3.
    assert!((pixels.len() as f32 / (80.0 * 80.0) - 1.0).abs() < 0.03);
    assert!(compute_centroid(&pixels).distance(Vec2::new(320.0, 160.0)) < 0.6);
    assert!((exposure.depths_m[160 * 400 + 320] - 75.0).abs() < 0.01);
}

#[test]
fn a_trees_mask_height_and_shadow_match_the_geometry() {
    let sizes = TreeMeasurements {
        height_m: 20.0,
        dbh_cm: 30.0,
        crown_base_m: 8.0,
        outline: generate_crown_outline(5.0, 0.0, &mut SeededRng::new(0, 0)),
    };
    let tree = GeneratedTree::grow_fitted_tree(Library::default().resolve_name("silver fir").0, &sizes, 0.0, 1)
        .unwrap()
        .build_mesh(Detail::Full);
    // The sun is in the west at 45°, so the shadow extends 20 m east.
    let exposure = render_exposure(
        Camera::new(Vec3::ZERO, Vec3::NEG_Y, SIZE, 0.1),
        Daylight::new(45.0, 270.0, 0.0),
        &tree,
        Vec3::new(-10.0, 0.0, 5.0),
    );
    let crown = filter_pixels(|index| exposure.instance_ids[index] == 1);
    assert!(compute_centroid(&crown).distance(Vec2::new(100.0, 250.0)) < 2.5);
    assert!(
        crown.iter().all(|pixel| pixel.distance(Vec2::new(100.0, 250.0)) < 29.0) && crown.len() as f32 > 0.75 * 1963.0
    );
    let top_m = exposure.unproject_pixels().map(|point| point.y).reduce(|| 0.0, f32::max);
    assert!((19.5..20.01).contains(&top_m), "{top_m}");
    let shadow = filter_pixels(|index| {
        exposure.instance_ids[index] == GROUND && exposure.radiance[index].y < 0.6 * exposure.radiance[0].y
    });
    let tip = shadow.iter().max_by(|a, b| a.x.total_cmp(&b.x)).unwrap();
    assert!(tip.distance(Vec2::new(300.0, 250.0)) < 7.0, "{tip}");
}

#[test]
fn a_pulse_on_an_edge_returns_from_both_surfaces() {
    let view = GBuffer::new(Camera::new(Vec3::ZERO, Vec3::NEG_Y, SIZE, 0.1));
    view.draw_mesh(&create_square(80.0), Vec3::ZERO, GROUND);
    view.draw_mesh(&create_square(10.0), 12.0 * Vec3::Y, 1);
    let returns = simulate_pulses(view, 9.0, 1);
    assert!(
        (returns.iter().filter(|pulse_return| pulse_return.return_number_and_count[0] == 1).count() as f32 / 1600.0
            - 9.0)
            .abs()
            < 0.2
    );
    assert!(returns.iter().any(|pulse_return| pulse_return.return_number_and_count == [2, 2]));
    for pulse_return in returns {
        assert!((pulse_return.point.y - if pulse_return.instance_id == 1 { 12.0 } else { 0.0 }).abs() < 0.07);
        assert!(
            pulse_return.return_number_and_count[1] == 1
                || (pulse_return.point.xz().abs().max_element() - 5.0).abs() < 0.25
        );
    }
}
