//! A data set with the engines that hold it: the one asked for, and the CPU behind it.

use std::sync::Arc;

use super::choice::{Choice, DeviceKind, Placement, Share};
use super::cpu::{Cpu, CpuEngine, Importance, Survey};
use super::gpu::{Gpu, GpuEngine};
use super::parts::{Parts, share_out};
use super::remote::Remote;
use super::{Costs, Descended, Descent, Design, Direction, Engine, PassEngine, ReferenceEngine, Sample, Sums, sample};
use crate::data::{Dataset, Precision, Statistics};
use crate::problem::{Iterate, Loss, Task};
use crate::threads::Threads;
use crate::{Error, Result};

/// Reads of all of X.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Passes {
    pub all: usize,
    pub gpu: usize,
}

pub(crate) struct Resident<'a> {
    pub task: Arc<Task<'a>>,
    pub cpu: Cpu,
    pub survey: Survey,
    pub placement: Placement,
    passes: Passes,
    /// Whether the rows have other weights than those that the statistics were taken with.
    is_reweighted: bool,
    /// The engine for operations on chosen rows.
    host: Box<dyn Engine>,
    /// The engine in `f32`, if there is one: the GPU, or the CPU on dense `f32` data.
    fast: Option<Box<dyn PassEngine>>,
    exact: Box<dyn PassEngine>,
    /// The arithmetic and the parameters of the last pass.
    last: (Precision, Vec<f64>),
    /// Whether the CPU takes over if the GPU fails.
    may_fall_back: bool,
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
            placement: Placement::on_cpu(cpu, "as asked".into()),
            passes: Passes { all: survey.passes, gpu: 0 },
            task: Arc::new(task),
            cpu,
            survey,
        }
    }

    /// Moves to the engine of `choice`, which may take `gpu_bytes` of each GPU.
    pub fn placed(mut self, choice: Choice, gpu_bytes: usize, may_fall_back: bool) -> Result<Self> {
        match choice {
            Choice::Cpu(reason) => self.placement.reason = reason.into(),
            Choice::Gpu(adapters, reason) => {
                self.placement.reason = reason.into();
                return self.moved_to(adapters.iter().map(Gpu::shared).collect(), gpu_bytes, may_fall_back);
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
        let load = |gpu: &Arc<Gpu>, rows| {
            let loaded = GpuEngine::within(gpu, &task, rows, gpu_bytes, cpu)?;
            Ok(loaded.map(|(engine, taken)| ((engine, gpu.adapter.label()), taken)))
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
    pub fn use_gpu(&mut self, engine: GpuEngine, gpu: &Gpu) {
        self.fast = Some(Box::new(engine));
        self.placement.kind = DeviceKind::Gpu;
        self.placement.name = gpu.adapter.label();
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
        &*self.host
    }

    pub fn threads(&self) -> Threads {
        self.cpu.threads
    }

    pub fn costs(&self) -> Costs {
        Costs::of(&self.task)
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

    /// Counts operations on chosen rows that between them read every row once.
    pub fn count_pass(&mut self) {
        self.passes.all += 1;
    }

    /// All rows that have weight, for an operation that reads them once. It counts as a pass.
    pub fn all_rows(&mut self) -> Sample {
        self.count_pass();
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

    /// The passes since this was last called.
    pub fn take_passes(&mut self) -> Passes {
        std::mem::take(&mut self.passes)
    }

    /// The rough curvature of each row at `parameters`. It is free if the CPU's last pass was there.
    fn curvatures(&mut self, parameters: &[f64]) -> Result<Vec<Importance>> {
        let engine = if self.last.0 == Precision::F32 { self.fast.as_ref() } else { Some(&self.exact) };
        if let Some(recorded) = engine.and_then(|engine| engine.curvatures()).filter(|_| self.last.1 == parameters) {
            return Ok(recorded.to_vec());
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
        if !self.may_fall_back {
            return Err(error);
        }
        self.fast = None;
        self.placement = Placement::on_cpu(self.cpu, error.to_string());
        Ok(())
    }
}
