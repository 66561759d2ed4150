//! Choosing a direction, and moving along it.

use super::line_search::Line;
use super::memory::Memory;
use crate::Result;
use crate::objective::{Composite, Hessian, Point, Profile, Step};
use crate::problem::vector::{assign, combined, difference, dot, norm};

/// A smooth step grows to at most this many times its proposed length.
const LONGEST_STEP: f64 = 1e6;
/// Where nothing is known of its length, a first step changes the parameters by this fraction, and stays in its basin.
const CAUTIOUS_STEP: f64 = 0.1;
/// Along a flat valley, the gradient changes by less than its rounding over a short step. The probe of a quadratic
/// therefore has at least this length, times the square root of J.
const SHORTEST_PROBE: f64 = 1e-3;

/// The quasi-Newton step from `at`, with one of `memories` for each subproblem. With empty ones, it is Newton's.
pub(super) fn propose<O: Composite + ?Sized>(
    objective: &O,
    hessian: &mut impl Hessian<O>,
    profile: &Profile,
    at: &Point,
    memories: &[Memory],
) -> Result<Step> {
    if !objective.l1_terms().is_empty() {
        return hessian.proximal_step(objective, at, &memories[0].0);
    }
    let gradient = at.smooth_gradient();
    let size = gradient.len() / memories.len();
    let mut direction = combined(gradient, gradient, |entry, _| -entry);
    let coefficients =
        Vec::from_iter(memories.iter().zip(direction.chunks_mut(size)).map(|(own, part)| own.first_loop(part)));
    hessian.solve(objective, &mut direction);
    // With an exact line search, the length of a direction does not matter.
    let needs_scale = !profile.is_complete && !objective.is_quadratic();
    if let Some(scale) = needs_scale.then(|| memories[0].scale(|vector| hessian.solve(objective, vector))).flatten() {
        assign(&mut direction, [], move |entry, []| entry * scale);
    }
    for ((memory, part), coefficients) in memories.iter().zip(direction.chunks_mut(size)).zip(coefficients) {
        memory.second_loop(part, coefficients);
    }
    let decreases = gradient.chunks(size).zip(direction.chunks(size)).map(|(a, b)| dot(a, b).abs() / 2.0).collect();
    Ok(Step { direction, decreases, needs_more_variables: false })
}

/// Where a step has led.
pub(super) struct Move {
    /// There is none if no lower point was found.
    pub point: Option<Point>,
    /// The multiple of the proposed step that was taken. Of several subproblems, it is the one furthest from 1.
    pub length: f64,
    pub passes: usize,
    /// Whether J there is the small difference of two large values, which only a pass can confirm.
    pub has_cancelled: bool,
}

/// Moves along `direction` to a point that meets the Wolfe conditions.
pub(super) fn search<O: Composite + ?Sized>(
    objective: &mut O,
    profile: &Profile,
    (at, noise): (&Point, f64),
    direction: &[f64],
    memory: &mut Memory,
) -> Result<Move> {
    let terms = objective.l1_terms();
    // The l1 terms lie below their chord over the whole step, so its slope stands for theirs.
    let changes = terms.iter().cycle().zip(at.theta()).zip(direction);
    let chord: f64 = changes.map(|((term, &from), &step)| term.change(from, from + step)).sum();
    let slope = dot(at.smooth_gradient(), direction) + chord;
    let line =
        Line { value: at.iterate.value, slope, noise, longest: if terms.is_empty() { LONGEST_STEP } else { 1.0 } };
    let first = match profile.is_unscaled && memory.0.is_empty() {
        true => (CAUTIOUS_STEP * (1.0 + norm(at.theta())) / norm(direction)).min(1.0),
        false => 1.0,
    };
    let mut passes = 0;
    let probe = |length: f64| {
        passes += 1;
        let point = objective.point(combined(at.theta(), direction, |from, step| from + length * step))?;
        let (value, slope) = (point.iterate.value, dot(point.smooth_gradient(), direction) + chord);
        Ok((point, value, slope))
    };
    let found = if slope < 0.0 { line.search(first, probe)? } else { None };
    let (point, length) = found.filter(|(point, _)| point.theta() != at.theta()).unzip();
    if let Some(point) = &point {
        let change = difference(point.smooth_gradient(), at.smooth_gradient());
        memory.push(difference(point.theta(), at.theta()), change, profile.memory);
    }
    Ok(Move { point, length: length.unwrap_or(0.0), passes: passes.max(1), has_cancelled: false })
}

/// Moves each subproblem of a quadratic to the exact minimum along its direction. The gradient is affine
/// along a line, so one pass at the direction's end gives that point, its J and its gradient.
pub(super) fn minimise_parabolas<O: Composite + ?Sized>(
    objective: &mut O,
    profile: &Profile,
    at: &Point,
    mut direction: Vec<f64>,
    memories: &mut [Memory],
) -> Result<Move> {
    let size = direction.len() / memories.len();
    for (part, value) in direction.chunks_mut(size).zip(&at.values).filter(|_| !profile.is_complete) {
        let stretch = SHORTEST_PROBE * value.sqrt() / norm(part);
        if stretch.is_finite() && stretch > 1.0 {
            assign(part, [], move |entry, []| entry * stretch);
        }
    }
    let mut point = objective.point(combined(at.theta(), &direction, |from, step| from + step))?;
    let mut moved = Move { point: None, length: 1.0, passes: 1, has_cancelled: false };
    let mut has_moved = false;
    for (k, memory) in memories.iter_mut().enumerate() {
        let own = k * size..(k + 1) * size;
        let (theta, gradient) = (&at.theta()[own.clone()], &at.iterate.gradient[own.clone()]);
        let step = &direction[own.clone()];
        let change = difference(&point.iterate.gradient[own.clone()], gradient);
        let curvature = dot(step, &change);
        let length = -dot(gradient, step) / curvature;
        let gain = (length - 1.0).powi(2) * curvature / 2.0;
        // Only rounding can leave a step without curvature. That subproblem then stays where it is.
        if !(curvature.is_normal() && curvature > 0.0 && gain.is_finite()) {
            point.iterate.theta[own.clone()].copy_from_slice(theta);
            point.iterate.gradient[own].copy_from_slice(gradient);
            point.values[k] = at.values[k];
            continue;
        }
        // Starting from the nearer end keeps the digits of a gradient that has become small.
        let is_start_nearer = length < 1.0 - length;
        let interpolate = move |end: f64, [start, by]: [f64; 2]| {
            if is_start_nearer { start + length * by } else { end + (length - 1.0) * by }
        };
        assign(&mut point.iterate.theta[own.clone()], [theta, step], interpolate);
        assign(&mut point.iterate.gradient[own], [gradient, &change], interpolate);
        point.values[k] = (point.values[k] - gain).max(0.0);
        moved.has_cancelled |= gain > point.values[k];
        moved.length = if (length - 1.0).abs() > (moved.length - 1.0).abs() { length } else { moved.length };
        memory.push(
            if size == direction.len() { std::mem::take(&mut direction) } else { step.to_vec() },
            change,
            profile.memory,
        );
        has_moved = true;
    }
    point.iterate.value = point.values.iter().sum();
    Ok(Move { point: has_moved.then_some(point), ..moved })
}
