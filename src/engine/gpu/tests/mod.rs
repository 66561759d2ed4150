//! The shaders against the reference at the edges of their shapes, and failures of the device.

#[path = "../../../../tests/integration/adapter.rs"]
mod adapter;
mod devices;
mod operations;
mod passes;
mod translation;

use std::sync::{Arc, LazyLock};

use super::variant::Variant;
use super::{Gpu, GpuEngine, Loader, adapters};
use crate::data::{Dataset, synthetic};
use crate::engine::PassEngine;
use crate::engine::cpu::Cpu;
use crate::engine::monitor::Monitor;
use crate::engine::tests::{exact, task};
use crate::problem::{Loss, Task};

/// A device of the test's own, which it may change or destroy. `DOWNSLOPE_REQUIRE_MATRIX_UNITS` makes it a failure to have none.
fn open() -> Option<Gpu> {
    let gpu = Gpu::open(&adapter::first_or_skip(adapters())?).unwrap();
    assert!(gpu.abilities.matrix_side.is_some() || std::env::var_os("DOWNSLOPE_REQUIRE_MATRIX_UNITS").is_none());
    Some(gpu)
}

fn cpu() -> Cpu {
    Cpu::new(None).unwrap()
}

fn loader(gpu: &Arc<Gpu>) -> Loader<'_> {
    static MONITOR: LazyLock<Arc<Monitor>> = LazyLock::new(Arc::default);
    Loader { gpu, cpu: cpu(), monitor: &MONITOR, bytes: usize::MAX }
}

fn check(gpu: &Arc<Gpu>, variant: Variant, data: &Dataset<'_>) -> GpuEngine {
    check_task(gpu, variant, &task(data.view(), Loss::Squared), &synthetic::uniform(4, data.columns() + 1), 1e-5)
}

fn check_task(gpu: &Arc<Gpu>, variant: Variant, task: &Task<'_>, parameters: &[f64], tolerance: f64) -> GpuEngine {
    let (x, loss) = (&task.data.x, task.loss);
    let case =
        format!("{variant}, {loss}, on {} x {} {:?} x {}", x.rows(), x.columns(), x.element_type(), task.outputs());
    let mut engine = loader(gpu).with_variant(variant, task).expect(&case);
    let sums = engine.sums(task, parameters).expect(&case);
    let error = sums.error(&exact(task, parameters));
    assert!(error < tolerance, "{case}: {error:e}");
    assert_eq!(engine.sums(task, parameters).unwrap(), sums, "{case} does not repeat");
    engine
}
