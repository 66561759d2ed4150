//! J of a linear model: an engine's sums, a change of variables, and the penalty.

use super::factors::ColumnSummary;
use super::{Composite, Curvature, Objective, Point, step_on_host};
use crate::Result;
use crate::data::{Precision, Scaling, zeros};
use crate::engine::{Descent, Moments, Resident, Sums};
use crate::linalg::Workers;
use crate::problem::vector::{add_scaled, copy, dot, from_fn};
use crate::problem::{
    Coordinates, Interruption, Iterate, L1Term, Link, Loss, Penalty, Steps, Stop, StopRule, UpdateRule,
};

/// Gradient descent in `f32` can bring the gradient down to this fraction of its size at zero.
const F32_GRADIENT: f64 = 1e-6;

/// The options that decide where the optimum is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Definition {
    pub penalty: Penalty,
    pub intercept: bool,
    pub standardize: bool,
    pub positive: bool,
}

impl Definition {
    /// Whether J has no l1 terms.
    pub fn is_smooth(self) -> bool {
        self.penalty.l1 == 0.0 && !self.positive
    }
}

impl Default for Definition {
    fn default() -> Self {
        Self { penalty: Penalty::default(), intercept: true, standardize: false, positive: false }
    }
}

/// The variables that a solver descends in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Units {
    /// Those that a user's learning rate refers to: the data's own, or standardised columns if asked.
    Given,
    /// Centred, and scaled so that the curvature along each is 1.
    Balanced,
}

/// Theta holds each output's slopes and then its intercept. Scores and J are in the task's standard
/// units, so that nothing overflows `f32`.
pub(crate) struct LinearObjective<'r, 'a> {
    pub resident: &'r mut Resident<'a>,
    pub definition: Definition,
    /// The units of the rows that theta multiplies.
    pub units: Scaling,
    pub coordinates: Coordinates,
    /// For each feature, what a 1 of theta is in the units that the penalty applies to.
    penalty_units: Vec<f64>,
    /// For each variable of an output, the standard deviation of its column without any far-out values, in theta's units.
    usual_deviations: Vec<f64>,
    /// The arithmetic of the passes to come.
    pub precision: Precision,
    /// The last pass, if it may be asked for again: its precision, its theta and its sums.
    last_pass: Option<(Precision, Vec<f64>, Sums)>,
    /// Whether to keep that pass, so that the next penalty of a path starts without one.
    pub keeps_last_pass: bool,
    pub interruption: Interruption,
}

impl<'r, 'a> LinearObjective<'r, 'a> {
    pub fn new(resident: &'r mut Resident<'a>, definition: Definition, kind: Units) -> Self {
        let engine = &resident.task.units;
        let statistics = resident.statistics();
        let mut outlying = statistics.outlying.iter().peekable();
        let balanced = kind == Units::Balanced;
        let centred = definition.intercept && (balanced || definition.standardize);
        let mut units = engine.clone();
        if !(definition.intercept && balanced) {
            units.score_centres.fill(0.0);
        }
        let centres = units.score_centres.iter().zip(&engine.score_centres);
        let offsets = centres.map(|(ours, theirs)| (ours - theirs) / engine.score_scale).collect();

        let (mut coordinates, mut penalty_units) = (Coordinates { offsets, ..Coordinates::default() }, Vec::new());
        let stiffness = (definition.penalty.l2 / resident.task.rate_unit()).sqrt();
        let mut usual_deviations = Vec::new();
        for (j, &deviation) in statistics.deviations.iter().enumerate() {
            let spread = outlying.next_if(|outlying| outlying.column == j).map(|outlying| outlying.spread);
            let centre = match spread {
                _ if !centred => 0.0,
                // An engine centres such a column on its median, but a standardised one has a mean of 0.
                Some(_) if !balanced => statistics.means[j],
                _ => engine.centres[j],
            };
            // The penalty is on the slope of the column in this unit.
            let unit = if definition.standardize && deviation > 0.0 { deviation } else { 1.0 };
            let size = deviation.hypot(engine.centres[j] - centre).hypot(stiffness * unit);
            let scale = if balanced && size.is_normal() { size } else { unit };

            (units.centres[j], units.scales[j]) = (centre, scale);
            coordinates.scales.push(deviation / scale);
            coordinates.shifts.push((engine.centres[j] - centre) / scale);
            penalty_units.push(unit / scale);
            usual_deviations.push(spread.unwrap_or(deviation) / scale);
        }
        coordinates.scales.push(0.0);
        coordinates.shifts.push(f64::from(definition.intercept));
        usual_deviations.push(0.0);
        let mut objective = Self {
            precision: resident.fastest(),
            last_pass: None,
            keeps_last_pass: false,
            interruption: Interruption::default(),
            resident,
            definition,
            units,
            coordinates,
            penalty_units,
            usual_deviations,
        };
        objective.set_penalty(definition.penalty);
        objective
    }

    /// Changes the penalty, and keeps the meaning of theta.
    pub fn set_penalty(&mut self, penalty: Penalty) {
        let (rate_unit, positive) = (self.resident.task.rate_unit(), self.definition.positive);
        let (stiffness, l1) = ((penalty.l2 / rate_unit).sqrt(), penalty.l1 / rate_unit / self.units.score_scale);
        let l1_term = |unit: &f64| L1Term { above: l1 * unit, below: if positive { f64::INFINITY } else { l1 * unit } };
        self.definition.penalty = penalty;
        self.coordinates.penalties =
            self.penalty_units.iter().map(|unit| (stiffness * unit).powi(2)).chain([0.0]).collect();
        self.coordinates.l1_terms = match penalty.l1 > 0.0 || positive {
            true => self.penalty_units.iter().map(l1_term).chain([L1Term::default()]).collect(),
            false => Vec::new(),
        };
    }

    /// The least l1 penalty that holds every slope at 0, given the `gradient` of the loss there.
    pub fn l1_that_holds(&self, gradient: &[f64]) -> f64 {
        let pull = |(slope, unit): (&f64, &f64)| if self.definition.positive { -slope } else { slope.abs() } / unit;
        let pulls = gradient
            .chunks(self.coordinates.width())
            .flat_map(|output| output.iter().zip(&self.penalty_units).map(pull));
        pulls.fold(0.0, f64::max) * self.resident.task.rate_unit() * self.units.score_scale
    }

    /// Removes from `vector` any shift of all classes together, which changes no probability.
    pub fn centre_classes(&self, vector: &mut [f64]) {
        if self.resident.task.loss.link() == Link::Softmax {
            let (width, mut means) = (self.coordinates.width(), vec![0.0; self.coordinates.width()]);
            vector.chunks(width).for_each(|class| add_scaled(&mut means, width as f64 / vector.len() as f64, class));
            vector.chunks_mut(width).for_each(|class| add_scaled(class, -1.0, &means));
        }
    }

    /// The theta, in balanced units, of about the best model that has no slopes.
    pub fn constant_fit(&self) -> Vec<f64> {
        let (width, shares) = (self.coordinates.width(), &self.resident.task.data.class_shares);
        let mut theta = vec![0.0; self.dimension()];
        match self.resident.task.loss.link() {
            Link::Logit => theta[width - 1] = (shares[1] / shares[0]).ln(),
            Link::Softmax => {
                theta.chunks_mut(width).zip(shares).for_each(|(class, share)| class[width - 1] = share.ln())
            }
            Link::Identity | Link::Log => {}
        }
        self.centre_classes(&mut theta);
        self.coordinates.clear_inactive(&mut theta);
        theta
    }

    pub fn workers(&self) -> Workers {
        Workers { threads: self.resident.threads(), interruption: self.interruption.clone() }
    }

    /// Whether the Hessian is the same everywhere.
    pub fn is_quadratic(&self) -> bool {
        self.resident.task.is_quadratic()
    }

    pub(super) fn hessian_outputs(&self) -> usize {
        self.resident.task.hessian_outputs()
    }

    pub(super) fn is_wide(&self) -> bool {
        super::ladder::is_wide(&self.resident.task, self.definition)
    }

    /// Whether all rows have the same curvature at `theta`.
    pub(super) fn is_evenly_curved(&self, theta: &[f64]) -> bool {
        let task = &self.resident.task;
        let mut slopes = theta.chunks(task.width()).flat_map(|output| &output[..output.len() - 1]);
        let depends_on_score_alone = task.loss.classifies() || task.loss == Loss::Poisson;
        self.is_quadratic()
            || depends_on_score_alone && task.data.offsets.is_none() && slopes.all(|&slope| slope == 0.0)
    }

    /// The standard deviation of the column of variable `j`, without any far-out values.
    pub(super) fn usual_deviation(&self, j: usize) -> f64 {
        self.usual_deviations[j]
    }

    /// About the size of the values that variable `j` of an output multiplies, without any far-out ones.
    pub(super) fn usual_size(&self, j: usize) -> f64 {
        let size = self.usual_deviations[j] + self.coordinates.shifts[j].abs();
        if size > 0.0 { size } else { 1.0 }
    }

    /// About the size of the targets of `output`, in standard units.
    pub(super) fn target_size(&self, output: usize) -> f64 {
        let has_several = self.is_quadratic() && self.resident.task.outputs() > 1;
        if has_several { self.resident.statistics().target_deviations[output] / self.units.score_scale } else { 1.0 }
    }

    /// The summary of the columns under each output's `curvature`, or under their mean if it `is_shared`.
    pub(super) fn summaries(&self, curvature: &Curvature, is_shared: bool) -> Vec<ColumnSummary> {
        let mut moments = if self.is_quadratic() && self.resident.has_current_statistics() {
            let (statistics, units) = (self.resident.statistics(), &self.units);
            let mut sums = from_fn(units.scales.len(), |j| (statistics.means[j] - units.centres[j]) / units.scales[j]);
            sums.push(1.0);
            vec![Moments {
                squares: from_fn(sums.len(), |j| self.coordinates.scales[j].powi(2) + sums[j].powi(2)),
                sums,
            }]
        } else {
            curvature.moments(self, is_shared)
        };
        moments.drain(..).map(|moments| ColumnSummary::new(self, moments)).collect()
    }

    /// What the curvature of a batch can be expected to add to the largest curvature of all rows.
    pub fn batch_curvature(&self, batch_size: usize) -> f64 {
        let map = &self.coordinates;
        2.0 * (dot(&map.scales, &map.scales) + dot(&map.shifts, &map.shifts)) / batch_size as f64
    }

    /// Each subproblem's part of J, and the gradient of all of J but its l1 terms.
    pub fn evaluate_smooth(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<Vec<f64>> {
        let (precision, sums) = match self.last_pass.take() {
            Some((precision, last, sums)) if precision >= self.precision && last == theta => (precision, sums),
            _ => (self.precision, self.resident.sums(self.coordinates.engine_parameters(theta), self.precision)?),
        };
        self.coordinates.gradient(theta, &sums.gradient, sums.weight, gradient);
        let values = self.values(&sums, theta);
        self.last_pass = self.keeps_last_pass.then(|| (precision, copy(theta), sums));
        Ok(values)
    }

    /// Each subproblem's part of J, given the `sums` at `theta`.
    pub(super) fn values(&self, sums: &Sums, theta: &[f64]) -> Vec<f64> {
        let outputs = self.hessian_outputs();
        let subproblems = sums.losses.chunks(outputs).zip(theta.chunks(outputs * self.coordinates.width()));
        subproblems
            .map(|(losses, theta)| losses.iter().sum::<f64>() / sums.weight + self.coordinates.penalty(theta))
            .collect()
    }
}

impl Composite for LinearObjective<'_, '_> {
    fn l1_terms(&self) -> &[L1Term] {
        &self.coordinates.l1_terms
    }

    fn is_quadratic(&self) -> bool {
        self.is_quadratic()
    }

    fn point(&mut self, theta: Vec<f64>) -> Result<Point> {
        let mut gradient = zeros(theta.len());
        let values = self.evaluate_smooth(&theta, &mut gradient)?;
        let smooth = (!self.coordinates.l1_terms.is_empty()).then(|| copy(&gradient));
        self.coordinates.add_l1_slopes(&theta, &mut gradient);
        let iterate = Iterate { iteration: 0, value: values.iter().sum(), theta, gradient, velocity: Vec::new() };
        Ok(Point { iterate, smooth, values })
    }

    fn can_raise_precision(&self) -> bool {
        self.precision == Precision::F32
    }

    fn raise_precision(&mut self) {
        self.precision = Precision::F64;
    }

    /// Far from its optimum, the Huber loss may have no curvature at all. Fully damped, its steps are those of
    /// iteratively reweighted least squares.
    fn initial_damping(&self) -> f64 {
        f64::from(matches!(self.resident.task.loss, Loss::Huber { .. }))
    }
}

impl Objective for LinearObjective<'_, '_> {
    fn dimension(&self) -> usize {
        self.coordinates.width() * self.coordinates.offsets.len()
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let value = self.evaluate_smooth(theta, gradient)?.iter().sum();
        self.coordinates.add_l1_slopes(theta, gradient);
        Ok(value)
    }

    /// Descends in `f32` as far as that can resolve, and in `f64` if `rule` asks for more.
    fn descend(&mut self, at: &mut Iterate, update: &UpdateRule, rule: &StopRule) -> Result<Steps> {
        let l1_terms = self.coordinates.l1_terms.clone();
        if self.precision == Precision::F64 {
            return Ok(Steps::judged(vec![step_on_host(self, at, update, &l1_terms)?], rule));
        }
        let resolvable = StopRule {
            gradient: if rule.gradient > 0.0 { rule.gradient.max(F32_GRADIENT) } else { 0.0 },
            step: rule.step.max(Precision::F32.epsilon()),
            ..*rule
        };
        let descent = Descent { coordinates: &self.coordinates, update, rule: &resolvable };
        let (progress, exhausted) = match self.resident.descend(&descent, at)? {
            Some(descended) => (descended.progress, descended.stopped),
            None => {
                let progress = step_on_host(self, at, update, &l1_terms)?;
                let exhausted = resolvable.check(&progress).is_some();
                (vec![progress], exhausted)
            }
        };
        let mut steps = Steps::judged(progress, rule);
        if exhausted && steps.stop.is_none_or(|stop| matches!(stop, Stop::Stalled { .. })) {
            self.precision = Precision::F64;
            at.value = self.evaluate(&at.theta, &mut at.gradient)?;
            steps.stop = (at.iteration >= rule.max_iterations).then_some(Stop::IterationLimit { limit: at.iteration });
        }
        Ok(steps)
    }
}
