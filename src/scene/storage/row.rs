//! Builds one tree from its features in the `crowns` and `stems` layers.

use std::mem::take;
use std::sync::Arc;

use bevy::math::{DVec2, Vec2};
use geo::{Centroid, Geometry};

use super::baseline::{ColumnKey, Fingerprint};
use super::record::StoredTree;
use super::version_1::infer_crown_base_source;
use crate::common::error::{Error, Result};
use crate::geo::geopackage::LayerFeature;
use crate::geo::{Cell, find_largest_polygon};
use crate::scene::columns::STANDARD_COLUMNS;
use crate::scene::terrain::MAX_SCENE_RADIUS_M;
use crate::scene::value_group::is_same_cell;
use crate::scene::{
    Column, Crown, Detection, Estimate, GrowthOverrides, PartialTree, Plot, Provenance, Taxon, Tree, TreeEdit, TreeId,
    ValueGroup,
};

/// The relative and absolute (m²) tolerance between an outline's area and `crown_area_m2`, above which it was redrawn.
const AREA_TOLERANCE: (f64, f64) = (0.005, 0.01);
const POSITION_TOLERANCE_M: f64 = 0.005;
/// Conflicting edits of these columns in the two layers are an error.
const DEFINING_COLUMNS: [&str; 5] = ["species", "height_m", "dbh_cm", "crown_width_m", "crown_base_m"];

/// A tree's features, as `[crown, stem]`.
pub(super) type FeaturePair = [Option<LayerFeature>; 2];

/// The standard columns, followed by the attribute columns of both layers.
pub(super) struct RecordSchema {
    pub names: Vec<Arc<str>>,
    keys: Vec<ColumnKey>,
    is_in_layer: Vec<[bool; 2]>,
}

impl RecordSchema {
    pub fn new(layer_columns: [Vec<String>; 2]) -> Self {
        let mut names: Vec<Arc<str>> = STANDARD_COLUMNS.iter().map(|column| column.0.into()).collect();
        for name in layer_columns.iter().flatten() {
            if !Column::is_reserved(name) && names.iter().all(|other| !other.eq_ignore_ascii_case(name)) {
                names.push(name.as_str().into());
            }
        }
        let find_layers = |name: &Arc<str>| {
            layer_columns.each_ref().map(|columns| columns.iter().any(|column| column.eq_ignore_ascii_case(name)))
        };
        Self {
            keys: names.iter().map(|name| ColumnKey::new(name)).collect(),
            is_in_layer: names.iter().map(find_layers).collect(),
            names,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum CellState {
    Unchanged,
    /// Edited in every layer that has the column.
    Edited,
    /// Edited in one layer; the other still has the saved value.
    Unsynced,
    /// The layers have different edited values, and `crowns` takes precedence.
    Diverged,
}

pub(super) struct MergedRow<'a> {
    schema: &'a RecordSchema,
    cells: Vec<(Cell, CellState)>,
    geometry: [Option<Geometry>; 2],
    fids: [Option<i64>; 2],
    was_saved: bool,
}

impl<'a> MergedRow<'a> {
    pub fn from_features(
        mut features: FeaturePair,
        saved: Option<Fingerprint>,
        schema: &'a RecordSchema,
    ) -> Result<Self> {
        let merge_column = |index: usize| {
            let [crown, stem] = [0, 1].map(|layer| {
                features[layer]
                    .as_mut()
                    .filter(|_| schema.is_in_layer[index][layer])
                    .map(|feature| take(&mut feature.cells[index]))
            });
            let is_saved = |cell: &Cell| saved.as_ref().is_some_and(|saved| saved.contains(schema.keys[index], cell));
            Ok(match (crown, stem) {
                (Some(crown), Some(stem)) if !is_same_cell(&crown, &stem) => match (crown, stem) {
                    (crown, stem) if is_saved(&crown) => (stem, CellState::Unsynced),
                    (crown, stem) if is_saved(&stem) => (crown, CellState::Unsynced),
                    (Cell::Empty, cell) | (cell, Cell::Empty) => (cell, CellState::Unsynced),
                    (crown, stem) if saved.is_some() && DEFINING_COLUMNS.contains(&&*schema.names[index]) => {
                        let values = format!("{crown} in the layer crowns and {stem} in stems");
                        return Err(Error::parameter(
                            &schema.names[index],
                            values,
                            "edited in one layer, or equal in both",
                        ));
                    }
                    (crown, _) => (crown, CellState::Diverged),
                },
                (crown, stem) => {
                    let cell = crown.or(stem).unwrap_or_default();
                    let is_edited = saved.is_some() && cell != Cell::Empty && !is_saved(&cell);
                    (cell, if is_edited { CellState::Edited } else { CellState::Unchanged })
                }
            })
        };
        let cells = (0..schema.names.len()).map(merge_column).collect::<Result<_>>()?;
        let fids = features.each_ref().map(|feature| feature.as_ref().map(|feature| feature.fid));
        Ok(Self {
            schema,
            cells,
            fids,
            geometry: features.map(|feature| feature?.geometry),
            was_saved: saved.is_some(),
        })
    }

    /// Computes the fingerprint of the current values, excluding diverged cells.
    pub fn compute_fingerprint(&self) -> Fingerprint {
        let cells = self.schema.keys.iter().zip(&self.cells).filter(|(_, (_, state))| *state != CellState::Diverged);
        Fingerprint::new(cells.map(|(key, (cell, _))| (*key, cell)))
    }

    fn get_cell(&self, name: &str) -> &(Cell, CellState) {
        &self.cells[STANDARD_COLUMNS.iter().position(|column| column.0 == name).expect("a standard column")]
    }

    fn is_edited(&self, name: &str) -> bool {
        self.was_saved && matches!(self.get_cell(name).1, CellState::Edited | CellState::Unsynced)
    }

    fn get_number(&self, name: &str) -> Option<f64> {
        self.get_cell(name).0.number()
    }

    fn get_numbers<const N: usize>(&self, names: [&str; N]) -> Option<[f64; N]> {
        let numbers = names.map(|name| self.get_number(name));
        (!numbers.contains(&None)).then(|| numbers.map(Option::unwrap_or_default))
    }

    fn get_text(&self, name: &str) -> &str {
        self.get_cell(name).0.as_text().unwrap_or_default()
    }

    /// Parses the column `source`. Returns `USER` if it is empty, or if `is_value_edited` and `source` is unedited.
    fn get_source(&self, is_value_edited: bool, source: &str) -> Provenance {
        let is_user_value = is_value_edited && !self.is_edited(source) || self.get_text(source).is_empty();
        if is_user_value { Provenance::USER } else { Provenance::parse(self.get_text(source)) }
    }

    fn get_estimate(&self, group: ValueGroup) -> Option<Estimate> {
        let (value, source) = (*group.list_columns().first()?, *group.list_columns().last()?);
        let interval = match *group.list_columns() {
            [_, low, high, _] if !self.is_edited(value) => self.get_numbers([low, high]),
            _ => None,
        };
        Some(Estimate {
            value: self.get_number(value)?,
            interval,
            source: self.get_source(self.is_edited(value), source),
        })
    }

    pub fn build_entry(&mut self, id: TreeId, is_unnumbered: bool, plot: &Plot) -> Result<StoredTree> {
        let has_both_features = !self.fids.contains(&None);
        let (tree, edit) = if self.was_saved && !is_unnumbered && !has_both_features {
            let position = self.get_numbers(["x", "y"]).map_or(plot.georeference.frame.origin, DVec2::from);
            (None, Some(TreeEdit { id, position, groups: ValueGroup::ALL.to_vec() }))
        } else {
            let (mut tree, mut groups) = self.build_tree(id, plot)?;
            if is_unnumbered && self.was_saved {
                tree = self.remove_inherited_measurements(tree, &groups, plot);
            }
            if is_unnumbered || !has_both_features {
                groups = ValueGroup::ALL.to_vec();
            }
            let is_edited = !groups.is_empty()
                || self.cells.iter().any(|(_, state)| matches!(state, CellState::Edited | CellState::Unsynced));
            let edit = is_edited.then_some(TreeEdit { id, position: tree.position.0, groups });
            (Some(tree), edit)
        };
        let list_columns = |state: CellState| {
            let others = self.schema.names.iter().zip(&self.cells).skip(STANDARD_COLUMNS.len());
            others.filter(|(_, cell)| cell.1 == state).map(|(name, _)| name.clone()).collect()
        };
        let [unsynced_columns, diverged_columns] = [CellState::Unsynced, CellState::Diverged].map(list_columns);
        Ok(StoredTree { tree, fids: self.fids, edit, is_unnumbered, unsynced_columns, diverged_columns })
    }

    /// Replaces the measurements that a feature split in a GIS inherited from its parent, except in `edited_groups`.
    fn remove_inherited_measurements(&self, tree: Tree, edited_groups: &[ValueGroup], plot: &Plot) -> Tree {
        let parent_width_m =
            self.get_number("crown_width_m").filter(|&width_m| width_m > 0.0).unwrap_or(tree.crown.width_m);
        let mut part = tree.clone().without_measurements(parent_width_m, plot);
        edited_groups.iter().for_each(|group| group.copy_values(&tree, &mut part));
        if !edited_groups.contains(&ValueGroup::Crown) {
            part.crown.source = Provenance::NEIGHBOUR;
        }
        part
    }

    /// Returns the tree and its edited value groups.
    fn build_tree(&mut self, id: TreeId, plot: &Plot) -> Result<(Tree, Vec<ValueGroup>)> {
        let [outline, stem] = take(&mut self.geometry);
        let drawn_crown = outline
            .and_then(find_largest_polygon)
            .map(|outline| Crown::from_outline(outline, &plot.georeference.frame, Provenance::USER));
        let position = stem.and_then(|stem| stem.centroid()).or_else(|| drawn_crown.as_ref()?.outline.centroid());
        let position = position.map(|point| DVec2::from(point.x_y())).filter(|point| point.is_finite());
        let position = position.ok_or_else(|| Error::parameter("its geometry", "empty", "a stem or a crown"))?;
        if !plot.georeference.frame.scene_from_map(position).abs().cmple(Vec2::splat(MAX_SCENE_RADIUS_M)).all() {
            let value = format!("{:e}, {:e}", position.x, position.y);
            return Err(Error::parameter("its position", value, "near the scene, in the scene's CRS"));
        }
        let is_moved = self.get_numbers(["x", "y"]).is_some_and(|saved| {
            ((position - DVec2::from(saved)) * plot.georeference.frame.metres_per_unit).length() > POSITION_TOLERANCE_M
        });
        let is_redrawn = drawn_crown.as_ref().zip(self.get_number("crown_area_m2")).is_some_and(|(crown, saved_m2)| {
            (crown.area_m2 - saved_m2).abs() > AREA_TOLERANCE.0 * saved_m2 + AREA_TOLERANCE.1
                && !self.is_edited("crown_area_m2")
        });
        let source = self.get_source(is_redrawn || self.is_edited("crown_width_m"), "crown_source");
        let crown = match (drawn_crown, self.get_number("crown_width_m")) {
            (Some(crown), Some(width_m)) if self.is_edited("crown_width_m") => {
                Some(crown.with_width(position, width_m, source))
            }
            (Some(crown), _) => Some(Crown { source, ..crown }),
            (None, width_m) => {
                width_m.map(|width_m| Crown::from_radii(position, [width_m / 2.0; 4], &plot.georeference.frame, source))
            }
        };
        let taxon = match self.get_text("species") {
            "" => Taxon { name: "broadleaf".to_owned(), source: Provenance::ASSUMED },
            name => {
                Taxon { name: name.to_owned(), source: self.get_source(self.is_edited("species"), "species_source") }
            }
        };
        let [height_m, dbh_cm, crown_base_m] =
            [ValueGroup::Height, ValueGroup::Dbh, ValueGroup::CrownBase].map(|group| self.get_estimate(group));
        let mut tree = PartialTree { position, taxon, height_m, dbh_cm, crown_base_m, crown }.into_tree(id, plot)?;
        if self.was_saved && self.get_text("crown_base_source").is_empty() && !self.is_edited("crown_base_m") {
            tree.sizes.crown_base_source = infer_crown_base_source(&tree, plot);
        }
        tree.crown.colour = self.get_text("crown_colour").parse().ok();
        tree.detection = Detection {
            score: self.get_number("score"),
            centroid_px: self.get_numbers(["col", "row"]),
            box_px: self.get_numbers(["col_min", "row_min", "col_max", "row_max"]),
        };
        tree.growth_overrides =
            GrowthOverrides::parse_columns(["branching", "limbs", "crown_profile"].map(|name| self.get_text(name)))?;
        if self.is_edited("species") && !self.is_edited("branching") {
            let Taxon { name, source } = tree.taxon.clone();
            tree = tree.with_species(&name, source);
        }
        let others = self.schema.names.iter().zip(&self.cells).skip(STANDARD_COLUMNS.len());
        tree.attributes = others.map(|(name, (cell, _))| (name.clone(), cell.clone())).collect();
        if is_moved || is_redrawn {
            tree = tree.with_pixel_columns(plot);
        }
        let has_edited_cell = self.cells.iter().any(|(_, state)| *state != CellState::Unchanged);
        let is_group_edited = |group: &ValueGroup| match group {
            ValueGroup::Position => is_moved,
            ValueGroup::Crown if is_redrawn => true,
            _ => has_edited_cell && group.list_columns().iter().any(|name| self.is_edited(name)),
        };
        Ok((tree, ValueGroup::ALL.into_iter().filter(is_group_edited).collect()))
    }
}
