//! Timing iterations of gradient descent against the read bandwidth measured beside them.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use crate::data::{Dataset, Precision, synthetic};
use crate::engine::Resident;
use crate::engine::cpu::{Cpu, read_all};
use crate::engine::gpu::{Adapter, Gpu, GpuEngine, Variant};
use crate::objective::{Definition, LinearObjective, Objective, Units, evaluated};
use crate::problem::{Loss, StopRule, UpdateRule};
use crate::{Error, Result};

/// The machine under test.
pub struct Bench {
    cpu: Cpu,
    gpu: Option<Arc<Gpu>>,
}

/// A random row-major `f32` problem to time.
pub struct Workload(Dataset<'static>);

/// The speed of one engine on one workload.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The instruction set, or the GPU kernel.
    pub kernel: String,
    /// The median time of an iteration: pass, reduction, update and stop test.
    pub seconds_per_iteration: f64,
    /// The bytes of X and y over that time.
    pub bytes_per_second: f64,
    /// The best read-only speed on the same memory, in the same run.
    pub read_bytes_per_second: f64,
    /// The time to compile and check the kernel.
    pub compile_seconds: f64,
    /// The time to convert and upload the rows.
    pub upload_seconds: f64,
    /// The relative error of the timed pass, against one in `f64`.
    pub error: f64,
}

/// The speeds of the engines on one workload.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ShapeResult {
    /// The workload's rows.
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
    /// The CPU engine.
    pub cpu: Timing,
    /// The kernel that a fit would use, and then any other variants.
    pub gpu: Vec<Timing>,
}

/// An engine that is ready to run passes over a workload.
pub struct Measurement<'a>(Resident<'a>);

impl Bench {
    /// Opens `adapter`, if there is one.
    ///
    /// # Errors
    /// If it cannot be opened, or `threads` is out of range.
    pub fn new(adapter: Option<&Adapter>, threads: Option<usize>) -> Result<Self> {
        Ok(Self { cpu: Cpu::new(threads)?, gpu: adapter.map(Gpu::shared).transpose()? })
    }

    /// About `bytes` of X, in rows of `columns`.
    pub fn workload(&self, bytes: usize, columns: usize) -> Workload {
        let columns = columns.max(1);
        Workload(synthetic::regression::<f32>((bytes / 4 / columns).max(2), columns, 1, self.cpu.threads))
    }

    /// Readies `workload` on the CPU, or on the GPU if there is one and `on_gpu`.
    ///
    /// # Errors
    /// If the GPU fails.
    pub fn prepare<'a>(&self, workload: &'a Workload, on_gpu: bool) -> Result<Measurement<'a>> {
        let resident = Resident::on_cpu(workload.0.view(), Loss::Squared, self.cpu, Precision::F32)?;
        Ok(Measurement(match self.gpu.clone().filter(|_| on_gpu) {
            Some(gpu) => resident.moved_to(Ok(vec![gpu]), usize::MAX, false)?,
            None => resident,
        }))
    }

    /// Times `workload` on the CPU and on the GPU, there with every kernel variant if `all_variants`.
    ///
    /// # Errors
    /// If the GPU fails, or a timed pass gives a wrong result.
    pub fn run(&self, workload: &Workload, all_variants: bool) -> Result<ShapeResult> {
        let (data, cpu) = (&workload.0, self.cpu);
        let mut measurement = self.prepare(workload, false)?;
        // Reads alternate with iterations, so that both meet the same neighbours on the machine.
        let mut reads = read_all().map(|read| (read, Vec::new()));
        let mut on_cpu = measurement.time(cpu.name(), 9, || {
            for (read, seconds) in &mut reads {
                seconds.push(timed(|| black_box(read(cpu, &data.x))).1);
            }
        })?;
        let fastest = reads.into_iter().map(|(_, seconds)| median(seconds)).fold(f64::INFINITY, f64::min);
        on_cpu.read_bytes_per_second = data.x.bytes() as f64 / fastest;

        let mut on_gpu: Vec<Timing> = Vec::new();
        if let Some(gpu) = &self.gpu {
            let (chosen, compile_seconds) = timed(|| GpuEngine::prepare(gpu, &measurement.0.task, cpu));
            let chosen = chosen?;
            let others = Variant::all(data.columns(), gpu.abilities)
                .into_iter()
                .filter(|&other| all_variants && other != chosen);
            for variant in [chosen].into_iter().chain(others) {
                let mut measurement = self.prepare(workload, false)?;
                let (engine, upload_seconds) =
                    timed(|| GpuEngine::with_variant(gpu, variant, &measurement.0.task, cpu));
                let engine = engine?;
                let limit =
                    on_gpu.first().map_or_else(|| engine.read_bandwidth(), |first| Ok(first.read_bytes_per_second));
                measurement.0.use_gpu(engine, gpu);
                let timing = measurement.time(variant.to_string(), 5, || ())?;
                on_gpu.push(Timing { read_bytes_per_second: limit?, compile_seconds, upload_seconds, ..timing });
            }
        }
        Ok(ShapeResult { rows: data.rows(), columns: data.columns(), cpu: on_cpu, gpu: on_gpu })
    }
}

impl Measurement<'_> {
    /// One pass at fixed parameters. Returns the summed loss.
    ///
    /// # Errors
    /// If the GPU fails.
    pub fn pass(&mut self) -> Result<f64> {
        Ok(self.0.sums(vec![0.01; self.0.task.width()], Precision::F32)?.loss())
    }

    /// Checks a pass, then times `rounds` batches of iterations, calling `between` before each.
    fn time(&mut self, kernel: String, rounds: usize, mut between: impl FnMut()) -> Result<Timing> {
        let task = self.0.task.clone();
        let data = &task.data;
        let parameters = synthetic::uniform(5, data.columns() + 1);
        let error =
            self.0.sums(parameters.clone(), Precision::F32)?.error(&self.0.sums(parameters.clone(), Precision::F64)?);
        if error.is_nan() || error > 1e-4 {
            return Err(Error::input(format!("kernel {kernel} is wrong by {error:.1e}"), "run `downslope verify`"));
        }

        let mut objective = LinearObjective::new(&mut self.0, Definition::default(), Units::Balanced);
        let start = evaluated(&mut objective, vec![0.0; parameters.len()], 0)?;
        // Safe for any standardised columns, and far from converged after a batch.
        let update = UpdateRule { learning_rate: 0.01 / parameters.len() as f64, momentum: 0.0, decay: 0.0 };
        let rule = StopRule {
            max_iterations: usize::MAX,
            gradient: 0.0,
            gradient_unit: 1.0,
            step: 0.0,
            decrease: 0.0,
            ceiling: f64::INFINITY,
        };
        // A GPU's batches grow to their full length during these.
        const WARM_UP: usize = 3;
        let mut seconds = Vec::new();
        for _ in 0..WARM_UP + rounds {
            between();
            let mut at = start.clone();
            let (steps, elapsed) = timed(|| objective.descend(&mut at, &update, &rule));
            seconds.push(elapsed / steps?.progress.len() as f64);
        }
        let seconds_per_iteration = median(seconds.split_off(WARM_UP));
        let bytes_per_second = (data.x.bytes() + 4 * data.rows()) as f64 / seconds_per_iteration;
        Ok(Timing {
            kernel,
            seconds_per_iteration,
            bytes_per_second,
            read_bytes_per_second: 0.0,
            compile_seconds: 0.0,
            upload_seconds: 0.0,
            error,
        })
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
