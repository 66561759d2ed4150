//! The GPU engine: the host side of the shaders in `shaders/`.

mod adapter;
mod bandwidth;
mod context;
mod descent;
mod fork;
mod labels;
mod layout;
mod pass;
mod shaders;
mod sparse;
mod staging;
#[cfg(test)]
mod tests;
mod upload;
mod variant;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use adapter::why_none;
pub use adapter::{Adapter, AdapterKind, adapters};
#[cfg(test)]
pub(crate) use context::out_of_memory;
pub(crate) use context::{Gpu, is_out_of_memory};
use descent::DeviceLoop;
use layout::Layout;
use pass::Pass;
use staging::Staging;
pub(crate) use variant::Variant;

use super::cpu::{Cpu, Gather};
use super::{Descended, Descent, PassEngine, ReferenceEngine, Sums};
use crate::data::synthetic;
use crate::problem::{Iterate, Task};
use crate::threads::Threads;
use crate::{Error, Result};

/// The widest rows that the kernels take, within the loop iterations that every driver allows.
pub(crate) fn max_columns(outputs: usize, is_sparse: bool) -> usize {
    match outputs {
        _ if is_sparse => 1 << 23,
        1 => 500_000,
        _ => 50_000,
    }
}

/// Holds a copy of the rows on a GPU, standardised and in `f32`.
pub(crate) struct GpuEngine {
    gpu: Arc<Gpu>,
    threads: Threads,
    pass: Pass,
    device_loop: Option<DeviceLoop>,
}

impl GpuEngine {
    /// Uploads as many of `rows` as fit in `bytes`, for the kernel that suits their width, and says how many.
    pub fn within(
        gpu: &Arc<Gpu>,
        task: &Task<'_>,
        rows: Range<usize>,
        bytes: usize,
        cpu: Cpu,
    ) -> Result<Option<(Self, usize)>> {
        // What an earlier try allocated is freed once the device has caught up.
        gpu.guard(|| gpu.wait(None))?;
        let variant = Self::prepare(gpu, task, cpu)?;
        let (layout, mut counts) = (Layout::new(variant, task), 0..rows.len() + 1);
        while counts.len() > 1 {
            let middle = counts.start + counts.len() / 2;
            let fits = layout.bytes(task, rows.start..rows.start + middle, gpu.max_shard_bytes) <= bytes;
            *if fits { &mut counts.start } else { &mut counts.end } = middle;
        }
        let taken = rows.start..rows.start + counts.start;
        (!taken.is_empty()).then(|| Ok((Self::on_rows(gpu, variant, task, taken, cpu)?, counts.start))).transpose()
    }

    /// Compiles the kernel for this task, and checks it on this adapter once a process.
    pub fn prepare(gpu: &Arc<Gpu>, task: &Task<'_>, cpu: Cpu) -> Result<Variant> {
        let (columns, most) = (task.data.columns(), max_columns(task.outputs(), task.data.x.is_sparse()));
        if columns > most {
            return Err(Error::Gpu(format!("it takes at most {most} columns for this model, not {columns}")));
        }
        // Drivers differ most in their subgroups, so a kernel without them gets a second chance.
        for subgroups in [gpu.abilities.subgroups, variant::Subgroups::Unused] {
            let variant = match (variant::Abilities { subgroups, ..gpu.abilities }) {
                abilities if task.data.x.is_sparse() => Variant::sparse(abilities),
                abilities => Variant::choose(columns, task.outputs(), abilities),
            };
            let layout = Layout::new(variant, task);
            if gpu.remember_check(layout, || Self::agrees_with_reference(gpu, layout, task, cpu))? {
                return Ok(variant);
            }
        }
        Err(Error::Gpu("its driver computes a wrong gradient on a test problem".into()))
    }

    pub fn with_variant(gpu: &Arc<Gpu>, variant: Variant, task: &Task<'_>, cpu: Cpu) -> Result<Self> {
        Self::on_rows(gpu, variant, task, 0..task.data.rows(), cpu)
    }

    fn on_rows(gpu: &Arc<Gpu>, variant: Variant, task: &Task<'_>, rows: Range<usize>, cpu: Cpu) -> Result<Self> {
        let (layout, gather) = (Layout::new(variant, task), Gather::new(&task.data, &task.units, cpu.level));
        let mut staging = Staging::new(gpu, cpu.threads);
        // Everything is allocated before the labels are written: a failed write would lose the device.
        let mut pass = gpu.guard(|| match task.data.x.is_sparse() {
            true => Pass::of_sparse_rows(&mut staging, layout, task, rows),
            false => Ok(Pass::new(gpu, layout, task, upload::upload(&mut staging, layout, &gather, rows)?)),
        })?;
        pass.weigh(task);
        gpu.guard(|| {
            pass.labels.iter().try_for_each(|labels| labels.upload(&mut staging, task))?;
            gpu.wait(Some(gpu.submit(gpu.encoder())?))
        })?;
        Ok(Self { gpu: Arc::clone(gpu), threads: cpu.threads, pass, device_loop: None })
    }

    fn agrees_with_reference(gpu: &Arc<Gpu>, layout: Layout, like: &Task<'_>, cpu: Cpu) -> Result<bool> {
        let task = Task::trial(2 * layout.tile_rows() + 3, layout.columns, layout.outputs, like.loss, cpu.threads)?;
        let task = if like.data.x.is_sparse() { task.thinned()? } else { task };
        let size = (layout.columns as f64).sqrt();
        let parameters: Vec<f64> =
            synthetic::uniform(1, task.outputs() * task.width()).iter().map(|draw| draw / size).collect();
        let exact = ReferenceEngine::new(&task).sums(&task, &parameters)?;
        let engine = Self::with_variant(gpu, layout.variant, &task, cpu)?;
        Ok(gpu.guard(|| engine.pass.sums(gpu, &parameters))?.error(&exact) < 1e-4)
    }

    /// The most bytes a second that this GPU reads from the buffers that hold the rows.
    pub fn read_bandwidth(&self) -> Result<f64> {
        self.gpu.guard(|| bandwidth::measure(&self.gpu, &self.pass.shards))
    }
}

impl PassEngine for GpuEngine {
    fn sums(&mut self, _task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let sums = self.gpu.guard(|| self.pass.sums(&self.gpu, parameters))?;
        self.pass.check_weight(sums.weight)?;
        Ok(sums)
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        self.pass.weigh(task);
        let mut staging = Staging::new(&self.gpu, self.threads);
        self.gpu.guard(|| self.pass.labels.iter().try_for_each(|labels| labels.reweigh(&mut staging, task)))
    }

    fn descend(&mut self, descent: &Descent<'_>, at: &mut Iterate) -> Result<Option<Descended>> {
        if !DeviceLoop::can_run(descent) {
            return Ok(None);
        }
        let Self { gpu, pass, device_loop, .. } = self;
        let (descended, reached) =
            gpu.guard(|| device_loop.get_or_insert_with(|| DeviceLoop::new(gpu, pass)).run(gpu, pass, descent, at))?;
        *at = reached;
        Ok(Some(descended))
    }
}
