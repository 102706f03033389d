//! Reads labels: LabelMe, COCO, Pascal VOC, crownscape's own, GeoJSON, GeoPackage and field tables.

use std::collections::HashMap;
use std::path::Path;

use bevy::math::DVec2;
use geo::{ConvexHull, CoordsIter, Geometry, MultiPoint, MultiPolygon, Polygon};
use serde_json::Value;

use super::pixel_labels::{ImageLabels, project_labels, transform_labels};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{MAX_DATA_MB, parse_xml, read_json, read_text};
use crate::geo::{convert_gdal_to_affine, get_extension};
use crate::scene::{MeasuredStem, Plot, ProvenanceClass, Scene, StemTable, TableOptions};

const SIZE_COLUMNS: [&str; 2] = ["height_m", "dbh_cm"];

/// The geometry of a labelled tree.
pub(super) enum LabelGeometry {
    Crown(Polygon),
    Stem(DVec2),
}

pub(super) struct TreeLabel {
    pub geometry: LabelGeometry,
    /// Height and DBH.
    pub sizes: [Option<f64>; 2],
}

/// The contents of a label file.
pub(super) struct LabelSet {
    pub labels: Vec<TreeLabel>,
    /// Whether the file is a map layer, like the scene's outlines, instead of pixel annotations.
    pub is_layer: bool,
    /// Notes on assumptions, ignored values and skipped rows in a table or a layer.
    pub notes: Vec<String>,
    /// The footprints of the labelled images, if the scene has several images.
    pub labelled_area: Option<MultiPolygon>,
}

type LabelParseResult = std::result::Result<Vec<ImageLabels>, String>;

/// The labels, in the scene's map coordinates.
pub(super) fn read_labels(path: &Path, options: &TableOptions, scene: &Scene) -> Result<LabelSet> {
    let plot = &scene.plot;
    let labels = match get_extension(path).as_str() {
        "xml" => parse_voc(&read_text(path, MAX_DATA_MB)?),
        "json" => match read_json::<Value>(path)? {
            file if file["features"].is_array() => return read_table(path, options, plot),
            file if file["shapes"].is_array() => {
                Ok(vec![ImageLabels::new(file["imagePath"].as_str(), parse_labelme(&file))])
            }
            file if file["annotations"].is_array() => Ok(parse_coco(&file)),
            file if is_for_ground_image(&file, plot) => {
                let labels = transform_labels(parse_native_labels(&file), |pixel| {
                    plot.ground.map_from_pixel.transform_point2(pixel)
                });
                return Ok(LabelSet { labels, is_layer: true, notes: Vec::new(), labelled_area: None });
            }
            file if file.get("crowns").is_some() => {
                Ok(vec![ImageLabels::new(file["image"].as_str(), parse_native_labels(&file))])
            }
            _ => return Err(Error::file(path, "is not LabelMe, COCO, GeoJSON or a crownscape label file")),
        },
        _ => return read_table(path, options, plot),
    };
    labels.and_then(|images| project_labels(images, path, &scene.plot)).in_file(path)
}

/// Whether `export --labels` wrote `file` for this scene's ground image, whose pixels are not the source's.
fn is_for_ground_image(file: &Value, plot: &Plot) -> bool {
    serde_json::from_value(file["scene_geotransform"].clone())
        .is_ok_and(|geotransform| convert_gdal_to_affine(geotransform).abs_diff_eq(plot.ground.map_from_pixel, 1e-9))
}

/// Reads a field table or a map layer.
fn read_table(path: &Path, options: &TableOptions, plot: &Plot) -> Result<LabelSet> {
    let mut table = StemTable::open_table(path, options)?;
    // A multipart crown is scored by its convex hull.
    for geometry in table.geometries.iter_mut().flatten().filter(|geometry| !matches!(geometry, Geometry::Polygon(_))) {
        if let Some(LabelGeometry::Crown(hull)) =
            build_label_geometry(geometry.coords_iter().map(|point| point.x_y().into()).collect())
        {
            *geometry = hull.into();
        }
    }
    let is_layer = table.is_layer();
    let StemTable { stems, notes } = StemTable::from_table(&mut table, plot, ProvenanceClass::Estimated)?;
    let to_label = |stem: MeasuredStem| TreeLabel {
        geometry: stem.outline.map_or(LabelGeometry::Stem(stem.position), LabelGeometry::Crown),
        sizes: stem.sizes,
    };
    Ok(LabelSet { labels: stems.into_iter().map(to_label).collect(), is_layer, notes, labelled_area: None })
}

fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Every point in nested lists. A list of four numbers is two corners.
fn collect_points(list: &Value) -> Vec<DVec2> {
    match iter_items(list).filter_map(Value::as_f64).collect::<Vec<_>>()[..] {
        [] => iter_items(list).flat_map(collect_points).collect(),
        ref numbers => numbers.as_chunks().0.iter().copied().map(DVec2::from).collect(),
    }
}

/// Returns a stem for one point, a box for two, and the convex hull for more.
fn build_label_geometry(points: Vec<DVec2>) -> Option<LabelGeometry> {
    Some(match points[..] {
        [] => return None,
        [stem] => LabelGeometry::Stem(stem),
        [a, b] => LabelGeometry::Crown(geo::Rect::new(a.to_array(), b.to_array()).to_polygon()),
        _ => LabelGeometry::Crown(points.iter().map(|point| point.to_array()).collect::<MultiPoint>().convex_hull()),
    })
}

fn parse_label(coordinates: &Value, attributes: &Value) -> Option<TreeLabel> {
    Some(TreeLabel {
        geometry: build_label_geometry(collect_points(coordinates))?,
        sizes: SIZE_COLUMNS.map(|name| attributes[name].as_f64()),
    })
}

fn parse_labelme(file: &Value) -> Vec<TreeLabel> {
    let mut groups = std::collections::BTreeMap::<_, Vec<DVec2>>::new();
    for (index, shape) in iter_items(&file["shapes"]).enumerate() {
        let points = match collect_points(&shape["points"])[..] {
            [centre, edge_point] if shape["shape_type"] == "circle" => {
                [-1.0, 1.0].map(|sign| centre + sign * centre.distance(edge_point)).to_vec()
            }
            ref points => points.to_vec(),
        };
        groups.entry(shape["group_id"].as_i64().ok_or(index)).or_default().extend(points);
    }
    groups
        .into_values()
        .filter_map(build_label_geometry)
        .map(|geometry| TreeLabel { geometry, sizes: [None; 2] })
        .collect()
}

fn parse_coco(file: &Value) -> Vec<ImageLabels> {
    let mut labels_by_image = HashMap::<&Value, Vec<TreeLabel>>::new();
    for annotation in iter_items(&file["annotations"]) {
        if let [corner, size] = collect_points(&annotation["bbox"])[..] {
            let label = build_label_geometry(vec![corner, corner + size])
                .map(|geometry| TreeLabel { geometry, sizes: [None; 2] });
            labels_by_image.entry(&annotation["image_id"]).or_default().extend(label);
        }
    }
    let to_labels = |image: &Value| {
        ImageLabels::new(image["file_name"].as_str(), labels_by_image.remove(&image["id"]).unwrap_or_default())
    };
    iter_items(&file["images"]).map(to_labels).collect()
}

fn parse_native_labels(file: &Value) -> Vec<TreeLabel> {
    match file["crowns"].is_array() {
        true => iter_items(&file["crowns"]).filter_map(|crown| parse_label(&crown["bbox"], crown)).collect(),
        false => iter_items(&file["stems"])
            .filter_map(|stem| parse_label(&serde_json::json!([stem["x"], stem["y"]]), stem))
            .collect(),
    }
}

fn parse_voc(text: &str) -> LabelParseResult {
    let document = parse_xml(text)?;
    let parse_label = |bounds: roxmltree::Node| {
        let parse_coordinate =
            |name| bounds.children().find(|child| child.has_tag_name(name))?.text()?.trim().parse().ok();
        Some(TreeLabel {
            geometry: build_label_geometry(vec![
                DVec2::new(parse_coordinate("xmin")?, parse_coordinate("ymin")?),
                DVec2::new(parse_coordinate("xmax")?, parse_coordinate("ymax")?),
            ])?,
            sizes: [None; 2],
        })
    };
    let boxes = document.descendants().filter(|node| node.has_tag_name("bndbox"));
    let labels = boxes.map(parse_label).collect::<Option<_>>().ok_or("has a <bndbox> without four numbers")?;
    let name = document.descendants().find(|node| node.has_tag_name("filename")).and_then(|node| node.text());
    Ok(vec![ImageLabels::new(name, labels)])
}
