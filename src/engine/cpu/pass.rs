//! The fused pass: scores, loss and gradient of each panel while it is in cache.

use std::ops::Range;

use faer::traits::RealField;
use fearless_simd::{dispatch, prelude::*};

use super::kernels::{ColumnSums, Columns, Padded, lanes};
use super::panel::{MAX_HEIGHT, Panels};
use super::products::{FEW_OUTPUTS, Products, Slopes};
use super::residuals::Residuals;
use super::{Chunks, Cpu, Importance, prefetch_targets, sparse};
use crate::Result;
use crate::data::{Dense, Precision, Real, Scaling};
use crate::engine::{PassEngine, Sums};
use crate::problem::{Loss, Task};

/// Reads the caller's matrix in place.
#[derive(Clone)]
pub(crate) struct CpuEngine {
    pub(super) cpu: Cpu,
    /// The type of the arithmetic. It is never narrower than the data.
    precision: Precision,
    /// Its share of the rows, if not all of them.
    share: Option<Range<usize>>,
    /// Of each row in the last pass, unless the loss is the squared one.
    curvatures: Vec<Importance>,
    sparse_sums: Vec<Vec<f64>>,
}

impl CpuEngine {
    pub fn new(cpu: Cpu, precision: Precision) -> Self {
        Self { cpu, precision, share: None, curvatures: Vec::new(), sparse_sums: Vec::new() }
    }

    /// The same engine for these `rows` alone.
    pub fn only(self, rows: Range<usize>) -> Self {
        Self { share: Some(rows), ..self }
    }

    fn rows(&self, task: &Task<'_>) -> Range<usize> {
        self.share.clone().unwrap_or(0..task.data.rows())
    }

    fn pass<T: Real, A: Real + RealField>(&mut self, task: &Task<'_>, x: Dense<'_, T>, parameters: &[f64]) -> Sums {
        let (Scaling { centres, scales, .. }, outputs, cpu) = (&task.units, task.outputs(), self.cpu);
        let slope = |output: usize, j: usize| parameters[output * task.width() + j] / scales[j];
        let intercepts: Vec<A> = parameters.chunks(task.width()).map(|output| A::nearest(output[x.columns])).collect();
        let chunks = Chunks::of(&task.data.x, self.rows(task), outputs);
        let records = self.curvatures.chunks_mut(chunks.rows).chain(std::iter::repeat_with(Default::default));
        let jobs = chunks.ranges().zip(records);

        let parts = if outputs <= FEW_OUTPUTS {
            let columns = |output| Columns::new(centres, (0..x.columns).map(|j| slope(output, j)));
            let slopes: Vec<Columns<A>> = (0..outputs).map(columns).collect();
            cpu.threads.map(jobs, |(rows, record)| {
                dispatch!(cpu.level, simd => few(simd, task, x, rows, &slopes, Residuals::new(task, &intercepts, record)))
            })
        } else {
            let slopes = Slopes::new(centres, outputs, slope);
            cpu.threads.map(jobs, |(rows, record)| {
                dispatch!(cpu.level, simd => many(simd, task, x, rows, &slopes, Residuals::new(task, &intercepts, record)))
            })
        };
        let mut sums = parts.into_iter().reduce(Sums::plus).expect("there is at least one row");
        for output in sums.gradient.chunks_mut(task.width()) {
            output.iter_mut().zip(scales).for_each(|(gradient, scale)| *gradient /= scale);
        }
        sums
    }
}

#[inline(always)]
fn few<S: Simd, T: Real, A: Real>(
    simd: S,
    task: &Task<'_>,
    x: Dense<'_, T>,
    rows: Range<usize>,
    slopes: &[Columns<A>],
    mut residuals: Residuals<'_, S, A>,
) -> Sums {
    let mut scores = Padded::<A>::zeros(MAX_HEIGHT * slopes.len());
    let mut gradients: Vec<_> = slopes.iter().map(|_| ColumnSums::new(x.columns, false)).collect();
    let mut panels = Panels::new(x, rows, lanes::<S, A>());
    while let Some(panel) = panels.next(simd) {
        prefetch_targets(&task.data, &panel.rows);
        for (slopes, scores) in slopes.iter().zip(scores.chunks_mut(MAX_HEIGHT)) {
            panel.row_sums::<S, A, false>(simd, slopes, scores);
        }
        residuals.convert(simd, panel.rows.clone(), panel.height, &mut scores, MAX_HEIGHT);
        for (gradient, residuals) in gradients.iter_mut().zip(scores.chunks(MAX_HEIGHT)) {
            panel.column_sums::<S, A, false>(simd, &slopes[0], residuals, gradient);
        }
    }
    residuals.finish(gradients.into_iter().map(|gradient| std::mem::take(&mut gradient.finish()[0])))
}

#[inline(always)]
fn many<S: Simd, T: Real, A: Real + RealField>(
    simd: S,
    task: &Task<'_>,
    x: Dense<'_, T>,
    rows: Range<usize>,
    slopes: &Slopes<A>,
    mut residuals: Residuals<'_, S, A>,
) -> Sums {
    let mut products = Products::new(slopes, x.order);
    for first in rows.clone().step_by(products.height) {
        let run = first..rows.end.min(first + products.height);
        prefetch_targets(&task.data, &run);
        products.score(x, run.clone());
        residuals.convert(simd, run.clone(), run.len(), &mut products.scores, products.height);
        products.accumulate();
    }
    residuals.finish(products.finish())
}

impl PassEngine for CpuEngine {
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let (x, rows) = (&task.data.x, self.rows(task));
        self.curvatures.resize(if task.loss == Loss::Squared { 0 } else { rows.len() }, Importance::default());
        if x.is_sparse() {
            return Ok(sparse::pass(self.cpu, task, rows, parameters, &mut self.curvatures, &mut self.sparse_sums));
        }
        Ok(match (x.precision(), self.precision) {
            (Precision::F32, Precision::F32) => self.pass::<f32, f32>(task, x.dense(), parameters),
            (Precision::F32, Precision::F64) => self.pass::<f32, f64>(task, x.dense(), parameters),
            (Precision::F64, _) => self.pass::<f64, f64>(task, x.dense(), parameters),
        })
    }

    fn curvatures(&self) -> Option<&[Importance]> {
        Some(&self.curvatures)
    }
}
