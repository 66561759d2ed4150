//! What solvers minimise: any differentiable function, and the linear model's J in particular.

mod bounds;
mod composite;
mod curvature;
mod factors;
mod function;
mod hessian;
mod ladder;
mod linear;
mod proximal;
mod rank;
mod refinement;
mod rows;
mod separation;

pub(crate) use composite::{
    Audit, BatchGradients, Composite, FiniteSum, Hessian, HessianRequest, Noise, Point, Profile, ScoreIndex,
    SecantPair, Step, Suspicion,
};
pub(crate) use curvature::Curvature;
pub(crate) use function::OwnPreconditioner;
pub(crate) use hessian::LinearHessian;
pub(crate) use ladder::expected_work;
pub(crate) use linear::{Definition, LinearObjective, Units};
pub(crate) use rank::null_direction_of_all;
pub(crate) use refinement::refine;

use crate::Result;
use crate::problem::{Iterate, L1Term, Progress, Steps, StopRule, UpdateRule};

/// A differentiable function, for [`Trainer::minimize`](crate::Trainer::minimize).
///
/// ```
/// use downslope::{Objective, Result, Trainer};
///
/// /// (a - 3)² + (b + 1)²
/// struct Bowl;
///
/// impl Objective for Bowl {
///     fn dimension(&self) -> usize {
///         2
///     }
///
///     fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
///         let (a, b) = (theta[0] - 3.0, theta[1] + 1.0);
///         gradient.copy_from_slice(&[2.0 * a, 2.0 * b]);
///         Ok(a * a + b * b)
///     }
/// }
///
/// let minimum = Trainer::new().minimize(&mut Bowl, &[0.0, 0.0])?;
/// assert!((minimum.theta[0] - 3.0).abs() < 1e-6);
/// # Ok::<(), downslope::Error>(())
/// ```
pub trait Objective {
    /// The number of parameters.
    fn dimension(&self) -> usize;

    /// Returns the value at `theta`, and writes the gradient there.
    ///
    /// # Errors
    /// An error ends the search and is handed to its caller.
    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64>;

    /// Multiplies `vector` by an approximate inverse of the Hessian, which must be positive definite.
    /// Solver `auto` needs fewer steps the better it is. By default there is none.
    fn precondition(&self, _vector: &mut [f64]) {}

    /// Takes one or more steps of gradient descent. An objective on a GPU takes many at once.
    #[doc(hidden)]
    fn descend(&mut self, at: &mut Iterate, update: &UpdateRule, rule: &StopRule) -> Result<Steps> {
        Ok(Steps::judged(vec![step_on_host(self, at, update, &[])?], rule))
    }
}

/// The point `theta`, with its value and gradient.
pub(crate) fn evaluated<O: Objective + ?Sized>(
    objective: &mut O,
    theta: Vec<f64>,
    iteration: usize,
) -> Result<Iterate> {
    let mut gradient = crate::data::zeros(theta.len());
    let value = objective.evaluate(&theta, &mut gradient)?;
    Ok(Iterate { iteration, velocity: crate::data::zeros(theta.len()), theta, value, gradient })
}

fn step_on_host<O: Objective + ?Sized>(
    objective: &mut O,
    at: &mut Iterate,
    update: &UpdateRule,
    l1_terms: &[L1Term],
) -> Result<Progress> {
    let before = at.clone();
    update.apply(at.iteration, &mut at.theta, &mut at.velocity, &before.gradient, l1_terms);
    // An interruption must leave a point that has been evaluated.
    at.value = objective.evaluate(&at.theta, &mut at.gradient).inspect_err(|_| *at = before.clone())?;
    at.iteration += 1;
    Ok(Progress::between(&before, at))
}
