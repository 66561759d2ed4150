//! Row-major rows of many vectors, a group at a time, so that the columns' own vectors are shared.

use fearless_simd::prelude::*;

use super::{Columns, bytes_of, column_term, fetch, lanes, load, row_term, splat, store};
use crate::data::Real;
use crate::engine::cpu::panel::{GROUP, Panel};

/// Whether the first-level cache is too small for two panels. Fetching the next one twice would then
/// only push this one out, so each kernel fetches half.
#[inline(always)]
fn overflows<T>(panel: &Panel<'_, T>) -> bool {
    GROUP * panel.columns * size_of::<T>() > 20 << 10
}

#[inline(always)]
pub(super) fn row_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    vectors: usize,
    by: &Columns<A>,
    out: &mut [A],
) {
    let (lanes, most) = (lanes::<S, A>(), bytes_of::<S, T, A>(GROUP));
    let (mut ahead, step) = (panel.next, if overflows(panel) { most / 2 } else { most });
    for (group, out) in out.as_chunks_mut::<GROUP>().0.iter_mut().enumerate() {
        let mut sums = [splat(simd, A::default()); GROUP];
        for (vector, (centre, factor)) in by.vectors(simd, vectors).enumerate() {
            fetch(&mut ahead, step, most);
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
    let (lanes, most) = (lanes::<S, A>(), bytes_of::<S, T, A>(GROUP));
    let (mut ahead, step) =
        if overflows(panel) { (panel.in_next(panel.height / 2, 0), most / 2) } else { (panel.next, most) };
    let zero = splat(simd, A::default());
    for (group, &weights) in weights.as_chunks::<GROUP>().0.iter().enumerate() {
        let columns = by.vectors(simd, vectors).zip(sums[..vectors * lanes].chunks_exact_mut(lanes));
        // Backwards, because the ends of the rows are what the first-level cache still holds.
        for (vector, ((centre, factor), sums)) in columns.enumerate().rev() {
            fetch(&mut ahead, step, most);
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
