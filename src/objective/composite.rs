//! All that solver `auto` sees of a problem: a smooth function plus l1 terms, and an approximation of its Hessian.

use crate::Result;
use crate::problem::{Iterate, L1Term};

/// A composite objective: J is a smooth function plus an l1 term for each variable.
///
/// A quadratic one may be the sum of several subproblems, which each have an equal run of the variables
/// to themselves, and the same Hessian. Least squares with several targets is such a sum.
pub(crate) trait Composite {
    /// The l1 terms, which repeat until every variable has one. There are none if J is smooth.
    fn l1_terms(&self) -> &[L1Term] {
        &[]
    }

    /// Whether the Hessian is the same everywhere.
    fn is_quadratic(&self) -> bool {
        false
    }

    /// J at `theta`, with its gradient.
    fn point(&mut self, theta: Vec<f64>) -> Result<Point>;

    /// Whether evaluations could be more precise than they now are.
    fn can_raise_precision(&self) -> bool {
        false
    }

    fn raise_precision(&mut self) {}

    /// The Levenberg-Marquardt damping to start with.
    fn initial_damping(&self) -> f64 {
        0.0
    }
}

/// A point at which a [`Composite`] has been evaluated.
pub(crate) struct Point {
    /// With l1 terms, its gradient is the subgradient of least norm: the violation of the KKT conditions.
    pub iterate: Iterate,
    /// With l1 terms, the gradient of the smooth part alone.
    pub smooth: Option<Vec<f64>>,
    /// Each subproblem's part of J.
    pub values: Vec<f64>,
}

impl Point {
    pub fn theta(&self) -> &[f64] {
        &self.iterate.theta
    }

    pub fn smooth_gradient(&self) -> &[f64] {
        self.smooth.as_ref().unwrap_or(&self.iterate.gradient)
    }
}

/// A step, and the change of the smooth gradient over it.
pub(crate) struct SecantPair {
    pub step: Vec<f64>,
    pub change: Vec<f64>,
    /// Their dot product, which is positive.
    pub curvature: f64,
}

/// The step to the minimum of a quadratic model of J.
#[derive(Default)]
pub(crate) struct Step {
    pub direction: Vec<f64>,
    /// For each subproblem, the decrease of J that the model predicts: half the squared Newton decrement.
    pub decreases: Vec<f64>,
    /// Whether more is to be gained from variables that the model leaves out.
    pub needs_more_variables: bool,
}

/// A score of a row, by the number of the row and that of the output.
pub(crate) type ScoreIndex = (usize, usize);

/// How a Hessian is to be made.
#[derive(Clone, Default)]
pub(crate) struct HessianRequest {
    /// The Levenberg-Marquardt damping, from 0 to 1.
    pub damping: f64,
    /// Whether steps will soon leave this point far behind, so that a cheaper Hessian will do.
    pub is_rough: bool,
    /// Whether to move on to the next better preconditioner.
    pub is_upgrade: bool,
    /// The scores whose curvature is to be left out.
    pub excluded: Vec<ScoreIndex>,
}

/// What the solver needs to know of a Hessian. Costs are in passes over the data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Profile {
    /// Whether it couples all variables, so that its steps have about the right length.
    pub is_complete: bool,
    /// Whether it is a cheap stand-in for the one that was planned.
    pub is_rough: bool,
    /// Whether nothing is known of how long its steps should be.
    pub is_unscaled: bool,
    /// The factor by which its Newton decrement may understate the distance from the optimum.
    pub margin: f64,
    /// What making it anew costs.
    pub cost: f64,
    /// The passes that each step wastes, against a new one, once the curvature has changed a lot.
    pub stale_waste: f64,
    /// The passes that a fit is expected to take with it.
    pub passes: f64,
    /// What finishing the fit with the next better preconditioner is expected to cost, if there is one.
    pub upgrade_cost: Option<f64>,
    /// The number of secant pairs that are worth keeping.
    pub memory: usize,
}

/// What rounding errors do to one subproblem, in units of J.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Noise {
    /// The error of J itself.
    pub value: f64,
    /// The excess of J over its optimum that comes of rounding the parameters and the scores.
    pub floor: f64,
    /// The excess that comes of errors in the gradient, which an ill-conditioned Hessian magnifies.
    pub gradient: f64,
}

/// The result of checking a Newton step against the rows that the Hessian was made of.
pub(crate) enum Audit {
    /// For each subproblem, the duality gap of the dual point that the step gives.
    Gaps(Vec<f64>),
    /// The step gives no feasible dual point, because the curvature of these scores would not survive it.
    Infeasible(Vec<ScoreIndex>),
}

/// How hard to look for a direction along which J falls for ever.
#[derive(Clone, Copy)]
pub(crate) enum Suspicion<'s> {
    /// Only where that costs next to nothing.
    Routine,
    /// The fit has ended, or takes suspiciously long.
    Ending,
    /// These scores keep moving along this direction, although J hardly falls any more.
    Moving(&'s [ScoreIndex], &'s [f64]),
}

/// A positive definite approximation of the Hessian of the smooth part of an `O`.
pub(crate) trait Hessian<O: Composite + ?Sized> {
    /// Its profile, unless it has yet to be made.
    fn profile(&self) -> Option<Profile>;

    /// Makes it anew at a point. If it then knows of directions that change nothing, it returns
    /// the equivalent parameters that have no part along them.
    fn update(&mut self, objective: &mut O, at: &Point, request: &HessianRequest) -> Result<Option<Vec<f64>>>;

    /// Multiplies `vector` by the inverse.
    fn solve(&self, objective: &O, vector: &mut [f64]);

    /// With l1 terms: the proximal Newton step, with the BFGS corrections of `pairs`, the oldest first.
    fn proximal_step(&mut self, objective: &O, at: &Point, pairs: &[SecantPair]) -> Result<Step>;

    /// The fraction of the curvature that has changed since it was made, at `theta` and under `damping`.
    fn drift(&self, objective: &O, theta: &[f64], damping: f64) -> f64;

    fn noise(&self, objective: &O, at: &Point) -> Vec<Noise>;

    /// For each subproblem, a bound on J less its optimum that holds however poor this approximation is.
    fn gap_bounds(&self, objective: &O, at: &Point) -> Vec<f64>;

    /// Checks a Newton `step` that has no BFGS corrections.
    fn audit(&self, objective: &O, at: &Point, step: &Step) -> Audit;

    /// Whether J is shown to have no minimum.
    fn is_unbounded(&mut self, objective: &mut O, at: &Point, suspicion: Suspicion<'_>) -> Result<bool>;
}

/// The gradient of a function that is a mean over rows, on a batch of those rows.
pub(crate) trait FiniteSum: Composite {
    fn rows(&self) -> usize;

    /// The part of the smooth gradient that comes from no row is `ridge * theta`. These repeat as the l1 terms do.
    fn ridges(&self) -> &[f64];

    /// Runs one `epoch`. It is given a function of `(rows, thetas, out)`, which sets `out` to the gradient
    /// of the loss summed over those rows, at each of one or more thetas. That fails on an interruption.
    fn with_batch_gradients(&mut self, epoch: &mut dyn FnMut(BatchGradients<'_>) -> Result<()>) -> Result<()>;
}

pub(crate) type BatchGradients<'b> = &'b mut dyn FnMut(&[usize], &[f64], &mut [f64]) -> Result<()>;
