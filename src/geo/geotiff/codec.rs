//! Decoders that the TIFF library lacks: LZMA, alpha in WebP and LERC, and streaming for large strips.

use std::error::Error;
use std::io::{self, BufRead, Read};

use tiff_reader::ifd::LercAdditionalCompression;
use tiff_reader::{Ifd, filters};
use weezl::BitOrder;

pub(super) const NONE: u16 = 1;
const LZW: u16 = 5;
pub(super) const JPEG: u16 = 7;
const DEFLATE: u16 = 8;
const PACKBITS: u16 = 32773;
const OLD_DEFLATE: u16 = 32946;
pub(super) const LERC: u16 = 34887;
pub(super) const LZMA: u16 = 34925;
const ZSTD: u16 = 50000;
pub(super) const WEBP: u16 = 50001;
pub(super) const SUPPORTED: [u16; 10] = [NONE, LZW, JPEG, DEFLATE, PACKBITS, OLD_DEFLATE, LERC, LZMA, ZSTD, WEBP];
/// The compression methods that can be decoded row by row.
pub(super) const STREAMABLE: [u16; 6] = [NONE, LZW, DEFLATE, OLD_DEFLATE, LZMA, ZSTD];

pub(super) type DecodeResult<T> = Result<T, Box<dyn Error>>;

/// The display name of an unsupported `compression` code.
pub(super) fn get_compression_name(compression: u16) -> String {
    match compression {
        2..=4 => "CCITT fax".to_owned(),
        6 => "the old form of JPEG".to_owned(),
        33003..=33005 | 34712 => "JPEG 2000".to_owned(),
        50002 | 52546 => "JPEG XL".to_owned(),
        code => format!("method {code}"),
    }
}

/// Wraps `compressed` in a reader that yields the block's decompressed bytes.
pub(super) fn create_decompressor(compression: u16, compressed: impl BufRead + 'static) -> DecodeResult<Box<dyn Read>> {
    Ok(match compression {
        LZW => Box::new(LzwReader(weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8), compressed)),
        DEFLATE | OLD_DEFLATE => Box::new(flate2::bufread::ZlibDecoder::new(compressed)),
        LZMA => Box::new(lzma_rust2::XzReader::new(compressed, false)),
        ZSTD => Box::new(ruzstd::decoding::StreamingDecoder::new(compressed)?),
        _ => Box::new(compressed),
    })
}

struct LzwReader<R>(weezl::decode::Decoder, R);

impl<R: BufRead> Read for LzwReader<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            let progress = self.0.decode_bytes(self.1.fill_buf()?, bytes);
            self.1.consume(progress.consumed_in);
            progress.status.map_err(io::Error::other)?;
            if progress.consumed_out > 0 || progress.consumed_in == 0 {
                return Ok(progress.consumed_out);
            }
        }
    }
}

/// Decodes a four-band WebP block. The encoder omits alpha if the block is fully opaque.
pub(super) fn decode_webp_with_alpha(compressed: &[u8], pixel_count: usize) -> DecodeResult<Vec<u8>> {
    let bytes = filters::decompress(WEBP, compressed, 0, None, 4 * pixel_count)?;
    Ok(if bytes.len() == 3 * pixel_count { append_alpha(&bytes, 3, None) } else { bytes })
}

/// Decodes an 8-bit LERC block whose last band is alpha. The encoder stores binary alpha as the LERC mask.
pub(super) fn decode_lerc_with_alpha(ifd: &Ifd, compressed: &[u8], pixel_count: usize) -> DecodeResult<Vec<u8>> {
    let band_count = usize::from(ifd.samples_per_pixel());
    let decompress_blob =
        |compression| filters::decompress(compression, compressed, 0, None, 2 * band_count * pixel_count + 4096);
    let blob = match ifd.lerc_parameters()?.map(|parameters| parameters.additional_compression) {
        Some(LercAdditionalCompression::Deflate) => decompress_blob(DEFLATE)?,
        Some(LercAdditionalCompression::Zstd) => decompress_blob(ZSTD)?,
        _ => compressed.to_vec(),
    };
    let info = lerc_reader::inspect_first(&blob)?;
    let depth = info.depth as usize;
    if info.pixel_count()? != pixel_count || !(band_count - 1..=band_count).contains(&depth) {
        return Err("a LERC block's size does not match the TIFF tags".into());
    }
    let decoded = lerc_reader::decode_first_to_f64(&blob)?;
    let bytes: Vec<_> = decoded.pixels.iter().map(|&value| value as u8).collect();
    Ok(if depth < band_count { append_alpha(&bytes, depth, decoded.mask.as_deref()) } else { bytes })
}

fn append_alpha(bytes: &[u8], band_count: usize, mask: Option<&[u8]>) -> Vec<u8> {
    let mut pixels = Vec::with_capacity(bytes.len() / band_count * (band_count + 1));
    for (index, colour) in bytes.chunks_exact(band_count).enumerate() {
        pixels.extend_from_slice(colour);
        pixels.push(if mask.is_some_and(|mask| mask.get(index) == Some(&0)) { 0 } else { 255 });
    }
    pixels
}
