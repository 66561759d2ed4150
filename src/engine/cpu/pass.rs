//! The fused pass: scores, loss and gradient of each panel while it is in cache.

use std::ops::Range;

use fearless_simd::{dispatch, prelude::*};

use super::kernels::{ColumnSums, Columns, Padded, lanes, load, splat, store};
use super::panel::{MAX_HEIGHT, Panels};
use super::{Cpu, chunks, prefetch_targets};
use crate::Result;
use crate::data::{Dataset, Dense, Precision, Real, Scaling, Values};
use crate::engine::{Engine, Sums};
use crate::problem::loss;

/// Reads the caller's matrix in place.
#[derive(Clone)]
pub(crate) struct CpuEngine<'a> {
    data: &'a Dataset<'a>,
    units: Scaling,
    cpu: Cpu,
    /// The type of the arithmetic. It is never narrower than the data.
    precision: Precision,
}

impl<'a> CpuEngine<'a> {
    pub fn new(data: &'a Dataset<'a>, units: &Scaling, cpu: Cpu, precision: Precision) -> Self {
        Self { data, units: units.clone(), cpu, precision }
    }

    fn pass<T: Real, A: Real>(&self, x: Dense<'_, T>, parameters: &[f64]) -> Sums {
        let Scaling { centres, scales, .. } = &self.units;
        let slopes = Columns::<A>::new(centres, parameters.iter().zip(scales).map(|(slope, scale)| slope / scale));
        let intercept = A::nearest(parameters[x.columns]);
        let parts = self.cpu.threads.map(
            chunks(&self.data.x),
            |rows| dispatch!(self.cpu.level, simd => self.chunk(simd, x, rows, &slopes, intercept)),
        );
        let mut sums = parts.into_iter().fold(Sums::zero(x.columns), Sums::plus);
        sums.gradient.iter_mut().zip(scales).for_each(|(gradient, scale)| *gradient /= scale);
        sums
    }

    #[inline(always)]
    fn chunk<S: Simd, T: Real, A: Real>(
        &self,
        simd: S,
        x: Dense<'_, T>,
        rows: Range<usize>,
        slopes: &Columns<A>,
        intercept: A,
    ) -> Sums {
        let (lanes, zero) = (lanes::<S, A>(), splat(simd, A::default()));
        let mut buffers = [MAX_HEIGHT; 3].map(Padded::<A>::zeros);
        let [scores, targets, weights] = buffers.each_mut().map(|buffer| &mut buffer[..MAX_HEIGHT]);
        let mut gradient = ColumnSums::new(x.columns, false);
        let mut totals = [0.0; 3];
        let target_factor = self.units.target_scale.recip();

        let mut panels = Panels::new(x, rows, lanes);
        while let Some(panel) = panels.next() {
            prefetch_targets(self.data, &panel.rows);
            panel.row_sums::<S, A, false>(simd, slopes, scores);

            let (first, count) = (panel.rows.start, panel.rows.len());
            self.data.y.read(first, self.units.target_centre, target_factor, &mut targets[..count]);
            self.data.read_weights(first, &mut weights[..count]);
            weights[count..panel.height.next_multiple_of(lanes)].fill(A::default());
            let mut sums = [zero; 3];
            for at in (0..panel.height).step_by(lanes) {
                let weight = load(simd, weights, at);
                let score = load(simd, scores, at) + intercept;
                let [value, derivative] = loss::squared::<S, A>(score, load(simd, targets, at));
                // A row without weight may hold anything, and 0 * infinity is not 0.
                let counts = weight.simd_gt(zero);
                let residual = counts.select(derivative * weight, zero);
                store::<S, A>(residual, scores, at);
                sums = [sums[0] + counts.select(value * weight, zero), sums[1] + residual, sums[2] + weight];
            }
            for (total, sum) in totals.iter_mut().zip(sums) {
                *total += sum.reduce_sum().into();
            }

            panel.column_sums::<S, A, false>(simd, slopes, scores, &mut gradient);
        }
        let ([mut gradient, _], [loss, residual, weight]) = (gradient.finish(), totals);
        gradient.push(residual);
        Sums { loss, gradient, weight }
    }
}

impl Engine for CpuEngine<'_> {
    fn sums(&mut self, parameters: &[f64]) -> Result<Sums> {
        let x = &self.data.x;
        Ok(match (&x.values, self.precision) {
            (Values::F32(values), Precision::F32) => self.pass::<f32, f32>(x.dense(values), parameters),
            (Values::F32(values), Precision::F64) => self.pass::<f32, f64>(x.dense(values), parameters),
            (Values::F64(values), _) => self.pass::<f64, f64>(x.dense(values), parameters),
        })
    }
}
