//! Label export formats: COCO, YOLO and LabelMe.

use std::fmt::Write as _;
use std::io::Write;

use serde_json::{Value, json};

use super::label::{CrownLabel, ImageLabel, Ring};

/// One row per tree, with its polygons joined by zero-width bridges.
pub(super) fn format_yolo_labels<Details>(label: &ImageLabel<Details>) -> String {
    let mut text = String::new();
    for crown in &label.crowns {
        let _ = write!(text, "{}", crown.category);
        for [x, y] in crown.other_pieces.iter().fold(crown.polygon.clone(), join_rings) {
            let _ = write!(text, " {:.5} {:.5}", x / label.width as f32, y / label.height as f32);
        }
        text.push('\n');
    }
    text
}

fn join_rings(ring: Ring, other: &Ring) -> Ring {
    let compute_distance = |&(a, b): &(usize, usize)| (ring[a][0] - other[b][0]).hypot(ring[a][1] - other[b][1]);
    let pairs = (0..ring.len()).flat_map(|a| (0..other.len()).map(move |b| (a, b)));
    let (ring_index, other_index) =
        pairs.min_by(|a, b| compute_distance(a).total_cmp(&compute_distance(b))).unwrap_or_default();
    [&ring[..=ring_index], &other[other_index..], &other[..=other_index], &ring[ring_index..]].concat()
}

/// Formats the Ultralytics dataset file for `categories`. JSON string literals are valid YAML.
pub(super) fn format_yolo_config(categories: &[String]) -> String {
    format!("train: train.txt\nval: val.txt\ntest: test.txt\nnames: {}\n", json!(categories))
}

fn round_to_tenths(value: f32) -> f64 {
    (f64::from(value) * 10.0).round() / 10.0
}

pub(super) fn build_labelme_json<Details>(label: &ImageLabel<Details>, categories: &[String]) -> Value {
    let shapes = label.crowns.iter().zip(1..).flat_map(|(crown, group_id)| {
        crown.iter_rings().map(move |ring| {
            let points: Vec<_> = ring.iter().map(|point| point.map(round_to_tenths)).collect();
            json!({ "label": categories[crown.category], "points": points, "group_id": group_id, "shape_type": "polygon", "flags": {} })
        })
    });
    json!({
        "version": "5.0.1",
        "flags": {},
        "shapes": shapes.collect::<Vec<_>>(),
        "imagePath": format!("../{}", label.image),
        "imageData": null,
        "imageWidth": label.width,
        "imageHeight": label.height,
    })
}

/// A streaming COCO writer, which buffers only the image list in memory.
pub(super) struct CocoWriter<W> {
    file: W,
    images: Vec<Value>,
    annotation_count: usize,
}

impl<W: Write> CocoWriter<W> {
    pub fn new(mut file: W) -> std::io::Result<Self> {
        file.write_all(br#"{"info":{"description":"Synthetic forest from crownscape"},"licenses":[],"annotations":["#)?;
        Ok(Self { file, images: Vec::new(), annotation_count: 0 })
    }

    pub fn add_image(&mut self, index: usize, label: &ImageLabel) -> std::io::Result<()> {
        let file_name = label.image.trim_start_matches("images/");
        self.images
            .push(json!({ "id": index + 1, "file_name": file_name, "width": label.width, "height": label.height }));
        for crown @ CrownLabel { bbox: [left, top, right, bottom], .. } in &label.crowns {
            let separator = if self.annotation_count == 0 { "" } else { "," };
            self.annotation_count += 1;
            let rings: Vec<Vec<_>> = crown
                .iter_rings()
                .map(|ring| ring.as_flattened().iter().copied().map(round_to_tenths).collect())
                .collect();
            let annotation = json!({
                "id": self.annotation_count,
                "image_id": index + 1,
                "category_id": crown.category + 1,
                "bbox": ([*left, *top, right - left, bottom - top].map(round_to_tenths)),
                "area": round_to_tenths(crown.area_px),
                "iscrowd": 0,
                "segmentation": rings,
            });
            writeln!(self.file, "{separator}{annotation}")?;
        }
        Ok(())
    }

    pub fn write_footer(mut self, categories: &[String]) -> std::io::Result<()> {
        let categories =
            categories.iter().zip(1..).map(|(name, id)| json!({ "id": id, "name": name, "supercategory": "tree" }));
        writeln!(self.file, r#"],"images":{},"categories":{}}}"#, json!(self.images), Value::from_iter(categories))?;
        self.file.flush()
    }
}
