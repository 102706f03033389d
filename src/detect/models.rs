//! The two trained networks, either embedded in the binary or loaded from `--models`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::common::error::{Error, InFile, Result, check_range};

static EMBEDDED_CROWNS: &[u8] = include_bytes!("../../assets/models/crowns.onnx");
pub(super) static EMBEDDED_TPRN: &[u8] = include_bytes!("../../assets/models/tprn.onnx");

/// The crown network's settings, written by training.
#[derive(Deserialize)]
pub(super) struct CrownSettings {
    pub name: String,
    #[serde(default)]
    pub design: NetworkArchitecture,
    /// The ground sample distance of the training images.
    pub gsd_m: f64,
    pub score_threshold: f32,
    /// The IoU threshold for non-maximum suppression.
    pub rival_iou: f32,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub(super) enum NetworkArchitecture {
    #[default]
    #[serde(rename = "dense")]
    Dense,
    #[serde(rename = "mask-r-cnn")]
    MaskRcnn,
}

#[derive(Deserialize)]
pub(super) struct TprnSettings {
    pub name: String,
    /// Names of the Weber–Penn parameters that follow the sizes and class scores in the output.
    #[serde(default)]
    pub parameters: Vec<String>,
    /// The number of branch points that follow the parameters in the output.
    #[serde(default)]
    pub limbs: u8,
}

pub(super) struct OnnxModel<Settings> {
    /// Identifies the network in error messages.
    pub path: PathBuf,
    pub onnx: Cow<'static, [u8]>,
    pub settings: Settings,
}

impl<Settings: DeserializeOwned> OnnxModel<Settings> {
    fn load(directory: Option<&Path>, file_name: &str, onnx: &'static [u8], settings: &str) -> Result<Self> {
        let Some(path) = directory.map(|directory| directory.join(file_name)).filter(|path| path.is_file()) else {
            let settings = toml::from_str(settings).expect("embedded settings are valid");
            return Ok(Self { path: file_name.into(), onnx: onnx.into(), settings });
        };
        let settings_path = path.with_extension("toml");
        let settings = toml::from_str(&fs::read_to_string(&settings_path).in_file(&settings_path)?);
        Ok(Self { onnx: fs::read(&path).in_file(&path)?.into(), settings: settings.in_file(&settings_path)?, path })
    }
}

pub(super) struct DetectionModels {
    pub crowns: OnnxModel<CrownSettings>,
    pub tprn: OnnxModel<TprnSettings>,
}

impl DetectionModels {
    /// Loads each network from `directory` if its file exists there, otherwise uses the embedded one.
    pub fn load(directory: Option<&Path>) -> Result<Self> {
        let has_no_models =
            |directory: &&Path| !["crowns.onnx", "tprn.onnx"].iter().any(|file| directory.join(file).is_file());
        if let Some(directory) = directory.filter(has_no_models) {
            return Err(Error::file(directory, "contains neither crowns.onnx nor tprn.onnx"));
        }
        let models = Self {
            crowns: OnnxModel::load(
                directory,
                "crowns.onnx",
                EMBEDDED_CROWNS,
                include_str!("../../assets/models/crowns.toml"),
            )?,
            tprn: OnnxModel::load(
                directory,
                "tprn.onnx",
                EMBEDDED_TPRN,
                include_str!("../../assets/models/tprn.toml"),
            )?,
        };
        check_range("gsd_m", models.crowns.settings.gsd_m, 0.01, 1.0)
            .in_file(&models.crowns.path.with_extension("toml"))?;
        Ok(models)
    }

    /// Each network's name, keyed by role, for the scene's metadata.
    pub fn get_names_by_role(&self) -> BTreeMap<String, String> {
        [("crowns".into(), self.crowns.settings.name.clone()), ("sizes".into(), self.tprn.settings.name.clone())].into()
    }
}
