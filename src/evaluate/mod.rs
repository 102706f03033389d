//! Evaluates a scene against labels: detection scores, position and size errors, and image similarity.

mod ground_truth;
mod page;
mod pixel_labels;
mod similarity;

use std::collections::HashSet;
use std::path::Path;

use bevy::math::{DVec2, Rect, Vec2};
use geo::{Centroid, Intersects};
use ground_truth::{LabelGeometry, LabelSet, TreeLabel};
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{RTree, RTreeObject};
use serde::Serialize;
pub use similarity::ImageSimilarity;

use crate::common::error::{Error, Result};
use crate::common::statistics::{RegressionMetrics, compute_mean};
use crate::geo::compute_iou;
use crate::scene::{Plot, Scene, TableOptions, Tree, match_one_to_one};

/// The NEON crown benchmark's IoU threshold for matching two boxes.
const MATCH_IOU: f32 = 0.4;

/// Evaluation metrics. Precision and F1 are valid only if every visible tree is labelled.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "standard metric names")]
pub struct Evaluation {
    pub trees: usize,
    /// The number of labels inside the scene.
    pub labelled: usize,
    pub matched: usize,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    /// The mean distance from a tree to its label's centroid or stem.
    pub position_error_m: Option<f64>,
    pub height_m: Option<RegressionMetrics>,
    pub dbh_cm: Option<RegressionMetrics>,
    #[serde(flatten)]
    pub similarity: Option<ImageSimilarity>,
    /// Notes on assumptions, ignored values and skipped rows in the label file.
    pub notes: Vec<String>,
    /// `[measured, estimated]` pairs for height and for DBH.
    #[serde(skip)]
    sizes: [Vec<[f64; 2]>; 2],
}

/// Boxes are compared along the source image's own axes, as labellers drew them.
fn compute_bounding_box(outline: &geo::Polygon, plot: &Plot) -> Rect {
    let points = outline.exterior().coords().map(|point| to_local_coordinates(point.x_y().into(), plot));
    points.fold(Rect::EMPTY, |bounds, point| bounds.union_point(point))
}

fn to_local_coordinates(point: DVec2, plot: &Plot) -> Vec2 {
    plot.imagery.map_from_source.map_or_else(
        || plot.georeference.frame.scene_from_map(point),
        |map_from_source| map_from_source.inverse().transform_point2(point).as_vec2(),
    )
}

fn compute_label_centre(label: &TreeLabel) -> DVec2 {
    match &label.geometry {
        LabelGeometry::Stem(position) => *position,
        LabelGeometry::Crown(outline) => outline.centroid().map_or(DVec2::NAN, |point| point.x_y().into()),
    }
}

/// Matches crowns by descending IoU, and stems to a containing box by descending DBH.
fn match_labels_to_trees(Scene { plot, trees }: &Scene, labels: &[TreeLabel], is_layer: bool) -> Vec<(usize, usize)> {
    let get_tree_box =
        |tree: &Tree| match tree.detection.box_px.filter(|_| !is_layer && plot.imagery.map_from_source.is_some()) {
            Some(sides) => Rect::new(sides[0] as f32, sides[1] as f32, sides[2] as f32, sides[3] as f32),
            None => compute_bounding_box(&tree.crown.outline, plot),
        };
    let to_rectangle = |bounds: Rect| Rectangle::from_corners(bounds.min.to_array(), bounds.max.to_array());
    let boxes = RTree::bulk_load(
        trees
            .iter()
            .map(get_tree_box)
            .enumerate()
            .map(|(index, bounds)| GeomWithData::new(to_rectangle(bounds), (index, bounds)))
            .collect(),
    );
    let mut candidates = Vec::new();
    for (label_index, label) in labels.iter().enumerate() {
        let (label_box, is_crown) = match &label.geometry {
            LabelGeometry::Crown(outline) => (compute_bounding_box(outline, plot), true),
            LabelGeometry::Stem(position) => {
                (Rect::from_center_size(to_local_coordinates(*position, plot), Vec2::ZERO), false)
            }
        };
        for &GeomWithData { data: (tree, bounds), .. } in
            boxes.locate_in_envelope_intersecting(to_rectangle(label_box).envelope())
        {
            let compute_distance_m = || {
                let frame = &plot.georeference.frame;
                frame.scene_from_map(trees[tree].position.0).distance(frame.scene_from_map(compute_label_centre(label)))
            };
            match is_crown {
                true if compute_iou(label_box, bounds) < MATCH_IOU => {}
                true => candidates.push(((-compute_iou(label_box, bounds), 0.0), (label_index, tree))),
                false => candidates
                    .push(((-label.sizes[1].unwrap_or(0.0) as f32, compute_distance_m()), (label_index, tree))),
            }
        }
    }
    match_one_to_one(candidates)
}

impl Evaluation {
    /// Compares the scene with the labels in the file at `path`.
    pub fn from_label_file(scene: &Scene, path: &Path, options: &TableOptions) -> Result<Self> {
        let (Scene { plot, trees }, LabelSet { mut labels, is_layer, notes, labelled_area }) =
            (scene, ground_truth::read_labels(path, options, scene)?);
        let input_label_count = labels.len();
        labels.retain(|label| compute_label_centre(label).is_finite());
        // A label outside the surveyed area is included only if it matches a tree.
        let (mut pairs, finite_label_count) = (match_labels_to_trees(scene, &labels, is_layer), labels.len());
        let paired: HashSet<_> = pairs.iter().map(|&(label_index, _)| label_index).collect();
        let mut label_indices = 0..;
        labels.retain(|label| {
            label_indices.next().is_some_and(|label_index| paired.contains(&label_index))
                || plot.surveyed_area.contains_point(compute_label_centre(label))
        });
        if labels.is_empty() {
            return Err(Error::file(
                path,
                format!("has {input_label_count} labels, and none lies on the scene; check its coordinates"),
            ));
        }
        if labels.len() < finite_label_count {
            pairs = match_labels_to_trees(scene, &labels, is_layer);
        }
        let sizes = [0, 1].map(|size| {
            pairs
                .iter()
                .filter_map(|&(label_index, tree)| {
                    Some([labels[label_index].sizes[size]?, trees[tree].sizes.get_height_and_dbh()[size].value])
                })
                .collect::<Vec<_>>()
        });
        let compute_distance_m = |&(label_index, tree): &(usize, usize)| {
            ((compute_label_centre(&labels[label_index]) - trees[tree].position.0)
                * plot.georeference.frame.metres_per_unit)
                .length()
        };
        let matched = pairs.len() as f64;
        // A tree in an unlabelled image is not a false positive.
        let tree_count = labelled_area.map_or(trees.len(), |area| {
            let paired: HashSet<_> = pairs.iter().map(|&(_, tree)| tree).collect();
            let is_scored = |(index, tree): &(usize, &Tree)| {
                paired.contains(index) || area.intersects(&geo::Point::from(tree.position.0.to_array()))
            };
            trees.iter().enumerate().filter(is_scored).count()
        });
        Ok(Self {
            trees: tree_count,
            labelled: labels.len(),
            matched: pairs.len(),
            precision: matched / tree_count.max(1) as f64,
            recall: matched / labels.len() as f64,
            f1: 2.0 * matched / (tree_count + labels.len()) as f64,
            position_error_m: compute_mean(pairs.iter().map(compute_distance_m)),
            height_m: RegressionMetrics::from_pairs(&sizes[0]),
            dbh_cm: RegressionMetrics::from_pairs(&sizes[1]),
            similarity: ImageSimilarity::from_scene(scene)?,
            notes,
            sizes,
        })
    }

    /// Each metric's name and formatted value.
    pub fn list_metrics(&self) -> Vec<(String, String)> {
        let counts = [("Trees", self.trees), ("Labels", self.labelled), ("Matched", self.matched)];
        let mut metrics = Vec::from(counts.map(|(name, count)| (name.to_owned(), count.to_string())));
        let scores = [("Precision", self.precision), ("Recall", self.recall), ("F1", self.f1)];
        metrics.extend(scores.map(|(name, score)| (name.to_owned(), format!("{score:.3}"))));
        metrics.extend(self.position_error_m.map(|error_m| ("Position error".to_owned(), format!("{error_m:.2} m"))));
        for (name, unit, regression) in [("Height", "m", self.height_m), ("DBH", "cm", self.dbh_cm)] {
            let Some(RegressionMetrics { mae, rmse, bias, r2, .. }) = regression else { continue };
            let errors = [("MAE", mae), ("RMSE", rmse), ("bias", bias)];
            metrics.extend(errors.map(|(kind, error)| (format!("{name} {kind}"), format!("{error:.2} {unit}"))));
            metrics.extend(r2.map(|r2| (format!("{name} R²"), format!("{r2:.2}"))));
        }
        if let Some(ImageSimilarity { psnr_db, ssim }) = self.similarity {
            metrics.extend([
                ("Crown PSNR".to_owned(), format!("{psnr_db:.1} dB")),
                ("Crown SSIM".to_owned(), format!("{ssim:.2}")),
            ]);
        }
        metrics
    }
}
