//! The solvers: one driver loop, and one file for each method of taking a step.

mod convergence;
mod gradient_descent;
mod line_search;
mod memory;
mod minibatch;
mod quasi_newton;
mod schedule;
pub(crate) mod step_size;
mod steps;

use std::ops::ControlFlow;

pub(crate) use convergence::{Accuracy, Polish};
pub(crate) use gradient_descent::GradientDescent;
pub(crate) use minibatch::MiniBatch;
pub(crate) use quasi_newton::QuasiNewton;

use crate::problem::{Iterate, Progress, Steps, Stop, StopRule};
use crate::{Error, Result};

/// A way to step towards a minimum. It is made at its starting point, already evaluated.
pub(crate) trait Method {
    fn position(&self) -> &Iterate;

    /// Iteration 0.
    fn start(&mut self, rule: &StopRule) -> Result<Steps> {
        Ok(Steps::judged(vec![Progress::at(self.position())], rule))
    }

    /// One iteration, or several if a device takes them.
    fn step(&mut self, rule: &StopRule) -> Result<Steps>;
}

/// Steps until a rule holds or the observer breaks.
pub(crate) fn drive(
    method: &mut dyn Method,
    rule: &StopRule,
    observer: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Stop> {
    let mut steps = method.start(rule)?;
    loop {
        // The observer sees every step that was taken, also those after it broke.
        let breaks = steps.progress.iter().filter(|progress| observer(progress).is_break()).count();
        if let Some(stop) = steps.stop.or((breaks > 0).then_some(Stop::Interrupted)) {
            return Ok(stop);
        }
        steps = match method.step(rule) {
            Err(Error::Interrupted) => return Ok(Stop::Interrupted),
            steps => steps?,
        };
    }
}
