//! The kiosk's configuration file: scenes, styling and all UI strings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bevy::prelude::Resource;
use image::RgbaImage;
use serde::{Deserialize, Deserializer};

use crate::common::colour::Srgb;
use crate::common::error::{Error, InFile, Result, check_range};
use crate::common::input::{MAX_DATA_MB, read_bytes, read_toml};
use crate::render::TimeAndWeather;
use crate::scene::Scene;

const FORMAT_VERSION: u32 = 1;

/// The scenes and settings of a kiosk.
#[derive(Resource, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Playlist {
    format_version: u32,
    pub(super) idle_seconds: f32,
    /// If empty, only the keyboard shortcut exits the kiosk.
    pub(super) staff_pin: String,
    pub(super) accent: Srgb,
    logo: Option<PathBuf>,
    font: Option<PathBuf>,
    pub(super) words: KioskLabels,
    /// Display names, keyed by species id or by the species name in the scene.
    pub(super) species: BTreeMap<String, String>,
    pub(super) scene: Vec<PlaylistItem>,
    #[serde(skip)]
    pub(super) logo_image: Option<RgbaImage>,
    #[serde(skip)]
    pub(super) font_bytes: Option<Vec<u8>>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PlaylistItem {
    pub path: PathBuf,
    pub title: String,
    pub caption: String,
    pub seconds: f32,
    #[serde(deserialize_with = "deserialize_day")]
    pub date: Option<u32>,
    pub hour: Option<f32>,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct KioskLabels {
    pub invitation: String,
    pub hint: String,
    pub overview: String,
    pub walk: String,
    pub map: String,
    pub closer: String,
    pub farther: String,
    pub tour: String,
    pub next: String,
    pub height: String,
    pub diameter: String,
    pub crown_width: String,
    pub metres: String,
    pub centimetres: String,
    pub decimal_mark: String,
    pub close: String,
    pub waiting: String,
    pub staff: String,
}

fn deserialize_day<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Option<u32>, D::Error> {
    TimeAndWeather::parse_day(&String::deserialize(deserializer)?).map(Some).map_err(serde::de::Error::custom)
}

impl Default for Playlist {
    fn default() -> Self {
        Self {
            format_version: FORMAT_VERSION,
            idle_seconds: 45.0,
            staff_pin: String::new(),
            accent: Srgb([62, 104, 52]),
            logo: None,
            font: None,
            words: KioskLabels::default(),
            species: BTreeMap::new(),
            scene: Vec::new(),
            logo_image: None,
            font_bytes: None,
        }
    }
}

impl Default for PlaylistItem {
    fn default() -> Self {
        Self {
            path: PathBuf::new(),
            title: String::new(),
            caption: String::new(),
            seconds: 132.0,
            date: None,
            hour: None,
        }
    }
}

impl Default for KioskLabels {
    fn default() -> Self {
        Self {
            invitation: "Touch to explore".into(),
            hint: "Drag to look around. Touch a tree to meet it.".into(),
            overview: "From above".into(),
            walk: "On foot".into(),
            map: "Map".into(),
            closer: "Closer".into(),
            farther: "Farther".into(),
            tour: "Tour".into(),
            next: "Next forest".into(),
            height: "Height".into(),
            diameter: "Trunk diameter".into(),
            crown_width: "Crown width".into(),
            metres: "m".into(),
            centimetres: "cm".into(),
            decimal_mark: ".".into(),
            close: "Close".into(),
            waiting: "One moment, please".into(),
            staff: "Staff code".into(),
        }
    }
}

impl Playlist {
    /// Loads the playlist at `path`. For a scene directory, returns a one-scene playlist; for
    /// `None`, the demo playlist.
    pub fn from_file(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path.filter(|path| Scene::find_directory(path).is_none()) else {
            return Ok(Self {
                scene: vec![PlaylistItem {
                    path: path.map(Path::to_owned).unwrap_or_default(),
                    ..PlaylistItem::default()
                }],
                ..Self::default()
            });
        };
        let mut playlist: Self = read_toml(path)?;
        playlist.validate_fields().in_file(path)?;
        let resolve_path = |relative_path: &PathBuf| path.with_file_name("").join(relative_path);
        playlist.scene.iter_mut().for_each(|item| item.path = resolve_path(&item.path));
        let (logo, font) = (playlist.logo.as_ref().map(resolve_path), playlist.font.as_ref().map(resolve_path));
        playlist.logo_image =
            logo.map(|logo| Ok(image::open(&logo).in_file(&logo)?.thumbnail(800, 400).into_rgba8())).transpose()?;
        playlist.font_bytes = font
            .map(|font| {
                let bytes = read_bytes(&font, MAX_DATA_MB)?;
                skrifa::FontRef::from_index(&bytes, 0)
                    .map_err(|_| Error::file(&font, "is not a TrueType or OpenType font"))?;
                Ok(bytes)
            })
            .transpose()?;
        Ok(playlist)
    }

    fn validate_fields(&self) -> Result<()> {
        check_range("format_version", self.format_version, 1, FORMAT_VERSION)?;
        check_range("idle_seconds", self.idle_seconds, 1.0, 86_400.0)?;
        check_range("the number of [[scene]] entries", self.scene.len(), 1, 10_000)?;
        if !self.staff_pin.bytes().all(|digit| digit.is_ascii_digit()) {
            return Err(Error::parameter("staff_pin", "not all digits", "digits only"));
        }
        self.scene.iter().try_for_each(|item| {
            check_range("the length of a scene's path", item.path.as_os_str().len(), 1, 4096)?;
            check_range("seconds", item.seconds, 1.0, 86_400.0).and(check_range(
                "hour",
                item.hour.unwrap_or(0.0),
                0.0,
                24.0,
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn playlist_of_release_0_1_0_loads_unchanged() {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0");
        let playlist = Playlist::from_file(Some(&directory.join("playlist.toml"))).unwrap();
        assert_eq!(
            (playlist.idle_seconds, &*playlist.staff_pin, playlist.accent.0),
            (45.0, "4711", [0x3e, 0x68, 0x34])
        );
        let [PlaylistItem { path, title, caption, seconds, date, hour }] = &playlist.scene[..] else {
            panic!("expected one scene")
        };
        assert_eq!(
            (path, &**title, &**caption),
            (&directory.join("inventory-scene"), "Urwald", "Seit 300 Jahren ohne Axt.")
        );
        assert_eq!((*seconds, *date, *hour), (132.0, TimeAndWeather::parse_day("10-15").ok(), Some(16.0)));
        assert_eq!((&*playlist.words.invitation, &*playlist.words.decimal_mark), ("Zum Erkunden berühren", ","));
        assert_eq!(playlist.species["norway-spruce"], "Fichte");
    }
}
