//! An engine for one task on rows that a GPU holds, and the loading that makes one.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::blocks::{Blocks, Summary};
use super::chosen::ChosenRows;
use super::context::{Gpu, lock};
use super::descent::{DeviceLoop, LoopThreads};
use super::format::Format;
use super::layout::Layout;
use super::pass::Pass;
use super::rows::{DeviceRows, Storage, are_plain};
use super::upload::{Upload, label_bytes};
use super::variant::{Abilities, Kernel, Subgroups, Variant};
use super::{MOST_PRODUCT_COLUMNS, bandwidth, checks, max_columns};
use crate::data::{ElementType, Matrix, Precision, Scaling};
use crate::engine::cpu::{Cpu, CpuEngine};
use crate::engine::monitor::Monitor;
use crate::engine::{Descended, Descent, Engine, HeldOut, Importance, PassEngine, Sums};
use crate::problem::{Iterate, Task};
use crate::{Error, Result};

/// No standard value exceeds the inverse root of its row's share of the weight. From this share on, that is within the range of `f16`.
const LEAST_SHARE: f64 = 1e-8;

/// Whether the standard values of `task` keep their digits on matrix units.
pub(super) fn suits_matrix_units(task: &Task<'_>) -> bool {
    !task.has_far_values && task.least_share() >= LEAST_SHARE
}

/// Puts rows on one GPU.
#[derive(Clone, Copy)]
pub(crate) struct Loader<'l> {
    pub gpu: &'l Arc<Gpu>,
    pub cpu: Cpu,
    pub monitor: &'l Arc<Monitor>,
    /// The memory that it may take.
    pub bytes: usize,
}

impl Loader<'_> {
    /// The format of `x`, whose values are converted if there are `units`. A kernel for one output may be `preferred`.
    fn format(&self, x: &Matrix<'_>, units: Option<&Scaling>, preferred: Option<Variant>) -> Format {
        let element = if units.is_some() { ElementType::F32 } else { x.element_type() };
        let usual = || {
            if x.is_sparse() {
                Variant::sparse(self.gpu.abilities)
            } else {
                Variant::choose(x.columns(), 1, self.gpu.abilities)
            }
        };
        Format::new(element, x.columns(), preferred.unwrap_or_else(usual))
    }

    /// The units that the values of `task` have to be converted to, if they cannot be stored as they are.
    fn conversion<'t>(task: &'t Task<'_>) -> Option<&'t Scaling> {
        let x = &task.data.x;
        (x.is_sparse() || x.precision() == Precision::F64 || !are_plain(task.units.scales.iter().copied()))
            .then_some(&task.units)
    }

    fn upload(
        &self,
        task: &Task<'_>,
        rows: Range<usize>,
        format: Format,
        units: Option<&Scaling>,
    ) -> Result<Arc<DeviceRows>> {
        let upload =
            Upload { x: &task.data.x, rows, format, units, outputs: task.outputs(), targets: task.data.y.len() };
        upload.to(self.gpu, self.cpu, self.monitor).map(Arc::new)
    }

    fn variant(&self, task: &Task<'_>, abilities: Abilities) -> Variant {
        match task.data.x.is_sparse() {
            true => Variant::sparse(abilities),
            false => Variant::choose(task.data.columns(), task.outputs(), abilities),
        }
    }

    /// How many of `rows` fit in this format, together with an engine for `task`.
    fn fitting_rows(&self, task: &Task<'_>, rows: &Range<usize>, format: Format) -> Result<usize> {
        let (columns, most) = (task.data.columns(), max_columns(task.outputs(), task.data.x.is_sparse()));
        if columns > most {
            return Err(Error::Gpu(format!("it takes at most {most} columns for this model, not {columns}")));
        }
        let layout = Layout::new(self.variant(task, self.gpu.abilities), format, task, false);
        let (room, mut counts) = (self.gpu.room(self.bytes)?, 0..rows.len() + 1);
        while counts.len() > 1 {
            let middle = counts.start + counts.len() / 2;
            let fits = layout.bytes(task, rows.start..rows.start + middle, self.gpu.max_shard_bytes) <= room;
            *if fits { &mut counts.start } else { &mut counts.end } = middle;
        }
        Ok(counts.start)
    }

    /// Uploads all dense rows as they are, before anything is known of their values, if they are not `f64` and they fit.
    pub fn upload_unsurveyed(&self, outline: &Task<'_>) -> Result<Option<Arc<DeviceRows>>> {
        let (x, rows) = (&outline.data.x, 0..outline.data.rows());
        let format = self.format(x, None, None);
        let is_plain = !x.is_sparse() && x.precision() == Precision::F32;
        (is_plain && self.fitting_rows(outline, &rows, format)? == rows.len())
            .then(|| self.upload(outline, rows, format, None))
            .transpose()
    }

    /// Uploads as many of `rows` as fit, in a form that suits `task`.
    pub fn upload_for(&self, task: &Task<'_>, rows: Range<usize>) -> Result<Option<Arc<DeviceRows>>> {
        let units = Self::conversion(task);
        let format = self.format(&task.data.x, units, None);
        let count = self.fitting_rows(task, &rows, format)?;
        (count > 0).then(|| self.upload(task, rows.start..rows.start + count, format, units)).transpose()
    }

    /// An engine for `task` on `rows`, with the first kernel that this adapter computes correctly.
    pub fn engine(&self, rows: Arc<DeviceRows>, task: &Task<'_>) -> Result<GpuEngine> {
        // Drivers differ most in their subgroups, so a kernel without them gets a second chance.
        let abilities = [self.gpu.abilities, Abilities { subgroups: Subgroups::Unused, ..self.gpu.abilities }];
        let layouts = abilities.map(|abilities| Self::layout(self.variant(task, abilities), &rows, task));
        let layout = checks::first_sound(layouts, |layout| checks::pass(self.gpu, layout, task, self.cpu))?;
        self.engine_with(layout, rows, task)
    }

    /// Uploads all rows for `variant`, and makes its engine. No check comes first.
    pub fn with_variant(&self, variant: Variant, task: &Task<'_>) -> Result<GpuEngine> {
        let units = Self::conversion(task);
        let format = self.format(&task.data.x, units, (task.outputs() == 1).then_some(variant));
        let rows = self.upload(task, 0..task.data.rows(), format, units)?;
        self.engine_with(Self::layout(variant, &rows, task), rows, task)
    }

    fn layout(mut variant: Variant, rows: &DeviceRows, task: &Task<'_>) -> Layout {
        if let Kernel::Products { may_use_units } = &mut variant.kernel {
            *may_use_units &= suits_matrix_units(task);
        }
        Layout::new(variant, rows.format, task, !rows.is_sparse() && rows.needs_centres(task))
    }

    fn engine_with(&self, layout: Layout, rows: Arc<DeviceRows>, task: &Task<'_>) -> Result<GpuEngine> {
        let used = layout.bytes(task, rows.rows.clone(), self.gpu.max_shard_bytes);
        let is_whole = rows.rows.len() == task.data.rows() && u32::try_from(task.data.rows()).is_ok();
        Ok(GpuEngine {
            is_complete: is_whole && !rows.is_sparse() && rows.format.columns <= MOST_PRODUCT_COLUMNS,
            pass: self.gpu.run(self.monitor, |commands| Pass::new(commands, self.cpu.threads, layout, rows, task))?,
            monitor: Arc::clone(self.monitor),
            host: CpuEngine::new(self.cpu, Precision::F64),
            standard: task.units.clone(),
            may_use_units: suits_matrix_units(task)
                && layout.variant.kernel != Kernel::Products { may_use_units: false },
            room: self.bytes.saturating_sub(used),
            failure: Mutex::default(),
            summary: None,
            device_loop: None,
        })
    }
}

impl DeviceRows {
    /// Whether these are all the rows of `task`, in a form that serves it.
    pub fn suits(&self, task: &Task<'_>) -> bool {
        let most_bytes = self.gpu.max_shard_bytes;
        let fits = self.shards.iter().all(|shard| match &shard.storage {
            Storage::Dense(_) => {
                shard.rows.len().next_multiple_of(self.format.row_multiple()) * label_bytes(task.data.y.len())
                    <= most_bytes
            }
            Storage::Sparse(sparse) => sparse.serves(task.outputs(), shard.rows.len(), self.format.columns, most_bytes),
        });
        let (columns, is_sparse) = (task.data.columns(), self.is_sparse());
        fits && self.rows == (0..task.data.rows())
            && self.format.columns == columns
            && columns <= max_columns(task.outputs(), is_sparse)
            && self.has_units_for(task)
    }
}

pub(crate) struct GpuEngine {
    pub(super) pass: Pass,
    pub(super) monitor: Arc<Monitor>,
    /// The engine for what needs `f64`.
    pub(super) host: CpuEngine,
    /// Whether it holds all rows, in a form that matrix products take.
    is_complete: bool,
    standard: Scaling,
    may_use_units: bool,
    /// The memory that is left for operations other than a pass.
    room: usize,
    /// A failure of such an operation, which is still to be reported.
    pub(super) failure: Mutex<Option<Error>>,
    summary: Option<Summary>,
    device_loop: Option<DeviceLoop>,
}

impl GpuEngine {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.pass.inputs.rows.gpu
    }

    pub fn rows(&self) -> usize {
        self.pass.inputs.rows.rows.len()
    }

    /// The name of the kernel of its passes.
    pub fn kernel(&self) -> String {
        match (self.pass.inputs.layout.variant, &self.pass.blocks) {
            (Variant { kernel: Kernel::Products { .. }, .. }, Some(blocks)) if blocks.uses_units => {
                "matrix units".into()
            }
            (variant, _) => variant.to_string(),
        }
    }

    /// The most bytes a second that this GPU reads from the buffers that hold the rows.
    pub fn read_bandwidth(&self) -> Result<f64> {
        self.gpu().run(&self.monitor, |commands| bandwidth::of_reads(commands, &self.pass.inputs.rows.shards))
    }

    pub(super) fn chosen_rows(&self) -> ChosenRows<'_> {
        ChosenRows {
            rows: &self.pass.inputs.rows,
            standard: &self.standard,
            may_use_units: self.may_use_units,
            room: self.room,
        }
    }

    /// Readies the sweep that summarises the rows, and returns whether there is room for it.
    fn prepare_summary(&mut self) -> Result<bool> {
        let Self { pass: Pass { inputs, blocks, .. }, monitor, summary, room, .. } = self;
        let (gpu, rows) = (&inputs.rows.gpu, inputs.rows.rows.len());
        if summary.is_none() && self.is_complete {
            let of_blocks = if blocks.is_some() { 0 } else { Blocks::bytes(inputs.layout, rows, gpu.max_shard_bytes) };
            let Some(left) = room.checked_sub(of_blocks + 2 * rows) else { return Ok(false) };
            let made = gpu.run(monitor, |commands| {
                let new = blocks.is_none().then(|| Blocks::new(commands, inputs)).transpose()?;
                Ok((blocks.as_ref().or(new.as_ref()).map(|blocks| blocks.summary(commands, inputs)), new))
            });
            match made {
                Err(Error::GpuOutOfMemory) => *room = 0,
                made => {
                    let (made, new) = made?;
                    (*summary, *blocks, *room) = (made, blocks.take().or(new), left);
                }
            }
        }
        Ok(summary.is_some())
    }
}

impl PassEngine for GpuEngine {
    fn sums(&mut self, _task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        lock(&self.failure).take().map_or(Ok(()), Err)?;
        self.gpu().run(&self.monitor, |commands| self.pass.sums(commands, parameters))
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        Arc::clone(self.gpu()).run(&self.monitor, |commands| self.pass.weigh(commands, task))
    }

    fn as_complete(&self) -> Option<&dyn Engine> {
        self.is_complete.then_some(self)
    }

    fn curvatures_at(&mut self, parameters: &[f64]) -> Result<Option<Vec<Importance>>> {
        self.prepare_summary()?;
        let Some(summary) = &self.summary else { return Ok(None) };
        let [packed] = self.gpu().run(&self.monitor, |commands| {
            self.pass.inputs.set_parameters(commands, parameters)?;
            commands.dispatch(&summary.stages)?;
            commands.read([&summary.curvatures])
        })?;
        Ok(Some(bytemuck::cast_slice(&packed)[..self.rows()].to_vec()))
    }

    fn held_out(&mut self, task: &Task<'_>, rows: &[usize], models: &[f64]) -> Result<Option<Vec<HeldOut>>> {
        self.prepare_summary()?;
        let Self { pass, summary: Some(summary), monitor, .. } = self else { return Ok(None) };
        // Equal weights become 1, whose sums are exact. Equal counts of right rows then give equal accuracies.
        let largest = rows.iter().map(|&row| task.data.weight(row)).fold(0.0, f64::max);
        let mut weights = vec![0.0_f32; task.data.rows()];
        rows.iter().for_each(|&row| weights[row] += (task.data.weight(row) / largest) as f32);
        Arc::clone(&pass.inputs.rows.gpu).run(monitor, |commands| {
            pass.inputs
                .set_weights(commands, Some(&|first, out| out.copy_from_slice(&weights[first..][..out.len()])))?;
            let mut results = Vec::new();
            for parameters in models.chunks(task.outputs() * task.width()) {
                pass.inputs.set_parameters(commands, parameters)?;
                commands.dispatch(&summary.stages)?;
                let [totals] = commands.read([&summary.totals])?;
                let [loss, hits, weight] =
                    [0, 1, 2].map(|k| totals[k..].iter().step_by(4).map(|&sum| f64::from(sum)).sum::<f64>());
                results
                    .push(HeldOut { loss: loss / weight, accuracy: task.loss.classifies().then_some(hits / weight) });
            }
            pass.weigh(commands, task).map(|()| Some(results))
        })
    }

    fn descend(&mut self, descent: &Descent<'_>, at: &mut Iterate) -> Result<Option<Descended>> {
        let Self { pass, monitor, device_loop, .. } = self;
        let (gpu, inputs) = (&pass.inputs.rows.gpu, &pass.inputs);
        let descent = Descent { coordinates: &inputs.map.compose(descent.coordinates), ..*descent };
        if !DeviceLoop::can_run(&descent) {
            return Ok(None);
        }
        let shape = (inputs.layout.format.columns + 1, inputs.layout.outputs);
        let threads = LoopThreads::new(shape, gpu.abilities);
        checks::descent(gpu, threads)?;
        let round = gpu.run(monitor, |commands| {
            let new = || DeviceLoop::new(gpu, threads, shape, [&inputs.control, &inputs.parameters, &pass.sums]);
            device_loop.get_or_insert_with(new).run(commands, &pass.stages, &descent, at)
        })?;
        pass.check_weight(round.weight)?;
        *at = round.reached;
        Ok(Some(round.steps))
    }
}
