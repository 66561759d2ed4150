//! The proximal Newton model of J with l1 terms: a Hessian on a working set of features.

use super::factors::{ColumnSummary, Grams, LEAST_CURVATURE};
use super::hessian::ASSUMED_MARGIN;
use super::ladder::HessianForm;
use super::{Curvature, LinearObjective, Point, SecantPair, Step};
use crate::Result;
use crate::data::{Precision, zeros};
use crate::engine::Design;
use crate::linalg::{Cholesky, Correction, Lasso};
use crate::problem::L1Term;
use crate::problem::vector::{add_scaled, difference, dot};

/// Up to this many features, all are in the working set. Beyond, it has at least `SMALLEST_SET`.
const FEW_FEATURES: usize = 768;
const SMALLEST_SET: usize = 256;
/// A dense working set grows past this size only as far as the features in use demand.
const LARGE_SET: usize = 4096;
/// A secant pair corrects the Hessian only if it agrees with it to this factor, or the factor would cancel.
const LEAST_AGREEMENT: f64 = 1e-6;
/// The model's minimum is found to this fraction of its decrease.
const MODEL_TOLERANCE: f64 = 1e-6;
/// Features outside the working set may gain this many times what their own curvature suggests,
/// because they are often much like some inside it.
const OUTSIDE_GAIN: f64 = 100.0;

/// The features that are in use at `theta`, and some of those that come nearest to violating the KKT conditions.
pub(super) fn working_set(objective: &LinearObjective<'_, '_>, theta: &[f64], gradient: &[f64]) -> Vec<usize> {
    let map = &objective.coordinates;
    let width = map.width();
    let mut features: Vec<usize> = (0..width - 1).filter(|&j| map.is_active(j)).collect();
    if features.len() <= FEW_FEATURES {
        return features;
    }
    let violation = |j: usize| {
        let of_output = |(&theta, &slope): (&f64, &f64)| {
            if theta == 0.0 { map.l1_terms[j].violation(slope) } else { f64::INFINITY }
        };
        theta[j..].iter().zip(&gradient[j..]).step_by(width).map(of_output).fold(f64::MIN, f64::max)
            / objective.usual_size(j)
    };
    let violations: Vec<f64> = (0..width - 1).map(violation).collect();
    let used = violations.iter().filter(|&&violation| violation == f64::INFINITY).count();
    let wanted = violations.iter().filter(|&&violation| violation > 0.0).count();
    let size = if objective.resident.task.data.x.is_sparse() {
        // A small model costs as much to make as a large one, so it starts with all that may be needed.
        (2 * used).max(wanted + wanted / 4)
    } else {
        (used + used / 4 + 2 * (wanted - used)).min(4 * used).min(LARGE_SET.max(used + used / 8))
    };
    // Without a ridge, the rows cannot tell apart more features than there are scores.
    let scores = objective.resident.task.counted_rows() * objective.hessian_outputs();
    let size = size.min(if map.is_penalised() { size } else { used + scores }).max(SMALLEST_SET);
    // A model of most features would be made again as they change, which costs more than one of all.
    if size < features.len() && (2 * size <= features.len() || features.len() > LARGE_SET) {
        features.select_nth_unstable_by(size, |&a, &b| violations[b].total_cmp(&violations[a]));
        features.truncate(size);
        features.sort_unstable();
    }
    features
}

pub(super) struct ProximalModel {
    form: HessianForm,
    /// The entries of theta that the model covers, in order. All others are 0.
    variables: Vec<usize>,
    lasso: Lasso,
    /// The mean curvature of the loss.
    scale: f64,
    /// Whether the last step found the model's minimum.
    is_exact: bool,
    pub summaries: Vec<ColumnSummary>,
    /// About the least eigenvalue of the loss's Hessian, if `f32` could resolve it.
    pub least_eigenvalue: Option<f64>,
}

impl ProximalModel {
    pub fn new(
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        form: HessianForm,
        features: &[usize],
        needs_f64: bool,
    ) -> Result<Self> {
        let width = objective.coordinates.width();
        let outputs = curvature.means.len();
        let scale = curvature.scale();
        let of_output = |output: usize| features.iter().copied().chain([width - 1]).map(move |j| output * width + j);
        let variables: Vec<usize> = (0..outputs).flat_map(of_output).collect();
        let usual_size = |place: usize| objective.usual_size(variables[place]);
        let mut least_eigenvalue = None;
        let (lasso, summaries) = if form == HessianForm::Diagonal {
            let mut summaries = objective.summaries(curvature, false);
            for summary in &mut summaries {
                curvature
                    .missed
                    .iter()
                    .for_each(|&(j, variance)| summary.squares[j] += summary.centring.weight * variance);
            }
            let least = |j: usize| LEAST_CURVATURE * scale * objective.usual_size(j).powi(2);
            let entry = |at: &usize| summaries[at / width].squares[at % width].max(least(at % width));
            (Lasso::new(Vec::new(), variables.iter().map(entry).collect()), summaries)
        } else {
            let design = Design { features: Some(features), ..objective.design() };
            let is_joint = outputs > 1 && form == HessianForm::Complete;
            let mut single = None;
            // Two rows to a feature are the least that could give a matrix which `f32` resolves. That of all classes is singular.
            if !needs_f64 && !is_joint && curvature.sample.rows.len() > 2 * features.len() {
                let grams = Grams::new(objective, curvature, form, (&design, None), Precision::F32)?;
                least_eigenvalue = least_of(objective, &grams, &grams.diagonals(usual_size))?;
                single = least_eigenvalue.and(Some(grams));
            }
            let grams =
                single.map_or_else(|| Grams::new(objective, curvature, form, (&design, None), Precision::F64), Ok)?;
            let mut diagonal = grams.diagonals(usual_size);
            let mut blocks = Vec::from_iter(grams.matrices.iter().map(|matrix| matrix.to_full()));
            // Nothing resists a shift of all classes' intercepts, along which rounding would ask for long steps.
            let intercepts = (features.len()..variables.len()).step_by(grams.size);
            for a in intercepts.clone().filter(|_| is_joint) {
                intercepts.clone().for_each(|b| blocks[0][(a, b)] += scale);
                diagonal[a] += scale;
            }
            let summaries = grams.summaries(objective, Some(features));
            (Lasso::new(blocks, diagonal), summaries)
        };
        let mut model = Self { form, variables, lasso, scale, is_exact: true, summaries, least_eigenvalue };
        model.penalise(objective);
        Ok(model)
    }

    /// Takes on the objective's present penalty.
    pub fn penalise(&mut self, objective: &LinearObjective<'_, '_>) {
        let map = &objective.coordinates;
        let columns = self.variables.iter().map(|at| at % map.width());
        let term = |j: usize| if map.is_active(j) { map.l1_terms[j] } else { L1Term::HELD };
        self.lasso.penalise(columns.clone().map(|j| map.penalties[j]), columns.map(term).collect());
    }

    fn pick(&self, vector: &[f64]) -> Vec<f64> {
        self.variables.iter().map(|&at| vector[at]).collect()
    }

    /// The step to the model's minimum, with the BFGS corrections of `pairs`.
    pub fn step(&mut self, objective: &LinearObjective<'_, '_>, at: &Point, pairs: &[SecantPair]) -> Result<Step> {
        let mut corrections: Vec<Correction> = Vec::new();
        for pair in pairs {
            let step = self.pick(&pair.step);
            let change = self.pick(&pair.change);
            let mut expected = self.lasso.multiply(&step);
            corrections
                .iter()
                .for_each(|own| add_scaled(&mut expected, own.sign * dot(&own.vector, &step), &own.vector));
            let (found, assumed) = (dot(&change, &step), dot(&expected, &step));
            if found > LEAST_AGREEMENT * assumed && assumed > LEAST_AGREEMENT * found {
                for (sign, vector, curvature) in [(1.0, change, found), (-1.0, expected, assumed)] {
                    corrections.push(Correction {
                        sign,
                        vector: vector.iter().map(|entry| entry / curvature.sqrt()).collect(),
                    });
                }
            }
        }
        let from = self.pick(at.theta());
        let gradient = self.pick(at.smooth_gradient());
        let solution = self.lasso.minimise(&objective.workers(), &from, &gradient, &corrections, MODEL_TOLERANCE)?;
        self.is_exact = solution.is_exact || self.form == HessianForm::Diagonal;

        let mut target = zeros(at.theta().len());
        self.variables.iter().zip(solution.point).for_each(|(&variable, value)| target[variable] = value);
        let mut decrease = solution.decrease.abs();
        if target.len() > objective.coordinates.width() {
            decrease += shift_classes(objective, &mut target);
        }
        let outside = OUTSIDE_GAIN * self.outside_gain(objective, at, 0.0);
        let direction = difference(&target, at.theta());
        Ok(Step { direction, decreases: vec![decrease + outside], needs_more_variables: outside > decrease })
    }

    /// What the variables outside the working set could gain by their own curvature, after a step inside it
    /// that lowers J by `decrease`, and so changes their slopes by at most `√(2 decrease curvature)`.
    fn outside_gain(&self, objective: &LinearObjective<'_, '_>, at: &Point, decrease: f64) -> f64 {
        let map = &objective.coordinates;
        let reach = (2.0 * decrease * self.scale).sqrt();
        let mut inside = self.variables.iter().peekable();
        let mut gain = 0.0;
        for (output, slopes) in at.smooth_gradient().chunks(map.width()).enumerate() {
            for (j, (&slope, term)) in slopes.iter().zip(&map.l1_terms).enumerate() {
                if inside.next_if_eq(&&(output * map.width() + j)).is_none()
                    && term.violation(slope) > -reach
                    && map.is_active(j)
                {
                    gain += (term.violation(slope) / objective.usual_size(j) + reach).max(0.0).powi(2);
                }
            }
        }
        gain / self.scale / 2.0
    }

    /// The duality gap of all variables, given that of the working set.
    pub fn gap(&self, objective: &LinearObjective<'_, '_>, at: &Point, inside: f64) -> f64 {
        match self.form {
            _ if !self.is_exact => ASSUMED_MARGIN * inside,
            HessianForm::Complete => inside + ASSUMED_MARGIN * self.outside_gain(objective, at, inside),
            _ => inside,
        }
    }
}

/// About the least eigenvalue of `grams` with these `diagonals`, if `f32` resolves them all.
fn least_of(objective: &LinearObjective<'_, '_>, grams: &Grams, diagonals: &[f64]) -> Result<Option<f64>> {
    let mut least = f64::INFINITY;
    for triangle in grams.matrices.iter().zip(diagonals.chunks(grams.size)) {
        let Some(factor) = Cholesky::new(&objective.workers(), &triangle, Precision::F32)? else { return Ok(None) };
        least = least.min(factor.least_eigenvalue);
    }
    Ok(Some(least))
}

/// Shifts each feature's coefficients, for all classes together, to where their penalty is least, and returns
/// what that gains. The loss does not see such a shift, but a Hessian that keeps the classes apart would resist it.
fn shift_classes(objective: &LinearObjective<'_, '_>, theta: &mut [f64]) -> f64 {
    let map = &objective.coordinates;
    let width = map.width();
    let classes = (theta.len() / width) as f64;
    let mut gain = 0.0;
    for j in 0..width - 1 {
        let (term, ridge) = (map.l1_terms[j], map.penalties[j]);
        if theta[j..].iter().step_by(width).all(|&value| value == 0.0) {
            continue;
        }
        let mut values: Vec<f64> = theta[j..].iter().copied().step_by(width).collect();
        values.sort_by(f64::total_cmp);
        let sum: f64 = values.iter().sum();
        // The penalty's derivative by the shift, where so many of the values lie `below` it.
        let slope = |shift: f64, below: usize| {
            let of_negatives = if below > 0 { below as f64 * term.below } else { 0.0 };
            ridge * (classes * shift - sum) + of_negatives - (classes - below as f64) * term.above
        };
        let below = |shift: f64| values.partition_point(|&value| value < shift);
        let up_to = |shift: f64| values.partition_point(|&value| value <= shift);
        let is_least = |&shift: &f64| slope(shift, below(shift)) <= 0.0 && slope(shift, up_to(shift)) >= 0.0;
        // Where the penalty is indifferent, the least value goes to 0 rather than drifting.
        let corners = [0.0].into_iter().filter(|_| term.above > 0.0).chain(values.iter().copied()).filter(is_least);
        let stationary =
            (0..=values.len()).filter(|_| ridge > 0.0).map(|count| (-slope(0.0, count) / (ridge * classes), count));
        let between = stationary.filter(|&(shift, count)| below(shift) == count).map(|(shift, _)| shift);
        let shift = corners.chain(between).min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
        let of_l1: f64 = values.iter().map(|&value| term.change(value - shift, value)).sum();
        gain += (of_l1 + ridge * shift * (sum - classes * shift / 2.0)).max(0.0);
        theta[j..].iter_mut().step_by(width).for_each(|value| *value -= shift);
    }
    gain
}
