//! Imports stem maps and other tools' crown layers as scenes.

mod attributes;
mod ids;
mod land;
pub(crate) mod lidar;
mod partition;
mod placement;
mod stand_curve;
mod trees;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bevy::prelude::*;
use placement::Placement;

use self::lidar::Cloud;
pub use self::lidar::CloudOptions;
use crate::common::error::{Error, Result, check_range};
use crate::geo::{Crs, Table, VectorLayer, get_extension};
use crate::scene::species::Library;
use crate::scene::{Field, Jobs, Scene, Stage, TableOptions, TableSchema, TreeLocations, TreeTable};

/// The fields read in addition to the positions.
const FIELDS: [Field; 20] = {
    use Field::*;
    [
        Id,
        Plot,
        Species,
        Status,
        Score,
        Image,
        Elevation,
        Height,
        Dbh,
        Girth,
        CrownWidth,
        CrownWidthA,
        CrownWidthB,
        CrownRadius,
        RadiusNorth,
        RadiusEast,
        RadiusSouth,
        RadiusWest,
        CrownBase,
        CrownDepth,
    ]
};

/// A request to import an inventory as a scene.
#[derive(Resource, Clone, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
pub struct ImportRequest {
    /// A table (CSV, xlsx), a crown layer (GeoPackage, GeoJSON, shapefile), DeepForest's CSV, or a LAS or LAZ cloud
    #[cfg_attr(feature = "cli", arg(value_name = "TABLE_OR_CLOUD"))]
    pub path: PathBuf,
    /// Options for reading the table.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub table: TableOptions,
    /// The coordinate system of x and y, as in EPSG:25832
    #[cfg_attr(feature = "cli", arg(long, value_parser = parse_crs))]
    pub crs: Option<Crs>,
    /// The default species for rows without one: a name, or a species file
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub species: Option<String>,
    /// Import only the rows of this plot
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME"))]
    pub plot: Option<String>,
    /// The surveyed area [default: the trees' convex hull, buffered by half their spacing]
    #[cfg_attr(feature = "cli", arg(long, value_name = "A"))]
    pub area_ha: Option<f64>,
    /// A ground image, which is also the reference for pixel coordinates
    #[cfg_attr(feature = "cli", arg(long, value_name = "F"))]
    pub image: Option<PathBuf>,
    /// Ground sample distance in metres per pixel, if no image specifies it
    #[cfg_attr(feature = "cli", arg(long, value_name = "M"))]
    pub gsd: Option<f64>,
    /// Options for detecting trees in a point cloud.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub cloud: CloudOptions,
    /// Random seed for the branching of the generated trees.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub seed: u64,
}

#[cfg(feature = "cli")]
fn parse_crs(text: &str) -> std::result::Result<Crs, &'static str> {
    let parsed = text.trim().parse().map_or_else(
        |_| Crs::parse(&text.to_uppercase()).or_else(|| Crs::parse(text)),
        |code: u32| Crs::parse(&format!("EPSG:{code}")),
    );
    parsed.ok_or("give an EPSG code, such as EPSG:25832")
}

/// Whether `path` has the extension of a workbook or a delimited text file.
pub(crate) fn is_table(path: &Path) -> bool {
    Table::is_workbook(path) || ["csv", "tsv", "txt"].contains(&&*get_extension(path))
}

impl ImportRequest {
    /// Creates a request with default options, which are auto-detected from the file.
    pub fn new(path: PathBuf, seed: u64) -> Self {
        Self { path, seed, ..default() }
    }

    /// Whether `path` has the extension of a supported inventory format.
    pub fn is_supported_path(path: &Path) -> bool {
        is_table(path) || Cloud::has_cloud_extension(path) || VectorLayer::EXTENSIONS.contains(&&*get_extension(path))
    }

    /// Reads the file. Assumptions and skipped rows are recorded in `plot.lineage.notes`.
    pub fn import_scene(&self) -> Result<Scene> {
        self.area_ha.map_or(Ok(()), |area_ha| check_range("--area-ha", area_ha, 0.0001, 1e7))?;
        if Cloud::has_cloud_extension(&self.path) {
            return self.import_point_cloud();
        }
        let mut library = Library::default();
        let species = self.species.as_deref().map(|name| library.register_name_or_path(name)).transpose()?;
        let mut table = self.read_table()?;
        let placement = Placement::from_table(&mut table, self)?;
        let mut plot = placement.make_plot(self)?;
        plot.library = Arc::new(library);
        let stems = trees::make_stems(&mut table, &placement, species.as_deref(), &plot)?;
        land::set_surveyed_area(&mut plot, &stems, &placement, self.area_ha, &mut table.notes);
        land::set_terrain(&mut plot, &stems);
        plot.lineage.notes = table.notes.to_sentences();
        let mut trees: Vec<_> = stems.into_iter().map(|stem| stem.tree).collect();
        trees.sort_by_key(|tree| tree.id);
        Ok(Scene { plot, trees })
    }

    fn import_point_cloud(&self) -> Result<Scene> {
        if self.table != TableOptions::default() || self.plot.is_some() || self.image.is_some() || self.gsd.is_some() {
            return Err(Error::file(
                &self.path,
                "is a point cloud, so --plot, --image, --gsd and the options for tables do not apply",
            ));
        }
        let mut scene = lidar::import_cloud(&self.path, &self.cloud, self.species.as_deref(), self.seed)?;
        if let Some((file_crs, _)) = scene
            .plot
            .georeference
            .crs
            .as_ref()
            .zip(self.crs.as_ref())
            .filter(|(file_crs, requested_crs)| file_crs != requested_crs)
        {
            return Err(Error::file(
                &self.path,
                format!("says that it is in {}; leave out --crs", file_crs.format_label()),
            ));
        }
        scene.plot.georeference.crs = scene.plot.georeference.crs.or(self.crs.clone());
        if let Some(area_ha) = self.area_ha {
            scene.plot.surveyed_area = scene.plot.surveyed_area.with_area_ha(area_ha);
        }
        Ok(scene)
    }

    fn read_table(&self) -> Result<TreeTable> {
        let is_layer = VectorLayer::EXTENSIONS.contains(&&*get_extension(&self.path));
        let location_fields = if is_layer { Vec::new() } else { TreeLocations::COLUMN_SETS.concat() };
        let schema = TableSchema {
            required: &TreeLocations::COLUMN_SETS,
            expected: TreeLocations::EXPECTED,
            fields: &[&location_fields[..], &FIELDS].concat(),
            strict: &[],
            plot: self.plot.as_deref(),
        };
        TreeTable::from_file(&self.path, &self.table, &schema)
    }
}

/// Runs an [`ImportRequest`] when one is inserted, and spawns its scene.
pub fn plugin(app: &mut App) {
    app.add_systems(Update, start_import.run_if(resource_exists::<ImportRequest>).in_set(Stage::Load));
}

fn start_import(world: &mut World) {
    let request = world.remove_resource::<ImportRequest>().expect("the run condition holds");
    world.resource_mut::<Jobs>().start(move || {
        let scene = request.import_scene()?;
        Ok(|world: &mut World| scene.spawn(world))
    });
}
