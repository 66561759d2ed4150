//! What the GPU holds of each row besides its features: the weight, any offset, and the targets.

use std::ops::Range;

use wgpu::Buffer;

use super::commands::{Commands, PIECE_BYTES};
use super::layout::Layout;
use super::shaders::ShardHeader;
use super::upload::split;
use crate::Result;
use crate::problem::Task;
use crate::threads::Threads;

/// The values that a thread converts at once, inside its cache.
const JOB_VALUES: usize = 1 << 15;

/// Given the first of some rows, it fills in a value for each.
pub(super) type ReadRows<'r> = &'r (dyn Fn(usize, &mut [f32]) + Sync);

/// Writes a value for each of `rows` to `target`, from position `first` on.
pub(super) fn write_rows(
    commands: &mut Commands<'_>,
    threads: Threads,
    (target, first): (&Buffer, usize),
    rows: Range<usize>,
    read: ReadRows<'_>,
) -> Result<()> {
    split(rows.clone(), PIECE_BYTES / 4).try_for_each(|piece| {
        commands.write_with(target, 4 * (first + piece.start - rows.start), 4 * piece.len(), |mut out| {
            threads.map(split(piece, JOB_VALUES).map(|job| (out.split_off(..4 * job.len()), job)), |(out, job)| {
                let mut values = vec![0.0; job.len()];
                read(job.start, &mut values);
                out.expect("the piece holds its rows").copy_from_slice(bytemuck::cast_slice(&values));
            });
        })
    })
}

/// The planes of one shard, and the header that describes them. See `rows.wgsl`.
pub(super) struct Labels {
    pub planes: Buffer,
    pub header: Buffer,
    described: ShardHeader,
    rows: Range<usize>,
    threads: Threads,
}

impl Labels {
    /// Uploads the offsets and the targets. The shard adds to the `earlier_partials` that the shards before it wrote.
    pub fn new(
        commands: &mut Commands<'_>,
        threads: Threads,
        layout: Layout,
        task: &Task<'_>,
        rows: Range<usize>,
        earlier_partials: usize,
    ) -> Result<Self> {
        let (padded, has_offsets) = (layout.padded_rows(rows.len()), task.data.offsets.is_some());
        let described = ShardHeader {
            rows: rows.len() as u32,
            tiles: rows.len().div_ceil(layout.tile_rows()) as u32,
            earlier_partials: earlier_partials as u32,
            plane: padded as u32 / 4,
            has_weights: 0,
            has_offsets: has_offsets.into(),
            loss_parameter: task.loss.parameter().map_or(0.0, |(_, value)| (value as f32).min(f32::MAX)),
        };
        let first_target = 1 + usize::from(has_offsets);
        let planes = commands.gpu.storage(4 * padded * (first_target + task.data.y.len()));
        let labels = Self { planes, header: commands.gpu.uniform::<ShardHeader>(), described, rows, threads };
        if has_offsets {
            labels.write(commands, 1, &|first, out| task.read_offsets(first, out))?;
        }
        for index in 0..task.data.y.len() {
            labels.write(commands, first_target + index, &|first, out| task.read_targets(index, first, out))?;
        }
        Ok(labels)
    }

    /// Sets the `weights`, which are all 1 if there are none. This must come before the first pass.
    pub fn weigh(&self, commands: &mut Commands<'_>, weights: Option<ReadRows<'_>>) -> Result<()> {
        weights.iter().try_for_each(|&weights| self.write(commands, 0, weights))?;
        commands.write(&self.header, 0, &[ShardHeader { has_weights: weights.is_some().into(), ..self.described }])
    }

    fn write(&self, commands: &mut Commands<'_>, plane: usize, read: ReadRows<'_>) -> Result<()> {
        write_rows(
            commands,
            self.threads,
            (&self.planes, 4 * plane * self.described.plane as usize),
            self.rows.clone(),
            read,
        )
    }
}
