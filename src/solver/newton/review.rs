//! After each step: whether the sample, and the form of its Hessian, still serve.

use super::Newton;
use crate::Result;
use crate::data::Precision;
use crate::objective::Form;
use crate::solver::Accuracy;

impl Newton<'_, '_, '_> {
    /// Draws a new sample if the step just taken shows a need.
    pub(super) fn review(&mut self, length: f64, value_before: f64) -> Result<()> {
        let leg = &mut self.leg;
        (leg.steps, leg.is_lost) = (leg.steps + 1, length == 0.0);
        // Without a penalty J may creep down for ever, and in `f32` it seems to.
        let is_sure = self.objective.precision == Precision::F64 && !self.objective.definition.penalty.is_zero();
        let clear_fall = if is_sure { 1e-9 } else { 1e-5 };
        leg.idle = if self.at.value < value_before * (1.0 - clear_fall) { 0 } else { leg.idle + 1 };
        let record = self.ending.record.filter(|record| self.at.value >= record.0 * (1.0 - clear_fall));
        self.ending.record = record.or(Some((self.at.value, self.at.iteration)));
        self.ending.recent.insert(0, self.proposal.gain);
        self.ending.recent.truncate(2);
        let steps = leg.steps;
        if self.ending.polish.is_some() {
            return Ok(());
        }
        // A factor that is made later, once most rows have lost their curvature, tends to overshoot.
        if self.at.iteration == 1 && self.local.is_hopeless(self.objective, self.accuracy.tolerance()) {
            self.local.allowance = None;
            return self.rebuild(true);
        }
        if !self.local.is_slow && self.local.form() != Form::Whole && self.has_proved_slow() {
            match self.local.allowance.take() {
                Some(_) => self.ending.factored_from = self.at.iteration,
                None => self.local.is_slow = true,
            }
            return self.rebuild(false);
        }
        if self.objective.is_quadratic() && steps <= 2 * self.local.passes + 4 {
            return Ok(());
        }
        let has_overshot = length < 0.2 && self.local.damping < 1.0 && self.proposal.gain > 1e-11 * self.at.value;
        // A diagonal says little of how long a step should be, so its steps overshoot as a matter of course.
        if has_overshot && !self.objective.is_quadratic() && self.local.allowance.is_none() {
            // A fit that has needed damping all along needs only a little more.
            let least = if self.local.is_slow && self.local.damping > 0.0 && self.caution.blur == 0.0 {
                0.0
            } else {
                1.0 / 16.0
            };
            // Where damping has not helped, the sample is at fault too.
            self.local.enlargements += i32::from(self.local.damping > 0.0 && self.can_enlarge());
            self.caution.damping = (8.0 * self.local.damping).clamp(least, 1.0);
            self.local.memory.clear();
            return self.rebuild(false);
        }
        self.caution.damping /= if length < 1.0 { 1.0 } else { 2.0 };
        // Steps that a penalty keeps safe may be cheaper than a better model would be, or than asking whether there is one.
        let is_due = match self.local.allowance {
            Some(_) => steps.is_multiple_of(8),
            None => {
                self.objective.definition.penalty.l2 == 0.0 || !self.is_dear() || 6.0 * steps as f64 >= self.local.cost
            }
        };
        if !is_due {
            return Ok(());
        }
        let drift = self.local.curvature.drift(self.objective, &self.at.theta, self.caution);
        // Drift goes by the rows of most curvature, and misses a direction that only the others hold.
        let is_slow = steps > 2 * self.local.passes + 4 && (drift > 0.0 || self.can_enlarge());
        let is_cheap =
            self.accuracy == Accuracy::LastDigit && self.local.form() == Form::Whole && self.at.theta.len() <= 32;
        let is_overdamped = self.local.damping > (4.0 * self.caution.damping).max(1e-7) && self.caution.blur == 0.0;
        let is_outdated =
            drift > if is_cheap { 0.02 } else { 0.25 } || self.leg.is_rough && drift < 0.1 || is_overdamped;
        if is_slow || is_outdated {
            self.local.enlargements += i32::from(is_slow && self.can_enlarge());
            self.rebuild(drift > 0.4)?;
        }
        Ok(())
    }

    /// Whether a fuller form of the Hessian would pay.
    fn has_proved_slow(&mut self) -> bool {
        let limit = (2 * self.local.passes + 4).max(self.local.cost as usize / 3);
        let can_factor = self.objective.resident.task.data.columns() <= Form::MOST_COLUMNS;
        let distance = (can_factor && self.objective.is_ridge() && self.local.form() == Form::Diagonal)
            .then(|| self.bound() / (self.accuracy.tolerance() * self.at.value));
        self.at.iteration > self.ending.factored_from + limit
            || distance.is_some_and(|distance| self.ending.pace.is_too_slow(distance, limit))
    }

    /// Whether the rows are so few that the model takes all of them, and dozens of passes to make.
    pub(super) fn is_dear(&self) -> bool {
        self.local.cost > 20.0 && !self.can_enlarge()
    }

    pub(super) fn can_enlarge(&self) -> bool {
        self.local.curvature.sample.rows.len() < self.objective.resident.task.data.counted_rows()
            && self.local.enlargements < 20
    }
}
