//! Timing iterations of gradient descent against the read bandwidth measured beside them.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use ndarray::Array1;
use serde::Serialize;

use crate::data::{Dataset, Precision, synthetic};
use crate::engine::Resident;
use crate::engine::cpu::{Cpu, read_all};
use crate::engine::gpu::{Adapter, Gpu, Loader, Variant};
use crate::engine::monitor::Monitor;
use crate::objective::{Definition, LinearObjective, Objective, Units, evaluated};
use crate::problem::{Loss, StopRule, UpdateRule, prepare};
use crate::{Error, Result};

/// A workload with more classes than this has fewer rows in proportion, so that an iteration takes no longer.
const FEW_CLASSES: usize = 32;
/// About the median of the targets of a workload.
const MIDDLE_TARGET: f64 = 1.5;

/// The machine under test.
pub struct Bench {
    pub(super) cpu: Cpu,
    pub(super) gpu: Option<Arc<Gpu>>,
}

/// A random row-major `f32` problem to time.
pub struct Workload(Dataset<'static>);

impl Workload {
    /// Its rows, with a noisy linear target.
    pub fn amounts(&self) -> Dataset<'_> {
        self.0.view()
    }

    /// The same, with whether that target is high as a label.
    ///
    /// # Errors
    /// As [`Dataset::new`].
    pub fn labels(&self) -> Result<Dataset<'_>> {
        Dataset::new(
            self.0.x.view(),
            Array1::from_shape_fn(self.0.rows(), |row| f32::from(self.0.y[0].get(row) > MIDDLE_TARGET)),
        )
    }

    /// Some or all of its rows, dealt out among so many `classes`.
    ///
    /// # Errors
    /// As [`Dataset::new`].
    pub fn classes(&self, classes: usize) -> Result<Dataset<'_>> {
        let rows = (self.0.rows() * FEW_CLASSES / classes.max(1)).max(classes).min(self.0.rows());
        Dataset::new(self.0.x.slice(0..rows), Array1::from_shape_fn(rows, |row| (row % classes.max(1)) as f32))
    }
}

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
    /// The arithmetic of the scores and the gradient over that time.
    pub flops_per_second: f64,
    /// The best read-only speed on the same memory, in the same run.
    pub read_bytes_per_second: f64,
    /// The time to compile and check the kernel.
    pub compile_seconds: f64,
    /// The time to upload the rows.
    pub upload_seconds: f64,
    /// Their bytes on the host over that time.
    pub upload_bytes_per_second: f64,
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
    /// The scores that each row has.
    pub outputs: usize,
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
        self.iterations(&workload.0, Loss::Squared, all_variants)
    }

    /// The most bytes a second that the GPU copies from pinned memory, if there is a GPU.
    ///
    /// # Errors
    /// If it fails.
    pub fn copy_bandwidth(&self) -> Result<Option<f64>> {
        self.gpu.as_ref().map(Gpu::copy_bandwidth).transpose()
    }

    /// As [`run`](Self::run), for any `data` and `loss`.
    ///
    /// # Errors
    /// As [`run`](Self::run), and if the data does not suit the loss.
    pub fn iterations(&self, data: &Dataset<'_>, loss: Loss, all_variants: bool) -> Result<ShapeResult> {
        let (data, cpu) = (prepare(data, loss, self.cpu.threads)?.gathered(), self.cpu);
        let mut measurement = Measurement(Resident::on_cpu(data.view(), loss, cpu, Precision::F32)?);
        let task = measurement.0.task.clone();
        // Reads alternate with iterations, so that both meet the same neighbours on the machine.
        let mut reads = read_all().map(|read| (read, Vec::new()));
        let mut on_cpu = measurement.time(cpu.name(), 9, || {
            for (read, seconds) in &mut reads {
                seconds.push(timed(|| black_box(read(cpu, &data.x))).1);
            }
        })?;
        let fastest = reads.into_iter().map(|(_, seconds)| median(seconds)).fold(f64::INFINITY, f64::min);
        on_cpu.read_bytes_per_second = data.x.values.bytes().0.len() as f64 / fastest;

        let mut on_gpu: Vec<Timing> = Vec::new();
        if let Some(gpu) = &self.gpu {
            let monitor = Arc::new(Monitor::default());
            let loader = Loader { gpu, cpu, monitor: &monitor, bytes: usize::MAX };
            let load = || {
                let rows = loader.upload_for(&task, 0..data.rows())?.filter(|rows| rows.suits(&task));
                loader.engine(rows.ok_or(Error::GpuOutOfMemory)?, &task)
            };
            // The first time compiles and checks the kernels, and pins the memory that later uploads go through.
            let (first, first_seconds) = timed(|| load().map(drop));
            first?;
            monitor.take_times();
            let (engine, seconds) = timed(load);
            let (engine, compile_seconds) = (engine?, (first_seconds - seconds).max(0.0));
            let (read_bytes_per_second, upload_seconds) =
                (engine.read_bandwidth()?, monitor.take_times().upload.as_secs_f64());
            let upload_bytes_per_second = data.x.bytes() as f64 / upload_seconds;

            let others = Variant::all(data.columns(), task.outputs(), gpu.abilities).into_iter().skip(1);
            let others = others
                .filter(|_| all_variants && !data.x.is_sparse())
                .map(|variant| loader.with_variant(variant, &task));
            for engine in [Ok(engine)].into_iter().chain(others) {
                let engine = engine?;
                let kernel = engine.kernel();
                let mut measurement =
                    Measurement(Resident::of((*task).clone(), measurement.0.survey.clone(), cpu, Precision::F32));
                measurement.0.use_gpu(engine);
                let timing = measurement.time(kernel, 5, || ())?;
                on_gpu.push(Timing {
                    read_bytes_per_second,
                    compile_seconds,
                    upload_seconds,
                    upload_bytes_per_second,
                    ..timing
                });
            }
        }
        Ok(ShapeResult {
            rows: data.rows(),
            columns: data.columns(),
            outputs: task.outputs(),
            cpu: on_cpu,
            gpu: on_gpu,
        })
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
        let draws = synthetic::uniform(5, task.outputs() * task.width());
        let parameters = Vec::from_iter(draws.iter().map(|draw| draw / (task.width() as f64).sqrt()));
        let error =
            self.0.sums(parameters.clone(), Precision::F32)?.error(&self.0.sums(parameters.clone(), Precision::F64)?);
        if error.is_nan() || error > 1e-4 {
            return Err(Error::input(format!("kernel {kernel} is wrong by {error:.1e}"), "run `downslope verify`"));
        }

        let mut objective = LinearObjective::new(&mut self.0, Definition::default(), Units::Balanced);
        let start = evaluated(&mut objective, vec![0.0; parameters.len()], 0)?;
        // Safe for any standardised columns, and far from converged after a batch.
        let update = UpdateRule { learning_rate: 0.01 / task.width() as f64, momentum: 0.0, decay: 0.0 };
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
            flops_per_second: 4.0 * data.x.stored() as f64 * task.outputs() as f64 / seconds_per_iteration,
            read_bytes_per_second: 0.0,
            compile_seconds: 0.0,
            upload_seconds: 0.0,
            upload_bytes_per_second: 0.0,
            error,
        })
    }
}

pub(super) fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

pub(super) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
