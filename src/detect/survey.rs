//! The inputs of a reconstruction.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::HeightRasters;
use crate::common::error::{InFile, Result};
use crate::scene::TableOptions;

/// The input files and parameters of a survey.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
pub struct Survey {
    /// A GeoTIFF, JPEG or PNG; or the tiles of an orthomosaic or the photos of a flight, as files, a directory or a VRT
    #[cfg_attr(feature = "cli", arg(required = true, value_name = "IMAGE"))]
    pub images: Vec<PathBuf>,
    /// Ground sample distance in metres per pixel, if the image does not specify it
    #[cfg_attr(feature = "cli", arg(long = "gsd", value_name = "M", allow_negative_numbers = true))]
    pub gsd_m: Option<f64>,
    /// The species of every tree: a name, or a species file [default: conifer, broadleaf or dead, by appearance]
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub species: Option<String>,
    /// Rasters from which to take heights and terrain.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub rasters: HeightRasters,
    /// A table of a few measured trees (x, y, height_m, dbh_cm) on which to calibrate the rest
    #[cfg_attr(feature = "cli", arg(long, value_name = "TABLE"))]
    pub field: Option<PathBuf>,
    /// Options for reading the `field` table.
    #[cfg_attr(feature = "cli", command(flatten))]
    #[serde(default)]
    pub field_options: TableOptions,
    /// Keep only the trees inside these polygons, which are then the surveyed area (GeoPackage, GeoJSON, shapefile, KML)
    #[cfg_attr(feature = "cli", arg(long, value_name = "F"))]
    pub boundary: Option<PathBuf>,
    /// A directory with your own crowns.onnx or tprn.onnx
    #[cfg_attr(feature = "cli", arg(long, value_name = "DIR"))]
    pub models: Option<PathBuf>,
    /// Random seed for the branching of the generated trees.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub seed: u64,
}

impl Survey {
    /// A copy with absolute paths. Fails if a file is missing, so that a wrong path is reported before inference.
    pub(super) fn to_absolute(&self) -> Result<Self> {
        let resolve_path = |path: &Path| path.metadata().and_then(|_| std::path::absolute(path)).in_file(path);
        let mut survey = self.clone();
        let Self { images, rasters: HeightRasters { chm, dsm, dtm }, field, boundary, models, species, .. } =
            &mut survey;
        for path in [chm, dsm, dtm, field, boundary, models].into_iter().flatten().chain(&mut *images) {
            *path = resolve_path(path)?;
        }
        images.sort();
        if let Some(file) = species.as_mut().filter(|name| Path::new(name).is_file()) {
            *file = resolve_path(Path::new(file))?.to_string_lossy().into_owned();
        }
        Ok(survey)
    }
}
