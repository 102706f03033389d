//! The LAS point attribute that stores the tree id.

use las::Header;

use crate::geo::tokenize_name;

/// The attribute's names in lidR, LAStools, treeiso and segmentation networks, without case or punctuation.
const DEFAULT_ID_NAMES: [&str; 9] =
    ["treeid", "itcref", "itcid", "itc", "tree", "treeno", "instanceid", "predinstance", "finalsegs"];
const DESCRIPTOR_BYTES: usize = 192;
/// The byte sizes of the LAS data types 1 to 10.
const DATA_TYPE_SIZES: [usize; 10] = [1, 1, 2, 2, 4, 4, 8, 8, 4, 8];

/// The offset and data type of a numeric field in each point record.
pub(super) struct LasAttribute {
    pub name: String,
    byte_offset: usize,
    data_type: u8,
    no_data: Option<f64>,
}

impl LasAttribute {
    /// Finds the attribute `requested_name` or, if that is `None`, the first of `DEFAULT_ID_NAMES` that exists.
    pub fn from_header(header: &Header, requested_name: Option<&str>) -> Result<Option<Self>, String> {
        let (attributes, normalise_name) = (Self::list_attributes(header), |name: &str| tokenize_name(name).concat());
        let find_index = |name: &str| {
            attributes.iter().position(|attribute| normalise_name(&attribute.name) == normalise_name(name))
        };
        let found_index = match requested_name {
            None => DEFAULT_ID_NAMES.into_iter().find_map(find_index),
            Some(requested_name) => Some(find_index(requested_name).ok_or_else(|| {
                let names: Vec<_> = attributes.iter().map(|attribute| &*attribute.name).collect();
                format!("has no attribute called {requested_name}; choose from {}", names.join(", "))
            })?),
        };
        Ok(found_index.and_then(|index| attributes.into_iter().nth(index)))
    }

    fn list_attributes(header: &Header) -> Vec<Self> {
        let format = header.point_format();
        let create_standard_attribute =
            |name: &str, start, data_type| Self { name: name.to_owned(), byte_offset: start, data_type, no_data: None };
        let mut attributes = vec![
            create_standard_attribute("user_data", 17, 1),
            create_standard_attribute("point_source_id", if format.is_extended { 20 } else { 18 }, 3),
        ];
        let mut start = usize::from(format.len() - format.extra_bytes);
        let records = header.all_vlrs().filter(|record| record.user_id == "LASF_Spec" && record.record_id == 4);
        for descriptor in records.flat_map(|record| record.data.as_chunks::<DESCRIPTOR_BYTES>().0) {
            let (data_type, options) = (descriptor[2], descriptor[3]);
            // Type 0 is untyped padding, and types over 10 are arrays of 2 or 3 elements.
            let size = match usize::from(data_type) {
                0 => usize::from(options),
                code => DATA_TYPE_SIZES[(code - 1) % 10] * code.div_ceil(10),
            };
            if (1..=10).contains(&data_type) && start + size <= usize::from(format.len()) {
                let name = descriptor[4..36].split(|&byte| byte == 0).next().unwrap_or_default();
                let no_data_type = if data_type > 8 { 10 } else { 8 - data_type % 2 };
                let no_data = (options & 1 == 1).then(|| decode_number(&descriptor[40..], no_data_type));
                attributes.push(Self {
                    name: String::from_utf8_lossy(name).into_owned(),
                    byte_offset: start,
                    data_type,
                    no_data,
                });
            }
            start += size;
        }
        attributes
    }

    /// Reads the tree id of `record`. Returns 0 for no tree, which writers encode as a negative or maximum value.
    pub fn read_tree_id(&self, record: &[u8]) -> Result<u32, String> {
        let value = decode_number(&record[self.byte_offset..], self.data_type);
        let is_sentinel = value >= i64::MAX as f64 || value == f64::from(i32::MAX) || value == f64::from(u32::MAX);
        if value.is_nan() || value < 1.0 || is_sentinel || Some(value) == self.no_data {
            return Ok(0);
        }
        if value > f64::from(u32::MAX) || value.fract() != 0.0 {
            return Err(format!("has {} = {value}, but a tree id must be an integer below 2^32", self.name));
        }
        Ok(value as u32)
    }
}

fn decode_number(bytes: &[u8], data_type: u8) -> f64 {
    let size = DATA_TYPE_SIZES[usize::from(data_type) - 1];
    let bits = bytes[..size].iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let unused_bit_count = 64 - 8 * size;
    match data_type {
        9 => f64::from(f32::from_bits(bits as u32)),
        10 => f64::from_bits(bits),
        2 | 4 | 6 | 8 => ((bits << unused_bit_count) as i64 >> unused_bit_count) as f64,
        _ => bits as f64,
    }
}
