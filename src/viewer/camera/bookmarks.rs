//! Named camera poses, stored in a scene's `bookmarks.toml`.

use std::path::Path;

use bevy::prelude::*;
use serde::{Deserialize, Serialize};

use super::{CameraMode, CameraPose};
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::input::read_toml;
use crate::common::output::Output;
use crate::scene::BOOKMARKS_FILE;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::viewer) struct Bookmark {
    pub name: String,
    mode: CameraMode,
    focus_m: [f32; 3],
    yaw_deg: f32,
    pitch_deg: f32,
    reach_m: f32,
}

#[derive(Resource, Clone, Default)]
pub(in crate::viewer) struct Bookmarks(pub Vec<Bookmark>);

#[derive(Serialize, Deserialize)]
struct BookmarksFile {
    format_version: u32,
    #[serde(default)]
    bookmark: Vec<Bookmark>,
}

impl Bookmark {
    pub fn new(name: String, CameraPose { mode, focus, yaw, pitch, distance_m: reach_m }: CameraPose) -> Self {
        Self { name, mode, focus_m: focus.into(), yaw_deg: yaw.to_degrees(), pitch_deg: pitch.to_degrees(), reach_m }
    }

    pub fn to_pose(&self) -> CameraPose {
        let Self { mode, focus_m, yaw_deg, pitch_deg, reach_m, .. } = *self;
        CameraPose {
            mode,
            focus: focus_m.into(),
            yaw: yaw_deg.to_radians(),
            pitch: pitch_deg.to_radians(),
            distance_m: reach_m,
        }
    }
}

impl Bookmarks {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let path = directory.join(BOOKMARKS_FILE);
        if !path.exists() {
            return Ok(default());
        }
        let file: BookmarksFile = read_toml(&path)?;
        check_range("format_version", file.format_version, 1, FORMAT_VERSION).in_file(&path)?;
        match file.bookmark.iter().find(|bookmark| {
            !bookmark.to_pose().compute_eye_position().is_finite()
                || !bookmark.to_pose().compute_forward_direction().is_finite()
        }) {
            Some(bookmark) => Err(Error::file(&path, format!("“{}” has a number that is not finite", bookmark.name))),
            None => Ok(Self(file.bookmark)),
        }
    }

    pub fn save_to_directory(&self, directory: &Path) -> Result<()> {
        let (path, file) = (
            directory.join(BOOKMARKS_FILE),
            BookmarksFile { format_version: FORMAT_VERSION, bookmark: self.0.clone() },
        );
        let output = Output::claim_file(&path, true)?;
        output.write_contents(toml::to_string(&file).in_file(&path)?)?;
        output.publish().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bookmarks_of_release_0_1_0_round_trip_unchanged() {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0/inventory-scene");
        let target = tempfile::tempdir().unwrap();
        Bookmarks::from_directory(&source).unwrap().save_to_directory(target.path()).unwrap();
        let read_table = |directory: &Path| read_toml::<toml::Table>(&directory.join(BOOKMARKS_FILE)).unwrap();
        assert_eq!(read_table(target.path()), read_table(&source));
    }
}
