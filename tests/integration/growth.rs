use std::sync::Arc;

use bevy::math::{IVec2, Vec2, Vec3, Vec3Swizzles};
use crownscape::common::random::SeededRng;
use crownscape::growth::{Detail, Envelope, GeneratedTree, Skeleton, TreeMeasurements, generate_crown_outline};
use crownscape::mesh::{RasterLayer, Texture, TexturedMesh};
use crownscape::scene::species::{Library, Species};
use geo::{Contains, Polygon};
use rayon::prelude::*;

use crate::command::{TestDirectory, get_shared_path};

const VIEW_PX: i32 = 96;

fn generate_sizes(species: &Species, rng: &mut SeededRng) -> TreeMeasurements {
    let dbh_cm = rng.sample_range(8.0, 70.0);
    let height_m = species.allometry.predict_height_m(dbh_cm.into()) as f32 * rng.sample_range(0.75, 1.25);
    let width_m = species.allometry.predict_crown_width_m(dbh_cm.into()) as f32 * rng.sample_range(0.7, 1.3);
    let crown_base_m =
        (species.allometry.predict_crown_base_m(height_m.into()) as f32 * rng.sample_range(0.8, 1.15)).max(1.6);
    TreeMeasurements { height_m, dbh_cm, crown_base_m, outline: generate_crown_outline(width_m, 0.25, rng) }
}

/// The DBH from the perimeter of the wood mesh's cross-section at 1.3 m.
fn measure_dbh_cm(model: &TexturedMesh) -> f32 {
    let wood = &model.parts[0].mesh;
    let edges = wood.indices.as_chunks().0.iter().flat_map(|&[a, b, c]| [(a, b), (b, c), (c, a)]);
    let endpoints = edges.map(|(from, to)| (wood.positions[from as usize], wood.positions[to as usize]));
    let crossings = endpoints
        .filter(|(from, to)| from.y < 1.3 && to.y >= 1.3)
        .map(|(from, to)| from.lerp(to, (1.3 - from.y) / (to.y - from.y)));
    let mut ring: Vec<_> = crossings.map(Vec3::xz).collect();
    ring.sort_by(|a, b| a.to_angle().total_cmp(&b.to_angle()));
    100.0 * ring.iter().zip(ring.iter().cycle().skip(1)).map(|(a, b)| a.distance(*b)).sum::<f32>()
        / std::f32::consts::PI
}

/// The pixels that `model` covers in a square of `side_m`. `view` maps a point to two image axes and a depth.
fn rasterize_silhouette(model: &TexturedMesh, side_m: f32, view: fn(Vec3) -> Vec3) -> Vec<IVec2> {
    let project = |point| (view(point) / side_m + 0.5) * VIEW_PX as f32;
    RasterLayer::from_mesh(model, IVec2::splat(VIEW_PX), project)
        .iter_covered_pixels()
        .map(|(pixel, ..)| pixel)
        .collect()
}

fn project_top_view(point: Vec3) -> Vec3 {
    Vec3::new(point.x, point.z, -point.y)
}

fn compute_outline_iou(mut model: TexturedMesh, outline: &[Vec2]) -> f32 {
    model.parts.iter_mut().for_each(|part| part.material.texture = Texture::get_white());
    let side_m = 2.1 * outline.iter().map(|point| point.length()).fold(0.0, f32::max);
    let polygon = Polygon::new(
        outline.iter().map(|point| ((point / side_m + 0.5) * VIEW_PX as f32).to_array()).collect(),
        Vec::new(),
    );
    let covered = rasterize_silhouette(&model, side_m, project_top_view);
    let intersection =
        covered.iter().filter(|pixel| polygon.contains(&geo::Point::from((pixel.as_vec2() + 0.5).to_array()))).count()
            as f32;
    intersection / (covered.len() as f32 + geo::Area::unsigned_area(&polygon) - intersection)
}

#[test]
fn every_species_matches_its_measurements() {
    let mut failures = Vec::new();
    for species in Library::default().iter() {
        let errors = (0..100).into_par_iter().map(|seed| {
            let sizes = generate_sizes(species, &mut SeededRng::new(seed, 7));
            let model = GeneratedTree::grow_fitted_tree(species, &sizes, 0.0, seed).unwrap().build_mesh(Detail::Full);
            let ([low, high], points) = (model.compute_bounds(), || sizes.outline.iter().copied());
            let extents = points().fold(Vec2::MIN, Vec2::max) - points().fold(Vec2::MAX, Vec2::min);
            let lowest_leaf_m = model.parts[1].mesh.positions.iter().map(|point| point.y).fold(f32::MAX, f32::min);
            let ratios = [
                high.y / sizes.height_m,
                measure_dbh_cm(&model) / sizes.dbh_cm,
                (high - low).xz().element_sum() / extents.element_sum(),
                1.0 + (lowest_leaf_m - sizes.crown_base_m) / sizes.height_m,
            ];
            (ratios.map(|ratio| (ratio - 1.0).abs()), compute_outline_iou(model, &sizes.outline) / 100.0)
        });
        let (max_errors, iou) =
            errors.reduce(|| ([0.0; 4], 0.0), |a, b| (std::array::from_fn(|size| a.0[size].max(b.0[size])), a.1 + b.1));
        let report =
            format!("{}: maximum height, DBH, width and base errors {max_errors:.3?}, mean IoU {iou:.3}", species.id);
        println!("{report}");
        if max_errors.iter().any(|&error| error > 0.01) || iou < 0.8 {
            failures.push(report);
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_crown_follows_a_profile_that_differs_by_direction_and_height() {
    // The lower half extends east, and the upper half west.
    let envelope =
        Envelope::from_profile(
            6.0,
            18.0,
            |direction, height_fraction| if (direction.x > 0.0) == (height_fraction < 0.5) { 5.0 } else { 1.5 },
        );
    let leaves = GeneratedTree::grow_in_envelope(Library::default().resolve_name("beech").0, &envelope, 40.0, 0.0, 1)
        .unwrap()
        .skeleton
        .leaves;
    let compute_mean_x = |heights_m: std::ops::Range<f32>| {
        let xs: Vec<_> = leaves
            .iter()
            .map(|leaf| leaf.compute_centre())
            .filter(|centre| heights_m.contains(&centre.y))
            .map(|centre| centre.x)
            .collect();
        xs.iter().sum::<f32>() / xs.len() as f32
    };
    assert!(compute_mean_x(6.0..11.0) > 1.0 && compute_mean_x(13.0..18.0) < -1.0);
}

#[test]
fn lower_detail_levels_preserve_cover_with_fewer_triangles() {
    let mut failures = Vec::new();
    for species in Library::default().iter().filter(|species| species.id != "dead") {
        let generated_tree =
            GeneratedTree::grow_fitted_tree(species, &generate_sizes(species, &mut SeededRng::new(3, 1)), 0.0, 3)
                .unwrap();
        let models = Detail::ALL.map(|detail| generated_tree.build_mesh(detail));
        let [low, high] = models[0].compute_bounds();
        let measure_cover = |model: &TexturedMesh| {
            let side = rasterize_silhouette(model, 2.0 * high.y, |point| Vec3::new(4.0 * point.x, -point.y, -point.z));
            [side.len(), rasterize_silhouette(model, 1.6 * (high - low).xz().max_element(), project_top_view).len()]
                .map(|pixels| pixels as f32)
        };
        let ratios = models
            .each_ref()
            .map(|model| [0, 1].map(|view| measure_cover(model)[view] / measure_cover(&models[0])[view]));
        println!("{}: {ratios:.2?}", species.id);
        failures.extend(
            ratios.as_flattened().iter().any(|ratio| !(0.8..1.25).contains(ratio)).then_some(species.id.clone()),
        );
        let triangles = models.map(|model| model.count_triangles());
        assert!(
            triangles.is_sorted_by(|a, b| a >= b) && triangles[4] < 400 && triangles[5] == 6,
            "{}: {triangles:?}",
            species.id
        );
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
#[ignore = "needs ../shared"]
fn reference_trees_match_arbaro() {
    let reference_directory = get_shared_path("data/reference/weber-penn");
    let directory = TestDirectory::new();
    for row in csv::Reader::from_path(reference_directory.join("statistics.csv")).unwrap().records().map(Result::unwrap)
    {
        let xml = std::fs::read_to_string(reference_directory.join(&row[0]).with_extension("xml")).unwrap();
        // Arbaro's statistics are for trees with no variation in scale.
        directory.write_file("tree.xml", xml.replace("ScaleV'", "Unused'").replace("ScaleV\"", "Unused\""));
        let actual = directory.run_json("tree tree.xml --count 30");
        let get_expected = |column: usize| row[column].parse::<f64>().unwrap();
        let tolerance = if get_expected(9) > 0.0 { 0.3 } else { 0.15 };
        let levels = actual["stems_per_level"]
            .as_array()
            .unwrap()
            .iter()
            .zip([1, 3, 5, 7])
            .map(|(count, column)| (count, column, tolerance));
        for (value, column, tolerance) in levels.chain([
            (&actual["split_clones"], 9, tolerance),
            (&actual["leaves"], 11, tolerance),
            (&actual["height_m"], 13, 0.05),
        ]) {
            assert!(
                (value.as_f64().unwrap() - get_expected(column)).abs() <= tolerance * get_expected(column),
                "{} column {column}: {actual}",
                &row[0]
            );
        }
    }
}

fn assert_valid_mesh(model: &TexturedMesh, case: &str) {
    for mesh in model.parts.iter().map(|part| &part.mesh) {
        assert!(
            mesh.positions.iter().all(|point| point.is_finite()) && mesh.uvs.iter().all(|uv| uv.is_finite()),
            "{case}"
        );
        assert!(mesh.normals.iter().all(|normal| (normal.length() - 1.0).abs() < 0.01), "{case}");
        assert!(mesh.indices.iter().all(|&index| (index as usize) < mesh.positions.len()), "{case}");
    }
}

#[test]
fn extreme_parameters_give_a_valid_mesh_or_an_error_that_names_the_parameter() {
    let table = serde_json::to_value(&Library::default().resolve_name("conifer").0.parameters).unwrap();
    let names: Vec<_> = table.as_object().unwrap().iter().filter(|(_, value)| !value.is_string()).collect();
    let values = ["0", "1", "-1", "2", "3", "0.5", "1e-4", "-60", "6", "90", "360", "2000", "1e30", "nan"];
    let cases = names.iter().flat_map(|name| values.map(|value| (*name, value))).collect::<Vec<_>>();
    cases.par_iter().enumerate().for_each(|(seed, &((name, default_value), value))| {
        let value = if default_value.is_array() { format!("[{value}, {value}, {value}]") } else { value.to_owned() };
        let parse = |section| {
            Species::parse_toml(
                "odd",
                &format!("like = \"{}\"\n[{section}]\n{name} = {value}", ["dead", "palm", "yunnan-pine"][seed % 3]),
            )
        };
        let case = format!("{name} = {value}");
        let species = match parse("species")
            .or_else(|error| if error.to_string().contains("under [") { parse("individual") } else { Err(error) })
        {
            Ok(species) => Arc::new(species),
            Err(error) => return assert!(error.to_string().contains(name.as_str()), "{case}: {error}"),
        };
        let sizes = TreeMeasurements {
            height_m: 9.0,
            dbh_cm: 15.0,
            crown_base_m: 4.0,
            outline: generate_crown_outline(3.0, 0.1, &mut SeededRng::new(1, 1)),
        };
        for result in [
            GeneratedTree::grow_unconstrained_tree(&species, seed as u64),
            GeneratedTree::grow_fitted_tree(&species, &sizes, 0.0, seed as u64),
        ] {
            match result {
                Ok(generated_tree) => {
                    assert!(generated_tree.skeleton.nodes.iter().all(|node| node.radius_m >= 0.0), "{case}");
                    [Detail::High, Detail::Far]
                        .into_iter()
                        .for_each(|detail| assert_valid_mesh(&generated_tree.build_mesh(detail), &case));
                }
                Err(error) => assert!(
                    ["branches", "seg_splits", "leaves"].iter().any(|name| error.to_string().starts_with(name)),
                    "{case}: {error}"
                ),
            }
        }
    });
}

#[test]
fn extreme_sizes_give_valid_meshes() {
    let library = Library::default();
    let species: Vec<_> = library.iter().collect();
    (0..170).into_par_iter().for_each(|seed| {
        let mut rng = SeededRng::new(seed, 2);
        let mut choose_value = |options: [f32; 3]| options[rng.next_seed() as usize % 3];
        let (height_m, dbh_cm, width_m) =
            (choose_value([0.3, 1.4, 130.0]), choose_value([0.2, 30.0, 1200.0]), choose_value([0.2, 4.0, 60.0]));
        let (crown_base_m, offset_m) =
            (height_m * choose_value([0.0, 0.5, 1.0]), width_m * choose_value([0.0, 0.0, 0.8]));
        let outline = generate_crown_outline(width_m, 0.2, &mut rng).iter().map(|point| point + offset_m).collect();
        let generated_tree = GeneratedTree::grow_fitted_tree(
            species[seed as usize % species.len()],
            &TreeMeasurements { height_m, dbh_cm, crown_base_m, outline },
            0.0,
            seed,
        );
        let case = format!("seed {seed}: {height_m} m, {dbh_cm} cm, {width_m} m");
        assert_valid_mesh(
            &generated_tree.unwrap_or_else(|error| panic!("{case}: {error}")).build_mesh(Detail::Full),
            &case,
        );
    });
}

#[test]
fn the_tree_command_accepts_a_custom_species_and_rejects_invalid_sizes() {
    let directory = TestDirectory::new();
    directory.write_file("mine.toml", "like = \"birch\"\n[foliage]\ncolour = \"#aa3322\"\n");
    let tree = directory.run_json("tree mine.toml --height 12 --dbh 18 --crown-width 4 -o mine.png --size 64x64");
    for (key, size) in [("height_m", 12.0), ("dbh_cm", 18.0), ("crown_width_m", 4.0)] {
        assert!((tree[key].as_f64().unwrap() / size - 1.0).abs() < 0.02, "{tree}");
    }
    let [red, green, _] = image::open(directory.get_path("mine.png")).unwrap().into_rgb8()[(96, 32)].0;
    assert!(red > green);
    directory.assert_fails("tree birch --height -3", "--height");
    directory.assert_fails("tree birch --height 5 --crown-base 9", "crown_base_m");
    directory.assert_fails("tree birch -o birch.fbx", ".glb, .obj or .png");
    directory.assert_fails("tree birch -o mine.png", "--overwrite");
}

fn grow_unconstrained_tree(species: &str) -> Skeleton {
    let individual = "scale_m = 10\nlength = [1, 0.3]\nlength_v = [0, 0]\nflare = 0\ndown_angle = [0, 0]";
    let text = format!("like = \"palm\"\n[species]\ncurve = [0, 0]\n{species}\n[individual]\n{individual}");
    GeneratedTree::grow_unconstrained_tree(&Arc::new(Species::parse_toml("test", &text).unwrap()), 1).unwrap().skeleton
}

#[test]
fn a_helix_keeps_its_pitch_and_returns_to_its_axis_each_turn() {
    let skeleton = grow_unconstrained_tree("levels = 1\ncurve_res = [4]\ncurve_v = [-30]");
    let axis = skeleton.get_stem_nodes(&skeleton.stems[0]);
    for [from, to] in axis.array_windows() {
        assert!(((to.position - from.position).angle_between(Vec3::Y).to_degrees() - 30.0).abs() < 0.1);
    }
    assert_eq!(axis.iter().filter(|node| node.position.xz().length() < 1e-3).count(), 5);
}

#[test]
fn whorls_share_a_height_and_fans_share_a_tip() {
    let skeleton = grow_unconstrained_tree("branches = [1, 20]\nwhorl = [1, 5]\nleaves = -7\nleafy_share = 1");
    let branch_points = skeleton.collect_branch_points();
    assert!(
        branch_points.len() == 20
            && branch_points.chunk_by(|a, b| a.position == b.position).all(|whorl| whorl.len() == 5)
    );
    let limbs = skeleton.stems.iter().filter(|stem| stem.level == 1);
    let tips: Vec<_> = limbs.map(|stem| skeleton.get_stem_nodes(stem).last().unwrap().position).collect();
    assert!(skeleton.leaves.len() == 140 && skeleton.leaves.iter().all(|leaf| tips.contains(&leaf.base)));
}
