//! A safe learning rate, from the largest curvature.

use crate::Result;
use crate::data::synthetic;
use crate::objective::{Objective, evaluated};
use crate::problem::Iterate;
use crate::problem::vector::{add_scaled, difference, norm};

/// The Hessian's largest eigenvalue at `at`, by power iteration on differences of the gradient
/// over `reach` times the size of theta.
pub(crate) fn largest_curvature(objective: &mut dyn Objective, at: &Iterate, reach: f64) -> Result<f64> {
    let size = at.theta.len();
    // Only an eigenvalue over twice the estimate is dangerous. Its share of a random vector starts
    // near 1 / size and grows fourfold a round, so these rounds find it with room to spare.
    let rounds = (1000 * size).ilog(4) as usize + 1;
    let distance = reach * (1.0 + norm(&at.theta));
    let mut direction = synthetic::uniform(0, size);
    for _ in 0..rounds {
        let length = norm(&direction);
        if !length.is_normal() {
            break;
        }
        let mut theta = at.theta.clone();
        add_scaled(&mut theta, distance / length, &direction);
        direction = difference(&evaluated(objective, theta, 0)?.gradient, &at.gradient);
    }
    let curvature = norm(&direction) / distance;
    Ok(if curvature.is_normal() { curvature } else { 1.0 })
}

/// Half of the rate at which descent with this `momentum` starts to diverge.
pub(crate) fn safe_rate(curvature: f64, momentum: f64) -> f64 {
    (1.0 + momentum) / (1.0 + 2.0 * momentum) / curvature
}
