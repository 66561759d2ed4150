//! J of a linear model: an engine's sums, a change of variables, and the penalty.

use super::{Objective, step_on_host};
use crate::Result;
use crate::data::{Precision, Scaling};
use crate::engine::cpu::{Gather, doubled_sums};
use crate::engine::{Descent, Resident, Sums};
use crate::problem::vector::{add_scaled, dot, sum};
use crate::problem::{Coordinates, Interruption, Iterate, Kink, Link, Penalty, Steps, Stop, StopRule, UpdateRule};

/// The options that decide where the optimum is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Definition {
    pub penalty: Penalty,
    pub intercept: bool,
    pub standardize: bool,
    pub positive: bool,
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
    /// The arithmetic of the passes to come.
    pub precision: Precision,
    /// Each output's part of J at the last evaluation.
    pub values: Vec<f64>,
    pub interruption: Interruption,
}

impl<'r, 'a> LinearObjective<'r, 'a> {
    pub fn new(resident: &'r mut Resident<'a>, definition: Definition, kind: Units) -> Self {
        let (engine, deviations) = (&resident.task.units, &resident.survey.statistics.deviations);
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
        for (j, &deviation) in deviations.iter().enumerate() {
            let centre = if centred { engine.centres[j] } else { 0.0 };
            // The penalty is on the slope of the column in this unit.
            let unit = if definition.standardize && deviation > 0.0 { deviation } else { 1.0 };
            let size = deviation.hypot(engine.centres[j] - centre).hypot(stiffness * unit);
            let scale = if balanced && size.is_normal() { size } else { unit };

            (units.centres[j], units.scales[j]) = (centre, scale);
            coordinates.gains.push(deviation / scale);
            coordinates.shifts.push((engine.centres[j] - centre) / scale);
            penalty_units.push(unit / scale);
        }
        coordinates.gains.push(0.0);
        coordinates.shifts.push(f64::from(definition.intercept));
        let (precision, values, interruption) = (resident.fastest(), Vec::new(), Interruption::default());
        let mut objective =
            Self { resident, definition, units, coordinates, penalty_units, precision, values, interruption };
        objective.set_penalty(definition.penalty);
        objective
    }

    /// Changes the penalty, and keeps the meaning of theta.
    pub fn set_penalty(&mut self, penalty: Penalty) {
        let (rate_unit, positive) = (self.resident.task.rate_unit(), self.definition.positive);
        let (stiffness, l1) = ((penalty.l2 / rate_unit).sqrt(), penalty.l1 / rate_unit / self.units.score_scale);
        let kink = |unit: &f64| Kink { above: l1 * unit, below: if positive { f64::INFINITY } else { l1 * unit } };
        self.definition.penalty = penalty;
        self.coordinates.penalties =
            self.penalty_units.iter().map(|unit| (stiffness * unit).powi(2)).chain([0.0]).collect();
        self.coordinates.kinks = match penalty.l1 > 0.0 || positive {
            true => self.penalty_units.iter().map(kink).chain([Kink::default()]).collect(),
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

    /// Reads rows as [`gather`](Self::gather) does and, if they are few and the loss is squared, their targets.
    pub fn gather_with_targets(&self) -> Gather<'_> {
        let pays = self.is_quadratic() && self.resident.task.outputs() <= 4 * self.coordinates.width();
        if pays { self.gather().with_targets() } else { self.gather() }
    }

    /// The excess of J over its optimum that rounding alone causes near the `theta` of one `output`,
    /// where the loss has a curvature of 1.
    pub fn rounding_floor(&self, output: usize, theta: &[f64]) -> f64 {
        let (map, task) = (&self.coordinates, &self.resident.task);
        let slopes = sum(&map.gains, theta, |gain, entry| (gain * entry).powi(2));
        let target = match task.outputs() > 1 && self.is_quadratic() {
            true => self.resident.survey.statistics.target_deviations[output] / self.units.score_scale,
            false => 1.0,
        };
        let parameters = slopes + (dot(&map.shifts, theta) + map.offsets[output]).powi(2);
        let in_a_pass = self.precision.epsilon().powi(2) * (parameters + target * target);
        let in_theta = f64::EPSILON.powi(2) * dot(theta, theta);
        // A rounding error is about a quarter of epsilon; `f64` gets a margin, being the last resort.
        (in_a_pass + in_theta) * if self.precision == Precision::F32 { 1.0 / 8.0 } else { 2.0 }
    }

    /// Whether the penalty is an l2 and nothing else.
    pub fn is_ridge(&self) -> bool {
        self.definition.penalty.l2 > 0.0 && self.coordinates.kinks.is_empty()
    }

    /// What the slopes can still gain, where nothing is known of the curvature but the penalty and the
    /// `least` that the loss adds. If both are 0, a very small one is assumed.
    pub fn distance_bound(&self, gradient: &[f64], least: f64) -> f64 {
        let (penalties, width) = (&self.coordinates.penalties, self.coordinates.width());
        let gain =
            |penalty: f64, slope: f64| slope * slope / if penalty + least > 0.0 { penalty + least } else { 1e-8 };
        let of_output = |slopes: &[f64]| sum(&penalties[..width - 1], slopes, gain);
        gradient.chunks(width).map(of_output).sum::<f64>() / 2.0
    }

    /// J, and the gradient of all of it but its kinks.
    pub fn evaluate_smooth(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let sums = self.resident.sums(self.coordinates.engine_parameters(theta), self.precision)?;
        self.coordinates.gradient(theta, &sums.gradient, sums.weight, gradient);
        Ok(self.record_values(&sums, theta))
    }

    fn record_values(&mut self, sums: &Sums, theta: &[f64]) -> f64 {
        let outputs = sums.losses.iter().zip(theta.chunks(self.coordinates.width()));
        self.values = outputs.map(|(loss, theta)| loss / sums.weight + self.coordinates.penalty(theta)).collect();
        self.values.iter().sum()
    }

    /// The gradient of the squared loss's J by theta, in doubled precision, at a `model` in the data's own units.
    pub fn evaluate_doubled(&mut self, model: &[f64]) -> Vec<f64> {
        self.resident.passes.all += 1;
        let sums = doubled_sums(self.resident.cpu, &self.resident.task.data, &self.units, model);
        let theta = self.units.to_scaled(model);
        let terms = sums.gradient.iter().zip(self.coordinates.penalties.iter().cycle()).zip(&theta);
        let mut gradient: Vec<f64> = terms.map(|((sum, penalty), theta)| sum / sums.weight + penalty * theta).collect();
        self.coordinates.clear_inactive(&mut gradient);
        self.record_values(&sums, &theta);
        gradient
    }
}

impl Objective for LinearObjective<'_, '_> {
    fn dimension(&self) -> usize {
        self.coordinates.width() * self.coordinates.offsets.len()
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let value = self.evaluate_smooth(theta, gradient)?;
        self.coordinates.add_kinks(theta, gradient);
        Ok(value)
    }

    /// Descends in `f32` as far as that can resolve, and in `f64` if `rule` asks for more.
    fn descend(&mut self, at: &mut Iterate, update: &UpdateRule, rule: &StopRule) -> Result<Steps> {
        let kinks = self.coordinates.kinks.clone();
        if self.precision == Precision::F64 {
            return Ok(Steps::judged(vec![step_on_host(self, at, update, &kinks)?], rule));
        }
        let resolvable = StopRule {
            gradient: if rule.gradient > 0.0 { rule.gradient.max(1e-6) } else { 0.0 },
            step: rule.step.max(Precision::F32.epsilon()),
            ..*rule
        };
        let descent = Descent { coordinates: &self.coordinates, update, rule: &resolvable };
        let (progress, exhausted) = match self.resident.descend(&descent, at)? {
            Some(descended) => (descended.progress, descended.stopped),
            None => {
                let progress = step_on_host(self, at, update, &kinks)?;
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
