//! Clouds whose features are known from geometry.

use std::f32::consts::TAU;

use bevy::math::{DVec3, Vec2, Vec3, Vec3Swizzles};

use super::*;
use crate::common::random::SeededRng;

fn generate_cloud(point_count: usize, mut sample_point: impl FnMut(&mut SeededRng) -> Option<Vec3>) -> TreeCloud {
    let mut rng = SeededRng::new(1, 2);
    let points = std::iter::repeat_with(|| sample_point(&mut rng)).flatten().take(point_count).collect();
    TreeCloud { id: 1, stem_base: DVec3::ZERO, points }
}

/// A uniformly filled crown from 6 to 12 m, with `radius_m` as a function of relative height.
fn generate_solid_crown(radius_m: impl Fn(f32) -> f32) -> TreeCloud {
    generate_cloud(19_000, |rng| {
        let (position, relative_height) =
            (Vec2::new(rng.sample_symmetric(2.0), rng.sample_symmetric(2.0)), rng.sample_unit());
        (position.length() < radius_m(relative_height)).then(|| position.extend(6.0 + 6.0 * relative_height))
    })
}

fn assert_features(tree: &TreeCloud, expected: &[(&str, f64, f64)]) -> FeatureVector {
    let features = FeatureVector::from_cloud(tree, f64::INFINITY).unwrap();
    for &(feature_name, expected_value, tolerance) in expected {
        let actual = features.values[iter_feature_names().position(|name| name == feature_name).unwrap()];
        assert!(
            (actual - expected_value).abs() <= tolerance,
            "{feature_name}: expected {expected_value}, found {actual}"
        );
    }
    features
}

#[test]
fn cylinder_features_match_analytic_values() {
    let internal = [
        ("P1", 0.5, 0.01),
        ("P2", 2.0 / 3.0, 0.04),
        ("P3", 1.0, 0.02),
        ("P4", 1.0, 0.0),
        ("P5", 0.0, 0.01),
        ("P6", 0.0, 0.02),
        ("P7", 1.0 / 12.0, 0.01),
        ("P8", 0.5, 0.01),
        ("P9", 0.0, 10.0),
        ("P10", 0.0, 0.02),
        ("P11", 1.0, 0.02),
        ("P12", 0.5, 0.01),
    ];
    let external = [
        ("Ht", 12.0, 0.01),
        ("LcHt", 0.5, 0.01),
        ("DEA", 4.0, 0.02),
        ("Alpha", 6.0 / 12f64.sqrt(), 0.02),
        ("LcDEA", 1.5, 0.02),
        ("LsLcs", 1.0, 0.01),
        ("Gc", 9.0, 0.03),
        ("PL", 1.0, 0.01),
        ("LAI", 6.0 / 0.25, 1.5),
    ];
    let additional =
        [("rise_q25", 0.25, 0.01), ("top_2m_spread_m", 2f64.sqrt(), 0.02), ("core_share_upper", 0.144, 0.01)];
    assert_features(&generate_solid_crown(|_| 2.0), &[&internal[..], &external, &additional].concat());
}

#[test]
fn cone_centroid_is_at_quarter_height_from_base() {
    assert_features(
        &generate_solid_crown(|relative_height| 2.0 * relative_height),
        &[("P8", 0.75, 0.04), ("P3", 1.0 / 9.0, 0.04), ("widest_rise", 7.0 / 8.0, 0.02)],
    );
    assert_features(
        &generate_solid_crown(|relative_height| 2.0 * (1.0 - relative_height)),
        &[("P8", 0.25, 0.04), ("P2", 0.5, 0.06), ("P3", 1.0, 0.01)],
    );
}

#[test]
fn lean_is_removed_from_elliptical_crown() {
    let mut ellipse = generate_solid_crown(|_| 2.0);
    ellipse.points.iter_mut().for_each(|point| *point = Vec3::new(point.x / 2.0 + 0.2 * point.z, point.y, point.z));
    let features = assert_features(&ellipse, &[("LsLcs", 2.0, 0.05), ("DEA", 8f64.sqrt(), 0.05)]);
    assert!((features.lean_deg - 0.2f64.atan().to_degrees()).abs() < 0.3, "{}", features.lean_deg);
}

#[test]
fn texture_features_match_radial_branch_slope() {
    for slope in [-0.5f32, 0.0, 0.5] {
        let radial_branches = generate_cloud(3000, |rng| {
            let (direction, whorl) =
                (Vec2::from_angle(TAU * (rng.next_seed() % 4) as f32 / 4.0), (rng.next_seed() % 6) as f32);
            let distance_m = rng.sample_range(1.0, 3.0);
            Some((direction * distance_m).extend(8.0 + 1.5 * whorl + slope * distance_m))
        });
        let (sine, cosine) = f64::from(slope).atan().sin_cos();
        let expected = [
            ("tilt_near_upper", sine * cosine),
            ("radial_near_upper", cosine * cosine),
            ("steep_near_upper", sine * sine - 1.0 / 3.0),
        ];
        assert_features(&radial_branches, &expected.map(|(name, value)| (name, value, 0.03)));
    }
}

#[test]
fn hull_measures_match_cube_and_sphere() {
    let lattice: Vec<_> =
        (0..125).map(|index| DVec3::new((index % 5).into(), (index / 5 % 5).into(), (index / 25).into())).collect();
    assert!((hull::compute_volume(&lattice) - 64.0).abs() < 0.01);
    assert_eq!(hull::compute_area(lattice.iter().map(|point| point.xy())), 16.0);
    let sphere = generate_cloud(5000, |rng| {
        Some(Vec3::new(rng.sample_normal(), rng.sample_normal(), rng.sample_normal()).normalize())
    });
    let volume = hull::compute_volume(&sphere.points.iter().map(|point| point.as_dvec3()).collect::<Vec<_>>());
    assert!((volume / (4.0 / 3.0 * std::f64::consts::PI) - 0.995).abs() < 0.005, "{volume}");
}

#[test]
fn random_clouds_give_finite_features_or_an_error() {
    let mut measured_count = 0;
    for seed in 0..200 {
        let mut rng = SeededRng::new(seed, 0);
        let size = Vec3::from([(); 3].map(|()| [0.0, 0.01, 3.0, 9.0, 40.0][rng.next_seed() as usize % 5]));
        let (step_m, point_count) = ([0.001, 1.0, 3.0][seed as usize % 3], rng.next_seed() as usize % 300);
        let cloud = generate_cloud(point_count, |rng| {
            Some((size * Vec3::from([(); 3].map(|()| rng.sample_unit())) / step_m).round() * step_m)
        });
        if let Ok(features) = FeatureVector::from_cloud(&cloud, DEFAULT_DENSITY_PER_M2) {
            assert!(
                features.values.len() == FEATURE_COUNT && features.values.iter().all(|value| value.is_finite()),
                "seed {seed}"
            );
            measured_count += 1;
        }
    }
    assert!(measured_count > 10);
}
