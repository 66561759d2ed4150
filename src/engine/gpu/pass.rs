//! One pass on the GPU: the gradient kernel over each shard, then the reduction.

use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::Buffer;

use super::context::{Gpu, Stage, failure};
use super::layout::Layout;
use super::shaders::{Control, REDUCE_ENTRIES, Shader, ShardHeader};
use super::upload::Shard;
use super::variant::Kernel;
use crate::Result;
use crate::engine::Sums;

pub(super) struct Pass {
    pub columns: usize,
    pub shards: Vec<Shard>,
    pub stages: Vec<Stage>,
    pub control: Buffer,
    pub parameters: Buffer,
    pub sums: Buffer,
}

impl Pass {
    pub fn new(gpu: &Gpu, layout: Layout, shards: Vec<Shard>) -> Self {
        let width = layout.columns + 3;
        let partial_sums: usize = shards.iter().map(|shard| layout.partial_sums(shard.rows)).sum();
        let control = gpu.storage(size_of::<Control>());
        let parameters = gpu.storage(4 * (layout.columns + 1).next_multiple_of(4));
        let (partials, sums) = (gpu.storage(4 * width * partial_sums), gpu.storage(4 * width));

        let (mut stages, mut first_partial) = (Vec::new(), 0);
        for &Shard { ref data, rows } in &shards {
            let (groups, header) = (layout.partial_sums(rows), gpu.uniform(size_of::<ShardHeader>()));
            let tiles = rows.div_ceil(layout.tile_rows()) as u32;
            gpu.write(&header, &[ShardHeader { rows: rows as u32, tiles, first_partial, padding: 0 }]);
            first_partial += groups as u32;

            let common = [(0, &control), (3, data), (4, &header)];
            let stage = |shader, own: [(u32, &Buffer); 2], groups| {
                Stage::new(gpu, shader, &[&common[..], &own].concat(), groups)
            };
            if layout.variant.kernel == Kernel::Split {
                let (residuals, grid) = (gpu.storage(16 * rows), [layout.groups_across(), groups]);
                stages.push(stage(
                    Shader::residuals(layout),
                    [(1, &parameters), (5, &residuals)],
                    [rows.min(65_535), 1],
                ));
                stages.push(stage(Shader::gradient(layout), [(2, &partials), (5, &residuals)], grid));
            } else {
                stages.push(stage(Shader::gradient(layout), [(1, &parameters), (2, &partials)], [groups, 1]));
            }
        }
        // Narrow rows make few workgroups here, each with many sums to add.
        let reduce = Shader::reduce(gpu.abilities.max_threads.min(if width <= 1024 { 1024 } else { 256 }));
        stages.push(Stage::new(gpu, reduce, &[(0, &partials), (1, &sums)], [width.div_ceil(REDUCE_ENTRIES), 1]));
        Self { columns: layout.columns, shards, stages, control, parameters, sums }
    }

    pub fn sums(&self, gpu: &Gpu, parameters: &[f64]) -> Result<Sums> {
        let serial = self.begin(gpu, Control::default());
        gpu.write(&self.parameters, &parameters.iter().map(|&value| value as f32).collect::<Vec<_>>());
        let encoder = Stage::record(gpu, self.stages.iter(), 1);
        let [control, sums] = gpu.submit_and_read(encoder, [&self.control, &self.sums])?;
        Self::end(&control, serial)?;

        let mut gradient: Vec<f64> = sums.into_iter().map(|bits| f32::from_bits(bits).into()).collect();
        let totals = gradient.split_off(self.columns + 1);
        Ok(Sums { loss: totals[0], gradient, weight: totals[1] })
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

    /// Fails unless a pass that saw this total weight saw every row.
    pub fn check_weight(&self, weight: f64) -> Result<()> {
        let rows: usize = self.shards.iter().map(|shard| shard.rows).sum();
        match (weight / rows as f64 - 1.0).abs() < 1e-4 {
            true => Ok(()),
            false => Err(failure(format!("a pass covered {weight} of {rows} rows"))),
        }
    }
}
