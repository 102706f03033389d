//! Merges tile detections into a scene: deduplicates, clips to the boundary, and applies height rasters and field data.

use std::sync::Arc;

use bevy::math::{Rect, Vec2};

use super::duplicates::{self, DuplicateCandidate};
use super::imagery::{Imagery, make_boundary_outside_error};
use super::journal::Journal;
use super::models::DetectionModels;
use super::perspective::{OUTLINE_HEIGHT_FRACTION, Viewpoint};
use super::tprn::TprnOutputLayout;
use super::tree_builder::TreeBuilder;
use super::{Survey, field, flight};
use crate::common::error::{Error, Result};
use crate::geo::{AerialImage, ImageFile, ImageFootprint, PixelRectangle, PlotBoundary, trace_footprint};
use crate::scene::species::Library;
use crate::scene::{
    Compartment, Ground, Lineage, LocalFrame, Plot, Scene, SceneGeoreference, SourceImagery, SurveyedArea, Tree, TreeId,
};

/// Coverage fraction from which a boundary counts as fully imaged, allowing for the ground image's resolution.
const FULL_COVERAGE_FRACTION: f64 = 0.99;
/// Each tile numbers its crowns in a block of this many ids.
const IDS_PER_TILE: usize = 10_000;

/// The loaded inputs of a survey.
pub(super) struct SurveyInputs<'a> {
    pub survey: &'a Survey,
    pub library: Arc<Library>,
    pub species: Option<String>,
    pub models: DetectionModels,
    pub imagery: Imagery,
}

pub(super) fn merge_tile_detections(inputs: &SurveyInputs, journal: &Journal) -> Result<Scene> {
    let SurveyInputs { survey, imagery, .. } = inputs;
    let (image_trees, valid_pixels) = collect_trees_by_image(inputs, journal)?;
    let last_id = image_trees.iter().flatten().map(|tree| tree.id.0).max().unwrap_or(0);
    let levelled_image;
    let (mut trees, image) = match imagery.is_flight() {
        true => {
            let (trees, levels_m) = flight::merge_photo_trees(&imagery.files, image_trees);
            let photos =
                imagery.files.iter().zip(levels_m).map(|(photo, level_m)| photo.clone().with_reference_height(level_m));
            levelled_image = AerialImage::from_files(photos.collect())?;
            (trees, &levelled_image)
        }
        false => (image_trees.into_iter().next().unwrap_or_default(), &imagery.mosaic),
    };
    let (georeference, plot) = (&image.georeference, Plot { last_id, ..build_plot(inputs, image, &valid_pixels)? });

    trees.sort_unstable_by_key(|tree| tree.id);
    // In a single photo, relief displacement depends on tree height, so it is corrected after each height update.
    let viewpoint = Viewpoint::from_photo(&imagery.files[0]).filter(|_| !imagery.is_flight());
    let correct_perspective = |trees: &mut [Tree]| {
        viewpoint.inspect(|viewpoint| {
            trees.iter_mut().for_each(|tree| {
                viewpoint.correct_perspective(tree, OUTLINE_HEIGHT_FRACTION * tree.sizes.height_m.value);
            });
        });
    };
    correct_perspective(&mut trees);
    trees.retain(|tree| imagery.boundary.as_ref().is_none_or(|boundary| boundary.contains_point(tree.position.0)));

    let mut scene = Scene { plot, trees };
    let (crs, map_from_pixel) = (georeference.crs.as_ref(), georeference.map_from_pixel);
    survey.rasters.apply_to_scene(&mut scene, &ImageFootprint { crs, map_from_pixel, size: image.size.as_dvec2() })?;
    correct_perspective(&mut scene.trees);
    if let Some(table) = &survey.field {
        field::calibrate_scene(&mut scene, table, &survey.field_options)?;
        correct_perspective(&mut scene.trees);
    }
    Ok(scene)
}

/// The id of the crown of `rank` in its tile. It is independent of other tiles and of the boundary.
fn compute_id(tile_number: usize, rank: usize, total_tile_count: usize) -> TreeId {
    let block = rank / IDS_PER_TILE * total_tile_count + tile_number;
    TreeId((block * IDS_PER_TILE + rank % IDS_PER_TILE + 1) as u64)
}

/// Returns the deduplicated trees of the orthomosaic or of each photo, and the valid pixel rectangles.
fn collect_trees_by_image(inputs: &SurveyInputs, journal: &Journal) -> Result<(Vec<Vec<Tree>>, Vec<PixelRectangle>)> {
    let SurveyInputs { imagery, models, library, .. } = inputs;
    let tree_builder = TreeBuilder {
        frame: LocalFrame { origin: Default::default(), metres_per_unit: imagery.mosaic.georeference.metres_per_unit },
        library,
        species: inputs.species.as_deref(),
        output_layout: TprnOutputLayout::from_model(&models.tprn)?,
        has_pixel_coordinates: imagery.files.len() == 1,
    };
    let mut detections_by_image: Vec<(Vec<Tree>, Vec<DuplicateCandidate>)> =
        imagery.grids.iter().map(|_| Default::default()).collect();
    let mut valid_pixels = Vec::new();
    for (index, (grid, tile)) in imagery.tiles.iter().enumerate() {
        let (corner, (trees, candidates)) = (tile.window.corner, &mut detections_by_image[*grid]);
        let mut detections = journal.read_tile(index)?;
        match detections.valid_pixels {
            _ if imagery.is_flight() => {}
            Some(rectangles) => valid_pixels.extend(rectangles),
            None => valid_pixels.extend(tile.find_valid_pixels(&imagery.read_tile(index)?.0)),
        }
        detections.crowns.sort_by_key(|crown| {
            let pixel = (corner.as_dvec2() + Vec2::from(crown.centroid).as_dvec2()) * imagery.grids[*grid].source_step;
            (pixel.y as u32, pixel.x as u32)
        });
        for (rank, crown) in detections.crowns.into_iter().enumerate() {
            let make_corrupt_error =
                || Error::file(&journal.find_tile_file(index).unwrap_or_default(), "is damaged; make its shard again");
            let tree = tree_builder
                .build_tree(&crown, &imagery.grids[*grid], corner.as_dvec2())
                .ok_or_else(make_corrupt_error)?;
            let [min, max] = crown.bounds.map(|point| Vec2::from(point) + corner.as_vec2());
            candidates.push(DuplicateCandidate {
                tile_index: index,
                bounds: Rect { min, max },
                area: tree.crown.area_m2,
            });
            trees.push(Tree { id: compute_id(tile.global_index, rank, imagery.total_tile_count), ..tree });
        }
    }
    let remove_duplicates = |(mut trees, candidates): (Vec<Tree>, Vec<DuplicateCandidate>)| {
        let mut keep_mask = duplicates::compute_keep_mask(&candidates, models.crowns.settings.rival_iou).into_iter();
        trees.retain(|_| keep_mask.next() == Some(true));
        trees
    };
    Ok((detections_by_image.into_iter().map(remove_duplicates).collect(), valid_pixels))
}

fn build_plot(
    SurveyInputs { survey, imagery, models, library, .. }: &SurveyInputs,
    image: &AerialImage,
    valid_pixels: &[PixelRectangle],
) -> Result<Plot> {
    let (ground, photo_footprint) = Ground::from_clipped_image(image, imagery.boundary.as_ref())?;
    // For widely separated tiles, the ground image's resolution is too low to trace the footprint.
    let footprint = if imagery.is_flight() {
        photo_footprint
    } else {
        trace_footprint(valid_pixels, imagery.grids[0].map_from_grid)
    };
    let frame = LocalFrame {
        origin: ground.map_from_pixel.transform_point2(ground.size() / 2.0),
        metres_per_unit: image.georeference.metres_per_unit,
    };
    let mut plot = Plot {
        georeference: SceneGeoreference { crs: image.georeference.crs.clone(), frame, datum_m: None },
        imagery: SourceImagery {
            map_from_source: (imagery.files.len() == 1).then_some(image.georeference.map_from_pixel),
            placements: Arc::new(if imagery.files.len() > 1 { image.list_placements() } else { Vec::new() }),
            is_available: true,
        },
        lineage: Lineage {
            sources: imagery.files.iter().map(ImageFile::get_file_name).collect(),
            models: models.get_names_by_role(),
            notes: imagery.notes.clone(),
            ..Lineage::default()
        },
        library: library.clone(),
        ..Plot::new(frame, ground, SurveyedArea::new(footprint, &frame), survey.seed)
    };
    if imagery.files[0].station.is_some() && !imagery.is_flight() {
        plot.lineage.notes.push("This is one perspective photo: each crown was moved and shrunk by its tree's height, and as the treetops hide the ground at its edges, figures per hectare are too low.".to_owned());
    }
    if let Some((boundary, path)) = imagery.boundary.as_ref().zip(survey.boundary.as_ref()) {
        apply_boundary(&mut plot, boundary);
        if plot.surveyed_area.area_ha() == 0.0 {
            return Err(make_boundary_outside_error(path));
        }
    }
    Ok(plot)
}

fn apply_boundary(plot: &mut Plot, boundary: &PlotBoundary) {
    let (boundary_area, imaged_area) = (
        SurveyedArea::new(boundary.area.clone(), &plot.georeference.frame),
        plot.surveyed_area.clip_to_region(&boundary.area),
    );
    let imaged_fraction = imaged_area.area_ha() / boundary_area.area_ha();
    if imaged_fraction < FULL_COVERAGE_FRACTION {
        plot.lineage.notes.push(format!(
            "The image shows {:.0}% of the boundary's {:.2} ha. Figures per hectare are of that part.",
            100.0 * imaged_fraction,
            boundary_area.area_ha()
        ));
    }
    plot.surveyed_area = if imaged_fraction < FULL_COVERAGE_FRACTION { imaged_area } else { boundary_area };
    if boundary.parts.len() > 1 {
        plot.compartments = Compartment::group_by_name(boundary.parts.iter().cloned());
    }
}
