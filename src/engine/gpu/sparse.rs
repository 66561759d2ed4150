//! A pass over sparse rows: the product with X for the scores, and that with its transpose for the gradient.
//!
//! Both are the same kernel on a copy of their own, so nothing is added to from two places.

use std::ops::Range;

use wgpu::Buffer;

use super::context::{Gpu, Stage, failure};
use super::labels::Labels;
use super::layout::Layout;
use super::pass::Pass;
use super::shaders::Shader;
use super::staging::Staging;
use super::upload::Shard;
use crate::Result;
use crate::data::{Centring, Entries, SparseRows, with_sparse};
use crate::problem::Task;

/// The most entries that one thread adds up.
const PIECE_ENTRIES: usize = 32;

impl Pass {
    pub fn of_sparse_rows(
        staging: &mut Staging<'_>,
        layout: Layout,
        task: &Task<'_>,
        rows: Range<usize>,
    ) -> Result<Self> {
        let (gpu, threads) = (staging.gpu, staging.threads);
        // In f32, any column that is mostly filled is better centred before it is narrowed.
        let centring = Centring::new(&task.units.centres, &task.units.scales, 1.0);
        let common = centring.implicit.iter().zip(&task.units.scales).map(|(centre, scale)| (-centre / scale) as f32);
        let mut common: Vec<f32> = common.chain([1.0]).collect();
        common.resize(layout.output_floats(), 0.0);
        let (mut pass, centres) = (Self::empty(gpu, layout), staging.filled(common.len(), |j| common[j])?);

        for (index, rows) in shards(gpu, layout, task, rows, centring.filled())?.into_iter().enumerate() {
            let (padded, columns, outputs) = (layout.padded_rows(rows.len()), layout.columns, layout.outputs);
            let mut by_row = standardised(task, &centring, rows.clone());
            by_row.starts.resize(padded + 1, by_row.values.len());
            let mut by_column = Entries::transposed(rows.len(), columns, threads, |row| by_row.row(row));
            // One more row gives the constant of all scores, and three more columns the totals of the terms.
            common.iter().enumerate().filter(|own| *own.1 != 0.0).for_each(|(j, &value)| by_row.push(j, value));
            by_row.end_row();
            for plane in 0..3 {
                (0..rows.len()).for_each(|row| by_column.push(plane * padded + row, 1.0));
                by_column.end_row();
            }
            let [first, second] = [by_row, by_column].map(levels);

            let labels = Labels::new(gpu, layout, task, rows.clone(), (0, index > 0));
            let (terms, threads) = (gpu.storage(4 * 3 * padded * outputs), layout.variant.threads);
            let (scores, data) = pass.add_product(staging, first, (pass.parameters.clone(), layout.output_floats()))?;
            let bound = [(0, &pass.control), (3, &scores), (4, &labels.header), (5, &terms), (6, &labels.planes)];
            pass.stages.push(Stage::new(gpu, Shader::residuals(layout), &bound, [padded.div_ceil(4 * threads), 1, 1]));
            let (sums, _) = pass.add_product(staging, second, (terms, 3 * padded))?;
            let bound = [(0, &pass.control), (1, &centres), (2, &pass.sums), (3, &sums), (4, &labels.header)];
            pass.stages.push(Stage::new(gpu, Shader::gradient(layout), &bound, [columns / threads + 1, outputs, 1]));
            pass.labels.push(labels);
            pass.shards.push(Shard { data, rows });
        }
        Ok(pass)
    }

    /// Adds the stages of a product with the vectors in `source`, which are `stride` apart.
    /// Returns its result, and the buffer of its entries.
    fn add_product(
        &mut self,
        staging: &mut Staging<'_>,
        levels: Vec<Level>,
        (mut source, mut stride): (Buffer, usize),
    ) -> Result<(Buffer, Buffer)> {
        let (gpu, threads, outputs, mut matrix) = (staging.gpu, self.layout.variant.threads, self.layout.outputs, None);
        for Level { indices, values, pieces } in levels {
            let (blocks, length) = (blocks(&pieces, threads), (pieces.len() - 1).next_multiple_of(4));
            let (sums, strides) = (gpu.storage(4 * length * outputs), gpu.uniform(16));
            gpu.write(&strides, &[stride as u32, length as u32]);
            let (count, layers) = (blocks.len() - 1, (blocks.len() - 1).div_ceil(65_535));
            let entries = staging.filled(values.len(), |at| [indices[at], values[at].to_bits()])?;
            let pieces = staging.filled(pieces.len(), |at| pieces[at])?;
            let blocks = staging.filled(blocks.len(), |at| blocks[at])?;
            let bound =
                Vec::from_iter((0..).zip([&self.control, &source, &sums, &entries, &strides, &pieces, &blocks]));
            let shader = Shader::sparse_product(threads, block_entries(threads));
            self.stages.push(Stage::new(gpu, shader, &bound, [count.div_ceil(layers), outputs, layers]));
            matrix.get_or_insert(entries);
            (source, stride) = (sums, length);
        }
        Ok((source, matrix.expect("there is a level")))
    }
}

/// `rows` in runs whose buffers stay within the limit.
fn shards(gpu: &Gpu, layout: Layout, task: &Task<'_>, rows: Range<usize>, filled: usize) -> Result<Vec<Range<usize>>> {
    let room = gpu.max_shard_bytes.saturating_sub((8 + 5 * layout.outputs) * (layout.columns + 16));
    let (mut shards, mut used) = (Vec::<Range<usize>>::new(), usize::MAX / 2);
    for row in rows {
        let entries = filled + task.data.x.pattern.as_ref().map_or(0, |pattern| pattern.positions(row).len());
        let bytes = 8 * (entries + 3) + layout.outputs * (16 + entries / 8);
        if bytes > room || room < gpu.max_shard_bytes / 8 {
            return Err(failure(format!("its buffers are too small for {} columns", layout.columns)));
        }
        match shards.last_mut() {
            Some(last) if used + bytes <= room && last.len() < 1 << 24 => (last.end, used) = (row + 1, used + bytes),
            _ => {
                shards.push(row..row + 1);
                used = bytes;
            }
        }
    }
    Ok(shards)
}

/// A row without weight may hold anything; it is stored empty.
fn standardised(task: &Task<'_>, centring: &Centring<'_>, rows: Range<usize>) -> Entries<f32> {
    let (mut entries, inverse_scales) = (Entries::default(), task.units.inverse_scales());
    with_sparse!(task.data.x, centring, source => for row in rows {
        if task.data.weight(row) > 0.0 {
            source.row(row).for_each(|(j, value)| entries.push(j, (value * inverse_scales[j]) as f32));
        }
        entries.end_row();
    });
    entries
}

/// See `sparse_product.wgsl`.
struct Level {
    indices: Vec<u32>,
    values: Vec<f32>,
    pieces: Vec<u32>,
}

/// The levels of the product with `matrix`. The last has one piece for each row.
fn levels(Entries { mut starts, mut indices, mut values }: Entries<f32>) -> Vec<Level> {
    let mut levels = Vec::new();
    loop {
        let (mut pieces, mut firsts) = (Vec::new(), vec![0]);
        for ends in starts.windows(2) {
            pieces.extend((ends[0] as u32..ends[1].max(ends[0] + 1) as u32).step_by(PIECE_ENTRIES));
            firsts.push(pieces.len());
        }
        let count = pieces.len();
        pieces.push(values.len() as u32);
        levels.push(Level { indices, values, pieces });
        if count + 1 == starts.len() {
            return levels;
        }
        (starts, indices, values) = (firsts, (0..count as u32).collect(), vec![1.0; count]);
    }
}

/// More keep the threads busier on long pieces, and leave room for fewer workgroups at once.
pub(super) fn block_entries(threads: usize) -> usize {
    7 * threads
}

/// The first piece of each block, and the number of pieces.
fn blocks(pieces: &[u32], threads: usize) -> Vec<u32> {
    let (mut blocks, mut first) = (vec![0], 0);
    while first + 1 < pieces.len() {
        let ends = &pieces[first + 1..pieces.len().min(first + 1 + threads)];
        first += ends.partition_point(|&end| (end - pieces[first]) as usize <= block_entries(threads));
        blocks.push(first as u32);
    }
    blocks
}
