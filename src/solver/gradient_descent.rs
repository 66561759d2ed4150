//! Batch gradient descent, as in the textbook.

use super::Method;
use crate::Result;
use crate::objective::Objective;
use crate::problem::{Iterate, Progress, Steps, StopRule, UpdateRule};

pub(crate) struct GradientDescent<'o> {
    pub objective: &'o mut dyn Objective,
    pub at: Iterate,
    pub update: UpdateRule,
    /// Whether a step that raises J is taken again with less. This is for a rate that nobody
    /// chose and that nothing guarantees, and for objectives that take one step at a time.
    pub backtracks: bool,
}

impl Method for GradientDescent<'_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        if !self.backtracks {
            return self.objective.descend(&mut self.at, &self.update, rule);
        }
        loop {
            let mut next = self.at.clone();
            let steps = self.objective.descend(&mut next, &self.update, rule)?;
            let Progress { decrease, step, .. } = steps.progress[0];
            if decrease > 0.0 || step == 0.0 || self.update.learning_rate == 0.0 {
                self.at = next;
                return Ok(steps);
            }
            // Momentum overshoots now and then by nature. Only a plain step shows the rate too large.
            if self.update.momentum == 0.0 || self.at.velocity.iter().all(|&entry| entry == 0.0) {
                self.update.learning_rate /= 2.0;
            }
            self.at.velocity.fill(0.0);
        }
    }
}
