//! The formula in plain `f64`: the oracle that the other engines are held against. It is never tuned.

use ndarray::{Array2, ArrayView2};

use super::{Engine, Sums};
use crate::Result;
use crate::problem::Task;

pub(crate) struct ReferenceEngine {
    /// The rows that have weight.
    rows: Vec<usize>,
    /// Those rows, standardised, with a last column of ones.
    x: Array2<f64>,
}

impl ReferenceEngine {
    pub fn new(Task { data, units, .. }: &Task<'_>) -> Self {
        let rows: Vec<usize> = (0..data.rows()).filter(|&row| data.weight(row) > 0.0).collect();
        let feature = |(i, j): (usize, usize)| match j < data.columns() {
            true => (data.x.get(rows[i], j) - units.centres[j]) / units.scales[j],
            false => 1.0,
        };
        Self { x: Array2::from_shape_fn((rows.len(), data.columns() + 1), feature), rows }
    }
}

impl Engine for ReferenceEngine {
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let parameters = ArrayView2::from_shape((task.outputs(), task.width()), parameters).expect("one row an output");
        let (mut residuals, mut losses) = (self.x.dot(&parameters.t()), vec![0.0; task.outputs()]);
        for (&row, mut residuals) in self.rows.iter().zip(residuals.rows_mut()) {
            let mut scores = residuals.to_vec();
            task.complete(row, &mut scores);
            for (output, score) in scores.into_iter().enumerate() {
                let terms = task.loss.terms(score, task.target(row, output));
                losses[output] += task.data.weight(row) * terms.value;
                residuals[output] = task.data.weight(row) * terms.derivative;
            }
        }
        let weight = self.rows.iter().map(|&row| task.data.weight(row)).sum();
        Ok(Sums { losses, gradient: residuals.t().dot(&self.x).iter().copied().collect(), weight })
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        *self = Self::new(task);
        Ok(())
    }
}
