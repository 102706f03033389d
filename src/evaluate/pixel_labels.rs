//! Projects labels from the pixels of source images to the scene's map.

use std::collections::HashMap;
use std::path::Path;

use bevy::math::DVec2;
use geo::{Intersects, MapCoords, MultiPolygon, Point};

use super::compute_label_centre;
use super::ground_truth::{LabelGeometry, LabelSet, TreeLabel};
use crate::geo::convert_gdal_to_affine;
use crate::scene::Plot;

/// The labels of one image, in its pixels.
pub(super) struct ImageLabels {
    /// The [`get_file_stem`] of the image's name, if the label file specifies one.
    file_stem: Option<String>,
    labels: Vec<TreeLabel>,
}

impl ImageLabels {
    pub fn new(image_name: Option<&str>, labels: Vec<TreeLabel>) -> Self {
        Self { file_stem: image_name.map(get_file_stem), labels }
    }
}

/// Returns the lower-case file stem of a Unix or Windows `path`, since labelling tools convert image formats.
fn get_file_stem(path: &str) -> String {
    let name = path.trim().rsplit(['/', '\\']).next().unwrap_or_default();
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_lowercase()
}

pub(super) fn transform_labels(labels: Vec<TreeLabel>, transform: impl Fn(DVec2) -> DVec2) -> Vec<TreeLabel> {
    labels.into_iter().map(|label| transform_label(label, &transform)).collect()
}

fn transform_label(label: TreeLabel, transform: impl Fn(DVec2) -> DVec2) -> TreeLabel {
    let geometry = match label.geometry {
        LabelGeometry::Stem(position) => LabelGeometry::Stem(transform(position)),
        LabelGeometry::Crown(outline) => {
            LabelGeometry::Crown(outline.map_coords(|point| transform(point.x_y().into()).to_array().into()))
        }
    };
    TreeLabel { geometry, ..label }
}

/// Projects the labels of the source images of `plot` to map coordinates. `path` is the label file.
pub(super) fn project_labels(mut images: Vec<ImageLabels>, path: &Path, plot: &Plot) -> Result<LabelSet, String> {
    let is_single = images.len() == 1;
    if let Some(map_from_source) = plot.imagery.map_from_source {
        let source = plot.lineage.sources.first().map_or("", String::as_str);
        let index = images.iter().position(|image| is_single || image.file_stem == Some(get_file_stem(source)));
        let labels = images.swap_remove(index.ok_or_else(|| format!("labels no image called {source}"))?).labels;
        let labels = transform_labels(labels, |pixel| map_from_source.transform_point2(pixel));
        return Ok(LabelSet { labels, is_layer: false, notes: Vec::new(), labelled_area: None });
    }
    let first = plot.imagery.placements.first().ok_or(match plot.imagery.is_available {
        true => "labels pixels, but the scene does not record where its images lie; reconstruct it again, or give a map layer",
        false => "labels pixels, but the scene has no source image",
    })?;
    let mut placements_by_stem: HashMap<_, Vec<_>> = HashMap::new();
    for placement in plot.imagery.placements.iter() {
        placements_by_stem.entry(get_file_stem(&placement.name)).or_default().push(placement);
    }
    let find_placement = |stem: &str| {
        let matches = placements_by_stem.get(stem).map_or_default(Vec::as_slice);
        match matches {
            [_, _, ..] => Err(format!("labels \"{stem}\", but {} of the scene's images have that name", matches.len())),
            _ => Ok(matches.first().copied()),
        }
    };
    let (mut labels, mut labelled_area) = (Vec::new(), MultiPolygon::empty());
    for image in images {
        let mut placement = image.file_stem.as_deref().map(find_placement).transpose()?.flatten();
        if placement.is_none() && is_single {
            placement = find_placement(&get_file_stem(&path.to_string_lossy()))?;
        }
        let Some(placement) = placement else { continue };
        let map_from_pixel = convert_gdal_to_affine(placement.geotransform);
        let project_label = |label| transform_label(label, |pixel| map_from_pixel.transform_point2(pixel));
        // Where images overlap, only the first image's labels are kept.
        let is_new =
            |label: &TreeLabel| !labelled_area.intersects(&Point::from(compute_label_centre(label).to_array()));
        labels.extend(image.labels.into_iter().map(project_label).filter(is_new));
        let bounds = geo::Rect::new([0.0; 2], placement.size.map(f64::from)).to_polygon();
        if let LabelGeometry::Crown(footprint) =
            project_label(TreeLabel { geometry: LabelGeometry::Crown(bounds), sizes: [None; 2] }).geometry
        {
            labelled_area.0.push(footprint);
        }
    }
    if labelled_area.0.is_empty() {
        return Err(format!("labels none of the scene's images, such as {}", first.name));
    }
    Ok(LabelSet { labels, is_layer: false, notes: Vec::new(), labelled_area: Some(labelled_area) })
}
