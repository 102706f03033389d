//! Selects the default render quality from the graphics adapter.

use bevy::prelude::default;
use wgpu::DeviceType;

use crate::common::error::{Error, Result};
use crate::render::Quality;

pub(super) fn select_window_quality() -> Result<Quality> {
    Ok(match query_adapter_type()? {
        DeviceType::Cpu => Quality::Low,
        DeviceType::DiscreteGpu => Quality::High,
        _ => Quality::Medium,
    })
}

/// Selects the quality for offscreen rendering, where a frame may take seconds. `None` if there is no adapter.
pub fn select_offscreen_quality() -> Option<Quality> {
    query_adapter_type()
        .ok()
        .map(|device_type| if device_type == DeviceType::Cpu { Quality::Medium } else { Quality::High })
}

/// Returns the device type of the adapter that Bevy will select. Called before Bevy, which panics with no adapter.
fn query_adapter_type() -> Result<DeviceType> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let options = wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..default() };
    bevy::tasks::block_on(instance.request_adapter(&options)).map(|adapter| adapter.get_info().device_type).map_err(|_| {
        let hint = "install your GPU's Vulkan driver, or a software one: on Debian and Ubuntu, the package mesa-vulkan-drivers";
        Error::System(format!("no graphics adapter was found; {hint}"))
    })
}
