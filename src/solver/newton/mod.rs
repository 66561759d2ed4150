//! Solver `auto` for any loss and penalty: quasi-Newton steps around the Hessian of a sample, which
//! is drawn again as the curvature moves. Every step follows the gradient over all rows.

mod assess;
mod course;
mod kinked;
mod local;
mod review;

use course::{Ending, Leg};
use local::Local;

use super::line_search::Line;
use super::memory::Memory;
use super::{Accuracy, Method};
use crate::Result;
use crate::data::{Precision, zeros};
use crate::objective::{Form, LinearObjective};
use crate::problem::vector::{add_scaled, combined, copy, difference, dot, product};
use crate::problem::{Caution, Iterate, Link, Loss, Penalty, Progress, Steps, Stop, StopRule, Task};

/// The next step.
#[derive(Default)]
struct Proposal {
    direction: Vec<f64>,
    /// What the model expects of it.
    gain: f64,
    /// Whether more is to be had from features that the model leaves out.
    wants_more: bool,
}

pub(crate) struct Newton<'o, 'r, 'a> {
    pub objective: &'o mut LinearObjective<'r, 'a>,
    accuracy: Accuracy,
    at: Iterate,
    /// The gradient of J without its kinks.
    smooth: Vec<f64>,
    local: Local,
    proposal: Proposal,
    caution: Caution,
    leg: Leg,
    ending: Ending,
}

impl<'o, 'r, 'a> Newton<'o, 'r, 'a> {
    /// The passes that a fit of `task` is likely to take.
    pub fn expected_passes(task: &Task<'_>) -> usize {
        local::plan(task, task.data.columns(), Accuracy::Single.tolerance()).passes + 5
    }

    /// Starts from `theta`, or else from the best constant.
    pub fn new(
        objective: &'o mut LinearObjective<'r, 'a>,
        accuracy: Accuracy,
        theta: Option<Vec<f64>>,
        seed: u64,
    ) -> Result<Self> {
        let (rough, mut theta) =
            (theta.is_none() && !objective.is_quadratic(), theta.unwrap_or_else(|| objective.constant_fit()));
        if objective.coordinates.kinks.is_empty() {
            objective.centre_classes(&mut theta);
        }
        let caution =
            Caution { blur: f64::from(matches!(objective.resident.task.loss, Loss::Huber { .. })), damping: 0.0 };
        let at = Iterate { iteration: 0, value: 0.0, gradient: Vec::new(), velocity: Vec::new(), theta };
        let (local, (smooth, proposal, leg, ending)) = (Local::new(objective, seed), Default::default());
        let mut method = Self { objective, accuracy, at, smooth, local, proposal, caution, leg, ending };
        method.measure()?;
        if !method.at.value.is_finite() && method.objective.precision == Precision::F32 {
            method.objective.precision = Precision::F64;
            method.measure()?;
        }
        if method.at.value.is_finite() {
            method.rebuild(rough)?;
        }
        Ok(method)
    }

    /// Goes on from here with another penalty. That takes no pass, and keeps the sample.
    pub fn restart(&mut self, penalty: Penalty) -> Result<()> {
        if penalty == self.objective.definition.penalty {
            return Ok(());
        }
        let (before, width) = (self.objective.coordinates.clone(), self.objective.coordinates.width());
        self.objective.set_penalty(penalty);
        let (map, theta) = (&self.objective.coordinates, &self.at.theta);
        let stiffening: Vec<f64> =
            (0..theta.len()).map(|at| map.penalties[at % width] - before.penalties[at % width]).collect();
        // Where the penalty falls by orders of magnitude, its old part of the sums drowns the rest.
        let (value, drowned) =
            (self.at.value + map.penalty(theta) - before.penalty(theta), before.penalty(theta) * 1e-4);
        add_scaled(&mut self.smooth, 1.0, &product(&stiffening, theta));
        self.local.memory.stiffen(&stiffening);
        (self.at.iteration, self.leg, self.ending) = (0, Leg::after_steps(), Ending::default());
        self.settle(value);
        if value < drowned {
            self.measure()?;
        }
        if self.local.penalise(self.objective) { Ok(()) } else { self.rebuild(false) }
    }

    /// Theta at the end. With kinks, it takes the last step too: that changes J by less than the
    /// tolerance, and may set a coefficient to exactly 0.
    pub fn end(&self, stop: Stop) -> Vec<f64> {
        let mut theta = self.at.theta.clone();
        if matches!(stop, Stop::Optimum { .. }) && !self.objective.coordinates.kinks.is_empty() {
            add_scaled(&mut theta, 1.0, &self.proposal.direction);
        }
        theta
    }

    /// Whether nothing but the Hessian's diagonal was used.
    pub fn is_diagonal(&self) -> bool {
        self.local.form() == Form::Diagonal
    }

    /// The features that are part of an exact linear dependence.
    pub fn collinear(&self) -> Vec<usize> {
        self.local.span.as_ref().map_or(Vec::new(), |span| span.rows.collinear.clone())
    }

    /// After [`Stop::NoOptimum`]: the direction in which J keeps falling,
    /// unless every row is on its right side already.
    pub fn escape(&self) -> Option<&[f64]> {
        self.ending.is_escaping.then_some(&self.proposal.direction)
    }

    /// One pass at the present point.
    fn measure(&mut self) -> Result<()> {
        self.smooth.resize(self.at.theta.len(), 0.0);
        let value = self.objective.evaluate_smooth(&self.at.theta, &mut self.smooth)?;
        self.settle(value);
        Ok(())
    }

    fn settle(&mut self, value: f64) {
        (self.at.value, self.at.gradient) = (value, copy(&self.smooth));
        self.objective.coordinates.add_kinks(&self.at.theta, &mut self.at.gradient);
    }

    fn rebuild(&mut self, rough: bool) -> Result<()> {
        let had_span = self.local.span.is_some();
        self.local.rebuild(self.objective, (&self.at, &self.smooth), self.accuracy.tolerance(), self.caution, rough)?;
        self.leg = Leg::new(rough);
        if let Some(span) = self.local.span.as_ref().filter(|_| !had_span) {
            self.at.theta.chunks_mut(self.objective.coordinates.width()).for_each(|output| span.rows.project(output));
            self.measure()?;
        }
        Ok(())
    }

    /// Moves along the proposal `from` the present theta. Returns the share of it that was taken, which is 0 if no lower point was found.
    fn advance(&mut self, from: &[f64]) -> Result<f64> {
        let direction = std::mem::take(&mut self.proposal.direction);
        let (task, kinks) = (self.objective.resident.task.clone(), &self.objective.coordinates.kinks);
        // The kinks lie below the chord over the whole step, so its slope stands for theirs.
        let steps = kinks.iter().cycle().zip(from).zip(&direction);
        let chord: f64 = steps.map(|((kink, &from), &step)| kink.change(from, from + step)).sum();
        let line = Line {
            value: self.at.value,
            slope: dot(&self.smooth, &direction) + chord,
            noise: Progress::NOISE * self.at.value + 8.0 * (self.rounding_floor() * self.at.value).sqrt(),
            longest: if kinks.is_empty() { 1e6 } else { 1.0 },
        };
        let shifts = !kinks.is_empty() && task.outputs() > 1 && self.local.form() != Form::Whole;
        let length = match task.loss.link() {
            Link::Log => self.local.curvature.safe_length(self.objective, from, &direction),
            _ => 1.0,
        };
        let probe = |length: f64| {
            let (theta, mut smooth) =
                (combined(from, &direction, |from, step| from + length * step), zeros(from.len()));
            let value = self.objective.evaluate_smooth(&theta, &mut smooth)?;
            let slope = dot(&smooth, &direction) + chord;
            Ok(((theta, smooth, value, length), value, slope))
        };
        let found = if line.slope < 0.0 { line.search(length, probe)? } else { None };
        self.at.iteration += 1;
        let Some((mut theta, mut smooth, mut value, length)) = found else { return Ok(0.0) };

        if shifts {
            let (map, before) = (&self.objective.coordinates, theta.clone());
            kinked::shift_classes(self.objective, &mut theta);
            value += map.penalty(&theta) - map.penalty(&before);
            (0..theta.len()).for_each(|at| smooth[at] += map.penalties[at % map.width()] * (theta[at] - before[at]));
        }
        let step = difference(&theta, from);
        if self.caution.blur > 0.0 {
            self.caution.blur =
                self.local.curvature.reach(self.objective, &step).max(self.caution.blur / 4.0).max(1e-300);
        }
        self.local.memory.push(step, difference(&smooth, &self.smooth), Memory::depth(&task));
        (self.at.theta, self.smooth) = (theta, smooth);
        self.settle(value);
        Ok(if self.at.theta == from { 0.0 } else { length })
    }

    /// The excess of J over its optimum that rounding alone causes here.
    fn rounding_floor(&self) -> f64 {
        let outputs = self.at.theta.chunks(self.objective.coordinates.width()).zip(&self.local.curvature.means);
        outputs.enumerate().map(|(output, (theta, mean))| mean * self.objective.rounding_floor(output, theta)).sum()
    }
}

impl Method for Newton<'_, '_, '_> {
    fn position(&self) -> &Iterate {
        &self.at
    }

    fn start(&mut self, rule: &StopRule) -> Result<Steps> {
        let stop = if self.at.value.is_finite() { self.assess(rule)? } else { None };
        let progress = Progress::at(&self.at);
        Ok(Steps { stop: stop.or(rule.check(&progress)), progress: vec![progress] })
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let before = self.at.clone();
        let length = self.advance(&before.theta)?;
        self.review(length, before.value)?;
        let stop = self.assess(rule)?;
        // A step that was not taken says nothing of convergence.
        let progress = if length > 0.0 { Progress::between(&before, &self.at) } else { Progress::at(&self.at) };
        Ok(Steps { stop: stop.or(rule.check(&progress)), progress: vec![progress] })
    }
}
