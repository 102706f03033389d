//! Derives what format version 1 did not store: the saved values, the surveyed outline and the crown base's source.

use std::collections::BTreeMap;
use std::path::Path;

use bevy::math::{UVec2, Vec3Swizzles};
use geo::{ConvexHull, MultiPoint, unary_union};

use super::baseline::{ColumnKey, Fingerprint};
use crate::geo::{Cell, CellType, find_valid_rectangles, trace_footprint};
use crate::scene::columns::STANDARD_COLUMNS;
use crate::scene::ground::VOID_COLOUR;
use crate::scene::{Plot, Provenance, SurveyedArea, Tree};

const STANDARD_COLUMN_COUNT: usize = 28;
/// The JPEG block size. A uniform block decodes as uniform, within `VOID_TOLERANCE`.
const BLOCK_PX: u32 = 8;
const VOID_TOLERANCE: u8 = 3;
/// A stored area of at least this fraction of the ground image is treated as the whole image.
const MIN_WHOLE_FRACTION: f64 = 0.98;
/// Heights and crown bases are stored to the centimetre.
const ROUNDING_TOLERANCE_M: f64 = 0.02;

/// The fingerprints of the rows of `trees.csv`, by id. Empty if the file is missing or has different columns.
pub(super) struct SavedTable(pub BTreeMap<u64, Fingerprint>);

impl SavedTable {
    pub fn from_csv(path: &Path) -> Self {
        let columns = &STANDARD_COLUMNS[..STANDARD_COLUMN_COUNT];
        let is_original =
            |header: &csv::StringRecord| header.iter().take(columns.len()).eq(columns.iter().map(|column| column.0));
        let reader = csv::Reader::from_path(path)
            .ok()
            .and_then(|mut reader| reader.headers().is_ok_and(is_original).then_some(reader));
        let keys: Vec<_> = columns.iter().map(|column| ColumnKey::new(column.0)).collect();
        let to_fingerprint = |row: csv::StringRecord| {
            let parse_cell = |(text, column): (&str, &(&str, CellType, _))| match column.1 {
                CellType::Text => Cell::from_text(
                    text.strip_prefix('\'').filter(|text| text.starts_with(['=', '+', '-', '@'])).unwrap_or(text),
                ),
                _ => text.parse().map_or(Cell::Empty, Cell::Number),
            };
            let cells: Vec<_> = row.iter().zip(columns).map(parse_cell).collect();
            Some((row[0].parse().ok()?, Fingerprint::new(keys.iter().copied().zip(&cells))))
        };
        Self(
            reader
                .into_iter()
                .flat_map(|reader| reader.into_records().map_while(Result::ok))
                .filter_map(to_fingerprint)
                .collect(),
        )
    }
}

/// Infers the outline that best fits the stored `area_ha`, which is preserved.
pub(super) fn infer_surveyed_area(plot: &Plot, trees: &[Tree], area_ha: f64) -> SurveyedArea {
    let (image, map_from_pixel) = (&plot.ground.image, plot.ground.map_from_pixel);
    let trace_rectangles =
        |rectangles: &[_]| SurveyedArea::new(trace_footprint(rectangles, map_from_pixel), &plot.georeference.frame);
    let image_area = trace_rectangles(&[[0, 0, image.width(), image.height()]]);
    let surveyed = if area_ha >= MIN_WHOLE_FRACTION * image_area.area_ha() || trees.is_empty() {
        image_area
    } else if plot.imagery.is_available {
        let is_void = |x, y| {
            let pixel = image.get_pixel_checked(x, y);
            pixel.is_none_or(|pixel| {
                pixel.0.iter().zip(VOID_COLOUR).all(|(value, void)| value.abs_diff(void) <= VOID_TOLERANCE)
            })
        };
        let is_valid = |column, row| {
            !(0..BLOCK_PX.pow(2))
                .all(|index| is_void(column * BLOCK_PX + index % BLOCK_PX, row * BLOCK_PX + index / BLOCK_PX))
        };
        let blocks = find_valid_rectangles((UVec2::from(image.dimensions()) + BLOCK_PX - 1) / BLOCK_PX, is_valid);
        trace_rectangles(&blocks.iter().map(|block| block.map(|edge| edge * BLOCK_PX)).collect::<Vec<_>>())
            .clip_to_region(image_area.outline())
    } else if let Some(points) = &plot.points {
        let points: MultiPoint =
            points.iter().map(|(point, _)| plot.georeference.frame.map_from_scene(point.xz()).to_array()).collect();
        SurveyedArea::new(points.convex_hull(), &plot.georeference.frame)
    } else if plot
        .compartments
        .iter()
        .any(|compartment| trees.iter().any(|tree| tree.attributes.get("plot").to_string() == compartment.name))
    {
        SurveyedArea::new(
            unary_union(plot.compartments.iter().map(|compartment| &compartment.outline)),
            &plot.georeference.frame,
        )
    } else {
        let stems: Vec<_> = trees.iter().map(|tree| plot.georeference.frame.scene_from_map(tree.position.0)).collect();
        SurveyedArea::from_stems(&stems, &plot.georeference.frame)
    };
    surveyed.with_area_ha(area_ha)
}

/// Infers the crown base's provenance: if it deviates from the species' crown ratio, that of the tree's other sizes.
pub(super) fn infer_crown_base_source(tree: &Tree, plot: &Plot) -> Provenance {
    let modelled_m =
        plot.library.resolve_name(&tree.taxon.name).0.allometry.predict_crown_base_m(tree.sizes.height_m.value);
    let source = &tree.sizes.height_m.source;
    if *source == Provenance::SYNTH {
        Provenance::SYNTH
    } else if (tree.sizes.crown_base_m - modelled_m).abs() < ROUNDING_TOLERANCE_M
        || tree.crown.source == Provenance::IMAGE
    {
        Provenance::ALLOMETRY
    } else if *source == Provenance::LIDAR {
        Provenance::LIDAR
    } else if tree.sizes.get_height_and_dbh().iter().any(|size| size.source == Provenance::IMPORTED) {
        Provenance::IMPORTED
    } else {
        Provenance::ALLOMETRY
    }
}
