//! Loads ONNX Runtime's shared library and selects the execution device.

use std::env;
use std::path::PathBuf;
use std::sync::LazyLock;

use ort::environment::Environment;
use ort::ep::{CUDA, CoreML, DirectML, ExecutionProvider, ExecutionProviderDispatch, cuda::ConvAlgorithmSearch};
use ort::session::Session;

use super::engine::InferenceResult;
use super::models::EMBEDDED_TPRN;
use crate::common::error::{Error, Result};

const LIBRARY_VARIABLE: &str = "ORT_DYLIB_PATH";
const DEVICE_VARIABLE: &str = "CROWNSCAPE_DEVICE";
/// Where `pip install --target ~/.crownscape` puts the library.
const USER_LIBRARY_DIRECTORY: &str = ".crownscape/onnxruntime/capi";

static RUNTIME: LazyLock<std::result::Result<Environment, String>> = LazyLock::new(|| {
    let get_default_name = || format!("{}onnxruntime{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX).into();
    let builder =
        ort::init_from(find_user_library().unwrap_or_else(get_default_name)).map_err(|error| error.to_string())?;
    builder.with_telemetry(false).build().map_err(|error| error.to_string())
});

/// The library named by `ORT_DYLIB_PATH`, otherwise the one installed in `USER_LIBRARY_DIRECTORY`.
fn find_user_library() -> Option<PathBuf> {
    let find_installed = || {
        let files = env::home_dir()?.join(USER_LIBRARY_DIRECTORY).read_dir().ok()?.flatten();
        let prefix = format!("{}onnxruntime.", env::consts::DLL_PREFIX);
        files.filter(|file| file.file_name().to_string_lossy().starts_with(&prefix)).map(|file| file.path()).max()
    };
    env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from).or_else(find_installed)
}

/// Whether the system library loads or the user configured one. Failure to load a configured library is an error.
pub(super) fn is_available_or_configured() -> bool {
    find_user_library().is_some() || RUNTIME.is_ok()
}

fn get_runtime() -> Result<&'static Environment> {
    RUNTIME.as_ref().map_err(|cause| {
        Error::System(format!(
            "ONNX Runtime did not load ({cause}); install it with `pip install --no-deps --upgrade --target \
             ~/.crownscape onnxruntime`, set {LIBRARY_VARIABLE} to its shared library, or set CROWNSCAPE_ENGINE=builtin"
        ))
    })
}

/// The device on which ONNX Runtime runs inference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// An NVIDIA GPU.
    Cuda,
    /// Apple's GPU and Neural Engine.
    CoreMl,
    /// Any GPU on Windows.
    DirectMl,
    /// The CPU.
    Cpu,
}

impl Device {
    const PREFERENCE_ORDER: [Self; 4] = [Self::Cuda, Self::CoreMl, Self::DirectMl, Self::Cpu];

    /// The `CROWNSCAPE_DEVICE` value that selects this device.
    pub fn as_str(self) -> &'static str {
        ["cuda", "coreml", "directml", "cpu"][self as usize]
    }

    /// The device named by `CROWNSCAPE_DEVICE`, otherwise the first in `PREFERENCE_ORDER` that can create a session.
    pub(super) fn select_from_environment() -> Result<Self> {
        get_runtime()?;
        let probe_device =
            |device: Self| if device == Self::Cpu { Ok(()) } else { device.create_session(EMBEDDED_TPRN, 1).map(drop) };
        let name = env::var(DEVICE_VARIABLE).unwrap_or_default().to_lowercase();
        if name.is_empty() {
            return Ok(Self::PREFERENCE_ORDER
                .into_iter()
                .find(|&device| probe_device(device).is_ok())
                .unwrap_or(Self::Cpu));
        }
        let device = Self::PREFERENCE_ORDER.into_iter().find(|device| device.as_str() == name);
        let device = device.ok_or_else(|| Error::parameter(DEVICE_VARIABLE, &name, "cuda, coreml, directml or cpu"))?;
        probe_device(device)
            .map(|()| device)
            .map_err(|cause| Error::System(format!("ONNX Runtime cannot use {name}: {cause}")))
    }

    fn build_execution_provider(self) -> InferenceResult<Option<ExecutionProviderDispatch>> {
        let (is_available, provider) = match self {
            // TF32 would change the detections, and an exhaustive algorithm search takes longer than inference on a
            // plot.
            Self::Cuda => {
                let cuda = CUDA::default().with_tf32(false).with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic);
                (CUDA::is_available()?, cuda.build())
            }
            Self::CoreMl => (CoreML::is_available()?, CoreML::default().build()),
            Self::DirectMl => (DirectML::is_available()?, DirectML::default().build()),
            Self::Cpu => return Ok(None),
        };
        if is_available {
            Ok(Some(provider.error_on_failure()))
        } else {
            Err("this ONNX Runtime build has no such execution provider".into())
        }
    }

    pub(super) fn create_session(self, onnx: &[u8], thread_count: usize) -> InferenceResult<Session> {
        let providers = Vec::from_iter(self.build_execution_provider()?);
        let format_error = |error: ort::Error<_>| error.to_string();
        let builder = Session::builder(get_runtime()?)?.with_intra_threads(thread_count).map_err(format_error)?;
        // Spin-waiting would take CPU time from tile decoding, and memory pattern optimisation doubles peak memory.
        let builder = builder
            .with_intra_op_spinning(false)
            .map_err(format_error)?
            .with_memory_pattern(false)
            .map_err(format_error)?;
        Ok(builder.with_execution_providers(providers).map_err(format_error)?.commit_from_memory(onnx)?)
    }
}
