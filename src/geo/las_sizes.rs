//! Validates the sizes declared in a LAS file, because the `las` reader allocates them unchecked.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use las::Header;

/// The number of separately compressed LAZ layers for the core fields of a LAS 1.4 point.
const CORE_LAYER_COUNT: u64 = 9;

/// Reads integers from a LAS or LAZ file at the byte offsets in the specifications.
pub(super) struct LasSizeValidator {
    file: File,
    file_size: u64,
}

impl LasSizeValidator {
    /// Returns `None` if `file` lacks the LAS signature.
    pub fn from_file(file: File) -> Option<Self> {
        let validator = Self { file_size: file.metadata().ok()?.len(), file };
        (validator.read_uint(0, 4)? == u64::from(u32::from_le_bytes(*b"LASF"))).then_some(validator)
    }

    fn read_uint(&self, offset: u64, byte_count: usize) -> Option<u64> {
        let (mut file, mut buffer) = (&self.file, [0; 8]);
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut buffer[..byte_count])).ok()?;
        Some(u64::from_le_bytes(buffer))
    }

    fn read_point_data_offset(&self) -> Option<u64> {
        self.read_uint(96, 4)
    }

    fn is_compressed(&self) -> bool {
        self.read_uint(104, 1) >= Some(64)
    }

    /// Whether the extended VLRs and the chunk table fit in the file.
    pub fn has_valid_table_sizes(&self) -> bool {
        let read_chunk_count = || {
            let start = self.read_point_data_offset().filter(|_| self.is_compressed())?;
            // A non-seekable writer stores the chunk table's offset at the end of the file.
            let table_offset = self.read_uint(start, 8).filter(|&table_offset| table_offset as i64 > start as i64);
            self.read_uint(
                table_offset.or_else(|| self.read_uint(self.file_size.checked_sub(8)?, 8))?.checked_add(4)?,
                4,
            )
        };
        let find_records_end = || {
            let (mut end, record_count) =
                (self.read_uint(235, 8)?, self.read_uint(243, 4).filter(|&record_count| record_count > 0)?);
            for _ in 0..record_count {
                let Some(length) = self.read_uint(end.saturating_add(20), 8) else { break };
                end = end.saturating_add(60).saturating_add(length);
            }
            (self.read_uint(25, 1) >= Some(4)).then_some(end)
        };
        read_chunk_count().max(find_records_end()) <= Some(self.file_size)
    }

    /// Whether every layer of every chunk fits in the file, for layered compression.
    pub fn has_valid_layer_sizes(&self, header: &Header) -> bool {
        let format = header.point_format();
        let validate_chunks = || {
            let laz = header.laz_vlr().ok().filter(|laz| laz.items_size() == u64::from(format.len()))?;
            let optional_layers = [format.has_color, format.has_nir, format.has_waveform].map(u64::from);
            let layer_count = CORE_LAYER_COUNT + optional_layers.iter().sum::<u64>() + u64::from(format.extra_bytes);
            let (mut chunk_offset, mut point_count) = (self.read_point_data_offset()? + 8, 0);
            while format.is_extended && point_count < header.number_of_points() {
                // Chunk layout: first point, point count, each layer's byte length, then the layers.
                let count_offset = chunk_offset + laz.items_size();
                point_count += if laz.uses_variable_size_chunks() {
                    self.read_uint(count_offset, 4)?
                } else {
                    laz.chunk_size().into()
                };
                let layer_bytes =
                    (1..=layer_count).map(|layer| self.read_uint(count_offset + 4 * layer, 4)).sum::<Option<u64>>()?;
                chunk_offset =
                    Some(count_offset + 4 * (layer_count + 1) + layer_bytes).filter(|&end| end <= self.file_size)?;
            }
            Some(())
        };
        !self.is_compressed() || validate_chunks().is_some()
    }
}
