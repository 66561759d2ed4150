//! The SIMD kernels: sums along the rows and down the columns of a panel, in either memory order.
//!
//! `T` is the stored type and `A` the type of the arithmetic. Centres are subtracted in registers:
//! taking their effect off afterwards would cancel badly. With `SQUARES` the kernels give the
//! statistics of the columns; without, the two halves of a gradient.

use fearless_simd::prelude::*;

use super::panel::{GROUP, MAX_LANES, Panel, padded, rows_are_short};
use crate::data::{Order, Real};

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

/// A centre and a factor for each column, padded for whole vectors to load.
pub(super) struct Columns<A> {
    centres: Vec<A>,
    factors: Vec<A>,
}

impl<A: Real> Columns<A> {
    pub fn new(centres: &[f64], factors: impl IntoIterator<Item = f64>) -> Self {
        Self { centres: padded(centres.iter().copied()), factors: padded(factors) }
    }
}

/// Running sums down each column. They are kept in `A` for a few hundred rows, then moved to `f64`.
pub(super) struct ColumnSums<A> {
    recent: [Vec<A>; 2],
    recent_rows: usize,
    totals: [Vec<f64>; 2],
}

impl<A: Real> ColumnSums<A> {
    const FLUSH_ROWS: usize = 256;

    pub fn new(columns: usize, squares: bool) -> Self {
        let lengths = [columns, if squares { columns } else { 0 }];
        Self {
            recent: lengths.map(|length| vec![A::default(); length + MAX_LANES]),
            recent_rows: 0,
            totals: lengths.map(|length| vec![0.0; length]),
        }
    }

    #[inline(always)]
    fn flush(&mut self) {
        for (totals, recent) in self.totals.iter_mut().zip(&mut self.recent) {
            totals.iter_mut().zip(&*recent).for_each(|(total, &recent)| *total += recent.into());
            recent.fill(A::default());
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
    pub fn row_sums<S: Simd, A: Real, const SQUARES: bool>(&mut self, simd: S, by: &Columns<A>, out: &mut [A]) {
        let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
        match self.order {
            Order::RowMajor if rows_are_short(self.columns, lanes) => {
                for first in (0..self.height).step_by(lanes) {
                    let mut sums = [zero; MAX_LANES];
                    self.add_rows::<S, A, SQUARES>(simd, by, first, &mut sums[..lanes]);
                    store::<S, A>(sum_each::<S, A>(sums), out, first);
                }
            }
            Order::RowMajor => {
                for first in (0..self.height).step_by(GROUP) {
                    let mut sums = [zero; GROUP];
                    self.add_rows::<S, A, SQUARES>(simd, by, first, &mut sums);
                    for k in 0..GROUP {
                        out[first + k] = sums[k].reduce_sum();
                    }
                }
            }
            Order::ColumnMajor => {
                out[..self.height].fill(A::default());
                let whole = self.columns / GROUP * GROUP;
                for first in (0..whole).step_by(GROUP) {
                    self.add_columns::<S, A, SQUARES, GROUP>(simd, by, first, out);
                }
                for column in whole..self.columns {
                    self.add_columns::<S, A, SQUARES, 1>(simd, by, column, out);
                }
            }
        }
    }

    /// Adds the terms of row `first + k` to the lanes of `sums[k]`.
    #[inline(always)]
    fn add_rows<S: Simd, A: Real, const SQUARES: bool>(
        &mut self,
        simd: S,
        by: &Columns<A>,
        first: usize,
        sums: &mut [V<S, A>],
    ) {
        debug_assert!(first + sums.len() <= self.height);
        for at in (0..self.columns).step_by(lanes::<S, A>()) {
            let (centre, factor) = (load(simd, &by.centres, at), load(simd, &by.factors, at));
            for (k, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the height is a multiple of `sums.len()`, and `at` is below `columns`.
                let x = unsafe { self.load::<S, A>(simd, first + k, at) };
                *sum = row_term::<S, A, SQUARES>(x - centre, factor, *sum);
            }
            self.look_ahead::<S, A>(sums.len());
        }
    }

    /// Adds the terms of `N` columns to the sum of each row.
    #[inline(always)]
    fn add_columns<S: Simd, A: Real, const SQUARES: bool, const N: usize>(
        &mut self,
        simd: S,
        by: &Columns<A>,
        first: usize,
        out: &mut [A],
    ) {
        let (centres, factors) = (&by.centres[first..first + N], &by.factors[first..first + N]);
        for at in (0..self.height).step_by(lanes::<S, A>()) {
            let mut sum = load(simd, out, at);
            for k in 0..N {
                // SAFETY: the caller keeps `first + N` within the columns, and `at` is below `height`.
                let x = unsafe { self.load::<S, A>(simd, first + k, at) };
                sum = row_term::<S, A, SQUARES>(x - centres[k], splat(simd, factors[k]), sum);
            }
            store::<S, A>(sum, out, at);
            self.look_ahead::<S, A>(N);
        }
    }

    /// `sums[j] += Σ_i weights[i] * (x[i, j] - centre[j])`. With `SQUARES` each difference is first
    /// multiplied by `factor[j]`, and its weighted square is summed too.
    #[inline(always)]
    pub fn column_sums<S: Simd, A: Real, const SQUARES: bool>(
        &mut self,
        simd: S,
        by: &Columns<A>,
        weights: &[A],
        sums: &mut ColumnSums<A>,
    ) {
        let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
        let (weights, powers) = (&weights[..self.height], 1 + usize::from(SQUARES));
        match self.order {
            Order::RowMajor => {
                for at in (0..self.columns).step_by(lanes) {
                    let (centre, factor) = (load(simd, &by.centres, at), load(simd, &by.factors, at));
                    let mut terms = [[zero; 2]; GROUP];
                    for (group, weights) in weights.as_chunks::<GROUP>().0.iter().enumerate() {
                        for k in 0..GROUP {
                            // SAFETY: there are `height` weights, and `at` is below `columns`.
                            let x = unsafe { self.load::<S, A>(simd, group * GROUP + k, at) };
                            column_term::<S, A, SQUARES>(x - centre, factor, splat(simd, weights[k]), &mut terms[k]);
                        }
                        self.look_ahead::<S, A>(GROUP);
                    }
                    for (power, recent) in sums.recent[..powers].iter_mut().enumerate() {
                        store::<S, A>(load(simd, recent, at) + total::<S, A>(&terms, power), recent, at);
                    }
                }
            }
            Order::ColumnMajor => {
                for column in 0..self.columns {
                    let (centre, factor) = (splat(simd, by.centres[column]), splat(simd, by.factors[column]));
                    let mut terms = [[zero; 2]; GROUP];
                    for (group, weights) in weights.chunks_exact(GROUP * lanes).enumerate() {
                        for (k, terms) in terms.iter_mut().enumerate() {
                            // SAFETY: there are `height` weights, and `column` is below `columns`.
                            let x = unsafe { self.load::<S, A>(simd, column, (group * GROUP + k) * lanes) };
                            column_term::<S, A, SQUARES>(x - centre, factor, load(simd, weights, k * lanes), terms);
                        }
                        self.look_ahead::<S, A>(GROUP);
                    }
                    for (power, recent) in sums.recent[..powers].iter_mut().enumerate() {
                        recent[column] += total::<S, A>(&terms, power).reduce_sum();
                    }
                }
            }
        }
        sums.recent_rows += self.height;
        if sums.recent_rows >= ColumnSums::<A>::FLUSH_ROWS {
            sums.flush();
        }
    }

    /// Fetches half as much of the next panel as `vectors` loads cover. The other kernel fetches the rest.
    #[inline(always)]
    fn look_ahead<S: Simd, A: Real>(&mut self, vectors: usize) {
        self.ahead.fetch(vectors * lanes::<S, A>() * size_of::<T>() / 2);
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

/// Lane `k` of the result is the sum of the lanes of `vectors[k]`, for three instructions a vector.
#[inline(always)]
fn sum_each<S: Simd, A: Real>(mut vectors: [V<S, A>; MAX_LANES]) -> V<S, A> {
    // Each round halves the vectors. They are written out so that the array stays in registers.
    #[inline(always)]
    fn halve<S: Simd, A: Real, const LEFT: usize>(vectors: &mut [V<S, A>; MAX_LANES]) {
        if LEFT < lanes::<S, A>() {
            for k in 0..LEFT {
                let (even, odd) = vectors[2 * k].deinterleave(vectors[2 * k + 1]);
                vectors[k] = even + odd;
            }
        }
    }
    halve::<S, A, 8>(&mut vectors);
    halve::<S, A, 4>(&mut vectors);
    halve::<S, A, 2>(&mut vectors);
    halve::<S, A, 1>(&mut vectors);
    vectors[0]
}
