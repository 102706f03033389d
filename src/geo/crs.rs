//! Coordinate reference systems: the only module that calls the projection library.

use bevy::math::DVec2;
use proj_core::{AxisOrder, CrsDef, ProjectedCrsDef, ProjectionMethod, SelectionOptions, Transform};
use serde::{Deserialize, Serialize};

use super::wkt;

pub(super) const FOOT_M: f64 = 0.3048;
pub(super) const SURVEY_FOOT_M: f64 = 1200.0 / 3937.0;
/// The WGS 84 semi-major axis (equatorial radius).
pub const WGS84_SEMI_MAJOR_M: f64 = 6_378_137.0;
/// The squared first eccentricity of the WGS 84 ellipsoid.
pub const WGS84_ECCENTRICITY_SQUARED: f64 = 0.006_694_379_990_14;

/// A horizontal CRS, stored as `EPSG:code`, or as WKT if there is no EPSG code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Crs(String);

impl Crs {
    /// Creates the CRS with the EPSG code `code`.
    pub fn from_epsg(code: u32) -> Self {
        Self(format!("EPSG:{code}"))
    }

    /// Parses `text` as WKT, PROJJSON, a PROJ string or an authority code.
    pub fn parse(text: &str) -> Option<Self> {
        let parse_horizontal_part = || {
            let part = wkt::find_horizontal_crs(text)?;
            parse_definition(part)
                .and_then(Self::from_definition)
                .or_else(|| wkt::parse_epsg_code(part).map(Self::from_epsg))
        };
        parse_definition(text).and_then(Self::from_definition).or_else(parse_horizontal_part)
    }

    pub(super) fn from_definition(definition: CrsDef) -> Option<Self> {
        match definition.epsg() {
            0 => proj_wkt::to_wkt(&definition).ok().map(Self),
            code => Some(Self::from_epsg(code)),
        }
    }

    /// Returns the EPSG code, or `None` for a CRS stored as WKT.
    pub fn get_epsg_code(&self) -> Option<u32> {
        self.0.strip_prefix("EPSG:")?.parse().ok()
    }

    /// Serialises the CRS definition as WKT.
    pub fn to_wkt(&self) -> Option<String> {
        proj_wkt::to_wkt(&self.to_definition()?).ok()
    }

    /// Formats a short display name.
    pub fn format_label(&self) -> String {
        match (self.to_definition(), self.get_epsg_code()) {
            (Some(definition), Some(code)) => format!("{} (EPSG:{code})", definition.name()),
            (None, Some(_)) => self.0.clone(),
            _ => "a custom coordinate system".to_owned(),
        }
    }

    /// Creates a point transform from `from` to `to` that returns NaN on failure; the identity if either is `None`.
    pub fn create_conversion(from: Option<&Self>, to: Option<&Self>) -> Result<Box<dyn Fn(DVec2) -> DVec2>, String> {
        let Some((from, to)) = from.zip(to).filter(|(from, to)| from != to) else { return Ok(Box::new(|point| point)) };
        let transform = from.find_crs_transform(to);
        let transform = transform.ok_or_else(|| {
            format!("there is no conversion between {} and {}", from.format_label(), to.format_label())
        })?;
        Ok(Box::new(move |point| transform.convert((point.x, point.y)).map_or(DVec2::NAN, DVec2::from)))
    }

    fn find_crs_transform(&self, other: &Self) -> Option<Transform> {
        let (from, to) = (self.to_definition()?, other.to_definition()?);
        let options = SelectionOptions::new().with_wgs84_pivot();
        let registry_transform = Transform::from_crs_defs_with_selection_options(&from, &to, options).ok();
        let create_embedded_shift = || proj_wkt::transform_from_crs_strings(&self.0, &other.0).ok();
        // Datum shifts are within about 2 m between modern ellipsoids, but hundreds of metres for older ones.
        let create_unshifted = || {
            let is_modern = |crs: &CrsDef| crs.datum().ellipsoid().semi_major_axis() == WGS84_SEMI_MAJOR_M;
            let is_close = is_modern(&from) && is_modern(&to) || from.datum().same_datum(to.datum());
            Transform::from_crs_defs(&replace_datum_with_wgs84(&from)?, &replace_datum_with_wgs84(&to)?)
                .ok()
                .filter(|_| is_close)
        };
        registry_transform.or_else(create_embedded_shift).or_else(create_unshifted)
    }

    fn to_definition(&self) -> Option<CrsDef> {
        parse_definition(&self.0)
    }

    /// Whether the CRS's coordinates are longitude and latitude.
    pub fn is_geographic(&self) -> bool {
        self.to_definition().is_some_and(|definition| definition.is_geographic())
    }

    /// Whether `point` is in this CRS's area of use. The registry defines no area for projections, so this tests the
    /// datum's area, and that a regional projection's scale factor is near its nominal value.
    pub fn is_in_area_of_use(&self, point: DVec2) -> bool {
        const MARGIN_DEG: f64 = 3.0;
        const WGS84_DATUM_CODE: u32 = 6326;
        let (Some(definition), Some(wgs84)) = (self.to_definition(), proj_core::lookup_epsg(4326)) else { return true };
        let Some(projected) = definition.as_projected() else { return point.x.abs() <= 360.0 && point.y.abs() < 90.0 };
        let transform = replace_datum_with_wgs84(&definition)
            .and_then(|unshifted| Transform::from_crs_defs(&unshifted, &wgs84).ok());
        let Some(transform) = transform else { return true };
        let Ok((longitude, latitude)) = transform.convert((point.x, point.y)) else { return false };
        let max_scale_error = match projected.method() {
            ProjectionMethod::TransverseMercator { .. } => 0.03,
            ProjectionMethod::LambertConformalConic { .. } => 0.12,
            _ => f64::INFINITY,
        };
        let scale =
            self.compute_metres_per_unit(point).map(|metres| metres.x / projected.linear_unit().meters_per_unit());
        let is_global = proj_core::lookup_datum_code_for_crs(definition.epsg()) == Some(WGS84_DATUM_CODE);
        let operations = if is_global { Vec::new() } else { proj_core::operations_between(&definition, &wgs84) };
        let areas: Vec<_> = operations.iter().flat_map(|operation| &operation.areas_of_use).collect();
        let contains_point = |area: &&proj_core::AreaOfUse| {
            let width = if area.east < area.west { area.east - area.west + 360.0 } else { area.east - area.west };
            (longitude - area.west + MARGIN_DEG).rem_euclid(360.0) <= width + 2.0 * MARGIN_DEG
                && (area.south - MARGIN_DEG..=area.north + MARGIN_DEG).contains(&latitude)
        };
        scale.is_some_and(|scale| (scale - 1.0).abs() <= max_scale_error)
            && (areas.is_empty() || areas.iter().any(contains_point))
    }

    /// Computes the ground metres per map unit along x and y, at `point`.
    ///
    /// Ellipsoidal distances handle degrees, feet and Mercator's scale distortion uniformly.
    pub fn compute_metres_per_unit(&self, point: DVec2) -> Option<DVec2> {
        let definition = self.to_definition()?;
        if definition.is_geographic() {
            return (point.y.abs() < 90.0).then(|| compute_metres_per_degree(point.y));
        }
        let transform =
            Transform::from_crs_defs(&replace_datum_with_wgs84(&definition)?, &proj_core::lookup_epsg(4326)?).ok()?;
        let to_degrees = |point: DVec2| transform.convert((point.x, point.y)).ok().map(DVec2::from);
        let origin_deg = to_degrees(point)?;
        let measure_step_m =
            |step| Some(((to_degrees(point + step)? - origin_deg) * compute_metres_per_degree(origin_deg.y)).length());
        Some(DVec2::new(measure_step_m(DVec2::X)?, measure_step_m(DVec2::Y)?))
    }
}

/// Parses `text` with east/north axis order, which files use regardless of the order that their CRS declares.
fn parse_definition(text: &str) -> Option<CrsDef> {
    let definition = proj_wkt::parse_crs(Some(text).filter(|text| wkt::is_within_parser_limits(text))?).ok()?;
    Some(definition.horizontal_crs()?.with_axis_order(AxisOrder::EastNorth))
}

/// Returns `definition` with its datum replaced by WGS 84, so that no datum shift is required.
fn replace_datum_with_wgs84(definition: &CrsDef) -> Option<CrsDef> {
    let wgs84 = proj_core::lookup_epsg(4326)?;
    let Some(projected) = definition.as_projected() else { return Some(wgs84) };
    let (datum, method, unit) = (wgs84.datum().clone(), projected.method(), projected.linear_unit());
    Some(CrsDef::Projected(ProjectedCrsDef::new_with_base_geographic_crs(0, 4326, datum, method, unit, "")))
}

/// The default height unit in metres: feet if `horizontal_unit_m` is a foot, otherwise metres.
pub fn infer_height_unit_m(horizontal_unit_m: f64) -> f64 {
    if (horizontal_unit_m / FOOT_M - 1.0).abs() < 0.01 { FOOT_M } else { 1.0 }
}

fn compute_metres_per_degree(latitude_deg: f64) -> DVec2 {
    let (sine, cosine) = latitude_deg.to_radians().sin_cos();
    let flattening = 1.0 - WGS84_ECCENTRICITY_SQUARED * sine * sine;
    let prime_vertical_radius_m = WGS84_SEMI_MAJOR_M / flattening.sqrt();
    DVec2::new(
        prime_vertical_radius_m * cosine,
        prime_vertical_radius_m * (1.0 - WGS84_ECCENTRICITY_SQUARED) / flattening,
    ) * 1f64.to_radians()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_units_convert_to_ground_metres() {
        // A degree at 60° from geodesy tables; UTM's central scale factor; Mercator at 60°; the survey foot.
        let cases = [
            (4326, DVec2::new(10.0, 60.0), DVec2::new(55_800.0, 111_412.0)),
            (32632, DVec2::new(500_000.0, 5_000_000.0), DVec2::splat(1.0 / 0.9996)),
            (3857, DVec2::new(0.0, 8_399_738.0), DVec2::new(0.501_26, 0.500_42)),
            (2263, DVec2::new(1_000_000.0, 200_000.0), DVec2::splat(0.304_8)),
        ];
        for (code, point, expected) in cases {
            let metres = Crs::from_epsg(code).compute_metres_per_unit(point).unwrap();
            assert!((metres / expected).abs_diff_eq(DVec2::ONE, 1e-4), "EPSG:{code} gives {metres}");
        }
    }
}
