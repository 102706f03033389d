//! Runs ONNX networks: on ONNX Runtime where its library is present, else on the built-in tract.

use std::sync::{Arc, Mutex};
use std::{env, fmt};

use ort::session::{Session, SessionInputValue};
use tract_onnx::prelude::*;

use super::onnx_runtime::{self, Device};
use crate::common::error::{Error, Result};

const ENGINE_VARIABLE: &str = "CROWNSCAPE_ENGINE";

/// The inference engine. All engines detect the same trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// tract, statically linked.
    Builtin,
    /// ONNX Runtime, loaded from its shared library.
    OnnxRuntime(Device),
}

impl Engine {
    /// The engine named by `CROWNSCAPE_ENGINE`. The default is ONNX Runtime if its library loads, otherwise tract.
    pub fn select_from_environment() -> Result<Self> {
        match env::var(ENGINE_VARIABLE).unwrap_or_default().to_lowercase().as_str() {
            "" if !onnx_runtime::is_available_or_configured() => Ok(Self::Builtin),
            "builtin" => Ok(Self::Builtin),
            "" | "onnxruntime" => Device::select_from_environment().map(Self::OnnxRuntime),
            other => Err(Error::parameter(ENGINE_VARIABLE, other, "builtin or onnxruntime")),
        }
    }

    /// The `CROWNSCAPE_ENGINE` value that selects this engine.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Builtin => "builtin",
            Self::OnnxRuntime(_) => "onnxruntime",
        }
    }

    /// The device that runs inference.
    pub fn get_device(self) -> Device {
        if let Self::OnnxRuntime(device) = self { device } else { Device::Cpu }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Builtin => write!(formatter, "the built-in engine"),
            Self::OnnxRuntime(device) => write!(formatter, "ONNX Runtime ({})", device.as_str()),
        }
    }
}

pub(super) type InferenceResult<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How threads share ONNX Runtime sessions. A session runs one inference at a time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SessionSharing {
    /// One session uses every core, so memory for a large input is allocated only once.
    Shared,
    /// One session per thread, because a small input cannot saturate several cores.
    PerThread,
}

enum Backend {
    Tract(Arc<TypedRunnableModel>),
    SharedSession(Mutex<Session>),
    SessionPool(Mutex<Vec<Session>>),
}

/// A network compiled for fixed input shapes.
pub(super) struct Network<'a> {
    onnx: &'a [u8],
    input_shapes: Vec<Vec<usize>>,
    backend: Backend,
}

impl<'a> Network<'a> {
    pub fn new(
        engine: Engine,
        onnx: &'a [u8],
        shapes: Vec<Vec<usize>>,
        sharing: SessionSharing,
    ) -> InferenceResult<Self> {
        let backend = match engine {
            Engine::OnnxRuntime(Device::Cpu) if sharing == SessionSharing::PerThread => {
                Backend::SessionPool(Mutex::default())
            }
            Engine::OnnxRuntime(device) => {
                Backend::SharedSession(device.create_session(onnx, rayon::current_num_threads())?.into())
            }
            Engine::Builtin => {
                let mut model = tract_onnx::onnx().with_ignore_output_shapes(true).model_for_read(&mut &*onnx)?;
                for (input, shape) in shapes.iter().enumerate() {
                    model.set_input_fact(input, f32::fact(shape).into())?;
                }
                Backend::Tract(model.into_optimized()?.into_runnable()?)
            }
        };
        Ok(Self { onnx, input_shapes: shapes, backend })
    }

    /// The network's first output, flattened.
    pub fn run_inference(&self, inputs: &[&[f32]]) -> InferenceResult<Vec<f32>> {
        let iter_inputs = || self.input_shapes.iter().zip(inputs);
        let run_session = |session: &mut Session| -> InferenceResult<_> {
            let tensors = iter_inputs().map(|(shape, values)| {
                ort::value::TensorRef::from_array_view((shape.clone(), *values)).map(SessionInputValue::from)
            });
            Ok(session.run(&*tensors.collect::<ort::Result<Vec<_>>>()?)?[0].try_extract_tensor::<f32>()?.1.to_vec())
        };
        match &self.backend {
            Backend::Tract(plan) => {
                let tensors = iter_inputs().map(|(shape, values)| Tensor::from_shape(shape, values).map(TValue::from));
                let outputs = plan.run(tensors.collect::<TractResult<_>>()?)?;
                Ok(outputs[0].try_as_plain_ram()?.as_slice()?.to_vec())
            }
            Backend::SharedSession(session) => run_session(&mut session.lock().expect("the mutex is not poisoned")),
            Backend::SessionPool(pool) => {
                let pooled_session = pool.lock().expect("the mutex is not poisoned").pop();
                let mut session = pooled_session.map_or_else(|| Device::Cpu.create_session(self.onnx, 1), Ok)?;
                let output = run_session(&mut session);
                pool.lock().expect("the mutex is not poisoned").push(session);
                output
            }
        }
    }
}
