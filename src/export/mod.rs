//! Exports trees and scenes to standard file formats.

mod gltf;
mod labels;
mod layers;
mod mesh_scene;
mod obj;
mod placement;
mod point_cloud;
mod tileset;

use std::path::Path;
use std::sync::Arc;

use bevy::math::DVec2;
pub(crate) use mesh_scene::{MeshBudget, MeshScene};
use serde_json::json;

use crate::common::Outcome;
use crate::common::error::{Error, Result, check_range};
use crate::common::output::Output;
use crate::common::progress::ProgressReporter;
use crate::geo::get_extension;
use crate::growth::Detail;
use crate::scene::Scene;

const SUPPORTED_EXTENSIONS: &str = ".glb, .obj, .geojson, .shp, .las, .laz or /tileset.json";
const DEFAULT_MAX_TRIANGLES: u32 = 3_000_000;

/// Export options.
#[derive(Clone, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
pub struct ExportOptions {
    /// Write a directory of training labels from the corrected crowns and the ground image
    #[cfg_attr(feature = "cli", arg(long))]
    pub labels: bool,
    /// State that every tree in the image has a crown, so that training takes the rest as background
    #[cfg_attr(feature = "cli", arg(long, requires = "labels"))]
    pub exhaustive: bool,
    /// Maximum triangle count; trees get the finest level of detail that fits [default: 3000000]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = "glTF and OBJ", value_parser = clap::value_parser!(u32).range(1..=100_000_000)))]
    pub triangles: Option<u32>,
    /// Grow every tree to its own outline, instead of sharing meshes between trees of similar size
    #[cfg_attr(feature = "cli", arg(long, help_heading = "glTF and OBJ"))]
    pub unique: bool,
    /// Use glTF's EXT_mesh_gpu_instancing, which renders faster but is not supported by all readers
    #[cfg_attr(feature = "cli", arg(long, help_heading = "glTF and OBJ"))]
    pub instancing: bool,
    /// Simulate a scan with N pulses per square metre, even if the scene has points of its own [default: 10]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = "LAS and 3D Tiles"))]
    pub density: Option<f32>,
    /// Ground elevation at the scene's centre; for 3D Tiles, above the WGS 84 ellipsoid
    #[cfg_attr(
        feature = "cli",
        arg(long, value_name = "M", help_heading = "LAS and 3D Tiles", allow_negative_numbers = true)
    )]
    pub elevation: Option<f64>,
    /// Position of the tileset's centre, with north up; overrides the scene's coordinate system
    #[cfg_attr(feature = "cli", arg(long, value_name = "LON,LAT", help_heading = "LAS and 3D Tiles", allow_hyphen_values = true, value_parser = parse_longitude_latitude))]
    pub at: Option<DVec2>,
    /// The finest level of detail in the tileset [default: medium]
    #[cfg_attr(feature = "cli", arg(long, value_name = "LEVEL", help_heading = "LAS and 3D Tiles", value_parser = tileset::build_detail_parser()))]
    pub detail: Option<Detail>,
    /// RNG seed for the pulse positions of a simulated scan.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub seed: u64,
    /// The progress reporter and cancellation source of a scan or tileset export.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub progress: Option<Arc<dyn ProgressReporter>>,
}

/// The output type, selected by the path's extension or `--labels`.
#[derive(Clone, Copy, PartialEq)]
enum OutputKind {
    Labels,
    GeoJson,
    Shapefile,
    Meshes(MeshFormat),
    PointCloud,
    Tileset,
}

impl ExportOptions {
    /// Writes `scene` in the format given by the extension of `path`.
    pub fn write_scene(&self, scene: &Scene, path: &Path, overwrite: bool) -> Result<Outcome> {
        let tree_count = scene.trees.len();
        let build_outcome = |()| Outcome {
            summary: format!("Wrote {}: {tree_count} crowns.", path.display()),
            json: json!({ "trees": tree_count }),
        };
        let write_layer = |write_file: fn(&Scene, &Path) -> Result<()>| {
            let output = Output::claim_file(path, overwrite)?;
            write_file(scene, &output.path()).and_then(|()| output.publish()).map(drop).map(build_outcome)
        };
        match self.resolve_output_kind(path)? {
            OutputKind::Labels => labels::write_labels(scene, self.exhaustive, path, overwrite),
            OutputKind::GeoJson => write_layer(layers::write_geojson),
            OutputKind::Shapefile => write_layer(layers::write_shapefile),
            OutputKind::Meshes(format) => self.write_meshes(scene, format, path, overwrite),
            OutputKind::PointCloud => point_cloud::write_point_cloud(self, scene, path, overwrite),
            OutputKind::Tileset => tileset::write_tileset(self, scene, path, overwrite),
        }
    }

    /// Determines the output type for `path`. Returns an error for an option that does not apply to it.
    fn resolve_output_kind(&self, path: &Path) -> Result<OutputKind> {
        let output_kind = match get_extension(path).as_str() {
            _ if self.labels => OutputKind::Labels,
            "geojson" => OutputKind::GeoJson,
            "shp" => OutputKind::Shapefile,
            "las" | "laz" => OutputKind::PointCloud,
            "json" if path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("tileset")) => OutputKind::Tileset,
            "json" => {
                return Err(Error::file(path, "must be named FOLDER/tileset.json for 3D Tiles, or end in .geojson"));
            }
            _ => OutputKind::Meshes(MeshFormat::from_path(path, SUPPORTED_EXTENSIONS)?),
        };
        let (is_mesh, is_point_cloud, is_tileset) = (
            matches!(output_kind, OutputKind::Meshes(_)),
            output_kind == OutputKind::PointCloud,
            output_kind == OutputKind::Tileset,
        );
        let options = [
            ("--triangles", self.triangles.is_some() && !is_mesh, ".glb and .obj"),
            ("--unique", self.unique && !is_mesh, ".glb and .obj"),
            ("--instancing", self.instancing && output_kind != OutputKind::Meshes(MeshFormat::Glb), ".glb"),
            ("--density", self.density.is_some() && !is_point_cloud, ".las and .laz"),
            ("--elevation", self.elevation.is_some() && !is_point_cloud && !is_tileset, ".las, .laz and tileset.json"),
            ("--at", self.at.is_some() && !is_tileset, "tileset.json"),
            ("--detail", self.detail.is_some() && !is_tileset, "tileset.json"),
        ];
        if let Some((name, _, formats)) = options.into_iter().find(|(_, is_inapplicable, _)| *is_inapplicable) {
            return Err(Error::file(path, format!("does not take {name}, which is for {formats}")));
        }
        self.elevation.map_or(Ok(()), |elevation_m| check_range("--elevation", elevation_m, -1000.0, 10_000.0))?;
        Ok(output_kind)
    }

    fn write_meshes(&self, scene: &Scene, format: MeshFormat, path: &Path, overwrite: bool) -> Result<Outcome> {
        let (tree_count, output) = (scene.trees.len(), format.claim_output(path, overwrite)?);
        // OBJ has no instancing, so shared meshes would not reduce the file size.
        let unique = self.unique || format == MeshFormat::Obj;
        let mesh_scene = MeshScene::from_scene(
            scene,
            MeshBudget { max_triangles: self.triangles.unwrap_or(DEFAULT_MAX_TRIANGLES) as usize, is_unique: unique },
        )?;
        format.write_meshes(&mesh_scene, self.instancing, &output.path())?;
        output.publish()?;
        let (triangle_count, detail) =
            (mesh_scene.count_triangles(), format!("{:?}", mesh_scene.detail).to_lowercase());
        Ok(Outcome {
            summary: format!(
                "Wrote {}: {tree_count} trees at {detail} detail, {triangle_count} triangles.",
                path.display()
            ),
            json: json!({ "trees": tree_count, "shapes": mesh_scene.count_meshes(), "triangles": triangle_count, "detail": detail }),
        })
    }

    /// Advances the progress by one of `step_count` steps. Returns an error if the export was cancelled.
    fn advance_progress(&self, step_count: usize) -> Result<()> {
        let Some(progress) = &self.progress else { return Ok(()) };
        if progress.is_cancelled() {
            return Err(Error::System("the export was cancelled".to_owned()));
        }
        progress.set_step_count(step_count);
        progress.complete_step();
        Ok(())
    }
}

#[cfg(feature = "cli")]
fn parse_longitude_latitude(text: &str) -> std::result::Result<DVec2, &'static str> {
    let parse_degrees = |text: &str| text.trim().parse().ok();
    let position = text
        .split_once(',')
        .and_then(|(longitude, latitude)| Some(DVec2::new(parse_degrees(longitude)?, parse_degrees(latitude)?)));
    position.ok_or("give a longitude and a latitude in degrees, such as 8.54,47.38")
}

/// Mesh file formats, identified by extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MeshFormat {
    /// Binary glTF 2.0, with embedded textures.
    Glb,
    /// Wavefront OBJ, with a material file and a texture directory beside it.
    Obj,
}

impl MeshFormat {
    /// Selects the format by the extension of `path`. `extensions` lists the accepted ones, for the error message.
    pub fn from_path(path: &Path, extensions: &str) -> Result<Self> {
        match get_extension(path).as_str() {
            "glb" => Ok(Self::Glb),
            "obj" => Ok(Self::Obj),
            _ => Err(Error::file(path, format!("must end in {extensions}"))),
        }
    }

    /// Reserves `path` for output, and marks the textures of an existing OBJ file there as obsolete.
    pub fn claim_output(self, path: &Path, overwrite: bool) -> Result<Output> {
        let output = Output::claim_file(path, overwrite)?;
        let textures = if self == Self::Obj { obj::list_textures(output.destination()) } else { Vec::new() };
        Ok(output.with_obsolete_files(textures))
    }

    /// Writes `mesh_scene` to `path`.
    pub fn write_meshes(self, mesh_scene: &MeshScene, instancing: bool, path: &Path) -> Result<()> {
        match self {
            Self::Glb => gltf::write_glb(mesh_scene, instancing, path),
            Self::Obj => obj::write_obj(mesh_scene, path),
        }
    }
}
