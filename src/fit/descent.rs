//! Running solver `gd`: its rates, its ceiling, and the advice when it diverges.

use std::ops::ControlFlow;

use super::Trainer;
use crate::data::Precision;
use crate::number::to_digits;
use crate::objective::{LinearObjective, Objective, Point, evaluated};
use crate::problem::vector::norm;
use crate::problem::{Iterate, Progress, Stop, StopRule};
use crate::solver::step_size::{largest_curvature, safe_rate};
use crate::solver::{GradientDescent, Method, MiniBatch, drive};
use crate::{Error, Result};

impl StopRule {
    /// Measures the gradient against that at `origin`, and divergence against J there and at `start`.
    pub(super) fn calibrated(self, origin: &Iterate, start: &Iterate) -> Self {
        let norms = [norm(&origin.gradient), norm(&start.gradient)];
        let gradient_unit = norms.into_iter().find(|norm| norm.is_normal()).unwrap_or(1.0);
        let size = [origin.value.abs().max(start.value.abs()), gradient_unit].into_iter().find(|size| size.is_normal());
        Self { gradient_unit, ceiling: start.value + 1e3 * size.unwrap_or(1.0), ..self }
    }
}

/// J with the gradient of its smooth part, which is what has a curvature.
struct Smooth<'o, 'r, 'a>(&'o mut LinearObjective<'r, 'a>);

impl Objective for Smooth<'_, '_, '_> {
    fn dimension(&self) -> usize {
        self.0.dimension()
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        Ok(self.0.evaluate_smooth(theta, gradient)?.iter().sum())
    }
}

/// The error for a descent that diverged. The advice is always below the rate that failed.
pub(super) fn divergence(iteration: usize, learning_rate: f64, safe_rate: f64) -> Error {
    Error::Diverged { iteration, learning_rate, safe_rate: to_digits(safe_rate.min(learning_rate / 2.0), 2) }
}

impl Trainer {
    /// Descends from `theta` at the `given` rate or a safe one. Returns the end, the reason and the rate.
    pub(super) fn descend(
        &self,
        objective: &mut LinearObjective<'_, '_>,
        theta: Vec<f64>,
        given: Option<f64>,
        observer: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<(Iterate, Stop, f64)> {
        if self.batch_size.is_some() {
            objective.precision = Precision::F64;
        }
        let zeros = vec![0.0; theta.len()];
        let origin = evaluated(&mut Smooth(objective), zeros.clone(), 0)?;
        let mut start = if theta == zeros { origin.clone() } else { evaluated(&mut Smooth(objective), theta, 0)? };
        let smooth = start.gradient.clone();
        objective.coordinates.add_l1_slopes(&start.theta, &mut start.gradient);
        let rule = self.stop_rule(Self::TOLERANCE).calibrated(&origin, &start);

        let safe = |objective: &mut LinearObjective<'_, '_>| {
            let momentum = self.update_rule(0.0).momentum;
            // Momentum adds up the noise of batches, as it does their signal.
            let noise = self.batch_size.map_or(0.0, |rows| objective.batch_curvature(rows) / (1.0 - momentum));
            let reach = if objective.is_quadratic() { 1.0 } else { 0.01 };
            Ok::<_, Error>(safe_rate(largest_curvature(&mut Smooth(objective), &origin, reach)? + noise, momentum))
        };
        let unit = objective.resident.task.rate_unit();
        let rate = given.map_or_else(|| safe(objective).map(|safe| safe / unit), Ok)?;
        let (at, update) = (start.clone(), self.update_rule(rate * unit));
        // Only the squared loss keeps the curvature that it has at the start.
        let backtracks_at = (given.is_none() && !objective.is_quadratic()).then_some(1e-12);
        let mut method: Box<dyn Method> = match self.batch_size {
            Some(batch_size) => Box::new(MiniBatch {
                objective,
                at: Point { values: vec![at.value], iterate: at, smooth: Some(smooth) },
                update,
                batch_size,
                seed: self.seed,
                self_tuning: given.is_none(),
            }),
            None => Box::new(GradientDescent { objective, at, update, backtracks_at }),
        };
        let stop = drive(method.as_mut(), &rule, observer)?;
        let end = method.position().clone();
        drop(method);

        // A limit can end a descent that has only begun to diverge.
        if stop == Stop::Diverged || matches!(stop, Stop::IterationLimit { .. }) && end.value > start.value {
            objective.precision = Precision::F64;
            let safe = safe(objective)? / unit / if objective.is_quadratic() { 1.0 } else { 4.0 };
            if stop == Stop::Diverged || rate > 2.0 * safe {
                return Err(divergence(end.iteration, rate, safe));
            }
        }
        Ok((end, stop, rate))
    }

    /// Runs once for each learning rate, or once with none. Of the results, each with its J and its
    /// reason to stop, it keeps the lowest, and lists the rates that diverged.
    pub(super) fn best_of_rates<T>(
        &self,
        mut run: impl FnMut(Option<f64>) -> Result<(T, f64, Stop)>,
    ) -> Result<(T, Vec<f64>)> {
        let (mut best, mut diverged, mut first_error) = (None::<(T, f64)>, Vec::new(), None);
        let rates = self.learning_rates.iter().copied().map(Some).chain(self.learning_rates.is_empty().then_some(None));
        for rate in rates {
            match run(rate) {
                Ok((result, _, Stop::Interrupted)) => return Ok((result, diverged)),
                Ok((result, value, _)) if best.as_ref().is_none_or(|best| value < best.1) => {
                    best = Some((result, value))
                }
                Ok(_) => {}
                Err(error @ Error::Diverged { .. }) => {
                    diverged.extend(rate);
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        best.map(|(result, _)| (result, diverged)).ok_or_else(|| first_error.expect("there was at least one run"))
    }
}
