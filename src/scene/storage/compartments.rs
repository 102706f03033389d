//! The `compartments` layer of `trees.gpkg`. Features with the same name form one compartment.

use geo::{Geometry, MapCoords, MultiPolygon, Polygon};

use crate::common::error::{InFile, Result};
use crate::geo::geopackage::{GeoPackageFile, LayerFeature, LayerGeometry};
use crate::geo::{Cell, CellType, Crs, list_polygons};
use crate::scene::{Compartment, Plot};

pub(super) const LAYER: &str = "compartments";
const NAME_COLUMN: &str = "name";

fn read_features(package: &GeoPackageFile) -> Result<Vec<(String, LayerFeature)>> {
    let features = if package.has_layer(LAYER) { package.read_layer(LAYER, &[NAME_COLUMN])? } else { Vec::new() };
    let get_name = |feature: &LayerFeature| match &feature.cells[0] {
        Cell::Empty => feature.fid.to_string(),
        name => name.to_string(),
    };
    Ok(features.into_iter().map(|feature| (get_name(&feature), feature)).collect())
}

/// Returns the layer's CRS, which for a user-added layer may differ from the scene's.
fn get_layer_crs(package: &GeoPackageFile) -> Result<Option<Crs>> {
    if package.has_layer(LAYER) { package.find_main_layer(LAYER).map(|(_, crs)| crs) } else { Ok(None) }
}

fn create_converter(
    package: &GeoPackageFile,
    from: Option<&Crs>,
    to: Option<&Crs>,
) -> Result<impl Fn(&Polygon) -> Polygon + use<>> {
    let convert = Crs::create_conversion(from, to).in_file(package.path())?;
    Ok(move |polygon: &Polygon| polygon.map_coords(|point| convert(point.x_y().into()).to_array().into()))
}

pub(super) fn read_compartments(package: &GeoPackageFile, crs: Option<&Crs>) -> Result<Vec<Compartment>> {
    let to_scene_crs = create_converter(package, get_layer_crs(package)?.as_ref(), crs)?;
    let polygons = read_features(package)?.into_iter().flat_map(|(name, feature)| {
        feature.geometry.into_iter().flat_map(list_polygons).map(move |polygon| (name.clone(), polygon))
    });
    let polygons = polygons.map(|(name, polygon)| (name, to_scene_crs(&polygon)));
    Ok(Compartment::group_by_name(polygons.filter(|(_, polygon)| crate::geo::has_valid_coordinates(polygon))))
}

/// Inserts the compartments of `plot` whose names are not in the layer.
pub(super) fn add_missing_compartments(package: &GeoPackageFile, plot: &Plot) -> Result<()> {
    let stored_names: std::collections::HashSet<_> =
        read_features(package)?.into_iter().map(|(name, _)| name).collect();
    let missing: Vec<_> =
        plot.compartments.iter().filter(|compartment| !stored_names.contains(&compartment.name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if !package.has_layer(LAYER) {
        package.write_layer(
            LAYER,
            LayerGeometry::Polygon,
            plot.georeference.crs.as_ref(),
            &[(NAME_COLUMN, CellType::Text)],
            std::iter::empty(),
        )?;
    }
    package.add_column(LAYER, NAME_COLUMN, CellType::Text)?;
    let to_layer_crs = create_converter(package, plot.georeference.crs.as_ref(), get_layer_crs(package)?.as_ref())?;
    let is_multipart = package.is_multipolygon_layer(LAYER);
    let to_geometry = |polygon: Polygon| -> Geometry {
        if is_multipart { MultiPolygon::from(polygon).into() } else { polygon.into() }
    };
    let polygons =
        missing.iter().flat_map(|Compartment { name, outline }| outline.iter().map(move |polygon| (name, polygon)));
    package.upsert_features(
        LAYER,
        polygons.map(|(name, polygon)| {
            (None, to_geometry(to_layer_crs(polygon)), vec![(NAME_COLUMN, Cell::from_text(name))])
        }),
    )
}

/// Deletes the stored compartments that are absent from `plot` or have a different outline there.
pub(super) fn remove_obsolete_compartments(package: &GeoPackageFile, plot: &Plot) -> Result<()> {
    let mut obsolete = read_compartments(package, plot.georeference.crs.as_ref())?;
    obsolete.retain(|compartment| !plot.compartments.contains(compartment));
    if obsolete.is_empty() {
        return Ok(());
    }
    let features = read_features(package)?
        .into_iter()
        .filter(|(name, _)| obsolete.iter().any(|compartment| compartment.name == *name));
    package.delete_features(LAYER, features.map(|(_, feature)| feature.fid))
}
