//! The affine map from a solver's variables to an engine's parameters, and the penalty.

use super::Kink;
use super::vector::{assign, dot, sum};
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
            assign(output, [&self.gains, theta], |_, [gain, entry]| gain * entry);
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
            let smooth = sum(&self.penalties, theta, |penalty, entry| penalty * entry * entry);
            smooth / 2.0 + sum(&self.kinks, theta, |kink, entry| kink.value(entry))
        };
        theta.chunks(self.width()).map(of_output).sum()
    }

    /// The gradient of J's smooth part by `theta`, given the gradient of the loss summed over rows of total `weight`.
    pub fn gradient(&self, theta: &[f64], sums: &[f64], weight: f64, gradient: &mut [f64]) {
        let width = self.width();
        for ((theta, sums), gradient) in theta.chunks(width).zip(sums.chunks(width)).zip(gradient.chunks_mut(width)) {
            let (sources, of_intercept) = ([&self.gains, sums, &self.shifts, &self.penalties, theta], sums[width - 1]);
            assign(gradient, sources, move |_, [gain, sum, shift, penalty, entry]| {
                (gain * sum + shift * of_intercept) / weight + penalty * entry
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
        acts(self.gains[j], self.shifts[j])
    }

    /// Sets the variables that have no effect to 0.
    pub fn clear_inactive(&self, vector: &mut [f64]) {
        for output in vector.chunks_mut(self.width()) {
            assign(
                output,
                [&self.gains, &self.shifts],
                |entry, [gain, shift]| if acts(gain, shift) { entry } else { 0.0 },
            );
        }
    }
}

#[inline(always)]
fn acts(gain: f64, shift: f64) -> bool {
    (gain != 0.0) | (shift != 0.0)
}
