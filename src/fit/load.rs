//! Checking a data set, and putting it on the device that suits the fit.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use super::{Solver, Trainer};
use crate::Result;
use crate::data::{Dataset, Occupied, Offset, Precision};
use crate::engine::choice::{Choice, Job, OpenGpu};
use crate::engine::cpu::Cpu;
use crate::engine::gpu::{Adapter, DeviceCopy, Gpu, adapters};
use crate::engine::{Device, GpuPolicy, Resident};
use crate::objective::expected_work;
use crate::problem::{Loss, Task, prepare};
use crate::solver::{Accuracy, Polish};

/// The distance of J from its optimum, relative to J, that solver `auto` promises for each type of data.
const F32_TOLERANCE: f64 = 1e-9;
const F64_TOLERANCE: f64 = 1e-13;

/// Passes over up to this many values, in up to this many columns, cost so little that they are fitted as `f64`.
const SMALL_VALUES: usize = 1 << 18;
const SMALL_WIDTH: usize = 256;

/// The last digits take half as many steps again, which shows once the rows times the parameters exceed this.
const TINY_WORK: usize = 1 << 17;

/// A data set that has been checked, measured and, for a GPU, uploaded. It can serve many fits of one loss.
pub struct Loaded<'a> {
    pub(crate) resident: Resident<'a>,
    /// The columns that it holds.
    pub(crate) occupied: Occupied,
    /// If the data was a selection of the rows that a GPU holds: those rows.
    pub(super) selection: Option<Cow<'a, [usize]>>,
    /// The column of the offsets, which may since have been taken off the targets.
    pub(super) offset: Option<Offset>,
    pub(super) loss: Loss,
    /// The time spent on it that no report has counted yet.
    pub(super) unreported: Duration,
}

impl Loaded<'_> {
    /// The sum of the weights of the rows.
    pub fn total_weight(&self) -> f64 {
        self.resident.task.global.map_or(self.resident.task.data.total_weight(), |global| global.weight)
    }
}

impl Trainer {
    /// Checks `data` and puts it on this trainer's device, for [`fit_loaded`](Self::fit_loaded).
    ///
    /// # Errors
    /// As [`fit`](Self::fit), divergence aside.
    pub fn load<'a>(&self, data: &'a Dataset<'a>) -> Result<Loaded<'a>> {
        let started = Instant::now();
        let (solver, cpu) = (self.check()?, Cpu::new(self.threads)?);
        self.check_for(data)?;
        // Mini-batches are drawn from all rows, whatever their weights.
        let may_use_copy = !matches!(self.device, Device::Cpu | Device::Reference)
            && self.batch_size.is_none()
            && DeviceCopy::of(&data.x).is_some();
        let (mut prepared, selection) = prepare(data, self.loss, cpu.threads)?.unselected(may_use_copy)?;
        let occupied = Occupied::narrow(&mut prepared).unwrap_or_default();
        let outline = Task::outline(prepared, self.loss);
        self.check_inference(outline.outputs() * (data.columns() + 1))?;
        let choice = self.choose(
            &outline,
            outline.data.rows(),
            self.expected_work(solver, &outline),
            cpu,
            open_gpu(&outline),
            adapters,
        )?;
        let resident = Resident::load(outline, cpu, self.arithmetic_for(data), choice, &self.gpu_policy())?;
        Ok(Loaded {
            resident,
            occupied,
            selection,
            offset: data.offset(),
            loss: self.loss,
            unreported: started.elapsed(),
        })
    }

    /// The device that suits so many `passes` and `gram_flops` over so many `rows` like those of `task`.
    pub(super) fn choose(
        &self,
        task: &Task<'_>,
        rows: usize,
        (passes, gram_flops): (usize, f64),
        cpu: Cpu,
        open: Option<OpenGpu>,
        adapters: impl FnOnce() -> Vec<Adapter>,
    ) -> Result<Choice> {
        let x = &task.data.x;
        let scaled = |own: usize| (own as f64 * rows as f64 / x.rows() as f64) as usize;
        let job = Job {
            rows,
            columns: x.columns(),
            outputs: task.outputs(),
            entries: x.is_sparse().then(|| scaled(x.stored())),
            bytes: scaled(x.bytes()),
            is_double: x.precision() == Precision::F64,
            passes,
            gram_flops,
            threads: cpu.threads.count(),
        };
        match (self.device, self.batch_size) {
            (Device::Auto, Some(_)) => Ok(Choice::Cpu("mini-batches run on the CPU")),
            (device, _) => job.place(device, open, adapters),
        }
    }

    pub(super) fn gpu_policy(&self) -> GpuPolicy {
        GpuPolicy {
            bytes: self.max_gpu_memory,
            may_fall_back: self.device == Device::Auto,
            interruption: self.interruption.clone(),
        }
    }

    /// The narrowest arithmetic that the CPU may use.
    pub(super) fn arithmetic_for(&self, data: &Dataset<'_>) -> Precision {
        if self.device == Device::Reference { Precision::F64 } else { self.precision_for(data) }
    }

    pub(super) fn precision_for(&self, data: &Dataset<'_>) -> Precision {
        self.precision.unwrap_or(data.x.precision())
    }

    pub(super) fn accuracy_for(&self, task: &Task<'_>) -> Accuracy {
        if let Some(tolerance) = self.tol_gap {
            return Accuracy { tolerance, polish: Polish::None };
        }
        let values = task.data.rows() * task.width();
        // A cluster's problem never counts as small: its rows are not at hand.
        let is_small =
            task.global.is_none() && values * task.outputs().div_ceil(4) <= SMALL_VALUES && task.width() <= SMALL_WIDTH;
        let is_double = is_small || self.precision_for(&task.data) == Precision::F64;
        Accuracy {
            tolerance: if is_double { F64_TOLERANCE } else { F32_TOLERANCE },
            polish: match is_small {
                true if self.is_least_squares() || values * task.outputs() <= TINY_WORK => Polish::Parameters,
                true => Polish::Value,
                false => Polish::None,
            },
        }
    }

    /// Whether the problem is least squares, with or without a ridge.
    pub(super) fn is_least_squares(&self) -> bool {
        self.loss == Loss::Squared && self.definition.penalty.l1 == 0.0 && !self.definition.positive
    }

    /// The iterations of solver `Gd`. It is a guess if only the tolerance stops it.
    pub(super) fn expected_descent(&self) -> usize {
        let typical = if self.stop_rule(Self::TOLERANCE).gradient > 0.0 { 300 } else { usize::MAX };
        self.stop_rule(0.0).max_iterations.min(typical).saturating_mul(self.learning_rates.len().max(1))
    }

    /// The passes, and the arithmetic of the Gram matrices, that a GPU could take over. The last few passes, in `f64`, are the CPU's on either device.
    fn expected_work(&self, solver: Solver, task: &Task<'_>) -> (usize, f64) {
        let (passes, gram_flops) = match solver {
            Solver::Auto => expected_work(task, self.definition, F32_TOLERANCE),
            Solver::Gd => (self.expected_descent(), 0.0),
        };
        if self.expected_fits > 0 && self.sums_by_fold(task) {
            let is_single = self.precision_for(&task.data) == Precision::F32 && !task.data.x.is_sparse();
            return (
                passes,
                gram_flops + f64::from(is_single) * task.data.rows() as f64 * (task.width() as f64).powi(2),
            );
        }
        // A fit along a path starts near its end, and takes about half the passes.
        (passes.saturating_mul(1 + self.expected_fits / 2), gram_flops)
    }
}

/// The GPU that holds the rows of `task`, or else the best that is open.
fn open_gpu(task: &Task<'_>) -> Option<OpenGpu> {
    let holder = DeviceCopy::of(&task.data.x).map(|copy| copy.rows.gpu().clone());
    let has_rows = holder.is_some();
    let gpu = holder.or_else(|| Gpu::already_open().into_iter().min_by_key(|gpu| gpu.adapter.index))?;
    Some(OpenGpu {
        adapter: gpu.adapter.clone(),
        has_kernels: gpu.has_kernels_for(task.data.columns(), task.outputs()),
        has_rows,
    })
}
