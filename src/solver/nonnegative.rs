//! Least squares with no negative slope: an active-set method, each of whose steps is a whole fit
//! of the slopes that are free.

use std::ops::ControlFlow;

use super::{Accuracy, LeastSquares, Method, drive};
use crate::Result;
use crate::objective::{LinearObjective, evaluated};
use crate::problem::vector::{add_scaled, difference};
use crate::problem::{Iterate, Progress, Steps, Stop, StopRule};

pub(crate) struct NonNegative<'o, 'r, 'a> {
    objective: &'o mut LinearObjective<'r, 'a>,
    accuracy: Accuracy,
    seed: u64,
    /// It never has a negative slope, and its J never rises.
    at: Iterate,
    /// The slopes that are held at 0.
    held: Vec<bool>,
    /// J at the last point that was optimal for its free slopes.
    last_optimum: f64,
}

impl<'o, 'r, 'a> NonNegative<'o, 'r, 'a> {
    pub fn new(objective: &'o mut LinearObjective<'r, 'a>, accuracy: Accuracy, seed: u64) -> Result<Self> {
        let slopes = objective.resident.data.columns();
        // Signs near 0 decide which slopes are free, and single precision cannot be trusted with them.
        objective.precision = crate::Precision::F64;
        let (at, accuracy) = (evaluated(objective, vec![0.0; slopes + 1], 0)?, accuracy.max(Accuracy::Double));
        Ok(Self { objective, accuracy, seed, at, held: vec![false; slopes], last_optimum: f64::INFINITY })
    }

    /// The optimum over the free slopes, whatever their signs.
    fn fit_free(&mut self, rule: &StopRule) -> Result<(Vec<f64>, Stop)> {
        let all = self.objective.coordinates.clone();
        for j in (0..self.held.len()).filter(|&j| self.held[j]) {
            (self.objective.coordinates.gains[j], self.objective.coordinates.shifts[j]) = (0.0, 0.0);
        }
        let rule = StopRule { max_iterations: 100_000, gradient: 0.0, step: 0.0, decrease: 0.0, ..*rule };
        let interruption = self.objective.interruption.clone();
        let mut method = LeastSquares::new(self.objective, self.accuracy, None, self.seed)?;
        let stop = drive(&mut method, &rule, &mut |_| {
            if interruption.is_set() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let theta = method.position().theta.clone();
        self.objective.coordinates = all;
        Ok((theta, stop))
    }
}

impl Method for NonNegative<'_, '_, '_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let ((target, stop), iteration) = (self.fit_free(rule)?, self.at.iteration + 1);
        let negative: Vec<usize> = (0..self.held.len()).filter(|&j| target[j] < 0.0).collect();
        let mut clipped = target.clone();
        negative.iter().for_each(|&j| clipped[j] = 0.0);
        let mut next = evaluated(self.objective, clipped, iteration)?;

        let mut optimal = false;
        if negative.is_empty() {
            let threshold = -1e-9 * next.value.sqrt();
            let wanting: Vec<usize> =
                (0..self.held.len()).filter(|&j| self.held[j] && next.gradient[j] < threshold).collect();
            optimal = wanting.is_empty() || next.value >= self.last_optimum;
            wanting.into_iter().for_each(|j| self.held[j] = false);
            self.last_optimum = next.value;
        } else if next.value < self.at.value {
            negative.iter().for_each(|&j| self.held[j] = true);
        } else {
            // Clipping all of them at once does not pay, so go only as far as the first boundary.
            let reach = |&j: &usize| self.at.theta[j] / (self.at.theta[j] - target[j]);
            let (share, mut theta) = (negative.iter().map(reach).fold(1.0, f64::min), self.at.theta.clone());
            add_scaled(&mut theta, share, &difference(&target, &self.at.theta));
            for &j in negative.iter().filter(|j| reach(j) <= share * (1.0 + 1e-12)) {
                (theta[j], self.held[j]) = (0.0, true);
            }
            next = evaluated(self.objective, theta, iteration)?;
        }
        self.at = next;
        let progress = Progress::at(&self.at);
        Ok(Steps { stop: optimal.then_some(stop).or(rule.check(&progress)), progress: vec![progress] })
    }
}
