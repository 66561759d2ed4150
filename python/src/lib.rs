//! `downslope._core`: the library's calls, with arrays and errors translated. Its types are in `_core.pyi`.

mod arrays;
mod cluster;
mod device;
mod fit;
mod inputs;
mod model;
mod search;

use std::ffi::OsString;

use downslope::Error;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(downslope, GpuError, PyRuntimeError, "A GPU that was asked for is missing, or has failed.");
pyo3::create_exception!(downslope, DivergenceError, PyValueError, "The learning rate is too large.");
pyo3::create_exception!(downslope, ClusterError, PyRuntimeError, "A cluster has lost rows that it cannot make again.");

fn exception(error: Error) -> PyErr {
    let message = error.help().map_or_else(|| error.to_string(), |help| format!("{error}; {help}"));
    match error {
        Error::NoGpu(_) | Error::Gpu(_) | Error::GpuOutOfMemory => GpuError::new_err(message),
        Error::Cluster(_) => ClusterError::new_err(message),
        Error::Diverged { .. } => DivergenceError::new_err(message),
        Error::Io { cause, .. } => std::io::Error::new(cause.kind(), message).into(),
        _ => PyValueError::new_err(message),
    }
}

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| downslope::cli::run(arguments))
}

/// The GPU adapters, as JSON.
#[pyfunction]
fn adapters(py: Python<'_>) -> String {
    serde_json::json!(py.detach(downslope::adapters)).to_string()
}

/// The number of cores that this process's affinity and CPU quota allow.
#[pyfunction]
fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// threadpoolctl tells this library from others that are called `_core` by this symbol.
#[unsafe(no_mangle)]
extern "C" fn downslope_thread_pool() {}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::cluster::{Part, answer};
    #[pymodule_export]
    use super::device::{DeviceCopy, relabel_bfloat16};
    #[pymodule_export]
    use super::fit::{Fit, fit, leave_one_out, respond, scores};
    #[pymodule_export]
    use super::model::Model;
    #[pymodule_export]
    use super::{ClusterError, DivergenceError, GpuError, adapters, available_cores, main};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
