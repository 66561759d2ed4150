//! The CPU's kernels for sparse rows. They are bound by their scattered reads, so all work in `f64`.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::kernels::Padded;
use super::residuals::Residuals;
use super::{Cpu, Importance};
use crate::data::{Centring, SparseRows, with_sparse, zeros};
use crate::engine::Sums;
use crate::problem::Task;
use crate::problem::vector::{add_scaled, assign, dot, update};
use crate::threads::Threads;

/// A column that is further from 0 than this many deviations is centred as it is read. Nearer ones lose three digits of sixteen.
pub(super) const REACH: f64 = 1e3;
/// The rows that are scored, and then read again from cache for the gradient.
const HEIGHT: usize = 128;

/// Evaluates `work` for runs of `N` outputs from `first` on, where `N` is a constant, so that a run stays in registers.
macro_rules! for_runs_of_outputs {
    ($outputs:expr, $first:ident, $N:ident => $work:block) => {
        let mut $first = 0;
        for_runs_of_outputs!($outputs, $first, $N => $work, 16, 8, 4, 2, 1);
    };
    ($outputs:expr, $first:ident, $N:ident => $work:block, $($size:literal),*) => {$(
        while $outputs - $first >= $size {
            const $N: usize = $size;
            $work;
            $first += $size;
        }
    )*};
}

/// Linear functions of sparse rows, with the implicit centres taken into their constants.
pub(crate) struct Slopes {
    /// For each column, the slope of each output.
    by_column: Vec<f64>,
    pub constants: Vec<f64>,
}

impl Slopes {
    /// Each output's `slope` by each centred column, and its intercept.
    pub fn new(centring: &Centring<'_>, slope: impl Fn(usize, usize) -> f64 + Sync, mut intercepts: Vec<f64>) -> Self {
        let outputs = intercepts.len();
        let mut by_column = zeros(centring.implicit.len() * outputs);
        update(&mut by_column, |own, piece| {
            let (mut output, mut j) = (own.start % outputs, own.start / outputs);
            for out in piece {
                *out = slope(output, j);
                (output, j) = if output + 1 == outputs { (0, j + 1) } else { (output + 1, j) };
            }
        });
        if let [constant] = &mut intercepts[..] {
            *constant -= dot(&centring.implicit, &by_column);
        } else {
            let terms = by_column.chunks(outputs).zip(&*centring.implicit);
            terms.for_each(|(slopes, centre)| add_scaled(&mut intercepts, -centre, slopes));
        }
        Self { by_column, constants: intercepts }
    }

    /// Sets `scores` to each output's value on `row`, without its constant.
    #[inline(always)]
    pub fn apply(&self, source: &mut impl SparseRows, row: usize, scores: &mut [f64]) {
        if let [score] = scores {
            let (indices, values) = source.slices(row);
            let term = |j: u64, value: f64| self.by_column[j as usize] * value;
            let ((fours, indices), (value_fours, values), mut sums) =
                (indices.as_chunks::<4>(), values.as_chunks::<4>(), [0.0; 4]);
            for (indices, values) in fours.iter().zip(value_fours) {
                sums = std::array::from_fn(|k| sums[k] + term(indices[k].into(), values[k].into()));
            }
            let rest: f64 = indices.iter().zip(values).map(|(&j, &value)| term(j.into(), value.into())).sum();
            *score = (sums[0] + sums[1]) + (sums[2] + sums[3]) + rest;
        } else {
            let (entries, outputs) = (source.row(row), scores.len());
            for_runs_of_outputs!(outputs, first, N => {
                let mut sums = [0.0; N];
                for (j, value) in entries.clone() {
                    let slopes = &self.by_column[j * outputs + first..][..N];
                    sums = std::array::from_fn(|k| sums[k] + value * slopes[k]);
                }
                scores[first..][..N].copy_from_slice(&sums);
            });
        }
    }
}

/// Adds `row`, times each output's residual, to `sums`, which have the outputs of a column side by side.
#[inline(always)]
pub(super) fn scatter(source: &mut impl SparseRows, row: usize, residuals: &[f64], sums: &mut [f64]) {
    match *residuals {
        [0.0] => {}
        [residual] => source.row(row).for_each(|(j, value)| sums[j] += residual * value),
        _ => {
            let (entries, outputs) = (source.row(row), residuals.len());
            for_runs_of_outputs!(outputs, first, N => {
                let residuals: [f64; N] = std::array::from_fn(|k| residuals[first + k]);
                for (j, value) in entries.clone() {
                    let sums = &mut sums[j * outputs + first..][..N];
                    (0..N).for_each(|k| sums[k] += value * residuals[k]);
                }
            });
        }
    }
}

/// Cuts rows that hold `entries` entries into jobs that each keep a sum for all of `columns`.
/// The number depends on the problem alone, so results do not depend on the threads.
pub(super) fn job_count(entries: usize, columns: usize) -> usize {
    (entries / (8 * columns).max(1 << 17)).clamp(1 + usize::from(entries > 1 << 19), 64).next_power_of_two()
}

/// `rows` in runs of about equal work, given where each row `starts`.
pub(super) fn jobs(starts: &[usize], rows: Range<usize>, columns: usize) -> Vec<Range<usize>> {
    let (first, entries) = (starts[rows.start], starts[rows.end] - starts[rows.start]);
    let count = job_count(entries + rows.len(), columns);
    let end = |job: usize| match job {
        0 => rows.start,
        _ if job == count => rows.end,
        _ => starts.partition_point(|&start| start < first + entries / count * job).clamp(rows.start, rows.end),
    };
    (0..count).map(|job| end(job)..end(job + 1)).collect()
}

/// The sum of the jobs' long vectors, in their order.
pub(super) fn total(threads: Threads, mut parts: Vec<Vec<f64>>) -> Vec<f64> {
    add_to_first(threads, &mut parts);
    parts.into_iter().next().unwrap_or_default()
}

fn add_to_first(threads: Threads, parts: &mut [Vec<f64>]) {
    const PIECE: usize = 1 << 14;
    if let [first, others @ ..] = parts
        && !others.is_empty()
    {
        threads.map(first.chunks_mut(PIECE).enumerate(), |(piece, total)| {
            others.iter().for_each(|other| add_scaled(total, 1.0, &other[piece * PIECE..]));
        });
    }
}

/// The fused pass over `rows`. Any `record` gets the curvature of each.
/// `by_column` holds the jobs' sums from pass to pass: new pages would cost a fifth of its time.
pub(super) fn pass(
    cpu: Cpu,
    task: &Task<'_>,
    rows: Range<usize>,
    parameters: &[f64],
    mut record: &mut [Importance],
    by_column: &mut Vec<Vec<f64>>,
) -> Sums {
    let (x, units, outputs, width) = (&task.data.x, &task.units, task.outputs(), task.width());
    let centring = Centring::new(&units.centres, &units.scales, REACH);
    let intercepts = parameters[width - 1..].iter().copied().step_by(width).collect();
    let slopes = Slopes::new(&centring, |output, j| parameters[output * width + j] / units.scales[j], intercepts);
    let starts = x.pattern.as_ref().map_or(&[][..], |pattern| &pattern.starts);
    let with_record = |rows: Range<usize>| (record.split_off_mut(..rows.len()).unwrap_or_default(), rows);
    let jobs = jobs(starts, rows, x.columns());
    by_column.resize_with(jobs.len(), || zeros(slopes.by_column.len()));
    let parts = cpu.threads.map(jobs.into_iter().map(with_record).zip(&mut *by_column), |((record, rows), sums)| {
        dispatch!(cpu.level, simd => {
            let residuals = Residuals::new(task, &slopes.constants, record);
            with_sparse!(x, centring, source => chunk(simd, source, rows, &slopes, residuals, sums))
        })
    });
    add_to_first(cpu.threads, by_column);
    let (sums, by_column) = (parts.into_iter().reduce(Sums::plus).expect("there is a job"), &by_column[0]);
    let mut gradient = zeros(outputs * width);
    for (output, (gradient, &residuals)) in gradient.chunks_mut(width).zip(&sums.gradient).enumerate() {
        let slopes = &mut gradient[..width - 1];
        slopes.iter_mut().zip(by_column[output..].iter().step_by(outputs)).for_each(|(slope, &sum)| *slope = sum);
        assign(slopes, [&centring.implicit, &units.scales], move |sum, [centre, scale]| {
            (sum - centre * residuals) / scale
        });
        gradient[width - 1] = residuals;
    }
    Sums { gradient, ..sums }
}

/// The sums of `rows` with only the intercepts' gradient. `sums` gets those down the columns.
#[inline(always)]
fn chunk<S: Simd>(
    simd: S,
    source: &mut impl SparseRows,
    rows: Range<usize>,
    slopes: &Slopes,
    mut residuals: Residuals<'_, S, f64>,
    sums: &mut [f64],
) -> Sums {
    let outputs = slopes.constants.len();
    let (mut scores, mut of_row) = (Padded::<f64>::zeros(HEIGHT * outputs), vec![0.0; outputs]);
    sums.fill(0.0);
    for first in rows.clone().step_by(HEIGHT) {
        let run = first..rows.end.min(first + HEIGHT);
        for row in run.clone() {
            slopes.apply(source, row, &mut of_row);
            of_row.iter().enumerate().for_each(|(output, &score)| scores[output * HEIGHT + row - first] = score);
        }
        residuals.convert(simd, run.clone(), run.len(), &mut scores, HEIGHT);
        for row in run {
            of_row.iter_mut().enumerate().for_each(|(output, own)| *own = scores[output * HEIGHT + row - first]);
            scatter(source, row, &of_row, sums);
        }
    }
    residuals.finish(vec![Vec::new(); outputs])
}

/// For each column, the weighted sums of its values and of their squares over `rows`, side by side.
pub(super) fn moments(
    source: &mut impl SparseRows,
    rows: impl Iterator<Item = (usize, f64)>,
    columns: usize,
) -> Vec<f64> {
    let mut sums = zeros(2 * columns);
    let pairs = sums.as_chunks_mut::<2>().0;
    for (row, weight) in rows {
        for (j, value) in source.row(row) {
            let [sum, square] = &mut pairs[j];
            (*sum, *square) = (*sum + weight * value, *square + weight * value * value);
        }
    }
    sums
}
