//! Solver `auto` for any differentiable function: L-BFGS with a Wolfe line search.

use super::Method;
use super::line_search::Line;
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

    /// A point along `direction` where J is lower and its slope flatter. If there is none, the start.
    fn search(&mut self, direction: &[f64], length: f64) -> Result<Iterate> {
        let (value, iteration, slope) = (self.at.value, self.at.iteration, dot(&self.at.gradient, direction));
        let line = Line { value, slope, noise: 1e-12 * value.abs(), longest: f64::INFINITY };
        let found = line.search(length, |length| {
            let mut theta = self.at.theta.clone();
            add_scaled(&mut theta, length, direction);
            let trial = evaluated(self.objective, theta, iteration + 1)?;
            let (value, slope) = (trial.value, dot(&trial.gradient, direction));
            Ok((trial, value, slope))
        })?;
        Ok(found.unwrap_or_else(|| Iterate { iteration: iteration + 1, ..self.at.clone() }))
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

        self.memory.push(
            difference(&next.theta, &self.at.theta),
            difference(&next.gradient, &self.at.gradient),
            Memory::DEEPEST,
        );
        let progress = Progress::between(&self.at, &next);
        self.at = next;
        Ok(Steps::judged(vec![progress], rule))
    }
}
