//! A tree with missing sizes, which are imputed from the species' allometry.

use std::f64::consts::TAU;

use bevy::math::DVec2;
use geo::Polygon;

use super::species::check_sizes;
use super::{Crown, Estimate, LocalFrame, Plot, Position, Provenance, Sizes, Taxon, Tree, TreeId};
use crate::common::error::Result;

/// The DBH used if height, DBH and crown are all `None`.
const DEFAULT_DBH_CM: f64 = 25.0;
const OUTLINE_VERTEX_COUNT: usize = 24;

/// A tree's known values.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "as in `Tree`")]
pub struct PartialTree {
    pub position: DVec2,
    pub taxon: Taxon,
    pub height_m: Option<Estimate>,
    pub dbh_cm: Option<Estimate>,
    pub crown_base_m: Option<Estimate>,
    pub crown: Option<Crown>,
}

impl PartialTree {
    /// Imputes the missing sizes. Returns an error if a size is outside `SIZE_LIMITS`.
    pub fn into_tree(self, id: TreeId, plot: &Plot) -> Result<Tree> {
        let allometry = &plot.library.resolve_name(&self.taxon.name).0.allometry;
        let to_modelled = |value: f64| Estimate::new(value, Provenance::ALLOMETRY);
        let dbh_cm = self.dbh_cm.unwrap_or_else(|| {
            let by_height = self.height_m.as_ref().map(|height_m| allometry.predict_dbh_from_height(height_m.value));
            let by_width = self.crown.as_ref().map(|crown| allometry.predict_dbh_from_crown_width(crown.width_m));
            to_modelled(by_height.or(by_width).unwrap_or(DEFAULT_DBH_CM))
        });
        let mut height_m = self.height_m.unwrap_or_else(|| to_modelled(allometry.predict_height_m(dbh_cm.value)));
        if let Some(base_m) = self.crown_base_m.as_ref().filter(|base_m| base_m.source.is_measured()) {
            height_m = height_m.with_minimum_height(base_m.value);
        }
        let crown = self.crown.unwrap_or_else(|| {
            Crown::from_radii(
                self.position,
                [allometry.predict_crown_width_m(dbh_cm.value) / 2.0; 4],
                &plot.georeference.frame,
                Provenance::ALLOMETRY,
            )
        });
        let crown_base_m = self.crown_base_m.filter(|base_m| base_m.value < height_m.value);
        let Estimate { value: crown_base_m, source: crown_base_source, .. } =
            crown_base_m.unwrap_or_else(|| to_modelled(allometry.predict_crown_base_m(height_m.value)));
        check_sizes(height_m.value, dbh_cm.value, crown.width_m, crown_base_m)?;
        Ok(Tree::new(
            id,
            Position(self.position),
            crown,
            self.taxon,
            Sizes { height_m, dbh_cm, crown_base_m, crown_base_source },
        ))
    }
}

impl Crown {
    /// Creates a crown of four quarter ellipses, with the radii `north`, `east`, `south` and `west` around `stem`.
    pub fn from_radii(
        stem: DVec2,
        [north, east, south, west]: [f64; 4],
        frame: &LocalFrame,
        source: Provenance,
    ) -> Self {
        let compute_vertex = |step: usize| {
            let direction = DVec2::from_angle(TAU * step as f64 / OUTLINE_VERTEX_COUNT as f64);
            let radii_m =
                DVec2::new(if direction.x > 0.0 { east } else { west }, if direction.y > 0.0 { north } else { south });
            (stem + direction * radii_m / frame.metres_per_unit).to_array()
        };
        Self::from_outline(
            Polygon::new((0..OUTLINE_VERTEX_COUNT).map(compute_vertex).collect(), Vec::new()),
            frame,
            source,
        )
    }
}
