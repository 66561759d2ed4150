//! Separation: a direction that improves some rows without end and harms none, so that J has no minimum.
//!
//! A fit that follows such a direction saturates those rows. What the other rows do not respond to,
//! of its next step or of its parameters, is then a candidate, which is checked on the sample and then on all rows.

use std::f64::consts::LN_2;

use super::curvature::apply_row_hessian;
use super::{Composite, Hessian, LinearHessian, LinearObjective, Point, Suspicion};
use crate::Result;
use crate::engine::Sample;
use crate::problem::Link;
use crate::problem::vector::{add_scaled, combined, dot};

/// A score is saturated if the loss's derivative by it is below this.
const SATURATED: f64 = 1e-5;
/// Where all other rows fit exactly, J fades with the saturated ones and never seems near its end.
/// Below this value, every so many iterations bring a search.
const FADED: f64 = 1e-8;
const FADED_INTERVAL: usize = 4;
/// A Hessian whose least eigenvalue is above this has no direction that only saturated rows hold.
const WELL_CONDITIONED: f64 = 1e-4;
/// A direction harms no row if it moves none the wrong way by more than this fraction of the terms of a usual score.
const HARMLESS: f64 = 1e-4;
/// The candidate is sought until the other rows respond to it by this fraction of those terms, in the root mean square.
const CANDIDATE_TOLERANCE: f64 = 1e-7;
const MOST_ITERATIONS: usize = 500;
/// J must not rise over this many times the candidate, by more than this fraction of itself.
const REACH: f64 = 4.0;
const VALUE_TOLERANCE: f64 = 1e-9;
/// A feature is named if its entry is above this fraction of the largest.
const NAMED: f64 = 1e-4;

/// If J has no minimum: the features whose coefficients grow without bound, or none if all classes are separable.
pub(super) fn find(
    objective: &mut LinearObjective<'_, '_>,
    hessian: &LinearHessian,
    (sample, least_eigenvalue): (&Sample, Option<f64>),
    at: &Point,
    suspicion: Suspicion<'_>,
) -> Result<Option<Vec<usize>>> {
    let task = objective.resident.task.clone();
    if !objective.definition.penalty.is_zero() || task.loss.link() == Link::Identity {
        return Ok(None);
    }
    // A row on the wrong side has a loss of at least ln 2.
    let is_below = |share: f64| at.iterate.value < LN_2 * share;
    if task.loss.classifies() && is_below((task.counted_rows() as f64).recip()) && is_below(task.least_share()) {
        // The offsets alone may have put the rows on their right sides.
        if task.data.offsets.is_none() || is_recession(objective, sample, at, at.theta())? {
            return Ok(Some(Vec::new()));
        }
    }
    let moving = match suspicion {
        Suspicion::Routine if at.iterate.value < FADED && at.iterate.iteration.is_multiple_of(FADED_INTERVAL) => {
            &[][..]
        }
        Suspicion::Routine => return Ok(None),
        Suspicion::Ending if least_eigenvalue.is_some_and(|least| least > WELL_CONDITIONED) => return Ok(None),
        Suspicion::Ending => &[],
        Suspicion::Moving(scores, _) => scores,
    };
    // The scores that must stay as they are count as 1. Among classes, a row's own always does.
    let is_class = task.loss.link() == Link::Softmax;
    let can_recede = |target: f64| task.loss.recession(target) != 0.0 && !(is_class && target > 0.0);
    let is_saturated = |score: f64, target: f64| task.loss.terms(score, target).derivative.abs() < SATURATED;
    let mut fixed =
        objective.at_rows(&sample.rows, at.theta(), |z, y| f64::from(!(can_recede(y) && is_saturated(z, y))));
    let indices = sample.rows.iter().flat_map(|&row| (0..task.outputs()).map(move |output| (row, output)));
    for (is_fixed, (row, output)) in fixed.iter_mut().zip(indices) {
        if moving.binary_search(&(row, output)).is_ok() && can_recede(task.target(row, output)) {
            *is_fixed = 0.0;
        }
    }
    if !fixed.contains(&0.0) {
        return Ok(None);
    }
    // A Newton step moves a saturated score by about 1.
    let step = if let Suspicion::Moving(_, step) = suspicion {
        Some(combined(step, step, |entry, _| REACH * entry))
    } else {
        None
    };
    // A singular Hessian may move the saturated scores a long way. Plain conjugate gradients are slower, but do not.
    let trials = [(at.theta(), Some(hessian)), (at.theta(), None)]
        .into_iter()
        .chain(step.iter().map(|step| (&step[..], Some(hessian))));
    for (start, preconditioner) in trials {
        let candidate = unseen_part(objective, preconditioner, sample, (at.theta(), start), &fixed)?;
        if size_of_terms(objective, &candidate) <= CANDIDATE_TOLERANCE && step.is_none() {
            break;
        }
        if is_recession(objective, sample, at, &candidate)? {
            return Ok(Some(features_of(objective, &candidate)));
        }
    }
    Ok(None)
}

/// The features that take a real part in `direction`.
fn features_of(objective: &LinearObjective<'_, '_>, direction: &[f64]) -> Vec<usize> {
    let width = objective.coordinates.width();
    let largest =
        |entries: &[f64], step: usize| entries.iter().step_by(step).fold(0.0, |most, entry| entry.abs().max(most));
    let least = NAMED * largest(direction, 1);
    (0..width - 1).filter(|&j| largest(&direction[j..], width) > least).collect()
}

/// About the size of the terms that make up a usual row's score along `direction`.
fn size_of_terms(objective: &LinearObjective<'_, '_>, direction: &[f64]) -> f64 {
    let width = objective.coordinates.width();
    direction
        .iter()
        .enumerate()
        .map(|(at, entry)| (entry * objective.usual_size(at % width)).powi(2))
        .sum::<f64>()
        .sqrt()
}

/// The part of `start` that the `fixed` scores do not respond to. Conjugate gradients minimise their
/// response from there. With the Hessian at `theta` as `preconditioner`, they change the saturated scores as little as they can.
fn unseen_part(
    objective: &LinearObjective<'_, '_>,
    preconditioner: Option<&LinearHessian>,
    sample: &Sample,
    (theta, start): (&[f64], &[f64]),
    fixed: &[f64],
) -> Result<Vec<f64>> {
    const BATCH_ROWS: usize = 512;
    let task = &objective.resident.task;
    let outputs = task.outputs();
    let curvature =
        |score: f64, target: f64| if outputs > 1 { score.exp() } else { task.loss.curvature(score, target) };
    let weights = combined(&objective.at_rows(&sample.rows, theta, curvature), fixed, |own, is_fixed| {
        is_fixed * own.max(SATURATED)
    });
    // Under a sign constraint, a coefficient of 0 stays there. A shift of all classes undoes the constraint.
    let hold = |vector: &mut [f64]| {
        for j in (0..theta.len() - 1).filter(|&j| objective.definition.positive && outputs == 1 && theta[j] == 0.0) {
            vector[j] = 0.0;
        }
        objective.coordinates.clear_inactive(vector);
    };
    let mut products = objective.resident.engine().batch_products(&objective.design());
    let mut multiply = |vector: &[f64]| {
        let mut total = vec![0.0; vector.len()];
        let mut part = total.clone();
        let height = BATCH_ROWS.max(if task.data.x.is_sparse() { sample.rows.len() } else { 0 });
        for (run, weights) in sample.whole().chunks(height).zip(weights.chunks(height * outputs)) {
            let mut respond = |scores: &mut [f64]| {
                for ((scores, weights), root) in
                    scores.chunks_mut(outputs).zip(weights.chunks(outputs)).zip(run.root_weights)
                {
                    apply_row_hessian(weights, scores);
                    scores.iter_mut().for_each(|score| *score *= root * root);
                }
            };
            products(run.rows, vector, &mut respond, &mut part);
            add_scaled(&mut total, 1.0, &part);
        }
        hold(&mut total);
        total
    };
    let mut unseen = start.to_vec();
    objective.centre_classes(&mut unseen);
    let mut residual = multiply(&unseen);
    let mut direction = vec![0.0; theta.len()];
    let mut last = f64::INFINITY;
    for _ in 0..MOST_ITERATIONS.min(4 * theta.len()) {
        objective.interruption.check()?;
        let mut solved = residual.clone();
        preconditioner.iter().for_each(|hessian| hessian.solve(objective, &mut solved));
        hold(&mut solved);
        let response = dot(&residual, &solved);
        let size = size_of_terms(objective, &unseen);
        if !(response > (CANDIDATE_TOLERANCE * size).powi(2) && size > CANDIDATE_TOLERANCE) {
            break;
        }
        direction = combined(&solved, &direction, |new, old| new + response / last * old);
        let change = multiply(&direction);
        let length = response / dot(&direction, &change);
        if !(length.is_finite() && length > 0.0) {
            break;
        }
        add_scaled(&mut unseen, -length, &direction);
        add_scaled(&mut residual, -length, &change);
        last = response;
    }
    Ok(unseen)
}

/// Whether `direction` improves some score by 1 or more and harms none. Confirming that on all rows takes a pass.
fn is_recession(
    objective: &mut LinearObjective<'_, '_>,
    sample: &Sample,
    at: &Point,
    direction: &[f64],
) -> Result<bool> {
    let task = objective.resident.task.clone();
    let changes = objective.linear_scores(&sample.rows, direction);
    let mut gain = 0.0_f64;
    let mut harm = 0.0_f64;
    for (&row, changes) in sample.rows.iter().zip(changes.chunks(task.outputs())) {
        let own = if changes.len() > 1 { changes[task.data.y[0].get(row) as usize] } else { 0.0 };
        for (output, change) in changes.iter().enumerate() {
            let sign = task.loss.recession(task.target(row, output));
            let improvement = if sign == 0.0 { -change.abs() } else { sign * (change - own) };
            gain = gain.max(improvement);
            harm = harm.max(-improvement);
        }
    }
    if !(gain >= 1.0 && harm <= HARMLESS * size_of_terms(objective, direction).min(gain)) {
        return Ok(false);
    }
    let precision = std::mem::replace(&mut objective.precision, crate::data::Precision::F64);
    let near = if precision == objective.precision {
        at.iterate.value
    } else {
        objective.point(at.theta().to_vec())?.iterate.value
    };
    let mut beyond = combined(at.theta(), direction, |theta, step| theta + REACH * step);
    for j in (0..task.data.columns()).filter(|_| objective.definition.positive) {
        let least = beyond[j..].iter().step_by(task.width()).fold(0.0, |least, entry| entry.min(least));
        beyond[j..].iter_mut().step_by(task.width()).for_each(|entry| *entry -= least);
    }
    let far = objective.point(beyond)?.iterate.value;
    objective.precision = precision;
    // What is left of the harm costs its square.
    Ok(far <= near * (1.0 + VALUE_TOLERANCE) + (REACH * harm).powi(2))
}
