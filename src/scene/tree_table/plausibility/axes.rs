//! Detects swapped axes, and degrees where a projected coordinate system is expected.

use bevy::math::{DVec2, Vec2Swizzles};

use crate::common::statistics::compute_median;
use crate::geo::Crs;

/// A median distance from the centre below this value implies that the unit is not metres.
const MIN_SPREAD: f64 = 0.5;
const MAX_SAMPLED_POINTS: usize = 2000;

fn compute_centre(points: &[DVec2]) -> Option<DVec2> {
    let [x, y] = [0, 1].map(|axis| compute_median(points.iter().map(|point| point[axis])));
    x.zip(y).map(DVec2::from)
}

/// Whether the median non-zero distance of `points` from their centre is too small for metres.
fn is_spread_too_small(points: &[DVec2]) -> bool {
    let Some(centre) = compute_centre(points) else { return false };
    let distances = points.iter().map(|point| point.distance(centre)).filter(|&distance| distance > 0.0);
    // Use a lower threshold for under four points, and for a seedling quadrat near the origin.
    let max_spread = if points.len() < 4 || centre.length() < 2.0 { MIN_SPREAD / 10.0 } else { MIN_SPREAD };
    compute_median(distances).is_some_and(|spread| spread < max_spread)
}

/// Whether coordinates are in the range of degrees, in either order, and too close together to be metres.
pub(crate) fn are_degrees(points: &[DVec2]) -> bool {
    let is_in_range = |centre: DVec2| centre.abs().max_element() <= 180.0 && centre.abs().min_element() <= 90.0;
    compute_centre(points).is_some_and(is_in_range) && is_spread_too_small(points)
}

/// Selects the CRS and axis order that map the coordinates into their expected area.
pub(crate) struct AxisResolver<'a> {
    /// The declared CRS of the coordinates.
    pub source_crs: Option<&'a Crs>,
    /// The CRS to convert them to.
    pub target_crs: Option<&'a Crs>,
    /// Whether a converted point is on the image or scene that the trees belong to, if there is one.
    pub is_on_site: Option<&'a dyn Fn(DVec2) -> bool>,
    /// False if `--column` assigned both axes.
    pub may_swap: bool,
}

type PointConversion = Box<dyn Fn(DVec2) -> DVec2>;

impl AxisResolver<'_> {
    /// Finds the first plausible conversion of `points` to the target CRS, with a note if it overrides the declared CRS
    /// or axis order.
    pub(crate) fn find_conversion(&self, points: &[DVec2]) -> Result<(PointConversion, Option<String>), String> {
        let (wgs84, target_crs) = (Crs::from_epsg(4326), self.target_crs.or(self.source_crs));
        let source_crs = self.source_crs.or(target_crs);
        let is_projected = source_crs.is_none_or(|crs| !crs.is_geographic());
        let are_degrees = is_projected && target_crs.is_some() && are_degrees(points);
        if is_projected && !are_degrees && points.len() >= 4 && is_spread_too_small(points) {
            return Err(format!(
                "has positions within {MIN_SPREAD} units of each other, which cannot be metres; check their unit, or \
                 give --decimal if a separator groups thousands"
            ));
        }
        let Some(centre) = compute_centre(points) else { return Ok((Box::new(|point| point), None)) };
        let is_plausible = |convert: &PointConversion| match self.is_on_site {
            Some(is_on_site) => {
                points.iter().step_by(points.len() / MAX_SAMPLED_POINTS + 1).any(|&point| is_on_site(convert(point)))
            }
            None => convert(centre).is_finite() && target_crs.is_none_or(|crs| crs.is_in_area_of_use(convert(centre))),
        };
        let label = target_crs.map_or("the scene".to_owned(), Crs::format_label);
        let mut interpretations = match are_degrees {
            true => vec![(
                Some(&wgs84),
                Some(format!("The positions are degrees, so they were converted from WGS 84 to {label}.")),
            )],
            false => vec![(source_crs, None)],
        };
        if !is_projected && centre.abs().max_element() > 360.0 {
            interpretations
                .push((target_crs, Some(format!("The positions are not degrees, so they were read in {label}."))));
        }
        for (crs, note) in interpretations {
            let convert = Crs::create_conversion(crs, target_crs)?;
            if is_plausible(&convert) {
                return Ok((convert, note));
            }
            let swapped: PointConversion = Box::new(move |point| convert(point.yx()));
            if self.may_swap && is_plausible(&swapped) {
                let swap_note = format!(
                    "The axes were swapped, as the positions are outside {} in the file's axis order. \
                     Naming both columns with --column prevents that.",
                    if self.is_on_site.is_some() { "the image" } else { &label }
                );
                return Ok((swapped, Some(note.into_iter().chain([swap_note]).collect::<Vec<_>>().join(" "))));
            }
        }
        if are_degrees {
            return Err(format!(
                "has positions in degrees, such as {}, {}, that lie outside {label}; name their columns with --column lon=NAME --column lat=NAME",
                centre.x, centre.y
            ));
        }
        let note = format!("The positions are outside the area of use of {label}. Check --crs and the axis order.");
        Ok((Crs::create_conversion(source_crs, target_crs)?, self.is_on_site.is_none().then_some(note)))
    }
}
