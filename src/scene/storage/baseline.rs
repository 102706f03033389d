//! Hashes of each tree's last saved values, stored in `trees.gpkg` to detect edits made in a GIS.

use std::path::Path;

use super::version_1::SavedTable;
use crate::common::error::Result;
use crate::geo::Cell;
use crate::geo::geopackage::GeoPackageFile;

/// GDAL and QGIS do not list a table with this prefix.
const BASELINE_TABLE: &str = "gpkgext_crownscape_baseline";

/// One hash per non-empty value of a tree.
#[derive(Clone, Default)]
pub(super) struct Fingerprint(Vec<[u8; 4]>);

/// The CRC-32 of a column name, which seeds the hashes of the column's values.
#[derive(Clone, Copy)]
pub(super) struct ColumnKey(u32);

impl ColumnKey {
    pub fn new(name: &str) -> Self {
        Self(crc32fast::hash(name.to_ascii_lowercase().as_bytes()))
    }

    fn hash_cell(self, cell: &Cell) -> Option<[u8; 4]> {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        match cell.number() {
            // Adding 0 normalises −0 to 0, as SQLite does.
            Some(number) => hasher.update(&(number + 0.0).to_le_bytes()),
            None => hasher.update(cell.as_text()?.as_bytes()),
        }
        Some(hasher.finalize().to_le_bytes())
    }
}

impl Fingerprint {
    pub fn new<'a>(cells: impl IntoIterator<Item = (ColumnKey, &'a Cell)>) -> Self {
        Self(cells.into_iter().filter_map(|(key, cell)| key.hash_cell(cell)).collect())
    }

    /// Whether `cell` is the saved value of the column `key`. False for `Cell::Empty`.
    pub fn contains(&self, key: ColumnKey, cell: &Cell) -> bool {
        key.hash_cell(cell).is_some_and(|hash| self.0.contains(&hash))
    }
}

/// The source of the saved fingerprints.
pub(super) enum Baseline<'a> {
    Table(&'a GeoPackageFile),
    /// Format version 1 has no baseline table, so the saved values are read from `trees.csv`.
    Csv(SavedTable),
}

impl<'a> Baseline<'a> {
    pub fn from_package(package: &'a GeoPackageFile, csv_path: &Path) -> Result<Self> {
        Ok(if package.has_table(BASELINE_TABLE)? {
            Self::Table(package)
        } else {
            Self::Csv(SavedTable::from_csv(csv_path))
        })
    }

    /// Returns the fingerprint of the tree `id`, or `None` if that id was not in the last save.
    pub fn get_fingerprint(&self, id: u64) -> Result<Option<Fingerprint>> {
        Ok(match self {
            Self::Table(package) => {
                package.get_blob(BASELINE_TABLE, id as i64)?.map(|bytes| Fingerprint(bytes.as_chunks().0.to_vec()))
            }
            Self::Csv(table) => table.0.get(&id).cloned(),
        })
    }

    /// Returns the maximum id ever saved.
    pub fn get_last_id(&self) -> Result<u64> {
        Ok(match self {
            Self::Table(package) => package.get_max_blob_key(BASELINE_TABLE)?.map_or(0, |id| id.max(0) as u64),
            Self::Csv(table) => table.0.keys().next_back().copied().unwrap_or(0),
        })
    }

    /// Replaces the table. `last_id` gets a row even if its tree was deleted, so that the id is never reused.
    pub fn write_table(
        package: &GeoPackageFile,
        fingerprints: impl Iterator<Item = (u64, Fingerprint)>,
        last_id: u64,
    ) -> Result<()> {
        let rows = fingerprints.map(|(id, fingerprint)| (id as i64, Some(fingerprint.0.into_flattened())));
        package.replace_blob_table(BASELINE_TABLE, [(last_id as i64, None)].into_iter().chain(rows))
    }
}
