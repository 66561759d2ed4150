//! One run of the solver that suits the problem.

use std::ops::ControlFlow;

use super::{Init, Solver, Trainer};
use crate::data::{Occupied, Schema, synthetic};
use crate::objective::{LinearObjective, Objective, evaluated};
use crate::problem::{Link, Progress, Stop, StopRule, one_sided_columns};
use crate::solver::{LeastSquares, Method, Newton, drive};
use crate::{Error, Result};

pub(super) type Watcher<'w> = &'w mut dyn FnMut(&Progress) -> ControlFlow<()>;

pub(super) struct Solved {
    /// Each output's slopes and intercept, in the data's own units.
    pub parameters: Vec<f64>,
    /// J, in standard units, and each target's part of it where that is known.
    pub value: f64,
    pub values: Option<Vec<f64>>,
    pub stop: Stop,
    pub learning_rate: Option<f64>,
    /// The features that are collinear, and those that have no finite optimum.
    pub collinear: Vec<usize>,
    pub escaping: Vec<usize>,
    /// Whether only the Hessian's diagonal was known.
    pub is_diagonal: bool,
}

impl Solved {
    fn new(parameters: Vec<f64>, value: f64, stop: Stop) -> Self {
        Self {
            parameters,
            value,
            values: None,
            stop,
            learning_rate: None,
            collinear: Vec::new(),
            escaping: Vec::new(),
            is_diagonal: false,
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
        let _threads = objective.resident.cpu.threads.lend();
        if solver == Solver::Gd {
            let (end, stop, rate) =
                self.descend(objective, start.unwrap_or(vec![0.0; objective.dimension()]), rate, watch)?;
            return Ok(Solved {
                learning_rate: Some(rate),
                ..Solved::new(original(objective, &end.theta), end.value, stop)
            });
        }
        let (rule, accuracy) = (self.auto_rule(objective)?, self.accuracy_for(&objective.resident.task));
        let mut solved = if objective.is_quadratic() && objective.coordinates.kinks.is_empty() {
            let mut method = LeastSquares::new(objective, accuracy, start, self.seed)?;
            let mut stop = drive(&mut method, &rule, watch)?;
            let (parameters, is_diagonal) = (method.finish(&mut stop), method.preconditioner.is_diagonal());
            let solved = Solved::new(parameters, method.values.iter().sum(), stop);
            Solved { values: Some(method.values), collinear: method.preconditioner.collinear, is_diagonal, ..solved }
        } else {
            let mut method = Newton::new(objective, accuracy, start, self.seed)?;
            let stop = drive(&mut method, &rule, watch)?;
            let solved = Solved::new(original(method.objective, &method.end(stop)), method.position().value, stop);
            let escaping = method.escape().map_or(Vec::new(), |direction| moved_features(method.objective, direction));
            Solved { collinear: method.collinear(), escaping, is_diagonal: method.is_diagonal(), ..solved }
        };
        let is_free = objective.definition.penalty.is_zero() && !objective.definition.positive;
        // Steps along a diagonal become too short to show an escape, and those of a fit that stalled show nothing.
        let is_unsure = matches!(solved.stop, Stop::Stalled { .. })
            || objective.resident.task.data.x.is_sparse()
                && (solved.stop.is_convergence() || !solved.escaping.is_empty());
        if is_free
            && is_unsure
            && let escaping @ [_, ..] = &one_sided_columns(&objective.resident.task)[..]
        {
            solved.escaping.extend(escaping);
            solved.escaping.sort_unstable();
            solved.escaping.dedup();
            solved.stop = Stop::NoOptimum;
        }
        if solved.stop == Stop::Diverged || !solved.value.is_finite() {
            return Err(Error::input("J overflows at the starting point", "start from zeros, and check any offsets"));
        }
        Ok(solved)
    }

    /// The stop rule for solver `auto`, which costs a pass if it has a tolerance on the gradient.
    pub(super) fn auto_rule(&self, objective: &mut LinearObjective<'_, '_>) -> Result<StopRule> {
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
                let reach = |j: usize| 0.02 / (map.width() as f64).sqrt() / map.gains[j].hypot(map.shifts[j]);
                synthetic::uniform(self.seed, size)
                    .iter()
                    .enumerate()
                    .map(|(at, draw)| draw * reach(at % map.width()))
                    .collect()
            }
            Some(Init::Model(model)) => {
                let (theirs, ours) = (model.schema().feature_names(), schema.feature_names());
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
                objective.units.to_scaled(&occupied.pick(model.parameters()))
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
        let (mut centred, is_smooth) = (parameters.clone(), objective.coordinates.kinks.is_empty());
        objective.centre_classes(&mut centred);
        (0..parameters.len())
            .filter(|at| is_smooth || at % width == width - 1)
            .for_each(|at| parameters[at] = centred[at]);
    }
    // No coefficient is a negative zero.
    parameters.iter().map(|parameter| parameter + 0.0).collect()
}

/// The features that `direction` moves, in any output.
fn moved_features(objective: &LinearObjective<'_, '_>, direction: &[f64]) -> Vec<usize> {
    let width = objective.coordinates.width();
    let largest = |entries: &mut dyn Iterator<Item = &f64>| entries.fold(0.0, |most, entry| entry.abs().max(most));
    let threshold = 1e-4 * largest(&mut direction.iter());
    (0..width - 1).filter(|&j| largest(&mut direction[j..].iter().step_by(width)) > threshold).collect()
}
