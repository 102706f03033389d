//! Adds point cloud measurements to the trees of an existing scene, preserving their field measurements.

use std::collections::HashMap;

use geo::{Coord, MapCoords};

use super::TreeCloud;
use crate::geo::{Cell, Crs};
use crate::scene::species::SIZE_LIMITS;
use crate::scene::{Compartment, Crown, Estimate, Plot, Position, Provenance, Scene, SurveyedArea, Tree};

/// The column for the LiDAR height of a tree that keeps its field-measured height.
const LIDAR_HEIGHT_COLUMN: &str = "lidar_height_m";

/// Copies the source scene's plot data into the cloud's `plot`, and returns its trees in the CRS of `plot`.
pub(super) fn convert_scene(Scene { plot: source, trees }: &Scene, plot: &mut Plot) -> Result<Vec<Tree>, String> {
    let convert = Crs::create_conversion(source.georeference.crs.as_ref(), plot.georeference.crs.as_ref())?;
    let convert_coord = |point: Coord| Coord::from(convert(point.x_y().into()).to_array());
    plot.georeference.crs = plot.georeference.crs.take().or(source.georeference.crs.clone());
    let outline = source.surveyed_area.outline().map_coords(convert_coord);
    plot.surveyed_area =
        SurveyedArea::new(outline, &plot.georeference.frame).with_area_ha(source.surveyed_area.area_ha());
    let convert_compartment = |Compartment { name, outline }: &Compartment| Compartment {
        name: name.clone(),
        outline: outline.map_coords(convert_coord),
    };
    plot.compartments = source.compartments.iter().map(convert_compartment).collect();
    (plot.last_id, plot.lineage.has_user_edits, plot.lineage.models) =
        (source.last_id, source.lineage.has_user_edits, source.lineage.models.clone());
    if source.georeference.crs.is_none() || source.georeference.crs == plot.georeference.crs {
        plot.imagery = source.imagery.clone();
    }
    plot.storage = source.storage.clone().filter(|_| source.georeference.crs == plot.georeference.crs);
    let convert_tree = |tree: &Tree| {
        let crown = Crown::from_outline(
            tree.crown.outline.map_coords(convert_coord),
            &plot.georeference.frame,
            tree.crown.source.clone(),
        );
        Tree {
            position: Position(convert(tree.position.0)),
            crown: Crown { colour: tree.crown.colour, ..crown },
            ..tree.clone()
        }
    };
    Ok(trees.iter().map(convert_tree).collect())
}

/// Sets each tree's height and crown base from its points. A tree with no points is unchanged.
pub(super) fn measure_scene_trees(
    mut trees: Vec<Tree>,
    clouds: &[TreeCloud],
    species: Option<&str>,
    plot: &mut Plot,
) -> Vec<Tree> {
    let cloud_by_id: HashMap<_, _> = clouds.iter().map(|cloud| (cloud.id, cloud)).collect();
    let (mut unmatched_count, mut kept_height_count) = (0, 0);
    for tree in &mut trees {
        if let Some(name) = species.filter(|_| !tree.taxon.source.is_measured()) {
            *tree = tree.clone().with_species(name, Provenance::USER);
        }
        let is_tree_sized = |cloud: &&&TreeCloud| {
            (SIZE_LIMITS[0][0]..=SIZE_LIMITS[0][1]).contains(&f64::from(cloud.compute_height_m()))
        };
        let Some(cloud) = cloud_by_id.get(&tree.id.0).filter(is_tree_sized) else {
            unmatched_count += 1;
            continue;
        };
        let (height_m, sizes) = (f64::from(cloud.compute_height_m()), &mut tree.sizes);
        if sizes.height_m.source.is_ground_truth() {
            tree.attributes.set(LIDAR_HEIGHT_COLUMN, Cell::rounded(height_m, 2));
            kept_height_count += 1;
        } else {
            sizes.set_height(Estimate::new(height_m, Provenance::LIDAR));
            if !sizes.dbh_cm.source.is_measured() {
                let allometry = &plot.library.resolve_name(&tree.taxon.name).0.allometry;
                sizes.dbh_cm = Estimate::new(allometry.predict_dbh_from_height(height_m), Provenance::ALLOMETRY);
            }
        }
        let is_usable =
            |base: &Estimate| !sizes.crown_base_source.is_ground_truth() && base.value < sizes.height_m.value;
        if let Some(base) = cloud.measure_crown_base().filter(is_usable) {
            (sizes.crown_base_m, sizes.crown_base_source) = (base.value, base.source);
        }
    }
    if kept_height_count > 0 {
        plot.lineage.notes.push(format!(
            "{kept_height_count} trees keep their measured heights; the cloud's are in {LIDAR_HEIGHT_COLUMN}."
        ));
    }
    if unmatched_count > 0 {
        plot.lineage.notes.push(format!("{unmatched_count} trees have no points of their own, and keep their sizes."));
    }
    trees
}
