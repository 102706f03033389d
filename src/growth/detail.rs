//! The levels of detail.

use super::wood::WoodLodSettings;

/// Mesh level of detail. All levels are built from one skeleton, and preserve its silhouette and coverage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Detail {
    /// Every stem and leaf.
    Full,
    /// Every leaf, without the twigs.
    High,
    /// About 3,000 triangles, with leaves in clumps.
    Medium,
    /// About 800 triangles.
    Low,
    /// About 200 triangles.
    Far,
    /// Three crossed images: 6 triangles.
    Impostor,
}

impl Detail {
    /// All levels, from finest to coarsest.
    pub const ALL: [Self; 6] = [Self::Full, Self::High, Self::Medium, Self::Low, Self::Far, Self::Impostor];

    pub(super) fn get_wood_settings(self) -> WoodLodSettings {
        let (max_stem_count, trunk_side_count, stride) = match self {
            Self::Full => (usize::MAX, 16, 1),
            Self::High | Self::Impostor => (70, 12, 1),
            Self::Medium => (36, 8, 2),
            Self::Low => (8, 6, 3),
            Self::Far => (1, 4, 5),
        };
        WoodLodSettings { max_stem_count, trunk_side_count, node_stride: stride }
    }

    /// Returns the number of clumps that replace the leaves, or `None` if leaves are meshed individually.
    pub(super) fn get_clump_count(self) -> Option<usize> {
        match self {
            Self::Full | Self::High | Self::Impostor => None,
            Self::Medium => Some(380),
            Self::Low => Some(100),
            Self::Far => Some(28),
        }
    }
}
