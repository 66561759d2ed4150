//! Cutting rows into panels that stay in cache between the two halves of a pass.
//!
//! A pass scores a panel's rows, then weighs the same rows by their residuals. Only the first of
//! those reads comes from memory, so X is read once.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::kernels::Padded;
use super::prefetch::prefetch_run;
use crate::data::{Dense, Order, Real};

/// The most lanes that any vector has.
pub(super) const MAX_LANES: usize = 16;
/// The most rows that any panel has.
pub(super) const MAX_HEIGHT: usize = 1024;
/// Kernels work on this many rows or columns at once, to share loads and hide latency.
pub(super) const GROUP: usize = 4;

/// A row-major panel takes a part of the first-level cache, beside the parameters.
const ROW_MAJOR_BYTES: usize = 4 << 10;
/// One that is widened from a narrower type takes less time to read, so it needs more rows to repay its own cost.
const WIDENED_BYTES: usize = 16 << 10;
/// A column-major panel is one run a column. Short runs waste the memory bus; long ones overflow the cache.
const COLUMN_MAJOR_BYTES: usize = 128 << 10;
const SHORTEST_RUN_BYTES: usize = 1 << 10;
/// A run is asked for while the one this many columns before it is copied.
const COLUMNS_AHEAD: usize = 2;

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
    /// The bytes there from one row or column to the next, and from one element to the next.
    next_strides: (usize, usize),
}

impl<T: Real> Panel<'_, T> {
    /// The address of element `at` of row or column `line` of the next panel, for prefetching.
    #[inline(always)]
    pub fn in_next(&self, line: usize, at: usize) -> *const u8 {
        self.next.wrapping_add(line * self.next_strides.0 + at * self.next_strides.1)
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
    /// A padded copy of the last few rows, or of each panel of a narrow type.
    spare: Option<Padded<T>>,
}

impl<'a, T: Real> Panels<'a, T> {
    pub fn new(x: Dense<'a, T>, rows: Range<usize>, lanes: usize) -> Self {
        let row_bytes = x.columns * size_of::<T>();
        let past_the_row = x.columns.next_multiple_of(lanes) - x.columns;
        let row_major_bytes = if x.is_narrow() { WIDENED_BYTES } else { ROW_MAJOR_BYTES };
        let (shape, unit, height, overhang) = match x.order {
            Order::RowMajor if x.columns <= 4 * lanes => {
                (Shape::ShortRows, lanes.max(GROUP), row_major_bytes / row_bytes, past_the_row)
            }
            Order::RowMajor => (Shape::LongRows, GROUP, row_major_bytes / row_bytes, past_the_row),
            Order::ColumnMajor => {
                let height = (COLUMN_MAJOR_BYTES / row_bytes).max(SHORTEST_RUN_BYTES / x.element_bytes.max(2));
                (Shape::ColumnMajor, GROUP * lanes, height, 0)
            }
        };
        // Loops over a panel's targets are unrolled, and a power of two leaves them no remainder.
        let height = (1 << (height + height / 2).clamp(1, MAX_HEIGHT).ilog2()).max(unit);
        let safe_rows = if x.is_narrow() { 0 } else { x.rows.saturating_sub(overhang.div_ceil(x.columns)) };
        Self { x, rows, lanes, shape, unit, height, safe_rows, spare: None }
    }

    #[inline(always)]
    pub fn next<S: Simd>(&mut self, simd: S) -> Option<Panel<'_, T>> {
        let (first, left) = (self.rows.start, self.rows.len());
        if left == 0 {
            return None;
        }
        let Dense { rows, columns, order, .. } = self.x;
        let in_place = self.safe_rows.saturating_sub(first) / self.unit * self.unit;
        let most = if self.x.is_narrow() { self.height } else { self.height.min(in_place.max(self.unit)) };
        let height = most.min(left.next_multiple_of(self.unit));
        self.rows.start += height.min(left);
        self.x.touch(first..self.rows.start, true);

        let (down, across) = order.strides(rows, columns);
        // A small panel is done before memory can answer, so the prefetching runs further ahead.
        let lead = if order == Order::RowMajor { ROW_MAJOR_BYTES } else { 0 };
        let next = self.x.address(self.rows.start * down).wrapping_add(lead);
        let element_bytes = if self.x.is_narrow() { self.x.element_bytes } else { size_of::<T>() };
        let next_strides = (if order == Order::RowMajor { down } else { across } * element_bytes, element_bytes);
        let (values, (down, across)) = if in_place > 0 {
            (&self.x.in_place[first * down..], (down, across))
        } else {
            let spare = self.spare.get_or_insert_with(|| Padded::zeros(height * columns));
            copy_rows(simd, self.x, first..self.rows.start, height, spare);
            (&spare[..], order.strides(height, columns))
        };
        let (stride, lines, length) = match order {
            Order::RowMajor => (down, height, columns),
            Order::ColumnMajor => (across, columns, height),
        };
        assert!((lines - 1) * stride + length.next_multiple_of(self.lanes) <= values.len());
        let rows = first..self.rows.start;
        Some(Panel { values, stride, shape: self.shape, rows, height, columns, next, next_strides })
    }
}

/// Copies `rows` into a panel of this `height`. The rest of `out` keeps what it held.
#[inline(never)]
fn copy_rows<S: Simd, T: Real>(simd: S, x: Dense<'_, T>, rows: Range<usize>, height: usize, out: &mut [T]) {
    simd.vectorize(
        #[inline(always)]
        || match x.order {
            Order::RowMajor => x.copy(rows.start * x.columns, &mut out[..rows.len() * x.columns]),
            Order::ColumnMajor => {
                for (j, column) in out.chunks_exact_mut(height).take(x.columns).enumerate() {
                    // Widening outruns the memory, which has to start on each column anew.
                    prefetch_run(x.address((j + COLUMNS_AHEAD) * x.rows + rows.start), rows.len() * x.element_bytes);
                    x.copy(j * x.rows + rows.start, &mut column[..rows.len()]);
                }
            }
        },
    );
}
