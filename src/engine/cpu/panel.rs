//! Cutting rows into panels that stay in cache between the two halves of a pass.
//!
//! A pass scores a panel's rows, then weighs the same rows by their residuals. Only the first of
//! those reads comes from memory, so X is read once.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::data::{Dense, Order, Real};

/// The most lanes that any vector has.
pub(super) const MAX_LANES: usize = 16;
/// The most rows that any panel has.
pub(super) const MAX_HEIGHT: usize = 1024;
/// Kernels work on this many rows or columns at once, to share loads and hide latency.
pub(super) const GROUP: usize = 4;

/// A row-major panel takes a part of the first-level cache, beside the parameters.
const ROW_MAJOR_BYTES: usize = 4 << 10;
/// A column-major panel is one run a column. Short runs waste the memory bus; long ones overflow the cache.
const COLUMN_MAJOR_BYTES: usize = 128 << 10;
const SHORTEST_RUN_BYTES: usize = 1 << 10;

/// Which kernels a panel is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    ShortRows,
    LongRows,
    ColumnMajor,
}

/// Consecutive rows. Whole vectors can be loaded from every row and column of its padded shape.
pub(super) struct Panel<'a, T> {
    values: &'a [T],
    /// The distance between rows if row-major, between columns if not.
    stride: usize,
    pub shape: Shape,
    /// Which rows of the matrix these are.
    pub rows: Range<usize>,
    /// Their number, rounded up to what the kernels take at once.
    pub height: usize,
    pub columns: usize,
    /// Where the next panel starts, for prefetching.
    pub next: *const u8,
}

impl<T: Real> Panel<'_, T> {
    /// The address of element `at` of row or column `line` of the next panel, for prefetching.
    #[inline(always)]
    pub fn in_next(&self, line: usize, at: usize) -> *const u8 {
        self.next.wrapping_add((line * self.stride + at) * size_of::<T>())
    }

    /// A vector from row or column `line`, starting at element `at`. Past the line's end it holds
    /// other finite data, which the caller multiplies by zero or ignores.
    ///
    /// # Safety
    /// Row-major: `line < height` and `at < columns`. Column-major: `line < columns` and
    /// `at < height`. `at` is a multiple of the lanes that the panel was cut for.
    #[inline(always)]
    pub unsafe fn load<S: Simd, A: Real>(&self, simd: S, line: usize, at: usize) -> A::Native<S> {
        let start = line * self.stride + at;
        debug_assert!(start + A::Native::<S>::LEN <= self.values.len());
        // SAFETY: `Panels::next` asserted that the last vector of the last line is inside `values`.
        let lane = |lane: usize| A::nearest(unsafe { *self.values.get_unchecked(start + lane) }.into());
        A::Native::<S>::from_fn(simd, lane)
    }
}

/// The panels of a range of rows, in order.
pub(super) struct Panels<'a, T> {
    x: Dense<'a, T>,
    rows: Range<usize>,
    lanes: usize,
    shape: Shape,
    /// Heights are multiples of this.
    unit: usize,
    height: usize,
    /// Vectors loaded from the rows before this one end inside the matrix.
    safe_rows: usize,
    /// A padded copy of the last few rows.
    spare: Vec<T>,
}

impl<'a, T: Real> Panels<'a, T> {
    pub fn new(x: Dense<'a, T>, rows: Range<usize>, lanes: usize) -> Self {
        let row_bytes = x.columns * size_of::<T>();
        let past_the_row = x.columns.next_multiple_of(lanes) - x.columns;
        let (shape, unit, height, overhang) = match x.order {
            Order::RowMajor if x.columns <= 4 * lanes => {
                (Shape::ShortRows, lanes.max(GROUP), ROW_MAJOR_BYTES / row_bytes, past_the_row)
            }
            Order::RowMajor => (Shape::LongRows, GROUP, ROW_MAJOR_BYTES / row_bytes, past_the_row),
            Order::ColumnMajor => {
                let height = (COLUMN_MAJOR_BYTES / row_bytes).max(SHORTEST_RUN_BYTES / size_of::<T>());
                (Shape::ColumnMajor, GROUP * lanes, height, 0)
            }
        };
        // Loops over a panel's targets are unrolled, and a power of two leaves them no remainder.
        let height = (1 << (height + height / 2).clamp(1, MAX_HEIGHT).ilog2()).max(unit);
        let safe_rows = x.rows.saturating_sub(overhang.div_ceil(x.columns));
        Self { x, rows, lanes, shape, unit, height, safe_rows, spare: Vec::new() }
    }

    #[inline(always)]
    pub fn next(&mut self) -> Option<Panel<'_, T>> {
        let (first, left) = (self.rows.start, self.rows.len());
        if left == 0 {
            return None;
        }
        let Dense { values, rows, columns, order, .. } = self.x;
        let in_place = self.safe_rows.saturating_sub(first) / self.unit * self.unit;
        let height = self.height.min(left.next_multiple_of(self.unit)).min(in_place.max(self.unit));
        self.rows.start += height.min(left);
        self.x.touch(first..self.rows.start, true);

        let (down, across) = order.strides(rows, columns);
        // A small panel is done before memory can answer, so the prefetching runs further ahead.
        let lead = if order == Order::RowMajor { ROW_MAJOR_BYTES } else { 0 };
        let next = values.as_ptr().wrapping_add(self.rows.start * down).wrapping_byte_add(lead).cast();
        let (values, (down, across)) = if in_place > 0 {
            (&values[first * down..], (down, across))
        } else {
            self.copy_to_spare(first..self.rows.start);
            (&self.spare[..], order.strides(height, columns))
        };
        let (stride, lines, length) = match order {
            Order::RowMajor => (down, height, columns),
            Order::ColumnMajor => (across, columns, height),
        };
        assert!((lines - 1) * stride + length.next_multiple_of(self.lanes) <= values.len());
        Some(Panel { values, stride, shape: self.shape, rows: first..self.rows.start, height, columns, next })
    }

    #[cold]
    fn copy_to_spare(&mut self, rows: Range<usize>) {
        let Dense { values, columns, order, .. } = self.x;
        self.spare.clear();
        match order {
            Order::RowMajor => self.spare.extend(&values[rows.start * columns..rows.end * columns]),
            Order::ColumnMajor => {
                for (j, column) in values.chunks_exact(self.x.rows).enumerate() {
                    self.spare.resize(j * self.unit, T::default());
                    self.spare.extend(&column[rows.clone()]);
                }
            }
        }
        self.spare.resize(self.unit * columns + self.lanes, T::default());
    }
}
