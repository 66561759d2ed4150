//! Mini-batch and stochastic descent. An iteration is one epoch over freshly shuffled rows.

use rand::seq::SliceRandom;

use super::Method;
use crate::Result;
use crate::data::synthetic;
use crate::engine::cpu::Block;
use crate::objective::{LinearObjective, evaluated};
use crate::problem::vector::{difference, dot, multiply};
use crate::problem::{Iterate, Progress, Steps, StopRule, UpdateRule};

pub(crate) struct MiniBatch<'o, 'r, 'a> {
    pub objective: &'o mut LinearObjective<'r, 'a>,
    pub at: Iterate,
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

    fn epoch(&mut self) -> Result<Iterate> {
        let (data, size) = (self.objective.resident.data, self.at.theta.len());
        let mut order: Vec<usize> = (0..data.rows()).collect();
        order.shuffle(&mut synthetic::generator(self.seed, self.at.iteration as u64));

        let Iterate { mut theta, mut velocity, iteration, .. } = self.at.clone();
        let (gather, mut block) = (self.objective.gather(), Block::<f64>::default());
        let (mut factors, mut residuals, mut gradient) = (Vec::new(), Vec::new(), vec![0.0; size + 1]);
        // A short last batch is divided by the full size too, so that every row counts the same.
        let share = 1.0 / self.batch_size.min(data.rows()) as f64;
        for rows in order.chunks(self.batch_size) {
            factors.clear();
            factors.extend(rows.iter().map(|&row| (data.weight(row) * share).sqrt()));
            gather.fill(rows, &factors, &mut block);

            // The last entry multiplies the targets, which cancel in the change since the epoch began.
            let mut point = if self.self_tuning { difference(&theta, &self.at.theta) } else { theta.clone() };
            point.push(if self.self_tuning { 0.0 } else { -1.0 });
            residuals.resize(rows.len(), 0.0);
            multiply(block.matrix(), &point, &mut residuals);
            multiply(block.matrix().transpose(), &residuals, &mut gradient);
            for j in 0..size {
                let anchor = if self.self_tuning { self.at.gradient[j] } else { 0.0 };
                gradient[j] += self.objective.coordinates.penalties[j] * point[j] + anchor;
            }
            self.objective.clear_inactive(&mut gradient[..size]);
            self.update.apply(iteration, &mut theta, &mut velocity, &gradient);
        }
        self.objective.resident.passes.all += 1;
        Ok(Iterate { velocity, ..evaluated(self.objective, theta, iteration + 1)? })
    }
}

impl Method for MiniBatch<'_, '_, '_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        loop {
            let next = self.epoch()?;
            let progress = Progress::between(&self.at, &next);
            if !self.self_tuning || progress.decrease >= 0.0 {
                self.at = next;
                return Ok(Steps::judged(vec![progress], rule));
            }
            self.update.learning_rate /= 2.0;
            self.at.velocity.fill(0.0);
        }
    }
}
