//! Builds an inventory's compartments, surveyed area, ground and terrain.

use std::collections::BTreeMap;
use std::sync::Arc;

use bevy::math::{DVec2, Rect, Vec2};
use geo::orient::Direction;
use geo::{ConvexHull, MapCoords, MultiPolygon, Orient};
use rstar::RTree;
use rstar::primitives::GeomWithData;

use super::partition::{PlotShape, partition_plots};
use super::placement::Placement;
use super::trees::ImportedStem;
use crate::scene::{Compartment, Ground, LocalFrame, Plot, ReaderNotes, SurveyedArea, Terrain};

const MARGIN_M: f32 = 10.0;
const TERRAIN_STEP_M: f32 = 2.0;
const MAX_TERRAIN_STEPS: f32 = 600.0;
const NEIGHBOUR_COUNT: usize = 12;
/// Crowns are treated as detections if at least this fraction have outlines and lie within the image.
const MIN_DETECTED_FRACTION: f64 = 0.9;
const MAX_SAMPLED_STEMS: usize = 1000;

fn to_scene_position(stem: &ImportedStem, plot: &Plot) -> Vec2 {
    plot.georeference.frame.scene_from_map(stem.tree.position.0)
}

/// Whether the trees were detected in the image, in which case its whole footprint is the surveyed area.
fn are_detections(plot: &Plot, stems: &[ImportedStem], placement: &Placement) -> bool {
    let has_outlines = placement.rows.iter().flatten().any(|location| location.outline.is_some());
    let sample = stems.iter().step_by(stems.len() / MAX_SAMPLED_STEMS + 1).map(|stem| &stem.tree);
    let detected = sample
        .clone()
        .filter(|tree| !tree.crown.source.is_modelled() && plot.surveyed_area.contains_point(tree.position.0));
    plot.imagery.is_available
        && (placement.is_from_pixels
            || has_outlines && detected.count() as f64 >= MIN_DETECTED_FRACTION * sample.count() as f64)
}

/// Sets the surveyed area and the compartments, and the ground if there is no image. `area_ha` overrides the area.
pub(super) fn set_surveyed_area(
    plot: &mut Plot,
    stems: &[ImportedStem],
    placement: &Placement,
    area_ha: Option<f64>,
    notes: &mut ReaderNotes,
) {
    let (frame, mut stems_by_plot) = (plot.georeference.frame, BTreeMap::<_, Vec<_>>::new());
    for stem in stems {
        stems_by_plot
            .entry(stem.tree.attributes.get("plot").to_string())
            .or_default()
            .push(to_scene_position(stem, plot));
    }
    let hulls: Vec<_> =
        stems_by_plot.values().map(|stems| SurveyedArea::from_stems(stems, &frame).outline().clone()).collect();
    if !are_detections(plot, stems, placement) {
        plot.surveyed_area = SurveyedArea::new(geo::unary_union(&hulls), &frame);
        if area_ha.is_none() {
            notes.add_sentence(
                "The area is the trees' hull, widened by half their spacing. --area-ha gives the true one.",
            );
        }
    }
    if let Some(area_ha) = area_ha {
        plot.surveyed_area = plot.surveyed_area.clone().with_area_ha(area_ha);
    }
    if !plot.imagery.is_available {
        let bounds = stems.iter().fold(Rect::EMPTY, |bounds, stem| bounds.union_point(to_scene_position(stem, plot)));
        plot.ground = Ground::from_bounds(bounds.inflate(MARGIN_M), &frame);
    }
    if hulls.len() > 1 {
        plot.compartments = make_compartments(stems_by_plot, &hulls, &frame).unwrap_or_else(|| {
            notes.add_sentence("The plots lie on top of each other, so they are not compartments. --plot takes one.");
            Vec::new()
        });
    }
}

fn make_compartments(
    stems_by_plot: BTreeMap<String, Vec<Vec2>>,
    hulls: &[MultiPolygon],
    frame: &LocalFrame,
) -> Option<Vec<Compartment>> {
    let to_metres = |point: DVec2| (point - frame.origin) * frame.metres_per_unit;
    let to_shape = |(stems, hull): (&Vec<Vec2>, &MultiPolygon)| {
        let hull = hull.map_coords(|point| geo::Coord::from(to_metres(point.x_y().into()).to_array()));
        let hull = hull.convex_hull().orient(Direction::Default);
        PlotShape {
            outline: hull.exterior().coords().skip(1).map(|corner| corner.x_y().into()).collect(),
            stems: stems.iter().map(|&stem| to_metres(frame.map_from_scene(stem))).collect(),
        }
    };
    let outlines = partition_plots(&stems_by_plot.values().zip(hulls).map(to_shape).collect::<Vec<_>>())?;
    let to_map =
        |point: geo::Coord| (frame.origin + DVec2::from(point.x_y()) / frame.metres_per_unit).to_array().into();
    let to_compartment = |(name, outline): (String, MultiPolygon)| Compartment {
        name: if name.is_empty() { "no plot".to_owned() } else { name },
        outline: outline.map_coords(to_map),
    };
    Some(
        stems_by_plot
            .into_keys()
            .zip(outlines)
            .filter(|(_, outline)| !outline.0.is_empty())
            .map(to_compartment)
            .collect(),
    )
}

/// Interpolates the terrain between the stems that have an elevation.
pub(super) fn set_terrain(plot: &mut Plot, stems: &[ImportedStem]) {
    let elevation_samples = RTree::bulk_load(
        stems
            .iter()
            .filter_map(|stem| {
                Some(GeomWithData::new(to_scene_position(stem, plot).to_array(), stem.elevation_m? as f32))
            })
            .collect(),
    );
    if elevation_samples.size() >= 3 {
        let bounds = plot.get_bounds();
        let (side_m, datum_m) = (
            2.0 * bounds.min.abs().max(bounds.max.abs()).max_element(),
            interpolate_elevation(&elevation_samples, Vec2::ZERO),
        );
        let compute_height_m =
            |point| (100.0 * (interpolate_elevation(&elevation_samples, point) - datum_m)).round() / 100.0;
        plot.terrain =
            Arc::new(Terrain::from_function(side_m, TERRAIN_STEP_M.max(side_m / MAX_TERRAIN_STEPS), compute_height_m));
        plot.georeference.datum_m = Some(datum_m.into());
    }
}

/// Inverse distance weighting. The weight is near 0 at the farthest neighbour, so that the terrain is continuous.
fn interpolate_elevation(elevation_samples: &RTree<GeomWithData<[f32; 2], f32>>, point: Vec2) -> f32 {
    let nearest: Vec<_> = elevation_samples
        .nearest_neighbor_iter_with_distance_2(point.to_array())
        .take(NEIGHBOUR_COUNT)
        .map(|(stem, distance_squared)| (stem.data, distance_squared.sqrt() + 1.0))
        .collect();
    let radius_m = 1.001 * nearest[nearest.len() - 1].1;
    let compute_weight = |distance_m: f32| (radius_m / distance_m - 1.0).powi(2);
    nearest.iter().map(|&(elevation_m, distance_m)| elevation_m * compute_weight(distance_m)).sum::<f32>()
        / nearest.iter().map(|&(_, distance_m)| compute_weight(distance_m)).sum::<f32>()
}
