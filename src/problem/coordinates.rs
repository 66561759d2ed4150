//! The affine map from a solver's variables to an engine's parameters, and the penalty.

use super::Kink;
use super::vector::{dot, sum, update};
use crate::data::zeros;

/// Engines always work on standardised columns; a solver may descend in other units.
///
/// Theta holds, for each output in turn, one entry a feature and then one for the intercept. The map
/// is the same for all outputs. `shaders/update.wgsl` and `shaders/stop.wgsl` apply it on the GPU.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coordinates {
    /// An engine's slope `j` is `gains[j] * theta[j]`. The last gain is 0.
    pub gains: Vec<f64>,
    /// An engine's intercept is `shifts · theta`, plus the output's entry of `offsets`.
    pub shifts: Vec<f64>,
    pub offsets: Vec<f64>,
    /// The smooth part of the penalty is the sum of `penalties[j] * theta[j]² / 2`.
    pub penalties: Vec<f64>,
    /// The rest of it. This is empty if there is none.
    pub kinks: Vec<Kink>,
}

impl Coordinates {
    /// The variables of one output.
    pub fn width(&self) -> usize {
        self.gains.len()
    }

    pub fn engine_parameters(&self, theta: &[f64]) -> Vec<f64> {
        let mut parameters = zeros(theta.len());
        for ((theta, offset), output) in
            theta.chunks(self.width()).zip(&self.offsets).zip(parameters.chunks_mut(self.width()))
        {
            update(output, |own, piece| own.zip(piece).for_each(|(j, out)| *out = self.gains[j] * theta[j]));
            output[self.width() - 1] = dot(&self.shifts, theta) + offset;
        }
        parameters
    }

    /// Whether there is an l2 penalty.
    pub fn is_penalised(&self) -> bool {
        self.penalties.iter().any(|&penalty| penalty > 0.0)
    }

    /// The penalty on some or all outputs.
    pub fn penalty(&self, theta: &[f64]) -> f64 {
        let of_output = |theta: &[f64]| {
            let smooth = sum(theta.len(), |own| own.map(|j| self.penalties[j] * theta[j] * theta[j]).sum());
            smooth / 2.0 + sum(self.kinks.len(), |own| own.map(|j| self.kinks[j].value(theta[j])).sum())
        };
        theta.chunks(self.width()).map(of_output).sum()
    }

    /// The gradient of J's smooth part by `theta`, given the gradient of the loss summed over rows of total `weight`.
    pub fn gradient(&self, theta: &[f64], sums: &[f64], weight: f64, gradient: &mut [f64]) {
        let width = self.width();
        for ((theta, sums), gradient) in theta.chunks(width).zip(sums.chunks(width)).zip(gradient.chunks_mut(width)) {
            let loss = |j: usize| (self.gains[j] * sums[j] + self.shifts[j] * sums[width - 1]) / weight;
            update(gradient, |own, piece| {
                own.zip(piece).for_each(|(j, out)| *out = loss(j) + self.penalties[j] * theta[j])
            });
        }
    }

    /// Turns the `gradient` of the smooth part into the steepest slope of J.
    pub fn add_kinks(&self, theta: &[f64], gradient: &mut [f64]) {
        for ((gradient, &theta), kink) in gradient.iter_mut().zip(theta).zip(self.kinks.iter().cycle()) {
            *gradient = kink.slope(theta, *gradient);
        }
    }

    /// Whether variable `j` of an output has any effect. A constant column's has none, nor has a missing intercept.
    pub fn is_active(&self, j: usize) -> bool {
        (self.gains[j] != 0.0) | (self.shifts[j] != 0.0)
    }
}
