//! `crownscape view`

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bevy::math::UVec2;
use serde_json::json;

use super::parse_image_size;
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::image_codec;
use crate::common::output::Output;
use crate::modules::{Host, Outcome, create_progress_bar};
use crate::render::{Quality, TimeAndWeather};
use crate::synth::generate_demo_scene;
use crate::viewer::{Playlist, SceneDocument, Viewer, Viewpoint, select_offscreen_quality};

const FIRST_FRAME_FILE: &str = "00000.png";

/// Explore and correct a scene, run a kiosk, or render images with no display
#[derive(clap::Args)]
#[command(after_help = "Example:\n  crownscape view plot --screenshot walk.png --camera walk")]
pub(super) struct Arguments {
    /// A scene directory or, with --kiosk, a playlist [default: a demo forest]
    scene: Option<PathBuf>,
    /// Write an image instead of opening a window
    #[arg(long, value_name = "F.png", group = "mode")]
    screenshot: Option<PathBuf>,
    /// Write the tour as numbered images into this directory
    #[arg(long, value_name = "DIR", group = "mode")]
    tour: Option<PathBuf>,
    /// The number of tour images
    #[arg(long, value_name = "N", default_value_t = 300, requires = "tour", value_parser = clap::value_parser!(u32).range(1..=99_999))]
    frames: u32,
    /// Benchmark this many frames, with no window
    #[arg(long, value_name = "FRAMES", group = "mode", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    benchmark: Option<u32>,
    /// Tour scenes on a full screen, for visitors to explore
    #[arg(long, group = "mode")]
    kiosk: bool,
    /// The initial camera position
    #[arg(long, value_enum, default_value_t)]
    camera: Viewpoint,
    /// The rendering quality [default: selected for the GPU; at least medium for images]
    #[arg(long, value_enum)]
    quality: Option<Quality>,
    /// The window's or the image's size
    #[arg(long, value_name = "WxH", default_value = "1280x720", value_parser = parse_image_size)]
    size: UVec2,
    /// The date, which sets the sun position and the season [default: midsummer]
    #[arg(long, value_name = "MM-DD", value_parser = TimeAndWeather::parse_day)]
    date: Option<u32>,
    /// The solar time; the sun is highest at 12
    #[arg(long, value_name = "H", default_value_t = TimeAndWeather::default().hour)]
    hour: f32,
}

impl Arguments {
    pub fn run_command(self, host: &Host) -> Result<Outcome> {
        check_range("--hour", self.hour, 0.0, 24.0)?;
        let capture_quality = (self.screenshot.is_some() || self.tour.is_some()).then(select_offscreen_quality);
        let quality = self.quality.or(capture_quality.flatten());
        let time_and_weather = TimeAndWeather { day: self.date, hour: self.hour, ..TimeAndWeather::default() };
        let viewer = Viewer { viewpoint: self.camera, quality, size: self.size, time_and_weather, host: *host };
        let load_document = || {
            self.scene.as_deref().map_or_else(
                || Ok(SceneDocument::from_unsaved_scene(generate_demo_scene(host.seed))),
                SceneDocument::from_path,
            )
        };
        if let Some(path) = &self.screenshot {
            let format = image::ImageFormat::from_path(path).ok().filter(|format| format.writing_enabled());
            let format = format.ok_or_else(|| Error::file(path, "must end in .png or .jpg"))?;
            let output = Output::claim_file(path, host.overwrite)?;
            let (frame_image, triangles) = viewer.create_offscreen_renderer(load_document()?)?.capture_image()?;
            let mut encoded = std::io::Cursor::new(Vec::new());
            frame_image.write_to(&mut encoded, format).in_file(path)?;
            output.write_contents(encoded.into_inner())?;
            output.publish()?;
            return Ok(Outcome {
                summary: format!("Wrote {}.", path.display()),
                json: json!({ "triangles": triangles }),
            });
        }
        if let Some(directory) = &self.tour {
            return write_tour(viewer, load_document, directory, self.frames as usize);
        }
        if let Some(frames) = self.benchmark {
            return run_benchmark(viewer, load_document, frames as usize);
        }
        match self.kiosk {
            true => viewer.run_kiosk(Playlist::from_file(self.scene.as_deref())?)?,
            false => viewer.open_window(load_document()?)?,
        }
        Ok(Outcome { summary: String::new(), json: json!({}) })
    }
}

fn write_tour(
    viewer: Viewer,
    load_document: impl Fn() -> Result<SceneDocument>,
    directory: &Path,
    frames: usize,
) -> Result<Outcome> {
    let format_frame_name = |frame: usize| format!("{frame:05}.png");
    let is_frame = |path: &Path| {
        path.file_stem()
            .and_then(|stem| stem.to_str()?.parse().ok())
            .is_some_and(|frame| path == Path::new(&format_frame_name(frame)))
    };
    let output = Output::claim_directory(directory, viewer.host.overwrite, FIRST_FRAME_FILE)?
        .with_generated_names(is_frame)
        .without_checksums();
    let progress_bar = create_progress_bar("frames");
    progress_bar.set_length(frames as u64);
    viewer.create_offscreen_renderer(load_document()?)?.render_tour(frames, |frame, frame_image| {
        progress_bar.inc(1);
        fs::write(output.path().join(format_frame_name(frame)), image_codec::encode_png(&frame_image))
            .in_file(directory)
    })?;
    output.publish()?;
    Ok(Outcome {
        summary: format!("Wrote {}: {frames} frames.", directory.display()),
        json: json!({ "frames": frames }),
    })
}

fn run_benchmark(viewer: Viewer, load_document: impl Fn() -> Result<SceneDocument>, frames: usize) -> Result<Outcome> {
    let start_time = Instant::now();
    let mut renderer = viewer.create_offscreen_renderer(load_document()?)?;
    renderer.run_benchmark(1)?;
    let (first_frame_s, timings) = (start_time.elapsed().as_secs_f64(), renderer.run_benchmark(frames)?);
    let summary = format!(
        "The first frame took {first_frame_s:.1} s. The median of {frames} more took {:.0} ms and the 99th percentile {:.0} ms, with up to {} triangles.",
        timings.frame_ms_median, timings.frame_ms_p99, timings.triangles
    );
    let mut json = json!(timings);
    json["first_frame_s"] = first_frame_s.into();
    Ok(Outcome { summary, json })
}

pub(super) fn can_open_window() -> bool {
    Viewer::has_display()
}

pub(super) fn open_window(directory: &Path, host: &Host) -> Result<()> {
    Viewer::new(*host).open_window(SceneDocument::from_path(directory)?)
}
