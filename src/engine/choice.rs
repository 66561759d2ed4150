//! Which device a fit runs on.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::cpu::Cpu;
use super::gpu::{Adapter, AdapterKind, max_columns, why_none};
use crate::{Error, Result};

/// Where to compute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// A hardware GPU if the job repays its start-up and upload, and otherwise the CPU.
    /// If the GPU fails, the CPU finishes the fit.
    #[default]
    Auto,
    /// The best adapter, even a software one. A missing or failing GPU is an error.
    Gpu,
    /// The adapter with this index in [`adapters`](crate::adapters).
    GpuAt(usize),
    /// Every adapter of the best kind, each with an equal share of the rows.
    AllGpus,
    /// SIMD on all cores.
    Cpu,
    /// The plain formula in `f64` on one core, to check the others against.
    Reference,
}

impl Device {
    /// The adapter that this names, if it names one.
    pub(crate) fn adapter(self, adapters: impl FnOnce() -> Vec<Adapter>) -> Result<Option<Adapter>> {
        let index = match self {
            Self::Gpu | Self::AllGpus => 0,
            Self::GpuAt(index) => index,
            _ => return Ok(None),
        };
        let adapters = adapters();
        match adapters.get(index) {
            Some(adapter) => Ok(Some(adapter.clone())),
            None if adapters.is_empty() => Err(Error::NoGpu(why_none().into())),
            None => Err(Error::NoGpu(format!("there is no gpu:{index}; the last is gpu:{}", adapters.len() - 1))),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu),
            "gpu:all" => Ok(Self::AllGpus),
            "cpu" => Ok(Self::Cpu),
            "reference" => Ok(Self::Reference),
            _ => text.strip_prefix("gpu:").and_then(|index| index.parse().ok()).map(Self::GpuAt).ok_or_else(|| {
                Error::option("device", format!("must be auto, gpu, gpu:N, gpu:all, cpu or reference, not {text:?}"))
            }),
        }
    }
}

/// The three engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    /// WGSL shaders.
    Gpu,
    /// SIMD and threads.
    Cpu,
    /// The plain formula.
    Reference,
}

/// Where a fit ran, and why there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The engine. It is the GPU if one held any rows.
    pub kind: DeviceKind,
    /// The adapter's name, or the CPU's threads and instruction set.
    pub name: String,
    /// Why this device.
    pub reason: String,
    /// If several devices shared the rows, how.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub split: Vec<Share>,
}

/// The rows that one device held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// Its engine.
    pub kind: DeviceKind,
    /// Its name.
    pub name: String,
    /// How many.
    pub rows: usize,
}

impl Placement {
    pub(crate) fn on_cpu(cpu: Cpu, reason: String) -> Self {
        Self { kind: DeviceKind::Cpu, name: cpu.name(), reason, split: Vec::new() }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gpu => "GPU",
            Self::Cpu => "CPU",
            Self::Reference => "reference",
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}: {}", self.kind, self.name, self.reason)?;
        self.split
            .iter()
            .try_for_each(|Share { kind, name, rows }| write!(f, "\nSplit    {rows} rows on {kind}, {name}"))
    }
}

/// The adapters that are as good as the first. One card can appear once for each backend.
pub(crate) fn equals(mut adapters: Vec<Adapter>) -> Vec<Adapter> {
    let best = adapters.first().map(|first| (first.kind, first.backend.clone()));
    adapters.retain(|adapter| best == Some((adapter.kind, adapter.backend.clone())));
    adapters
}

/// The size of a fit, as far as the choice of a device goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub rows: usize,
    pub columns: usize,
    pub outputs: usize,
    /// The values that X stores, if it is sparse.
    pub entries: Option<usize>,
    /// The size of X in host memory, and whether that is `f64`, which the host must convert.
    pub bytes: usize,
    pub is_double: bool,
    /// The passes that the solver expects to make and that a GPU could take over.
    pub passes: usize,
    /// The arithmetic of its Gram matrices, which a GPU could take over too.
    pub gram_flops: f64,
    pub threads: usize,
}

/// A GPU that is open already, and what else a job would not have to pay for there.
#[derive(Clone)]
pub(crate) struct OpenGpu {
    pub adapter: Adapter,
    pub has_kernels: bool,
    pub has_rows: bool,
}

/// An engine, and the reason for it.
pub(crate) enum Choice {
    Gpu(Vec<Adapter>, &'static str),
    Cpu(&'static str),
    Reference,
}

impl Job {
    // In seconds and bytes a second: about what `downslope bench` finds on a server with an H100.
    const GPU_START: f64 = 0.25;
    const GPU_COMPILATION: f64 = 0.1;
    const GPU_ITERATION: f64 = 25e-6;
    const CONVERSION_A_THREAD: f64 = 2.5e9;
    const CONVERSION: f64 = 12e9;
    // These are assumed: a plain copy by one core, a PCIe 4 bus, and the allocations and round trips of one fit.
    const COPY_A_THREAD: f64 = 6e9;
    const COPY: f64 = 20e9;
    const GPU_FIT: f64 = 3e-3;
    const SPARSE_UPLOAD: f64 = 0.7e9;
    const CPU_READ_A_THREAD: f64 = 12e9;
    const CPU_READ: f64 = 100e9;
    const CPU_FLOPS_A_THREAD: f64 = 50e9;

    /// The arithmetic of a pass. With many outputs that is its limit, and not the memory.
    fn flops(&self) -> f64 {
        // A scattered read and write cost as much as dozens of operations.
        let of_entries = |entries: usize| entries as f64 * (60 + 8 * self.outputs) as f64;
        self.entries.map_or(4.0 * self.rows as f64 * self.columns as f64 * self.outputs as f64, of_entries)
    }

    /// The time of what a GPU could take over. Of dense data that is not `f64`, that includes the survey.
    fn cpu_seconds(&self) -> f64 {
        let bandwidth = (self.threads as f64 * Self::CPU_READ_A_THREAD).min(Self::CPU_READ);
        let flops = self.threads as f64 * Self::CPU_FLOPS_A_THREAD;
        let read = self.bytes as f64 / bandwidth;
        let survey = if self.is_double || self.entries.is_some() { 0.0 } else { read };
        survey + self.passes as f64 * read.max(self.flops() / flops) + self.gram_flops / flops
    }

    /// The same on a GPU of this `kind`, which may be `open`.
    fn gpu_seconds(&self, kind: AdapterKind, open: Option<&OpenGpu>) -> f64 {
        let threads = self.threads as f64;
        let (bytes, upload, reads) = match self.entries {
            Some(entries) => (16.0 * entries as f64, Self::SPARSE_UPLOAD, self.outputs as f64),
            None if self.is_double => {
                (self.bytes as f64 / 2.0, (threads * Self::CONVERSION_A_THREAD).min(Self::CONVERSION), 1.0)
            }
            None => (self.bytes as f64, (threads * Self::COPY_A_THREAD).min(Self::COPY), 1.0),
        };
        // A modest card: a faster one only makes a right choice more right.
        let (bandwidth, flops) = if kind == AdapterKind::Discrete { (500e9, 4e12) } else { (80e9, 500e9) };
        let pass = (reads * bytes / bandwidth).max(self.flops() / flops);
        let unless =
            |is_done: fn(&OpenGpu) -> bool, seconds: f64| if open.is_some_and(is_done) { 0.0 } else { seconds };
        unless(|_| true, Self::GPU_START)
            + unless(|open| open.has_kernels || open.has_rows, Self::GPU_COMPILATION)
            + unless(|open| open.has_rows, bytes / upload)
            + Self::GPU_FIT
            + self.passes as f64 * (Self::GPU_ITERATION + pass)
            + self.gram_flops / flops
    }

    /// Device `auto`. A software adapter is never faster than the CPU, so it is used only for rows that were put there.
    fn place_automatically(&self, open: Option<OpenGpu>, adapters: impl FnOnce() -> Vec<Adapter>) -> Choice {
        let is_faster = |kind: AdapterKind, open: Option<&OpenGpu>| self.gpu_seconds(kind, open) < self.cpu_seconds();
        if self.columns > max_columns(self.outputs, self.entries.is_some()) {
            return Choice::Cpu("the rows are too wide for a GPU");
        }
        match open.filter(|open| open.has_rows || open.adapter.kind != AdapterKind::Software) {
            Some(open) if open.adapter.kind == AdapterKind::Software || is_faster(open.adapter.kind, Some(&open)) => {
                Choice::Gpu(
                    vec![open.adapter],
                    if open.has_rows { "the data is there already" } else { "this job repays its upload" },
                )
            }
            Some(open) if open.has_rows => Choice::Cpu("this job is too small to repay the round trips to the GPU"),
            Some(_) => Choice::Cpu("this job is done before the GPU could load it"),
            None if !is_faster(AdapterKind::Discrete, None) => {
                Choice::Cpu("this job is done before a GPU could start and load it")
            }
            None => match adapters().into_iter().find(|adapter| adapter.kind != AdapterKind::Software) {
                None => Choice::Cpu("no hardware GPU was found"),
                Some(adapter) if is_faster(adapter.kind, None) => {
                    Choice::Gpu(vec![adapter], "this job repays its start-up and upload")
                }
                Some(_) => Choice::Cpu("an integrated GPU would not repay its start-up on this job"),
            },
        }
    }

    /// Picks the engine. `adapters` loads drivers, so it is called only if the answer depends on it.
    pub fn place(
        &self,
        device: Device,
        open: Option<OpenGpu>,
        adapters: impl FnOnce() -> Vec<Adapter>,
    ) -> Result<Choice> {
        Ok(match device {
            Device::Reference => Choice::Reference,
            Device::Auto => self.place_automatically(open, adapters),
            Device::Gpu if let Some(open) = open.filter(|open| open.has_rows) => {
                Choice::Gpu(vec![open.adapter], "the data is there already")
            }
            Device::AllGpus => match equals(adapters()) {
                none if none.is_empty() => return Err(Error::NoGpu(why_none().into())),
                all => Choice::Gpu(all, "as asked"),
            },
            _ => device
                .adapter(adapters)?
                .map_or(Choice::Cpu("as asked"), |adapter| Choice::Gpu(vec![adapter], "as asked")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adapter(kind: AdapterKind) -> Vec<Adapter> {
        vec![Adapter { index: 0, name: "test".into(), kind, backend: String::new(), driver: String::new() }]
    }

    fn job(rows: usize, passes: usize) -> Job {
        Job {
            rows,
            columns: 256,
            outputs: 1,
            entries: None,
            bytes: 4 * 256 * rows,
            is_double: false,
            passes,
            gram_flops: 0.0,
            threads: 8,
        }
    }

    #[test]
    fn auto_does_not_load_a_driver_for_a_small_job_or_for_few_passes() {
        for job in [job(1000, 1000), job(4_000_000, 3)] {
            assert!(matches!(job.place(Device::Auto, None, || panic!("drivers loaded")), Ok(Choice::Cpu(_))));
        }
    }

    #[test]
    fn auto_takes_hardware_for_a_long_job_but_never_software() {
        let long = job(1_000_000, 1000);
        assert!(matches!(long.place(Device::Auto, None, || adapter(AdapterKind::Discrete)), Ok(Choice::Gpu(..))));
        assert!(matches!(long.place(Device::Auto, None, || adapter(AdapterKind::Software)), Ok(Choice::Cpu(_))));
        assert!(matches!(long.place(Device::Auto, None, Vec::new), Ok(Choice::Cpu(_))));
    }

    #[test]
    fn auto_takes_hardware_for_few_passes_with_many_outputs() {
        let softmax = Job { outputs: 1000, ..job(1_000_000, 20) };
        assert!(matches!(softmax.place(Device::Auto, None, || adapter(AdapterKind::Discrete)), Ok(Choice::Gpu(..))));
    }

    #[test]
    fn auto_counts_only_what_an_open_gpu_still_lacks() {
        let takes_gpu = |job: Job, state: Option<(bool, bool)>| {
            let open = state.map(|(has_kernels, has_rows)| OpenGpu {
                adapter: adapter(AdapterKind::Discrete).remove(0),
                has_kernels,
                has_rows,
            });
            matches!(job.place(Device::Auto, open, || adapter(AdapterKind::Discrete)), Ok(Choice::Gpu(..)))
        };
        let in_each_state = |job| [None, Some((true, false)), Some((true, true))].map(|state| takes_gpu(job, state));
        assert_eq!(in_each_state(job(400_000, 12)), [false, true, true]);
        assert_eq!(in_each_state(job(400_000, 3)), [false, false, true]);
        assert_eq!(in_each_state(job(1000, 12)), [false; 3]);
    }

    #[test]
    fn an_explicit_gpu_takes_software_and_fails_without_an_adapter() {
        let small = job(10, 1);
        assert!(matches!(small.place(Device::Gpu, None, || adapter(AdapterKind::Software)), Ok(Choice::Gpu(..))));
        assert!(matches!(small.place(Device::Gpu, None, Vec::new), Err(Error::NoGpu(_))));
        assert!(matches!(small.place(Device::GpuAt(1), None, || adapter(AdapterKind::Discrete)), Err(Error::NoGpu(_))));
    }
}
