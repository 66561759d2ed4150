//! The formula in plain `f64`: the oracle that the other engines are held against. It is never tuned.

use ndarray::{Array1, Array2, aview1};

use super::{Engine, Sums};
use crate::Result;
use crate::data::{Dataset, Scaling};

pub(crate) struct ReferenceEngine {
    /// The standardised rows, with a last column of ones.
    x: Array2<f64>,
    y: Array1<f64>,
    weights: Array1<f64>,
}

impl ReferenceEngine {
    pub fn new(data: &Dataset<'_>, units: &Scaling) -> Self {
        let rows: Vec<usize> = (0..data.rows()).filter(|&row| data.weight(row) > 0.0).collect();
        let feature = |(i, j): (usize, usize)| match j < data.columns() {
            true => (data.x.get(rows[i], j) - units.centres[j]) / units.scales[j],
            false => 1.0,
        };
        Self {
            x: Array2::from_shape_fn((rows.len(), data.columns() + 1), feature),
            y: rows.iter().map(|&row| (data.y.get(row) - units.target_centre) / units.target_scale).collect(),
            weights: rows.iter().map(|&row| data.weight(row)).collect(),
        }
    }
}

impl Engine for ReferenceEngine {
    fn sums(&mut self, parameters: &[f64]) -> Result<Sums> {
        let residuals = self.x.dot(&aview1(parameters)) - &self.y;
        let weighted = &self.weights * &residuals;
        Ok(Sums {
            loss: weighted.dot(&residuals) / 2.0,
            gradient: self.x.t().dot(&weighted).to_vec(),
            weight: self.weights.sum(),
        })
    }
}
