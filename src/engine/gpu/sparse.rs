//! A pass over sparse rows: the product with X for the scores, and that with its transpose for the gradient.
//!
//! Both are the same kernel on a copy of their own, so nothing is added to from two places.

use std::ops::Range;

use wgpu::Buffer;

use super::MOST_GROUPS;
use super::commands::{Commands, Stage};
use super::context::{Gpu, failure};
use super::pass::Inputs;
use super::rows::{Shard, Storage};
use super::shaders::Shader;
use super::upload::{LARGEST_VALUE, Upload};
use crate::Result;
use crate::data::{Centring, Entries, Matrix, Scaling, SparseRows, with_sparse};
use crate::threads::Threads;

/// The most entries that one thread adds up.
const PIECE_ENTRIES: usize = 32;

/// The rows of one shard, as the levels of both products.
pub(super) struct SparseShard {
    by_row: Vec<DeviceLevel>,
    by_column: Vec<DeviceLevel>,
    /// The centres that were not taken off the entries, negated, and then a 1.
    centres: Buffer,
    entries: usize,
}

/// A [`Level`] on the GPU.
struct DeviceLevel {
    entries: Buffer,
    pieces: Buffer,
    blocks: Buffer,
}

impl SparseShard {
    pub fn values(&self) -> &Buffer {
        &self.by_row[0].entries
    }

    /// Whether the sums of so many `outputs` over its `rows` and `columns` fit in buffers of `most_bytes`.
    pub fn serves(&self, outputs: usize, rows: usize, columns: usize, most_bytes: usize) -> bool {
        bytes_of_rows(rows, self.entries, outputs) + bytes_of_columns(columns, outputs) <= most_bytes
    }
}

/// What some `rows`, which have so many `entries` in all, add to the largest buffer at the most.
fn bytes_of_rows(rows: usize, entries: usize, outputs: usize) -> usize {
    (8 * (entries + 3 * rows)).max(outputs * (16 * rows + entries.div_ceil(8)))
}

fn bytes_of_columns(columns: usize, outputs: usize) -> usize {
    (8 + 5 * outputs) * (columns + 16)
}

pub(super) fn upload(commands: &mut Commands<'_>, upload: &Upload<'_>, threads: Threads) -> Result<Vec<Shard>> {
    let (units, columns) = (upload.units.expect("sparse rows are always converted"), upload.format.columns);
    // In f32, any column that is mostly filled is better centred before it is narrowed.
    let centring = Centring::new(&units.centres, &units.scales, 1.0);
    let common = centring.implicit.iter().zip(&units.scales).map(|(centre, scale)| (-centre / scale) as f32);
    let mut common: Vec<f32> = common.chain([1.0]).collect();
    common.resize(common.len().next_multiple_of(4), 0.0);
    let centres = commands.storage_of(&common)?;

    let mut shards = Vec::new();
    for rows in runs(commands.gpu, upload, centring.filled())? {
        let padded = rows.len().next_multiple_of(4);
        let mut by_row = standardised(upload.x, units, &centring, rows.clone());
        let entries = by_row.values.len();
        by_row.starts.resize(padded + 1, entries);
        let mut by_column = Entries::transposed(rows.len(), columns, threads, |row| by_row.row(row));
        // One more row gives the constant of all scores, and three more columns the totals of the terms.
        common.iter().enumerate().filter(|own| *own.1 != 0.0).for_each(|(j, &value)| by_row.push(j, value));
        by_row.end_row();
        for plane in 0..3 {
            (0..rows.len()).for_each(|row| by_column.push(plane * padded + row, 1.0));
            by_column.end_row();
        }
        let mut send =
            |matrix| levels(matrix).into_iter().map(|level| DeviceLevel::new(commands, level)).collect::<Result<_>>();
        let shard =
            SparseShard { by_row: send(by_row)?, by_column: send(by_column)?, centres: centres.clone(), entries };
        shards.push(Shard { rows, storage: Storage::Sparse(shard) });
    }
    Ok(shards)
}

impl DeviceLevel {
    fn new(commands: &mut Commands<'_>, Level { indices, values, pieces }: Level) -> Result<Self> {
        let entries = Vec::from_iter(indices.into_iter().zip(values).map(|(index, value)| [index, value.to_bits()]));
        Ok(Self {
            entries: commands.storage_of(&entries)?,
            blocks: commands.storage_of(&blocks(&pieces, commands.gpu.abilities.threads()))?,
            pieces: commands.storage_of(&pieces)?,
        })
    }
}

/// The stages of a whole pass, which end by writing `sums`.
pub(super) fn stages(commands: &mut Commands<'_>, inputs: &Inputs, sums: &Buffer) -> Result<Vec<Stage>> {
    let (gpu, layout, control) = (commands.gpu, inputs.layout, &inputs.control);
    let (outputs, threads) = (layout.outputs, layout.variant.threads);
    let mut stages = Vec::new();
    for (shard, labels) in inputs.rows.shards.iter().zip(&inputs.labels) {
        let Storage::Sparse(sparse) = &shard.storage else { unreachable!("the rows are sparse") };
        let padded = layout.padded_rows(shard.rows.len());
        let terms = gpu.storage(4 * 3 * padded * outputs);
        let scores = add_product(
            commands,
            inputs,
            &sparse.by_row,
            (inputs.parameters.clone(), layout.output_floats()),
            &mut stages,
        )?;
        let bound = [(0, control), (3, &scores), (4, &labels.header), (5, &terms), (6, &labels.planes)];
        stages.push(Stage::new(gpu, Shader::residuals(layout), &bound, [padded.div_ceil(4 * threads), 1, 1]));
        let products = add_product(commands, inputs, &sparse.by_column, (terms, 3 * padded), &mut stages)?;
        let bound = [(0, control), (1, &sparse.centres), (2, sums), (3, &products), (4, &labels.header)];
        stages.push(Stage::new(
            gpu,
            Shader::gradient(layout),
            &bound,
            [layout.format.columns / threads + 1, outputs, 1],
        ));
    }
    Ok(stages)
}

/// Adds the `stages` of a product with the vectors in `source`, which are `stride` apart, and returns its result.
fn add_product(
    commands: &mut Commands<'_>,
    inputs: &Inputs,
    levels: &[DeviceLevel],
    (mut source, mut stride): (Buffer, usize),
    stages: &mut Vec<Stage>,
) -> Result<Buffer> {
    let (gpu, threads, outputs) = (commands.gpu, inputs.layout.variant.threads, inputs.layout.outputs);
    for DeviceLevel { entries, pieces, blocks } in levels {
        // Both lists end with a total.
        let (length, count) = ((pieces.size() as usize / 4 - 1).next_multiple_of(4), blocks.size() as usize / 4 - 1);
        let (sums, strides) = (gpu.storage(4 * length * outputs), commands.uniform_of([stride as u32, length as u32])?);
        let bound = Vec::from_iter((0..).zip([&inputs.control, &source, &sums, entries, &strides, pieces, blocks]));
        let (shader, layers) = (Shader::sparse_product(threads, block_entries(threads)), count.div_ceil(MOST_GROUPS));
        let stage = Stage::new(gpu, shader, &bound, [count.div_ceil(layers), outputs, layers]);
        stages.push(stage.costing(entries.size() as usize * outputs, 0.0));
        (source, stride) = (sums, length);
    }
    Ok(source)
}

/// The rows of `upload`, in runs whose buffers stay within the limit.
fn runs(gpu: &Gpu, upload: &Upload<'_>, filled: usize) -> Result<Vec<Range<usize>>> {
    let room = gpu.max_shard_bytes.saturating_sub(bytes_of_columns(upload.format.columns, upload.outputs));
    let (mut runs, mut used) = (Vec::<Range<usize>>::new(), usize::MAX / 2);
    for row in upload.rows.clone() {
        let entries = filled + upload.x.pattern.as_ref().map_or(0, |pattern| pattern.positions(row).len());
        let bytes = bytes_of_rows(1, entries, upload.outputs);
        if bytes > room || room < gpu.max_shard_bytes / 8 {
            return Err(failure(format!("its buffers are too small for {} columns", upload.format.columns)));
        }
        match runs.last_mut() {
            Some(last) if used + bytes <= room && last.len() < 1 << 24 => (last.end, used) = (row + 1, used + bytes),
            _ => {
                runs.push(row..row + 1);
                used = bytes;
            }
        }
    }
    Ok(runs)
}

fn standardised(x: &Matrix<'_>, units: &Scaling, centring: &Centring<'_>, rows: Range<usize>) -> Entries<f32> {
    let (mut entries, inverse_scales) = (Entries::default(), units.inverse_scales());
    with_sparse!(x, centring, source => for row in rows {
        source.row(row).for_each(|(j, value)| entries.push(j, (value * inverse_scales[j]).clamp(-LARGEST_VALUE, LARGEST_VALUE) as f32));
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
