//! Column-major panels, where a vector holds one column of several rows.
//!
//! These panels overflow the first-level cache, so each line is fetched once. Of each group of
//! columns, `row_sums` prefetches the first half and `column_sums` the second.

use fearless_simd::prelude::*;

use super::{Columns, bytes_of, column_term, lanes, load, row_term, splat, store, total};
use crate::data::Real;
use crate::engine::cpu::panel::{GROUP, Panel};
use crate::engine::cpu::prefetch::{prefetch, prefetch_run};

#[inline(always)]
pub(super) fn row_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    by: &Columns<A>,
    out: &mut [A],
) {
    out.fill(A::default());
    let whole = panel.columns / GROUP * GROUP;
    for first in (0..whole).step_by(GROUP) {
        add_columns::<S, T, A, SQUARES, GROUP>(simd, panel, by, first, out);
    }
    for column in whole..panel.columns {
        add_columns::<S, T, A, SQUARES, 1>(simd, panel, by, column, out);
    }
}

/// Adds the terms of `N` columns to the sum of each row.
#[inline(always)]
fn add_columns<S: Simd, T: Real, A: Real, const SQUARES: bool, const N: usize>(
    simd: S,
    panel: &Panel<'_, T>,
    by: &Columns<A>,
    first: usize,
    out: &mut [A],
) {
    assert!(first + N <= panel.columns);
    let lanes = lanes::<S, A>();
    let [centres, factors] =
        [&by.centres, &by.factors].map(|values| std::array::from_fn::<A, N, _>(|k| values[first + k]));
    for (vector, out) in out.chunks_exact_mut(lanes).enumerate() {
        let mut sum = load(simd, out, 0);
        for k in 0..N {
            if 2 * k < N {
                prefetch(panel.in_next(first + k, vector * lanes));
            }
            // SAFETY: the columns were checked above, and `out` has `height` entries.
            let x = unsafe { panel.load::<S, A>(simd, first + k, vector * lanes) };
            sum = row_term::<S, A, SQUARES>(x - centres[k], splat(simd, factors[k]), sum);
        }
        store::<S, A>(sum, out, 0);
    }
}

#[inline(always)]
pub(super) fn column_sums<S: Simd, T: Real, A: Real, const SQUARES: bool>(
    simd: S,
    panel: &Panel<'_, T>,
    by: &Columns<A>,
    weights: &[A],
    mut sums: [&mut [A]; 2],
) {
    let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
    for column in 0..panel.columns {
        let (centre, factor) = (splat(simd, by.centres[column]), splat(simd, by.factors[column]));
        let mut terms = [[zero; 2]; GROUP];
        // Two columns share the fetching of one, so that it goes on evenly.
        let (fetched, half) = (column / GROUP * GROUP + GROUP / 2 + column % GROUP / 2, column % 2 * panel.height / 2);
        for (group, weights) in weights.chunks_exact(GROUP * lanes).enumerate() {
            prefetch_run(panel.in_next(fetched, half + group * GROUP * lanes / 2), bytes_of::<S, T, A>(GROUP / 2));
            for (k, terms) in terms.iter_mut().enumerate() {
                // SAFETY: there are `height` weights, and `column` is below `columns`.
                let x = unsafe { panel.load::<S, A>(simd, column, (group * GROUP + k) * lanes) };
                column_term::<S, A, SQUARES>(x - centre, factor, load(simd, weights, k * lanes), terms);
            }
        }
        for (power, sums) in sums[..=usize::from(SQUARES)].iter_mut().enumerate() {
            sums[column] += total::<S, A>(&terms, power).reduce_sum();
        }
    }
}
