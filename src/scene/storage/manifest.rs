//! `scene.toml`: the metadata of a stored scene, excluding trees, images and outlines.

use std::collections::BTreeMap;
use std::path::Path;

use bevy::math::DVec2;
use serde::{Deserialize, Serialize};

use super::MANIFEST_FILE;
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::input::read_toml;
use crate::geo::{Crs, convert_affine_to_gdal, convert_gdal_to_affine};
use crate::scene::terrain::MAX_SCENE_RADIUS_M;
use crate::scene::{Calibration, LocalFrame, Plot};

const FORMAT_VERSION: i64 = 2;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format_version: i64,
    pub crs: Option<Crs>,
    origin: [f64; 2],
    metres_per_unit: [f64; 2],
    pub area_ha: f64,
    pub datum_m: Option<f64>,
    pub seed: u64,
    pub sources: Vec<String>,
    pub source_geotransform: Option<[f64; 6]>,
    pub ground_geotransform: [f64; 6],
    #[serde(default)]
    pub notes: Vec<String>,
    pub calibration: Option<Calibration>,
    #[serde(default)]
    pub has_imagery: bool,
    #[serde(default)]
    pub has_user_edits: bool,
    #[serde(default)]
    pub has_terrain: bool,
    #[serde(default)]
    pub has_points: bool,
    pub models: BTreeMap<String, String>,
}

impl Manifest {
    pub fn from_plot(plot: &Plot) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            crs: plot.georeference.crs.clone(),
            origin: plot.georeference.frame.origin.into(),
            metres_per_unit: plot.georeference.frame.metres_per_unit.into(),
            area_ha: plot.surveyed_area.area_ha(),
            datum_m: plot.georeference.datum_m,
            seed: plot.seed,
            sources: plot.lineage.sources.clone(),
            source_geotransform: plot.imagery.map_from_source.map(convert_affine_to_gdal),
            ground_geotransform: convert_affine_to_gdal(plot.ground.map_from_pixel),
            notes: plot.lineage.notes.clone(),
            calibration: plot.lineage.calibration.clone(),
            has_imagery: plot.imagery.is_available,
            has_user_edits: plot.lineage.has_user_edits,
            has_terrain: !plot.terrain.is_flat(),
            has_points: plot.points.is_some(),
            models: plot.lineage.models.clone(),
        }
    }

    pub fn to_local_frame(&self) -> LocalFrame {
        LocalFrame { origin: self.origin.into(), metres_per_unit: self.metres_per_unit.into() }
    }

    pub fn from_directory(directory: &Path) -> Result<Self> {
        let path = directory.join(MANIFEST_FILE);
        if !path.is_file() {
            let problem =
                format!("is not a scene, as it holds no {MANIFEST_FILE}; make one with `crownscape reconstruct`");
            return Err(Error::file(directory, problem));
        }
        let table: toml::Table = read_toml(&path)?;
        if let Some(version) = table.get("format_version").and_then(toml::Value::as_integer)
            && version > FORMAT_VERSION
        {
            return Err(Error::file(
                &path,
                format!("has format version {version}, from a later crownscape; upgrade to open it"),
            ));
        }
        let manifest: Self = table.try_into().in_file(&path)?;
        manifest.validate_values().in_file(&path).map(|()| manifest)
    }

    fn validate_values(&self) -> Result<()> {
        let mut numbers = (self.origin.into_iter())
            .chain(self.ground_geotransform)
            .chain(self.source_geotransform.unwrap_or_default())
            .chain([self.area_ha, self.datum_m.unwrap_or_default()]);
        if !numbers.all(f64::is_finite) || !self.metres_per_unit.iter().all(|scale| scale.is_normal() && *scale > 0.0) {
            return Err(Error::System("its numbers must be finite, and metres_per_unit above zero".to_owned()));
        }
        let (ground, scale) = (convert_gdal_to_affine(self.ground_geotransform), DVec2::from(self.metres_per_unit));
        let corner_offset_m = ((ground.translation - DVec2::from(self.origin)) * scale).abs().max_element();
        check_range(
            "the ground's distance from the origin in metres",
            corner_offset_m,
            0.0,
            MAX_SCENE_RADIUS_M.into(),
        )?;
        [ground.matrix2.x_axis, ground.matrix2.y_axis]
            .into_iter()
            .try_for_each(|side| check_range("the ground's pixel size in metres", (side * scale).length(), 1e-4, 1e5))
    }
}
