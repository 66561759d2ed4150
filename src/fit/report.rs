//! What a fit returns, and what an observer sees on the way.

use std::fmt;

use super::{CrossValidation, Inference, Notice, Solver, Trainer};
use crate::engine::Placement;
use crate::model::{Metrics, Model};
use crate::problem::{Penalty, Stop};

/// A model and the account of its fit. It serialises to what `downslope train --json` prints.
#[derive(Clone, Debug)]
pub struct Fit {
    /// The model.
    pub model: Model,
    /// How it was reached.
    pub report: Report,
}

/// The account of a fit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// J at the returned parameters.
    pub objective: f64,
    /// The penalty in it: the one that was set, or the one that cross-validation chose.
    pub penalty: Penalty,
    /// Whether a rule of convergence ended the fit, rather than a limit or the observer.
    pub converged: bool,
    /// Why it ended.
    pub stop: Stop,
    /// The solver that ran.
    pub solver: Solver,
    /// The rate of solver `Gd`. One that it picked itself is for standardised columns.
    pub learning_rate: Option<f64>,
    /// The steps taken.
    pub iterations: usize,
    /// The reads of all of X. An upload is one of them.
    pub passes: usize,
    /// Those of them that a GPU made.
    pub gpu_passes: usize,
    /// The rows fitted: those with a weight above 0.
    pub rows: usize,
    /// How well the model fits them, as far as J tells. [`Model::evaluate`] gives the rest, for one more pass.
    pub metrics: Metrics,
    /// Where it ran, and why.
    pub device: Placement,
    /// The time it took, with the checks and any upload.
    pub seconds: f64,
    /// The part of that time which sent X to a GPU.
    pub upload_seconds: f64,
    /// The part in which a GPU did anything else, with the compiling of its kernels.
    pub gpu_seconds: f64,
    /// J at each iteration, from 0.
    pub history: Vec<f64>,
    /// What a user should know about the result.
    pub notices: Vec<Notice>,
    /// The curve of [`Trainer::cv`].
    pub cross_validation: Option<CrossValidation>,
    /// What [`Trainer::std_errors`] found.
    pub inference: Option<Inference>,
}

/// One iteration, as an observer sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Iteration<'a> {
    /// The steps taken so far.
    pub index: usize,
    /// J.
    pub objective: f64,
    /// The norm of its gradient, in the variables that the solver descends in.
    pub gradient_norm: f64,
    /// Each output's coefficients and then its intercept, if there are at most 32 in all.
    pub parameters: Option<&'a [f64]>,
    /// The learning rate of this run, if one was given.
    pub learning_rate: Option<f64>,
}

impl Stop {
    pub(super) fn is_convergence(&self) -> bool {
        match *self {
            Self::Optimum { .. } | Self::Rounding | Self::Gradient { .. } | Self::Step { .. } | Self::Loss { .. } => {
                true
            }
            Self::Stalled { gradient } => gradient <= Trainer::TOLERANCE,
            Self::NoOptimum | Self::IterationLimit { .. } | Self::Interrupted | Self::Diverged => false,
        }
    }
}

impl Solver {
    pub(super) fn has_converged(self, stop: Stop) -> bool {
        // Solver auto stalls only short of its promise.
        stop.is_convergence() && (self == Self::Gd || !matches!(stop, Stop::Stalled { .. }))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |n: usize, one: &str, many: &str| format!("{n} {}", if n == 1 { one } else { many });
        writeln!(f, "Device   {}", self.device)?;
        match self.learning_rate {
            Some(rate) => write!(f, "Solver   gd at a learning rate of {}", crate::rounded(rate))?,
            None => write!(f, "Solver   auto")?,
        }
        write!(f, ": {}, {}", count(self.iterations, "iteration", "iterations"), count(self.passes, "pass", "passes"))?;
        if self.gpu_passes > 0 {
            write!(f, " ({} on the GPU)", self.gpu_passes)?;
        }
        writeln!(f, ", {:.1?}", std::time::Duration::from_secs_f64(self.seconds))?;
        writeln!(f, "Stop     {}: {}", if self.converged { "converged" } else { "not converged" }, self.stop)?;
        write!(f, "Fit      {}, J {}", self.metrics, crate::rounded(self.objective))
    }
}
