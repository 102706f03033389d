//! A LAS file's coordinate system and units.

use bevy::math::{DVec2, DVec3, Vec3Swizzles};
use las::Header;

use crate::geo::{Crs, GeoKeys, infer_height_unit_m, wkt};

fn read_geo_keys(header: &Header) -> GeoKeys {
    let get_record_data =
        |id| header.all_vlrs().find(|record| record.record_id == id).map_or(&[][..], |record| &record.data);
    let [directory, numbers, text] = GeoKeys::TAGS.map(get_record_data);
    GeoKeys {
        directory: directory.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect(),
        double_params: numbers.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect(),
        ascii_params: String::from_utf8_lossy(text).into_owned(),
    }
}

fn read_wkt(header: &Header) -> String {
    String::from_utf8_lossy(header.get_wkt_crs_bytes().unwrap_or_default()).trim_end_matches('\0').to_owned()
}

pub(super) fn read_crs(header: &Header) -> Option<Crs> {
    Crs::parse(&read_wkt(header)).or_else(|| read_geo_keys(header).to_crs())
}

/// Metres per unit on each axis at `point`. Without a declared vertical unit, z is in feet if x and y are.
pub(super) fn compute_metres_per_unit(header: &Header, crs: Option<&Crs>, point: DVec3) -> DVec3 {
    let (keys, text) = (read_geo_keys(header), read_wkt(header));
    let declared_unit_m =
        DVec2::splat(wkt::parse_horizontal_unit_m(&text).or(keys.get_horizontal_unit_m()).unwrap_or(1.0));
    let horizontal_unit_m = crs.and_then(|crs| crs.compute_metres_per_unit(point.xy())).unwrap_or(declared_unit_m);
    horizontal_unit_m.extend(
        wkt::parse_vertical_unit_m(&text)
            .or(keys.get_vertical_unit_m())
            .unwrap_or(infer_height_unit_m(horizontal_unit_m.x)),
    )
}
