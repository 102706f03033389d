//! Writes the files of one image of a dataset.

use std::fs;
use std::path::Path;

use bevy::math::{DAffine2, DVec2, DVec3, IVec2};
use bevy::prelude::App;
use rayon::prelude::*;

use super::annotate::Annotator;
use super::class::{GROUND_INSTANCE_ID, SemanticClass};
use super::dataset::{DatasetConfig, DatasetLayer};
use super::label::{DatasetSplit, ImageLabel};
use super::photo::{PhotoRequest, SyntheticPhoto};
use super::{Recipe, formats};
use crate::common::error::{Error, InFile, Result};
use crate::common::image_codec;
use crate::common::random::mix_seed;
use crate::geo::{CloudPoint, convert_affine_to_gdal, write_cloud, write_raster};

/// The file stem shared by all files of image `index`.
pub(super) fn format_file_stem(index: usize) -> String {
    format!("{index:06}")
}

/// Returns the relative path of the label file of image `index`. That file is written last, as the completion marker.
pub(super) fn format_label_path(index: usize) -> String {
    format!("labels/{}.json", format_file_stem(index))
}

pub(super) fn write_image_files(
    directory: &Path,
    app: App,
    recipe: &Recipe,
    config: &DatasetConfig,
    index: usize,
) -> Result<()> {
    let size = IVec2::splat(config.size_px as i32);
    let request = PhotoRequest { recipe: recipe.clone(), size, seed: mix_seed(config.seed as u64, index as u64) };
    let photo = SyntheticPhoto::render_request(app, request)?;
    if photo.framed_trees.len() > usize::from(u16::MAX) {
        return Err(Error::parameter(
            "--size",
            config.size_px,
            format!("small enough to show at most {} trees", u16::MAX),
        ));
    }
    let annotator = Annotator::new(&photo, |tree| config.find_category(&tree.taxon.name))?;
    let (crowns, hidden) = annotator.label_trees();
    let camera = photo.radiance_image.camera;
    // Convert through the shortest decimal representation, so that 0.1f32 becomes exactly 0.1f64.
    let pixel_m =
        DVec2::new(1.0, -1.0) * camera.pixel_size_m.to_string().parse::<f64>().expect("a formatted f32 parses as f64");
    let map_from_pixel = DAffine2::from_scale_angle_translation(pixel_m, 0.0, -pixel_m * size.as_dvec2() / 2.0);
    let format_path =
        |subdirectory: &str, extension: &str| format!("{subdirectory}/{}.{extension}", format_file_stem(index));
    let label = ImageLabel {
        image: format_path("images", "jpg"),
        width: config.size_px,
        height: config.size_px,
        gsd_m: camera.pixel_size_m,
        split: DatasetSplit::from_image_index(index),
        synthetic: true,
        exhaustive: true,
        chm: config.layers.contains(&DatasetLayer::Chm).then(|| format_path("chm", "tif")),
        geotransform: convert_affine_to_gdal(map_from_pixel),
        camera: camera.to_json(),
        recipe: photo.sampled_values.clone(),
        crowns,
        hidden,
    };

    let prepare_path = |name: String| {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().expect("the path has a parent directory")).in_file(&path).map(|()| path)
    };
    let write_file =
        |name: String, bytes: &[u8]| prepare_path(name).and_then(|path| fs::write(&path, bytes).in_file(&path));
    let write_raster_file =
        |name: String, values: &[f32]| write_raster(&prepare_path(name)?, values, size.as_uvec2(), map_from_pixel);
    let write_layer = |layer: &DatasetLayer| match layer {
        DatasetLayer::Instances => {
            write_file(format_path("instances", "png"), &image_codec::encode_png(&annotator.build_instance_mask()))
        }
        DatasetLayer::Classes => {
            write_file(format_path("classes", "png"), &image_codec::encode_png(&annotator.build_class_mask()))
        }
        DatasetLayer::Depth => write_raster_file(format_path("depth", "tif"), &photo.radiance_image.depths_m),
        DatasetLayer::Chm => write_raster_file(format_path("chm", "tif"), &annotator.compute_canopy_heights_m()),
        DatasetLayer::Crops => write_file(
            format_path("crops", "jpg"),
            &image_codec::encode_jpeg(&annotator.build_crop_atlas(&label.crowns), 85),
        ),
        DatasetLayer::Yolo => write_file(format_path("labels", "txt"), formats::format_yolo_labels(&label).as_bytes()),
        DatasetLayer::Labelme => write_file(
            format_path("labelme", "json"),
            formats::build_labelme_json(&label, &config.categories).to_string().as_bytes(),
        ),
    };
    let write_main = || {
        write_file(label.image.clone(), &image_codec::encode_jpeg(&photo.image, photo.jpeg_quality))?;
        write_file(format_path("labels", "partial"), &serde_json::to_vec(&label).in_file(directory)?)
    };
    let (layers_result, main_result) =
        rayon::join(|| config.layers.par_iter().with_max_len(1).try_for_each(write_layer), write_main);
    layers_result.and(main_result)?;
    if !photo.returns.is_empty() {
        let points = photo.returns.iter().map(|laser_return| CloudPoint {
            position: DVec3::new(
                laser_return.point.x.into(),
                (-laser_return.point.z).into(),
                laser_return.point.y.into(),
            ),
            class: get_las_class(laser_return.instance_id),
            return_numbers: laser_return.return_number_and_count,
            intensity: laser_return.intensity,
            tree_id: annotator.get_label_id(laser_return.instance_id),
        });
        write_cloud(&prepare_path(format_path("lidar", "laz"))?, points)?;
    }
    fs::rename(directory.join(format_path("labels", "partial")), directory.join(format_label_path(index)))
        .in_file(directory)
}

/// The ASPRS classification code of `instance_id`.
fn get_las_class(instance_id: u32) -> u8 {
    match instance_id {
        GROUND_INSTANCE_ID => 2,
        _ if instance_id == SemanticClass::Shrub.to_instance_id() => 3,
        _ if instance_id == SemanticClass::Building.to_instance_id() => 6,
        _ if SemanticClass::decode_instance_id(instance_id).is_some() => 1,
        _ => 5,
    }
}
