//! The middle of a pass: from the scores of some rows to their losses and weighted residuals.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::Importance;
use super::kernels::{Padded, lanes, load, splat, store};
use super::panel::MAX_HEIGHT;
use crate::data::Real;
use crate::engine::Sums;
use crate::problem::{Lanes, Link, Loss, Pack, Task, log_softmax};

/// Works through consecutive runs of rows, and keeps their totals.
pub(super) struct Residuals<'t, S: Simd, A: Real> {
    task: &'t Task<'t>,
    intercepts: &'t [A],
    /// For the rows of one run: the targets, weights, offsets and curvatures.
    buffers: [Padded<A>; 4],
    classes: Vec<Pack<S, A>>,
    /// For each output, the sums of its losses and of its residuals.
    totals: Vec<[f64; 2]>,
    weight: f64,
    /// Where the curvature of each row to come is recorded, if anywhere.
    record: &'t mut [Importance],
}

impl<'t, S: Simd, A: Real> Residuals<'t, S, A> {
    pub fn new(task: &'t Task<'t>, intercepts: &'t [A], record: &'t mut [Importance]) -> Self {
        let (buffers, totals) = ([MAX_HEIGHT; 4].map(Padded::zeros), vec![[0.0; 2]; intercepts.len()]);
        Self { task, intercepts, buffers, classes: Vec::new(), totals, weight: 0.0, record }
    }

    /// `scores` has a run of `stride` entries for each output, with no intercept yet. The first
    /// `height` of each become residuals, which are 0 past the end of `rows`.
    #[inline(always)]
    pub fn convert(&mut self, simd: S, rows: Range<usize>, height: usize, scores: &mut [A], stride: usize) {
        let height = height.next_multiple_of(lanes::<S, A>());
        // The commonest case is so little work that a call and a choice of loss would show.
        if self.task.loss == Loss::Squared {
            self.convert_by(Loss::Squared, simd, rows, height, scores, stride);
        } else {
            self.convert_any(simd, rows, height, scores, stride);
        }
    }

    #[inline(never)]
    fn convert_any(&mut self, simd: S, rows: Range<usize>, height: usize, scores: &mut [A], stride: usize) {
        simd.vectorize(
            #[inline(always)]
            || self.convert_by(self.task.loss, simd, rows, height, scores, stride),
        );
    }

    #[inline(always)]
    fn convert_by(&mut self, loss: Loss, simd: S, rows: Range<usize>, height: usize, scores: &mut [A], stride: usize) {
        let (task, lanes, zero) = (self.task, lanes::<S, A>(), splat(simd, A::default()));
        let (is_softmax, is_curved, count) = (loss.link() == Link::Softmax, loss != Loss::Squared, rows.len());
        let [targets, weights, offsets, curvatures] = &mut self.buffers;
        let (targets, weights, curvatures) =
            (&mut targets[..height], &mut weights[..height], &mut curvatures[..height]);
        task.data.read_weights(rows.start, &mut weights[..count]);
        weights[count..].fill(A::default());
        if is_curved {
            task.read_offsets(rows.start, &mut offsets[..count]);
        }
        for at in (0..if is_softmax { height } else { 0 }).step_by(lanes) {
            self.classes.clear();
            for (class, &intercept) in self.intercepts.iter().enumerate() {
                self.classes.push(Pack(load(simd, scores, class * stride + at) + intercept));
            }
            log_softmax(&mut self.classes);
            for (class, score) in self.classes.iter().enumerate() {
                store::<S, A>(score.0, scores, class * stride + at);
            }
        }

        for (output, (totals, &intercept)) in self.totals.iter_mut().zip(self.intercepts).enumerate() {
            if output == 0 || !is_softmax {
                task.read_targets(output, rows.start, &mut targets[..count]);
            }
            let (scores, mut sums) = (&mut scores[output * stride..][..height], [zero; 3]);
            for at in (0..height).step_by(lanes) {
                let (mut score, mut target) = (Pack::<S, A>(load(simd, scores, at)), Pack(load(simd, targets, at)));
                if is_softmax {
                    let is_other = (target - target.constant(output as f64)).abs();
                    target = is_other.if_positive(Pack(zero), target.constant(1.0));
                } else {
                    score.0 += if is_curved { load(simd, offsets, at) + intercept } else { splat(simd, intercept) };
                }
                let (terms, weight) = (loss.terms(score, target), load(simd, weights, at));
                // A row without weight may hold anything, and 0 * infinity is not 0.
                let counts = weight.simd_gt(zero);
                let residual = counts.select(terms.derivative.0 * weight, zero);
                store::<S, A>(residual, scores, at);
                sums = [sums[0] + counts.select(terms.value.0 * weight, zero), sums[1] + residual, sums[2] + weight];
                if is_curved {
                    let others = if output > 0 { load(simd, curvatures, at) } else { zero };
                    store::<S, A>(others + terms.curvature.0, curvatures, at);
                }
            }
            *totals = [totals[0] + sums[0].reduce_sum().into(), totals[1] + sums[1].reduce_sum().into()];
            if output == 0 {
                self.weight += sums[2].reduce_sum().into();
            }
        }
        if is_curved && let Some(record) = self.record.split_off_mut(..count) {
            for (entry, &curvature) in record.iter_mut().zip(&*curvatures) {
                *entry = Importance::new(1.0, curvature.into() as f32);
            }
        }
    }

    /// The sums of all the rows, given each output's sums down the columns.
    pub fn finish(self, by_column: impl IntoIterator<Item = Vec<f64>>) -> Sums {
        let mut gradient = Vec::with_capacity(self.totals.len() * self.task.width());
        for (columns, totals) in by_column.into_iter().zip(&self.totals) {
            gradient.extend(columns);
            gradient.push(totals[1]);
        }
        Sums { losses: self.totals.iter().map(|totals| totals[0]).collect(), gradient, weight: self.weight }
    }
}
