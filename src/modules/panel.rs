//! Registration of a module's tab in the viewer's side panel.

use bevy::ecs::system::SystemId;
use bevy::prelude::*;
use bevy_egui::egui::Ui;

#[derive(Resource, Default)]
pub(crate) struct PanelRegistry(pub Vec<(&'static str, SystemId<InMut<'static, Ui>>)>);

/// Extends `App` with the registration of viewer panels.
pub trait ModulePanels {
    /// `system` takes `InMut<Ui>` first, and runs each frame that its tab is open.
    fn add_panel<M>(
        &mut self,
        name: &'static str,
        system: impl IntoSystem<InMut<'static, Ui>, (), M> + 'static,
    ) -> &mut Self;
}

impl ModulePanels for App {
    fn add_panel<M>(
        &mut self,
        name: &'static str,
        system: impl IntoSystem<InMut<'static, Ui>, (), M> + 'static,
    ) -> &mut Self {
        let system = self.register_system(system);
        self.world_mut().get_resource_or_init::<PanelRegistry>().0.push((name, system));
        self
    }
}
