//! A point cloud with its estimated terrain and tree segmentation.

use std::path::{Path, PathBuf};

use bevy::math::{Vec3, Vec3Swizzles};

use super::cloud::Cloud;
use super::lattice::NodeGrid;
use super::{TreeCloud, canopy, ground};
use crate::common::error::{Error, Result};
use crate::geo::{Crs, fill_ring};
use crate::scene::{Scene, Terrain};

/// A cloud up to this width is a single tree, even if it has ground points.
const MAX_SINGLE_TREE_WIDTH_M: f32 = 12.0;
/// A cloud wider than this is a plot, even without ground points.
const MAX_CROWN_WIDTH_M: f32 = 30.0;

/// Options that select the tree segmentation method.
#[derive(Clone, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[cfg_attr(feature = "cli", command(about = None, long_about = None))]
pub struct CloudOptions {
    /// The point attribute that stores each tree's id [default: one with a common name, such as treeID]
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME", help_heading = "Point clouds", group = "trees_by"))]
    pub id_attribute: Option<String>,
    /// Segment the trees by this scene's crowns
    #[cfg_attr(feature = "cli", arg(long, value_name = "SCENE", help_heading = "Point clouds", group = "trees_by"))]
    pub crowns: Option<PathBuf>,
    /// Segment the canopy into trees, regardless of the file's ids or extent
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Point clouds", group = "trees_by"))]
    pub segment: bool,
    /// Treat the whole file as one tree, regardless of its extent
    #[cfg_attr(feature = "cli", arg(long, help_heading = "Point clouds", group = "trees_by"))]
    pub single_tree: bool,
}

/// A point cloud whose points are labelled with tree ids.
pub struct Survey {
    /// The points.
    pub cloud: Cloud,
    /// The estimated terrain.
    pub terrain: Terrain,
    /// The scene passed with `--crowns`, if any.
    pub crowns: Option<Scene>,
    /// User-facing descriptions of the terrain and segmentation methods used.
    pub notes: Vec<String>,
}

impl Survey {
    /// Reads a single tree or a plot.
    pub fn from_file(path: &Path, options: &CloudOptions) -> Result<Self> {
        let mut cloud = Cloud::from_file(path, options.id_attribute.as_deref())?;
        let crowns = options.crowns.as_deref().map(Scene::load).transpose()?;
        let (lowest, width_m) = (ground::find_lowest_points(&cloud), cloud.bounds.size().max_element());
        let mut terrain = ground::fit_terrain(&cloud, &lowest);
        let has_ground = ground::has_ground_class(&cloud) || has_ground_surface(&cloud, &lowest, &terrain, options);
        let mut notes = vec![match (ground::has_ground_class(&cloud), has_ground) {
            (true, _) => "The terrain passes through the points classed as ground.".to_owned(),
            (_, true) => "No points are classed as ground, so the terrain follows the lowest ones.".to_owned(),
            _ => "The cloud shows no ground, so heights count from its lowest point.".to_owned(),
        }];
        if !has_ground {
            terrain = Terrain::default();
        }

        let is_small = width_m <= if has_ground { MAX_SINGLE_TREE_WIDTH_M } else { MAX_CROWN_WIDTH_M };
        let id_attribute = cloud.id_attribute.clone().filter(|_| !options.segment && !options.single_tree);
        notes.push(if let Some(scene) = &crowns {
            label_points_by_crowns(&mut cloud, &terrain, scene).map_err(|problem| Error::file(path, problem))?;
            "Each tree is the points inside a crown of the scene that was given.".to_owned()
        } else if let Some(name) = id_attribute {
            format!("Trees are told apart by the attribute {name}.")
        } else if options.single_tree || is_small && !options.segment {
            let min_height_m = if has_ground { 0.5 } else { f32::MIN };
            for point in &mut cloud.points {
                point.tree_id = u32::from(point.position.y - terrain.height_at(point.position.xz()) > min_height_m);
            }
            "The file is taken for a single tree; --segment would look for several.".to_owned()
        } else {
            canopy::segment_trees(&mut cloud, &terrain);
            "Trees were found as peaks of the canopy, so those hidden under others are missing.".to_owned()
        });
        Ok(Self { cloud, terrain, crowns, notes })
    }

    /// Extracts the per-tree clouds, sorted by id.
    pub fn extract_trees(&self) -> Vec<TreeCloud> {
        let Cloud { points, frame, datum_m, .. } = &self.cloud;
        TreeCloud::group_by_tree(
            points.iter().map(|point| (point.position, point.tree_id)),
            frame,
            &self.terrain,
            *datum_m,
        )
    }
}

/// Reads per-tree clouds, segmented by `id_attribute`, by an attribute with a default name, or by the canopy.
pub fn read_tree_clouds(path: &Path, id_attribute: Option<&str>) -> Result<Vec<TreeCloud>> {
    let options = CloudOptions { id_attribute: id_attribute.map(str::to_owned), ..CloudOptions::default() };
    Ok(Survey::from_file(path, &options)?.extract_trees())
}

/// Whether the cloud contains ground: it is a plot, or enough `lowest` points lie within 0.3 m of `terrain`.
fn has_ground_surface(cloud: &Cloud, lowest: &[Vec3], terrain: &Terrain, options: &CloudOptions) -> bool {
    let (size_m, is_segmented) = (cloud.bounds.size(), options.segment || options.crowns.is_some());
    let is_plot = is_segmented || !options.single_tree && size_m.max_element() > MAX_CROWN_WIDTH_M;
    let inlier_count =
        lowest.iter().filter(|point| (point.y - terrain.height_at(point.xz())).abs() < 0.3).count() as f32;
    let is_continuous_surface = inlier_count
        > if size_m.max_element() > MAX_SINGLE_TREE_WIDTH_M { 0.4 } else { 0.6 } * (size_m + 1.0).element_product();
    (is_plot || is_continuous_surface) && cloud.points.iter().any(|point| point.tree_id == 0)
}

/// Labels points by the crowns of `scene`. Where crowns overlap, the taller tree takes precedence.
fn label_points_by_crowns(cloud: &mut Cloud, terrain: &Terrain, scene: &Scene) -> std::result::Result<(), String> {
    let to_cloud = Crs::create_conversion(scene.plot.georeference.crs.as_ref(), cloud.crs.as_ref())?;
    let grid = NodeGrid::from_bounds(cloud.bounds, 0.25);
    let (mut tree_ids, mut trees) = (vec![0; grid.node_count()], scene.trees.iter().collect::<Vec<_>>());
    trees.sort_by(|a, b| a.sizes.height_m.value.total_cmp(&b.sizes.height_m.value));
    for tree in trees {
        let id = tree
            .id
            .to_point_label()
            .ok_or_else(|| format!("cannot store the tree id {}; keep ids below 2^32 - 2", tree.id.0))?;
        let corners = tree.crown.outline.exterior().0.iter();
        let corners = corners.map(|corner| cloud.frame.scene_from_map(to_cloud(corner.x_y().into())));
        let ring: Vec<_> = corners.map(|corner| (corner - grid.corner) / grid.step_m + 0.5).collect();
        fill_ring(&ring, grid.size, |span| tree_ids[span].fill(id));
    }
    if tree_ids.iter().all(|&tree_id| tree_id == 0) {
        return Err(
            "lies under none of the scene's crowns; check that both have the same location and coordinate system"
                .to_owned(),
        );
    }
    canopy::label_points(cloud, terrain, |point| tree_ids[grid.find_nearest_index(point)]);
    Ok(())
}
