//! One pass on the GPU: the gradient kernel over each shard, then the reduction.

use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::Buffer;

use super::context::{Gpu, Stage, failure};
use super::labels::Labels;
use super::layout::Layout;
use super::shaders::{Control, REDUCE_ENTRIES, Shader};
use super::upload::Shard;
use super::variant::Kernel;
use crate::Result;
use crate::engine::Sums;
use crate::problem::Task;

pub(super) struct Pass {
    pub layout: Layout,
    pub shards: Vec<Shard>,
    pub labels: Vec<Labels>,
    pub stages: Vec<Stage>,
    pub control: Buffer,
    pub parameters: Buffer,
    pub sums: Buffer,
    /// The total weight of the rows, by the host's count.
    weight: f64,
}

impl Pass {
    /// One that has no rows yet.
    pub fn empty(gpu: &Gpu, layout: Layout) -> Self {
        let (control, sums) = (gpu.storage(size_of::<Control>()), gpu.storage(4 * layout.sum_floats()));
        let parameters = gpu.storage(4 * layout.outputs * layout.output_floats());
        Self {
            layout,
            shards: Vec::new(),
            labels: Vec::new(),
            stages: Vec::new(),
            control,
            parameters,
            sums,
            weight: 0.0,
        }
    }

    /// Allocates all else that a pass over dense `shards` needs. Its labels are still to be uploaded.
    pub fn new(gpu: &Gpu, layout: Layout, task: &Task<'_>, shards: Vec<Shard>) -> Self {
        let (width, variant, [across, down]) = (layout.sum_floats(), layout.variant, layout.groups_across());
        // The matrix kernel's partial sums are large, so its shards all add to those of the first.
        let shares = matches!(variant.kernel, Kernel::Matrix { .. });
        let own = shards.iter().take(if shares { 1 } else { usize::MAX });
        let partial_sums: usize = own.map(|shard| layout.partial_sums(shard.rows.len())).sum();
        let Self { control, parameters, sums, mut stages, mut labels, .. } = Self::empty(gpu, layout);
        let partials = gpu.storage(4 * width * partial_sums);
        // What the first of two sweeps leaves for the second.
        let between = gpu.storage(match variant.kernel {
            Kernel::Split => 16 * shards[0].rows.len(),
            Kernel::Matrix { .. } => 4 * layout.outputs * layout.padded_rows(shards[0].rows.len()),
            _ => 16,
        });

        let mut first_partial = 0;
        for Shard { data, rows } in &shards {
            let groups = if shares { partial_sums } else { layout.partial_sums(rows.len()) };
            let own = labels.push_mut(Labels::new(
                gpu,
                layout,
                task,
                rows.clone(),
                (first_partial, shares && rows.start > shards[0].rows.start),
            ));
            first_partial += if shares { 0 } else { groups };

            let buffers = [&control, &parameters, &partials, data, &own.header, &between, &own.planes];
            let mut add = |shader, bindings: &[u32], groups| {
                let bound: Vec<_> = bindings.iter().map(|&binding| (binding, buffers[binding as usize])).collect();
                stages.push(Stage::new(gpu, shader, &bound, groups));
            };
            match variant.kernel {
                Kernel::Tile { .. } | Kernel::Row => add(Shader::gradient(layout), &[0, 1, 2, 3, 4, 6], [groups, 1, 1]),
                Kernel::Sparse => unreachable!("the rows are dense"),
                Kernel::Split => {
                    add(Shader::residuals(layout), &[0, 1, 3, 4, 5, 6], [rows.len().min(65_535), 1, 1]);
                    add(Shader::gradient(layout), &[0, 2, 3, 4, 5], [across, groups, 1]);
                }
                Kernel::Matrix { .. } => {
                    add(Shader::scores(layout), &[0, 1, 3, 4, 5], [rows.len().div_ceil(4 * variant.lanes()), down, 1]);
                    if layout.softmax {
                        add(Shader::normalise(layout), &[0, 4, 5], [rows.len().div_ceil(4 * variant.threads), 1, 1]);
                    }
                    add(Shader::gradient(layout), &[0, 2, 3, 4, 5, 6], [across, down, groups]);
                }
            }
        }
        // Narrow rows make few workgroups here, each with many sums to add.
        let reduce = Shader::reduce(gpu.abilities.max_threads.min(match (width, partial_sums) {
            (_, ..=32) => 64,
            (..=1024, _) => 1024,
            _ => 256,
        }));
        let (groups, layers) = (width.div_ceil(REDUCE_ENTRIES), width.div_ceil(REDUCE_ENTRIES * 65_535));
        stages.push(Stage::new(gpu, reduce, &[(0, &partials), (1, &sums)], [groups.div_ceil(layers), layers, 1]));
        Self { layout, shards, labels, stages, control, parameters, sums, weight: 0.0 }
    }

    pub fn sums(&self, gpu: &Gpu, parameters: &[f64]) -> Result<Sums> {
        let (serial, layout) = (self.begin(gpu, Control::default()), self.layout);
        let mut padded = vec![0.0; layout.outputs * layout.output_floats()];
        for (padded, output) in padded.chunks_mut(layout.output_floats()).zip(parameters.chunks(layout.columns + 1)) {
            padded.iter_mut().zip(output).for_each(|(padded, &value)| *padded = value as f32);
        }
        gpu.write(&self.parameters, &padded);
        let encoder = Stage::record(gpu, self.stages.iter(), 1);
        let [control, sums] = gpu.submit_and_read(encoder, [&self.control, &self.sums])?;
        Self::end(&control, serial)?;

        let mut gradient: Vec<f64> = sums.into_iter().map(|bits| f32::from_bits(bits).into()).collect();
        let mut losses = gradient.split_off(parameters.len());
        Ok(Sums { weight: losses.pop().unwrap_or_default(), losses, gradient })
    }

    /// Sets the control block for a submit, and returns the number that must come back from it.
    pub fn begin(&self, gpu: &Gpu, control: Control) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let serial = NEXT.fetch_add(1, Ordering::Relaxed);
        gpu.write(&self.control, &[Control { serial, ..control }]);
        serial
    }

    /// The control block after a submit. Metal drops failed commands without a word; this notices.
    pub fn end(words: &[u32], serial: u32) -> Result<Control> {
        let control: Control = bytemuck::cast_slice(words)[0];
        if control.serial == serial { Ok(control) } else { Err(failure("it dropped a batch of commands")) }
    }

    /// Notes the weight that a pass must find.
    pub fn weigh(&mut self, task: &Task<'_>) {
        let rows = self.shards[0].rows.start..self.shards[self.shards.len() - 1].rows.end;
        let are_ones_on_average = rows.len() == task.data.rows() || !task.data.is_weighted();
        self.weight = if are_ones_on_average { rows.len() as f64 } else { rows.map(|row| task.data.weight(row)).sum() };
    }

    /// Fails unless a pass that saw this total weight saw every row.
    pub fn check_weight(&self, weight: f64) -> Result<()> {
        match (weight - self.weight).abs() <= 1e-4 * self.weight + 1e-30 {
            true => Ok(()),
            false => Err(failure(format!("a pass covered {weight} of {} rows", self.weight))),
        }
    }
}
