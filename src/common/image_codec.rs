//! Encodes PNG and JPEG images, and decodes JPEG strictly.

use std::path::Path;

use image::codecs::png::PngEncoder;
use image::{EncodableLayout, ImageBuffer, PixelWithColorType, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::error::{Error, InFile, Result};
use super::input::corrupt_file_error;

/// JPEG and PNG have no random access, so they are fully decoded, up to this pixel count.
const MAX_DECODED_PIXELS: u64 = 500_000_000;

/// Returns an error if `width` × `height` exceeds `MAX_DECODED_PIXELS`.
pub fn check_pixel_count(path: &Path, (width, height): (u32, u32)) -> Result<()> {
    let message = format!("has over {MAX_DECODED_PIXELS} pixels; save it as a GeoTIFF, which is read by window");
    if u64::from(width) * u64::from(height) > MAX_DECODED_PIXELS { Err(Error::file(path, message)) } else { Ok(()) }
}

/// Reads a JPEG file. Unlike the `image` crate, it rejects corrupt scan data, which would decode as grey or displaced
/// blocks.
pub fn read_jpeg(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path).in_file(path)?;
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    // Some cameras pad their headers, so only the scans are decoded strictly.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(|error| corrupt_file_error(path, error))?;
    let (width, height) = decoder.info().map_or_default(|info| (info.width.into(), info.height.into()));
    check_pixel_count(path, (width, height))?;
    decoder.set_options(options.set_strict_mode(true));
    let pixels = decoder.decode().map_err(|error| corrupt_file_error(path, error))?;
    RgbImage::from_raw(width, height, pixels).ok_or_else(|| corrupt_file_error(path, "it does not decode to RGB"))
}

/// Encodes `image` as JPEG with `quality` from 1 to 100.
pub fn encode_jpeg(image: &RgbImage, quality: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, quality);
    encoder.set_sampling_factor(jpeg_encoder::SamplingFactor::R_4_4_4);
    let [width, height] =
        [image.width(), image.height()].map(|side| side.try_into().expect("the side is within JPEG's limit"));
    encoder.encode(image, width, height, jpeg_encoder::ColorType::Rgb).expect("the image is not empty");
    bytes
}

/// Encodes `image` as PNG.
pub fn encode_png<P: PixelWithColorType>(image: &ImageBuffer<P, Vec<P::Subpixel>>) -> Vec<u8>
where
    [P::Subpixel]: EncodableLayout,
{
    let mut bytes = Vec::new();
    image.write_with_encoder(PngEncoder::new(&mut bytes)).expect("image dimensions are nonzero");
    bytes
}
