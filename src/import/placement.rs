//! Resolves each row's position and the coordinate system.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bevy::math::{DAffine2, DVec2, Rect};

use super::ImportRequest;
use crate::common::error::{Error, Result, check_range};
use crate::common::statistics::compute_median;
use crate::geo::{AerialImage, Crs};
use crate::scene::{
    CoordinateSpace, Field, Ground, LocalFrame, Plot, SurveyedArea, TreeLocation, TreeLocations, TreeTable, are_degrees,
};

/// Scene space is in `f32`, whose resolution is 4 mm at this distance.
const MAX_DISTANCE_M: f64 = 50_000.0;
const PLOT_GAP_M: f64 = 30.0;
/// The number of plots sampled to detect per-plot local coordinates.
const MAX_COMPARED_PLOTS: usize = 200;

/// The rows' locations on the scene's map.
pub(super) struct Placement {
    /// `None` for a skipped row.
    pub rows: Vec<Option<TreeLocation>>,
    /// The source fields that are redundant with the trees' positions.
    pub consumed_fields: &'static [Field],
    /// Whether the source positions are in image pixels.
    pub is_from_pixels: bool,
    crs: Option<Crs>,
    frame: LocalFrame,
    image: Option<AerialImage>,
}

impl Placement {
    pub fn from_table(table: &mut TreeTable, request: &ImportRequest) -> Result<Self> {
        let mut crs = request.crs.clone().or(table.crs.clone());
        let mut locations = table.read_locations(crs.is_some())?;
        let is_from_pixels = locations.space == CoordinateSpace::Pixels;
        let image_path = match &request.image {
            None if is_from_pixels => find_named_image(table)?,
            given => given.clone(),
        };
        let image = image_path.map(|path| AerialImage::open_file(&path, request.gsd)).transpose()?;
        let image_crs = image.as_ref().and_then(|image| image.georeference.crs.clone());
        if is_from_pixels {
            let map_from_pixel = find_pixel_transform(table, image.as_ref(), request.gsd)?;
            locations.transform_points(|pixel| map_from_pixel.transform_point2(pixel));
            crs = image_crs.or(request.crs.clone());
        } else {
            // The target CRS is the image's, or else `request.crs`.
            let target_crs = image_crs.or(request.crs.clone());
            let source_crs = match locations.space {
                CoordinateSpace::Degrees => Some(Crs::from_epsg(4326)),
                _ => crs.or_else(|| target_crs.is_none().then(|| infer_crs(table, &locations))?),
            };
            let pixel_from_map =
                image.as_ref().map(|image| (image.georeference.map_from_pixel.inverse(), image.size.as_dvec2()));
            let is_on_image = pixel_from_map
                .map(|(transform, size)| move |point| is_within_image(transform.transform_point2(point), size));
            let could_be_pixels = pixel_from_map
                .is_some_and(|(_, size)| locations.list_stems().iter().all(|&stem| is_within_image(stem, size)));
            let is_on_site = is_on_image.as_ref().map(|is_on_image| is_on_image as &dyn Fn(DVec2) -> bool);
            table.convert_locations(&mut locations, [source_crs.as_ref(), target_crs.as_ref()], is_on_site)?;
            if is_on_site.is_some_and(|is_on_site| !locations.list_stems().into_iter().any(is_on_site)) {
                let remedy = match could_be_pixels {
                    true => "if its positions are pixels, give --column col=NAME --column row=NAME",
                    false => "check that both are in one coordinate system, or give --crs",
                };
                return Err(Error::file(table.path(), format!("has no tree on the image; {remedy}")));
            }
            crs = target_crs.or(source_crs);
        }

        let frame = make_frame(table, &locations, crs.as_ref(), image.as_ref())?;
        let is_far = |location: &mut TreeLocation| {
            !((location.stem - frame.origin) * frame.metres_per_unit).abs().cmplt(DVec2::splat(MAX_DISTANCE_M)).all()
        };
        for (row, location) in locations.rows.iter_mut().enumerate() {
            if location.take_if(is_far).is_some() {
                table.exclude_row(row, "over 50 km from the others; --plot takes one plot");
            }
        }
        let mut absorbed_fields = if is_from_pixels { &[] } else { table.get_location_fields() };
        if crs.is_none() && image.is_none() {
            table.notes.add_sentence(
                "Positions are taken as local metres, with y to the north. --crs places them on the map.",
            );
            if arrange_plots_on_grid(table, &mut locations.rows) {
                table.notes.add_sentence("The plots' coordinates overlap, so they are laid side by side from west to east. --plot takes one.");
                absorbed_fields = &[];
            }
        }
        Ok(Self { rows: locations.rows, consumed_fields: absorbed_fields, is_from_pixels, crs, frame, image })
    }

    /// Creates a plot with the georeference and, if `image` is set, the ground image and its footprint.
    pub fn make_plot(&self, request: &ImportRequest) -> Result<Plot> {
        let (ground, footprint) = self.image.as_ref().map_or(
            Ok((Ground::from_bounds(Rect::new(-1.0, -1.0, 1.0, 1.0), &self.frame), geo::MultiPolygon::empty())),
            Ground::from_image,
        )?;
        let mut plot = Plot::new(self.frame, ground, SurveyedArea::new(footprint, &self.frame), request.seed);
        plot.georeference.crs = self.crs.clone();
        plot.imagery.map_from_source = self.image.as_ref().map(|image| image.georeference.map_from_pixel);
        plot.imagery.is_available = self.image.is_some();
        plot.lineage.sources = vec![request.path.file_name().unwrap_or_default().to_string_lossy().into_owned()];
        Ok(plot)
    }
}

fn is_within_image(pixel: DVec2, size: DVec2) -> bool {
    pixel.cmpge(DVec2::ZERO).all() && pixel.cmple(size).all()
}

fn find_pixel_transform(table: &TreeTable, image: Option<&AerialImage>, gsd_m: Option<f64>) -> Result<DAffine2> {
    gsd_m.map(|gsd_m| check_range("--gsd", gsd_m, 0.001, 10.0)).transpose()?;
    let scale = gsd_m.map(|gsd_m| DAffine2::from_scale(DVec2::new(gsd_m, -gsd_m)));
    let remedy = if table.has_fields(&[Field::Image]) { "; if they are metres, give --column image=" } else { "" };
    image.map(|image| image.georeference.map_from_pixel).or(scale).ok_or_else(|| {
        Error::file(table.path(), format!("has positions in pixels; give their --image, or its --gsd{remedy}"))
    })
}

fn make_frame(
    table: &TreeTable,
    locations: &TreeLocations,
    crs: Option<&Crs>,
    image: Option<&AerialImage>,
) -> Result<LocalFrame> {
    let make_out_of_range_error = || {
        let label = crs.map_or("any coordinate system".to_owned(), Crs::format_label);
        Error::file(table.path(), format!("has positions outside {label}; check --crs and the axis order"))
    };
    let [x, y] = [0, 1].map(|axis| compute_median(locations.rows.iter().flatten().map(|location| location.stem[axis])));
    let origin = DVec2::from(x.zip(y).ok_or_else(make_out_of_range_error)?);
    let scale = crs.map(|crs| crs.compute_metres_per_unit(origin).ok_or_else(make_out_of_range_error)).transpose()?;
    let metres_per_unit = image.map(|image| image.georeference.metres_per_unit).or(scale).unwrap_or(DVec2::ONE);
    Ok(LocalFrame { origin, metres_per_unit })
}

/// Returns the image in DeepForest's `image_path` column, if it exists in the table's directory.
fn find_named_image(table: &TreeTable) -> Result<Option<PathBuf>> {
    let mut names = table.iter_rows().filter_map(|row| table.get_text(row, Field::Image));
    let first = names.next();
    if names.any(|name| Some(name) != first) {
        let problem = "has pixels of several images; take one, as in --column plot=image_path --plot a.tif";
        return Err(Error::file(table.path(), problem));
    }
    Ok(first.map(|name| table.path().with_file_name(name)).filter(|path| path.is_file()))
}

/// The UTM zone in which a row's degrees project to its x and y, in either order; or WGS 84, if x and y are degrees.
fn infer_crs(table: &mut TreeTable, locations: &TreeLocations) -> Option<Crs> {
    let pair = table.iter_rows().find_map(|row| Some((table.get_degrees(row)?, locations.rows[row].as_ref()?.stem)));
    let zone = pair.and_then(|(degrees, stem)| {
        let crs = Crs::from_epsg(if degrees.y < 0.0 { 32701 } else { 32601 } + ((degrees.x + 180.0) / 6.0) as u32 % 60);
        let projected = Crs::create_conversion(Some(&Crs::from_epsg(4326)), Some(&crs)).ok()?(degrees);
        [stem, DVec2::new(stem.y, stem.x)].iter().any(|stem| projected.distance(*stem) < 2.0).then_some(crs)
    });
    let crs = zone.or_else(|| are_degrees(&locations.list_stems()).then(|| Crs::from_epsg(4326)))?;
    table
        .notes
        .add_sentence(format!("The positions fit {}, which is assumed. --crs names another.", crs.format_label()));
    Some(crs)
}

/// Moves the plots onto a grid if each has local coordinates, and returns whether it did.
fn arrange_plots_on_grid(table: &TreeTable, rows: &mut [Option<TreeLocation>]) -> bool {
    let get_plot = |row: usize| table.get_text(row, Field::Plot);
    let mut boxes = BTreeMap::new();
    for (row, stem) in rows.iter().enumerate().filter_map(|(row, location)| Some((row, location.as_ref()?.stem))) {
        let [low, high] = boxes.entry(get_plot(row)).or_insert([stem; 2]);
        (*low, *high) = (low.min(stem), high.max(stem));
    }
    let named = boxes.iter().filter(|(name, _)| name.is_some());
    let compared: Vec<_> = named.map(|(_, corners)| *corners).take(MAX_COMPARED_PLOTS).collect();
    let is_overlaid = |bounds: &&[DVec2; 2]| {
        let centre = bounds[0].midpoint(bounds[1]);
        compared.iter().filter(|[low, high]| centre.cmpge(*low).all() && centre.cmple(*high).all()).count() > 1
    };
    if 2 * compared.iter().filter(is_overlaid).count() < compared.len().max(1) {
        return false;
    }
    let pitch = boxes.values().map(|[low, high]| high - low).fold(DVec2::ZERO, DVec2::max).ceil() + PLOT_GAP_M;
    let column_count = (boxes.len() as f64).sqrt().ceil() as usize;
    let to_cell = |index: usize| DVec2::new((index % column_count) as f64, -((index / column_count) as f64));
    let shifts: BTreeMap<_, _> = boxes
        .iter()
        .enumerate()
        .map(|(index, (name, [low, _]))| (*name, pitch * to_cell(index) - low.floor()))
        .collect();
    for (row, location) in rows.iter_mut().enumerate().filter_map(|(row, location)| Some((row, location.as_mut()?))) {
        let shift = shifts[&get_plot(row)];
        location.transform_points(&|point| point + shift);
    }
    true
}
