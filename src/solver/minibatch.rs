//! Mini-batch and stochastic descent. An iteration is one epoch over freshly shuffled rows.

use rand::seq::SliceRandom;

use super::Method;
use crate::Result;
use crate::data::synthetic;
use crate::objective::{FiniteSum, Point};
use crate::problem::{Iterate, Progress, Steps, StopRule, UpdateRule};

pub(crate) struct MiniBatch<'o> {
    pub objective: &'o mut dyn FiniteSum,
    pub at: Point,
    pub update: UpdateRule,
    pub batch_size: usize,
    pub seed: u64,
    /// Whether to subtract each batch's noise as it was at the start of the epoch (SVRG), and to
    /// halve the rate if J rises. Plain batches only hover around the optimum; these reach it.
    pub self_tuning: bool,
}

impl MiniBatch<'_> {
    fn epoch(&mut self) -> Result<Point> {
        let Iterate { iteration, theta, velocity, .. } = &self.at.iterate;
        let rows = self.objective.rows();
        let size = theta.len();
        let mut order: Vec<usize> = (0..rows).collect();
        order.shuffle(&mut synthetic::generator(self.seed, *iteration as u64));

        // The present point and, to take each batch's noise from, the start of the epoch.
        let mut points = theta.repeat(1 + usize::from(self.self_tuning));
        let mut gradients = points.clone();
        let mut velocity = velocity.clone();
        let (ridges, terms) = (self.objective.ridges().to_vec(), self.objective.l1_terms().to_vec());
        // A short last batch is divided by the full size too, so that every row counts the same.
        let share = 1.0 / self.batch_size.min(rows) as f64;
        self.objective.with_batch_gradients(&mut |batch_gradients| {
            for rows in order.chunks(self.batch_size) {
                batch_gradients(rows, &points, &mut gradients)?;
                let (theta, start) = points.split_at_mut(size);
                let (gradient, at_start) = gradients.split_at_mut(size);
                for (at, ridge) in (0..size).zip(ridges.iter().cycle()) {
                    gradient[at] = share * gradient[at] + ridge * theta[at];
                    if self.self_tuning {
                        gradient[at] += self.at.smooth_gradient()[at] - share * at_start[at] - ridge * start[at];
                    }
                }
                for ((slope, &theta), term) in gradient.iter_mut().zip(&*theta).zip(terms.iter().cycle()) {
                    *slope = term.slope(theta, *slope);
                }
                self.update.apply(*iteration, theta, &mut velocity, gradient, &terms);
            }
            Ok(())
        })?;
        points.truncate(size);
        let point = self.objective.point(points)?;
        Ok(Point { iterate: Iterate { iteration: iteration + 1, velocity, ..point.iterate }, ..point })
    }
}

impl Method for MiniBatch<'_> {
    fn position(&self) -> &Iterate {
        &self.at.iterate
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        loop {
            let next = self.epoch()?;
            let progress = Progress::between(&self.at.iterate, &next.iterate);
            if !self.self_tuning || progress.decrease >= 0.0 {
                self.at = next;
                return Ok(Steps::judged(vec![progress], rule));
            }
            self.update.learning_rate /= 2.0;
            self.at.iterate.velocity.fill(0.0);
        }
    }
}
