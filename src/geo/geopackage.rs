//! Reads and writes GeoPackage layers as rows. No other module calls the GeoPackage library.

use std::path::{Path, PathBuf};

use geo::Geometry;
use geopackage::core::types::{ColumnType, GeometryType};
use geopackage::core::{curve, gpb};
use geopackage::{ColumnSpec, GeoPackage, GeometrySpec, NewFeature, Srs, TableSchemaBuilder, Value, ValueRef};

use super::{Cell, CellType, Crs};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::corrupt_file_error;

const UNDEFINED_CARTESIAN: i32 = -1;
const CUSTOM_SRS_ID: i32 = 100_000;

/// The geometry type of a layer.
pub enum LayerGeometry {
    /// Points.
    Point,
    /// Single polygons.
    Polygon,
}

/// A feature read from a layer.
pub struct LayerFeature {
    /// The feature id.
    pub fid: i64,
    /// The geometry; `None` for an empty geometry.
    pub geometry: Option<Geometry>,
    /// The attribute values, in the order of the requested columns.
    pub cells: Vec<Cell>,
}

/// An open GeoPackage.
pub struct GeoPackageFile {
    path: PathBuf,
    file: GeoPackage,
}

impl GeoPackageFile {
    /// Creates an empty GeoPackage at `path`.
    pub fn create_file(path: &Path) -> Result<Self> {
        let file = GeoPackage::create(path).in_file(path)?;
        // Write version 1.3: no 1.4 feature is used, and GDAL before 3.7 warns when it opens 1.4.
        file.connection().execute_batch("PRAGMA user_version = 10300").in_file(path)?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Opens the GeoPackage at `path` read-only.
    pub fn open_read_only(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), file: GeoPackage::open_read_only(path).in_file(path)? })
    }

    /// Rolls back the hot journal of a killed process, which a read-only connection cannot do.
    pub fn recover_journal(path: &Path) -> Result<()> {
        let mut journal_path = path.as_os_str().to_owned();
        journal_path.push("-journal");
        if Path::new(&journal_path).exists() {
            GeoPackage::open(path).and_then(GeoPackage::close).in_file(path)?;
        }
        Ok(())
    }

    /// Writes a consistent copy to `path`, including uncheckpointed changes in the write-ahead log.
    pub fn copy_database(&self, path: &Path) -> Result<()> {
        self.file
            .connection()
            .execute("VACUUM INTO CAST(?1 AS TEXT)", [path.as_os_str().as_encoded_bytes()])
            .map(drop)
            .in_file(path)
    }

    /// Opens a package for writing and begins a transaction, which [`Self::commit_transaction`] ends.
    pub fn open_for_update(path: &Path) -> Result<Self> {
        let file = GeoPackage::open(path).in_file(path)?;
        file.connection().execute_batch("BEGIN IMMEDIATE").in_file(path)?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// Commits the transaction and closes the connection.
    pub fn commit_transaction(self) -> Result<()> {
        self.file.connection().execute_batch("COMMIT").in_file(&self.path)?;
        self.close_file()
    }

    /// Sets each layer's `last_change` to the Unix epoch, so that the output is reproducible.
    pub fn reset_timestamps(&self) -> Result<()> {
        let statement = "UPDATE gpkg_contents SET last_change = '1970-01-01T00:00:00.000Z'";
        self.file.connection().execute_batch(statement).in_file(&self.path)
    }

    /// Closes the connection, and returns any error that `Drop` would ignore.
    pub fn close_file(self) -> Result<()> {
        self.file.close().in_file(&self.path)
    }

    /// The path of the GeoPackage file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Adds a layer, with its extent and spatial index.
    pub fn write_layer(
        &self,
        name: &str,
        geometry_type: LayerGeometry,
        crs: Option<&Crs>,
        columns: &[(&str, CellType)],
        features: impl Iterator<Item = (Geometry, Vec<Cell>)>,
    ) -> Result<()> {
        let geometry_type = match geometry_type {
            LayerGeometry::Point => GeometryType::Point,
            LayerGeometry::Polygon => GeometryType::Polygon,
        };
        let mut schema =
            TableSchemaBuilder::new(name).geometry(GeometrySpec::new(geometry_type, self.register_crs(crs)?));
        for &(name, kind) in columns {
            schema = schema.column(ColumnSpec::new(name, to_column_type(kind).0));
        }
        let features = features
            .map(|(geometry, cells)| NewFeature::new(geometry, cells.into_iter().map(convert_cell_to_value).collect()));
        self.file.create_layer(&schema).and_then(|layer| layer.write_all(features, 0)).in_file(&self.path)?;
        Ok(())
    }

    fn register_crs(&self, crs: Option<&Crs>) -> Result<i32> {
        let Some(crs) = crs else { return Ok(UNDEFINED_CARTESIAN) };
        let code = crs.get_epsg_code().map(|code| code as i32);
        if let Some(code) = code {
            match self.file.add_epsg_srs(code) {
                Err(geopackage::Error::UnknownEpsgCode { .. }) => {}
                result => return result.map(|_| code).in_file(&self.path),
            }
        }
        let srs_id = code.unwrap_or(CUSTOM_SRS_ID);
        let srs = Srs {
            name: crs.format_label(),
            srs_id,
            organization: if code.is_some() { "EPSG" } else { "NONE" }.to_owned(),
            organization_coordsys_id: srs_id,
            definition: crs.to_wkt().unwrap_or_else(|| "undefined".to_owned()),
            description: None,
            definition_wkt2: None,
            epoch: None,
        };
        self.file.add_srs(&srs).in_file(&self.path)?;
        Ok(srs_id)
    }

    /// Finds the name and CRS of the layer named `preferred`, or else of the only feature layer.
    pub fn find_main_layer(&self, preferred: &str) -> Result<(String, Option<Crs>)> {
        let layers = self.file.layers().in_file(&self.path)?;
        let mut feature_layers = layers.iter().filter_map(|layer| layer.geometry_column());
        let only_layer = feature_layers.clone().next().filter(|_| feature_layers.clone().count() == 1);
        let layer = feature_layers.find(|layer| layer.table_name == preferred).or(only_layer);
        let layer =
            layer.ok_or_else(|| Error::file(&self.path, format!("must have one layer, or one called {preferred}")))?;
        let srs = self.file.srs(layer.srs_id).in_file(&self.path)?.filter(|srs| srs.srs_id > 0);
        let crs = srs.and_then(|srs| match u32::try_from(srs.organization_coordsys_id) {
            Ok(code) if srs.organization.eq_ignore_ascii_case("EPSG") => Some(Crs::from_epsg(code)),
            _ => Crs::parse(&srs.definition),
        });
        Ok((layer.table_name.clone(), crs))
    }

    /// Whether the layer `name` exists.
    pub fn has_layer(&self, name: &str) -> bool {
        self.file.layer(name).is_ok()
    }

    /// Lists the names of the layers and attribute tables.
    pub fn list_layers(&self) -> Result<Vec<String>> {
        Ok(self.file.contents().in_file(&self.path)?.into_iter().map(|entry| entry.table_name).collect())
    }

    /// Whether a layer's geometry type is MULTIPOLYGON.
    pub fn is_multipolygon_layer(&self, name: &str) -> bool {
        let layer = self.file.layer(name);
        layer.is_ok_and(|layer| {
            layer.geometry_column().is_some_and(|column| column.geometry_type == GeometryType::MultiPolygon)
        })
    }

    /// Whether the SQLite table `name` exists; it need not be a layer.
    pub fn has_table(&self, name: &str) -> Result<bool> {
        let query = "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = ?1";
        self.file.connection().query_row(query, [name], |row| row.get(0)).in_file(&self.path)
    }

    /// Replaces `table` with `rows` of integer key and blob. For a duplicate key, the last row is kept.
    pub fn replace_blob_table(
        &self,
        table: &'static str,
        rows: impl Iterator<Item = (i64, Option<Vec<u8>>)>,
    ) -> Result<()> {
        let connection = self.file.connection();
        let create = format!(
            "SAVEPOINT blobs; CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, data BLOB); DELETE FROM {table}"
        );
        connection.execute_batch(&create).in_file(&self.path)?;
        let mut insert =
            connection.prepare(&format!("INSERT OR REPLACE INTO {table} VALUES (?1, ?2)")).in_file(&self.path)?;
        for row in rows {
            insert.execute(row).in_file(&self.path)?;
        }
        connection.execute_batch("RELEASE blobs").in_file(&self.path)
    }

    /// Returns the blob with `key` in `table`, which [`Self::replace_blob_table`] wrote.
    pub fn get_blob(&self, table: &'static str, key: i64) -> Result<Option<Vec<u8>>> {
        let statement =
            self.file.connection().prepare_cached(&format!("SELECT (SELECT data FROM {table} WHERE id = ?1)"));
        statement.and_then(|mut statement| statement.query_row([key], |row| row.get(0))).in_file(&self.path)
    }

    /// Returns the maximum key in `table`, which [`Self::replace_blob_table`] wrote.
    pub fn get_max_blob_key(&self, table: &'static str) -> Result<Option<i64>> {
        self.file
            .connection()
            .query_row(&format!("SELECT max(id) FROM {table}"), [], |row| row.get(0))
            .in_file(&self.path)
    }

    /// Lists the attribute columns of the layer `name`.
    pub fn list_columns(&self, name: &str) -> Result<Vec<String>> {
        let layer = self.file.layer(name).in_file(&self.path)?;
        let reserved_columns =
            [layer.primary_key_column(), layer.geometry_column().map(|geometry| geometry.column_name.as_str())];
        Ok(layer
            .schema()
            .columns
            .iter()
            .map(|column| column.name.clone())
            .filter(|name| !reserved_columns.contains(&Some(name)))
            .collect())
    }

    /// Passes an iterator over a layer's features to `read`. A missing column reads as `Cell::Empty`.
    pub fn scan_layer<T>(
        &self,
        name: &str,
        columns: &[&str],
        read: impl FnOnce(&mut dyn Iterator<Item = Result<LayerFeature>>) -> Result<T>,
    ) -> Result<T> {
        let (layer, layer_columns) = (self.file.layer(name).in_file(&self.path)?, self.list_columns(name)?);
        let column_indices: Vec<_> = columns
            .iter()
            .map(|name| layer_columns.iter().position(|column| column.eq_ignore_ascii_case(name)))
            .collect();
        let mut cursor = layer.cursor().in_file(&self.path)?;
        read(&mut cursor.features().in_file(&self.path)?.map(|feature| {
            let feature = feature.in_file(&self.path)?;
            // The geometry parser has no recursion limit; `xy_envelope` rejects nesting deeper than 32.
            if let Some(blob) = feature.geometry_bytes() {
                let body = blob.get(gpb::parse_header(blob).in_file(&self.path)?.1..).unwrap_or_default();
                curve::xy_envelope(body)
                    .map_err(|error| corrupt_file_error(&self.path, format!("feature {}: {error}", feature.fid())))?;
            }
            let geometry = feature.geometry().in_file(&self.path)?.and_then(|geometry| geometry.to_geo());
            let cells = column_indices
                .iter()
                .map(|index| index.and_then(|index| feature.get(index)).map_or(Cell::Empty, convert_value_to_cell))
                .collect();
            Ok(LayerFeature { fid: feature.fid(), geometry, cells })
        }))
    }

    /// Reads all features of the layer `name`, with the values of `columns`.
    pub fn read_layer(&self, name: &str, columns: &[&str]) -> Result<Vec<LayerFeature>> {
        self.scan_layer(name, columns, |features| features.collect())
    }

    /// Adds the column `name` of type `kind` to `layer`, if the column does not exist.
    pub fn add_column(&self, layer: &str, name: &str, kind: CellType) -> Result<()> {
        if self.list_columns(layer)?.iter().any(|column| column.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        let [layer, name] = [layer, name].map(|name| name.replace('"', "\"\""));
        let statement = format!(r#"ALTER TABLE "{layer}" ADD COLUMN "{name}" {}"#, to_column_type(kind).1);
        self.file.connection().execute_batch(&statement).in_file(&self.path)
    }

    /// Updates each feature that has a fid and inserts each that has none. Unlisted columns are unchanged.
    pub fn upsert_features<'a>(
        &self,
        name: &str,
        features: impl IntoIterator<Item = (Option<i64>, Geometry, Vec<(&'a str, Cell)>)>,
    ) -> Result<()> {
        let (layer, layer_columns) = (self.file.layer(name).in_file(&self.path)?, self.list_columns(name)?);
        let fid_filter = format!(r#""{}" = ?1"#, layer.primary_key_column().unwrap_or("rowid").replace('"', "\"\""));
        let mut writer = layer.writer().in_file(&self.path)?;
        for (fid, geometry, cells) in features {
            let existing =
                fid.map(|fid| layer.select(&fid_filter, &[ValueRef::Integer(fid)])).transpose().in_file(&self.path)?;
            let existing = existing.into_iter().flatten().next().transpose().in_file(&self.path)?;
            let mut values = existing.map_or(vec![Value::Null; layer_columns.len()], |existing| {
                existing.values().map(Value::from).collect()
            });
            for (name, cell) in cells {
                if let Some(column_index) = layer_columns.iter().position(|column| column.eq_ignore_ascii_case(name)) {
                    values[column_index] = convert_cell_to_value(cell);
                }
            }
            let values: Vec<_> = values.iter().map(ValueRef::from).collect();
            match fid {
                Some(fid) => writer.update(fid, &geometry, &values).map(drop),
                None => writer.insert(None, &geometry, &values).map(drop),
            }
            .in_file(&self.path)?;
        }
        writer.commit().in_file(&self.path)
    }

    /// Deletes the features with the given `fids`.
    pub fn delete_features(&self, name: &str, mut fids: impl Iterator<Item = i64>) -> Result<()> {
        let layer = self.file.layer(name).in_file(&self.path)?;
        let mut writer = layer.writer().in_file(&self.path)?;
        fids.try_for_each(|fid| writer.delete(fid).map(drop)).and_then(|()| writer.commit()).in_file(&self.path)
    }
}

fn to_column_type(kind: CellType) -> (ColumnType, &'static str) {
    match kind {
        CellType::Integer => (ColumnType::Integer, "INTEGER"),
        CellType::Number => (ColumnType::Double, "DOUBLE"),
        CellType::Text => (ColumnType::Text(None), "TEXT"),
    }
}

fn convert_cell_to_value(cell: Cell) -> Value {
    match cell {
        Cell::Empty => Value::Null,
        Cell::Integer(number) => Value::Integer(number),
        Cell::Number(number) => Value::Float(number),
        Cell::Text(text) => Value::Text(text),
    }
}

fn convert_value_to_cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Boolean(flag) => Cell::Integer(flag.into()),
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Float(number) => Cell::Number(number),
        ValueRef::Text(text) => Cell::from_text(text),
        ValueRef::Date(date) => Cell::Text(date.to_string()),
        ValueRef::DateTime(date_time) => Cell::Text(date_time.to_string()),
        _ => Cell::Empty,
    }
}
