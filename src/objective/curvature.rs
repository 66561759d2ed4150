//! A sample of rows with the loss's curvature on each, from which Hessians are made.

use std::ops::Range;

use faer::Mat;

use super::{GramSource, LinearObjective, sample};
use crate::Result;
use crate::data::{Precision, matrix_of, zero_matrix};
use crate::engine::Resident;
use crate::engine::cpu::{Importance, Moments, Sample};
use crate::problem::{Caution, Loss, Task};

/// The rows that are watched for changes of the curvature.
const PROBES: usize = 256;

#[derive(Default)]
pub(crate) struct Curvature {
    /// The rows, and the square root of the share of the total weight that each stands for.
    pub sample: Sample,
    outputs: usize,
    /// For each row and output, the score as the loss takes it, and the curvature there.
    scores: Vec<f64>,
    values: Vec<f64>,
    /// For each output, the weighted mean of the curvature.
    pub means: Vec<f64>,
    /// The positions of the probes in the sample.
    probes: Vec<usize>,
    /// The features whose spread the sample largely misses, as it may a rare level's, and the missing variance.
    pub missing: Vec<(usize, f64)>,
    /// For each output, the least curvature that a row is given. Along less, a step could raise a
    /// negligible row until it outweighed all others, or follow the rounding of the gradient.
    least: Vec<f64>,
}

/// What the sample says of a point where J seems to have converged.
pub(crate) struct Audit {
    /// Whether some row's curvature is far from what it was when the sample was drawn.
    pub is_stale: bool,
    /// Whether the next step, though it gains nothing, would still flatten the very rows that resist it.
    pub is_escaping: bool,
}

impl Audit {
    /// A sample that overstates some row's curvature by this factor is stale. Up to it, it understates the gain as much.
    pub const STALE: f64 = 8.0;
}

impl Curvature {
    /// About `size` rows, each as likely as it adds to the curvature at `theta`, and the `pinned` ones.
    pub fn draw(
        objective: &mut LinearObjective<'_, '_>,
        theta: &[f64],
        (size, seed): (usize, u64),
        pinned: &[usize],
        caution: Caution,
    ) -> Result<Self> {
        let task = objective.resident.task.clone();
        let mut importance = None;
        if size < task.data.rows() && !is_evenly_curved(&task, theta) {
            let curvatures = objective.resident.curvatures(&objective.coordinates.engine_parameters(theta))?;
            importance = Some(curved_importance(objective.resident, curvatures));
        }
        let mut importance =
            importance.map_or((&objective.resident.survey.importance[..]).into(), std::borrow::Cow::Owned);
        let pinned: Vec<usize> = pinned.iter().copied().filter(|&row| task.data.weight(row) > 0.0).collect();
        pinned.iter().for_each(|&row| importance.to_mut()[row] = Importance::default());
        let mut sample = sample::draw(objective.resident, &importance, size, seed);
        sample.factors.extend(pinned.iter().map(|&row| (task.data.weight(row) / task.data.rows() as f64).sqrt()));
        sample.rows.extend(pinned);
        let missing = if size < task.data.rows() || task.whole.is_some() {
            missing_variances(objective, &sample)
        } else {
            Vec::new()
        };
        let curvature = |score, target| task.loss.curvature(score, target, caution);
        let mut drawn = Self { missing, ..Self::on(objective, sample, theta, curvature) };
        let of_rounding = 1e-14 * drawn.means.iter().sum::<f64>();
        drawn.least = drawn
            .means
            .iter()
            .map(|mean| of_rounding.max(mean * caution.damping.powi(2) * f64::from(caution.blur == 0.0)))
            .collect();
        Ok(drawn)
    }

    /// Makes Gram matrices that stand for all rows.
    pub fn source<'o>(&'o self, objective: &'o LinearObjective<'_, '_>, precision: Precision) -> GramSource<'o> {
        GramSource { missing: &self.missing, ..objective.gram_source(precision) }
    }

    /// The rows of `sample`, where a score and a target have the `curvature` given.
    pub fn on(
        objective: &LinearObjective<'_, '_>,
        sample: Sample,
        theta: &[f64],
        curvature: impl Fn(f64, f64) -> f64 + Sync,
    ) -> Self {
        let (outputs, count) = (objective.resident.task.outputs(), sample.rows.len());
        let (scores, values) = objective.at_rows(&sample.rows, theta, curvature);
        let mut means = vec![0.0; outputs];
        for (values, factor) in values.chunks(outputs).zip(&sample.factors) {
            crate::problem::vector::add_scaled(&mut means, factor * factor, values);
        }
        let probes = (0..count).step_by(count.div_ceil(PROBES).max(1)).collect();
        Self { sample, outputs, scores, values, means, probes, missing: Vec::new(), least: vec![0.0; outputs] }
    }

    /// The rows, each with its factor times the square root of `weight`, which sees its position.
    pub fn weighted(&self, mut weight: impl FnMut(usize) -> f64) -> Sample {
        let factors = self.sample.factors.iter().enumerate().map(|(i, factor)| factor * weight(i).sqrt());
        let (rows, factors) = self.sample.rows.iter().zip(factors).filter(|&(_, factor)| factor > 0.0).unzip();
        Sample { rows, factors }
    }

    /// The sample for the Hessian of one output. Of many rows, it keeps mostly those that matter to that one.
    pub fn of_output(&self, output: usize, width: usize) -> Sample {
        let (thins, mut owed) = (self.outputs > 2 && self.sample.rows.len() > 16 * width, 0.5);
        self.weighted(|i| {
            let values = &self.values[i * self.outputs..][..self.outputs];
            let chance = if thins { (0.02 + 2.5 * values[output] / values.iter().sum::<f64>()).min(1.0) } else { 1.0 };
            owed += chance;
            if owed >= 1.0 {
                owed -= 1.0;
                return values[output].max(self.least[output]) / chance;
            }
            0.0
        })
    }

    /// The sample for the mean of the outputs' Hessians.
    pub fn of_all(&self) -> Sample {
        let of_row =
            |i: usize| self.values[i * self.outputs..].iter().zip(&self.least).map(|(value, least)| value.max(*least));
        self.weighted(|i| of_row(i).sum::<f64>() / self.outputs as f64)
    }

    /// Those of the columns, under the curvature of each output.
    pub fn moments(&self, objective: &LinearObjective<'_, '_>) -> Vec<Moments> {
        let Sample { rows, factors } = &self.sample;
        let weight = |i: usize, k: usize| factors[i].powi(2) * self.values[i * self.outputs + k].max(self.least[k]);
        let weights = matrix_of(rows.len(), self.outputs, weight);
        Moments::of(objective.resident.cpu.threads, &objective.gather(), rows, weights.as_ref())
    }

    /// The Hessian of the loss by the variables of `outputs`, which are classes if they are several.
    pub fn hessian(&self, source: &GramSource<'_>, outputs: Range<usize>) -> Option<Mat<f64>> {
        if outputs.len() == 1 {
            return source.gram(&self.of_output(outputs.start, source.size()));
        }
        let (size, probabilities) = (source.size(), Vec::from_iter(self.scores.iter().map(|score| score.exp())));
        let probability = |i: usize, class: usize| probabilities[i * self.outputs + class];
        let mut hessian = zero_matrix(outputs.len() * size, outputs.len() * size);
        // Each pair of classes resists the difference of their scores.
        for (a, b) in outputs.flat_map(|a| (0..a).map(move |b| (a, b))) {
            let pair = source.gram(&self.weighted(|i| {
                (probability(i, a) * probability(i, b)).max(self.least[a].min(self.least[b]) / self.outputs as f64)
            }))?;
            for (row, column, sign) in [(a, a, 1.0), (b, b, 1.0), (a, b, -1.0), (b, a, -1.0)] {
                let block = hessian.submatrix_mut(row * size, column * size, size, size);
                faer::zip!(block, &pair).for_each(|faer::unzip!(entry, pair)| *entry += sign * *pair);
            }
        }
        Some(hessian)
    }

    /// The score of `output` on the row at position `i`, as the loss takes it.
    pub fn score(&self, i: usize, output: usize) -> f64 {
        self.scores[i * self.outputs + output]
    }

    fn probe_rows(&self) -> Vec<usize> {
        self.probes.iter().map(|&i| self.sample.rows[i]).collect()
    }

    /// The share of the curvature that has moved since the sample was drawn.
    pub fn drift(&self, objective: &LinearObjective<'_, '_>, theta: &[f64], caution: Caution) -> f64 {
        let (loss, importance) = (objective.resident.task.loss, &objective.resident.survey.importance);
        let (_, now) =
            objective.at_rows(&self.probe_rows(), theta, |score, target| loss.curvature(score, target, caution));
        let (mut moved, mut total) = (0.0, f64::MIN_POSITIVE);
        for (&i, now) in self.probes.iter().zip(now.chunks(self.outputs)) {
            let row = self.sample.rows[i];
            let share =
                self.sample.factors[i].powi(2) * importance[row].value() / objective.resident.task.data.weight(row);
            for (now, then) in now.iter().zip(&self.values[i * self.outputs..]) {
                (moved, total) = (moved + share * (now - then).abs(), total + share * now.max(*then));
            }
        }
        moved / total
    }

    /// What a `step` does to the score of a typical probe.
    pub fn reach(&self, objective: &LinearObjective<'_, '_>, step: &[f64]) -> f64 {
        let mut changes: Vec<f64> =
            objective.linear_scores(&self.probe_rows(), step).into_iter().map(f64::abs).collect();
        changes.sort_by(f64::total_cmp);
        changes[changes.len() / 2]
    }

    /// The longest of `step`, its half, its quarter, ... that lets no probe's curvature explode.
    pub fn safe_length(&self, objective: &LinearObjective<'_, '_>, theta: &[f64], step: &[f64]) -> f64 {
        const GROWTH: f64 = 150.0;
        let (rows, loss) = (self.probe_rows(), objective.resident.task.loss);
        let at = |length: f64| {
            let moved: Vec<f64> = theta.iter().zip(step).map(|(theta, step)| theta + length * step).collect();
            objective.at_rows(&rows, &moved, |score, target| loss.curvature(score, target, Caution::NONE)).1
        };
        let before = at(0.0);
        let is_safe = |&length: &f64| {
            at(length).iter().zip(&before).all(|(after, before)| *after <= GROWTH * before.max(self.means[0]))
        };
        (0..200).map(|halvings| 0.5_f64.powi(halvings)).find(is_safe).unwrap_or(1.0)
    }

    /// Looks at every row of the sample, at `theta` and after the next `step`.
    pub fn audit(&self, objective: &LinearObjective<'_, '_>, theta: &[f64], step: &[f64], caution: Caution) -> Audit {
        let loss = objective.resident.task.loss;
        let after = theta.iter().zip(step).map(|(theta, step)| theta + step);
        let both: Vec<f64> = theta.iter().copied().chain(after).collect();
        let (_, values) =
            objective.at_rows(&self.sample.rows, &both, |score, target| loss.curvature(score, target, caution));
        let (mut is_stale, mut resistance, mut flattening) = (false, 0.0, 0.0);
        for (i, values) in values.chunks(2 * self.outputs).enumerate() {
            let (now, after) = values.split_at(self.outputs);
            for ((&now, &after), &then) in now.iter().zip(after).zip(&self.values[i * self.outputs..]) {
                is_stale |= then > Audit::STALE * now && then > 1e-12 * self.means[0];
                // For all but the Huber loss, this is about the change of the score.
                let change = (after - now) / (after + now).max(f64::MIN_POSITIVE) * 2.0;
                let weight = self.sample.factors[i].powi(2) * now * change * change;
                (resistance, flattening) = (resistance + weight, flattening - weight * change);
            }
        }
        Audit { is_stale, is_escaping: flattening > 0.1 * resistance }
    }
}

pub(super) fn missing_variances(objective: &LinearObjective<'_, '_>, sample: &Sample) -> Vec<(usize, f64)> {
    let Moments { sums, squares } = objective.moments(sample);
    let (weight, gains) = (squares[squares.len() - 1], &objective.coordinates.gains);
    let seen = |j: usize| squares[j] - sums[j] * sums[j] / weight;
    (0..gains.len() - 1).map(|j| (j, gains[j].powi(2))).filter(|&(j, whole)| seen(j) < whole / 20.0).collect()
}

/// Whether all rows have the same curvature at `theta`.
fn is_evenly_curved(task: &Task<'_>, theta: &[f64]) -> bool {
    let mut slopes = theta.chunks(task.width()).flat_map(|output| &output[..output.len() - 1]);
    let depends_on_score_alone = task.loss.classifies() || task.loss == Loss::Poisson;
    task.loss == Loss::Squared
        || depends_on_score_alone && task.data.offsets.is_none() && slopes.all(|&slope| slope == 0.0)
}

/// The importance of rows with these `curvatures`. A part of it ignores them: a rare level keeps its
/// rows in the sample however well they are fitted, or its direction would have no curvature at all.
fn curved_importance(resident: &Resident<'_>, mut curvatures: Vec<Importance>) -> Vec<Importance> {
    const CHUNK: usize = 1 << 17;
    let importance = &resident.survey.importance;
    let step = importance.len().div_ceil(1 << 16) | 1;
    let pairs = importance.iter().zip(&curvatures).step_by(step);
    let (curved, plain) = pairs.fold((0.0, f64::MIN_POSITIVE), |(curved, plain), (importance, curvature)| {
        (curved + importance.value() * curvature.value(), plain + importance.value())
    });
    let mean = (curved / plain).max(Importance(1).value());
    let factors: [Importance; 256] =
        std::array::from_fn(|code| Importance::of(0.2 + Importance(code as u8).value() / mean));
    resident.cpu.threads.map(curvatures.chunks_mut(CHUNK).zip(importance.chunks(CHUNK)), |(curvatures, importance)| {
        for (entry, importance) in curvatures.iter_mut().zip(importance) {
            *entry = importance.times(factors[usize::from(entry.0)]);
        }
    });
    curvatures
}
