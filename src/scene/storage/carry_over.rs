//! Migrates the user's edits from an existing scene to the scene that replaces it, where they still apply.

use std::path::Path;
use std::sync::Arc;

use bevy::prelude::{Command, World};
use geo::Intersects;

use super::{RECORD_FILE, Storage, compartments, record};
use crate::common::output::CommandLog;
use crate::geo::geopackage::GeoPackageFile;
use crate::scene::{Correction, EditHooks, Plot, Provenance, Scene, Tree, ValueGroup, get_tree};

const MIGRATED_GROUPS: [ValueGroup; 4] =
    [ValueGroup::Species, ValueGroup::Height, ValueGroup::Dbh, ValueGroup::CrownBase];

impl Scene {
    /// Copies the user's layers, columns and values from the scene in `directory` to the new scene in `world`.
    ///
    /// Requires the same CRS and overlapping surveyed areas. The old scene is backed up regardless.
    pub fn migrate_user_edits(world: &mut World, directory: &Path) {
        let Some(plot) = world.get_resource::<Plot>().filter(|plot| plot.storage.is_none()) else { return };
        // If the old scene fails to load, migration is skipped.
        let load_old_scene = || Storage::has_user_edits(directory).then(|| Self::load(directory).ok()).flatten();
        let is_same_site = |old: &Self| {
            old.plot.georeference.crs == plot.georeference.crs
                && (plot.georeference.crs.is_some()
                    || old.plot.lineage.sources == plot.lineage.sources && !plot.lineage.sources.is_empty())
                && old.plot.surveyed_area.outline().intersects(plot.surveyed_area.outline())
        };
        let Some(old) = CommandLog::suspend_recording(load_old_scene).filter(is_same_site) else { return };

        let trees: Vec<_> = old.trees.into_iter().filter_map(|old_tree| migrate_tree_edits(world, old_tree)).collect();
        let mut layers = GeoPackageFile::open_read_only(&directory.join(RECORD_FILE))
            .and_then(|package| package.list_layers())
            .unwrap_or_default();
        let has_new_compartments = !plot.compartments.is_empty();
        layers.retain(|name| {
            !(record::LAYERS.contains(&name.as_str()) || has_new_compartments && name == compartments::LAYER)
        });
        let migrated_items = [
            (!trees.is_empty()).then(|| format!("your values and columns of {} trees", trees.len())),
            (!layers.is_empty()).then(|| format!("the layers {}", layers.join(", "))),
        ];
        let migrated_items: Vec<_> = migrated_items.into_iter().flatten().collect();
        if migrated_items.is_empty() {
            return;
        }
        let mut library = (*plot.library).clone();
        for species in old.plot.library.iter().filter(|species| trees.iter().any(|tree| tree.taxon.name == species.id))
        {
            if library.iter().all(|existing| existing.id != species.id) {
                library.add_species((**species).clone());
            }
        }
        world.resource_mut::<Plot>().library = Arc::new(library);
        Correction::put("Carry over", trees).apply(world);
        let mut plot = world.resource_mut::<Plot>();
        plot.lineage.notes.push(format!("Carried over from the previous version: {}.", migrated_items.join(", and ")));
        plot.storage = old.plot.storage.map(|storage| Arc::new(Storage { is_superseded: true, ..(*storage).clone() }));
        if !has_new_compartments {
            plot.compartments = old.plot.compartments;
        }
    }
}

/// Merges the user's values from `old` into the new tree with the same id and position. `None` if that has no effect.
fn migrate_tree_edits(world: &World, mut old: Tree) -> Option<Tree> {
    let new = get_tree(world, old.id).filter(|new| new.position == old.position)?;
    let mut merged = new.clone();
    for group in MIGRATED_GROUPS {
        if group.get_source(&old) == Some(&Provenance::USER) && !group.get_source(&new)?.is_ground_truth() {
            group.copy_values(&old, &mut merged);
        }
    }
    if merged.taxon != new.taxon {
        ValueGroup::Branching.copy_values(&old, &mut merged);
    }
    // The hooks clear the modules' attributes, which describe the old tree.
    old.growth_overrides.profile = None;
    EditHooks::run_hooks(world, &mut old, &ValueGroup::ALL);
    for (name, cell) in old.attributes.iter().filter(|(name, _)| *new.attributes.get(name) == crate::geo::Cell::Empty) {
        merged.attributes.set(name.clone(), cell.clone());
    }
    (merged != new).then_some(merged)
}
