//! Timing a Gram matrix and whole fits, on the CPU and on the GPU.

use std::time::Instant;

use serde::Serialize;

use super::bench::{Bench, median, timed};
use crate::data::{Dataset, Precision};
use crate::engine::{Design, Sample};
use crate::problem::{Interruption, Loss};
use crate::{Device, DeviceMatrix, Result, Trainer};

/// A job is repeated until it has run this often or for this many seconds, and the median counts.
const MOST_RUNS: usize = 5;
const ENOUGH_SECONDS: f64 = 1.0;
/// A Gram matrix takes as many rows as cost about this many times the bytes of X in arithmetic.
const GRAM_FLOPS_PER_BYTE: usize = 64;

/// The times of one job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JobResult {
    /// `gram`, or the name of the loss that was fitted.
    pub job: &'static str,
    /// The rows that it took.
    pub rows: usize,
    /// Their columns.
    pub columns: usize,
    /// On the CPU.
    pub cpu_seconds: f64,
    /// On the GPU, if there is one.
    pub gpu: Option<GpuJob>,
}

/// The times of one job on the GPU.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct GpuJob {
    /// With X already there.
    pub resident_seconds: f64,
    /// With X in the host's memory at first.
    pub from_host_seconds: f64,
    /// How much longer the first run took, which compiled and checked the kernels.
    pub compile_seconds: f64,
}

/// The time of the first run of `job`, and the median of those that follow.
fn repeated<T>(mut job: impl FnMut() -> Result<T>) -> Result<(f64, f64)> {
    let mut run = || {
        let (outcome, seconds) = timed(&mut job);
        outcome.map(|_| seconds)
    };
    let (first, started, mut seconds) = (run()?, Instant::now(), Vec::new());
    while seconds.is_empty() || seconds.len() < MOST_RUNS && started.elapsed().as_secs_f64() < ENOUGH_SECONDS {
        seconds.push(run()?);
    }
    Ok((first, median(seconds)))
}

impl Bench {
    /// Times the Gram matrix of the first rows of `data`, in `f32`, as solver `auto` computes that of a sample.
    ///
    /// # Errors
    /// If the data is invalid, or the GPU fails.
    pub fn gram(&self, data: &Dataset<'_>, loss: Loss) -> Result<JobResult> {
        let columns = data.columns();
        let rows = (GRAM_FLOPS_PER_BYTE * data.x.bytes() / columns.pow(2)).clamp(1, data.rows());
        let time = |device: Device| {
            let (loaded, load_seconds) = timed(|| self.trainer(loss, device).load(data));
            let resident = loaded?.resident;
            let (design, sample) =
                (Design::new(&resident.task.data, &resident.task.units), Sample::of_rows(&resident.task.data, 0..rows));
            let (first, seconds) =
                repeated(|| resident.engine().gram(&design, &sample, None, Precision::F32, &Interruption::default()))?;
            Ok::<_, crate::Error>((first, seconds, load_seconds))
        };
        let on_gpu = |device: Device| {
            let (first, seconds, first_load) = time(device)?;
            let (load, load_seconds) = timed(|| self.trainer(loss, device).load(data).map(drop));
            let compile_seconds = (first + first_load - seconds - load_seconds).max(0.0);
            load.map(|()| GpuJob {
                resident_seconds: seconds,
                from_host_seconds: load_seconds + seconds,
                compile_seconds,
            })
        };
        Ok(JobResult {
            job: "gram",
            rows,
            columns,
            cpu_seconds: time(Device::Cpu)?.1,
            gpu: self.device().map(on_gpu).transpose()?,
        })
    }

    /// Times a whole fit of `loss` to `data`, at default settings but for a ridge of `l2`.
    ///
    /// # Errors
    /// As [`Trainer::fit`].
    pub fn fit(&self, data: &Dataset<'_>, loss: Loss, l2: f64) -> Result<JobResult> {
        let time = |data: &Dataset<'_>, device: Device| repeated(|| self.trainer(loss, device).l2(l2).fit(data));
        let on_gpu = |device: Device| {
            let (first, from_host_seconds) = time(data, device)?;
            let (x, mut resident) = (DeviceMatrix::new(data.x.view(), device)?, data.view());
            resident.x = x.view();
            let compile_seconds = (first - from_host_seconds).max(0.0);
            Ok::<_, crate::Error>(GpuJob {
                resident_seconds: time(&resident, device)?.1,
                from_host_seconds,
                compile_seconds,
            })
        };
        let (rows, columns, cpu_seconds) = (data.rows(), data.columns(), time(data, Device::Cpu)?.1);
        Ok(JobResult { job: loss.name(), rows, columns, cpu_seconds, gpu: self.device().map(on_gpu).transpose()? })
    }

    fn device(&self) -> Option<Device> {
        self.gpu.as_ref().map(|gpu| Device::GpuAt(gpu.adapter.index))
    }

    fn trainer(&self, loss: Loss, device: Device) -> Trainer {
        Trainer::new().loss(loss).device(device).threads(self.cpu.threads.count())
    }
}
