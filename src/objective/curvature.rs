//! A sample of rows with the loss's curvature on each, from which Hessians are made.
//!
//! For classes, a row's Hessian by its scores is `diag(p) - p p' / Σ p`. Its curvatures here are the
//! probabilities `p`, which damping and exclusion change.

use faer::Mat;

use super::{Audit, HessianRequest, LinearObjective, ScoreIndex, Step};
use crate::Result;
use crate::data::{Precision, matrix_of, zero_matrix};
use crate::engine::{Design, Moments, Sample};
use crate::problem::vector::{add_scaled, dot};
use crate::problem::{Link, Loss};

/// A curvature below this changes no sum, and counts as none.
const NEGLIGIBLE: f64 = 1e-100;
/// One row in this many is watched for drift of the curvature, within these bounds.
const ROWS_PER_PROBE: usize = 32;
const PROBES: (usize, usize) = (32, 256);
/// A sample misses a feature if it shows less than this fraction of its variance, as it may for a rare level.
const SEEN_FRACTION: f64 = 0.05;
/// The block of one class takes each row with this chance, plus `CHANCE_PER_SHARE` times that class's share of
/// the row's curvature. Samples of up to `UNTHINNED_ROWS` rows for each column are taken whole.
const LEAST_CHANCE: f64 = 0.02;
const CHANCE_PER_SHARE: f64 = 2.5;
const UNTHINNED_ROWS: usize = 16;

#[derive(Default)]
pub(crate) struct Curvature {
    pub sample: Sample,
    outputs: usize,
    /// For each row and output in turn. It is empty for the squared loss, whose curvature is 1.
    values: Vec<f64>,
    /// The diagonal of each row's Hessian, for classes.
    class_diagonals: Vec<f64>,
    /// Its mean over the classes.
    row_means: Vec<f64>,
    /// For each output, the weighted mean of that diagonal.
    pub means: Vec<f64>,
    /// The features that the sample misses, each with its variance, if they were looked for.
    pub(super) missed: Vec<(usize, f64)>,
}

/// A row's curvature by one score, as [`Curvature`] keeps it.
fn curvature_of(loss: Loss, score: f64, target: f64, damping: f64) -> f64 {
    let value = match loss.link() {
        Link::Softmax => {
            let probability = score.exp();
            probability.max(damping * (probability - target).abs())
        }
        _ => loss.damped_curvature(score, target, damping),
    };
    if value < NEGLIGIBLE { 0.0 } else { value }
}

/// Turns the changes of a row's `scores` into those of its derivatives, given its `curvatures`.
pub(super) fn apply_row_hessian(curvatures: &[f64], scores: &mut [f64]) {
    let total: f64 = curvatures.iter().sum();
    let mean = if scores.len() > 1 && total > 0.0 { dot(curvatures, scores) / total } else { 0.0 };
    scores.iter_mut().zip(curvatures).for_each(|(score, curvature)| *score = curvature * (*score - mean));
}

impl Curvature {
    /// About `size` rows, each as likely as it adds to the Hessian at `theta`, and the `pinned` ones.
    pub(super) fn draw(
        objective: &mut LinearObjective<'_, '_>,
        theta: &[f64],
        (size, seed): (usize, u64),
        pinned: &[usize],
        request: &HessianRequest,
    ) -> Result<Self> {
        let is_sampled = size < objective.resident.task.data.rows() && !objective.is_evenly_curved(theta);
        let parameters = is_sampled.then(|| objective.coordinates.engine_parameters(theta));
        let sample = objective.resident.sample_at(parameters.as_deref(), size, seed, pinned)?;
        if objective.is_quadratic() {
            return Ok(Self { sample, outputs: 1, means: vec![1.0], ..Self::default() });
        }
        let loss = objective.resident.task.loss;
        let outputs = objective.hessian_outputs();
        let mut values = objective.at_rows(&sample.rows, theta, |z, y| curvature_of(loss, z, y, request.damping));
        if request.damping > 0.0 && loss.link() != Link::Identity {
            // A step could move a row of negligible curvature until it outweighed all others.
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let least = mean * request.damping.powi(2) / outputs as f64;
            values.iter_mut().for_each(|value| *value = value.max(least));
        }
        if !request.excluded.is_empty() {
            let indices = sample.rows.iter().flat_map(|&row| (0..outputs).map(move |output| (row, output)));
            let excluded = values.iter_mut().zip(indices).filter(|own| request.excluded.binary_search(&own.1).is_ok());
            excluded.for_each(|(value, _)| *value = 0.0);
        }
        Ok(Self::new(sample, outputs, values))
    }

    /// The rows of `sample` with these curvatures, for each row and output in turn.
    pub fn new(sample: Sample, outputs: usize, values: Vec<f64>) -> Self {
        let mut class_diagonals = Vec::with_capacity(if outputs > 1 { values.len() } else { 0 });
        for row in values.chunks(outputs).filter(|_| outputs > 1) {
            // The sum of all but the likeliest class is taken by itself, or it would cancel.
            let top = crate::problem::vector::position_of_largest(row);
            let rest: f64 = row.iter().enumerate().filter(|own| own.0 != top).map(|own| own.1).sum();
            let inverse = (rest + row[top]).max(f64::MIN_POSITIVE).recip();
            let first = class_diagonals.len();
            class_diagonals.extend(row.iter().map(|own| own * (1.0 - own * inverse)));
            class_diagonals[first + top] = row[top] * rest * inverse;
        }
        let mut means = vec![0.0; outputs];
        let diagonals = if outputs > 1 { &class_diagonals } else { &values };
        diagonals
            .chunks(outputs)
            .zip(&sample.root_weights)
            .for_each(|(row, root)| add_scaled(&mut means, root * root, row));
        let row_means = class_diagonals.chunks(outputs).map(|row| row.iter().sum::<f64>() / outputs as f64).collect();
        Self { sample, outputs, values, class_diagonals, row_means, means, missed: Vec::new() }
    }

    /// The mean curvature of all outputs, or 1 if there is none at all.
    pub(super) fn scale(&self) -> f64 {
        Some(self.means.iter().sum::<f64>() / self.outputs as f64).filter(|mean| mean.is_normal()).unwrap_or(1.0)
    }

    fn diagonal(&self, i: usize, output: usize) -> f64 {
        let diagonals = if self.outputs > 1 { &self.class_diagonals } else { &self.values };
        diagonals.get(i * self.outputs + output).copied().unwrap_or(1.0)
    }

    /// The weight of the row at position `i` in the block of one `output`, or in the mean of all blocks.
    pub(super) fn block_weight(&self, i: usize, output: Option<usize>) -> f64 {
        match output {
            None if self.outputs > 1 => self.row_means[i],
            _ => self.diagonal(i, output.unwrap_or(0)),
        }
    }

    /// The sample whose Gram matrix is that block, of so many `columns`. Of many rows, it keeps mostly those that matter to it.
    pub(super) fn block(&self, output: Option<usize>, columns: usize) -> Sample {
        let is_thinned = output.is_some() && self.outputs > 2 && self.sample.rows.len() > UNTHINNED_ROWS * columns;
        let mut owed = 0.5;
        self.sample.reweighted(|i| {
            let weight = self.block_weight(i, output);
            if !is_thinned || weight == 0.0 {
                return weight;
            }
            let share = weight / (self.block_weight(i, None) * self.outputs as f64);
            let chance = (LEAST_CHANCE + CHANCE_PER_SHARE * share).min(1.0);
            owed += chance;
            if owed < 1.0 {
                return 0.0;
            }
            owed -= 1.0;
            weight / chance
        })
    }

    /// The Hessian of all classes together, given the `gram` matrix of any sample. Each pair of classes
    /// resists the difference of their scores.
    pub(super) fn joint_hessian(&self, size: usize, gram: impl Fn(&Sample) -> Result<Mat<f64>>) -> Result<Mat<f64>> {
        let totals =
            Vec::from_iter(self.values.chunks(self.outputs).map(|row| row.iter().sum::<f64>().max(NEGLIGIBLE)));
        let probability = |i: usize, class: usize| self.values[i * self.outputs + class];
        let mut hessian = zero_matrix(self.outputs * size, self.outputs * size);
        for (a, b) in (0..self.outputs).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let pair = gram(&self.sample.reweighted(|i| probability(i, a) * probability(i, b) / totals[i]))?;
            for (row, column, sign) in [(a, a, 1.0), (b, b, 1.0), (a, b, -1.0), (b, a, -1.0)] {
                let block = hessian.submatrix_mut(row * size, column * size, size, size);
                faer::zip!(block, &pair).for_each(|faer::unzip!(entry, pair)| *entry += sign * *pair);
            }
        }
        Ok(hessian)
    }

    /// The moments of the columns under the curvature of each output, or under its mean if they are `shared`.
    pub(super) fn moments(&self, objective: &LinearObjective<'_, '_>, is_shared: bool) -> Vec<Moments> {
        let Sample { rows, root_weights } = &self.sample;
        let weight = |i: usize, k: usize| root_weights[i].powi(2) * self.block_weight(i, (!is_shared).then_some(k));
        let weights = matrix_of(rows.len(), if is_shared { 1 } else { self.outputs }, weight);
        // Woodbury's identity cancels, so its means must agree with the rows to the last digit.
        let precision = if objective.is_wide() { Precision::F64 } else { objective.precision };
        objective.resident.engine().moments(&Design { precision, ..objective.design() }, rows, weights.as_ref())
    }

    /// The features that the sample misses, each with its variance.
    pub(super) fn missed_features(&self, objective: &LinearObjective<'_, '_>) -> Vec<(usize, f64)> {
        if self.sample.rows.len() == objective.resident.task.counted_rows() {
            return Vec::new();
        }
        let Sample { rows, root_weights } = &self.sample;
        let weights = matrix_of(rows.len(), 1, |i, _| root_weights[i].powi(2));
        let Moments { sums, squares } =
            objective.resident.engine().moments(&objective.design(), rows, weights.as_ref()).remove(0);
        let columns = sums.len() - 1;
        let variances = (0..columns).map(|j| (j, objective.usual_deviation(j).powi(2)));
        variances
            .filter(|&(j, variance)| squares[j] - sums[j].powi(2) / squares[columns] < SEEN_FRACTION * variance)
            .collect()
    }

    /// The fraction of the curvature that has changed since the sample was drawn, judged by a few of its rows.
    pub(super) fn drift(&self, objective: &LinearObjective<'_, '_>, theta: &[f64], damping: f64) -> f64 {
        let count = self.sample.rows.len();
        let probes = (0..count).step_by(count.div_ceil((count / ROWS_PER_PROBE).clamp(PROBES.0, PROBES.1)).max(1));
        let (rows, root_weights) = probes.clone().map(|i| (self.sample.rows[i], self.sample.root_weights[i])).unzip();
        let sample = Sample { rows, root_weights };
        let loss = objective.resident.task.loss;
        let values = objective.at_rows(&sample.rows, theta, |score, target| curvature_of(loss, score, target, damping));
        let now = Self::new(sample, self.outputs, values);
        let mut moved = 0.0;
        let mut total = f64::MIN_POSITIVE;
        for (probe, i) in probes.enumerate() {
            let weight = self.sample.root_weights[i].powi(2) * objective.resident.row_size(self.sample.rows[i]);
            for output in 0..self.outputs {
                let (then, now) = (self.diagonal(i, output), now.diagonal(probe, output));
                moved += weight * (now - then).abs();
                total += weight * now.max(then);
            }
        }
        moved / total
    }

    /// Checks a Newton `step` from `theta` against each row, and returns the duality gap that it gives.
    ///
    /// The step changes a row's derivative `u` by `v = w δ`, where `w` is the curvature that the row has in the
    /// Hessian and `δ` the change of its score. The new derivatives cancel the gradient, so they are a dual point.
    /// Its gap is the sum of each row's Fenchel-Young gap, which is about `v² / 2h` for the row's true
    /// curvature `h`, as long as `v` is small beside `h`. The Newton decrement counts `w δ² / 2` for that.
    pub(super) fn audit(&self, objective: &LinearObjective<'_, '_>, theta: &[f64], step: &Step) -> Audit {
        if objective.is_quadratic() {
            return Audit::Gaps(step.decreases.clone());
        }
        let task = &*objective.resident.task;
        let outputs = self.outputs;
        let both = objective.linear_scores(&self.sample.rows, &[theta, &step.direction].concat());
        let (count, height) = (self.sample.rows.len(), objective.rows_per_job(outputs));
        let parts = objective.resident.threads().map((0..count).step_by(height), |first| {
            let mut excess = 0.0;
            let mut suspects: Vec<ScoreIndex> = Vec::new();
            let mut scratch = vec![0.0; 2 * outputs];
            for i in first..count.min(first + height) {
                let row = self.sample.rows[i];
                let own = &both[2 * i * outputs..][..2 * outputs];
                scratch.copy_from_slice(own);
                let (scores, changes) = scratch.split_at_mut(outputs);
                objective.complete_scores(row, scores);
                apply_row_hessian(&self.values[i * outputs..][..outputs], changes);
                let mut row_excess = -dot(changes, &own[outputs..]);
                for (output, (&score, &change)) in
                    scores.iter().zip(&*changes).enumerate().filter(|own| *own.1.1 != 0.0)
                {
                    let target = task.target(row, output);
                    let curvature = curvature_of(task.loss, score, target, 0.0);
                    if task.loss.stays_quadratic(score, target, curvature, change) {
                        row_excess += change * change / curvature;
                    } else {
                        suspects.push((row, output));
                    }
                }
                excess += self.sample.root_weights[i].powi(2) * row_excess / 2.0;
            }
            (excess, suspects)
        });
        let excess: f64 = parts.iter().map(|part| part.0).sum();
        match Vec::from_iter(parts.into_iter().flat_map(|part| part.1)) {
            suspects if suspects.is_empty() => Audit::Gaps(vec![step.decreases[0] + excess.max(0.0)]),
            suspects => Audit::Infeasible(suspects),
        }
    }
}
