//! Converts a point cloud to a scene.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use bevy::math::{DVec2, Rect, Vec2, Vec3, Vec3Swizzles};
use geo::{ConvexHull, LineString};
use rayon::prelude::*;

use super::canopy::MIN_CROWN_HEIGHT_M;
use super::lattice::NodeGrid;
use super::scene_crowns::{convert_scene, measure_scene_trees};
use super::{Cloud, CloudOptions, Survey, TreeCloud};
use crate::common::blur::box_blur;
use crate::common::error::{Error, InFile, Result};
use crate::common::statistics::compute_mean;
use crate::scene::species::Library;
use crate::scene::{Crown, Estimate, Ground, PartialTree, Plot, Provenance, Scene, SurveyedArea, Taxon, Tree, TreeId};

/// A smaller convex hull is treated as noise, and the crown comes from the species' allometry instead.
const MIN_CROWN_AREA_M2: f64 = 0.5;
/// Points with no tree id are thinned to one per cell of this size.
const UNASSIGNED_POINT_SPACING_M: f32 = 0.7;
/// The minimum length of an empty run in a strip that counts as a gap in the survey.
const MIN_GAP_M: f32 = 30.0;
const MIN_AREA_HA: f64 = 1e-4;
const MARGIN_M: f32 = 2.0;
/// The blur radius of the ground colour, in pixels.
const COLOUR_BLUR_RADIUS_PX: usize = 2;
/// The weight of the global mean colour relative to one point; it dominates only in pixels with no points.
const MEAN_COLOUR_WEIGHT: f32 = 0.004;
/// A treetop whose ratio of mean radius to depth is below this is classified as a conifer.
const MAX_CONIFER_RADIUS_RATIO: f64 = 0.4;

/// Imports a plot or a single tree as a scene. `species` is a species name or the path of a species file.
pub fn import_cloud(path: &Path, options: &CloudOptions, species: Option<&str>, seed: u64) -> Result<Scene> {
    let survey = Survey::from_file(path, options)?;
    let mut library = survey.crowns.as_ref().map_or_else(Library::default, |scene| (*scene.plot.library).clone());
    let species = species.map(|name| library.register_name_or_path(name)).transpose()?;
    let (mut plot, clouds) = (survey.build_plot(seed), survey.extract_trees());
    let scene_trees = survey.crowns.as_ref().map(|scene| convert_scene(scene, &mut plot)).transpose().in_file(path)?;
    (plot.library, plot.georeference.datum_m) = (Arc::new(library), Some(survey.cloud.datum_m));
    plot.lineage.sources = vec![path.file_name().unwrap_or_default().to_string_lossy().into_owned()];
    let (trees, skipped_count) = match scene_trees {
        Some(trees) => (measure_scene_trees(trees, &clouds, species.as_deref(), &mut plot), 0),
        None => {
            let trees: Vec<_> =
                clouds.par_iter().filter_map(|cloud| create_tree(cloud, species.as_deref(), &plot).ok()).collect();
            let skipped_count = clouds.len() - trees.len();
            (trees, skipped_count)
        }
    };
    if trees.is_empty() {
        return Err(Error::file(path, "shows no tree; check that it holds vegetation, with heights in metres or feet"));
    }

    drop(clouds);
    let notes = [
        (
            trees.iter().any(|tree| tree.sizes.dbh_cm.source == Provenance::ALLOMETRY),
            "DBH cannot be seen from the air, so where none was measured it follows from the tree's height.".to_owned(),
        ),
        (
            trees.iter().any(|tree| tree.taxon.source == Provenance::CROWN_SHAPE),
            "Trees with no species are grown as conifers or broadleaves by how pointed their tops are.".to_owned(),
        ),
        (plot.georeference.crs.is_none(), "The cloud states no coordinate system.".to_owned()),
        (skipped_count > 0, format!("{skipped_count} groups of points were left out, as no tree has their size.")),
    ];
    plot.lineage.notes.extend(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)));
    plot.lineage.notes.extend(species.and_then(|name| plot.library.describe_fallback(&name)));
    plot.points = Some(Arc::new(select_retained_points(&survey.cloud, &trees)));
    Ok(Scene { plot, trees })
}

impl Survey {
    /// Builds the survey's plot, without trees or points.
    pub fn build_plot(&self, seed: u64) -> Plot {
        let Self { cloud, terrain, notes, .. } = self;
        let ground =
            self.get_aligned_crown_scene().map_or_else(|| self.build_ground(), |scene| scene.plot.ground.clone());
        let mut plot = Plot::new(cloud.frame, ground, trace_surveyed_area(cloud), seed);
        (plot.georeference.crs, plot.lineage.notes) = (cloud.crs.clone(), notes.clone());
        Plot { terrain: Arc::new(terrain.clone()), ..plot }
    }

    /// The scene that supplied the crowns, unless its CRS differs from the cloud's.
    fn get_aligned_crown_scene(&self) -> Option<&Scene> {
        self.crowns.as_ref().filter(|scene| {
            scene.plot.georeference.crs.as_ref().zip(self.cloud.crs.as_ref()).is_none_or(|(a, b)| a == b)
        })
    }

    /// Builds the ground image from the colours of low points, or a default one if they have no colour.
    fn build_ground(&self) -> Ground {
        let bounds = self.cloud.bounds.inflate(MARGIN_M);
        let mut ground = Ground::from_bounds(bounds, &self.cloud.frame);
        let (size, image) = (ground.size().as_vec2(), Arc::make_mut(&mut ground.image));
        let (width, mut sums) = (size.x as usize, [(); 4].map(|()| vec![0.0; size.element_product() as usize]));
        for point in self.cloud.points.iter().filter(|point| point.colour != [0; 3]) {
            if point.position.y - self.terrain.height_at(point.position.xz()) < MIN_CROWN_HEIGHT_M {
                let pixel = ((point.position.xz() - bounds.min) / bounds.size() * size).min(size - 1.0).as_usizevec2();
                let [red, green, blue] = point.colour.map(f32::from);
                sums.iter_mut()
                    .zip([red, green, blue, 1.0])
                    .for_each(|(sums, value)| sums[pixel.y * width + pixel.x] += value);
            }
        }
        sums.iter_mut().for_each(|sums| (0..2).for_each(|_| box_blur(sums, width, COLOUR_BLUR_RADIUS_PX)));
        let totals = sums.each_ref().map(|sums| sums.iter().copied().map(f64::from).sum::<f64>());
        for (index, pixel) in image.pixels_mut().enumerate().filter(|_| totals[3] > 0.5) {
            let compute_prior = |band: usize| MEAN_COLOUR_WEIGHT * (totals[band] / totals[3]) as f32;
            let blend_band =
                |band: usize| (sums[band][index] + compute_prior(band)) / (sums[3][index] + MEAN_COLOUR_WEIGHT);
            pixel.0 = [0, 1, 2].map(|band| blend_band(band).round() as u8);
        }
        ground
    }
}

fn create_tree(cloud: &TreeCloud, species: Option<&str>, plot: &Plot) -> Result<Tree> {
    let taxon = match species {
        Some(name) => Taxon { name: name.to_owned(), source: Provenance::USER },
        None => Taxon {
            name: if has_conical_top(cloud) { "conifer" } else { "broadleaf" }.to_owned(),
            source: Provenance::CROWN_SHAPE,
        },
    };
    let base_m = cloud.compute_crown_base_m();
    let points = cloud.points.iter().filter(|point| point.z >= base_m);
    let map_points = points.map(|point| {
        (cloud.stem_base.xy() + point.xy().as_dvec2() / plot.georeference.frame.metres_per_unit).to_array()
    });
    let crown = Crown::from_outline(
        map_points.collect::<LineString>().convex_hull(),
        &plot.georeference.frame,
        Provenance::LIDAR,
    );
    let partial_tree = PartialTree {
        position: cloud.stem_base.xy(),
        taxon,
        height_m: Some(Estimate::new(cloud.compute_height_m().into(), Provenance::LIDAR)),
        dbh_cm: None,
        crown_base_m: cloud.measure_crown_base(),
        crown: (crown.area_m2 >= MIN_CROWN_AREA_M2).then_some(crown),
    };
    partial_tree.into_tree(TreeId(cloud.id), plot)
}

/// Whether the top 3 m of the crown (at most 30% of the height) is conical rather than rounded.
fn has_conical_top(tree: &TreeCloud) -> bool {
    let height_m = tree.compute_height_m();
    let depth_m = (0.3 * height_m).min(3.0);
    let iter_top_points =
        || tree.points.iter().filter(|point| point.z >= height_m - depth_m).map(|point| point.xy().as_dvec2());
    let centroid = iter_top_points().sum::<DVec2>() / iter_top_points().count() as f64;
    compute_mean(iter_top_points().map(|point| point.distance(centroid)))
        .is_some_and(|radius_m| radius_m < MAX_CONIFER_RADIUS_RATIO * f64::from(depth_m))
}

/// Traces the cloud's west-east extents in strips, so a rotated, circular or disjoint plot gets its true area.
fn trace_surveyed_area(cloud: &Cloud) -> SurveyedArea {
    let (bounds, depth_m) = (cloud.bounds, cloud.bounds.height().max(1.0));
    // If the cloud contains only tree points, a gap is surveyed open ground.
    let has_ground = cloud.points.iter().filter(|point| point.tree_id == 0).count() * 100 > cloud.points.len();
    let cell_m = if has_ground { MIN_GAP_M } else { f32::INFINITY };
    let (strip_count, cell_count) = (depth_m as usize, (bounds.width() / cell_m) as usize + 1);
    let (strip_m, mut cells) = (depth_m / strip_count as f32, vec![None::<[f32; 2]>; strip_count * cell_count]);
    for Vec3 { x, z, .. } in cloud.points.iter().map(|point| point.position) {
        let strip = (((z - bounds.min.y) / strip_m) as usize).min(strip_count - 1);
        let [west, east] = cells[strip * cell_count + (((x - bounds.min.x) / cell_m) as usize).min(cell_count - 1)]
            .get_or_insert([x; 2]);
        (*west, *east) = (west.min(x), east.max(x));
    }
    let mut rectangles = Vec::new();
    for (strip, cells) in cells.chunks(cell_count).enumerate() {
        let [north, south] = [strip, strip + 1].map(|edge| bounds.min.y + edge as f32 * strip_m);
        let spans = cells.split(Option::is_none).filter_map(|run| Some([(*run.first()?)?[0], (*run.last()?)?[1]]));
        let to_map = |x, z| cloud.frame.map_from_scene(Vec2::new(x, z)).to_array();
        rectangles
            .extend(spans.map(|[west, east]| geo::Rect::new(to_map(west, north), to_map(east, south)).to_polygon()));
    }
    let surveyed = SurveyedArea::new(geo::unary_union(&rectangles), &cloud.frame);
    if surveyed.area_ha() < MIN_AREA_HA {
        SurveyedArea::from_bounds(Rect::from_center_size(bounds.center(), Vec2::ONE), &cloud.frame)
    } else {
        surveyed
    }
}

/// Selects all points of `trees`, and one other point per cell of `UNASSIGNED_POINT_SPACING_M`.
fn select_retained_points(cloud: &Cloud, trees: &[Tree]) -> Vec<(Vec3, u32)> {
    let (ids, grid) = (
        trees.iter().filter_map(|tree| tree.id.to_point_label()).collect::<HashSet<_>>(),
        NodeGrid::from_bounds(cloud.bounds, UNASSIGNED_POINT_SPACING_M),
    );
    let mut is_occupied = vec![false; grid.node_count()];
    let retained = cloud.points.iter().filter_map(|point| match ids.contains(&point.tree_id) {
        true => Some((point.position, point.tree_id)),
        false => (!std::mem::replace(&mut is_occupied[grid.find_nearest_index(point.position.xz())], true))
            .then_some((point.position, 0)),
    });
    retained.collect()
}
