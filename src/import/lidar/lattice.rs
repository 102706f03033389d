//! A regular grid of nodes over a cloud.

use bevy::math::{Rect, UVec2, Vec2};

/// Nodes in row-major order from the north-west corner, each at the centre of a square cell.
#[derive(Clone, Copy)]
pub(super) struct NodeGrid {
    pub corner: Vec2,
    pub step_m: f32,
    pub size: UVec2,
}

impl NodeGrid {
    pub fn from_bounds(bounds: Rect, step_m: f32) -> Self {
        Self { corner: bounds.min, step_m, size: ((bounds.size() / step_m).ceil().as_uvec2() + 1).max(UVec2::splat(2)) }
    }

    pub fn column_count(&self) -> usize {
        self.size.x as usize
    }

    pub fn node_count(&self) -> usize {
        self.column_count() * self.size.y as usize
    }

    /// The index of the node nearest to `point`, in scene x and z.
    pub fn find_nearest_index(&self, point: Vec2) -> usize {
        let node = ((point - self.corner) / self.step_m + 0.5).as_uvec2().min(self.size - 1);
        node.y as usize * self.column_count() + node.x as usize
    }

    /// The scene x and z of the node at `index`.
    pub fn get_node_position(&self, index: usize) -> Vec2 {
        self.corner
            + self.step_m * Vec2::new((index % self.column_count()) as f32, (index / self.column_count()) as f32)
    }

    /// The indices of the other nodes within `radius` steps of `index` along each axis.
    pub fn iter_neighbours(&self, index: usize, radius: usize) -> impl Iterator<Item = usize> + use<> {
        let (column_count, row_count) = (self.column_count(), self.size.y as usize);
        let clamp_range =
            move |centre: usize, count: usize| centre.saturating_sub(radius)..(centre + radius + 1).min(count);
        let iter_row = move |row: usize| {
            clamp_range(index % column_count, column_count).map(move |column| row * column_count + column)
        };
        clamp_range(index / column_count, row_count).flat_map(iter_row).filter(move |&other| other != index)
    }
}
