//! Batch gradient descent, as in the textbook.

use super::Method;
use crate::Result;
use crate::objective::Objective;
use crate::problem::{Iterate, Progress, Steps, StopRule, UpdateRule};

pub(crate) struct GradientDescent<'o> {
    pub objective: &'o mut dyn Objective,
    pub at: Iterate,
    pub update: UpdateRule,
    /// A step that raises J by this share of it is taken again with less. This is for a rate that
    /// nobody chose and that nothing guarantees.
    pub backtracks_at: Option<f64>,
}

impl Method for GradientDescent<'_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let Some(rise) = self.backtracks_at else { return self.objective.descend(&mut self.at, &self.update, rule) };
        let mut limited = *rule;
        loop {
            let mut next = self.at.clone();
            let steps = self.objective.descend(&mut next, &self.update, &limited)?;
            let is_good = |progress: &&Progress| progress.decrease > -rise || progress.step == 0.0;
            let good = steps.progress.iter().take_while(is_good).count();
            if good == steps.progress.len() || self.update.learning_rate == 0.0 {
                self.at = next;
                return Ok(if limited.max_iterations < rule.max_iterations {
                    Steps::judged(steps.progress, rule)
                } else {
                    steps
                });
            }
            // A device took many steps at once. Those before the bad one are taken again by themselves.
            if good > 0 {
                limited.max_iterations = self.at.iteration + good;
                continue;
            }
            // Momentum overshoots now and then by nature. Only a plain step shows the rate too large.
            if self.update.momentum == 0.0 || self.at.velocity.iter().all(|&entry| entry == 0.0) {
                self.update.learning_rate /= 2.0;
            }
            self.at.velocity.fill(0.0);
        }
    }
}
