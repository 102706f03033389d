//! The scene data other than trees: georeference, ground and provenance.

use std::sync::Arc;

use bevy::prelude::*;

use super::species::Library;
use super::{
    Compartment, Ground, Lineage, LocalFrame, Position, SceneGeoreference, SourceImagery, Storage, SurveyedArea,
    Terrain,
};

/// A scene's georeference, ground, terrain, species and lineage. The `Plot` resource describes the open scene.
#[derive(Resource, Clone)]
pub struct Plot {
    /// The coordinate system, origin and vertical datum.
    pub georeference: SceneGeoreference,
    /// The surveyed area, which is the denominator of per-hectare statistics.
    pub surveyed_area: SurveyedArea,
    /// The random seed of every tree's branching.
    pub seed: u64,
    /// The source files, models and notes.
    pub lineage: Lineage,
    /// The positions of the source images.
    pub imagery: SourceImagery,
    /// The ground image.
    pub ground: Ground,
    /// The ground heights.
    pub terrain: Arc<Terrain>,
    /// The built-in and custom species.
    pub library: Arc<Library>,
    /// The named subdivisions of the plot.
    pub compartments: Vec<Compartment>,
    /// The source LiDAR points in scene space, each with a [point label](super::TreeId::to_point_label), or 0 for no
    /// tree.
    pub points: Option<Arc<Vec<(Vec3, u32)>>>,
    /// The maximum `TreeId` ever used in this plot. New ids are greater.
    pub last_id: u64,
    /// The directory that the scene was loaded from, if any.
    pub storage: Option<Arc<Storage>>,
}

impl Plot {
    /// A flat plot with no CRS, the built-in species and no sources.
    pub fn new(frame: LocalFrame, ground: Ground, surveyed: SurveyedArea, seed: u64) -> Self {
        Self {
            georeference: SceneGeoreference { crs: None, frame, datum_m: None },
            surveyed_area: surveyed,
            seed,
            lineage: default(),
            imagery: default(),
            ground,
            terrain: default(),
            library: default(),
            compartments: Vec::new(),
            points: None,
            last_id: 0,
            storage: None,
        }
    }

    /// Returns the point on the terrain at `position`, in scene space.
    pub fn get_stem_base(&self, position: Position) -> Vec3 {
        self.terrain.point_at(self.georeference.frame.scene_from_map(position.0))
    }

    /// Converts `fraction`, in normalised ground image coordinates, to scene x and z.
    pub fn get_ground_point(&self, fraction: Vec2) -> Vec2 {
        self.georeference
            .frame
            .scene_from_map(self.ground.map_from_pixel.transform_point2(fraction.as_dvec2() * self.ground.size()))
    }

    /// The bounds for the initial view: the whole plot, or the largest surveyed part if the parts are far apart.
    pub fn get_focus_bounds(&self) -> Rect {
        let is_scattered =
            self.surveyed_area.area_ha() * 10_000.0 < 0.05 * f64::from(self.get_bounds().size().element_product());
        let parts = self.surveyed_area.outline();
        let boxes = parts
            .iter()
            .filter(|_| is_scattered && parts.0.len() > 1)
            .map(|part| self.georeference.frame.to_scene_bounds(part));
        boxes
            .max_by(|a, b| a.size().element_product().total_cmp(&b.size().element_product()))
            .unwrap_or(self.get_bounds())
    }

    /// Returns the bounding box of the ground image in scene x and z.
    pub fn get_bounds(&self) -> Rect {
        [Vec2::ZERO, Vec2::X, Vec2::Y, Vec2::ONE]
            .iter()
            .fold(Rect::EMPTY, |bounds, &corner| bounds.union_point(self.get_ground_point(corner)))
    }
}
