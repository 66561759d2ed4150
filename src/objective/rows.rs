//! The linear objective on chosen rows.

use super::{BatchGradients, FiniteSum, LinearObjective};
use crate::Result;
use crate::data::Precision;
use crate::engine::Design;

/// The scores in one job for a thread. Their exponentials take long enough to repay waking one.
const SCORES_PER_JOB: usize = 1 << 12;

/// The rows of mini-batches between two checks for an interruption.
const ROWS_BETWEEN_CHECKS: usize = 256;

impl LinearObjective<'_, '_> {
    /// The rows in the units that theta multiplies.
    pub fn design(&self) -> Design<'_> {
        Design { precision: self.precision, ..Design::new(&self.resident.task.data, &self.units) }
    }

    /// For each of `rows`, its product with each output's part of `vectors`.
    pub fn linear_scores(&self, rows: &[usize], vectors: &[f64]) -> Vec<f64> {
        self.resident.engine().scores(&self.design(), rows, vectors)
    }

    /// Turns the linear `scores` of `row` into those that the loss takes.
    pub fn complete_scores(&self, row: usize, scores: &mut [f64]) {
        scores.iter_mut().zip(&self.coordinates.offsets).for_each(|(score, offset)| *score += offset);
        self.resident.task.complete(row, scores);
    }

    /// For each of `rows`, each of one or more `thetas`, and each output: a `function` of the score, as the
    /// loss takes it, and the target.
    pub fn at_rows(&self, rows: &[usize], thetas: &[f64], function: impl Fn(f64, f64) -> f64 + Sync) -> Vec<f64> {
        self.at_scores(rows, &mut self.linear_scores(rows, thetas), function)
    }

    /// The same, given the linear `scores`, which it turns into those that the loss takes.
    pub fn at_scores(&self, rows: &[usize], scores: &mut [f64], function: impl Fn(f64, f64) -> f64 + Sync) -> Vec<f64> {
        let task = &*self.resident.task;
        let per_row = (scores.len() / rows.len().max(1)).max(1);
        let height = self.rows_per_job(per_row);
        let mut values = vec![0.0; scores.len()];
        let jobs =
            rows.chunks(height).zip(scores.chunks_mut(height * per_row).zip(values.chunks_mut(height * per_row)));
        self.resident.threads().map(jobs, |(rows, (scores, values))| {
            for (&row, (scores, values)) in rows.iter().zip(scores.chunks_mut(per_row).zip(values.chunks_mut(per_row)))
            {
                for (scores, values) in scores.chunks_mut(task.outputs()).zip(values.chunks_mut(task.outputs())) {
                    self.complete_scores(row, scores);
                    (0..scores.len()).for_each(|k| values[k] = function(scores[k], task.target(row, k)));
                }
            }
        });
        values
    }

    /// The rows that a thread takes at once, if each has so many `scores`.
    pub(super) fn rows_per_job(&self, scores: usize) -> usize {
        SCORES_PER_JOB.div_ceil(scores)
    }
}

impl FiniteSum for LinearObjective<'_, '_> {
    fn rows(&self) -> usize {
        self.resident.task.data.rows()
    }

    fn ridges(&self) -> &[f64] {
        &self.coordinates.penalties
    }

    fn with_batch_gradients(&mut self, epoch: &mut dyn FnMut(BatchGradients<'_>) -> Result<()>) -> Result<()> {
        self.resident.count_pass(Precision::F64);
        let task = &*self.resident.task;
        let mut products = self.resident.engine().batch_products(&self.design());
        let mut unchecked_rows = 0;
        epoch(&mut |rows, thetas, gradients| {
            let mut to_derivatives = |scores: &mut [f64]| {
                for (&row, scores) in rows.iter().zip(scores.chunks_mut(thetas.len() / task.width())) {
                    let weight = task.data.weight(row);
                    for scores in scores.chunks_mut(task.outputs()) {
                        self.complete_scores(row, scores);
                        for (output, score) in scores.iter_mut().enumerate() {
                            let derivative = task.loss.terms(*score, task.target(row, output)).derivative;
                            *score = if weight > 0.0 { weight * derivative } else { 0.0 };
                        }
                    }
                }
            };
            products(rows, thetas, &mut to_derivatives, gradients);
            self.coordinates.clear_inactive(gradients);
            unchecked_rows += rows.len();
            if unchecked_rows < ROWS_BETWEEN_CHECKS {
                return Ok(());
            }
            unchecked_rows = 0;
            self.interruption.check()
        })
    }
}
