//! Reconstruction from simulated drone photos of a synthetic forest.

use std::fs;
use std::io::Cursor;

use bevy::math::{DVec2, IVec2, Vec2, Vec3, Vec3Swizzles};
use crownscape::common::image_codec;
use crownscape::common::random::SeededRng;
use crownscape::common::statistics::compute_median;
use crownscape::geo::Crs;
use crownscape::growth::{Detail, GeneratedTree, build_ground_mesh};
use crownscape::mesh::TexturedMesh;
use crownscape::scene::{Scene, Tree};
use crownscape::sensor::{Camera, Daylight, OpticsSettings, SoftwareRenderer};
use exif::experimental::Writer;
use exif::{Field, In, Rational, Tag, Value};
use image::{RgbImage, imageops};
use rayon::prelude::*;

use crate::command::TestDirectory;

const RECIPE: &str = "[stand]\nheight_m = 22\nsize_spread = 0.12\nspacing = 0.95\nsuppressed = 0\nclearings = 0\n\
    [ground]\nslope_deg = 0\nrelief_m = 0\n[[species]]\nname = 'norway-spruce'\n[[species]]\nname = 'scots-pine'\n";
/// Far from its UTM zone's central meridian: true north differs from grid north by 2°.
const TAKE_OFF_DEGREES: DVec2 = DVec2::new(-72.4, 52.0);
const ALTITUDE_M: f32 = 80.0;
const SIDE_PX: i32 = 720;
/// Ground sample distance for a 36 mm equivalent focal length and a square image.
const PIXEL_M: f32 = ALTITUDE_M * 43.27 / 36.0 / (SIDE_PX as f32 * std::f32::consts::SQRT_2);

struct GroundTruthForest {
    scene: Scene,
    models: Vec<TexturedMesh>,
}

/// A detected tree compared with the nearest ground-truth tree.
struct TreeMatch {
    truth_id: u64,
    error_m: f64,
    width_ratio: f64,
    photo: String,
}

impl GroundTruthForest {
    fn simulate_flight(directory: &TestDirectory) -> Self {
        directory.write_file("recipe.toml", RECIPE);
        directory.run_json("synth recipe.toml --scene --area-ha 1.3 -o truth");
        let scene = Scene::load(&directory.get_path("truth")).unwrap();
        let build_mesh = |tree| GeneratedTree::from_tree(tree, &scene.plot, 0.3).unwrap().build_mesh(Detail::High);
        Self { models: scene.trees.par_iter().map(build_mesh).collect(), scene }
    }

    fn render_photo(&self, camera_position: Vec2) -> RgbImage {
        let camera = Camera::new(camera_position.extend(0.0).xzy(), Vec3::NEG_Y, IVec2::splat(SIDE_PX), PIXEL_M);
        let (camera, plot) = (camera.with_perspective(ALTITUDE_M), &self.scene.plot);
        let renderer = SoftwareRenderer::new(
            camera,
            Daylight::new(50.0, 160.0, 0.3),
            &[0.0, 30.0].map(|y| camera.compute_footprint_corners(y)).concat(),
        );
        renderer.add_ground(&build_ground_mesh(plot, 2.0), 0);
        let add_tree = |(tree, model): (&Tree, &TexturedMesh)| {
            drop(renderer.add_mesh(model, plot.get_stem_base(tree.position), tree.id.0 as u32));
        };
        self.scene.trees.par_iter().zip(&self.models).for_each(add_tree);
        OpticsSettings { gain: Vec3::splat(1.8), blur_px: 0.4, ..OpticsSettings::default() }
            .render_image(&renderer.shade_image(Vec3::ZERO))
    }

    /// Matches each tree of `reconstructed` that is within `max_offset_m` of the centre on both axes.
    fn match_trees(&self, reconstructed: &Scene, max_offset_m: f32) -> Vec<TreeMatch> {
        let to_degrees =
            Crs::create_conversion(reconstructed.plot.georeference.crs.as_ref(), Some(&Crs::from_epsg(4326))).unwrap();
        let match_tree = |tree: &Tree| {
            let position = ((to_degrees(tree.position.0) - TAKE_OFF_DEGREES) * get_metres_per_degree()).as_vec2()
                * Vec2::new(1.0, -1.0);
            let compute_distance = |truth: &Tree| self.scene.plot.get_stem_base(truth.position).xz().distance(position);
            let truth = self.scene.trees.iter().min_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b)))?;
            (position.abs().max_element() < max_offset_m).then(|| TreeMatch {
                truth_id: truth.id.0,
                error_m: compute_distance(truth).into(),
                width_ratio: tree.crown.width_m / truth.crown.width_m,
                photo: tree.attributes.get("photo").to_string(),
            })
        };
        reconstructed.trees.iter().filter_map(match_tree).collect()
    }

    fn count_trees_within(&self, max_offset_m: f32) -> usize {
        self.scene
            .trees
            .iter()
            .filter(|tree| self.scene.plot.get_stem_base(tree.position).xz().abs().max_element() < max_offset_m)
            .count()
    }
}

fn get_metres_per_degree() -> DVec2 {
    Crs::from_epsg(4326).compute_metres_per_unit(TAKE_OFF_DEGREES).unwrap()
}

/// Encodes `photo` with DJI's EXIF and XMP tags. `camera_position` is the reported position in scene x and z.
fn encode_tagged_jpeg(photo: &RgbImage, camera_position: Vec2, angles: &str) -> Vec<u8> {
    let degrees = TAKE_OFF_DEGREES + camera_position.as_dvec2() * DVec2::new(1.0, -1.0) / get_metres_per_degree();
    let to_exif_angle = |degrees: f64| {
        let seconds = Rational { num: (degrees.abs().fract() * 3600e6) as u32, denom: 1_000_000 };
        Value::Rational(vec![(degrees.abs() as u32, 1).into(), (0, 1).into(), seconds])
    };
    let fields = [
        (Tag::FocalLengthIn35mmFilm, Value::Short(vec![36])),
        (Tag::GPSLongitude, to_exif_angle(degrees.x)),
        (Tag::GPSLongitudeRef, Value::Ascii(vec![b"W".into()])),
        (Tag::GPSLatitude, to_exif_angle(degrees.y)),
        (Tag::GPSLatitudeRef, Value::Ascii(vec![b"N".into()])),
    ];
    let fields = fields.map(|(tag, value)| Field { tag, ifd_num: In::PRIMARY, value });
    let (mut writer, mut exif) = (Writer::new(), Cursor::new(Vec::new()));
    fields.iter().for_each(|field| writer.push_field(field));
    writer.write(&mut exif, true).unwrap();
    let angles: String = angles.split(' ').map(|angle| format!(" drone-dji:{angle}")).collect();
    let xmp =
        format!("http://ns.adobe.com/xap/1.0/\0<rdf:Description drone-dji:RelativeAltitude='+{ALTITUDE_M}'{angles}/>");
    let create_app1_segment = |body: &[u8]| [&[0xff, 0xe1], &(body.len() as u16 + 2).to_be_bytes(), body].concat();
    let jpeg = image_codec::encode_jpeg(photo, 92);
    [
        &jpeg[..2],
        &create_app1_segment(&[b"Exif\0\0", &exif.get_ref()[..]].concat()),
        &create_app1_segment(xmp.as_bytes()),
        &jpeg[2..],
    ]
    .concat()
}

fn compute_medians(matches: &[TreeMatch]) -> [f64; 2] {
    let compute_median = |value: fn(&TreeMatch) -> f64| compute_median(matches.iter().map(value)).unwrap();
    [compute_median(|tree_match| tree_match.error_m), compute_median(|tree_match| tree_match.width_ratio)]
}

#[test]
fn overlapping_photos_give_each_tree_once_at_its_true_position() {
    let (directory, mut rng) = (TestDirectory::new(), SeededRng::new(1, 0));
    let forest = GroundTruthForest::simulate_flight(&directory);
    fs::create_dir(directory.get_path("card")).unwrap();
    for index in 0..9 {
        let camera_position = (IVec2::new(index % 3, index / 3) - 1).as_vec2() * 22.0;
        let (photo, gps_position) = (
            forest.render_photo(camera_position),
            camera_position + 0.4 * Vec2::new(rng.sample_normal(), rng.sample_normal()),
        );
        let (photo, angles) = match index % 3 {
            0 => (imageops::rotate270(&photo), "GimbalYawDegree='+90.0' GimbalPitchDegree='-90' FlightYawDegree='70'"),
            1 => (imageops::rotate180(&photo), "FlightYawDegree='-180.0'"),
            _ => (photo, "GimbalYawDegree='180' GimbalRollDegree='180' GimbalPitchDegree='-90'"),
        };
        directory.write_file(&format!("card/DJI_{index}.JPG"), encode_tagged_jpeg(&photo, gps_position, angles));
    }
    directory.write_file(
        "card/DJI_9.JPG",
        encode_tagged_jpeg(&RgbImage::new(64, 64), Vec2::ZERO, "GimbalPitchDegree='-30'"),
    );
    let summary = directory.run_json("reconstruct card -o flight");
    assert!(summary["notes"][0].as_str().unwrap().contains("60° away from straight down"));
    directory.assert_fails("reconstruct card/DJI_9.JPG -o slanted", "away from straight down");

    let mut matches = forest.match_trees(&Scene::load(&directory.get_path("flight")).unwrap(), 30.0);
    let ([error_m, median_width_ratio], true_count) = (compute_medians(&matches), forest.count_trees_within(30.0));
    matches.retain(|tree_match| tree_match.error_m < 1.5);
    matches.sort_by_key(|tree_match| tree_match.truth_id);
    let trees: Vec<_> = matches.chunk_by(|a, b| a.truth_id == b.truth_id).collect();
    let duplicate_count =
        trees.iter().filter(|tree| tree.iter().any(|tree_match| tree_match.photo != tree[0].photo)).count();
    let report = format!(
        "{} of {true_count} found, {duplicate_count} duplicates; error {error_m:.2} m; width ratio {median_width_ratio:.2}",
        trees.len()
    );
    println!("{report}");
    assert!(duplicate_count * 50 <= true_count && trees.len() * 100 >= true_count * 85, "{report}");
    assert!(error_m < 0.9 && (0.8..1.15).contains(&median_width_ratio), "{report}");

    // Labels in a photo's pixels show each crown displaced from its tree's position.
    directory.run_json("reconstruct card/DJI_4.JPG -o single");
    let trees = Scene::load(&directory.get_path("single")).unwrap().trees;
    let shapes: Vec<_> = trees.iter().map(|tree| serde_json::json!({ "points": tree.detection.box_px })).collect();
    directory.write_file("DJI_4.json", serde_json::json!({ "shapes": shapes }).to_string());
    let scores = directory.run_json("evaluate flight --truth DJI_4.json");
    assert!(scores["f1"].as_f64() > Some(0.6), "{scores}");

    for shard in ["0", "1"] {
        directory.run_json(&format!("reconstruct card --shard {shard}/2 -o part-{shard}"));
    }
    directory.run_json("merge part-0 part-1 -o merged");
    assert_eq!(directory.read_text("merged/trees.csv"), directory.read_text("flight/trees.csv"));
}

#[test]
fn relief_displacement_in_one_photo_is_corrected_with_tree_heights() {
    let directory = TestDirectory::new();
    let forest = GroundTruthForest::simulate_flight(&directory);
    let photo =
        encode_tagged_jpeg(&forest.render_photo(Vec2::ZERO), Vec2::ZERO, "GimbalYawDegree='0' GimbalPitchDegree='-90'");
    directory.write_file("photo.jpg", photo);
    let summary = directory.run_json("reconstruct photo.jpg -o photo");
    let area_ha = f64::from(SIDE_PX as f32 * PIXEL_M).powi(2) / 10_000.0;
    assert!((summary["area_ha"].as_f64().unwrap() / area_ha - 1.0).abs() < 0.005);

    // Without the correction, the median position error is 4 m and crowns are 25% too wide.
    let scene = Scene::load(&directory.get_path("photo")).unwrap();
    let [error_m, median_width_ratio] = compute_medians(&forest.match_trees(&scene, 25.0));
    println!("error {error_m:.2} m; width ratio {median_width_ratio:.2}");
    assert!(
        error_m < 1.5 && (0.8..1.17).contains(&median_width_ratio),
        "error {error_m} m; width ratio {median_width_ratio}"
    );
    for tree in &scene.trees {
        let centroid = geo::Centroid::centroid(&tree.get_apparent_outline(&scene.plot)).unwrap();
        let pixel = scene.plot.imagery.map_from_source.unwrap().inverse().transform_point2(centroid.x_y().into());
        assert!(pixel.distance(tree.detection.centroid_px.unwrap().into()) < 0.5);
    }
}
