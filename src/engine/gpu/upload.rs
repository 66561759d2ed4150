//! Moving dense rows to the GPU, standardised and in tiles.

use std::ops::Range;

use wgpu::{Buffer, BufferUsages};

use super::layout::Layout;
use super::staging::{BLOCK_BYTES, Items, Staging, split};
use crate::Result;
use crate::engine::cpu::{Block, Gather};

/// One buffer of rows.
pub(super) struct Shard {
    pub data: Buffer,
    pub rows: Range<usize>,
}

pub(super) fn upload(
    staging: &mut Staging<'_>,
    layout: Layout,
    gather: &Gather<'_>,
    rows: Range<usize>,
) -> Result<Vec<Shard>> {
    let (gpu, tile_rows, tile_bytes) = (staging.gpu, layout.tile_rows(), 4 * layout.tile_floats());
    let tiles = rows.len().div_ceil(tile_rows);
    // Shards of equal size: a small last one could not fill the card.
    let shard_tiles = tiles.div_ceil(tiles.div_ceil(layout.most_tiles(gpu.max_shard_bytes)));
    // A column-major source needs a cache line's worth of rows at a time.
    let block_tiles = (BLOCK_BYTES / tile_bytes).max(16_usize.div_ceil(tile_rows));

    // Running out of memory is recoverable here, but not once a copy is under way.
    let shards: Vec<Shard> = gpu.guard(|| {
        let allocate = |range: Range<usize>| Shard {
            data: gpu.buffer(range.len() * tile_bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST),
            rows: layout.rows_of(range, &rows),
        };
        Ok(split(0..tiles, shard_tiles).map(allocate).collect())
    })?;

    for Shard { data, rows } in &shards {
        let count = rows.len().div_ceil(tile_rows);
        staging.send(
            data,
            Items { first_byte: 0, count, bytes_each: tile_bytes, block: block_tiles },
            |run, mut out| {
                let (mut block, mut tile) = (Block::default(), vec![0.0; layout.tile_floats()]);
                for tiles in split(run.clone(), block_tiles) {
                    let rows: Vec<usize> = layout.rows_of(tiles.clone(), rows).collect();
                    // A row without weight may hold anything; it is stored as zeros.
                    let factors: Vec<f64> = rows.iter().map(|&row| f64::from(gather.data.weight(row) > 0.0)).collect();
                    gather.fill(&rows, &factors, &mut block);
                    for (k, index) in tiles.enumerate() {
                        layout.pack(&block, k * tile_rows, &mut tile);
                        let start = (index - run.start) * tile_bytes;
                        out.slice(start..start + tile_bytes).copy_from_slice(bytemuck::cast_slice(&tile));
                    }
                }
            },
        )?;
    }
    Ok(shards)
}
