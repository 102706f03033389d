//! GeoTIFF keys, which declare the coordinate system of a TIFF or LAS file.

use proj_core::{CrsDef, ProjectedCrsDef};

use super::{Crs, wkt};

const MODEL_TYPE: u16 = 1024;
const RASTER_TYPE: u16 = 1025;
const GEOGRAPHIC_CRS: u16 = 2048;
const DATUM: u16 = 2050;
const ELLIPSOID: u16 = 2056;
const SEMI_MAJOR: u16 = 2057;
const SEMI_MINOR: u16 = 2058;
const INVERSE_FLATTENING: u16 = 2059;
const TO_WGS84: u16 = 2062;
const PROJECTED_CRS: u16 = 3072;
const PROJECTION: u16 = 3074;
const METHOD: u16 = 3075;
const LINEAR_UNIT: u16 = 3076;
const LINEAR_UNIT_SIZE: u16 = 3077;
const VERTICAL_CRS: u16 = 4096;
const VERTICAL_UNIT: u16 = 4099;

const USER_DEFINED: u16 = 32767;
const GEOGRAPHIC_MODEL: u16 = 2;
const PIXEL_IS_POINT: u16 = 2;

/// Each projection parameter's PROJ name, and the GeoTIFF keys that may store its value.
const PARAMETERS: [(&str, &[u16]); 11] = [
    ("lat_0", &[3081, 3085, 3089]),
    ("lon_0", &[3080, 3084, 3088, 3095]),
    ("lonc", &[3088]),
    ("lat_1", &[3078, 3081]),
    ("lat_2", &[3079, 3081]),
    ("lat_ts", &[3078]),
    ("k", &[3092, 3093]),
    ("alpha", &[3094]),
    ("gamma", &[3096]),
    ("x_0", &[3082, 3086, 3090]),
    ("y_0", &[3083, 3087, 3091]),
];
/// Each projection method's GeoTIFF code, PROJ name, and parameters other than the false origin.
const METHODS: [(u16, &str, &str); 12] = [
    (1, "tmerc", "lat_0 lon_0 k"),
    (3, "omerc +no_uoff", "lat_0 lonc alpha gamma k"),
    (7, "merc", "lon_0 lat_ts k"),
    (8, "lcc", "lat_0 lon_0 lat_1 lat_2"),
    (9, "lcc", "lat_0 lon_0 lat_1 lat_2 k"),
    (10, "laea", "lat_0 lon_0"),
    (11, "aea", "lat_0 lon_0 lat_1 lat_2"),
    (12, "aeqd", "lat_0 lon_0"),
    (16, "sterea", "lat_0 lon_0 k"),
    (18, "cass", "lat_0 lon_0"),
    (22, "poly", "lat_0 lon_0"),
    (9815, "omerc", "lat_0 lonc alpha gamma k"),
];

/// The three TIFF tags or LAS records that store the GeoTIFF keys.
#[derive(Default)]
pub struct GeoKeys {
    /// The key directory: a header of four values, then four values per key.
    pub directory: Vec<u16>,
    /// The floating-point parameters (GeoDoubleParams).
    pub double_params: Vec<f64>,
    /// The citation strings (GeoAsciiParams).
    pub ascii_params: String,
}

impl GeoKeys {
    /// The TIFF tag codes, or LAS record ids, of `directory`, `double_params` and `ascii_params`.
    pub const TAGS: [u16; 3] = [34735, 34736, 34737];

    /// Returns the horizontal CRS, or `None` for a local CRS or an unknown projection.
    pub fn to_crs(&self) -> Option<Crs> {
        let code = self.get_code(if self.get_code(MODEL_TYPE) == Some(GEOGRAPHIC_MODEL) {
            GEOGRAPHIC_CRS
        } else {
            PROJECTED_CRS
        });
        let parse_citation = || Crs::parse(wkt::find_horizontal_crs(&self.ascii_params)?);
        code.map(|code| Crs::from_epsg(code.into()))
            .or_else(parse_citation)
            .or_else(|| Crs::from_definition(self.build_custom_definition()?))
    }

    /// Metres per horizontal unit; `None` for a geographic CRS.
    pub fn get_horizontal_unit_m(&self) -> Option<f64> {
        let get_custom_unit_m = || self.get_double(LINEAR_UNIT_SIZE).filter(|&size| size.is_normal() && size > 0.0);
        let declared_unit_m = self
            .get_code(LINEAR_UNIT)
            .and_then(get_metres_per_unit)
            .or_else(get_custom_unit_m)
            .or_else(|| wkt::parse_horizontal_unit_m(&self.ascii_params));
        declared_unit_m.filter(|_| self.get_code(MODEL_TYPE) != Some(GEOGRAPHIC_MODEL))
    }

    /// Metres per vertical unit, if declared.
    pub fn get_vertical_unit_m(&self) -> Option<f64> {
        let get_crs_unit_m =
            || Some(proj_core::lookup_vertical_epsg(self.get_code(VERTICAL_CRS)?.into())?.linear_unit_to_meter());
        self.get_code(VERTICAL_UNIT)
            .and_then(get_metres_per_unit)
            .or_else(get_crs_unit_m)
            .or_else(|| wkt::parse_vertical_unit_m(&self.ascii_params))
    }

    /// Whether the georeference refers to pixel centres (PixelIsPoint) instead of corners.
    pub(super) fn is_pixel_is_point(&self) -> bool {
        self.get_code(RASTER_TYPE) == Some(PIXEL_IS_POINT)
    }

    fn find_entry(&self, key: u16, tag: u16) -> Option<&[u16; 4]> {
        self.directory.as_chunks().0.iter().skip(1).find(|entry| entry[..2] == [key, tag])
    }

    fn get_code(&self, key: u16) -> Option<u16> {
        self.find_entry(key, 0).map(|entry| entry[3]).filter(|code| (1..USER_DEFINED).contains(code))
    }

    fn get_doubles(&self, key: u16) -> Option<&[f64]> {
        let &[.., count, first] = self.find_entry(key, Self::TAGS[1])?;
        self.double_params.get(usize::from(first)..)?.get(..count.into())
    }

    fn get_double(&self, key: u16) -> Option<f64> {
        self.get_doubles(key)?.first().copied()
    }

    /// Builds a user-defined CRS from its parameters.
    fn build_custom_definition(&self) -> Option<CrsDef> {
        // The EPSG code of an older geographic CRS is its datum's code minus 2000.
        let base = self.get_code(GEOGRAPHIC_CRS).or_else(|| self.get_code(DATUM)?.checked_sub(2000));
        let base = base.and_then(|code| proj_core::lookup_epsg(code.into())).filter(CrsDef::is_geographic);
        let text = format!("+proj={} {}", self.format_projection()?, self.format_ellipsoid());
        Some(match (proj_wkt::parse_crs(&text).ok()?, base) {
            (CrsDef::Projected(custom), Some(base)) => {
                let (datum, method, unit) = (base.datum().clone(), custom.method(), custom.linear_unit());
                CrsDef::Projected(ProjectedCrsDef::new_with_base_geographic_crs(
                    0,
                    base.epsg(),
                    datum,
                    method,
                    unit,
                    "",
                ))
            }
            (custom, base) => base.unwrap_or(custom),
        })
    }

    fn format_projection(&self) -> Option<String> {
        let unit_m = self.get_horizontal_unit_m().unwrap_or(1.0);
        let format_parameter = |name: &str| {
            let keys = PARAMETERS.iter().find(|parameter| parameter.0 == name)?.1;
            let scale = if matches!(name, "x_0" | "y_0") { unit_m } else { 1.0 };
            Some(format!(" +{name}={}", keys.iter().find_map(|&key| self.get_double(key))? * scale))
        };
        let method = match (self.get_code(MODEL_TYPE), self.get_code(PROJECTION)) {
            (Some(GEOGRAPHIC_MODEL), _) => return Some("longlat".to_owned()),
            (_, Some(code @ 16001..=16060)) => format!("utm +zone={}", code % 100),
            (_, Some(code @ 16101..=16160)) => format!("utm +south +zone={}", code % 100),
            _ => {
                let (_, name, parameters) = METHODS.iter().find(|method| Some(method.0) == self.get_code(METHOD))?;
                let values: String = parameters.split(' ').chain(["x_0", "y_0"]).filter_map(format_parameter).collect();
                format!("{name}{values}")
            }
        };
        Some(format!("{method} +to_meter={unit_m}"))
    }

    fn format_ellipsoid(&self) -> String {
        let shape =
            match (self.get_double(SEMI_MAJOR), self.get_double(INVERSE_FLATTENING), self.get_double(SEMI_MINOR)) {
                (Some(major), Some(inverse), _) if inverse > 0.0 => format!("+a={major} +rf={inverse}"),
                (Some(major), _, minor) => format!("+a={major} +b={}", minor.unwrap_or(major)),
                _ if self.get_code(ELLIPSOID) == Some(7019) => "+ellps=GRS80".to_owned(),
                _ => "+ellps=WGS84".to_owned(),
            };
        let shift =
            self.get_doubles(TO_WGS84).map(|shift| shift.iter().map(f64::to_string).collect::<Vec<_>>().join(","));
        shift.map_or(shape.clone(), |shift| format!("{shape} +towgs84={shift}"))
    }
}

fn get_metres_per_unit(code: u16) -> Option<f64> {
    match code {
        9001 => Some(1.0),
        9002 => Some(super::crs::FOOT_M),
        9003 => Some(super::crs::SURVEY_FOOT_M),
        _ => None,
    }
}
