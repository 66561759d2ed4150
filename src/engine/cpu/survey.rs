//! The first pass of every fit: column statistics, each row's importance, and a check for NaN.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::kernels::{ColumnSums, Columns, lanes, load, splat};
use super::panel::{MAX_HEIGHT, MAX_LANES, Panels};
use super::pilot::{dense_columns, outlying_columns};
use super::{Chunks, Cpu, prefetch_targets, sparse};
use crate::data::{Centring, Dataset, Dense, Precision, Real, Statistics, with_sparse};
use crate::engine::{Importance, Moments};
use crate::problem::vector::{add_scaled, dot, sum};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Survey {
    pub statistics: Statistics,
    pub importance: Vec<Importance>,
    /// How often the CPU read the data for it: at most once, unless the pilot rows were misleading.
    pub passes: usize,
}

/// Given a centre and a scale for each column, another device returns the moments of the columns in those units, and the rows' importance.
pub(crate) type FirstPass<'p> = &'p mut dyn FnMut(&[f64], &[f64]) -> Option<(Moments, Vec<Importance>)>;

/// Provisional centres and scales of the columns, and then of the targets.
struct Units {
    centres: Vec<f64>,
    scales: Vec<f64>,
}

impl Survey {
    pub fn new(data: &Dataset<'_>, cpu: Cpu, precision: Precision) -> Result<Self> {
        Self::starting_with(&mut |_, _| None, data, cpu, precision)
    }

    /// Sums are taken in the units of a few pilot rows, where they neither cancel nor overflow. If they do
    /// all the same, the CPU repeats the pass in `f64` around the mean that it found. The `first_pass` is in `f32`.
    pub fn starting_with(
        first_pass: FirstPass<'_>,
        data: &Dataset<'_>,
        cpu: Cpu,
        mut precision: Precision,
    ) -> Result<Self> {
        const MOST_ROUNDS: usize = 4;
        let (x, pilot) = (&data.x, pilot_rows(data));
        let mut units = pilot_units(data, &pilot);
        if !units.scales[..x.columns()].iter().all(|&scale| Precision::F32.is_comfortable_with(scale)) {
            precision = Precision::F64;
        }
        let mut passes = 0;
        for round in 1..=MOST_ROUNDS {
            let elsewhere = (precision == Precision::F32)
                .then(|| first_pass(&units.centres[..x.columns()], &units.scales[..x.columns()]));
            // The moments are those of the columns, and then of the targets.
            let (moments, importance) = match elsewhere.flatten() {
                Some((moments, importance)) => (with_targets(moments, data, &units, cpu), importance),
                None => {
                    let pass = match (x.precision(), precision) {
                        _ if x.is_sparse() => sparse_pass,
                        (Precision::F32, Precision::F32) => pass::<f32, f32>,
                        (Precision::F32, Precision::F64) => pass::<f32, f64>,
                        (Precision::F64, _) => pass::<f64, f64>,
                    };
                    let mut importance = bytemuck::zeroed_vec(data.rows());
                    passes += 1;
                    (pass(data, &units, cpu, &mut importance), importance)
                }
            };
            if moments.squares.iter().all(|square| square.is_finite()) {
                let (mut means, mut deviations, cancelled) = moments.statistics(&units, data.rows() as f64);
                if !cancelled || round == MOST_ROUNDS {
                    let (target_means, target_deviations) =
                        (means.split_off(x.columns()), deviations.split_off(x.columns()));
                    let outlying = outlying_columns(x, &pilot, &deviations);
                    let dense_columns = dense_columns(x, &pilot);
                    let statistics =
                        Statistics { means, deviations, target_means, target_deviations, outlying, dense_columns };
                    return Ok(Self { statistics, importance, passes });
                }
                // Only a sparse column that cancelled is moved, for that fills it in.
                let moves = |j: usize| !x.is_sparse() || j >= x.columns() || means[j].abs() > 4.0 * deviations[j];
                (0..means.len()).filter(|&j| moves(j)).for_each(|j| units.centres[j] = means[j]);
            } else {
                data.x.check_finite()?;
                data.y.iter().try_for_each(|y| y.check_finite("y"))?;
            }
            precision = Precision::F64;
        }
        Err(Error::input(
            "the values of one column span too many orders of magnitude to be squared",
            "look for placeholders such as 1e300, and remove those rows",
        ))
    }
}

impl Moments {
    /// The means, the deviations, and whether a mean lay so far from its centre that the variance lost digits.
    fn statistics(&self, units: &Units, weight: f64) -> (Vec<f64>, Vec<f64>, bool) {
        let (mut means, mut deviations, mut cancelled) = (Vec::new(), Vec::new(), false);
        for (j, (centre, scale)) in units.centres.iter().zip(&units.scales).enumerate() {
            let offset = self.sums[j] / weight;
            let variance = (self.squares[j] / weight - offset * offset).max(0.0);
            cancelled |= offset * offset > 16.0 * variance;
            means.push(centre + offset * scale);
            deviations.push(variance.sqrt() * scale);
        }
        (means, deviations, cancelled)
    }
}

/// A few rows with weight, spread over the whole data set.
fn pilot_rows(data: &Dataset<'_>) -> Vec<usize> {
    let n = data.rows();
    let count = (n / 256).clamp(32, 1024);
    // Multiples of the golden ratio are evenly spread, and in step with no period in the data.
    let spread = (0..count).map(|k| ((k as f64 * 0.618_033_988_749_895).fract() * n as f64) as usize);
    let mut rows: Vec<usize> = spread.filter(|&row| data.weight(row) > 0.0).collect();
    if rows.len() < count / 8 {
        rows = (0..n).filter(|&row| data.weight(row) > 0.0).take(count).collect();
    }
    rows
}

/// Rough centres and scales, from the pilot `rows`. Sparse columns keep their own units.
fn pilot_units(data: &Dataset<'_>, rows: &[usize]) -> Units {
    let d = if data.x.is_sparse() { 0 } else { data.columns() };
    let all = d + data.y.len();
    let value = |row, j| if j < d { data.x.get(row, j) } else { data.y[j - d].get(row) };

    // Differences from the first row are exactly 0 in a constant column.
    let first: Vec<f64> = (0..all).map(|j| value(rows[0], j)).collect();
    let (mut offsets, mut spreads) = (vec![0.0; all], vec![0.0; all]);
    for &row in rows {
        for j in 0..all {
            let share = (value(row, j) - first[j]) / rows.len() as f64;
            offsets[j] += share;
            spreads[j] += share.abs();
        }
    }
    let mut centres: Vec<f64> = (0..all).map(|j| first[j] + offsets[j]).collect();
    // Where the pilot saw one value, a tiny scale makes any row with another stand out.
    let tiny = |j: usize| 2e-10 * if first[j] == 0.0 { 1.0 } else { first[j].abs() };
    let scales: Vec<f64> = (0..all).map(|j| if spreads[j] > 0.0 { spreads[j] } else { tiny(j) }).collect();
    if data.x.precision() == Precision::F32 {
        centres[..d].iter_mut().for_each(|centre| *centre = (*centre as f32).into());
    }
    let untouched = |value: f64| vec![value; data.columns() - d];
    Units { centres: [untouched(0.0), centres].concat(), scales: [untouched(1.0), scales].concat() }
}

/// The `moments` of the columns, followed by those of the targets.
fn with_targets(mut moments: Moments, data: &Dataset<'_>, units: &Units, cpu: Cpu) -> Moments {
    /// The rows that a thread takes at once.
    const JOB_ROWS: usize = 1 << 16;
    let jobs = (0..data.y.len()).flat_map(|k| (0..data.rows()).step_by(JOB_ROWS).map(move |first| (k, first)));
    let parts = cpu.threads.map(jobs, |(k, first)| {
        let (j, count) = (data.columns() + k, JOB_ROWS.min(data.rows() - first));
        let (mut targets, mut weights) = (vec![0.0; count], vec![0.0; count]);
        data.y[k].read(first, units.centres[j], units.scales[j].recip(), &mut targets);
        data.read_weights(first, &mut weights);
        [dot(&weights, &targets), sum(&weights, &targets, |weight, target| weight * target * target)]
    });
    for parts in parts.chunks(data.rows().div_ceil(JOB_ROWS)) {
        moments.sums.push(parts.iter().map(|part| part[0]).sum());
        moments.squares.push(parts.iter().map(|part| part[1]).sum());
    }
    moments
}

/// Fits use every sparse row, so the importance of one is only its weight.
fn sparse_pass(data: &Dataset<'_>, units: &Units, cpu: Cpu, importance: &mut [Importance]) -> Moments {
    let (x, columns) = (&data.x, data.columns());
    let centring = Centring::new(&units.centres[..columns], &units.scales, 0.0);
    let starts = x.pattern.as_ref().map_or(&[][..], |pattern| &pattern.starts);
    let parts = cpu.threads.map(sparse::jobs(starts, 0..x.rows(), columns), |rows| {
        let weighted = rows.map(|row| (row, data.weight(row)));
        with_sparse!(x, centring, source => sparse::moments(source, weighted.clone(), columns))
    });
    importance.iter_mut().enumerate().for_each(|(row, own)| *own = Importance::new(data.weight(row) as f32, 1.0));
    let (sums, squares) = sparse::total(cpu.threads, parts).as_chunks::<2>().0.iter().map(|&pair| pair.into()).unzip();
    with_targets(Moments { sums, squares }, data, units, cpu)
}

fn pass<T: Real, A: Real>(data: &Dataset<'_>, units: &Units, cpu: Cpu, importance: &mut [Importance]) -> Moments {
    let x = data.x.dense::<T>();
    let columns = Columns::<A>::new(&units.centres[..x.columns], units.scales.iter().map(|scale| scale.recip()));
    let chunks = Chunks::new(&data.x, 1);
    let jobs = chunks.ranges().zip(importance.chunks_mut(chunks.rows));
    let parts = cpu.threads.map(
        jobs,
        |(rows, importance)| dispatch!(cpu.level, simd => chunk(simd, data, x, rows, units, &columns, importance)),
    );
    let add = |mut total: Moments, part: Moments| {
        add_scaled(&mut total.sums, 1.0, &part.sums);
        add_scaled(&mut total.squares, 1.0, &part.squares);
        total
    };
    parts.into_iter().reduce(add).expect("there is at least one row")
}

#[inline(always)]
fn chunk<S: Simd, T: Real, A: Real>(
    simd: S,
    data: &Dataset<'_>,
    x: Dense<'_, T>,
    rows: Range<usize>,
    units: &Units,
    columns: &Columns<A>,
    importance: &mut [Importance],
) -> Moments {
    let [mut sizes, mut weights] = [[A::default(); MAX_HEIGHT]; 2];
    let [mut targets, mut exact_weights] = [[0.0; MAX_HEIGHT + MAX_LANES]; 2];
    let mut column_sums = ColumnSums::new(x.columns, true);
    let mut target_sums = vec![[splat(simd, 0.0_f64); 2]; data.y.len()];
    let per_column = 0.5 / x.columns as f32;

    let mut panels = Panels::new(x, rows.clone(), lanes::<S, A>());
    while let Some(panel) = panels.next(simd) {
        let (first, count) = (panel.rows.start, panel.rows.len());
        prefetch_targets(data, &panel.rows);
        data.read_weights(first, &mut weights[..count]);
        weights[count..panel.height].fill(A::default());
        panel.row_sums::<S, A, true>(simd, columns, &mut sizes);
        panel.column_sums::<S, A, true>(simd, columns, &weights, &mut column_sums);

        // Half of an ordinary row's importance comes from its weight alone.
        let importance = &mut importance[first - rows.start..][..count];
        for ((importance, &weight), &size) in importance.iter_mut().zip(&weights).zip(&sizes) {
            *importance = Importance::new(weight.into() as f32, 0.5 + size.into() as f32 * per_column);
        }

        data.read_weights(first, &mut exact_weights[..count]);
        exact_weights[count..count + MAX_LANES].fill(0.0);
        for (j, (y, totals)) in (x.columns..).zip(data.y.iter().zip(&mut target_sums)) {
            y.read(first, units.centres[j], units.scales[j].recip(), &mut targets[..count]);
            let [mut sum, mut squares] = *totals;
            for at in (0..count).step_by(lanes::<S, f64>()) {
                let target = load::<S, f64>(simd, &targets, at);
                let weighted = target * load::<S, f64>(simd, &exact_weights, at);
                sum += weighted;
                squares = weighted.mul_add(target, squares);
            }
            *totals = [sum, squares];
        }
    }
    let [mut sums, mut squares] = column_sums.finish();
    for totals in target_sums {
        sums.push(totals[0].reduce_sum());
        squares.push(totals[1].reduce_sum());
    }
    Moments { sums, squares }
}
