//! Iterative refinement of a small least-squares fit, with gradients in doubled precision.

use super::{Hessian, LinearHessian, LinearObjective};
use crate::engine::Design;
use crate::problem::vector::{add_scaled, norm};

/// Each round gains about as many digits as the factor has, so this many reach the last from any that has two.
const MOST_ROUNDS: usize = 8;
/// A factor errs by at most this many roundings, times the condition number.
const FACTOR_ROUNDINGS: f64 = 1e6;
/// A correction below this fraction of the parameters shows that only rounding error is left.
const SETTLED: f64 = 1e-14;
/// Refinement ends once the next round would change no parameter by more than this fraction, which is its last bit or two.
const LAST_BITS: f64 = 2.0 * f64::EPSILON;
/// It also ends at a correction that is over this fraction of the one before, because rounding errors then make up most of it.
const SLOWEST_CONTRACTION: f64 = 0.5;

pub(crate) struct Refined {
    /// In the data's own units.
    pub parameters: Vec<f64>,
    /// Each target's part of J.
    pub values: Vec<f64>,
    pub is_settled: bool,
}

/// Refines `theta` in the data's own units, because going back to them would cost the intercept its last digits.
pub(crate) fn refine(objective: &mut LinearObjective<'_, '_>, hessian: &LinearHessian, theta: &[f64]) -> Refined {
    let task = objective.resident.task.clone();
    let mut refined = Refined { parameters: objective.units.to_original(theta), values: Vec::new(), is_settled: false };
    // The error that a round leaves, as a fraction of its correction.
    let contraction = (FACTOR_ROUNDINGS * f64::EPSILON / hessian.least_eigenvalue().unwrap_or(0.0)).min(1.0);
    let mut last_size = f64::INFINITY;
    for _ in 0..MOST_ROUNDS {
        let sums = objective.resident.doubled_sums(&Design::new(&task.data, &objective.units), &refined.parameters);
        let scaled = objective.units.to_scaled(&refined.parameters);
        let terms = sums.gradient.iter().zip(objective.coordinates.penalties.iter().cycle()).zip(&scaled);
        let mut step: Vec<f64> = terms.map(|((sum, ridge), theta)| sum / sums.weight + ridge * theta).collect();
        objective.coordinates.clear_inactive(&mut step);
        refined.values = objective.values(&sums, &scaled);
        hessian.solve(objective, &mut step);
        let size = norm(&step);
        if size > last_size {
            break;
        }
        let correction = objective.units.change_to_original(&step);
        add_scaled(&mut refined.parameters, -1.0, &correction);
        refined.is_settled |= size <= SETTLED * norm(theta);
        let changes = correction.iter().zip(&refined.parameters).map(|(by, entry)| (by / entry).abs());
        if contraction * changes.fold(0.0, f64::max) <= LAST_BITS || size > SLOWEST_CONTRACTION * last_size {
            break;
        }
        last_size = size;
    }
    refined
}
