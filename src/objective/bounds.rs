//! What holds however poor a Hessian is: the duality gap that a ridge gives, and the size of rounding errors.

use super::factors::ColumnSummary;
use super::{LinearObjective, Noise, Point};
use crate::data::Precision;
use crate::linalg::Diagonal;
use crate::problem::Loss;
use crate::problem::vector::{sum, sum_of};

/// No ridge holds an intercept, so it goes by its own curvature, which may have fallen by this factor.
const INTERCEPT_MARGIN: f64 = 8.0;
/// J, a sum of many terms, errs by at most this many roundings.
const VALUE_ROUNDINGS: f64 = 100.0;
/// The gradient errs by about this many roundings of a usual residual.
const GRADIENT_ROUNDINGS: f64 = 2.0;
/// In `f64`, adding up this many terms of a score errs about as much as one more rounding of it.
const TERMS_PER_ROUNDING: f64 = 16.0;
/// The least eigenvalue that is assumed for the size of rounding errors, where none is known.
const ASSUMED_EIGENVALUE: f64 = 1e-6;

/// For each subproblem, a bound on J less its optimum. No loss is below 0, and under a ridge `Λ`,
/// J is strongly convex in the slopes, so the gap is at most `g' inv(Λ) g / 2`.
pub(super) fn gaps(
    objective: &LinearObjective<'_, '_>,
    at: &Point,
    summaries: &[ColumnSummary],
    diagonals: &[Diagonal],
) -> Vec<f64> {
    let map = &objective.coordinates;
    if objective.definition.penalty.l2 == 0.0 {
        return at.values.clone();
    }
    let of_output = |(output, (gradient, summary)): (usize, (&[f64], &ColumnSummary))| {
        let (&intercept, slopes) = gradient.split_last().expect("the intercept is last");
        // The Huber loss may have no curvature along the intercept at all. But it grows by delta for each unit
        // that the intercept moves, which limits how far that can be from its optimum.
        if let Loss::Huber { delta } = objective.resident.task.loss {
            let of_slopes = sum(slopes, &map.penalties, |slope, ridge| slope * slope / ridge.max(f64::MIN_POSITIVE));
            return of_slopes / 2.0 + intercept.abs() * (2.0 * at.iterate.value / delta + delta);
        }
        let term = |[slope, mean, ridge]: [f64; 3]| (slope - mean * intercept).powi(2) / ridge.max(f64::MIN_POSITIVE);
        let by_ridges = |ridges: &[f64]| sum_of([slopes, &summary.centring.means, ridges], term);
        let mut of_slopes = by_ridges(&map.penalties);
        // The ridge on a column such as a timestamp is lost in rounding. The block of such columns is eliminated
        // instead, which changes the other slopes' gradient by at most the trace of their curvature over their ridge.
        let diagonal = diagonals.get(output % diagonals.len().max(1)).filter(|_| objective.is_quadratic());
        if let Some((columns, decrement)) = diagonal.and_then(|diagonal| diagonal.block_decrement(gradient)) {
            let mut ridges = map.penalties[..slopes.len()].to_vec();
            columns.iter().for_each(|&j| ridges[j] = f64::INFINITY);
            let trace = sum(&ridges, &summary.squares, |ridge, square| square / ridge);
            of_slopes = of_slopes.min((by_ridges(&ridges).sqrt() + (trace * decrement).sqrt()).powi(2) + decrement);
        }
        (of_slopes + INTERCEPT_MARGIN * intercept * intercept / summary.centring.weight) / 2.0
    };
    let outputs = at.iterate.gradient.chunks(map.width()).zip(summaries.iter().cycle());
    let outputs = Vec::from_iter(outputs.enumerate().map(of_output));
    let subproblems = outputs.chunks(objective.hessian_outputs()).zip(&at.values);
    subproblems.map(|(gaps, value)| gaps.iter().sum::<f64>().min(*value)).collect()
}

/// The rounding errors of each subproblem, in the precision of the objective's passes.
pub(super) fn noise(
    objective: &LinearObjective<'_, '_>,
    at: &Point,
    summaries: &[ColumnSummary],
    least_eigenvalue: Option<f64>,
) -> Vec<Noise> {
    let map = &objective.coordinates;
    let epsilon = objective.precision.epsilon();
    // A rounding error is about a quarter of epsilon. `f64` gets a margin, being the last resort.
    let variance = epsilon.powi(2) * if objective.precision == Precision::F32 { 1.0 / 8.0 } else { 4.0 };
    let of_output = |(output, (theta, summary)): (usize, (&[f64], &ColumnSummary))| {
        let scores = sum(&summary.squares, theta, |square, entry| square * entry * entry);
        let constant = objective.target_size(output).powi(2) + map.offsets[output].powi(2);
        let terms = || theta.iter().filter(|&&entry| entry != 0.0).count() as f64;
        let additions = 1.0 + if objective.precision == Precision::F64 { terms() / TERMS_PER_ROUNDING } else { 0.0 };
        variance * (scores + summary.centring.weight * constant * additions)
    };
    let floors =
        Vec::from_iter(at.theta().chunks(map.width()).zip(summaries.iter().cycle()).enumerate().map(of_output));
    let eigenvalue = match least_eigenvalue {
        Some(least) => least.max(f64::MIN_POSITIVE),
        None if objective.precision == Precision::F64 || objective.definition.penalty.l2 == 0.0 => ASSUMED_EIGENVALUE,
        None => {
            let slopes = &summaries[0].squares[..map.width() - 1];
            let condition = sum(slopes, &map.penalties, |square, ridge| 1.0 + square / ridge) / slopes.len() as f64;
            condition.recip().max(ASSUMED_EIGENVALUE)
        }
    };
    let of_subproblem = |(floors, &value): (&[f64], &f64)| {
        let floor: f64 = floors.iter().sum();
        // An error in the scores changes J by its product with the residuals.
        let of_value = VALUE_ROUNDINGS * epsilon * value + 8.0 * (floor * value).sqrt();
        Noise { value: of_value, floor, gradient: value * (GRADIENT_ROUNDINGS * epsilon).powi(2) / eigenvalue }
    };
    floors.chunks(objective.hessian_outputs()).zip(&at.values).map(of_subproblem).collect()
}

/// How many times the curvature of the ordinary rows is held by far-out ones, in two columns or more. A
/// single such column does no harm, because it is only scaled. `scale` is the mean curvature.
pub(super) fn dominance(objective: &LinearObjective<'_, '_>, summaries: &[ColumnSummary], scale: f64) -> f64 {
    let of_column = |j: usize| {
        let ordinary = scale * objective.usual_size(j).powi(2) + objective.coordinates.penalties[j];
        summaries.iter().map(|summary| summary.squares[j] / ordinary).fold(0.0, f64::max)
    };
    let mut ratios = Vec::from_iter(objective.resident.statistics().outlying.iter().map(|own| of_column(own.column)));
    ratios.sort_by(|a, b| b.total_cmp(a));
    ratios.get(1).copied().unwrap_or(0.0)
}
