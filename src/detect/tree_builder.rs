//! Converts a crown detection in tile pixels to a tree in map coordinates.

use bevy::math::{DVec2, Vec2};
use geo::orient::Direction;
use geo::{Orient, Polygon};

use super::tile_detector::CrownDetection;
use super::tiles::MAX_TILE_SIDE_PX;
use super::tprn::{TprnOutput, TprnOutputLayout};
use crate::geo::PixelGrid;
use crate::scene::species::{Library, SpeciesGroup};
use crate::scene::{Crown, Detection, LocalFrame, Position, Provenance, Sizes, Taxon, Tree, TreeId};

pub(super) struct TreeBuilder<'a> {
    pub frame: LocalFrame,
    pub library: &'a Library,
    pub species: Option<&'a str>,
    pub output_layout: TprnOutputLayout,
    /// Whether the survey has a single image, so that a detection has source pixel coordinates.
    pub has_pixel_coordinates: bool,
}

impl TreeBuilder<'_> {
    /// `corner` is the tile's origin on `grid`. Returns `None` if `detection` has too few TPRN outputs for
    /// `output_layout`, or an outline far outside any tile.
    pub fn build_tree(&self, detection: &CrownDetection, grid: &PixelGrid, corner: DVec2) -> Option<Tree> {
        if detection
            .ring
            .iter()
            .chain([&detection.centroid])
            .flatten()
            .any(|value| value.abs() > 2.0 * MAX_TILE_SIDE_PX as f32)
        {
            return None;
        }
        let TprnOutput { height_m, dbh_cm, class_name: kind, mut growth_overrides } =
            self.output_layout.decode_outputs(&detection.appraisal)?;
        let to_grid = |point: [f32; 2]| corner + Vec2::from(point).as_dvec2();
        let to_map = |point: [f32; 2]| grid.map_from_grid.transform_point2(to_grid(point));
        let to_source_pixel = |point: [f32; 2]| (to_grid(point) * grid.source_step).to_array();
        let outline = Polygon::new(detection.ring.iter().map(|&point| to_map(point).to_array()).collect(), Vec::new());
        let taxon = match self.species {
            Some(name) => Taxon { name: name.to_owned(), source: Provenance::USER },
            None => Taxon { name: kind.to_owned(), source: Provenance::TPRN },
        };
        let species = self.library.resolve_name(&taxon.name).0;
        // A named species keeps its own parameters, as in the paper. A generic conifer or broadleaf takes all of them
        // from TPRN.
        if self.species.is_some() || species.group == SpeciesGroup::Dead {
            growth_overrides.parameters = species.clamp_to_variation(growth_overrides.parameters.into_iter());
        }
        let crown_base_m = species.allometry.predict_crown_base_m(height_m.value);
        let [[left, top], [right, bottom]] = detection.bounds.map(to_source_pixel);
        Some(Tree {
            id: TreeId(0),
            position: Position(to_map(detection.centroid)),
            crown: Crown {
                colour: detection.colour,
                ..Crown::from_outline(outline.orient(Direction::Default), &self.frame, Provenance::IMAGE)
            },
            taxon,
            sizes: Sizes { height_m, dbh_cm, crown_base_m, crown_base_source: Provenance::ALLOMETRY },
            detection: Detection {
                score: Some(detection.score.into()),
                centroid_px: self.has_pixel_coordinates.then(|| to_source_pixel(detection.centroid)),
                box_px: self.has_pixel_coordinates.then_some([left, top, right, bottom]),
            },
            growth_overrides,
            attributes: Default::default(),
        })
    }
}
