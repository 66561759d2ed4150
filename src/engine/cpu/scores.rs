//! The scores of every row, from which predictions follow.

use fearless_simd::{dispatch, prelude::*};

use super::kernels::{Columns, lanes};
use super::panel::{MAX_HEIGHT, Panels};
use super::products::{FEW_OUTPUTS, Products, Slopes};
use super::{Chunks, Cpu, sparse};
use crate::data::{Centring, Dense, Matrix, Real, with_dense, with_sparse};

/// Fills `out`, row after row, with `(x - centres) · slopes + intercept` of each output, computed
/// in `f64`. The slopes come output after output, and the columns' `scales` only guide the centring. Returns whether all scores are finite.
pub(crate) fn scores<O: Real>(
    cpu: Cpu,
    x: &Matrix<'_>,
    (centres, scales): (&[f64], &[f64]),
    slopes: &[f64],
    intercepts: &[f64],
    out: &mut [O],
) -> bool {
    let (outputs, columns) = (intercepts.len(), x.columns());
    let chunks = Chunks::new(x, outputs);
    let jobs = chunks.ranges().zip(out.chunks_mut(chunks.rows * outputs));
    let finite = if x.is_sparse() {
        let centring = Centring::new(centres, scales, sparse::REACH);
        let slopes = sparse::Slopes::new(&centring, |output, j| slopes[output * columns + j], intercepts.into());
        cpu.threads.map(jobs, |(rows, out)| {
            let (mut sums, mut finite) = (vec![0.0; outputs], true);
            with_sparse!(x, centring, source => for (row, out) in rows.zip(out.chunks_mut(outputs)) {
                slopes.apply(source, row, &mut sums);
                (0..outputs).for_each(|k| finite &= write(&sums[k..=k], slopes.constants[k], &mut out[k..], 1));
            });
            finite
        })
    } else if outputs <= FEW_OUTPUTS {
        let slopes: Vec<_> =
            slopes.chunks(columns).map(|slopes| Columns::new(centres, slopes.iter().copied())).collect();
        cpu.threads.map(jobs, |(rows, out)| {
            with_dense!(x, x => dispatch!(cpu.level, simd => few(simd, x, rows.start, &slopes, intercepts, out)))
        })
    } else {
        let slopes = Slopes::new(centres, outputs, |output, j| slopes[output * columns + j]);
        cpu.threads.map(
            jobs,
            |(rows, out)| with_dense!(x, x => dispatch!(cpu.level, _ => many(x, rows.start, &slopes, intercepts, out))),
        )
    };
    !finite.contains(&false)
}

/// Writes `sums` plus `intercept` to every `step`-th entry of `out`, and returns whether they are finite.
#[inline(always)]
fn write<O: Real>(sums: &[f64], intercept: f64, out: &mut [O], step: usize) -> bool {
    if step == 1 {
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = O::nearest(sum + intercept));
    } else {
        out.iter_mut().step_by(step).zip(sums).for_each(|(out, sum)| *out = O::nearest(sum + intercept));
    }
    sums.iter().fold(true, |finite, sum| finite & sum.is_finite())
}

#[inline(always)]
fn few<S: Simd, T: Real, O: Real>(
    simd: S,
    x: Dense<'_, T>,
    first: usize,
    slopes: &[Columns<f64>],
    intercepts: &[f64],
    out: &mut [O],
) -> bool {
    let (mut sums, mut finite, outputs) = ([0.0; MAX_HEIGHT], true, intercepts.len());
    let mut panels = Panels::new(x, first..first + out.len() / outputs, lanes::<S, f64>());
    while let Some(panel) = panels.next(simd) {
        for (output, (slopes, &intercept)) in slopes.iter().zip(intercepts).enumerate() {
            panel.row_sums::<S, f64, false>(simd, slopes, &mut sums);
            let out = &mut out[(panel.rows.start - first) * outputs + output..];
            finite &= write(&sums[..panel.rows.len()], intercept, out, outputs);
        }
    }
    finite
}

#[inline(always)]
fn many<T: Real, O: Real>(
    x: Dense<'_, T>,
    first: usize,
    slopes: &Slopes<f64>,
    intercepts: &[f64],
    out: &mut [O],
) -> bool {
    let (mut products, mut finite, outputs) = (Products::new(slopes, x.order), true, intercepts.len());
    let height = products.height;
    for (first, out) in (first..).step_by(height).zip(out.chunks_mut(height * outputs)) {
        let count = out.len() / outputs;
        products.score(x, first..first + count);
        for (output, (sums, &intercept)) in products.scores.chunks(height).zip(intercepts).enumerate() {
            finite &= write(&sums[..count], intercept, &mut out[output..], outputs);
        }
    }
    finite
}
