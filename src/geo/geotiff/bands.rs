//! Identifies the red, green, blue and alpha bands.

use tiff_reader::{ExtraSample, Ifd};

use crate::geo::format::format_conversion_hint;
use crate::geo::gdal_metadata::GdalMetadata;
use crate::geo::tokenize_name;

const COLOUR_NAMES: [&str; 3] = ["red", "green", "blue"];
/// A band name that contains "red" and one of these keywords denotes red edge or infrared.
const INFRARED_KEYWORDS: [&str; 3] = ["edge", "infra", "near"];
pub(super) const PHOTOMETRIC_GREY: u16 = 1;

/// The index of the alpha band in the ExtraSamples tag, counted from the last band.
pub(super) fn find_alpha_extra_sample(ifd: &Ifd) -> Option<usize> {
    let is_alpha = |extra: &ExtraSample| matches!(extra, ExtraSample::AssociatedAlpha | ExtraSample::UnassociatedAlpha);
    ifd.extra_samples().ok()?.iter().rev().position(is_alpha)
}

/// Finds the index of the alpha band among `band_count` bands.
pub(super) fn find_alpha_band(ifd: &Ifd, metadata: &GdalMetadata, band_count: usize) -> Option<usize> {
    let is_declared_alpha = |band: &usize| {
        metadata.get_item(Some(*band), "colorinterp").is_some_and(|name| name.eq_ignore_ascii_case("alpha"))
    };
    (1..band_count)
        .find(is_declared_alpha)
        .or_else(|| band_count.checked_sub(find_alpha_extra_sample(ifd)? + 1))
        .filter(|&band| band > 0)
}

/// Finds the RGB indices among the `visible` bands, by description, colour interpretation or order.
pub(super) fn find_rgb_bands(ifd: &Ifd, metadata: &GdalMetadata, visible: &[usize]) -> Result<[usize; 3], String> {
    let find_bands_by_key = |key: &str| {
        COLOUR_NAMES.map(|colour| {
            visible.iter().copied().find(|&band| {
                let words = tokenize_name(metadata.get_item(Some(band), key).unwrap_or_default());
                words.iter().any(|word| word == colour)
                    && !words.iter().any(|word| INFRARED_KEYWORDS.contains(&&**word))
            })
        })
    };
    let (described, interpreted) = (find_bands_by_key("description"), find_bands_by_key("colorinterp"));
    let remedy = format_conversion_hint("-b RED -b GREEN -b BLUE");
    let is_grey = ifd.photometric_interpretation().unwrap_or(PHOTOMETRIC_GREY) <= PHOTOMETRIC_GREY;
    match (described, interpreted, visible) {
        (_, _, [] | [_] | [_, _]) => {
            Err(format!("has {} band(s); give a colour image with red, green and blue", visible.len()))
        }
        ([Some(red), Some(green), Some(blue)], ..) | (_, [Some(red), Some(green), Some(blue)], _) => {
            Ok([red, green, blue])
        }
        _ if described.iter().flatten().count() == 2 => {
            let missing = described.iter().position(Option::is_none).map_or("", |colour| COLOUR_NAMES[colour]);
            Err(format!("has no band described as {missing}; use the survey's true-colour orthomosaic"))
        }
        (.., [_, _, _, _, _, ..]) if is_grey => {
            Err(format!("has {} bands, and does not declare which are red, green and blue; {remedy}", visible.len()))
        }
        (.., &[red, green, blue, ..]) => Ok([red, green, blue]),
    }
}
