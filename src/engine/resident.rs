//! A data set with the engines that hold it: the one asked for, and the CPU behind it.

use std::sync::Arc;

use super::choice::{Choice, DeviceKind, Placement, Share};
use super::cpu::{Cpu, CpuEngine, Survey};
use super::gpu::{DeviceCopy, DeviceRows, Gpu, GpuEngine, Loader};
use super::monitor::{GpuTimes, Monitor};
use super::parts::{Parts, share_out};
use super::remote::Remote;
use super::{
    Costs, Descended, Descent, Design, Direction, Engine, HeldOut, Importance, PassEngine, ReferenceEngine, Sample,
    Sums, sample,
};
use crate::data::{Dataset, Precision, Statistics};
use crate::problem::{Interruption, Iterate, Loss, Task};
use crate::threads::Threads;
use crate::{Error, Result};

/// Reads of all of X. An upload is one of the CPU's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Passes {
    pub all: usize,
    pub gpu: usize,
}

/// What a fit may do with GPUs.
#[derive(Clone)]
pub(crate) struct GpuPolicy {
    /// The memory that it may take of each.
    pub bytes: usize,
    /// Whether the CPU takes over if one fails.
    pub may_fall_back: bool,
    pub interruption: Interruption,
}

pub(crate) struct Resident<'a> {
    pub task: Arc<Task<'a>>,
    pub cpu: Cpu,
    pub survey: Survey,
    pub placement: Placement,
    passes: Passes,
    /// Whether the rows have other weights than those that the statistics were taken with.
    is_reweighted: bool,
    /// The engine for operations on chosen rows, unless the fast one has them.
    host: Box<dyn Engine>,
    /// The engine in `f32`, if there is one: the GPU, or the CPU on dense `f32` data.
    fast: Option<Box<dyn PassEngine>>,
    exact: Box<dyn PassEngine>,
    /// The arithmetic and the parameters of the last pass.
    last: (Precision, Vec<f64>),
    /// Whether the CPU takes over if the GPU fails.
    may_fall_back: bool,
    monitor: Arc<Monitor>,
    /// All rows, if one GPU holds them.
    device_rows: Option<Arc<DeviceRows>>,
}

impl<'a> Resident<'a> {
    /// Surveys `data`, which is prepared for `loss`, for the CPU, with arithmetic no narrower than `precision`.
    pub fn on_cpu(data: Dataset<'a>, loss: Loss, cpu: Cpu, precision: Precision) -> Result<Self> {
        let survey = Survey::new(&data, cpu, precision)?;
        Ok(Self::of(Task::new(data, loss, &survey.statistics), survey, cpu, precision))
    }

    pub fn of(task: Task<'a>, survey: Survey, cpu: Cpu, precision: Precision) -> Self {
        let engine = |precision| Box::new(CpuEngine::new(cpu, precision)) as Box<dyn PassEngine>;
        let single = precision.max(task.data.x.precision()) == Precision::F32
            && task.units.suits_f32()
            && !task.data.x.is_sparse();
        Self {
            fast: single.then(|| engine(Precision::F32)),
            exact: engine(Precision::F64),
            host: Box::new(CpuEngine::new(cpu, Precision::F64)),
            is_reweighted: false,
            last: (precision, Vec::new()),
            may_fall_back: false,
            monitor: Arc::default(),
            device_rows: None,
            placement: Placement::on_cpu(cpu, "as asked".into()),
            passes: Passes { all: survey.passes, gpu: 0 },
            task: Arc::new(task),
            cpu,
            survey,
        }
    }

    /// Surveys the rows of `outline` and moves to the engine of `choice`. If one GPU can hold them as they are, it makes the survey.
    pub fn load(outline: Task<'a>, cpu: Cpu, precision: Precision, choice: Choice, policy: &GpuPolicy) -> Result<Self> {
        let monitor = Arc::new(Monitor::default());
        monitor.watch(&policy.interruption);
        let gpu = match &choice {
            Choice::Gpu(adapters, _) if adapters.len() == 1 => Gpu::shared(&adapters[0]).ok(),
            _ => None,
        };
        let kept = DeviceCopy::of(&outline.data.x).map(|copy| Arc::clone(&copy.rows));
        let kept = kept.filter(|rows| gpu.as_ref().is_some_and(|gpu| Arc::ptr_eq(gpu, rows.gpu())));
        let mut passes = Passes::default();
        let device_rows = match gpu.filter(|_| kept.is_none() && precision == Precision::F32) {
            // A failure is met again, and then dealt with, by the usual way of loading.
            Some(gpu) => Loader { gpu: &gpu, cpu, monitor: &monitor, bytes: policy.bytes }
                .upload_unsurveyed(&outline)
                .unwrap_or(None)
                .inspect(|_| passes.all += 1),
            None => kept,
        };
        let Task { data, loss, .. } = outline;
        let mut on_gpu = |centres: &[f64], scales: &[f64]| {
            let rows = device_rows.as_ref().filter(|rows| rows.can_survey())?;
            passes = Passes { all: passes.all + DeviceRows::SURVEY_PASSES, gpu: DeviceRows::SURVEY_PASSES };
            rows.survey(&monitor, cpu.threads, &data, (centres, scales)).ok()
        };
        let survey = Survey::starting_with(&mut on_gpu, &data, cpu, precision)?;
        passes.all += survey.passes;
        Self {
            monitor,
            device_rows,
            passes,
            ..Self::of(Task::new(data, loss, &survey.statistics), survey, cpu, precision)
        }
        .placed(choice, policy)
    }

    /// Moves to the engine of `choice`.
    pub fn placed(mut self, choice: Choice, policy: &GpuPolicy) -> Result<Self> {
        match choice {
            Choice::Cpu(reason) => self.placement.reason = reason.into(),
            Choice::Gpu(adapters, reason) => {
                self.placement.reason = reason.into();
                self.watch(&policy.interruption);
                return self.moved_to(adapters.iter().map(Gpu::shared).collect(), policy.bytes, policy.may_fall_back);
            }
            Choice::Reference => {
                (self.fast, self.exact) = (None, Box::new(ReferenceEngine::new(&self.task)));
                // Its other operations fill in the rows, which a large sparse matrix would not survive.
                if !self.task.data.x.is_sparse() {
                    self.host = Box::new(ReferenceEngine::new(&self.task));
                }
                (self.placement.kind, self.placement.name) = (DeviceKind::Reference, "plain f64".into());
            }
        }
        Ok(self)
    }

    /// Shares the rows among `gpus`. The CPU keeps those that do not fit.
    pub fn moved_to(mut self, gpus: Result<Vec<Arc<Gpu>>>, gpu_bytes: usize, may_fall_back: bool) -> Result<Self> {
        self.may_fall_back = may_fall_back;
        let (task, cpu) = (Arc::clone(&self.task), self.cpu);
        let mut kept = self.device_rows.take().filter(|rows| rows.is_usable() && rows.suits(&task));
        let mut has_uploaded = false;
        let load = |gpu: &Arc<Gpu>, rows| {
            let loader = Loader { gpu, cpu, monitor: &self.monitor, bytes: gpu_bytes };
            has_uploaded |= kept.is_none();
            let Some(rows) = kept.take().map_or_else(|| loader.upload_for(&task, rows), |kept| Ok(Some(kept)))? else {
                return Ok(None);
            };
            let engine = loader.engine(Arc::clone(&rows), &task)?;
            let taken = engine.rows();
            self.device_rows = (taken == task.data.rows()).then_some(rows);
            Ok(Some(((engine, gpu.adapter.label()), taken)))
        };
        let (loaded, rest) = match gpus.and_then(|gpus| share_out(task.data.rows(), &gpus, load)) {
            Ok(shared) => shared,
            Err(error) => return self.fall_back(error).map(|()| self),
        };
        let as_part = |((engine, name), rows)| {
            (Box::new(engine) as Box<dyn PassEngine>, Share { kind: DeviceKind::Gpu, name, rows })
        };
        let (mut engines, mut split): (Vec<_>, Vec<_>) = loaded.into_iter().map(as_part).unzip();
        if engines.is_empty() {
            self.placement.reason = "no row fits in the GPU's memory".into();
            return Ok(self);
        }
        self.passes.all += usize::from(has_uploaded);
        (self.placement.kind, self.placement.name) = (DeviceKind::Gpu, split[0].name.clone());
        if !rest.is_empty() {
            split.push(Share { kind: DeviceKind::Cpu, name: cpu.name(), rows: rest.len() });
            engines.push(Box::new(CpuEngine::new(cpu, self.fastest()).only(rest)));
        }
        if engines.len() > 1 {
            (engines, self.placement.split) = (vec![Box::new(Parts(engines)) as Box<dyn PassEngine>], split);
        }
        self.fast = engines.pop();
        Ok(self)
    }

    /// Leaves the sums to a cluster, of whose rows those here are a sample. Drawing that took some `passes`.
    pub fn use_cluster(&mut self, remote: Remote, placement: Placement, passes: usize) {
        self.passes.all = passes;
        let is_single = self.fast.is_some() || placement.kind == DeviceKind::Gpu;
        self.fast = is_single.then(|| Box::new(remote.in_precision(Precision::F32)) as Box<dyn PassEngine>);
        (self.exact, self.placement) = (Box::new(remote), placement);
    }

    /// Makes `engine`, which must hold this task, the one that works in `f32`.
    pub fn use_gpu(&mut self, engine: GpuEngine) {
        (self.placement.kind, self.placement.name) = (DeviceKind::Gpu, engine.gpu().adapter.label());
        self.fast = Some(Box::new(engine));
    }

    /// The copy of all rows that a GPU holds, if one does. The rows must have no weights.
    pub(super) fn device_copy(&self) -> Option<DeviceCopy> {
        self.device_rows.clone().map(|rows| DeviceCopy { rows })
    }

    /// Lets `interruption` end any long wait for a GPU.
    pub fn watch(&self, interruption: &Interruption) {
        self.monitor.watch(interruption);
    }

    /// The arithmetic of the fastest engine.
    pub fn fastest(&self) -> Precision {
        if self.fast.is_some() { Precision::F32 } else { Precision::F64 }
    }

    /// Runs `work` as if the data held only `rows`. X stays where it is, and so do its units.
    pub fn with_rows<T>(&mut self, rows: &[usize], work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut task = Task::clone(&self.task);
        task.data = task.data.only(rows)?;
        let mut importance = vec![Importance::default(); task.data.rows()];
        rows.iter().for_each(|&row| importance[row] = self.survey.importance[row]);

        let (whole, importance) = (self.task.clone(), std::mem::replace(&mut self.survey.importance, importance));
        self.is_reweighted = true;
        let outcome = self.reweigh(Arc::new(task)).and_then(|()| work(self));
        self.survey.importance = importance;
        self.is_reweighted = false;
        self.reweigh(whole).and(outcome)
    }

    fn reweigh(&mut self, task: Arc<Task<'a>>) -> Result<()> {
        (self.task, self.last.1) = (task, Vec::new());
        self.exact.reweigh(&self.task)?;
        let outcome = self.fast.as_mut().map_or(Ok(()), |fast| fast.reweigh(&self.task));
        outcome.or_else(|error| self.fall_back(error))
    }

    /// One pass, in `precision` or better.
    pub fn sums(&mut self, parameters: Vec<f64>, precision: Precision) -> Result<Sums> {
        self.last = (precision, parameters);
        if let Some(fast) = self.fast.as_mut().filter(|_| precision == Precision::F32) {
            match fast.sums(&self.task, &self.last.1) {
                Ok(sums) => {
                    self.count_fast_passes(1);
                    return Ok(sums);
                }
                Err(error) => self.fall_back(error)?,
            }
        }
        self.passes.all += 1;
        self.last.0 = Precision::F64;
        self.exact.sums(&self.task, &self.last.1)
    }

    /// One pass of the squared loss in doubled precision, at a `model` in the data's own units.
    pub fn doubled_sums(&mut self, design: &Design<'_>, model: &[f64]) -> Sums {
        self.passes.all += 1;
        self.host.doubled_sums(design, model)
    }

    /// The engine for operations on chosen rows. Those on a sample do not count as passes.
    pub fn engine(&self) -> &dyn Engine {
        self.complete_gpu().unwrap_or(&*self.host)
    }

    fn complete_gpu(&self) -> Option<&dyn Engine> {
        self.fast.as_ref()?.as_complete()
    }

    /// How each of `models` does on `rows`, if a GPU can tell in `f32`.
    pub fn held_out(&mut self, rows: &[usize], models: &[f64]) -> Result<Option<Vec<HeldOut>>> {
        let outcome = self.fast.as_mut().map_or(Ok(None), |fast| fast.held_out(&self.task, rows, models));
        outcome.or_else(|error| self.fall_back(error).map(|()| None))
    }

    pub fn threads(&self) -> Threads {
        self.cpu.threads
    }

    pub fn costs(&self) -> Costs {
        let costs = Costs::of(&self.task);
        if self.complete_gpu().is_some() { costs.on_gpu() } else { costs }
    }

    pub fn statistics(&self) -> &Statistics {
        &self.survey.statistics
    }

    /// Whether the statistics are those of the rows that now have weight, rather than of more rows.
    pub fn has_current_statistics(&self) -> bool {
        !self.is_reweighted
    }

    /// About the squared length of a `row` in standard units, relative to that of an ordinary row.
    pub fn row_size(&self, row: usize) -> f64 {
        self.survey.importance[row].value() / self.task.data.weight(row)
    }

    /// Counts operations on chosen rows that between them read every row once, in this `precision`.
    pub fn count_pass(&mut self, precision: Precision) {
        self.passes.all += 1;
        self.passes.gpu += usize::from(precision == Precision::F32 && self.complete_gpu().is_some());
    }

    /// All rows that have weight, for an operation that reads them once. It counts as a pass.
    pub fn all_rows(&mut self) -> Sample {
        self.count_pass(Precision::F64);
        Sample::of_rows(&self.task.data, 0..self.task.data.rows())
    }

    /// About `size` rows, each as likely as it can add to the Gram matrix.
    pub fn sample(&self, size: usize, seed: u64) -> Sample {
        match &self.task.data {
            data if size >= data.rows() => Sample::of_rows(data, 0..data.rows()),
            data => sample::draw(data, self.cpu.threads, &self.survey.importance, size, seed),
        }
    }

    /// About `size` rows, each as likely as it adds to the Hessian at any `parameters`, and the `pinned` rows.
    pub fn sample_at(
        &mut self,
        parameters: Option<&[f64]>,
        size: usize,
        seed: u64,
        pinned: &[usize],
    ) -> Result<Sample> {
        if size >= self.task.data.rows() || parameters.is_none() && pinned.is_empty() {
            return Ok(self.sample(size, seed));
        }
        let curvatures = parameters.map(|parameters| self.curvatures(parameters)).transpose()?;
        let mut importance = match curvatures {
            Some(curvatures) => sample::with_curvature(self.cpu.threads, &self.survey.importance, curvatures),
            None => self.survey.importance.clone(),
        };
        pinned.iter().for_each(|&row| importance[row] = Importance::default());
        let mut sample = sample::draw(&self.task.data, self.cpu.threads, &importance, size, seed);
        sample.append(Sample::of_rows(&self.task.data, pinned.iter().copied()));
        Ok(sample)
    }

    /// Up to `most` rows that respond to `direction`, unless all together respond no more than noise would.
    pub fn responding_rows(&mut self, direction: &Direction, most: usize) -> Vec<usize> {
        self.passes.all += 1;
        direction.responding_rows(self.cpu, &self.task.data, most)
    }

    /// The passes, and the time spent on GPUs, since this was last called.
    pub fn take_usage(&mut self) -> (Passes, GpuTimes) {
        (std::mem::take(&mut self.passes), self.monitor.take_times())
    }

    /// The rough curvature of each row at `parameters`. It is free if the CPU's last pass was there.
    fn curvatures(&mut self, parameters: &[f64]) -> Result<Vec<Importance>> {
        let engine = if self.last.0 == Precision::F32 { self.fast.as_ref() } else { Some(&self.exact) };
        if let Some(recorded) = engine.and_then(|engine| engine.curvatures()).filter(|_| self.last.1 == parameters) {
            return Ok(recorded.to_vec());
        }
        match self.fast.as_mut().map_or(Ok(None), |fast| fast.curvatures_at(parameters)) {
            Ok(Some(curvatures)) => {
                self.count_fast_passes(1);
                return Ok(curvatures);
            }
            Ok(None) => {}
            Err(error) => self.fall_back(error)?,
        }
        let mut engine =
            CpuEngine::new(self.cpu, if self.task.units.suits_f32() { self.last.0 } else { Precision::F64 });
        engine.sums(&self.task, parameters)?;
        self.passes.all += 1;
        Ok(engine.curvatures().unwrap_or_default().to_vec())
    }

    /// Steps of gradient descent in `f32` without the host, if the engine can take them.
    pub fn descend(&mut self, descent: &Descent<'_>, at: &mut Iterate) -> Result<Option<Descended>> {
        match self.fast.as_mut().map_or(Ok(None), |fast| fast.descend(descent, at)) {
            Ok(descended) => Ok(descended.inspect(|steps| self.count_fast_passes(steps.progress.len()))),
            Err(error) => self.fall_back(error).map(|()| None),
        }
    }

    fn count_fast_passes(&mut self, passes: usize) {
        self.passes.all += passes;
        self.passes.gpu += if self.placement.kind == DeviceKind::Gpu { passes } else { 0 };
    }

    fn fall_back(&mut self, error: Error) -> Result<()> {
        if !self.may_fall_back || matches!(error, Error::Interrupted) {
            return Err(error);
        }
        (self.fast, self.device_rows) = (None, None);
        self.placement = Placement::on_cpu(self.cpu, error.to_string());
        Ok(())
    }
}
