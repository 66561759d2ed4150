//! What the GPU holds of each row besides its features: the weight, any offset, and the targets.

use std::ops::Range;

use wgpu::Buffer;

use super::context::Gpu;
use super::layout::Layout;
use super::shaders::ShardHeader;
use super::staging::{Items, Staging};
use crate::Result;
use crate::problem::Task;

/// The planes of one shard, and the header that describes them. See `rows.wgsl`.
pub(super) struct Labels {
    pub planes: Buffer,
    pub header: Buffer,
    described: ShardHeader,
    rows: Range<usize>,
}

impl Labels {
    /// Allocates them. `place` is the shard's first row of partial sums, and whether it adds to them.
    pub fn new(gpu: &Gpu, layout: Layout, task: &Task<'_>, rows: Range<usize>, place: (usize, bool)) -> Self {
        let (padded, has_offsets) = (layout.padded_rows(rows.len()), task.data.offsets.is_some());
        let described = ShardHeader {
            rows: rows.len() as u32,
            tiles: rows.len().div_ceil(layout.tile_rows()) as u32,
            first_partial: place.0 as u32,
            accumulates: place.1.into(),
            plane: padded as u32 / 4,
            has_weights: 0,
            has_offsets: has_offsets.into(),
            loss_parameter: task.loss.parameter().map_or(0.0, |(_, value)| (value as f32).min(f32::MAX)),
        };
        let planes = gpu.storage(4 * padded * (1 + usize::from(has_offsets) + task.data.y.len()));
        Self { planes, header: gpu.uniform(size_of::<ShardHeader>()), described, rows }
    }

    pub fn upload(&self, staging: &mut Staging<'_>, task: &Task<'_>) -> Result<()> {
        let first_target = 1 + self.described.has_offsets as usize;
        if task.data.offsets.is_some() {
            self.write(staging, 1, |first, out| task.read_offsets(first, out))?;
        }
        for index in 0..task.data.y.len() {
            self.write(staging, first_target + index, |first, out| task.read_targets(index, first, out))?;
        }
        self.reweigh(staging, task)
    }

    pub fn reweigh(&self, staging: &mut Staging<'_>, task: &Task<'_>) -> Result<()> {
        if task.data.is_weighted() {
            self.write(staging, 0, |first, out| task.data.read_weights(first, out))?;
        }
        let has_weights = task.data.is_weighted().into();
        staging.gpu.write(&self.header, &[ShardHeader { has_weights, ..self.described }]);
        Ok(())
    }

    fn write(&self, staging: &mut Staging<'_>, plane: usize, read: impl Fn(usize, &mut [f32]) + Sync) -> Result<()> {
        let items = Items::of::<f32>(4 * plane * self.described.plane as usize, self.rows.len());
        staging.send(&self.planes, items, |run, mut out| {
            let mut values = vec![0.0; run.len()];
            read(self.rows.start + run.start, &mut values);
            out.copy_from_slice(bytemuck::cast_slice(&values));
        })
    }
}
