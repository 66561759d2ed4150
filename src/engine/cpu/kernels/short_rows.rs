//! Row-major rows of a few vectors, where adding up each row's lanes is much of the work.

use fearless_simd::prelude::*;

use super::{Columns, V, bytes_of, column_term, fetch, lanes, load, row_term, splat, store, total};
use crate::data::Real;
use crate::engine::cpu::panel::{GROUP, MAX_LANES, Panel};

#[inline(always)]
pub(super) fn row_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    vectors: usize,
    by: &Columns<A>,
    out: &mut [A],
) {
    let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
    let (mut ahead, step) = (panel.next, lanes * panel.columns * size_of::<T>() / vectors);
    for (group, out) in out.chunks_exact_mut(lanes).enumerate() {
        let mut sums = [zero; MAX_LANES];
        for (vector, (centre, factor)) in by.vectors(simd, vectors).enumerate() {
            fetch(&mut ahead, step, bytes_of::<S, T, A>(lanes));
            for (k, sum) in sums[..lanes].iter_mut().enumerate() {
                // SAFETY: `out` has `height` entries, and the vector starts below `columns`.
                let x = unsafe { panel.load::<S, A>(simd, group * lanes + k, vector * lanes) };
                *sum = row_term::<S, A, SQUARES>(x - centre, factor, *sum);
            }
        }
        store::<S, A>(sum_each::<S, A>(sums), out, 0);
    }
}

#[inline(always)]
pub(super) fn column_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    vectors: usize,
    by: &Columns<A>,
    weights: &[A],
    mut sums: [&mut [A]; 2],
) {
    let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
    let (mut ahead, step) = (panel.next, GROUP * panel.columns * size_of::<T>() / vectors);
    for (vector, (centre, factor)) in by.vectors(simd, vectors).enumerate() {
        let (at, mut terms) = (vector * lanes, [[zero; 2]; GROUP]);
        for (group, weights) in weights.as_chunks::<GROUP>().0.iter().enumerate() {
            fetch(&mut ahead, step, bytes_of::<S, T, A>(GROUP));
            for k in 0..GROUP {
                // SAFETY: there are `height` weights, and `at` is below `columns`.
                let x = unsafe { panel.load::<S, A>(simd, group * GROUP + k, at) };
                column_term::<S, A, SQUARES>(x - centre, factor, splat(simd, weights[k]), &mut terms[k]);
            }
        }
        for (power, sums) in sums[..=usize::from(SQUARES)].iter_mut().enumerate() {
            store::<S, A>(load(simd, sums, at) + total::<S, A>(&terms, power), sums, at);
        }
    }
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
