//! The camera pose of a drone photo, from its EXIF tags and DJI's XMP tags.

use bevy::math::{DAffine2, DMat2, DVec2};
use exif::{Exif, In, Tag, Value};

use super::georeference::GeoreferenceHints;
use super::{Crs, linearise_transform};

/// The maximum off-nadir angle, which limits the scale variation across the photo.
const MAX_TILT_DEG: f64 = 10.5;
const MIN_ALTITUDE_M: f64 = 5.0;
/// The diagonal of 35 mm film, which defines the equivalent focal length.
const FILM_DIAGONAL_MM: f64 = 43.27;
/// A photo with a larger aspect ratio is assumed to be a full-width crop of a 4:3 sensor.
const MAX_SENSOR_ASPECT_RATIO: f64 = 1.55;

/// The position of the camera at exposure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CameraStation {
    /// The pixel directly below the camera.
    pub nadir_px: DVec2,
    /// The camera's altitude above the take-off point.
    pub altitude_m: f64,
}

impl CameraStation {
    /// The ratio of true to apparent size for an object `height_m` above the ground.
    pub fn compute_scale_factor(&self, height_m: f64) -> f64 {
        // Clamped, so that a `height_m` near `altitude_m` cannot scale a tree to zero.
        (1.0 - height_m / self.altitude_m).max(0.25)
    }
}

/// The camera metadata of a photo.
pub(super) struct CameraMetadata {
    pub station: CameraStation,
    /// The ground sample distance.
    pub pixel_m: f64,
    /// The bearing of the photo's up direction, from true north.
    heading_deg: f64,
    /// Longitude and latitude.
    lon_lat_deg: Option<DVec2>,
}

impl CameraMetadata {
    /// Parses `exif` and `xmp`. Returns `None` for a non-drone photo, and an error if the scale cannot be computed.
    pub fn from_tags(exif: Vec<u8>, xmp: &str, size: DVec2, gsd_m: Option<f64>) -> Result<Option<Self>, String> {
        let get_xmp_number = |name: &str| parse_xmp_number(xmp, name);
        let Some(altitude_m) = get_xmp_number("RelativeAltitude") else { return Ok(None) };
        let exif = exif::Reader::new().read_raw(exif).ok();
        let get_calibrated_focal_px = || {
            Some(get_xmp_number("CalibratedFocalLength")? * size.x / 2.0 / get_xmp_number("CalibratedOpticalCenterX")?)
        };
        let focal_px = get_calibrated_focal_px()
            .filter(|focal_px| focal_px.is_normal())
            .or_else(|| compute_focal_length_px(exif.as_ref()?, size));
        let focal_px = focal_px.filter(|&focal_px| focal_px > 0.0).ok_or("does not give its focal length")?;
        let altitude_m = gsd_m.map_or(altitude_m, |gsd_m| gsd_m * focal_px);
        if gsd_m.is_none() && altitude_m < MIN_ALTITUDE_M {
            return Err(format!("was taken {altitude_m} m over the take-off point"));
        }

        // Some drones write zeros if the gimbal angles are unavailable.
        let gimbal = ["GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"].map(get_xmp_number);
        let [yaw, pitch, roll] = if gimbal.iter().flatten().all(|&angle| angle == 0.0) { [None; 3] } else { gimbal };
        let tilt_deg = 90.0 + pitch.unwrap_or(-90.0);
        if tilt_deg.abs() > MAX_TILT_DEG {
            return Err(format!("looks {tilt_deg:.0}° away from straight down"));
        }
        // At nadir, roll is equivalent to yaw: some gimbals report the opposite yaw and a roll of 180°.
        let roll = roll.unwrap_or(0.0).to_radians();
        let heading_deg = yaw.map(|yaw| yaw + roll.to_degrees()).or(get_xmp_number("FlightYawDegree"));
        let nadir_px = size / 2.0 + DVec2::new(roll.sin(), roll.cos()) * focal_px * tilt_deg.to_radians().tan();
        Ok(Some(Self {
            station: CameraStation { nadir_px, altitude_m },
            pixel_m: altitude_m / focal_px,
            heading_deg: heading_deg.unwrap_or(0.0),
            lon_lat_deg: heading_deg.and(exif.as_ref().and_then(read_gps_position)),
        }))
    }

    /// Computes the photo's georeference in its UTM zone; `None` if it has no GPS position.
    pub fn to_georeference_hints(&self) -> Option<GeoreferenceHints> {
        let (degrees, wgs84) = (self.lon_lat_deg?, Crs::from_epsg(4326));
        let zone = ((degrees.x + 180.0) / 6.0) as u32 % 60 + 1;
        let crs = Crs::from_epsg(zone + if degrees.y < 0.0 { 32700 } else { 32600 });
        let (to_map, metres_per_degree) =
            (Crs::create_conversion(Some(&wgs84), Some(&crs)).ok()?, wgs84.compute_metres_per_unit(degrees)?);
        let map_from_metres = linearise_transform(|metres| to_map(degrees + metres / metres_per_degree), DVec2::ZERO);
        let rotation = DMat2::from_angle(-self.heading_deg.to_radians());
        let metres_from_pixel =
            DAffine2::from_mat2(rotation * DMat2::from_diagonal(DVec2::new(1.0, -1.0) * self.pixel_m))
                * DAffine2::from_translation(-self.station.nadir_px);
        Some(GeoreferenceHints {
            map_from_pixel: Some(map_from_metres * metres_from_pixel),
            crs: Some(crs),
            ..GeoreferenceHints::default()
        })
    }
}

/// Parses the XMP attribute or element `name` as a number, ignoring its namespace prefix.
fn parse_xmp_number(xmp: &str, name: &str) -> Option<f64> {
    let value = xmp.split_once(&format!(":{name}"))?.1.trim_start_matches(['=', '"', '\'', '>', ' ']);
    value.split(['"', '\'', '<']).next()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn read_exif_numbers(exif: &Exif, tag: Tag) -> Option<Vec<f64>> {
    match &exif.get_field(tag, In::PRIMARY)?.value {
        Value::Rational(parts) => Some(parts.iter().map(|part| part.to_f64()).collect()),
        other => Some(other.iter_uint()?.map(f64::from).collect()),
    }
}

fn compute_focal_length_px(exif: &Exif, size: DVec2) -> Option<f64> {
    let get_number = |tag| read_exif_numbers(exif, tag)?.first().copied().filter(|number| number.is_normal());
    let width = size.max_element();
    let height = if width > MAX_SENSOR_ASPECT_RATIO * size.min_element() { 0.75 * width } else { size.min_element() };
    let compute_from_sensor = || {
        let unit_mm = if get_number(Tag::FocalPlaneResolutionUnit) == Some(3.0) { 10.0 } else { 25.4 };
        let resize_factor = size.x / get_number(Tag::PixelXDimension).unwrap_or(size.x);
        Some(get_number(Tag::FocalLength)? * get_number(Tag::FocalPlaneXResolution)? / unit_mm * resize_factor)
    };
    get_number(Tag::FocalLengthIn35mmFilm)
        .map(|mm| mm / FILM_DIAGONAL_MM * width.hypot(height))
        .or_else(compute_from_sensor)
}

fn read_gps_position(exif: &Exif) -> Option<DVec2> {
    let read_angle = |tag, hemisphere_tag, negative_hemisphere: &str| {
        let degrees: f64 =
            read_exif_numbers(exif, tag)?.iter().zip([1.0, 60.0, 3600.0]).map(|(part, divisor)| part / divisor).sum();
        let is_negative =
            exif.get_field(hemisphere_tag, In::PRIMARY)?.display_value().to_string().contains(negative_hemisphere);
        Some(if is_negative { -degrees } else { degrees })
    };
    let longitude = read_angle(Tag::GPSLongitude, Tag::GPSLongitudeRef, "W")?;
    let latitude = read_angle(Tag::GPSLatitude, Tag::GPSLatitudeRef, "S")?;
    // A drone with no GPS fix writes the coordinates (0, 0).
    Some(DVec2::new(longitude, latitude))
        .filter(|lon_lat| *lon_lat != DVec2::ZERO && lon_lat.x.abs() <= 180.0 && lon_lat.y.abs() < 85.0)
}
