//! How well predictions match targets.

use std::fmt;

/// Weighted measures of a model's errors.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Metrics {
    /// The root mean squared error.
    pub rmse: f64,
    /// The share of the target's variance that the model explains.
    pub r2: f64,
}

impl Metrics {
    pub(crate) fn new(mean_squared_error: f64, target_variance: f64) -> Self {
        // A constant target is explained entirely or not at all.
        let r2 = if target_variance > 0.0 {
            1.0 - mean_squared_error / target_variance
        } else {
            f64::from(mean_squared_error == 0.0)
        };
        Self { rmse: mean_squared_error.sqrt(), r2 }
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "R² {:.4}, RMSE {}", self.r2, crate::rounded(self.rmse))
    }
}

/// Adds up [`Metrics`] a row at a time.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    rows: usize,
    weight: f64,
    mean: f64,
    /// The weighted squares of the targets around `mean`, updated by Welford's method.
    spread: f64,
    squared_errors: f64,
}

impl Tally {
    /// Counts one row, unless its weight is 0.
    pub fn add(&mut self, target: f64, prediction: f64, weight: f64) {
        if weight > 0.0 {
            let distance = target - self.mean;
            self.rows += 1;
            self.weight += weight;
            self.mean += distance * (weight / self.weight);
            self.spread += weight * distance * (target - self.mean);
            self.squared_errors += weight * (prediction - target).powi(2);
        }
    }

    /// The rows counted.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The metrics of those rows, of which there must be one.
    pub fn metrics(&self) -> Metrics {
        Metrics::new(self.squared_errors / self.weight, self.spread / self.weight)
    }
}
