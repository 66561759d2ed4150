//! Moving rows to the GPU through a small ring of mapped buffers.
//!
//! All threads standardise and tile one piece while the GPU copies the piece before.

use std::collections::VecDeque;
use std::ops::Range;

use wgpu::{Buffer, BufferUsages};

use super::context::{Gpu, failure};
use super::layout::Layout;
use crate::Result;
use crate::engine::cpu::{Block, Gather};
use crate::threads::Threads;

/// Larger pieces mean fewer submits, and more memory to pin and clear before the first.
const PIECE_BYTES: usize = 16 << 20;
const RING: usize = 3;
/// What a thread converts at once, inside its cache.
const BLOCK_BYTES: usize = 64 << 10;

/// One buffer of rows.
pub(super) struct Shard {
    pub data: Buffer,
    pub rows: Range<usize>,
}

pub(super) fn upload(
    gpu: &Gpu,
    layout: Layout,
    gather: &Gather<'_>,
    rows: Range<usize>,
    threads: Threads,
) -> Result<Vec<Shard>> {
    let (tile_rows, tile_bytes) = (layout.tile_rows(), 4 * layout.tile_floats());
    let tiles = rows.len().div_ceil(tile_rows);
    // Shards of equal size: a small last one could not fill the card.
    let shard_tiles = tiles.div_ceil(tiles.div_ceil(layout.most_tiles(gpu.max_shard_bytes)));
    let piece_tiles = (PIECE_BYTES / tile_bytes).clamp(1, shard_tiles);

    // Running out of memory is recoverable here, but not once a copy is under way.
    let shards: Vec<Shard> = gpu.guard(|| {
        let allocate = |range: Range<usize>| Shard {
            data: gpu.buffer(range.len() * tile_bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST),
            rows: layout.rows_of(range, &rows),
        };
        Ok(split(0..tiles, shard_tiles).map(allocate).collect())
    })?;

    let mut in_flight = VecDeque::new();
    for (shard, range) in shards.iter().zip(split(0..tiles, shard_tiles)) {
        for piece in split(range.clone(), piece_tiles) {
            let staging = if in_flight.len() == RING
                && let Some((staging, submission)) = in_flight.pop_front()
            {
                gpu.map(&staging, wgpu::MapMode::Write, submission)?;
                staging
            } else {
                gpu.device.create_buffer(&wgpu::BufferDescriptor {
                    label: Some("staging"),
                    size: (piece_tiles * tile_bytes) as u64,
                    usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
                    mapped_at_creation: true,
                })
            };
            let (offset, bytes) = ((piece.start - range.start) * tile_bytes, piece.len() * tile_bytes);
            let mut mapped = staging.get_mapped_range_mut(..).map_err(failure)?;
            fill(layout, gather, threads, (piece, &rows), mapped.slice(..bytes));
            drop(mapped);
            staging.unmap();

            let mut encoder = gpu.encoder();
            encoder.copy_buffer_to_buffer(&staging, 0, &shard.data, offset as u64, bytes as u64);
            in_flight.push_back((staging, gpu.submit(encoder)?));
        }
    }
    gpu.wait(None)?;
    Ok(shards)
}

fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}

/// Mapped memory may be uncached, so tiles are built elsewhere and written to it once, in order.
fn fill(
    layout: Layout,
    gather: &Gather<'_>,
    threads: Threads,
    (tiles, all_rows): (Range<usize>, &Range<usize>),
    mut out: wgpu::WriteOnly<'_, [u8]>,
) {
    let (tile_rows, tile_bytes) = (layout.tile_rows(), 4 * layout.tile_floats());
    // A column-major source needs a cache line's worth of rows at a time.
    let block_tiles = (BLOCK_BYTES / tile_bytes).max(16_usize.div_ceil(tile_rows));
    let job_tiles = tiles.len().div_ceil(4 * threads.count()).max(block_tiles);
    let jobs = split(tiles, job_tiles).map(|job| (out.split_off(..job.len() * tile_bytes), job));
    threads.map(jobs, |(out, job)| {
        let mut out = out.expect("the piece holds its tiles");
        let (mut block, mut tile) = (Block::default(), vec![0.0; layout.tile_floats()]);
        for tiles in split(job.clone(), block_tiles) {
            let rows: Vec<usize> = layout.rows_of(tiles.clone(), all_rows).collect();
            // A row without weight may hold anything; it is stored as zeros.
            let factors: Vec<f64> = rows.iter().map(|&row| f64::from(gather.data.weight(row) > 0.0)).collect();
            gather.fill(&rows, &factors, &mut block);
            for (k, index) in tiles.enumerate() {
                layout.pack(&block, k * tile_rows, &mut tile);
                let start = (index - job.start) * tile_bytes;
                out.slice(start..start + tile_bytes).copy_from_slice(bytemuck::cast_slice(&tile));
            }
        }
    });
}
