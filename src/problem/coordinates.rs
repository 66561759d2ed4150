//! The affine map from a solver's variables to an engine's parameters, and the penalty.

use super::vector::{dot, product};

/// Engines always work on standardised columns; a solver may descend in other units.
///
/// Every vector has one entry a feature and then one for the intercept.
/// `shaders/update.wgsl` and `shaders/stop.wgsl` apply the same map on the GPU.
#[derive(Clone, Debug)]
pub(crate) struct Coordinates {
    /// An engine's slope `j` is `gains[j] * theta[j]`. The last gain is 0.
    pub gains: Vec<f64>,
    /// An engine's intercept is `shifts · theta + offset`.
    pub shifts: Vec<f64>,
    pub offset: f64,
    /// The penalty is the sum of `penalties[j] * theta[j]² / 2`.
    pub penalties: Vec<f64>,
}

impl Coordinates {
    pub fn engine_parameters(&self, theta: &[f64]) -> Vec<f64> {
        let mut parameters = product(&self.gains, theta);
        parameters[theta.len() - 1] = dot(&self.shifts, theta) + self.offset;
        parameters
    }

    pub fn is_penalised(&self) -> bool {
        self.penalties.iter().any(|&penalty| penalty > 0.0)
    }

    pub fn penalty(&self, theta: &[f64]) -> f64 {
        dot(&product(&self.penalties, theta), theta) / 2.0
    }

    /// The gradient of J by `theta`, given the gradient of the loss summed over rows of total `weight`.
    pub fn gradient(&self, theta: &[f64], sums: &[f64], weight: f64, gradient: &mut [f64]) {
        let intercept = sums[sums.len() - 1];
        for (j, gradient) in gradient.iter_mut().enumerate() {
            let loss = (self.gains[j] * sums[j] + self.shifts[j] * intercept) / weight;
            *gradient = loss + self.penalties[j] * theta[j];
        }
    }

    /// Whether variable `j` has any effect. A constant column's has none, nor has a missing intercept.
    pub fn is_active(&self, j: usize) -> bool {
        self.gains[j] != 0.0 || self.shifts[j] != 0.0
    }
}
