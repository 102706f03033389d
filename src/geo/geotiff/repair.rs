//! Opens TIFFs that also declare their green and blue bands in the ExtraSamples tag.
//!
//! GDAL writes and reads such files when a greyscale file's bands are relabelled as RGB. The TIFF library rejects them,
//! so the tag is masked in the library's input bytes.

use std::path::Path;
use std::sync::Arc;

use tiff_reader::error::Result;
use tiff_reader::header::ByteOrder;
use tiff_reader::source::{FileSource, TiffSource};
use tiff_reader::{Ifd, OpenOptions, TiffFile};

const EXTRA_SAMPLES_TAG: u16 = 338;
const PHOTOMETRIC_RGB: u16 = 2;

/// A file source whose bytes at `offsets` read as 0xff.
struct MaskedSource {
    file: FileSource,
    offsets: Vec<u64>,
}

impl TiffSource for MaskedSource {
    fn len(&self) -> u64 {
        self.file.len()
    }

    fn read_exact_at(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = self.file.read_exact_at(offset, len)?;
        for masked_offset in
            self.offsets.iter().filter(|masked_offset| (offset..offset + len as u64).contains(*masked_offset))
        {
            bytes[(masked_offset - offset) as usize] = 0xff;
        }
        Ok(bytes)
    }
}

pub(super) fn open_repaired_tiff(path: &Path, options: OpenOptions) -> Result<TiffFile> {
    let tiff = TiffFile::open_with_options(path, options)?;
    let is_malformed =
        |ifd: &&Ifd| ifd.photometric_interpretation() == Some(PHOTOMETRIC_RGB) && ifd.color_model().is_err();
    let (count_bytes, entry_bytes) = if tiff.is_bigtiff() { (8, 20) } else { (2, 12) };
    // Setting the high byte of the tag code makes it a private tag, which the library ignores.
    let find_high_byte_offset = |ifd: &Ifd| {
        let entry_index = ifd.tags().iter().position(|tag| tag.code == EXTRA_SAMPLES_TAG)? as u64;
        Some(
            ifd.offset()
                + count_bytes
                + entry_index * entry_bytes
                + u64::from(tiff.byte_order() == ByteOrder::LittleEndian),
        )
    };
    let offsets: Vec<_> = tiff.ifds().iter().filter(is_malformed).filter_map(find_high_byte_offset).collect();
    match offsets.is_empty() {
        true => Ok(tiff),
        false => TiffFile::from_source_with_options(
            Arc::new(MaskedSource { file: FileSource::open(path)?, offsets }),
            options,
        ),
    }
}
