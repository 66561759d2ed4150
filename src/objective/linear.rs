//! J of a linear model: an engine's sums, a change of variables, and the penalty.

use super::{Objective, step_on_host};
use crate::Result;
use crate::data::{Precision, Scaling};
use crate::engine::cpu::{Gather, doubled_sums};
use crate::engine::{Descent, Resident};
use crate::problem::vector::dot;
use crate::problem::{Coordinates, Interruption, Iterate, Steps, Stop, StopRule, UpdateRule};

/// The options that decide where the optimum is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Definition {
    pub l2: f64,
    pub intercept: bool,
    pub standardize: bool,
}

/// The variables that a solver descends in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Units {
    /// Those that a user's learning rate refers to: the data's own, or standardised columns if asked.
    Given,
    /// Centred, and scaled so that the curvature along each is 1.
    Balanced,
}

/// Theta holds the slopes, then the intercept. It is in units of the target's scale, and J in
/// squares of that; gradient descent takes the same steps either way, and nothing overflows `f32`.
pub(crate) struct LinearObjective<'r, 'a> {
    pub resident: &'r mut Resident<'a>,
    /// The units of the rows that theta multiplies.
    pub units: Scaling,
    pub coordinates: Coordinates,
    /// The arithmetic of the passes to come.
    pub precision: Precision,
    pub interruption: Interruption,
}

impl<'r, 'a> LinearObjective<'r, 'a> {
    pub fn new(resident: &'r mut Resident<'a>, definition: Definition, kind: Units) -> Self {
        let (engine, deviations) = (&resident.units, &resident.survey.statistics.deviations);
        let balanced = kind == Units::Balanced;
        let centred = definition.intercept && (balanced || definition.standardize);
        let target_centre = if definition.intercept && balanced { engine.target_centre } else { 0.0 };
        let offset = (target_centre - engine.target_centre) / engine.target_scale;

        let mut units = Scaling { target_centre, ..engine.clone() };
        let mut coordinates = Coordinates { gains: vec![], shifts: vec![], offset, penalties: vec![] };
        for (j, &deviation) in deviations.iter().enumerate() {
            let centre = if centred { engine.centres[j] } else { 0.0 };
            // The penalty is on the slope of the column in this unit.
            let unit = if definition.standardize && deviation > 0.0 { deviation } else { 1.0 };
            let stiffness = definition.l2.sqrt() * unit;
            let size = deviation.hypot(engine.centres[j] - centre).hypot(stiffness);
            let scale = if balanced && size.is_normal() { size } else { unit };

            (units.centres[j], units.scales[j]) = (centre, scale);
            coordinates.gains.push(deviation / scale);
            coordinates.shifts.push((engine.centres[j] - centre) / scale);
            coordinates.penalties.push((stiffness / scale).powi(2));
        }
        coordinates.gains.push(0.0);
        coordinates.shifts.push(f64::from(definition.intercept));
        coordinates.penalties.push(0.0);
        Self { precision: resident.fastest(), resident, units, coordinates, interruption: Interruption::default() }
    }

    /// Sets the variables that have no effect to 0.
    pub fn clear_inactive(&self, vector: &mut [f64]) {
        for (j, entry) in vector.iter_mut().enumerate() {
            *entry = if self.coordinates.is_active(j) { *entry } else { 0.0 };
        }
    }

    /// Reads rows in the units that theta multiplies.
    pub fn gather(&self) -> Gather<'_> {
        Gather::new(self.resident.data, &self.units, self.resident.cpu.level)
    }

    /// The excess of J over its optimum that rounding alone causes near `theta`.
    pub fn rounding_floor(&self, theta: &[f64]) -> f64 {
        let parameters = self.coordinates.engine_parameters(theta);
        let in_a_pass = self.precision.epsilon().powi(2) * (dot(&parameters, &parameters) + 1.0);
        let in_theta = f64::EPSILON.powi(2) * dot(theta, theta);
        // A rounding error is about a quarter of epsilon; `f64` gets a margin, being the last resort.
        (in_a_pass + in_theta) * if self.precision == Precision::F32 { 1.0 / 8.0 } else { 2.0 }
    }

    /// J and its gradient by theta, in doubled precision, at a `model` in the data's own units.
    pub fn evaluate_doubled(&mut self, model: &[f64]) -> (f64, Vec<f64>) {
        self.resident.passes.all += 1;
        let sums = doubled_sums(self.resident.cpu, self.resident.data, &self.units, model);
        let theta = self.units.to_scaled(model);
        let terms = sums.gradient.iter().zip(&self.coordinates.penalties).zip(&theta);
        let mut gradient: Vec<f64> = terms.map(|((sum, penalty), theta)| sum / sums.weight + penalty * theta).collect();
        self.clear_inactive(&mut gradient);
        (sums.loss / sums.weight + self.coordinates.penalty(&theta), gradient)
    }
}

impl Objective for LinearObjective<'_, '_> {
    fn dimension(&self) -> usize {
        self.coordinates.gains.len()
    }

    fn evaluate(&mut self, theta: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let sums = self.resident.sums(&self.coordinates.engine_parameters(theta), self.precision)?;
        self.coordinates.gradient(theta, &sums.gradient, sums.weight, gradient);
        Ok(sums.loss / sums.weight + self.coordinates.penalty(theta))
    }

    /// Descends in `f32` as far as that can resolve, and in `f64` if `rule` asks for more.
    fn descend(&mut self, at: &mut Iterate, update: &UpdateRule, rule: &StopRule) -> Result<Steps> {
        if self.precision == Precision::F64 {
            return Ok(Steps::judged(vec![step_on_host(self, at, update)?], rule));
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
                let progress = step_on_host(self, at, update)?;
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
