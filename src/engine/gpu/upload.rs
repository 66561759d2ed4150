//! Sending X to the GPU. The host copies its bytes, and a shader puts them in their format.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::dispatch;
use wgpu::WriteOnly;

use super::commands::{Commands, PIECE_BYTES, Stage};
use super::context::Gpu;
use super::format::Format;
use super::rows::{DenseBuffer, DeviceRows, Shard, Storage};
use super::shaders::{Piece, Shader};
use super::sparse;
use crate::Result;
use crate::data::{Dense, Matrix, Order, Real, Scaling, with_dense};
use crate::engine::cpu::Cpu;
use crate::engine::monitor::Monitor;

/// What a thread copies at once. Less would not repay waking it.
const JOB_BYTES: usize = 256 << 10;
/// A piece lies on the GPU twice until it is arranged, so it is at most this fraction of the rows.
const PIECES_AT_LEAST: usize = 8;
/// Only a row without weight can exceed this in standard units, and infinity times 0 would not be 0.
pub(super) const LARGEST_VALUE: f64 = 1e30;

/// What to upload, and how.
pub(super) struct Upload<'u> {
    pub x: &'u Matrix<'u>,
    pub rows: Range<usize>,
    pub format: Format,
    /// The units that the values are converted to, as `f32`. Without any, they are copied.
    pub units: Option<&'u Scaling>,
    /// The scores and the targets that a row has. They limit the rows that can share a buffer.
    pub outputs: usize,
    pub targets: usize,
}

pub(super) fn split(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |first| first..range.end.min(first + size))
}

/// The bytes beside X that each row has in one buffer: its labels, or what the split kernel keeps of it.
pub(super) fn label_bytes(targets: usize) -> usize {
    4 * (targets + 2).max(4)
}

/// The most dense rows in one buffer, if none may exceed `bytes`.
pub(super) fn most_shard_rows(format: Format, targets: usize, bytes: usize) -> usize {
    let by_labels = (bytes / label_bytes(targets) / format.row_multiple()).max(1) * format.row_multiple();
    format.rows_in(bytes).min(by_labels)
}

/// The rows of one piece of an upload of so many `rows`.
pub(super) fn piece_rows(format: Format, rows: usize) -> usize {
    format.rows_in(PIECE_BYTES.min(format.bytes(rows) / PIECES_AT_LEAST))
}

impl Upload<'_> {
    pub fn to(self, gpu: &Arc<Gpu>, cpu: Cpu, monitor: &Monitor) -> Result<DeviceRows> {
        let send = |commands: &mut Commands<'_>| match self.x.is_sparse() {
            true => sparse::upload(commands, &self, cpu.threads),
            false => self.send_dense(commands, cpu),
        };
        let shards = monitor.uploading(|monitor| gpu.run(monitor, send))?;
        Ok(DeviceRows {
            gpu: Arc::clone(gpu),
            rows: self.rows,
            format: self.format,
            units: self.units.cloned(),
            shards,
        })
    }

    fn send_dense(&self, commands: &mut Commands<'_>, cpu: Cpu) -> Result<Vec<Shard>> {
        let (gpu, format, count) = (commands.gpu, self.format, self.rows.len());
        // Shards are of equal size, because a small last one could not fill the card.
        let shards = count.div_ceil(most_shard_rows(format, self.targets, gpu.max_shard_bytes));
        let shard_rows = count.div_ceil(shards).next_multiple_of(format.row_multiple());
        // All are allocated first, so that a lack of memory shows before the long copy.
        let allocate = |rows: Range<usize>| {
            Ok(Shard { storage: Storage::Dense(DenseBuffer::new(commands, format, rows.len())?), rows })
        };
        let shards: Vec<Shard> = gpu.guard(|| split(self.rows.clone(), shard_rows).map(allocate).collect())?;

        let height = piece_rows(format, count).min(shard_rows);
        let (source, header) = (gpu.storage(format.bytes(height)), gpu.uniform::<Piece>());
        let threads = gpu.abilities.threads();
        for shard in &shards {
            let buffer = shard.dense();
            let bound = [(0, &source), (1, &buffer.values), (2, &header), (8, &buffer.header)];
            let mut arrange =
                Stage::new(gpu, Shader::arrange((buffer.element, buffer.is_tiled), threads), &bound, [1; 3]);
            for rows in split(shard.rows.clone(), height) {
                let bytes = rows.len() * format.columns * format.element.bytes();
                commands.write_with(&source, 0, bytes, |out| self.fill(cpu, rows.clone(), out))?;
                let (down, across) = self.x.order.strides(rows.len(), format.columns);
                let piece = Piece {
                    rows: rows.len() as u32,
                    down: down as u32,
                    across: across as u32,
                    first_vector: format.vectors(rows.start - shard.rows.start) as u32,
                    vectors: format.vectors(rows.len()) as u32,
                };
                commands.write(&header, 0, &[piece])?;
                arrange.groups[0] = format.vectors(rows.len()).div_ceil(threads);
                commands.dispatch([&arrange])?;
            }
        }
        Ok(shards)
    }

    /// Fills `out` with `rows`, in the memory order of X, on all threads.
    fn fill(&self, cpu: Cpu, rows: Range<usize>, mut out: WriteOnly<'_, [u8]>) {
        // A line is one row, or the part of one column that lies in these rows.
        let (lines, length) = match self.x.order {
            Order::RowMajor => (rows.clone(), self.format.columns),
            Order::ColumnMajor => (0..self.format.columns, rows.len()),
        };
        let line_bytes = length * self.format.element.bytes();
        let jobs = split(lines, JOB_BYTES.div_ceil(line_bytes))
            .map(|lines| (out.split_off(..lines.len() * line_bytes), lines));
        cpu.threads.map(jobs, |(out, lines)| {
            let out = out.expect("the piece holds its lines");
            with_dense!(self.x, x => dispatch!(cpu.level, _ => self.fill_lines(x, lines, &rows, out)));
        });
    }

    #[inline(always)]
    fn fill_lines<T: Real>(
        &self,
        x: Dense<'_, T>,
        lines: Range<usize>,
        rows: &Range<usize>,
        mut out: WriteOnly<'_, [u8]>,
    ) {
        let is_by_row = x.order == Order::RowMajor;
        x.touch(if is_by_row { lines.clone() } else { rows.clone() }, true);
        let mut append =
            |bytes: &[u8]| out.split_off(..bytes.len()).expect("the job holds its lines").copy_from_slice(bytes);
        let positions = |line: usize| match is_by_row {
            true => line * x.columns..(line + 1) * x.columns,
            false => line * x.rows + rows.start..line * x.rows + rows.end,
        };
        let Some(Scaling { centres, scales, .. }) = self.units else {
            let (bytes, size) = self.x.values.bytes();
            let mut copy = |run: Range<usize>| append(&bytes[run.start * size..run.end * size]);
            return if is_by_row {
                copy(lines.start * x.columns..lines.end * x.columns)
            } else {
                lines.map(positions).for_each(copy)
            };
        };
        let convert = |value: T, centre: f64, factor: f64| {
            ((value.into() - centre) * factor).clamp(-LARGEST_VALUE, LARGEST_VALUE) as f32
        };
        let factors = Vec::from_iter(scales.iter().filter(|_| is_by_row).map(|scale| scale.recip()));
        let (mut converted, mut widened) = (Vec::with_capacity(lines.len() * positions(0).len()), Vec::new());
        for line in lines {
            let values = x.run(positions(line).start, positions(line).len(), &mut widened);
            if is_by_row {
                let units = centres.iter().zip(&factors);
                converted.extend(
                    values.iter().zip(units).map(|(&value, (&centre, &factor))| convert(value, centre, factor)),
                );
            } else {
                let (centre, factor) = (centres[line], scales[line].recip());
                converted.extend(values.iter().map(|&value| convert(value, centre, factor)));
            }
        }
        append(bytemuck::cast_slice(&converted));
    }
}
