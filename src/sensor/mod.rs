//! CPU-only camera and LiDAR simulation, with an instance label for each pixel and point.
//!
//! Each mesh is rasterised separately into the camera view and the shadow map, and then dropped, so memory
//! scales with image size and not tree count. Shading is deferred, and runs once per sample.

mod camera;
mod lidar;
mod light;
mod optics;
mod preview;
mod renderer;
mod scene_scan;
mod view;

pub use camera::Camera;
pub(crate) use lidar::create_scan_buffer;
pub use lidar::{LidarReturn, simulate_pulses};
pub use light::Daylight;
pub use optics::OpticsSettings;
pub use preview::{PreviewDirection, render_preview};
pub use renderer::{RadianceImage, Silhouette, SoftwareRenderer};
pub(crate) use scene_scan::SceneScan;
pub use view::GBuffer;
