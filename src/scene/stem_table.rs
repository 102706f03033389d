//! Trees measured in the field, from a table or a layer, in a scene's coordinates.

use std::path::Path;

use bevy::math::DVec2;
use geo::Polygon;

use super::species::SIZE_LIMITS;
use super::{
    CoordinateSpace, Estimate, Field, Plot, ProvenanceClass, RowIssue, TableOptions, TableSchema, TreeLocations,
    TreeTable, Vitality,
};
use crate::common::error::{Error, Result};
use crate::geo::Crs;

const FIELDS: [Field; 7] =
    [Field::Height, Field::Dbh, Field::Girth, Field::Species, Field::Status, Field::Image, Field::Score];

/// One row of a field table.
#[derive(Clone, Debug, PartialEq)]
pub struct MeasuredStem {
    /// The stem position in the scene's map coordinates.
    pub position: DVec2,
    /// The crown outline, if the file has one.
    pub outline: Option<Polygon>,
    /// `[height_m, dbh_cm]`, each `None` if it was not measured.
    pub sizes: [Option<f64>; 2],
    /// The species name; `None` if it was assumed or estimated.
    pub species: Option<String>,
    /// Whether the tree is live or dead.
    pub vitality: Vitality,
}

/// The standing trees of a field table.
pub struct StemTable {
    /// The rows that have a position.
    pub stems: Vec<MeasuredStem>,
    /// Notes on assumptions, ignored values and skipped rows.
    pub notes: Vec<String>,
}

impl StemTable {
    /// Reads the file at `path` into the coordinates of `plot`, with only its measured sizes.
    pub fn from_file(path: &Path, options: &TableOptions, plot: &Plot) -> Result<Self> {
        Self::from_table(&mut Self::open_table(path, options)?, plot, ProvenanceClass::Measured)
    }

    /// Like [`Self::from_file`], but returns an error if the table has no measured size.
    pub fn read_with_sizes(path: &Path, options: &TableOptions, plot: &Plot) -> Result<Self> {
        let mut table = Self::open_table(path, options)?;
        let stem_table = Self::from_table(&mut table, plot, ProvenanceClass::Measured)?;
        if stem_table.stems.iter().all(|stem| stem.sizes == [None; 2]) {
            let (cause, notes) =
                (table.notes.describe_most_frequent_reason(RowIssue::ValueIgnored), stem_table.notes.join("\n"));
            return Err(Error::file(
                path,
                format!("has no measured height_m or dbh_cm to calibrate on{cause}\n{notes}"),
            ));
        }
        Ok(stem_table)
    }

    /// Reads the columns that [`Self::from_table`] needs.
    pub fn open_table(path: &Path, options: &TableOptions) -> Result<TreeTable> {
        let fields = [&TreeLocations::COLUMN_SETS.concat()[..], &FIELDS].concat();
        let schema = TableSchema {
            required: &TreeLocations::COLUMN_SETS,
            expected: TreeLocations::EXPECTED,
            fields: &fields,
            ..TableSchema::default()
        };
        TreeTable::from_file(path, options, &schema)
    }

    /// Converts the rows to the coordinates of `plot`. Sizes with a class below `min_class` are treated as missing.
    pub fn from_table(table: &mut TreeTable, plot: &Plot, min_class: ProvenanceClass) -> Result<Self> {
        let mut locations =
            table.read_locations(plot.georeference.crs.is_some() || plot.imagery.map_from_source.is_some())?;
        let source_crs = match locations.space {
            CoordinateSpace::Degrees if plot.georeference.crs.is_none() => {
                return Err(Error::file(table.path(), "gives degrees, but the scene has no coordinate system"));
            }
            CoordinateSpace::Degrees => Some(Crs::from_epsg(4326)),
            _ => table.crs.clone().filter(|_| plot.georeference.crs.is_some()),
        };
        if locations.space == CoordinateSpace::Pixels {
            let make_error = || Error::file(table.path(), "gives pixels, but the scene has no source image");
            let map_from_source = plot.imagery.map_from_source.ok_or_else(make_error)?;
            locations.transform_points(|pixel| map_from_source.transform_point2(pixel));
        } else {
            let bounds = plot.get_bounds();
            let is_on_site = |point: DVec2| bounds.contains(plot.georeference.frame.scene_from_map(point));
            table.convert_locations(
                &mut locations,
                [source_crs.as_ref(), plot.georeference.crs.as_ref()],
                Some(&is_on_site),
            )?;
        }

        let (mut stems, mut ignored_count) = (Vec::new(), 0);
        for (row, location) in
            locations.rows.into_iter().enumerate().filter_map(|(row, location)| Some((row, location?)))
        {
            let sizes = [table.get_estimate(row, Field::Height), table.get_dbh(row)];
            ignored_count += sizes.iter().flatten().filter(|size| size.source.class() < min_class).count();
            let get_size = |index: usize| {
                let size: &Estimate = sizes[index].as_ref()?;
                (size.source.class() >= min_class).then_some(size.value.max(SIZE_LIMITS[index][0]))
            };
            let is_species_measured = table.get_provenance(row, Field::Species).is_measured();
            stems.push(MeasuredStem {
                position: location.stem,
                outline: location.outline,
                sizes: [0, 1].map(get_size),
                species: table.get_text(row, Field::Species).filter(|_| is_species_measured).map(str::to_owned),
                vitality: if is_species_measured { table.get_vitality(row) } else { Vitality::Live },
            });
        }
        if ignored_count > 0 {
            table.notes.add_sentence(format!(
                "Ignored {ignored_count} sizes that the source columns do not mark as measured."
            ));
        }
        Ok(Self { stems, notes: table.notes.to_sentences() })
    }
}
