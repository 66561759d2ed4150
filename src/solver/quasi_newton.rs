//! Solver `auto`: a proximal quasi-Newton method. L-BFGS runs around an approximate Hessian, every step
//! follows the gradient of all of J, and it stops when a duality gap shows that J is near its optimum.

use super::Method;
use super::convergence::{Accuracy, Evidence, Polish, reason};
use super::memory::Memory;
use super::schedule::{Patience, Renewal, Schedule};
use super::steps::{Move, minimise_parabolas, propose, search};
use crate::objective::{Audit, Composite, Hessian, HessianRequest, Point, Profile, ScoreIndex, Step, Suspicion};
use crate::problem::vector::norm;
use crate::problem::{Iterate, Progress, Steps, Stop, StopRule};
use crate::{Error, Result};

/// A step that had to be cut below this fraction has overshot, and raises the damping by `DAMPING_RISE`,
/// or from none to `FIRST_DAMPING`. A full step lowers it by `DAMPING_FALL`.
const OVERSHOT: f64 = 0.25;
const FIRST_DAMPING: f64 = 1.0 / 16.0;
const DAMPING_RISE: f64 = 8.0;
const DAMPING_FALL: f64 = 2.0;
/// A step that lowers J by less than this fraction leaves the curvature as it was.
const SHORT_STEP: f64 = 1e-6;
/// While steps lower J by more than this fraction, the curvature has not settled, and nor has the rate of convergence.
const LONG_STEP: f64 = 1e-2;
/// What an audit costs, in passes, at the most.
const AUDIT_COST: f64 = 3.0;
/// A bound is within reach of a few more steps if it exceeds the tolerance by no more than this factor.
const BOUND_REACH: f64 = 1e4;
/// The bound holds until the curvature has drifted by this fraction.
const BOUND_DRIFT: f64 = 0.8;
/// Separation is looked for once steps gain less than this fraction of J, before the Hessian turns singular.
const FLAT: f64 = 1e-11;
/// After an audit that gave no gap, the next waits until the predicted decrease is this many times smaller.
const AUDIT_DELAY: f64 = 10.0;
/// Leaving some scores out of the Hessian can expose others. It is done at most this often at one point.
const MOST_EXCLUSIONS: usize = 4;
/// After this many line searches in a row that found no lower point, a fit has stalled.
const MOST_FAILURES: usize = 3;
/// An interpolated gradient is confirmed by a pass once its error may be this many times that of a pass.
const MOST_INTERPOLATION_ERROR: f64 = 4.0;
/// The most steps that are taken after convergence.
const POLISHING_STEPS: usize = 12;

pub(crate) struct QuasiNewton<'s, O: Composite + ?Sized, H: Hessian<O>> {
    objective: &'s mut O,
    hessian: &'s mut H,
    accuracy: Accuracy,
    at: Point,
    step: Step,
    /// One for each subproblem.
    memories: Vec<Memory>,
    schedule: Schedule,
    patience: Patience,
    /// The Levenberg-Marquardt damping that steps have shown a need for.
    damping: f64,
    /// What the present Hessian was made for.
    request: HessianRequest,
    /// The factor by which the last audit of this Hessian exceeded the predicted decrease.
    audit_factor: f64,
    /// The iteration from which scores may be left out of the Hessian again, and how often they have been at this point.
    exclusions: (usize, usize),
    /// The line searches in a row that have found no lower point.
    failures: usize,
    was_flat: bool,
    /// The error of the gradient at `at`, relative to that of a pass.
    interpolation_error: f64,
    value_noise: f64,
    /// Once converged: the reason, and the polishing steps that are left.
    polishing: Option<(Stop, usize)>,
    /// Whether convergence rests on an assumption about the curvature, rather than on a bound.
    pub is_estimate: bool,
}

/// What comes next.
enum Decision {
    Step,
    Stop(Stop),
    /// The Hessian or the gradient has changed, so the step is proposed anew.
    Reconsider,
}

impl<'s, O: Composite + ?Sized, H: Hessian<O>> QuasiNewton<'s, O, H> {
    /// The `hessian` may be one that an earlier fit has left. If the start `is_far` from the optimum, the first one is rough.
    pub fn new(objective: &'s mut O, hessian: &'s mut H, accuracy: Accuracy, at: Point, is_far: bool) -> Self {
        let damping = if is_far { objective.initial_damping() } else { 0.0 };
        Self {
            memories: at.values.iter().map(|_| Memory::default()).collect(),
            request: HessianRequest {
                damping,
                is_rough: is_far && !objective.is_quadratic(),
                ..HessianRequest::default()
            },
            step: Step::default(),
            schedule: Schedule::inherited(),
            patience: Patience::new(),
            audit_factor: 1.0,
            exclusions: (0, 0),
            failures: 0,
            was_flat: false,
            interpolation_error: 1.0,
            value_noise: 0.0,
            polishing: None,
            is_estimate: false,
            objective,
            hessian,
            accuracy,
            at,
            damping,
        }
    }

    pub fn into_point(self) -> Point {
        self.at
    }

    fn profile(&self) -> Profile {
        self.hessian.profile().expect("the Hessian is made before the first step")
    }

    /// One pass at `theta`, which takes the place of the present point.
    fn evaluate(&mut self, theta: Vec<f64>) -> Result<Decision> {
        let iteration = self.at.iterate.iteration;
        self.at = self.objective.point(theta)?;
        self.at.iterate.iteration = iteration;
        self.interpolation_error = 1.0;
        Ok(Decision::Reconsider)
    }

    fn raise_precision(&mut self) -> Result<Decision> {
        self.objective.raise_precision();
        self.patience = Patience::new();
        self.failures = 0;
        self.evaluate(self.at.theta().to_vec())
    }

    fn renew(&mut self, renewal: Renewal, damping: f64, excluded: Vec<ScoreIndex>) -> Result<Decision> {
        let is_rough = renewal == Renewal::Refresh { is_rough: true };
        if damping < self.request.damping || renewal == Renewal::Upgrade || !excluded.is_empty() {
            self.patience.forget_shortfalls();
        }
        self.request = HessianRequest { damping, is_rough, is_upgrade: renewal == Renewal::Upgrade, excluded };
        let projected = self.hessian.update(self.objective, &self.at, &self.request)?;
        self.schedule.renewed(&renewal);
        self.audit_factor = 1.0;
        // A part of the Hessian needs what steps have taught of the rest.
        if self.profile().is_complete || self.at.smooth.is_some() && self.profile().passes > 0.0 {
            self.memories.iter_mut().for_each(|memory| memory.0.clear());
        }
        projected.map_or(Ok(Decision::Reconsider), |theta| self.evaluate(theta))
    }

    fn refresh(&mut self, damping: f64) -> Result<Decision> {
        self.renew(Renewal::Refresh { is_rough: false }, damping, Vec::new())
    }

    /// Proposes the next step, or says why there is no need.
    fn prepare(&mut self, rule: &StopRule) -> Result<Option<Stop>> {
        if self.hessian.profile().is_none() {
            self.renew(Renewal::Refresh { is_rough: self.request.is_rough }, self.damping, Vec::new())?;
        }
        let suspicion = self.routine_suspicion();
        if self.hessian.is_unbounded(self.objective, &self.at, suspicion)? {
            return Ok(Some(Stop::NoOptimum));
        }
        let mut is_new_point = true;
        loop {
            let profile = self.profile();
            self.step = propose(self.objective, self.hessian, &profile, &self.at, &self.memories)?;
            let decision = match self.step.needs_more_variables && self.schedule.age > 0 {
                true => self.refresh(self.damping)?,
                false => self.decide(rule, &profile, std::mem::take(&mut is_new_point))?,
            };
            match decision {
                Decision::Step => return Ok(None),
                Decision::Stop(stop) => return Ok(Some(stop)),
                Decision::Reconsider => {}
            }
        }
    }

    /// A search for separation is due when J first turns flat, and now and then in a long fit: rare
    /// classes that can only just be separated let J creep down for ever.
    fn routine_suspicion(&mut self) -> Suspicion<'static> {
        let is_flat = self.step.decreases.first().is_some_and(|&last| last < FLAT * self.at.iterate.value);
        let has_turned_flat = is_flat && !std::mem::replace(&mut self.was_flat, true);
        let is_overdue = (self.at.iterate.iteration + 1).is_multiple_of(Patience::long_time(&self.profile()));
        if has_turned_flat || is_overdue { Suspicion::Ending } else { Suspicion::Routine }
    }

    fn decide(&mut self, rule: &StopRule, profile: &Profile, is_new_point: bool) -> Result<Decision> {
        let tolerance = self.accuracy.tolerance;
        let noises = self.hessian.noise(self.objective, &self.at);
        let bounds = self.hessian.gap_bounds(self.objective, &self.at);
        let of_subproblem = |k: usize| Evidence {
            value: self.at.values[k],
            bound: bounds[k],
            decrease: self.audit_factor * self.step.decreases[k],
            margin: profile.margin,
            noise: noises[k],
        };
        let evidence = Vec::from_iter((0..noises.len()).map(of_subproblem));
        self.value_noise = noises.iter().map(|noise| noise.value).sum();
        if let Some((stop, left)) = &mut self.polishing {
            let least_decrease = self.accuracy.polish.least_decrease() * self.at.values[0];
            let is_polished = self.step.decreases[0] <= noises[0].floor.max(least_decrease);
            *left -= 1;
            return Ok(if is_polished || *left == 0 || self.failures > 0 {
                Decision::Stop(*stop)
            } else {
                Decision::Step
            });
        }

        let has_converged = |own: &Evidence| own.shortfall(tolerance) <= 1.0;
        let is_coarse = self.objective.can_raise_precision();
        if evidence.iter().all(has_converged) {
            return if is_coarse && !evidence.iter().all(|own| own.is_clear_of_noise(tolerance)) {
                self.raise_precision()
            } else if self.interpolation_error > MOST_INTERPOLATION_ERROR {
                self.evaluate(self.at.theta().to_vec())
            } else {
                self.confirm(rule, profile, evidence)
            };
        }
        let shortfall = evidence.iter().map(|own| own.shortfall(tolerance)).fold(0.0, f64::max);
        if is_new_point {
            self.schedule.note_shortfall(shortfall);
            // Where nothing bounds the distance, the predicted decrease still shows progress.
            let distance = if shortfall.is_finite() { shortfall } else { self.step.decreases[0] };
            self.patience.observe(self.at.iterate.value, self.value_noise, distance);
        }
        if is_coarse && evidence.iter().all(|own| has_converged(own) || own.is_lost_in_noise(tolerance)) {
            return self.raise_precision();
        }
        // A subproblem that has converged waits for the others.
        let size = self.step.direction.len() / evidence.len();
        self.step
            .direction
            .chunks_mut(size)
            .zip(&evidence)
            .filter(|own| has_converged(own.1))
            .for_each(|own| own.0.fill(0.0));
        self.step_unless_stalled(rule, profile)
    }

    /// The predicted decrease is small. That proves nothing until the rows of the Hessian bear it out.
    fn confirm(&mut self, rule: &StopRule, profile: &Profile, mut evidence: Vec<Evidence>) -> Result<Decision> {
        let tolerance = self.accuracy.tolerance;
        // The bound leans on the Hessian for the intercepts, which no ridge holds.
        let has_curvature = !self.objective.is_quadratic() && evidence[0].bound < evidence[0].value;
        if has_curvature
            && evidence[0].is_bounded(tolerance)
            && self.hessian.drift(self.objective, self.at.theta(), 0.0) > BOUND_DRIFT
        {
            evidence[0].bound = evidence[0].value;
        }
        self.is_estimate = !evidence.iter().all(|own| own.is_bounded(tolerance));
        if self.is_estimate {
            let no_memories = Vec::from_iter(evidence.iter().map(|_| Memory::default()));
            let newton = match self.memories.iter().all(|memory| memory.0.is_empty()) {
                true => None,
                false => Some(propose(self.objective, self.hessian, profile, &self.at, &no_memories)?),
            };
            let gaps = match self.hessian.audit(self.objective, &self.at, newton.as_ref().unwrap_or(&self.step)) {
                Audit::Gaps(gaps) => gaps,
                Audit::Infeasible(scores) => {
                    // More steps are of use only if they can bring the bound within reach.
                    let waste =
                        if evidence[0].is_bounded(BOUND_REACH * tolerance) { AUDIT_COST } else { f64::INFINITY };
                    let direction = newton.map_or_else(|| self.step.direction.clone(), |step| step.direction);
                    return self.distrust(rule, profile, (scores, &direction), waste);
                }
            };
            evidence
                .iter_mut()
                .zip(&gaps)
                .for_each(|(own, &gap)| own.decrease = gap.max(own.decrease / self.audit_factor));
            if !evidence.iter().all(|own| own.shortfall(tolerance) <= 1.0) {
                let factors =
                    evidence.iter().zip(&self.step.decreases).map(|(own, predicted)| own.decrease / predicted);
                self.audit_factor =
                    factors.fold(1.0, f64::max).min(profile.margin.max(AUDIT_DELAY * self.audit_factor));
                return self.after_failed_audit(rule, profile, AUDIT_COST);
            }
        }
        if self.hessian.is_unbounded(self.objective, &self.at, Suspicion::Ending)? {
            return Ok(Decision::Stop(Stop::NoOptimum));
        }
        let stop = reason(&evidence, tolerance);
        // Smooth least squares has a better way to its last digits.
        if self.accuracy.polish == Polish::None || self.objective.is_quadratic() && self.at.smooth.is_none() {
            return Ok(Decision::Stop(stop));
        }
        self.polishing = Some((stop, POLISHING_STEPS));
        Ok(Decision::Reconsider)
    }

    fn is_hessian_current(&self) -> bool {
        self.schedule.age == 0 && self.request.damping == 0.0
    }

    /// Whether a new Hessian, without damping, would differ from this one by more than its sample.
    fn can_improve_hessian(&self) -> bool {
        !self.is_hessian_current() && (!self.objective.is_quadratic() || self.at.smooth.is_some())
    }

    /// Steps on, or makes a new Hessian, after an audit that counts as a `waste` of so many passes.
    fn after_failed_audit(&mut self, rule: &StopRule, profile: &Profile, waste: f64) -> Result<Decision> {
        if self.can_improve_hessian() && (self.schedule.waste(profile, waste) || self.failures > 0) {
            return self.refresh(0.0);
        }
        self.patience.observe(self.at.iterate.value, self.value_noise, self.step.decreases[0] / self.at.iterate.value);
        self.step_unless_stalled(rule, profile)
    }

    /// The curvature of some `scores` would not survive the step. If the Hessian is current, they lie so far out
    /// that they hide the other rows, or nothing holds them back at all.
    fn distrust(
        &mut self,
        rule: &StopRule,
        profile: &Profile,
        (mut scores, newton): (Vec<ScoreIndex>, &[f64]),
        waste: f64,
    ) -> Result<Decision> {
        if self.is_hessian_current() {
            scores.extend(&self.request.excluded);
            scores.sort_unstable();
            if self.hessian.is_unbounded(self.objective, &self.at, Suspicion::Moving(&scores, newton))? {
                return Ok(Decision::Stop(Stop::NoOptimum));
            }
            if self.at.iterate.iteration >= self.exclusions.0 && self.exclusions.1 < MOST_EXCLUSIONS {
                self.exclusions.1 += 1;
                return self.renew(Renewal::Refresh { is_rough: false }, 0.0, scores);
            }
        }
        self.audit_factor *= AUDIT_DELAY;
        self.after_failed_audit(rule, profile, waste)
    }

    /// Where steps have stopped helping, it tries more precision, a new Hessian and a better preconditioner before it gives up.
    fn step_unless_stalled(&mut self, rule: &StopRule, profile: &Profile) -> Result<Decision> {
        let is_coarse = self.objective.can_raise_precision();
        if !self.patience.has_run_out(profile) && self.failures < if is_coarse { 1 } else { MOST_FAILURES } {
            return Ok(Decision::Step);
        }
        if is_coarse {
            return self.raise_precision();
        }
        let can_retry = self.can_improve_hessian() && self.patience.take_second_chance();
        if can_retry || profile.upgrade_cost.is_some() {
            self.failures = 0;
            self.patience.restart();
            return if can_retry { self.refresh(0.0) } else { self.renew(Renewal::Upgrade, self.damping, Vec::new()) };
        }
        if self.interpolation_error > MOST_INTERPOLATION_ERROR {
            return self.evaluate(self.at.theta().to_vec());
        }
        Ok(Decision::Stop(match self.hessian.is_unbounded(self.objective, &self.at, Suspicion::Ending)? {
            true => Stop::NoOptimum,
            false => Stop::Stalled { gradient: norm(&self.at.iterate.gradient) / rule.gradient_unit },
        }))
    }

    /// Takes the proposed step, and returns what it did to J.
    fn advance(&mut self) -> Result<Progress> {
        let profile = self.profile();
        let direction = std::mem::take(&mut self.step.direction);
        let is_parabola = self.objective.is_quadratic() && self.at.smooth.is_none();
        let Move { point, length, passes, has_cancelled } = match is_parabola {
            true => minimise_parabolas(self.objective, &profile, &self.at, direction, &mut self.memories)?,
            false => search(self.objective, &profile, (&self.at, self.value_noise), &direction, &mut self.memories[0])?,
        };
        self.at.iterate.iteration += 1;
        self.exclusions.1 = 0;
        self.failures = if point.is_some() { 0 } else { self.failures + 1 };
        let progress = match point {
            Some(mut point) => {
                point.iterate.iteration = self.at.iterate.iteration;
                let progress = Progress::between(&self.at.iterate, &point.iterate);
                self.at = point;
                progress
            }
            // A step that was not taken says nothing of convergence.
            None => {
                self.memories.iter_mut().for_each(|memory| memory.0.clear());
                Progress::at(&self.at.iterate)
            }
        };
        if is_parabola {
            let error = (1.0 - length).abs() * self.interpolation_error + length.abs();
            self.interpolation_error = if has_cancelled { f64::INFINITY } else { error };
        }
        self.review(&profile, length, passes, progress.decrease)?;
        Ok(progress)
    }

    /// Adjusts the damping to how far the step went, and makes a new Hessian if one is due.
    fn review(&mut self, profile: &Profile, length: f64, passes: usize, decrease: f64) -> Result<()> {
        let is_curved = !self.objective.is_quadratic() && self.polishing.is_none();
        let has_overshot = is_curved && length < OVERSHOT;
        let were_excluded = !self.request.excluded.is_empty();
        if has_overshot && were_excluded {
            // Those scores do hold the optimum back, so Newton's own steps get a turn, for longer each time.
            self.exclusions.0 = self.at.iterate.iteration + self.at.iterate.iteration / 4 + 1;
        } else if has_overshot && self.step.decreases[0] > self.value_noise && profile.passes > 0.0 {
            self.damping = if self.damping > 0.0 { (DAMPING_RISE * self.damping).min(1.0) } else { FIRST_DAMPING };
        } else if length >= 1.0 {
            self.damping /= DAMPING_FALL * length;
        }
        if is_curved && decrease > LONG_STEP {
            self.schedule.forget_rate();
        }
        let drift =
            || (decrease > SHORT_STEP).then(|| self.hessian.drift(self.objective, self.at.theta(), self.damping));
        let renewal = self.schedule.after_step(profile, passes, is_curved.then_some(drift));
        let must_refresh = has_overshot && (were_excluded || self.failures > 0 || self.damping > self.request.damping);
        let renewal = renewal.or(must_refresh.then_some(Renewal::Refresh { is_rough: false }));
        if let Some(renewal) = renewal.filter(|_| self.polishing.is_none()) {
            self.renew(renewal, self.damping, Vec::new())?;
        }
        Ok(())
    }

    /// Ends an iteration. An interruption leaves the point that was reached.
    fn finish_iteration(&mut self, progress: Result<Progress>, rule: &StopRule) -> Result<Steps> {
        let outcome = progress.and_then(|progress| match rule.check(&progress) {
            Some(Stop::Diverged) => Ok((progress, Some(Stop::Diverged))),
            _ => Ok((progress, self.prepare(rule)?)),
        });
        let (progress, stop) = match outcome {
            Err(Error::Interrupted) => (Progress::at(&self.at.iterate), Some(Stop::Interrupted)),
            outcome => outcome?,
        };
        let progress = Progress { value: self.at.iterate.value, ..progress };
        // A limit that ends the polishing does not undo the convergence.
        let by_rule = rule.check(&progress).map(|stop| self.polishing.map_or(stop, |polishing| polishing.0));
        Ok(Steps { stop: stop.or(by_rule), progress: vec![progress] })
    }
}

impl<O: Composite + ?Sized, H: Hessian<O>> Method for QuasiNewton<'_, O, H> {
    fn position(&self) -> &Iterate {
        &self.at.iterate
    }

    fn start(&mut self, rule: &StopRule) -> Result<Steps> {
        self.finish_iteration(Ok(Progress::at(&self.at.iterate)), rule)
    }

    fn step(&mut self, rule: &StopRule) -> Result<Steps> {
        let progress = self.advance();
        self.finish_iteration(progress, rule)
    }
}
