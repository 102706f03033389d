//! Exports a scene's corrected crowns as training labels, in the layout that `tools/train` reads.

use std::fs;
use std::path::Path;

use bevy::math::DVec2;
use geo::{BoundingRect, MapCoords};
use serde_json::json;

use crate::common::Outcome;
use crate::common::error::{Error, InFile, Result};
use crate::common::image_codec;
use crate::common::output::Output;
use crate::geo::convert_affine_to_gdal;
use crate::scene::{Estimate, Scene, Tree};

const README_FILE: (&str, &str) = (
    "about-these-labels.txt",
    "Training labels from a crownscape scene. Crowns that nobody corrected are model-labelled.\n",
);
/// Maximum ground sample distance. The networks take 10 cm pixels, so much coarser images are unusable for training.
const MAX_GSD_M: f64 = 0.2;

pub(super) fn write_labels(
    Scene { plot, trees }: &Scene,
    is_exhaustive: bool,
    output_directory: &Path,
    overwrite: bool,
) -> Result<Outcome> {
    let gsd_m = (plot.ground.map_from_pixel.matrix2.determinant()
        * plot.georeference.frame.metres_per_unit.element_product())
    .abs()
    .sqrt();
    if !plot.imagery.is_available {
        return Err(Error::file(
            output_directory,
            "cannot hold labels of this scene, as it was not made from an image",
        ));
    } else if gsd_m > MAX_GSD_M {
        return Err(Error::file(
            output_directory,
            format!("would hold an image of {gsd_m:.2} m pixels; label a part of the image under 800 m wide"),
        ));
    }
    let pixel_from_map = plot.ground.map_from_pixel.inverse();
    let build_crown_label = |tree: &Tree| {
        let to_pixel = |point: geo::Coord| {
            (100.0 * pixel_from_map.transform_point2(point.x_y().into()))
                .round()
                .clamp(DVec2::ZERO, 100.0 * plot.ground.size())
                / 100.0
        };
        let ring = tree.get_apparent_outline(plot).exterior().map_coords(|point| to_pixel(point).to_array().into());
        let bounds = ring.bounding_rect().filter(|bounds| bounds.width().min(bounds.height()) > 1.0)?;
        // Export only measured values, so that a network is not trained on its own predictions.
        let get_measured_value = |size: &Estimate| size.source.is_measured().then_some(size.value);
        let mut label = json!({
            "bbox": [bounds.min().x, bounds.min().y, bounds.max().x, bounds.max().y],
            "polygon": ring.0[1..].iter().map(|point| [point.x, point.y]).collect::<Vec<_>>(),
            "source": tree.crown.source.to_string(),
            "height_m": get_measured_value(&tree.sizes.height_m),
            "dbh_cm": get_measured_value(&tree.sizes.dbh_cm),
        });
        if tree.taxon.source.is_measured() {
            (label["species"], label["group"]) =
                (json!(tree.taxon.name), json!(plot.library.resolve_name(&tree.taxon.name).0.group));
        }
        Some(label)
    };
    let name = plot
        .lineage
        .sources
        .first()
        .and_then(|source| Path::new(source).file_stem())
        .unwrap_or("scene".as_ref())
        .to_string_lossy();
    let (image, (width, height)) = (format!("images/{name}.png"), plot.ground.image.dimensions());
    let crowns: Vec<_> = trees.iter().filter_map(build_crown_label).collect();
    let label = json!({ "image": image, "width": width, "height": height, "gsd_m": gsd_m, "scene_geotransform": convert_affine_to_gdal(plot.ground.map_from_pixel), "split": "train", "exhaustive": is_exhaustive, "crowns": crowns });

    let (mut output, encoded_image) = (
        Output::claim_directory(output_directory, overwrite, README_FILE.0)?.with_incremental_update(),
        image_codec::encode_png(&plot.ground.image),
    );
    // File names can collide: for example, every drone's first photo has the same name.
    if fs::read(output.destination().join(&image)).is_ok_and(|existing| existing != encoded_image) {
        output = output.with_previous_version();
    }
    let files = [
        (image, encoded_image),
        (format!("labels/{name}.json"), label.to_string().into_bytes()),
        (README_FILE.0.to_owned(), README_FILE.1.into()),
    ];
    for (name, bytes) in files {
        let path = output.path().join(name);
        fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, bytes)).in_file(output_directory)?;
    }
    output.publish()?;
    let mut summary = format!("Wrote {}: {} crowns.", output_directory.display(), crowns.len());
    if !is_exhaustive {
        summary += " They are not marked as exhaustive; once every tree in the image has a crown, pass --exhaustive.";
    }
    Ok(Outcome { summary, json: json!({ "trees": crowns.len(), "exhaustive": is_exhaustive }) })
}
