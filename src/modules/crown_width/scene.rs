//! Builds an inventory from a scene's trees.

use std::collections::HashMap;
use std::path::Path;

use geo::BoundingRect;
use rstar::RTree;
use rstar::primitives::{GeomWithData, Rectangle};

use super::inventory::{DEFAULT_PLOT_NAME, Inventory, InventoryBuilder, InventoryOptions, TreeRecord};
use super::stand::Covariate;
use crate::common::error::Result;
use crate::scene::{
    AttributeFields, Compartment, Estimate, Field, ProvenanceClass, Scene, Sizes, Tree, Vitality, is_tree_in_area,
};

/// The attribute that names a tree's sample plot.
pub(crate) const PLOT_COLUMN: &str = "plot";

/// How a scene's trees map to sample plots and covariates.
pub(crate) struct SceneReader {
    membership: PlotMembership,
    /// The attributes that hold covariates and plot areas.
    pub fields: AttributeFields,
}

enum PlotMembership {
    ByAttribute,
    /// The compartments, and their indices by bounding box.
    ByCompartment(Vec<Compartment>, RTree<GeomWithData<Rectangle<[f64; 2]>, usize>>),
    SinglePlot,
}

impl TreeRecord {
    /// The sizes of `tree`, which is at `index` in its scene.
    pub(crate) fn from_tree(index: usize, tree: &Tree) -> Self {
        let Sizes { height_m, dbh_cm, crown_base_m, crown_base_source } = &tree.sizes;
        Self {
            index,
            dbh_cm: dbh_cm.clone(),
            width_m: Some(Estimate::new(tree.crown.width_m, tree.crown.source.clone())),
            heights_m: [Some(height_m.clone()), Some(Estimate::new(*crown_base_m, crown_base_source.clone()))],
        }
    }
}

impl SceneReader {
    /// The plots are the values of [`PLOT_COLUMN`], or else the compartments, or else the whole scene.
    pub(crate) fn new(Scene { plot, trees }: &Scene) -> Self {
        let membership = if trees.iter().any(|tree| !tree.attributes.get(PLOT_COLUMN).to_string().is_empty()) {
            PlotMembership::ByAttribute
        } else if plot.compartments.is_empty() {
            PlotMembership::SinglePlot
        } else {
            let entries = plot.compartments.iter().enumerate().filter_map(|(index, compartment)| {
                let bounds = compartment.outline.bounding_rect()?;
                Some(GeomWithData::new(Rectangle::from_corners(bounds.min().into(), bounds.max().into()), index))
            });
            PlotMembership::ByCompartment(plot.compartments.clone(), RTree::bulk_load(entries.collect()))
        };
        let stand_variables = Covariate::iter_all().filter(|variable| *variable > Covariate::CrownBaseM);
        let fields: Vec<_> = stand_variables.map(Covariate::to_field).chain([Field::PlotArea]).collect();
        Self { membership, fields: AttributeFields::new(trees, &fields) }
    }

    /// The name of the sample plot that contains `tree`. Of overlapping compartments, the first takes precedence.
    pub(crate) fn find_plot_name(&self, tree: &Tree) -> Option<String> {
        match &self.membership {
            PlotMembership::ByAttribute => {
                Some(tree.attributes.get(PLOT_COLUMN).to_string()).filter(|name| !name.is_empty())
            }
            PlotMembership::SinglePlot => Some(DEFAULT_PLOT_NAME.to_owned()),
            PlotMembership::ByCompartment(compartments, bounds) => {
                let candidates = bounds.locate_all_at_point(tree.position.0.to_array()).map(|entry| entry.data);
                let is_inside = |&index: &usize| is_tree_in_area(&tree.as_parts(), Some(&compartments[index].outline));
                candidates.filter(is_inside).min().map(|index| compartments[index].name.clone())
            }
        }
    }

    /// Groups the live trees of `scene` into sample plots. `source` is named in errors.
    pub(crate) fn build_inventory(
        &self,
        scene: &Scene,
        options: &InventoryOptions,
        source: &Path,
    ) -> Result<Inventory> {
        let Scene { plot: scene_plot, trees } = scene;
        let plot_names: Vec<_> = trees.iter().map(|tree| self.find_plot_name(tree)).collect();
        // `--plot-area` takes precedence over an area that comes from an outline.
        let filter_area = |area_ha: f64| (area_ha > 0.0 && options.plot_area.is_none()).then_some(area_ha);
        let scene_area_ha = filter_area(scene_plot.surveyed_area.area_ha())
            .filter(|_| plot_names.iter().all(|name| *name == plot_names[0]));
        let areas_ha = scene_plot
            .surveyed_area
            .measure_regions_ha(scene_plot.compartments.iter().map(|compartment| &compartment.outline));
        let areas_ha: HashMap<_, _> = (scene_plot.compartments.iter().zip(areas_ha))
            .map(|(compartment, area_ha)| (compartment.name.as_str(), filter_area(area_ha)))
            .collect();
        let (mut builder, mut estimated_count) = (InventoryBuilder::default(), 0);
        for (index, (tree, plot_name)) in trees.iter().zip(&plot_names).enumerate() {
            let Some(plot) =
                plot_name.as_deref().filter(|_| tree.taxon.get_vitality(&scene_plot.library) == Vitality::Live)
            else {
                builder.exclude_tree(if plot_name.is_none() { "for being outside every plot" } else { "as dead" });
                continue;
            };
            let is_dbh_estimated = tree.sizes.dbh_cm.source.class() == ProvenanceClass::Estimated;
            estimated_count += usize::from(is_dbh_estimated && !tree.crown.source.is_modelled());
            let get_number = |field| self.fields.get_number(tree, field);
            let area_ha = get_number(Field::PlotArea).or(areas_ha.get(plot).copied().unwrap_or(scene_area_ha));
            builder.add_tree(
                (plot, area_ha),
                &tree.taxon.name,
                TreeRecord::from_tree(index, tree),
                get_number,
                options,
            );
        }
        let mut inventory = builder.into_inventory(options, source)?;
        if estimated_count > 0 {
            inventory.notes.push(format!(
                "{estimated_count} DBHs were estimated from their crowns, so the fit's errors are underestimated."
            ));
        }
        Ok(inventory)
    }
}
