//! One image file directory (IFD) of a TIFF, read by window from its blocks (strips or tiles).

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use glam::{USizeVec2, UVec2};
use rayon::prelude::*;
use tiff_reader::{Ifd, OpenOptions, RasterLayout, TiffFile, filters};

use super::cache::{BlockCache, CacheSlot};
use super::codec::{self, DecodeResult};
use crate::common::error::{Error, InFile, Result};
use crate::common::input::{catch_parser_panic, corrupt_file_error};
use crate::geo::Window;
use crate::geo::format::{check_dimensions, create_unsupported_format_error, format_conversion_hint};

const MAX_BAND_COUNT: usize = 1024;
/// The maximum decoded size of one block, or of one row of a streamed strip.
const MAX_BLOCK_MB: usize = 256;
/// Blocks above this size are decoded row by row, if the compression method is in `STREAMABLE`.
const STREAMING_THRESHOLD_BYTES: usize = 16 << 20;
/// The pixel rows of strips to cache: one row of inference tiles at a GSD as fine as 1 cm.
const CACHED_STRIP_ROWS: usize = 20_000;
/// CMYK, YCbCr and CIELAB, which the library converts to RGB.
const OTHER_COLOUR_SPACES: [u16; 3] = [5, 6, 8];

#[derive(Clone, Copy, PartialEq)]
enum DecodeStrategy {
    /// Uncompressed strips are read directly from the file.
    InPlace,
    ByRows,
    /// Decoded and converted to RGB by the library.
    Converted,
    WithAlpha,
    Library,
}

pub(super) struct TiffDirectory {
    pub path: PathBuf,
    /// The layout of the decoded samples.
    pub layout: RasterLayout,
    file: Arc<TiffFile>,
    index: usize,
    decoding: DecodeStrategy,
    block_size: USizeVec2,
    /// The number of blocks along x and y.
    block_counts: USizeVec2,
    /// The number of bands per block: all if pixel-interleaved, otherwise 1.
    block_bands: usize,
    /// Each block's offset and length, plane by plane.
    byte_ranges: Vec<(u64, u64)>,
    cache: BlockCache,
}

/// Opens the TIFF file at `path` and parses its IFDs.
pub(super) fn open_file(path: &Path) -> Result<Arc<TiffFile>> {
    let mut signature = Vec::new();
    crate::common::input::register_input(path);
    File::open(path).and_then(|file| file.take(16).read_to_end(&mut signature)).in_file(path)?;
    if !matches!(signature.get(..2), Some(b"II" | b"MM")) {
        return Err(create_unsupported_format_error(path, &signature, "a GeoTIFF"));
    }
    let options = OpenOptions { block_cache_bytes: 0, ..OpenOptions::default() };
    catch_parser_panic(path, || {
        super::repair::open_repaired_tiff(path, options).map(Arc::new).map_err(|error| corrupt_file_error(path, error))
    })
}

impl TiffDirectory {
    pub fn from_index(path: &Path, file: &Arc<TiffFile>, index: usize) -> Result<Self> {
        let reject_file = |message: String, options| {
            Err(Error::file(path, format!("{message}; {}", format_conversion_hint(options))))
        };
        let ifd = file.ifd(index).map_err(|error| corrupt_file_error(path, error))?;
        let (size, compression) = (UVec2::new(ifd.width(), ifd.height()), ifd.compression());
        check_dimensions(path, size)?;
        if !codec::SUPPORTED.contains(&compression) {
            return reject_file(
                format!("is compressed with {}, which cannot be read", codec::get_compression_name(compression)),
                "-of COG",
            );
        }
        let is_subsampled = ifd.ycbcr_subsampling().ok().flatten().is_some_and(|factors| factors != [1, 1]);
        let is_grey = ifd.photometric_interpretation().is_some_and(|space| space <= super::bands::PHOTOMETRIC_GREY);
        if compression == codec::JPEG && ifd.samples_per_pixel() == 3 && is_subsampled && is_grey {
            return Err(corrupt_file_error(path, "its JPEG blocks are YCbCr, but it is tagged as greyscale"));
        }
        let is_converted = ifd.photometric_interpretation().is_some_and(|space| OTHER_COLOUR_SPACES.contains(&space));
        let layout = match if is_converted { ifd.decoded_raster_layout() } else { ifd.raster_layout() } {
            Ok(layout) if layout.samples_per_pixel <= MAX_BAND_COUNT => layout,
            Ok(_) => return reject_file(format!("has over {MAX_BAND_COUNT} bands"), "-b RED -b GREEN -b BLUE"),
            Err(error) => return reject_file(format!("has samples that cannot be read ({error})"), "-ot Float32"),
        };

        let (block_size, offsets, lengths) = match ifd.tile_width().zip(ifd.tile_height()) {
            Some(tile) => (UVec2::from(tile), ifd.tile_offsets(), ifd.tile_byte_counts()),
            None => (size.with_y(ifd.rows_per_strip().min(size.y)), ifd.strip_offsets(), ifd.strip_byte_counts()),
        };
        let (block_size, byte_ranges) =
            (block_size.as_usizevec2(), offsets.into_iter().flatten().zip(lengths.into_iter().flatten()));
        let (block_counts, byte_ranges) =
            ((size.as_usizevec2() + block_size - 1) / block_size.max(USizeVec2::ONE), Vec::from_iter(byte_ranges));
        let block_bands = if layout.planar_configuration == 1 { layout.samples_per_pixel } else { 1 };
        let plane_count = layout.samples_per_pixel / block_bands;
        let stored_plane_count = if ifd.planar_configuration() == 1 { 1 } else { ifd.samples_per_pixel().into() };
        if block_size.min_element() == 0 || byte_ranges.len() != block_counts.element_product() * stored_plane_count {
            return Err(corrupt_file_error(path, "the block count does not match the image size"));
        }
        if byte_ranges.iter().any(|&(offset, length)| offset.saturating_add(length) > file.source().len()) {
            return Err(corrupt_file_error(path, "a block extends past the end of the file"));
        }

        let row_bytes = block_size.x * block_bands * layout.bytes_per_sample;
        let block_bytes = row_bytes.saturating_mul(block_size.y);
        let has_alpha =
            block_bands > 1 && layout.bits_per_sample == 8 && super::bands::find_alpha_extra_sample(ifd).is_some();
        let decoding = match compression {
            _ if is_converted => DecodeStrategy::Converted,
            _ if layout.is_bit_packed() || ifd.fill_order() != 1 => DecodeStrategy::Library,
            codec::NONE if !ifd.is_tiled() => DecodeStrategy::InPlace,
            codec::WEBP if block_bands == 4 => DecodeStrategy::WithAlpha,
            codec::LERC if has_alpha => DecodeStrategy::WithAlpha,
            codec::LZMA => DecodeStrategy::ByRows,
            _ if block_bytes > STREAMING_THRESHOLD_BYTES && codec::STREAMABLE.contains(&compression) => {
                DecodeStrategy::ByRows
            }
            _ => DecodeStrategy::Library,
        };
        let is_by_rows = !ifd.is_tiled() && matches!(decoding, DecodeStrategy::InPlace | DecodeStrategy::ByRows);
        if if is_by_rows { row_bytes } else { block_bytes } > MAX_BLOCK_MB << 20 {
            let message = format!("is stored in blocks of over {MAX_BLOCK_MB} MB, which is the limit");
            return reject_file(message, "-co TILED=YES");
        }
        let cached_block_rows = if ifd.is_tiled() { 1 } else { CACHED_STRIP_ROWS.div_ceil(block_size.y) };
        let cache = BlockCache::new(
            block_bytes,
            (cached_block_rows * block_counts.x + 1) * plane_count,
            block_counts.element_product() * plane_count,
        );
        let (path, file) = (path.to_owned(), file.clone());
        Ok(Self { path, layout, file, index, decoding, block_size, block_counts, block_bands, byte_ranges, cache })
    }

    pub fn get_tags(&self) -> &Ifd {
        &self.file.ifds()[self.index]
    }

    pub fn get_size(&self) -> UVec2 {
        UVec2::new(self.get_tags().width(), self.get_tags().height())
    }

    /// Reads `window` from each of `bands`. Blocks omitted from a sparse file are filled with `fill_value`.
    pub fn read_window(&self, window: Window, bands: &[usize], fill_value: f32) -> Result<Vec<Vec<f32>>> {
        let (start, size) = (window.corner.as_usizevec2(), window.size.as_usizevec2());
        let (first, last) = (start / self.block_size, (start + size - 1) / self.block_size);
        let mut planes: Vec<_> = bands.iter().map(|band| band / self.block_bands).collect();
        planes.dedup();
        let block_indices =
            (first.y..=last.y).flat_map(|row| (first.x..=last.x).map(move |column| USizeVec2::new(column, row)));
        let required_blocks: Vec<_> =
            block_indices.flat_map(|block_index| planes.iter().map(move |&plane| (block_index, plane))).collect();
        let samples = Mutex::new(vec![vec![fill_value; size.element_product()]; bands.len()]);
        required_blocks.into_par_iter().try_for_each(|(block_index, plane)| {
            let corner = block_index * self.block_size;
            let (low, high) = (corner.max(start), (corner + self.block_size).min(start + size));
            let Some(bytes) = self.read_block_region(block_index, plane, low - corner, high - low)? else {
                return Ok(());
            };
            let (width, sample_bytes) = (high.x - low.x, self.layout.bytes_per_sample);
            let mut samples = samples.lock().unwrap_or_else(PoisonError::into_inner);
            for (band, samples) in bands.iter().zip(&mut *samples).filter(|(band, _)| *band / self.block_bands == plane)
            {
                for (row, bytes) in (low.y..).zip(bytes.chunks(width * self.block_bands * sample_bytes)) {
                    let line = &mut samples[(row - start.y) * size.x + low.x - start.x..][..width];
                    self.convert_samples(&bytes[band % self.block_bands * sample_bytes..], line);
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(samples.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Converts one band of a block row in `bytes` to `f32` samples in `line`.
    fn convert_samples(&self, bytes: &[u8], line: &mut [f32]) {
        macro_rules! convert_from {
            ($sample_type:ty) => {
                for (value, bytes) in line.iter_mut().zip(bytes.as_chunks().0.iter().step_by(self.block_bands)) {
                    *value = <$sample_type>::from_ne_bytes(*bytes) as f32;
                }
            };
        }
        match (self.layout.sample_format, self.layout.bytes_per_sample) {
            (1, 1) => convert_from!(u8),
            (1, 2) => convert_from!(u16),
            (1, 4) => convert_from!(u32),
            (1, _) => convert_from!(u64),
            (2, 1) => convert_from!(i8),
            (2, 2) => convert_from!(i16),
            (2, 4) => convert_from!(i32),
            (2, _) => convert_from!(i64),
            (_, 4) => convert_from!(f32),
            _ => convert_from!(f64),
        }
    }

    /// Reads the decoded bytes of a rectangle of one block; `None` if a sparse file omits the block.
    fn read_block_region(
        &self,
        block_index: USizeVec2,
        plane: usize,
        low: USizeVec2,
        size: USizeVec2,
    ) -> Result<Option<Vec<u8>>> {
        let pixel_bytes = self.block_bands * self.layout.bytes_per_sample;
        let byte_range @ (offset, length) =
            self.byte_ranges[(plane * self.block_counts.y + block_index.y) * self.block_counts.x + block_index.x];
        if offset == 0 || length == 0 {
            return Ok(None);
        }
        let (row_bytes, region_row_bytes) = (self.get_decoded_size(block_index).x * pixel_bytes, size.x * pixel_bytes);
        let mut region = vec![0; region_row_bytes * size.y];
        let rows = (low.y..).map(|row| row * row_bytes + low.x * pixel_bytes).zip(region.chunks_mut(region_row_bytes));
        if self.decoding == DecodeStrategy::InPlace {
            for (row_offset, row) in rows {
                self.catch_decode_errors(|| {
                    if (row_offset + region_row_bytes) as u64 > length {
                        return Err("a strip is too short".into());
                    }
                    row.copy_from_slice(
                        &self.file.source().read_exact_at(offset + row_offset as u64, region_row_bytes)?,
                    );
                    self.postprocess_row(row)
                })?;
            }
            return Ok(Some(region));
        }
        let plane_count = self.layout.samples_per_pixel / self.block_bands;
        let slot = self.load_block(
            (block_index.y * self.block_counts.x + block_index.x) * plane_count + plane,
            block_index,
            plane,
            byte_range,
        )?;
        rows.into_iter()
            .try_for_each(|(row_offset, row)| slot.read_at(row_offset, row))
            .map_err(|error| self.create_temp_file_error(error))?;
        Ok(Some(region))
    }

    /// Returns the decoded size of the block at `block_index`. Only the library crops edge tiles to the image.
    fn get_decoded_size(&self, block_index: USizeVec2) -> USizeVec2 {
        match self.get_tags().is_tiled() && matches!(self.decoding, DecodeStrategy::ByRows | DecodeStrategy::WithAlpha)
        {
            true => self.block_size,
            false => self.block_size.min(self.get_size().as_usizevec2() - block_index * self.block_size),
        }
    }

    fn load_block(
        &self,
        key: usize,
        block_index: USizeVec2,
        plane: usize,
        (offset, length): (u64, u64),
    ) -> Result<CacheSlot<'_>> {
        let mut slot = self.cache.lock_slot(key);
        if slot.is_filled() {
            return Ok(slot);
        }
        let size = self.get_decoded_size(block_index);
        let row_bytes = size.x * self.block_bands * self.layout.bytes_per_sample;
        let open_block = || -> io::Result<_> {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(offset)).map(|_| BufReader::new(file.take(length)))
        };
        if self.decoding == DecodeStrategy::ByRows {
            let mut stream =
                self.catch_decode_errors(|| codec::create_decompressor(self.get_tags().compression(), open_block()?))?;
            let mut row = vec![0; row_bytes];
            for row_offset in (0..size.y).map(|index| index * row_bytes) {
                self.catch_decode_errors(|| {
                    stream.read_exact(&mut row).map_err(Into::into).and_then(|()| self.postprocess_row(&mut row))
                })?;
                slot.write_at(row_offset, &row).map_err(|error| self.create_temp_file_error(error))?;
            }
        } else {
            // Unlock to avoid deadlock: while the library waits on rayon, this thread may steal a job needing the slot.
            drop(slot);
            let bytes = self.catch_decode_errors(|| self.decode_block(block_index, plane, offset, length))?;
            if bytes.len() != row_bytes * size.y {
                return Err(corrupt_file_error(&self.path, "a decoded block's size does not match the TIFF tags"));
            }
            slot = self.cache.lock_slot(key);
            slot.write_at(0, &bytes).map_err(|error| self.create_temp_file_error(error))?;
        }
        slot.mark_filled();
        Ok(slot)
    }

    fn decode_block(&self, block_index: USizeVec2, plane: usize, offset: u64, length: u64) -> DecodeResult<Vec<u8>> {
        let (file, ifd, origin, size) =
            (&self.file, self.get_tags(), block_index * self.block_size, self.get_decoded_size(block_index));
        let read_compressed = || file.source().read_exact_at(offset, (length as usize).min(MAX_BLOCK_MB << 20));
        Ok(match self.decoding {
            DecodeStrategy::WithAlpha if ifd.compression() == codec::WEBP => {
                codec::decode_webp_with_alpha(&read_compressed()?, size.x * size.y)?
            }
            DecodeStrategy::WithAlpha => codec::decode_lerc_with_alpha(ifd, &read_compressed()?, size.x * size.y)?,
            DecodeStrategy::Converted => {
                file.read_decoded_window_bytes(self.index, origin.y, origin.x, size.y, size.x)?
            }
            _ if self.block_bands == 1 => {
                file.read_band_window_bytes(self.index, plane, origin.y, origin.x, size.y, size.x)?
            }
            _ => file.read_window_bytes(self.index, origin.y, origin.x, size.y, size.x)?,
        })
    }

    /// Converts `row` to native byte order and reverses the predictor.
    fn postprocess_row(&self, row: &mut [u8]) -> DecodeResult<()> {
        let predictor = if self.get_tags().compression() == codec::NONE { 1 } else { self.layout.predictor };
        let (bits, bands) = (self.layout.bits_per_sample, self.block_bands as u16);
        Ok(filters::fix_endianness_and_predict(row, bits, bands, self.file.byte_order(), predictor)?)
    }

    fn catch_decode_errors<T>(&self, run_decoder: impl FnOnce() -> DecodeResult<T>) -> Result<T> {
        catch_parser_panic(&self.path, || run_decoder().map_err(|error| corrupt_file_error(&self.path, error)))
    }

    fn create_temp_file_error(&self, error: io::Error) -> Error {
        let (temp_directory, remedy) = (std::env::temp_dir(), format_conversion_hint("-co TILED=YES"));
        Error::file(
            &self.path,
            format!(
                "could not be decompressed into {} ({error}); free disk space there, or {remedy}",
                temp_directory.display()
            ),
        )
    }
}
