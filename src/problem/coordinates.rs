//! The affine map from a solver's variables to an engine's parameters, and the penalty.

use super::L1Term;
use super::vector::{assign, dot, sum};
use crate::data::zeros;

/// Engines always work on standardised columns; a solver may descend in other units.
///
/// Theta holds, for each output in turn, one entry a feature and then one for the intercept. The map
/// is the same for all outputs. `shaders/update.wgsl` and `shaders/stop.wgsl` apply it on the GPU.
#[derive(Clone, Debug, Default)]
pub(crate) struct Coordinates {
    /// An engine's slope `j` is `scales[j] * theta[j]`. The last scale is 0.
    pub scales: Vec<f64>,
    /// An engine's intercept is `shifts · theta`, plus the output's entry of `offsets`.
    pub shifts: Vec<f64>,
    pub offsets: Vec<f64>,
    /// The smooth part of the penalty is the sum of `penalties[j] * theta[j]² / 2`.
    pub penalties: Vec<f64>,
    /// The l1 penalty and the sign constraint of each variable. This is empty if there is neither.
    pub l1_terms: Vec<L1Term>,
}

impl Coordinates {
    /// The variables of one output.
    pub fn width(&self) -> usize {
        self.scales.len()
    }

    pub fn engine_parameters(&self, theta: &[f64]) -> Vec<f64> {
        let mut parameters = zeros(theta.len());
        for ((theta, offset), output) in
            theta.chunks(self.width()).zip(&self.offsets).zip(parameters.chunks_mut(self.width()))
        {
            assign(output, [&self.scales, theta], |_, [scale, entry]| scale * entry);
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
            smooth / 2.0 + sum(&self.l1_terms, theta, |term, entry| term.value(entry))
        };
        theta.chunks(self.width()).map(of_output).sum()
    }

    /// The gradient of J's smooth part by `theta`, given the gradient of the loss summed over rows of total `weight`.
    pub fn gradient(&self, theta: &[f64], sums: &[f64], weight: f64, gradient: &mut [f64]) {
        let width = self.width();
        for ((theta, sums), gradient) in theta.chunks(width).zip(sums.chunks(width)).zip(gradient.chunks_mut(width)) {
            let (sources, of_intercept) = ([&self.scales, sums, &self.shifts, &self.penalties, theta], sums[width - 1]);
            assign(gradient, sources, move |_, [scale, sum, shift, penalty, entry]| {
                (scale * sum + shift * of_intercept) / weight + penalty * entry
            });
        }
    }

    /// Turns the `gradient` of the smooth part into the steepest slope of J.
    pub fn add_l1_slopes(&self, theta: &[f64], gradient: &mut [f64]) {
        for ((gradient, &theta), term) in gradient.iter_mut().zip(theta).zip(self.l1_terms.iter().cycle()) {
            *gradient = term.slope(theta, *gradient);
        }
    }

    /// Whether variable `j` of an output has any effect. A constant column's has none, nor has a missing intercept.
    pub fn is_active(&self, j: usize) -> bool {
        acts(self.scales[j], self.shifts[j])
    }

    /// Sets the variables that have no effect to 0.
    pub fn clear_inactive(&self, vector: &mut [f64]) {
        for output in vector.chunks_mut(self.width()) {
            assign(
                output,
                [&self.scales, &self.shifts],
                |entry, [scale, shift]| if acts(scale, shift) { entry } else { 0.0 },
            );
        }
    }
}

#[inline(always)]
fn acts(scale: f64, shift: f64) -> bool {
    (scale != 0.0) | (shift != 0.0)
}
