//! Triangles, with one array for each vertex attribute.

use bevy::math::{Vec2, Vec3};

/// A linear RGBA multiplier for a vertex, where 255 is 1.0. Alpha is always 255.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VertexColour(pub [u8; 4]);

impl VertexColour {
    /// The identity multiplier.
    pub const WHITE: Self = Self([255; 4]);

    /// Quantises a linear colour to 8 bits per channel.
    pub fn new(linear: Vec3) -> Self {
        let [red, green, blue] = (255.0 * linear).to_array();
        Self([red as u8, green as u8, blue as u8, 255])
    }

    /// Converts to linear RGB from 0 to 1.
    pub fn to_linear(self) -> Vec3 {
        Vec3::new(self.0[0].into(), self.0[1].into(), self.0[2].into()) * (1.0 / 255.0)
    }
}

/// An indexed triangle list, wound anticlockwise.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "standard vertex attributes")]
pub struct Mesh {
    pub positions: Vec<Vec3>,
    pub normals: Vec<Vec3>,
    /// Texture coordinates, with the origin at the top left.
    pub uvs: Vec<Vec2>,
    pub vertex_colours: Vec<VertexColour>,
    pub indices: Vec<u32>,
    /// Whether each group of four vertices is a double-sided, alpha-tested parallelogram.
    pub is_cards: bool,
}

impl Mesh {
    /// UVs that map the whole texture onto a card, starting with the lower edge.
    pub const CARD_UVS: [Vec2; 4] = [Vec2::Y, Vec2::ONE, Vec2::X, Vec2::ZERO];

    /// Creates an empty mesh with capacity for `vertex_count` vertices and `triangle_count` triangles.
    pub fn with_capacity(vertex_count: usize, triangle_count: usize) -> Self {
        Self {
            positions: Vec::with_capacity(vertex_count),
            normals: Vec::with_capacity(vertex_count),
            uvs: Vec::with_capacity(vertex_count),
            vertex_colours: Vec::with_capacity(vertex_count),
            indices: Vec::with_capacity(3 * triangle_count),
            is_cards: false,
        }
    }

    /// Creates an empty card mesh with capacity for `card_count` cards.
    pub fn with_card_capacity(card_count: usize) -> Self {
        Self { is_cards: true, ..Self::with_capacity(4 * card_count, 2 * card_count) }
    }

    /// Returns the index of the next vertex to be pushed.
    pub fn get_next_index(&self) -> u32 {
        self.positions.len() as u32
    }

    /// Adds a vertex.
    #[inline]
    pub fn push_vertex(&mut self, position: Vec3, normal: Vec3, uv: Vec2, vertex_colour: VertexColour) {
        self.positions.push(position);
        self.normals.push(normal);
        self.uvs.push(uv);
        self.vertex_colours.push(vertex_colour);
    }

    /// Adds two triangles that index four existing vertices.
    #[inline]
    pub fn push_quad(&mut self, [a, b, c, d]: [u32; 4]) {
        self.indices.extend_from_slice(&[a, b, c, a, c, d]);
    }

    /// Adds a planar quad with four new vertices.
    #[inline]
    pub fn push_face(&mut self, corners: [Vec3; 4], normal: Vec3, uvs: [Vec2; 4], vertex_colour: VertexColour) {
        let first_index = self.get_next_index();
        self.positions.extend_from_slice(&corners);
        self.normals.extend_from_slice(&[normal; 4]);
        self.uvs.extend_from_slice(&uvs);
        self.vertex_colours.extend_from_slice(&[vertex_colour; 4]);
        self.push_quad([first_index, first_index + 1, first_index + 2, first_index + 3]);
    }
}
