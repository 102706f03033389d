//! The semantic classes of non-tree pixels.

/// The values of the class raster. Tree values start at [`Self::FIRST_TREE`], in category order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variant names are self-explanatory")]
pub enum SemanticClass {
    Grass = 1,
    Litter,
    Soil,
    Rock,
    Track,
    Road,
    Shrub,
    Log,
    Building,
    Vehicle,
}

impl SemanticClass {
    /// The class value of the first tree category.
    pub const FIRST_TREE: u8 = 20;

    /// Returns the instance ID of this class. Tree IDs ascend from 1, and class IDs descend from `u32::MAX`.
    pub(super) fn to_instance_id(self) -> u32 {
        u32::MAX - self as u32
    }

    /// The class value of `instance_id`, or `None` for a tree. The ground decodes to 0, because its class varies by pixel.
    pub(super) fn decode_instance_id(instance_id: u32) -> Option<u8> {
        u8::try_from(u32::MAX - instance_id).ok()
    }
}

/// The ground's instance ID in the G-buffer.
pub(super) const GROUND_INSTANCE_ID: u32 = u32::MAX;
