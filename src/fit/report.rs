//! What a fit returns, and what an observer sees on the way.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::{Map, json};

use super::{Solver, Trainer};
use crate::engine::Placement;
use crate::model::{Metrics, Model};
use crate::problem::Stop;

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
    /// The reads of all of X.
    pub passes: usize,
    /// Those of them that a GPU made.
    pub gpu_passes: usize,
    /// The rows fitted: those with a weight above 0.
    pub rows: usize,
    /// How well the model fits them.
    pub metrics: Metrics,
    /// Where it ran, and why.
    pub device: Placement,
    /// The time it took, with the checks and any upload.
    pub seconds: f64,
    /// J at each iteration, from 0.
    pub history: Vec<f64>,
    /// What a user should know about the result.
    pub notices: Vec<Notice>,
}

/// Something about the data or the result that is worth knowing, but is no error.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Notice {
    /// These features never vary.
    Constant(Vec<String>),
    /// Some combination of these features is constant, so many fits are equally good.
    Collinear(Vec<String>),
    /// There are more parameters than rows, and no penalty.
    Underdetermined,
    /// There were too many columns to factor and no penalty, so the accuracy is an estimate.
    AccuracyEstimated,
    /// One of several learning rates diverged.
    Diverged(f64),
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
    /// The coefficients and then the intercept, if there are at most 32 of them.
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
            Self::IterationLimit { .. } | Self::Interrupted | Self::Diverged => false,
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LEAST_NORM: &str = "of all equally good fits, this one has the smallest standardised coefficients";
        let list = |names: &[String]| {
            let shown: Vec<String> = names.iter().take(8).map(|name| format!("{name:?}")).collect();
            let more = names.len() - shown.len();
            shown.join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
        };
        match self {
            Self::Constant(names) => write!(f, "constant, so of no use to the model: {}", list(names)),
            Self::Collinear(names) => write!(f, "{} are collinear; {LEAST_NORM}", list(names)),
            Self::Underdetermined => write!(f, "there are more parameters than rows; {LEAST_NORM}"),
            Self::AccuracyEstimated => {
                write!(
                    f,
                    "with this many columns the distance to the optimum is an estimate; an l2 penalty makes it a bound"
                )
            }
            Self::Diverged(rate) => write!(f, "the learning rate {rate:?} diverged"),
        }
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

impl Serialize for Fit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { model, report } = self;
        let names = model.schema().feature_names().into_iter();
        let coefficients: Map<_, _> = names.zip(model.coefficients().iter().map(|&value| value.into())).collect();
        let notices: Vec<String> = report.notices.iter().map(Notice::to_string).collect();
        let mut object = json!({
            "intercept": model.intercept(),
            "coefficients": null,
            "objective": report.objective,
            "converged": report.converged,
            "stop": report.stop.name(),
            "solver": report.solver,
            "learning_rate": report.learning_rate,
            "iterations": report.iterations,
            "passes": report.passes,
            "gpu_passes": report.gpu_passes,
            "rows": report.rows,
            "rows_dropped": 0,
            "metrics": report.metrics,
            "device": report.device,
            "seconds": {"read": 0.0, "fit": report.seconds},
            "notices": notices,
        });
        object["coefficients"] = coefficients.into();
        object.serialize(serializer)
    }
}
