//! Solver `auto` for the squared loss: L-BFGS around the Hessian of a sample, one pass a step.
//!
//! The factor only preconditions. Every step follows the gradient over all rows.

use super::Method;
use super::memory::Memory;
use crate::Result;
use crate::data::{Dataset, Precision};
use crate::engine::DeviceKind;
use crate::objective::sample::Plan;
use crate::objective::{LinearObjective, Objective, Preconditioner, evaluated};
use crate::problem::vector::{add_scaled, difference, dot, norm};
use crate::problem::{Iterate, Progress, Steps, Stop, StopRule};

/// How close to the optimum a fit must come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Accuracy {
    Single,
    Double,
    /// As `Double`, with a factor of every row in `f64`, which leaves next to nothing to iterate on.
    Direct,
    /// As `Direct`, and then refined in doubled precision.
    LastDigit,
}

impl Accuracy {
    pub fn of(data: &Dataset<'_>, precision: Precision) -> Self {
        let (rows, width) = (data.rows(), data.columns() + 1);
        // Passes over this little cost next to nothing.
        if rows * width <= 1 << 18 && width <= 256 {
            Self::LastDigit
        } else if precision == Precision::F32 {
            Self::Single
        } else if rows * width <= 1 << 22 && width <= 256 {
            Self::Direct
        } else {
            Self::Double
        }
    }

    /// The promised distance of J from its optimum, relative to J.
    fn tolerance(self) -> f64 {
        if self == Self::Single { 1e-9 } else { 1e-13 }
    }

    pub fn plan(self, data: &Dataset<'_>) -> Plan {
        match self {
            Self::Direct | Self::LastDigit => Plan { rows: data.rows(), passes: 1 },
            _ if !Preconditioner::can_factor(data) => Plan { rows: data.rows(), passes: 200 },
            _ => Plan::new(data, self.tolerance()),
        }
    }
}

pub(crate) struct LeastSquares<'o, 'r, 'a> {
    objective: &'o mut LinearObjective<'r, 'a>,
    pub preconditioner: Preconditioner,
    accuracy: Accuracy,
    plan: Plan,
    seed: u64,
    at: Iterate,
    /// Whether J and the gradient at `at` are as accurate as a pass would give them.
    measured: bool,
    leg: Leg,
}

/// The steps since the factor or the precision last changed.
#[derive(Default)]
struct Leg {
    memory: Memory,
    direction: Vec<f64>,
    steps: usize,
    /// A step longer than 1 shows by how much the factor overstates some curvature.
    longest_step: f64,
    /// The lowest estimate of the distance so far, and the step that gave it.
    best: Option<(f64, usize)>,
    /// Whether a step found no curvature, which only rounding can cause.
    lost: bool,
}

impl<'o, 'r, 'a> LeastSquares<'o, 'r, 'a> {
    /// Starts from `theta`, or else from the fit of the sample.
    pub fn new(
        objective: &'o mut LinearObjective<'r, 'a>,
        accuracy: Accuracy,
        theta: Option<Vec<f64>>,
        seed: u64,
    ) -> Result<Self> {
        let plan = accuracy.plan(objective.resident.data);
        let precision = if accuracy >= Accuracy::Direct { Precision::F64 } else { Precision::F32 };
        let preconditioner = Preconditioner::new(objective, plan.rows, precision, seed);
        // On the CPU a pass in f64 costs little more, so f32 is used only where it can finish.
        if objective.resident.placement.kind != DeviceKind::Gpu && !preconditioner.suits_f32 {
            objective.precision = Precision::F64;
        }
        let mut theta =
            theta.or_else(|| preconditioner.sample_fit()).unwrap_or_else(|| vec![0.0; objective.dimension()]);
        preconditioner.project(&mut theta);
        let at = evaluated(objective, theta, 0)?;
        Ok(Self { objective, preconditioner, accuracy, plan, seed, at, measured: true, leg: Leg::default() })
    }

    /// Moves to the exact minimum along the direction. The gradient is affine along a line, so the
    /// pass at the direction's end gives that point, its J and its gradient.
    fn line_minimum(&mut self) -> Result<()> {
        let mut direction = std::mem::take(&mut self.leg.direction);
        if self.preconditioner.is_diagonal() {
            // Along a flat valley, the gradient changes by less than its rounding over a short probe.
            let stretch = (1e-3 * self.at.value.sqrt() / norm(&direction)).max(1.0);
            direction.iter_mut().for_each(|entry| *entry *= stretch);
        }
        let mut end = self.at.theta.clone();
        add_scaled(&mut end, 1.0, &direction);
        let mut next = evaluated(self.objective, end, self.at.iteration + 1)?;
        let change = difference(&next.gradient, &self.at.gradient);
        let curvature = dot(&direction, &change);
        let length = -dot(&self.at.gradient, &direction) / curvature;
        add_scaled(&mut next.theta, length - 1.0, &direction);
        add_scaled(&mut next.gradient, length - 1.0, &change);
        let gain = (length - 1.0).powi(2) * curvature / 2.0;
        next.value = (next.value - gain).max(0.0);

        self.leg.steps += 1;
        if self.leg.memory.push(direction, change) && gain.is_finite() {
            self.leg.longest_step = self.leg.longest_step.max(length);
            self.measured = gain <= next.value;
            self.at = next;
        } else {
            self.leg.lost = true;
            self.at.iteration += 1;
        }
        Ok(())
    }

    /// An upper estimate of J minus its optimum, from the `estimate` that the preconditioner gives.
    fn distance(&self, estimate: f64) -> f64 {
        if !self.preconditioner.is_diagonal() {
            return 3.0 * self.leg.longest_step.max(1.0) * estimate;
        }
        // The penalty is a true lower bound on the curvature. Without one, assume a very small one.
        let bounds = self.at.gradient.iter().zip(&self.objective.coordinates.penalties);
        let features = bounds.take(self.at.theta.len() - 1);
        estimate
            + features.map(|(slope, &penalty)| slope * slope / if penalty > 0.0 { penalty } else { 1e-8 }).sum::<f64>()
                / 2.0
    }

    /// Chooses the next direction, or says why there is no need. Where the present factor or
    /// precision has given all that it can, a better one takes over.
    fn assess(&mut self, rule: &StopRule) -> Result<Option<Stop>> {
        loop {
            let leg = &mut self.leg;
            leg.direction = leg.memory.direction(&self.at.gradient, |vector| self.preconditioner.apply(vector));
            let estimate = dot(&self.at.gradient, &leg.direction).abs() / 2.0;
            let (_, best_step) =
                *leg.best.insert(leg.best.filter(|best| best.0 <= estimate).unwrap_or((estimate, leg.steps)));
            // With only a diagonal, the gradient's length rises and falls on the way.
            let patience = if self.preconditioner.is_diagonal() { 500 } else { 4 };
            let stuck = leg.lost || leg.steps >= best_step + patience;
            let can_enlarge = self.plan.rows < self.objective.resident.data.rows();
            let slow = can_enlarge && leg.steps > 2 * self.plan.passes + 4;

            let single = self.objective.precision == Precision::F32;
            let tolerance = if single { Accuracy::Single } else { self.accuracy }.tolerance();
            let (distance, allowed) = (self.distance(estimate), tolerance * self.at.value);
            let floor = self.objective.rounding_floor(&self.at.theta);
            let single_is_enough =
                self.accuracy == Accuracy::Single && self.preconditioner.suits_f32 && floor <= allowed / 2.0;

            let stop = if distance <= allowed {
                Stop::Optimum { distance: distance / self.at.value.max(f64::MIN_POSITIVE), tolerance }
            } else if estimate <= floor && !(single && single_is_enough) {
                Stop::Rounding
            } else if stuck || slow {
                Stop::Stalled { gradient: norm(&self.at.gradient) / rule.gradient_unit }
            } else {
                return Ok(None);
            };
            let stalled = matches!(stop, Stop::Stalled { .. });
            if can_enlarge && (slow || stalled && !single) {
                (self.plan.rows, self.seed) = (4 * self.plan.rows, self.seed.wrapping_add(1));
                self.preconditioner = Preconditioner::new(self.objective, self.plan.rows, Precision::F32, self.seed);
            } else if single && (stalled || !single_is_enough) {
                self.objective.precision = Precision::F64;
            } else if self.measured {
                return Ok(Some(stop));
            }
            self.at.value = self.objective.evaluate(&self.at.theta, &mut self.at.gradient)?;
            (self.measured, self.leg) = (true, Leg { longest_step: self.leg.longest_step.min(2.0), ..Leg::default() });
        }
    }

    /// The slopes and intercept in the data's own units, and J there.
    ///
    /// A small problem that reached its optimum is refined in those units, with gradients in doubled
    /// precision: going back to them would otherwise cost the intercept its last digits.
    pub fn finish(&mut self, stop: &mut Stop) -> (Vec<f64>, f64) {
        let (mut model, mut value) = (self.objective.units.to_original(&self.at.theta), self.at.value);
        let arrived = matches!(stop, Stop::Optimum { .. } | Stop::Rounding | Stop::Stalled { .. });
        let mut last_change = f64::INFINITY;
        for _ in 0..if arrived && self.accuracy == Accuracy::LastDigit { 8 } else { 0 } {
            let mut step;
            (value, step) = self.objective.evaluate_doubled(&model);
            self.preconditioner.apply(&mut step);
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
        (model, value)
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
