//! The dataset-level index files, written from the images' label files.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use bevy::math::Vec2;
use image::{Rgb, RgbImage, imageops};

use super::dataset::{DatasetConfig, DatasetLayer};
use super::formats::{self, CocoWriter};
use super::image_files::format_label_path;
use super::label::{DatasetSplit, ImageLabel};
use crate::common::error::{InFile, Result};
use crate::common::image_codec;
use crate::common::input::read_json;

const CONTACT_SHEET_COLUMNS: u32 = 4;
const MAX_THUMBNAIL_COUNT: usize = 12;
const THUMBNAIL_PX: u32 = 480;

/// Whether `path` names a file that [`write_index_files`] can generate.
pub(super) fn is_index_file(path: &Path) -> bool {
    let split_files =
        DatasetSplit::ALL.iter().flat_map(|(_, name)| [format!("annotations_{name}.json"), format!("{name}.txt")]);
    split_files
        .chain(["annotations.json", "data.yaml", "contact-sheet.jpg"].map(str::to_owned))
        .any(|name| path == Path::new(&name))
}

/// Writes the index files for the images in `indices`, and returns the crown count.
pub(super) fn write_index_files(directory: &Path, config: &DatasetConfig, indices: &[usize]) -> Result<usize> {
    let create_coco_writer = |name: &str| {
        let path = directory.join(name);
        File::create(&path).map(BufWriter::new).and_then(CocoWriter::new).in_file(&path)
    };
    let mut combined_writer = create_coco_writer("annotations.json")?;
    let splits = DatasetSplit::ALL.iter().map(|(split, name)| {
        Ok((*split, *name, create_coco_writer(&format!("annotations_{name}.json"))?, String::new()))
    });
    let mut splits = splits.collect::<Result<Vec<_>>>()?;
    let thumbnail_count = indices.len().clamp(1, MAX_THUMBNAIL_COUNT) as u32;
    let mut contact_sheet = RgbImage::new(
        thumbnail_count.min(CONTACT_SHEET_COLUMNS) * THUMBNAIL_PX,
        thumbnail_count.div_ceil(CONTACT_SHEET_COLUMNS) * THUMBNAIL_PX,
    );
    let mut crown_count = 0;
    for (&index, thumbnail_index) in indices.iter().zip(0u32..) {
        let path = directory.join(format_label_path(index));
        let label: ImageLabel = read_json(&path)?;
        crown_count += label.crowns.len();
        combined_writer.add_image(index, &label).in_file(directory)?;
        for (_, _, split_writer, image_list) in splits.iter_mut().filter(|(split, ..)| *split == label.split) {
            split_writer.add_image(index, &label).in_file(directory)?;
            *image_list += &format!("./{}\n", label.image);
        }
        if thumbnail_index < thumbnail_count {
            let corner = [thumbnail_index % CONTACT_SHEET_COLUMNS, thumbnail_index / CONTACT_SHEET_COLUMNS]
                .map(|grid_index| i64::from(grid_index * THUMBNAIL_PX));
            imageops::replace(&mut contact_sheet, &render_thumbnail(directory, &label)?, corner[0], corner[1]);
        }
    }
    let write_file = |name: &str, bytes: &[u8]| fs::write(directory.join(name), bytes).in_file(&directory.join(name));
    combined_writer.write_footer(&config.categories).in_file(directory)?;
    for (_, name, split_writer, image_list) in splits {
        split_writer.write_footer(&config.categories).in_file(directory)?;
        write_file(&format!("{name}.txt"), image_list.as_bytes())?;
    }
    if config.layers.contains(&DatasetLayer::Yolo) {
        write_file("data.yaml", formats::format_yolo_config(&config.categories).as_bytes())?;
    }
    write_file("contact-sheet.jpg", &image_codec::encode_jpeg(&contact_sheet, 88))?;
    Ok(crown_count)
}

/// Renders the downscaled image of `label`, overlaid with the crown outlines.
fn render_thumbnail(directory: &Path, label: &ImageLabel) -> Result<RgbImage> {
    let path = directory.join(&label.image);
    let mut preview = imageops::thumbnail(&image::open(&path).in_file(&path)?.into_rgb8(), THUMBNAIL_PX, THUMBNAIL_PX);
    let scale_point = |point: &[f32; 2]| {
        (Vec2::from(*point) / label.width as f32).max(Vec2::ZERO).min(Vec2::ONE) * THUMBNAIL_PX as f32
    };
    for ring in label.crowns.iter().flat_map(|crown| crown.iter_rings()) {
        for (from, to) in ring.iter().map(scale_point).zip(ring.iter().cycle().skip(1).map(scale_point)) {
            let steps = from.distance(to).ceil();
            for point in (0..steps as u32).map(|step| from.lerp(to, step as f32 / steps).as_uvec2()) {
                preview[(point.x.min(THUMBNAIL_PX - 1), point.y.min(THUMBNAIL_PX - 1))] = Rgb([255, 232, 96]);
            }
        }
    }
    Ok(preview)
}
