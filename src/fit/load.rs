//! Checking a data set, and putting it on the device that suits the fit.

use std::time::{Duration, Instant};

use super::{Solver, Trainer};
use crate::Result;
use crate::data::{Dataset, Occupied, Offset, Precision};
use crate::engine::choice::{Choice, Job};
use crate::engine::cpu::Cpu;
use crate::engine::gpu::{Adapter, adapters};
use crate::engine::{Device, Resident};
use crate::objective::expected_passes;
use crate::problem::{Loss, Task, prepare};
use crate::solver::Accuracy;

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
        let mut prepared = prepare(data, self.loss, cpu.threads)?;
        let occupied = Occupied::narrow(&mut prepared).unwrap_or_default();
        let resident = Resident::on_cpu(prepared, self.loss, cpu, self.arithmetic_for(data))?;
        self.check_inference(resident.task.outputs() * (data.columns() + 1))?;
        let passes = self.expected_passes(solver, &resident);
        let resident = self.place(resident, data.rows(), passes, adapters)?;
        Ok(Loaded { resident, occupied, offset: data.offset(), loss: self.loss, unreported: started.elapsed() })
    }

    /// Moves `resident` to the device that suits so many `passes` over so many `rows` like its own.
    pub(super) fn place<'a>(
        &self,
        resident: Resident<'a>,
        rows: usize,
        passes: usize,
        adapters: impl FnOnce() -> Vec<Adapter>,
    ) -> Result<Resident<'a>> {
        let x = &resident.task.data.x;
        let scaled = |own: usize| (own as f64 * rows as f64 / x.rows() as f64) as usize;
        let job = Job {
            rows,
            columns: x.columns(),
            outputs: resident.task.outputs(),
            entries: x.is_sparse().then(|| scaled(x.stored())),
            bytes: scaled(x.bytes()),
            passes,
            threads: resident.cpu.threads.count(),
        };
        let choice = match (self.device, self.batch_size) {
            (Device::Auto, Some(_)) => Choice::Cpu("mini-batches run on the CPU"),
            (device, _) => job.place(device, adapters)?,
        };
        resident.placed(choice, self.max_gpu_memory, self.device == Device::Auto)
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
            return Accuracy { tolerance, to_last_digit: false };
        }
        let values = task.data.rows() * task.width();
        // A cluster's problem never counts as small: its rows are not at hand.
        let is_small =
            task.global.is_none() && values * task.outputs().div_ceil(4) <= SMALL_VALUES && task.width() <= SMALL_WIDTH;
        let is_double = is_small || self.precision_for(&task.data) == Precision::F64;
        Accuracy {
            tolerance: if is_double { F64_TOLERANCE } else { F32_TOLERANCE },
            to_last_digit: is_small && (self.is_least_squares() || values * task.outputs() <= TINY_WORK),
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

    /// The passes that a GPU could take over. The last few, in `f64`, are the CPU's on either device.
    fn expected_passes(&self, solver: Solver, resident: &Resident<'_>) -> usize {
        // A fit along a path starts near its end, and takes about half the passes.
        let on_paths = if self.expected_fits == 0 || self.sums_by_fold(resident) { 0 } else { self.expected_fits / 2 };
        let passes = match solver {
            Solver::Auto => expected_passes(resident, self.definition, F32_TOLERANCE),
            Solver::Gd => self.expected_descent(),
        };
        passes.saturating_mul(1 + on_paths)
    }
}
