//! Sums over the rows of a data set, on the CPU, on a GPU, or by the plain formula.

pub(crate) mod choice;
pub(crate) mod cpu;
pub(crate) mod gpu;
mod reference;
mod resident;
#[cfg(test)]
mod tests;

pub use choice::{Device, DeviceKind, Placement};
pub(crate) use reference::ReferenceEngine;
pub(crate) use resident::Resident;

use crate::Result;
use crate::problem::vector::add_scaled;
use crate::problem::{Coordinates, Iterate, Progress, StopRule, UpdateRule};

/// The weighted loss and its gradient, summed over rows. Sums of different rows add.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sums {
    pub loss: f64,
    /// One entry a feature, then one for the intercept.
    pub gradient: Vec<f64>,
    /// The total weight of the rows.
    pub weight: f64,
}

impl Sums {
    pub fn zero(columns: usize) -> Self {
        Self { loss: 0.0, gradient: vec![0.0; columns + 1], weight: 0.0 }
    }

    pub fn plus(mut self, other: Self) -> Self {
        self.loss += other.loss;
        self.weight += other.weight;
        add_scaled(&mut self.gradient, 1.0, &other.gradient);
        self
    }

    /// The largest error of these sums, as a share of the size that the `exact` ones can have.
    ///
    /// Columns are standardised, so no entry of the gradient exceeds the residuals' root mean square.
    pub fn error(&self, exact: &Self) -> f64 {
        let residual = (2.0 * exact.loss * exact.weight).sqrt().max(f64::MIN_POSITIVE);
        let gradient = self.gradient.iter().zip(&exact.gradient).map(|(a, b)| (a - b).abs() / residual);
        let loss = (self.loss - exact.loss).abs() / exact.loss.max(f64::MIN_POSITIVE);
        let weight = (self.weight / exact.weight - 1.0).abs();
        gradient.chain([loss, weight]).map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
    }
}

/// Holds rows in standard units, and sums over them.
pub(crate) trait Engine: Send {
    /// One pass over the rows, at `parameters`: the slopes, then the intercept.
    fn sums(&mut self, parameters: &[f64]) -> Result<Sums>;

    /// Takes steps of gradient descent from `at` without the host, until `rule` holds or it is time
    /// to report. An engine that cannot takes none. On an error `at` is unchanged.
    fn descend(&mut self, _descent: &Descent<'_>, _at: &mut Iterate) -> Result<Option<Descended>> {
        Ok(None)
    }
}

/// All that a device needs to run gradient descent by itself.
pub(crate) struct Descent<'a> {
    pub coordinates: &'a Coordinates,
    pub update: &'a UpdateRule,
    pub rule: &'a StopRule,
}

/// The steps that a device took by itself.
pub(crate) struct Descended {
    pub progress: Vec<Progress>,
    /// Whether the last of them met the stop rule.
    pub stopped: bool,
}
