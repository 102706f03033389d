//! Runs one tile through both networks.

use bevy::math::{Rect, UVec2, Vec2};
use geo::Area;
use image::RgbaImage;
use serde::{Deserialize, Serialize};

use super::crowns::PredictionMaps;
use super::engine::{Engine, Network, SessionSharing};
use super::mask_rcnn;
use super::models::{DetectionModels, NetworkArchitecture};
use super::perspective::OUTLINE_HEIGHT_FRACTION;
use super::segment::Segment;
use super::tiles::{PlanarImage, Tile};
use super::tprn::Tprn;
use crate::common::colour::Srgb;
use crate::common::error::{Error, InFile, Result};
use crate::common::input::catch_parser_panic;
use crate::geo::{CameraStation, PixelGrid, PixelRectangle};
use crate::scene::species::SpeciesGroup;

/// The network outputs for one crown, in tile pixel coordinates. An `f32` round-trips exactly through JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct CrownDetection {
    pub ring: Vec<[f32; 2]>,
    pub centroid: [f32; 2],
    pub bounds: [[f32; 2]; 2],
    pub score: f32,
    pub colour: Option<Srgb>,
    /// TPRN's outputs.
    pub appraisal: Vec<f32>,
}

/// The crowns detected in a tile, and the valid image area that was processed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct TileDetections {
    pub area_m2: f32,
    pub crowns: Vec<CrownDetection>,
    /// The valid pixels of the tile's core. A shard of crownscape 0.1.0 lacks them.
    #[serde(default)]
    pub valid_pixels: Option<Vec<PixelRectangle>>,
}

pub(super) struct TileDetector<'a> {
    models: &'a DetectionModels,
    segmenter: Network<'a>,
    tprn: Tprn<'a>,
    /// The species group, if `--species` was given.
    group: Option<SpeciesGroup>,
}

impl<'a> TileDetector<'a> {
    pub fn new(
        engine: Engine,
        models: &'a DetectionModels,
        tile_size: UVec2,
        group: Option<SpeciesGroup>,
    ) -> Result<Self> {
        let (crown_model, shape) = (&models.crowns, vec![1, 3, tile_size.y as usize, tile_size.x as usize]);
        if crown_model.settings.design == NetworkArchitecture::MaskRcnn && engine == Engine::Builtin {
            return Err(Error::file(
                &crown_model.path,
                "is a Mask R-CNN, which needs ONNX Runtime; see docs/models.md",
            ));
        }
        let (segmenter, tprn) = rayon::join(
            || {
                catch_parser_panic(&crown_model.path, || {
                    Network::new(engine, &crown_model.onnx, vec![shape], SessionSharing::Shared)
                        .in_file(&crown_model.path)
                })
            },
            || Tprn::new(engine, &models.tprn),
        );
        Ok(Self { models, segmenter: segmenter?, tprn: tprn?, group })
    }

    /// `station` is the camera position if `image` comes from a drone photo.
    pub fn detect_crowns(
        &self,
        image: &RgbaImage,
        tile: &Tile,
        grid: &PixelGrid,
        station: Option<CameraStation>,
    ) -> Result<TileDetections> {
        if image.pixels().all(|pixel| pixel[3] == 0) {
            return Ok(TileDetections { valid_pixels: Some(Vec::new()), ..TileDetections::default() });
        }
        let (crown_model, planes, window) = (&self.models.crowns, PlanarImage::new(image), tile.window);
        let output = catch_parser_panic(&crown_model.path, || {
            self.segmenter.run_inference(&[&planes.values]).in_file(&crown_model.path)
        })?;
        let image_bounds = Rect::from_corners(Vec2::ZERO, (grid.size - window.corner).min(window.size).as_vec2());
        let (settings, detection_bounds) = (&crown_model.settings, tile.get_detection_bounds());
        let segments = match settings.design {
            _ if !output.iter().all(|value| value.is_finite()) => None,
            NetworkArchitecture::Dense => PredictionMaps::new(window.size, output)
                .map(|maps| maps.extract_segments(settings, image, detection_bounds, image_bounds)),
            NetworkArchitecture::MaskRcnn => {
                mask_rcnn::extract_segments(&output, settings, image, detection_bounds, image_bounds)
            }
        };
        let segments =
            segments.ok_or_else(|| Error::file(&crown_model.path, "is not a crown network; see docs/models.md"))?;

        let pixel_m2 = grid.pixel_m.element_product();
        let compute_area_m2 = |segment: &Segment| {
            let level_m = OUTLINE_HEIGHT_FRACTION * (f64::from(segment.log_canopy_height).exp() - 2.0);
            segment.outline.unsigned_area()
                * pixel_m2
                * station.map_or(1.0, |station| station.compute_scale_factor(level_m).powi(2))
        };
        let tprn_outputs = self.tprn.predict_tree_parameters(&planes, &segments, compute_area_m2, self.group)?;
        let build_detection =
            |(Segment { outline, centroid, bounds, score, colour, .. }, tprn_output)| CrownDetection {
                ring: outline.exterior().coords().map(|point| [point.x as f32, point.y as f32]).collect(),
                centroid: centroid.into(),
                bounds: [bounds.min.into(), bounds.max.into()],
                score,
                colour,
                appraisal: tprn_output,
            };
        let valid_pixels = tile.find_valid_pixels(image);
        let pixel_count: u32 =
            valid_pixels.iter().map(|[left, top, right, bottom]| (right - left) * (bottom - top)).sum();
        Ok(TileDetections {
            area_m2: (f64::from(pixel_count) * pixel_m2) as f32,
            valid_pixels: Some(valid_pixels),
            crowns: segments.into_iter().zip(tprn_outputs).map(build_detection).collect(),
        })
    }
}
