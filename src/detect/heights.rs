//! Replaces the network's height estimates with heights measured in the user's rasters.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bevy::math::{DVec2, Vec2};
use geo::{BoundingRect, Contains};
use serde::{Deserialize, Serialize};

use super::bare_earth;
use crate::common::error::{Error, Result};
use crate::common::statistics::compute_median;
use crate::geo::{HeightRaster, ImageFootprint};
use crate::scene::species::SIZE_LIMITS;
use crate::scene::{Estimate, Plot, Provenance, Scene, Terrain, Tree};

/// Scale of the outline within which a crown's height is sampled, to exclude taller neighbours.
const CROWN_CORE_SCALE: f64 = 0.7;
const SAMPLES_PER_SIDE: usize = 13;
const TREE_BATCH_SIZE: usize = 4096;
/// Raster heights below this are treated as no tree, for example if the raster predates the image.
const MIN_TREE_HEIGHT_M: f64 = 1.5;
/// Lower and upper margins of a measured height's 90% interval, each as (metres, fraction of the height).
const INTERVAL_MARGINS: [(f64, f64); 2] = [(1.5, 0.15), (1.2, 0.08)];
/// Exponent of height in the DBH allometry, at constant crown size.
const DBH_EXPONENT: f64 = 0.6;
/// Minimum ratio of median DSM-derived height to median estimated height. Below it, the ground counts as occluded.
const MIN_HEIGHT_RATIO: f64 = 0.6;
const TERRAIN_STEP_M: f32 = 2.0;
const MAX_TERRAIN_STEPS: f32 = 1000.0;

/// A survey's optional height rasters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
pub struct HeightRasters {
    /// Canopy height model (CHM) raster to read tree heights from
    #[cfg_attr(feature = "cli", arg(long, value_name = "F", conflicts_with = "dsm"))]
    pub chm: Option<PathBuf>,
    /// Digital surface model (DSM) raster to read tree heights from; without --dtm the terrain is estimated from canopy
    /// gaps
    #[cfg_attr(feature = "cli", arg(long, value_name = "F"))]
    pub dsm: Option<PathBuf>,
    /// Digital terrain model (DTM) raster
    #[cfg_attr(feature = "cli", arg(long, value_name = "F"))]
    pub dtm: Option<PathBuf>,
}

impl HeightRasters {
    /// Sets the scene's terrain, and the height of each tree that the rasters cover.
    pub(super) fn apply_to_scene(&self, Scene { plot, trees }: &mut Scene, footprint: &ImageFootprint) -> Result<()> {
        let make_no_overlap_error =
            |path: &Path| Error::file(path, "has no values where the image is; check its coordinate system");
        let mut ground = None;
        if let Some(path) = self.dtm.as_ref().or(self.dsm.as_ref().filter(|_| self.chm.is_none())) {
            let mut terrain = resample_surface(&HeightRaster::open_file(path, footprint)?, plot, self.dtm.is_none())?;
            if self.dtm.is_none() {
                bare_earth::remove_objects(&mut terrain);
            }
            ground = Some(bare_earth::fill_voids(terrain).ok_or_else(|| make_no_overlap_error(path))?);
        }
        if let Some(path) = self.chm.as_ref().or(self.dsm.as_ref()).filter(|_| !trees.is_empty()) {
            let datum = ground.as_ref().filter(|_| self.chm.is_none());
            let get_ground_height_m = |tree: &Tree| {
                datum.map_or(0.0, |ground| {
                    ground.height_at(plot.georeference.frame.scene_from_map(tree.position.0)).into()
                })
            };
            let tops = sample_crown_tops(&HeightRaster::open_file(path, footprint)?, trees)?;
            let heights_m: Vec<_> =
                tops.iter().zip(&*trees).map(|(top, tree)| top - get_ground_height_m(tree)).collect();
            let median_m = compute_median(heights_m.iter().copied()).ok_or_else(|| make_no_overlap_error(path))?;
            if median_m > SIZE_LIMITS[0][1] {
                let remedy = "use --dsm for an elevation raster, and check that heights are in metres";
                let max_m = SIZE_LIMITS[0][1];
                let problem = format!("median tree height {median_m:.0} m exceeds the maximum of {max_m} m; {remedy}");
                return Err(Error::file(path, problem));
            }
            self.set_heights(plot, trees, &heights_m, median_m);
        }
        if let Some(mut ground) = ground {
            let centre_m = ground.height_at(Vec2::ZERO);
            ground
                .heights_m
                .iter_mut()
                .for_each(|height_m| *height_m = (100.0 * (*height_m - centre_m)).round() / 100.0);
            (plot.terrain, plot.georeference.datum_m) = (Arc::new(ground), Some(centre_m.into()));
        }
        Ok(())
    }

    fn set_heights(&self, plot: &mut Plot, trees: &mut [Tree], heights_m: &[f64], median_m: f64) {
        let estimated_m = compute_median(trees.iter().map(|tree| tree.sizes.height_m.value)).unwrap_or(median_m);
        let is_ground_inferred = self.chm.is_none() && self.dtm.is_none();
        let is_ground_occluded = is_ground_inferred && median_m < MIN_HEIGHT_RATIO * estimated_m;
        let mut unmeasured_count = 0;
        for (tree, &height_m) in trees.iter_mut().zip(heights_m) {
            let height_m = height_m + if is_ground_occluded { estimated_m - median_m } else { 0.0 };
            if !(MIN_TREE_HEIGHT_M..=SIZE_LIMITS[0][1]).contains(&height_m) {
                unmeasured_count += 1;
                continue;
            }
            let [below_m, above_m] = INTERVAL_MARGINS.map(|(metres, fraction)| metres + fraction * height_m);
            let make_estimate =
                |interval: [f64; 2], source: Provenance| Estimate { value: height_m, interval: Some(interval), source };
            let estimate = &tree.sizes.height_m;
            let (height_ratio, low_m) = (height_m / estimate.value, (height_m - below_m).max(SIZE_LIMITS[0][0]));
            tree.sizes.dbh_cm = tree.sizes.dbh_cm.with_scale(height_ratio.powf(DBH_EXPONENT), SIZE_LIMITS[1]);
            tree.sizes.set_height(match (is_ground_occluded, is_ground_inferred) {
                (true, _) => {
                    Estimate { source: Provenance::DSM_AND_TPRN, ..estimate.with_scale(height_ratio, SIZE_LIMITS[0]) }
                }
                // The surface in a canopy gap may be undergrowth, so the upper margin is wider.
                (_, true) => make_estimate([low_m, height_m + 3.0 * above_m], Provenance::DSM),
                _ => make_estimate(
                    [low_m, height_m + above_m],
                    if self.chm.is_some() { Provenance::CHM } else { Provenance::DSM_MINUS_DTM },
                ),
            });
        }
        if is_ground_occluded {
            plot.lineage.notes.push("The DSM shows too little ground, so it gave only the differences between trees, and their mean height is estimated. Pass --dtm or --field.".to_owned());
        }
        if unmeasured_count > 0 {
            plot.lineage.notes.push(format!(
                "The height raster shows no tree under {unmeasured_count} crowns, which keep their estimated heights."
            ));
        }
    }
}

/// Resamples `raster` on a grid over `plot`. With `use_minimum`, each node is the minimum of 3 × 3 samples.
fn resample_surface(raster: &HeightRaster, plot: &Plot, use_minimum: bool) -> Result<Terrain> {
    let side_m = plot.get_bounds().size().max_element();
    let mut terrain = Terrain::from_function(side_m, TERRAIN_STEP_M.max(side_m / MAX_TERRAIN_STEPS), |_| 0.0);
    let sample_indices = if use_minimum { 0..9 } else { 4..5 };
    let iter_sample_points = |node: Vec2| {
        sample_indices.clone().map(move |sample_index| {
            node + (Vec2::new((sample_index % 3) as f32, (sample_index / 3) as f32) - 1.0) * terrain.step_m / 3.0
        })
    };
    let points: Vec<_> = terrain
        .iter_nodes()
        .flat_map(iter_sample_points)
        .map(|point| plot.georeference.frame.map_from_scene(point))
        .collect();
    terrain.heights_m = raster
        .sample_heights(&points)?
        .chunks(sample_indices.len())
        .map(|values| values.iter().copied().fold(f32::NAN, f32::min))
        .collect();
    Ok(terrain)
}

/// The maximum of `raster` in the core of each crown, or NaN where it has no data.
fn sample_crown_tops(raster: &HeightRaster, trees: &[Tree]) -> Result<Vec<f64>> {
    let list_sample_points = |tree: &Tree| -> Vec<DVec2> {
        let Some(bounds) = tree.crown.outline.bounding_rect() else { return Vec::new() };
        let compute_grid_fraction = |index: usize| {
            DVec2::new((index % SAMPLES_PER_SIDE) as f64 + 0.5, (index / SAMPLES_PER_SIDE) as f64 + 0.5)
                / SAMPLES_PER_SIDE as f64
        };
        let grid_points = (0..SAMPLES_PER_SIDE.pow(2)).map(|index| {
            DVec2::from(bounds.min().x_y()) + compute_grid_fraction(index) * DVec2::new(bounds.width(), bounds.height())
        });
        grid_points
            .filter(|point| tree.crown.outline.contains(&geo::Point::from(point.to_array())))
            .map(|point| tree.position.0.lerp(point, CROWN_CORE_SCALE))
            .collect()
    };
    let mut tops = Vec::with_capacity(trees.len());
    for trees in trees.chunks(TREE_BATCH_SIZE) {
        let sample_points: Vec<_> = trees.iter().map(list_sample_points).collect();
        let mut values = raster.sample_heights(&sample_points.concat())?.into_iter();
        tops.extend(
            sample_points.iter().map(|points| f64::from(values.by_ref().take(points.len()).fold(f32::NAN, f32::max))),
        );
    }
    Ok(tops)
}
