//! Mini-batch and stochastic descent. An iteration is one epoch over freshly shuffled rows.

use rand::seq::SliceRandom;

use super::Method;
use crate::Result;
use crate::data::synthetic;
use crate::objective::{Batches, LinearObjective};
use crate::problem::vector::dot;
use crate::problem::{Iterate, Progress, Steps, StopRule, UpdateRule};

pub(crate) struct MiniBatch<'o, 'r, 'a> {
    pub objective: &'o mut LinearObjective<'r, 'a>,
    pub at: Iterate,
    /// The gradient at `at` without the kinks of J.
    pub smooth: Vec<f64>,
    pub update: UpdateRule,
    pub batch_size: usize,
    pub seed: u64,
    /// Whether to subtract each batch's noise as it was at the start of the epoch (SVRG), and to
    /// halve the rate if J rises. Plain batches only hover around the optimum; these reach it.
    pub self_tuning: bool,
}

impl MiniBatch<'_, '_, '_> {
    /// What the curvature of a batch can be expected to add to the largest curvature of all rows.
    pub fn batch_curvature(objective: &LinearObjective<'_, '_>, batch_size: usize) -> f64 {
        let map = &objective.coordinates;
        2.0 * (dot(&map.gains, &map.gains) + dot(&map.shifts, &map.shifts)) / batch_size as f64
    }

    fn epoch(&mut self) -> Result<(Iterate, Vec<f64>)> {
        let (map, rows, size) =
            (&self.objective.coordinates, self.objective.resident.task.data.rows(), self.at.theta.len());
        let mut order: Vec<usize> = (0..rows).collect();
        order.shuffle(&mut synthetic::generator(self.seed, self.at.iteration as u64));

        // The present point and, to take each batch's noise from, the start of the epoch.
        let mut points = self.at.theta.repeat(1 + usize::from(self.self_tuning));
        let (mut batches, mut velocity, mut gradients) =
            (Batches::new(self.objective), self.at.velocity.clone(), points.clone());
        // A short last batch is divided by the full size too, so that every row counts the same.
        let share = 1.0 / self.batch_size.min(rows) as f64;
        for rows in order.chunks(self.batch_size) {
            batches.gradients(rows, &points, share, &mut gradients);
            let ((theta, start), (gradient, noisy)) = (points.split_at_mut(size), gradients.split_at_mut(size));
            for (at, penalty) in (0..size).zip(map.penalties.iter().cycle()) {
                gradient[at] += match self.self_tuning {
                    true => penalty * (theta[at] - start[at]) + self.smooth[at] - noisy[at],
                    false => penalty * theta[at],
                };
            }
            self.objective.coordinates.clear_inactive(gradient);
            map.add_kinks(theta, gradient);
            self.update.apply(self.at.iteration, theta, &mut velocity, gradient, &map.kinks);
        }
        points.truncate(size);
        gradients.truncate(size);
        self.objective.resident.passes.all += 1;
        let (value, mut gradient) = (self.objective.evaluate_smooth(&points, &mut gradients)?, gradients.clone());
        self.objective.coordinates.add_kinks(&points, &mut gradient);
        Ok((Iterate { iteration: self.at.iteration + 1, theta: points, value, gradient, velocity }, gradients))
    }
}

impl Method for MiniBatch<'_, '_, '_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        loop {
            let (next, smooth) = self.epoch()?;
            let progress = Progress::between(&self.at, &next);
            if !self.self_tuning || progress.decrease >= 0.0 {
                (self.at, self.smooth) = (next, smooth);
                return Ok(Steps::judged(vec![progress], rule));
            }
            self.update.learning_rate /= 2.0;
            self.at.velocity.fill(0.0);
        }
    }
}
