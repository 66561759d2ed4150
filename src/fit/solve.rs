//! One run of the solver that the options select.

use std::ops::ControlFlow;

use super::{Init, Solver, Trainer};
use crate::data::{Occupied, Schema, synthetic};
use crate::objective::{Composite, Hessian, LinearHessian, LinearObjective, Objective, Point, evaluated, refine};
use crate::problem::{Iterate, Link, Progress, Stop, StopRule};
use crate::solver::{Accuracy, Polish, QuasiNewton, drive};
use crate::{Error, Result};

/// In standard units, J of the best constant is about 1 or less. A start whose J is above this is compared with that.
const POOR_START: f64 = 10.0;

pub(super) type Watcher<'w> = &'w mut dyn FnMut(&Progress) -> ControlFlow<()>;

pub(super) struct Solved {
    /// Each output's slopes and intercept, in the data's own units.
    pub parameters: Vec<f64>,
    /// The same in the variables of the solver.
    pub theta: Vec<f64>,
    /// J, in standard units, and each target's part of it where that is known.
    pub value: f64,
    pub values: Option<Vec<f64>>,
    pub stop: Stop,
    pub iterations: usize,
    pub learning_rate: Option<f64>,
    /// The features that are collinear, and those that have no finite optimum.
    pub collinear: Vec<usize>,
    pub unbounded: Vec<usize>,
    /// Whether convergence rests on an assumption about the part of the Hessian that was not computed.
    pub is_estimate: bool,
}

impl Solved {
    fn new(objective: &LinearObjective<'_, '_>, end: Iterate, stop: Stop) -> Self {
        Self {
            parameters: original(objective, &end.theta),
            theta: end.theta,
            value: end.value,
            values: None,
            stop,
            iterations: end.iteration,
            learning_rate: None,
            collinear: Vec::new(),
            unbounded: Vec::new(),
            is_estimate: false,
        }
    }
}

impl Trainer {
    /// Minimises `objective` from `start`, or from the solver's own choice.
    pub(super) fn solve(
        &self,
        objective: &mut LinearObjective<'_, '_>,
        solver: Solver,
        start: Option<Vec<f64>>,
        rate: Option<f64>,
        watch: Watcher<'_>,
    ) -> Result<Solved> {
        let _threads = objective.resident.threads().lend();
        if solver == Solver::Gd {
            let start = start.unwrap_or(vec![0.0; objective.dimension()]);
            let (end, stop, rate) = self.descend(objective, start, rate, watch)?;
            return Ok(Solved { learning_rate: Some(rate), ..Solved::new(objective, end, stop) });
        }
        let accuracy = self.accuracy_for(&objective.resident.task);
        let mut hessian = self.hessian(objective, accuracy);
        self.solve_auto(objective, &mut hessian, accuracy, start, watch)
    }

    /// A Hessian that has yet to be made.
    pub(super) fn hessian(&self, objective: &LinearObjective<'_, '_>, accuracy: Accuracy) -> LinearHessian {
        // The last digits of the parameters take twice as many of J, and iterative refinement needs the factor of all rows.
        let to_last_digit = accuracy.polish == Polish::Parameters;
        let tolerance = if to_last_digit { accuracy.tolerance.powi(2) } else { accuracy.tolerance };
        LinearHessian::new(tolerance, to_last_digit && objective.is_quadratic(), self.seed)
    }

    /// Runs solver `auto`. The `hessian` may be one that a fit with another penalty has left.
    pub(super) fn solve_auto(
        &self,
        objective: &mut LinearObjective<'_, '_>,
        hessian: &mut LinearHessian,
        accuracy: Accuracy,
        start: Option<Vec<f64>>,
        watch: Watcher<'_>,
    ) -> Result<Solved> {
        let rule = self.auto_rule(objective)?;
        let (first, is_cold) = first_point(objective, hessian, start)?;
        let mut method = QuasiNewton::new(objective, hessian, accuracy, first, is_cold);
        let stop = drive(&mut method, &rule, watch)?;
        let is_estimate = method.is_estimate && stop.is_convergence();
        let Point { iterate, values, .. } = method.into_point();
        if stop == Stop::Diverged {
            return Err(Error::input("J overflows at the starting point", "check any offsets"));
        }
        let mut solved = Solved {
            values: objective.is_quadratic().then_some(values),
            collinear: hessian.collinear(objective),
            unbounded: std::mem::take(&mut hessian.unbounded),
            is_estimate: is_estimate && hessian.is_partial(),
            ..Solved::new(objective, iterate, stop)
        };
        let has_arrived = matches!(stop, Stop::Optimum { .. } | Stop::Rounding | Stop::Stalled { .. });
        if accuracy.polish == Polish::Parameters && has_arrived && is_least_squares(objective) {
            let refined = refine(objective, hessian, &solved.theta);
            solved.parameters = refined.parameters;
            solved.value = refined.values.iter().sum();
            solved.values = Some(refined.values);
            if refined.is_settled && matches!(stop, Stop::Stalled { .. }) {
                solved.stop = Stop::Rounding;
            }
        }
        Ok(solved)
    }

    /// The stop rule for solver `auto`, which costs a pass if it has a tolerance on the gradient.
    fn auto_rule(&self, objective: &mut LinearObjective<'_, '_>) -> Result<StopRule> {
        let mut rule = self.stop_rule(0.0);
        if rule.gradient > 0.0 {
            let origin = evaluated(objective, vec![0.0; objective.dimension()], 0)?;
            rule.gradient_unit = rule.calibrated(&origin, &origin).gradient_unit;
        }
        Ok(rule)
    }

    /// The theta that [`init`](Self::init) asks for, if it was set.
    pub(super) fn start(
        &self,
        objective: &LinearObjective<'_, '_>,
        schema: &Schema,
        occupied: &Occupied,
    ) -> Result<Option<Vec<f64>>> {
        let (size, map) = (objective.dimension(), &objective.coordinates);
        let mut theta = match &self.init {
            None => return Ok(None),
            Some(Init::Zeros) => vec![0.0; size],
            Some(Init::Random) => {
                // Small enough to move an ordinary score by about a hundredth of its usual spread.
                let reach = |j: usize| 0.02 / (map.width() as f64).sqrt() / map.scales[j].hypot(map.shifts[j]);
                synthetic::uniform(self.seed, size)
                    .iter()
                    .enumerate()
                    .map(|(at, draw)| draw * reach(at % map.width()))
                    .collect()
            }
            Some(Init::Model(model)) => {
                // Naming millions of sparse features takes gigabytes, so equal columns are not named.
                let names = |schema: &Schema, other: &Schema| {
                    if schema.columns == other.columns { Vec::new() } else { schema.feature_names() }
                };
                let (theirs, ours) = (names(model.schema(), schema), names(schema, model.schema()));
                if theirs != ours {
                    let at = theirs.iter().zip(&ours).take_while(|(a, b)| a == b).count();
                    let name = |names: &[String]| names.get(at).map_or("absent".into(), |name| format!("{name:?}"));
                    let problem = format!(
                        "feature {} is {} in the starting model, but {} here",
                        at + 1,
                        name(&theirs),
                        name(&ours)
                    );
                    return Err(Error::input(problem, "start from a model of the same columns, or from zeros"));
                }
                if model.loss().link() != self.loss.link()
                    || model.schema().classes != schema.classes
                    || model.outputs() != map.offsets.len()
                {
                    let problem = format!(
                        "the starting model, of the {} loss, has other outputs than this fit",
                        model.loss().name()
                    );
                    return Err(Error::input(
                        problem,
                        "start from a model of the same loss, classes and targets, or from zeros",
                    ));
                }
                objective.units.to_scaled(&model.parameters_of(occupied))
            }
        };
        objective.coordinates.clear_inactive(&mut theta);
        for output in theta.chunks_mut(map.width()).filter(|_| self.definition.positive) {
            output[..map.width() - 1].iter_mut().for_each(|slope| *slope = slope.max(0.0));
        }
        Ok(Some(theta))
    }
}

/// `theta` in the data's own units. Whatever the penalty leaves free to shift is centred across classes.
pub(super) fn original(objective: &LinearObjective<'_, '_>, theta: &[f64]) -> Vec<f64> {
    let (mut parameters, width) = (objective.units.to_original(theta), objective.coordinates.width());
    if objective.resident.task.loss.link() == Link::Softmax {
        let (mut centred, is_smooth) = (parameters.clone(), objective.coordinates.l1_terms.is_empty());
        objective.centre_classes(&mut centred);
        (0..parameters.len())
            .filter(|at| is_smooth || at % width == width - 1)
            .for_each(|at| parameters[at] = centred[at]);
    }
    // No coefficient is a negative zero.
    parameters.iter().map(|parameter| parameter + 0.0).collect()
}

fn is_least_squares(objective: &LinearObjective<'_, '_>) -> bool {
    objective.is_quadratic() && objective.coordinates.l1_terms.is_empty()
}

/// Where solver `auto` starts, and whether that is its own choice rather than `start`.
fn first_point(
    objective: &mut LinearObjective<'_, '_>,
    hessian: &mut LinearHessian,
    start: Option<Vec<f64>>,
) -> Result<(Point, bool)> {
    let evaluate = |objective: &mut LinearObjective<'_, '_>, theta: Vec<f64>| {
        let point = objective.point(theta)?;
        if point.iterate.value.is_finite() || !objective.can_raise_precision() {
            return Ok(point);
        }
        objective.raise_precision();
        objective.point(point.iterate.theta)
    };
    // Of many exact fits, the one of least norm is reached only from 0.
    let task = &objective.resident.task;
    let is_underdetermined = objective.definition.penalty.is_zero() && task.counted_rows() < task.width();
    let given = start.filter(|_| !(is_underdetermined && is_least_squares(objective))).map(|mut theta| {
        if objective.coordinates.l1_terms.is_empty() {
            objective.centre_classes(&mut theta);
        }
        evaluate(objective, theta)
    });
    let given = match given.transpose()? {
        Some(point) if point.iterate.value <= POOR_START * point.values.len() as f64 => return Ok((point, false)),
        poor => poor,
    };
    let own =
        match (is_least_squares(objective) && hessian.profile().is_none()).then(|| hessian.fit_of_sample(objective)) {
            None | Some(Err(Error::Interrupted)) => objective.constant_fit(),
            Some(fit) => fit?,
        };
    let own = evaluate(objective, own)?;
    Ok(match given.filter(|given| given.iterate.value < own.iterate.value) {
        Some(given) => (given, false),
        None => (own, true),
    })
}
