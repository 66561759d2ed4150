//! The formula in plain `f64`: the oracle that the other engines are held against. It is never tuned.

use ndarray::{Array1, Array2, ArrayView2, Axis};
use sprs::{CsMat, TriMat};

use super::{Engine, Sums};
use crate::Result;
use crate::problem::Task;

pub(crate) struct ReferenceEngine {
    /// The rows that have weight.
    rows: Vec<usize>,
    x: Standardised,
}

/// Those rows, standardised, with a last column of ones.
enum Standardised {
    Dense(Array2<f64>),
    /// A sparse matrix, and a row that is to be added to each of its own.
    Sparse(CsMat<f64>, Array1<f64>),
}

impl ReferenceEngine {
    pub fn new(Task { data, units, .. }: &Task<'_>) -> Self {
        let rows: Vec<usize> = (0..data.rows()).filter(|&row| data.weight(row) > 0.0).collect();
        let shape = (rows.len(), data.columns() + 1);
        if !data.x.is_sparse() {
            let feature = |(i, j): (usize, usize)| match j < data.columns() {
                true => (data.x.get(rows[i], j) - units.centres[j]) / units.scales[j],
                false => 1.0,
            };
            return Self { x: Standardised::Dense(Array2::from_shape_fn(shape, feature)), rows };
        }
        // A column far from 0 is stored in full and centred, for taking its centre off afterwards would cancel.
        let (is_far, mut x) = (|j: usize| units.centres[j].abs() > units.scales[j], TriMat::new(shape));
        let far = Vec::from_iter((0..data.columns()).filter(|&j| is_far(j)));
        for (i, &row) in rows.iter().enumerate() {
            let near = data.x.entries(row).filter(|entry| !is_far(entry.0));
            let centred = far.iter().map(|&j| (j, data.x.get(row, j) - units.centres[j]));
            near.chain(centred).for_each(|(j, value)| x.add_triplet(i, j, value / units.scales[j]));
        }
        let common = (0..data.columns()).map(|j| if is_far(j) { 0.0 } else { -units.centres[j] / units.scales[j] });
        Self { x: Standardised::Sparse(x.to_csr(), common.chain([1.0]).collect()), rows }
    }
}

impl Standardised {
    fn times(&self, parameters: ArrayView2<'_, f64>) -> Array2<f64> {
        match self {
            Self::Dense(x) => x.dot(&parameters),
            Self::Sparse(x, common) => x * &parameters + common.dot(&parameters),
        }
    }

    fn transposed_times(&self, residuals: &Array2<f64>) -> Array2<f64> {
        match self {
            Self::Dense(x) => x.t().dot(residuals),
            Self::Sparse(x, common) => {
                &x.transpose_view() * residuals + &common.view().insert_axis(Axis(1)) * &residuals.sum_axis(Axis(0))
            }
        }
    }
}

impl Engine for ReferenceEngine {
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let parameters = ArrayView2::from_shape((task.outputs(), task.width()), parameters).expect("one row an output");
        let (mut residuals, mut losses) = (self.x.times(parameters.t()), vec![0.0; task.outputs()]);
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
        Ok(Sums { losses, gradient: self.x.transposed_times(&residuals).t().iter().copied().collect(), weight })
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        *self = Self::new(task);
        Ok(())
    }
}
