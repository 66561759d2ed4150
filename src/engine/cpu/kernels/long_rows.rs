//! Row-major rows of many vectors, a group at a time, so that the columns' own vectors are shared.

use fearless_simd::prelude::*;

use super::{Columns, column_term, half_a_group, lanes, load, row_term, splat, store};
use crate::data::Real;
use crate::engine::cpu::panel::{GROUP, Panel};
use crate::engine::cpu::prefetch::prefetch_run;

#[inline(always)]
pub(super) fn row_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    vectors: usize,
    by: &Columns<A>,
    out: &mut [A],
) {
    let (lanes, step, mut ahead) = (lanes::<S, A>(), half_a_group::<S, T, A>(), panel.next);
    for (group, out) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let mut sums = [splat(simd, A::default()); GROUP];
        for (vector, (centre, factor)) in by.vectors(simd, vectors).enumerate() {
            prefetch_run(ahead, step);
            ahead = ahead.wrapping_add(step);
            for (k, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `out` has `height` entries, and the vector starts below `columns`.
                let x = unsafe { panel.load::<S, A>(simd, group * GROUP + k, vector * lanes) };
                *sum = row_term::<S, A, SQUARES>(x - centre, factor, *sum);
            }
        }
        for k in 0..GROUP {
            out[k] = sums[k].reduce_sum();
        }
    }
}

#[inline(always)]
pub(super) fn column_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    vectors: usize,
    by: &Columns<A>,
    weights: &[A],
    [sums, squares]: [&mut [A]; 2],
) {
    let (lanes, step, mut ahead) = (lanes::<S, A>(), half_a_group::<S, T, A>(), panel.second_half_of_next());
    let zero = splat(simd, A::default());
    for (group, &weights) in weights.as_chunks::<GROUP>().0.iter().enumerate() {
        let columns = by.vectors(simd, vectors).zip(sums[..vectors * lanes].chunks_exact_mut(lanes));
        // Backwards, because the ends of the rows are what the first-level cache still holds.
        for (vector, ((centre, factor), sums)) in columns.enumerate().rev() {
            prefetch_run(ahead, step);
            ahead = ahead.wrapping_add(step);
            let at = vector * lanes;
            let mut terms = [load(simd, sums, 0), if SQUARES { load(simd, squares, at) } else { zero }];
            for (k, weight) in weights.into_iter().enumerate() {
                // SAFETY: there are `height` weights, and `at` is below `columns`.
                let x = unsafe { panel.load::<S, A>(simd, group * GROUP + k, at) };
                column_term::<S, A, SQUARES>(x - centre, factor, splat(simd, weight), &mut terms);
            }
            store::<S, A>(terms[0], sums, 0);
            if SQUARES {
                store::<S, A>(terms[1], squares, at);
            }
        }
    }
}
