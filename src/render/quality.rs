//! Render quality presets and their level-of-detail (LOD) limits.

use bevy::prelude::*;

use crate::growth::Detail;

/// The render quality preset.
#[derive(Resource, Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Quality {
    /// For CPU rendering with no GPU: half resolution and approximate shadows.
    Low,
    /// For an integrated GPU.
    #[default]
    Medium,
    /// For a discrete GPU, and for screenshots.
    High,
}

/// The representation that a tree is rendered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LodTier {
    /// A mesh generated from the tree's own measurements.
    Unique(Detail),
    /// A mesh shared by trees of similar shape.
    Shared(Detail),
    Impostor,
}

/// An LOD tier, its minimum tree size in pixels, and its triangle budget for visible trees.
pub(super) type LodLevel = (LodTier, f32, usize);

pub(super) struct QualityLimits {
    /// Ordered from highest to lowest detail.
    pub lod_levels: &'static [LodLevel],
    /// The maximum number of visible trees that are drawn individually.
    pub max_individual_trees: usize,
    /// The maximum screen size of a grid cell in which distant trees are merged.
    pub max_cluster_px: f32,
    pub undergrowth_radius_m: f32,
}

impl Quality {
    pub(super) fn get_limits(self) -> QualityLimits {
        use {Detail::*, LodTier::*};
        match self {
            Self::Low => QualityLimits {
                lod_levels: &[
                    (Unique(Medium), 400.0, 12_000),
                    (Shared(Low), 200.0, 14_000),
                    (Shared(Far), 130.0, 8_000),
                ],
                max_individual_trees: 400,
                max_cluster_px: 6.0,
                undergrowth_radius_m: 0.0,
            },
            Self::Medium => QualityLimits {
                lod_levels: &[
                    (Unique(High), 350.0, 250_000),
                    (Shared(Medium), 110.0, 300_000),
                    (Shared(Low), 65.0, 200_000),
                ],
                max_individual_trees: 1200,
                max_cluster_px: 7.0,
                undergrowth_radius_m: 20.0,
            },
            Self::High => QualityLimits {
                lod_levels: &[
                    (Unique(Full), 600.0, 400_000),
                    (Unique(High), 160.0, 900_000),
                    (Shared(Medium), 45.0, 1_100_000),
                    (Shared(Low), 36.0, 500_000),
                ],
                max_individual_trees: 2500,
                max_cluster_px: 6.0,
                undergrowth_radius_m: 40.0,
            },
        }
    }
}
