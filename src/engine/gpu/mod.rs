//! The GPU engine: the host side of the shaders in `shaders/`.

mod adapter;
mod bandwidth;
mod context;
mod descent;
mod layout;
mod pass;
mod shaders;
#[cfg(test)]
mod tests;
mod upload;
mod variant;

use std::sync::Arc;

pub(crate) use adapter::why_none;
pub use adapter::{Adapter, AdapterKind, adapters};
pub(crate) use context::Gpu;
use descent::DeviceLoop;
use layout::Layout;
use pass::Pass;
pub(crate) use variant::Variant;

use super::cpu::{Cpu, Gather};
use super::{Descended, Descent, Engine, ReferenceEngine, Sums};
use crate::data::{Dataset, Scaling, synthetic};
use crate::problem::Iterate;
use crate::{Error, Result};

/// The reduction takes a workgroup for every 8 columns, and a dispatch has at most 65,535.
pub(crate) const MAX_COLUMNS: usize = 500_000;

/// Holds a copy of the rows on a GPU, standardised and in `f32`.
pub(crate) struct GpuEngine {
    gpu: Arc<Gpu>,
    pass: Pass,
    device_loop: Option<DeviceLoop>,
}

impl GpuEngine {
    /// Uploads the rows for the kernel that suits their width.
    pub fn new(gpu: &Arc<Gpu>, data: &Dataset<'_>, units: &Scaling, cpu: Cpu) -> Result<Self> {
        let variant = Self::prepare(gpu, data.columns(), data.is_weighted(), cpu)?;
        Self::with_variant(gpu, variant, data, units, cpu)
    }

    /// Compiles the kernel for this width, and checks it on this adapter once a process.
    pub fn prepare(gpu: &Arc<Gpu>, columns: usize, weighted: bool, cpu: Cpu) -> Result<Variant> {
        if columns > MAX_COLUMNS {
            return Err(Error::Gpu(format!("it takes at most {MAX_COLUMNS} columns, not {columns}")));
        }
        // Drivers differ most in their subgroups, so a kernel without them gets a second chance.
        for subgroups in [gpu.abilities.subgroups, false] {
            let variant = Variant::choose(columns, variant::Abilities { subgroups, ..gpu.abilities });
            let layout = Layout { variant, columns, weighted };
            if gpu.remember_check(layout, || Self::agrees_with_reference(gpu, layout, cpu))? {
                return Ok(variant);
            }
        }
        Err(Error::Gpu("its driver computes a wrong gradient on a test problem".into()))
    }

    pub fn with_variant(
        gpu: &Arc<Gpu>,
        variant: Variant,
        data: &Dataset<'_>,
        units: &Scaling,
        cpu: Cpu,
    ) -> Result<Self> {
        let layout = Layout { variant, columns: data.columns(), weighted: data.is_weighted() };
        let pass = gpu.guard(|| {
            let shards = upload::upload(gpu, layout, &Gather::new(data, units, cpu.level), cpu.threads)?;
            Ok(Pass::new(gpu, layout, shards))
        })?;
        Ok(Self { gpu: Arc::clone(gpu), pass, device_loop: None })
    }

    fn agrees_with_reference(gpu: &Arc<Gpu>, layout: Layout, cpu: Cpu) -> Result<bool> {
        let (rows, columns) = (2 * layout.tile_rows() + 3, layout.columns);
        let mut data = synthetic::regression::<f32>(rows, columns, 0, cpu.threads);
        if layout.weighted {
            data = data.with_weights(ndarray::Array1::linspace(0.0, 1.0, rows))?;
        }
        let units =
            Scaling { centres: vec![0.0; columns], scales: vec![1.0; columns], target_centre: 0.0, target_scale: 1.0 };
        let parameters = synthetic::uniform(1, columns + 1);
        let exact = ReferenceEngine::new(&data, &units).sums(&parameters)?;
        let engine = Self::with_variant(gpu, layout.variant, &data, &units, cpu)?;
        Ok(gpu.guard(|| engine.pass.sums(gpu, &parameters))?.error(&exact) < 1e-4)
    }

    /// The most bytes a second that this GPU reads from the buffers that hold the rows.
    pub fn read_bandwidth(&self) -> Result<f64> {
        self.gpu.guard(|| bandwidth::measure(&self.gpu, &self.pass.shards))
    }
}

impl Engine for GpuEngine {
    fn sums(&mut self, parameters: &[f64]) -> Result<Sums> {
        let sums = self.gpu.guard(|| self.pass.sums(&self.gpu, parameters))?;
        self.pass.check_weight(sums.weight)?;
        Ok(sums)
    }

    fn descend(&mut self, descent: &Descent<'_>, at: &mut Iterate) -> Result<Option<Descended>> {
        if !DeviceLoop::can_run(descent) {
            return Ok(None);
        }
        let Self { gpu, pass, device_loop } = self;
        let (descended, reached) =
            gpu.guard(|| device_loop.get_or_insert_with(|| DeviceLoop::new(gpu, pass)).run(gpu, pass, descent, at))?;
        *at = reached;
        Ok(Some(descended))
    }
}
