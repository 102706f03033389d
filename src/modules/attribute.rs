//! Registration of a module's component as a tree attribute column.

use std::sync::Arc;

use bevy::prelude::*;

use crate::geo::Cell;
use crate::scene::{Attributes, Column, EditHook, EditHooks, Stage};

/// Extends `App` with the registration of tree attributes and edit hooks.
pub trait ModuleAttributes {
    /// Sets the column `name` to `value` of a tree's `C` whenever one is inserted.
    ///
    /// The column appears in the inspector, the colour menu, saved scenes and exports.
    ///
    /// # Panics
    /// If a standard column has that name.
    fn add_tree_attribute<C: Component>(&mut self, name: &str, value: fn(&C) -> Cell) -> &mut Self;

    /// Calls `hook` on each tree that is edited, in the viewer or in a GIS, to update or clear attributes that no
    /// system recomputes.
    fn add_edit_hook(&mut self, hook: EditHook) -> &mut Self;
}

impl ModuleAttributes for App {
    fn add_tree_attribute<C: Component>(&mut self, name: &str, value: fn(&C) -> Cell) -> &mut Self {
        assert!(!Column::is_reserved(name), "{name} is a standard column");
        let name: Arc<str> = name.into();
        // A correction replaces all of a tree's attributes, so the column is also restored after one.
        let queue_attribute = move |insert: On<Insert<(C, Attributes)>>,
                                    mut pending: ResMut<PendingAttributes>,
                                    trees: Query<(&C, &Attributes)>| {
            if let Ok((component, attributes)) = trees.get(insert.entity) {
                let cell = value(component);
                pending.0.extend((*attributes.get(&name) != cell).then(|| (insert.entity, name.clone(), cell)));
            }
        };
        if !self.world().contains_resource::<PendingAttributes>() {
            self.init_resource::<PendingAttributes>()
                .add_systems(Update, write_pending_attributes.after(Stage::Model).before(Stage::Grow));
        }
        self.add_observer(queue_attribute)
    }

    fn add_edit_hook(&mut self, hook: EditHook) -> &mut Self {
        self.world_mut().get_resource_or_init::<EditHooks>().0.push(hook);
        self
    }
}

/// Values that are not yet written to their trees' [`Attributes`].
#[derive(Resource, Default)]
struct PendingAttributes(Vec<(Entity, Arc<str>, Cell)>);

fn write_pending_attributes(world: &mut World) {
    let mut pending = std::mem::take(&mut world.resource_mut::<PendingAttributes>().0);
    pending.sort_by_key(|(entity, ..)| *entity);
    for cells in pending.chunk_by(|a, b| a.0 == b.0) {
        if let Some(mut attributes) = world.get::<Attributes>(cells[0].0).cloned() {
            cells.iter().for_each(|(_, name, cell)| attributes.set(name.clone(), cell.clone()));
            world.entity_mut(cells[0].0).insert(attributes);
        }
    }
}
