//! The linear objective on a few chosen rows, in `f64` on the CPU.

use faer::MatRef;

use super::{GramSource, LinearObjective};
use crate::data::Precision;
use crate::engine::cpu::{Block, Functions, Gather, Moments, Sample};
use crate::problem::vector::product;
use crate::problem::{Loss, Task};

impl LinearObjective<'_, '_> {
    /// Reads rows in the units that theta multiplies.
    pub fn gather(&self) -> Gather<'_> {
        Gather::new(&self.resident.task.data, &self.units, self.resident.cpu.level)
    }

    /// Makes Gram matrices of those rows.
    pub fn gram_source(&self, precision: Precision) -> GramSource<'_> {
        GramSource {
            cpu: self.resident.cpu,
            interruption: &self.interruption,
            gather: self.gather(),
            basis: None,
            missing: &[],
            precision,
        }
    }

    /// For each of `rows`, its product with each output's part of `vectors`.
    pub fn linear_scores(&self, rows: &[usize], vectors: &[f64]) -> Vec<f64> {
        let mut scores = vec![0.0; rows.len() * vectors.len() / self.coordinates.width()];
        Functions::new(&self.gather(), vectors).apply(rows, &mut Block::default(), &mut scores);
        scores
    }

    /// For each of `rows`, each of one or more `thetas`, and each output: the score as the loss takes
    /// it, and what `function` makes of that and the target.
    pub fn at_rows(
        &self,
        rows: &[usize],
        thetas: &[f64],
        function: impl Fn(f64, f64) -> f64 + Sync,
    ) -> (Vec<f64>, Vec<f64>) {
        let (task, gather, offsets) = (&*self.resident.task, self.gather(), &self.coordinates.offsets);
        let functions = Functions::new(&gather, thetas);
        let (each, height) = (thetas.len() / task.width(), functions.height());
        let [mut scores, mut values] = [(); 2].map(|()| vec![0.0; rows.len() * each]);
        let job = (rows.len() / 16).max(4 * height / each.div_ceil(4)).max(16);
        let jobs = rows.chunks(job).zip(scores.chunks_mut(job * each).zip(values.chunks_mut(job * each)));
        self.resident.cpu.threads.map(jobs, |(rows, (scores, values))| {
            let mut block = Block::default();
            for (rows, scores) in rows.chunks(height).zip(scores.chunks_mut(height * each)) {
                functions.apply(rows, &mut block, scores);
            }
            for (&row, (scores, values)) in rows.iter().zip(scores.chunks_mut(each).zip(values.chunks_mut(each))) {
                for (scores, values) in scores.chunks_mut(offsets.len()).zip(values.chunks_mut(offsets.len())) {
                    complete(task, offsets, row, scores);
                    (0..scores.len()).for_each(|k| values[k] = function(scores[k], task.target(row, k)));
                }
            }
        });
        (scores, values)
    }

    /// Those of the columns of `sample`.
    pub fn moments(&self, sample: &Sample) -> Moments {
        let weights = product(&sample.factors, &sample.factors);
        let weights = MatRef::from_column_major_slice(&weights, sample.rows.len(), 1);
        Moments::of(self.resident.cpu.threads, &self.gather(), &sample.rows, weights).remove(0)
    }

    /// Whether the Hessian is the same everywhere.
    pub fn is_quadratic(&self) -> bool {
        self.resident.task.loss == Loss::Squared
    }
}

/// Gradients of the loss on batches of rows.
pub(crate) struct Batches<'o> {
    task: &'o Task<'o>,
    offsets: &'o [f64],
    gather: Gather<'o>,
    block: Block<f64>,
    scores: Vec<f64>,
}

impl<'o> Batches<'o> {
    pub fn new(objective: &'o LinearObjective<'_, '_>) -> Self {
        let (task, offsets) = (&*objective.resident.task, &objective.coordinates.offsets);
        Self { task, offsets, gather: objective.gather(), block: Block::default(), scores: Vec::new() }
    }

    /// Fills `gradients` with `share` of the gradient of the loss summed over `rows`, at each of one or more `thetas`.
    pub fn gradients(&mut self, rows: &[usize], thetas: &[f64], share: f64, gradients: &mut [f64]) {
        let (task, each) = (self.task, thetas.len() / self.task.width());
        self.scores.resize(rows.len() * each, 0.0);
        let functions = Functions::new(&self.gather, thetas);
        functions.apply(rows, &mut self.block, &mut self.scores);
        for (&row, scores) in rows.iter().zip(self.scores.chunks_mut(each)) {
            for scores in scores.chunks_mut(task.outputs()) {
                complete(task, self.offsets, row, scores);
                for (output, score) in scores.iter_mut().enumerate() {
                    let (weight, terms) = (task.data.weight(row), task.loss.terms(*score, task.target(row, output)));
                    *score = if weight > 0.0 { share * weight * terms.derivative } else { 0.0 };
                }
            }
        }
        functions.gradients(rows, &self.block, &self.scores, gradients);
    }
}

fn complete(task: &Task<'_>, offsets: &[f64], row: usize, scores: &mut [f64]) {
    scores.iter_mut().zip(offsets).for_each(|(score, offset)| *score += offset);
    task.complete(row, scores);
}
