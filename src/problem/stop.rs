//! When to stop, and why. `shaders/stop.wgsl` is the GPU's copy.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Iterate;
use super::vector::{difference, dot, norm};
use crate::{Error, Result};

/// What the stop rules and the observer see of one iteration.
#[derive(Clone, Debug)]
pub struct Progress {
    pub iteration: usize,
    pub value: f64,
    pub gradient_norm: f64,
    /// The length of the step that led here, relative to that of theta.
    pub step: f64,
    /// What that step took off J, relative to J. It is negative if J rose.
    pub decrease: f64,
    /// Theta, if it has at most [`Progress::SHORT`] entries.
    pub theta: Option<Vec<f64>>,
}

impl Progress {
    pub(crate) const SHORT: usize = 32;

    /// The share of J that rounding can explain, in `f32`.
    pub(crate) const NOISE: f64 = 1e-5;

    pub(crate) fn at(now: &Iterate) -> Self {
        Self {
            iteration: now.iteration,
            value: now.value,
            gradient_norm: norm(&now.gradient),
            step: f64::INFINITY,
            decrease: f64::INFINITY,
            theta: (now.theta.len() <= Self::SHORT).then(|| now.theta.clone()),
        }
    }

    pub(crate) fn between(before: &Iterate, now: &Iterate) -> Self {
        let step = difference(&now.theta, &before.theta);
        // A small difference of two values of J is rounding noise. The slopes at both ends of the
        // step give it without cancellation, and exactly if J is quadratic.
        let mut decrease = before.value - now.value;
        if decrease.abs() <= Self::NOISE * before.value.abs() {
            decrease = -(dot(&before.gradient, &step) + dot(&now.gradient, &step)) / 2.0;
        }
        Self {
            step: norm(&step) / norm(&now.theta).max(f64::MIN_POSITIVE),
            decrease: decrease / before.value.abs().max(f64::MIN_POSITIVE),
            ..Self::at(now)
        }
    }
}

/// One or more iterations, and the reason if the last of them is the end.
#[derive(Clone, Debug)]
pub struct Steps {
    pub progress: Vec<Progress>,
    pub stop: Option<Stop>,
}

impl Steps {
    /// Iterations that end the descent if the last of them meets `rule`.
    pub(crate) fn judged(progress: Vec<Progress>, rule: &StopRule) -> Self {
        Self { stop: progress.last().and_then(|last| rule.check(last)), progress }
    }
}

/// The thresholds of the stop rules. A tolerance of 0 turns its rule off.
#[derive(Clone, Copy, Debug)]
pub struct StopRule {
    pub max_iterations: usize,
    /// The tolerance on the gradient's norm, relative to `gradient_unit`.
    pub gradient: f64,
    pub gradient_unit: f64,
    pub step: f64,
    pub decrease: f64,
    /// J beyond this has diverged.
    pub ceiling: f64,
}

impl StopRule {
    pub(crate) fn check(&self, progress: &Progress) -> Option<Stop> {
        let &Progress { iteration, value, gradient_norm, step, decrease, .. } = progress;
        let gradient = gradient_norm / self.gradient_unit;
        if !value.is_finite() || !gradient_norm.is_finite() || value > self.ceiling {
            Some(Stop::Diverged)
        } else if self.gradient > 0.0 && gradient <= self.gradient {
            Some(Stop::Gradient { gradient, tolerance: self.gradient })
        } else if step == 0.0 {
            Some(Stop::Stalled { gradient })
        } else if step <= self.step {
            Some(Stop::Step { step, tolerance: self.step })
        } else if decrease > 0.0 && decrease <= self.decrease {
            Some(Stop::Loss { decrease, tolerance: self.decrease })
        } else if iteration >= self.max_iterations {
            Some(Stop::IterationLimit { limit: self.max_iterations })
        } else {
            None
        }
    }
}

/// A check whether the caller wants the fit to end, for work that lies between iterations.
#[derive(Clone, Default)]
pub(crate) struct Interruption(pub Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Interruption {
    pub fn is_set(&self) -> bool {
        self.0.as_ref().is_some_and(|check| check())
    }

    /// Fails with [`Error::Interrupted`] if it is set.
    pub fn check(&self) -> Result<()> {
        if self.is_set() { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub fn flow(&self) -> ControlFlow<()> {
        if self.is_set() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl fmt::Debug for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}

/// Why a fit ended, with the measured value and its threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Stop {
    /// J is within the promised distance of its optimum.
    Optimum {
        /// The estimated distance, relative to J.
        distance: f64,
        /// The promise.
        tolerance: f64,
    },
    /// What is left of the distance to the optimum is rounding error, as in an exact fit.
    Rounding,
    /// The gradient became small.
    Gradient {
        /// Its norm, relative to its norm at zero.
        gradient: f64,
        /// The threshold.
        tolerance: f64,
    },
    /// The step became small.
    Step {
        /// Its length, relative to that of the parameters.
        step: f64,
        /// The threshold.
        tolerance: f64,
    },
    /// A step hardly lowered J.
    Loss {
        /// The decrease, relative to J.
        decrease: f64,
        /// The threshold.
        tolerance: f64,
    },
    /// Steps no longer change the parameters, or no longer help.
    Stalled {
        /// The gradient's norm, relative to its norm at zero.
        gradient: f64,
    },
    /// J keeps falling as some coefficients grow without bound, as when classes are separable.
    NoOptimum,
    /// The iterations ran out.
    IterationLimit {
        /// How many were allowed.
        limit: usize,
    },
    /// The observer ended the fit.
    Interrupted,
    /// J grew without bound. A fit reports this as [`Error::Diverged`](crate::Error::Diverged).
    Diverged,
}

impl Stop {
    /// The name of this reason in JSON.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Optimum { .. } => "optimum",
            Self::Rounding => "rounding",
            Self::Gradient { .. } => "gradient",
            Self::Step { .. } => "step",
            Self::Loss { .. } => "loss",
            Self::Stalled { .. } => "stalled",
            Self::NoOptimum => "no_optimum",
            Self::IterationLimit { .. } => "max_iter",
            Self::Interrupted => "interrupted",
            Self::Diverged => "diverged",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Optimum { distance, tolerance } => {
                write!(f, "J is within {distance:.1e} of its optimum (tolerance {tolerance:e})")
            }
            Self::Rounding => write!(f, "only rounding error is left"),
            Self::Gradient { gradient, tolerance } => {
                write!(f, "the gradient fell to {gradient:.2e} of its size at zero (tolerance {tolerance:e})")
            }
            Self::Step { step, tolerance } => {
                write!(f, "the step fell to {step:.2e} of the parameters (tolerance {tolerance:e})")
            }
            Self::Loss { decrease, tolerance } => {
                write!(f, "J fell by only {decrease:.2e} of itself (tolerance {tolerance:e})")
            }
            Self::Stalled { gradient } => {
                write!(f, "steps no longer help (relative gradient {gradient:.1e})")
            }
            Self::IterationLimit { limit } => write!(f, "reached the limit of {limit} iterations"),
            Self::NoOptimum => write!(f, "J has no optimum: it keeps falling as some coefficients grow"),
            Self::Interrupted => write!(f, "interrupted"),
            Self::Diverged => write!(f, "diverged"),
        }
    }
}
