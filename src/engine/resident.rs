//! A data set with the engines that hold it: the one asked for, and the CPU behind it.

use std::sync::Arc;

use super::choice::{Choice, DeviceKind, Placement};
use super::cpu::{Cpu, CpuEngine, Survey};
use super::gpu::{Gpu, GpuEngine};
use super::{Descended, Descent, Engine, ReferenceEngine, Sums};
use crate::data::{Dataset, Precision, Scaling};
use crate::problem::Iterate;
use crate::{Error, Result};

/// Reads of all of X.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Passes {
    pub all: usize,
    pub gpu: usize,
}

pub(crate) struct Resident<'a> {
    pub data: &'a Dataset<'a>,
    pub cpu: Cpu,
    pub survey: Survey,
    /// The units that every engine works in.
    pub units: Scaling,
    pub placement: Placement,
    pub passes: Passes,
    /// The engine in `f32`, if there is one: the GPU, or the CPU on `f32` data.
    fast: Option<Box<dyn Engine + 'a>>,
    exact: Box<dyn Engine + 'a>,
    /// Whether the CPU takes over if the GPU fails.
    may_fall_back: bool,
}

impl<'a> Resident<'a> {
    /// Surveys the data for the CPU, with arithmetic no narrower than `precision`.
    pub fn on_cpu(data: &'a Dataset<'a>, cpu: Cpu, precision: Precision, reason: &str) -> Result<Self> {
        let survey = Survey::new(data, cpu, precision)?;
        let units = survey.statistics.standard_units(data.x.precision());
        let engine = |precision| Box::new(CpuEngine::new(data, &units, cpu, precision)) as Box<dyn Engine>;
        let single = precision.max(data.x.precision()) == Precision::F32 && units.suits_f32();
        Ok(Self {
            fast: single.then(|| engine(Precision::F32)),
            exact: engine(Precision::F64),
            may_fall_back: false,
            placement: Placement { kind: DeviceKind::Cpu, name: cpu.name(), reason: reason.into() },
            passes: Passes { all: survey.passes, gpu: 0 },
            data,
            cpu,
            survey,
            units,
        })
    }

    pub fn new(
        data: &'a Dataset<'a>,
        cpu: Cpu,
        precision: Precision,
        choice: Choice,
        may_fall_back: bool,
    ) -> Result<Self> {
        match choice {
            Choice::Cpu(reason) => Self::on_cpu(data, cpu, precision, reason),
            Choice::Gpu(adapter, reason) => {
                Self::on_cpu(data, cpu, precision, reason)?.moved_to(Gpu::shared(&adapter), may_fall_back)
            }
            Choice::Reference => {
                let mut resident = Self::on_cpu(data, cpu, Precision::F64, "as asked")?;
                resident.exact = Box::new(ReferenceEngine::new(data, &resident.units));
                resident.placement.kind = DeviceKind::Reference;
                resident.placement.name = "plain f64".into();
                Ok(resident)
            }
        }
    }

    /// Uploads the rows to `gpu`.
    pub fn moved_to(mut self, gpu: Result<Arc<Gpu>>, may_fall_back: bool) -> Result<Self> {
        self.may_fall_back = may_fall_back;
        match gpu.and_then(|gpu| Ok((GpuEngine::new(&gpu, self.data, &self.units, self.cpu)?, gpu))) {
            Ok((engine, gpu)) => self.use_gpu(engine, &gpu),
            Err(error) => self.fall_back(error)?,
        }
        Ok(self)
    }

    /// Makes `engine`, which must hold this data in these units, the one that works in `f32`.
    pub fn use_gpu(&mut self, engine: GpuEngine, gpu: &Gpu) {
        self.fast = Some(Box::new(engine));
        self.placement.kind = DeviceKind::Gpu;
        self.placement.name = gpu.adapter.label();
    }

    /// The arithmetic of the fastest engine.
    pub fn fastest(&self) -> Precision {
        if self.fast.is_some() { Precision::F32 } else { Precision::F64 }
    }

    /// One pass, in `precision` or better.
    pub fn sums(&mut self, parameters: &[f64], precision: Precision) -> Result<Sums> {
        if let Some(fast) = self.fast.as_mut().filter(|_| precision == Precision::F32) {
            match fast.sums(parameters) {
                Ok(sums) => {
                    self.count_fast_passes(1);
                    return Ok(sums);
                }
                Err(error) => self.fall_back(error)?,
            }
        }
        self.passes.all += 1;
        self.exact.sums(parameters)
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
        self.placement = Placement { kind: DeviceKind::Cpu, name: self.cpu.name(), reason: error.to_string() };
        Ok(())
    }
}
