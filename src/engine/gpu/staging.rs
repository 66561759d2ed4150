//! Writing to the GPU through a small ring of mapped buffers.
//!
//! All threads fill one piece while the GPU copies the piece before.

use std::collections::VecDeque;
use std::ops::Range;

use wgpu::{Buffer, BufferUsages, SubmissionIndex, WriteOnly};

use super::context::{Gpu, failure};
use crate::Result;
use crate::threads::Threads;

/// Larger pieces mean fewer submits, and more memory to pin and clear before the first.
const PIECE_BYTES: usize = 8 << 20;
const RING: usize = 3;
/// What a thread converts at once, inside its cache.
pub(super) const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct Staging<'g> {
    pub gpu: &'g Gpu,
    pub threads: Threads,
    in_flight: VecDeque<(Buffer, SubmissionIndex)>,
}

/// Things of equal size that lie end to end in a buffer.
pub(super) struct Items {
    pub first_byte: usize,
    pub count: usize,
    pub bytes_each: usize,
    /// The fewest that are worth a thread's while.
    pub block: usize,
}

impl Items {
    pub fn of<T>(first: usize, count: usize) -> Self {
        let bytes_each = size_of::<T>();
        Self { first_byte: first * bytes_each, count, bytes_each, block: BLOCK_BYTES / bytes_each }
    }
}

impl<'g> Staging<'g> {
    pub fn new(gpu: &'g Gpu, threads: Threads) -> Self {
        Self { gpu, threads, in_flight: VecDeque::new() }
    }

    /// Sends `items` to `target`. `fill` gets a run of them and its memory, which may be uncached: it should write it once, in order.
    pub fn send(
        &mut self,
        target: &Buffer,
        Items { first_byte, count, bytes_each, block }: Items,
        fill: impl Fn(Range<usize>, WriteOnly<'_, [u8]>) + Sync,
    ) -> Result<()> {
        let piece_items = (PIECE_BYTES / bytes_each).max(block).min(count.max(1));
        for piece in split(0..count, piece_items) {
            let (staging, bytes) = (self.next(piece_items * bytes_each)?, piece.len() * bytes_each);
            let mut mapped = staging.get_mapped_range_mut(..).map_err(failure)?;
            let (mut out, a_job) = (mapped.slice(..bytes), piece.len().div_ceil(4 * self.threads.count()).max(block));
            let jobs = split(piece.clone(), a_job).map(|job| (out.split_off(..job.len() * bytes_each), job));
            self.threads.map(jobs, |(out, job)| fill(job, out.expect("the piece holds its items")));
            drop(mapped);
            staging.unmap();

            let (mut encoder, offset) = (self.gpu.encoder(), first_byte + piece.start * bytes_each);
            encoder.copy_buffer_to_buffer(&staging, 0, target, offset as u64, bytes as u64);
            self.in_flight.push_back((staging, self.gpu.submit(encoder)?));
        }
        Ok(())
    }

    /// A new storage buffer of `count` values, each made from its position.
    pub fn filled<T: bytemuck::Pod>(&mut self, count: usize, value: impl Fn(usize) -> T + Sync) -> Result<Buffer> {
        let buffer = self.gpu.guard(|| Ok(self.gpu.storage(count.max(1) * size_of::<T>())))?;
        self.send(&buffer, Items::of::<T>(0, count), |run, mut out| {
            out.copy_from_slice(bytemuck::cast_slice(&Vec::from_iter(run.map(&value))));
        })?;
        Ok(buffer)
    }

    /// A mapped buffer of at least `bytes`.
    fn next(&mut self, bytes: usize) -> Result<Buffer> {
        if self.in_flight.len() == RING
            && let Some((oldest, submission)) = self.in_flight.pop_front()
            && oldest.size() >= bytes as u64
        {
            self.gpu.map(&oldest, wgpu::MapMode::Write, submission)?;
            return Ok(oldest);
        }
        Ok(self.gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("staging"),
            size: bytes.next_power_of_two().min(bytes.max(PIECE_BYTES)) as u64,
            usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            mapped_at_creation: true,
        }))
    }
}

pub(super) fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}
