//! Solver `auto` for the squared loss: L-BFGS around the Hessian of a sample, one pass a step.
//!
//! The factor only preconditions. Every step follows the gradient over all rows. Several targets
//! share the factor and the passes; in all else each is a fit of its own.

use super::memory::Memory;
use super::pace::Pace;
use super::{Accuracy, Method};
use crate::Result;
use crate::data::Precision;
use crate::engine::DeviceKind;
use crate::objective::sample::{Plan, dense_factors_cost, sparse_factor_cost};
use crate::objective::{LinearObjective, Objective, Preconditioner, evaluated};
use crate::problem::vector::{add_scaled, assign, copy, difference, dot, norm};
use crate::problem::{Iterate, Progress, Steps, Stop, StopRule, Task};

pub(crate) struct LeastSquares<'o, 'r, 'a> {
    objective: &'o mut LinearObjective<'r, 'a>,
    pub preconditioner: Preconditioner,
    accuracy: Accuracy,
    plan: Plan,
    seed: u64,
    at: Iterate,
    /// Each target's part of J at `at`.
    pub values: Vec<f64>,
    /// Whether J and the gradient at `at` are as accurate as a pass would give them.
    measured: bool,
    legs: Vec<Leg>,
}

/// One target's steps since the factor or the precision last changed.
#[derive(Default)]
struct Leg {
    memory: Memory,
    /// It is empty while the target waits for the others.
    direction: Vec<f64>,
    steps: usize,
    /// A step longer than 1 shows by how much the factor overstates some curvature.
    longest_step: f64,
    /// The lowest estimate of the distance so far, and the step that gave it.
    best: Option<(f64, usize)>,
    pace: Pace,
    /// Whether a step found no curvature, which only rounding can cause.
    lost: bool,
}

/// Why one target needs no further step of this leg.
struct Verdict {
    stop: Stop,
    is_slow: bool,
    single_is_enough: bool,
}

impl<'o, 'r, 'a> LeastSquares<'o, 'r, 'a> {
    pub fn plan(task: &Task<'_>, accuracy: Accuracy) -> Plan {
        let sparse_cost = sparse_factor_cost(task, task.data.columns());
        match accuracy {
            Accuracy::Direct | Accuracy::LastDigit => Plan { rows: task.data.rows(), passes: 1 },
            _ if !Preconditioner::can_factor(&task.data) => Plan { rows: task.data.rows(), passes: 200 },
            // The diagonal gets as many passes as the factor would cost, before it gives way to that.
            _ if let Some(cost) = sparse_cost => match cost {
                ..30.0 => Plan { rows: task.data.rows(), passes: 2 },
                _ => Plan { rows: 0, passes: (cost / 2.0) as usize },
            },
            _ if task.whole.is_some() => Plan { rows: task.data.rows(), passes: 8 },
            _ => Plan::new(task, task.data.columns(), 1.0, accuracy.tolerance()),
        }
    }

    /// Starts from `theta`, or else from the fit of the sample.
    pub fn new(
        objective: &'o mut LinearObjective<'r, 'a>,
        accuracy: Accuracy,
        theta: Option<Vec<f64>>,
        seed: u64,
    ) -> Result<Self> {
        let (task, width) = (&objective.resident.task, objective.coordinates.width());
        let plan = match dense_factors_cost(objective, 1.0) {
            Some(cost) if accuracy < Accuracy::Direct && Preconditioner::can_factor(&task.data) => {
                Plan { rows: 0, passes: cost / 2 }
            }
            _ => Self::plan(task, accuracy),
        };
        let precision = if accuracy >= Accuracy::Direct { Precision::F64 } else { Precision::F32 };
        let preconditioner = Preconditioner::new(objective, plan.rows, precision, seed);
        // On the CPU a pass in f64 costs little more, so f32 is used only where it can finish.
        if objective.resident.placement.kind != DeviceKind::Gpu && !preconditioner.suits_f32 {
            objective.precision = Precision::F64;
        }
        let mut theta =
            theta.or_else(|| preconditioner.sample_fit(width)).unwrap_or_else(|| vec![0.0; objective.dimension()]);
        theta.chunks_mut(width).for_each(|output| preconditioner.project(output));
        let (at, values) =
            (Iterate { velocity: Vec::new(), ..evaluated(objective, theta, 0)? }, objective.values.clone());
        let legs = values.iter().map(|_| Leg::default()).collect();
        Ok(Self { objective, preconditioner, accuracy, plan, seed, at, values, measured: true, legs })
    }

    /// Moves each target to the exact minimum along its direction. The gradient is affine along a line,
    /// so the pass at the direction's end gives that point, its J and its gradient.
    fn line_minimum(&mut self) -> Result<()> {
        let (mut end, width) = (copy(&self.at.theta), self.objective.coordinates.width());
        for ((leg, end), value) in self.legs.iter_mut().zip(end.chunks_mut(width)).zip(&self.values) {
            if self.preconditioner.is_diagonal() {
                // Along a flat valley, the gradient changes by less than its rounding over a short probe.
                let stretch = (1e-3 * value.sqrt() / norm(&leg.direction)).max(1.0);
                assign(&mut leg.direction, [], move |entry, []| entry * stretch);
            }
            add_scaled(end, 1.0, &leg.direction);
        }
        let end = evaluated(self.objective, end, 0)?;
        self.measured = true;
        for (target, leg) in self.legs.iter_mut().enumerate().filter(|(_, leg)| !leg.direction.is_empty()) {
            let (own, direction) = (target * width..(target + 1) * width, std::mem::take(&mut leg.direction));
            let (theta, gradient) = (&mut self.at.theta[own.clone()], &mut self.at.gradient[own.clone()]);
            let change = difference(&end.gradient[own.clone()], gradient);
            let curvature = dot(&direction, &change);
            let length = -dot(gradient, &direction) / curvature;
            let gain = (length - 1.0).powi(2) * curvature / 2.0;
            leg.steps += 1;
            leg.lost = !(curvature.is_normal() && curvature > 0.0 && gain.is_finite());
            if !leg.lost {
                for (now, end, by) in
                    [(theta, &end.theta[own.clone()], &direction), (gradient, &end.gradient[own], &change)]
                {
                    assign(now, [end, by], move |_, [end, by]| end + (length - 1.0) * by);
                }
                self.values[target] = (self.objective.values[target] - gain).max(0.0);
                self.measured &= gain <= self.values[target];
                leg.longest_step = leg.longest_step.max(length);
                leg.memory.push(direction, change, Memory::depth(&self.objective.resident.task));
            }
        }
        (self.at.iteration, self.at.value) = (self.at.iteration + 1, self.values.iter().sum());
        Ok(())
    }

    /// Judges one target, whose `leg` has its next direction.
    fn judge(&self, target: usize, leg: &mut Leg, rule: &StopRule) -> Option<Verdict> {
        let own = target * self.objective.coordinates.width()..(target + 1) * self.objective.coordinates.width();
        let (gradient, value, is_diagonal) =
            (&self.at.gradient[own.clone()], self.values[target], self.preconditioner.is_diagonal());
        let estimate = dot(gradient, &leg.direction).abs() / 2.0;
        let (_, best_step) =
            *leg.best.insert(leg.best.filter(|best| best.0 <= estimate).unwrap_or((estimate, leg.steps)));
        // With only a diagonal, the gradient's length rises and falls on the way.
        let is_stuck = leg.lost || leg.steps >= best_step + if is_diagonal { 500 } else { 4 };

        let single = self.objective.precision == Precision::F32;
        let tolerance = if single { Accuracy::Single } else { self.accuracy }.tolerance();
        let distance = match is_diagonal {
            true => estimate + self.objective.distance_bound(gradient, 0.0),
            false => 3.0 * leg.longest_step.max(1.0) * estimate,
        };
        let (allowed, floor) = (tolerance * value, self.objective.rounding_floor(target, &self.at.theta[own]));
        let (limit, is_bounded) = (2 * self.plan.passes + 4, is_diagonal && self.objective.is_ridge());
        let is_slow =
            self.can_enlarge() && (leg.steps > limit || is_bounded && leg.pace.is_too_slow(distance / allowed, limit));
        let single_is_enough =
            self.accuracy == Accuracy::Single && self.preconditioner.suits_f32 && floor <= allowed / 2.0;
        let stop = if distance <= allowed {
            Stop::Optimum { distance: distance / value.max(f64::MIN_POSITIVE), tolerance }
        } else if estimate <= floor && !(single && single_is_enough) {
            Stop::Rounding
        } else if is_stuck || is_slow {
            Stop::Stalled { gradient: norm(gradient) / rule.gradient_unit }
        } else {
            return None;
        };
        leg.direction.clear();
        Some(Verdict { stop, is_slow, single_is_enough })
    }

    fn can_enlarge(&self) -> bool {
        self.plan.rows < self.objective.resident.task.data.rows()
    }

    /// Chooses the next directions, or says why there is no need. Where the present factor or
    /// precision has given all that it can, a better one takes over.
    fn assess(&mut self, rule: &StopRule) -> Result<Option<Stop>> {
        loop {
            let (mut legs, preconditioner) = (std::mem::take(&mut self.legs), &self.preconditioner);
            let gradients = self.at.gradient.chunks(self.objective.coordinates.width());
            self.objective.resident.cpu.threads.map(legs.iter_mut().zip(gradients), |(leg, gradient)| {
                leg.direction = leg.memory.direction(gradient, |vector| preconditioner.apply(vector));
            });
            let verdicts: Vec<_> =
                legs.iter_mut().enumerate().map(|(target, leg)| self.judge(target, leg, rule)).collect();
            self.legs = legs;
            let Some(verdicts) = verdicts.into_iter().collect::<Option<Vec<Verdict>>>() else { return Ok(None) };

            let shortfall = |stop: &Stop| match *stop {
                Stop::Optimum { distance, .. } => distance,
                Stop::Rounding => -1.0,
                _ => f64::INFINITY,
            };
            let stop = verdicts.iter().map(|verdict| verdict.stop).max_by(|a, b| shortfall(a).total_cmp(&shortfall(b)));
            let (stalled, single) =
                (matches!(stop, Some(Stop::Stalled { .. })), self.objective.precision == Precision::F32);
            if self.can_enlarge() && (verdicts.iter().any(|verdict| verdict.is_slow) || stalled && !single) {
                let rows = if self.plan.rows == 0 { usize::MAX } else { 4 * self.plan.rows };
                (self.plan.rows, self.seed) = (rows, self.seed.wrapping_add(1));
                self.preconditioner = Preconditioner::new(self.objective, self.plan.rows, Precision::F32, self.seed);
            } else if single && (stalled || !verdicts.iter().all(|verdict| verdict.single_is_enough)) {
                self.objective.precision = Precision::F64;
            } else if self.measured {
                return Ok(stop);
            }
            self.at.value = self.objective.evaluate(&self.at.theta, &mut self.at.gradient)?;
            (self.measured, self.values) = (true, self.objective.values.clone());
            self.legs
                .iter_mut()
                .for_each(|leg| *leg = Leg { longest_step: leg.longest_step.min(2.0), ..Leg::default() });
        }
    }

    /// The model in the data's own units.
    ///
    /// A small problem that reached its optimum is refined in those units, with gradients in doubled
    /// precision: going back to them would otherwise cost the intercept its last digits.
    pub fn finish(&mut self, stop: &mut Stop) -> Vec<f64> {
        let mut model = self.objective.units.to_original(&self.at.theta);
        let arrived = matches!(stop, Stop::Optimum { .. } | Stop::Rounding | Stop::Stalled { .. });
        let mut last_change = f64::INFINITY;
        for _ in 0..if arrived && self.accuracy == Accuracy::LastDigit { 8 } else { 0 } {
            let mut step = self.objective.evaluate_doubled(&model);
            self.values.clone_from(&self.objective.values);
            step.chunks_mut(self.objective.coordinates.width()).for_each(|output| self.preconditioner.apply(output));
            let correction = self.objective.units.change_to_original(&step);
            add_scaled(&mut model, -1.0, &correction);
            let change = correction.iter().zip(&model).map(|(by, entry)| (by / entry).abs()).fold(0.0, f64::max);
            if norm(&step) <= 1e-14 * norm(&self.at.theta) && matches!(stop, Stop::Stalled { .. }) {
                *stop = Stop::Rounding;
            }
            if change <= 2.0 * f64::EPSILON || norm(&step) > last_change / 2.0 {
                break;
            }
            last_change = norm(&step);
        }
        model
    }
}

impl Method for LeastSquares<'_, '_, '_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn start(&mut self, rule: &StopRule) -> Result<Steps> {
        let stop = self.assess(rule)?;
        let progress = Progress::at(&self.at);
        Ok(Steps { stop: stop.or(rule.check(&progress)), progress: vec![progress] })
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let before = self.at.clone();
        self.line_minimum()?;
        let stop = self.assess(rule)?;
        // A step that was not taken says nothing of convergence.
        let progress =
            if self.at.theta == before.theta { Progress::at(&self.at) } else { Progress::between(&before, &self.at) };
        Ok(Steps { stop: stop.or(rule.check(&progress)), progress: vec![progress] })
    }
}
