use bevy::math::Vec3;

use super::super::confusion::ClassificationMetrics;
use super::super::features::{DEFAULT_DENSITY_PER_M2, FeatureGroup, FeatureVector};
use super::super::halle::HalleModel;
use super::super::model::{FORMAT_VERSION, SpeciesClass};
use super::super::samples::LabelledSamples;
use super::super::svm::{Hyperparameters, SvmClassifier};
use super::*;
use crate::common::random::SeededRng;
use crate::modules::test_scene::{TestScene, create_plot, create_tree};

/// A plot with the points of trees 1 to 4: the odd ids are cones, and the even ids cylinders.
fn create_scanned_plot() -> Plot {
    let mut rng = SeededRng::new(0, 0);
    let sample_point = |index: u32| {
        let (id, depth) = (1 + index % 4, rng.sample_unit());
        let offset = rng.sample_direction() * 2.0 * if id % 2 == 1 { depth } else { 1.0 };
        (Vec3::new(8.0 * id as f32 + offset.x, 15.0 - 8.0 * depth, offset.y - 10.0), id)
    };
    Plot { points: Some(Arc::new((0..4000).map(sample_point).collect())), ..create_plot() }
}

/// Trains a model that classifies the cones of `plot` as spruce, and its cylinders as oak.
fn train_model(plot: &Plot) -> SpeciesModel {
    let (rows, labels) = (extract_scene_trees(plot).unwrap().iter())
        .map(|cloud| (FeatureVector::from_cloud(cloud, DEFAULT_DENSITY_PER_M2).unwrap().values, cloud.id as usize % 2))
        .unzip();
    let samples = LabelledSamples { rows, labels };
    let hyperparameters =
        Hyperparameters { features: FeatureGroup::All.get_feature_indices().collect(), cost: 10.0, gamma: 0.01 };
    let species =
        [("oak", HalleModel::Attim), ("spruce", HalleModel::Massart)].map(|(name, halle_model)| SpeciesClass {
            name: name.to_owned(),
            halle_model,
            halle_source: String::new(),
            features: Default::default(),
            features_as_classified: Default::default(),
            pair_values: Vec::new(),
        });
    SpeciesModel {
        format_version: FORMAT_VERSION,
        feature_names: Vec::new(),
        density_limit_per_m2: DEFAULT_DENSITY_PER_M2,
        density_per_m2: DEFAULT_DENSITY_PER_M2,
        species: species.into(),
        folds: 0,
        nested_metrics: ClassificationMetrics::from_labels(&samples.labels, &samples.labels),
        accuracy_by_size: Vec::new(),
        paper_protocol: Vec::new(),
        manova: Default::default(),
        best_pair: Default::default(),
        notes: Vec::new(),
        classifier: SvmClassifier::from_samples(&samples, hyperparameters),
    }
}

#[test]
fn renamed_and_added_trees_get_their_classification() {
    let plot = create_scanned_plot();
    let model = Arc::new(train_model(&plot));
    let mut scene = TestScene::new(plot, (1..=4).map(|id| create_tree(id, [8.0 * id as f64, 10.0], 25.0, Some(4.0))));
    scene.request_model(SpeciesAssignment { model, source: PathBuf::new() });
    assert_eq!([1, 2].map(|id| scene.get_tree(id).taxon.name), ["spruce", "oak"]);

    scene.edit_tree(1, |tree| *tree = tree.clone().with_species("larch", Provenance::USER));
    let renamed = scene.get_tree(1);
    assert_eq!(renamed.taxon.name, "larch");
    assert_eq!(renamed.attributes.get(CLASSIFIED_SPECIES_COLUMN).as_text(), Some("spruce"));

    scene.put_tree(create_tree(5, [20.0, 30.0], 25.0, None));
    assert_eq!(scene.get_tree(5).attributes.get("unclassified_reason").as_text(), Some("too few points: it has none"));
}
