//! Minimising a function of the user's own.

use std::ops::ControlFlow;

use super::descent::divergence;
use super::{Iteration, Solver, Trainer};
use crate::objective::{Objective, OwnPreconditioner, Point, evaluated};
use crate::problem::{Progress, Stop};
use crate::solver::step_size::{largest_curvature, safe_rate};
use crate::solver::{Accuracy, GradientDescent, Method, Polish, QuasiNewton, drive};
use crate::{Error, Result};

/// Where the search for a minimum ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Minimum {
    /// The parameters.
    pub theta: Vec<f64>,
    /// The function's value there.
    pub value: f64,
    /// Whether a rule of convergence ended the search.
    pub converged: bool,
    /// Why it ended.
    pub stop: Stop,
    /// The steps taken.
    pub iterations: usize,
}

impl Trainer {
    /// Finds a local minimum of `objective` near `start`, with this trainer's solver and stop rules.
    ///
    /// The gradient's tolerance is relative to its norm at `start`; for `Auto` it is 1e-10 by default.
    /// Options that describe a linear model or a device have no effect.
    ///
    /// # Errors
    /// If an option is invalid, `start` has the wrong length or no finite value, or the search diverges.
    pub fn minimize(&self, objective: &mut dyn Objective, start: &[f64]) -> Result<Minimum> {
        self.minimize_observed(objective, start, |_| ControlFlow::Continue(()))
    }

    /// As [`minimize`](Self::minimize), showing each iteration to `observer`, which can break.
    ///
    /// # Errors
    /// As [`minimize`](Self::minimize).
    pub fn minimize_observed(
        &self,
        objective: &mut dyn Objective,
        start: &[f64],
        mut observer: impl FnMut(&Iteration<'_>) -> ControlFlow<()>,
    ) -> Result<Minimum> {
        let solver = self.check()?;
        if self.batch_size.is_some() {
            return Err(Error::option("batch_size", "needs rows of data"));
        }
        if start.len() != objective.dimension() {
            let (given, needed) = (start.len(), objective.dimension());
            return Err(Error::Shape(format!("the start has {given} entries but the objective has {needed}")));
        }
        let start = evaluated(objective, start.to_vec(), 0)?;
        if !start.gradient.iter().chain([&start.value]).all(|number| number.is_finite()) {
            return Err(Error::input("the objective is not finite at the start", "start inside its domain"));
        }
        let rule =
            self.stop_rule(if solver == Solver::Auto { 1e-10 } else { Self::TOLERANCE }).calibrated(&start, &start);
        let safe = |objective: &mut dyn Objective| {
            Ok::<_, Error>(safe_rate(largest_curvature(objective, &start, 1e-6)?, self.update_rule(0.0).momentum))
        };

        let run = |given: Option<f64>| {
            let mut preconditioner = OwnPreconditioner;
            let mut method: Box<dyn Method> = match solver {
                Solver::Auto => {
                    let at = Point { iterate: start.clone(), smooth: None, values: vec![start.value] };
                    let accuracy = Accuracy { tolerance: 0.0, polish: Polish::None };
                    Box::new(QuasiNewton::new(&mut *objective, &mut preconditioner, accuracy, at, false))
                }
                Solver::Gd => {
                    let update = self.update_rule(given.map_or_else(|| safe(objective), Ok)?);
                    Box::new(GradientDescent {
                        objective,
                        at: start.clone(),
                        update,
                        backtracks_at: given.is_none().then_some(0.0),
                    })
                }
            };
            let stop = drive(method.as_mut(), &rule, &mut |progress: &Progress| {
                let &Progress { iteration: index, value: objective, gradient_norm, .. } = progress;
                observer(&Iteration {
                    index,
                    objective,
                    gradient_norm,
                    parameters: progress.theta.as_deref(),
                    learning_rate: given,
                })
            })?;
            let end = method.position().clone();
            drop(method);
            match (stop, given) {
                (Stop::Diverged, Some(rate)) => Err(divergence(end.iteration, rate, safe(objective)?)),
                (Stop::Diverged, None) => Err(Error::input("the objective has no lower bound", "check its sign")),
                _ => {
                    let converged = stop.is_convergence();
                    Ok((
                        Minimum { theta: end.theta, value: end.value, converged, stop, iterations: end.iteration },
                        end.value,
                        stop,
                    ))
                }
            }
        };
        Ok(self.best_of_rates(run)?.0)
    }
}
