//! When to make the Hessian anew, when to move on to a better one, and when steps have stopped helping.
//!
//! All costs are in passes. The rule is that of ski rental: pay for a remedy once doing without has cost as much.

use super::convergence::LARGEST_FLOOR;
use crate::objective::Profile;

/// A Hessian whose curvature has drifted by this fraction is as stale as any. Less drift soon disappears
/// beside the error of sampling, so its waste falls with the fourth power.
const STALE_DRIFT: f64 = 0.3;
/// A new Hessian also costs what steps have taught, and the scores that it is made from.
const RESTART_COST: f64 = 2.0;
/// After this much drift, the next Hessian will soon be outdated too.
const ROUGH_DRIFT: f64 = 0.4;
/// A fit is slow once it has taken twice the passes that were expected, and this many more.
const SPARE_PASSES: f64 = 4.0;
/// The rate of convergence is trusted after this many steps, and after this fraction of the cost that is at stake.
const LEAST_STEPS: f64 = 8.0;
const TRIAL_FRACTION: f64 = 1.0 / 16.0;
/// The steps without progress after which a fit has stalled. With only part of the Hessian, the gradient
/// rises and falls on the way, so it takes more.
const COMPLETE_PATIENCE: usize = 6;
const PARTIAL_PATIENCE: usize = 200;
/// After this many times the patience, only a fall of J counts as progress.
const LONGEST_PLATEAU: usize = 16;
/// A distance is a new record if it is below this fraction of the last.
const RECORD: f64 = 0.9;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Renewal {
    Refresh { is_rough: bool },
    Upgrade,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// The steps since the Hessian was made.
    pub age: usize,
    /// The passes that a new one would have saved since then.
    waste: f64,
    drift: f64,
    /// The passes spent on this rung of the ladder.
    spent: f64,
    /// Before each step on this rung, the least factor so far by which the distance had still to fall.
    shortfalls: Vec<f64>,
}

impl Schedule {
    /// For a Hessian that was made at some earlier point.
    pub fn inherited() -> Self {
        Self { age: 1, ..Self::default() }
    }

    pub fn renewed(&mut self, renewal: &Renewal) {
        let before = std::mem::take(self);
        if *renewal != Renewal::Upgrade {
            *self = Self { spent: before.spent, shortfalls: before.shortfalls, ..Self::default() };
        }
    }

    pub fn note_shortfall(&mut self, shortfall: f64) {
        self.shortfalls.push(self.shortfalls.last().map_or(shortfall, |last| last.min(shortfall)));
    }

    /// Steps so far say nothing of the rate to come.
    pub fn forget_rate(&mut self) {
        self.shortfalls.clear();
    }

    /// Counts `passes` as wasted, and returns whether a new Hessian would have cost less by now.
    pub fn waste(&mut self, profile: &Profile, passes: f64) -> bool {
        self.waste += passes;
        self.waste >= profile.cost + RESTART_COST
    }

    /// The steps that are still needed at the present rate. The first steps gain the most, so only the later half counts.
    fn remaining_steps(&self) -> f64 {
        let half = self.shortfalls.len() / 2;
        match self.shortfalls[..] {
            [_, .., last] => half as f64 * last.ln() / (self.shortfalls[self.shortfalls.len() - 1 - half] / last).ln(),
            _ => f64::INFINITY,
        }
    }

    /// What to do after a step that took so many `passes`. For a curvature that changes, `drift` measures
    /// it, unless the step was too short to have changed it.
    pub fn after_step(
        &mut self,
        profile: &Profile,
        passes: usize,
        drift: Option<impl FnOnce() -> Option<f64>>,
    ) -> Option<Renewal> {
        self.age += 1;
        self.spent += passes as f64;
        let usual = 2.0 * profile.passes + SPARE_PASSES;
        if let Some(cost) = profile.upgrade_cost {
            let is_rate_known = self.shortfalls.len() as f64 > LEAST_STEPS.max(TRIAL_FRACTION * cost);
            if self.spent > usual + cost || is_rate_known && self.remaining_steps() > cost {
                return Some(Renewal::Upgrade);
            }
        }
        let drift = drift?;
        // The drift is measured only as often as it could matter.
        if self.age.is_multiple_of((profile.cost / profile.stale_waste).max(1.0) as usize) || profile.is_rough {
            self.drift = drift().unwrap_or(self.drift);
        }
        // Drift goes by the rows of most curvature, and misses a direction that only the others hold.
        let is_slow = profile.is_complete && self.age as f64 > usual;
        let waste = profile.stale_waste * (self.drift / STALE_DRIFT).min(1.0).powi(4) + f64::from(is_slow);
        let is_due = self.waste(profile, waste) && self.remaining_steps() > profile.cost + RESTART_COST;
        (is_due || profile.is_rough).then_some(Renewal::Refresh { is_rough: self.drift > ROUGH_DRIFT })
    }
}

/// Watches whether steps still help.
pub(super) struct Patience {
    lowest_value: f64,
    least_shortfall: f64,
    /// The steps since either of those fell, and since J did.
    idle: usize,
    plateau: usize,
    has_retried: bool,
}

impl Patience {
    pub fn new() -> Self {
        Self { lowest_value: f64::INFINITY, least_shortfall: f64::INFINITY, idle: 0, plateau: 0, has_retried: false }
    }

    pub fn restart(&mut self) {
        *self = Self { lowest_value: self.lowest_value, has_retried: self.has_retried, ..Self::new() };
    }

    /// A stall gets one second chance for each time that J has clearly fallen.
    pub fn take_second_chance(&mut self) -> bool {
        !std::mem::replace(&mut self.has_retried, true)
    }

    pub fn limit(profile: &Profile) -> usize {
        if profile.is_complete { COMPLETE_PATIENCE } else { PARTIAL_PATIENCE }
    }

    /// The steps after which a fit that is still going has taken suspiciously long.
    pub fn long_time(profile: &Profile) -> usize {
        LONGEST_PLATEAU * Self::limit(profile)
    }

    /// Shortfalls under another Hessian cannot be compared with those so far.
    pub fn forget_shortfalls(&mut self) {
        self.least_shortfall = f64::INFINITY;
    }

    /// Notes the point that a step has reached, where J has this `value` with this `noise`.
    pub fn observe(&mut self, value: f64, noise: f64, shortfall: f64) {
        self.idle += 1;
        self.plateau += 1;
        // A J that has all but vanished can creep on for ever.
        if value < self.lowest_value - noise.max(LARGEST_FLOOR) {
            *self = Self { lowest_value: value, ..Self::new() };
        }
        if shortfall < RECORD * self.least_shortfall {
            (self.least_shortfall, self.idle) = (shortfall, 0);
        }
    }

    pub fn has_run_out(&self, profile: &Profile) -> bool {
        self.idle >= Self::limit(profile) || self.plateau >= Self::long_time(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIAGONAL: Profile = Profile {
        is_complete: false,
        is_rough: false,
        is_unscaled: false,
        margin: 1.0,
        cost: 12.0,
        stale_waste: 6.0,
        passes: 0.0,
        upgrade_cost: Some(160.0),
        memory: 1,
    };

    /// The step at which the schedule first asks for something, if it does before the shortfall reaches 1.
    fn first_renewal(rate: f64, drift: f64) -> Option<(usize, Renewal)> {
        let mut schedule = Schedule::default();
        let shortfalls = std::iter::successors(Some(1e12), |last| Some(last * rate)).take_while(|&own| own > 1.0);
        shortfalls.enumerate().find_map(|(step, shortfall)| {
            schedule.note_shortfall(shortfall);
            Some((step + 1, schedule.after_step(&DIAGONAL, 1, Some(|| Some(drift)))?))
        })
    }

    #[test]
    fn a_rate_that_cannot_beat_the_next_preconditioner_is_given_up_early() {
        // These rates take 124 and 263 steps.
        assert_eq!([0.8, 0.9].map(|rate| first_renewal(rate, 0.0)), [None, Some((11, Renewal::Upgrade))]);
    }

    #[test]
    fn more_drift_brings_a_new_hessian_sooner() {
        let found = [0.01, 0.25, 0.5].map(|drift| first_renewal(0.5, drift));
        let refresh = |step, is_rough| Some((step, Renewal::Refresh { is_rough }));
        // From the second step on, each wastes 2.9 or 6 passes, and a new Hessian costs 14.
        assert_eq!(found, [None, refresh(6, false), refresh(4, true)]);
    }

    #[test]
    fn noise_is_no_progress() {
        let complete = Profile { is_complete: true, ..DIAGONAL };
        let mut patience = Patience::new();
        let stalls = |step: usize| {
            patience.observe(1.0 - 1e-9 * step as f64, 1e-6, 50.0);
            patience.has_run_out(&complete)
        };
        assert_eq!((0..20).position(stalls), Some(COMPLETE_PATIENCE));
    }
}
