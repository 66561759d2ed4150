//! Engines: the only code that reads X. All that they compute is a sum over rows.

pub(crate) mod choice;
mod cost;
pub(crate) mod cpu;
mod device_matrix;
pub(crate) mod gpu;
mod importance;
pub(crate) mod monitor;
mod operations;
mod parts;
mod reference;
pub(crate) mod remote;
mod resident;
mod sample;
#[cfg(test)]
mod tests;

pub use choice::{Device, DeviceKind, Placement, Share};
pub(crate) use cost::Costs;
pub(crate) use cpu::{Block, Direction};
pub use device_matrix::DeviceMatrix;
pub(crate) use importance::Importance;
pub(crate) use operations::{BatchProducts, Design, Engine, Moments};
pub(crate) use reference::ReferenceEngine;
pub(crate) use resident::{GpuPolicy, Resident};
pub(crate) use sample::{Run, Sample};

use crate::Result;
use crate::problem::vector::add_scaled;
use crate::problem::{Coordinates, Iterate, Progress, StopRule, Task, UpdateRule};

/// The weighted loss and its gradient, summed over rows. Sums of different rows add.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Sums {
    /// One for each output.
    pub losses: Vec<f64>,
    /// For each output, one entry a feature and then one for the intercept.
    pub gradient: Vec<f64>,
    /// The total weight of the rows.
    pub weight: f64,
}

impl Sums {
    pub fn loss(&self) -> f64 {
        self.losses.iter().sum()
    }

    pub fn plus(mut self, other: Self) -> Self {
        add_scaled(&mut self.losses, 1.0, &other.losses);
        self.weight += other.weight;
        add_scaled(&mut self.gradient, 1.0, &other.gradient);
        self
    }

    pub fn times(mut self, factor: f64) -> Self {
        self.losses.iter_mut().chain(&mut self.gradient).chain([&mut self.weight]).for_each(|sum| *sum *= factor);
        self
    }

    /// The largest error of these sums, as a share of the size that the `exact` ones can have.
    ///
    /// Columns are standardised, so no entry of the gradient exceeds the residuals' root mean square,
    /// which is about that of the doubled loss, unless the loss grows exponentially.
    pub fn error(&self, exact: &Self) -> f64 {
        let least = (2.0 * exact.loss() * exact.weight).sqrt().max(f64::MIN_POSITIVE);
        let residual = exact.gradient.iter().fold(least, |most, entry| entry.abs().max(most));
        let gradient = self.gradient.iter().zip(&exact.gradient).map(|(a, b)| (a - b).abs() / residual);
        let size = exact.loss().max(f64::MIN_POSITIVE);
        let losses = self.losses.iter().zip(&exact.losses).map(|(a, b)| (a - b) / size);
        let weight = (self.weight / exact.weight - 1.0).abs();
        gradient.chain(losses).chain([weight]).map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
    }
}

/// The part of an [`Engine`] that every device has: passes over all rows, in standard units.
pub(crate) trait PassEngine: Send + Sync {
    /// One pass over the rows of `task`, which is the one that the engine was made or last reweighed for.
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums>;

    /// Takes the weights of `task`, in which no row has gained a weight that it lacked at first.
    fn reweigh(&mut self, _task: &Task<'_>) -> Result<()> {
        Ok(())
    }

    /// The curvature of each row in the last pass, if the engine keeps it.
    fn curvatures(&self) -> Option<&[Importance]> {
        None
    }

    /// The same at any `parameters`, if it can tell that without a pass of the CPU.
    fn curvatures_at(&mut self, _parameters: &[f64]) -> Result<Option<Vec<Importance>>> {
        Ok(None)
    }

    /// How each of `models`, which are parameters one after another, does on some `rows` of `task`.
    /// An engine whose scores are at hand anyway gives no answer.
    fn held_out(&mut self, _task: &Task<'_>, _rows: &[usize], _models: &[f64]) -> Result<Option<Vec<HeldOut>>> {
        Ok(None)
    }

    /// Itself, if it has the operations on chosen rows too, and is a better place for them than the CPU.
    fn as_complete(&self) -> Option<&dyn Engine> {
        None
    }

    /// Takes steps of gradient descent from `at` without the host, until `rule` holds or it is time
    /// to report. An engine that cannot takes none. On an error `at` is unchanged.
    fn descend(&mut self, _descent: &Descent<'_>, _at: &mut Iterate) -> Result<Option<Descended>> {
        Ok(None)
    }
}

/// The weighted mean loss of a model on some rows, and the weighted fraction of them whose class is the likeliest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HeldOut {
    pub loss: f64,
    pub accuracy: Option<f64>,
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
