//! TIFF and GeoTIFF reading. No other module calls the TIFF library.

mod bands;
mod cache;
mod codec;
mod colours;
mod dataset;
mod directory;
mod repair;
mod stretch;
mod values;

pub(super) use colours::ColourTiff;
pub(super) use values::ValueTiff;
