//! Checking and timing this machine's engines: what `downslope verify` and `downslope bench` run.

mod bench;
mod jobs;
mod verify;

pub use bench::{Bench, Measurement, ShapeResult, Timing, Workload};
pub use jobs::{GpuJob, JobResult};
pub use verify::{Check, built_in_shapes, verify, verify_losses, verify_shape};

/// The CPU engine's threads and instruction set, such as "8 threads, AVX2".
///
/// # Errors
/// If `threads` is out of range.
pub fn cpu_name(threads: Option<usize>) -> crate::Result<String> {
    Ok(crate::engine::cpu::Cpu::new(threads)?.name())
}
