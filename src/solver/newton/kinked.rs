//! The local model where J has kinks: a Hessian on the features that are, or may soon be, in use.

use super::Proposal;
use crate::data::Precision;
use crate::objective::{Curvature, Form, GramSource, LinearObjective, resolved_curvature};
use crate::problem::vector::{add_scaled, dot};
use crate::problem::{Iterate, Kink};
use crate::solver::lasso::{Lasso, Term};
use crate::solver::memory::Memory;

pub(super) struct Kinked {
    pub form: Form,
    /// About the least curvature of the loss, if `f32` could resolve it.
    pub least: Option<f64>,
    /// The entries of theta that the model covers, in order. All others are 0.
    variables: Vec<usize>,
    lasso: Lasso,
    /// A usual entry of the Hessian's diagonal.
    usual: f64,
}

impl Kinked {
    /// Up to this many features, all are in the model.
    const FEW: usize = 768;

    /// The features in use at `theta`, and some of those that come nearest to being worth it.
    pub fn working_set(objective: &LinearObjective<'_, '_>, theta: &[f64], smooth: &[f64]) -> Vec<usize> {
        let (map, width) = (&objective.coordinates, objective.coordinates.width());
        let mut features: Vec<usize> = (0..width - 1).filter(|&j| map.is_active(j)).collect();
        let urge = |j: usize| {
            let of_output = |(theta, slope): (&f64, &f64)| match *theta {
                0.0 => (-slope - map.kinks[j].above).max(slope - map.kinks[j].below),
                _ => f64::INFINITY,
            };
            theta[j..].iter().zip(&smooth[j..]).step_by(width).map(of_output).fold(f64::MIN, f64::max)
        };
        let urges: Vec<f64> = (0..width - 1).map(urge).collect();
        let used = urges.iter().filter(|urge| urge.is_infinite()).count();
        let wanted = urges.iter().filter(|&&urge| urge > 0.0).count();
        let size = if objective.resident.task.data.x.is_sparse() {
            // A small model costs as much to make as a large one, so it starts with all that may be needed.
            (2 * used).max(wanted + wanted / 4)
        } else {
            (used + used / 4 + 2 * (wanted - used)).min(4 * used).min(Form::MOST_COLUMNS.max(used + used / 8))
        }
        .max(256);
        // A model of most features would be made again as they change, which costs more than one of all.
        let is_most = 2 * size > features.len() && features.len() <= Form::MOST_COLUMNS;
        if features.len() > Self::FEW.max(size) && !is_most {
            features.select_nth_unstable_by(size, |&a, &b| urges[b].total_cmp(&urges[a]));
            features.truncate(size);
            features.sort_unstable();
        }
        features
    }

    pub fn new(
        objective: &LinearObjective<'_, '_>,
        curvature: &Curvature,
        features: &[usize],
        precision: Precision,
        is_slow: bool,
    ) -> Option<Self> {
        let (outputs, width, threads) =
            (curvature.means.len(), objective.coordinates.width(), objective.resident.cpu.threads);
        let (form, usual) = (
            Form::affordable(&objective.resident.task, features.len(), is_slow),
            curvature.means.iter().sum::<f64>() / outputs as f64,
        );
        let of_output = |output: usize| features.iter().copied().chain([width - 1]).map(move |j| output * width + j);
        let variables: Vec<usize> = (0..outputs).flat_map(of_output).collect();
        let (form, least, lasso) = if matches!(form, Form::Whole | Form::ByOutput) {
            let blocks = |precision| {
                let source =
                    GramSource { gather: objective.gather().only(features), ..curvature.source(objective, precision) };
                let span = if form == Form::Whole { outputs } else { 1 };
                (0..outputs).step_by(span).map(|k| curvature.hessian(&source, k..k + span)).collect::<Option<Vec<_>>>()
            };
            let can_be_resolved = precision == Precision::F32 && curvature.sample.rows.len() > 2 * features.len();
            let single = if can_be_resolved { Some(blocks(Precision::F32)?) } else { None };
            let least = single.as_ref().and_then(|blocks| {
                blocks.iter().try_fold(usual, |least, block| {
                    Some(least.min(usual * resolved_curvature(threads, block.as_ref())?))
                })
            });
            let mut blocks = single.filter(|_| least.is_some()).or_else(|| blocks(Precision::F64))?;
            // Nothing resists a shift of all classes' intercepts, along which rounding would ask for long steps.
            let intercepts = || (features.len()..variables.len()).step_by(features.len() + 1);
            for (a, b) in intercepts()
                .flat_map(|a| intercepts().map(move |b| (a, b)))
                .filter(|_| outputs > 1 && form == Form::Whole)
            {
                blocks[0][(a, b)] += usual;
            }
            (form, least, Lasso::of_blocks(blocks, threads))
        } else {
            let mut shared = objective.moments(&curvature.of_all()).squares;
            curvature.missing.iter().for_each(|&(j, variance)| shared[j] += usual * variance);
            let entry = |at: &usize| shared[at % width].max(1e-6 * usual) * curvature.means[at / width] / usual;
            (Form::Diagonal, None, Lasso::of_diagonal(variables.iter().map(entry).collect(), threads))
        };
        let mut model = Self { form, least, variables, lasso, usual };
        model.penalise(objective);
        Some(model)
    }

    /// Takes on the objective's present penalty.
    pub fn penalise(&mut self, objective: &LinearObjective<'_, '_>) {
        let map = &objective.coordinates;
        let kink = |at: &usize| if map.is_active(at % map.width()) { map.kinks[at % map.width()] } else { Kink::HELD };
        self.lasso.penalise(
            self.variables.iter().map(|at| map.penalties[at % map.width()]),
            self.variables.iter().map(kink).collect(),
        );
    }

    fn pick(&self, vector: &[f64]) -> Vec<f64> {
        self.variables.iter().map(|&at| vector[at]).collect()
    }

    /// The step to the model's minimum, with the corrections of BFGS for the steps in `memory`.
    pub fn propose(&mut self, at: &Iterate, smooth: &[f64], memory: &Memory) -> Proposal {
        let mut terms: Vec<Term> = Vec::new();
        for (step, change) in memory.oldest_first() {
            let (step, change) = (self.pick(step), self.pick(change));
            let mut expected = self.lasso.multiply(&step);
            terms.iter().for_each(|(sign, vector)| add_scaled(&mut expected, sign * dot(vector, &step), vector));
            let (found, assumed) = (dot(&change, &step), dot(&expected, &step));
            // The factor of the corrected Hessian would cancel where a step disagrees this much.
            if found > 1e-6 * assumed && assumed > 1e-6 * found {
                let scaled = |vector: Vec<f64>, by: f64| vector.iter().map(|entry| entry / by.sqrt()).collect();
                terms.extend([(1.0, scaled(change, found)), (-1.0, scaled(expected, assumed))]);
            }
        }
        let from = self.pick(&at.theta);
        let solution = self.lasso.minimise(&from, &self.pick(smooth), &terms, 1e-6);

        let (mut direction, mut outside) = (vec![0.0; smooth.len()], at.gradient.clone());
        for ((&variable, from), to) in self.variables.iter().zip(from).zip(solution.point) {
            (direction[variable], outside[variable]) = (to - from, 0.0);
        }
        // What the features outside the model could gain, if they are much like some inside it.
        let outside = 100.0 * dot(&outside, &outside) / self.usual;
        let is_exact = solution.is_exact || self.form == Form::Diagonal;
        Proposal {
            direction,
            gain: (solution.decrease.abs() + outside) * if is_exact { 1.0 } else { 1e4 },
            wants_more: outside > solution.decrease.abs(),
        }
    }
}

/// Shifts each feature's coefficients, for all classes together, to where their penalty is least.
/// The loss does not see such a shift, but a Hessian that keeps the classes apart would resist it.
pub(super) fn shift_classes(objective: &LinearObjective<'_, '_>, theta: &mut [f64]) {
    let (map, width) = (&objective.coordinates, objective.coordinates.width());
    let classes = (theta.len() / width) as f64;
    for j in 0..width - 1 {
        let (kink, ridge) = (map.kinks[j], map.penalties[j]);
        let mut values: Vec<f64> = theta[j..].iter().copied().step_by(width).collect();
        if values.iter().all(|&value| value == 0.0) {
            continue;
        }
        values.sort_by(f64::total_cmp);
        let sum: f64 = values.iter().sum();
        // The penalty's slope by the shift, where `below` of the values lie under it.
        let slope = |shift: f64, below: usize| {
            ridge * (classes * shift - sum) + below as f64 * kink.below.min(1e100)
                - (classes - below as f64) * kink.above
        };
        let count = |shift: f64| {
            (values.partition_point(|&value| value < shift), values.partition_point(|&value| value <= shift))
        };
        let is_least = |&shift: &f64| slope(shift, count(shift).0) <= 0.0 && slope(shift, count(shift).1) >= 0.0;
        let between =
            (0..=values.len()).filter(|_| ridge > 0.0).map(|below| (-slope(0.0, below) / (ridge * classes), below));
        let between = between.filter(|&(shift, below)| count(shift).0 == below).map(|(shift, _)| shift);
        let corners = [0.0].into_iter().chain(values.iter().copied()).filter(is_least);
        let shift = corners.chain(between).min_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
        theta[j..].iter_mut().step_by(width).for_each(|value| *value -= shift);
    }
}
