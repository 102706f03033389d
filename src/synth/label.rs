//! The label file of one synthetic image, from which every other format is written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::geo::Cell;
use crate::scene::species::{Parameters, SpeciesGroup};

/// Points in pixels from the image's top-left corner. The last point does not repeat the first.
pub type Ring = Vec<[f32; 2]>;

/// One image's labels. The default `Details` omits the per-tree attributes.
#[derive(Serialize, Deserialize)]
pub(super) struct ImageLabel<Details = ()> {
    pub image: String,
    pub width: u32,
    pub height: u32,
    pub gsd_m: f32,
    pub split: DatasetSplit,
    pub synthetic: bool,
    pub exhaustive: bool,
    pub chm: Option<String>,
    pub geotransform: [f64; 6],
    pub camera: Value,
    /// The values sampled from the recipe for this image.
    pub recipe: Value,
    #[serde(bound(deserialize = "Details: Default"))]
    pub crowns: Vec<CrownLabel<Details>>,
    /// Trees in the frame that are too occluded to outline.
    #[serde(skip_deserializing, default = "Vec::new")]
    pub hidden: Vec<TreeLabel>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DatasetSplit {
    Train,
    Val,
    Test,
}

impl DatasetSplit {
    pub const ALL: [(Self, &str); 3] = [(Self::Train, "train"), (Self::Val, "val"), (Self::Test, "test")];

    /// Each image is an independent scene, so no tree appears in two splits.
    pub fn from_image_index(index: usize) -> Self {
        match index % 10 {
            4 => Self::Val,
            9 => Self::Test,
            _ => Self::Train,
        }
    }
}

/// The visible part of a crown.
#[derive(Serialize, Deserialize)]
pub(super) struct CrownLabel<Details> {
    /// The zero-based category index.
    pub category: usize,
    /// Left, top, right and bottom.
    pub bbox: [f32; 4],
    pub area_px: f32,
    /// The largest visible polygon.
    pub polygon: Ring,
    pub other_pieces: Vec<Ring>,
    #[serde(flatten, skip_deserializing)]
    pub tree: Details,
}

impl<Details> CrownLabel<Details> {
    pub fn iter_rings(&self) -> impl Iterator<Item = &Ring> {
        std::iter::once(&self.polygon).chain(&self.other_pieces)
    }
}

/// The attributes of a tree, visible or occluded.
#[derive(Serialize)]
pub(super) struct TreeLabel {
    /// The tree's ID in the instance raster and the point cloud.
    pub id: u32,
    pub species: String,
    pub group: SpeciesGroup,
    /// East, north and up coordinates of the stem base.
    pub position_m: [f32; 3],
    pub foot_px: [f32; 2],
    pub top_px: [f32; 2],
    pub height_m: f32,
    pub dbh_cm: f32,
    pub crown_width_m: f32,
    pub crown_base_m: f32,
    /// The visible fraction of the tree's foliage and wood within the frame.
    pub visible_share: f32,
    /// The amodal (unoccluded) outline.
    pub whole_polygon: Ring,
    pub parameters: Parameters,
    /// The branch points of the thickest limbs: east, north and up from the stem base, and radius.
    pub branch_points_m: Vec<[f32; 4]>,
    /// The columns that modules add.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Cell>,
}
