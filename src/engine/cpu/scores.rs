//! The score of every row, which is what a prediction is.

use fearless_simd::{dispatch, prelude::*};

use super::kernels::{Columns, lanes};
use super::panel::{MAX_HEIGHT, Panels};
use super::{Cpu, chunk_rows, chunks};
use crate::data::{Dense, Matrix, Real, with_dense};

/// Fills `out` with `(x - centres) · slopes + intercept`, computed in `f64`.
/// Returns whether all of them are finite.
pub(crate) fn scores<O: Real>(
    cpu: Cpu,
    x: &Matrix<'_>,
    centres: &[f64],
    slopes: &[f64],
    intercept: f64,
    out: &mut [O],
) -> bool {
    let slopes = Columns::new(centres, slopes.iter().copied());
    let finite = cpu.threads.map(chunks(x).zip(out.chunks_mut(chunk_rows(x))), |(rows, out)| {
        with_dense!(x, x => dispatch!(cpu.level, simd => chunk(simd, x, rows.start, &slopes, intercept, out)))
    });
    !finite.contains(&false)
}

#[inline(always)]
fn chunk<S: Simd, T: Real, O: Real>(
    simd: S,
    x: Dense<'_, T>,
    first: usize,
    slopes: &Columns<f64>,
    intercept: f64,
    out: &mut [O],
) -> bool {
    let (mut sums, mut finite) = ([0.0; MAX_HEIGHT], true);
    let mut panels = Panels::new(x, first..first + out.len(), lanes::<S, f64>());
    while let Some(panel) = panels.next() {
        panel.row_sums::<S, f64, false>(simd, slopes, &mut sums);
        for (out, sum) in out[panel.rows.start - first..panel.rows.end - first].iter_mut().zip(&sums) {
            finite &= sum.is_finite();
            *out = O::nearest(sum + intercept);
        }
    }
    finite
}
