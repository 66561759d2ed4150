//! Before each step: whether the precision still serves, and whether the fit is done.

use std::f64::consts::LN_2;

use super::Newton;
use super::course::Leg;
use crate::Result;
use crate::data::Precision;
use crate::engine::DeviceKind;
use crate::objective::{Audit, Form};
use crate::problem::vector::norm;
use crate::problem::{Link, Stop, StopRule};
use crate::solver::Accuracy;

impl Newton<'_, '_, '_> {
    /// An upper estimate of J minus its optimum.
    fn distance(&self) -> f64 {
        let gain = self.proposal.gain;
        match self.local.form() {
            Form::Whole if self.objective.is_quadratic() => 4.0 * gain,
            Form::Whole => Audit::STALE * gain,
            // Classes that are often confused move together more easily than their blocks suggest.
            // The longer a fit takes, the more so.
            Form::ByOutput | Form::Shared => {
                let most = self.ending.recent.iter().fold(gain, |most, gain| gain.max(most));
                // A shift of all classes, which the blocks resist, can free one of them to trade a feature for a like one.
                let bound = |least| self.objective.distance_bound(&self.at.gradient, least);
                let of_kinks = self.local.least_curvature().map_or(0.0, bound);
                of_kinks.max(most * (self.at.iteration as f64 / 5.0).powi(2).max(10.0))
            }
            Form::Diagonal => gain + self.bound(),
        }
    }

    /// What can still be gained, whatever the model is worth. No penalty holds the intercepts, so they go by their own curvature.
    pub(super) fn bound(&self) -> f64 {
        let (gradient, width) = (&self.at.gradient, self.objective.coordinates.width());
        let intercepts = gradient[width - 1..].iter().step_by(width).zip(&self.local.curvature.means);
        let of_intercepts: f64 =
            intercepts.map(|(slope, mean)| slope * slope / mean.max(f64::MIN_POSITIVE) / 2.0).sum();
        self.objective.distance_bound(gradient, 0.0) + Audit::STALE * of_intercepts
    }

    /// Whether every row is on the right side of the boundary, with nothing to hold the coefficients back.
    fn is_separated(&self) -> bool {
        let task = &self.objective.resident.task;
        // A row on the wrong side has a loss of at least ln 2.
        let is_right = |share: f64| share == 0.0 || self.at.value < LN_2 * share;
        let mut shares = (0..task.data.rows()).map(|row| task.data.weight(row) / task.data.rows() as f64);
        task.loss.classifies()
            && self.objective.definition.penalty.is_zero()
            && task.whole.map_or_else(|| shares.all(is_right), |whole| is_right(whole.least_share))
    }

    /// Whether it has taken many times the steps that any optimum needs. With no penalty, rare classes
    /// that can only just be separated let J creep down for ever.
    fn is_creeping(&self) -> bool {
        self.objective.resident.task.loss.classifies()
            && self.objective.definition.penalty.is_zero()
            && self.at.iteration >= if self.local.form() == Form::Whole { 150 } else { 2000 }
    }

    fn audit(&self) -> Audit {
        let audit = self.local.curvature.audit(self.objective, &self.at.theta, &self.proposal.direction, self.caution);
        Audit { is_escaping: audit.is_escaping && self.objective.resident.task.loss.link() != Link::Identity, ..audit }
    }

    fn go_on_in_f64(&mut self) -> Result<()> {
        self.objective.precision = Precision::F64;
        self.leg = Leg { steps: self.leg.steps.min(1), is_rough: self.leg.is_rough, ..Leg::default() };
        self.measure()
    }

    /// Chooses the next direction, or says why there is no need. Where the present sample or
    /// precision has given all that it can, a better one takes over.
    pub(super) fn assess(&mut self, rule: &StopRule) -> Result<Option<Stop>> {
        if self.is_separated() {
            return Ok(Some(Stop::NoOptimum));
        }
        loop {
            let Some(proposal) = self.local.propose(self.objective, &self.at, &self.smooth) else {
                let interrupted = self.objective.interruption.is_set();
                return Ok(Some(if interrupted { Stop::Interrupted } else { Stop::Diverged }));
            };
            self.proposal = proposal;
            let (gain, form, leg) = (self.proposal.gain, self.local.form(), &mut self.leg);
            if leg.best.is_none_or(|best| gain < best) {
                (leg.best, leg.idle) = (Some(gain), 0);
            }
            let patience = match form {
                Form::Whole => 6,
                Form::ByOutput | Form::Shared => 100,
                Form::Diagonal => 500,
            };
            let (is_fresh, is_stuck) = (leg.steps == 0, leg.is_lost || leg.idle >= patience);
            if self.proposal.wants_more && !is_fresh {
                self.rebuild(false)?;
                continue;
            }

            let single = self.objective.precision == Precision::F32;
            let tolerance = if single { Accuracy::Single } else { self.accuracy }.tolerance();
            let (distance, allowed, floor) = (self.distance(), tolerance * self.at.value, self.rounding_floor());
            let optimum =
                Stop::Optimum { distance: (distance / self.at.value.max(f64::MIN_POSITIVE)).min(tolerance), tolerance };
            let single_is_enough =
                self.accuracy == Accuracy::Single && self.local.suits_f32() && floor <= allowed / 8.0;
            // On the CPU a pass in f64 costs little more, so f32 is used only where it is safe.
            // On a GPU it is used until its noise, which an ill-conditioned Hessian magnifies, hides the way.
            let is_noisy = self.leg.idle > 0 && gain < 1e-7 * self.at.value;
            let is_unsafe = !self.local.suits_f32()
                && form != Form::Diagonal
                && (is_noisy || self.objective.resident.placement.kind != DeviceKind::Gpu);
            let is_spent = gain <= 4.0 * floor && (distance > allowed || !single_is_enough);
            // Noise can make J fall and rise for ever, through one new sample after another.
            let is_wandering = self.ending.record.is_some_and(|record| self.at.iteration > record.1 + 3 * patience);
            if single && (is_stuck || is_wandering || is_unsafe || is_spent || !single_is_enough && distance <= allowed)
            {
                self.go_on_in_f64()?;
                continue;
            }

            if let Some(left) = self.ending.polish {
                self.ending.polish = Some(left.saturating_sub(1));
                return Ok(
                    (left == 0 || self.leg.is_lost || gain <= floor.max(1e-26 * self.at.value)).then_some(optimum)
                );
            }
            // Where all other rows fit exactly, J shrinks with the escaping ones, and never seems close.
            let is_fading = distance <= tolerance.min(1e-13) && distance > 0.01 * self.at.value;
            if is_fading && self.objective.definition.penalty.is_zero() && self.audit().is_escaping {
                self.ending.is_escaping = true;
                return Ok(Some(Stop::NoOptimum));
            }
            let has_ridge = self.objective.definition.penalty.l2 > 0.0;
            // Without a ridge, the Huber loss can be flat along a direction for good, and keeps a little.
            let least_damping = if self.caution.blur > 0.0 && !has_ridge { 1e-3 } else { 1e-7 };
            // A ridge bounds the distance whatever the model is worth, and more steps may cost less than a new one.
            let is_certain = || has_ridge && self.bound() <= allowed;
            let may_step_on = has_ridge && self.is_dear() && !is_stuck;
            // A row that leaves the Huber loss's quadratic part may have been all that held some direction.
            let is_fragile = self.caution.blur > 0.0 && has_ridge && !self.local.suits_f32();
            if distance <= allowed && self.local.damping > least_damping && !is_certain() {
                if may_step_on {
                    return Ok(None);
                }
                // Damping understates the distance.
                self.caution.damping = least_damping;
                self.rebuild(false)?;
            } else if distance <= allowed && (!is_fragile || is_certain()) {
                if !self.objective.is_quadratic() {
                    let audit = self.audit();
                    let is_bounded = form != Form::Whole && !self.objective.definition.penalty.is_zero();
                    let is_doubted = audit.is_stale && !is_fresh && !is_bounded;
                    if is_doubted && !is_certain() {
                        if may_step_on {
                            return Ok(None);
                        }
                        self.rebuild(false)?;
                        continue;
                    }
                    if audit.is_escaping {
                        // One far-out row can look the same for a while. Going on tells the two apart.
                        if self.accuracy == Accuracy::Single {
                            self.accuracy = Accuracy::Double;
                            continue;
                        }
                        if self.objective.definition.penalty.is_zero() {
                            self.ending.is_escaping = true;
                            return Ok(Some(Stop::NoOptimum));
                        }
                    }
                }
                // The last digits take half as many steps again, which shows on all but the smallest problems.
                if self.accuracy != Accuracy::LastDigit
                    || self.objective.resident.task.data.rows() * self.at.theta.len() > 1 << 17
                {
                    return Ok(Some(optimum));
                }
                self.ending.polish = Some(12);
            } else if gain <= floor && !single && floor < (1e-9 * self.at.value).max(1e-20) {
                return Ok(Some(Stop::Rounding));
            } else if self.is_creeping() {
                return Ok(Some(Stop::Stalled { gradient: norm(&self.at.gradient) / rule.gradient_unit }));
            } else if !is_stuck {
                return Ok(None);
            } else if self.local.allowance.take().is_some() {
                self.rebuild(false)?;
            } else if self.can_enlarge() || !std::mem::replace(&mut self.ending.has_retried, true) {
                self.local.enlargements += 1;
                self.local.memory.clear();
                self.rebuild(false)?;
            } else {
                return Ok(Some(Stop::Stalled { gradient: norm(&self.at.gradient) / rule.gradient_unit }));
            }
        }
    }
}
