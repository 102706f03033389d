//! The geometry of a generated tree before meshing: stem axes and leaves.

use std::ops::Range;

use bevy::math::{Quat, Vec3};

/// A point on a stem's axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StemNode {
    /// Position relative to the stem base, with y up.
    pub position: Vec3,
    /// Rotation of the segment that starts at this node: z is its direction and x its bending axis.
    pub rotation: Quat,
    /// The stem's radius.
    pub radius_m: f32,
    /// The distance along the stem.
    pub offset_m: f32,
    /// Fraction of the stem's children assigned to this axis; a split divides it among the clones.
    pub(super) child_fraction: f32,
}

/// The operation that created a stem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StemOrigin {
    /// A trunk, or a child of a stem of the previous level.
    Child,
    /// A clone split from a stem of the same level.
    Clone,
    /// A dead stub below the crown.
    Stub,
}

/// One unbranched axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Stem {
    /// Branching level; 0 for the trunk.
    pub level: usize,
    /// The operation that created this stem.
    pub origin: StemOrigin,
    /// Index range in [`Skeleton::nodes`], of length 2 or more.
    pub nodes: Range<usize>,
    /// Leaves per metre; a relative weight in a fitted tree.
    pub(super) leaf_density: f32,
    /// Distance along the stem at which leaves start.
    pub(super) leaf_start_offset_m: f32,
    /// Leaf brightness offset from −1 to 1, inherited by a limb's descendants.
    pub(super) brightness: f32,
}

/// A single leaf, or a card textured with a spray of leaves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf {
    /// Midpoint of the lower edge.
    pub base: Vec3,
    /// Vector from `base` to the midpoint of the upper edge.
    pub length_vector: Vec3,
    /// Vector from `base` to a lower corner.
    pub half_width_vector: Vec3,
    pub(super) brightness: f32,
}

/// The stems and leaves from which every level of detail is meshed.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "each type documents itself")]
pub struct Skeleton {
    pub nodes: Vec<StemNode>,
    pub stems: Vec<Stem>,
    pub leaves: Vec<Leaf>,
}

impl StemNode {
    /// Interpolates linearly to `next` by `fraction`, keeping this node's rotation.
    pub(super) fn interpolate_node(&self, next: &Self, fraction: f32) -> Self {
        Self {
            position: self.position.lerp(next.position, fraction),
            radius_m: self.radius_m + (next.radius_m - self.radius_m) * fraction,
            offset_m: self.offset_m + (next.offset_m - self.offset_m) * fraction,
            ..*self
        }
    }
}

impl Leaf {
    /// Returns the centre of the card.
    pub fn compute_centre(&self) -> Vec3 {
        self.base + 0.5 * self.length_vector
    }

    /// Returns the four corners, starting with the two on the lower edge.
    pub fn compute_corners(&self) -> [Vec3; 4] {
        let (left, right) = (self.base - self.half_width_vector, self.base + self.half_width_vector);
        [left, right, right + self.length_vector, left + self.length_vector]
    }
}

impl Skeleton {
    /// Returns the nodes of `stem`.
    pub fn get_stem_nodes(&self, stem: &Stem) -> &[StemNode] {
        &self.nodes[stem.nodes.clone()]
    }

    /// Counts the stems of each level, excluding clones and stubs.
    pub fn count_stems_per_level(&self) -> [usize; 4] {
        let mut counts = [0; 4];
        self.stems.iter().filter(|stem| stem.origin == StemOrigin::Child).for_each(|stem| counts[stem.level] += 1);
        counts
    }

    /// Counts the stems created by splits.
    pub fn count_split_clones(&self) -> usize {
        self.stems.iter().filter(|stem| stem.origin == StemOrigin::Clone).count()
    }

    /// Returns the first trunk's radius at `height_m`, or 0 if the trunk is shorter.
    pub fn interpolate_trunk_radius(&self, height_m: f32) -> f32 {
        let segment =
            self.get_stem_nodes(&self.stems[0]).array_windows::<2>().find(|[_, to]| to.position.y >= height_m);
        segment.map_or(0.0, |[from, to]| {
            from.interpolate_node(to, (height_m - from.position.y) / (to.position.y - from.position.y)).radius_m
        })
    }

    /// Returns the base node of each limb, sorted by ascending height.
    pub fn collect_branch_points(&self) -> Vec<StemNode> {
        let limbs = self.stems.iter().filter(|stem| stem.level == 1 && stem.origin == StemOrigin::Child);
        let mut limb_bases: Vec<_> = limbs.map(|stem| self.nodes[stem.nodes.start]).collect();
        limb_bases.sort_by(|a, b| a.position.y.total_cmp(&b.position.y));
        limb_bases
    }
}
