//! Reads and writes `trees.gpkg`, the authoritative tree store, including edits made in a GIS.
//!
//! Both layers store every value. If they differ, the value that differs from the [`Baseline`] is the edit.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use geo::{BoundingRect, Geometry, Intersects, Point};
use rayon::prelude::*;
use rstar::primitives::GeomWithData;
use rstar::{AABB, RTree};

use super::baseline::{Baseline, ColumnKey, Fingerprint};
use super::compartments;
use super::row::{FeaturePair, MergedRow, RecordSchema};
use crate::common::error::{Error, Result};
use crate::geo::Cell;
use crate::geo::geopackage::{GeoPackageFile, LayerFeature, LayerGeometry};
use crate::scene::{Column, Plot, Tree, TreeEdit, TreeId, get_tree_cells};

pub(super) const LAYERS: [&str; 2] = ["crowns", "stems"];
/// The number of trees decoded in parallel per batch. SQLite itself is read on one thread.
const BATCH_LENGTH: usize = 512;

/// Returns the crown outline of `tree` for `layer` 0, and its stem point for `layer` 1.
pub(super) fn get_geometry(tree: &Tree, layer: usize) -> Geometry {
    if layer == 0 { tree.crown.outline.clone().into() } else { Point::from(tree.position.0.to_array()).into() }
}

pub(super) fn write_record(path: &Path, plot: &Plot, trees: &[Tree]) -> Result<()> {
    let (package, columns) = (GeoPackageFile::create_file(path)?, Column::list_for_trees(trees));
    let kinds: Vec<_> = columns.iter().map(|column| (&*column.name, column.kind)).collect();
    let keys: Vec<_> = columns.iter().map(|column| ColumnKey::new(&column.name)).collect();
    let mut fingerprints = Vec::with_capacity(trees.len());
    for (layer, shape) in [LayerGeometry::Polygon, LayerGeometry::Point].into_iter().enumerate() {
        let features = trees.iter().map(|tree| {
            let cells = get_tree_cells(tree, &columns);
            fingerprints.extend((layer == 0).then(|| (tree.id.0, Fingerprint::new(keys.iter().copied().zip(&cells)))));
            (get_geometry(tree, layer), cells)
        });
        package.write_layer(LAYERS[layer], shape, plot.georeference.crs.as_ref(), &kinds, features)?;
    }
    Baseline::write_table(&package, fingerprints.into_iter(), plot.last_id)?;
    compartments::add_missing_compartments(&package, plot)?;
    package.reset_timestamps()?;
    package.close_file()
}

/// One tree as stored in `trees.gpkg`.
pub(super) struct StoredTree {
    /// `None` if either feature was deleted, which deletes the tree.
    pub tree: Option<Tree>,
    /// The feature id in each layer.
    pub fids: [Option<i64>; 2],
    /// The edit made in a GIS since the last save, if any.
    pub edit: Option<TreeEdit>,
    /// Whether the features have no unique id in the file, so that the tree's id is provisional.
    pub is_unnumbered: bool,
    /// The attributes that were edited in one layer only.
    pub unsynced_columns: Vec<Arc<str>>,
    /// The attributes with a different value in each layer. Neither value is overwritten.
    pub diverged_columns: Vec<Arc<str>>,
}

/// Calls `visit` for every stored tree, and returns the maximum id ever used.
///
/// The two layers are streamed in lockstep, so memory usage is independent of their size.
pub(super) fn read_record(
    package: &GeoPackageFile,
    csv_path: &Path,
    plot: &Plot,
    mut visit: impl FnMut(StoredTree, &MergedRow),
) -> Result<u64> {
    let schema = RecordSchema::new([package.list_columns(LAYERS[0])?, package.list_columns(LAYERS[1])?]);
    let (baseline, names): (_, Vec<_>) =
        (Baseline::from_package(package, csv_path)?, schema.names.iter().map(|name| &**name).collect());
    let (mut batch, path) = (Vec::with_capacity(BATCH_LENGTH), package.path());
    let mut flush_batch = |batch: &mut Vec<_>| -> Result<()> {
        let build_entry = |(id, features, saved, is_unnumbered)| {
            let add_error_context = |error| Error::file(path, format!("tree {id}: {error}"));
            let mut row = MergedRow::from_features(features, saved, &schema).map_err(add_error_context)?;
            Ok((row.build_entry(TreeId(id), is_unnumbered, plot).map_err(add_error_context)?, row))
        };
        let results: Vec<Result<_>> = batch.par_drain(..).map(build_entry).collect();
        results.into_iter().try_for_each(|result| result.map(|(entry, row)| visit(entry, &row)))
    };
    let mut read_entry = |id: u64, features: FeaturePair, is_unnumbered: bool| -> Result<()> {
        // A feature that was split or pasted in a GIS has its original's id and values.
        let saved_id = features.iter().flatten().find_map(get_id);
        let saved = saved_id.map(|id| baseline.get_fingerprint(id)).transpose()?.flatten();
        batch.push((id, features, saved, is_unnumbered));
        if batch.len() == BATCH_LENGTH { flush_batch(&mut batch) } else { Ok(()) }
    };

    let mut unpaired: BTreeMap<u64, FeaturePair> = BTreeMap::new();
    let (mut seen_ids, mut unnumbered) = ([HashSet::new(), HashSet::new()], [Vec::new(), Vec::new()]);
    package.scan_layer(LAYERS[0], &names, |crowns| {
        package.scan_layer(LAYERS[1], &names, |stems| {
            loop {
                let pair = [crowns.next().transpose()?, stems.next().transpose()?];
                if pair.iter().all(Option::is_none) {
                    return Ok(());
                }
                for (layer, feature) in
                    pair.into_iter().enumerate().filter_map(|(layer, feature)| Some((layer, feature?)))
                {
                    let Some(id) = get_id(&feature).filter(|&id| seen_ids[layer].insert(id)) else {
                        unnumbered[layer].push(feature);
                        continue;
                    };
                    let features = unpaired.entry(id).or_default();
                    features[layer] = Some(feature);
                    if features.iter().all(Option::is_some) {
                        read_entry(id, unpaired.remove(&id).unwrap_or_default(), false)?;
                    }
                }
            }
        })
    })?;
    unpaired.into_iter().try_for_each(|(id, features)| read_entry(id, features, false))?;
    let mut last_id = seen_ids.iter().flatten().copied().fold(baseline.get_last_id()?, u64::max);
    for features in pair_by_position(unnumbered) {
        last_id += 1;
        read_entry(last_id, features, true)?;
    }
    flush_batch(&mut batch)?;
    Ok(last_id)
}

fn get_id(feature: &LayerFeature) -> Option<u64> {
    if let Cell::Integer(id) = feature.cells[0] { id.try_into().ok() } else { None }
}

/// Pairs each crown with a stem that it contains, and returns the features of each tree.
fn pair_by_position([crowns, stems]: [Vec<LayerFeature>; 2]) -> Vec<FeaturePair> {
    let get_point = |(index, stem): (usize, &LayerFeature)| match stem.geometry {
        Some(Geometry::Point(point)) if point.x().is_finite() && point.y().is_finite() => {
            Some(GeomWithData::new([point.x(), point.y()], index))
        }
        _ => None,
    };
    let index = RTree::bulk_load(stems.iter().enumerate().filter_map(get_point).collect());
    let mut stems: Vec<_> = stems.into_iter().map(Some).collect();
    let mut take_stem = |crown: &Geometry| {
        let bounds = crown.bounding_rect()?;
        let nearby = index.locate_in_envelope(AABB::from_corners(bounds.min().into(), bounds.max().into()));
        let inside = nearby.filter(|stem| stems[stem.data].is_some() && crown.intersects(&Point::from(*stem.geom())));
        let first = inside.map(|stem| stem.data).min()?;
        stems[first].take()
    };
    let pair_with_stem = |crown: LayerFeature| {
        let stem = crown.geometry.as_ref().and_then(&mut take_stem);
        [Some(crown), stem]
    };
    let mut trees: Vec<_> = crowns.into_iter().map(pair_with_stem).collect();
    trees.extend(stems.into_iter().flatten().map(|stem| [None, Some(stem)]));
    trees
}
