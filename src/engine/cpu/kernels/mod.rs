//! The SIMD kernels: sums along the rows and down the columns of a panel.
//!
//! `T` is the stored type and `A` the type of the arithmetic. Centres are subtracted in registers:
//! taking their effect off afterwards would cancel badly. With `SQUARES` the kernels give the
//! statistics of the columns; without, the two halves of a gradient. Both kernels prefetch the next
//! panel as they go: that keeps the memory bus busy, and repeats the hints that a busy core dropped.

mod column_major;
mod long_rows;
mod short_rows;

use std::ops::{Deref, DerefMut};

use fearless_simd::prelude::*;

use super::panel::{GROUP, MAX_LANES, Panel, Shape};
use super::prefetch::{LINE, prefetch_run};
use crate::data::Real;

type V<S, A> = <A as SimdFloatElement>::Native<S>;

#[inline(always)]
pub(super) fn lanes<S: Simd, A: Real>() -> usize {
    V::<S, A>::LEN
}

#[inline(always)]
pub(super) fn load<S: Simd, A: Real>(simd: S, values: &[A], at: usize) -> V<S, A> {
    V::<S, A>::from_slice(simd, &values[at..at + lanes::<S, A>()])
}

#[inline(always)]
pub(super) fn store<S: Simd, A: Real>(vector: V<S, A>, values: &mut [A], at: usize) {
    vector.store_slice(&mut values[at..at + lanes::<S, A>()]);
}

#[inline(always)]
pub(super) fn splat<S: Simd, A: Real>(simd: S, value: A) -> V<S, A> {
    V::<S, A>::splat(simd, value)
}

/// Values that start on a cache line, with zeros after them for whole vectors to load.
pub(super) struct Padded<A> {
    storage: Vec<A>,
    start: usize,
}

impl<A: Real> Padded<A> {
    pub fn zeros(length: usize) -> Self {
        let storage = vec![A::default(); length + 2 * MAX_LANES];
        Self { start: storage.as_ptr().addr().wrapping_neg() % LINE / size_of::<A>(), storage }
    }

    fn from_values(length: usize, values: impl IntoIterator<Item = f64>) -> Self {
        let mut padded = Self::zeros(length);
        padded[..length].iter_mut().zip(values).for_each(|(entry, value)| *entry = A::nearest(value));
        padded
    }
}

impl<A> Deref for Padded<A> {
    type Target = [A];

    #[inline(always)]
    fn deref(&self) -> &[A] {
        &self.storage[self.start..]
    }
}

impl<A> DerefMut for Padded<A> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [A] {
        &mut self.storage[self.start..]
    }
}

/// A centre and a factor for each column.
pub(super) struct Columns<A> {
    centres: Padded<A>,
    factors: Padded<A>,
}

impl<A: Real> Columns<A> {
    pub fn new(centres: &[f64], factors: impl IntoIterator<Item = f64>) -> Self {
        let length = centres.len();
        Self {
            centres: Padded::from_values(length, centres.iter().copied()),
            factors: Padded::from_values(length, factors),
        }
    }

    /// The centres and the factors of the first `vectors` vectors of columns.
    #[inline(always)]
    fn vectors<S: Simd>(
        &self,
        simd: S,
        vectors: usize,
    ) -> impl DoubleEndedIterator<Item = (V<S, A>, V<S, A>)> + ExactSizeIterator {
        let lanes = lanes::<S, A>();
        let pairs = self.centres[..vectors * lanes]
            .chunks_exact(lanes)
            .zip(self.factors[..vectors * lanes].chunks_exact(lanes));
        pairs.map(
            #[inline(always)]
            move |(centres, factors)| (load(simd, centres, 0), load(simd, factors, 0)),
        )
    }
}

/// Running sums down each column. They are kept in `A` for a few hundred rows, then moved to `f64`.
pub(super) struct ColumnSums<A> {
    recent: [Padded<A>; 2],
    recent_rows: usize,
    totals: [Vec<f64>; 2],
}

impl<A: Real> ColumnSums<A> {
    const FLUSH_ROWS: usize = 256;

    pub fn new(columns: usize, squares: bool) -> Self {
        let lengths = [columns, if squares { columns } else { 0 }];
        Self { recent: lengths.map(Padded::zeros), recent_rows: 0, totals: lengths.map(|length| vec![0.0; length]) }
    }

    #[inline(always)]
    fn flush(&mut self) {
        for (totals, recent) in self.totals.iter_mut().zip(&mut self.recent) {
            for (total, recent) in totals.iter_mut().zip(recent.iter_mut()) {
                *total += std::mem::take(recent).into();
            }
        }
        self.recent_rows = 0;
    }

    /// The sums, and the sums of squares.
    #[inline(always)]
    pub fn finish(mut self) -> [Vec<f64>; 2] {
        self.flush();
        self.totals
    }
}

impl<T: Real> Panel<'_, T> {
    /// `out[i] = Σ_j (x[i, j] - centre[j]) * factor[j]`, or the sum of the squares of those terms.
    #[inline(always)]
    pub fn row_sums<S: Simd, A: Real, const SQUARES: bool>(&self, simd: S, by: &Columns<A>, out: &mut [A]) {
        let out = &mut out[..self.height];
        match (self.shape, self.columns.div_ceil(lanes::<S, A>())) {
            // A count that the compiler knows takes the inner loop away.
            (Shape::ShortRows, 1) => short_rows::row_sums::<S, T, A, SQUARES>(simd, self, 1, by, out),
            (Shape::ShortRows, 2) => short_rows::row_sums::<S, T, A, SQUARES>(simd, self, 2, by, out),
            (Shape::ShortRows, vectors) => short_rows::row_sums::<S, T, A, SQUARES>(simd, self, vectors, by, out),
            (Shape::LongRows, vectors) => long_rows::row_sums::<S, T, A, SQUARES>(simd, self, vectors, by, out),
            (Shape::ColumnMajor, _) => column_major::row_sums::<S, T, A, SQUARES>(simd, self, by, out),
        }
    }

    /// `sums[j] += Σ_i weights[i] * (x[i, j] - centre[j])`. With `SQUARES` each difference is first
    /// multiplied by `factor[j]`, and its weighted square is summed too.
    #[inline(always)]
    pub fn column_sums<S: Simd, A: Real, const SQUARES: bool>(
        &self,
        simd: S,
        by: &Columns<A>,
        weights: &[A],
        sums: &mut ColumnSums<A>,
    ) {
        let (weights, vectors) = (&weights[..self.height], self.columns.div_ceil(lanes::<S, A>()));
        let [first, second] = &mut sums.recent;
        let recent = [&mut first[..], &mut second[..]];
        match self.shape {
            Shape::ShortRows => short_rows::column_sums::<S, T, A, SQUARES>(simd, self, vectors, by, weights, recent),
            Shape::LongRows => long_rows::column_sums::<S, T, A, SQUARES>(simd, self, vectors, by, weights, recent),
            Shape::ColumnMajor => column_major::column_sums::<S, T, A, SQUARES>(simd, self, by, weights, recent),
        }
        sums.recent_rows += self.height;
        if sums.recent_rows >= ColumnSums::<A>::FLUSH_ROWS {
            sums.flush();
        }
    }
}

#[inline(always)]
fn row_term<S: Simd, A: Real, const SQUARES: bool>(centred: V<S, A>, factor: V<S, A>, sum: V<S, A>) -> V<S, A> {
    if SQUARES {
        let scaled = centred * factor;
        scaled.mul_add(scaled, sum)
    } else {
        centred.mul_add(factor, sum)
    }
}

#[inline(always)]
fn column_term<S: Simd, A: Real, const SQUARES: bool>(
    centred: V<S, A>,
    factor: V<S, A>,
    weight: V<S, A>,
    [sum, squares]: &mut [V<S, A>; 2],
) {
    if SQUARES {
        let scaled = centred * factor;
        let weighted = scaled * weight;
        *sum += weighted;
        *squares = weighted.mul_add(scaled, *squares);
    } else {
        *sum = centred.mul_add(weight, *sum);
    }
}

#[inline(always)]
fn total<S: Simd, A: Real>(terms: &[[V<S, A>; 2]; GROUP], power: usize) -> V<S, A> {
    (terms[0][power] + terms[1][power]) + (terms[2][power] + terms[3][power])
}

/// The bytes that `vectors` loads cover.
#[inline(always)]
fn bytes_of<S: Simd, T, A: Real>(vectors: usize) -> usize {
    vectors * lanes::<S, A>() * size_of::<T>()
}

/// Prefetches the `step` bytes at `ahead` and moves it past them. The compiler knows `most`, which bounds `step`.
#[inline(always)]
fn fetch(ahead: &mut *const u8, step: usize, most: usize) {
    prefetch_run(*ahead, most / 2);
    if step > (most / 2).max(LINE) {
        prefetch_run(ahead.wrapping_add(most / 2), most / 2);
    }
    *ahead = ahead.wrapping_add(step);
}
