//! The scene directory format: loading, full writes and in-place updates.

mod amend;
mod baseline;
mod carry_over;
mod compartments;
mod manifest;
mod points;
mod record;
mod row;
mod version_1;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use amend::{Amendment, SaveResult, TreeChange};
use geo::MultiPolygon;
use manifest::Manifest;

use super::species::Library;
use super::{
    Column, Conflict, Ground, Lineage, Plot, Scene, SceneGeoreference, SourceImagery, SurveyedArea, Terrain, Tree,
    TreeEdit, get_tree_cells,
};
use crate::common::error::{Error, InFile, Result};
use crate::common::image_codec;
use crate::common::input::{self, corrupt_file_error, read_json};
use crate::common::output::{self, CommandLog, Output};
use crate::geo::geopackage::GeoPackageFile;
use crate::geo::{Crs, convert_gdal_to_affine, format_world_file, has_valid_coordinates, list_polygons, write_csv};

/// The file that marks a directory as a scene.
pub const MANIFEST_FILE: &str = "scene.toml";
/// The file name of the report in a scene directory.
pub const REPORT_FILE: &str = "report.html";
/// The file name of the camera bookmarks in a scene directory.
pub const BOOKMARKS_FILE: &str = "bookmarks.toml";
const RECORD_FILE: &str = "trees.gpkg";
const TABLE_FILE: &str = "trees.csv";
const GROUND_FILE: &str = "ground.jpg";
const GROUND_WORLD_FILE: &str = "ground.jgw";
const GROUND_CRS_FILE: &str = "ground.jpg.aux.xml";
const SURVEYED_AREA_FILE: &str = "surveyed-area.json";
const PLACEMENTS_FILE: &str = "source-images.json";
const TERRAIN_FILE: &str = "terrain.json";
const POINTS_FILE: &str = "points.laz";
const SPECIES_DIRECTORY: &str = "species";
const GENERATED_FILES: [&str; 11] = [
    MANIFEST_FILE,
    REPORT_FILE,
    RECORD_FILE,
    TABLE_FILE,
    GROUND_FILE,
    GROUND_WORLD_FILE,
    GROUND_CRS_FILE,
    SURVEYED_AREA_FILE,
    PLACEMENTS_FILE,
    TERRAIN_FILE,
    POINTS_FILE,
];
const GROUND_JPEG_QUALITY: u8 = 88;

/// The directory that a scene was loaded from. Writing the scene preserves the layers and columns stored there.
#[derive(Clone)]
pub struct Storage {
    directory: PathBuf,
    /// The length and modification time of `trees.gpkg` and its write-ahead log at load time.
    record_stamp: Vec<(u64, SystemTime)>,
    /// The edits made in a GIS since the last save.
    pub(super) external_edits: Vec<TreeEdit>,
    /// Whether the scene is a replacement that only inherits the user's edits from `directory`.
    is_superseded: bool,
}

impl Storage {
    fn read_record_stamp(directory: &Path) -> Vec<(u64, SystemTime)> {
        let files = [RECORD_FILE.to_owned(), format!("{RECORD_FILE}-wal")].map(|name| directory.join(name).metadata());
        files
            .iter()
            .flatten()
            .filter(|file| file.len() > 0)
            .filter_map(|file| Some((file.len(), file.modified().ok()?)))
            .collect()
    }

    /// Whether `trees.gpkg` in `directory` may contain data that cannot be regenerated from its inputs.
    fn has_user_edits(directory: &Path) -> bool {
        let manifest = CommandLog::suspend_recording(|| Manifest::from_directory(directory));
        manifest.is_ok_and(|manifest| manifest.has_user_edits || !output::is_unmodified(directory, RECORD_FILE))
    }
}

impl Scene {
    /// Returns `path` if it is a scene directory, its parent if it is a scene file, and otherwise `None`.
    pub fn find_directory(path: &Path) -> Option<&Path> {
        let is_scene_file = |name: &&std::ffi::OsStr| {
            [MANIFEST_FILE, RECORD_FILE, TABLE_FILE, REPORT_FILE].iter().any(|scene_file| scene_file == name)
        };
        let directory = path.file_name().filter(is_scene_file).and(path.parent()).unwrap_or(path);
        let directory = if directory.as_os_str().is_empty() { Path::new(".") } else { directory };
        (directory.join(MANIFEST_FILE).is_file() || output::is_being_replaced(directory)).then_some(directory)
    }

    /// Loads the scene in `directory`, which may also be the path of a scene file.
    pub fn load(directory: &Path) -> Result<Self> {
        let directory = Self::find_directory(directory).unwrap_or(directory);
        output::read_consistently(directory, || Self::read_directory(directory))
    }

    fn read_directory(directory: &Path) -> Result<Self> {
        let (manifest, record_path) = (Manifest::from_directory(directory)?, directory.join(RECORD_FILE));
        GENERATED_FILES.iter().for_each(|name| input::register_input(&directory.join(name)));
        GeoPackageFile::recover_journal(&record_path)?;
        let (record_stamp, package) =
            (Storage::read_record_stamp(directory), GeoPackageFile::open_read_only(&record_path)?);
        let (frame, ground_path, is_version_1) =
            (manifest.to_local_frame(), directory.join(GROUND_FILE), manifest.format_version < 2);
        let outline =
            if is_version_1 { MultiPolygon::empty() } else { read_outline(&directory.join(SURVEYED_AREA_FILE))? };
        let terrain = manifest.has_terrain.then(|| Terrain::from_file(&directory.join(TERRAIN_FILE))).transpose()?;
        let placements_path = directory.join(PLACEMENTS_FILE);
        let placements = placements_path.exists().then(|| read_json(&placements_path)).transpose()?;
        let mut plot = Plot {
            compartments: compartments::read_compartments(&package, manifest.crs.as_ref())?,
            georeference: SceneGeoreference { crs: manifest.crs, frame, datum_m: manifest.datum_m },
            surveyed_area: SurveyedArea::new(outline, &frame).with_area_ha(manifest.area_ha),
            seed: manifest.seed,
            imagery: SourceImagery {
                map_from_source: manifest.source_geotransform.map(convert_gdal_to_affine),
                placements: Arc::new(placements.unwrap_or_default()),
                is_available: manifest.has_imagery
                    || is_version_1
                        && (manifest.source_geotransform.is_some() || manifest.models.contains_key("crowns")),
            },
            lineage: Lineage {
                sources: manifest.sources,
                notes: manifest.notes,
                calibration: manifest.calibration,
                models: manifest.models,
                has_user_edits: manifest.has_user_edits,
            },
            ground: Ground {
                image: Arc::default(),
                map_from_pixel: convert_gdal_to_affine(manifest.ground_geotransform),
            },
            terrain: Arc::new(terrain.unwrap_or_default()),
            library: Arc::new(Library::from_directory(&directory.join(SPECIES_DIRECTORY))?),
            points: manifest
                .has_points
                .then(|| points::read_points(&directory.join(POINTS_FILE)).map(Arc::new))
                .transpose()?,
            last_id: 0,
            storage: None,
        };
        let (mut trees, mut external_edits) = (Vec::new(), Vec::new());
        // SQLite is read on one thread, while a second thread decodes the ground image.
        let (ground_image, last_id) = std::thread::scope(|scope| {
            let decoder = scope.spawn(|| image_codec::read_jpeg(&ground_path));
            let last_id = record::read_record(&package, &directory.join(TABLE_FILE), &plot, |entry, _| {
                trees.extend(entry.tree);
                external_edits.extend(entry.edit);
            });
            (decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), last_id)
        });
        (plot.ground.image, plot.last_id) = (Arc::new(ground_image?), last_id?);
        trees.sort_unstable_by_key(|tree| tree.id);
        if is_version_1 {
            plot.surveyed_area = version_1::infer_surveyed_area(&plot, &trees, manifest.area_ha);
        }
        let directory = fs::canonicalize(directory).in_file(directory)?;
        plot.storage = Some(Arc::new(Storage { directory, record_stamp, external_edits, is_superseded: false }));
        Ok(Self { plot, trees })
    }

    /// Locks `directory` as the output for [`Self::write_to_staging`].
    pub fn claim_directory(directory: &Path, overwrite: bool) -> Result<Output> {
        let is_generated = |path: &Path| GENERATED_FILES.iter().any(|name| path == Path::new(name));
        Ok(Output::claim_directory(directory, overwrite, MANIFEST_FILE)?.with_generated_names(is_generated))
    }

    /// Writes the scene files into the staging directory of `output`, and returns `output` for publishing.
    pub fn write_to_staging(&self, mut output: Output) -> Result<Output> {
        let (Self { plot, trees }, directory) = (self, output.path());
        let storage = plot.storage.as_deref();
        if storage.is_some_and(|storage| storage.directory == output.destination() && !storage.is_superseded) {
            output = output.with_inputs_replaced().with_migrated_changes(RECORD_FILE);
        } else if Storage::has_user_edits(output.destination()) {
            output = output.with_previous_version();
        }
        if let Some(storage) =
            storage.filter(|storage| Storage::read_record_stamp(&storage.directory) != storage.record_stamp)
        {
            return Err(Error::file(
                &storage.directory.join(RECORD_FILE),
                "was changed while the command ran; run it again",
            ));
        }
        let edited_storage = storage.filter(|storage| Storage::has_user_edits(&storage.directory));
        let mut manifest = Manifest::from_plot(plot);
        manifest.has_user_edits |= edited_storage.is_some();

        let write_file =
            |name: &str, bytes: &[u8]| fs::write(directory.join(name), bytes).in_file(&directory.join(name));
        write_file(MANIFEST_FILE, toml::to_string(&manifest).in_file(&directory)?.as_bytes())?;
        write_file(GROUND_FILE, &image_codec::encode_jpeg(&plot.ground.image, GROUND_JPEG_QUALITY))?;
        write_file(GROUND_WORLD_FILE, format_world_file(plot.ground.map_from_pixel).as_bytes())?;
        let wkt = plot.georeference.crs.as_ref().and_then(Crs::to_wkt).unwrap_or_default();
        write_file(GROUND_CRS_FILE, maud::html! { PAMDataset { SRS { (wkt) } } }.into_string().as_bytes())?;
        write_file(SURVEYED_AREA_FILE, geojson::Geometry::from(plot.surveyed_area.outline()).to_string().as_bytes())?;
        if !plot.imagery.placements.is_empty() {
            write_file(PLACEMENTS_FILE, &serde_json::to_vec(&*plot.imagery.placements).in_file(&directory)?)?;
        }
        if manifest.has_terrain {
            write_file(TERRAIN_FILE, &serde_json::to_vec(&*plot.terrain).in_file(&directory)?)?;
        }
        plot.points.as_ref().map_or(Ok(()), |points| points::write_points(&directory.join(POINTS_FILE), points))?;
        plot.library.save_custom_species(&directory.join(SPECIES_DIRECTORY))?;
        let read_bookmarks = |directory: &Path| fs::read(directory.join(BOOKMARKS_FILE)).ok();
        if let Some(bookmarks) = read_bookmarks(output.destination()).or_else(|| read_bookmarks(&storage?.directory)) {
            write_file(BOOKMARKS_FILE, &bookmarks)?;
        }
        let record_path = directory.join(RECORD_FILE);
        let (table, record) = rayon::join(
            || write_table(&directory.join(TABLE_FILE), trees),
            || match edited_storage {
                Some(storage) => self.write_amended_copy(&storage.directory, &record_path),
                None => record::write_record(&record_path, plot, trees),
            },
        );
        table.and(record).map(|()| output)
    }

    /// Copies `trees.gpkg` from `source_directory` to `path` and updates it, preserving user layers, columns and
    /// styles.
    fn write_amended_copy(&self, source_directory: &Path, path: &Path) -> Result<()> {
        GeoPackageFile::open_read_only(&source_directory.join(RECORD_FILE))?.copy_database(path)?;
        let (package, csv_path, mut stored_trees) =
            (GeoPackageFile::open_for_update(path)?, source_directory.join(TABLE_FILE), Vec::new());
        record::read_record(&package, &csv_path, &self.plot, |entry, _| stored_trees.extend(entry.tree))?;
        compartments::remove_obsolete_compartments(&package, &self.plot)?;
        let amendment = Amendment::from_versions(stored_trees, &self.trees, self.plot.last_id);
        amendment.write_to_package(&package, &csv_path, &self.plot).and_then(|_| package.commit_transaction())
    }

    /// Saves `amendment` into the scene's source `directory`, which a GIS may have open and may have edited.
    ///
    /// `render_report` receives the merged scene. Unresolved conflicts are returned, and no file is modified.
    pub fn apply_amendment(
        directory: &Path,
        plot: Plot,
        amendment: &Amendment,
        render_report: impl FnOnce(&Self) -> String,
    ) -> Result<std::result::Result<SaveResult, Vec<Conflict>>> {
        let output =
            Output::claim_directory(directory, true, MANIFEST_FILE)?.with_incremental_update().with_inputs_replaced();
        let manifest = Manifest::from_directory(directory)?;
        if (manifest.to_local_frame(), &manifest.crs, &manifest.sources)
            != (plot.georeference.frame, &plot.georeference.crs, &plot.lineage.sources)
        {
            return Err(Error::file(
                directory,
                "was replaced by another scene after this one was opened; save it under a new name",
            ));
        }
        let package = GeoPackageFile::open_for_update(&directory.join(RECORD_FILE))?;
        let (trees, result) = match amendment.write_to_package(&package, &directory.join(TABLE_FILE), &plot)? {
            Ok(written) => written,
            Err(conflicts) => return Ok(Err(conflicts)),
        };
        let plot =
            Plot { compartments: compartments::read_compartments(&package, plot.georeference.crs.as_ref())?, ..plot };
        plot.library.save_custom_species(&output.path().join(SPECIES_DIRECTORY))?;
        write_table(&output.path().join(TABLE_FILE), &trees)?;
        let report_path = output.path().join(REPORT_FILE);
        fs::write(&report_path, render_report(&Self { plot, trees })).in_file(&report_path)?;
        let previous_version = output.publish_with_commit(|| package.commit_transaction())?;
        Ok(Ok(SaveResult { previous_version, ..result }))
    }
}

fn write_table(path: &Path, trees: &[Tree]) -> Result<()> {
    let columns = Column::list_for_trees(trees);
    write_csv(path, columns.iter().map(|column| &column.name), trees.iter().map(|tree| get_tree_cells(tree, &columns)))
}

fn read_outline(path: &Path) -> Result<MultiPolygon> {
    let geometry = geo::Geometry::try_from(read_json::<geojson::Geometry>(path)?)
        .map_err(|error| corrupt_file_error(path, error))?;
    let polygons = list_polygons(geometry);
    if polygons.iter().all(has_valid_coordinates) {
        Ok(MultiPolygon::new(polygons))
    } else {
        Err(corrupt_file_error(path, "it has coordinates that are on no map"))
    }
}
