//! Solver `auto` for any differentiable function: L-BFGS with a Wolfe line search.

use super::Method;
use super::memory::Memory;
use crate::Result;
use crate::objective::{Objective, evaluated};
use crate::problem::vector::{add_scaled, difference, dot, norm};
use crate::problem::{Iterate, Progress, Steps, StopRule};

pub(crate) struct Lbfgs<'o> {
    objective: &'o mut dyn Objective,
    at: Iterate,
    memory: Memory,
}

impl<'o> Lbfgs<'o> {
    pub fn new(objective: &'o mut dyn Objective, at: Iterate) -> Self {
        Self { objective, at, memory: Memory::default() }
    }

    /// A point along `direction` where J is lower and its slope flatter, found by doubling and
    /// bisecting from `length`. If there is none, the best lower point, or the start.
    fn search(&mut self, direction: &[f64], mut length: f64) -> Result<Iterate> {
        let Iterate { value, iteration, .. } = self.at;
        let slope = dot(&self.at.gradient, direction);
        let mut best = Iterate { iteration: iteration + 1, ..self.at.clone() };
        let (mut short, mut long) = (0.0, f64::INFINITY);
        for _ in 0..100 {
            let mut theta = self.at.theta.clone();
            add_scaled(&mut theta, length, direction);
            let trial = evaluated(self.objective, theta, iteration + 1)?;
            let trial_slope = dot(&trial.gradient, direction);
            // Where J moves by no more than its rounding, only the slope can tell a good step.
            let level = (trial.value - value).abs() <= 1e-12 * value.abs() && trial_slope <= -0.8 * slope;
            let lower = trial.value < value + 1e-4 * length * slope;
            if !(trial_slope.is_finite() && (lower || level)) {
                long = length;
            } else if trial_slope < 0.9 * slope {
                (short, best) = (length, trial);
            } else {
                return Ok(trial);
            }
            length = if long.is_finite() { f64::midpoint(short, long) } else { 2.0 * length };
        }
        Ok(best)
    }
}

impl Method for Lbfgs<'_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let scale = self.memory.scale(|vector| self.objective.precondition(vector));
        let direction = self.memory.direction(&self.at.gradient, |vector| {
            self.objective.precondition(vector);
            vector.iter_mut().for_each(|entry| *entry *= scale.unwrap_or(1.0));
        });
        // Nothing is known of the first step's length. A short one stays in the basin that it starts in.
        let cautious = (0.1 * (1.0 + norm(&self.at.theta)) / norm(&direction)).min(1.0);
        let next = self.search(&direction, if scale.is_some() { 1.0 } else { cautious })?;

        self.memory.push(difference(&next.theta, &self.at.theta), difference(&next.gradient, &self.at.gradient));
        let progress = Progress::between(&self.at, &next);
        self.at = next;
        Ok(Steps::judged(vec![progress], rule))
    }
}
